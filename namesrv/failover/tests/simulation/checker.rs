//! The promises of failover, in terms of what clients were told:
//!
//! - An acknowledged message is never lost, and no other is acknowledged at its offset.
//! - A message that consumers were shown is never withdrawn, unless its only copy was lost.
//! - Two consumers never trust the queue lock at once, unless its only copy was lost.
//! - Once the faults are over, all replicas get back in sync and have the same log.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use retrorocket_message::{Epoch, LogOffset};

use crate::disk::Log;
use crate::ids::{ClientId, Message};

/// A consumer trusts a granted lock for this long, counted from when it asked.
const LOCK_TRUST: Duration = Duration::from_secs(4);

/// Counts what happened in one history or more.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) acknowledged: u64,
    pub(crate) elections: u64,
    pub(crate) lossy_elections: u64,
    pub(crate) lock_grants: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.acknowledged += other.acknowledged;
        self.elections += other.elections;
        self.lossy_elections += other.lossy_elections;
        self.lock_grants += other.lock_grants;
    }
}

/// A broken promise.
#[derive(Clone, Copy)]
pub(crate) enum Violation {
    AcknowledgedTwice(LogOffset),
    Withdrawn(LogOffset),
    TwoLockOwners,
    Lost(LogOffset),
    NotInSync,
    LogsDiffer,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AcknowledgedTwice(offset) => {
                write!(out, "offset {offset} was acknowledged twice")
            }
            Self::Withdrawn(offset) => write!(out, "offset {offset} was shown and then withdrawn"),
            Self::TwoLockOwners => write!(out, "the queue has two owners"),
            Self::Lost(offset) => write!(out, "the message at {offset} is lost"),
            Self::NotInSync => write!(out, "the replicas did not all get back in sync"),
            Self::LogsDiffer => write!(out, "the logs differ"),
        }
    }
}

pub(crate) struct Election {
    pub(crate) epoch: Epoch,
    /// The new roster admits that its master may lack messages.
    pub(crate) is_lossy: bool,
    /// No member of the previous in-sync set was clean.
    pub(crate) has_every_member_crashed: bool,
}

/// The state of a history after its last tick.
pub(crate) struct FinalState<'a> {
    pub(crate) logs: Vec<&'a Log>,
    pub(crate) are_all_in_sync: bool,
}

/// The lock as its owner sees it.
#[derive(Clone, Copy)]
struct TrustedLock {
    owner: ClientId,
    until: Instant,
}

#[derive(Default)]
pub(crate) struct Checker {
    acknowledged: BTreeMap<LogOffset, Message>,
    shown: BTreeMap<LogOffset, Message>,
    /// This is the epoch of the last election that may have lost single copies. Replicas in older
    /// epochs may still show those messages.
    lossy_epoch: Epoch,
    lock: Option<TrustedLock>,
    tally: Tally,
    first_violation: Option<Violation>,
}

impl Checker {
    pub(crate) fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn violation(&self) -> Option<Violation> {
        self.first_violation
    }

    fn record_violation(&mut self, violation: Violation) {
        self.first_violation.get_or_insert(violation);
    }

    pub(crate) fn record_acknowledged(&mut self, offset: LogOffset, message: Message) {
        self.tally.acknowledged += 1;
        let earlier = self.acknowledged.insert(offset, message);
        if earlier.is_some() {
            self.record_violation(Violation::AcknowledgedTwice(offset));
        }
    }

    pub(crate) fn record_shown(&mut self, epoch: Epoch, offset: LogOffset, message: Message) {
        if epoch < self.lossy_epoch {
            return;
        }
        let earlier = self.shown.insert(offset, message);
        if earlier.is_some_and(|earlier| earlier != message) {
            self.record_violation(Violation::Withdrawn(offset));
        }
    }

    /// Only a crash of every member excuses a withdrawn message or a forgotten lock.
    pub(crate) fn record_election(&mut self, election: Election) {
        self.tally.elections += 1;
        if election.is_lossy && election.has_every_member_crashed {
            self.tally.lossy_elections += 1;
            self.lossy_epoch = election.epoch;
            self.lock = None;
            self.shown.clear();
        }
    }

    pub(crate) fn record_lock_grant(&mut self, client: ClientId, asked_at: Instant, now: Instant) {
        self.tally.lock_grants += 1;
        let until = asked_at + LOCK_TRUST;
        if until <= now {
            // The grant came so late that the consumer does not use it.
            return;
        }
        let has_other_owner = self
            .lock
            .is_some_and(|lock| lock.owner != client && now < lock.until);
        if has_other_owner {
            self.record_violation(Violation::TwoLockOwners);
        }
        self.lock = Some(TrustedLock {
            owner: client,
            until,
        });
    }

    pub(crate) fn check_final_state(&mut self, state: FinalState<'_>) {
        let first_log = state.logs[0];
        if let Some(offset) = self.first_missing_from(first_log) {
            self.record_violation(Violation::Lost(offset));
        }
        if !state.are_all_in_sync {
            self.record_violation(Violation::NotInSync);
        }
        if state.logs.iter().any(|log| *log != first_log) {
            self.record_violation(Violation::LogsDiffer);
        }
    }

    /// Finds a message that was acknowledged or shown, and that `log` does not have at its offset.
    fn first_missing_from(&self, log: &Log) -> Option<LogOffset> {
        for (&offset, &message) in self.acknowledged.iter().chain(&self.shown) {
            if log.get(offset) != Some(message) {
                return Some(offset);
            }
        }
        None
    }
}
