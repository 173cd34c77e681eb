//! Deciding, without changing anything, where the log ends and what must be rebuilt.

use std::io;
use std::ops::Range;

use foldhash::HashMap;
use retrorocket_message::now_millis;
use retrorocket_message::record::{Record, RecordError};
use retrorocket_remoting::bodies::{Tombstone, Tombstones};

use super::Trust;
use crate::Store;
use crate::batch::looks_torn;
use crate::disk::unusable;
use crate::index::Head;
use crate::log::{Flaw, Stop};
use crate::queues::folder_name;
use crate::side::{Abort, Checkpoint, JavaCheckpoint, LastRecord};
use crate::transactions::Transactions;

/// Java's allowance for flushes that overtake each other.
const JAVA_CHECKPOINT_MARGIN_MILLIS: i64 = 3000;

#[derive(Default)]
pub(super) struct Plan {
    pub(super) files: Range<u64>,
    pub(super) end: u64,
    /// The log is known to be synced below this.
    pub(super) synced: u64,
    pub(super) checkpointed: u64,
    /// The cut tail, if it holds whole records.
    pub(super) dropped: Option<Range<u64>>,
    pub(super) last_record: Option<LastRecord>,
    pub(super) queues_from: u64,
    pub(super) index_from: u64,
    pub(super) index_heads: Vec<Head>,
    pub(super) transactions: Transactions,
    pub(super) tombstones: Tombstones,
    /// Java wrote last, or the side folder is gone.
    pub(super) is_foreign: bool,
    /// We stopped cleanly and nothing has changed since, so nothing lies past any end.
    pub(super) is_tidy: bool,
}

impl Plan {
    pub(super) fn make(store: &Store, trust: Trust) -> io::Result<Self> {
        let files = store.log.segments.survey()?;
        let mut plan = Self {
            files,
            tombstones: store.tombstones(),
            ..Self::default()
        };
        match plan.own_checkpoint(store)? {
            Some(checkpoint) => plan.resume(store, checkpoint, trust)?,
            None => plan.take_over(store)?,
        }
        if trust == Trust::LogAlone {
            (plan.queues_from, plan.index_from, plan.index_heads) =
                (plan.files.start, plan.files.start, Vec::new());
        }
        plan.is_tidy &= plan.queues_from == plan.end;
        let replay_from = plan.queues_from.min(plan.index_from);
        if replay_from < plan.checkpointed {
            plan.require_whole(store, replay_from..plan.checkpointed)?;
        }
        for tombstone in plan
            .tombstones
            .topics
            .values_mut()
            .filter(|tombstone| tombstone.log_offset > plan.end)
        {
            // Only a replica hears of a deletion before its log gets there.
            (tombstone.log_offset, tombstone.queue_ends) = (plan.end, Default::default());
        }
        Ok(plan)
    }

    /// Our checkpoint, if it still describes this log and no Java broker has run since.
    fn own_checkpoint(&self, store: &Store) -> io::Result<Option<Checkpoint>> {
        let (abort, java) = (store.side.abort()?, store.side.java_checkpoint()?);
        let Some(checkpoint) = store.side.checkpoint()?.filter(|_| !java.written_by_java) else {
            return Ok(None);
        };
        let (mut buffer, at) = (Vec::new(), checkpoint.log_offset);
        let same_log = match checkpoint.last_record {
            // The time alone: if the rest of that record is damaged, it is still this log.
            Some(last) if self.files.contains(&last.log_offset) => {
                let (segments, mut time) = (&store.log.segments, [0; 8]);
                let within = last.log_offset % segments.file_bytes() + 56;
                segments
                    .open(last.log_offset)?
                    .read(within, &mut time)
                    .is_ok()
                    && i64::from_be_bytes(time) == last.store_time
            }
            Some(_) => false,
            None => at <= self.files.start,
        };
        let untouched = match abort {
            Abort::Ours => true,
            Abort::Javas => false,
            Abort::Absent => {
                let next_file = store.log.segments.file_end(at);
                let grew = self.files.contains(&at) && store.log.record(at, &mut buffer)?.is_some();
                checkpoint.is_final && !grew && !self.files.contains(&next_file)
            }
        };
        Ok((same_log && untouched).then_some(checkpoint))
    }

