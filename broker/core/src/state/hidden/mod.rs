//! The messages that pops have handed out, and that are not acknowledged yet.
//!
//! A group's consumer offset stays at the first of them. So whatever knows only offsets, such as a Java
//! broker, repeats messages and skips none. A queue is one entry, which a follower gets whole.

mod queue;

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_message::{QueueId, QueueOffset, UnixMillis};
use retrorocket_service::files::load_json;
use retrorocket_store::{Config, HIDDEN_FILE, Store};
use serde::{Deserialize, Serialize};

pub(crate) use self::queue::{Delivery, PoppedQueue, hash_of_attempt};
pub use self::queue::{Hold, Holder};
use crate::table::{Change, Cursor, Page, PageLimits, Promotion, Table, Timing, Tracked};

/// A queue with this many hands out no new messages.
const MAX_IN_QUEUE: usize = 4096;
const MAX_IN_ALL: usize = 500_000;
/// Once the table is half full, a queue gets no more than this. The other half is then left to the
/// groups that do acknowledge.
const MAX_IN_CROWDED_QUEUE: usize = 32;
/// A follower needs a whole new copy after several thousand removals.
const MAX_SWEPT: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct GroupQueue {
    pub(crate) topic: TopicName,
    pub(crate) group: GroupName,
    pub(crate) queue_id: QueueId,
}

impl GroupQueue {
    pub(crate) fn new(topic: &str, group: &str, queue_id: QueueId) -> Self {
        Self {
            topic: TopicName::existing(topic),
            group: GroupName::existing(group),
            queue_id,
        }
    }
}

#[derive(Default)]
struct State {
    queues: Tracked<GroupQueue, PoppedQueue>,
    /// How many messages are hidden in all of them.
    count: usize,
}

impl State {
    fn set(&mut self, key: GroupQueue, queue: Option<PoppedQueue>) {
        self.count += queue.as_ref().map_or(0, |queue| queue.hidden().len());
        let old = match queue {
            Some(queue) => self.queues.insert(key, queue),
            None => self.queues.remove(&key),
        };
        self.count -= old.map_or(0, |old| old.hidden().len());
    }

    /// Returns none if there is no such entry.
    fn change<T>(
        &mut self,
        key: &GroupQueue,
        work: impl FnOnce(&mut PoppedQueue, usize) -> T,
    ) -> Option<T> {
        let queue = self.queues.get_mut_untracked(key)?;
        let before = queue.hidden().len();
        let result = work(queue, room_for(before, self.count));
        self.count = self.count - before + queue.hidden().len();
        if queue.take_change() {
            self.queues.change(key);
        }
        Some(result)
    }

    fn keys_where(&self, is_wanted: impl Fn(&GroupQueue, &PoppedQueue) -> bool) -> Vec<GroupQueue> {
        let wanted = self
            .queues
            .iter()
            .filter(|(key, queue)| is_wanted(key, queue));
        wanted.map(|(key, _)| key.clone()).collect()
    }
}

/// How many more messages a queue may hide.
fn room_for(in_queue: usize, in_all: usize) -> usize {
    let limit = if in_all < MAX_IN_ALL / 2 {
        MAX_IN_QUEUE
    } else {
        MAX_IN_CROWDED_QUEUE
    };
    limit
        .saturating_sub(in_queue)
        .min(MAX_IN_ALL.saturating_sub(in_all))
}

/// Locks nest in this order: `saved`, `state`, the offsets', a queue's.
pub struct HiddenMessages {
    store: Arc<Store>,
    state: Mutex<State>,
    /// What the file holds. The lock is held across a save.
    saved: Mutex<Cursor>,
}

fn path(config: &Config) -> PathBuf {
    config.side_path(HIDDEN_FILE)
}

impl HiddenMessages {
    pub(crate) fn read_file(config: &Config) -> io::Result<Vec<(GroupQueue, PoppedQueue)>> {
        Ok(load_json(&path(config))?.unwrap_or_default())
    }

