//! Restarting the consumers whose pulls were on their way to a master when it died.
//!
//! Nobody knows such a pull's request id, so it cannot be answered. But a Java consumer that is not
//! in its group's list of members gives up its queues, and once it is listed again it pulls them
//! anew. So a *restart* hides a group's members for a moment. That is an ordinary rebalance to the
//! consumer, and may deliver the messages that it was working on again.
//!
//! A client asks any one broker name of a topic for the list, so all of them have to take part.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use event_listener::Event;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use retrorocket_message::consumer::{ConsumeType, StartPolicy};
use retrorocket_message::names::RETRY_PREFIX;
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_service::wake::{notify_all, wait_until};
use retrorocket_store::Store;

use super::membership::Membership;
use super::pull::Pull;
use super::tested_clients::is_tested;
use crate::settings::LiveSettings;
use crate::state::{ConsumerGroup, Locks, Members, Offsets};

/// A client ignores an empty list, so during a restart the list has this id alone.
const STAND_IN_ID: &str = "retrorocket@restart";
/// A restart ends this long after a member last asked for the list, or else at the limit.
const QUIET_TIME: Duration = Duration::from_millis(400);
const MAX_RESTART_TIME: Duration = Duration::from_secs(3);
const RESTART_POLL: Duration = Duration::from_millis(50);
const MAX_PULLED_QUEUES: usize = 1_000_000;

/// Why a restart of a group could do harm.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RestartError {
    #[error("answerLostPulls or notifyConsumerIdsChangedEnable is off")]
    SwitchedOff,
    #[error("clients cannot reach this master at its former address")]
    OldAddressIsDead,
    #[error("it is not a group of tested push consumers that share their queues")]
    OtherClients,
    /// An orderly consumer that is slow to give up a queue leaves it unread for two minutes.
    #[error("it is orderly")]
    Orderly,
    #[error("it has no offset in a queue yet, and would skip to the end of that")]
    NoOffset,
}

pub struct StalledGroup {
    pub name: String,
    pub topics: Vec<String>,
}

/// What a new master has seen since its predecessor died.
#[derive(Default)]
pub(crate) struct Watch {
    is_on: AtomicBool,
    /// A restarted consumer asks the master's old address for its offsets.
    is_old_address_dead: AtomicBool,
    /// The hash of each group and queue that has been pulled.
    pulled: Mutex<HashSet<u64>>,
}

pub(crate) struct Restart {
    ends: Instant,
    limit: Instant,
}

pub struct Stalls {
    pub(crate) store: Arc<Store>,
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) members: Arc<Members>,
    pub(crate) membership: Arc<Membership>,
    pub(crate) watch: Watch,
    /// By group.
    pub(crate) restarts: Mutex<HashMap<String, Restart>>,
    pub(crate) on_restart: Event,
}

impl Stalls {
    /// The master has died, and this broker is about to take its place.
    pub fn begin_watch(&self) {
        self.watch.is_old_address_dead.store(true, Relaxed);
        self.watch.is_on.store(true, Relaxed);
    }

    /// Requests to the former master's address reach this broker now.
    pub fn note_old_address_alive(&self) {
        self.watch.is_old_address_dead.store(false, Relaxed);
    }

    pub fn end_watch(&self) {
        self.note_old_address_alive();
        self.watch.is_on.store(false, Relaxed);
        *self.watch.pulled.lock() = HashSet::default();
    }

    #[inline]
    pub(super) fn note_pull(&self, pull: &Pull) {
        if self.watch.is_on.load(Relaxed) {
            let mut pulled = self.watch.pulled.lock();
            let key = (&*pull.group.group_name, &*pull.queue.topic, pull.queue.id);
            let hash = pulled.hasher().hash_one(key);
            if pulled.len() < MAX_PULLED_QUEUES {
                pulled.insert(hash);
            }
        }
    }

    fn was_pulled(&self, group: &str, topic: &str, queue_id: QueueId) -> bool {
        let pulled = self.watch.pulled.lock();
        pulled.contains(&pulled.hasher().hash_one((group, topic, queue_id)))
    }

