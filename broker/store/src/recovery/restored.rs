//! Opening the files that a restore has laid out, and keeping everyone else out meanwhile.

use std::io;

use retrorocket_message::LogOffset;

use super::inspect::{Progress, Report, inspect, read_only};
use super::open::recover;
use super::plan::Trust;
use crate::config::Config;
use crate::health::unusable;
use crate::lock::Lock;
use crate::store::Store;

/// This file is in the side folder from the start of a restore until its check has passed.
pub(crate) const RESTORE_MARK: &str = "restoring";

pub(crate) fn refuse_if_half_restored(config: &Config) -> io::Result<()> {
    let mark = config.side_path(RESTORE_MARK);
    if mark.exists() {
        return Err(unusable(format!(
            "a restore into {} has not finished. Run `retrorocket store restore` again. If you have \
             put another store there instead, remove {}",
            config.root.display(),
            mark.display()
        )));
    }
    Ok(())
}

/// Builds queues, index and open transactions from the log.
pub(crate) fn rebuild(config: Config, lock: Lock, log_start: LogOffset) -> io::Result<Store> {
    let store = Store::unrecovered(config, Some(lock))?;
    store.index.load()?;
    store.checkpoints.rewind_to(log_start)?;
    recover(&store, Trust::LogAlone)?;
    Ok(store)
}

pub(crate) fn check_restored(config: Config, progress: Progress<'_>) -> io::Result<Report> {
    inspect(&read_only(config)?, progress)
}
