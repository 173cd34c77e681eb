//! A controller's view of one broker name: the replicas' latest reports. Reports are not
//! replicated, since every controller receives them all.

use std::collections::BTreeMap;
use std::time::Instant;

use retrorocket_message::StoreId;

use crate::report::{Advice, Report};
use crate::roster::Roster;
use crate::situation::{MAX_REPLICAS, Received, Situation};

/// Why a replica or a broker name was not forgotten.
#[derive(Debug, thiserror::Error)]
pub enum ForgetError {
    #[error("the controllers know no replica at {0}")]
    UnknownReplica(String),
    #[error("the replica at {0} is running; stop it first")]
    Running(String),
    #[error(
        "the replica at {0} may hold messages that no other has. Start it, or accept their loss \
         with --force"
    )]
    MayHoldMessages(String),
}

pub struct Elector {
    received: BTreeMap<StoreId, Received>,
    listening_since: Instant,
}

impl Elector {
    pub fn new(now: Instant) -> Self {
        Self {
            received: BTreeMap::new(),
            listening_since: now,
        }
    }

    /// Connections are numbered in the order in which they opened. A report from an older one than
    /// the replica's latest was left there by a dead process, and is ignored. So is a copy's.
    pub fn receive(&mut self, report: Report, connection: u64, roster: &Roster, now: Instant) {
        if report.is_from_copy(roster)
            || self
                .rival_of(&report, roster)
                .is_some_and(|rival| rival.is_alive(now))
        {
            return;
        }
        let known = self
            .received
            .get(&report.store)
            .filter(|known| !known.report.is_from_copy(roster));
        if known.is_some_and(|known| known.connection > connection) {
            return;
        }
        let same_proposal = known.filter(|known| known.report.proposal == report.proposal);
        let proposed_at = same_proposal.map_or(now, |known| known.proposed_at);
        if self.received.len() >= MAX_REPLICAS {
            self.received.retain(|_, received| received.is_alive(now));
        }
        if self.received.len() < MAX_REPLICAS || self.received.contains_key(&report.store) {
            let received = Received {
                report,
                connection,
                at: now,
                proposed_at,
                is_connected: true,
            };
            self.received.insert(received.report.store, received);
        }
    }

    /// The listed run of this report's store, if that is another process. At the same address it
    /// would have had to end first.
    fn rival_of(&self, report: &Report, roster: &Roster) -> Option<&Received> {
        self.received.get(&report.store).filter(|known| {
            known.report.run != report.run
                && known.report.address != report.address
                && roster.lists(report.store, known.report.run)
        })
    }

    /// What to tell the replica whose `report` arrived at `reported_at`.
    pub fn advise(
        &self,
        report: &Report,
        reported_at: Instant,
        roster: &Roster,
        now: Instant,
    ) -> Advice {
        // A store that has moved is no clone. Only a clone's rival goes on reporting.
        let is_clone = self
            .rival_of(report, roster)
            .is_some_and(|rival| rival.at > reported_at);
        Advice {
            is_copy: is_clone || report.is_from_copy(roster),
            vacancy: self.situation(roster, now).vacancy(),
        }
    }

    pub fn disconnect(&mut self, connection: u64) {
        for received in self.received.values_mut() {
            if received.connection == connection {
                received.is_connected = false;
            }
        }
    }

    /// The controller itself was frozen, so the replicas' silence until now says nothing.
    pub fn resume_after_freeze(&mut self, now: Instant) {
        self.listening_since = now;
    }

    fn situation<'a>(&'a self, roster: &'a Roster, now: Instant) -> Situation<'a> {
        Situation::new(roster, &self.received, self.listening_since, now)
    }

    /// The roster that should replace this one.
    pub fn decide(&self, roster: &Roster, now: Instant) -> Option<Roster> {
        Some(Roster {
            version: roster.version + 1,
            ..self.situation(roster, now).decide()?
        })
    }

    /// The client addresses of the replicas that are reporting.
    pub fn living_replicas(&self, now: Instant) -> impl Iterator<Item = &str> {
        let alive = self
            .received
            .values()
            .filter(move |received| received.is_alive(now));
        alive.map(|received| received.report.address.as_str())
    }

    /// The roster without the replica at `address`. No election waits for that replica any more.
    pub fn without_replica(
        &self,
        roster: &Roster,
        address: &str,
        accepts_loss: bool,
        now: Instant,
    ) -> Result<Roster, ForgetError> {
        let listed = roster
            .replicas
            .iter()
            .find(|(_, replica)| replica.address == address);
        let (store, _) = listed.ok_or_else(|| ForgetError::UnknownReplica(address.into()))?;
        if self.living_replicas(now).any(|living| living == address) {
            return Err(ForgetError::Running(address.into()));
        }
        let is_candidate = roster.in_sync.contains(store) || roster.eligible.contains(store);
        if is_candidate && !accepts_loss && self.situation(roster, now).master().is_none() {
            return Err(ForgetError::MayHoldMessages(address.into()));
        }
        let mut next = roster.clone();
        next.version += 1;
        next.replicas.remove(store);
        Ok(next)
    }
}
