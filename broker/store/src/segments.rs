//! A folder of equally long files, each named by the offset of its first byte. The log and each queue are one.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::disk::{self, Disk, DiskFile, at_path, unusable};

/// What all folders of one kind share, a capped set of open files included.
pub(crate) struct Family {
    disk: Disk,
    file_bytes: u64,
    /// The setting to name when a file has another length.
    size_key: &'static str,
    open_limit: usize,
    open: Mutex<HashMap<(u64, u64), Arc<DiskFile>>>,
    next_id: AtomicU64,
}

impl Family {
    pub(crate) fn new(
        disk: &Disk,
        file_bytes: u64,
        size_key: &'static str,
        open_limit: usize,
    ) -> Arc<Self> {
        let (open, next_id) = Default::default();
        Arc::new(Self {
            disk: disk.clone(),
            file_bytes,
            size_key,
            open_limit,
            open,
            next_id,
        })
    }

    pub(crate) fn folder(self: &Arc<Self>, folder: PathBuf) -> Segments {
        Segments {
            folder,
            id: self.next_id.fetch_add(1, Relaxed),
            family: self.clone(),
        }
    }
}

pub(crate) struct Segments {
    pub(crate) folder: PathBuf,
    id: u64,
    family: Arc<Family>,
}

impl Segments {
    pub(crate) fn file_bytes(&self) -> u64 {
        self.family.file_bytes
    }

    pub(crate) fn disk(&self) -> &Disk {
        &self.family.disk
    }

    pub(crate) fn file_start(&self, offset: u64) -> u64 {
        offset - offset % self.file_bytes()
    }

    pub(crate) fn file_end(&self, offset: u64) -> u64 {
        self.file_start(offset) + self.file_bytes()
    }

    pub(crate) fn path(&self, offset: u64) -> PathBuf {
        self.folder.join(format!("{:020}", self.file_start(offset)))
    }

    /// The starts of the files that `range` touches.
    pub(crate) fn starts(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = u64> + use<> {
        let size = self.file_bytes();
        let files = if range.is_empty() {
            0..0
        } else {
            range.start / size..range.end.div_ceil(size)
        };
        files.map(move |file| file * size)
    }

    /// The bytes that the files cover. A last file that a crash left empty does not count.
    pub(crate) fn survey(&self) -> io::Result<Range<u64>> {
        let mut files = Vec::new();
        for (name, path) in disk::list(&self.folder)? {
            if let Some(start) = name
                .parse::<u64>()
                .ok()
                .filter(|start| name.len() == 20 && *start < 1 << 62)
            {
                files.push((start, path.metadata().map_err(at_path(&path))?.len(), path));
            }
        }
        files.pop_if(|last| last.1 == 0);
        let (size, key) = (self.file_bytes(), self.family.size_key);
        let first = files.first().map_or(0, |file| file.0);
        let mut end = first;
        for (start, length, path) in files {
            if length != size || start % size != 0 {
                return Err(unusable(format!(
                    "{} is {length} bytes long, but {key} is {size}. Set {key} to the length of the store's files, or \
                     restore this file if it alone differs",
                    path.display()
                )));
            }
            if start != end {
                return Err(unusable(format!(
                    "{} is missing, so offsets {end} to {start} are absent. Restore it, or move the files before it away",
                    self.path(end).display()
                )));
            }
            end += size;
        }
        Ok(first..end)
    }

    /// The file that holds `offset`. A reader's handle stays valid when the file is deleted.
    pub(crate) fn open(&self, offset: u64) -> io::Result<Arc<DiskFile>> {
        let mut open = self.family.open.lock();
        let key = (self.id, self.file_start(offset));
        if let Some(file) = open.get(&key) {
            return Ok(file.clone());
        }
        // Opened under the lock, or a file that is being removed could be cached again.
        let file = Arc::new(self.disk().open(&self.path(offset))?);
        let evicted: Vec<_> = match open.len() >= self.family.open_limit {
            true => open
                .extract_if(|_, _| true)
                .take(self.family.open_limit / 8 + 1)
                .collect(),
            false => Vec::new(),
        };
        open.insert(key, file.clone());
        drop(open);
        drop(evicted);
        Ok(file)
    }

    pub(crate) fn create(&self, offset: u64) -> io::Result<()> {
        self.disk()
            .create(&self.path(offset), self.file_bytes())
            .map(drop)
    }

    pub(crate) fn remove(&self, offset: u64) -> io::Result<()> {
        self.disk().remove(&self.path(offset))?;
        let closed = self
            .family
            .open
            .lock()
            .remove(&(self.id, self.file_start(offset)));
        drop(closed);
        Ok(())
    }

    /// Makes all of `files` from `offset` on read as zeros, and removes the files that then hold nothing.
    pub(crate) fn cut(&self, files: &mut Range<u64>, offset: u64) -> io::Result<()> {
        // One past the known files, for a file that a crash or a failed write left half made.
        if self.path(files.end).exists() {
            self.remove(files.end)?;
        }
        while !files.is_empty() && files.end - self.file_bytes() >= offset {
            self.remove(files.end - 1)?;
            files.end -= self.file_bytes();
        }
        if files.contains(&offset) {
            self.open(offset)?.zero(offset % self.file_bytes())?;
        }
        Ok(())
    }
}
