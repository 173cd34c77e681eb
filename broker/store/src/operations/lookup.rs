//! Finding single messages: by log offset, by time and by key. All of these may wait for the disk.

use std::collections::BTreeMap;
use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use retrorocket_message::properties::Labels;
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueOffset, UnixMillis};
use retrorocket_service::files::unless_missing;
use retrorocket_service::tasks::blocking;

use super::read::ReadLimits;
use crate::config::FlushPolicy;
use crate::file::ReadMode;
use crate::index::key_hasher;
use crate::queues::{Entry, Queue, partition_point};
use crate::store::Store;

/// The index keeps times only to the second.
const INDEX_PRECISION: Duration = Duration::from_millis(999);

/// Times in the index rise, except where the clock was set back. A lookup allows for this much of
/// that, which covers a wrong time zone.
const MAX_CLOCK_STEP: Duration = Duration::from_hours(25);
const MAX_VISITED_BY_KEY: usize = 1024;

impl Store {
    /// Up to `count` of a queue's entries, as they are stored.
    pub fn entries_of(
        &self,
        queue: &Queue,
        from: QueueOffset,
        count: u64,
    ) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        queue.entries(from, count, ReadMode::Blocking, &mut entries)?;
        Ok(entries)
    }

    /// The live record that starts at a log offset, read into `buffer`. The offset may come from
    /// anyone.
    pub fn record_at<'a>(
        &self,
        offset: LogOffset,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Option<Record<'a>>> {
        let Some(record) = self.any_record_at(offset, buffer)? else {
            return Ok(None);
        };
        if self.tombstones.hides(record.topic, offset) {
            return Ok(None);
        }
        if !record.is_queued() {
            return Ok(Some(record));
        }
        // A body can imitate a record, but no queue's entry points at it.
        let Some(queue) = self.queues.find(&record.topic_name(), record.queue_id()) else {
            return Ok(None);
        };
        let entry = queue.entry(record.queue_offset())?;
        Ok(entry
            .is_some_and(|entry| entry.log_offset() == offset)
            .then_some(record))
    }

    /// Like `record_at`, but also a record that was deleted, or bytes that only look like a record.
    pub fn any_record_at<'a>(
        &self,
        offset: LogOffset,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Option<Record<'a>>> {
        if !(self.log.start()..self.log.end()).contains(&offset) {
            return Ok(None);
        }
        Ok(unless_missing(self.log.files().record(offset, buffer))?.flatten())
    }

    /// Where a queue's message lies in the log.
    pub fn log_offset_of(
        &self,
        queue: &Queue,
        offset: QueueOffset,
    ) -> io::Result<Option<LogOffset>> {
        let entry = unless_missing(queue.entry(offset))?.flatten();
        Ok(entry.map(|entry| entry.log_offset()))
    }

    pub fn store_time(&self, queue: &Queue, offset: QueueOffset) -> io::Result<Option<UnixMillis>> {
        match self.log_offset_of(queue, offset)? {
            Some(log_offset) => self.log.store_time_at(log_offset),
            None => Ok(None),
        }
    }

    /// When up to `count` messages of a schedule queue fall due.
    pub fn due_times(
        &self,
        queue: &Queue,
        from: QueueOffset,
        count: u64,
    ) -> io::Result<Vec<UnixMillis>> {
        let entries = self.entries_of(queue, from, count)?;
        Ok(entries
            .iter()
            .map(|entry| UnixMillis::new(entry.tag()))
            .collect())
    }

    /// The offset after a queue's last visible message.
    pub fn visible_queue_end(&self, queue: &Queue) -> io::Result<QueueOffset> {
        let end = queue.range().end;
        let visible_end = self.log.visible_end();
        if visible_end >= self.log.end() {
            return Ok(end);
        }
        blocking(|| queue.first_at(visible_end))
    }

    /// The first offset that was stored at or after `time`, or the queue's end.
    pub fn first_stored_at(&self, queue: &Queue, time: UnixMillis) -> io::Result<QueueOffset> {
        partition_point(queue.range(), &mut |offset| {
            Ok(self
                .store_time(queue, offset)?
                .is_none_or(|stored| stored < time))
        })
    }

    /// Visits every live record that may have `key`, even one that consumers may not see yet. Fails if
    /// there are very many, since each takes a read.
    pub fn visit_by_key(
        &self,
        topic: &str,
        key: &str,
        visit: &mut dyn FnMut(&Record<'_>),
    ) -> io::Result<()> {
        let mut buffer = Vec::new();
        let hash = key_hasher(topic.as_bytes())(key.as_bytes());
        let mut count = 0;
        for chain in self.index.chains(hash)? {
            chain.walk(&mut |candidate| {
                count += 1;
                if count > MAX_VISITED_BY_KEY {
                    let text = format!("over {MAX_VISITED_BY_KEY} messages share the key {key}");
                    return Err(io::Error::other(text));
                }
                let record = self.record_at(candidate.log_offset, &mut buffer)?;
                if let Some(record) = record.filter(|record| record.topic == topic.as_bytes()) {
                    visit(&record);
                }
                Ok(true)
            })?;
        }
        Ok(())
    }

    /// The newest records with `key`, in the log's order. Times are matched to the second, as in
    /// Java.
    pub fn find_by_key(
        &self,
        topic: &str,
        key: &str,
        times: RangeInclusive<UnixMillis>,
        limits: ReadLimits,
    ) -> io::Result<Vec<u8>> {
        let earliest = *times.start();
        let latest = *times.end() + INDEX_PRECISION;
        let readable_end = match self.config.flush {
            FlushPolicy::Background => self.log.visible_end(),
            FlushPolicy::BeforeVisible => self.log.visible_end().min(self.log.synced_end()),
        };
        let is_match = |record: &Record<'_>| {
            record.topic == topic.as_bytes()
                && (earliest..=latest).contains(&record.store_time())
                && Labels::of(record.properties)
                    .keys()
                    .any(|known| known == key.as_bytes())
                && !(record.is_prepared()
                    && self.transactions.is_known_decided(record.log_offset()))
        };

        let mut found = BTreeMap::new();
        let mut bytes = 0;
        let mut buffer = Vec::new();
        for chain in self
            .index
            .chains(key_hasher(topic.as_bytes())(key.as_bytes()))?
        {
            if chain.head.last_time < earliest || chain.head.first_time - MAX_CLOCK_STEP > latest {
                continue;
            }
            chain.walk(&mut |candidate| {
                // An entry cannot say how long before its file's first one it was stored.
                let may_be_earlier = candidate.rough_time == chain.head.first_time;
                let at_most = candidate.rough_time + INDEX_PRECISION;
                if (candidate.rough_time <= latest || may_be_earlier)
                    && at_most >= earliest
                    && candidate.log_offset < readable_end
                    && let Some(record) = self.record_at(candidate.log_offset, &mut buffer)?
                    && is_match(&record)
                {
                    bytes += record.bytes().len();
                    if found.len() < limits.messages && (found.is_empty() || bytes <= limits.bytes)
                    {
                        found.insert(candidate.log_offset, record.bytes().to_vec());
                    }
                }
                let has_room = found.len() < limits.messages && bytes <= limits.bytes;
                Ok(has_room && at_most + MAX_CLOCK_STEP >= earliest)
            })?;
        }
        Ok(found.into_values().flatten().collect())
    }
}
