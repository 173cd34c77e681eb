//! The local time zone, chosen as the JVM chooses it. Retention's hours and the times that tools
//! read and print depend on it.

use std::sync::LazyLock;

use jiff::tz::{Offset, TimeZone};

use crate::settings::{Diagnostic, java_property};

/// Java's own name for China's zone.
const CHINA: (&str, &str) = ("CTT", "Asia/Shanghai");

struct Choice {
    zone: TimeZone,
    problem: Option<Diagnostic>,
}

static CHOICE: LazyLock<Choice> = LazyLock::new(|| {
    let variable = std::env::var("TZ").unwrap_or_default();
    let mut problem = None;
    let of_host = javas_own(&variable).or_else(|| TimeZone::try_system().ok());
    if of_host.is_none() && !variable.is_empty() {
        problem = Some(unknown("TZ", &variable, "UTC"));
    }
    let mut zone = of_host.unwrap_or(TimeZone::UTC);
    if let Some(name) = java_property("user.timezone").filter(|name| !name.is_empty()) {
        match javas_own(&name).or_else(|| TimeZone::get(&name).ok()) {
            Some(named) => {
                zone = named;
                problem = None;
            }
            None => problem = Some(unknown("-Duser.timezone", &name, "the host's")),
        }
    }
    Choice { zone, problem }
});

pub fn local() -> TimeZone {
    CHOICE.zone.clone()
}

/// Says so if the zone that was asked for is not the one in use.
pub fn problem() -> Option<Diagnostic> {
    CHOICE.problem.clone()
}

fn unknown(key: &str, name: &str, used: &str) -> Diagnostic {
    let text = format!(
        "this host knows no time zone {name:?}, so {used} is used. Write it like GMT+8, or \
         like Asia/Shanghai with tzdata installed"
    );
    Diagnostic::new(key, text)
}

/// To Java, `GMT+8` is east of Greenwich. To POSIX it is west.
fn javas_own(name: &str) -> Option<TimeZone> {
    if name == CHINA.0 {
        return TimeZone::get(CHINA.1).ok();
    }
    let (sign, digits) = name.strip_prefix("GMT")?.split_at_checked(1)?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() > 2 => digits.split_at_checked(digits.len() - 2)?,
        None => (digits, "0"),
    };
    let number = |text: &str| text.parse::<u8>().ok().map(i32::from);
    let seconds = number(hours)? * 3600 + number(minutes)? * 60;
    let offset = match sign {
        "+" => Offset::from_seconds(seconds),
        "-" => Offset::from_seconds(-seconds),
        _ => return None,
    };
    Some(TimeZone::fixed(offset.ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_has_the_sign_that_java_gives_it() {
        for (name, minutes) in [
            ("GMT+8", 480),
            ("GMT+800", 480),
            ("GMT+08:00", 480),
            ("GMT-0530", -330),
        ] {
            let offset = javas_own(name).unwrap().to_fixed_offset().unwrap();
            assert_eq!(offset.seconds(), minutes * 60, "{name}");
        }
    }
}
