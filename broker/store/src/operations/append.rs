//! Appending a master's own records: stage them without a lock, and then store them with one lock
//! and one write.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use retrorocket_message::flags::TransactionState;
use retrorocket_message::names::{SCHEDULE_TOPIC, TIMER_TOPIC};
use retrorocket_message::properties::Labels;
use retrorocket_message::record::{self, Draft, RecordError};
use retrorocket_message::{Epoch, LogOffset, QueueOffset, UnixMillis, tags, timer};
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;

use crate::batch::{Batch, EntryTag, Item, Placed};
use crate::config::FlushPolicy;
use crate::index::key_hasher;
use crate::log::{FILLER_BYTES, LastRecord, LogWriter, filler, looks_torn};
use crate::queues::{Publisher, Queue, Watched, folder_name};
use crate::store::Store;
use crate::transactions::Step;

/// With this many entries or keys in memory, an append asks for a drain.
const DRAIN_AT_ENTRIES: usize = 128 << 10;
const DRAIN_AT_KEYS: usize = 32 << 10;
/// With this many times as much, an append first drains by itself, which bounds the memory.
const MAX_BACKLOG_FACTOR: usize = 4;

/// Why a record can never be stored.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StageError {
    #[error("the record is {length} bytes long; a log file takes {limit}")]
    TooLong { length: usize, limit: usize },
    #[error("the properties end in a NUL byte or hold a long run of them")]
    LooksTorn,
    #[error(transparent)]
    Record(#[from] RecordError),
}

/// Why nothing of a batch was stored.
#[derive(Clone, Debug, thiserror::Error)]
pub enum AppendError {
    #[error("this broker is no longer the master")]
    Deposed,
    /// A later attempt may succeed.
    #[error("{0}")]
    Unavailable(String),
    #[error("the transaction is already decided")]
    Decided,
    #[error("a topic was being deleted while this was sent; send it again")]
    TopicDeleted,
}

impl Store {
    /// Takes records of `epoch` from now on.
    pub fn lead(&self, epoch: Epoch) -> io::Result<()> {
        let mut writer = self.log.writer();
        self.tombstones.clamp_to(self.log.end())?;
        // This log is the truth from now on, with whatever a repair has dropped from it.
        self.damage.forget()?;
        writer.set_epoch(Some(epoch));
        Ok(())
    }

    /// Once this returns, only a master's bytes are appended. A store opens this way.
    pub fn follow(&self) {
        let _deleting = blocking(|| self.deleting.lock());
        self.log.writer().set_epoch(None);
    }

    /// The longest record that fits a log file.
    #[inline]
    pub fn max_record_bytes(&self) -> usize {
        self.config.log_file_bytes.saturating_sub(FILLER_BYTES) as usize
    }

    /// Begins a batch. Call this before checking that its records' topics exist.
    pub fn new_batch(&self) -> Batch {
        let mut batch = Batch::default();
        self.reuse_batch(&mut batch);
        batch
    }

    /// Like [`new_batch`](Self::new_batch), but with the buffers of an earlier one.
    #[inline]
    pub fn reuse_batch(&self, batch: &mut Batch) {
        batch.clear();
        batch.lifted_fences = self.fences.lifted_count();
    }

    /// Adds a record to `batch`. `labels` are those of `properties`.
    #[inline]
    pub fn stage(
        &self,
        batch: &mut Batch,
        draft: &Draft<'_>,
        properties: &[u8],
        labels: &Labels<'_>,
    ) -> Result<(), StageError> {
        let length = draft.length_with(properties);
        let limit = self.max_record_bytes();
        if length > limit {
            return Err(StageError::TooLong { length, limit });
        }
        if looks_torn(properties) {
            return Err(StageError::LooksTorn);
        }
        draft.write(properties, &mut batch.bytes)?;
        let queue = match batch.known_queue(draft.topic, draft.queue_id) {
            Some(queue) if draft.sys_flag.is_queued() => Some(queue.clone()),
            _ => self.queue_of(draft),
        };
        let item = self.describe(draft, queue, length, labels, &mut batch.key_hashes);
        batch.push(item, draft.queue_id);
        Ok(())
    }

    /// The queue that a record enters, if it enters one.
    #[inline]
    pub(crate) fn queue_of(&self, draft: &Draft<'_>) -> Option<Arc<Queue>> {
        let topic = folder_name(draft.topic).filter(|_| draft.sys_flag.is_queued())?;
        Some(self.queues.get_or_add(topic, draft.queue_id))
    }

