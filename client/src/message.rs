//! A message to send.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use retrorocket_message::{names, properties, tags};
use retrorocket_remoting::bodies::MessageQueue;

use crate::connections::random_key;
use crate::error::Error;

/// A delay level travels as an int, so a greater one is cut to this. No broker has as many levels.
pub(crate) const MAX_DELAY_LEVEL: u32 = 1 << 30;

/// The properties that brokers and clients give a meaning to.
const RESERVED_PROPERTIES: &[&str] = &[
    "TAGS",
    "KEYS",
    "WAIT",
    "DELAY",
    "REAL_TOPIC",
    "REAL_QID",
    "RETRY_TOPIC",
    "ORIGIN_MESSAGE_ID",
    "RECONSUME_TIME",
    "TRAN_MSG",
    "PGROUP",
    "MIN_OFFSET",
    "MAX_OFFSET",
    "BUYER_ID",
    "TRANSFER_FLAG",
    "CORRECTION_FLAG",
    "MQ2_FLAG",
    "UNIQ_KEY",
];
// On the wire, these bytes end a property's name and its value.
const NAME_END: u8 = 1;
const VALUE_END: u8 = 2;
const TYPICAL_PROPERTIES_BYTES: usize = 64;

/// Which queue of its topic a message goes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Any,
    /// The queue that an ordering key with this Java hash code selects.
    Key(i32),
    Queue {
        broker_name: String,
        queue_id: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Timing {
    At(SystemTime),
    After(Duration),
}

/// A message to send. Anything wrong with it is reported by the send.
///
/// ```
/// let message = retrorocket_client::Message::new("Orders", "two teas")
///     .tag("new")
///     .key("order-1")
///     .property("table", "7")
///     .ordered_by("customer-42");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Message {
    pub(crate) topic: String,
    pub(crate) body: Bytes,
    pub(crate) flag: i32,
    pub(crate) placement: Placement,
    tag: String,
    keys: Vec<String>,
    properties: Vec<(String, String)>,
    delay_level: u32,
    timing: Option<Timing>,
}

impl Message {
    /// The body must not be empty. From 4 KiB on it travels compressed, as Java's does.
    pub fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Self {
        Self {
            topic: topic.into(),
            body: body.into(),
            flag: 0,
            placement: Placement::Any,
            tag: String::new(),
            keys: Vec::new(),
            properties: Vec::new(),
            delay_level: 0,
            timing: None,
        }
    }

