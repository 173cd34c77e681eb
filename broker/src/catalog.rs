//! A table of topics or groups, saved as Java's JSON file.
//!
//! Rewriting that file takes longer the more there are. So a change is one synced line in a journal in the side
//! folder, and the file follows within seconds and at a stop. Each line names the version it follows, which a Java
//! broker's own changes break: its file then stands.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use retrorocket_fastjson as json;
use retrorocket_remoting::bodies::DataVersion;
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_service::files::{at_path, folder_of, load_json, unless_missing};
use retrorocket_store::{Config, Disk, DiskFile, SIDE_FOLDER};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Bounds memory, whoever may create entries.
const MAX_WEIGHT: usize = 1_000_000;
/// The table must fit a frame that a 3.2.6 name server or slave accepts.
const MAX_TABLE_BYTES: usize = 7 << 20;

pub(crate) trait Item: Clone + PartialEq + Serialize + DeserializeOwned {
    /// The saved and sent form of the whole table.
    type Table: Serialize + DeserializeOwned + Default;
    const FILE_STEM: &str;
    /// An entry's JSON is about this long, plus its name twice.
    const BYTES: usize;

    fn pack(version: DataVersion, items: BTreeMap<String, Self>) -> Self::Table;
    fn unpack(table: Self::Table) -> (DataVersion, BTreeMap<String, Self>);

    /// The number of queues it allows.
    fn weight(&self) -> usize {
        0
    }
}

#[derive(Serialize, Deserialize)]
struct JournalLine<T> {
    follows: DataVersion,
    version: DataVersion,
    name: String,
    item: Option<T>,
}

struct State<T> {
    items: HashMap<String, Arc<T>>,
    version: DataVersion,
    weight: usize,
    bytes: usize,
}

impl<T: Item> State<T> {
    fn new(version: DataVersion, items: BTreeMap<String, T>) -> Self {
        let mut state = Self {
            items: HashMap::default(),
            version,
            weight: 0,
            bytes: 0,
        };
        items
            .into_iter()
            .for_each(|(name, item)| state.set(name, Some(item)));
        state
    }

    /// The table's weight and bytes if `name` had this item.
    fn size_with(&self, name: &str, item: Option<&T>) -> (usize, usize) {
        let size = |item: Option<&T>| {
            item.map_or((0, 0), |item| (item.weight(), T::BYTES + 2 * name.len()))
        };
        let (old, new) = (size(self.items.get(name).map(Arc::as_ref)), size(item));
        (self.weight + new.0 - old.0, self.bytes + new.1 - old.1)
    }

    fn set(&mut self, name: String, item: Option<T>) {
        (self.weight, self.bytes) = self.size_with(&name, item.as_ref());
        match item {
            Some(item) => self.items.insert(name, Arc::new(item)),
            None => self.items.remove(&name),
        };
    }
}

/// Held across a whole change, so changes apply in the journal's order.
#[derive(Default)]
struct Journal {
    open: Option<(DiskFile, u64)>,
    /// The table's file lacks something.
    is_ahead: bool,
}

pub(crate) struct Catalog<T> {
    state: RwLock<State<T>>,
    journal: Mutex<Journal>,
    table_path: PathBuf,
    journal_path: PathBuf,
    disk: Disk,
}

