//! Deleting old files, and refusing writes before a volume fills.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fmt, io};

use retrorocket_service::files::at_path;

use crate::store::Store;

const FILES_PER_PASS: usize = 10;
/// Writes resume when a volume's use has fallen this far below the limit.
const RESUME_MARGIN: f64 = 0.05;

/// How full the volume of a folder is.
#[derive(Clone, Debug)]
pub struct Usage {
    pub path: PathBuf,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Usage {
    fn of(path: &Path) -> io::Result<Self> {
        let volume = rustix::fs::statvfs(path)
            .map_err(io::Error::from)
            .map_err(at_path(path))?;
        Ok(Self {
            path: path.into(),
            total_bytes: volume.f_blocks.saturating_mul(volume.f_frsize),
            free_bytes: volume.f_bfree.saturating_mul(volume.f_frsize),
        })
    }

    /// The share that is used. Space that is reserved for root counts as free, as in Java.
    pub fn ratio(&self) -> f64 {
        self.total_bytes.saturating_sub(self.free_bytes) as f64 / self.total_bytes.max(1) as f64
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "the volume of {} is {:.1}% full ({} of {} bytes free)",
            self.path.display(),
            self.ratio() * 100.0,
            self.free_bytes,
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
}

impl Store {
    pub fn volumes(&self) -> io::Result<Volumes> {
        Ok(Volumes {
            log: Usage::of(&self.config.log_folder)?,
            // The queues' folder exists only once a queue has been written.
            queues: Usage::of(self.queues.folder()).or_else(|_| Usage::of(&self.config.root))?,
        })
    }

    /// Stops or resumes appends by how full the volumes are.
    pub fn check_space(&self) -> io::Result<()> {
        let usage = self.volumes()?.fullest();
        let stop_ratio = self.tuning.load().refuse_ratio;
        let resume_ratio = stop_ratio - RESUME_MARGIN;
        let mut writer = self.log.writer();
        let was_refusing = writer.refusal().is_some();
        let limit = if was_refusing {
            resume_ratio
        } else {
            stop_ratio
        };
        if usage.ratio() <= limit {
            if was_refusing {
                tracing::info!(%usage, "writes resume");
            }
            writer.set_refusal(None);
            return Ok(());
        }
        let refusal = format!(
            "{usage}; writes stop above {:.0}% and resume at {:.0}%",
            stop_ratio * 100.0,
            resume_ratio * 100.0
        );
        if !was_refusing {
            tracing::error!("{refusal}");
        }
        writer.set_refusal(Some(refusal));
        Ok(())
    }

    /// Deletes the oldest log files that are due, and the queue and index files that only point
    /// into them.
    pub fn delete_expired(&self) -> io::Result<()> {
        for _ in 0..FILES_PER_PASS {
            if !self.is_first_file_due()? {
                break;
            }
            self.delete_first_file()?;
        }
        Ok(())
    }

    /// Logs the reason if the file is due.
    fn is_first_file_due(&self) -> io::Result<bool> {
        let files = self.log.files();
        let start = self.log.start();
        // A start after a crash reads from the checkpoint's last record on.
        if files.file_end(start) >= self.checkpoints.last_offset() {
            return Ok(false);
        }
        let tuning = self.tuning.load_full();
        let usage = self.volumes()?.fullest();
        let now = self.config.clock.local_time();
        let path = files.path(start);
        let modified = path
            .metadata()
            .and_then(|file| file.modified())
            .map_err(at_path(&path))?;
        let age = SystemTime::from(&now)
            .duration_since(modified)
            .unwrap_or_default();
        let is_time =
            tuning.delete_hours.contains(&now.hour()) || usage.ratio() > tuning.expire_ratio;
        if age > tuning.keep_for && is_time {
            tracing::info!(file = %path.display(), "deleting a log file that has expired");
            return Ok(true);
        }
        if tuning
            .force_ratio
            .is_some_and(|ratio| usage.ratio() > ratio)
        {
            tracing::warn!(
                file = %path.display(),
                %usage,
                "deleting a log file before it expires, consumed or not"
            );
            return Ok(true);
        }
        Ok(false)
    }

    fn delete_first_file(&self) -> io::Result<()> {
        let new_start = self.log.files().file_end(self.log.start());
        let queues = self.queues.all();
        // Readers are turned away before the file goes.
        for queue in &queues {
            queue.hide_before(new_start)?;
        }
        self.log.delete_first_file()?;
        self.transactions.forget_before(new_start);
        for queue in &queues {
            queue.delete_hidden_files()?;
        }
        self.index.delete_before(new_start)
    }
}
