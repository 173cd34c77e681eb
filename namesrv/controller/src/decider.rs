//! Keeping the replicas' reports, and having Raft commit what the electors make of them.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use openraft::ReadPolicy;
use parking_lot::Mutex;
use retrorocket_failover::{Advice, Elector, ForgetError, Report, Roster};
use retrorocket_service::clock::monotonic_now;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::rosters::{Raft, Rosters};
use crate::types::Replacement;

const TICK: Duration = Duration::from_millis(200);
/// A longer gap between ticks means that this process was frozen.
const FROZEN_AFTER: Duration = Duration::from_secs(2);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_NAMES: usize = 1024;

#[derive(Debug, thiserror::Error)]
#[error("the limit is {MAX_NAMES} broker names")]
pub(crate) struct TooManyNames;

pub(crate) struct Decider {
    raft: Raft,
    rosters: Rosters,
    /// By broker name.
    electors: Mutex<BTreeMap<String, Elector>>,
    hurry: Notify,
}

impl Decider {
    pub(crate) fn new(raft: Raft, rosters: Rosters) -> Self {
        Self {
            raft,
            rosters,
            electors: Mutex::default(),
            hurry: Notify::new(),
        }
    }

    pub(crate) fn receive(
        &self,
        name: &str,
        report: Report,
        connection: u64,
    ) -> Result<(), TooManyNames> {
        let mut electors = self.electors.lock();
        let now = monotonic_now();
        if electors.len() >= MAX_NAMES && !electors.contains_key(name) {
            // A name that was forgotten has no roster any more.
            electors.retain(|name, elector| {
                self.rosters.get(name).version > 0 || elector.living_replicas(now).next().is_some()
            });
            if electors.len() >= MAX_NAMES {
                return Err(TooManyNames);
            }
        }
        let elector = electors
            .entry(name.into())
            .or_insert_with(|| Elector::new(now));
        elector.receive(report, connection, &self.rosters.get(name), now);
        Ok(())
    }

    /// Returns none unless this controller is the leader.
    pub(crate) fn advise(
        &self,
        name: &str,
        report: &Report,
        reported_at: Instant,
        roster: &Roster,
    ) -> Option<Advice> {
        let electors = self.electors.lock();
        let elector = electors.get(name).filter(|_| self.raft.is_leader())?;
        Some(elector.advise(report, reported_at, roster, monotonic_now()))
    }

    /// The client addresses of the replicas that report here, of all broker names.
    pub(crate) fn living_replicas(&self) -> BTreeSet<String> {
        let electors = self.electors.lock();
        let living = electors
            .values()
            .flat_map(|elector| elector.living_replicas(monotonic_now()));
        living.map(String::from).collect()
    }

    pub(crate) fn without_replica(
        &self,
        name: &str,
        address: &str,
        accepts_loss: bool,
    ) -> Result<Replacement, ForgetError> {
        let now = monotonic_now();
        let electors = self.electors.lock();
        let unheard = Elector::new(now);
        let elector = electors.get(name).unwrap_or(&unheard);
        Ok(Replacement {
            name: name.into(),
            roster: elector.without_replica(&self.rosters.get(name), address, accepts_loss, now)?,
            forgets: false,
        })
    }

    /// Returns none if the name is unknown.
    pub(crate) fn without_broker(&self, name: &str) -> Result<Option<Replacement>, ForgetError> {
        if let Some(elector) = self.electors.lock().get(name)
            && let Some(address) = elector.living_replicas(monotonic_now()).next()
        {
            return Err(ForgetError::Running(address.into()));
        }
        let version = self.rosters.get(name).version;
        let replacement = Replacement {
            name: name.into(),
            roster: Roster {
                version: version + 1,
                ..Roster::default()
            },
            forgets: true,
        };
        Ok((version > 0).then_some(replacement))
    }

    pub(crate) fn disconnect(&self, connection: u64) {
        for elector in self.electors.lock().values_mut() {
            elector.disconnect(connection);
        }
        self.hurry();
    }

    /// Has the next decision made now, and not at the next tick.
    pub(crate) fn hurry(&self) {
        self.hurry.notify_one();
    }

    pub(crate) async fn decide_for_ever(&self) -> Infallible {
        let mut last_tick = monotonic_now();
        loop {
            _ = timeout(TICK, self.hurry.notified()).await;
            let now = monotonic_now();
            if now - last_tick > FROZEN_AFTER {
                for elector in self.electors.lock().values_mut() {
                    elector.resume_after_freeze(now);
                }
            }
            last_tick = now;
            if !self.raft.is_leader() {
                continue;
            }
            let replacements = self.decide(now);
            if !replacements.is_empty()
                && timeout(COMMIT_TIMEOUT, self.commit(replacements)).await == Ok(true)
            {
                // One change often allows the next.
                self.hurry();
            }
        }
    }

    fn decide(&self, now: Instant) -> Vec<Replacement> {
        let mut replacements = Vec::new();
        for (name, elector) in self.electors.lock().iter() {
            if let Some(roster) = elector.decide(&self.rosters.get(name), now) {
                replacements.push(Replacement {
                    name: name.clone(),
                    roster,
                    forgets: false,
                });
            }
        }
        replacements
    }

    /// Returns whether all were committed. What was not is decided anew at the next tick.
    async fn commit(&self, replacements: Vec<Replacement>) -> bool {
        // A leader that has lost its quorum must not pile up decisions, which would be committed
        // long after they were right.
        if self
            .raft
            .ensure_linearizable(ReadPolicy::ReadIndex)
            .await
            .is_err()
        {
            return false;
        }
        for replacement in replacements {
            if self.raft.client_write(replacement).await.is_err() {
                return false;
            }
        }
        true
    }
}
