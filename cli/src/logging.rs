//! Logs go to stderr and, if a file is given, also to that file, which rolls at 100 MB.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Mutex;
use std::{fmt, io};

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use retrorocket_service::audit;
use retrorocket_service::files::at_path;
use retrorocket_service::settings::{LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

/// The target for events that skip stderr, because the program prints their text itself.
pub(crate) const FILE_ONLY: &str = "printed";
const MAX_FILE_BYTES: usize = 100 << 20;
const MAX_OLD_FILES: usize = 10;

struct LocalTime;

impl FormatTime for LocalTime {
    fn format_time(&self, out: &mut Writer<'_>) -> fmt::Result {
        let now = jiff::Timestamp::now().to_zoned(retrorocket_service::time_zone::local());
        write!(out, "{}", now.strftime("%Y-%m-%dT%H:%M:%S%.3f%:z"))
    }
}

/// Changes the level of the logger that was started.
pub(crate) struct LevelControl(reload::Handle<Targets, Registry>);

impl LevelControl {
    pub(crate) fn set(&self, level: LogLevel) {
        // This fails only once the logger is gone, and the process's logger never goes.
        _ = self.0.reload(filter_for(level));
    }
}

fn filter_for(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    Targets::new()
        .with_default(level.min(Level::INFO))
        .with_target("retrorocket", level)
        .with_target(audit::TARGET, Level::INFO)
        // Raft logs every vote and every try to reach a dead peer. The controller logs what matters.
        .with_target("openraft", LevelFilter::OFF)
}

/// Installs the logger of the whole process. Call it once.
pub(crate) fn start(
    level: LogLevel,
    format: LogFormat,
    file: Option<&Path>,
) -> io::Result<LevelControl> {
    let stderr = io::stderr.with_filter(|event| event.target() != FILE_ONLY);
    let writer = match file {
        Some(path) => {
            let file = open_rolling_file(path).map_err(at_path(path))?;
            BoxMakeWriter::new(stderr.and(Mutex::new(file)))
        }
        None => BoxMakeWriter::new(stderr),
    };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_timer(LocalTime)
        .with_target(false)
        // Reporting a failed write would write to stderr, and panic if stderr is what failed.
        .log_internal_errors(false);
    let (filter, handle) = reload::Layer::new(filter_for(level));
    let filtered = tracing_subscriber::registry().with(filter);
    match format {
        LogFormat::Json => filtered.with(lines.json().flatten_event(true)).init(),
        LogFormat::Text => filtered.with(lines).init(),
    }
    Ok(LevelControl(handle))
}

fn open_rolling_file(path: &Path) -> io::Result<FileRotate<AppendCount>> {
    // `FileRotate` returns no error for a path that it cannot write, so the path is tried first.
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    File::options().append(true).create(true).open(path)?;
    Ok(FileRotate::new(
        path,
        AppendCount::new(MAX_OLD_FILES),
        ContentLimit::BytesSurpassed(MAX_FILE_BYTES),
        Compression::None,
        None,
    ))
}
