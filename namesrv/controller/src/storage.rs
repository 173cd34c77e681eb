//! Raft's log and state, in one `redb` file. Changes are rare, so each is its own synced transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::Path;
use std::sync::Arc;

use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, IOFlushed, LogState, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder, Snapshot};
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};
use retrorocket_failover::Roster;
use retrorocket_service::files::at_path;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Replacement, Types};

const FORMAT: u32 = 1;
const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");
const CACHE_BYTES: usize = 1 << 20;

pub(crate) type Rosters = BTreeMap<String, Roster>;
type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Default, Serialize, Deserialize)]
struct State {
    meta: SnapshotMetaOf<Types>,
    rosters: Rosters,
}

#[derive(Clone)]
pub(crate) struct Storage {
    database: Arc<Database>,
    state: watch::Sender<State>,
}

fn put(transaction: &WriteTransaction, key: &str, value: &impl Serialize) -> Result<(), Failure> {
    transaction
        .open_table(VALUES)?
        .insert(key, &*serde_json::to_vec(value)?)?;
    Ok(())
}

fn remove_entries(
    transaction: &WriteTransaction,
    range: (Bound<u64>, Bound<u64>),
) -> Result<(), Failure> {
    Ok(transaction
        .open_table(LOG)?
        .retain_in(range, |_, _| false)?)
}

impl Storage {
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join("controller.redb");
        let open = || {
            std::fs::create_dir_all(folder)?;
            let database = Database::builder()
                .set_cache_size(CACHE_BYTES)
                .create(&path)
                .map_err(io::Error::other)?;
            let storage = Self {
                database: database.into(),
                state: watch::Sender::default(),
            };
            storage.write(|transaction| {
                Ok(transaction
                    .open_table(LOG)
                    .and(transaction.open_table(VALUES))
                    .map(drop)?)
            })?;
            match storage.get::<u32>("format")? {
                None => storage.write(|transaction| {
                    put(transaction, "format", &FORMAT)?;
                    put(transaction, "refilling", &true)
                })?,
                Some(FORMAT) => {}
                Some(other) => {
                    return Err(io::Error::other(format!(
                        "it has format {other}; use a newer release"
                    )));
                }
            }
            storage
                .state
                .send_replace(storage.get("state")?.unwrap_or_default());
            Ok(storage)
        };
        open().map_err(at_path(&path))
    }

    fn write(
        &self,
        change: impl FnOnce(&WriteTransaction) -> Result<(), Failure>,
    ) -> io::Result<()> {
        let commit = || -> Result<(), Failure> {
            let transaction = self.database.begin_write()?;
            change(&transaction)?;
            Ok(transaction.commit()?)
        };
        tokio::task::block_in_place(commit).map_err(io::Error::other)
    }

    fn read<T>(
        &self,
        read: impl FnOnce(redb::ReadTransaction) -> Result<T, Failure>,
    ) -> io::Result<T> {
        read(self.database.begin_read().map_err(io::Error::other)?).map_err(io::Error::other)
    }

    fn get<T: DeserializeOwned>(&self, key: &str) -> io::Result<Option<T>> {
        self.read(|it| {
            Ok(it
                .open_table(VALUES)?
                .get(key)?
                .map(|found| serde_json::from_slice(found.value()))
                .transpose()?)
        })
    }

    /// Whether this file was made anew, and has not caught up with the other controllers since.
    pub(crate) fn is_refilling(&self) -> io::Result<bool> {
        Ok(self.get("refilling")?.unwrap_or(false))
    }

    pub(crate) fn finish_refill(&self) -> io::Result<()> {
        self.write(|transaction| put(transaction, "refilling", &false))
    }

    pub(crate) fn vote(&self) -> io::Result<Option<VoteOf<Types>>> {
        self.get("vote")
    }

    pub(crate) fn last_log_id(&self) -> io::Result<Option<LogIdOf<Types>>> {
        let last: Option<EntryOf<Types>> = self.read(|it| {
            Ok(it
                .open_table(LOG)?
                .last()?
                .map(|last| serde_json::from_slice(last.1.value()))
                .transpose()?)
        })?;
        Ok(last.map(|entry| entry.log_id).or(self.get("purged")?))
    }

    pub(crate) fn roster(&self, name: &str) -> Roster {
        self.state
            .borrow()
            .rosters
            .get(name)
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn rosters(&self) -> Rosters {
        self.state.borrow().rosters.clone()
    }

    pub(crate) async fn version_other_than(&self, name: &str, known: u64) {
        _ = self
            .state
            .subscribe()
            .wait_for(|state| state.rosters.get(name).map_or(0, |it| it.version) != known)
            .await;
    }

    pub(crate) fn voters(&self) -> BTreeSet<u64> {
        self.state
            .borrow()
            .meta
            .last_membership
            .membership()
            .voter_ids()
            .collect()
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let range = (range.start_bound().cloned(), range.end_bound().cloned());
        self.read(|it| {
            it.open_table(LOG)?
                .range(range)?
                .map(|entry| Ok(serde_json::from_slice(entry?.1.value())?))
                .collect()
        })
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.vote()
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.get("purged")?,
            last_log_id: self.last_log_id()?,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(|transaction| put(transaction, "vote", vote))
    }

    async fn append<I: IntoIterator<Item = EntryOf<Types>> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        self.write(|transaction| {
            let mut log = transaction.open_table(LOG)?;
            entries.into_iter().try_for_each(|entry| {
                Ok(log
                    .insert(entry.log_id.index, &*serde_json::to_vec(&entry)?)
                    .map(drop)?)
            })
        })?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let start = last.map_or(Bound::Unbounded, |last| Bound::Excluded(last.index));
        self.write(|transaction| remove_entries(transaction, (start, Bound::Unbounded)))
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.write(|it| {
            put(it, "purged", &last).and(remove_entries(
                it,
                (Bound::Unbounded, Bound::Included(last.index)),
            ))
        })
    }
}

