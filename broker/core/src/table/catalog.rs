//! A table of topics or groups, which is saved as one of Java's JSON files.
//!
//! Rewriting that file takes longer the more entries there are. So a change is one synced line in a
//! journal in the side folder, and the file follows within seconds and at a stop. Each line names
//! the version that it follows. A Java broker's own changes break that chain, and its file then
//! stands.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use retrorocket_message::config::DataVersion;
use retrorocket_service::clock::Clock;
use retrorocket_service::disk::Disk;
use retrorocket_service::files::{self, folder_of, load_java_json};
use retrorocket_service::tasks::{Failure, Supervisor, blocking};
use retrorocket_store::{Config, StoreFile};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::interface::{Table, Timing};
use super::page::{Cursor, Page, PageLimits, write_line};
use super::tracked::{Change, Tracked};

/// This bounds memory, whoever may create topics.
const MAX_QUEUES: usize = 1_000_000;
/// The table must fit a frame that a 3.2.6 name server or slave accepts.
const MAX_TABLE_BYTES: usize = 7 << 20;

/// A topic's or a group's configuration.
pub(crate) trait CatalogEntry:
    Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync
{
    type Name: Borrow<str> + Clone + Eq + Hash + Serialize + DeserializeOwned + Send + Sync;
    /// The form in which Java saves and sends the whole table.
    type JavaTable: Serialize + DeserializeOwned + Default;
    /// The name of Java's file, without `.json`. It names the table too.
    const FILE_STEM: &str;
    /// An entry's JSON is about this long, plus its name twice.
    const JSON_BYTES: usize;
    /// How many entries fit if their names have twelve bytes, in an operator's words.
    const CAPACITY: &str;

    fn existing_name(name: &str) -> Self::Name;
    fn to_java_table(version: DataVersion, entries: BTreeMap<String, Self>) -> Self::JavaTable;
    fn from_java_table(table: Self::JavaTable) -> (DataVersion, BTreeMap<String, Self>);

    /// How many queues the entry allows.
    fn queues(&self) -> usize {
        0
    }

    /// How much longer than most its JSON is.
    fn extra_bytes(&self) -> usize {
        0
    }
}

/// Why a topic or a group was not changed.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error(
        "the limit is about {0}, or fewer with long names, since a Java 3.2.6 peer can read no larger table"
    )]
    Full(&'static str),
    #[error("the limit is {MAX_QUEUES} queues in all topics together")]
    TooManyQueues,
    #[error("the change could not be saved: {0}")]
    Unsaved(io::Error),
}

#[derive(Serialize, Deserialize)]
struct JournalLine<T> {
    follows: DataVersion,
    version: DataVersion,
    name: String,
    /// None means that the entry was removed.
    item: Option<T>,
}

#[derive(Clone, Copy, Default)]
struct Size {
    queues: usize,
    bytes: usize,
}

struct State<T: CatalogEntry> {
    entries: Tracked<T::Name, Arc<T>>,
    version: DataVersion,
    size: Size,
}

impl<T: CatalogEntry> State<T> {
    /// The table's size if `name` had this entry.
    fn size_with(&self, name: &str, entry: Option<&T>) -> Size {
        let size_of = |entry: &T| Size {
            queues: entry.queues(),
            bytes: T::JSON_BYTES + 2 * name.len() + entry.extra_bytes(),
        };
        let old = self
            .entries
            .get(name)
            .map(|old| size_of(old))
            .unwrap_or_default();
        let new = entry.map(size_of).unwrap_or_default();
        Size {
            queues: self.size.queues + new.queues - old.queues,
            bytes: self.size.bytes + new.bytes - old.bytes,
        }
    }

    fn differs(&self, name: &str, entry: Option<&T>) -> bool {
        self.entries.get(name).map(Arc::as_ref) != entry
    }

    fn set(&mut self, name: &str, entry: Option<T>) {
        self.size = self.size_with(name, entry.as_ref());
        match entry {
            Some(entry) => self.entries.insert(T::existing_name(name), entry.into()),
            None => self.entries.remove(name),
        };
    }
}

struct OpenJournal {
    file: StoreFile,
    length: u64,
}

