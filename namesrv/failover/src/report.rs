//! What a replica tells every controller, several times a second.
//!
//! Replicas and controllers of different releases read each other's JSON, so its names and shapes
//! stay as they were released, whatever the fields are called here.

use std::collections::BTreeSet;

use retrorocket_message::{Epoch, LogOffset, StoreId};
use serde::{Deserialize, Serialize};

use crate::roster::{Roster, RunId};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub store: StoreId,
    pub run: RunId,
    pub address: String,
    pub stream_address: String,
    /// The replica has not crashed since it last held all that it should.
    pub is_clean: bool,
    /// The replica's file does not call it a slave.
    #[serde(rename = "mayFound")]
    pub may_be_first_master: bool,
    /// The version of the latest roster that the replica has seen.
    pub roster_version: u64,
    /// The last epoch in the replica's log.
    pub log_epoch: Epoch,
    pub log_end: LogOffset,
    #[serde(rename = "wish")]
    pub proposal: Option<Proposal>,
    /// The runs that this store has had lately. The first release does not send them.
    pub earlier_runs: Option<Vec<RunId>>,
    /// The epoch of the latest roster that the replica has seen.
    #[serde(default)]
    pub roster_epoch: Epoch,
    /// While the replica is the master, the in-sync set as it knows it.
    pub leads: Option<BTreeSet<StoreId>>,
    /// While the replica hears nothing from its master, the other replicas that it does reach.
    pub reaches_instead: Option<BTreeSet<StoreId>>,
}

impl Report {
    /// A replica of the first release keeps no record of its runs, so listing one would make it a
    /// copy of itself once it is upgraded.
    pub(crate) fn run_to_list(&self) -> Option<RunId> {
        self.earlier_runs.is_some().then_some(self.run)
    }

    /// Whether the store is not the one that the roster lists under its id, but a restored backup
    /// or a clone. It has missed the run that is listed, and so may lack what that run
    /// acknowledged.
    pub(crate) fn is_from_copy(&self, roster: &Roster) -> bool {
        let listed = roster
            .replicas
            .get(&self.store)
            .and_then(|replica| replica.run);
        match (listed, &self.earlier_runs) {
            (Some(listed), Some(earlier)) => listed != self.run && !earlier.contains(&listed),
            _ => false,
        }
    }
}

/// What a controller's answer has beside the roster. Its fields stand among the roster's, where a
/// replica of the first release ignores them.
#[derive(Serialize, Deserialize)]
pub struct Addendum {
    /// Only the leader advises, since another controller's roster may be old.
    pub advice: Option<Advice>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Advice {
    /// The store is a copy of another, and has to take an id of its own.
    pub is_copy: bool,
    pub vacancy: Option<Vacancy>,
}

/// Why nobody is elected, although the master is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Vacancy {
    /// Only the replicas at these addresses may hold every message.
    WaitsFor(Vec<String>),
    /// Every replica that was in sync has been emptied, restored or forgotten.
    NoMemberLeft,
}

/// A change that a replica asks for. It is granted only over the roster that it was meant for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u64, RosterChange)", into = "(u64, RosterChange)")]
pub struct Proposal {
    pub roster_version: u64,
    pub change: RosterChange,
}

impl From<(u64, RosterChange)> for Proposal {
    fn from((roster_version, change): (u64, RosterChange)) -> Self {
        Self {
            roster_version,
            change,
        }
    }
}

impl From<Proposal> for (u64, RosterChange) {
    fn from(proposal: Proposal) -> Self {
        (proposal.roster_version, proposal.change)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RosterChange {
    /// The master asks for this in-sync set.
    InSync(BTreeSet<StoreId>),
    /// The master asks that this member take its place.
    HandOver(StoreId),
    /// An operator wants the reporting replica as master, and accepts the loss of whatever it
    /// lacks.
    TakeOver,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_keeps_its_released_form() {
        let released = concat!(
            r#"{"store":5,"run":7,"address":"a:1","streamAddress":"a:2","isClean":true,"#,
            r#""mayFound":true,"rosterVersion":3,"logEpoch":2,"logEnd":90,"#,
            r#""wish":[3,{"inSync":[5,6]}]}"#
        );
        let report: Report = serde_json::from_str(released).unwrap();
        // The first release ignores the fields that have been added after its own.
        let released_fields = released.strip_suffix('}').unwrap();
        let written = serde_json::to_string(&report).unwrap();
        assert_eq!(written[..released_fields.len()], *released_fields);
    }
}
