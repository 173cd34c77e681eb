//! Deleting old files, and refusing writes before a volume fills.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use retrorocket_message::{LogOffset, QueueOffset};
use retrorocket_service::files::at_path;

use crate::queues::Queue;
use crate::space::{Usage, Volumes};
use crate::store::Store;
use crate::upkeep::CHECKPOINT_BYTES;

const FILES_PER_PASS: usize = 10;
/// Writes resume when a volume's use has fallen this far below the limit.
const RESUME_MARGIN: f64 = 0.05;

/// The log grows by at least this much between two looks at the volumes.
const MIN_BYTES_BETWEEN_CHECKS: u64 = 64 << 10;

/// A file is endangered if it is deleted once this much more of its volume is used.
const WARNING_SHARE: f64 = 0.1;

/// Why a log file is deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Deletion {
    Expired,
    /// Its volume is nearly full.
    Forced,
}

/// Some of a queue's messages.
pub struct QueuePart {
    pub queue: Arc<Queue>,
    pub offsets: Range<QueueOffset>,
}

pub trait RetentionListener: Send + Sync {
    /// The first log file, which ends at this offset, is due. Returns whether it may be deleted now.
    fn release(&self, file_end: LogOffset) -> io::Result<bool>;

    /// These messages can no longer be read.
    fn deleted(&self, parts: &[QueuePart], deletion: Deletion);
}

impl Store {
    /// The listener may hold the store, so a strong reference would keep both alive for ever.
    pub fn watch_retention(&self, listener: Weak<dyn RetentionListener>) {
        *self.retention_listener.lock() = Some(listener);
    }

    /// Where the log files end that forced retention would soon delete. The file that is being
    /// written is never among them.
    pub fn end_of_endangered_files(&self) -> io::Result<LogOffset> {
        let start = self.log.start();
        let Some(limit) = self.tuning.load().force_ratio else {
            return Ok(start);
        };
        let usage = self.volumes()?.fullest();
        let excess = usage.ratio() + WARNING_SHARE - limit;
        if excess <= 0.0 {
            return Ok(start);
        }
        let files = self.log.files();
        let end = files.file_end(start + (excess * usage.total_bytes as f64) as u64);
        Ok(end.min(files.file_start(self.log.end())))
    }

    /// Of each queue that has any, the messages below a log offset.
    pub fn queue_parts_before(&self, log_offset: LogOffset) -> io::Result<Vec<QueuePart>> {
        let mut parts = Vec::new();
        for queue in self.queues.all() {
            let offsets = queue.range().start..queue.first_at(log_offset)?;
            if !offsets.is_empty() {
                parts.push(QueuePart { queue, offsets });
            }
        }
        Ok(parts)
    }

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
        let headroom = (stop_ratio - usage.ratio()) * usage.total_bytes as f64;
        let stride = (headroom as u64).min(usage.usable_bytes) / 4;
        self.space
            .check_again_at(self.log.end() + stride.max(MIN_BYTES_BETWEEN_CHECKS));

        let mut writer = self.log.writer();
        let was_refusing = writer.refusal().is_some();
        let limit = if was_refusing {
            resume_ratio
        } else {
            stop_ratio
        };
        let refusal = if usage.ratio() > limit {
            Some(format!(
                "{usage}; writes stop above {:.0}% and resume at {:.0}%",
                stop_ratio * 100.0,
                resume_ratio * 100.0
            ))
        } else {
            self.space.shortage()
        };
        writer.set_refusal(refusal.clone());
        drop(writer);
        match refusal {
            Some(refusal) if !was_refusing => tracing::error!("{refusal}"),
            None if was_refusing => tracing::info!(%usage, "writes resume"),
            _ => {}
        }
        Ok(())
    }

    /// Whether files are deleted before they expire.
    pub(crate) fn is_forced_to_delete(&self) -> io::Result<bool> {
        let ratio = self.volumes()?.fullest().ratio();
        Ok(self
            .tuning
            .load()
            .force_ratio
            .is_some_and(|limit| ratio > limit))
    }

    /// Deletes the oldest log files that are due, and the queue and index files that only point
    /// into them.
    pub fn delete_expired(&self) -> io::Result<()> {
        let mut clock_steps = self.clock_steps.lock();
        let clock_gain = clock_steps.gain_within(self.tuning.load().keep_for);
        let end_at_first = self.log.end();
        for _ in 0..FILES_PER_PASS {
            // The listener may append much, and no checkpoint is taken during a pass.
            if self.log.end().distance_from(end_at_first) >= CHECKPOINT_BYTES {
                break;
            }
            let Some(deletion) = self.due_deletion(clock_gain)? else {
                break;
            };
            let file_end = self.log.files().file_end(self.log.start());
            if let Some(listener) = self.retention_listener()
                && !listener.release(file_end)?
            {
                break;
            }
            self.log_deletion(deletion)?;
            self.delete_first_file(deletion)?;
        }
        Ok(())
    }

    fn retention_listener(&self) -> Option<Arc<dyn RetentionListener>> {
        self.retention_listener.lock().as_ref()?.upgrade()
    }

    /// Why the first file is due, if it is. `clock_gain` is how far the clock was lately set forward.
    fn due_deletion(&self, clock_gain: Duration) -> io::Result<Option<Deletion>> {
        let files = self.log.files();
        let start = self.log.start();
        // A start after a crash reads from the checkpoint's last record on. But if the volume is
        // too full for a newer checkpoint, only deleting can end that.
        let is_forced = self.is_forced_to_delete()?;
        let needed_from = if is_forced && self.checkpoint_failed.load(Relaxed) {
            self.log.synced_end()
        } else {
            self.checkpoints.last_offset()
        };
        if files.file_end(start) >= needed_from {
            return Ok(None);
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
        if age.saturating_sub(clock_gain) > tuning.keep_for && is_time {
            return Ok(Some(Deletion::Expired));
        }
        Ok(is_forced.then_some(Deletion::Forced))
    }

    fn log_deletion(&self, deletion: Deletion) -> io::Result<()> {
        let path = self.log.files().path(self.log.start());
        let file = path.display();
        match deletion {
            Deletion::Expired => tracing::info!(%file, "deleting a log file that has expired"),
            Deletion::Forced => tracing::warn!(
                %file,
                usage = %self.volumes()?.fullest(),
                "deleting a log file before it expires, consumed or not"
            ),
        }
        Ok(())
    }

    fn delete_first_file(&self, deletion: Deletion) -> io::Result<()> {
        let new_start = self.log.files().file_end(self.log.start());
        let queues = self.queues.all();
        // Readers are turned away before the file goes.
        let mut hidden = Vec::new();
        for queue in &queues {
            let start = queue.range().start;
            queue.hide_before(new_start)?;
            let offsets = start..queue.range().start;
            if !offsets.is_empty() {
                let queue = queue.clone();
                hidden.push(QueuePart { queue, offsets });
            }
        }
        if let Some(listener) = self.retention_listener() {
            listener.deleted(&hidden, deletion);
        }
        self.log.delete_first_file()?;
        self.transactions.forget_before(new_start);
        for queue in &queues {
            queue.delete_hidden_files()?;
        }
        self.index.delete_before(new_start)
    }
}