    fn resume(&mut self, store: &Store, checkpoint: Checkpoint, trust: Trust) -> io::Result<()> {
        let from = checkpoint.log_offset.max(self.files.start);
        self.is_tidy = store.side.abort()? == Abort::Absent;
        (self.checkpointed, self.queues_from, self.last_record) =
            (from, from, checkpoint.last_record);
        self.synced = store.side.synced_mark()?.max(from);
        self.transactions = checkpoint.transactions;
        self.transactions.open = self.transactions.open.split_off(&self.files.start);
        store
            .queues
            .load(if self.is_tidy { u64::MAX } else { from })?;
        if !store.queues.folder.exists() {
            self.queues_from = self.files.start;
        }

        let (mut expected, mut torn_at) = (HashMap::<String, HashMap<u32, u64>>::default(), None);
        let stop = store.log.scan(from..self.files.end, |record| {
            let at = record.log_offset();
            if torn_at.is_some() || (at >= self.synced && looks_torn(record.properties)) {
                torn_at.get_or_insert(at);
                return Ok(());
            }
            self.last_record = Some(LastRecord {
                log_offset: at,
                store_time: record.store_time(),
            });
            let Some(topic) = live_topic(store, &record).filter(|_| !checkpoint.is_replica) else {
                return Ok(());
            };
            let (id, offset) = (record.queue_id(), record.queue_offset());
            let queues = match expected.get_mut(topic) {
                Some(queues) => queues,
                None => expected.entry(topic.into()).or_default(),
            };
            let earlier = queues.insert(id, offset.wrapping_add(1));
            let next = earlier.unwrap_or_else(|| self.queue_end(store, topic, id));
            if offset > next && earlier.is_none() {
                // The queue's files are shorter than the checkpoint says.
                self.queues_from = self.files.start;
            } else if offset != next && trust == Trust::Checkpoint {
                return Err(damage(
                    store,
                    at,
                    &format!("the queue offset is {offset} where {next} is due"),
                ));
            }
            Ok(())
        })?;
        self.end = torn_at.unwrap_or(stop.offset);
        if self.end < self.synced {
            return Err(stopped_early(store, &stop));
        }
        if !self.is_tidy && store.log.search(self.end + 1..self.files.end)?.is_some() {
            self.dropped = Some(self.end..self.files.end);
        }

        let heads = store.index.lock().heads.clone();
        // If someone removed index files, older keys are not found until a repair, as in Java.
        let saved = checkpoint.index.and_then(|saved| {
            Some((
                heads.iter().position(|head| head.name == saved.name)?,
                saved,
            ))
        });
        self.index_heads = saved
            .map(|(position, saved)| [&heads[..position], &[saved]].concat())
            .unwrap_or_default();
        self.index_from = from;
        Ok(())
    }

    /// Where a queue continues, counting a deletion that took its files.
    fn queue_end(&self, store: &Store, topic: &str, id: u32) -> u64 {
        let on_disk = store
            .queues
            .find(topic, id)
            .filter(|queue| !queue.range().is_empty());
        let tombstone = self.tombstones.topics.get(topic);
        let is_later = |queue: &std::sync::Arc<crate::Queue>| {
            let last = queue
                .last_entry()
                .ok()
                .flatten()
                .filter(|last| !last.is_blank());
            tombstone.is_none_or(|tombstone| {
                last.is_some_and(|last| last.log_offset >= tombstone.log_offset)
            })
        };
        let buried = tombstone
            .and_then(|tombstone| tombstone.queue_ends.get(&id))
            .copied();
        on_disk
            .filter(is_later)
            .map(|queue| queue.range().end)
            .or(buried)
            .unwrap_or(0)
    }

