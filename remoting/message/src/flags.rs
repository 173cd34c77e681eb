//! The sets of bits that records and topics carry. Unknown bits are kept, as Java keeps them.

use std::fmt;

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

bitflags! {
    /// A record's `sysFlag`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct RecordFlags: i32 {
        const COMPRESSED = 0x1;
        const MULTI_TAG = 0x2;
        /// Two bits that hold a [`TransactionState`].
        const TRANSACTION = 0xC;
        /// From 4.6 on, these mark hosts that are written as IPv6.
        const IPV6_HOSTS = 0x30;
        const IPV6_BORN_HOST = 0x10;
        const IPV6_STORE_HOST = 0x20;
        /// Three bits that name the codec of a compressed body. None set means zlib too.
        const CODEC = 0x700;
        const LZ4 = 0x100;
        const ZSTD = 0x200;
        const ZLIB = 0x300;
    }
}

/// A record's part in a transaction. The numbers are those of `sysFlag`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransactionState {
    None = 0,
    Prepared = 0x4,
    Committed = 0x8,
    RolledBack = 0xC,
}

impl RecordFlags {
    #[inline]
    pub fn transaction_state(self) -> TransactionState {
        match (self & Self::TRANSACTION).bits() {
            0 => TransactionState::None,
            0x4 => TransactionState::Prepared,
            0x8 => TransactionState::Committed,
            _ => TransactionState::RolledBack,
        }
    }

    #[inline]
    #[must_use]
    pub fn with_transaction_state(self, state: TransactionState) -> Self {
        self.difference(Self::TRANSACTION) | Self::from_bits_retain(state as i32)
    }

    /// Prepared and rolled-back records enter no queue.
    #[inline]
    pub fn is_queued(self) -> bool {
        matches!(
            self.transaction_state(),
            TransactionState::None | TransactionState::Committed
        )
    }
}

bitflags! {
    /// What may be done with a topic, or with a whole broker.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(from = "i32", into = "i32")]
    pub struct Permission: i32 {
        /// The topic may serve as the template of a topic that a send creates.
        const INHERIT = 1;
        const WRITE = 2;
        const READ = 4;
        const READ_WRITE = Self::READ.bits() | Self::WRITE.bits();
    }
}

impl From<i32> for Permission {
    fn from(bits: i32) -> Self {
        Self::from_bits_retain(bits)
    }
}

impl From<Permission> for i32 {
    fn from(permission: Permission) -> Self {
        permission.bits()
    }
}

/// The form that remarks and mqadmin show, such as `RW-`.
impl fmt::Display for Permission {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (bit, letter) in [(Self::READ, "R"), (Self::WRITE, "W"), (Self::INHERIT, "X")] {
            out.write_str(if self.contains(bit) { letter } else { "-" })?;
        }
        Ok(())
    }
}

bitflags! {
    /// A topic's `topicSysFlag`, which marks the topics of clients in "unit mode".
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
    #[serde(from = "i32", into = "i32")]
    pub struct TopicFlags: i32 {
        const UNIT = 1;
        const UNIT_SUBSCRIBED = 2;
    }
}

impl From<i32> for TopicFlags {
    fn from(bits: i32) -> Self {
        Self::from_bits_retain(bits)
    }
}

impl From<TopicFlags> for i32 {
    fn from(flags: TopicFlags) -> Self {
        flags.bits()
    }
}
