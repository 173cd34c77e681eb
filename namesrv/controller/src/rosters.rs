//! The rosters that Raft has agreed on, which are its state machine.

use std::io;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{BasicNode, EntryPayload, Membership, RaftSnapshotBuilder, Snapshot};
use retrorocket_failover::Roster;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::database::{Change, Database, key};
use crate::types::{Replacement, RosterTable, Types};

pub(crate) type Raft = openraft::Raft<Types, Rosters>;

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    meta: SnapshotMetaOf<Types>,
    rosters: RosterTable,
}

impl State {
    /// Returns whether the replacement applied.
    fn replace(
        &mut self,
        Replacement {
            name,
            roster,
            forgets,
        }: Replacement,
    ) -> bool {
        if roster.version != self.rosters.get(&name).map_or(0, |known| known.version) + 1 {
            return false;
        }
        if forgets {
            tracing::info!(broker = name, "a broker name was forgotten");
            self.rosters.remove(&name);
            return true;
        }
        let known = self.rosters.entry(name.clone()).or_default();
        if roster.epoch != known.epoch || roster.in_sync != known.in_sync {
            let address = |store| roster.address_of(store).unwrap_or("a lost store");
            let in_sync: Vec<&str> = roster.in_sync.iter().copied().map(address).collect();
            tracing::info!(
                broker = name,
                epoch = %roster.epoch,
                master = address(roster.master),
                in_sync = in_sync.join(";"),
                "a roster has changed"
            );
        }
        *known = roster;
        true
    }

    fn into_snapshot(self) -> SnapshotOf<Types, RosterTable> {
        Snapshot {
            meta: self.meta,
            snapshot: self.rosters,
        }
    }
}

/// Clones share the state. A change is on disk before it is visible.
#[derive(Clone)]
pub(crate) struct Rosters {
    database: Database,
    state: watch::Sender<State>,
}

impl Rosters {
    pub(crate) fn load(database: Database) -> io::Result<Self> {
        let state = database.get(key::STATE)?.unwrap_or_default();
        Ok(Self {
            database,
            state: watch::Sender::new(state),
        })
    }

    /// A name that is unknown has the roster of version 0.
    pub(crate) fn get(&self, name: &str) -> Roster {
        self.state
            .borrow()
            .rosters
            .get(name)
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn all(&self) -> RosterTable {
        self.state.borrow().rosters.clone()
    }

    pub(crate) async fn wait_for_other_version(&self, name: &str, known: u64) {
        let is_other =
            |state: &State| state.rosters.get(name).map_or(0, |roster| roster.version) != known;
        // The only error is a dropped sender, and this holds one.
        _ = self.state.subscribe().wait_for(is_other).await;
    }

    /// The controllers, as far as the log has been applied. A new file has none.
    pub(crate) fn membership(&self) -> Membership<u64, BasicNode> {
        self.state
            .borrow()
            .meta
            .last_membership
            .membership()
            .clone()
    }
}

impl RaftSnapshotBuilder<Types> for Rosters {
    type SnapshotData = RosterTable;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, RosterTable>> {
        let state = self.state.borrow().clone();
        self.database
            .write(vec![Change::put(key::SNAPSHOT, &state)?])?;
        Ok(state.into_snapshot())
    }
}

impl RaftStateMachine<Types> for Rosters {
    type SnapshotData = RosterTable;
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.state.borrow().meta.clone();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send>(
        &mut self,
        mut entries: S,
    ) -> io::Result<()> {
        let mut state = self.state.borrow().clone();
        let mut responders = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            state.meta.last_log_id = Some(entry.log_id);
            let mut has_applied = true;
            match entry.payload {
                EntryPayload::Normal(replacement) => has_applied = state.replace(replacement),
                EntryPayload::Membership(members) => {
                    state.meta.last_membership =
                        StoredMembershipOf::<Types>::new(Some(entry.log_id), members);
                }
                EntryPayload::Blank => {}
            }
            responders.extend(responder.map(|responder| (responder, has_applied)));
        }
        self.database
            .write(vec![Change::put(key::STATE, &state)?])?;
        self.state.send_replace(state);
        for (responder, has_applied) in responders {
            responder.send(has_applied);
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        rosters: RosterTable,
    ) -> io::Result<()> {
        let state = State {
            meta: meta.clone(),
            rosters,
        };
        self.database.write(vec![
            Change::put(key::SNAPSHOT, &state)?,
            Change::put(key::STATE, &state)?,
        ])?;
        self.state.send_replace(state);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, RosterTable>>> {
        Ok(self.database.get(key::SNAPSHOT)?.map(State::into_snapshot))
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;
    use crate::raft_log::RaftLog;

    struct Builder;

    impl StoreBuilder<Types, RaftLog, Rosters, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, RaftLog, Rosters), StorageError<Types>> {
            let folder = tempfile::tempdir().unwrap();
            let database = Database::open(folder.path()).unwrap();
            let rosters = Rosters::load(database.clone()).unwrap();
            Ok((folder, RaftLog { database }, rosters))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_log_and_the_rosters_pass_openrafts_suite() {
        Suite::test_all(Builder).await.unwrap();
    }
}