    fn take_over(&mut self, store: &Store) -> io::Result<()> {
        let (crashed, java) = (
            store.side.abort()? != Abort::Absent,
            store.side.java_checkpoint()?,
        );
        self.is_foreign = true;
        let emptied = store.queues.load(u64::MAX)?;
        let mut filed_to = HashMap::<String, HashMap<u32, u64>>::default();
        for queue in store.queues.all() {
            if crashed {
                queue.end_at_first_hole()?;
            }
            let last = queue.last_entry()?.filter(|last| !last.is_blank());
            filed_to
                .entry(queue.topic.to_string())
                .or_default()
                .extend(last.map(|last| (queue.id, last.end())));
        }
        // Java files records in log order, so after a kill everything below the newest entry is filed.
        let newest = filed_to
            .values()
            .flat_map(HashMap::values)
            .max()
            .copied()
            .unwrap_or(0);
        let first_times = self.first_times(store)?;
        let from = self
            .java_scan_start(store, &first_times, crashed, java)
            .min(store.log.segments.file_start(newest))
            .max(self.files.start);
        (self.checkpointed, self.synced, self.queues_from) = (from, from, u64::MAX);

        let stop = store.log.scan(from..self.files.end, |record| {
            let at = record.log_offset();
            self.last_record = Some(LastRecord {
                log_offset: at,
                store_time: record.store_time(),
            });
            let Some(topic) = live_topic(store, &record) else {
                return Ok(());
            };
            let filed = filed_to
                .get(topic)
                .and_then(|queues| queues.get(&record.queue_id()));
            if filed.is_none_or(|end| at >= *end)
                && !(at < newest && emptied.iter().any(|name| name == topic))
            {
                let lacks_earlier =
                    record.queue_offset() > self.queue_end(store, topic, record.queue_id());
                self.queues_from =
                    self.queues_from
                        .min(if lacks_earlier { self.files.start } else { at });
                // Only a queue's first unfiled record can tell.
                filed_to
                    .entry(topic.into())
                    .or_default()
                    .insert(record.queue_id(), u64::MAX);
            }
            Ok(())
        })?;
        self.end = stop.offset;
        self.queues_from = self.queues_from.min(self.end);
        self.judge_javas_tail(store, &stop, crashed, java, newest)?;
        self.transactions = Transactions::starting_at(self.end);
        self.plan_javas_index(store, crashed, java, from)?;

        // A log that was replaced since has records that are newer than the tombstones they lie under.
        let first_time = first_times.first().copied().unwrap_or(i64::MAX);
        self.tombstones
            .topics
            .retain(|_, tombstone| first_time <= tombstone.time);
        for topic in emptied.into_iter().filter(|_| newest > 0) {
            let tombstone = Tombstone {
                log_offset: newest.min(self.end),
                time: now_millis(),
                ..Tombstone::default()
            };
            self.tombstones.topics.insert(topic, tombstone);
        }
        Ok(())
    }

    /// The store time of each file's first record, up to the first file without one.
    fn first_times(&self, store: &Store) -> io::Result<Vec<i64>> {
        let (mut times, mut buffer) = (Vec::new(), Vec::new());
        for start in store.log.segments.starts(self.files.clone()) {
            let Some(record) = store.log.record(start, &mut buffer)? else {
                break;
            };
            times.push(record.store_time());
        }
        Ok(times)
    }

    /// Where Java's own recovery would start.
    fn java_scan_start(
        &self,
        store: &Store,
        first_times: &[i64],
        crashed: bool,
        java: JavaCheckpoint,
    ) -> u64 {
        let flushed = java
            .log_time
            .min(java.queue_time)
            .saturating_sub(JAVA_CHECKPOINT_MARGIN_MILLIS);
        let file = match crashed {
            true => first_times
                .iter()
                .rposition(|time| *time <= flushed)
                .unwrap_or(0),
            false => first_times.len().saturating_sub(3),
        };
        self.files.start + file as u64 * store.config.log_file_bytes
    }

