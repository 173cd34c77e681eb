//! Records that are gathered for one append, with all that can be worked out without a lock.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::{LogOffset, QueueOffset, UnixMillis};

use crate::index::Key;
use crate::queues::{Entry, Queue};
use crate::transactions::Step;

/// Where an append put a record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placed {
    pub log_offset: LogOffset,
    pub queue_offset: QueueOffset,
}

/// What a queue's entry holds beside the record's place.
#[derive(Clone, Copy)]
pub(crate) enum EntryTag {
    Hash(i32),
    /// The entry holds the time at which the message is due.
    Delay(Duration),
}

/// How one record is to be filed in a queue and in the index.
pub(crate) struct Item {
    pub(crate) length: u32,
    pub(crate) queue: Option<Arc<Queue>>,
    pub(crate) tag: EntryTag,
    pub(crate) transaction: Option<Step>,
    /// Which of the batch's key hashes are this record's.
    pub(crate) keys: Range<usize>,
    pub(crate) placed: Placed,
}

impl Item {
    #[inline]
    pub(crate) fn entry(&self, store_time: UnixMillis) -> Entry {
        let tag = match self.tag {
            EntryTag::Hash(hash) => hash.into(),
            EntryTag::Delay(delay) => (store_time + delay).get(),
        };
        Entry::new(self.placed.log_offset, self.length, tag)
    }

    #[inline]
    pub(crate) fn keys<'a>(
        &self,
        key_hashes: &'a [u32],
        store_time: UnixMillis,
    ) -> impl Iterator<Item = Key> + use<'a> {
        let log_offset = self.placed.log_offset;
        key_hashes[self.keys.clone()].iter().map(move |&hash| Key {
            hash,
            log_offset,
            store_time,
        })
    }
}

/// It keeps its buffers when it is cleared, so a reused batch allocates nothing.
pub struct Batch {
    pub(crate) bytes: Vec<u8>,
    pub(crate) items: Vec<Item>,
    pub(crate) key_hashes: Vec<u32>,
    /// How many deletions of topics had ended when the batch was begun.
    pub(crate) lifted_fences: u64,
}

impl Batch {
    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    #[inline]
    pub fn byte_length(&self) -> usize {
        self.bytes.len()
    }

    /// This is valid after a successful append.
    #[inline]
    pub fn placed(&self, index: usize) -> Placed {
        self.items[index].placed
    }

    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Forgets all records but the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.items.truncate(count);
        self.bytes
            .truncate(self.items.iter().map(|item| item.length as usize).sum());
        self.key_hashes
            .truncate(self.items.last().map_or(0, |item| item.keys.end));
    }
}