    pub(crate) fn load(store: Arc<Store>) -> io::Result<Self> {
        let mut state = State::default();
        for (key, queue) in Self::read_file(store.config())? {
            state.count += queue.hidden().len();
            state.queues.load(key, queue);
        }
        Ok(Self {
            store,
            saved: Mutex::new(state.queues.cursor()),
            state: Mutex::new(state),
        })
    }

    /// How many messages wait for an acknowledgement.
    pub fn count(&self) -> usize {
        self.state.lock().count
    }

    /// Runs `work` on a queue's entry, and tells it how many more messages that may hide. A missing
    /// entry starts at the offset that `start` gives. Returns none if that gives none.
    pub(crate) fn change<T>(
        &self,
        key: &GroupQueue,
        start: impl FnOnce() -> Option<QueueOffset>,
        work: impl FnOnce(&mut PoppedQueue, usize) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        if state.queues.get(key).is_some() {
            return state.change(key, work);
        }
        let mut queue = PoppedQueue::starting_at(start()?);
        let result = work(&mut queue, room_for(0, state.count));
        if queue.take_change() {
            state.set(key.clone(), Some(queue));
        }
        Some(result)
    }

    /// How many of these messages a group is done with, although its offset may not have passed them.
    pub fn done_within(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        offsets: Range<QueueOffset>,
    ) -> u64 {
        let state = self.state.lock();
        if state.queues.len() == 0 {
            return 0;
        }
        let queue = state.queues.get(&GroupQueue::new(topic, group, queue_id));
        queue.map_or(0, |queue| queue.done_within(offsets))
    }

    /// The first message that has never been handed out, if that is known here.
    pub(crate) fn next_in(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
    ) -> Option<QueueOffset> {
        let key = GroupQueue::new(topic, group, queue_id);
        self.state.lock().queues.get(&key).map(PoppedQueue::next)
    }

    /// Whether a group has lately popped from a topic, or has messages of it to acknowledge.
    pub(crate) fn is_popping(&self, topic: &str, group: &str) -> bool {
        let state = self.state.lock();
        let mut keys = state.queues.iter().map(|(key, _)| key);
        keys.any(|key| &*key.topic == topic && &*key.group == group)
    }

    /// The queues that may hide no more, each with how many it hides.
    pub(crate) fn full_queues(&self) -> Vec<(GroupQueue, usize)> {
        let state = self.state.lock();
        let counts = state
            .queues
            .iter()
            .map(|(key, queue)| (key, queue.hidden().len()));
        let full = counts.filter(|(_, count)| room_for(*count, state.count) == 0);
        full.map(|(key, count)| (key.clone(), count)).collect()
    }

    pub(crate) fn groups_with_holders(&self) -> BTreeSet<GroupName> {
        let is_held = |delivery: &Delivery| delivery.hold.is_some();
        let keys = self
            .state
            .lock()
            .keys_where(|_, queue| queue.hidden().values().any(is_held));
        keys.into_iter().map(|key| key.group).collect()
    }

    /// Takes some of a group's messages from their holders, and hides them no longer than until `latest`.
    /// `is_meant` is given a message's hold and the time of its pop.
    pub(crate) fn release(
        &self,
        group: &str,
        latest: UnixMillis,
        is_meant: impl Fn(Hold, UnixMillis) -> bool,
    ) {
        let mut state = self.state.lock();
        for key in state.keys_where(|key, _| &*key.group == group) {
            state.change(&key, |queue, _| queue.release(latest, &is_meant));
        }
    }

    /// Makes the messages that one request has taken from a queue due at `now`.
    pub(crate) fn take_back(&self, key: &GroupQueue, hold: Hold, now: UnixMillis) {
        let latest = now - Duration::from_millis(1);
        self.state.lock().change(key, |queue, _| {
            queue.release(latest, |found, _| found == hold)
        });
    }

