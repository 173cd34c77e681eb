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
    /// The name is dropped, so only the roster's version counts.
    #[serde(default)]
    pub(crate) forgets: bool,
}

impl fmt::Display for Replacement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "version {} of {}", self.roster.version, self.name)
    }
}

// An entry is answered with whether it applied.
openraft::declare_raft_types!(pub(crate) Types: D = Replacement, R = bool);

/// By broker name.
pub(crate) type RosterTable = BTreeMap<String, Roster>;
