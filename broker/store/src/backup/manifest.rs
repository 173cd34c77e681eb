//! The list of what a backup holds. Its folder is laid out like a store.

use std::io;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use retrorocket_message::{LogOffset, UnixMillis};
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files::{at_path, load_json};
use serde::{Deserialize, Serialize};

use crate::file;
use crate::health::unusable;

pub(super) const FORMAT: u32 = 1;
pub(super) const LOG_FOLDER: &str = "commitlog";
/// A backup's folder has this extension until it is complete.
pub(super) const UNFINISHED: &str = "unfinished";
const FILE_NAME: &str = "backup.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub(super) format: u32,
    pub broker_name: String,
    pub taken_at: UnixMillis,
    pub log: Range<LogOffset>,
    /// When the log's last record was stored.
    pub last_stored_at: Option<UnixMillis>,
    pub(super) log_file_bytes: u64,
    pub(super) log_files: Vec<LogFile>,
    pub(super) other_files: Vec<OtherFile>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LogFile {
    /// The part of the log that it holds. The rest of the file is zeros.
    pub(super) part: Range<LogOffset>,
    pub(super) crc32: u32,
    /// When the broker had last written its own file, before this copy was made.
    pub(super) source_modified: SystemTime,
}

#[derive(Serialize, Deserialize)]
pub(super) struct OtherFile {
    /// It is relative to the store's root.
    pub(super) path: PathBuf,
    pub(super) crc32: u32,
}

impl Manifest {
    /// Returns none if the folder is no backup.
    pub(super) fn load(folder: &Path) -> io::Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let manifest: Option<Self> = load_json(&path)?;
        if let Some(manifest) = &manifest {
            manifest.check().map_err(at_path(&path))?;
        }
        Ok(manifest)
    }

    fn check(&self) -> io::Result<()> {
        if self.format > FORMAT {
            return Err(unusable(format!(
                "it has format {}, and this release reads up to {FORMAT}. Use a newer one",
                self.format
            )));
        }
        let is_name = |part: Component<'_>| matches!(part, Component::Normal(_));
        for OtherFile { path, .. } in &self.other_files {
            if !path.components().all(is_name) {
                return Err(unusable(format!("{} lies outside a store", path.display())));
            }
        }
        Ok(())
    }

    pub(super) fn save(&self, disk: &Disk, folder: &Path) -> io::Result<()> {
        let content = serde_json::to_vec_pretty(self)?;
        disk.replace(&folder.join(FILE_NAME), &content, Backup::None)
    }

    /// The newest complete backup in a folder of them. Their names sort by time.
    pub(super) fn latest_in(folder: &Path) -> io::Result<Option<(PathBuf, Self)>> {
        for listed in file::list(folder)?.into_iter().rev() {
            let is_finished = listed.path.extension().is_none_or(|end| end != UNFINISHED);
            if is_finished
                && listed
                    .name
                    .starts_with(|first: char| first.is_ascii_digit())
                && listed.path.is_dir()
                && let Some(manifest) = Self::load(&listed.path)?
            {
                return Ok(Some((listed.path, manifest)));
            }
        }
        Ok(None)
    }
}
