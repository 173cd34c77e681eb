//! The store's background threads: one syncs the log, one writes queues and index, one reads ahead,
//! and one makes checkpoints and deletes old files.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use retrorocket_message::LogOffset;
use retrorocket_service::tasks::Failure;
use retrorocket_service::warn_throttled;

use crate::config::FlushPolicy;
use crate::store::Store;

/// Checkpoints bound what a start after a crash must read.
pub(crate) const CHECKPOINT_BYTES: u64 = 256 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);
/// The least time between background syncs, which would otherwise run back to back under load.
const SYNC_PAUSE: Duration = Duration::from_millis(50);

/// The least time between rounds of housekeeping, which every failed write asks for.
const HOUSEKEEPING_PAUSE: Duration = Duration::from_millis(10);

/// Dropping this stops the threads and waits for them.
pub struct Upkeep {
    store: Arc<Store>,
    is_stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

/// One round of a thread's work, which begins by waiting until there is some.
type Round = Box<dyn FnMut(&Store) -> io::Result<()> + Send>;

impl Upkeep {
    pub fn start(store: &Arc<Store>) -> io::Result<Self> {
        let mut upkeep = Self {
            store: store.clone(),
            is_stopping: Arc::default(),
            threads: Vec::new(),
        };
        let mut housekeeping = Housekeeping {
            last_checkpoint: Instant::now(),
            last_retention: Instant::now(),
            log_end: store.log.end(),
        };
        upkeep.spawn("log-sync", Box::new(sync_log))?;
        upkeep.spawn("queue-writer", Box::new(write_queues))?;
        upkeep.spawn("read-ahead", Box::new(read_ahead))?;
        upkeep.spawn(
            "housekeeping",
            Box::new(move |store| housekeeping.round(store)),
        )?;
        Ok(upkeep)
    }

    fn spawn(&mut self, name: &'static str, mut round: Round) -> io::Result<()> {
        let store = self.store.clone();
        let is_stopping = self.is_stopping.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            while !is_stopping.load(Acquire) && !store.has_failed() {
                match panic::catch_unwind(AssertUnwindSafe(|| round(&store))) {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => warn_throttled!(
                        thread = name,
                        %error,
                        "the store's upkeep failed, and will be tried again"
                    ),
                    Err(payload) => store
                        .config
                        .supervisor
                        .fail(Failure::from_panic(name, &*payload)),
                }
            }
        })?;
        self.threads.push(thread);
        Ok(())
    }
}

impl Drop for Upkeep {
    fn drop(&mut self) {
        self.is_stopping.store(true, Release);
        self.store.signals.raise_all();
        for thread in self.threads.drain(..) {
            // The thread has already reported any panic.
            _ = thread.join();
        }
    }
}

fn sync_log(store: &Store) -> io::Result<()> {
    let interval = store.tuning.load().sync_interval;
    store.signals.sync.wait(interval);
    store.sync()?;
    if store.config.flush == FlushPolicy::Background {
        thread::sleep(SYNC_PAUSE.min(interval));
    }
    Ok(())
}

fn write_queues(store: &Store) -> io::Result<()> {
    let interval = store.tuning.load().drain_interval;
    store.signals.drain.wait(interval);
    if let Some(checkpointed) = store.checkpoints.try_last_offset()
        && store.log.end().distance_from(checkpointed) >= CHECKPOINT_BYTES
    {
        store.signals.housekeeping.raise();
    }
    store.drain()
}

fn read_ahead(store: &Store) -> io::Result<()> {
    if !store.read_ahead.read_next(&store.log) {
        store.signals.read_ahead.wait(Duration::from_hours(1));
    }
    Ok(())
}

struct Housekeeping {
    last_checkpoint: Instant,
    last_retention: Instant,
    /// Where the log ended at the last round.
    log_end: LogOffset,
}

impl Housekeeping {
    /// Each step runs even if an earlier one fails, since deleting files may be what cures that.
    fn round(&mut self, store: &Store) -> io::Result<()> {
        let retention_interval = store.tuning.load().retention_interval;
        let checkpoint_interval = retention_interval.min(CHECKPOINT_INTERVAL);
        store.signals.housekeeping.wait(checkpoint_interval);

        store.log.forget_cached_before(self.log_end);
        self.log_end = store.log.end();
        let mut result = store.space.tend_reserve();
        result = store.check_space().and(result);
        let is_urgent = store.is_forced_to_delete().unwrap_or(false);
        let unsaved = self.log_end.distance_from(store.checkpoints.last_offset());
        let is_time = is_urgent || self.last_checkpoint.elapsed() >= checkpoint_interval;
        if unsaved >= CHECKPOINT_BYTES || (unsaved > 0 && is_time) {
            self.last_checkpoint = Instant::now();
            result = store.checkpoint().and(result);
        }
        if is_urgent || self.last_retention.elapsed() >= retention_interval {
            self.last_retention = Instant::now();
            // A checkpoint that failed may not have got as far as syncing the log.
            result = store.sync().and(result);
            result = store.delete_expired().and(result);
            result = store.space.tend_reserve().and(result);
            result = store.check_space().and(result);
        }
        thread::sleep(HOUSEKEEPING_PAUSE);
        result
    }
}
