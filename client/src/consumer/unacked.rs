//! The messages of one queue that have been pulled, and neither acknowledged nor sent back. The
//! group's offset must not pass any of them.

use std::collections::BTreeMap;

use crate::received::Received;

#[derive(Default)]
pub(super) struct Unacked {
    bytes_by_offset: BTreeMap<u64, usize>,
    total_bytes: usize,
}

impl Unacked {
    pub(super) fn insert(&mut self, message: &Received) {
        let bytes = message.memory_bytes();
        self.total_bytes += bytes;
        if let Some(replaced_bytes) = self.bytes_by_offset.insert(message.offset(), bytes) {
            self.total_bytes -= replaced_bytes;
        }
    }

    pub(super) fn remove(&mut self, message: &Received) {
        if let Some(bytes) = self.bytes_by_offset.remove(&message.offset()) {
            self.total_bytes -= bytes;
        }
    }

    pub(super) fn count(&self) -> usize {
        self.bytes_by_offset.len()
    }

    pub(super) fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    pub(super) fn lowest_offset(&self) -> Option<u64> {
        self.bytes_by_offset.keys().next().copied()
    }

    pub(super) fn highest_offset(&self) -> Option<u64> {
        self.bytes_by_offset.keys().next_back().copied()
    }
}
