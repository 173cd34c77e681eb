//! Server settings, each declared once. Parsing, printing, run-time changes and the manual's table follow from that.

pub mod file;
mod values;

use std::collections::HashMap;
use std::fmt::Write;

pub use values::{Bounded, Host, LogFormat, LogLevel, NameServers, SettingValue};

use self::file::Line;

/// Settings of later versions that promise something we do not provide. True is refused.
const UNKEPT_PROMISES: [(&str, &str); 5] = [
    ("aclEnable", "access control"),
    ("authenticationEnabled", "authentication"),
    ("authorizationEnabled", "authorization"),
    ("useTLS", "TLS"),
    ("enableDLegerCommitLog", "DLedger replication"),
];

/// A warning or an error about one key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {text}")]
pub struct Remark {
    pub key: String,
    pub text: String,
}

impl Remark {
    pub fn new(key: &str, text: impl ToString) -> Self {
        Self {
            key: key.into(),
            text: text.to_string(),
        }
    }
}

pub mod flag {
    /// Request 25 may change it, and the change applies at once.
    pub const LIVE: u8 = 1;
    /// Printed by `-m`.
    pub const IMPORTANT: u8 = 2;
    /// Tuning of the JVM or its libraries: accepted and reported back, with no effect.
    pub const IGNORED: u8 = 4;
    /// Unknown to the Java servers.
    pub const OURS: u8 = 8;
    /// The default depends on the host, so the description states it.
    pub const DETECTED: u8 = 16;
}

pub struct Declaration<S> {
    pub key: &'static str,
    pub flags: u8,
    pub meaning: &'static str,
    pub get: fn(&S) -> String,
    pub set: fn(&mut S, &str) -> Result<(), String>,
}

pub trait Settings: Default + 'static {
    const DECLARATIONS: &'static [Declaration<Self>];

    fn declaration(key: &str) -> Option<&'static Declaration<Self>> {
        Self::DECLARATIONS
            .iter()
            .find(|declaration| declaration.key == key)
    }

    /// Applies a file's lines; the last duplicate wins. Returns warnings, or the first value that cannot be used.
    fn apply(&mut self, lines: &[Line]) -> Result<Vec<Remark>, Remark> {
        let mut warnings = Vec::new();
        let mut last: HashMap<String, &Line> = HashMap::new();
        for line in lines {
            if let Some(earlier) = last
                .insert(current_spelling(&line.key), line)
                .filter(|old| old.value != line.value)
            {
                let text = format!(
                    "line {} overrides the different value on line {}",
                    line.number, earlier.number
                );
                warnings.push(Remark::new(&line.key, text));
            }
        }
        for line in lines
            .iter()
            .filter(|line| last[&current_spelling(&line.key)].number == line.number)
        {
            let remark = |text: &str| Remark::new(&line.key, text);
            let key = current_spelling(&line.key);
            let Some(declaration) = Self::declaration(&key) else {
                warnings.push(unknown_key::<Self>(line)?);
                continue;
            };
            (declaration.set)(self, &line.value).map_err(|expected| {
                remark(&format!(
                    "{:?} on line {} is not {expected}",
                    line.value, line.number
                ))
            })?;
            let used = (declaration.get)(self);
            let is_javas = declaration.flags & flag::OURS == 0;
            let is_miscased_enum =
                is_javas && used != line.value && used == line.value.to_uppercase();
            if key != line.key {
                warnings.push(remark(&format!(
                    "read as {key}; Java 3.2.6 ignores this spelling"
                )));
            } else if line.java_value.as_ref() != Some(&line.value) || is_miscased_enum {
                let java = line
                    .java_value
                    .as_ref()
                    .map_or("does not see this line".into(), |it| {
                        format!("reads {it:?}")
                    });
                warnings.push(remark(&format!(
                    "read as {used:?}; Java 3.2.6 {java} and may have used another value"
                )));
            } else if used == "true" && !line.value.eq_ignore_ascii_case("true") {
                warnings.push(remark(&format!(
                    "{:?} is read as true; Java 3.2.6 reads it as false",
                    line.value
                )));
            }
        }
        Ok(warnings)
    }

    /// The values in effect, as a file that reads back the same. `flags` selects keys; 0 selects all.
    fn print(&self, flags: u8) -> String {
        let selected = Self::DECLARATIONS
            .iter()
            .filter(|declaration| declaration.flags & flags == flags);
        selected
            .map(|declaration| file::format_line(declaration.key, &(declaration.get)(self)) + "\n")
            .collect()
    }

    /// The manual's reference table.
    fn reference() -> String {
        let defaults = Self::default();
        let mut page = String::from("| Key | Default | Notes | Meaning |\n|---|---|---|---|\n");
        let (ignored, used): (Vec<_>, Vec<_>) = Self::DECLARATIONS
            .iter()
            .partition(|it| it.flags & flag::IGNORED != 0);
        for Declaration {
            key,
            flags,
            meaning,
            get,
            ..
        } in used
        {
            let default = match get(&defaults) {
                _ if flags & flag::DETECTED != 0 => "see meaning".into(),
                value if value.is_empty() => "none".into(),
                value => format!("`{value}`"),
            };
            let notes = [(flag::LIVE, "live"), (flag::OURS, "new")]
                .into_iter()
                .filter(|note| flags & note.0 != 0);
            let notes = notes.map(|note| note.1).collect::<Vec<_>>().join(", ");
            _ = writeln!(
                page,
                "| `{key}` | {default} | {notes} | {} |",
                meaning.trim()
            );
        }
        let ignored: Vec<String> = ignored
            .iter()
            .map(|declaration| format!("`{}`", declaration.key))
            .collect();
        page + &format!(
            "\nAccepted and reported back, with no effect: {}.\n",
            ignored.join(", ")
        )
    }
}

