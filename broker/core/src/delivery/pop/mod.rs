//! Pop: the broker hands out messages from any queue, and hides each until it is acknowledged or its
//! time is up. So a group needs no rebalancing, and may have more members than there are queues.
//!
//! `attempt` looks through the queues once, `waiting` repeats that until there is a message, and
//! `receipts` ends or lengthens a delivery. `holds` is for consumers that name no time.

mod attempt;
mod holds;
mod lobbies;
mod receipts;
mod request;
mod start;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use foldhash::HashSet;
use parking_lot::Mutex;
use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_message::{QueueId, UnixMillis};
use retrorocket_store::Store;
use tokio::sync::Semaphore;

pub use self::holds::{Holds, Unsent};
use self::lobbies::Lobbies;
pub use self::request::{
    MAX_HIDDEN_TIME, Pop, PopError, PopFilter, PopOrder, PopStart, Popped, Receipt,
};
use super::Retries;
use crate::consume::Reader;
use crate::role::CurrentRole;
use crate::settings::LiveSettings;
use crate::state::{GroupQueue, HiddenMessages, Offsets, PoppedQueue, Topics};
use crate::stats::Stats;

/// What the pops of all connections share.
pub struct Pops {
    pub(crate) store: Arc<Store>,
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) hidden: Arc<HiddenMessages>,
    pub holds: Arc<Holds>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) retries: Arc<Retries>,
    pub(crate) stats: Arc<Stats>,
    pub(crate) lobbies: Lobbies,
    /// About how much memory the pops take that are under way.
    pub(crate) bytes_in_use: AtomicUsize,
    /// New groups take turns at saving where they start.
    pub(crate) starting: tokio::sync::Mutex<()>,
    /// The groups whose first offsets in a topic are not safe yet.
    pub(crate) being_placed: Mutex<HashSet<(TopicName, GroupName)>>,
    pub(crate) cold_turns: Semaphore,
}

impl Pops {
    /// This many pops may hold memory while they wait for the disk. Others would starve pulls of it.
    pub(crate) const COLD_TURNS: usize = 8;

    /// How many messages a group has never been handed, of one queue or of all.
    pub fn untouched_count(&self, topic: &str, group: &str, queue_id: Option<QueueId>) -> u64 {
        let read_queues = self
            .topics
            .get(topic)
            .map_or(0, |config| config.read_queue_nums);
        let ids = QueueId::up_to(read_queues).filter(|id| queue_id.is_none_or(|only| only == *id));
        let untouched_in = |queue_id| {
            let range = self.store.queues().range(topic, queue_id);
            let committed = self.offsets.get(topic, group, queue_id);
            let next = committed.max(self.hidden.next_in(topic, group, queue_id));
            range
                .end
                .distance_from(range.start.max(next.unwrap_or_default()))
        };
        ids.map(untouched_in).sum()
    }

    fn now(&self) -> UnixMillis {
        self.store.config().clock.wall_time()
    }

    /// Runs `work` on a queue's progress, and keeps the group's offset at its first message that is not
    /// acknowledged. Returns none if the group has no place in the queue, as after a deletion.
    ///
    /// The offset and the table are saved and replicated one after the other. Both only say what has been
    /// acknowledged, so where they differ the further one holds.
    fn change<T>(
        &self,
        key: &GroupQueue,
        work: impl FnOnce(&mut PoppedQueue, usize) -> T,
    ) -> Option<T> {
        let GroupQueue {
            topic,
            group,
            queue_id,
        } = key;
        let committed = || self.offsets.get(topic, group, *queue_id);
        self.hidden.change(key, committed, |queue, room| {
            let committed = committed();
            let first_kept = self.store.queues().range(topic, *queue_id).start;
            queue.skip_to(first_kept.max(committed.unwrap_or_default()));
            let result = work(queue, room);
            if committed != Some(queue.floor()) {
                // Only a new offset can be refused, and the entry stands for that meanwhile.
                _ = self
                    .offsets
                    .set(topic, group, *queue_id, Some(queue.floor()));
            }
            result
        })
    }
}

#[cfg(test)]
mod tests;
