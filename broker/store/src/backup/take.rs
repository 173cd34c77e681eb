//! Making a backup. Nothing of the store is changed or locked, so its broker may run.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};

use retrorocket_message::{LogOffset, UnixMillis};
use retrorocket_service::disk::Backup;
use retrorocket_service::files::at_path;

use super::copy::{checksum_of, copy_log_file};
use super::manifest::{FORMAT, LOG_FOLDER, LogFile, Manifest, OtherFile, UNFINISHED};
use super::moment::{Moment, damaged_at};
use super::{OnProgress, Stage};
use crate::config::Config;
use crate::file;
use crate::health::unusable;
use crate::log::LogFiles;
use crate::recovery::refuse_if_half_restored;

/// Retention deletes from where a copy begins, so an attempt that it overtakes has mostly copied little.
const MAX_ATTEMPTS: usize = 100;

pub struct Taken {
    pub folder: PathBuf,
    pub manifest: Manifest,
    pub copied_bytes: u64,
    /// The bytes of log files that have not changed since the backup before.
    pub unchanged_bytes: u64,
}

/// Makes a backup in a new folder within `backups`. It is whole by itself, but shares unchanged log
/// files with the one before it.
pub fn back_up(
    config: &Config,
    broker_name: &str,
    backups: &Path,
    progress: OnProgress<'_>,
) -> io::Result<Taken> {
    refuse_if_half_restored(config)?;
    let _lock = lock(backups)?;
    for _ in 0..MAX_ATTEMPTS {
        remove_unfinished(backups)?;
        if let Some(taken) = try_back_up(config, broker_name, backups, progress)? {
            return Ok(taken);
        }
    }
    remove_unfinished(backups)?;
    Err(io::Error::other(
        "retention deletes log files faster than they are copied; back up to a faster volume",
    ))
}

/// Returns none if retention has deleted a file before it was copied. To go on without that file would
/// lose its timed messages, which were written forward beyond the backup's end.
fn try_back_up(
    config: &Config,
    broker_name: &str,
    backups: &Path,
    progress: OnProgress<'_>,
) -> io::Result<Option<Taken>> {
    let previous = Manifest::latest_in(backups)?;
    if let Some((folder, manifest)) = &previous
        && manifest.broker_name != broker_name
    {
        return Err(unusable(format!(
            "{} is a backup of {}; give each broker name a folder of its own",
            folder.display(),
            manifest.broker_name
        )));
    }

    let moment = Moment::capture(config)?;
    let last_stored_at = moment.last_record.map(|last| last.store_time);
    if let Some((folder, manifest)) = &previous
        && moment.log.end < manifest.log.end
        && last_stored_at < manifest.last_stored_at
    {
        return Err(unusable(format!(
            "{} has later messages than this store, and a restore takes the newest backup. Back up \
             a server that is up to date, or use another folder",
            folder.display()
        )));
    }
    let taken_at = config.clock.wall_time();
    let folder = backups.join(folder_name(taken_at)?);
    let unfinished = folder.with_extension(UNFINISHED);
    let mut copier = LogCopier::new(config, &unfinished, previous);
    if !copier.copy_all(&moment, progress)? {
        return Ok(None);
    }

    let mut other_files = Vec::new();
    for (path, content) in moment.small_files {
        config
            .disk
            .replace(&unfinished.join(&path), &content, Backup::None)?;
        let crc32 = crc32fast::hash(&content);
        other_files.push(OtherFile { path, crc32 });
    }
    let manifest = Manifest {
        format: FORMAT,
        broker_name: broker_name.into(),
        taken_at,
        log: moment.log,
        last_stored_at,
        log_file_bytes: config.log_file_bytes,
        log_files: copier.files,
        other_files,
    };
    manifest.save(&config.disk, &unfinished)?;
    fs::rename(&unfinished, &folder).map_err(at_path(&folder))?;
    config.disk.sync(backups)?;
    Ok(Some(Taken {
        folder,
        manifest,
        copied_bytes: copier.copied_bytes,
        unchanged_bytes: copier.unchanged_bytes,
    }))
}

fn lock(backups: &Path) -> io::Result<File> {
    fs::create_dir_all(backups).map_err(at_path(backups))?;
    let folder = File::open(backups).map_err(at_path(backups))?;
    if let Err(TryLockError::WouldBlock) = folder.try_lock() {
        let text = format!("another backup to {} is running", backups.display());
        return Err(io::Error::new(ErrorKind::ResourceBusy, text));
    }
    Ok(folder)
}

