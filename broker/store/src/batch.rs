//! Records that are gathered for one append, with all that can be worked out without a lock.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueId, QueueOffset, UnixMillis};

use crate::index::Key;
use crate::queues::{Entry, Queue};
use crate::transactions::Step;

const REMEMBERED_QUEUES: usize = 32;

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
    Due(UnixMillis),
}

/// How one record is to be filed in a queue and in the index.
#[derive(Clone)]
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
            EntryTag::Due(due) => due.get(),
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
#[derive(Default)]
pub struct Batch {
    /// An append takes it even while the volume is fuller than sends may make it.
    pub may_pass_limit: bool,
    pub(crate) bytes: Vec<u8>,
    pub(crate) items: Vec<Item>,
    pub(crate) key_hashes: Vec<u32>,
    /// How many deletions of topics had ended when the batch was begun.
    pub(crate) lifted_fences: u64,
    /// For some queue ids, an item that may be of such a queue.
    items_by_queue_id: [u16; REMEMBERED_QUEUES],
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

    /// Where the last record ends, after a successful append.
    #[inline]
    pub fn log_end(&self) -> LogOffset {
        let last = self.items.last();
        last.map_or(LogOffset::ZERO, |last| {
            last.placed.log_offset + u64::from(last.length)
        })
    }

    #[inline]
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// The queue, if an earlier record of the batch is known to be in it. That saves a look at the
    /// table of queues, which all threads share.
    #[inline]
    pub(crate) fn known_queue(&self, topic: &[u8], id: QueueId) -> Option<&Arc<Queue>> {
        let index = self.items_by_queue_id[id.get() as usize % REMEMBERED_QUEUES];
        let queue = self.items.get(usize::from(index))?.queue.as_ref()?;
        (queue.id == id && queue.topic.as_bytes() == topic).then_some(queue)
    }

    #[inline]
    pub(crate) fn push(&mut self, item: Item, id: QueueId) {
        self.items_by_queue_id[id.get() as usize % REMEMBERED_QUEUES] = self.items.len() as u16;
        self.items.push(item);
    }

    /// The records that enter a queue.
    pub(crate) fn queued_records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.bytes[..];
        self.items.iter().filter_map(move |item| {
            let bytes = rest.split_off(..item.length as usize)?;
            item.queue.as_ref().and(Record::parse(bytes).ok())
        })
    }

    /// Adds copies of another batch's records.
    pub(crate) fn extend(&mut self, other: &Self) {
        let first_key = self.key_hashes.len();
        for item in &other.items {
            self.items.push(Item {
                keys: first_key + item.keys.start..first_key + item.keys.end,
                ..item.clone()
            });
        }
        self.bytes.extend_from_slice(&other.bytes);
        self.key_hashes.extend_from_slice(&other.key_hashes);
        self.lifted_fences = self.lifted_fences.min(other.lifted_fences);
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
