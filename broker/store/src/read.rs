//! Reading messages: by queue, by log offset, by time and by key. Each record is checked before it is served.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use retrorocket_message::properties::Labels;
use retrorocket_message::record::{Record, sys_flag};
use retrorocket_message::tags::TagFilter;

use crate::disk::{DiskFile, unless_missing, unusable};
use crate::index::key_hasher;
use crate::queue::{Entry, Queue, partition_point};
use crate::{FlushPolicy, Store};

const MAX_EXAMINED: u64 = 800;
/// What this process wrote last is taken to be in memory without asking the kernel.
const SURELY_CACHED_BYTES: u64 = 32 << 20;
/// Records closer together than this are asked about in one call.
const PROBE_BYTES: u64 = 512 << 10;
/// More than the kernel reads ahead. Closer than this to what is only on disk, touching a page would start that work.
const READ_AHEAD_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// Fail with `WouldBlock` instead of waiting for the disk.
    Cached,
    Blocking,
}

/// The first match is returned whatever its size.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    pub messages: usize,
    pub bytes: usize,
    /// Records further than this from the log's end are old, and have their own limits.
    pub old_after: u64,
    pub old_messages: usize,
    pub old_bytes: usize,
}

impl ReadLimits {
    pub fn new(messages: usize, bytes: usize) -> Self {
        Self {
            messages,
            bytes,
            old_after: u64::MAX,
            old_messages: messages,
            old_bytes: bytes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStatus {
    Found,
    NoMatch,
    AtEnd,
    /// The next message is stored, but not yet visible.
    Withheld,
    BeforeStart,
    PastEnd,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub status: ReadStatus,
    pub count: usize,
    /// The first offset not examined.
    pub next: u64,
    pub range: Range<u64>,
    pub is_old: bool,
}

impl Store {
    /// Appends matching records to `out`, unchanged. A damaged record ends the read, and is an error if it is first.
    pub fn read(
        &self,
        queue: &Queue,
        from: u64,
        filter: &TagFilter,
        limits: ReadLimits,
        mode: ReadMode,
        out: &mut Vec<u8>,
    ) -> io::Result<Found> {
        let result = self.read_once(queue, from, filter, limits, mode, out);
        // Retention or a deletion may have taken the files away meanwhile; the queue then says so.
        if result.is_err() && !queue.range().contains(&from) {
            return self.read_once(queue, from, filter, limits, mode, out);
        }
        result
    }

    fn read_once(
        &self,
        queue: &Queue,
        from: u64,
        filter: &TagFilter,
        limits: ReadLimits,
        mode: ReadMode,
        out: &mut Vec<u8>,
    ) -> io::Result<Found> {
        let wanted = if filter.takes_all() {
            MAX_EXAMINED.min(limits.messages.max(1) as u64)
        } else {
            MAX_EXAMINED
        };
        let mut entries = Vec::new();
        let range = queue.entries(from, wanted, mode, &mut entries)?;
        let status = match from {
            _ if from < range.start => ReadStatus::BeforeStart,
            _ if from == range.end => ReadStatus::AtEnd,
            _ if from > range.end => ReadStatus::PastEnd,
            _ => ReadStatus::NoMatch,
        };
        let mut found = Found {
            status,
            count: 0,
            next: from,
            range,
            is_old: false,
        };
        let (log_end, first_byte) = (self.log_end(), out.len());
        let (cached_from, visible_end) = (self.cached_from(), self.visible_end());
        let (mut file, mut resident_to) = (None, 0);
        for (index, entry) in Entry::all(&entries).enumerate() {
            if (visible_end..log_end).contains(&entry.log_offset) {
                found.status = if index == 0 {
                    ReadStatus::Withheld
                } else {
                    found.status
                };
                break;
            }
            let is_old = log_end.saturating_sub(entry.log_offset) > limits.old_after;
            let (messages, bytes) = match is_old {
                true => (limits.old_messages, limits.old_bytes),
                false => (limits.messages, limits.bytes),
            };
            if found.count > 0
                && (found.count >= messages
                    || out.len() - first_byte + entry.length as usize > bytes)
            {
                break;
            }
            if entry.tag != Entry::LOST && filter.matches(entry.tag) {
                let probe = mode == ReadMode::Cached
                    && entry.log_offset < cached_from
                    && entry.end() > resident_to;
                if probe {
                    let limit = self
                        .log
                        .segments
                        .file_end(entry.log_offset)
                        .min(entry.log_offset.saturating_add(PROBE_BYTES));
                    let near = Entry::all(&entries)
                        .skip(index)
                        .map(Entry::end)
                        .take_while(|end| *end <= limit);
                    resident_to = near.fold(entry.end(), u64::max);
                }
                match self.mapped_record(
                    queue,
                    found.next,
                    entry,
                    probe.then_some(resident_to),
                    &mut file,
                ) {
                    Ok(record) => out.extend_from_slice(record.bytes()),
                    Err(_) if found.count > 0 => break,
                    Err(error) => return Err(error),
                }
                (found.status, found.count) = (ReadStatus::Found, found.count + 1);
            }
            (found.next, found.is_old) = (found.next + 1, is_old);
        }
        Ok(found)
    }

    /// The checked record of an entry. With `resident_to`, the log from it to there must be in memory.
    #[inline]
    fn mapped_record<'a>(
        &self,
        queue: &Queue,
        offset: u64,
        entry: Entry,
        resident_to: Option<u64>,
        file: &'a mut Option<(Range<u64>, Arc<DiskFile>)>,
    ) -> io::Result<Record<'a>> {
        let damaged = |cause: &dyn std::fmt::Display| {
            let (topic, id, place) = (&queue.topic, queue.id, self.log.place(entry.log_offset));
            unusable(format!(
                "message {offset} of {topic} queue {id} is damaged at {place}: {cause}. Run `retrorocket store repair`"
            ))
        };
        if entry.end() > self.log_end() {
            return Err(damaged(&"its entry points past the log's end"));
        }
        let (span, file) = match file
            .take()
            .filter(|(span, _)| span.contains(&entry.log_offset))
        {
            Some(same) => file.insert(same),
            None => {
                let (segments, at) = (&self.log.segments, entry.log_offset);
                file.insert((
                    segments.file_start(at)..segments.file_end(at),
                    segments.open(at)?,
                ))
            }
        };
        let (map, within) = (file.map()?, |offset: u64| (offset - span.start) as usize);
        if let Some(end) = resident_to {
            // A file may end in a hole as long as a record, which is never in memory.
            let written_to = span
                .end
                .saturating_sub(READ_AHEAD_BYTES / 4)
                .min(self.cached_from());
            let ahead = (end + READ_AHEAD_BYTES).min(written_to).max(end);
            let is_ahead_resident = || map.is_resident(within(ahead) - 1..within(ahead));
            let stretch = 1 + end / (READ_AHEAD_BYTES / 4);
            if !map.is_resident(within(entry.log_offset)..within(end))
                || (queue.warm_stretch.load(Relaxed) != stretch && !is_ahead_resident())
            {
                return Err(ErrorKind::WouldBlock.into());
            }
            queue.warm_stretch.store(stretch, Relaxed);
        }
        let bytes = map
            .get(within(entry.log_offset)..within(entry.end()))
            .unwrap_or_default();
        let record = Record::parse(bytes)
            .and_then(|record| record.check_body().map(|()| record))
            .map_err(|cause| damaged(&cause))?;
        if record.log_offset() != entry.log_offset || !queue.holds(offset, &record) {
            return Err(damaged(&"its entry points at another message"));
        }
        Ok(record)
    }

    /// The live record that starts at a log offset, read into `buffer`. The offset may come from anyone.
    pub fn record_at<'a>(
        &self,
        offset: u64,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Option<Record<'a>>> {
        let record = self.any_record_at(offset, buffer)?;
        let Some(record) = record.filter(|record| !self.is_deleted(record.topic, offset)) else {
            return Ok(None);
        };
        if !record.is_queued() {
            return Ok(Some(record));
        }
        // A body can imitate a record, but no entry points at it.
        let queue = self.queues.find(&record.topic_name(), record.queue_id());
        let entry = queue
            .map(|queue| queue.entry(record.queue_offset()))
            .transpose()?
            .flatten();
        Ok(entry
            .is_some_and(|entry| entry.log_offset == offset)
            .then_some(record))
    }

