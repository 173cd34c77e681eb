//! Logs go to stderr and, if a file is given, also to that file, which rolls at 100 MB.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Mutex;
use std::{fmt, io};

use file_rotate::compression::Compression;
use file_rotate::suffix::AppendCount;
use file_rotate::{ContentLimit, FileRotate};
use retrorocket_service::files::at_path;
use retrorocket_service::settings::{LogFormat, LogLevel};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::fmt::writer::{BoxMakeWriter, MakeWriterExt};
use tracing_subscriber::prelude::*;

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

/// Installs the logger of the whole process. Call it once.
pub(crate) fn start(level: LogLevel, format: LogFormat, file: Option<&Path>) -> io::Result<()> {
    let stderr = io::stderr.with_filter(|event| event.target() != FILE_ONLY);
    let writer = match file {
        Some(path) => {
            let file = open_rolling_file(path).map_err(at_path(path))?;
            BoxMakeWriter::new(stderr.and(Mutex::new(file)))
        }
        None => BoxMakeWriter::new(stderr),
    };
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
    };
    let builder = tracing_subscriber::fmt()
        .with_writer(writer)
        .with_timer(LocalTime)
        .with_max_level(level)
        .with_target(false)
        // Reporting a failed write would write to stderr, and panic if stderr is what failed.
        .log_internal_errors(false);
    // Raft logs every vote and every try to reach a dead peer. The controller logs what matters.
    let filter = Targets::new()
        .with_default(level)
        .with_target("openraft", LevelFilter::OFF);
    match format {
        LogFormat::Json => {
            let subscriber = builder.json().flatten_event(true).finish();
            subscriber.with(filter).init();
        }
        LogFormat::Text => builder.finish().with(filter).init(),
    }
    Ok(())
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
