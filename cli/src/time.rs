//! Times as the original's tools read and print them, in the local time zone.

use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use retrorocket_message::UnixMillis;
use retrorocket_service::time_zone;

/// Some 35,000 years. Later times are cut to this, so that arithmetic on them cannot overflow.
const MAX_MILLIS: u64 = 1 << 50;

/// Writes Unix milliseconds in a `strftime` format.
pub(crate) fn local_time(millis: i64, format: &str) -> String {
    let time = Timestamp::from_millisecond(millis).unwrap_or_default();
    time.to_zoned(time_zone::local())
        .strftime(format)
        .to_string()
}

pub(crate) fn readable_time(millis: i64) -> String {
    local_time(millis, "%Y-%m-%d %H:%M:%S,%3f")
}

/// A time that a user gave, on the command line or in a form.
#[derive(Clone)]
pub(crate) struct Time {
    /// What the user wrote, which some output repeats.
    pub(crate) text: String,
    pub(crate) millis: u64,
}

impl Time {
    /// This lies after every message.
    pub(crate) const END: Self = Self {
        text: String::new(),
        millis: MAX_MILLIS,
    };

    pub(crate) fn now() -> Self {
        Self {
            text: "now".into(),
            millis: UnixMillis::now().get() as u64,
        }
    }

    /// Reads ISO 8601 without a zone, as a time this far from UTC.
    pub(crate) fn at_offset(text: &str, minutes_east: i16) -> Option<Self> {
        let offset = Offset::from_seconds(i32::from(minutes_east) * 60).ok()?;
        let time = offset.to_timestamp(text.parse().ok()?).ok()?;
        Some(Self {
            text: text.into(),
            millis: u64::try_from(time.as_millisecond()).ok()?,
        })
    }

    pub(crate) fn bounded_millis(&self) -> u64 {
        self.millis.min(MAX_MILLIS)
    }

    pub(crate) fn to_system_time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.bounded_millis())
    }
}

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "now" {
            return Ok(Self::now());
        }
        let millis = text
            .parse()
            .ok()
            .or_else(|| parse_original_format(text))
            .or_else(|| parse_iso_format(text))
            .ok_or("write milliseconds, yyyy-MM-dd#HH:mm:ss:SSS, or now")?;
        Ok(Self {
            text: text.into(),
            millis,
        })
    }
}

/// Reads `yyyy-MM-dd#HH:mm:ss:SSS`.
fn parse_original_format(text: &str) -> Option<u64> {
    let (seconds, millis) = text.rsplit_once(':')?;
    let seconds = DateTime::strptime("%Y-%m-%d#%H:%M:%S", seconds).ok()?;
    let millis: u16 = millis.parse().ok()?;
    u64::try_from(unix_millis(seconds)? + i64::from(millis)).ok()
}

/// Reads ISO 8601, which a browser's time field sends.
fn parse_iso_format(text: &str) -> Option<u64> {
    let time = text.parse().ok()?;
    u64::try_from(unix_millis(time)?).ok()
}

fn unix_millis(local: DateTime) -> Option<i64> {
    let zoned = local.to_zoned(time_zone::local()).ok()?;
    Some(zoned.timestamp().as_millisecond())
}
