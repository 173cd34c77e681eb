//! The files that say how the store was left: our checkpoint and sync mark, and Java's `abort` and
//! `checkpoint`.

use std::io;
use std::path::PathBuf;

use parking_lot::{Mutex, MutexGuard};
use retrorocket_message::{LogOffset, UnixMillis};
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files::{self, backup_of, load_json};
use serde::{Deserialize, Serialize};
use zerocopy::big_endian::{I64, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::config::Config;
use crate::file::StoreFile;
use crate::health::unusable;
use crate::index::FileHead;
use crate::log::LastRecord;
use crate::transactions::OpenTransactions;

/// The version of the whole side folder.
pub(crate) const FORMAT: u32 = 1;
/// Our `abort` holds this, and Java's is empty.
const ABORT_MARK: &[u8] = b"retrorocket\n";
const JAVA_CHECKPOINT_BYTES: u64 = 4096;

/// Below `log_offset`, the log, the queues and the index are complete and synced.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Checkpoint {
    pub(crate) format: u32,
    pub(crate) log_offset: LogOffset,
    /// This ties the checkpoint to this very log.
    pub(crate) last_record: Option<LastRecord>,
    pub(crate) index: Option<FileHead>,
    pub(crate) transactions: OpenTransactions,
    pub(crate) is_replica: bool,
    /// It was written by a clean stop.
    pub(crate) is_final: bool,
}

/// Who has the store open, or had it open when they crashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Abort {
    Absent,
    Ours,
    Javas,
}

/// The store times up to which Java had flushed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JavaCheckpoint {
    pub(crate) log_time: UnixMillis,
    pub(crate) queue_time: UnixMillis,
    pub(crate) index_time: UnixMillis,
    pub(crate) is_written_by_java: bool,
}

/// The start of Java's `checkpoint` file.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct JavaCheckpointBytes {
    /// The times of the log, the queues and the index.
    times: [I64; 3],
    unused: [u8; 40],
    /// We write the times twice. Java changes only the first three, and so shows that it has run.
    our_copy: [I64; 3],
}

/// The content of the file `synced`. It is never synced itself, so it carries its own check.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct SyncMarkBytes {
    inverted: U64,
    offset: U64,
}

pub(crate) struct Checkpoints {
    path: PathBuf,
    java_path: PathBuf,
    abort_path: PathBuf,
    sync_mark_path: PathBuf,
    disk: Disk,
    /// The log offset of the last checkpoint. The lock is held while one is made.
    last: Mutex<LogOffset>,
    sync_mark_file: Mutex<Option<StoreFile>>,
}

