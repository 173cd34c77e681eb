//! The offsets that pulls have brought since the table was last used.
//!
//! Nearly every pull commits one. Only the first commit to a queue takes the table's lock, and
//! leaves a slot here that the next ones overwrite. Whoever locks the table empties the slots first,
//! so nobody can tell.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use indexmap::{Equivalent, IndexMap};
use retrorocket_message::{QueueId, QueueOffset};

use super::entries::{Entries, Key, KeyRef};
use crate::striped::Striped;

/// This bounds the time that it takes to empty the slots.
const MAX_SLOTS_PER_STRIPE: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Slot<K> {
    key: K,
    queue_id: QueueId,
}

impl Equivalent<Slot<Key>> for Slot<KeyRef<'_>> {
    #[inline]
    fn equivalent(&self, owned: &Slot<Key>) -> bool {
        self.queue_id == owned.queue_id && self.key.equivalent(&owned.key)
    }
}

#[derive(Default)]
pub(super) struct RecentCommits {
    slots: Striped<IndexMap<Slot<Key>, QueueOffset, foldhash::fast::RandomState>>,
    /// Only the holder of the table's lock uses this.
    has_slots: AtomicBool,
}

impl RecentCommits {
    /// Returns false if the queue has no slot.
    #[inline]
    pub(super) fn overwrite(
        &self,
        key: KeyRef<'_>,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> bool {
        let slot = Slot { key, queue_id };
        let mut slots = self.slots.of_key(slot);
        let Some(latest) = slots.get_mut(&slot) else {
            return false;
        };
        *latest = offset;
        true
    }

    /// The table must have this offset already.
    pub(super) fn add_slot(
        &self,
        table: &Entries,
        key: KeyRef<'_>,
        queue_id: QueueId,
        offset: QueueOffset,
    ) {
        let slot = Slot { key, queue_id };
        let mut slots = self.slots.of_key(slot);
        if slots.len() < MAX_SLOTS_PER_STRIPE || slots.contains_key(&slot) {
            let key = table.shared_key(key);
            slots.insert(Slot { key, queue_id }, offset);
            self.has_slots.store(true, Relaxed);
        }
    }

    pub(super) fn empty_into(&self, table: &mut Entries) {
        if !self.has_slots.swap(false, Relaxed) {
            return;
        }
        for mut slots in self.slots.each() {
            for (Slot { key, queue_id }, offset) in slots.drain(..) {
                table.set(key.as_ref(), queue_id, offset);
            }
        }
    }
}
