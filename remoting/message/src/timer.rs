//! Timed messages as they lie in the log, and the handle that recalls one.
//!
//! A timed message waits as a record of the timer topic's first queue, and is known by its offset
//! there. A record of the second queue is a *settlement*: its body lists offsets that wait no
//! longer, because they were delivered, recalled or written forward. So the log alone says what
//! waits.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;

use crate::ids::{QueueId, QueueOffset};
use crate::properties::{self, TIMER_DUE};
use crate::time::UnixMillis;

pub const WAITING_QUEUE: QueueId = QueueId::ZERO;
pub const SETTLEMENT_QUEUE: QueueId = QueueId::new(1);
/// What one offset takes in a settlement's body.
pub const SETTLED_BYTES: usize = size_of::<u64>();

/// When the message with these properties is due.
pub fn due_time(properties: &[u8]) -> Option<UnixMillis> {
    parse_time(properties::get(properties, TIMER_DUE)?)
}

pub fn parse_time(value: &[u8]) -> Option<UnixMillis> {
    str::from_utf8(value)
        .ok()?
        .parse()
        .ok()
        .map(UnixMillis::new)
}

pub fn settlement_of(offsets: &[QueueOffset]) -> Vec<u8> {
    let bytes_of = |offset: &QueueOffset| offset.get().to_be_bytes();
    offsets.iter().flat_map(bytes_of).collect()
}

pub fn settled_by(settlement: &[u8]) -> impl Iterator<Item = QueueOffset> + Clone {
    let (offsets, _) = settlement.as_chunks::<SETTLED_BYTES>();
    offsets
        .iter()
        .map(|bytes| QueueOffset::new(u64::from_be_bytes(*bytes)))
}

/// Java's client decodes a handle in order to find its broker, so the form is Apache's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecallHandle {
    pub topic: String,
    pub broker_name: String,
    pub due: UnixMillis,
    pub unique_key: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the recall handle is not one that a send has returned")]
pub struct BadHandle;

impl fmt::Display for RecallHandle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = format!(
            "v1 {} {} {} {}",
            self.topic,
            self.broker_name,
            self.due.get().saturating_add(1),
            self.unique_key
        );
        out.write_str(&BASE64_URL_SAFE.encode(text))
    }
}

impl FromStr for RecallHandle {
    type Err = BadHandle;

    fn from_str(encoded: &str) -> Result<Self, BadHandle> {
        let bytes = BASE64_URL_SAFE.decode(encoded).or(Err(BadHandle))?;
        let text = String::from_utf8(bytes).or(Err(BadHandle))?;
        let ["v1", topic, broker_name, time, unique_key] =
            text.splitn(5, ' ').collect::<Vec<_>>()[..]
        else {
            return Err(BadHandle);
        };
        let time: i64 = time.parse().or(Err(BadHandle))?;
        Ok(Self {
            topic: topic.into(),
            broker_name: broker_name.into(),
            due: UnixMillis::new(time.saturating_sub(1)),
            unique_key: unique_key.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_has_apaches_form() {
        let handle = RecallHandle {
            topic: "T".into(),
            broker_name: "b".into(),
            due: UnixMillis::new(1000),
            unique_key: "KEY".into(),
        };
        // This is "v1 T b 1001 KEY".
        let encoded = "djEgVCBiIDEwMDEgS0VZ";
        assert_eq!(handle.to_string(), encoded);
        assert_eq!(encoded.parse(), Ok(handle));
        assert_eq!("djEgVCBi".parse::<RecallHandle>(), Err(BadHandle));
    }
}
