//! What the store is told.

use std::path::PathBuf;
use std::time::Duration;

use retrorocket_service::clock::Clock;
use retrorocket_service::disk::Disk;
use retrorocket_service::tasks::Supervisor;

/// The folder, under the root, of everything that Java does not know.
pub const SIDE_FOLDER: &str = "retrorocket";
/// The cache, in that folder, of which timed messages wait.
pub const TIMERS_FILE: &str = "timers.cache";
/// The messages that pops have handed out, within the side folder.
pub const HIDDEN_FILE: &str = "hidden.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushPolicy {
    /// A message is readable once it is written.
    Background,
    /// A message is readable once it is synced, and every append asks for a sync.
    BeforeVisible,
}

/// What is fixed while the store is open.
#[derive(Clone)]
pub struct Config {
    pub root: PathBuf,
    pub log_folder: PathBuf,
    pub log_file_bytes: u64,
    pub queue_file_entries: u64,
    pub index_slots: u32,
    pub index_entries: u32,
    pub index_enabled: bool,
    pub flush: FlushPolicy,
    /// The log may hold records that another broker wrote, so a queue's offsets may jump.
    pub is_replica: bool,
    /// A later version's store is taken over even if messages wait in it.
    pub abandons_waiting_messages: bool,
    /// The delays of the schedule topic's queues, from level 1.
    pub delay_levels: Vec<Duration>,
    pub disk: Disk,
    pub clock: Clock,
    /// It is told when writes can no longer be trusted.
    pub supervisor: Supervisor,
}

impl Config {
    /// The path of one of our own files.
    pub fn side_path(&self, name: &str) -> PathBuf {
        self.root.join(SIDE_FOLDER).join(name)
    }

    /// The path of one of the JSON files that Java reads too.
    pub fn java_path(&self, name: &str) -> PathBuf {
        self.root.join("config").join(name)
    }
}

/// What may change at any time.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub sync_interval: Duration,
    /// This many unsynced bytes bring the next sync forward.
    pub sync_early_bytes: Option<u64>,
    pub drain_interval: Duration,
    /// Backlogs are brought into memory ahead of their readers, as fast as the disk can.
    pub reads_ahead: bool,
    pub retention_interval: Duration,
    pub keep_for: Duration,
    /// The local hours at which expired files are deleted.
    pub delete_hours: Vec<i8>,
    /// Above this share of a volume, expired files are deleted at any hour.
    pub expire_ratio: f64,
    /// Above this share, unexpired files are deleted too.
    pub force_ratio: Option<f64>,
    /// Above this share, appends are refused until use is five points lower.
    pub refuse_ratio: f64,
}

/// The default deletes and refuses nothing.
impl Default for Tuning {
    fn default() -> Self {
        Self {
            sync_interval: Duration::from_secs(1),
            sync_early_bytes: None,
            drain_interval: Duration::from_secs(1),
            reads_ahead: true,
            retention_interval: Duration::from_secs(10),
            keep_for: Duration::MAX,
            delete_hours: Vec::new(),
            expire_ratio: 1.0,
            force_ratio: None,
            refuse_ratio: 1.0,
        }
    }
}
