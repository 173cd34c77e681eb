//! What says how the store was left: our side folder, and Java's `abort` and `checkpoint`.

use std::fs;
use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use retrorocket_remoting::bodies::Tombstones;
use retrorocket_service::files::load_json;
use serde::{Deserialize, Serialize};

use crate::disk::{Disk, DiskFile, at_path, unless_missing, unusable};
use crate::index::Head;
use crate::transactions::Transactions;
use crate::{Config, SIDE_FOLDER};

pub(crate) const FORMAT: u32 = 1;
/// Java's `abort` is empty.
const ABORT_MARK: &[u8] = b"retrorocket\n";
/// Where Java's `checkpoint` holds our copy of its three times. Java changes only the first, and so shows itself.
const TIMES_COPY_AT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LastRecord {
    pub(crate) log_offset: u64,
    pub(crate) store_time: i64,
}

/// Below `log_offset` the log, the queues and the index are complete and synced.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checkpoint {
    pub(crate) format: u32,
    pub(crate) log_offset: u64,
    /// Ties the checkpoint to this very log.
    pub(crate) last_record: Option<LastRecord>,
    pub(crate) index: Option<Head>,
    pub(crate) transactions: Transactions,
    pub(crate) is_replica: bool,
    pub(crate) is_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abort {
    Absent,
    Ours,
    Javas,
}

/// Store times up to which Java had flushed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct JavaCheckpoint {
    pub(crate) log_time: i64,
    pub(crate) queue_time: i64,
    pub(crate) index_time: i64,
    pub(crate) written_by_java: bool,
}

pub(crate) struct Side {
    root: PathBuf,
    pub(crate) folder: PathBuf,
    disk: Disk,
    synced_file: Mutex<Option<DiskFile>>,
}

impl Side {
    pub(crate) fn new(config: &Config) -> Self {
        let root = config.root.clone();
        Self {
            folder: root.join(SIDE_FOLDER),
            root,
            disk: config.disk.clone(),
            synced_file: Mutex::default(),
        }
    }

    fn read(path: &std::path::Path) -> io::Result<Option<Vec<u8>>> {
        unless_missing(fs::read(path)).map_err(at_path(path))
    }

    pub(crate) fn checkpoint(&self) -> io::Result<Option<Checkpoint>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = self.folder.join("checkpoint.json");
        if let Some(Versioned { format }) =
            load_json(&path)?.filter(|found: &Versioned| found.format > FORMAT)
        {
            let path = path.display();
            return Err(unusable(format!(
                "{path} has format {format}, and this release reads up to {FORMAT}. Use a newer one"
            )));
        }
        load_json(&path)
    }

    /// `index_time` is that of the newest full index file.
    pub(crate) fn save_checkpoint(
        &self,
        checkpoint: &Checkpoint,
        index_time: i64,
    ) -> io::Result<()> {
        let path = self.root.join("checkpoint");
        let is_whole = path.metadata().is_ok_and(|found| found.len() >= 4096);
        let file = if is_whole {
            self.disk.open(&path)
        } else {
            self.disk.create(&path, 4096)
        }?;
        let time = checkpoint.last_record.map_or(0, |last| last.store_time);
        let times = [time, time, index_time].map(i64::to_be_bytes);
        file.write(
            0,
            &[
                times.as_flattened(),
                &[0; TIMES_COPY_AT - 24],
                times.as_flattened(),
            ]
            .concat(),
        )?;
        file.sync()?;
        self.disk
            .save(&self.folder.join("checkpoint.json"), checkpoint)
    }

    pub(crate) fn discard_checkpoint(&self) -> io::Result<()> {
        ["checkpoint.json.bak", "checkpoint.json"]
            .iter()
            .try_for_each(|name| self.disk.remove(&self.folder.join(name)))
    }

    pub(crate) fn java_checkpoint(&self) -> io::Result<JavaCheckpoint> {
        let mut bytes = Self::read(&self.root.join("checkpoint"))?.unwrap_or_default();
        bytes.resize(TIMES_COPY_AT + 24, 0);
        let time = |at: usize| i64::from_be_bytes(std::array::from_fn(|index| bytes[at + index]));
        let written_by_java = bytes[..24] != bytes[TIMES_COPY_AT..];
        Ok(JavaCheckpoint {
            log_time: time(0),
            queue_time: time(8),
            index_time: time(16),
            written_by_java,
        })
    }

    pub(crate) fn tombstones(&self) -> io::Result<Tombstones> {
        Ok(load_json(&self.folder.join("tombstones.json"))?.unwrap_or_default())
    }

    pub(crate) fn save_tombstones(&self, tombstones: &Tombstones) -> io::Result<()> {
        self.disk
            .save(&self.folder.join("tombstones.json"), tombstones)
    }

    pub(crate) fn abort(&self) -> io::Result<Abort> {
        let content = Self::read(&self.root.join("abort"))?;
        Ok(content.map_or(Abort::Absent, |content| {
            if content == ABORT_MARK {
                Abort::Ours
            } else {
                Abort::Javas
            }
        }))
    }

    /// Marks the store as open. The mark appears whole or not at all.
    pub(crate) fn set_abort(&self) -> io::Result<()> {
        let temporary = self.folder.join("abort.tmp");
        let file = self.disk.create(&temporary, 0)?;
        file.write(0, ABORT_MARK)?;
        file.sync()?;
        self.disk.rename(&temporary, &self.root.join("abort"))?;
        Ok(self.disk.sync(&self.root)?)
    }

    pub(crate) fn clear_abort(&self) -> io::Result<()> {
        self.disk.remove(&self.root.join("abort"))?;
        Ok(self.disk.sync(&self.root)?)
    }

    /// An offset that the log was synced to at least. It tells damage from a torn tail.
    pub(crate) fn synced_mark(&self) -> io::Result<u64> {
        let bytes =
            Self::read(&self.folder.join("synced"))?.and_then(|bytes| bytes.try_into().ok());
        let both = bytes.map_or(0, u128::from_be_bytes);
        Ok(if (both >> 64) as u64 == !(both as u64) {
            both as u64
        } else {
            0
        })
    }

    /// For a mark that may be lower than the last.
    pub(crate) fn reset_synced_mark(&self, offset: u64) -> io::Result<()> {
        *self.synced_file.lock() = None;
        self.set_synced_mark(offset)
    }

    /// Never synced itself, except when it is first made: an older value is still true.
    pub(crate) fn set_synced_mark(&self, offset: u64) -> io::Result<()> {
        let bytes = (u128::from(!offset) << 64 | u128::from(offset)).to_be_bytes();
        let mut file = self.synced_file.lock();
        if let Some(file) = &*file {
            return file.write(0, &bytes);
        }
        let file = file.insert(self.disk.create(&self.folder.join("synced"), 16)?);
        file.write(0, &bytes)?;
        Ok(file.sync()?)
    }
}
