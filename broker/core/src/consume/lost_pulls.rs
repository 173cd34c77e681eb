//! Answering the pulls that a master held when it died.
//!
//! A Java client does not fail a pull when its connection closes, and so waits for 30 s. But it
//! takes an answer by its request id on any of its connections, and it keeps one to each follower.
//! So a follower answers "no message yet; ask me next" in its master's place.
//!
//! In another process the same id belongs to another pull, and the answer would move that queue's
//! offset. So a pull is answered only if all of this holds:
//!
//! - The client is a tested release, at the master and here.
//! - Only one connection in the group has that client id and address, at the master and here.
//! - That connection has named the pull's subscription version in a heartbeat.
//! - It had joined before the pull was parked, since a restarted client counts from 0 again.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use retrorocket_message::Epoch;
use retrorocket_service::clock::Clock;

use super::parked_pulls::{PULL_TIMEOUT, ParkedPull, max_entries};
use super::pull::Pull;
use super::tested_clients::is_tested;
use crate::link::{ClientLink, ConnectionId};
use crate::role::Role;
use crate::state::Members;
use crate::table::{Change, Page};

/// A Java client asks for routes every 30 s, so this allows for one failed attempt.
const STAY_TIME: Duration = Duration::from_secs(65);

/// At `local`, the master's clock showed no more than `masters_micros`.
#[derive(Clone, Copy)]
pub struct ClockReading {
    pub local: Instant,
    pub masters_micros: u64,
}

impl ClockReading {
    /// A time by this broker's clock that is no later than the master's `micros`.
    fn to_local(self, micros: u64) -> Option<Instant> {
        let distance = Duration::from_micros(micros.abs_diff(self.masters_micros));
        if micros < self.masters_micros {
            self.local.checked_sub(distance)
        } else {
            self.local.checked_add(distance)
        }
    }
}

struct CopiedPull {
    pull: ParkedPull,
    /// The pull was parked no earlier than this.
    parked: Instant,
}

/// The connections whose routes still call a dead broker the master. Their pulls have to go on
/// coming here, under the id that this replica has in those routes.
struct Stay {
    connections: HashSet<ConnectionId>,
    own_id: i64,
    /// The stay ends with the role in which it began.
    epoch: Option<Epoch>,
    until: Instant,
}

pub struct LostPulls {
    members: Arc<Members>,
    copy: Mutex<HashMap<u64, CopiedPull>>,
    stay: Mutex<Option<Stay>>,
    /// This spares every other pull the lock.
    has_stay: AtomicBool,
    clock: Clock,
}

impl LostPulls {
    pub(crate) fn new(members: Arc<Members>, clock: Clock) -> Self {
        Self {
            members,
            copy: Mutex::default(),
            stay: Mutex::default(),
            has_stay: AtomicBool::new(false),
            clock,
        }
    }

    /// Applies a page of the master's parked pulls.
    pub fn apply(&self, page: &Page, reading: ClockReading) -> io::Result<()> {
        let changes = Change::<u64, ParkedPull>::all_in(page)?;
        let mut copy = self.copy.lock();
        if page.starts_copy() {
            *copy = HashMap::default();
        }
        for Change { key, value } in changes {
            copy.remove(&key);
            if let Some(pull) = value
                && let Some(parked) = reading.to_local(pull.parked_micros)
                && copy.len() < max_entries()
            {
                copy.insert(key, CopiedPull { pull, parked });
            }
        }
        Ok(())
    }

    /// How many of its master's pulls this follower knows.
    pub fn count(&self) -> usize {
        self.copy.lock().len()
    }

    /// Answers the former master's pulls. `own_id` is this replica's `brokerId` in
    /// the routes from that master's time.
    pub fn answer(&self, role: &Role, own_id: i64) {
        let copy = std::mem::take(&mut *self.copy.lock());
        if copy.is_empty() {
            return;
        }
        let now = self.clock.now();
        *self.stay.lock() = Some(Stay {
            connections: self.tested_connections(),
            own_id,
            epoch: role.failover_epoch(),
            until: now + STAY_TIME,
        });
        self.has_stay.store(true, Relaxed);

        let mut answered = 0;
        for copied in copy.values() {
            if let Some(link) = self.link_to_sender_of(copied) {
                link.answer_lost_pull(copied.pull.stamp.request_id, copied.pull.offset, own_id);
                answered += 1;
            }
        }
        tracing::info!(
            answered,
            known = copy.len(),
            "answered the pulls that the former master held"
        );
    }

    fn tested_connections(&self) -> HashSet<ConnectionId> {
        let mut connections = HashSet::default();
        self.members.visit_groups(|_, group| {
            let tested = group.members().filter(|member| is_tested(&member.client));
            connections.extend(tested.map(|member| member.link.connection()));
        });
        connections
    }

    fn link_to_sender_of(&self, copied: &CopiedPull) -> Option<Arc<dyn ClientLink>> {
        let CopiedPull { pull, parked } = copied;
        self.members.with_group(&pull.group, |group| {
            let candidate = group.only_member_named(&pull.process)?;
            let is_sender = is_tested(&candidate.member.client)
                && candidate
                    .versions
                    .contains(&pull.stamp.subscription_version)
                && candidate.joined <= *parked;
            is_sender.then(|| candidate.member.link.clone())
        })?
    }

    /// The id under which this pull's client has to go on reading here, if it has to.
    #[inline]
    pub(super) fn id_to_stay_with(&self, role: &Role, pull: &Pull, now: Instant) -> Option<i64> {
        if !self.has_stay.load(Relaxed) || pull.stamp.is_none() {
            return None;
        }
        let stay = self.stay.lock();
        let stay = stay.as_ref()?;
        let applies = now < stay.until
            && stay.epoch == role.failover_epoch()
            && stay.connections.contains(&pull.connection);
        applies.then_some(stay.own_id)
    }

    /// This connection's client has a new route.
    #[inline]
    pub(super) fn release(&self, connection: ConnectionId) {
        if self.has_stay.load(Relaxed)
            && let Some(stay) = &mut *self.stay.lock()
        {
            stay.connections.remove(&connection);
        }
    }

    /// The master is alive at its old address, so every client may go back to it.
    pub fn release_all(&self) {
        *self.stay.lock() = None;
    }

    pub(crate) fn expire(&self) {
        let now = self.clock.now();
        self.copy
            .lock()
            .retain(|_, copied| now.saturating_duration_since(copied.parked) < PULL_TIMEOUT);
        let mut stay = self.stay.lock();
        stay.take_if(|stay| stay.until <= now);
        self.has_stay.store(stay.is_some(), Relaxed);
    }
}

#[cfg(test)]
mod tests;
