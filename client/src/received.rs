//! A stored message.

use std::borrow::Cow;
use std::fmt;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use retrorocket_message::compression;
use retrorocket_message::names::RETRY_PREFIX;
use retrorocket_message::properties;
use retrorocket_message::record::{Record, sys_flag};

use crate::{Client, Error, ErrorKind, MessageQueue};

/// A message that was read from a broker. Clones are cheap.
#[derive(Clone)]
pub struct Received {
    record: Bytes,
    body: Bytes,
    queue: Arc<MessageQueue>,
}

/// A message, or one whose body cannot be used, with the reason.
pub(crate) type Decoded = Result<Received, (Received, Error)>;

impl Received {
    /// The messages of a reply from `broker_name`.
    pub(crate) fn decode_all(
        client: &Client,
        broker_name: &str,
        reply: Vec<u8>,
    ) -> Result<Vec<Decoded>, Error> {
        let (reply, mut last_queue) = (Bytes::from(reply), None::<Arc<MessageQueue>>);
        let decode = |record: Result<Record<'_>, _>| {
            let record = record.map_err(|cause| {
                Error::new(
                    ErrorKind::Corrupt,
                    format!("a reply from {broker_name}: {cause}"),
                )
            })?;
            let (topic, queue_id) = (record.topic_name(), record.queue_id() as i32);
            let same = last_queue
                .take()
                .filter(|queue| queue.queue_id == queue_id && queue.topic == client.plain(&topic));
            let queue = last_queue.insert(same.unwrap_or_else(|| {
                MessageQueue::new(client.plain(&topic), broker_name, queue_id).into()
            }));
            let mut message = Self {
                record: reply.slice_ref(record.bytes()),
                body: reply.slice_ref(record.body),
                queue: queue.clone(),
            };
            let mut checked = record.check_body().map_err(|cause| cause.to_string());
            if checked.is_ok() && record.sys_flag() & sys_flag::COMPRESSED != 0 {
                let mut body = Vec::new();
                checked = compression::inflate(record.sys_flag(), record.body, &mut body)
                    .map_err(|cause| cause.to_string());
                message.body = body.into();
            }
            Ok(match checked {
                Ok(()) => Ok(message),
                Err(cause) => Err((
                    message,
                    Error::new(
                        ErrorKind::Corrupt,
                        format!("message {} cannot be read: {cause}", record.id()),
                    ),
                )),
            })
        };
        Record::all(&reply).map(decode).collect()
    }

    /// Fails if any message cannot be used.
    pub(crate) fn decode_strictly(
        client: &Client,
        broker_name: &str,
        reply: Vec<u8>,
    ) -> Result<Vec<Self>, Error> {
        Self::decode_all(client, broker_name, reply)?
            .into_iter()
            .map(|decoded| decoded.map_err(|(_, error)| error))
            .collect()
    }

    #[doc(hidden)]
    pub fn record(&self) -> Record<'_> {
        Record::parse(&self.record).expect("it was parsed when it arrived")
    }

    /// The memory it takes.
    pub(crate) fn weight(&self) -> usize {
        self.record.len().max(self.body.len())
    }

    /// The topic it was sent to, even when it comes from a retry queue.
    pub fn topic(&self) -> &str {
        let origin = self
            .queue
            .topic
            .starts_with(RETRY_PREFIX)
            .then(|| self.property("RETRY_TOPIC"))
            .flatten();
        origin.map_or(&self.queue.topic, |topic| {
            topic.split("%PROJECT_").next().unwrap_or(topic)
        })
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
        self.record().id().to_string()
    }

    /// The queue it was read from. The broker name is empty where the reply does not tell.
    pub fn queue(&self) -> &MessageQueue {
        &self.queue
    }

    /// Its position in that queue.
    pub fn offset(&self) -> u64 {
        self.record().queue_offset()
    }

    /// How often it has been sent back to the broker.
    pub fn retries(&self) -> u32 {
        self.record().reconsume_times().max(0) as u32
    }

    /// When it was sent, by the sender's clock.
    pub fn sent_at(&self) -> SystemTime {
        system_time(self.record().born_time())
    }

    /// When this copy was stored.
    pub fn stored_at(&self) -> SystemTime {
        system_time(self.record().store_time())
    }

    /// The address of the sender's connection.
    pub fn sender(&self) -> SocketAddrV4 {
        self.record().born_host()
    }
}

pub(crate) fn system_time(millis: i64) -> SystemTime {
    UNIX_EPOCH
        .checked_add(Duration::from_millis(millis.max(0) as u64))
        .unwrap_or(UNIX_EPOCH)
}

pub(crate) fn millis(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX))
}

impl fmt::Debug for Received {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = out.debug_struct("Received");
        fields
            .field("queue", &self.queue)
            .field("offset", &self.offset())
            .field("tag", &self.tag());
        fields
            .field("body_bytes", &self.body.len())
            .finish_non_exhaustive()
    }
}
