//! What travels on a client's lasting `Telemetry` stream.

use bytes::Bytes;

use super::nouns::{Filter, Message, Resource, Status, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum ClientType {
    Unspecified = 0,
    Producer = 1,
    PushConsumer = 2,
    SimpleConsumer = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ExponentialBackoff {
    #[prost(message, required, tag = 1)]
    pub(crate) initial: Time,
    #[prost(message, required, tag = 2)]
    pub(crate) max: Time,
    #[prost(float, tag = 3)]
    pub(crate) multiplier: f32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ListedBackoff {
    #[prost(message, repeated, tag = 1)]
    pub(crate) delays: Vec<Time>,
}

/// It has one kind of backoff.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct RetryPolicy {
    #[prost(int32, tag = 1)]
    pub(crate) max_attempts: i32,
    #[prost(message, optional, tag = 2)]
    pub(crate) exponential: Option<ExponentialBackoff>,
    #[prost(message, optional, tag = 3)]
    pub(crate) listed: Option<ListedBackoff>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Publishing {
    #[prost(message, repeated, tag = 1)]
    pub(crate) topics: Vec<Resource>,
    #[prost(int32, tag = 2)]
    pub(crate) max_body_bytes: i32,
    #[prost(bool, tag = 3)]
    pub(crate) checks_message_type: bool,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SubscribedTopic {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: Resource,
    #[prost(message, required, tag = 2)]
    pub(crate) filter: Filter,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Consuming {
    #[prost(message, required, tag = 1)]
    pub(crate) group: Resource,
    #[prost(message, repeated, tag = 2)]
    pub(crate) topics: Vec<SubscribedTopic>,
    #[prost(bool, optional, tag = 3)]
    pub(crate) is_fifo: Option<bool>,
    #[prost(int32, optional, tag = 4)]
    pub(crate) batch_size: Option<i32>,
    #[prost(message, optional, tag = 5)]
    pub(crate) long_polling_time: Option<Time>,
}

/// The broker collects no metrics from clients, so this says that they are off.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct NoMetrics {}

/// A client has either `publishing` or `consuming`.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct ClientSettings {
    #[prost(enumeration = "ClientType", optional, tag = 1)]
    pub(crate) client_type: Option<i32>,
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub(crate) access_point: Option<Bytes>,
    #[prost(message, optional, tag = 3)]
    pub(crate) retry_policy: Option<RetryPolicy>,
    #[prost(message, optional, tag = 4)]
    pub(crate) request_timeout: Option<Time>,
    #[prost(message, optional, tag = 5)]
    pub(crate) publishing: Option<Publishing>,
    #[prost(message, optional, tag = 6)]
    pub(crate) consuming: Option<Consuming>,
    #[prost(bytes = "bytes", optional, tag = 7)]
    pub(crate) user_agent: Option<Bytes>,
    #[prost(message, optional, tag = 8)]
    pub(crate) metrics: Option<NoMetrics>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct CheckTransaction {
    #[prost(message, required, tag = 1)]
    pub(crate) message: Message,
    #[prost(string, tag = 2)]
    pub(crate) transaction_id: String,
}

/// It has either `settings` or `check`.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct TelemetryCommand {
    #[prost(message, optional, tag = 1)]
    pub(crate) status: Option<Status>,
    #[prost(message, optional, tag = 2)]
    pub(crate) settings: Option<ClientSettings>,
    #[prost(message, optional, tag = 5)]
    pub(crate) check: Option<CheckTransaction>,
}
