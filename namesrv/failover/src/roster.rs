//! What the controllers have agreed on for one broker name.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU64;

use retrorocket_message::{Epoch, LogOffset, StoreId};
use serde::{Deserialize, Serialize};

use crate::history::History;

/// Identifies one run of a broker's process. A later run on the same store may have lost messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RunId(pub NonZeroU64);

/// A roster is replaced whole, by compare-and-set on `version`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roster {
    pub version: u64,
    /// The epoch is zero until the first election, and `master` means nothing until then.
    pub epoch: Epoch,
    pub master: StoreId,
    /// The run that was elected, or none once it is known to have ended.
    #[serde(with = "zero_for_none")]
    pub master_run: Option<RunId>,
    /// This epoch's master may lack messages that had only one copy.
    pub is_lossy: bool,
    pub in_sync: BTreeSet<StoreId>,
    /// The former members whose removal left fewer than two in sync. No `SEND_OK` has been given
    /// without them, so they may still be elected.
    pub eligible: BTreeSet<StoreId>,
    /// A member that is not listed here has been replaced by another store at its address.
    pub replicas: BTreeMap<StoreId, Replica>,
    /// For the latest epochs, a log offset that the epoch did not begin before.
    #[serde(default)]
    pub epoch_starts: BTreeMap<Epoch, LogOffset>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Replica {
    /// Its `brokerId` while it is not the master.
    pub id: i64,
    /// The address of its client port.
    pub address: String,
    /// The address of its replication port.
    pub stream_address: String,
    /// Its latest run. A run is listed before it acknowledges anything, so a store that does not
    /// know this one is out of date. The first release lists none.
    pub run: Option<RunId>,
}

/// What a roster tells one replica to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Lead,
    Follow(StoreId),
    Wait,
}

impl Roster {
    pub fn has_had_election(&self) -> bool {
        self.epoch != Epoch::ZERO
    }

    /// The epoch counts first, since controllers that lost their disks start the versions anew.
    pub fn supersedes(&self, known: &Self) -> bool {
        (self.epoch, self.version) > (known.epoch, known.version)
    }

    /// A replica never goes back to an epoch before the last one in its log's `history`.
    pub fn duty(&self, store: StoreId, run: RunId, history: &History) -> Duty {
        if !self.has_had_election() || self.epoch < history.epoch() || !self.lists(store, run) {
            Duty::Wait
        } else if self.master != store {
            Duty::Follow(self.master)
        } else if self.master_run == Some(run) {
            Duty::Lead
        } else {
            Duty::Wait
        }
    }

    pub fn lists(&self, store: StoreId, run: RunId) -> bool {
        let replica = self.replicas.get(&store);
        replica.is_some_and(|replica| replica.run.is_none_or(|listed| listed == run))
    }

    /// How far the log of this epoch's master, with its `history` and `end`, agrees with those of
    /// the masters that it has missed.
    pub fn shared_end(&self, history: &History, end: LogOffset) -> LogOffset {
        let missed = self
            .epoch_starts
            .iter()
            .filter(|(epoch, _)| history.epoch() < **epoch && **epoch < self.epoch);
        missed.map(|(_, start)| *start).fold(end, LogOffset::min)
    }

    /// The client address of a store, or none if another store has replaced it there.
    pub fn address_of(&self, store: StoreId) -> Option<&str> {
        Some(&self.replicas.get(&store)?.address)
    }
}

/// The stored and the sent form of a roster write 0 for no run.
mod zero_for_none {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub(super) fn serialize<S: Serializer>(
        run: &Option<RunId>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        run.map_or(0, |RunId(id)| id.get()).serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<RunId>, D::Error> {
        Ok(NonZeroU64::new(u64::deserialize(deserializer)?).map(RunId))
    }
}
