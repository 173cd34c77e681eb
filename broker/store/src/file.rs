//! The store's files. Every change to one passes the [`Disk`] seam.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parking_lot::Mutex;
use retrorocket_service::disk::{Change, Disk, SyncError};
use retrorocket_service::files::{at_path, unless_missing};

use crate::map::Map;

const CHUNK_BYTES: u64 = 256 << 10;
const LOAD_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// Fail with `WouldBlock` instead of waiting for the disk.
    Cached,
    Blocking,
}

pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
}

/// What a folder holds, sorted by name. A missing folder is empty.
pub(crate) fn list(folder: &Path) -> io::Result<Vec<Listed>> {
    let mut found = Vec::new();
    let entries = unless_missing(fs::read_dir(folder)).map_err(at_path(folder))?;
    for entry in entries.into_iter().flatten() {
        let entry = entry.map_err(at_path(folder))?;
        if let Ok(name) = entry.file_name().into_string() {
            found.push(Listed {
                name,
                path: entry.path(),
            });
        }
    }
    found.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(found)
}

pub struct StoreFile {
    disk: Disk,
    file: File,
    path: PathBuf,
    map: OnceLock<Map>,
}

impl StoreFile {
    /// Makes a file of zeros, replacing any other.
    pub fn create(disk: &Disk, path: &Path, length: u64) -> io::Result<Self> {
        Ok(Self::new(disk, path, disk.create(path, length)?))
    }

    /// Falls back to reading only, so that a backup or another user's store can be checked.
    pub(crate) fn open(disk: &Disk, path: &Path) -> io::Result<Self> {
        let writable = File::options().read(true).write(true).open(path);
        let file = writable.or_else(|error| match error.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => File::open(path),
            _ => Err(error),
        });
        Ok(Self::new(disk, path, file.map_err(at_path(path))?))
    }

    fn new(disk: &Disk, path: &Path, file: File) -> Self {
        Self {
            disk: disk.clone(),
            file,
            path: path.into(),
            map: OnceLock::new(),
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        let write = || self.file.write_all_at(bytes, at);
        self.disk
            .change(&self.path, Change::Write { at, bytes }, write)
    }

    pub fn sync(&self) -> Result<(), SyncError> {
        let synced = self
            .disk
            .change(&self.path, Change::Sync, || self.file.sync_data());
        synced.map_err(SyncError::Failed)
    }

    /// Zeroes the file from an offset to its end.
    pub(crate) fn zero(&self, from: u64) -> io::Result<()> {
        self.disk.change(&self.path, Change::Zero { from }, || {
            let length = self.file.metadata()?.len();
            #[cfg(target_os = "linux")]
            {
                use rustix::fs::{FallocateFlags, fallocate};
                let punch_hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                if fallocate(&self.file, punch_hole, from, length.saturating_sub(from)).is_ok() {
                    return Ok(());
                }
            }
            let mut chunk = Vec::new();
            let mut rest = from..length;
            while let Some(at) = self.next_data(&mut rest, &mut chunk)? {
                if chunk.iter().any(|&byte| byte != 0) {
                    chunk.fill(0);
                    self.file.write_all_at(&chunk, at)?;
                }
            }
            Ok(())
        })
    }

    pub(crate) fn read(&self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file
            .read_exact_at(buffer, at)
            .map_err(at_path(&self.path))
    }

    /// Has the kernel bring `range` into its cache.
    pub(crate) fn load(&self, range: Range<usize>) -> io::Result<()> {
        let mut scratch = vec![0; LOAD_BYTES.min(range.len())];
        for at in range.clone().step_by(LOAD_BYTES) {
            let length = LOAD_BYTES.min(range.end - at);
            self.read(at as u64, &mut scratch[..length])?;
        }
        Ok(())
    }

    /// Where the system cannot tell what is in memory, a cached read waits for the disk too.
    pub(crate) fn read_in(&self, mode: ReadMode, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if mode == ReadMode::Cached {
            use rustix::io::{Errno, ReadWriteFlags, preadv2};
            let wanted = buffer.len();
            let slices = &mut [io::IoSliceMut::new(buffer)];
            match preadv2(&self.file, slices, at, ReadWriteFlags::NOWAIT) {
                Ok(count) if count == wanted => return Ok(()),
                Ok(_) | Err(Errno::AGAIN) => return Err(ErrorKind::WouldBlock.into()),
                Err(_) => {}
            }
        }
        self.read(at, buffer)
    }

    /// Reads the next chunk of `rest` that is not a hole, and returns where that chunk starts.
    pub(crate) fn next_data(
        &self,
        rest: &mut Range<u64>,
        chunk: &mut Vec<u8>,
    ) -> io::Result<Option<u64>> {
        match rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(rest.start)) {
            Ok(data) => rest.start = data,
            Err(rustix::io::Errno::NXIO) => return Ok(None),
            // This file system cannot tell holes from data, so all of it is read.
            Err(_) => {}
        }
        if rest.is_empty() {
            return Ok(None);
        }
        let at = rest.start;
        chunk.resize((rest.end - at).min(CHUNK_BYTES) as usize, 0);
        self.read(at, chunk)?;
        rest.start += chunk.len() as u64;
        Ok(Some(at))
    }

    pub(crate) fn map(&self) -> io::Result<&Map> {
        if let Some(map) = self.map.get() {
            return Ok(map);
        }
        let map = Map::new(&self.file).map_err(at_path(&self.path))?;
        Ok(self.map.get_or_init(|| map))
    }
}

/// Files and folders whose sync is left to the next checkpoint.
#[derive(Default)]
pub(crate) struct DeferredSyncs {
    paths: Mutex<HashSet<PathBuf>>,
}

impl DeferredSyncs {
    pub(crate) fn add(&self, path: &Path) {
        let mut paths = self.paths.lock();
        if !paths.contains(path) {
            paths.insert(path.into());
        }
    }

    /// Adds a folder that has a new entry, and its parents, which may be new too.
    pub(crate) fn add_with_parents(&self, folder: &Path, parents: usize) {
        for folder in folder.ancestors().take(1 + parents) {
            self.add(folder);
        }
    }

    /// Syncs them all. They lie on the volume of `folder`.
    pub(crate) fn sync(&self, disk: &Disk, folder: &Path) -> Result<(), SyncError> {
        let paths = std::mem::take(&mut *self.paths.lock());
        let result = sync_all(disk, &paths, folder);
        if result.is_err() {
            self.paths.lock().extend(paths);
        }
        result
    }
}

fn sync_all(disk: &Disk, paths: &HashSet<PathBuf>, folder: &Path) -> Result<(), SyncError> {
    /// Beyond this many files, one sync of their volume is cheaper than one for each.
    #[cfg(target_os = "linux")]
    const MAX_SINGLE_SYNCS: usize = 32;
    #[cfg(target_os = "linux")]
    if paths.len() > MAX_SINGLE_SYNCS {
        return disk.sync_by(folder, Change::SyncVolume, |file| {
            Ok(rustix::fs::syncfs(file)?)
        });
    }
    for path in paths {
        disk.sync(path)?;
    }
    Ok(())
}
