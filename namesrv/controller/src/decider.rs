//! Keeping the replicas' reports, and having Raft commit what the electors make of them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use openraft::ReadPolicy;
use parking_lot::Mutex;
use retrorocket_failover::{Elector, Report};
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
        if electors.len() >= MAX_NAMES && !electors.contains_key(name) {
            return Err(TooManyNames);
        }
        let now = Instant::now();
        let elector = electors
            .entry(name.into())
            .or_insert_with(|| Elector::new(now));
        elector.receive(report, connection, now);
        Ok(())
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
        let mut last_tick = Instant::now();
        loop {
            _ = timeout(TICK, self.hurry.notified()).await;
            let now = Instant::now();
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
