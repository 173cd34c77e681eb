//! The one seam that every change to the store passes, so that tests can fail it or forget it.
//!
//! Changes to folders are assumed to reach the disk in order, as on ext4 and XFS. File contents are not.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use retrorocket_fastjson as json;
use retrorocket_service::files::with_suffix;
pub(crate) use retrorocket_service::files::{at_path, folder_of, unless_missing};
use serde::Serialize;

use crate::map::Map;

/// Beyond this many files, one sync of their volume is cheaper than one for each.
const SYNC_SINGLY: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// Makes a file of zeros, replacing any other.
    Create {
        length: u64,
    },
    Write {
        at: u64,
        bytes: &'a [u8],
    },
    Zero {
        from: u64,
    },
    /// Of a file or a folder.
    Sync,
    SyncVolume,
    Rename {
        to: &'a Path,
    },
    Remove,
}

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    /// The file could not be opened, for want of a descriptor perhaps. A later attempt can be trusted.
    #[error(transparent)]
    NotTried(io::Error),
    /// The kernel may have dropped the pages, and would report a second attempt as a success.
    #[error(transparent)]
    Failed(io::Error),
}

impl From<SyncError> for io::Error {
    fn from(error: SyncError) -> Self {
        let (SyncError::NotTried(cause) | SyncError::Failed(cause)) = error;
        cause
    }
}

fn open_to_sync(path: &Path) -> Result<Option<File>, SyncError> {
    unless_missing(File::open(path))
        .map_err(at_path(path))
        .map_err(SyncError::NotTried)
}

type Observer = dyn Fn(&Path, Change<'_>) -> io::Result<()> + Send + Sync;

#[derive(Clone, Default)]
pub struct Disk {
    observer: Option<Arc<Observer>>,
    unsynced: Arc<Mutex<HashSet<PathBuf>>>,
}

/// The store, as it is, cannot be used. The text names the place and the remedy.
pub(crate) fn unusable(text: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, text)
}

/// The names and paths in a folder, sorted. A missing folder is empty.
pub(crate) fn list(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
    let mut found = Vec::new();
    for entry in unless_missing(fs::read_dir(folder))
        .map_err(at_path(folder))?
        .into_iter()
        .flatten()
    {
        let entry = entry.map_err(at_path(folder))?;
        found.extend(
            entry
                .file_name()
                .into_string()
                .ok()
                .map(|name| (name, entry.path())),
        );
    }
    found.sort();
    Ok(found)
}

impl Disk {
    /// `observer` sees each change first, and fails it by returning an error.
    pub fn observed(
        observer: impl Fn(&Path, Change<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            observer: Some(Arc::new(observer)),
            ..Self::default()
        }
    }

    fn change<T>(
        &self,
        path: &Path,
        change: Change<'_>,
        apply: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.observer
            .as_ref()
            .map_or(Ok(()), |observe| observe(path, change))
            .and_then(|()| apply())
            .map_err(at_path(path))
    }

    pub fn create(&self, path: &Path, length: u64) -> io::Result<DiskFile> {
        let file = self.change(path, Change::Create { length }, || {
            let open = || {
                File::options()
                    .read(true)
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .open(path)
            };
            let file =
                open().or_else(|_| fs::create_dir_all(folder_of(path)).and_then(|()| open()))?;
            file.set_len(length).map(|()| file)
        })?;
        Ok(DiskFile {
            disk: self.clone(),
            file,
            path: path.into(),
            map: OnceLock::new(),
        })
    }

    /// Falls back to reading only, so that a backup or another user's store can be checked.
    pub(crate) fn open(&self, path: &Path) -> io::Result<DiskFile> {
        let file = File::options()
            .read(true)
            .write(true)
            .open(path)
            .or_else(|error| match error.kind() {
                ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => File::open(path),
                _ => Err(error),
            });
        Ok(DiskFile {
            disk: self.clone(),
            file: file.map_err(at_path(path))?,
            path: path.into(),
            map: OnceLock::new(),
        })
    }

    /// Of a file or a folder. One that is gone needs no sync.
    pub fn sync(&self, path: &Path) -> Result<(), SyncError> {
        let Some(file) = open_to_sync(path)? else {
            return Ok(());
        };
        self.change(path, Change::Sync, || file.sync_all())
            .map_err(SyncError::Failed)
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(path, Change::Remove, || {
            unless_missing(fs::remove_file(path)).map(drop)
        })
    }

    pub(crate) fn rename(&self, path: &Path, to: &Path) -> io::Result<()> {
        self.change(path, Change::Rename { to }, || fs::rename(path, to))
    }

    /// Leaves the sync of a file or folder to the next checkpoint.
    pub(crate) fn sync_later(&self, path: &Path) {
        let mut unsynced = self.unsynced.lock();
        if !unsynced.contains(path) {
            unsynced.insert(path.into());
        }
    }

