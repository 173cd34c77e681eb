//! What Raft's log holds.

use std::collections::BTreeMap;
use std::fmt;

use retrorocket_failover::Roster;
use serde::{Deserialize, Serialize};

/// A broker name's next roster. It applies only over the version before its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Replacement {
    pub(crate) name: String,
    pub(crate) roster: Roster,
}

impl fmt::Display for Replacement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "version {} of {}", self.roster.version, self.name)
    }
}

openraft::declare_raft_types!(pub(crate) Types: D = Replacement, R = ());

/// By broker name.
pub(crate) type RosterTable = BTreeMap<String, Roster>;

/// A controller's id in Raft follows from its name in `controllerDLegerPeers`.
pub(crate) fn node_id(name: &str) -> u64 {
    crc32fast::hash(name.as_bytes()).into()
}
