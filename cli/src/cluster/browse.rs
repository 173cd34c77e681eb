//! Reading the messages of many queues a page at a time, in the order of their store times.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use retrorocket_client::{Cursor, Error, MessageQueue, Position, Received};
use retrorocket_message::names::TOOLS_GROUP;

use super::Cluster;

const QUEUES_AT_ONCE: usize = 8;
const PREVIEW_BYTES: usize = 240;

/// Orders messages across queues. The id breaks ties between messages of one millisecond.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SortKey {
    pub(crate) stored_millis: i64,
    pub(crate) id: String,
}

/// What a list needs of a message. It leaves most of the body out, so that a page stays small.
pub(crate) struct Preview {
    pub(crate) sort_key: SortKey,
    pub(crate) queue: MessageQueue,
    pub(crate) offset: u64,
    pub(crate) tag: String,
    pub(crate) keys: String,
    pub(crate) body_start: Vec<u8>,
}

impl Preview {
    pub(crate) fn of(broker_name: &str, message: &Received) -> Self {
        let body = message.body();
        let queue = message.queue();
        Self {
            sort_key: SortKey {
                stored_millis: message.record().store_time().get(),
                id: message.id(),
            },
            queue: MessageQueue::new(&queue.topic, broker_name, queue.queue_id),
            offset: message.offset(),
            tag: message.tag().unwrap_or_default().into(),
            keys: message.property("KEYS").unwrap_or_default().into(),
            body_start: body[..body.len().min(PREVIEW_BYTES)].to_vec(),
        }
    }
}

/// Which messages a page holds.
pub(crate) enum Anchor {
    Newest,
    /// The last ones before this key.
    Before(SortKey),
    /// The first ones after this key.
    After(SortKey),
}

impl Anchor {
    fn admits(&self, key: &SortKey) -> bool {
        match self {
            Self::Newest => true,
            Self::Before(end) => key < end,
            Self::After(start) => start < key,
        }
    }

    /// Keeps the `limit` messages that are nearest to the anchor, newest first.
    fn trim(&self, page: &mut Vec<Preview>, limit: usize) {
        page.sort_by(|left, right| right.sort_key.cmp(&left.sort_key));
        match self {
            Self::Newest | Self::Before(_) => page.truncate(limit),
            Self::After(_) => drop(page.drain(..page.len().saturating_sub(limit))),
        }
    }
}

pub(crate) struct Page {
    /// The newest is first.
    pub(crate) messages: Vec<Preview>,
    /// More messages lie beyond the page, on the side that is away from its anchor.
    pub(crate) has_more: bool,
}

impl Cluster {
    /// The topic's queues on the brokers that answer, whatever its permission.
    pub(crate) async fn queues_of(&self, topic: &str) -> Result<Vec<MessageQueue>> {
        let route = self.route(topic).await?;
        let mut queues = Vec::new();
        for broker in self.brokers_of_topic(topic).await? {
            if let (Some(_), Some(config)) =
                (self.reader_of(broker), route.topics.get(&broker.name))
            {
                let ids = 0..config.read_queues;
                queues.extend(ids.map(|id| MessageQueue::new(topic, &broker.name, id)));
            }
        }
        Ok(queues)
    }

    pub(crate) async fn browse(
        &self,
        queues: &[MessageQueue],
        anchor: &Anchor,
        limit: usize,
    ) -> Page {
        // The one message more tells whether there is another page.
        let wanted = limit + 1;
        let mut reads = stream::iter(queues)
            .map(async |queue| (queue, self.browse_queue(queue, anchor, wanted).await))
            .buffer_unordered(QUEUES_AT_ONCE);
        let mut messages = Vec::new();
        while let Some((queue, read)) = reads.next().await {
            match read {
                Ok(previews) => messages.extend(previews),
                Err(error) => self.note_failure(&queue.broker_name, error),
            }
            // Cutting the page after each queue bounds the memory, however many queues there are.
            anchor.trim(&mut messages, wanted);
        }
        let has_more = messages.len() > limit;
        anchor.trim(&mut messages, limit);
        Page { messages, has_more }
    }

    /// All that one queue could add to the page, and perhaps a few messages more.
    async fn browse_queue(
        &self,
        queue: &MessageQueue,
        anchor: &Anchor,
        wanted: usize,
    ) -> Result<Vec<Preview>, Error> {
        let mut cursor = self.client.cursor(TOOLS_GROUP, queue, "*").await?;
        let held = cursor.range().await?;
        let mut unread = held.clone();
        // A Java broker finds the nearest message, and any one of several with the same time. So the
        // search aims a millisecond outside the page.
        match anchor {
            Anchor::Newest => {}
            Anchor::Before(key) => {
                cursor.seek(at_millis(key.stored_millis + 1)).await?;
                unread.end = held.end.min(cursor.offset() + 1);
            }
            Anchor::After(key) => {
                cursor.seek(at_millis(key.stored_millis - 1)).await?;
                unread.start = held.start.max(cursor.offset());
            }
        }

        let step = wanted as u64;
        let mut previews = Vec::new();
        while !unread.is_empty() && previews.len() < wanted {
            let mut next = unread.clone();
            if matches!(anchor, Anchor::After(_)) {
                next.end = next.end.min(next.start + step);
                unread.start = next.end;
            } else {
                next.start = next.start.max(next.end.saturating_sub(step));
                unread.end = next.start;
            }
            let read = read_previews(&mut cursor, &queue.broker_name, next).await?;
            previews.extend(
                read.into_iter()
                    .filter(|preview| anchor.admits(&preview.sort_key)),
            );
        }
        Ok(previews)
    }
}

pub(super) fn at_millis(unix_millis: i64) -> Position {
    Position::Time(UNIX_EPOCH + Duration::from_millis(unix_millis.max(0) as u64))
}

async fn read_previews(
    cursor: &mut Cursor,
    broker_name: &str,
    offsets: Range<u64>,
) -> Result<Vec<Preview>, Error> {
    cursor.seek(Position::Offset(offsets.start)).await?;
    let mut previews = Vec::new();
    while cursor.offset() < offsets.end {
        let messages = cursor.pull(Duration::ZERO).await?;
        if messages.is_empty() {
            break;
        }
        let within = messages
            .iter()
            .filter(|message| offsets.contains(&message.offset()));
        previews.extend(within.map(|message| Preview::of(broker_name, message)));
    }
    Ok(previews)
}
