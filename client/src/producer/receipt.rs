//! What a successful send gives: where the message was stored, and how safely.

use retrorocket_remoting::bodies::MessageQueue;
use retrorocket_remoting::code;

/// How safe a stored message is. It is stored, and will be delivered, in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// As safe as the broker is configured to make it: Java's `SEND_OK`.
    AsConfigured,
    /// The broker should have synced it to disk, and had not in time.
    DiskTimedOut,
    /// A slave should have it, and none is connected.
    NoSlave,
    /// A slave should have it, and had not confirmed that in time.
    SlaveTimedOut,
}

impl Durability {
    pub(super) fn from_response_code(code: i32) -> Self {
        match code {
            code::FLUSH_DISK_TIMEOUT => Self::DiskTimedOut,
            code::SLAVE_NOT_AVAILABLE => Self::NoSlave,
            code::FLUSH_SLAVE_TIMEOUT => Self::SlaveTimedOut,
            _ => Self::AsConfigured,
        }
    }
}

/// Where a message was stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    /// The broker's id for it.
    pub id: String,
    /// The queue it is for.
    pub queue: MessageQueue,
    /// Its position there. For a delayed, timed or prepared message this means nothing.
    pub offset: u64,
    /// How safe it is.
    pub durability: Durability,
    /// What [`Producer::recall`](crate::Producer::recall) takes, if the message waits for its time.
    pub recall_handle: Option<String>,
    /// The server that stored it, which is the one to end its transaction at.
    pub(crate) address: String,
    pub(crate) transaction_id: Option<String>,
}
