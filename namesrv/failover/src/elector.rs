//! The controller's decisions for one broker name. Reports are not replicated, since every
//! controller receives them all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use retrorocket_message::{Epoch, StoreId};

use crate::report::{Report, RosterChange};
use crate::roster::{Replica, Roster};

/// A replica that has not reported for this long is taken for dead, and so is one whose connection
/// has closed.
const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLICAS: usize = 16;

/// A replica's latest report.
struct Received {
    report: Report,
    connection: u64,
    at: Instant,
    is_connected: bool,
}

impl Received {
    fn is_alive(&self, now: Instant) -> bool {
        self.is_connected && now - self.at < REPORT_TIMEOUT
    }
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
    /// the replica's latest was left there by a dead process, and is ignored.
    pub fn receive(&mut self, report: Report, connection: u64, now: Instant) {
        let known = self.received.get(&report.store);
        if known.is_some_and(|known| known.connection > connection) {
            return;
        }
        if self.received.len() >= MAX_REPLICAS {
            self.received.retain(|_, received| received.is_alive(now));
        }
        if self.received.len() < MAX_REPLICAS || self.received.contains_key(&report.store) {
            self.received.insert(
                report.store,
                Received {
                    report,
                    connection,
                    at: now,
                    is_connected: true,
                },
            );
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

    /// The roster that should replace this one.
    pub fn decide(&self, roster: &Roster, now: Instant) -> Option<Roster> {
        let alive = self
            .received
            .iter()
            .filter(|(_, received)| received.is_alive(now));
        let situation = Situation {
            roster,
            received: &self.received,
            alive: alive
                .map(|(store, received)| (*store, &received.report))
                .collect(),
            has_listened_long_enough: now - self.listening_since >= REPORT_TIMEOUT,
        };
        let next = situation
            .list_replica()
            .or_else(|| situation.grant_proposal())
            .or_else(|| situation.fill_vacancy())?;
        Some(Roster {
            version: roster.version + 1,
            ..next
        })
    }
}

/// What one decision is based on.
struct Situation<'a> {
    roster: &'a Roster,
    received: &'a BTreeMap<StoreId, Received>,
    alive: BTreeMap<StoreId, &'a Report>,
    /// The controller has listened for so long that any living replica would have reported.
    has_listened_long_enough: bool,
}

/// The replica whose log has the latest epoch, and the most of it.
fn longest_log<'a>(reports: impl Iterator<Item = &'a Report>) -> Option<&'a Report> {
    reports.max_by_key(|report| (report.log_epoch, report.log_end))
}

