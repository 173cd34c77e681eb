//! The one seam that every change to a file passes, so that tests can fail it or forget it.
//!
//! Changes to folders are assumed to reach the disk in order, as on ext4 and XFS. The contents of
//! files are not.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use crate::files::{at_path, backup_of, folder_of, unless_missing, with_suffix};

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
    /// Makes the rest of a file read as zeros.
    Zero {
        from: u64,
    },
    /// Syncs a file or a folder.
    Sync,
    SyncVolume,
    Rename {
        to: &'a Path,
    },
    /// Gives the file a second name.
    Link {
        to: &'a Path,
    },
    Remove,
}

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    /// The file could not be opened, perhaps for want of a descriptor. A later attempt can be
    /// trusted.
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

/// What becomes of a replaced file's content.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backup {
    /// It stays beside the file, as `.bak`.
    Keep,
    None,
}

type Observer = dyn Fn(&Path, Change<'_>) -> io::Result<()> + Send + Sync;

#[derive(Clone, Default)]
pub struct Disk {
    observer: Option<Arc<Observer>>,
}

impl Disk {
    /// `observer` sees each change first, and fails it by returning an error.
    pub fn observed(
        observer: impl Fn(&Path, Change<'_>) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            observer: Some(Arc::new(observer)),
        }
    }

    /// Makes a change by calling `apply`. An error names the path.
    #[inline]
    pub fn change<T>(
        &self,
        path: &Path,
        change: Change<'_>,
        apply: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if let Some(observe) = &self.observer {
            observe(path, change).map_err(at_path(path))?;
        }
        apply().map_err(at_path(path))
    }

    /// Makes a file of zeros, and the folders above it.
    pub fn create(&self, path: &Path, length: u64) -> io::Result<File> {
        self.change(path, Change::Create { length }, || {
            let mut options = File::options();
            options.read(true).write(true).create(true).truncate(true);
            let file = options.open(path).or_else(|_| {
                fs::create_dir_all(folder_of(path))?;
                options.open(path)
            })?;
            file.set_len(length)?;
            Ok(file)
        })
    }

    /// Syncs a file or a folder. One that is gone needs no sync.
    pub fn sync(&self, path: &Path) -> Result<(), SyncError> {
        self.sync_by(path, Change::Sync, |file| file.sync_all())
    }

    /// Opens `path`, and makes the kind of sync that `change` names by calling `sync`.
    pub fn sync_by(
        &self,
        path: &Path,
        change: Change<'_>,
        sync: fn(File) -> io::Result<()>,
    ) -> Result<(), SyncError> {
        let opened = unless_missing(File::open(path)).map_err(at_path(path));
        let Some(file) = opened.map_err(SyncError::NotTried)? else {
            return Ok(());
        };
        self.change(path, change, || sync(file))
            .map_err(SyncError::Failed)
    }

    /// A file that is already gone is no error.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        self.change(path, Change::Remove, || {
            unless_missing(fs::remove_file(path))
        })?;
        Ok(())
    }

    /// Makes `to` a synced file with the content of `path`. On one volume they share that content,
    /// so neither may be written to afterwards.
    pub fn link_or_copy(&self, path: &Path, to: &Path) -> io::Result<()> {
        self.change(path, Change::Link { to }, || {
            fs::create_dir_all(folder_of(to))?;
            match fs::hard_link(path, to) {
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    fs::copy(path, to).map(drop)
                }
                linked => linked,
            }
        })?;
        Ok(self.sync(to)?)
    }

    fn rename(&self, path: &Path, to: &Path) -> io::Result<()> {
        self.change(path, Change::Rename { to }, || fs::rename(path, to))
    }

    /// Replaces a file so that the old or the new content survives any crash. The file's mode
    /// stays, and so does a link to it.
    pub fn replace(&self, path: &Path, content: &[u8], backup: Backup) -> io::Result<()> {
        let link_target = if path.is_symlink() {
            path.canonicalize().ok()
        } else {
            None
        };
        let path = link_target.as_deref().unwrap_or(path);
        let old = path.metadata().ok();

        let temporary = with_suffix(path, ".tmp");
        let mut file = self.create(&temporary, 0)?;
        if let Some(old) = &old {
            // Some file systems have no modes, and the content matters more.
            _ = file.set_permissions(old.permissions());
        }
        let write = Change::Write {
            at: 0,
            bytes: content,
        };
        self.change(&temporary, write, || file.write_all(content))?;
        self.change(&temporary, Change::Sync, || file.sync_all())?;

        if backup == Backup::Keep && old.is_some() {
            self.rename(path, &backup_of(path))?;
        }
        if let Err(error) = self.rename(&temporary, path) {
            // The error that matters is the rename's.
            _ = self.remove(&temporary);
            return Err(error);
        }
        // Windows cannot open a folder, and the client may run there.
        if cfg!(unix) {
            self.sync(folder_of(path))?;
        }
        Ok(())
    }

    /// Replaces one of our own JSON files, keeping a backup.
    pub fn save_json(&self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        self.replace(path, &serde_json::to_vec(value)?, Backup::Keep)
    }

    /// Replaces a JSON file that Java reads too, keeping a backup as Java does.
    pub fn save_java_json(&self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        self.replace(path, &retrorocket_fastjson::to_vec(value), Backup::Keep)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::files::load_json;

    #[test]
    fn a_damaged_file_falls_back_to_its_backup_and_never_to_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("numbers.json");
        Disk::default().save_json(&path, &[1]).unwrap();
        Disk::default().save_json(&path, &[2]).unwrap();

        fs::write(&path, "[2").unwrap();
        assert_eq!(load_json::<Vec<i32>>(&path).unwrap(), Some(vec![1]));

        fs::write(backup_of(&path), "").unwrap();
        let error = load_json::<Vec<i32>>(&path).unwrap_err().to_string();
        assert!(error.contains("numbers.json is damaged"), "{error}");
    }
}
