//! Seeing a running store's tables, and its log's end, as they were at one moment.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use retrorocket_message::LogOffset;
use retrorocket_service::files;

use crate::checkpoints::Checkpoints;
use crate::config::{Config, SIDE_FOLDER, TIMERS_FILE};
use crate::file;
use crate::health::unusable;
use crate::log::{LastRecord, LogFiles};

const MAX_ATTEMPTS: usize = 200;
/// These are about one process or one host, and not about messages.
const LEFT_OUT: [&str; 5] = [
    "clients.json",
    "neighbourPort.json",
    "reserve",
    "synced",
    TIMERS_FILE,
];

/// The content of each file, by its path below the root.
type SmallFiles = BTreeMap<PathBuf, Vec<u8>>;

pub(super) struct Moment {
    pub(super) small_files: SmallFiles,
    pub(super) log: Range<LogOffset>,
    pub(super) last_record: Option<LastRecord>,
}

impl Moment {
    /// The broker is not asked to hold still. If its small files are the same before and after the
    /// log's end is found, then they belong with that end.
    pub(super) fn capture(config: &Config) -> io::Result<Self> {
        let log = LogFiles::new(config);
        let checkpoints = Checkpoints::new(config);
        let javas = checkpoints.load_javas()?;
        let synced = checkpoints.sync_mark()?;

        let mut moment = Self {
            small_files: SmallFiles::new(),
            log: LogOffset::ZERO..LogOffset::ZERO,
            last_record: None,
        };
        if !config.root.join("checkpoint").exists() {
            let root = config.root.display();
            return Err(unusable(format!(
                "there is no store in {root}; check storePathRootDir"
            )));
        }
        // The first search reads a whole file, so it is done before the files have to hold still.
        moment.find_log_end(&log)?;
        let is_short = if javas.is_written_by_java {
            let last_time = moment.last_record.map(|last| last.store_time);
            last_time.unwrap_or_default() < javas.log_time
        } else {
            moment.log.end < synced
        };
        if is_short {
            return Err(damaged_at(&log, moment.log.end));
        }

        for _ in 0..MAX_ATTEMPTS {
            moment.small_files = read_small_files(&config.root)?;
            moment.find_log_end(&log)?;
            if read_small_files(&config.root)? == moment.small_files {
                return Ok(moment);
            }
        }
        Err(io::Error::other(
            "the broker's topics or offsets change too fast to be copied at one moment; try again",
        ))
    }

    fn find_log_end(&mut self, log: &LogFiles) -> io::Result<()> {
        // A survey fails if retention deletes the first file just then.
        let covered = log.survey().or_else(|_| log.survey())?;
        let from = match self.last_record {
            Some(last) => last.log_offset,
            None => last_used_file(log, covered.clone())?,
        };
        let end = log.scan(from.max(covered.start)..covered.end, &mut |record| {
            self.last_record = Some(LastRecord {
                log_offset: record.log_offset(),
                store_time: record.store_time(),
            });
            Ok(())
        })?;
        self.log = covered.start..end.offset;
        Ok(())
    }
}

/// The last file may have been made, and not yet written.
fn last_used_file(log: &LogFiles, covered: Range<LogOffset>) -> io::Result<LogOffset> {
    let parts: Vec<_> = log.split(covered.clone()).collect();
    for part in parts.iter().rev() {
        if log.record(part.start, &mut Vec::new())?.is_some() {
            return Ok(part.start);
        }
    }
    Ok(covered.start)
}

fn read_small_files(root: &Path) -> io::Result<SmallFiles> {
    let mut paths = vec![PathBuf::from("abort"), PathBuf::from("checkpoint")];
    for folder in ["config", SIDE_FOLDER] {
        for listed in file::list(&root.join(folder))? {
            let is_wanted = !listed.name.ends_with(".tmp")
                && !LEFT_OUT.contains(&listed.name.trim_end_matches(".bak"));
            if is_wanted && !listed.path.is_dir() {
                paths.push(Path::new(folder).join(listed.name));
            }
        }
    }
    let mut small_files = SmallFiles::new();
    for path in paths {
        if let Some(content) = files::read(&root.join(&path))? {
            small_files.insert(path, content);
        }
    }
    Ok(small_files)
}

pub(super) fn damaged_at(log: &LogFiles, offset: LogOffset) -> io::Error {
    unusable(format!(
        "no backup was made, since there is no sound record at {}. If an election has just cut this \
         log, try again. Otherwise back up another replica, or stop this one and run `retrorocket \
         store repair`",
        log.place(offset)
    ))
}
