//! What a pop asks for, and what it gets.

use std::io;
use std::time::Duration;

use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_message::properties::Labels;
use retrorocket_message::record::Record;
use retrorocket_message::{QueueId, QueueOffset, UnixMillis, tags};
use retrorocket_service::budget::Reservation;

use super::holds::Unsent;
use crate::consume::PullError;
use crate::delivery::SendBackError;
use crate::state::{
    Expression, ExpressionError, ExpressionType, Hold, OffsetsFull, hash_of_attempt,
};

pub const MAX_HIDDEN_TIME: Duration = Duration::from_hours(12);

/// Where a group starts in a queue in which it has no offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PopStart {
    First,
    /// At the first message if that is recent, and otherwise at the queue's end.
    FirstIfYoung,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PopOrder {
    Any,
    /// A queue hands out nothing while it hides a message.
    Fifo {
        /// A consumer that has not got its answer repeats this, and is given the same messages at once.
        request: Option<u32>,
    },
}

impl PopOrder {
    pub fn fifo(attempt_id: Option<&str>) -> Self {
        Self::Fifo {
            request: hash_of_attempt(attempt_id),
        }
    }

    pub(super) fn request(self) -> Option<u32> {
        match self {
            Self::Any => None,
            Self::Fifo { request } => request,
        }
    }
}

/// What the filter of a pop does not pass is never delivered to its group.
pub struct PopFilter {
    pub(super) expression: Expression,
    /// Two tags may have one hash, and a consumer that pops does not compare them itself.
    tags: Option<Vec<Box<str>>>,
}

impl PopFilter {
    pub fn parse(kind: ExpressionType, text: &str) -> Result<Self, ExpressionError> {
        let expression = Expression::parse(kind, text)?;
        let tags = tags::split(text).filter(|_| kind == ExpressionType::Tags);
        Ok(Self {
            expression,
            tags: tags.map(|tags| tags.map(Box::from).collect()),
        })
    }

    /// This is for a record that the expression has passed.
    pub(super) fn has_tag_of(&self, record: &Record<'_>) -> bool {
        self.tags.as_ref().is_none_or(|tags| {
            let tag = Labels::of(record.properties).tag;
            tags.iter().any(|wanted| wanted.as_bytes() == tag)
        })
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        let tags = self.tags.iter().flatten();
        self.expression.bytes()
            + tags
                .map(|tag| tag.len() + 4 * size_of::<usize>())
                .sum::<usize>()
    }
}

pub struct Pop {
    pub topic: TopicName,
    pub group: GroupName,
    /// None means every queue.
    pub queue_id: Option<QueueId>,
    pub filter: PopFilter,
    pub order: PopOrder,
    pub start: PopStart,
    pub max_messages: usize,
    pub hide_for: Duration,
    /// The messages come back sooner if their holder goes. That must be a member of the group.
    pub hold: Option<Hold>,
    /// A message becomes a dead letter after this many retries, if its group allows more.
    pub max_retries: u32,
    /// How long to wait if there is no message.
    pub wait: Duration,
}

#[derive(Default)]
pub struct Popped {
    /// This is part of each message's [`Receipt`].
    pub at: UnixMillis,
    /// A record's count of retries includes its earlier deliveries by pop.
    pub records: Vec<u8>,
    /// The memory of the records.
    pub reservation: Option<Reservation>,
    /// There is one if the pop has a holder.
    pub unsent: Option<Unsent>,
}

/// Names one delivery of a message. It is valid until the message is acknowledged or handed out again.
#[derive(Clone, Copy)]
pub struct Receipt<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    pub queue_id: QueueId,
    pub offset: QueueOffset,
    pub popped_at: UnixMillis,
}

#[derive(Debug, thiserror::Error)]
pub enum PopError {
    #[error("this broker is a slave; ask its master")]
    NotMaster,
    #[error("the topic has only {read_queues} queues to read")]
    NoSuchQueue { read_queues: i32 },
    #[error("a message can be hidden for up to 12 hours")]
    HiddenTooLong,
    #[error("too many pops are waiting")]
    TooManyWaiting,
    #[error("the other replicas did not confirm where this new group starts; ask again")]
    Unconfirmed,
    #[error("the message has been acknowledged or handed out again")]
    StaleReceipt,
    /// A pop is checked and read as a pull is.
    #[error(transparent)]
    Pull(#[from] PullError),
    #[error("cannot store the dead letter: {0}")]
    DeadLetter(#[from] SendBackError),
    #[error(transparent)]
    OffsetsFull(#[from] OffsetsFull),
    #[error(transparent)]
    Io(#[from] io::Error),
}
