//! The commit log: every record of every topic, in the order in which it was stored.

mod commit_log;
mod files;
mod format;
mod read_ahead;

pub use commit_log::Log;
pub(crate) use commit_log::{LastRecord, LogWriter};
pub(crate) use files::{LogFiles, OPEN_FILE_LIMIT, ScanEnd};
pub use format::Flaw;
pub(crate) use format::{FILLER_BYTES, Piece, filler, looks_torn};
pub(crate) use read_ahead::{ReadAhead, Stretch};
