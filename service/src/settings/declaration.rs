//! The `settings!` macro, and what follows from a list of declarations.

use std::collections::HashMap;

use super::diagnostic::{Diagnostic, Problem};
use super::file::{self, Line};
use super::values::SettingValue;

/// Settings of later versions that promise something we do not provide, each with that feature.
/// A server does not start while one of them is true.
const UNSUPPORTED_FEATURES: [(&str, &str); 3] = [
    ("authenticationEnabled", "ACL 2.0"),
    ("authorizationEnabled", "ACL 2.0"),
    ("enableDLegerCommitLog", "DLedger replication"),
];
/// To ignore one of these for its capitals would leave a server open that is meant to be closed.
const SAFETY_SWITCHES: [&str; 2] = ["aclEnable", "useTLS"];
/// A key that needs more edits than this to become a known one is not taken for a misspelling.
const MAX_TYPO_DISTANCE: usize = 3;

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Flags: u8 {
        /// `updateBrokerConfig` may change it, and the change applies at once.
        const LIVE = 1;
        /// `-m` prints it.
        const IMPORTANT = 2;
        /// It tunes the JVM or its libraries, so it is accepted and reported back with no effect.
        const IGNORED = 4;
        /// The Java servers do not know it.
        const OURS = 8;
        /// The default depends on the host, so the description states it.
        const DETECTED = 16;
        /// It governs messages, so under failover all replicas of a broker name should agree on it.
        const SHARED = 32;
        /// Its value appears in no message.
        const SECRET = 64;
    }
}

pub struct Declaration<S> {
    pub key: &'static str,
    pub flags: Flags,
    pub meaning: &'static str,
    pub get: fn(&S) -> String,
    /// The error completes the sentence "this value is not ...".
    pub set: fn(&mut S, &str) -> Result<(), String>,
}

pub trait Settings: Default + 'static {
    const DECLARATIONS: &'static [Declaration<Self>];

    fn declaration(key: &str) -> Option<&'static Declaration<Self>> {
        Self::DECLARATIONS
            .iter()
            .find(|declaration| declaration.key == key)
    }

    /// A setting's value, as a file would have it.
    fn value_of(&self, key: &str) -> Option<String> {
        Some((Self::declaration(key)?.get)(self))
    }

    /// The key that an unknown one is probably a misspelling of.
    fn nearest_key(unknown: &str) -> Option<&'static str> {
        let unknown = unknown.to_lowercase();
        let distance = |key: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &unknown);
        let keys = Self::DECLARATIONS.iter().map(|declaration| declaration.key);
        keys.min_by_key(|key| distance(key))
            .filter(|key| distance(key) <= MAX_TYPO_DISTANCE)
    }

    /// Applies a file's lines. Returns warnings, or the first value that cannot be used.
    fn apply(&mut self, lines: &[Line]) -> Result<Vec<Diagnostic>, Diagnostic> {
        let mut warnings = Vec::new();
        for line in last_of_each_key(lines, &mut warnings) {
            let Some(declaration) = Self::declaration(&spelling_of_3_2_6(&line.key)) else {
                refuse_unsupported_feature(line)?;
                let problem = Problem::UnknownKey {
                    place: line.place(),
                    nearest: Self::nearest_key(&line.key),
                };
                warnings.push(Diagnostic {
                    key: line.key.clone(),
                    problem,
                });
                continue;
            };
            if let Err(expected) = (declaration.set)(self, &line.value) {
                let text = format!("{:?} on {} is not {expected}", line.value, line.place());
                return Err(Diagnostic::new(&line.key, text));
            }
            let used = (declaration.get)(self);
            if let Some(text) =
                difference_from_java(line, declaration.key, declaration.flags, &used)
            {
                warnings.push(Diagnostic::new(&line.key, text));
            }
        }
        Ok(warnings)
    }

    /// The values of the settings that have all of `flags`, as a file that reads back the same.
    fn print(&self, flags: Flags) -> String {
        let mut text = String::new();
        for declaration in Self::DECLARATIONS {
            if declaration.flags.contains(flags) {
                text += &file::format_line(declaration.key, &(declaration.get)(self));
                text.push('\n');
            }
        }
        text
    }

    /// The manual's reference table.
    fn reference() -> String {
        let defaults = Self::default();
        let mut page = String::from("| Key | Default | Notes | Meaning |\n|---|---|---|---|\n");
        let mut ignored = Vec::new();
        for Declaration {
            key,
            flags,
            meaning,
            get,
            ..
        } in Self::DECLARATIONS
        {
            if flags.contains(Flags::IGNORED) {
                ignored.push(format!("`{key}`"));
            } else {
                page += &reference_row(key, *flags, &get(&defaults), meaning);
            }
        }
        let ignored = ignored.join(", ");
        format!("{page}\nAccepted and reported back, with no effect: {ignored}.\n")
    }
}

