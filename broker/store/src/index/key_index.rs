//! The index as the store uses it: keys are queued in memory by appends, and written in batches.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use retrorocket_message::{LogOffset, UnixMillis};
use retrorocket_service::disk::{Disk, SyncError};

use super::files::{Chain, IndexFiles};
use super::format::{FileHead, Key, Layout};
use crate::config::Config;
use crate::file::DeferredSyncs;

/// The last record in the index.
#[derive(Clone, Copy, Default)]
pub struct IndexEnd {
    pub store_time: UnixMillis,
    pub log_offset: LogOffset,
}

struct Writing {
    files: IndexFiles,
    /// Keys that were taken from the queue and are not yet written.
    taken: Vec<Key>,
}

pub(crate) struct KeyIndex {
    writing: Mutex<Writing>,
    queued: Mutex<Vec<Key>>,
    /// The length of `queued`, for readers that do not take its lock.
    queued_count: AtomicUsize,
    deferred_syncs: DeferredSyncs,
    folder: PathBuf,
    layout: Layout,
    disk: Disk,
}

impl KeyIndex {
    /// The index is empty until it is [loaded](Self::load).
    pub(crate) fn new(config: &Config) -> Self {
        let folder = config.root.join("index");
        let layout = Layout {
            slots: config.index_slots,
            entries: config.index_entries,
        };
        let files = IndexFiles::new(config, folder.clone(), layout);
        Self {
            writing: Mutex::new(Writing {
                files,
                taken: Vec::new(),
            }),
            queued: Mutex::default(),
            queued_count: AtomicUsize::new(0),
            deferred_syncs: DeferredSyncs::default(),
            folder,
            layout,
            disk: config.disk.clone(),
        }
    }

    /// Reads the files' headers, changing nothing.
    pub(crate) fn load(&self) -> io::Result<()> {
        self.writing.lock().files.load()
    }

    pub(crate) fn heads(&self) -> Vec<FileHead> {
        self.writing.lock().files.heads().to_vec()
    }

    pub(crate) fn is_full(&self, head: &FileHead) -> bool {
        self.layout.is_full(head)
    }

    pub(crate) fn end(&self) -> IndexEnd {
        match self.writing.lock().files.heads().last() {
            Some(head) => IndexEnd {
                store_time: head.last_time,
                log_offset: head.last_offset,
            },
            None => IndexEnd::default(),
        }
    }

    /// Keeps the first files, with these headers, and deletes the rest.
    pub(crate) fn reset_to(&self, kept: &[FileHead]) -> io::Result<()> {
        self.writing.lock().files.reset_to(kept)
    }

    pub(crate) fn delete_before(&self, log_offset: LogOffset) -> io::Result<()> {
        self.writing.lock().files.delete_before(log_offset)
    }

    /// The caller holds the log's writer, so that keys are queued in the log's order.
    #[inline]
    pub(crate) fn enqueue(&self, keys: impl Iterator<Item = Key>) {
        let mut queued = self.queued.lock();
        queued.extend(keys);
        self.queued_count.store(queued.len(), Relaxed);
    }

    #[inline]
    pub(crate) fn queued_count(&self) -> usize {
        self.queued_count.load(Relaxed)
    }

    pub(crate) fn writer(&self) -> IndexWriter<'_> {
        IndexWriter {
            index: self,
            writing: self.writing.lock(),
        }
    }

    /// Writes all queued keys.
    pub(crate) fn drain(&self) -> io::Result<()> {
        self.writer().drain()
    }

    /// The chains that a key's records are in, newest file first.
    pub(crate) fn chains(&self, hash: u32) -> io::Result<Vec<Chain>> {
        let mut writer = self.writer();
        writer.drain()?;
        writer.writing.files.chains(hash)
    }

    /// Syncs all that has been written to the index's files.
    pub(crate) fn sync(&self) -> Result<(), SyncError> {
        self.deferred_syncs.sync(&self.disk, &self.folder)
    }
}

/// The right to write the index's files.
pub(crate) struct IndexWriter<'a> {
    index: &'a KeyIndex,
    writing: MutexGuard<'a, Writing>,
}

impl IndexWriter<'_> {
    fn drain(&mut self) -> io::Result<()> {
        // What an earlier failure left comes first, so that a full disk does not empty the queue
        // and so hide the backlog from appends.
        self.write_taken()?;
        self.take_queued();
        self.write_taken()
    }

    pub(crate) fn take_queued(&mut self) {
        let mut queued = self.index.queued.lock();
        let taken = &mut self.writing.taken;
        if queued.is_empty() {
            // A quiet store gives the buffers' memory back.
            queued.shrink_to_fit();
            taken.shrink_to_fit();
        } else if taken.is_empty() {
            // The two buffers change places, so that neither is allocated again under load.
            std::mem::swap(taken, &mut queued);
        } else {
            taken.append(&mut queued);
        }
        self.index.queued_count.store(0, Relaxed);
    }

    pub(crate) fn write_taken(&mut self) -> io::Result<()> {
        let Writing { files, taken } = &mut *self.writing;
        files.write(taken, &self.index.deferred_syncs)
    }

    /// Leaves the last file as Java expects it.
    pub(crate) fn seal(&mut self) -> io::Result<()> {
        self.writing.files.seal(&self.index.deferred_syncs)
    }

    pub(crate) fn last_head(&self) -> Option<FileHead> {
        self.writing.files.heads().last().cloned()
    }

    /// The store time up to which the index lies in full files, which is how far Java trusts it
    /// after a crash.
    pub(crate) fn full_files_time(&self) -> UnixMillis {
        match self.writing.files.heads() {
            [.., full, _last] => full.last_time,
            _ => UnixMillis::ZERO,
        }
    }
}
