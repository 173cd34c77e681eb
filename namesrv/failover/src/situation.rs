//! The rules by which one roster follows from another and from the replicas' reports.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use retrorocket_message::{Epoch, LogOffset, StoreId};

use crate::report::{Report, RosterChange, Vacancy};
use crate::roster::{Replica, Roster};

/// A replica that has not reported for this long is taken for dead, and so is one whose connection
/// has closed.
pub(crate) const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const MAX_REPLICAS: usize = 16;
const MAX_EPOCH_STARTS: usize = 16;
/// A replica reports twice a second, so one that has been heard this lately is not frozen.
const HEARD_LATELY: Duration = Duration::from_millis(1500);
/// Followers need this long to find out that it is their master that is cut off, and not they.
const TIME_TO_OBJECT: Duration = Duration::from_secs(4);

/// A replica's latest report.
pub(crate) struct Received {
    pub(crate) report: Report,
    pub(crate) connection: u64,
    pub(crate) at: Instant,
    /// Since when the reports have had this proposal.
    pub(crate) proposed_at: Instant,
    pub(crate) is_connected: bool,
}

impl Received {
    pub(crate) fn is_alive(&self, now: Instant) -> bool {
        self.is_connected && now - self.at < REPORT_TIMEOUT
    }
}

/// What one decision is based on.
pub(crate) struct Situation<'a> {
    roster: &'a Roster,
    received: &'a BTreeMap<StoreId, Received>,
    alive: BTreeMap<StoreId, &'a Report>,
    /// The controller has listened for so long that any living replica would have reported.
    has_listened_long_enough: bool,
    now: Instant,
}

/// The replica whose log has the latest epoch, and the most of it. A master has more than its
/// followers, even if its report is older than theirs.
fn longest_log<'a>(reports: impl Iterator<Item = &'a Report>) -> Option<&'a Report> {
    reports.max_by_key(|report| (report.log_epoch, report.leads.is_some(), report.log_end))
}

impl<'a> Situation<'a> {
    pub(crate) fn new(
        roster: &'a Roster,
        received: &'a BTreeMap<StoreId, Received>,
        listening_since: Instant,
        now: Instant,
    ) -> Self {
        let alive = received
            .values()
            .filter(|received| received.is_alive(now) && !received.report.is_from_copy(roster));
        Self {
            roster,
            received,
            alive: alive
                .map(|received| (received.report.store, &received.report))
                .collect(),
            has_listened_long_enough: now - listening_since >= REPORT_TIMEOUT,
            now,
        }
    }

    /// The next roster, apart from its version.
    pub(crate) fn decide(&self) -> Option<Roster> {
        if self.survivors().next().is_some() {
            return self.elect_survivor();
        }
        self.catch_up_with_replicas()
            .or_else(|| self.list_replica())
            .or_else(|| self.replace_cut_off_master())
            .or_else(|| self.grant_proposal())
            .or_else(|| self.fill_vacancy())
    }

    pub(crate) fn vacancy(&self) -> Option<Vacancy> {
        // Until every living replica can have reported, advice to accept a loss would be rash.
        if !self.has_listened_long_enough {
            return None;
        }
        if !self.roster.has_had_election() || !self.is_master_gone() || self.decide().is_some() {
            return None;
        }
        let candidates: BTreeSet<StoreId> = self
            .roster
            .in_sync
            .union(&self.roster.eligible)
            .copied()
            .collect();
        let absent = candidates
            .iter()
            .filter(|store| !self.alive.contains_key(store));
        let addresses: Vec<String> = absent
            .filter_map(|store| self.roster.address_of(*store))
            .map(String::from)
            .collect();
        if !addresses.is_empty() {
            return Some(Vacancy::WaitsFor(addresses));
        }
        self.alive_among(&candidates)
            .next()
            .is_none()
            .then_some(Vacancy::NoMemberLeft)
    }

    /// The master's report, if the run that was elected is alive.
    pub(crate) fn master(&self) -> Option<&Report> {
        let report = self.alive.get(&self.roster.master)?;
        (Some(report.run) == self.roster.master_run).then_some(report)
    }

    /// The replicas that have outlived both the controllers' disks and the first master's.
    ///
    /// An empty replica that reports first to empty controllers passes for a new cluster's master.
    /// As long as that has been alone it has confirmed nothing, so it must not cut what others hold.
    fn survivors(&self) -> impl Iterator<Item = &Report> {
        let roster = self.roster;
        let began_empty = roster.epoch_starts.get(&Epoch::ZERO.next()) == Some(&LogOffset::ZERO);
        let has_been_alone = roster.in_sync.len() < 2 && roster.eligible.is_empty();
        let masters_runs = self
            .alive
            .get(&roster.master)
            .and_then(|master| master.earlier_runs.as_ref());
        let is_copy_of_master = move |report: &Report| {
            let runs = report.earlier_runs.iter().flatten();
            masters_runs.is_none_or(|masters| runs.clone().any(|run| masters.contains(run)))
        };
        self.alive.values().copied().filter(move |report| {
            began_empty
                && has_been_alone
                && report.log_epoch != Epoch::ZERO
                && !roster.replicas.contains_key(&report.store)
                && !is_copy_of_master(report)
        })
    }