impl Situation<'_> {
    fn alive_among<'b>(
        &'b self,
        stores: &'b BTreeSet<StoreId>,
    ) -> impl Iterator<Item = &'b Report> {
        stores
            .iter()
            .filter_map(|store| self.alive.get(store).copied())
    }

    fn clean_members(&self) -> impl Iterator<Item = &Report> {
        self.alive_among(&self.roster.in_sync)
            .filter(|report| report.is_clean)
    }

    /// Lists the first replica that is new or has moved.
    fn list_replica(&self) -> Option<Roster> {
        self.alive
            .values()
            .find_map(|report| self.with_listed(report))
    }

    /// A replica displaces a dead one that was at its address before it.
    fn displaces(&self, report: &Report, other: StoreId, listed: &Replica) -> bool {
        let reported_at = |store: StoreId| self.received.get(&store).map(|received| received.at);
        listed.address == report.address
            && !self.alive.contains_key(&other)
            && reported_at(other) < reported_at(report.store)
    }

    /// Returns none if the roster already lists this replica as it should, or has no room for it.
    fn with_listed(&self, report: &Report) -> Option<Roster> {
        let Roster {
            replicas,
            in_sync,
            eligible,
            ..
        } = self.roster;
        let known = replicas.get(&report.store);
        let is_listed = known.is_some_and(|known| {
            known.address == report.address && known.stream_address == report.stream_address
        });
        if is_listed
            && !replicas
                .iter()
                .any(|(other, listed)| self.displaces(report, *other, listed))
        {
            return None;
        }

        let is_full = replicas.len() >= MAX_REPLICAS;
        let mut next = self.roster.clone();
        next.replicas.retain(|other, listed| {
            let is_needed = self.alive.contains_key(other)
                || in_sync.contains(other)
                || eligible.contains(other);
            *other != report.store
                && !self.displaces(report, *other, listed)
                && (is_needed || !is_full)
        });
        let is_free = |id: &i64| next.replicas.values().all(|replica| replica.id != *id);
        let id = match known {
            Some(known) => known.id,
            None => (1..=MAX_REPLICAS as i64).find(is_free)?,
        };
        let replica = Replica {
            id,
            address: report.address.clone(),
            stream_address: report.stream_address.clone(),
        };
        next.replicas.insert(report.store, replica);
        Some(next)
    }

    fn grant_proposal(&self) -> Option<Roster> {
        self.alive
            .values()
            .find_map(|report| self.with_proposal_of(report))
    }

    fn with_proposal_of(&self, report: &Report) -> Option<Roster> {
        let proposal = report.proposal.as_ref()?;
        if proposal.roster_version != self.roster.version {
            return None;
        }
        let is_master =
            report.store == self.roster.master && Some(report.run) == self.roster.master_run;
        match &proposal.change {
            RosterChange::InSync(set)
                if is_master && set.contains(&report.store) && set.len() <= MAX_REPLICAS =>
            {
                Some(self.with_in_sync(set.clone()))
            }
            RosterChange::HandOver(to) if is_master => {
                let successor = self.clean_members().find(|member| member.store == *to)?;
                Some(self.elect(successor))
            }
            RosterChange::TakeOver => Some(self.elect(report)),
            _ => None,
        }
    }

    fn fill_vacancy(&self) -> Option<Roster> {
        if !self.roster.has_had_election() {
            return self.elect_first_master();
        }
        if !self.is_master_gone() {
            return None;
        }
        match longest_log(self.clean_members()) {
            Some(winner) => Some(self.elect(winner)),
            None => self.elect_without_clean_member(),
        }
    }

    fn is_master_gone(&self) -> bool {
        if let Some(report) = self.alive.get(&self.roster.master) {
            return Some(report.run) != self.roster.master_run;
        }
        let has_disconnected = self
            .received
            .get(&self.roster.master)
            .is_some_and(|received| !received.is_connected);
        self.has_listened_long_enough || self.roster.master_run.is_none() || has_disconnected
    }

    fn elect_first_master(&self) -> Option<Roster> {
        // A log that has epochs means that the controllers lost their disks. Any replica may then
        // have the longest log, so all of them get time to report.
        let has_past = self
            .alive
            .values()
            .any(|report| report.log_epoch != Epoch::ZERO);
        let is_candidate = |report: &&Report| {
            if has_past {
                self.has_listened_long_enough
            } else {
                report.may_be_first_master
            }
        };
        let winner = longest_log(self.alive.values().copied().filter(is_candidate))?;
        Some(self.elect(winner))
    }

    /// Every member that is alive has crashed, so the longest log wins. A member that is only away
    /// may return whole, with messages that consumers have seen, so it is waited for.
    fn elect_without_clean_member(&self) -> Option<Roster> {
        let Roster {
            in_sync, eligible, ..
        } = self.roster;
        // First a roster says that the master has ended. Logs are compared only by reports that
        // have seen that roster, and so were made after the last append.
        if self.roster.master_run.is_some() {
            let vacant = Roster {
                master_run: None,
                ..self.roster.clone()
            };
            return self.are_accounted_for(in_sync, |_| true).then_some(vacant);
        }
        let is_final = |report: &Report| report.roster_version == self.roster.version;
        let has_every_send = self.are_accounted_for(eligible, is_final)
            || self
                .alive_among(eligible)
                .any(|report| report.is_clean && is_final(report));
        if !has_every_send || !self.are_accounted_for(in_sync, is_final) {
            return None;
        }
        let candidates = self.alive_among(in_sync).chain(self.alive_among(eligible));
        let winner = longest_log(candidates.filter(|report| is_final(report)))?;
        Some(self.elect(winner))
    }

    /// Whether each of `stores` has either sent a report that `counts`, or been replaced for good.
    fn are_accounted_for(
        &self,
        stores: &BTreeSet<StoreId>,
        counts: impl Fn(&Report) -> bool,
    ) -> bool {
        stores.iter().all(|store| match self.alive.get(store) {
            Some(report) => counts(report),
            None => !self.roster.replicas.contains_key(store),
        })
    }

    fn elect(&self, winner: &Report) -> Roster {
        let clean_members: BTreeSet<StoreId> =
            self.clean_members().map(|report| report.store).collect();
        let has_everything = clean_members.contains(&winner.store);
        let in_sync = if has_everything {
            clean_members
        } else {
            [winner.store].into()
        };
        let log_epochs = self.alive.values().map(|report| report.log_epoch);
        Roster {
            epoch: log_epochs.fold(self.roster.epoch, Epoch::max).next(),
            master: winner.store,
            master_run: Some(winner.run),
            is_lossy: !has_everything && self.roster.has_had_election(),
            ..self.with_in_sync(in_sync)
        }
    }

    fn with_in_sync(&self, in_sync: BTreeSet<StoreId>) -> Roster {
        let mut eligible = BTreeSet::new();
        if in_sync.len() < 2 {
            let earlier = self.roster.in_sync.union(&self.roster.eligible);
            eligible.extend(earlier.filter(|store| !in_sync.contains(store)));
        }
        Roster {
            eligible,
            in_sync,
            ..self.roster.clone()
        }
    }
}
