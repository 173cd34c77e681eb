//! The packets of a replication stream. The follower and the master take turns: `Hello` is answered
//! by `Welcome`, and from then on `Acknowledge` and `Update` answer each other.

use retrorocket_failover::{History, Position};
use retrorocket_message::{Epoch, LogOffset, StoreId};

use crate::ids::{ClientId, Message};

/// A position has this serial if it includes no state of the lock. A master's serial is higher.
pub(crate) const NO_SERIAL: u64 = 0;

pub(crate) enum Packet {
    Hello(Hello),
    /// The master sends its history, so that the follower can find where their logs diverge.
    Welcome(History),
    Acknowledge(Position),
    Update(Update),
}

pub(crate) struct Hello {
    pub(crate) store: StoreId,
    /// The follower expects the master of this epoch.
    pub(crate) epoch: Epoch,
}

pub(crate) struct Update {
    /// The first of `messages` lies at this offset.
    pub(crate) start: LogOffset,
    pub(crate) messages: Vec<Message>,
    pub(crate) serial: u64,
    pub(crate) lock_owner: Option<ClientId>,
    /// Consumers may read up to this offset.
    pub(crate) visible_end: LogOffset,
    /// A follower whose log reaches this offset is clean.
    pub(crate) required_end: LogOffset,
}
