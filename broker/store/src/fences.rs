//! Keeping records out of a topic that was deleted while they were being staged.
//!
//! A batch is staged without a lock, after a look at the table of topics. A whole deletion can
//! pass between that look and the append. So deletions are counted, a batch carries the count from
//! before that look, and an append checks it against the topics that were deleted since.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::{Mutex, MutexGuard};
use retrorocket_message::names::{TopicName, holds_waiting_messages};
use retrorocket_message::properties::{self, REAL_TOPIC};
use retrorocket_message::record::Record;

use crate::batch::Batch;

/// A batch that has been open during more deletions than this is refused, whatever its topics.
const REMEMBERED_DELETIONS: usize = 64;

#[derive(Default)]
pub(crate) struct Fences {
    raised: AtomicU64,
    lifted: AtomicU64,
    /// The topics of the latest fences, the newest first. `raised` changes only under this lock.
    recent: Mutex<VecDeque<TopicName>>,
    /// One fence stands at a time.
    turn: Mutex<()>,
}

/// While this lives, nothing is appended to its topic. Nor is anything later, from a batch that was
/// begun before this was dropped.
pub struct Fence<'a> {
    fences: &'a Fences,
    _turn: MutexGuard<'a, ()>,
}

impl Fences {
    pub(crate) fn raise(&self, topic: &str) -> Fence<'_> {
        let turn = self.turn.lock();
        let mut recent = self.recent.lock();
        recent.truncate(REMEMBERED_DELETIONS - 1);
        recent.push_front(TopicName::existing(topic));
        self.raised.fetch_add(1, SeqCst);
        Fence {
            fences: self,
            _turn: turn,
        }
    }

    #[inline]
    pub(crate) fn lifted_count(&self) -> u64 {
        self.lifted.load(SeqCst)
    }

    /// Whether a topic of the batch has been fenced at any time since the batch was begun.
    #[inline]
    pub(crate) fn stops(&self, batch: &Batch) -> bool {
        self.raised.load(SeqCst) != batch.lifted_fences && self.has_topic_of(batch)
    }

    #[cold]
    fn has_topic_of(&self, batch: &Batch) -> bool {
        let recent = self.recent.lock();
        let count = (self.raised.load(SeqCst) - batch.lifted_fences) as usize;
        if count > recent.len() {
            return true;
        }
        let is_fenced = |name: &[u8]| recent.range(..count).any(|topic| topic.as_bytes() == name);
        batch
            .queued_records()
            .any(|record| is_fenced(final_topic(&record)))
    }
}

/// A message that waits elsewhere is of the topic in which it will be delivered.
fn final_topic<'a>(record: &Record<'a>) -> &'a [u8] {
    let waits = str::from_utf8(record.topic).is_ok_and(holds_waiting_messages);
    let real_topic = properties::get(record.properties, REAL_TOPIC).filter(|_| waits);
    real_topic.unwrap_or(record.topic)
}

impl Drop for Fence<'_> {
    fn drop(&mut self) {
        self.fences.lifted.fetch_add(1, SeqCst);
    }
}
