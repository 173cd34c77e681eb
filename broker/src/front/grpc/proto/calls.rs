//! Each call's request and reply.

use bytes::Bytes;

use super::nouns::{Endpoints, Filter, Message, MessageQueue, Resource, Status, Time};

/// Every reply has its status as its first field, so this can answer any call.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct StatusReply {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
}

/// A reply whose second field is a text: a receipt handle, or the id of a recalled message.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TextReply {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(string, tag = 2)]
    pub(crate) text: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct QueryRoute {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: Resource,
    #[prost(message, required, tag = 2)]
    pub(crate) endpoints: Endpoints,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RouteReply {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = 2)]
    pub(crate) queues: Vec<MessageQueue>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct QueryAssignment {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: Resource,
    #[prost(message, required, tag = 2)]
    pub(crate) group: Resource,
    #[prost(message, required, tag = 3)]
    pub(crate) endpoints: Endpoints,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Assignment {
    #[prost(message, required, tag = 1)]
    pub(crate) queue: MessageQueue,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AssignmentReply {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = 2)]
    pub(crate) assignments: Vec<Assignment>,
}

/// A heartbeat, or a client's word that it stops. A producer's group has no name.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ClientNotice {
    #[prost(message, required, tag = 1)]
    pub(crate) group: Resource,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SendMessages {
    /// They are counted before they are decoded, since an empty one grows from two bytes to hundreds.
    #[prost(bytes = "bytes", repeated, tag = 1)]
    pub(crate) messages: Vec<Bytes>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SendResult {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(string, tag = 2)]
    pub(crate) message_id: String,
    #[prost(string, tag = 3)]
    pub(crate) transaction_id: String,
    #[prost(int64, tag = 4)]
    pub(crate) offset: i64,
    #[prost(string, tag = 5)]
    pub(crate) recall_handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SendReply {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = 2)]
    pub(crate) results: Vec<SendResult>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ReceiveMessages {
    #[prost(message, required, tag = 1)]
    pub(crate) group: Resource,
    #[prost(message, required, tag = 2)]
    pub(crate) queue: MessageQueue,
    #[prost(message, required, tag = 3)]
    pub(crate) filter: Filter,
    #[prost(int32, tag = 4)]
    pub(crate) batch_size: i32,
    #[prost(message, optional, tag = 5)]
    pub(crate) invisible_duration: Option<Time>,
    /// The messages stay hidden while the consumer lives. Push consumers ask for this.
    #[prost(bool, tag = 6)]
    pub(crate) auto_renew: bool,
    #[prost(message, optional, tag = 7)]
    pub(crate) long_polling_time: Option<Time>,
    #[prost(string, optional, tag = 8)]
    pub(crate) attempt_id: Option<String>,
}

/// The reply to a receive is a stream of these, each with one of its fields.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Received {
    #[prost(message, optional, tag = 1)]
    pub(crate) status: Option<Status>,
    #[prost(message, optional, boxed, tag = 2)]
    pub(crate) message: Option<Box<Message>>,
    #[prost(message, optional, tag = 3)]
    pub(crate) delivery_time: Option<Time>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AckEntry {
    #[prost(string, tag = 1)]
    pub(crate) message_id: String,
    #[prost(string, tag = 2)]
    pub(crate) receipt_handle: String,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AckMessages {
    #[prost(message, required, tag = 1)]
    pub(crate) group: Resource,
    #[prost(message, required, tag = 2)]
    pub(crate) topic: Resource,
    #[prost(message, repeated, tag = 3)]
    pub(crate) entries: Vec<AckEntry>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AckResult {
    #[prost(string, tag = 1)]
    pub(crate) message_id: String,
    #[prost(string, tag = 2)]
    pub(crate) receipt_handle: String,
    #[prost(message, required, tag = 3)]
    pub(crate) status: Status,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct AckReply {
    #[prost(message, required, tag = 1)]
    pub(crate) status: Status,
    #[prost(message, repeated, tag = 2)]
    pub(crate) results: Vec<AckResult>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ChangeInvisibleDuration {
    #[prost(message, required, tag = 1)]
    pub(crate) group: Resource,
    #[prost(message, required, tag = 2)]
    pub(crate) topic: Resource,
    #[prost(string, tag = 3)]
    pub(crate) receipt_handle: String,
    #[prost(message, required, tag = 4)]
    pub(crate) invisible_duration: Time,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ForwardToDeadLetters {
    #[prost(message, required, tag = 1)]
    pub(crate) group: Resource,
    #[prost(message, required, tag = 2)]
    pub(crate) topic: Resource,
    #[prost(string, tag = 3)]
    pub(crate) receipt_handle: String,
    #[prost(int32, tag = 5)]
    pub(crate) delivery_attempt: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Resolution {
    Unknown = 0,
    Commit = 1,
    RollBack = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct EndTransaction {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: Resource,
    #[prost(string, tag = 3)]
    pub(crate) transaction_id: String,
    #[prost(enumeration = "Resolution", tag = 4)]
    pub(crate) resolution: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RecallMessage {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: Resource,
    #[prost(string, tag = 2)]
    pub(crate) recall_handle: String,
}
