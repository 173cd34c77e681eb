//! The controller's decisions for one broker name. What it has heard is not replicated: every controller hears all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::{Replica, Report, Roster, StoreId, Wish};

/// A replica that has said nothing for this long is taken for dead. So is one whose connection closed.
const SILENCE: Duration = Duration::from_secs(5);
const MAX_REPLICAS: usize = 16;
/// In place of `master_run`, once the master is known to have ended.
const NO_RUN: u64 = 0;

struct Heard {
    report: Report,
    connection: u64,
    at: Instant,
    is_connected: bool,
}

pub struct Elector {
    heard: BTreeMap<StoreId, Heard>,
    listening_since: Instant,
}

impl Elector {
    pub fn new(now: Instant) -> Self {
        Self {
            heard: BTreeMap::new(),
            listening_since: now,
        }
    }

    /// Connections are numbered in the order in which they opened. What a dead process left in an older one is stale.
    pub fn hear(&mut self, report: Report, connection: u64, now: Instant) {
        if self
            .heard
            .get(&report.store)
            .is_some_and(|heard| heard.connection > connection)
        {
            return;
        }
        if self.heard.len() >= MAX_REPLICAS {
            self.heard
                .retain(|_, heard| heard.is_connected && now - heard.at < SILENCE);
        }
        if self.heard.len() < MAX_REPLICAS || self.heard.contains_key(&report.store) {
            self.heard.insert(
                report.store,
                Heard {
                    report,
                    connection,
                    at: now,
                    is_connected: true,
                },
            );
        }
    }

    pub fn disconnect(&mut self, connection: u64) {
        self.heard
            .values_mut()
            .filter(|heard| heard.connection == connection)
            .for_each(|heard| heard.is_connected = false);
    }

    /// The controller itself was frozen, so the silence until now says nothing.
    pub fn wake_up(&mut self, now: Instant) {
        self.listening_since = now;
    }

    /// The roster that should replace this one.
    pub fn decide(&self, roster: &Roster, now: Instant) -> Option<Roster> {
        let alive = self
            .heard
            .iter()
            .filter(|(_, heard)| heard.is_connected && now - heard.at < SILENCE);
        let case = Case {
            roster,
            heard: &self.heard,
            alive: alive
                .map(|(store, heard)| (*store, &heard.report))
                .collect(),
        };
        let has_listened = now - self.listening_since >= SILENCE;
        let is_master_gone = match case.alive.get(&roster.master) {
            Some(report) => report.run != roster.master_run,
            None => {
                has_listened
                    || roster.master_run == NO_RUN
                    || self
                        .heard
                        .get(&roster.master)
                        .is_some_and(|heard| !heard.is_connected)
            }
        };
        let next = case
            .enrol()
            .or_else(|| case.grant_wish())
            .or_else(|| match roster.epoch {
                0 => case.found(has_listened),
                _ => is_master_gone.then(|| case.replace_master()).flatten(),
            });
        next.map(|next| Roster {
            version: roster.version + 1,
            ..next
        })
    }
}

struct Case<'a> {
    roster: &'a Roster,
    heard: &'a BTreeMap<StoreId, Heard>,
    alive: BTreeMap<StoreId, &'a Report>,
}

fn longest<'a>(reports: impl Iterator<Item = &'a Report>) -> Option<&'a Report> {
    reports.max_by_key(|report| (report.log_epoch, report.log_end))
}