    /// Forgets a queue's entry while `move_offset` sets the offset from which it then goes on.
    pub(crate) fn restart_queue<T>(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        move_offset: impl FnOnce() -> T,
    ) -> T {
        let mut state = self.state.lock();
        if state.queues.len() > 0 {
            state.set(GroupQueue::new(topic, group, queue_id), None);
        }
        move_offset()
    }

    pub(crate) fn forget_group(&self, group: &str) {
        let mut state = self.state.lock();
        for key in state.keys_where(|key, _| &*key.group == group) {
            state.set(key, None);
        }
    }

    /// Removes the entries that have hidden nothing since the last call, by when their offsets have been
    /// saved. To remove each at once would also flood the followers. Only a master calls this.
    pub(crate) fn sweep(&self) {
        let mut state = self.state.lock();
        // A group that has stopped for good would otherwise keep its expired messages here.
        let start_of = |key: &GroupQueue| self.store.queues().range(&key.topic, key.queue_id).start;
        for key in state.keys_where(|key, queue| queue.floor() < start_of(key)) {
            state.change(&key, |queue, _| queue.skip_to(start_of(&key)));
        }
        let mut removed = 0;
        for key in state.keys_where(|_, queue| queue.hidden().is_empty()) {
            let was_idle = state.change(&key, |queue, _| queue.mark_idle());
            if was_idle == Some(true) && removed < MAX_SWEPT {
                state.set(key, None);
                removed += 1;
            }
        }
    }

    /// A crash or a cut may have left a queue shorter than it was popped. The result is saved at once, or
    /// a second crash would bring the old entries back among new messages.
    pub fn clamp_to_queues(&self) -> io::Result<()> {
        let end_of = |key: &GroupQueue| self.store.queues().range(&key.topic, key.queue_id).end;
        let mut state = self.state.lock();
        let too_long = state.keys_where(|key, queue| queue.next() > end_of(key));
        for key in &too_long {
            state.change(key, |queue, _| queue.cut_at(end_of(key)));
        }
        drop(state);
        if too_long.is_empty() {
            Ok(())
        } else {
            self.save()
        }
    }
}

impl Table for HiddenMessages {
    fn name(&self) -> &'static str {
        "hidden"
    }

    fn timing(&self) -> Timing {
        Timing::AfterLog
    }

    fn cursor(&self) -> Cursor {
        self.state.lock().queues.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.state.lock().queues.changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        let changes = Change::<GroupQueue, PoppedQueue>::all_in(page)?;
        let mut state = self.state.lock();
        for key in state.queues.follow_copy(page, &changes) {
            state.set(key, None);
        }
        for Change { key, value } in changes {
            state.set(key, value);
        }
        Ok(())
    }

    fn save(&self) -> io::Result<()> {
        let mut saved = self.saved.lock();
        let state = self.state.lock();
        let cursor = state.queues.cursor();
        if cursor == *saved {
            return Ok(());
        }
        let entries = Vec::from_iter(
            state
                .queues
                .iter()
                .map(|(key, queue)| (key.clone(), queue.clone())),
        );
        drop(state);
        // A message may count as done because its dead letter was stored.
        self.store.sync()?;
        let config = self.store.config();
        config.disk.save_json(&path(config), &entries)?;
        *saved = cursor;
        Ok(())
    }

    fn forget_topic(&self, topic: &str) {
        let mut state = self.state.lock();
        for key in state.keys_where(|key, _| &*key.topic == topic) {
            state.set(key, None);
        }
    }

    fn on_promotion(&self, _: Promotion) -> io::Result<()> {
        self.clamp_to_queues()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_that_never_acknowledge_leave_room_to_others() {
        assert_eq!(room_for(96, 1000), 4000);
        assert_eq!(room_for(96, 250_000), 0);
        assert_eq!(room_for(0, 250_000), 32);
        assert_eq!(room_for(0, 499_999), 1);
    }
}
