//! Getting the timers out of a log file before it is deleted.
//!
//! The master *writes them forward*: it appends a copy of each, and settles the old one. A follower
//! may be elected, so it keeps the file and asks its master to do that.

use std::io;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::timer::SETTLED_BYTES;
use retrorocket_message::{LogOffset, QueueOffset};
use retrorocket_store::{AppendError, ReadError, Usage};

use super::settling::{RUN_TIMERS, Run};
use super::{State, Timers};
use crate::produce::IllegalMessage;
use crate::role::Term;

/// A log that is mostly timers is gone through no more often than this.
const MIN_LAP_TIME: Duration = Duration::from_mins(10);
/// Retention that has not tried again within this time no longer wants the file.
const FAILURE_LASTS: Duration = Duration::from_mins(2);

#[derive(Debug, thiserror::Error)]
pub enum ForwardError {
    #[error(
        "most of the log is timed messages that wait, so deleting its files frees little space"
    )]
    Futile,
    #[error("the copies do not fit: {0}")]
    NoRoom(Usage),
    #[error("this broker is stopping")]
    Stopping,
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Illegal(#[from] IllegalMessage),
    #[error(transparent)]
    Append(#[from] AppendError),
}

/// What a master has said to a follower that wants to delete a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MasterAnswer {
    /// No timer waits in that file any more. The copies are on the master's disk and, under
    /// failover, on every replica that may be elected.
    Forwarded,
    /// The master is a program that will never deliver them.
    KnowsNoTimers,
}

/// One pass of writing forward over the log as it was when the pass began.
struct Lap {
    began: Instant,
    ends_at: LogOffset,
    written_bytes: u64,
}

/// A file in and before which no timer waits any more.
#[derive(Clone, Copy)]
struct Cleared {
    file_end: LogOffset,
    /// The settlements and the copies lie below this offset.
    log_end: LogOffset,
    cut_count: u64,
}

/// A follower's file in which timers wait.
#[derive(Clone, Copy)]
struct Kept {
    file_end: LogOffset,
    answer: Option<MasterAnswer>,
}

#[derive(Default)]
pub(super) struct Retention {
    /// The lock is held while timers are written forward.
    lap: Mutex<Option<Lap>>,
    cleared: Mutex<Option<Cleared>>,
    kept: Mutex<Option<Kept>>,
    /// When and why the last attempt to write forward failed.
    failure: Mutex<Option<(Instant, String)>>,
}

impl Timers {
    /// Gets the timers out of the first log file, and returns whether it may be deleted now.
    pub(crate) fn release_file(&self, file_end: LogOffset) -> io::Result<bool> {
        let store = &self.queues.store;
        let start = self.queues.waiting.range().start;
        if store.queue_end_at(&self.queues.waiting, file_end)? == start {
            return Ok(true);
        }
        if let Some(term) = self.role.get().term() {
            if let Err(cause) = self.write_forward(term, file_end) {
                let text = format!(
                    "a log file is kept, since its timed messages cannot be written forward: {cause}"
                );
                *self.retention.failure.lock() = Some((store.config().clock.now(), text.clone()));
                return Err(io::Error::other(text));
            }
            *self.retention.failure.lock() = None;
        } else if self.when_replayed(|state| self.waits_before(state, file_end))? {
            return Ok(self.may_give_up(file_end));
        }
        *self.retention.kept.lock() = None;
        self.is_clearing_safe(file_end)
    }

    fn waits_before(&self, state: &State, log_offset: LogOffset) -> io::Result<bool> {
        let limit = self
            .queues
            .store
            .queue_end_at(&self.queues.waiting, log_offset)?;
        Ok(!state.waiting.below(limit, 1).is_empty())
    }

    /// Neither a power loss nor an election may take back what has made the file needless.
    fn is_clearing_safe(&self, file_end: LogOffset) -> io::Result<bool> {
        let log = self.queues.store.log();
        let cut_count = log.cut_count();
        let mut known = self.retention.cleared.lock();
        known.take_if(|cleared| cleared.file_end < file_end || cleared.cut_count != cut_count);
        let cleared = *known.get_or_insert(Cleared {
            file_end,
            log_end: log.end(),
            cut_count,
        });
        drop(known);
        self.queues.store.sync()?;
        Ok(log.visible_end() >= cleared.log_end)
    }

    /// Whether a follower deletes a file although timers wait in it.
    fn may_give_up(&self, file_end: LogOffset) -> bool {
        let mut known = self.retention.kept.lock();
        known.take_if(|kept| kept.file_end != file_end);
        let answer = None;
        match known.get_or_insert(Kept { file_end, answer }).answer {
            None => false,
            // A follower that is too full to copy has to make room for the copies.
            Some(MasterAnswer::Forwarded) => {
                let is_full = self.queues.store.log().refusal().is_some();
                if is_full {
                    tracing::warn!(
                        "deleting a log file with timed messages, whose copies this slave lacks yet"
                    );
                }
                is_full
            }
            Some(MasterAnswer::KnowsNoTimers) => {
                tracing::warn!(
                    "deleting a log file with timed messages, which the master does not know"
                );
                true
            }
        }
    }

    /// Where the file ends about which this follower has to ask its master.
    pub fn file_to_ask_about(&self) -> Option<LogOffset> {
        let kept = (*self.retention.kept.lock())?;
        (kept.answer.is_none() && !self.role.get().is_leader()).then_some(kept.file_end)
    }

