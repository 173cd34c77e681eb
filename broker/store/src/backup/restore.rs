//! Making a store from a backup. No broker opens that store until it has passed its check.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use retrorocket_service::disk::Backup;
use retrorocket_service::files::{at_path, folder_of, unless_missing};

use super::copy::copy_log_file;
use super::manifest::{LOG_FOLDER, LogFile, Manifest, OtherFile};
use super::{OnProgress, Stage};
use crate::config::{Config, SIDE_FOLDER};
use crate::file;
use crate::health::unusable;
use crate::lock::Lock;
use crate::log::LogFiles;
use crate::recovery::{self, RESTORE_MARK, Report};
use crate::store::Store;

const FOLDERS: [&str; 4] = ["config", "consumequeue", "index", SIDE_FOLDER];
const FILES: [&str; 2] = ["abort", "checkpoint"];

pub struct Restored {
    pub folder: PathBuf,
    pub manifest: Manifest,
    pub report: Report,
}

/// `from` is one backup, or a folder of them of which the newest is taken. `complete` is for the
/// files that the store knows nothing of, and may fail the restore.
pub fn restore(
    config: &Config,
    broker_name: &str,
    from: &Path,
    progress: OnProgress<'_>,
    complete: &dyn Fn(&Arc<Store>) -> io::Result<()>,
) -> io::Result<Restored> {
    let (folder, manifest) = find(from)?;
    refuse_other_broker(config, broker_name, &manifest)?;
    let lock = Lock::take(config)?;
    let mark = config.side_path(RESTORE_MARK);
    if let Some(path) = files_of_store(config)?.first() {
        return Err(unusable(format!(
            "{} exists, and a restore overwrites nothing. Move the old store away first, or what a \
             restore that was interrupted has left",
            path.display()
        )));
    }
    config.disk.replace(&mark, b"", Backup::None)?;
    config.disk.sync(&config.root)?;

    let report = match fill(config, lock, &folder, &manifest, progress, complete) {
        Ok(report) => report,
        Err(error) => {
            // What stays behind is named by the next restore, and the mark keeps brokers out.
            _ = remove_files_of_store(config);
            return Err(error);
        }
    };
    config.disk.remove(&mark)?;
    config.disk.sync(folder_of(&mark))?;
    Ok(Restored {
        folder,
        manifest,
        report,
    })
}

/// Makes the store in empty folders, and checks it.
fn fill(
    config: &Config,
    lock: Lock,
    folder: &Path,
    manifest: &Manifest,
    progress: OnProgress<'_>,
    complete: &dyn Fn(&Arc<Store>) -> io::Result<()>,
) -> io::Result<Report> {
    copy_files(config, folder, manifest, progress)?;
    let total = manifest.log.end.distance_from(manifest.log.start);
    progress(Stage::Rebuilding, 0, total);
    let store = Arc::new(recovery::rebuild(config.clone(), lock, manifest.log.start)?);
    complete(&store)?;
    store.close()?;
    drop(store);

    let on_progress = &mut |done, total| progress(Stage::Checking, done, total);
    let report = recovery::check_restored(config.clone(), on_progress)?;
    if let Some(problem) = report.problems.first() {
        return Err(unusable(format!(
            "the restored store fails its check: {problem}"
        )));
    }
    if report.log != manifest.log {
        return Err(unusable(format!(
            "the restored log has offsets {} to {}, and the backup's had {} to {}",
            report.log.start, report.log.end, manifest.log.start, manifest.log.end
        )));
    }
    Ok(report)
}

fn find(from: &Path) -> io::Result<(PathBuf, Manifest)> {
    if let Some(manifest) = Manifest::load(from)? {
        return Ok((from.into(), manifest));
    }
    Manifest::latest_in(from)?
        .ok_or_else(|| unusable(format!("there is no complete backup in {}", from.display())))
}

fn refuse_other_broker(config: &Config, broker_name: &str, manifest: &Manifest) -> io::Result<()> {
    if manifest.broker_name != broker_name {
        return Err(unusable(format!(
            "the backup is of {}, but brokerName is {broker_name}",
            manifest.broker_name
        )));
    }
    if manifest.log_file_bytes != config.log_file_bytes {
        return Err(unusable(format!(
            "the backup needs mapedFileSizeCommitLog={}, but that is {}",
            manifest.log_file_bytes, config.log_file_bytes
        )));
    }
    Ok(())
}

/// The mark of a restore is not among them, nor are a volume's own files, such as `lost+found`.
fn files_of_store(config: &Config) -> io::Result<Vec<PathBuf>> {
    let mut listed = file::list(&config.log_folder)?;
    listed.retain(|file| file.name.bytes().all(|byte| byte.is_ascii_digit()));
    for folder in FOLDERS {
        listed.extend(file::list(&config.root.join(folder))?);
    }
    listed.retain(|file| file.name != RESTORE_MARK);
    let mut paths: Vec<PathBuf> = listed.into_iter().map(|file| file.path).collect();
    let files = FILES.iter().map(|name| config.root.join(name));
    paths.extend(files.filter(|path| path.exists()));
    Ok(paths)
}

fn remove_files_of_store(config: &Config) -> io::Result<()> {
    for path in &files_of_store(config)? {
        if path.is_dir() {
            fs::remove_dir_all(path).map_err(at_path(path))?;
        } else {
            config.disk.remove(path)?;
        }
    }
    Ok(())
}

fn copy_files(
    config: &Config,
    folder: &Path,
    manifest: &Manifest,
    progress: OnProgress<'_>,
) -> io::Result<()> {
    for OtherFile { path, crc32 } in &manifest.other_files {
        let from = folder.join(path);
        let content = unless_missing(fs::read(&from)).map_err(at_path(&from))?;
        let content = content.filter(|content| crc32fast::hash(content) == *crc32);
        let content = content.ok_or_else(|| damaged(&from))?;
        config
            .disk
            .replace(&config.root.join(path), &content, Backup::None)?;
    }

    let source = LogFiles::new(&Config {
        log_folder: folder.join(LOG_FOLDER),
        ..config.clone()
    });
    let log = LogFiles::new(config);
    let total = manifest.log.end.distance_from(manifest.log.start);
    let mut done = 0;
    let mut on_bytes = |bytes: u64| {
        done += bytes;
        progress(Stage::Copying, done, total);
    };
    for LogFile { part, crc32, .. } in &manifest.log_files {
        let from = source.path(part.start);
        let length = part.end.distance_from(part.start);
        if copy_log_file(config, &from, &log.path(part.start), length, &mut on_bytes)? != *crc32 {
            return Err(damaged(&from));
        }
    }
    Ok(config.disk.sync(&config.log_folder)?)
}

fn damaged(path: &Path) -> io::Error {
    unusable(format!(
        "{} is missing, or not as it was backed up. Restore another backup",
        path.display()
    ))
}
