//! Delayed messages. Each level is a queue of the schedule topic, whose entries hold due times.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_message::names::SCHEDULE_TOPIC;
use retrorocket_message::now_millis;
use retrorocket_message::properties::{
    self, DELAY, Labels, REAL_QUEUE_ID, REAL_TOPIC, RETRY_TOPIC,
};
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::tags::TagFilter;
use retrorocket_remoting::bodies::DelayOffsets;
use retrorocket_remoting::code::Refusal;
use retrorocket_service::files::load_json;
use retrorocket_service::warn_throttled;
use retrorocket_store::{
    Batch, Config, Queue, ReadLimits, ReadMode, ReadStatus, Store, folder_name,
};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::stats::{Counts, Event};
use crate::{Broker, append_refusal, illegal};

const RUN_MESSAGES: u64 = 256;
const RUN_BYTES: usize = 1 << 20;
/// The longest sleep, so that a changed clock is noticed; also the pause after a failure.
const RECHECK_MILLIS: i64 = 1000;
const WITHHELD_MILLIS: i64 = 20;

/// For each level, the next entry to deliver.
pub(crate) struct Progress {
    levels: Mutex<BTreeMap<u32, u64>>,
    saved: Mutex<DelayOffsets>,
    path: PathBuf,
}

impl Progress {
    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let path = config.root.join("config/delayOffset.json");
        let saved: DelayOffsets = load_json(&path)?.unwrap_or_default();
        Ok(Self {
            levels: Mutex::new(saved.offset_table.clone()),
            saved: Mutex::new(saved),
            path,
        })
    }

    pub(crate) fn table(&self) -> DelayOffsets {
        DelayOffsets {
            offset_table: self.levels.lock().clone(),
        }
    }

    pub(crate) fn replace(&self, masters: DelayOffsets) {
        *self.levels.lock() = masters.offset_table;
    }

    pub(crate) fn rewind(&self, entries: u64) {
        self.levels
            .lock()
            .values_mut()
            .for_each(|next| *next = next.saturating_sub(entries));
    }

    /// A crash may have left a queue shorter than its saved position.
    pub(crate) fn clamp(&self, store: &Store) {
        for (level, next) in self.levels.lock().iter_mut() {
            *next = store
                .find_queue(SCHEDULE_TOPIC, level.wrapping_sub(1))
                .map_or(0, |queue| queue.range().end)
                .min(*next);
        }
    }

    pub(crate) fn save(&self, store: &Store) -> io::Result<()> {
        let (mut saved, table) = (self.saved.lock(), self.table());
        if table != *saved {
            // The deliveries first: a crash may repeat them, but must not lose them.
            store.sync()?;
            store.config().disk.save(&self.path, &table)?;
            *saved = table;
        }
        Ok(())
    }
}

impl Broker {
    /// Stages a message for its own queue, or with a level above 0 for that level's.
    pub(crate) fn stage_with_delay(
        &self,
        batch: &mut Batch,
        draft: &Draft<'_>,
        properties: &[u8],
        level: i32,
    ) -> Result<(), Refusal> {
        if level <= 0 {
            return self
                .store
                .stage(batch, draft, properties, &Labels::of(properties))
                .map_err(append_refusal);
        }
        let level = level.min(self.store.config().delay_levels.len() as i32);
        let (level_text, queue_text, mut changed) =
            (level.to_string(), draft.queue_id.to_string(), Vec::new());
        let changes = [
            (DELAY, level_text.as_bytes()),
            (REAL_TOPIC, draft.topic),
            (REAL_QUEUE_ID, queue_text.as_bytes()),
        ];
        properties::write_changed(
            &mut changed,
            properties,
            &changes.map(|(name, value)| (name, Some(value))),
        );
        // What is accepted now must also fit when it is delivered.
        if draft.length_with(&changed) > self.store.max_record_bytes() {
            return Err(illegal("it would not fit a log file on delivery"));
        }
        let scheduled = Draft {
            topic: SCHEDULE_TOPIC.as_bytes(),
            queue_id: level as u32 - 1,
            ..*draft
        };
        self.store
            .stage(batch, &scheduled, &changed, &Labels::of(&changed))
            .map_err(append_refusal)
    }

