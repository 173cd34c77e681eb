//! Reading one queue by hand.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use retrorocket_remoting::bodies::MASTER_ID;
use tokio::time::Instant;

use crate::remote_queue::{QueueCalls, checked_expression};
use crate::{Client, Error, MessageQueue, Position, Received};

const MAX_HOLD: Duration = Duration::from_secs(15);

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
    calls: QueueCalls,
    expression: String,
    offset: u64,
}

impl Client {
    /// A cursor at the group's committed offset, or else at the queue's first message. `tags` is `*` or `A || B`.
    pub async fn cursor(
        &self,
        group: &str,
        queue: &MessageQueue,
        tags: &str,
    ) -> Result<Cursor, Error> {
        let queue = MessageQueue::new(
            self.qualify(&queue.topic),
            &queue.broker_name,
            queue.queue_id,
        );
        let (expression, group) = (checked_expression(tags)?, self.checked_group(group)?.into());
        let calls = QueueCalls {
            links: self.shared_links(),
            group,
            queue,
        };
        let offset = calls
            .locate(
                calls
                    .committed()
                    .await?
                    .map_or(Position::First, Position::Offset),
            )
            .await?;
        Ok(Cursor {
            calls,
            expression,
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
        self.calls.range().await
    }

    /// Moves the cursor, without committing.
    pub async fn seek(&mut self, position: Position) -> Result<(), Error> {
        self.offset = self.calls.locate(position).await?;
        Ok(())
    }

    /// The next matching messages, up to 32. Empty if the queue's end is reached and none arrives within `wait`.
    ///
    /// A cursor outside the queue moves to its nearer end. A message that cannot be decoded is an error and leaves
    /// the cursor at it; [`seek`](Self::seek) past it to go on.
    pub async fn pull(&mut self, wait: Duration) -> Result<Vec<Received>, Error> {
        let started = Instant::now();
        loop {
            let hold = wait.saturating_sub(started.elapsed()).min(MAX_HOLD);
            let (from, pull) = (
                self.offset,
                self.calls
                    .pull(MASTER_ID, self.offset, &self.expression, hold)
                    .await?,
            );
            self.offset = if pull.has_moved {
                self.calls
                    .range()
                    .await
                    .map(|range| from.min(range.end).max(range.start))?
            } else {
                pull.next
            };
            let mut messages = Vec::new();
            for decoded in pull.messages {
                match decoded {
                    Ok(message) => messages.push(message),
                    Err((message, error)) => {
                        self.offset = message.offset();
                        return if messages.is_empty() {
                            Err(error)
                        } else {
                            Ok(messages)
                        };
                    }
                }
            }
            if !messages.is_empty() || (self.offset == from && started.elapsed() >= wait) {
                return Ok(messages);
            }
            if self.offset == from {
                // A slave that lags answers at once.
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }

    /// Stores the cursor's offset as the group's.
    pub async fn commit(&self) -> Result<(), Error> {
        self.calls.commit(self.offset).await
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Cursor")
            .field("queue", &self.calls.queue)
            .field("offset", &self.offset)
            .finish_non_exhaustive()
    }
}
