//! Refusing a log that is not the one which the queues and the checkpoint were made from. Recovery
//! would cut them and the offsets back to fit it.

use std::io;
use std::ops::Range;

use retrorocket_message::LogOffset;

use crate::checkpoints::Abort;
use crate::damage::NeedsRepair;
use crate::health::unusable;
use crate::store::Store;

const SAMPLED_QUEUES: usize = 64;

/// What is known of a log for which the store has no checkpoint that fits.
pub(super) struct FoundLog {
    /// The offsets that its files cover.
    pub(super) covered: Range<LogOffset>,
    pub(super) end: LogOffset,
    /// Where the last record that any queue points at ends.
    pub(super) newest_filed: LogOffset,
}

/// The queues must be loaded. This changes nothing.
pub(super) fn refuse_other_log(store: &Store, log: &FoundLog) -> io::Result<()> {
    let explain = |cause: &str| {
        format!(
            "the log in {} does not belong with the other files in {}: {cause}. Nothing was changed. \
             Mount the right volume, or correct storePathCommitLog. To go on with this log, run \
             `retrorocket store repair`, which builds the queues from it",
            store.config.log_folder.display(),
            store.config.root.display()
        )
    };
    if do_queues_disagree(store, log)? {
        return Err(unusable(explain(
            "the queues point at other records than it holds",
        )));
    }
    if let Some(end) = own_end_before(store, log)? {
        return Err(unusable(explain(&format!(
            "it starts at offset {}, and they know of no record beyond {end}",
            log.covered.start
        ))));
    }
    // It is the right log, but has lost its end. A replica under failover can refill that.
    if let Some(end) = known_end_beyond(store, log)? {
        let cause = format!(
            "it ends at offset {}, and they know of records up to {end}",
            log.end
        );
        return Err(io::Error::new(
            io::ErrorKind::InvalidData,
            NeedsRepair(explain(&cause)),
        ));
    }
    Ok(())
}

/// A busier broker's log may start where this store has never been.
fn own_end_before(store: &Store, log: &FoundLog) -> io::Result<Option<LogOffset>> {
    if store.checkpoints.load_javas()?.is_written_by_java {
        return Ok(None);
    }
    let checkpoint = store.checkpoints.load()?;
    Ok(checkpoint
        .filter(|checkpoint| checkpoint.last_record.is_some())
        .map(|checkpoint| checkpoint.log_offset.max(log.newest_filed))
        .filter(|&end| end < log.covered.start))
}

/// A copy that was made of a running store may lack the end of its last log file, and opens.
fn known_end_beyond(store: &Store, log: &FoundLog) -> io::Result<Option<LogOffset>> {
    let checkpoints = &store.checkpoints;
    let was_stopped = checkpoints.abort()? == Abort::Absent;
    let is_javas = checkpoints.load_javas()?.is_written_by_java;
    let known_end = match checkpoints.load()?.filter(|_| !is_javas) {
        Some(checkpoint) => checkpoint.log_offset,
        None if was_stopped => log.newest_filed,
        None => return Ok(None),
    };
    let lacks_file = known_end > log.covered.end;
    let ends_cleanly = store
        .log
        .files()
        .search(log.end..log.covered.end)?
        .is_none();
    let is_short = was_stopped && !is_javas && known_end > log.end && ends_cleanly;
    Ok((lacks_file || is_short).then_some(known_end))
}

/// Damage spoils a few entries, and another log most of them.
fn do_queues_disagree(store: &Store, log: &FoundLog) -> io::Result<bool> {
    let mut agreeing = 0;
    let mut disagreeing = 0;
    let mut buffer = Vec::new();
    for queue in store.queues.all().iter().take(SAMPLED_QUEUES) {
        let offsets = queue.first_at(log.covered.start)?..queue.first_at(log.end)?;
        if offsets.is_empty() {
            continue;
        }
        for offset in [offsets.start, offsets.end - 1] {
            let entry = queue.entry(offset)?;
            let Some(entry) = entry.filter(|entry| entry.is_written() && !entry.is_lost()) else {
                continue;
            };
            match store.log.files().record(entry.log_offset(), &mut buffer)? {
                Some(record) if queue.owns(offset, &record) => agreeing += 1,
                _ => disagreeing += 1,
            }
        }
    }
    Ok(disagreeing > agreeing)
}