impl<T: Item> Catalog<T> {
    /// Reads, and writes nothing.
    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let table_path = config.root.join(format!("config/{}.json", T::FILE_STEM));
        let journal_path = config
            .root
            .join(format!("{SIDE_FOLDER}/{}.journal", T::FILE_STEM));
        let (version, items) = T::unpack(load_json(&table_path)?.unwrap_or_default());
        let mut state = State::new(version, items);
        let journal = unless_missing(std::fs::read(&journal_path))
            .map_err(at_path(&journal_path))?
            .unwrap_or_default();
        // A torn last line was never acknowledged.
        for line in journal
            .split(|&byte| byte == b'\n')
            .filter_map(|line| json::from_slice::<JournalLine<T>>(line).ok())
        {
            if line.follows == state.version {
                state.version = line.version;
                state.set(line.name, line.item);
            }
        }
        let journal = Mutex::new(Journal {
            open: None,
            is_ahead: true,
        });
        Ok(Self {
            state: RwLock::new(state),
            journal,
            table_path,
            journal_path,
            disk: config.disk.clone(),
        })
    }

    #[inline]
    pub(crate) fn get(&self, name: &str) -> Option<Arc<T>> {
        self.state.read().items.get(name).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.state.read().items.values().cloned().collect()
    }

    pub(crate) fn version(&self) -> DataVersion {
        self.state.read().version
    }

    pub(crate) fn table(&self) -> T::Table {
        let (version, items) = {
            let state = self.state.read();
            (state.version, state.items.clone())
        };
        T::pack(
            version,
            items
                .into_iter()
                .map(|(name, item)| (name, T::clone(&item)))
                .collect(),
        )
    }

    /// Durably replaces an entry with what `edit` makes of it; none removes it. True if that changed anything.
    pub(crate) fn change(
        &self,
        name: &str,
        edit: impl FnOnce(Option<&T>) -> Option<T>,
    ) -> Result<bool, Refusal> {
        tokio::task::block_in_place(|| {
            let mut journal = self.journal.lock();
            let old = self.get(name);
            let item = edit(old.as_deref());
            if item.as_ref() == old.as_deref() {
                return Ok(false);
            }
            let state = self.state.read();
            let (weight, bytes) = state.size_with(name, item.as_ref());
            if weight > MAX_WEIGHT.max(state.weight) || bytes > MAX_TABLE_BYTES.max(state.bytes) {
                let stem = T::FILE_STEM;
                return Err(Refusal::system(format!(
                    "{stem}.json would exceed {MAX_TABLE_BYTES} bytes or {MAX_WEIGHT} queues"
                )));
            }
            let line = JournalLine {
                follows: state.version,
                version: state.version.next(),
                name: name.into(),
                item,
            };
            drop(state);
            self.append(&mut journal, &line).map_err(|error| {
                Refusal::new(
                    code::SERVICE_NOT_AVAILABLE,
                    format!("nothing was changed: {error}"),
                )
            })?;
            let mut state = self.state.write();
            state.version = line.version;
            state.set(line.name, line.item);
            Ok(true)
        })
    }

    fn append(&self, journal: &mut Journal, line: &JournalLine<T>) -> io::Result<()> {
        // After a failure the journal is not trusted again: it is folded into the table, and begun anew.
        let (file, length) = match journal.open.take() {
            Some(open) => open,
            None => {
                self.fold(journal)?;
                let file = self.disk.create(&self.journal_path, 0)?;
                self.disk.sync(folder_of(&self.journal_path))?;
                (file, 0)
            }
        };
        journal.is_ahead = true;
        let bytes = [json::to_vec(line), b"\n".into()].concat();
        file.write(length, &bytes)?;
        file.sync()?;
        journal.open = Some((file, length + bytes.len() as u64));
        Ok(())
    }

    /// Swaps in a whole table, which the next [`save`](Self::save) writes.
    pub(crate) fn replace(
        &self,
        edit: impl FnOnce(DataVersion, BTreeMap<String, T>) -> (DataVersion, BTreeMap<String, T>),
    ) {
        let mut journal = self.journal.lock();
        let (version, items) = T::unpack(self.table());
        let (version, items) = edit(version, items);
        let state = State::new(version, items);
        *self.state.write() = state;
        *journal = Journal {
            open: None,
            is_ahead: true,
        };
    }

    pub(crate) fn save(&self) -> io::Result<()> {
        self.fold(&mut self.journal.lock())
    }

    fn fold(&self, journal: &mut Journal) -> io::Result<()> {
        if journal.is_ahead {
            self.disk.save(&self.table_path, &self.table())?;
            self.disk.remove(&self.journal_path)?;
            *journal = Journal::default();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_remoting::bodies::{TopicConfig, TopicTable};

    use super::*;
    use crate::BrokerSettings;

    #[test]
    fn the_journal_survives_a_crash_but_yields_to_javas_changes() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config {
            root: folder.path().into(),
            ..BrokerSettings::default().store_config()
        };
        let names = || {
            Vec::from_iter(
                Catalog::<TopicConfig>::load(&config)
                    .unwrap()
                    .table()
                    .topic_config_table
                    .into_keys(),
            )
        };
        let catalog = Catalog::load(&config).unwrap();
        ["A", "B", "C"].iter().for_each(|name| {
            assert!(
                catalog
                    .change(name, |_| Some(TopicConfig::new(name, 4, 6)))
                    .unwrap()
            )
        });
        catalog.change("B", |_| None).unwrap();
        assert_eq!(names(), ["A", "C"]);

        let topic_config_table = [("J".into(), TopicConfig::new("J", 1, 6))].into();
        let javas = TopicTable {
            data_version: DataVersion {
                counter: 1,
                time: 5,
            },
            topic_config_table,
        };
        config
            .disk
            .save(&folder.path().join("config/topics.json"), &javas)
            .unwrap();
        assert_eq!(names(), ["J"]);
    }
}
