//! What the store is told.

use std::path::PathBuf;
use std::time::Duration;

use crate::Disk;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlushPolicy {
    /// A message is readable once it is written.
    Background,
    /// A message is readable once it is synced, and every append asks for a sync.
    BeforeVisible,
}

/// Fixed while the store is open.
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
    /// Another broker writes this log.
    pub is_replica: bool,
    /// In milliseconds, from level 1.
    pub delay_levels: Vec<i64>,
    pub disk: Disk,
}

/// May change at any time.
#[derive(Clone, Debug)]
pub struct Tuning {
    pub sync_interval: Duration,
    /// This many unsynced bytes bring the next sync forward.
    pub sync_early_bytes: u64,
    pub drain_interval: Duration,
    pub retention_interval: Duration,
    pub keep_for: Duration,
    /// Local hours at which expired files go.
    pub delete_hours: Vec<i8>,
    /// Above this share of a volume, expired files go at any hour.
    pub expire_ratio: f64,
    /// Above this, unexpired files go too.
    pub force_ratio: Option<f64>,
    /// Above this, appends are refused until use is five points lower.
    pub refuse_ratio: f64,
}

/// Deletes and refuses nothing.
impl Default for Tuning {
    fn default() -> Self {
        Self {
            sync_interval: Duration::from_secs(1),
            sync_early_bytes: u64::MAX,
            drain_interval: Duration::from_secs(1),
            retention_interval: Duration::from_secs(10),
            keep_for: Duration::MAX,
            delete_hours: Vec::new(),
            expire_ratio: 1.0,
            force_ratio: None,
            refuse_ratio: 1.0,
        }
    }
}