    /// The groups that may be restarted, and have messages waiting in a queue that they have not
    /// pulled since the watch began.
    pub fn stalled_groups(&self) -> Vec<StalledGroup> {
        let orderly = self.locks.groups();
        let mut stalled = Vec::new();
        for name in self.members.consumer_group_names() {
            if let Ok(topics) = self.topics_to_restart(&name, &orderly)
                && topics.iter().any(|topic| self.is_stalled(&name, topic))
            {
                stalled.push(StalledGroup { name, topics });
            }
        }
        stalled
    }

    fn is_stalled(&self, group: &str, topic: &str) -> bool {
        self.store.queues().of_topic(topic).iter().any(|queue| {
            let range = queue.range();
            let committed = self.offsets.get(topic, group, queue.id);
            committed.unwrap_or(range.start) < range.end && !self.was_pulled(group, topic, queue.id)
        })
    }

    pub fn check_restart(&self, group: &str) -> Result<(), RestartError> {
        self.topics_to_restart(group, &self.locks.groups())?;
        Ok(())
    }

    fn topics_to_restart(
        &self,
        group: &str,
        orderly: &HashSet<String>,
    ) -> Result<Vec<String>, RestartError> {
        let settings = self.settings.get();
        if !settings.answer_lost_pulls || !settings.notify_members {
            return Err(RestartError::SwitchedOff);
        }
        if self.watch.is_old_address_dead.load(Relaxed) {
            return Err(RestartError::OldAddressIsDead);
        }
        if orderly.contains(group) {
            return Err(RestartError::Orderly);
        }
        let (topics, start) = self
            .members
            .with_group(group, subscriptions_if_restartable)
            .flatten()
            .ok_or(RestartError::OtherClients)?;
        let lacks_offset = |topic: &String| self.lacks_offset(group, topic);
        if start.may_start_at_end() && topics.iter().any(lacks_offset) {
            return Err(RestartError::NoOffset);
        }
        Ok(topics)
    }

    /// A group starts at the beginning of its retry topic, and of a queue that has had no message.
    fn lacks_offset(&self, group: &str, topic: &str) -> bool {
        !topic.starts_with(RETRY_PREFIX)
            && self.store.queues().of_topic(topic).iter().any(|queue| {
                queue.range().end > QueueOffset::ZERO
                    && self.offsets.get(topic, group, queue.id).is_none()
            })
    }

    /// Call this once no broker name objects.
    pub fn restart(&self, group: &str) {
        if self.members.with_group(group, |_| ()).is_none() {
            return;
        }
        let limit = self.now() + MAX_RESTART_TIME;
        let restart = Restart { ends: limit, limit };
        self.restarts.lock().entry(group.into()).or_insert(restart);
        notify_all(&self.on_restart);
        self.membership.notify(group);
    }

    /// The ids among which a group is to share out its queues just now.
    pub fn consumer_ids(&self, group: &str) -> BTreeSet<String> {
        if let Some(restart) = self.restarts.lock().get_mut(group) {
            restart.ends = restart.limit.min(self.now() + QUIET_TIME);
            return [STAND_IN_ID.into()].into();
        }
        self.membership.consumer_ids(group)
    }

    pub async fn end_restarts_for_ever(self: Arc<Self>) -> Infallible {
        loop {
            let has_restarts = || (!self.restarts.lock().is_empty()).then_some(());
            wait_until(&self.on_restart, has_restarts).await;
            tokio::time::sleep(RESTART_POLL).await;
            self.end_due_restarts();
        }
    }

    fn end_due_restarts(&self) {
        let now = self.now();
        let mut restarts = self.restarts.lock();
        for (group, _) in restarts.extract_if(|_, restart| restart.ends <= now) {
            self.membership.notify(&group);
        }
    }

    fn now(&self) -> Instant {
        self.store.config().clock.now()
    }
}

/// The group's topics, and where it starts in a queue that it has no offset in.
fn subscriptions_if_restartable(group: &ConsumerGroup) -> Option<(Vec<String>, StartPolicy)> {
    let is_restartable = group.data().consume_type == ConsumeType::Push
        && !group.is_broadcasting()
        && group.members().all(|member| is_tested(&member.client));
    let topics = group.subscriptions().map(|given| given.topic.clone());
    is_restartable.then(|| (topics.collect(), group.data().consume_from_where))
}

#[cfg(test)]
mod tests;
