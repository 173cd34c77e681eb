//! What a pull asks for, and what may come of it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_filter::Fault;
use retrorocket_message::config::GroupConfig;
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_store::{Queue, ReadError};
use serde::{Deserialize, Serialize};

use super::corrections::QueueReader;
use crate::link::ConnectionId;
use crate::state::{Expression, ExpressionError, ExpressionType, GroupError, OffsetsFull};

#[derive(Clone, Copy)]
pub struct PullRequest<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// None stands for an id that no queue can have.
    pub queue_id: Option<QueueId>,
    /// None stands for an offset before the start of every queue.
    pub offset: Option<QueueOffset>,
    pub max_messages: usize,
    pub max_bytes: usize,
    pub wanted: Wanted<'a>,
    /// The language of the expression, if the client names one.
    pub expression_type: Option<&'a str>,
    /// How long the pull may wait for a message, if it may wait at all.
    pub hold: Option<Duration>,
    /// The group's offset in this queue, which is committed on the way.
    pub commit: Option<QueueOffset>,
    /// This is none if only this broker can answer the pull.
    pub stamp: Option<PullStamp>,
}

/// What lets another replica answer a pull, should this broker die.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PullStamp {
    /// The number by which the client matches an answer to this pull.
    pub request_id: i32,
    pub subscription_version: i64,
}

/// Which messages a pull asks for.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    /// Those that match this expression.
    Expression(&'a str),
    /// Those of the group's subscription, which must have at least this version.
    Subscription(i64),
    /// Those that the group's filter class takes.
    Class,
}

/// Like [`Wanted`], but checked and owned.
pub(super) enum Selector {
    /// The pull has brought its expression.
    Own(Expression),
    /// The subscription is looked up at each attempt, since it may change while the pull is held.
    Subscription {
        version: i64,
        kind: ExpressionType,
    },
    Class,
}

/// A pull that has passed its checks.
pub(super) struct Pull {
    pub(super) connection: ConnectionId,
    pub(super) group: Arc<GroupConfig>,
    pub(super) queue: Arc<Queue>,
    pub(super) offset: Option<QueueOffset>,
    pub(super) max_messages: usize,
    pub(super) max_bytes: usize,
    pub(super) selector: Selector,
    /// Until then the pull may wait for a message.
    pub(super) deadline: Instant,
    pub(super) stamp: Option<PullStamp>,
}

impl Pull {
    #[inline]
    pub(super) fn queue_reader(&self) -> QueueReader<'_> {
        QueueReader {
            connection: self.connection,
            group: &self.group.group_name,
            topic: &self.queue.topic,
            queue_id: self.queue.id,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutOfRange {
    BeforeStart,
    PastEnd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    /// Messages were examined, and none was wanted.
    NoMatch,
    /// There is no message yet.
    AtEnd,
    /// The queue does not have the offset, and the consumer must go on from another.
    Moved(OutOfRange),
    /// This follower does not have the offset, but its master may. The consumer should ask again.
    NotHere(OutOfRange),
}

#[derive(Clone, Debug)]
pub struct PullReply {
    pub status: PullStatus,
    pub next_offset: QueueOffset,
    /// The offsets that the queue has.
    pub range: Range<QueueOffset>,
    /// The replica to read from next time.
    pub suggested_broker_id: i64,
}

/// Why a pull gets no messages. Any of these may also come up after it has been held.
#[derive(Debug, thiserror::Error)]
pub enum PullError {
    #[error("the broker is stopping")]
    Stopping,
    #[error("this broker is no longer the master, and is closing the connection")]
    Dismissed,
    #[error("the broker may not be read")]
    BrokerNotReadable,
    #[error(transparent)]
    Group(#[from] GroupError),
    #[error("the group {0} may not consume")]
    GroupDisabled(String),
    #[error("the group {0} may not broadcast")]
    BroadcastDisabled(String),
    #[error("there is no topic {0}")]
    UnknownTopic(String),
    #[error("the topic {0} may not be read")]
    TopicNotReadable(String),
    #[error("the group has no member online")]
    GroupOffline,
    #[error("the group does not subscribe to the topic")]
    NotSubscribed,
    #[error("the group's subscription is older than the pull's")]
    SubscriptionOutdated,
    #[error(transparent)]
    Expression(#[from] ExpressionError),
    /// The expression in the group's heartbeat is at fault.
    #[error(transparent)]
    BadSubscription(ExpressionError),
    #[error("this member filters by SQL92, but its group's latest subscription is by tags")]
    NotBySql,
    #[error("the group has uploaded no filter class")]
    NoClass,
    /// The text says where the class leaves the supported subset.
    #[error("{0}")]
    UnsupportedClass(String),
    #[error("the filter class of {group} failed on {topic}: {cause}")]
    ClassFault {
        group: String,
        topic: String,
        cause: Fault,
    },
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("too many held pulls; the limits are {per_connection} a connection and {total} in all")]
    TooManyHeld { per_connection: usize, total: usize },
}

/// Why a pull was refused on arrival.
#[derive(Debug, thiserror::Error)]
pub enum AcceptError {
    #[error("the topic has only {read_queues} queues to read")]
    NoSuchQueue { read_queues: i32 },
    #[error(transparent)]
    OffsetsFull(#[from] OffsetsFull),
    #[error(transparent)]
    Pull(#[from] PullError),
}
