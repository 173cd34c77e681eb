//! Queue locks for orderly consumers. A lock is advisory, is owned by a client id, and outlives its
//! owner's connection.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use parking_lot::Mutex;
use retrorocket_message::{MessageQueue, UnixMillis};
use retrorocket_service::clock::Clock;
use retrorocket_service::warn_throttled;
use serde::{Deserialize, Serialize};

use crate::table::{Cursor, Page, PageLimits, Promotion, Table, Timing, Tracked};

const LEASE: Duration = Duration::from_secs(60);
const MAX_LOCKS: usize = 500_000;
/// Expiry looks at this many leases at a time, so that locking can go on in between.
const EXPIRY_LEASES: usize = 4096;
/// This bounds the names of one lock together.
const MAX_NAMES_BYTES: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum LockError {
    #[error("the broker holds {MAX_LOCKS} queue locks, which is the limit")]
    Full,
    #[error("the names of a lock may take {MAX_NAMES_BYTES} bytes together")]
    LongNames,
}

#[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Key {
    group: String,
    queue: MessageQueue,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Lease {
    owner: String,
    /// Only the master sees renewals, so a lock that was copied from it has no end here.
    #[serde(skip)]
    ends: Option<Instant>,
}

/// A lock as a clean stop saves it.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedLock {
    group: String,
    queue: MessageQueue,
    owner: String,
    renewed: UnixMillis,
}

#[derive(Default)]
struct State {
    leases: Tracked<Arc<Key>, Lease>,
    /// No lease ends before this. The owner may have renewed it with the former master a moment
    /// before this one was elected.
    earliest_end: Option<Instant>,
    /// No lock is given before this, since a lossy election has left the owners unknown.
    refuses_until: Option<Instant>,
}

impl State {
    fn has_ended(&self, lease: &Lease, now: Instant) -> bool {
        lease
            .ends
            .max(self.earliest_end)
            .is_some_and(|end| now > end)
    }

    /// Returns whether `client_id` now owns the lock.
    fn acquire(&mut self, key: Key, client_id: &str, now: Instant) -> Result<bool, LockError> {
        let names = [&key.group, &key.queue.topic, &key.queue.broker_name];
        if client_id.len() + names.map(String::len).iter().sum::<usize>() > MAX_NAMES_BYTES {
            return Err(LockError::LongNames);
        }
        if self.refuses_until.is_some_and(|until| now <= until) {
            return Ok(false);
        }
        let ends = Some(now + LEASE);
        if let Some(lease) = self
            .leases
            .get_mut_untracked(&key)
            .filter(|lease| lease.owner == client_id)
        {
            let is_first_renewal_here = lease.ends.replace(now + LEASE).is_none();
            if is_first_renewal_here {
                // The former master may have told only this replica of the lock.
                self.leases.change(&key);
            }
            return Ok(true);
        }
        let is_free = match self.leases.get(&key) {
            Some(lease) => self.has_ended(lease, now),
            None if self.leases.len() >= MAX_LOCKS => return Err(LockError::Full),
            None => true,
        };
        if is_free {
            self.leases.insert(
                key.into(),
                Lease {
                    owner: client_id.into(),
                    ends,
                },
            );
        }
        Ok(is_free)
    }
}

pub struct Locks {
    state: Mutex<State>,
    clock: Clock,
}

impl Locks {
    /// Each saved lease goes on for what is left of it by the wall clock.
    pub(crate) fn restore(saved: Vec<SavedLock>, clock: Clock) -> Self {
        let mut state = State::default();
        for SavedLock {
            group,
            queue,
            owner,
            renewed,
        } in saved
        {
            let left = LEASE.saturating_sub(clock.wall_time().duration_since(renewed));
            // Even a lease that seems over is kept, since an election starts it anew.
            let ends = Some(clock.now() + left);
            state
                .leases
                .load(Key { group, queue }.into(), Lease { owner, ends });
        }
        Self {
            state: Mutex::new(state),
            clock,
        }
    }

    pub(crate) fn to_saved(&self) -> Vec<SavedLock> {
        let now = self.clock.now();
        let wall_time = self.clock.wall_time();
        let state = self.state.lock();
        let mut saved = Vec::new();
        for (key, lease) in state.leases.iter() {
            let end = lease.ends.max(state.earliest_end);
            let left = end.map_or(LEASE, |end| end.saturating_duration_since(now));
            saved.push(SavedLock {
                group: key.group.clone(),
                queue: key.queue.clone(),
                owner: lease.owner.clone(),
                renewed: wall_time - LEASE.saturating_sub(left),
            });
        }
        saved
    }

    /// Takes or renews locks, and returns the queues that the client now owns. A limit fails the
    /// request only if the client gets nothing, since it would give up its renewed locks too.
    pub fn lock(
        &self,
        group: &str,
        client_id: &str,
        queues: BTreeSet<MessageQueue>,
    ) -> Result<BTreeSet<MessageQueue>, LockError> {
        let now = self.clock.now();
        let mut owned = BTreeSet::new();
        let mut refusal = None;
        for queue in queues {
            let key = Key {
                group: group.into(),
                queue: queue.clone(),
            };
            match self.state.lock().acquire(key, client_id, now) {
                Ok(true) => _ = owned.insert(queue),
                Ok(false) => {}
                Err(error) => refusal = Some(error),
            }
        }
        if let Some(error) = refusal {
            warn_throttled!(%error, "refused a queue lock");
            if owned.is_empty() {
                return Err(error);
            }
        }
        Ok(owned)
    }

