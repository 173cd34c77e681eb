//! Topic deletions. A deleted topic's records stay in the log, so a synced tombstone hides them
//! from every reader and every rebuild. Changes are made under the log's writer.

use std::io;
use std::path::PathBuf;

use parking_lot::RwLock;
use retrorocket_message::config::{Tombstone, TombstoneTable};
use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::disk::Disk;
use retrorocket_service::files::load_json;

use crate::config::Config;

pub struct Tombstones {
    table: RwLock<TombstoneTable>,
    path: PathBuf,
    disk: Disk,
}

impl Tombstones {
    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let path = config.side_path("tombstones.json");
        let table = load_json(&path)?.unwrap_or_default();
        Ok(Self {
            table: RwLock::new(table),
            path,
            disk: config.disk.clone(),
        })
    }

    /// Whether a topic's record at `log_offset` was deleted.
    pub fn hides(&self, topic: &[u8], log_offset: LogOffset) -> bool {
        let Ok(topic) = std::str::from_utf8(topic) else {
            return false;
        };
        let table = self.table.read();
        table
            .topics
            .get(topic)
            .is_some_and(|tombstone| log_offset < tombstone.log_offset)
    }

    /// The offset at which a queue began, when its topic was last created.
    pub fn first_offset(&self, topic: &str, queue_id: QueueId) -> QueueOffset {
        let table = self.table.read();
        let end = table
            .topics
            .get(topic)
            .and_then(|tombstone| tombstone.queue_ends.get(&queue_id));
        end.copied().unwrap_or_default()
    }

    pub fn get(&self, topic: &str) -> Option<Tombstone> {
        self.table.read().topics.get(topic).cloned()
    }

    pub fn table(&self) -> TombstoneTable {
        self.table.read().clone()
    }

    /// Adds a tombstone, and drops those whose records have all left the log.
    pub(crate) fn add(
        &self,
        topic: &str,
        tombstone: &Tombstone,
        log_start: LogOffset,
    ) -> io::Result<()> {
        let mut table = self.table();
        table.topics.retain(|_, old| old.log_offset > log_start);
        table.topics.insert(topic.into(), tombstone.clone());
        self.replace(table)
    }

    /// A tombstone that lies past the log's end would hide what is stored next.
    pub(crate) fn clamp_to(&self, log_end: LogOffset) -> io::Result<()> {
        let mut table = self.table();
        for tombstone in table.topics.values_mut() {
            tombstone.log_offset = tombstone.log_offset.min(log_end);
        }
        self.replace(table)
    }

    /// The table is on disk before it takes effect.
    pub(crate) fn replace(&self, table: TombstoneTable) -> io::Result<()> {
        if table != *self.table.read() {
            self.disk.save_json(&self.path, &table)?;
            *self.table.write() = table;
        }
        Ok(())
    }
}
