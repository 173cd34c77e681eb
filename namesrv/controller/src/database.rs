//! The file `controller.redb`: Raft's log by index, and a few values by name, all as JSON. Changes
//! are rare, so each is a synced transaction of its own.

use std::io;
use std::ops::Bound;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use redb::{ReadableDatabase, ReadableTable, TableDefinition};
use retrorocket_service::files::at_path;
use retrorocket_service::tasks::blocking;
use serde::Serialize;
use serde::de::DeserializeOwned;

const FORMAT: u32 = 1;
const CACHE_BYTES: usize = 1 << 20;
const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
const VALUES: TableDefinition<&str, &[u8]> = TableDefinition::new("values");

/// The names of the values.
pub(crate) mod key {
    pub(super) const FORMAT: &str = "format";
    /// The file was made anew, and has not caught up with the other controllers since.
    pub(crate) const REFILLING: &str = "refilling";
    pub(crate) const VOTE: &str = "vote";
    /// The last entry that was removed from the log's start.
    pub(crate) const PURGED: &str = "purged";
    pub(crate) const STATE: &str = "state";
    pub(crate) const SNAPSHOT: &str = "snapshot";
}

pub(crate) type Indexes = (Bound<u64>, Bound<u64>);

/// One part of a transaction.
pub(crate) enum Change {
    Put { key: &'static str, json: Vec<u8> },
    Append { index: u64, json: Vec<u8> },
    RemoveEntries(Indexes),
}

impl Change {
    pub(crate) fn put(key: &'static str, value: &impl Serialize) -> io::Result<Self> {
        Ok(Self::Put {
            key,
            json: serde_json::to_vec(value)?,
        })
    }
}

/// Clones share the file.
#[derive(Clone)]
pub(crate) struct Database {
    file: Arc<redb::Database>,
    /// After one error, `redb` says only that there was an earlier one. This keeps the cause.
    first_error: Arc<OnceLock<String>>,
}

impl Database {
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        let path = folder.join("controller.redb");
        std::fs::create_dir_all(folder).map_err(at_path(folder))?;
        Self::open_file(&path).map_err(at_path(&path))
    }

    fn open_file(path: &Path) -> io::Result<Self> {
        let file = redb::Database::builder()
            .set_cache_size(CACHE_BYTES)
            .create(path)
            .map_err(io::Error::other)?;
        let database = Self {
            file: file.into(),
            first_error: Arc::default(),
        };
        // A write makes the tables of a new file, without which nothing can be read.
        database.write(Vec::new())?;
        match database.get::<u32>(key::FORMAT)? {
            None => database.write(vec![
                Change::put(key::FORMAT, &FORMAT)?,
                Change::put(key::REFILLING, &true)?,
            ])?,
            Some(FORMAT) => {}
            Some(other) => {
                return Err(io::Error::other(format!(
                    "it has format {other}; use a newer release"
                )));
            }
        }
        Ok(database)
    }

    /// Makes all of the changes, durably, or none.
    pub(crate) fn write(&self, changes: Vec<Change>) -> io::Result<()> {
        blocking(|| self.commit(changes)).map_err(|error| self.explain(&error))
    }

    fn commit(&self, changes: Vec<Change>) -> Result<(), redb::Error> {
        let transaction = self.file.begin_write()?;
        let mut log = transaction.open_table(LOG)?;
        let mut values = transaction.open_table(VALUES)?;
        for change in changes {
            match change {
                Change::Put { key, json } => drop(values.insert(key, &*json)?),
                Change::Append { index, json } => drop(log.insert(index, &*json)?),
                Change::RemoveEntries(indexes) => log.retain_in(indexes, |_, _| false)?,
            }
        }
        drop(log);
        drop(values);
        Ok(transaction.commit()?)
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> io::Result<Option<T>> {
        let json = self.read(|transaction| {
            let values = transaction.open_table(VALUES)?;
            Ok(values.get(key)?.map(|json| json.value().to_vec()))
        })?;
        json.as_deref().map(parse).transpose()
    }

    pub(crate) fn entries<T: DeserializeOwned>(&self, indexes: Indexes) -> io::Result<Vec<T>> {
        let entries = self.read(|transaction| {
            let mut entries = Vec::new();
            for entry in transaction.open_table(LOG)?.range(indexes)? {
                let (_, json) = entry?;
                entries.push(json.value().to_vec());
            }
            Ok(entries)
        })?;
        entries.iter().map(|json| parse(json)).collect()
    }

    pub(crate) fn last_entry<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        let json = self.read(|transaction| {
            let log = transaction.open_table(LOG)?;
            Ok(log.last()?.map(|(_, json)| json.value().to_vec()))
        })?;
        json.as_deref().map(parse).transpose()
    }

    fn read<T>(
        &self,
        look: impl FnOnce(redb::ReadTransaction) -> Result<T, redb::Error>,
    ) -> io::Result<T> {
        let transaction = self.file.begin_read().map_err(redb::Error::from);
        transaction
            .and_then(look)
            .map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &redb::Error) -> io::Error {
        if !matches!(error, redb::Error::PreviousIo) {
            self.first_error.get_or_init(|| error.to_string());
        }
        io::Error::other(self.first_error().unwrap_or_else(|| error.to_string()))
    }

    /// Why the file can no longer be used, if it cannot.
    pub(crate) fn first_error(&self) -> Option<String> {
        self.first_error.get().cloned()
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> io::Result<T> {
    Ok(serde_json::from_slice(json)?)
}
