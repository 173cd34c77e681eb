//! For each delay level, the next message to deliver. Level 1 is queue 0 of the schedule topic.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_message::consumer::DelayOffsets;
use retrorocket_message::names::SCHEDULE_TOPIC;
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_service::files::load_java_json;
use retrorocket_store::{Config, Store};

use crate::settings::BrokerSettings;
use crate::table::{Cursor, Page, PageLimits, Promotion, Table, Timing, Tracked};

pub struct DelayProgress {
    store: Arc<Store>,
    levels: Mutex<Tracked<u32, QueueOffset>>,
    /// What the file holds. The lock is held across a save.
    saved: Mutex<DelayOffsets>,
}

fn path(config: &Config) -> PathBuf {
    config.java_path("delayOffset.json")
}

impl DelayProgress {
    pub(crate) fn read_file(config: &Config) -> io::Result<DelayOffsets> {
        Ok(load_java_json(&path(config))?.unwrap_or_default())
    }

    pub(crate) fn load(store: Arc<Store>) -> io::Result<Self> {
        let saved = Self::read_file(store.config())?;
        let mut levels = Tracked::default();
        for (&level, &next) in &saved.offset_table {
            levels.load(level, next);
        }
        Ok(Self {
            store,
            levels: Mutex::new(levels),
            saved: Mutex::new(saved),
        })
    }

    /// Where the queue of a level ends.
    fn end_of(&self, level: u32) -> QueueOffset {
        self.store
            .queues()
            .range(SCHEDULE_TOPIC, QueueId::new(level.wrapping_sub(1)))
            .end
    }

    pub(crate) fn next(&self, level: u32) -> QueueOffset {
        self.levels.lock().get(&level).copied().unwrap_or_default()
    }

    pub(crate) fn set_next(&self, level: u32, next: QueueOffset) {
        let mut levels = self.levels.lock();
        if levels.get(&level) != Some(&next) {
            levels.insert(level, next);
        }
    }

    /// For each level that has ever had a message, the offsets of those that wait.
    pub fn waiting(&self) -> BTreeMap<u32, Range<QueueOffset>> {
        let mut waiting = BTreeMap::new();
        for queue in self.store.queues().of_topic(SCHEDULE_TOPIC) {
            let level = queue.id.get() + 1;
            let held = queue.range();
            if held.end > QueueOffset::ZERO {
                let next = self.next(level).clamp(held.start, held.end);
                waiting.insert(level, next..held.end);
            }
        }
        waiting
    }

    /// How long the most overdue message has been due. A level that cannot be read is left out.
    pub fn longest_overdue(&self) -> Duration {
        let first_due = |(level, waiting): (u32, Range<QueueOffset>)| {
            let queues = self.store.queues();
            let queue = queues.find(SCHEDULE_TOPIC, QueueId::new(level - 1))?;
            self.store.due_times(&queue, waiting.start, 1).ok()?.pop()
        };
        let now = self.store.config().clock.wall_time();
        let earliest = self.waiting().into_iter().filter_map(first_due).min();
        now.duration_since(earliest.unwrap_or(now))
    }

    pub fn java_table(&self) -> DelayOffsets {
        let levels = self.levels.lock();
        DelayOffsets {
            offset_table: levels.iter().map(|(level, next)| (*level, *next)).collect(),
        }
    }

    /// Takes over the whole table of a master that sends no pages.
    pub fn adopt(&self, table: &DelayOffsets) {
        for (&level, &next) in &table.offset_table {
            self.set_next(level, next);
        }
    }

    /// Moves every level back by up to `messages`, so that those are delivered again.
    pub fn rewind(&self, messages: u64) -> io::Result<()> {
        for (level, next) in self.java_table().offset_table {
            self.set_next(level, next - messages);
        }
        self.save()
    }

    /// A crash or a cut may have left a queue shorter than its position. The result is saved at
    /// once, or a second crash would bring the old positions back among new messages.
    pub fn clamp_to_queues(&self) -> io::Result<()> {
        for (level, next) in self.java_table().offset_table {
            self.set_next(level, next.min(self.end_of(level)));
        }
        self.save()
    }
}

impl Table for DelayProgress {
    fn name(&self) -> &'static str {
        "delayOffset"
    }

    fn timing(&self) -> Timing {
        Timing::AfterLog
    }

    fn cursor(&self) -> Cursor {
        self.levels.lock().cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.levels.lock().changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        self.levels.lock().apply(page)
    }

    fn save_interval(&self, settings: &BrokerSettings) -> Duration {
        settings.delay_save_interval
    }

    fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.lock();
        let table = self.java_table();
        if table != *saved {
            // The deliveries are synced first. A crash may repeat them, but must not lose them.
            self.store.sync()?;
            let config = self.store.config();
            config.disk.save_java_json(&path(config), &table)?;
            *saved = table;
        }
        Ok(())
    }

    fn on_promotion(&self, _: Promotion) -> io::Result<()> {
        self.clamp_to_queues()
    }
}
