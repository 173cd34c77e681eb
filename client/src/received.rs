//! A stored message, as consumers, cursors and admin calls get it.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use retrorocket_message::names::RETRY_PREFIX;
use retrorocket_message::properties;
use retrorocket_message::record::Record;
use retrorocket_remoting::bodies::MessageQueue;

use crate::project;
use crate::time::from_unix_millis;

/// A message that was read from a broker. Clones are cheap.
#[derive(Clone)]
pub struct Received {
    record: Bytes,
    body: Bytes,
    queue: Arc<MessageQueue>,
    /// The record has no room for the id that an IPv6 broker gave it.
    pub(crate) ipv6_id: Option<Arc<String>>,
}

impl Received {
    /// `record` must be the bytes of a record that parses.
    pub(crate) fn new(record: Bytes, body: Bytes, queue: Arc<MessageQueue>) -> Self {
        Self {
            record,
            body,
            queue,
            ipv6_id: None,
        }
    }

    #[doc(hidden)]
    pub fn record(&self) -> Record<'_> {
        Record::parse(&self.record).expect("it was parsed when it arrived")
    }

    /// Roughly how much memory the message takes, for flow control.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.record.len().max(self.body.len())
    }

    /// The topic it was sent to, even when it comes from a retry queue.
    pub fn topic(&self) -> &str {
        if self.queue.topic.starts_with(RETRY_PREFIX)
            && let Some(original_topic) = self.property("RETRY_TOPIC")
        {
            return project::strip_any_suffix(original_topic);
        }
        &self.queue.topic
    }

    /// The body as it was sent, inflated if it travelled compressed.
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// Its tag, if it has one.
    pub fn tag(&self) -> Option<&str> {
        self.property("TAGS")
    }

    /// The keys that it can be looked up by.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.property("KEYS")
            .unwrap_or_default()
            .split(' ')
            .filter(|key| !key.is_empty())
    }

    /// A property, unless it is absent or not UTF-8.
    pub fn property(&self, name: &str) -> Option<&str> {
        properties::get_str(self.record().properties, name.as_bytes())
    }

    /// All properties, the system's own included.
    pub fn properties(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        properties::pairs(self.record().properties).map(|(name, value)| {
            (
                String::from_utf8_lossy(name),
                String::from_utf8_lossy(value),
            )
        })
    }

    /// The number that the sender gave it.
    pub fn flag(&self) -> i32 {
        self.record().flag()
    }

    /// The broker's id for this copy. A delayed, retried or committed copy has a new one.
    pub fn id(&self) -> String {
        match &self.ipv6_id {
            Some(id) => id.to_string(),
            None => self.record().id().to_string(),
        }
    }

    /// The queue it was read from. The broker name is empty where the reply does not tell.
    pub fn queue(&self) -> &MessageQueue {
        &self.queue
    }

    /// Its position in that queue.
    pub fn offset(&self) -> u64 {
        self.record().queue_offset().get()
    }

    /// How often it has been sent back to the broker.
    pub fn retries(&self) -> u32 {
        self.record().reconsume_times().max(0) as u32
    }

    /// When it was sent, by the sender's clock.
    pub fn sent_at(&self) -> SystemTime {
        from_unix_millis(self.record().born_time().get())
    }

    /// When this copy was stored.
    pub fn stored_at(&self) -> SystemTime {
        from_unix_millis(self.record().store_time().get())
    }

    /// The address of the sender's connection. An IPv6 address shows as 0.0.0.0.
    pub fn sender(&self) -> SocketAddrV4 {
        self.record().born_host()
    }
}

impl fmt::Debug for Received {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Received")
            .field("queue", &self.queue)
            .field("offset", &self.offset())
            .field("tag", &self.tag())
            .field("body_bytes", &self.body.len())
            .finish_non_exhaustive()
    }
}
