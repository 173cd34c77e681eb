//! Appending: a master's batches, and the bytes that a replica copies.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::Waker;

use parking_lot::MutexGuard;
use retrorocket_message::now_millis;
use retrorocket_message::properties::Labels;
use retrorocket_message::record::{self, Draft, Record};
use retrorocket_service::warn_throttled;

use crate::batch::{Batch, Item, Placed, Role, stored_draft};
use crate::disk::{DiskFile, unusable};
use crate::index::Key;
use crate::log::{self, FILLER_BYTES, Piece};
use crate::queue::{Entry, Queue};
use crate::side::LastRecord;
use crate::transactions::Transactions;
use crate::{FlushPolicy, Store};

/// At these many entries or keys in memory a drain is asked for; at `BACKLOG_FACTOR` times as many, appends help.
const DRAIN_AT_ENTRIES: usize = 128 << 10;
const DRAIN_AT_KEYS: usize = 32 << 10;
const BACKLOG_FACTOR: usize = 4;
/// A longer jump in a queue's offsets is a new start, not a run of lost messages.
const MAX_LOST_RUN: u64 = 1 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("{0}")]
    Illegal(String),
    /// Nothing was stored, and a later attempt may succeed.
    #[error("{0}")]
    Unavailable(String),
    #[error("the transaction is already decided")]
    Decided,
}

#[derive(Default)]
pub(crate) struct Writer {
    /// The bytes that log files cover.
    pub(crate) files: Range<u64>,
    current: Option<(u64, Arc<DiskFile>)>,
    pub(crate) last_record: Option<LastRecord>,
    /// A failed write may have left records past the end, which must not come to life.
    pub(crate) has_debris: bool,
    /// Under failover: only a master's bytes are taken.
    pub(crate) is_following: bool,
    /// Under failover: what is appended stays hidden until it is shown.
    pub(crate) withholds: bool,
    /// Why appends are refused for now.
    pub(crate) refusal: Option<String>,
    /// Entries that wait for a sync before consumers may see them.
    pub(crate) unpublished: VecDeque<(Arc<Queue>, Entry)>,
    pub(crate) undrained: Vec<Arc<Queue>>,
    pub(crate) undrained_entries: usize,
    pub(crate) keys: Vec<Key>,
    /// The last drain failed, so what it took is still in memory.
    pub(crate) drain_failed: bool,
    pub(crate) transactions: Transactions,
    pub(crate) woken: Vec<Waker>,
}

impl Writer {
    #[inline]
    pub(crate) fn publish(&mut self, queue: &Arc<Queue>, entry: Entry) {
        if queue.push(entry, &mut self.woken) {
            self.undrained.push(queue.clone());
        }
        self.undrained_entries += 1;
    }

    #[inline]
    fn note(&mut self, item: &Item, key_hashes: &[u32], store_time: i64) {
        let log_offset = item.placed.log_offset;
        self.keys
            .extend(key_hashes[item.keys.clone()].iter().map(|&hash| Key {
                hash,
                log_offset,
                store_time,
            }));
        self.transactions.note(item.role, log_offset);
        self.last_record = Some(LastRecord {
            log_offset,
            store_time,
        });
    }

    pub(crate) fn is_behind(&self, factor: usize) -> bool {
        self.undrained_entries + self.unpublished.len() >= DRAIN_AT_ENTRIES * factor
            || self.keys.len() >= DRAIN_AT_KEYS * factor
    }
}

impl Store {
    /// Stores all of a batch or none of it, with one write. Returns the log's new end.
    ///
    /// The records are then in the kernel's page cache: they outlive this process, though not yet a power loss.
    pub fn append(&self, batch: &mut Batch) -> Result<u64, AppendError> {
        let mut writer = self.lock_for_append()?;
        if writer.is_following {
            return Err(AppendError::Unavailable(
                "this broker is no longer the master".into(),
            ));
        }
        let decides_again = |item: &Item| matches!(item.role, Role::Decides(at) if !writer.transactions.open.contains(&at));
        if batch.items.iter().any(decides_again) {
            return Err(AppendError::Decided);
        }
        let store_time = now_millis();
        let end = self
            .write_batch(&mut writer, batch, store_time)
            .inspect_err(|_| {
                for item in batch
                    .items
                    .iter()
                    .rev()
                    .filter(|item| item.placed.queue_offset != u64::MAX)
                {
                    item.queue
                        .iter()
                        .for_each(|queue| queue.next.store(item.placed.queue_offset, Relaxed));
                }
                writer.has_debris = true;
                _ = self.clear_debris(&mut writer);
            })
            .map_err(|error| self.unwritable(error))?;
        self.extend_to(&writer, end);
        for item in &batch.items {
            match (&item.queue, self.config.flush) {
                (None, _) => {}
                (Some(queue), FlushPolicy::Background) => {
                    writer.publish(queue, item.entry(store_time))
                }
                (Some(queue), FlushPolicy::BeforeVisible) => writer
                    .unpublished
                    .push_back((queue.clone(), item.entry(store_time))),
            }
            writer.note(item, &batch.key_hashes, store_time);
        }
        self.finish_append(writer);
        Ok(end)
    }

