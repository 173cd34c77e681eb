//! The work behind appends: syncing the log, writing queues and index, checkpoints, and the threads that do it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use retrorocket_service::warn_throttled;

use crate::disk::SyncError;
use crate::index::Index;
use crate::side::{Checkpoint, FORMAT};
use crate::wake::Signal;
use crate::{FlushPolicy, Store};

/// Checkpoints bound what a start after a crash must read.
const CHECKPOINT_BYTES: u64 = 256 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between background syncs, which would otherwise run back to back under load.
const SYNC_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Signals {
    pub(crate) sync: Signal,
    pub(crate) drain: Signal,
    housekeeping: Signal,
}

impl Signals {
    pub(crate) fn raise_all(&self) {
        [&self.sync, &self.drain, &self.housekeeping]
            .into_iter()
            .for_each(Signal::raise);
    }
}

impl Store {
    /// Syncs the log as far as it is written, for everyone who waits.
    pub fn sync(&self) -> io::Result<()> {
        let _syncing = self.syncing.lock();
        let end = self.log_end();
        self.sync_files(end)?;
        if self.config.flush == FlushPolicy::BeforeVisible {
            let mut writer = self.writer.lock();
            while writer
                .unpublished
                .front()
                .is_some_and(|(_, entry)| entry.log_offset < end)
                && let Some((queue, entry)) = writer.unpublished.pop_front()
            {
                writer.publish(&queue, entry);
            }
            let woken = std::mem::take(&mut writer.woken);
            drop(writer);
            woken.into_iter().for_each(Waker::wake);
        }
        self.log.synced.fetch_max(end, Release);
        self.on_sync.wake();
        Ok(())
    }

    pub(crate) fn sync_files(&self, end: u64) -> io::Result<()> {
        if let Some(failure) = self.failure() {
            return Err(io::Error::other(failure));
        }
        let (segments, synced) = (&self.log.segments, self.synced_end().max(self.log_start()));
        for start in segments.starts(synced..end) {
            self.synced(segments.open(start)?.sync())?;
            if start >= synced {
                self.synced(segments.disk().sync(&segments.folder))?;
            }
        }
        if end > synced {
            // Losing this only makes recovery less sure of what was synced.
            _ = self.side.set_synced_mark(end);
        }
        Ok(())
    }

    /// A failed sync is final: the kernel may have dropped the pages, and a second try would report success.
    pub(crate) fn synced(&self, result: Result<(), SyncError>) -> io::Result<()> {
        if let Err(SyncError::Failed(error)) = &result {
            self.fail(format!("a sync failed: {error}"));
        }
        Ok(result?)
    }

    /// Ends all writing, and with it the process.
    pub fn fail(&self, reason: String) {
        tracing::error!("{reason}");
        _ = self.failure.set(reason);
        self.on_failure.wake();
        self.on_sync.wake();
    }

    /// Writes the queue tails and the keys that are in memory.
    pub fn catch_up(&self) -> io::Result<()> {
        if self.writer.lock().unpublished.len() > 1024 {
            self.sync()?;
        }
        let result = self.write_keys().map(drop).and(self.write_queues());
        self.writer.lock().drain_failed = result.is_err();
        result
    }