impl Case<'_> {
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

    /// Lists a replica that is new or has moved. It displaces a dead one that was at its address before it.
    fn enrol(&self) -> Option<Roster> {
        self.alive.values().find_map(
            |Report {
                 store,
                 address,
                 stream_address,
                 ..
             }| {
                let known = self.roster.replicas.get(store);
                let heard_at = |store: &StoreId| self.heard.get(store).map(|heard| heard.at);
                let is_displaced = |other: &StoreId, replica: &Replica| {
                    replica.address == *address
                        && !self.alive.contains_key(other)
                        && heard_at(other) < heard_at(store)
                };
                let is_listed = known.is_some_and(|known| {
                    (&known.address, &known.stream_address) == (address, stream_address)
                });
                if is_listed
                    && !self
                        .roster
                        .replicas
                        .iter()
                        .any(|(other, replica)| is_displaced(other, replica))
                {
                    return None;
                }
                let mut next = self.roster.clone();
                let is_crowded = next.replicas.len() >= MAX_REPLICAS;
                next.replicas.retain(|other, replica| {
                    let is_needed = self.alive.contains_key(other)
                        || next.in_sync.contains(other)
                        || next.eligible.contains(other);
                    other != store && !is_displaced(other, replica) && (is_needed || !is_crowded)
                });
                let is_free = |id: &i64| next.replicas.values().all(|replica| replica.id != *id);
                let id = known
                    .map(|known| known.id)
                    .or_else(|| (1..=MAX_REPLICAS as i64).find(is_free))?;
                next.replicas.insert(
                    *store,
                    Replica {
                        id,
                        address: address.clone(),
                        stream_address: stream_address.clone(),
                    },
                );
                Some(next)
            },
        )
    }

    fn grant_wish(&self) -> Option<Roster> {
        let roster = self.roster;
        self.alive.values().find_map(|report| {
            let is_master = (report.store, report.run) == (roster.master, roster.master_run);
            match &report
                .wish
                .as_ref()
                .filter(|(version, _)| *version == roster.version)?
                .1
            {
                Wish::InSync(set)
                    if is_master && set.contains(&report.store) && set.len() <= MAX_REPLICAS =>
                {
                    Some(self.with_in_sync(set.clone()))
                }
                Wish::HandOver(to) if is_master => {
                    Some(self.elect(self.clean_members().find(|it| it.store == *to)?))
                }
                Wish::TakeOver => Some(self.elect(report)),
                _ => None,
            }
        })
    }

    /// The first election. Replicas that have seen others mean that the controller lost its disks: all get a say.
    fn found(&self, has_listened: bool) -> Option<Roster> {
        let has_past = self.alive.values().any(|report| report.log_epoch > 0);
        let candidates = self.alive.values().copied().filter(|report| {
            if has_past {
                has_listened
            } else {
                report.may_found
            }
        });
        longest(candidates).map(|winner| self.elect(winner))
    }

    fn replace_master(&self) -> Option<Roster> {
        let Roster {
            in_sync,
            eligible,
            replicas,
            ..
        } = self.roster;
        if let Some(winner) = longest(self.clean_members()) {
            return Some(self.elect(winner));
        }
        // A member that is only away may return whole, with messages that consumers have seen.
        let is_accounted_for = |store: &StoreId, is_heard: &dyn Fn(&Report) -> bool| {
            self.alive
                .get(store)
                .map_or(!replicas.contains_key(store), |report| is_heard(report))
        };
        if self.roster.master_run != NO_RUN {
            return in_sync
                .iter()
                .all(|store| is_accounted_for(store, &|_| true))
                .then(|| Roster {
                    master_run: NO_RUN,
                    ..self.roster.clone()
                });
        }
        // Logs are compared only by reports that have seen the vacancy, and so were made after the master's end.
        let is_final = |report: &Report| report.roster_version == self.roster.version;
        let has_every_send = eligible
            .iter()
            .all(|store| is_accounted_for(store, &is_final))
            || self
                .alive_among(eligible)
                .any(|it| it.is_clean && is_final(it));
        let winner = longest(
            self.alive_among(in_sync)
                .chain(self.alive_among(eligible))
                .filter(|report| is_final(report)),
        )?;
        (in_sync
            .iter()
            .all(|store| is_accounted_for(store, &is_final))
            && has_every_send)
            .then(|| self.elect(winner))
    }

    fn elect(&self, winner: &Report) -> Roster {
        let members: BTreeSet<StoreId> = self.clean_members().map(|report| report.store).collect();
        let is_whole = members.contains(&winner.store);
        Roster {
            epoch: self
                .alive
                .values()
                .map(|report| report.log_epoch)
                .fold(self.roster.epoch, u64::max)
                .saturating_add(1),
            master: winner.store,
            master_run: winner.run,
            is_lossy: !is_whole && self.roster.epoch > 0,
            ..self.with_in_sync(if is_whole {
                members
            } else {
                [winner.store].into()
            })
        }
    }

    fn with_in_sync(&self, in_sync: BTreeSet<StoreId>) -> Roster {
        let earlier = self.roster.in_sync.union(&self.roster.eligible).copied();
        let is_kept = |store: &StoreId| in_sync.len() < 2 && !in_sync.contains(store);
        Roster {
            eligible: earlier.filter(is_kept).collect(),
            in_sync,
            ..self.roster.clone()
        }
    }
}