    /// Like `record_at`, but also one that was deleted, or that only looks like a record.
    pub fn any_record_at<'a>(
        &self,
        offset: u64,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Option<Record<'a>>> {
        if !(self.log_start()..self.log_end()).contains(&offset) {
            return Ok(None);
        }
        Ok(unless_missing(self.log.record(offset, buffer))?.flatten())
    }

    /// Copies the log from `offset`, up to its end, a file's end or `limit` bytes.
    pub fn copy_log(&self, offset: u64, limit: usize, out: &mut Vec<u8>) -> io::Result<usize> {
        let end = self.log_end().min(self.log.segments.file_end(offset));
        let (length, first) = (limit.min(end.saturating_sub(offset) as usize), out.len());
        if length > 0 {
            out.resize(first + length, 0);
            self.log
                .segments
                .open(offset)?
                .read(offset % self.config.log_file_bytes, &mut out[first..])?;
        }
        Ok(length)
    }

    pub fn store_time(&self, queue: &Queue, offset: u64) -> io::Result<Option<i64>> {
        let Some(entry) = unless_missing(queue.entry(offset))?.flatten() else {
            return Ok(None);
        };
        self.store_time_at(entry.log_offset)
    }

    /// Trusts that a record starts at `log_offset`.
    pub fn store_time_at(&self, log_offset: u64) -> io::Result<Option<i64>> {
        let mut head = Vec::new();
        unless_missing(self.copy_log(log_offset, 64, &mut head))?;
        Ok(head
            .get(56..)
            .and_then(|time| time.try_into().ok())
            .map(i64::from_be_bytes)
            .filter(|time| *time != 0))
    }

    /// From here on the log can be read without waiting for the disk.
    pub fn cached_from(&self) -> u64 {
        self.opened_at
            .max(self.log_end().saturating_sub(SURELY_CACHED_BYTES))
    }

    /// When up to `count` messages of a schedule queue fall due.
    pub fn due_times(&self, queue: &Queue, from: u64, count: u64) -> io::Result<Vec<i64>> {
        let mut entries = Vec::new();
        queue.entries(from, count, ReadMode::Blocking, &mut entries)?;
        Ok(Entry::all(&entries).map(|entry| entry.tag).collect())
    }

    /// How far a message lies from the log's end.
    pub fn distance_from_end(&self, queue: &Queue, offset: u64) -> io::Result<Option<u64>> {
        Ok(queue
            .entry(offset)?
            .map(|entry| self.log_end().saturating_sub(entry.log_offset)))
    }

    /// The first offset stored at or after `time`, or the queue's end.
    pub fn first_stored_at(&self, queue: &Queue, time: i64) -> io::Result<u64> {
        partition_point(queue.range(), |offset| {
            Ok(self
                .store_time(queue, offset)?
                .is_none_or(|stored| stored < time))
        })
    }

    /// The newest records with `key`, in log order. Times are matched to the second, as in Java.
    pub fn find_by_key(
        &self,
        topic: &str,
        key: &str,
        times: RangeInclusive<i64>,
        limits: ReadLimits,
    ) -> io::Result<Vec<u8>> {
        let chains = self
            .write_keys()?
            .chains(key_hasher(topic.as_bytes())(key.as_bytes()))?;
        let (earliest, latest) = (*times.start(), times.end().saturating_add(999));
        let visible_end = if self.config.flush == FlushPolicy::BeforeVisible {
            self.synced_end()
        } else {
            u64::MAX
        }
        .min(self.visible_end());
        let (mut found, mut buffer, mut bytes) = (BTreeMap::new(), Vec::new(), 0);
        for chain in chains
            .iter()
            .filter(|chain| chain.head.last_time >= earliest && chain.head.first_time <= latest)
        {
            chain.walk(|offset, rough_time| {
                if rough_time <= latest
                    && offset < visible_end
                    && let Some(record) = self.record_at(offset, &mut buffer)?
                    && record.topic == topic.as_bytes()
                    && (earliest..=latest).contains(&record.store_time())
                    && Labels::of(record.properties)
                        .keys()
                        .any(|known| known == key.as_bytes())
                    && !(record.transaction_state() == sys_flag::PREPARED
                        && self.is_known_decided(offset))
                {
                    bytes += record.bytes().len();
                    if found.len() < limits.messages && (found.is_empty() || bytes <= limits.bytes)
                    {
                        found.insert(offset, record.bytes().to_vec());
                    }
                }
                Ok(found.len() < limits.messages
                    && bytes <= limits.bytes
                    && rough_time.saturating_add(1000) >= earliest)
            })?;
        }
        Ok(found.into_values().flatten().collect())
    }

    /// The store time and log offset of the last record in the index.
    pub fn index_end(&self) -> (i64, u64) {
        self.index
            .lock()
            .heads
            .last()
            .map_or((0, 0), |head| (head.last_time, head.last_offset))
    }
}