    /// Delivers a run of a level's due messages. Returns when to look again, or none if only an arrival matters.
    fn deliver_due(&self, queue: &Queue, waker: &Waker) -> io::Result<Option<i64>> {
        let (level, range, now) = (queue.id + 1, queue.range(), now_millis());
        let next = self
            .delay
            .levels
            .lock()
            .get(&level)
            .copied()
            .unwrap_or(0)
            .max(range.start);
        let due_times = self.store.due_times(queue, next, RUN_MESSAGES)?;
        queue.unwatch(waker);
        let Some(&first) = due_times.first() else {
            return Ok((!queue.watch(next, waker.clone())).then_some(now));
        };
        // A time beyond the level's reach comes from a clock that was wrong, or from a level that was shortened.
        let reach = self
            .store
            .config()
            .delay_levels
            .get(queue.id as usize)
            .map_or(i64::MAX, |delay| now_millis() + delay);
        let due = due_times
            .iter()
            .take_while(|&&time| time <= now || time > reach)
            .count();
        if due == 0 {
            return Ok(Some(first));
        }
        let (mut records, mut batch, mut delivered) = (Vec::new(), Batch::default(), Vec::new());
        let found = self.store.read(
            queue,
            next,
            &TagFilter::default(),
            ReadLimits::new(due, RUN_BYTES),
            ReadMode::Blocking,
            &mut records,
        )?;
        if found.status == ReadStatus::Withheld {
            return Ok(Some(now + WITHHELD_MILLIS));
        }
        for record in Record::all(&records).flatten() {
            match self.stage_delivery(&mut batch, &record) {
                Ok(topic) => delivered.extend(topic.map(|topic| (topic, record.bytes().len()))),
                Err(cause) => {
                    warn_throttled!("skipped the delayed message {}: {cause}", record.id())
                }
            }
        }
        self.store.append(&mut batch).map_err(io::Error::other)?;
        self.delay.levels.lock().insert(level, found.next);
        let mut stats = self.stats.lock();
        delivered.into_iter().for_each(|(topic, bytes)| {
            stats.count_now(Event::Put, topic, "", Counts::call(1, bytes))
        });
        Ok(Some(now))
    }

    /// Returns the message's topic, or none if that has been deleted since.
    fn stage_delivery<'a>(
        &self,
        batch: &mut Batch,
        record: &Record<'a>,
    ) -> Result<Option<&'a str>, String> {
        let topic = properties::get(record.properties, REAL_TOPIC)
            .and_then(folder_name)
            .filter(|topic| *topic != SCHEDULE_TOPIC);
        let queue_id =
            properties::get_str(record.properties, REAL_QUEUE_ID).and_then(|id| id.parse().ok());
        let (topic, queue_id) = topic.zip(queue_id).ok_or("it names no destination")?;
        let origins = [
            Some(topic.as_bytes()),
            properties::get(record.properties, RETRY_TOPIC),
        ];
        if origins
            .into_iter()
            .flatten()
            .any(|topic| self.store.is_deleted(topic, record.log_offset()))
        {
            return Ok(None);
        }
        let draft = Draft {
            topic: topic.as_bytes(),
            queue_id,
            ..record.to_draft()
        };
        self.stage_with_delay(batch, &draft, record.properties, 0)
            .map_err(|refusal| refusal.remark)?;
        Ok(Some(topic))
    }
}

struct Arrival(Notify);

impl Wake for Arrival {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Runs on masters only.
pub(crate) async fn deliver(broker: Arc<Broker>, stop: CancellationToken) {
    // Levels that have been removed from the setting may still hold messages.
    let mut ids: BTreeSet<u32> = (0..broker.store.config().delay_levels.len() as u32).collect();
    ids.extend(
        broker
            .store
            .all_queues()
            .iter()
            .filter(|queue| &*queue.topic == SCHEDULE_TOPIC)
            .map(|queue| queue.id),
    );
    let queues: Vec<_> = ids
        .into_iter()
        .map(|id| broker.store.queue(SCHEDULE_TOPIC, id))
        .collect();
    let arrival = Arc::new(Arrival(Notify::new()));
    let waker = Waker::from(arrival.clone());
    while !stop.is_cancelled() {
        let step = |queue: &Arc<Queue>| {
            broker.deliver_due(queue, &waker).unwrap_or_else(|error| {
                warn_throttled!("cannot deliver delayed messages: {error}");
                Some(now_millis() + RECHECK_MILLIS)
            })
        };
        let next = tokio::task::block_in_place(|| queues.iter().filter_map(step).min());
        let pause = next.map(|time| {
            Duration::from_millis(time.saturating_sub(now_millis()).clamp(0, RECHECK_MILLIS) as u64)
        });
        if pause != Some(Duration::ZERO) {
            stop.run_until_cancelled(tokio::time::timeout(
                pause.unwrap_or(Duration::MAX),
                arrival.0.notified(),
            ))
            .await;
        }
    }
}