    /// All survivors get time to report, since any of them may have the longest log.
    fn elect_survivor(&self) -> Option<Roster> {
        let has_waited =
            |report: &Report| self.now - self.received[&report.store].proposed_at >= REPORT_TIMEOUT;
        if !self.survivors().any(has_waited) {
            return None;
        }
        let winner = longest_log(self.survivors())?;
        Some(Roster {
            replicas: self.with_listed(winner)?.replicas,
            ..self.elect(winner)
        })
    }

    /// A replica that knows a later roster shows that the controllers have lost theirs. Nothing
    /// that this one says about who is in sync can be trusted then.
    fn catch_up_with_replicas(&self) -> Option<Roster> {
        let own = (self.roster.epoch, self.roster.version);
        let knows_more = |report: &&Report| {
            report.log_epoch > self.roster.epoch
                || (report.roster_epoch, report.roster_version) > own
        };
        if !self.roster.has_had_election() || !self.alive.values().any(knows_more) {
            return None;
        }
        // A master that this roster has led to may have taken messages since, so it stays.
        let serving = self
            .master()
            .filter(|master| master.leads.is_some() && master.roster_epoch == self.roster.epoch);
        Some(match serving {
            Some(master) => Roster {
                is_lossy: true,
                ..self.elect(master)
            },
            None => Roster::default(),
        })
    }

    /// The replicas that are alive, apart from the master.
    fn followers(&self) -> impl Iterator<Item = &Report> {
        self.alive
            .values()
            .copied()
            .filter(|report| report.store != self.roster.master)
    }

    /// A master that no replica reaches can confirm nothing, whereas two that reach each other can.
    fn replace_cut_off_master(&self) -> Option<Roster> {
        let master = self.master()?;
        let is_cut_off = |report: &Report| {
            report.roster_epoch == self.roster.epoch && report.reaches_instead.is_some()
        };
        if self.now - self.received[&master.store].at > HEARD_LATELY
            || !self.followers().all(is_cut_off)
        {
            return None;
        }
        let is_reached = |store: StoreId| {
            self.followers()
                .flat_map(|other| &other.reaches_instead)
                .any(|reached| reached.contains(&store))
        };
        let Roster {
            in_sync, eligible, ..
        } = self.roster;
        let candidates = self.alive_among(in_sync).chain(self.alive_among(eligible));
        let winner =
            longest_log(candidates.filter(|report| report.is_clean && is_reached(report.store)))?;
        let elected = self.elect(winner);
        let mut in_sync = elected.in_sync;
        in_sync.remove(&master.store);
        let Roster {
            in_sync, eligible, ..
        } = self.with_in_sync(in_sync);
        Some(Roster {
            in_sync,
            eligible,
            ..elected
        })
    }

    /// A master that is left alone takes messages that nobody else has. So that has to wait while
    /// the followers may yet turn out to be able to do without it.
    fn must_wait_to_be_alone(&self, master: &Report) -> bool {
        let has_other_member = self
            .clean_members()
            .any(|member| member.store != master.store);
        has_other_member
            && self.followers().count() >= 2
            && self.now - self.received[&master.store].proposed_at < TIME_TO_OBJECT
    }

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

    /// Lists the first replica that is new, has moved or has restarted.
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
            known.address == report.address
                && known.stream_address == report.stream_address
                && known.run == report.run_to_list()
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
            run: report.run_to_list(),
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
                let must_wait = set.len() < 2 && self.must_wait_to_be_alone(report);
                (!must_wait).then(|| self.with_in_sync(set.clone()))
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
        // Any later master would have come from the set, and would have a later epoch in its log.
        let is_whole_set_here = winner.leads.as_ref().is_some_and(|set| {
            set.iter().all(|store| {
                self.alive
                    .get(store)
                    .is_some_and(|member| member.roster_epoch <= winner.log_epoch)
            })
        });
        Some(Roster {
            is_lossy: has_past && !is_whole_set_here,
            ..self.elect(winner)
        })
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
        // Among equal logs the last master's wins, since it may have changed tables while alone.
        let rank = |report: &&Report| {
            (
                report.log_epoch,
                report.log_end,
                report.store == self.roster.master,
            )
        };
        let winner = candidates
            .filter(|report| is_final(report))
            .max_by_key(rank)?;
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
        let known_epochs = self
            .alive
            .values()
            .map(|report| report.log_epoch.max(report.roster_epoch));
        let epoch = known_epochs.fold(self.roster.epoch, Epoch::max).next();
        let mut epoch_starts = self.roster.epoch_starts.clone();
        epoch_starts.insert(epoch, winner.log_end);
        if epoch_starts.len() > MAX_EPOCH_STARTS {
            epoch_starts.pop_first();
        }
        Roster {
            epoch,
            epoch_starts,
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