fn remove_unfinished(backups: &Path) -> io::Result<()> {
    for listed in file::list(backups)? {
        if listed.name.ends_with(&format!("Z.{UNFINISHED}")) {
            fs::remove_dir_all(&listed.path).map_err(at_path(&listed.path))?;
        }
    }
    Ok(())
}

/// The names are in UTC, so that they sort by time whatever the zone does.
fn folder_name(time: UnixMillis) -> io::Result<String> {
    let time = jiff::Timestamp::from_millisecond(time.get()).map_err(io::Error::other)?;
    Ok(time.strftime("%Y-%m-%dT%H-%M-%S-%3fZ").to_string())
}

fn log_in(backup: &Path, config: &Config) -> LogFiles {
    LogFiles::new(&Config {
        log_folder: backup.join(LOG_FOLDER),
        ..config.clone()
    })
}

struct LogCopier<'a> {
    config: &'a Config,
    source: LogFiles,
    copy: LogFiles,
    /// The log of the backup before, and what it holds.
    previous: Option<(LogFiles, Vec<LogFile>)>,
    files: Vec<LogFile>,
    copied_bytes: u64,
    unchanged_bytes: u64,
}

impl<'a> LogCopier<'a> {
    fn new(config: &'a Config, folder: &Path, previous: Option<(PathBuf, Manifest)>) -> Self {
        Self {
            config,
            source: LogFiles::new(config),
            copy: log_in(folder, config),
            previous: previous
                .map(|(folder, manifest)| (log_in(&folder, config), manifest.log_files)),
            files: Vec::new(),
            copied_bytes: 0,
            unchanged_bytes: 0,
        }
    }

    /// Returns false if retention has overtaken the copy.
    fn copy_all(&mut self, moment: &Moment, progress: OnProgress<'_>) -> io::Result<bool> {
        let folder = self.copy.folder();
        fs::create_dir_all(folder).map_err(at_path(folder))?;
        let total = moment.log.end.distance_from(moment.log.start);
        let parts: Vec<_> = self.source.split(moment.log.clone()).collect();
        for part in parts {
            let mut done = part.start.distance_from(moment.log.start);
            let mut on_bytes = |bytes: u64| {
                done += bytes;
                progress(Stage::Copying, done, total);
            };
            match self.add(part.clone(), &mut on_bytes) {
                Err(_) if !self.source.path(part.start).exists() => return Ok(false),
                result => result?,
            }
        }
        // If the log was cut and has grown again meanwhile, its last record is another.
        if let Some(last) = moment.last_record
            && last.log_offset >= moment.log.start
            && self.copy.store_time_at(last.log_offset)? != Some(last.store_time)
        {
            return Err(damaged_at(&self.source, last.log_offset));
        }
        self.config.disk.sync(self.copy.folder())?;
        Ok(true)
    }

    fn add(&mut self, part: Range<LogOffset>, on_bytes: &mut dyn FnMut(u64)) -> io::Result<()> {
        let from = self.source.path(part.start);
        let to = self.copy.path(part.start);
        let length = part.end.distance_from(part.start);
        let source_modified = from.metadata().and_then(|file| file.modified());
        let source_modified = source_modified.map_err(at_path(&from))?;

        if let Some((log, files)) = &self.previous
            && let Some(same) = files.iter().find(|file| file.part == part)
            && same.source_modified == source_modified
            // A link would pass any damage of that copy on to every later backup.
            && checksum_of(&log.path(part.start), length).is_ok_and(|crc32| crc32 == same.crc32)
            // Where the file system has no links, or that file is gone, it is copied again.
            && fs::hard_link(log.path(part.start), &to).is_ok()
        {
            self.files.push(same.clone());
            self.unchanged_bytes += length;
            on_bytes(length);
            return Ok(());
        }

        let crc32 = copy_log_file(self.config, &from, &to, length, on_bytes)?;
        let end = self.copy.scan(part.clone(), &mut |_| Ok(()))?;
        if end.offset != part.end {
            return Err(damaged_at(&self.source, end.offset));
        }
        self.files.push(LogFile {
            part,
            crc32,
            source_modified,
        });
        self.copied_bytes += length;
        Ok(())
    }
}
