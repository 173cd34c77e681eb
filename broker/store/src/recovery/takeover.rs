//! Planning the recovery of a store that a Java broker left, or that has lost its side folder.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::time::Duration;

use retrorocket_message::config::{Tombstone, TombstoneTable};
use retrorocket_message::{LogOffset, UnixMillis};

use super::belonging::{self, FoundLog};
use super::plan::{ByQueue, Past, Plan, Trust, ended_early, live_topic, queue_end};
use crate::checkpoints::{Abort, JavaCheckpoint};
use crate::index::FileHead;
use crate::log::{Flaw, LastRecord, ScanEnd};
use crate::operations::copy::Unfiled;
use crate::store::Store;
use crate::transactions::OpenTransactions;

/// Java's allowance for flushes that overtake each other.
const JAVA_CHECKPOINT_MARGIN: Duration = Duration::from_secs(3);
/// After a clean stop Java checks this many of the last log files.
const FILES_THAT_JAVA_CHECKS: usize = 3;

/// What is known about a store before its log is read.
struct Takeover<'a> {
    store: &'a Store,
    covered: Range<LogOffset>,
    has_crashed: bool,
    java: JavaCheckpoint,
    /// Java deleted these topics, and left their folders empty.
    deleted_topics: BTreeSet<String>,
    /// Java files records in the log's order, so after a kill everything below this offset is
    /// filed.
    newest_filed: LogOffset,
    /// The store time of each log file's first record, up to the first file without one.
    first_times: Vec<UnixMillis>,
}

/// What reading the log's last files has shown.
struct Scanned {
    end: ScanEnd,
    last_record: Option<LastRecord>,
    queues_from: LogOffset,
}

pub(super) fn plan(store: &Store, covered: Range<LogOffset>, trust: Trust) -> io::Result<Plan> {
    let has_crashed = store.checkpoints.abort()? != Abort::Absent;
    let deleted_topics = store.queues.load(LogOffset::MAX)?;
    let mut filed_to = ByQueue::new();
    let mut newest_filed = LogOffset::ZERO;
    for queue in store.queues.all() {
        if has_crashed {
            queue.end_at_first_hole()?;
        }
        if let Some(last) = queue.last_entry()? {
            filed_to.insert(&queue.topic, queue.id, last.log_end());
            newest_filed = newest_filed.max(last.log_end());
        }
    }
    let takeover = Takeover {
        store,
        has_crashed,
        java: store.checkpoints.load_javas()?,
        deleted_topics,
        newest_filed,
        first_times: first_times(store, &covered)?,
        covered,
    };

    let from = takeover.scan_start();
    let scanned = takeover.scan(from, filed_to)?;
    if trust == Trust::Checkpoint {
        let log = FoundLog {
            covered: takeover.covered.clone(),
            end: scanned.end.offset,
            newest_filed,
        };
        belonging::refuse_other_log(store, &log)?;
    }
    let drops_records = takeover.judge_tail(&scanned)?;
    let end = scanned.end.offset;
    let index_heads = takeover.sound_index_heads();
    Ok(Plan {
        past: Past::Foreign,
        end,
        synced: from,
        scanned_from: from,
        drops_records,
        last_record: scanned.last_record,
        unfiled: Unfiled {
            queues_from: scanned.queues_from.min(end),
            index_from: takeover.index_from(&index_heads, from..end)?,
        },
        index_heads,
        transactions: OpenTransactions::starting_at(end),
        tombstones: takeover.tombstones(end),
        covered: takeover.covered,
    })
}

fn first_times(store: &Store, covered: &Range<LogOffset>) -> io::Result<Vec<UnixMillis>> {
    let files = store.log.files();
    let mut times = Vec::new();
    let mut buffer = Vec::new();
    for file in files.split(covered.clone()) {
        let Some(record) = files.record(file.start, &mut buffer)? else {
            break;
        };
        times.push(record.store_time());
    }
    Ok(times)
}

