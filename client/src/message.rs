//! A message to send.

use bytes::Bytes;
use retrorocket_message::names;
use retrorocket_message::properties;

use crate::{Error, MessageQueue};

/// Names that brokers and clients give a meaning to.
const RESERVED: &str = "TAGS KEYS WAIT DELAY REAL_TOPIC REAL_QID RETRY_TOPIC ORIGIN_MESSAGE_ID RECONSUME_TIME TRAN_MSG PGROUP \
    MIN_OFFSET MAX_OFFSET BUYER_ID TRANSFER_FLAG CORRECTION_FLAG MQ2_FLAG UNIQ_KEY";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    Any,
    Key(i32),
    Queue { broker_name: String, queue_id: i32 },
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
}

impl Message {
    /// The body must not be empty. From 4 KiB on it travels compressed, as Java's does.
    pub fn new(topic: impl Into<String>, body: impl Into<Bytes>) -> Self {
        let (tag, keys, properties) = Default::default();
        Self {
            topic: topic.into(),
            body: body.into(),
            flag: 0,
            placement: Placement::Any,
            tag,
            keys,
            properties,
            delay_level: 0,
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

    /// Sends messages with equal keys to one queue: the one that Java's `SelectMessageQueueByHash` picks for this string.
    pub fn ordered_by(mut self, key: impl AsRef<str>) -> Self {
        self.placement = Placement::Key(retrorocket_message::tags::hash(key.as_ref().as_bytes()));
        self
    }

    /// Like [`ordered_by`](Self::ordered_by), for a key that is a `long` in Java, or an `int` that is not negative.
    pub fn ordered_by_number(mut self, key: i64) -> Self {
        self.placement = Placement::Key((key ^ (key >> 32)) as i32);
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

    /// Checks the message, and returns its properties string.
    pub(crate) fn encode_properties(&self) -> Result<Vec<u8>, Error> {
        names::check_topic(&self.topic).map_err(Error::invalid)?;
        if self.body.is_empty() {
            return Err(Error::invalid(
                "the body is empty, which a Java consumer would see as null",
            ));
        }
        if let Some(key) = self
            .keys
            .iter()
            .find(|key| key.is_empty() || key.contains(' '))
        {
            return Err(Error::invalid(format!(
                "the key {key:?} is empty or holds a space"
            )));
        }
        let is_unusable = |(name, value): &&(String, String)| {
            name.is_empty() || value.is_empty() || RESERVED.split(' ').any(|it| it == name)
        };
        if let Some((name, _)) = self.properties.iter().find(is_unusable) {
            return Err(Error::invalid(format!(
                "the property {name:?} is empty or has a reserved name"
            )));
        }
        let (keys, delay) = (
            self.keys.join(" "),
            (self.delay_level > 0).then(|| self.delay_level.min(1 << 30).to_string()),
        );
        let own = [
            ("TAGS", &*self.tag),
            ("KEYS", &keys),
            ("WAIT", "true"),
            ("DELAY", delay.as_deref().unwrap_or("")),
        ];
        let mut encoded = Vec::with_capacity(64);
        for (name, value) in own.into_iter().chain(
            self.properties
                .iter()
                .map(|(name, value)| (&**name, &**value)),
        ) {
            if [name, value]
                .iter()
                .any(|text| text.bytes().any(|byte| byte == 1 || byte == 2))
            {
                return Err(Error::invalid(format!(
                    "{name:?} holds U+0001 or U+0002, which separate properties"
                )));
            }
            if !value.is_empty() {
                properties::push(&mut encoded, name.as_bytes(), value.as_bytes());
            }
        }
        Ok(encoded)
    }
}
