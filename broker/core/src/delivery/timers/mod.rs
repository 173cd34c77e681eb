//! Timed messages: each is delivered at a time of its own.
//!
//! The log alone says which of them wait, so they need no replication of their own, and a cut or a
//! crash cannot leave them at odds with it. Every replica keeps up with that in `waiting`, and the
//! master also keeps the soonest in `upcoming`. Only the master settles any: in `delivery`, in
//! `recall`, and in `retention`, which writes them forward before their file is deleted.

mod delivery;
mod listing;
mod queues;
mod recall;
mod retention;
mod saved;
mod settling;
mod upcoming;
mod waiting;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use retrorocket_message::{QueueOffset, UnixMillis};
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;
use retrorocket_store::Store;

pub use self::listing::{ListedTimer, TimerListing};
use self::queues::{Timer, TimerQueues};
pub use self::recall::RecallError;
use self::retention::Retention;
pub use self::retention::{ForwardError, MasterAnswer};
use self::upcoming::Upcoming;
use self::waiting::{Progress, Waiting};
use crate::produce::Appender;
use crate::role::CurrentRole;
use crate::state::Topics;
use crate::stats::Stats;

const REPLAY_INTERVAL: Duration = Duration::from_secs(1);
/// A start after a crash replays the timers of about this long.
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// A long replay lets go of the lock, and of its thread, after this many steps.
const REPLAY_STEPS: usize = 64;

struct State {
    waiting: Waiting,
    upcoming: Upcoming,
    /// The earliest timer whose delivery has failed. `upcoming` has it under the time of its next try.
    stuck: Option<Timer>,
    /// How often the log had been cut when this state was loaded.
    cut_count: u64,
}

impl State {
    fn load(queues: &TimerQueues) -> io::Result<Self> {
        Ok(Self {
            cut_count: queues.store.log().cut_count(),
            waiting: saved::load(queues)?,
            upcoming: Upcoming::default(),
            stuck: None,
        })
    }

    fn first_stuck(&self) -> Option<Timer> {
        self.stuck
            .filter(|timer| self.waiting.contains(timer.offset))
    }
}

/// A copy of what reports need, so that they never wait for the disk.
#[derive(Clone, Copy, Default)]
struct Figures {
    waiting: u64,
    next_timer: QueueOffset,
    first_due: Option<UnixMillis>,
}

/// Locks nest in this order: `retention`, `saved`, `state`, the store's, `figures`.
pub struct Timers {
    queues: TimerQueues,
    appender: Arc<Appender>,
    role: Arc<CurrentRole>,
    topics: Arc<Topics>,
    stats: Arc<Stats>,
    retention: Retention,
    /// What the file holds. The lock is held across a save.
    saved: Mutex<Progress>,
    state: Mutex<State>,
    figures: Mutex<Figures>,
}

impl Timers {
    pub(crate) fn load(
        store: Arc<Store>,
        appender: Arc<Appender>,
        role: Arc<CurrentRole>,
        topics: Arc<Topics>,
        stats: Arc<Stats>,
    ) -> io::Result<Self> {
        let queues = TimerQueues::new(store);
        saved::refuse_if_queues_are_short(&queues)?;
        let state = State::load(&queues)?;
        let timers = Self {
            queues,
            appender,
            role,
            topics,
            stats,
            retention: Retention::default(),
            saved: state.waiting.progress.into(),
            state: state.into(),
            figures: Mutex::default(),
        };
        timers.unlock(timers.state.lock());
        Ok(timers)
    }

    /// How many timed messages wait. Until a replay has caught up, this may be too high.
    pub fn waiting_count(&self) -> u64 {
        let figures = *self.figures.lock();
        let range = self.queues.waiting.range();
        figures.waiting + range.end.distance_from(figures.next_timer.max(range.start))
    }

    /// How long the most overdue message has been due. Only a master knows.
    pub fn longest_overdue(&self) -> Duration {
        let first_due = self.figures.lock().first_due;
        let first_due = first_due.filter(|_| self.role.get().is_leader());
        self.now()
            .duration_since(first_due.unwrap_or(UnixMillis::MAX))
    }

