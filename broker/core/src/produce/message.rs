//! A message as a producer offers it, and why it may be refused.

use std::io;
use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::config::{Quota, TopicConfig};
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::RecordError;
use retrorocket_message::{QueueId, UnixMillis};
use retrorocket_store::StageError;

use crate::role::Pause;
use crate::state::{AutoCreate, GroupError, TopicError};

pub(super) const MAX_OPEN_TRANSACTIONS: usize = 500_000;

/// One send. It borrows from the buffer that the request was read into.
#[derive(Clone, Copy)]
pub struct NewMessage<'a> {
    pub topic: &'a str,
    pub auto_create: AutoCreate<'a>,
    /// None lets the broker choose.
    pub queue_id: Option<QueueId>,
    pub flag: i32,
    pub sys_flag: RecordFlags,
    pub born_time: UnixMillis,
    pub born_host: SocketAddrV4,
    pub reconsume_times: i32,
    /// How often the sender lets the message be retried, if that is not left to its group.
    pub retry_limit: Option<i32>,
    pub properties: &'a [u8],
    pub body: &'a [u8],
    /// The body holds several messages.
    pub is_batch: bool,
}

/// How long staging a send may take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// The caller is an async worker.
    Short,
    /// The caller may block, and has waited its turn for that.
    Long,
}

/// What a send needs that an async worker must not do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LongWork {
    Inflating,
    Writing,
    /// The disk is holding up appends.
    WaitingForDisk,
}

/// Why a message can never be stored as it is.
#[derive(Debug, thiserror::Error)]
pub enum IllegalMessage {
    #[error("it takes {length} bytes, and maxMessageSize is {limit}")]
    TooLong { length: usize, limit: usize },
    #[error("it would be too long for a record on delivery")]
    TooLongOnDelivery,
    #[error("its body is marked as compressed, but: {0}")]
    NotCompressed(io::Error),
    #[error("a batch cannot be transactional, delayed, timed, compressed or sent to a retry topic")]
    NotForBatch,
    #[error("a reply cannot be transactional, delayed or timed")]
    NotForReply,
    #[error("a transaction cannot be timed")]
    TimedTransaction,
    #[error("its property {0} is not a whole number")]
    BadTime(String),
    #[error("{property}={value} is over {} s ahead, which is timerMaxDelaySec", max_delay.as_secs())]
    TooFarAhead {
        property: String,
        value: i64,
        max_delay: Duration,
    },
    #[error("an item of the batch is cut short")]
    ShortBatchItem,
    #[error(transparent)]
    Record(#[from] RecordError),
    #[error(transparent)]
    Stage(#[from] StageError),
}

/// Why a send was refused before anything of it was stored.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    /// The send is to be staged again with [`Effort::Long`].
    #[error("the send has to wait its turn")]
    NeedsTurn(LongWork),
    #[error("this broker is stopping")]
    Stopping,
    #[error("the broker takes no messages")]
    BrokerNotWritable,
    #[error("the broker takes no transactional messages")]
    TransactionsRejected,
    #[error(transparent)]
    Paused(Pause),
    #[error("the topic {topic} is over its quota of {quota} on this broker; nothing was stored")]
    OverQuota { topic: String, quota: Quota },
    #[error(
        "{MAX_OPEN_TRANSACTIONS} transactions are undecided, which is the limit; see `mqadmin \
         listTransactions`"
    )]
    TooManyTransactions,
    #[error("the topic has no such queue")]
    NoSuchQueue(Arc<TopicConfig>),
    #[error("the property DELAY is not a number")]
    BadDelayLevel,
    #[error("this broker takes no timed messages, since timerWheelEnable is false")]
    TimersDisabled,
    #[error(transparent)]
    Illegal(#[from] IllegalMessage),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Group(#[from] GroupError),
}
