//! Refusing a store whose log is absent. Recovery would cut the queues and the offsets back to an
//! empty log.

use std::io;

use retrorocket_message::LogOffset;

use crate::checkpoints::Checkpoints;
use crate::config::Config;
use crate::health::unusable;
use crate::log::LogFiles;
use crate::queues::Queues;

/// This changes nothing. It runs before the store's lock is taken, since that creates the log's
/// folder.
pub(super) fn refuse_if_missing(config: &Config) -> io::Result<()> {
    if !LogFiles::new(config).survey()?.is_empty() {
        return Ok(());
    }
    let Some(part) = part_that_has_seen_records(config)? else {
        return Ok(());
    };
    Err(unusable(format!(
        "there is no log in {}, but {part} in {} points into one. Nothing was changed. Mount the \
         log's volume, or set storePathCommitLog, which does not follow storePathRootDir. If the \
         log is gone for good, move the folders consumequeue, index and retrorocket away",
        config.log_folder.display(),
        config.root.display()
    )))
}

fn part_that_has_seen_records(config: &Config) -> io::Result<Option<String>> {
    let checkpoints = Checkpoints::new(config);
    if let Some(checkpoint) = checkpoints.load()?
        && !checkpoints.load_javas()?.is_written_by_java
    {
        let has_records =
            checkpoint.last_record.is_some() || checkpoints.sync_mark()? > checkpoint.log_offset;
        return Ok(has_records.then(|| "the checkpoint".into()));
    }
    let queues = Queues::new(config);
    queues.load(LogOffset::MAX)?;
    for queue in queues.all() {
        if queue.last_entry()?.is_some() {
            return Ok(Some(format!("queue {} of {}", queue.id, queue.topic)));
        }
    }
    Ok(None)
}
