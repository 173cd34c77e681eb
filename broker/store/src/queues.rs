//! The table of all queues.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use rustix::process::{Resource, getrlimit};

use crate::queue::{ENTRY_BYTES, Queue};
use crate::segments::Family;
use crate::{Config, disk};

type ById = HashMap<u32, Arc<Queue>>;

pub(crate) struct Queues {
    pub(crate) folder: PathBuf,
    family: Arc<Family>,
    table: RwLock<HashMap<Arc<str>, ById>>,
}

/// Java checked no names, so a log may hold a topic that cannot be a folder's name. It gets no queue.
pub fn folder_name(topic: &[u8]) -> Option<&str> {
    std::str::from_utf8(topic)
        .ok()
        .filter(|name| !matches!(*name, "" | "." | "..") && !name.contains(['/', '\0']))
}

/// Most descriptors are left to connections.
pub(crate) fn open_file_limit() -> usize {
    (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).clamp(16, 16_384) as usize
}

impl Queues {
    pub(crate) fn new(config: &Config) -> Self {
        let file_bytes = config.queue_file_entries * ENTRY_BYTES;
        Self {
            folder: config.root.join("consumequeue"),
            family: Family::new(
                &config.disk,
                file_bytes,
                "mapedFileSizeConsumeQueue",
                open_file_limit(),
            ),
            table: RwLock::default(),
        }
    }

    /// Loads every queue on disk. Returns the topics whose folder holds none, which is how Java leaves a deleted one.
    pub(crate) fn load(&self, log_limit: u64) -> io::Result<Vec<String>> {
        let mut emptied = Vec::new();
        for (topic, folder) in disk::list(&self.folder)?
            .into_iter()
            .filter(|found| found.1.is_dir())
        {
            let names = disk::list(&folder)?
                .into_iter()
                .filter(|found| found.1.is_dir());
            let ids: Vec<u32> = names.filter_map(|(name, _)| name.parse().ok()).collect();
            ids.iter()
                .try_for_each(|&id| self.get_or_add(&topic, id).load(log_limit))?;
            emptied.extend(ids.is_empty().then_some(topic));
        }
        Ok(emptied)
    }

    #[inline]
    pub(crate) fn find(&self, topic: &str, id: u32) -> Option<Arc<Queue>> {
        self.table.read().get(topic)?.get(&id).cloned()
    }

    #[inline]
    pub(crate) fn get_or_add(&self, topic: &str, id: u32) -> Arc<Queue> {
        self.find(topic, id).unwrap_or_else(|| {
            let segments = self
                .family
                .folder(self.folder.join(topic).join(id.to_string()));
            let mut table = self.table.write();
            let queues = table.entry(topic.into());
            let name = queues.key().clone();
            queues
                .or_default()
                .entry(id)
                .or_insert_with(|| Arc::new(Queue::new(name, id, segments)))
                .clone()
        })
    }

    pub(crate) fn of_topic(&self, topic: &str) -> Vec<Arc<Queue>> {
        self.table
            .read()
            .get(topic)
            .map(|queues| queues.values().cloned().collect())
            .unwrap_or_default()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Queue>> {
        self.table
            .read()
            .values()
            .flat_map(HashMap::values)
            .cloned()
            .collect()
    }
}