    pub fn note_answer(&self, file_end: LogOffset, answer: MasterAnswer) {
        let answer = Some(answer);
        *self.retention.kept.lock() = Some(Kept { file_end, answer });
    }

    /// Another master may lack the copies that the last one has made.
    pub fn forget_answer(&self) {
        if let Some(kept) = &mut *self.retention.kept.lock() {
            kept.answer = None;
        }
    }

    /// Why a master keeps a log file that is due for deletion.
    pub(crate) fn finding(&self) -> Option<String> {
        let (failed, text) = self.retention.failure.lock().clone()?;
        (self.queues.store.config().clock.now() - failed < FAILURE_LASTS).then_some(text)
    }

    /// Writes forward for a follower, and returns whether that may delete its log below the offset.
    /// This waits for the disk.
    pub fn clear_before(&self, term: &Term, log_offset: LogOffset) -> Result<bool, ForwardError> {
        // What is appended from now on is beyond the offset, even if the caller names a later one.
        let log_offset = log_offset.min(self.queues.store.log().end());
        self.write_forward(term, log_offset)?;
        Ok(self.is_clearing_safe(log_offset)?)
    }

    /// Writes forward every timer that waits below a log offset.
    fn write_forward(&self, term: &Term, log_offset: LogOffset) -> Result<(), ForwardError> {
        let mut lap = self.retention.lap.lock();
        self.publish_appended()?;
        self.when_replayed(|state| self.check_room_for_copies(state, log_offset))?;
        while self.when_replayed(|state| self.waits_before(state, log_offset))? {
            if self.role.is_stopping() {
                return Err(ForwardError::Stopping);
            }
            let lap = self.lap_for(&mut lap, log_offset)?;
            lap.written_bytes +=
                self.when_replayed(|state| self.forward_run(term, state, log_offset))?;
            // The copies are new, so a clearing that was noted earlier does not cover them.
            *self.retention.cleared.lock() = None;
            // This may be the thread that otherwise stops the sends of a volume that fills.
            self.queues.store.check_space()?;
        }
        Ok(())
    }

    /// To copy only a part would fill the volume, and free no file.
    fn check_room_for_copies(
        &self,
        state: &State,
        log_offset: LogOffset,
    ) -> Result<(), ForwardError> {
        let store = &self.queues.store;
        let usage = store.volumes()?.log;
        let room = usage.usable_bytes / 4 * 3;
        if log_offset.distance_from(store.log().start()) <= room {
            return Ok(());
        }
        let limit = store.queue_end_at(&self.queues.waiting, log_offset)?;
        if state.waiting.bytes_below(&self.queues, limit)? > room {
            return Err(ForwardError::NoRoom(usage));
        }
        Ok(())
    }

    /// Fails if this would only copy the last lap's copies once more, without end.
    fn lap_for<'a>(
        &self,
        lap: &'a mut Option<Lap>,
        file_end: LogOffset,
    ) -> Result<&'a mut Lap, ForwardError> {
        let log = self.queues.store.log();
        let now = self.queues.store.config().clock.now();
        if let Some(last) = lap.as_ref().filter(|last| file_end > last.ends_at) {
            let is_mostly_timers = 2 * last.written_bytes > log.end().distance_from(log.start());
            if is_mostly_timers && now - last.began < MIN_LAP_TIME {
                return Err(ForwardError::Futile);
            }
            *lap = None;
        }
        Ok(lap.get_or_insert(Lap {
            began: now,
            ends_at: log.end().max(file_end),
            written_bytes: 0,
        }))
    }

    /// Returns how many bytes it has written.
    fn forward_run(
        &self,
        term: &Term,
        state: &mut State,
        log_offset: LogOffset,
    ) -> Result<u64, ForwardError> {
        let store = &self.queues.store;
        let limit = store.queue_end_at(&self.queues.waiting, log_offset)?;
        let mut run = self.begin_run();
        let mut buffer = Vec::new();
        for offset in state.waiting.below(limit, RUN_TIMERS) {
            if run.is_full() {
                break;
            }
            self.stage_copy(offset, &mut buffer, &mut run)?;
        }
        let bytes = run.batch.byte_length() + run.settled.len() * SETTLED_BYTES;
        match self.finish_run(term, state, run) {
            // The next run leaves that topic's timers out.
            Err(AppendError::TopicDeleted) => return Ok(0),
            result => result?,
        }
        self.publish_appended()?;
        Ok(bytes as u64)
    }

    fn stage_copy(
        &self,
        offset: QueueOffset,
        buffer: &mut Vec<u8>,
        run: &mut Run,
    ) -> Result<(), ForwardError> {
        match self.queues.message(offset, buffer) {
            Ok(Some(record)) if self.live_destination(&record).is_some() => {
                self.appender
                    .stage(&mut run.batch, &record.to_draft(), record.properties)?;
            }
            Ok(_) => {}
            // A settlement also cancels the sound copies on other replicas, and the fault may pass.
            // So the message is given up only when keeping it has begun to stop the sends.
            Err(ReadError::Damaged(cause)) if self.queues.store.log().refusal().is_some() => {
                tracing::error!(cause, "a timed message is lost");
            }
            Err(error) => return Err(error.into()),
        }
        run.settled.push(offset);
        Ok(())
    }
}
