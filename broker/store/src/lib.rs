//! A message store in RocketMQ 3.x's on-disk format: a log, a queue of entries for each topic and queue id, and a
//! key index. It is synchronous and knows nothing of topic configuration, groups or sockets.
//!
//! The log is the truth. Queues and index trail it in bounded memory, and a checkpoint says how far they are safe.
//!
//! Locks nest in this order: `checkpointing` or `learning`, `index`, `draining`, `syncing`, `writer`, `tombstones`, the queue
//! table, a queue's files, a queue's state.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod append;
mod batch;
mod config;
mod deletion;
mod disk;
mod index;
mod lock;
mod log;
mod map;
mod queue;
mod queues;
mod read;
mod recovery;
mod retention;
mod rewind;
mod segments;
mod side;
mod transactions;
mod upkeep;
mod wake;

use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

pub use append::AppendError;
pub use batch::{Batch, Placed};
pub use config::{Config, FlushPolicy, Tuning};
pub use disk::{Change, Disk, DiskFile, SyncError};
use parking_lot::{Mutex, RwLock};
pub use queue::Queue;
pub use queues::folder_name;
pub use read::{Found, ReadLimits, ReadMode, ReadStatus};
pub use recovery::{Report, check, dump, repair};
pub use retention::Usage;
use retrorocket_remoting::bodies::Tombstones;
pub use upkeep::Upkeep;
pub use wake::Waiters;

/// The folder, under the root, of everything that Java does not know.
pub const SIDE_FOLDER: &str = "retrorocket";

/// The most files that a store keeps open.
pub fn open_file_limit() -> usize {
    log::OPEN_FILES + queues::open_file_limit()
}

pub struct Store {
    config: Config,
    tuning: RwLock<Tuning>,
    log: log::Log,
    queues: queues::Queues,
    index: Mutex<index::Index>,
    writer: Mutex<append::Writer>,
    tombstones: RwLock<Tombstones>,
    side: side::Side,
    /// Holds the log offset of the last checkpoint.
    checkpointing: Mutex<u64>,
    draining: Mutex<()>,
    learning: Mutex<()>,
    syncing: Mutex<()>,
    signals: upkeep::Signals,
    on_append: wake::Waiters,
    on_sync: wake::Waiters,
    on_shown: wake::Waiters,
    on_failure: wake::Waiters,
    /// Why writes can never be trusted again.
    failure: OnceLock<String>,
    /// Where the log ended at open. What lies beyond was written by this process, and is likely still in memory.
    opened_at: u64,
    _lock: lock::Lock,
}

impl Store {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn tune(&self, tuning: Tuning) {
        *self.tuning.write() = tuning;
        self.signals.raise_all();
    }

    pub fn log_start(&self) -> u64 {
        self.log.start.load(Acquire)
    }

    pub fn log_end(&self) -> u64 {
        self.log.end.load(Acquire)
    }

    /// Everything below this offset would survive a power loss.
    pub fn synced_end(&self) -> u64 {
        self.log.synced.load(Acquire)
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// The queue, if anything was ever stored in it or waited for.
    pub fn find_queue(&self, topic: &str, queue_id: u32) -> Option<Arc<Queue>> {
        self.queues.find(topic, queue_id)
    }

    /// The queue, made in memory if it is new. The caller has checked the name.
    pub fn queue(&self, topic: &str, queue_id: u32) -> Arc<Queue> {
        self.queues.get_or_add(topic, queue_id)
    }

    pub fn all_queues(&self) -> Vec<Arc<Queue>> {
        self.queues.all()
    }

    /// Wakes once, after the next append. Register first and then look, or that append may be missed.
    pub fn wake_on_append(&self, waker: &Waker) {
        self.on_append.add(waker);
    }

    pub fn wake_on_failure(&self, waker: &Waker) {
        self.on_failure.add(waker);
    }

    /// Wakes once, after the next sync or a failure.
    pub fn wake_on_sync(&self, waker: &Waker) {
        self.on_sync.add(waker);
    }
}