    fn extend_to(&self, writer: &Writer, end: u64) {
        self.log.end.store(end, Release);
        if !writer.withholds {
            self.log.visible.store(end, Release);
        }
    }

    /// Stores one record. Returns the log's new end.
    pub fn append_one(&self, draft: &Draft<'_>, properties: &[u8]) -> Result<u64, AppendError> {
        let mut batch = Batch::default();
        self.stage(&mut batch, draft, properties, &Labels::of(properties))?;
        self.append(&mut batch)
    }

    fn lock_for_append(&self) -> Result<MutexGuard<'_, Writer>, AppendError> {
        let mut writer = self.writer.lock();
        if writer.is_behind(BACKLOG_FACTOR) || writer.drain_failed {
            MutexGuard::unlocked(&mut writer, || self.catch_up())
                .map_err(|error| self.unwritable(error))?;
        }
        if let Some(reason) = self.failure.get().or(writer.refusal.as_ref()) {
            return Err(AppendError::Unavailable(reason.clone()));
        }
        self.clear_debris(&mut writer)
            .map_err(|error| self.unwritable(error))?;
        Ok(writer)
    }

    fn unwritable(&self, error: io::Error) -> AppendError {
        warn_throttled!("cannot store messages: {error}");
        let usage = self
            .fullest_volume()
            .map(|usage| format!("; {usage}"))
            .unwrap_or_default();
        AppendError::Unavailable(format!("the store cannot write: {error}{usage}"))
    }

    pub(crate) fn clear_debris(&self, writer: &mut Writer) -> io::Result<()> {
        if writer.has_debris {
            let (end, segments) = (self.log_end(), &self.log.segments);
            writer.current = None;
            segments.cut(&mut writer.files, end)?;
            [&segments.path(end), &segments.folder]
                .iter()
                .try_for_each(|path| self.synced(segments.disk().sync(path)))?;
            writer.has_debris = false;
        }
        Ok(())
    }

    fn write_batch(
        &self,
        writer: &mut Writer,
        batch: &mut Batch,
        store_time: i64,
    ) -> io::Result<u64> {
        let mut offset = self.log_end();
        let mut file_end = self.log.segments.file_end(offset);
        // The bytes that are stamped and not yet written, which end at `offset`.
        let mut run = 0..0;
        batch
            .items
            .iter_mut()
            .for_each(|item| item.placed.queue_offset = u64::MAX);
        for item in &mut batch.items {
            if offset + u64::from(item.length) + FILLER_BYTES > file_end {
                self.write_log(writer, offset - run.len() as u64, &batch.bytes[run.clone()])?;
                self.write_log(writer, offset, &log::filler(file_end - offset))?;
                (run, offset, file_end) = (
                    run.end..run.end,
                    file_end,
                    self.log.segments.file_end(file_end),
                );
            }
            let queue_offset = item
                .queue
                .as_ref()
                .map_or(0, |queue| queue.next.load(Relaxed));
            item.queue
                .iter()
                .for_each(|queue| queue.next.store(queue_offset + 1, Relaxed));
            item.placed = Placed {
                log_offset: offset,
                queue_offset,
            };
            record::stamp(
                &mut batch.bytes[run.end..],
                queue_offset,
                offset,
                store_time,
            );
            run.end += item.length as usize;
            offset += u64::from(item.length);
        }
        self.write_log(writer, offset - run.len() as u64, &batch.bytes[run])?;
        Ok(offset)
    }

    /// Writes bytes that lie within one file.
    fn write_log(&self, writer: &mut Writer, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let segments = &self.log.segments;
        let start = segments.file_start(offset);
        if let Some((_, file)) = writer.current.as_ref().filter(|current| current.0 == start) {
            return file.write(offset - start, bytes);
        }
        if !writer.files.contains(&offset) {
            segments.create(offset)?;
            writer.files = if writer.files.is_empty() {
                start
            } else {
                writer.files.start
            }..segments.file_end(offset);
        }
        writer
            .current
            .insert((start, segments.open(offset)?))
            .1
            .write(offset - start, bytes)
    }

    fn finish_append(&self, mut writer: MutexGuard<'_, Writer>) {
        let (woken, is_behind) = (std::mem::take(&mut writer.woken), writer.is_behind(1));
        drop(writer);
        woken.into_iter().for_each(Waker::wake);
        self.on_append.wake();
        let unsynced = self.log_end().saturating_sub(self.synced_end());
        if self.config.flush == FlushPolicy::BeforeVisible
            || unsynced >= self.tuning.read().sync_early_bytes
        {
            self.signals.sync.raise();
        }
        if is_behind {
            self.signals.drain.raise();
        }
    }

    /// Appends the whole, checked records and fillers that `bytes` from a master start with, up to the end of one
    /// file, and returns their length. `offset` is the log's end; an empty log may start at any file.
    pub fn append_copied(&self, offset: u64, bytes: &[u8]) -> Result<usize, AppendError> {
        let (mut length, mut records) = (0, Vec::new());
        while length == 0 || offset + (length as u64) < self.log.segments.file_end(offset) {
            let at = offset + length as u64;
            match self.log.piece(at, &bytes[length..]) {
                Ok(Piece::Record(record)) => {
                    length += record.bytes().len();
                    records.push(record);
                }
                Ok(Piece::Filler(rest)) if rest <= (bytes.len() - length) as u64 => {
                    length += rest as usize
                }
                Ok(_) => break,
                Err(flaw) => {
                    return Err(AppendError::Illegal(format!("at log offset {at}, {flaw}")));
                }
            }
        }
        if length == 0 {
            return Ok(0);
        }
        let mut writer = self.lock_for_append()?;
        if self.log_start() == self.log_end() && offset == self.log.segments.file_start(offset) {
            self.log
                .segments
                .cut(&mut writer.files, 0)
                .map_err(|error| self.unwritable(error))?;
            writer.current = None;
            [&self.log.start, &self.log.end, &self.log.synced]
                .iter()
                .for_each(|mark| mark.store(offset, Release));
        } else if offset != self.log_end() {
            return Err(AppendError::Illegal(format!(
                "offset {offset} is not the log's end, {}",
                self.log_end()
            )));
        }
        self.write_log(&mut writer, offset, &bytes[..length])
            .inspect_err(|_| writer.has_debris = true)
            .map_err(|error| self.unwritable(error))?;
        self.extend_to(&writer, offset + length as u64);
        // The records are in the log now, and only a restart could file the rest of them.
        let mut key_hashes = Vec::new();
        let filed = records
            .iter()
            .try_for_each(|record| self.file_record(&mut writer, record, 0, 0, &mut key_hashes));
        filed
            .inspect_err(|error| self.fail(format!("cannot update a queue: {error}")))
            .map_err(|error| self.unwritable(error))?;
        self.finish_append(writer);
        Ok(length)
    }

    /// Files a record that is already in the log: in its queue if it lies at or after `queue_from`, and likewise
    /// in the index. The record's own queue offset decides where its entry goes.
    pub(crate) fn file_record(
        &self,
        writer: &mut Writer,
        record: &Record<'_>,
        queue_from: u64,
        index_from: u64,
        key_hashes: &mut Vec<u32>,
    ) -> io::Result<()> {
        let (log_offset, queue_offset) = (record.log_offset(), record.queue_offset());
        key_hashes.clear();
        let mut item = self.describe(
            &stored_draft(record),
            record.bytes().len(),
            &Labels::of(record.properties),
            key_hashes,
        );
        item.placed = Placed {
            log_offset,
            queue_offset,
        };
        if log_offset < index_from {
            item.keys = 0..0;
        }
        if self.is_deleted(record.topic, log_offset) {
            (item.queue, item.role) = (
                None,
                if item.role == Role::Prepares {
                    Role::None
                } else {
                    item.role
                },
            );
        }
        writer.note(&item, key_hashes, record.store_time());
        let Some(queue) = item.queue.as_ref().filter(|_| log_offset >= queue_from) else {
            return Ok(());
        };
        if queue_offset >= 1 << 56 {
            return Err(unusable(format!(
                "{}: the queue offset is impossible",
                self.log.place(log_offset)
            )));
        }
        let (entry, next) = (item.entry(record.store_time()), queue.next.load(Relaxed));
        if queue_offset > next && queue_offset - next <= MAX_LOST_RUN && !queue.range().is_empty() {
            warn_throttled!(
                "the log lacks offsets {next} to {} of {} queue {}",
                queue_offset - 1,
                queue.topic,
                queue.id
            );
            (next..queue_offset).for_each(|_| {
                writer.publish(
                    queue,
                    Entry {
                        tag: Entry::LOST,
                        ..entry
                    },
                )
            });
        } else if queue_offset != next {
            queue.restart_at(queue_offset)?;
        }
        queue.next.store(queue_offset + 1, Relaxed);
        writer.publish(queue, entry);
        Ok(())
    }

    /// Where the last record starts. A replica compares from here to learn whether a master shares its history.
    pub fn last_record_offset(&self) -> Option<u64> {
        self.writer
            .lock()
            .last_record
            .map(|last| last.log_offset)
            .filter(|offset| *offset >= self.log_start())
    }
}
