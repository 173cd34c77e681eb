//! Reading the messages of many queues a page at a time, in the order of their store times.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use futures_util::{StreamExt, stream};
use retrorocket_client::{Error, MessageQueue, Position, Received};
use retrorocket_message::names::TOOLS_GROUP;

use super::Cluster;
use super::survey::Survey;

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
    pub(crate) tag: String,
    pub(crate) keys: String,
    pub(crate) body_start: Vec<u8>,
}

impl Preview {
    pub(crate) fn of(message: &Received) -> Self {
        let body = message.body();
        Self {
            sort_key: SortKey {
                stored_millis: message.record().store_time().get(),
                id: message.id(),
            },
            tag: message.tag().unwrap_or_default().into(),
            keys: message.property("KEYS").unwrap_or_default().into(),
            body_start: body[..body.len().min(PREVIEW_BYTES)].to_vec(),
        }
    }
}

pub(crate) enum PageStart {
    /// The page holds the newest messages, newest first.
    Newest,
    /// The page holds the messages that follow this key, oldest first.
    After(SortKey),
}

impl PageStart {
    fn admits(&self, key: &SortKey) -> bool {
        match self {
            Self::Newest => true,
            Self::After(start) => start < key,
        }
    }

    fn sort(&self, page: &mut [Preview]) {
        page.sort_by(|left, right| match self {
            Self::Newest => right.sort_key.cmp(&left.sort_key),
            Self::After(_) => left.sort_key.cmp(&right.sort_key),
        });
    }
}

impl Cluster {
    /// One page of at most `limit` messages. The failures are one for each unreachable broker, and
    /// that of the last queue that could not be read.
    pub(crate) async fn browse(
        &self,
        queues: &[MessageQueue],
        start: &PageStart,
        limit: usize,
    ) -> Result<Survey<Vec<Preview>>> {
        let Survey {
            found: brokers,
            mut failures,
        } = self.reachable_brokers().await?;
        let is_reachable = |queue: &&MessageQueue| {
            let mut names = brokers.iter().map(|broker| &broker.name);
            names.any(|name| *name == queue.broker_name)
        };
        let mut reads = stream::iter(queues.iter().filter(is_reachable))
            .map(|queue| self.browse_queue(queue, start, limit))
            .buffer_unordered(QUEUES_AT_ONCE);

        let mut page = Vec::new();
        let mut last_failure = None;
        while let Some(read) = reads.next().await {
            match read {
                Ok(previews) => page.extend(previews),
                Err(error) => last_failure = Some(error),
            }
            // Cutting the page after each queue bounds the memory, however many queues there are.
            start.sort(&mut page);
            page.truncate(limit);
        }
        failures.extend(last_failure);
        Ok(Survey {
            found: page,
            failures,
        })
    }

    /// All that one queue could add to the page, and perhaps a few messages more.
    async fn browse_queue(
        &self,
        queue: &MessageQueue,
        start: &PageStart,
        limit: usize,
    ) -> Result<Vec<Preview>, Error> {
        let mut cursor = self.client.cursor(TOOLS_GROUP, queue, "*").await?;
        let range = cursor.range().await?;
        let position = match start {
            PageStart::Newest => {
                Position::Offset(range.end.saturating_sub(limit as u64).max(range.start))
            }
            PageStart::After(key) => {
                Position::Time(UNIX_EPOCH + Duration::from_millis(key.stored_millis as u64))
            }
        };
        cursor.seek(position).await?;

        let mut previews = Vec::new();
        while cursor.offset() < range.end && previews.len() < limit {
            let messages = cursor.pull(Duration::ZERO).await?;
            if messages.is_empty() {
                break;
            }
            for message in &messages {
                let preview = Preview::of(message);
                if start.admits(&preview.sort_key) {
                    previews.push(preview);
                }
            }
        }
        Ok(previews)
    }
}