    pub fn unlock(&self, group: &str, client_id: &str, queues: BTreeSet<MessageQueue>) {
        let mut key = Key {
            group: group.into(),
            queue: MessageQueue::default(),
        };
        let mut state = self.state.lock();
        for queue in queues {
            key.queue = queue;
            if state
                .leases
                .get(&key)
                .is_some_and(|lease| lease.owner == client_id)
            {
                state.leases.remove(&key);
            }
        }
    }

    /// The groups that hold a lock, which are the orderly ones.
    pub(crate) fn groups(&self) -> HashSet<String> {
        let mut groups = HashSet::default();
        for (key, _) in self.state.lock().leases.iter() {
            if !groups.contains(&key.group) {
                groups.insert(key.group.clone());
            }
        }
        groups
    }

    /// Gives no lock until one lease has passed since a lossy election, which was `age` ago.
    pub(crate) fn refuse_after_loss(&self, age: Duration) {
        self.state.lock().refuses_until =
            LEASE.checked_sub(age).map(|left| self.clock.now() + left);
    }

    /// Frees the memory of leases that have ended.
    pub(crate) fn expire(&self) {
        let now = self.clock.now();
        let mut left = usize::MAX;
        while left > 0 {
            let mut state = self.state.lock();
            let mut ended = Vec::new();
            left = state.leases.visit_some(left, EXPIRY_LEASES, |key, lease| {
                if state.has_ended(lease, now) {
                    ended.push(key.clone());
                }
            });
            for key in ended {
                state.leases.remove(&key);
            }
        }
    }
}

impl Table for Locks {
    fn name(&self) -> &'static str {
        "locks"
    }

    fn timing(&self) -> Timing {
        Timing::WithLog
    }

    fn cursor(&self) -> Cursor {
        self.state.lock().leases.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.state.lock().leases.changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        let mut state = self.state.lock();
        state.earliest_end = None;
        state.leases.apply(page)
    }

    /// Only a clean stop saves locks, together with the groups' members. After a crash they would
    /// be out of date.
    fn save(&self) -> io::Result<()> {
        Ok(())
    }

    fn on_promotion(&self, promotion: Promotion) -> io::Result<()> {
        if promotion != Promotion::Start {
            self.state.lock().earliest_end = Some(self.clock.now() + LEASE);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_service::clock::FakeClock;

    use super::*;
    use crate::testing::{GROUP, TestCore, replicate};

    const MOMENT: Duration = Duration::from_millis(1);

    fn locks_on(time: &FakeClock) -> Locks {
        Locks::restore(Vec::new(), time.clock())
    }

    fn gets_lock(locks: &Locks, client_id: &str) -> bool {
        !locks
            .lock(GROUP, client_id, [MessageQueue::default()].into())
            .unwrap()
            .is_empty()
    }

    fn unlock(locks: &Locks, client_id: &str) {
        locks.unlock(GROUP, client_id, [MessageQueue::default()].into());
    }

    #[test]
    fn a_lock_passes_on_one_lease_after_its_last_renewal() {
        let time = FakeClock::default();
        let locks = locks_on(&time);
        assert!(gets_lock(&locks, "owner"));
        time.advance(LEASE / 2);
        assert!(gets_lock(&locks, "owner"));
        time.advance(LEASE);
        assert!(!gets_lock(&locks, "rival"));
        time.advance(MOMENT);
        assert!(gets_lock(&locks, "rival"));
    }

    #[test]
    fn only_the_owner_can_release_a_lock() {
        let locks = locks_on(&FakeClock::default());
        assert!(gets_lock(&locks, "owner"));
        unlock(&locks, "rival");
        assert!(!gets_lock(&locks, "rival"));
        unlock(&locks, "owner");
        assert!(gets_lock(&locks, "rival"));
    }

    #[test]
    fn a_step_of_the_wall_clock_ends_no_lease() {
        let time = FakeClock::default();
        let locks = locks_on(&time);
        assert!(gets_lock(&locks, "owner"));
        time.set_wall_time(time.clock().wall_time() + LEASE * 2);
        assert!(!gets_lock(&locks, "rival"));
    }

    #[test]
    fn a_lease_goes_on_across_a_clean_restart() {
        let time = FakeClock::default();
        let locks = locks_on(&time);
        assert!(gets_lock(&locks, "owner"));
        time.advance(LEASE / 2);
        let locks = Locks::restore(locks.to_saved(), time.clock());
        assert!(!gets_lock(&locks, "rival"));
        time.advance(LEASE / 2 + MOMENT);
        assert!(gets_lock(&locks, "rival"));
    }

    #[test]
    fn after_a_lossy_election_nobody_gets_a_lock_for_one_lease_even_from_the_next_master() {
        let core = TestCore::follower("");
        core.elect_with_loss();
        assert!(!gets_lock(&core.state.locks, "b"));
        core.time.advance(LEASE / 2);
        core.maintenance.sweep();

        let core = core.restart();
        core.elect(Promotion::Election);
        core.time.advance(LEASE / 2);
        assert!(!gets_lock(&core.state.locks, "b"));
        core.time.advance(Duration::from_secs(1));
        assert!(gets_lock(&core.state.locks, "b"));
    }

    #[test]
    fn a_new_master_gives_every_owner_a_whole_lease() {
        let time = FakeClock::default();
        let master = locks_on(&time);
        let follower = locks_on(&time);
        assert!(gets_lock(&master, "owner"));
        replicate(&master, &follower);
        time.advance(LEASE * 10);
        follower.on_promotion(Promotion::Election).unwrap();
        time.advance(LEASE);
        assert!(!gets_lock(&follower, "rival"));
        time.advance(MOMENT);
        assert!(gets_lock(&follower, "rival"));
    }
}
