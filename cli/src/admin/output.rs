//! Printing in the original's layouts or as JSON, and its way of writing times.

use std::io::{self, IsTerminal, Write};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use jiff::tz::TimeZone;
use retrorocket_message::now_millis;
use serde::Serialize;

/// Prints a line of text, which `--json` leaves out.
macro_rules! say {
    ($tool:expr, $($format:tt)*) => {
        $tool.write(&(format!($($format)*) + "\n"))?
    };
}
pub(crate) use say;

const MAX_KEPT_BYTES: usize = 256 << 10;

pub(crate) enum Output {
    Text,
    Json,
    /// The start of the text, for the console to show.
    Kept(parking_lot::Mutex<String>),
}

impl Output {
    pub(crate) fn into_kept(self) -> String {
        if let Self::Kept(text) = self {
            text.into_inner()
        } else {
            String::new()
        }
    }
}

impl super::Tool {
    pub(crate) fn prints_json(&self) -> bool {
        matches!(self.output, Output::Json)
    }

    pub(crate) fn write(&self, text: &str) -> io::Result<()> {
        if let Output::Kept(kept) = &self.output {
            let mut kept = kept.lock();
            let room = MAX_KEPT_BYTES.saturating_sub(kept.len());
            kept.push_str(&text[..text.floor_char_boundary(room)]);
        }
        if !matches!(self.output, Output::Text) {
            return Ok(());
        }
        let mut stdout = io::stdout().lock();
        // Bodies, keys and client ids are other people's text, and must not steer a terminal.
        let is_command = |c: char| c.is_control() && !matches!(c, '\n' | '\t' | '\r');
        let text = if stdout.is_terminal() {
            text.replace(is_command, "\u{FFFD}")
        } else {
            text.into()
        };
        stdout
            .write_all(text.as_bytes())
            .and_then(|()| stdout.flush())
    }

    /// Prints a line of JSON, only with `--json`.
    pub(crate) fn data(&self, value: &impl Serialize) -> Result<()> {
        if self.prints_json() {
            writeln!(io::stdout(), "{}", serde_json::to_string(value)?)?;
        }
        Ok(())
    }
}

pub(crate) fn local_time(millis: i64, format: &str) -> String {
    let time = jiff::Timestamp::from_millisecond(millis).unwrap_or_default();
    time.to_zoned(TimeZone::system())
        .strftime(format)
        .to_string()
}

pub(crate) fn readable_time(millis: i64) -> String {
    local_time(millis, "%Y-%m-%d %H:%M:%S,%3f")
}

/// A time on the command line.
#[derive(Clone)]
pub(crate) struct Time {
    pub(crate) text: String,
    pub(crate) millis: u64,
}

impl Time {
    pub(crate) fn system(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.millis.min(1 << 50))
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let local = || {
            let (seconds, millis) = text.rsplit_once(':')?;
            let time = jiff::civil::DateTime::strptime("%Y-%m-%d#%H:%M:%S", seconds)
                .ok()?
                .to_zoned(TimeZone::system())
                .ok()?;
            u64::try_from(
                time.timestamp().as_millisecond() + i64::from(millis.parse::<u16>().ok()?),
            )
            .ok()
        };
        let iso = || {
            let time = text
                .parse::<jiff::civil::DateTime>()
                .ok()?
                .to_zoned(TimeZone::system())
                .ok()?;
            u64::try_from(time.timestamp().as_millisecond()).ok()
        };
        let millis = if text == "now" {
            Some(now_millis() as u64)
        } else {
            text.parse().ok().or_else(local).or_else(iso)
        };
        Ok(Self {
            text: text.into(),
            millis: millis.ok_or("write milliseconds, yyyy-MM-dd#HH:mm:ss:SSS, or now")?,
        })
    }
}
