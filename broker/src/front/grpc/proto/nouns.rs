//! What several calls share: names, queues and messages.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use retrorocket_message::UnixMillis;

const NANOS_PER_MILLI: i32 = 1_000_000;

/// Protobuf's `Timestamp` and `Duration` both have this form.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct Time {
    #[prost(int64, tag = 1)]
    seconds: i64,
    #[prost(int32, tag = 2)]
    nanos: i32,
}

impl Time {
    fn of_millis(millis: i64) -> Self {
        Self {
            seconds: millis.div_euclid(1000),
            nanos: millis.rem_euclid(1000) as i32 * NANOS_PER_MILLI,
        }
    }

    pub(crate) fn millis(self) -> i64 {
        let fraction = self.nanos / NANOS_PER_MILLI;
        self.seconds
            .saturating_mul(1000)
            .saturating_add(fraction.into())
    }

    /// Returns none if it is negative.
    pub(crate) fn to_duration(self) -> Option<Duration> {
        self.millis().try_into().ok().map(Duration::from_millis)
    }
}

impl From<UnixMillis> for Time {
    fn from(time: UnixMillis) -> Self {
        Self::of_millis(time.get())
    }
}

impl From<Duration> for Time {
    fn from(duration: Duration) -> Self {
        Self::of_millis(duration.as_millis() as i64)
    }
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Status {
    #[prost(int32, tag = 1)]
    pub(crate) code: i32,
    #[prost(string, tag = 2)]
    pub(crate) message: String,
}

/// A topic or a group. As in Apache's broker, the namespace has no effect.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Resource {
    #[prost(string, tag = 1)]
    pub(crate) namespace: String,
    #[prost(string, tag = 2)]
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Scheme {
    Unspecified = 0,
    Ipv4 = 1,
    Ipv6 = 2,
    DomainName = 3,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Address {
    #[prost(string, tag = 1)]
    pub(crate) host: String,
    #[prost(int32, tag = 2)]
    pub(crate) port: i32,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Endpoints {
    #[prost(enumeration = "Scheme", tag = 1)]
    pub(crate) scheme: i32,
    #[prost(message, repeated, tag = 2)]
    pub(crate) addresses: Vec<Address>,
}

/// Routes list only masters, whose id is 0 and so does not travel.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Broker {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(message, required, tag = 3)]
    pub(crate) endpoints: Endpoints,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum QueuePermission {
    Unspecified = 0,
    None = 1,
    Read = 2,
    Write = 3,
    ReadWrite = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum MessageType {
    Unspecified = 0,
    Normal = 1,
    Fifo = 2,
    Delay = 3,
    Transaction = 4,
    Lite = 5,
    Priority = 6,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct MessageQueue {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: Resource,
    #[prost(int32, tag = 2)]
    pub(crate) id: i32,
    #[prost(enumeration = "QueuePermission", tag = 3)]
    pub(crate) permission: i32,
    #[prost(message, required, tag = 4)]
    pub(crate) broker: Broker,
    #[prost(enumeration = "MessageType", repeated, tag = 5)]
    pub(crate) accepted_types: Vec<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum FilterType {
    Unspecified = 0,
    Tag = 1,
    Sql = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Filter {
    #[prost(enumeration = "FilterType", tag = 1)]
    pub(crate) kind: i32,
    #[prost(string, tag = 2)]
    pub(crate) expression: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum DigestType {
    Unspecified = 0,
    Md5 = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Digest {
    #[prost(enumeration = "DigestType", tag = 1)]
    pub(crate) kind: i32,
    #[prost(string, tag = 2)]
    pub(crate) checksum: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(crate) enum Encoding {
    Unspecified = 0,
    Identity = 1,
    Gzip = 2,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct SystemProperties {
    #[prost(string, optional, tag = 1)]
    pub(crate) tag: Option<String>,
    #[prost(string, repeated, tag = 2)]
    pub(crate) keys: Vec<String>,
    #[prost(string, tag = 3)]
    pub(crate) message_id: String,
    #[prost(message, optional, tag = 4)]
    pub(crate) body_digest: Option<Digest>,
    #[prost(enumeration = "Encoding", tag = 5)]
    pub(crate) body_encoding: i32,
    #[prost(enumeration = "MessageType", tag = 6)]
    pub(crate) message_type: i32,
    #[prost(message, optional, tag = 7)]
    pub(crate) born_time: Option<Time>,
    #[prost(string, tag = 8)]
    pub(crate) born_host: String,
    #[prost(message, optional, tag = 9)]
    pub(crate) store_time: Option<Time>,
    #[prost(string, tag = 10)]
    pub(crate) store_host: String,
    #[prost(message, optional, tag = 11)]
    pub(crate) delivery_time: Option<Time>,
    #[prost(string, optional, tag = 12)]
    pub(crate) receipt_handle: Option<String>,
    #[prost(int32, tag = 13)]
    pub(crate) queue_id: i32,
    #[prost(int64, optional, tag = 14)]
    pub(crate) queue_offset: Option<i64>,
    #[prost(message, optional, tag = 15)]
    pub(crate) invisible_duration: Option<Time>,
    #[prost(int32, optional, tag = 16)]
    pub(crate) delivery_attempt: Option<i32>,
    #[prost(string, optional, tag = 17)]
    pub(crate) message_group: Option<String>,
    #[prost(string, optional, tag = 18)]
    pub(crate) trace_context: Option<String>,
    /// How long the producer does not want to be asked about its transaction.
    #[prost(message, optional, tag = 19)]
    pub(crate) recovery_duration: Option<Time>,
    #[prost(string, optional, tag = 21)]
    pub(crate) lite_topic: Option<String>,
    #[prost(int32, optional, tag = 22)]
    pub(crate) priority: Option<i32>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Message {
    #[prost(message, required, tag = 1)]
    pub(crate) topic: Resource,
    #[prost(btree_map = "string, string", tag = 2)]
    pub(crate) user_properties: BTreeMap<String, String>,
    #[prost(message, required, tag = 3)]
    pub(crate) system: SystemProperties,
    #[prost(bytes = "bytes", tag = 4)]
    pub(crate) body: Bytes,
}