impl Checkpoints {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            path: config.side_path("checkpoint.json"),
            java_path: config.root.join("checkpoint"),
            abort_path: config.root.join("abort"),
            sync_mark_path: config.side_path("synced"),
            disk: config.disk.clone(),
            last: Mutex::default(),
            sync_mark_file: Mutex::default(),
        }
    }

    pub(crate) fn load(&self) -> io::Result<Option<Checkpoint>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        if let Some(Versioned { format }) = load_json(&self.path)?
            && format > FORMAT
        {
            return Err(unusable(format!(
                "{} has format {format}, and this release reads up to {FORMAT}. Use a newer one",
                self.path.display()
            )));
        }
        load_json(&self.path)
    }

    pub(crate) fn discard(&self) -> io::Result<()> {
        self.disk.remove(&backup_of(&self.path))?;
        self.disk.remove(&self.path)
    }

    /// Whether a Java broker was the last to open the store.
    pub(crate) fn has_java_run(&self) -> io::Result<bool> {
        Ok(self.abort()? == Abort::Javas || self.load_javas()?.is_written_by_java)
    }

    /// Takes back all that the checkpoint vouches for. Unlike a discarded checkpoint, this one
    /// still says that no Java broker has written the log, and so keeps the transactions' horizon.
    pub(crate) fn rewind_to(&self, log_start: LogOffset) -> io::Result<()> {
        let is_javas = self.has_java_run()?;
        let Some(mut checkpoint) = self.load()?.filter(|_| !is_javas) else {
            return self.discard();
        };
        checkpoint.log_offset = log_start;
        checkpoint.last_record = None;
        checkpoint.index = None;
        checkpoint.is_final = false;
        checkpoint.transactions.forget_from(log_start);
        self.set_abort()?;
        self.disk.save_json(&self.path, &checkpoint)
    }

    /// This waits while a checkpoint is being made.
    pub(crate) fn last_offset(&self) -> LogOffset {
        *self.last.lock()
    }

    /// Returns none while a checkpoint is being made.
    pub(crate) fn try_last_offset(&self) -> Option<LogOffset> {
        self.last.try_lock().map(|last| *last)
    }

    pub(crate) fn writer(&self) -> CheckpointWriter<'_> {
        CheckpointWriter {
            checkpoints: self,
            last: self.last.lock(),
        }
    }

    pub(crate) fn load_javas(&self) -> io::Result<JavaCheckpoint> {
        let mut content = files::read(&self.java_path)?.unwrap_or_default();
        content.resize(size_of::<JavaCheckpointBytes>(), 0);
        let mut bytes = JavaCheckpointBytes::new_zeroed();
        bytes.as_mut_bytes().copy_from_slice(&content);
        let [log_time, queue_time, index_time] =
            bytes.times.map(|time| UnixMillis::new(time.get()));
        Ok(JavaCheckpoint {
            log_time,
            queue_time,
            index_time,
            is_written_by_java: bytes.times != bytes.our_copy,
        })
    }

    fn save_javas(&self, log_time: UnixMillis, index_time: UnixMillis) -> io::Result<()> {
        let is_whole = self
            .java_path
            .metadata()
            .is_ok_and(|found| found.len() >= JAVA_CHECKPOINT_BYTES);
        let file = if is_whole {
            StoreFile::open(&self.disk, &self.java_path)?
        } else {
            StoreFile::create(&self.disk, &self.java_path, JAVA_CHECKPOINT_BYTES)?
        };
        let times = [log_time, log_time, index_time].map(|time| I64::new(time.get()));
        let bytes = JavaCheckpointBytes {
            times,
            unused: [0; 40],
            our_copy: times,
        };
        file.write(0, bytes.as_bytes())?;
        Ok(file.sync()?)
    }

    pub(crate) fn abort(&self) -> io::Result<Abort> {
        Ok(match files::read(&self.abort_path)? {
            None => Abort::Absent,
            Some(content) if content == ABORT_MARK => Abort::Ours,
            Some(_) => Abort::Javas,
        })
    }

    /// Marks the store as open. The mark appears whole or not at all, since an empty one is Java's.
    pub(crate) fn set_abort(&self) -> io::Result<()> {
        self.disk
            .replace(&self.abort_path, ABORT_MARK, Backup::None)
    }

    pub(crate) fn clear_abort(&self) -> io::Result<()> {
        self.disk.remove(&self.abort_path)?;
        Ok(self.disk.sync(files::folder_of(&self.abort_path))?)
    }

    /// An offset that the log was synced to at least. It tells damage from a torn tail.
    pub(crate) fn sync_mark(&self) -> io::Result<LogOffset> {
        let content = files::read(&self.sync_mark_path)?.unwrap_or_default();
        Ok(match SyncMarkBytes::read_from_bytes(&content) {
            Ok(mark) if mark.inverted.get() == !mark.offset.get() => {
                LogOffset::new(mark.offset.get())
            }
            _ => LogOffset::ZERO,
        })
    }

    /// Sets a mark that may be lower than the last one, so it has to reach the disk.
    pub(crate) fn reset_sync_mark(&self, offset: LogOffset) -> io::Result<()> {
        *self.sync_mark_file.lock() = None;
        self.raise_sync_mark(offset)
    }

    /// The file is synced only when it is made, since an older and lower mark is still true.
    pub(crate) fn raise_sync_mark(&self, offset: LogOffset) -> io::Result<()> {
        let mark = SyncMarkBytes {
            inverted: U64::new(!offset.get()),
            offset: U64::new(offset.get()),
        };
        let mut file = self.sync_mark_file.lock();
        if let Some(file) = &*file {
            return file.write(0, mark.as_bytes());
        }
        let length = size_of::<SyncMarkBytes>() as u64;
        let file = file.insert(StoreFile::create(&self.disk, &self.sync_mark_path, length)?);
        file.write(0, mark.as_bytes())?;
        Ok(file.sync()?)
    }
}

/// The right to make a checkpoint.
pub(crate) struct CheckpointWriter<'a> {
    checkpoints: &'a Checkpoints,
    last: MutexGuard<'a, LogOffset>,
}

impl CheckpointWriter<'_> {
    /// Writes Java's checkpoint and ours. `index_time` is how far Java may trust the index.
    pub(crate) fn save(
        &mut self,
        checkpoint: &Checkpoint,
        index_time: UnixMillis,
    ) -> io::Result<()> {
        let log_time = checkpoint.last_record.map(|last| last.store_time);
        self.checkpoints
            .save_javas(log_time.unwrap_or_default(), index_time)?;
        self.checkpoints
            .disk
            .save_json(&self.checkpoints.path, checkpoint)?;
        *self.last = checkpoint.log_offset;
        Ok(())
    }
}