fn current_spelling(key: &str) -> String {
    key.replace("mappedFileSizeCommitLog", "mapedFileSizeCommitLog")
        .replace("mappedFileSizeConsumeQueue", "mapedFileSizeConsumeQueue")
}

fn unknown_key<S: Settings>(line: &Line) -> Result<Remark, Remark> {
    let promise = UNKEPT_PROMISES
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(&line.key));
    if let Some((_, feature)) = promise.filter(|_| bool::parse(&line.value) != Ok(false)) {
        let text = format!(
            "this asks for {feature}, which Retrorocket does not provide; remove it or set it to false"
        );
        return Err(Remark::new(&line.key, text));
    }
    let distance =
        |key: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &line.key.to_lowercase());
    let nearest = S::DECLARATIONS
        .iter()
        .map(|declaration| declaration.key)
        .min_by_key(|key| distance(key));
    let hint = nearest
        .filter(|key| distance(key) <= 3)
        .map(|key| format!("; did you mean {key}?"));
    Ok(Remark::new(
        &line.key,
        format!(
            "unknown key on line {}, ignored{}",
            line.number,
            hint.unwrap_or_default()
        ),
    ))
}

/// Declares a settings struct: `/// meaning`, then `"key" [FLAGS] field: Type = default;` for each setting.
/// A default is written as in a file.
#[macro_export]
macro_rules! settings {
    (
        $(#[$meta:meta])* $name:ident {
            $($(#[doc = $meaning:literal])* $key:literal [$($flag:ident)*] $field:ident: $type:ty = $default:expr;)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        pub struct $name {
            $($(#[doc = $meaning])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                use $crate::settings::SettingValue;
                Self { $($field: <$type>::parse(AsRef::<str>::as_ref(&$default)).expect(concat!($key, " has a valid default")),)* }
            }
        }

        impl $crate::settings::Settings for $name {
            const DECLARATIONS: &'static [$crate::settings::Declaration<Self>] = &[$(
                $crate::settings::Declaration {
                    key: $key,
                    flags: 0 $(| $crate::settings::flag::$flag)*,
                    meaning: concat!($($meaning),*),
                    get: |settings| $crate::settings::SettingValue::show(&settings.$field),
                    set: |settings, text| $crate::settings::SettingValue::parse(text).map(|value| settings.$field = value),
                },
            )*];
        }
    };
}

/// The value of a `-D` option in `JAVA_OPT`, which is how the original's scripts take system properties.
pub fn java_property(name: &str) -> Option<String> {
    let options = std::env::var("JAVA_OPT").ok()?;
    let prefix = format!("-D{name}=");
    options
        .split_whitespace()
        .filter_map(|option| option.strip_prefix(&prefix))
        .next_back()
        .map(String::from)
}

/// `path` under the home directory.
pub fn in_home(path: &str) -> String {
    let home = java_property("user.home")
        .map(Into::into)
        .or_else(std::env::home_dir)
        .unwrap_or_else(|| ".".into());
    home.join(path).to_string_lossy().into_owned()
}

/// The original's log folder when a launcher from `bin/` started us, and otherwise none.
pub fn default_log_directory() -> String {
    std::env::var_os("RETROROCKET_LAUNCHER")
        .map(|_| in_home("logs/rocketmqlogs"))
        .unwrap_or_default()
}
