//! What a replica tells every controller, several times a second.
//!
//! Replicas and controllers of different releases read each other's JSON, so its names and shapes
//! stay as they were released, whatever the fields are called here.

use std::collections::BTreeSet;

use retrorocket_message::{Epoch, LogOffset, StoreId};
use serde::{Deserialize, Serialize};

use crate::roster::RunId;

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
        assert_eq!(serde_json::to_string(&report).unwrap(), released);
    }
}
