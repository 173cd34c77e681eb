//! Topic deletions. A deleted topic's records stay in the log, so a synced tombstone hides them
//! from every reader and every rebuild.
//!
//! Rewriting their file takes longer the more there are. So among many, a new one is a line in a
//! journal, which is folded into the file now and then, and at a stop.

use std::io;
use std::path::PathBuf;

use parking_lot::{Mutex, RwLock};
use retrorocket_message::config::{Tombstone, TombstoneTable};
use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::disk::Disk;
use retrorocket_service::files::{self, load_json};

use crate::config::Config;
use crate::file::StoreFile;
use crate::health::unusable;

/// A file with up to this many tombstones is simply rewritten.
const SMALL_TABLE: usize = 64;

#[derive(Default)]
struct Journal {
    /// This is none while the next change has to rewrite the file.
    file: Option<StoreFile>,
    length: u64,
    lines: usize,
    /// Where the log started when expired tombstones were last dropped.
    log_start: LogOffset,
}

pub struct Tombstones {
    table: RwLock<TombstoneTable>,
    /// The lock is held across a change.
    journal: Mutex<Journal>,
    path: PathBuf,
    journal_path: PathBuf,
    disk: Disk,
}

impl Tombstones {
    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let path = config.side_path("tombstones.json");
        let journal_path = config.side_path("tombstones.journal");
        let mut table: TombstoneTable = load_json(&path)?.unwrap_or_default();
        let journal = files::read(&journal_path)?.unwrap_or_default();
        let mut lines = journal
            .split_inclusive(|&byte| byte == b'\n')
            .zip(1..)
            .peekable();
        while let Some((line, number)) = lines.next() {
            match serde_json::from_slice(line) {
                Ok((topic, tombstone)) => _ = table.topics.insert(topic, tombstone),
                // A torn last line was never acknowledged.
                Err(_) if lines.peek().is_none() => {}
                Err(_) => {
                    return Err(unusable(format!(
                        "line {number} of {} is damaged. Nothing was changed. Remove that line, \
                         start the broker, and delete that topic again",
                        journal_path.display()
                    )));
                }
            }
        }
        Ok(Self {
            table: RwLock::new(table),
            journal: Mutex::default(),
            path,
            journal_path,
            disk: config.disk.clone(),
        })
    }

    pub fn count(&self) -> usize {
        self.table.read().topics.len()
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
        let mut journal = self.journal.lock();
        // After a failure the journal is not put back, since its end may be torn.
        if let Some(file) = journal.file.take()
            && journal.log_start == log_start
            && journal.lines < 2 * self.count()
        {
            let mut line = serde_json::to_vec(&(topic, tombstone))?;
            line.push(b'\n');
            file.write(journal.length, &line)?;
            file.sync()?;
            journal.file = Some(file);
            journal.length += line.len() as u64;
            journal.lines += 1;
            self.table
                .write()
                .topics
                .insert(topic.into(), tombstone.clone());
            return Ok(());
        }
        let mut table = self.table();
        table.topics.retain(|_, old| old.log_offset > log_start);
        table.topics.insert(topic.into(), tombstone.clone());
        self.save(&mut journal, table)?;
        if self.count() > SMALL_TABLE {
            let file = StoreFile::create(&self.disk, &self.journal_path, 0)?;
            self.disk.sync(files::folder_of(&self.journal_path))?;
            *journal = Journal {
                file: Some(file),
                length: 0,
                lines: 0,
                log_start,
            };
        }
        Ok(())
    }

    /// A tombstone that lies past the log's end would hide what is stored next.
    pub(crate) fn clamp_to(&self, log_end: LogOffset) -> io::Result<()> {
        let mut table = self.table();
        for tombstone in table.topics.values_mut() {
            tombstone.log_offset = tombstone.log_offset.min(log_end);
        }
        if table == *self.table.read() {
            return Ok(());
        }
        self.replace(table)
    }

    pub(crate) fn replace(&self, table: TombstoneTable) -> io::Result<()> {
        self.save(&mut self.journal.lock(), table)
    }

    pub(crate) fn fold_journal(&self) -> io::Result<()> {
        let mut journal = self.journal.lock();
        self.save(&mut journal, self.table())
    }

    /// The table is on disk before it takes effect.
    fn save(&self, journal: &mut Journal, table: TombstoneTable) -> io::Result<()> {
        journal.file = None;
        if self.journal_path.exists() {
            // The journal's lines must never be read over a table that is newer than they are.
            self.disk.save_json(&self.path, &*self.table.read())?;
            self.disk.remove(&self.journal_path)?;
            self.disk.sync(files::folder_of(&self.journal_path))?;
        }
        if table != *self.table.read() {
            self.disk.save_json(&self.path, &table)?;
            *self.table.write() = table;
        }
        Ok(())
    }
}