    /// Works out a record's tag and keys. The keys' hashes are added to `key_hashes`.
    #[inline]
    pub(crate) fn describe(
        &self,
        draft: &Draft<'_>,
        queue: Option<Arc<Queue>>,
        length: usize,
        labels: &Labels<'_>,
        key_hashes: &mut Vec<u32>,
    ) -> Item {
        let first_key = key_hashes.len();
        let is_rollback = draft.sys_flag.transaction_state() == TransactionState::RolledBack;
        if self.config.index_enabled && !is_rollback {
            key_hashes.extend(labels.keys().map(key_hasher(draft.topic)));
        }
        let tag = if draft.topic == SCHEDULE_TOPIC.as_bytes() {
            let levels = &self.config.delay_levels;
            let delay = levels.get(draft.queue_id.get() as usize).or(levels.last());
            EntryTag::Delay(delay.copied().unwrap_or_default())
        } else if draft.topic == TIMER_TOPIC.as_bytes() {
            EntryTag::Due(timer::parse_time(labels.due_time).unwrap_or_default())
        } else {
            EntryTag::Hash(tags::hash(labels.tag))
        };
        Item {
            length: length as u32,
            queue,
            tag,
            transaction: Step::of_draft(draft),
            keys: first_key..key_hashes.len(),
            placed: Placed::default(),
        }
    }

    /// Stores all of a batch or none of it, if the store still leads `epoch`. Returns the log's new
    /// end.
    ///
    /// The records are then in the kernel's page cache. They outlive this process, but not yet a
    /// power loss.
    pub fn append(&self, epoch: Epoch, batch: &mut Batch) -> Result<LogOffset, AppendError> {
        let writer = if batch.may_pass_limit {
            self.sound_writer()
        } else {
            self.ready_writer()
        };
        let mut writer = writer.map_err(AppendError::Unavailable)?;
        if writer.epoch() != Some(epoch) {
            return Err(AppendError::Deposed);
        }
        let watched = self.store_batch(&mut writer, batch)?;
        let end = self.log.end();
        self.announce_append(writer, watched);
        Ok(end)
    }

    /// This is all of an append that needs the log's writer.
    #[inline]
    pub(super) fn store_batch(
        &self,
        writer: &mut LogWriter<'_>,
        batch: &mut Batch,
    ) -> Result<Watched, AppendError> {
        if batch.items.iter().any(|item| self.decides_again(item)) {
            return Err(AppendError::Decided);
        }
        if self.fences.stops(batch) {
            return Err(AppendError::TopicDeleted);
        }

        let store_time = self.config.clock.wall_time();
        assign_queue_offsets(batch);
        let end = match self.write_batch(writer, batch, store_time) {
            Ok(end) => end,
            Err(error) => {
                return_queue_offsets(batch);
                // If the tail cannot be cleared now, the next append tries again and is refused.
                _ = writer.clear_dirty_tail();
                return Err(AppendError::Unavailable(self.explain_write_error(&error)));
            }
        };
        writer.extend_to(end);

        let mut publisher = self.queues.publisher();
        for item in &batch.items {
            self.file_item(&mut publisher, item, store_time);
        }
        let watched = publisher.finish();
        if !batch.key_hashes.is_empty() {
            let keys = batch
                .items
                .iter()
                .flat_map(|item| item.keys(&batch.key_hashes, store_time));
            self.index.enqueue(keys);
        }
        if let Some(last) = batch.items.last() {
            writer.set_last_record(LastRecord {
                log_offset: last.placed.log_offset,
                store_time,
            });
        }
        Ok(watched)
    }

    /// Releases the writer, and then wakes whoever waits for what it has stored.
    #[inline]
    pub(super) fn announce_append(&self, writer: LogWriter<'_>, watched: Watched) {
        writer.finish_append();
        watched.wake();
        self.signal_upkeep();
    }

    #[inline]
    fn decides_again(&self, item: &Item) -> bool {
        match item.transaction {
            Some(Step::Decides(prepared)) => !self.transactions.is_open(prepared),
            Some(Step::Prepares) | None => false,
        }
    }

    #[inline]
    fn file_item(&self, publisher: &mut Publisher<'_>, item: &Item, store_time: UnixMillis) {
        if let Some(step) = item.transaction {
            self.transactions.apply(step, item.placed.log_offset);
        }
        let Some(queue) = &item.queue else {
            return;
        };
        match self.config.flush {
            FlushPolicy::Background => publisher.publish(queue, item.entry(store_time)),
            FlushPolicy::BeforeVisible => {
                publisher.publish_after_sync(queue, item.entry(store_time))
            }
        }
    }

