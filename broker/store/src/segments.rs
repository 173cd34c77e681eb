//! A folder of equally long files, each named by the position of its first byte. The log is one
//! such folder, and so is each queue.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;
use quick_cache::sync::Cache;
use retrorocket_service::disk::Disk;
use retrorocket_service::files::at_path;
use retrorocket_service::tasks::blocking;

use crate::file::{self, StoreFile};
use crate::health::unusable;

const NAME_DIGITS: usize = 20;
/// A file with a higher number for a name is not one of ours, and sums with it could overflow.
const MAX_POSITION: u64 = 1 << 62;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileKey {
    folder_id: u64,
    start: u64,
}

/// What all folders of one kind share: the length of their files, and a cache of open ones.
pub(crate) struct SegmentKind {
    disk: Disk,
    file_bytes: u64,
    /// The setting to name when a file has another length.
    size_setting: &'static str,
    /// Readers of this cache do not exclude each other.
    open: Cache<FileKey, Arc<StoreFile>>,
    removing: RwLock<()>,
    next_folder_id: AtomicU64,
}

impl SegmentKind {
    pub(crate) fn new(
        disk: &Disk,
        file_bytes: u64,
        size_setting: &'static str,
        open_limit: usize,
    ) -> Arc<Self> {
        Arc::new(Self {
            disk: disk.clone(),
            file_bytes,
            size_setting,
            open: Cache::new(open_limit),
            removing: RwLock::default(),
            next_folder_id: AtomicU64::new(0),
        })
    }

    pub(crate) fn in_folder(self: &Arc<Self>, folder: PathBuf) -> Segments {
        Segments {
            folder,
            folder_id: self.next_folder_id.fetch_add(1, Relaxed),
            kind: self.clone(),
        }
    }
}

pub(crate) struct Segments {
    folder: PathBuf,
    folder_id: u64,
    kind: Arc<SegmentKind>,
}

struct FoundFile {
    start: u64,
    length: u64,
    path: PathBuf,
}

impl Segments {
    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    #[inline]
    pub(crate) fn file_bytes(&self) -> u64 {
        self.kind.file_bytes
    }

    /// How far into its file a position lies.
    #[inline]
    pub(crate) fn within_file(&self, position: u64) -> u64 {
        position % self.file_bytes()
    }

    #[inline]
    pub(crate) fn file_start(&self, position: u64) -> u64 {
        position - self.within_file(position)
    }

    #[inline]
    pub(crate) fn file_end(&self, position: u64) -> u64 {
        self.file_start(position).saturating_add(self.file_bytes())
    }

    pub(crate) fn path(&self, position: u64) -> PathBuf {
        self.folder
            .join(format!("{:0NAME_DIGITS$}", self.file_start(position)))
    }

    /// The positions that the files cover. A last file that a crash left empty does not count.
    pub(crate) fn survey(&self) -> io::Result<Range<u64>> {
        let mut files = Vec::new();
        for listed in file::list(&self.folder)? {
            let start = listed
                .name
                .parse()
                .ok()
                .filter(|start| *start < MAX_POSITION);
            if let Some(start) = start.filter(|_| listed.name.len() == NAME_DIGITS) {
                let length = listed.path.metadata().map_err(at_path(&listed.path))?.len();
                files.push(FoundFile {
                    start,
                    length,
                    path: listed.path,
                });
            }
        }
        files.pop_if(|last| last.length == 0);

        let first = files.first().map_or(0, |file| file.start);
        let mut end = first;
        for file in files {
            self.check_file(&file, end)?;
            end += self.file_bytes();
        }
        Ok(first..end)
    }

    fn check_file(&self, file: &FoundFile, expected_start: u64) -> io::Result<()> {
        let FoundFile {
            start,
            length,
            path,
        } = file;
        let size = self.file_bytes();
        let setting = self.kind.size_setting;
        if *length != size || start % size != 0 {
            return Err(unusable(format!(
                "{} is {length} bytes long, but {setting} is {size}. Set {setting} to the length \
                 of the store's files, or restore this file if it alone differs",
                path.display()
            )));
        }
        if *start != expected_start {
            return Err(unusable(format!(
                "{} is missing, so offsets {expected_start} to {start} are absent. Restore it, or \
                 move the files before it away",
                self.path(expected_start).display()
            )));
        }
        Ok(())
    }

    fn key(&self, position: u64) -> FileKey {
        FileKey {
            folder_id: self.folder_id,
            start: self.file_start(position),
        }
    }

    /// The file that holds `position`. A reader's handle stays valid when the file is deleted.
    pub(crate) fn open(&self, position: u64) -> io::Result<Arc<StoreFile>> {
        let key = self.key(position);
        if let Some(file) = self.kind.open.get(&key) {
            return Ok(file);
        }
        blocking(|| self.open_and_cache(key))
    }

    fn open_and_cache(&self, key: FileKey) -> io::Result<Arc<StoreFile>> {
        // No removal may come between opening a file and caching it.
        let _no_removal = self.kind.removing.read();
        let file = Arc::new(StoreFile::open(&self.kind.disk, &self.path(key.start))?);
        self.kind.open.insert(key, file.clone());
        Ok(file)
    }

    pub(crate) fn create(&self, position: u64) -> io::Result<()> {
        self.kind
            .disk
            .create(&self.path(position), self.file_bytes())?;
        Ok(())
    }

    pub(crate) fn remove(&self, position: u64) -> io::Result<()> {
        let removing = self.kind.removing.write();
        self.kind.disk.remove(&self.path(position))?;
        // Closing a deleted file frees its blocks, so it is closed after the lock is released.
        let cached = self.kind.open.remove(&self.key(position));
        drop(removing);
        drop(cached);
        Ok(())
    }

    /// Makes all of `files` from `position` on read as zeros, and removes the files that then hold
    /// nothing.
    pub(crate) fn truncate(&self, files: &mut Range<u64>, position: u64) -> io::Result<()> {
        // A crash or a failed write may have left a half-made file after the known ones.
        if self.path(files.end).exists() {
            self.remove(files.end)?;
        }
        while !files.is_empty() && files.end - self.file_bytes() >= position {
            self.remove(files.end - 1)?;
            files.end -= self.file_bytes();
        }
        if files.contains(&position) {
            self.open(position)?.zero(self.within_file(position))?;
        }
        Ok(())
    }
}
