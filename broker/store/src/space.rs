//! How full the store's volumes are, and the reserve that lets a full store stop and start.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

use parking_lot::Mutex;
use retrorocket_message::LogOffset;
use retrorocket_service::disk::Disk;
use retrorocket_service::files::at_path;

use crate::config::Config;

/// The reserve takes this much, or a thirty-second of a small volume.
const MAX_RESERVE_BYTES: u64 = 8 << 20;
/// A checkpoint and the tables need about this many new files.
const SPARE_INODES: u64 = 16;

/// How full the volume of a folder is.
#[derive(Clone, Debug)]
pub struct Usage {
    pub path: PathBuf,
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// The part of the free space that this user may fill.
    pub usable_bytes: u64,
    /// Some file systems have no such limit.
    free_inodes: Option<u64>,
}

impl Usage {
    pub(crate) fn of(path: &Path) -> io::Result<Self> {
        let volume = rustix::fs::statvfs(path)
            .map_err(io::Error::from)
            .map_err(at_path(path))?;
        let is_root = rustix::process::geteuid().is_root();
        let usable_blocks = if is_root {
            volume.f_bfree
        } else {
            volume.f_bavail
        };
        Ok(Self {
            path: path.into(),
            total_bytes: volume.f_blocks.saturating_mul(volume.f_frsize),
            free_bytes: volume.f_bfree.saturating_mul(volume.f_frsize),
            usable_bytes: usable_blocks.saturating_mul(volume.f_frsize),
            free_inodes: (volume.f_files > 0).then_some(volume.f_favail),
        })
    }

    /// The share that is used. Space that is reserved for root counts as free, as in Java.
    pub fn ratio(&self) -> f64 {
        self.total_bytes.saturating_sub(self.free_bytes) as f64 / self.total_bytes.max(1) as f64
    }

    fn has_fewer_inodes_than(&self, count: u64) -> bool {
        self.free_inodes.is_some_and(|free| free < count)
    }

    fn lacks_inodes(&self) -> bool {
        self.has_fewer_inodes_than(SPARE_INODES)
    }

    fn reserve_bytes(&self) -> u64 {
        MAX_RESERVE_BYTES.min(self.total_bytes / 32)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.path.display();
        if self.lacks_inodes() {
            return write!(
                out,
                "the volume of {path} has run out of inodes (see `df -i`)"
            );
        }
        write!(
            out,
            "the volume of {path} is {:.1}% full ({} of {} bytes free)",
            self.ratio() * 100.0,
            self.usable_bytes,
            self.total_bytes
        )
    }
}

pub struct Volumes {
    pub log: Usage,
    pub queues: Usage,
}

impl Volumes {
    pub fn fullest(self) -> Usage {
        if self.log.ratio() >= self.queues.ratio() {
            self.log
        } else {
            self.queues
        }
    }

    /// The one that a failed write is most likely due to.
    pub(crate) fn most_troubled(self) -> Usage {
        if self.queues.lacks_inodes() {
            self.queues
        } else if self.log.lacks_inodes() {
            self.log
        } else {
            self.fullest()
        }
    }
}

pub(crate) struct Space {
    root: PathBuf,
    reserve_path: PathBuf,
    disk: Disk,
    /// Why the reserve is given up. Appends are refused meanwhile, or they would take its space.
    shortage: Mutex<Option<String>>,
    /// Once the log reaches this offset, the volumes have to be looked at again.
    next_check: AtomicU64,
}

impl Space {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            root: config.root.clone(),
            reserve_path: config.side_path("reserve"),
            disk: config.disk.clone(),
            shortage: Mutex::default(),
            next_check: AtomicU64::new(0),
        }
    }

    pub(crate) fn shortage(&self) -> Option<String> {
        self.shortage.lock().clone()
    }

    #[inline]
    pub(crate) fn is_check_due(&self, log_end: LogOffset) -> bool {
        log_end.get() >= self.next_check.load(Relaxed)
    }

    pub(crate) fn check_again_at(&self, log_end: LogOffset) {
        self.next_check.store(log_end.get(), Relaxed);
    }

    /// Gives the reserve up if the volume is all but full, and returns the volume's use.
    pub(crate) fn release_reserve_if_full(&self) -> io::Result<Usage> {
        let usage = Usage::of(&self.root)?;
        if usage.usable_bytes < usage.reserve_bytes() || usage.has_fewer_inodes_than(1) {
            self.disk.remove(&self.reserve_path)?;
        }
        Ok(usage)
    }

    /// Gives the reserve up when it is needed, and makes it when there is room to spare.
    pub(crate) fn tend_reserve(&self) -> io::Result<()> {
        let usage = self.release_reserve_if_full()?;
        let bytes = usage.reserve_bytes();
        if self.reserve_path.exists() {
            return Ok(());
        }
        if usage.usable_bytes < 3 * bytes || usage.lacks_inodes() {
            let shortage = format!("{usage}; writes resume once there is room for checkpoints");
            *self.shortage.lock() = Some(shortage);
            return Ok(());
        }
        *self.shortage.lock() = None;
        let file = self.disk.create(&self.reserve_path, bytes)?;
        // A file system that cannot set space aside goes without a reserve.
        #[cfg(target_os = "linux")]
        {
            _ = rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, bytes);
        }
        Ok(())
    }
}
