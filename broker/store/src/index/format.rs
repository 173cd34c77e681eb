//! An index file's layout, and the hash of a key.

use retrorocket_message::{LogOffset, UnixMillis, tags};
use serde::{Deserialize, Serialize};
use zerocopy::big_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// Entries are numbered from 1, and 0 ends a chain.
pub(super) const FIRST_ENTRY: u32 = 1;

/// One key of one record.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) hash: u32,
    pub(crate) log_offset: LogOffset,
    pub(crate) store_time: UnixMillis,
}

/// Hashes keys as Java does, as `topic#key`.
#[inline]
pub(crate) fn key_hasher(topic: &[u8]) -> impl Fn(&[u8]) -> u32 + use<> {
    let prefix = tags::continue_hash(tags::hash(topic), b"#");
    move |key| tags::continue_hash(prefix, key).checked_abs().unwrap_or(0) as u32
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    first_time: I64,
    last_time: I64,
    first_offset: U64,
    last_offset: U64,
    entry_count: U32,
    next_entry: U32,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct IndexEntry {
    pub(super) hash: U32,
    pub(super) log_offset: U64,
    /// The record's store time, counted from the file's first.
    pub(super) seconds: U32,
    /// The number of the entry before this one in the same slot.
    pub(super) previous: U32,
}

/// One file's name and header. A checkpoint saves the last file's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FileHead {
    pub(crate) name: String,
    pub(crate) first_time: UnixMillis,
    pub(crate) last_time: UnixMillis,
    pub(crate) first_offset: LogOffset,
    pub(crate) last_offset: LogOffset,
    /// The number that the next entry gets.
    pub(super) next: u32,
}

impl FileHead {
    pub(super) fn from_header(name: String, header: &Header, layout: Layout) -> Self {
        Self {
            name,
            first_time: UnixMillis::new(header.first_time.get()),
            last_time: UnixMillis::new(header.last_time.get()),
            first_offset: LogOffset::new(header.first_offset.get()),
            last_offset: LogOffset::new(header.last_offset.get()),
            next: header.next_entry.get().clamp(FIRST_ENTRY, layout.entries),
        }
    }

    pub(super) fn to_header(&self) -> Header {
        Header {
            first_time: self.first_time.get().into(),
            last_time: self.last_time.get().into(),
            first_offset: self.first_offset.get().into(),
            last_offset: self.last_offset.get().into(),
            entry_count: self.next.saturating_sub(FIRST_ENTRY).into(),
            next_entry: self.next.into(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.next <= FIRST_ENTRY
    }
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) slots: u32,
    pub(super) entries: u32,
}

impl Layout {
    #[inline]
    pub(super) fn slot_of(self, hash: u32) -> usize {
        (hash % self.slots) as usize
    }

    pub(super) fn slot_position(self, slot: usize) -> u64 {
        (size_of::<Header>() + size_of::<U32>() * slot) as u64
    }

    pub(super) fn entry_position(self, number: u32) -> u64 {
        self.slot_position(self.slots as usize) + size_of::<IndexEntry>() as u64 * u64::from(number)
    }

    pub(super) fn file_bytes(self) -> u64 {
        self.entry_position(self.entries)
    }

    pub(super) fn is_full(self, head: &FileHead) -> bool {
        head.next >= self.entries
    }
}