/// Its lock is held across a whole change, so changes apply in the journal's order.
struct Journal {
    open: Option<OpenJournal>,
    /// Java's file lacks something that the table has.
    is_file_behind: bool,
}

pub(crate) struct Catalog<T: CatalogEntry> {
    state: RwLock<State<T>>,
    journal: Mutex<Journal>,
    file_path: PathBuf,
    journal_path: PathBuf,
    disk: Disk,
    clock: Clock,
    supervisor: Supervisor,
}

impl<T: CatalogEntry> Catalog<T> {
    /// This writes nothing.
    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let file_path = config.java_path(&format!("{}.json", T::FILE_STEM));
        let journal_path = config.side_path(&format!("{}.journal", T::FILE_STEM));
        let (version, entries) =
            T::from_java_table(load_java_json(&file_path)?.unwrap_or_default());
        let mut state = State {
            entries: Tracked::default(),
            version,
            size: Size::default(),
        };
        for (name, entry) in entries {
            state.size = state.size_with(&name, Some(&entry));
            state.entries.load(T::existing_name(&name), entry.into());
        }
        for line in files::read(&journal_path)?
            .unwrap_or_default()
            .split(|&byte| byte == b'\n')
        {
            // A line that cannot be read is a torn last one, which was never acknowledged.
            if let Ok(line) = serde_json::from_slice::<JournalLine<T>>(line)
                && line.follows == state.version
            {
                state.version = line.version;
                state.set(&line.name, line.item);
            }
        }
        Ok(Self {
            state: RwLock::new(state),
            journal: Mutex::new(Journal {
                open: None,
                is_file_behind: true,
            }),
            file_path,
            journal_path,
            disk: config.disk.clone(),
            clock: config.clock.clone(),
            supervisor: config.supervisor.clone(),
        })
    }

    #[inline]
    pub(crate) fn get(&self, name: &str) -> Option<Arc<T>> {
        self.state.read().entries.get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.state
            .read()
            .entries
            .iter()
            .map(|(_, entry)| entry.clone())
            .collect()
    }

    pub(crate) fn version(&self) -> DataVersion {
        self.state.read().version
    }

    pub(crate) fn java_table(&self) -> T::JavaTable {
        // Only pointers are copied under the lock, which sends need too.
        let state = self.state.read();
        let version = state.version;
        let shared: Vec<_> = state
            .entries
            .iter()
            .map(|(name, entry)| (name.clone(), entry.clone()))
            .collect();
        drop(state);
        let copy = |(name, entry): (T::Name, Arc<T>)| (name.borrow().to_owned(), T::clone(&entry));
        T::to_java_table(version, shared.into_iter().map(copy).collect())
    }

    /// Durably replaces an entry with what `edit` makes of it, or removes it if that is none.
    /// Returns whether anything changed.
    pub(crate) fn change(
        &self,
        name: &str,
        edit: impl FnOnce(Option<&T>) -> Option<T>,
    ) -> Result<bool, CatalogError> {
        blocking(|| {
            let mut journal = self.journal.lock();
            let entry = edit(self.get(name).as_deref());
            let state = self.state.read();
            if !state.differs(name, entry.as_ref()) {
                return Ok(false);
            }
            // A table that Java made larger than our limits may still shrink.
            let size = state.size_with(name, entry.as_ref());
            if size.queues > MAX_QUEUES.max(state.size.queues) {
                return Err(CatalogError::TooManyQueues);
            }
            if size.bytes > MAX_TABLE_BYTES.max(state.size.bytes) {
                return Err(CatalogError::Full(T::CAPACITY));
            }
            drop(state);
            self.commit(&mut journal, vec![(name.into(), entry)])
                .map_err(CatalogError::Unsaved)?;
            Ok(true)
        })
    }

    /// Writes changes to the journal, with one sync, and then applies them.
    fn commit(&self, journal: &mut Journal, changes: Vec<(String, Option<T>)>) -> io::Result<()> {
        let mut follows = self.version();
        let mut lines = Vec::new();
        let mut bytes = Vec::new();
        for (name, item) in changes {
            let line = JournalLine {
                follows,
                version: follows.next(self.clock.wall_time()),
                name,
                item,
            };
            write_line(&line, &mut bytes);
            follows = line.version;
            lines.push(line);
        }
        self.append(journal, &bytes)?;

        let mut state = self.state.write();
        for line in lines {
            state.version = line.version;
            state.set(&line.name, line.item);
        }
        Ok(())
    }

    fn append(&self, journal: &mut Journal, bytes: &[u8]) -> io::Result<()> {
        // The journal is put back only after a success. After a failure it is not trusted again:
        // the next change writes Java's file, and begins a new journal.
        let mut open = match journal.open.take() {
            Some(open) => open,
            None => self.begin_journal(journal)?,
        };
        journal.is_file_behind = true;
        open.file.write(open.length, bytes)?;
        if let Err(error) = open.file.sync() {
            // The line may or may not be on disk, so no answer about this change would be true.
            let reason = format!("a sync of {} failed: {error}", self.journal_path.display());
            self.supervisor.fail(Failure::Storage(reason));
            return Err(error.into());
        }
        open.length += bytes.len() as u64;
        journal.open = Some(open);
        Ok(())
    }

    fn begin_journal(&self, journal: &mut Journal) -> io::Result<OpenJournal> {
        self.write_file(journal)?;
        let file = StoreFile::create(&self.disk, &self.journal_path, 0)?;
        self.disk.sync(folder_of(&self.journal_path))?;
        Ok(OpenJournal { file, length: 0 })
    }

    fn write_file(&self, journal: &mut Journal) -> io::Result<()> {
        if journal.is_file_behind {
            self.disk
                .save_java_json(&self.file_path, &self.java_table())?;
            self.disk.remove(&self.journal_path)?;
            journal.open = None;
            journal.is_file_behind = false;
        }
        Ok(())
    }

    /// Changes the table in memory only, and leaves that to the next save. This is for built-in
    /// entries, which every start would make again.
    pub(crate) fn set_unjournaled(&self, name: &str, entry: Option<T>) {
        let mut journal = self.journal.lock();
        let mut state = self.state.write();
        if state.differs(name, entry.as_ref()) {
            state.set(name, entry);
            state.version = state.version.next(self.clock.wall_time());
            *journal = Journal {
                open: None,
                is_file_behind: true,
            };
        }
    }

    /// Takes over the whole table of a master that sends no pages, unless it has this table's
    /// version. The next save writes it.
    pub(crate) fn adopt(&self, table: T::JavaTable) {
        let (version, entries) = T::from_java_table(table);
        let mut journal = self.journal.lock();
        let mut state = self.state.write();
        if version == state.version {
            return;
        }
        let known = state.entries.iter().map(|(name, _)| name.clone());
        let absent: Vec<T::Name> = known
            .filter(|name| !entries.contains_key(name.borrow()))
            .collect();
        for name in absent {
            state.set(name.borrow(), None);
        }
        for (name, entry) in entries {
            if state.differs(&name, Some(&entry)) {
                state.set(&name, Some(entry));
            }
        }
        state.version = version;
        *journal = Journal {
            open: None,
            is_file_behind: true,
        };
    }
}

impl<T: CatalogEntry> Table for Catalog<T> {
    fn name(&self) -> &'static str {
        T::FILE_STEM
    }

    fn timing(&self) -> Timing {
        Timing::WithLog
    }

    fn cursor(&self) -> Cursor {
        self.state.read().entries.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.state.read().entries.changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        let received = Change::<T::Name, T>::all_in(page)?;
        let mut journal = self.journal.lock();
        let mut state = self.state.write();
        let absent = state.entries.follow_copy(page, &received);
        let removals = absent.into_iter().map(|key| Change { key, value: None });
        let mut changes = Vec::new();
        for Change { key, value } in removals.chain(received) {
            let name: &str = key.borrow();
            if state.differs(name, value.as_ref()) {
                changes.push((name.to_owned(), value));
            }
        }
        drop(state);
        if changes.is_empty() {
            return Ok(());
        }
        self.commit(&mut journal, changes)
    }

    fn save(&self) -> io::Result<()> {
        self.write_file(&mut self.journal.lock())
    }
}
