//! Logs go to stderr and, if a folder is set, to a file that rolls at 100 MB.

use std::io;
use std::path::Path;
use std::sync::Mutex;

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

/// The target of a line that is printed anyway, and so goes only to the file.
pub(crate) const PRINTED: &str = "printed";
const FILE_BYTES: usize = 100 << 20;
const OLD_FILES: usize = 10;

struct LocalTime;

impl FormatTime for LocalTime {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        write!(
            out,
            "{}",
            jiff::Zoned::now().strftime("%Y-%m-%dT%H:%M:%S%.3f%:z")
        )
    }
}

pub(crate) fn start(
    level: LogLevel,
    format: LogFormat,
    folder: Option<&Path>,
    file_name: &str,
) -> io::Result<()> {
    let stderr = io::stderr.with_filter(|event| event.target() != PRINTED);
    let writer = match folder {
        Some(folder) => {
            let path = folder.join(file_name);
            let open = || {
                std::fs::File::options()
                    .append(true)
                    .create(true)
                    .open(&path)
            };
            std::fs::create_dir_all(folder)
                .and_then(|()| open())
                .map_err(at_path(&path))?;
            let limit = ContentLimit::BytesSurpassed(FILE_BYTES);
            let file = FileRotate::new(
                path,
                AppendCount::new(OLD_FILES),
                limit,
                Compression::None,
                None,
            );
            BoxMakeWriter::new(stderr.and(Mutex::new(file)))
        }
        None => BoxMakeWriter::new(stderr),
    };
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
    };
    // Reporting a failed write would itself write to stderr, and panic if that is what failed.
    let builder = tracing_subscriber::fmt()
        .with_writer(writer)
        .with_timer(LocalTime)
        .log_internal_errors(false);
    let builder = builder.with_max_level(level).with_target(false);
    // Raft narrates every vote, and repeats that a peer is down. The controller says what matters.
    let filter = Targets::new()
        .with_default(level)
        .with_target("openraft", LevelFilter::OFF);
    match format {
        LogFormat::Json => builder
            .json()
            .flatten_event(true)
            .finish()
            .with(filter)
            .init(),
        LogFormat::Text => builder.finish().with(filter).init(),
    }
    Ok(())
}