    fn now(&self) -> UnixMillis {
        self.queues.store.config().clock.wall_time()
    }

    /// Brings the figures up to date, and gives the lock to whoever has waited for it.
    fn unlock(&self, state: MutexGuard<'_, State>) {
        let soonest = state.upcoming.soonest(&state.waiting).take(1);
        let first = soonest.chain(state.first_stuck()).min();
        *self.figures.lock() = Figures {
            waiting: state.waiting.offsets.len(),
            next_timer: state.waiting.progress.next_timer,
            first_due: first.map(|timer| timer.due),
        };
        MutexGuard::unlock_fair(state);
    }

    /// Runs `work` on the state as of the log's end. Returns none if the replay has only come closer
    /// to that.
    fn if_replayed<T, E: From<io::Error>>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        let mut state = self.state.lock();
        let result = match self.replay_some(&mut state) {
            Ok(true) => work(&mut state).map(Some),
            Ok(false) => Ok(None),
            Err(error) => Err(error.into()),
        };
        self.unlock(state);
        result
    }

    /// Like [`if_replayed`](Self::if_replayed), however long the replay takes.
    fn when_replayed<T, E: From<io::Error>>(
        &self,
        mut work: impl FnMut(&mut State) -> Result<T, E>,
    ) -> Result<T, E> {
        loop {
            if let Some(result) = self.if_replayed(&mut work)? {
                return Ok(result);
            }
            if self.role.is_stopping() {
                return Err(io::Error::other("this broker is stopping").into());
            }
        }
    }

    /// Returns whether the replay has reached the log's end.
    fn replay_some(&self, state: &mut State) -> io::Result<bool> {
        if self.is_outdated(state) {
            *state = State::load(&self.queues)?;
        }
        let State {
            waiting, upcoming, ..
        } = state;
        for _ in 0..REPLAY_STEPS {
            if waiting.replay_step(&self.queues, &mut |timer| upcoming.add(timer))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the log may have lost records that the state has seen.
    fn is_outdated(&self, state: &State) -> bool {
        state.cut_count != self.queues.store.log().cut_count()
            || state.waiting.progress.next_timer > self.queues.waiting.range().end
    }

    /// Keeps up with the log in every role, so that a promotion or a restart has little to replay.
    pub async fn follow_for_ever(self: Arc<Self>) -> Infallible {
        let clock = &self.queues.store.config().clock;
        let mut last_save = clock.now();
        loop {
            let is_save_due = clock.now() - last_save >= SAVE_INTERVAL;
            if is_save_due {
                last_save = clock.now();
            }
            match self.follow(is_save_due) {
                Ok(true) => tokio::time::sleep(REPLAY_INTERVAL).await,
                Ok(false) => tokio::task::yield_now().await,
                Err(error) => {
                    warn_throttled!(%error, "cannot keep up with the timed messages");
                    tokio::time::sleep(REPLAY_INTERVAL).await;
                }
            }
        }
    }

    /// Returns whether the replay has reached the log's end.
    fn follow(&self, is_save_due: bool) -> io::Result<bool> {
        // A broker that has no timers is spared the change of threads.
        if self.queues.waiting.range().is_empty() && self.waiting_count() == 0 {
            return Ok(true);
        }
        blocking(|| {
            let replayed = self.if_replayed(|_| io::Result::Ok(()))?;
            if is_save_due {
                self.save()?;
            }
            Ok(replayed.is_some())
        })
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        let store = &self.queues.store;
        let mut saved = self.saved.lock();
        let state = self.state.lock();
        let progress = state.waiting.progress;
        if progress == *saved {
            return Ok(());
        }
        let stored_at = store.log().store_time_at(progress.last_record)?;
        let Some(stored_at) = stored_at.filter(|_| !self.is_outdated(&state)) else {
            return Ok(());
        };
        let content = saved::encode(&state.waiting, stored_at)?;
        drop(state);
        // The file is of no use after a power loss that has taken its last record.
        store.sync()?;
        saved::write(store.config(), &content)?;
        *saved = progress;
        Ok(())
    }
}

#[cfg(test)]
mod tests;
