//! Reading one queue at the application's own pace, outside any group's rebalancing.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use retrorocket_remoting::bodies::{MASTER_ID, MessageQueue};
use tokio::time::Instant;

use crate::client::Client;
use crate::decode::Decoded;
use crate::error::Error;
use crate::position::Position;
use crate::received::Received;
use crate::remote_queue::RemoteQueue;
use crate::selection::{Selection, Selector};

/// The longest that the broker is asked to hold one pull. A longer wait takes several pulls.
const MAX_HOLD: Duration = Duration::from_secs(15);
/// A slave that lags answers at once, with nothing. This pause keeps that from being a busy loop.
const EMPTY_PULL_PAUSE: Duration = Duration::from_millis(20);

/// Reads one queue, with no rebalancing and no commits but those it is asked for.
///
/// ```no_run
/// # use retrorocket_client::*;
/// # use std::time::Duration;
/// # async fn example(client: Client) -> Result<(), Error> {
/// for queue in client.queues("Orders").await? {
///     let mut cursor = client.cursor("audit", &queue, "*").await?;
///     let batch = cursor.pull(Duration::from_secs(1)).await?;
///     println!("{} messages, up to offset {}", batch.len(), cursor.offset());
///     cursor.commit().await?;
/// }
/// # Ok(()) }
/// ```
pub struct Cursor {
    remote: RemoteQueue,
    selector: Selector,
    offset: u64,
}

impl Client {
    /// A cursor at the group's committed offset, or else at the queue's first message.
    /// `tags` is `*` or `A || B`.
    pub async fn cursor(
        &self,
        group: &str,
        queue: &MessageQueue,
        tags: &str,
    ) -> Result<Cursor, Error> {
        let selection = Selection::Tags(tags.into()).checked()?;
        let remote = RemoteQueue {
            group: self.qualified_group(group)?.into(),
            queue: self.project.qualify_queue(queue),
            connections: self.shared_connections(),
        };
        let start = match remote.committed_offset().await? {
            Some(offset) => Position::Offset(offset),
            None => Position::First,
        };
        let offset = remote.locate(start).await?;
        Ok(Cursor {
            selector: Selector::new(&remote.group, &remote.queue.topic, selection),
            remote,
            offset,
        })
    }
}

impl Cursor {
    /// The offset that the next pull starts at.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The offsets of the messages that the queue holds.
    pub async fn range(&self) -> Result<Range<u64>, Error> {
        self.remote.range().await
    }

    /// Moves the cursor, without committing.
    pub async fn seek(&mut self, position: Position) -> Result<(), Error> {
        self.offset = self.remote.locate(position).await?;
        Ok(())
    }

    /// The next matching messages, up to 32. Empty if the queue's end is reached and none arrives
    /// within `wait`.
    ///
    /// A cursor outside the queue moves to its nearer end. A message that cannot be decoded is an
    /// error and leaves the cursor at it; [`seek`](Self::seek) past it to go on.
    pub async fn pull(&mut self, wait: Duration) -> Result<Vec<Received>, Error> {
        let started = Instant::now();
        loop {
            let hold = wait.saturating_sub(started.elapsed()).min(MAX_HOLD);
            let offset_before = self.offset;
            let messages = self.pull_once(hold).await?;
            if !messages.is_empty() {
                return Ok(messages);
            }
            let is_at_end = self.offset == offset_before;
            if is_at_end {
                if started.elapsed() >= wait {
                    return Ok(Vec::new());
                }
                tokio::time::sleep(EMPTY_PULL_PAUSE).await;
            }
        }
    }

    async fn pull_once(&mut self, hold: Duration) -> Result<Vec<Received>, Error> {
        let batch = self
            .remote
            .pull(MASTER_ID, self.offset, &self.selector, hold)
            .await?;
        self.offset = if batch.is_out_of_range {
            let range = self.remote.range().await?;
            self.offset.min(range.end).max(range.start)
        } else {
            batch.next_offset
        };
        self.take_until_corrupt(batch.messages)
    }

    /// Moves the cursor back to the first corrupt message, if there is one. The messages before it
    /// are returned first, and the next pull reports the error.
    fn take_until_corrupt(&mut self, batch: Vec<Decoded>) -> Result<Vec<Received>, Error> {
        let mut messages = Vec::new();
        for Decoded {
            message,
            corruption,
        } in batch
        {
            if let Some(error) = corruption {
                self.offset = message.offset();
                if messages.is_empty() {
                    return Err(error);
                }
                break;
            }
            messages.push(message);
        }
        Ok(messages)
    }

    /// Stores the cursor's offset as the group's.
    pub async fn commit(&self) -> Result<(), Error> {
        self.remote.commit(self.offset).await
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cursor")
            .field("queue", &self.remote.queue)
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}