    /// Stamps the records with their places and writes them, with one call for each file that they
    /// touch. Returns where they end.
    fn write_batch(
        &self,
        writer: &mut LogWriter<'_>,
        batch: &mut Batch,
        store_time: UnixMillis,
    ) -> io::Result<LogOffset> {
        let files = self.log.files();
        let mut offset = self.log.end();
        let mut file_end = files.file_end(offset);
        // These bytes of the batch are stamped and not yet written. They end at `offset`.
        let mut unwritten = 0..0;
        for item in &mut batch.items {
            let length = u64::from(item.length);
            if offset + (length + FILLER_BYTES) > file_end {
                writer.write(
                    offset - unwritten.len() as u64,
                    &batch.bytes[unwritten.clone()],
                )?;
                writer.write(offset, &filler(file_end.distance_from(offset)))?;
                unwritten.start = unwritten.end;
                offset = file_end;
                file_end = files.file_end(offset);
            }
            item.placed.log_offset = offset;
            record::stamp(
                &mut batch.bytes[unwritten.end..],
                item.placed.queue_offset,
                offset,
                store_time,
            );
            unwritten.end += item.length as usize;
            offset += length;
        }
        writer.write(offset - unwritten.len() as u64, &batch.bytes[unwritten])?;
        Ok(offset)
    }

    /// Takes the log's writer, or says why nothing can be appended just now.
    pub(super) fn ready_writer(&self) -> Result<LogWriter<'_>, String> {
        let writer = self.sound_writer()?;
        match writer.refusal() {
            Some(refusal) => Err(refusal.into()),
            None => Ok(writer),
        }
    }

    /// The same, however full the volume is.
    #[inline]
    fn sound_writer(&self) -> Result<LogWriter<'_>, String> {
        if self.is_behind(MAX_BACKLOG_FACTOR) || self.drain_failed.load(Relaxed) {
            blocking(|| self.drain()).map_err(|error| self.explain_write_error(&error))?;
        }
        let mut writer = self.log.writer();
        self.health.check().map_err(|failure| failure.to_string())?;
        writer
            .clear_dirty_tail()
            .map_err(|error| self.explain_write_error(&error))?;
        Ok(writer)
    }

    /// Logs the error, and returns it with what the volume lacks, if that is its cause.
    pub(super) fn explain_write_error(&self, error: &io::Error) -> String {
        self.signals.housekeeping.raise();
        let text = match self.volumes() {
            Ok(volumes) if error.kind() == io::ErrorKind::StorageFull => format!(
                "the store cannot write: {error}; {}",
                volumes.most_troubled()
            ),
            _ => format!("the store cannot write: {error}"),
        };
        warn_throttled!("{text}");
        text
    }

    /// Whether queues or index hold `factor` times as much in memory as asks for a drain.
    #[inline]
    pub(crate) fn is_behind(&self, factor: usize) -> bool {
        self.queues.backlog_entries() >= DRAIN_AT_ENTRIES * factor
            || self.index.queued_count() >= DRAIN_AT_KEYS * factor
    }

    /// Wakes the background threads that an append has made work for.
    pub(super) fn signal_upkeep(&self) {
        let unsynced = self.log.end().distance_from(self.log.synced_end());
        let is_sync_due = || {
            self.tuning
                .load()
                .sync_early_bytes
                .is_some_and(|limit| unsynced >= limit)
        };
        if self.config.flush == FlushPolicy::BeforeVisible || is_sync_due() {
            self.signals.sync.raise();
        }
        if self.is_behind(1) {
            self.signals.drain.raise();
        }
        if self.space.is_check_due(self.log.end()) {
            self.signals.housekeeping.raise();
        }
    }
}

/// The caller holds the log's writer. A record that enters no queue has offset 0, as in Java.
#[inline]
fn assign_queue_offsets(batch: &mut Batch) {
    for item in &mut batch.items {
        item.placed.queue_offset = QueueOffset::ZERO;
        if let Some(queue) = &item.queue {
            item.placed.queue_offset = queue.next_offset();
            queue.set_next_offset(item.placed.queue_offset + 1);
        }
    }
}

/// Undoes [`assign_queue_offsets`] after a failed write.
fn return_queue_offsets(batch: &Batch) {
    for item in batch.items.iter().rev() {
        if let Some(queue) = &item.queue {
            queue.set_next_offset(item.placed.queue_offset);
        }
    }
}
