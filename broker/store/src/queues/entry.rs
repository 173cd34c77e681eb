//! A queue's entry, as it lies in a file.

use retrorocket_message::LogOffset;
use zerocopy::big_endian::{I64, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

pub(crate) const ENTRY_BYTES: u64 = size_of::<Entry>() as u64;
const BLANK_LENGTH: u32 = i32::MAX as u32;
const LOST_TAG: i64 = i64::MIN;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Entry {
    log_offset: U64,
    length: U32,
    tag: I64,
}

impl Entry {
    /// Java's padding before a queue's first entry.
    pub(crate) const BLANK: Self = Self::new(LogOffset::ZERO, BLANK_LENGTH, 0);

    #[inline]
    pub(crate) const fn new(log_offset: LogOffset, length: u32, tag: i64) -> Self {
        Self {
            log_offset: U64::new(log_offset.get()),
            length: U32::new(length),
            tag: I64::new(tag),
        }
    }

    /// An entry to stand in for a lost message before this one. It points at this one's record,
    /// which Java can read.
    pub(crate) fn as_lost(self) -> Self {
        Self {
            tag: I64::new(LOST_TAG),
            ..self
        }
    }

    #[inline]
    pub fn log_offset(self) -> LogOffset {
        LogOffset::new(self.log_offset.get())
    }

    #[inline]
    pub fn length(self) -> usize {
        self.length.get() as usize
    }

    #[inline]
    pub(crate) fn log_end(self) -> LogOffset {
        self.log_offset() + u64::from(self.length.get())
    }

    /// The tag's hash, or for a delayed or timed message the time at which the message is due.
    #[inline]
    pub fn tag(self) -> i64 {
        self.tag.get()
    }

    #[inline]
    pub(crate) fn is_lost(self) -> bool {
        self.tag() == LOST_TAG
    }

    pub(crate) fn is_blank(self) -> bool {
        self.length.get() == BLANK_LENGTH
    }

    /// Java's test of whether an entry has been written.
    pub(crate) fn is_written(self) -> bool {
        self.log_offset().to_wire() >= 0 && self.length.get() as i32 > 0
    }

    /// Whether it is padding, or its record starts before `log_offset`.
    pub(crate) fn is_before(self, log_offset: LogOffset) -> bool {
        self.is_blank() || self.log_offset() < log_offset
    }
}
