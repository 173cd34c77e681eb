//! Raft's log and vote.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};

use openraft::RaftLogReader;
use openraft::storage::{IOFlushed, LogState, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};

use crate::database::{Change, Database, key};
use crate::types::Types;

#[derive(Clone)]
pub(crate) struct RaftLog {
    pub(crate) database: Database,
}

impl RaftLog {
    pub(crate) fn vote(&self) -> io::Result<Option<VoteOf<Types>>> {
        self.database.get(key::VOTE)
    }

    pub(crate) fn last_log_id(&self) -> io::Result<Option<LogIdOf<Types>>> {
        match self.database.last_entry::<EntryOf<Types>>()? {
            Some(entry) => Ok(Some(entry.log_id)),
            None => self.database.get(key::PURGED),
        }
    }

    /// Whether the file was made anew, and has not caught up with the other controllers since.
    pub(crate) fn is_refilling(&self) -> io::Result<bool> {
        Ok(self.database.get(key::REFILLING)?.unwrap_or(false))
    }

    pub(crate) fn finish_refill(&self) -> io::Result<()> {
        self.database
            .write(vec![Change::put(key::REFILLING, &false)?])
    }
}

impl RaftLogReader<Types> for RaftLog {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        self.database
            .entries((range.start_bound().cloned(), range.end_bound().cloned()))
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        self.vote()
    }
}

impl RaftLogStorage<Types> for RaftLog {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState {
            last_purged_log_id: self.database.get(key::PURGED)?,
            last_log_id: self.last_log_id()?,
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.database.write(vec![Change::put(key::VOTE, vote)?])
    }

    async fn append<I: IntoIterator<Item = EntryOf<Types>> + Send>(
        &mut self,
        entries: I,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()> {
        let mut changes = Vec::new();
        for entry in entries {
            changes.push(Change::Append {
                index: entry.log_id.index,
                json: serde_json::to_vec(&entry)?,
            });
        }
        self.database.write(changes)?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let start = last.map_or(Bound::Unbounded, |last| Bound::Excluded(last.index));
        self.database
            .write(vec![Change::RemoveEntries((start, Bound::Unbounded))])
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        let removal = Change::RemoveEntries((Bound::Unbounded, Bound::Included(last.index)));
        self.database
            .write(vec![Change::put(key::PURGED, &last)?, removal])
    }
}
