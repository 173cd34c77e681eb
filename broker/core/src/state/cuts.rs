//! Where each queue ended at a lossy election, for as long as consumers may not have heard of that.
//!
//! Such an election may have cut messages that consumers had read, and their offsets are given to
//! new messages. A consumer that went on from its own offset would skip those.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::names::TopicName;
use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::files::load_json;
use retrorocket_store::{Config, Store};
use serde::{Deserialize, Serialize};

use crate::table::{Change, Cursor, Page, PageLimits, Promotion, Table, Timing, Tracked};

/// A consumer that was running at the election has long found the new master by then.
pub(crate) const CUTS_LAST: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Key {
    /// For how many seconds masters have served since the election. Time without a master does not
    /// count, and no wall clock is asked. Without this entry, there are no cuts.
    Age,
    /// A queue that has no entry was empty.
    End(TopicName, QueueId),
}

struct State {
    entries: Tracked<Key, u64>,
    /// On a master, the time up to which the age has been counted.
    counted_to: Instant,
}

impl State {
    fn age(&self) -> Option<Duration> {
        self.entries
            .get(&Key::Age)
            .copied()
            .map(Duration::from_secs)
    }

    fn clear(&mut self) {
        let keys: Vec<Key> = self.entries.iter().map(|(key, _)| key.clone()).collect();
        for key in keys {
            self.entries.remove(&key);
        }
    }
}

pub struct Cuts {
    store: Arc<Store>,
    state: Mutex<State>,
    /// Every pull asks this, so it needs no lock.
    are_in_force: AtomicBool,
    /// What the file holds. The lock is held across a save.
    saved: Mutex<Cursor>,
}

fn path(config: &Config) -> PathBuf {
    config.side_path("cuts.json")
}

impl Cuts {
    pub(crate) fn read_file(config: &Config) -> io::Result<Vec<(Key, u64)>> {
        Ok(load_json(&path(config))?.unwrap_or_default())
    }

    pub(crate) fn load(store: Arc<Store>) -> io::Result<Self> {
        let mut entries = Tracked::default();
        for (key, value) in Self::read_file(store.config())? {
            entries.load(key, value);
        }
        let state = State {
            entries,
            counted_to: store.config().clock.now(),
        };
        Ok(Self {
            store,
            are_in_force: state.age().is_some().into(),
            saved: Mutex::new(state.entries.cursor()),
            state: Mutex::new(state),
        })
    }

    #[inline]
    pub fn are_in_force(&self) -> bool {
        self.are_in_force.load(SeqCst)
    }

    /// How long masters have served since the last lossy election, if its cuts are in force.
    pub(crate) fn age(&self) -> Option<Duration> {
        self.state.lock().age()
    }

    /// The first offset of a queue that may have been given twice, if cuts are in force.
    pub fn of_queue(&self, topic: &str, queue_id: QueueId) -> Option<QueueOffset> {
        let state = self.state.lock();
        state.age()?;
        let end = state
            .entries
            .get(&Key::End(TopicName::existing(topic), queue_id));
        Some(QueueOffset::new(end.copied().unwrap_or_default()))
    }

    /// Counts the time since the last call. Only a master calls this.
    pub(crate) fn grow_older(&self) {
        let mut state = self.state.lock();
        let Some(age) = state.age() else {
            return;
        };
        let seconds = (self.store.config().clock.now() - state.counted_to).as_secs();
        state.counted_to += Duration::from_secs(seconds);
        state.entries.insert(Key::Age, age.as_secs() + seconds);
        if state.age() >= Some(CUTS_LAST) {
            self.are_in_force.store(false, SeqCst);
            state.clear();
        }
    }

    /// Call this before the broker takes writes as the master.
    pub(crate) fn begin_term(&self, promotion: Promotion) -> io::Result<()> {
        self.state.lock().counted_to = self.store.config().clock.now();
        if let Promotion::LossyElection { shared_end } = promotion {
            self.cut_at(shared_end)?;
            self.save()?;
        }
        Ok(())
    }

    /// Where cuts are in force already, the lower one stays.
    fn cut_at(&self, log_offset: LogOffset) -> io::Result<()> {
        let mut state = self.state.lock();
        let is_first = state.age().is_none();
        if is_first {
            state.clear();
        }
        state.entries.insert(Key::Age, 0);
        self.are_in_force.store(true, SeqCst);
        for queue in self.store.queues().all() {
            let key = Key::End(queue.topic.clone(), queue.id);
            let end = self.store.queue_end_at(&queue, log_offset)?.get();
            let is_lower = state.entries.get(&key).is_some_and(|known| end < *known);
            if is_lower || (is_first && end > 0) {
                state.entries.insert(key, end);
            }
        }
        Ok(())
    }
}

impl Table for Cuts {
    fn name(&self) -> &'static str {
        "cuts"
    }

    fn timing(&self) -> Timing {
        Timing::WithLog
    }

    fn cursor(&self) -> Cursor {
        self.state.lock().entries.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.state.lock().entries.changes_since(cursor, limits)
    }

    /// A cut is on disk before the records that reuse its offsets are.
    fn apply(&self, page: &Page) -> io::Result<()> {
        let changes = Change::<Key, u64>::all_in(page)?;
        let mut state = self.state.lock();
        let age_before = state.age();
        state.entries.apply(page)?;
        self.are_in_force.store(state.age().is_some(), SeqCst);
        let has_aged = age_before.is_some() && state.age() > age_before;
        drop(state);
        if has_aged && changes.len() == 1 {
            return Ok(());
        }
        self.save()
    }

    fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.lock();
        let state = self.state.lock();
        let cursor = state.entries.cursor();
        if cursor == *saved {
            return Ok(());
        }
        let entries: Vec<(Key, u64)> = state
            .entries
            .iter()
            .map(|(key, value)| (key.clone(), *value))
            .collect();
        drop(state);
        let config = self.store.config();
        config.disk.save_json(&path(config), &entries)?;
        *saved = cursor;
        Ok(())
    }
}