impl Takeover<'_> {
    /// Where Java's own recovery would start, or earlier if the queues end before that.
    fn scan_start(&self) -> LogOffset {
        let file_number = if self.has_crashed {
            let flushed = self.java.log_time.min(self.java.queue_time) - JAVA_CHECKPOINT_MARGIN;
            self.first_times
                .iter()
                .rposition(|time| *time <= flushed)
                .unwrap_or(0)
        } else {
            self.first_times
                .len()
                .saturating_sub(FILES_THAT_JAVA_CHECKS)
        };
        let javas_start =
            self.covered.start + file_number as u64 * self.store.config.log_file_bytes;
        let last_filed_file = self.store.log.files().file_start(self.newest_filed);
        javas_start.min(last_filed_file).max(self.covered.start)
    }

    /// Finds the log's end, and the first record that its queue lacks. `filed_to` says where each
    /// queue's last record ends.
    fn scan(&self, from: LogOffset, mut filed_to: ByQueue<LogOffset>) -> io::Result<Scanned> {
        let mut last_record = None;
        let mut queues_from = LogOffset::MAX;
        let end = self
            .store
            .log
            .files()
            .scan(from..self.covered.end, &mut |record| {
                let log_offset = record.log_offset();
                last_record = Some(LastRecord {
                    log_offset,
                    store_time: record.store_time(),
                });
                let Some(topic) = live_topic(self.store, &record) else {
                    return Ok(());
                };
                let is_filed = filed_to
                    .get(topic, record.queue_id())
                    .is_some_and(|end| log_offset < *end);
                let is_deleted =
                    || log_offset < self.newest_filed && self.deleted_topics.contains(topic);
                if is_filed || is_deleted() {
                    return Ok(());
                }
                let lacks_earlier =
                    record.queue_offset() > queue_end(self.store, topic, record.queue_id());
                queues_from = queues_from.min(if lacks_earlier {
                    self.covered.start
                } else {
                    log_offset
                });
                // Only a queue's first unfiled record can tell whether earlier ones are missing.
                filed_to.insert(topic, record.queue_id(), LogOffset::MAX);
                Ok(())
            })?;
        Ok(Scanned {
            end,
            last_record,
            queues_from,
        })
    }

    /// Java leaves old bytes past its end, so a flaw is damage only if there is proof that what
    /// follows was once flushed. Returns whether whole records lie past the end.
    fn judge_tail(&self, scanned: &Scanned) -> io::Result<bool> {
        let ScanEnd { offset: end, flaw } = scanned.end;
        let later_record = self.store.log.files().search(end + 1..self.covered.end)?;
        let last_time = scanned
            .last_record
            .map(|last| last.store_time)
            .unwrap_or_default();
        let was_flushed = later_record.is_some_and(|later| {
            later.store_time >= last_time
                && (!self.has_crashed || later.store_time < self.java.log_time)
        });
        let was_filed = !self.has_crashed
            && self.newest_filed > end
            && flaw.is_some_and(|flaw| flaw != Flaw::Blank);
        if was_flushed || was_filed || flaw.is_some_and(Flaw::is_later_form) {
            return Err(ended_early(self.store, &scanned.end));
        }
        Ok(later_record.is_some())
    }

    /// After a crash only the index files that Java had filled and flushed are kept.
    fn sound_index_heads(&self) -> Vec<FileHead> {
        let index = &self.store.index;
        let was_flushed =
            |head: &FileHead| index.is_full(head) && head.last_time <= self.java.index_time;
        let is_sound =
            |head: &FileHead| !head.is_empty() && (!self.has_crashed || was_flushed(head));
        index.heads().into_iter().take_while(is_sound).collect()
    }

    /// Where indexing goes on, after the files that are `kept`.
    fn index_from(&self, kept: &[FileHead], scanned: Range<LogOffset>) -> io::Result<LogOffset> {
        if !self.store.config.index_enabled {
            return Ok(scanned.end);
        }
        let heads = self.store.index.heads();
        let is_complete = !self.has_crashed && kept.len() == heads.len();
        let resume_at = match (kept.last(), heads.first()) {
            (Some(last_kept), _) => last_kept.last_offset,
            (None, Some(first)) => first.first_offset,
            (None, None) => return Ok(scanned.start),
        };
        let mut buffer = Vec::new();
        let record = if (self.covered.start..scanned.end).contains(&resume_at) {
            self.store.log.files().record(resume_at, &mut buffer)?
        } else {
            None
        };
        Ok(match record {
            Some(last_indexed) if is_complete => last_indexed.log_end().max(scanned.start),
            // That record's keys may be split between a kept file and a dropped one.
            Some(record) => record.log_offset(),
            None if is_complete => scanned.start,
            None => self.covered.start,
        })
    }

    fn tombstones(&self, end: LogOffset) -> TombstoneTable {
        let mut table = self.store.tombstones.table();
        // If the log has been replaced, its records are newer than the tombstones that they lie
        // under.
        let first_time = self.first_times.first().copied().unwrap_or(UnixMillis::MAX);
        table
            .topics
            .retain(|_, tombstone| first_time <= tombstone.time);
        if self.newest_filed == LogOffset::ZERO {
            return table;
        }
        for topic in &self.deleted_topics {
            let tombstone = Tombstone {
                log_offset: self.newest_filed.min(end),
                time: self.store.config.clock.wall_time(),
                ..Tombstone::default()
            };
            table.topics.insert(topic.clone(), tombstone);
        }
        table
    }
}
