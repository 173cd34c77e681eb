//! Sending consumers back after a lossy election, so that they repeat messages and skip none.
//!
//! While cuts are in force, an offset that a consumer brings may stem from the log that was lost.
//! It is believed up to the queue's cut, or up to what its group has committed since. Once the
//! consumer has pulled from such an offset, it is believed for as long as its connection lasts.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;
use retrorocket_message::names::TOOLS_GROUP;
use retrorocket_message::{QueueId, QueueOffset};

use crate::link::ConnectionId;
use crate::role::Term;
use crate::state::{Cuts, Offsets};

/// With this many, all are forgotten. That only sends them back to what they have committed.
const MAX_BELIEVED_READERS: usize = 1_000_000;

/// One connection's reading of one queue for one group.
#[derive(Clone, Copy, Hash)]
pub struct QueueReader<'a> {
    pub connection: ConnectionId,
    pub group: &'a str,
    pub topic: &'a str,
    pub queue_id: QueueId,
}

pub(crate) struct Corrections {
    cuts: Arc<Cuts>,
    offsets: Arc<Offsets>,
    /// The hash of each believed reader, together with the epoch in which it is believed.
    believed: Mutex<HashSet<u64>>,
}

impl Corrections {
    pub(crate) fn new(cuts: Arc<Cuts>, offsets: Arc<Offsets>) -> Self {
        Self {
            cuts,
            offsets,
            believed: Mutex::default(),
        }
    }

    /// The offset that should stand in place of the reader's, if another should.
    #[inline]
    pub(super) fn correct(
        &self,
        term: &Term,
        reader: QueueReader<'_>,
        offset: QueueOffset,
    ) -> Option<QueueOffset> {
        if !self.cuts.are_in_force() || self.believes(term, reader) {
            return None;
        }
        self.limit_below(reader, offset)
    }

    /// Whether the offset may stem from the log that was lost. A follower leaves such a reader to
    /// the master.
    #[inline]
    pub(super) fn doubts(&self, reader: QueueReader<'_>, offset: QueueOffset) -> bool {
        self.cuts.are_in_force() && self.limit_below(reader, offset).is_some()
    }

    fn limit_below(&self, reader: QueueReader<'_>, offset: QueueOffset) -> Option<QueueOffset> {
        // Tools ask for the very offset that an operator has named.
        if reader.group == TOOLS_GROUP {
            return None;
        }
        let cut = self.cuts.of_queue(reader.topic, reader.queue_id);
        let committed = self
            .offsets
            .get(reader.topic, reader.group, reader.queue_id);
        let limit = cut?.max(committed.unwrap_or_default());
        (limit < offset).then_some(limit)
    }

    fn believes(&self, term: &Term, reader: QueueReader<'_>) -> bool {
        let believed = self.believed.lock();
        believed.contains(&believed.hasher().hash_one((term.epoch(), reader)))
    }

    /// The reader's offset belongs to this log, so it needs no correction from now on.
    #[inline]
    pub(super) fn believe(&self, term: &Term, reader: QueueReader<'_>) {
        if self.cuts.are_in_force() {
            let mut believed = self.believed.lock();
            if believed.len() >= MAX_BELIEVED_READERS {
                believed.clear();
            }
            let hash = believed.hasher().hash_one((term.epoch(), reader));
            believed.insert(hash);
        }
    }

    /// Gives the memory back once the cuts have ended.
    pub(crate) fn expire(&self) {
        if !self.cuts.are_in_force() {
            *self.believed.lock() = HashSet::default();
        }
    }
}