    /// The one tag that consumers can filter by.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = tag.into();
        self
    }

    /// Adds a key that the message can be looked up by. It must hold no space.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Adds a property. Neither part may be empty, since Java consumers would lose it.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.properties.push((name.into(), value.into()));
        self
    }

    /// A number for the application's own use.
    pub fn flag(mut self, flag: i32) -> Self {
        self.flag = flag;
        self
    }

    /// Delays delivery by a level of the broker's `messageDelayLevel`, counted from 1.
    pub fn delay_level(mut self, level: u32) -> Self {
        self.delay_level = level;
        self
    }

    /// Has the message delivered at this time by the broker's clock, or at once if that has passed. A
    /// broker takes times up to its `timerMaxDelaySec` ahead. A Java 3.x or 4.x broker knows no times, and
    /// delivers at once.
    pub fn deliver_at(mut self, time: SystemTime) -> Self {
        self.timing = Some(Timing::At(time));
        self
    }

    /// Like [`deliver_at`](Self::deliver_at), counted from when the broker gets the message.
    pub fn deliver_after(mut self, delay: Duration) -> Self {
        self.timing = Some(Timing::After(delay));
        self
    }

    /// Sets a property of the protocol's own.
    pub(crate) fn with_own(self, name: &[u8], value: &str) -> Self {
        self.property(String::from_utf8_lossy(name), value)
    }

    /// Sends messages with equal keys to one queue: the one that Java's `SelectMessageQueueByHash`
    /// picks for this string.
    pub fn ordered_by(mut self, key: impl AsRef<str>) -> Self {
        self.placement = Placement::Key(tags::hash(key.as_ref().as_bytes()));
        self
    }

    /// Like [`ordered_by`](Self::ordered_by), for a key that is a `long` in Java, or an `int` that
    /// is not negative.
    pub fn ordered_by_number(mut self, key: i64) -> Self {
        let java_hash_code = (key ^ (key >> 32)) as i32;
        self.placement = Placement::Key(java_hash_code);
        self
    }

    /// Sends to the queue with this broker name and id, in the message's own topic.
    pub fn queue(mut self, queue: &MessageQueue) -> Self {
        self.placement = Placement::Queue {
            broker_name: queue.broker_name.clone(),
            queue_id: queue.queue_id,
        };
        self
    }

    /// The topic it was made with.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The body it was made with.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Refuses a message that brokers or Java consumers would not take as it is meant.
    pub(crate) fn check(&self) -> Result<(), Error> {
        names::check_topic(&self.topic).map_err(Error::invalid)?;
        if self.body.is_empty() {
            return Err(Error::invalid(
                "the body is empty, which a Java consumer would see as null",
            ));
        }
        if self.timing.is_some() && self.delay_level > 0 {
            return Err(Error::invalid(
                "the message has both a delay level and a time",
            ));
        }
        for key in &self.keys {
            if key.is_empty() || key.contains(' ') {
                return Err(Error::invalid(format!(
                    "the key {key:?} is empty or holds a space"
                )));
            }
        }
        for (name, value) in &self.properties {
            if name.is_empty() || value.is_empty() || RESERVED_PROPERTIES.contains(&name.as_str()) {
                return Err(Error::invalid(format!(
                    "the property {name:?} is empty or has a reserved name"
                )));
            }
        }
        Ok(())
    }

    /// The tag, the keys, the delay and the application's properties, as they travel.
    pub(crate) fn encode_properties(&self) -> Result<Vec<u8>, Error> {
        let mut encoded = Vec::with_capacity(TYPICAL_PROPERTIES_BYTES);
        push_property(&mut encoded, "TAGS", &self.tag)?;
        push_property(&mut encoded, "KEYS", &self.keys.join(" "))?;
        push_property(&mut encoded, "WAIT", "true")?;
        if self.delay_level > 0 {
            let level = self.delay_level.min(MAX_DELAY_LEVEL);
            push_property(&mut encoded, "DELAY", &level.to_string())?;
        }
        if let Some(timing) = self.timing {
            let (name, span) = match timing {
                Timing::At(time) => (
                    "TIMER_DELIVER_MS",
                    time.duration_since(UNIX_EPOCH).unwrap_or_default(),
                ),
                Timing::After(delay) => ("TIMER_DELAY_MS", delay),
            };
            // Rounding up keeps the message from being early.
            let millis = span.as_nanos().div_ceil(1_000_000).min(i64::MAX as u128);
            push_property(&mut encoded, name, &millis.to_string())?;
            // A recall finds the message by this key.
            push_property(&mut encoded, "UNIQ_KEY", &random_key())?;
        }
        for (name, value) in &self.properties {
            push_property(&mut encoded, name, value)?;
        }
        Ok(encoded)
    }
}

/// Appends a property, unless its value is empty.
fn push_property(encoded: &mut Vec<u8>, name: &str, value: &str) -> Result<(), Error> {
    if has_separator(name) || has_separator(value) {
        return Err(Error::invalid(format!(
            "{name:?} holds U+0001 or U+0002, which separate properties"
        )));
    }
    if !value.is_empty() {
        properties::push(encoded, name.as_bytes(), value.as_bytes());
    }
    Ok(())
}

fn has_separator(text: &str) -> bool {
    text.bytes()
        .any(|byte| matches!(byte, NAME_END | VALUE_END))
}