    /// Syncs what was left for later, all of which lies under `folders`.
    pub(crate) fn sync_pending(&self, folders: &[PathBuf]) -> Result<(), SyncError> {
        let unsynced = std::mem::take(&mut *self.unsynced.lock());
        let result = self.sync_all(&unsynced, folders);
        if result.is_err() {
            self.unsynced.lock().extend(unsynced);
        }
        result
    }

    fn sync_all(&self, paths: &HashSet<PathBuf>, folders: &[PathBuf]) -> Result<(), SyncError> {
        #[cfg(target_os = "linux")]
        if paths.len() > SYNC_SINGLY {
            for folder in folders {
                let Some(file) = open_to_sync(folder)? else {
                    continue;
                };
                self.change(folder, Change::SyncVolume, || Ok(rustix::fs::syncfs(file)?))
                    .map_err(SyncError::Failed)?;
            }
            return Ok(());
        }
        paths.iter().try_for_each(|path| self.sync(path))
    }

    /// Replaces a JSON file so that the old or the new content survives any crash. The old stays as `.bak`.
    pub fn save(&self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        let temporary = with_suffix(path, ".tmp");
        let file = self.create(&temporary, 0)?;
        file.write(0, &json::to_vec(value))?;
        file.sync()?;
        if path.exists() {
            self.rename(path, &with_suffix(path, ".bak"))?;
        }
        self.rename(&temporary, path)?;
        Ok(self.sync(folder_of(path))?)
    }
}

pub struct DiskFile {
    disk: Disk,
    file: File,
    pub(crate) path: PathBuf,
    map: OnceLock<Map>,
}

impl DiskFile {
    pub fn write(&self, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.disk
            .change(&self.path, Change::Write { at, bytes }, || {
                self.file.write_all_at(bytes, at)
            })
    }

    pub fn sync(&self) -> Result<(), SyncError> {
        self.disk
            .change(&self.path, Change::Sync, || self.file.sync_data())
            .map_err(SyncError::Failed)
    }

    /// Zeroes the file from an offset to its end.
    pub(crate) fn zero(&self, from: u64) -> io::Result<()> {
        self.disk.change(&self.path, Change::Zero { from }, || {
            let length = self.file.metadata()?.len();
            #[cfg(target_os = "linux")]
            {
                use rustix::fs::{FallocateFlags as Flags, fallocate};
                if fallocate(
                    &self.file,
                    Flags::PUNCH_HOLE | Flags::KEEP_SIZE,
                    from,
                    length.saturating_sub(from),
                )
                .is_ok()
                {
                    return Ok(());
                }
            }
            self.visit_data(from..length, |at, bytes| {
                if bytes.iter().any(|&byte| byte != 0) {
                    self.file.write_all_at(&vec![0; bytes.len()], at)?;
                }
                Ok(None::<()>)
            })
            .map(drop)
        })
    }

    pub(crate) fn read(&self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file
            .read_exact_at(buffer, at)
            .map_err(at_path(&self.path))
    }

    /// Fails with `WouldBlock` if the bytes are not in memory, where the system can tell.
    pub(crate) fn read_cached(&self, at: u64, buffer: &mut [u8]) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        {
            use rustix::io::{Errno, ReadWriteFlags, preadv2};
            match preadv2(
                &self.file,
                &mut [io::IoSliceMut::new(buffer)],
                at,
                ReadWriteFlags::NOWAIT,
            ) {
                Ok(count) if count == buffer.len() => return Ok(()),
                Ok(_) | Err(Errno::AGAIN) => return Err(ErrorKind::WouldBlock.into()),
                Err(_) => {}
            }
        }
        self.read(at, buffer)
    }

    /// Shows `visit` the parts of `range` that are not holes, a chunk at a time, until it finds something.
    pub(crate) fn visit_data<T>(
        &self,
        mut range: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        let mut buffer = Vec::new();
        while !range.is_empty() {
            match rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Data(range.start)) {
                Ok(data) => range.start = data.min(range.end),
                Err(rustix::io::Errno::NXIO) => break,
                Err(_) => {}
            }
            buffer.resize((range.end - range.start).min(256 << 10) as usize, 0);
            self.read(range.start, &mut buffer)?;
            if let Some(found) = visit(range.start, &buffer)? {
                return Ok(Some(found));
            }
            range.start += buffer.len() as u64;
        }
        Ok(None)
    }

    pub(crate) fn map(&self) -> io::Result<&Map> {
        if let Some(map) = self.map.get() {
            return Ok(map);
        }
        let map = Map::new(&self.file).map_err(at_path(&self.path))?;
        Ok(self.map.get_or_init(|| map))
    }
}