    pub(crate) fn write_keys(&self) -> io::Result<MutexGuard<'_, Index>> {
        let mut index = self.index.lock();
        index.write_backlog()?;
        // The two buffers change places, so that neither is allocated again under load.
        std::mem::swap(&mut index.backlog, &mut self.writer.lock().keys);
        if index.backlog.is_empty() {
            index.backlog = Vec::new();
        }
        index.write_backlog()?;
        Ok(index)
    }

    fn write_queues(&self) -> io::Result<()> {
        let _draining = self.draining.lock();
        let mut writer = self.writer.lock();
        writer.undrained_entries = 0;
        let mut queues = std::mem::take(&mut writer.undrained);
        drop(writer);
        let mut scratch = Vec::new();
        while let Some(queue) = queues.last() {
            if let Err(error) = queue.drain(&mut scratch) {
                self.writer.lock().undrained.append(&mut queues);
                return Err(error);
            }
            queues.pop();
        }
        Ok(())
    }

    /// Makes everything stored so far durable, queues and index included, and records that.
    pub fn checkpoint(&self) -> io::Result<()> {
        self.write_checkpoint(false)
    }

    fn write_checkpoint(&self, is_final: bool) -> io::Result<()> {
        let mut checkpointed = self.checkpointing.lock();
        let mut index = self.index.lock();
        let mut writer = self.writer.lock();
        index.backlog.append(&mut writer.keys);
        let (log_offset, last_record, transactions) = (
            self.log_end(),
            writer.last_record,
            writer.transactions.clone(),
        );
        drop(writer);
        index.write_backlog()?;
        if is_final {
            index.seal()?;
        }
        let (head, sealed) = index.heads.split_last().unzip();
        let index_time = sealed
            .and_then(<[_]>::last)
            .map_or(0, |head| head.last_time);
        let is_replica = self.config.is_replica;
        let checkpoint = Checkpoint {
            format: FORMAT,
            log_offset,
            last_record,
            index: head.cloned(),
            transactions,
            is_replica,
            is_final,
        };
        let folders = [self.queues.folder.clone(), index.folder.clone()];
        drop(index);
        self.sync()?;
        self.write_queues()?;
        self.synced(self.config.disk.sync_pending(&folders))?;
        self.side.save_checkpoint(&checkpoint, index_time)?;
        *checkpointed = log_offset;
        Ok(())
    }

    /// Refuses further appends and leaves the store as a clean Java broker would.
    pub fn close(&self) -> io::Result<()> {
        let mut writer = self.writer.lock();
        writer.refusal = Some("the broker is stopping".into());
        self.clear_debris(&mut writer)?;
        drop(writer);
        self.write_checkpoint(true)?;
        self.side.clear_abort()
    }
}

/// A store's background threads. Dropping this stops them and waits.
pub struct Upkeep {
    store: Arc<Store>,
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Upkeep {
    pub fn start(store: &Arc<Store>) -> io::Result<Self> {
        let mut upkeep = Self {
            store: store.clone(),
            stopping: Arc::default(),
            threads: Vec::new(),
        };
        upkeep.repeat("log-sync", |store| {
            let interval = store.tuning.read().sync_interval;
            store.signals.sync.wait(interval);
            store.sync()?;
            if store.config.flush == FlushPolicy::Background {
                thread::sleep(SYNC_PAUSE.min(interval));
            }
            Ok(())
        })?;
        upkeep.repeat("queue-writer", |store| {
            let interval = store.tuning.read().drain_interval;
            store.signals.drain.wait(interval);
            [&store.on_append, &store.on_shown]
                .iter()
                .for_each(|waiters| waiters.wake());
            if store
                .checkpointing
                .try_lock()
                .is_some_and(|at| store.log_end() - *at >= CHECKPOINT_BYTES)
            {
                store.signals.housekeeping.raise();
            }
            store.catch_up()
        })?;
        let (mut retired_at, mut checkpointed_at) = (Instant::now(), Instant::now());
        upkeep.repeat("housekeeping", move |store| {
            let interval = store.tuning.read().retention_interval;
            store
                .signals
                .housekeeping
                .wait(interval.min(CHECKPOINT_INTERVAL));
            let (unsaved, mut result) = (store.log_end() - *store.checkpointing.lock(), Ok(()));
            if unsaved >= CHECKPOINT_BYTES
                || (unsaved > 0 && checkpointed_at.elapsed() >= interval.min(CHECKPOINT_INTERVAL))
            {
                checkpointed_at = Instant::now();
                result = store.checkpoint();
            }
            if retired_at.elapsed() >= interval {
                retired_at = Instant::now();
                result = store.retire(jiff::Zoned::now()).and(result);
            }
            store.watch_space().and(result)
        })?;
        Ok(upkeep)
    }

    fn repeat(
        &mut self,
        name: &'static str,
        mut step: impl FnMut(&Store) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let (store, stopping) = (self.store.clone(), self.stopping.clone());
        self.threads
            .push(thread::Builder::new().name(name.into()).spawn(move || {
                while !stopping.load(Acquire) && store.failure().is_none() {
                    if let Err(error) = step(&store) {
                        warn_throttled!("{name}: {error}");
                    }
                }
            })?);
        Ok(())
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.stopping.store(true, Release);
        self.store.signals.raise_all();
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}
