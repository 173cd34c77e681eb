//! Finding messages by id, by key and by time. All of this may wait for the disk.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::{LogOffset, QueueId, QueueOffset, UnixMillis};
use retrorocket_store::{ReadLimits, Store};

use crate::settings::BrokerSettings;

/// With the one record that always goes, a reply stays within what a 3.2.6 client reads.
const KEY_REPLY_BYTES: usize = 4 << 20;

/// Which message a search by time means.
#[derive(Clone, Copy)]
pub enum Boundary {
    /// The one stored nearest to the time, or the queue's end if all are older.
    Nearest,
    /// The first one stored at or after the time.
    Lower,
    /// The last one stored at or before the time.
    Upper,
}

/// A queue that is unknown counts as empty, at offset zero.
pub struct Lookup {
    pub(crate) store: Arc<Store>,
}

impl Lookup {
    pub fn range(&self, topic: &str, queue_id: QueueId) -> Range<QueueOffset> {
        self.store.queues().range(topic, queue_id)
    }

    /// A consumer may start here, so this never lies past what could still be cut.
    pub fn visible_end(&self, topic: &str, queue_id: QueueId) -> io::Result<QueueOffset> {
        match self.store.queues().find(topic, queue_id) {
            Some(queue) => self.store.visible_queue_end(&queue),
            None => Ok(QueueOffset::ZERO),
        }
    }

    /// When the message at an offset was stored, if there is one.
    pub fn store_time(
        &self,
        topic: &str,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> io::Result<Option<UnixMillis>> {
        match self.store.queues().find(topic, queue_id) {
            Some(queue) => self.store.store_time(&queue, offset),
            None => Ok(None),
        }
    }

    /// When the message before an offset was stored, if there is one.
    pub fn store_time_before(
        &self,
        topic: &str,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> io::Result<Option<UnixMillis>> {
        match offset.previous() {
            Some(previous) => self.store_time(topic, queue_id, previous),
            None => Ok(None),
        }
    }

    pub fn offset_at(
        &self,
        topic: &str,
        queue_id: QueueId,
        time: UnixMillis,
        boundary: Boundary,
    ) -> io::Result<QueueOffset> {
        let Some(queue) = self.store.queues().find(topic, queue_id) else {
            return Ok(QueueOffset::ZERO);
        };
        match boundary {
            Boundary::Lower => self.store.first_stored_at(&queue, time),
            Boundary::Upper => {
                let after = self
                    .store
                    .first_stored_at(&queue, time + Duration::from_millis(1))?;
                Ok(queue.range().start.max(after - 1))
            }
            Boundary::Nearest => {
                let after = self.store.first_stored_at(&queue, time)?;
                if let Some(earlier) = self.store_time_before(topic, queue_id, after)?
                    && let Some(later) = self.store.store_time(&queue, after)?
                    && time.duration_since(earlier) <= later.duration_since(time)
                {
                    return Ok(after - 1);
                }
                Ok(after)
            }
        }
    }

    /// The record that starts at a log offset, if consumers may see one there.
    pub fn record(&self, log_offset: LogOffset) -> io::Result<Option<Vec<u8>>> {
        let mut buffer = Vec::new();
        let is_there = self.store.record_at(log_offset, &mut buffer)?.is_some();
        Ok((is_there && log_offset < self.store.log().visible_end()).then_some(buffer))
    }

    /// The newest records that have `key`, in the log's order.
    pub fn records_by_key(
        &self,
        settings: &BrokerSettings,
        topic: &str,
        key: &str,
        times: RangeInclusive<UnixMillis>,
        max_messages: usize,
    ) -> io::Result<Vec<u8>> {
        let messages = max_messages.min(settings.key_results as usize);
        self.store.find_by_key(
            topic,
            key,
            times,
            ReadLimits::new(messages, KEY_REPLY_BYTES),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{QUEUE, TOPIC, TestCore};

    #[test]
    fn a_time_between_two_messages_finds_the_one_that_its_boundary_means() {
        let core = TestCore::master("");
        let first_time = core.time.clock().wall_time();
        core.send("first").unwrap();
        core.time.advance(Duration::from_secs(10));
        core.send("second").unwrap();
        let offset_at = |seconds, boundary| {
            let time = first_time + Duration::from_secs(seconds);
            core.consume
                .lookup
                .offset_at(TOPIC, QUEUE, time, boundary)
                .unwrap()
                .get()
        };
        assert_eq!(offset_at(4, Boundary::Nearest), 0);
        assert_eq!(offset_at(6, Boundary::Nearest), 1);
        assert_eq!(offset_at(4, Boundary::Lower), 1);
        assert_eq!(offset_at(6, Boundary::Upper), 0);
        assert_eq!(offset_at(11, Boundary::Nearest), 2);
    }
}
