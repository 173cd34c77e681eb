//! Planning the recovery of a store that we left, from our checkpoint.

use std::io;
use std::ops::Range;

use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueOffset};

use super::plan::{ByQueue, Past, Plan, Trust, damage, ended_early, live_topic, queue_end};
use crate::checkpoints::{Abort, Checkpoint};
use crate::index::FileHead;
use crate::log::{LastRecord, looks_torn};
use crate::operations::copy::Unfiled;
use crate::store::Store;

/// Our checkpoint, if it still describes this log and no Java broker has run since.
pub(super) fn own_checkpoint(
    store: &Store,
    covered: &Range<LogOffset>,
) -> io::Result<Option<Checkpoint>> {
    let Some(checkpoint) = store.checkpoints.load()? else {
        return Ok(None);
    };
    if store.checkpoints.load_javas()?.is_written_by_java {
        return Ok(None);
    }
    let is_untouched = match store.checkpoints.abort()? {
        Abort::Ours => true,
        Abort::Javas => false,
        Abort::Absent => checkpoint.is_final && !has_grown(store, covered, checkpoint.log_offset)?,
    };
    Ok((is_untouched && is_of_this_log(store, covered, &checkpoint)).then_some(checkpoint))
}

fn is_of_this_log(store: &Store, covered: &Range<LogOffset>, checkpoint: &Checkpoint) -> bool {
    let Some(last) = checkpoint.last_record else {
        return checkpoint.log_offset <= covered.start;
    };
    // On a full volume, retention may have gone past the checkpoint, but never past the last sync.
    if last.log_offset < covered.start {
        let checkpoints = &store.checkpoints;
        return checkpoints.abort().is_ok_and(|abort| abort == Abort::Ours)
            && checkpoints
                .sync_mark()
                .is_ok_and(|mark| mark >= covered.start);
    }
    // Only the time is compared: if the rest of that record is damaged, it is still this log.
    covered.contains(&last.log_offset)
        && store
            .log
            .files()
            .store_time_at(last.log_offset)
            .is_ok_and(|time| time == Some(last.store_time))
}

fn has_grown(store: &Store, covered: &Range<LogOffset>, end: LogOffset) -> io::Result<bool> {
    let files = store.log.files();
    if covered.contains(&files.file_end(end)) {
        return Ok(true);
    }
    Ok(covered.contains(&end) && files.record(end, &mut Vec::new())?.is_some())
}

pub(super) fn plan(
    store: &Store,
    covered: Range<LogOffset>,
    checkpoint: Checkpoint,
    trust: Trust,
) -> io::Result<Plan> {
    let files = store.log.files();
    let from = checkpoint.log_offset.max(covered.start);
    let synced = store.checkpoints.sync_mark()?.max(from);
    let past = if store.checkpoints.abort()? == Abort::Absent {
        Past::CleanStop
    } else {
        Past::Crash
    };
    // After a crash, entries past the checkpoint may point at records that never reached the disk.
    store.queues.load(if past == Past::CleanStop {
        LogOffset::MAX
    } else {
        from
    })?;

    let mut tail = Tail {
        store,
        trust,
        synced,
        checks_numbering: !checkpoint.is_replica,
        next_offsets: ByQueue::new(),
        last_record: checkpoint.last_record,
        torn_at: None,
        has_short_queue: false,
    };
    let scan_end = files.scan(from..covered.end, &mut |record| tail.visit(&record))?;
    let end = tail.torn_at.unwrap_or(scan_end.offset);
    if end < synced {
        return Err(ended_early(store, &scan_end));
    }

    let lacks_entries = tail.has_short_queue || !store.queues.folder().exists();
    let mut transactions = checkpoint.transactions;
    transactions.forget_before(covered.start);
    Ok(Plan {
        past,
        end,
        synced,
        scanned_from: from,
        drops_records: past == Past::Crash && files.search(end + 1..covered.end)?.is_some(),
        last_record: tail.last_record,
        unfiled: Unfiled {
            queues_from: if lacks_entries { covered.start } else { from },
            index_from: from,
        },
        index_heads: heads_as_of(store.index.heads(), checkpoint.index),
        transactions,
        tombstones: store.tombstones.table(),
        covered,
    })
}

/// The index's files as they were at the checkpoint. If someone has removed that file, older keys
/// are not found until a repair, as in Java.
fn heads_as_of(mut heads: Vec<FileHead>, saved: Option<FileHead>) -> Vec<FileHead> {
    let Some(saved) = saved else {
        return Vec::new();
    };
    let Some(position) = heads.iter().position(|head| head.name == saved.name) else {
        return Vec::new();
    };
    heads.truncate(position);
    heads.push(saved);
    heads
}

/// What the records after the checkpoint show.
struct Tail<'a> {
    store: &'a Store,
    trust: Trust,
    synced: LogOffset,
    /// A replica's queues may jump, so only a master's are checked.
    checks_numbering: bool,
    next_offsets: ByQueue<QueueOffset>,
    last_record: Option<LastRecord>,
    /// The first unsynced record that a power loss seems to have torn. The log ends there.
    torn_at: Option<LogOffset>,
    /// Some queue's files are shorter than the checkpoint says.
    has_short_queue: bool,
}

impl Tail<'_> {
    fn visit(&mut self, record: &Record<'_>) -> io::Result<()> {
        let log_offset = record.log_offset();
        if self.torn_at.is_none() && log_offset >= self.synced && looks_torn(record.properties) {
            self.torn_at = Some(log_offset);
        }
        if self.torn_at.is_some() {
            return Ok(());
        }
        self.last_record = Some(LastRecord {
            log_offset,
            store_time: record.store_time(),
        });
        match live_topic(self.store, record) {
            Some(topic) if self.checks_numbering => self.check_numbering(topic, record),
            _ => Ok(()),
        }
    }

    fn check_numbering(&mut self, topic: &str, record: &Record<'_>) -> io::Result<()> {
        let offset = record.queue_offset();
        let after_earlier_record = self
            .next_offsets
            .insert(topic, record.queue_id(), offset + 1);
        let due =
            after_earlier_record.unwrap_or_else(|| queue_end(self.store, topic, record.queue_id()));
        if offset > due && after_earlier_record.is_none() {
            self.has_short_queue = true;
        } else if offset != due && self.trust == Trust::Checkpoint {
            let cause = format!("the queue offset is {offset} where {due} is due");
            return Err(damage(self.store, record.log_offset(), &cause));
        }
        Ok(())
    }
}