fn reference_row(key: &str, flags: Flags, default: &str, meaning: &str) -> String {
    let default = if flags.contains(Flags::DETECTED) {
        "see meaning".into()
    } else if default.is_empty() {
        "none".into()
    } else {
        format!("`{default}`")
    };
    let mut notes = Vec::new();
    if flags.contains(Flags::LIVE) {
        notes.push("live");
    }
    if flags.contains(Flags::SHARED) {
        notes.push("shared");
    }
    if flags.contains(Flags::OURS) {
        notes.push("new");
    }
    format!(
        "| `{key}` | {default} | {} | {} |\n",
        notes.join(", "),
        meaning.trim()
    )
}

/// The last line of a key wins, as in Java. Overriding another value earns a warning.
fn last_of_each_key<'a>(lines: &'a [Line], warnings: &mut Vec<Diagnostic>) -> Vec<&'a Line> {
    let mut last: HashMap<String, &Line> = HashMap::new();
    for line in lines {
        let earlier = last.insert(spelling_of_3_2_6(&line.key), line);
        if let Some(earlier) = earlier.filter(|earlier| earlier.value != line.value) {
            let text = format!(
                "{} overrides the different value on {}",
                line.place(),
                earlier.place()
            );
            warnings.push(Diagnostic::new(&line.key, text));
        }
    }
    let mut winners: Vec<&Line> = last.into_values().collect();
    winners.sort_by_key(|line| line.number);
    winners
}

/// Later versions corrected the spelling of two keys.
fn spelling_of_3_2_6(key: &str) -> String {
    key.replace("mappedFileSizeCommitLog", "mapedFileSizeCommitLog")
        .replace("mappedFileSizeConsumeQueue", "mapedFileSizeConsumeQueue")
}

fn refuse_unsupported_feature(line: &Line) -> Result<(), Diagnostic> {
    for key in SAFETY_SWITCHES {
        if key.eq_ignore_ascii_case(&line.key) && bool::parse(&line.value) != Ok(false) {
            return Err(Diagnostic::new(&line.key, format!("write it as {key}")));
        }
    }
    for (key, feature) in UNSUPPORTED_FEATURES {
        if key.eq_ignore_ascii_case(&line.key) && bool::parse(&line.value) != Ok(false) {
            let text = format!(
                "this asks for {feature}, which Retrorocket does not provide; remove it or set it \
                 to false"
            );
            return Err(Diagnostic::new(&line.key, text));
        }
    }
    Ok(())
}

/// Says how Java 3.2.6 would have read a line, if not as the value `used` of the setting `key`.
fn difference_from_java(line: &Line, key: &str, flags: Flags, used: &str) -> Option<String> {
    if flags.contains(Flags::SECRET) {
        return None;
    }
    if key != line.key {
        return Some(format!("read as {key}; Java 3.2.6 ignores this spelling"));
    }
    let is_miscased_enum =
        !flags.contains(Flags::OURS) && used != line.value && used == line.value.to_uppercase();
    if line.java_value.as_ref() != Some(&line.value) || is_miscased_enum {
        let java = match &line.java_value {
            Some(value) => format!("reads {value:?}"),
            None => "does not see this line".into(),
        };
        return Some(format!(
            "read as {used:?}; Java 3.2.6 {java} and may have used another value"
        ));
    }
    if used == "true" && !line.value.eq_ignore_ascii_case("true") {
        return Some(format!(
            "{:?} is read as true; Java 3.2.6 reads it as false",
            line.value
        ));
    }
    None
}

/// Declares a settings struct. Each setting is its `/// meaning`, and then
/// `"key" [FLAGS] field: Type = default;`, with the default written as in a file.
#[macro_export]
macro_rules! settings {
    (
        $(#[$meta:meta])*
        $name:ident {$(
            $(#[doc = $meaning:literal])*
            $key:literal [$($flag:ident)*] $field:ident: $type:ty = $default:expr;
        )*}
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug)]
        pub struct $name {$(
            $(#[doc = $meaning])*
            pub $field: $type,
        )*}

        impl Default for $name {
            fn default() -> Self {
                use $crate::settings::SettingValue;
                Self {$(
                    $field: <$type>::parse(AsRef::<str>::as_ref(&$default))
                        .expect(concat!($key, " has a valid default")),
                )*}
            }
        }

        impl $crate::settings::Settings for $name {
            const DECLARATIONS: &'static [$crate::settings::Declaration<Self>] = &[$(
                $crate::settings::Declaration {
                    key: $key,
                    flags: $crate::settings::Flags::empty()
                        $(.union($crate::settings::Flags::$flag))*,
                    meaning: concat!($($meaning),*),
                    get: |settings| $crate::settings::SettingValue::show(&settings.$field),
                    set: |settings, text| {
                        settings.$field = $crate::settings::SettingValue::parse(text)?;
                        Ok(())
                    },
                },
            )*];
        }
    };
}
