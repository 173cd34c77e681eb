//! Whether a group pulls or pops a topic, where its members leave that choice to the broker.

use std::io;
use std::path::PathBuf;

use parking_lot::Mutex;
use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_service::files::load_json;
use retrorocket_store::Config;

use crate::settings::ConsumeMode;
use crate::table::{Cursor, Page, PageLimits, Table, Timing, Tracked};

const MAX_ENTRIES: usize = 100_000;

type Key = (TopicName, GroupName);

struct State {
    is_popped: Tracked<Key, bool>,
    /// What the file holds.
    saved: Cursor,
}

pub struct ConsumeModes {
    config: Config,
    /// The lock is held across a save.
    state: Mutex<State>,
}

fn path(config: &Config) -> PathBuf {
    config.side_path("consumeModes.json")
}

fn key_of(topic: &str, group: &str) -> Key {
    (TopicName::existing(topic), GroupName::existing(group))
}

fn mode_of(is_popped: bool) -> ConsumeMode {
    if is_popped {
        ConsumeMode::Pop
    } else {
        ConsumeMode::Pull
    }
}

impl ConsumeModes {
    pub(crate) fn read_file(config: &Config) -> io::Result<Vec<(Key, bool)>> {
        Ok(load_json(&path(config))?.unwrap_or_default())
    }

    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let mut is_popped = Tracked::default();
        for (key, value) in Self::read_file(config)? {
            is_popped.load(key, value);
        }
        let saved = is_popped.cursor();
        Ok(Self {
            config: config.clone(),
            state: Mutex::new(State { is_popped, saved }),
        })
    }

    /// This may wait for a save.
    pub fn get(&self, topic: &str, group: &str) -> Option<ConsumeMode> {
        let state = self.state.lock();
        state
            .is_popped
            .get(&key_of(topic, group))
            .copied()
            .map(mode_of)
    }

    pub fn all(&self) -> Vec<(TopicName, GroupName, ConsumeMode)> {
        let state = self.state.lock();
        let entries = state.is_popped.iter();
        entries
            .map(|((topic, group), is_popped)| (topic.clone(), group.clone(), mode_of(*is_popped)))
            .collect()
    }

    /// If the save fails, the old mode stays.
    pub fn set(&self, topic: &str, group: &str, mode: ConsumeMode) -> io::Result<()> {
        let key = key_of(topic, group);
        let mut state = self.state.lock();
        if state.is_popped.len() >= MAX_ENTRIES && state.is_popped.get(&key).is_none() {
            let text = format!("{MAX_ENTRIES} modes are set, which is the limit");
            return Err(io::Error::other(text));
        }
        let old = state
            .is_popped
            .insert(key.clone(), mode == ConsumeMode::Pop);
        let saved = self.save_state(&mut state);
        if saved.is_err() {
            match old {
                Some(old) => state.is_popped.insert(key, old),
                None => state.is_popped.remove(&key),
            };
        }
        saved
    }

    pub(crate) fn forget_group(&self, group: &str) {
        self.forget_where(|(_, known)| &**known == group);
    }

    fn forget_where(&self, is_gone: impl Fn(&Key) -> bool) {
        let mut state = self.state.lock();
        let keys = state.is_popped.iter().map(|(key, _)| key);
        let gone = Vec::from_iter(keys.filter(|key| is_gone(key)).cloned());
        for key in gone {
            state.is_popped.remove(&key);
        }
    }

    fn save_state(&self, state: &mut State) -> io::Result<()> {
        let cursor = state.is_popped.cursor();
        if cursor != state.saved {
            let entries = Vec::from_iter(state.is_popped.iter());
            self.config.disk.save_json(&path(&self.config), &entries)?;
            state.saved = cursor;
        }
        Ok(())
    }
}

impl Table for ConsumeModes {
    fn name(&self) -> &'static str {
        "consumeModes"
    }

    fn timing(&self) -> Timing {
        Timing::WithLog
    }

    fn cursor(&self) -> Cursor {
        self.state.lock().is_popped.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.state.lock().is_popped.changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        let mut state = self.state.lock();
        state.is_popped.apply(page)?;
        self.save_state(&mut state)
    }

    fn save(&self) -> io::Result<()> {
        self.save_state(&mut self.state.lock())
    }

    fn forget_topic(&self, topic: &str) {
        self.forget_where(|(known, _)| &**known == topic);
    }
}
