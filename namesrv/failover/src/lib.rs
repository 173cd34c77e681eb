//! The decisions of automatic failover. Nothing here does I/O or reads a clock, so a simulation can drive it all.
//!
//! The invariant: every clean member of the in-sync set holds every message that was acknowledged or shown.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod elector;
mod history;
mod leadership;

use std::collections::{BTreeMap, BTreeSet};

pub use elector::Elector;
pub use history::History;
pub use leadership::{Leadership, Link, Position, Verdict};
use serde::{Deserialize, Serialize};

/// Random, and kept in the store, so an emptied store is a stranger.
pub type StoreId = u64;

/// What the controller holds for one broker name. It is replaced whole, by compare-and-set on `version`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roster {
    pub version: u64,
    /// Rises with each election. 0 until the first.
    pub epoch: u64,
    pub master: StoreId,
    /// The process that was elected. A later one on the same store may have lost messages.
    pub master_run: u64,
    /// This epoch's master may lack messages that had only one copy.
    pub is_lossy: bool,
    pub in_sync: BTreeSet<StoreId>,
    /// Those whose removal left fewer than two. No `SEND_OK` has been given without them.
    pub eligible: BTreeSet<StoreId>,
    /// A member that is not listed here has been replaced at its address.
    pub replicas: BTreeMap<StoreId, Replica>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    /// Its `brokerId` while it is not the master.
    pub id: i64,
    pub address: String,
    pub stream_address: String,
}

/// What a replica tells every controller, several times a second.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub store: StoreId,
    pub run: u64,
    pub address: String,
    pub stream_address: String,
    /// It has not crashed since it last held all that it should.
    pub is_clean: bool,
    /// Its file does not call it a slave, so it may be the first master.
    pub may_found: bool,
    pub roster_version: u64,
    pub log_epoch: u64,
    pub log_end: u64,
    /// With the version of the roster that it is meant for.
    pub wish: Option<(u64, Wish)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Wish {
    InSync(BTreeSet<StoreId>),
    HandOver(StoreId),
    /// An operator accepts the loss of whatever this replica lacks.
    TakeOver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Lead,
    Follow(StoreId),
    Wait,
}

impl Roster {
    /// The epoch counts first, since a controller that lost its disks starts versions anew.
    pub fn supersedes(&self, known: &Self) -> bool {
        (self.epoch, self.version) > (known.epoch, known.version)
    }

    /// A replica never goes back to an epoch before its log's.
    pub fn duty(&self, store: StoreId, run: u64, history: &History) -> Duty {
        match () {
            () if self.epoch == 0 || self.epoch < history.epoch() => Duty::Wait,
            () if self.master != store => Duty::Follow(self.master),
            () if self.master_run == run => Duty::Lead,
            () => Duty::Wait,
        }
    }
}
