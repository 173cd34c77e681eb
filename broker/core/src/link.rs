//! How the core reaches a client, whatever protocol the client speaks.

use std::any::Any;
use std::collections::BTreeMap;

use retrorocket_message::consumer::Language;
use retrorocket_message::record::Record;
use retrorocket_message::{QueueId, QueueOffset, UnixMillis};

/// Unique among the connections of this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// An operator's order that a group go on from other offsets.
pub struct OffsetReset<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    /// The time that the operator asked for, or none for the queues' ends.
    pub time: Option<UnixMillis>,
    pub offsets: &'a BTreeMap<QueueId, QueueOffset>,
}

/// The client has closed its connection, or has stopped reading from it.
#[derive(Debug)]
pub struct Unreachable;

/// One client's connection. No method waits for the client.
pub trait ClientLink: Any + Send + Sync {
    fn connection(&self) -> ConnectionId;

    /// Tells a consumer to share out its group's queues again.
    fn notify_members_changed(&self, group: &str);

    /// Whether the client's protocol has only pop, whatever mode its group has.
    fn always_pops(&self) -> bool;

    /// Whether the client's account may send to the topic, and so may be shown its prepared messages.
    fn may_publish(&self, topic: &str) -> bool;

    /// Asks a producer what became of a prepared message.
    fn check_transaction(
        &self,
        prepared: &Record<'_>,
        transaction_id: String,
    ) -> Result<(), Unreachable>;

    fn reset_offsets(&self, reset: &OffsetReset<'_>, language: Language)
    -> Result<(), Unreachable>;

    /// Answers a pull that this client's process sent to another broker: there is no message at
    /// `offset` yet, and it should ask the replica with `broker_id` next.
    fn answer_lost_pull(&self, request_id: i32, offset: QueueOffset, broker_id: i64);

    fn close(&self);
}
