//! Deleting old files, and refusing writes before a volume fills.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Release;
use std::time::SystemTime;

use crate::Store;
use crate::disk::at_path;

const FILES_PER_PASS: usize = 10;
const RESUME_MARGIN: f64 = 0.05;

#[derive(Clone, Debug)]
pub struct Usage {
    pub path: PathBuf,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Usage {
    /// As Java counts it: space reserved for root is free.
    pub fn ratio(&self) -> f64 {
        self.total_bytes.saturating_sub(self.free_bytes) as f64 / self.total_bytes.max(1) as f64
    }
}

impl std::fmt::Display for Usage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (path, percent) = (self.path.display(), self.ratio() * 100.0);
        write!(
            out,
            "the volume of {path} is {percent:.1}% full ({} of {} bytes free)",
            self.free_bytes, self.total_bytes
        )
    }
}

impl Store {
    /// The volumes of the log and of the queues.
    pub fn usage(&self) -> io::Result<[Usage; 2]> {
        let measure = |path: &PathBuf| {
            let volume = rustix::fs::statvfs(path).map_err(|error| at_path(path)(error.into()))?;
            let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
            io::Result::Ok(Usage {
                path: path.clone(),
                total_bytes: bytes(volume.f_blocks),
                free_bytes: bytes(volume.f_bfree),
            })
        };
        Ok([
            measure(&self.config.log_folder)?,
            measure(&self.queues.folder).or_else(|_| measure(&self.config.root))?,
        ])
    }

    pub fn fullest_volume(&self) -> io::Result<Usage> {
        self.usage().map(|[log, queues]| {
            if log.ratio() >= queues.ratio() {
                log
            } else {
                queues
            }
        })
    }

    /// Why appends are refused just now.
    pub fn refusal(&self) -> Option<String> {
        self.writer.lock().refusal.clone()
    }

    /// Stops or resumes appends by how full the volumes are.
    pub fn watch_space(&self) -> io::Result<()> {
        let (usage, limit) = (self.fullest_volume()?, self.tuning.read().refuse_ratio);
        let refusal = &mut self.writer.lock().refusal;
        let refuses = usage.ratio()
            > limit
                - if refusal.is_some() {
                    RESUME_MARGIN
                } else {
                    0.0
                };
        let reason = refuses.then(|| {
            let (stop, resume) = (limit * 100.0, (limit - RESUME_MARGIN) * 100.0);
            format!("{usage}; writes stop above {stop:.0}% and resume at {resume:.0}%")
        });
        match (&*refusal, &reason) {
            (None, Some(reason)) => tracing::error!("{reason}"),
            (Some(_), None) => tracing::info!("{usage}; writes resume"),
            _ => {}
        }
        *refusal = reason;
        Ok(())
    }

    /// Deletes the oldest log files that are due, and the queue and index files that only point into them.
    pub fn retire(&self, now: jiff::Zoned) -> io::Result<()> {
        let (tuning, segments) = (self.tuning.read().clone(), &self.log.segments);
        for _ in 0..FILES_PER_PASS {
            let (start, usage) = (self.log_start(), self.fullest_volume()?);
            let end = segments.file_end(start);
            // A start after a crash reads from the checkpoint's last record on.
            if end >= *self.checkpointing.lock() {
                break;
            }
            let path = segments.path(start);
            let modified = path
                .metadata()
                .and_then(|file| file.modified())
                .map_err(at_path(&path))?;
            let is_expired = SystemTime::from(&now)
                .duration_since(modified)
                .is_ok_and(|age| age > tuning.keep_for);
            let is_time =
                tuning.delete_hours.contains(&now.hour()) || usage.ratio() > tuning.expire_ratio;
            if is_expired && is_time {
                tracing::info!("deleting {}, which has expired", path.display());
            } else if tuning
                .force_ratio
                .is_some_and(|ratio| usage.ratio() > ratio)
            {
                tracing::warn!(
                    "deleting {} before it expires, consumed or not: {usage}",
                    path.display()
                );
            } else {
                break;
            }
            self.delete_first_file(start, end)?;
        }
        Ok(())
    }

    /// Readers are turned away first. One that is already reading holds the file open.
    fn delete_first_file(&self, start: u64, end: u64) -> io::Result<()> {
        let queues = self.queues.all();
        queues.iter().try_for_each(|queue| queue.hide_before(end))?;
        self.log.segments.remove(start)?;
        self.log.start.store(end, Release);
        let mut writer = self.writer.lock();
        writer.files.start = end;
        writer.transactions.open = writer.transactions.open.split_off(&end);
        drop(writer);
        self.synced(self.config.disk.sync(&self.config.log_folder))?;
        queues
            .iter()
            .try_for_each(|queue| queue.delete_hidden_files())?;
        self.index.lock().delete_before(end)
    }
}
