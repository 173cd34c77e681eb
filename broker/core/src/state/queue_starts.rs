//! Where each queue starts, once its first messages have left the log.
//!
//! A follower learns a queue's offsets from the records that it copies. Without this table, it
//! would number a queue whose records have all expired from 0 again, and consumers would skip.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_message::names::TopicName;
use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::files::load_json;
use retrorocket_service::tasks::blocking;
use retrorocket_store::{Config, Store};

use crate::table::{Change, Cursor, Page, PageLimits, Promotion, Table, Timing, Tracked};

type Key = (TopicName, QueueId);

struct State {
    /// A start only ever rises, and is never removed.
    starts: Tracked<Key, QueueOffset>,
    /// Where the log started when the store's queues were last looked at.
    surveyed_at: Option<LogOffset>,
}

impl State {
    /// Returns whether the start has risen.
    fn raise(&mut self, key: Key, start: QueueOffset) -> bool {
        let is_higher = start > self.starts.get(&key).copied().unwrap_or_default();
        if is_higher {
            self.starts.insert(key, start);
        }
        is_higher
    }
}

pub struct QueueStarts {
    store: Arc<Store>,
    state: Mutex<State>,
    /// What the file holds. The lock is held across a save.
    saved: Mutex<Cursor>,
}

fn path(config: &Config) -> PathBuf {
    config.side_path("queueStarts.json")
}

impl QueueStarts {
    pub(crate) fn read_file(config: &Config) -> io::Result<Vec<(Key, QueueOffset)>> {
        Ok(load_json(&path(config))?.unwrap_or_default())
    }

    pub(crate) fn load(store: Arc<Store>) -> io::Result<Self> {
        let mut starts = Tracked::default();
        for (key, start) in Self::read_file(store.config())? {
            starts.load(key, start);
        }
        let table = Self {
            store,
            saved: Mutex::new(starts.cursor()),
            state: Mutex::new(State {
                starts,
                surveyed_at: None,
            }),
        };
        table.move_empty_queues()?;
        Ok(table)
    }

    fn entries(&self) -> Vec<(Key, QueueOffset)> {
        let state = self.state.lock();
        state
            .starts
            .iter()
            .map(|(key, start)| (key.clone(), *start))
            .collect()
    }

    /// Moves each empty queue on to its start. Call this after a cut, which may have emptied some.
    pub fn move_empty_queues(&self) -> io::Result<()> {
        for ((topic, id), start) in self.entries() {
            self.store.raise_queue_start(&topic, id, start)?;
        }
        Ok(())
    }

    /// Only retention moves a start for good. A deletion's tombstone has the starts of its topic,
    /// and is kept until retention has passed it.
    fn survey_after_retention(&self) {
        let log_start = Some(self.store.log().start());
        let mut state = self.state.lock();
        if state.surveyed_at == log_start {
            return;
        }
        blocking(|| {
            self.store.queues().visit_starts(|topic, id, start| {
                state.raise((topic.clone(), id), start);
            });
        });
        state.surveyed_at = log_start;
    }
}

impl Table for QueueStarts {
    fn name(&self) -> &'static str {
        "queueStarts"
    }

    fn timing(&self) -> Timing {
        Timing::AfterLog
    }

    fn cursor(&self) -> Cursor {
        self.state.lock().starts.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.survey_after_retention();
        self.state.lock().starts.changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        for Change { key, value } in Change::<Key, QueueOffset>::all_in(page)? {
            let start = value.unwrap_or_default();
            self.store.raise_queue_start(&key.0, key.1, start)?;
            self.state.lock().raise(key, start);
        }
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.lock();
        self.survey_after_retention();
        let cursor = self.cursor();
        if cursor != *saved {
            let config = self.store.config();
            config.disk.save_json(&path(config), &self.entries())?;
            *saved = cursor;
        }
        Ok(())
    }

    fn on_promotion(&self, _: Promotion) -> io::Result<()> {
        self.move_empty_queues()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{TestCore, replicate};

    #[test]
    fn a_replica_that_never_had_a_queues_messages_numbers_on_from_them() {
        let master = TestCore::master("");
        for _ in 0..20 {
            master.send("expired").unwrap();
        }
        master.expire_all_sent();

        let follower = TestCore::follower("");
        replicate(&*master.state.queue_starts, &*follower.state.queue_starts);
        let follower = follower.restart();
        follower.elect(Promotion::Election);
        assert_eq!(follower.send("next").unwrap().queue_offset.get(), 20);
    }
}