    /// Java leaves old bytes past its end, so a flaw is damage only if there is proof that it was once flushed.
    fn judge_javas_tail(
        &mut self,
        store: &Store,
        stop: &Stop,
        crashed: bool,
        java: JavaCheckpoint,
        newest: u64,
    ) -> io::Result<()> {
        let follower = store.log.search(self.end + 1..self.files.end)?;
        let last_time = self.last_record.map_or(0, |last| last.store_time);
        let was_flushed = follower
            .is_some_and(|(_, time)| time >= last_time && (!crashed || time < java.log_time));
        let was_filed =
            !crashed && newest > self.end && stop.flaw.is_some_and(|flaw| flaw != Flaw::Blank);
        if was_flushed
            || was_filed
            || matches!(stop.flaw, Some(Flaw::Record(RecordError::LaterForm(_))))
        {
            return Err(stopped_early(store, stop));
        }
        self.dropped = follower.map(|_| self.end..self.files.end);
        Ok(())
    }

    /// After a crash only the files that Java had flushed are kept, and the rest is indexed again.
    fn plan_javas_index(
        &mut self,
        store: &Store,
        crashed: bool,
        java: JavaCheckpoint,
        scan_start: u64,
    ) -> io::Result<()> {
        let index = store.index.lock();
        let is_sound = |head: &&Head| {
            head.next > 1
                && (!crashed || (index.is_full(head) && head.last_time <= java.index_time))
        };
        self.index_heads = index.heads.iter().take_while(is_sound).cloned().collect();
        let mut buffer = Vec::new();
        let resume_at = self
            .index_heads
            .last()
            .map(|head| head.last_offset)
            .or(index.heads.first().map(|head| head.first_offset));
        let record = match resume_at.filter(|at| (self.files.start..self.end).contains(at)) {
            Some(at) => store.log.record(at, &mut buffer)?,
            None => None,
        };
        let complete = !crashed && self.index_heads.len() == index.heads.len();
        self.index_from = match record {
            _ if !store.config.index_enabled => self.end,
            Some(last) if complete => {
                (last.log_offset() + last.bytes().len() as u64).max(scan_start)
            }
            Some(last) => last.log_offset(),
            None if complete || resume_at.is_none() => scan_start,
            None => self.files.start,
        };
        Ok(())
    }

    fn require_whole(&self, store: &Store, range: Range<u64>) -> io::Result<()> {
        let stop = store.log.scan(range, |_| Ok(()))?;
        stop.flaw
            .map_or(Ok(()), |_| Err(stopped_early(store, &stop)))
    }
}

/// The topic of a record that belongs in a queue.
pub(super) fn live_topic<'a>(store: &Store, record: &Record<'a>) -> Option<&'a str> {
    folder_name(record.topic)
        .filter(|_| record.is_queued() && !store.is_deleted(record.topic, record.log_offset()))
}

fn stopped_early(store: &Store, stop: &Stop) -> io::Error {
    match stop.flaw {
        Some(flaw @ Flaw::Record(RecordError::LaterForm(_))) => {
            let place = store.log.place(stop.offset);
            unusable(format!(
                "{place}: {flaw}. Keep this store on that version, and move its consumers' backlog first"
            ))
        }
        Some(flaw) => damage(store, stop.offset, &flaw.to_string()),
        None => damage(store, stop.offset, "the file is missing"),
    }
}

fn damage(store: &Store, offset: u64, cause: &str) -> io::Error {
    unusable(format!(
        "the log is damaged at {}: {cause}. Nothing was changed. Restore the file, or run `retrorocket store repair`, \
         which drops only the damaged records and keeps a copy",
        store.log.place(offset)
    ))
}
