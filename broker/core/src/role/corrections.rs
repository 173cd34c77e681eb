//! Sending consumers back after a lossy election.
//!
//! Such an election may have cut messages that consumers had read. Their offsets then lie too far
//! on, and they would skip what is stored next. So for a while, a consumer that brings its own
//! offset is sent back to where the queue ended at the election.

use std::hash::BuildHasher;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use retrorocket_message::names::TopicName;
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_store::Store;

use crate::link::ConnectionId;

/// A consumer that was running at the election has long found the new master by then.
const DURATION: Duration = Duration::from_secs(600);
const MAX_READERS: usize = 1_000_000;

/// One connection's reading of one queue for one group.
#[derive(Clone, Copy, Hash)]
pub struct QueueReader<'a> {
    pub connection: ConnectionId,
    pub group: &'a str,
    pub topic: &'a str,
    pub queue_id: QueueId,
}

pub(crate) struct Corrections {
    until: Instant,
    /// Where each queue ended at the election. One that is absent was empty.
    ends: HashMap<TopicName, HashMap<QueueId, QueueOffset>>,
    /// The hashes of the readers whose offsets are known to belong to this log.
    informed: Mutex<HashSet<u64>>,
}

impl Corrections {
    pub(crate) fn begin(store: &Store, now: Instant) -> Self {
        let mut ends: HashMap<TopicName, HashMap<QueueId, QueueOffset>> = HashMap::default();
        for queue in store.queues().all() {
            ends.entry(queue.topic.clone())
                .or_default()
                .insert(queue.id, queue.range().end);
        }
        Self {
            until: now + DURATION,
            ends,
            informed: Mutex::default(),
        }
    }

    /// The offset that should stand in place of the reader's, if another should.
    pub(super) fn correct(
        &self,
        reader: QueueReader<'_>,
        offset: QueueOffset,
        now: Instant,
    ) -> Option<QueueOffset> {
        let informed = self.informed.lock();
        if self.is_over(&informed, now) || informed.contains(&informed.hasher().hash_one(reader)) {
            return None;
        }
        let end = self
            .ends
            .get(reader.topic)
            .and_then(|queues| queues.get(&reader.queue_id));
        Some(end.copied().unwrap_or_default()).filter(|end| *end < offset)
    }

    /// The reader has been told an offset by this master, so it needs no correction from now on.
    pub(super) fn mark_informed(&self, reader: QueueReader<'_>, now: Instant) {
        let mut informed = self.informed.lock();
        if !self.is_over(&informed, now) {
            let hash = informed.hasher().hash_one(reader);
            informed.insert(hash);
        }
    }

    fn is_over(&self, informed: &HashSet<u64>, now: Instant) -> bool {
        now > self.until || informed.len() >= MAX_READERS
    }
}
