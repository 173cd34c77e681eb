//! The offsets on disk: Java's `consumerOffset.json`, and a journal of what has changed since.
//!
//! Rewriting Java's file takes longer the more offsets there are, so a large table has only its
//! changes saved at first. The journal's first line is the checksum of the file that it continues.
//! If a Java broker has rewritten that file, the journal no longer counts.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use retrorocket_message::consumer::OffsetTable;
use retrorocket_service::disk::Backup;
use retrorocket_service::files::{self, backup_of, folder_of, load_java_json};
use retrorocket_store::{Config, StoreFile};

use super::entries::{ByQueue, Key};

/// Java's file is never further behind than this, since scripts read it too.
const MAX_JOURNAL_AGE: Duration = Duration::from_secs(600);
/// A file of up to this length is simply rewritten.
const SMALL_FILE_BYTES: u64 = 256 << 10;

fn file_path(config: &Config) -> PathBuf {
    config.java_path("consumerOffset.json")
}

fn journal_path(config: &Config) -> PathBuf {
    config.side_path("consumerOffset.journal")
}

fn first_line(file: &[u8]) -> Vec<u8> {
    format!("{}\n", crc32fast::hash(file)).into_bytes()
}

/// Reads the file and the journal, and changes nothing.
pub(super) fn read(config: &Config) -> io::Result<OffsetTable> {
    let path = file_path(config);
    let mut table: OffsetTable = load_java_json(&path)?.unwrap_or_default();
    let Some(journal) = files::read(&journal_path(config))? else {
        return Ok(table);
    };
    let file = match files::read(&path)? {
        Some(file) => file,
        None => files::read(&backup_of(&path))?.unwrap_or_default(),
    };
    let lines = journal
        .strip_prefix(&first_line(&file)[..])
        .unwrap_or_default();
    let changes = serde_json::Deserializer::from_slice(lines).into_iter::<(Key, Option<ByQueue>)>();
    // A line that cannot be read belongs to a save that never finished.
    for (key, queues) in changes.map_while(Result::ok) {
        match queues {
            Some(queues) => table
                .offset_table
                .insert(key.joined(), super::to_wire(queues)),
            None => table.offset_table.remove(&key.joined()),
        };
    }
    Ok(table)
}

/// Writes Java's file. Returns a journal for the next changes, unless the file is small.
pub(super) fn write_whole(config: &Config, table: &OffsetTable) -> io::Result<Option<Journal>> {
    let content = retrorocket_fastjson::to_vec(table);
    config
        .disk
        .replace(&file_path(config), &content, Backup::Keep)?;
    let journal_path = journal_path(config);
    if journal_path.exists() {
        // The new file may equal the one that the journal continues, so the removal must last.
        config.disk.remove(&journal_path)?;
        config.disk.sync(folder_of(&journal_path))?;
    }
    let journal = Journal {
        file: None,
        first_line: first_line(&content),
        length: 0,
        max_length: content.len() as u64,
        ends: config.clock.now() + MAX_JOURNAL_AGE,
    };
    Ok((journal.max_length > SMALL_FILE_BYTES).then_some(journal))
}

/// Writes what only the journal holds into Java's file. The broker must be stopped.
pub(crate) fn fold_journal(config: &Config) -> io::Result<()> {
    if journal_path(config).exists() {
        write_whole(config, &read(config)?)?;
    }
    Ok(())
}

pub(super) fn has_journal(config: &Config) -> bool {
    journal_path(config).exists()
}

pub(super) struct Journal {
    /// It is made by the first append.
    file: Option<StoreFile>,
    first_line: Vec<u8>,
    length: u64,
    /// Beyond this, rewriting Java's file costs no more than the journal has.
    max_length: u64,
    ends: Instant,
}

impl Journal {
    pub(super) fn has_room(&self, config: &Config) -> bool {
        self.length < self.max_length && config.clock.now() < self.ends
    }

    /// Appends and syncs lines of changes. After an error the journal is not to be used again.
    pub(super) fn append(&mut self, config: &Config, lines: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => {
                let path = journal_path(config);
                let file = StoreFile::create(&config.disk, &path, 0)?;
                file.write(0, &self.first_line)?;
                config.disk.sync(folder_of(&path))?;
                self.length = self.first_line.len() as u64;
                none.insert(file)
            }
        };
        file.write(self.length, lines)?;
        file.sync()?;
        self.length += lines.len() as u64;
        Ok(())
    }
}