impl RaftSnapshotBuilder<Types> for Storage {
    type SnapshotData = Rosters;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Rosters>> {
        let state = self.state.borrow().clone();
        self.write(|transaction| put(transaction, "snapshot", &state))?;
        Ok(Snapshot {
            meta: state.meta,
            snapshot: state.rosters,
        })
    }
}

impl RaftStateMachine<Types> for Storage {
    type SnapshotData = Rosters;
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
        let (mut state, mut responders) = (self.state.borrow().clone(), Vec::new());
        while let Some((entry, responder)) = entries.try_next().await? {
            state.meta.last_log_id = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Normal(replacement) => replace(&mut state.rosters, replacement),
                EntryPayload::Membership(members) => {
                    state.meta.last_membership =
                        StoredMembershipOf::<Types>::new(Some(entry.log_id), members)
                }
                EntryPayload::Blank => {}
            }
            responders.extend(responder);
        }
        self.write(|transaction| put(transaction, "state", &state))?;
        self.state.send_replace(state);
        responders
            .into_iter()
            .for_each(|responder| responder.send(()));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        rosters: Rosters,
    ) -> io::Result<()> {
        let state = State {
            meta: meta.clone(),
            rosters,
        };
        self.write(|transaction| {
            put(transaction, "snapshot", &state).and(put(transaction, "state", &state))
        })?;
        self.state.send_replace(state);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Rosters>>> {
        Ok(self.get("snapshot")?.map(|state: State| Snapshot {
            meta: state.meta,
            snapshot: state.rosters,
        }))
    }
}

fn replace(rosters: &mut Rosters, Replacement { name, roster }: Replacement) {
    let known = rosters.entry(name.clone()).or_default();
    if roster.version == known.version + 1 {
        if (roster.epoch, &roster.in_sync) != (known.epoch, &known.in_sync) {
            let address = |store| {
                roster
                    .replicas
                    .get(store)
                    .map_or("a lost store", |replica| &replica.address)
            };
            let in_sync: Vec<&str> = roster.in_sync.iter().map(address).collect();
            tracing::info!(
                "{name}: epoch {}, master {}, in sync {in_sync:?}",
                roster.epoch,
                address(&roster.master)
            );
        }
        *known = roster;
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;

    struct Builder;

    impl StoreBuilder<Types, Storage, Storage, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, Storage, Storage), StorageError<Types>> {
            let folder = tempfile::tempdir().unwrap();
            let storage = Storage::open(folder.path()).unwrap();
            Ok((folder, storage.clone(), storage))
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn openrafts_storage_suite() {
        Suite::test_all(Builder).await.unwrap();
    }
}
