//! How fast each topic may be written on this broker name.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use parking_lot::Mutex;
use retrorocket_message::config::Quota;
use retrorocket_message::names::TopicName;
use retrorocket_service::files::load_json;
use retrorocket_store::Config;

use crate::limiter::Limiter;
use crate::table::{Cursor, Page, PageLimits, Table, Timing, Tracked};

struct State {
    quotas: Tracked<TopicName, Quota>,
    /// What the file holds.
    saved: Cursor,
}

pub struct Quotas {
    config: Config,
    /// The lock is held across a save, so sends never take it.
    state: Mutex<State>,
    limiters: ArcSwap<HashMap<TopicName, Arc<Limiter>>>,
    /// Without any quota, a send reads only this.
    is_any_set: AtomicBool,
}

fn path(config: &Config) -> PathBuf {
    config.side_path("quotas.json")
}

impl Quotas {
    pub(crate) fn read_file(config: &Config) -> io::Result<BTreeMap<TopicName, Quota>> {
        Ok(load_json(&path(config))?.unwrap_or_default())
    }

    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let mut quotas = Tracked::default();
        for (topic, quota) in Self::read_file(config)? {
            quotas.load(topic, quota);
        }
        let table = Self {
            config: config.clone(),
            state: Mutex::new(State {
                saved: quotas.cursor(),
                quotas,
            }),
            limiters: ArcSwap::default(),
            is_any_set: AtomicBool::new(false),
        };
        table.enforce(&table.state.lock());
        Ok(table)
    }

    #[inline]
    pub(crate) fn limiter(&self, topic: &str) -> Option<Arc<Limiter>> {
        if !self.is_any_set.load(Relaxed) {
            return None;
        }
        self.limiters.load().get(topic).cloned()
    }

    pub fn get(&self, topic: &str) -> Option<Quota> {
        self.limiter(topic).map(|limiter| limiter.quota())
    }

    pub fn limiters(&self) -> Arc<HashMap<TopicName, Arc<Limiter>>> {
        self.limiters.load_full()
    }

    /// Sets a quota, or removes it. If the save fails, the old one stays.
    pub(crate) fn set(&self, topic: &str, quota: Option<Quota>) -> io::Result<()> {
        let mut state = self.state.lock();
        let old = state.set(topic, quota);
        if let Err(error) = self.save_state(&mut state) {
            state.set(topic, old);
            return Err(error);
        }
        self.enforce(&state);
        Ok(())
    }

    /// A topic whose quota is unchanged keeps its limiter, and with it what it has used.
    fn enforce(&self, state: &State) {
        let old = self.limiters.load();
        let mut limiters = HashMap::default();
        for (topic, &quota) in state.quotas.iter() {
            let kept = old.get(topic).filter(|limiter| limiter.quota() == quota);
            let limiter = kept.cloned().unwrap_or_else(|| Limiter::new(quota).into());
            limiters.insert(topic.clone(), limiter);
        }
        self.is_any_set.store(!limiters.is_empty(), Relaxed);
        self.limiters.store(limiters.into());
    }

    fn save_state(&self, state: &mut State) -> io::Result<()> {
        let cursor = state.quotas.cursor();
        if cursor != state.saved {
            let quotas: BTreeMap<&TopicName, &Quota> = state.quotas.iter().collect();
            self.config.disk.save_json(&path(&self.config), &quotas)?;
            state.saved = cursor;
        }
        Ok(())
    }
}

impl State {
    /// Returns the quota that the topic had.
    fn set(&mut self, topic: &str, quota: Option<Quota>) -> Option<Quota> {
        match quota {
            Some(quota) => self.quotas.insert(TopicName::existing(topic), quota),
            None => self.quotas.remove(topic),
        }
    }
}

impl Table for Quotas {
    fn name(&self) -> &'static str {
        "quotas"
    }

    fn timing(&self) -> Timing {
        Timing::WithLog
    }

    fn cursor(&self) -> Cursor {
        self.state.lock().quotas.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.state.lock().quotas.changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        let mut state = self.state.lock();
        state.quotas.apply(page)?;
        self.enforce(&state);
        self.save_state(&mut state)
    }

    fn save(&self) -> io::Result<()> {
        self.save_state(&mut self.state.lock())
    }

    fn forget_topic(&self, topic: &str) {
        let mut state = self.state.lock();
        if state.set(topic, None).is_some() {
            self.enforce(&state);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{TOPIC, TestCore, messages_a_second, replicate};

    #[test]
    fn a_quota_reaches_a_follower_and_outlives_its_restart() {
        let master = TestCore::master("");
        let quota = Some(messages_a_second(5));
        master.admin.topics.set_quota(TOPIC, quota).unwrap();
        let follower = TestCore::follower("");
        replicate(&*master.state.quotas, &*follower.state.quotas);
        assert_eq!(follower.restart().state.quotas.get(TOPIC), quota);
    }

    #[test]
    fn a_quota_goes_with_its_topic() {
        let core = TestCore::master("");
        let quota = Some(messages_a_second(5));
        core.admin.topics.set_quota(TOPIC, quota).unwrap();
        core.admin.topics.delete(&core.role.get(), TOPIC).unwrap();
        assert_eq!(core.restart().state.quotas.get(TOPIC), None);
    }
}
