//! Refusing a store whose log is absent. Recovery would cut the queues and the offsets back to an empty log.

use std::io;

use crate::Config;
use crate::disk::unusable;
use crate::log::Log;
use crate::queues::Queues;
use crate::side::Side;

/// Changes nothing, and runs before the store's lock is taken, since that creates the log's folder.
pub(super) fn refuse_if_missing(config: &Config) -> io::Result<()> {
    if !Log::new(config).segments.survey()?.is_empty() {
        return Ok(());
    }
    let Some(witness) = witness_of_log(config)? else {
        return Ok(());
    };
    Err(unusable(format!(
        "there is no log in {}, but {witness} in {} points into one. Nothing was changed. Mount the log's volume, or \
         set storePathCommitLog, which does not follow storePathRootDir. If the log is gone for good, move the folders \
         consumequeue, index and retrorocket away",
        config.log_folder.display(),
        config.root.display()
    )))
}

/// Names a part of the store that has seen records.
fn witness_of_log(config: &Config) -> io::Result<Option<String>> {
    let side = Side::new(config);
    let java_ran_since = side.java_checkpoint()?.written_by_java;
    if let Some(checkpoint) = side.checkpoint()?.filter(|_| !java_ran_since) {
        let has_records =
            checkpoint.last_record.is_some() || side.synced_mark()? > checkpoint.log_offset;
        return Ok(has_records.then(|| "the checkpoint".into()));
    }
    let queues = Queues::new(config);
    queues.load(u64::MAX)?;
    for queue in queues.all() {
        if queue.last_entry()?.is_some_and(|entry| !entry.is_blank()) {
            return Ok(Some(format!("queue {} of {}", queue.id, queue.topic)));
        }
    }
    Ok(None)
}
