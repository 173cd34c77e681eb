//! Apache's status codes, and which of them each of the core's errors gets.

use std::fmt::Display;

use retrorocket_core::consume::{HeartbeatError, PullError};
use retrorocket_core::delivery::{DecideError, PopError, RecallError};
use retrorocket_core::produce::{IllegalMessage, SendError};
use retrorocket_core::role::Durability;
use retrorocket_core::state::{ExpressionError, GroupError, TopicError};
use retrorocket_store::AppendError;

use super::proto::Status;

/// A peer's text is repeated only up to about this length.
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Code {
    Ok = 20000,
    ResultsDiffer = 30000,
    BadRequest = 40000,
    IllegalAccessPoint = 40001,
    IllegalTopic = 40002,
    IllegalGroup = 40003,
    IllegalTag = 40004,
    IllegalKey = 40005,
    IllegalMessageGroup = 40006,
    IllegalProperty = 40007,
    IllegalTransactionId = 40008,
    IllegalMessageId = 40009,
    IllegalFilter = 40010,
    IllegalInvisibleTime = 40011,
    IllegalDeliveryTime = 40012,
    IllegalReceiptHandle = 40013,
    WrongMessageType = 40014,
    ClientIdRequired = 40017,
    IllegalPollingTime = 40018,
    Unauthorized = 40100,
    Forbidden = 40300,
    MessageNotFound = 40401,
    TopicNotFound = 40402,
    GroupNotFound = 40403,
    PayloadTooLarge = 41300,
    BodyTooLarge = 41301,
    BodyEmpty = 41302,
    /// Producers back off, and send again.
    TooManyRequests = 42900,
    PropertiesTooLarge = 43101,
    ServerError = 50001,
    NoReplica = 50002,
    NotImplemented = 50100,
    DiskTimeout = 50401,
    ReplicaTimeout = 50402,
}

impl Code {
    pub(super) fn because(self, cause: impl Display) -> Status {
        let whole = cause.to_string();
        Status {
            code: self as i32,
            message: whole[..whole.floor_char_boundary(MAX_MESSAGE_BYTES)].into(),
        }
    }

    pub(super) fn not_offered(feature: impl Display) -> Status {
        Self::NotImplemented.because(format_args!("Retrorocket does not offer {feature}"))
    }
}

impl Status {
    pub(super) fn ok() -> Self {
        Self {
            code: Code::Ok as i32,
            message: String::new(),
        }
    }

    /// The status of a reply whose entries have these.
    pub(super) fn of_all<'a>(mut entries: impl Iterator<Item = &'a Self>) -> Self {
        let Some(first) = entries.next() else {
            return Self::ok();
        };
        if entries.all(|other| other.code == first.code) {
            return first.clone();
        }
        Code::ResultsDiffer.because("the entries have different results")
    }

    pub(super) fn unknown_topic(topic: &str) -> Self {
        Code::TopicNotFound.because(format_args!(
            "there is no topic {topic}; create it with `mqadmin updateTopic`"
        ))
    }
}

/// The SDKs take anything but success for a failure, and send the message again.
impl From<Durability> for Status {
    fn from(durability: Durability) -> Self {
        match durability {
            Durability::Confirmed => Self::ok(),
            Durability::SingleCopy => Code::NoReplica
                .because("only the master has stored this, since no replica is in reach"),
            Durability::DiskTimeout => {
                Code::DiskTimeout.because("the disk did not confirm this in time")
            }
            Durability::ReplicaTimeout => {
                Code::ReplicaTimeout.because("the other replicas did not confirm this in time")
            }
            Durability::Deposed => {
                Code::ServerError.because("the master changed before this was confirmed")
            }
        }
    }
}

impl From<TopicError> for Status {
    fn from(error: TopicError) -> Self {
        match error {
            TopicError::Unknown(topic) => Self::unknown_topic(&topic),
            TopicError::Reserved(_) | TopicError::Name(_) => Code::IllegalTopic.because(error),
            TopicError::Catalog(_) => Code::ServerError.because(error),
        }
    }
}

impl From<GroupError> for Status {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::Unknown(_) => Code::GroupNotFound.because(format_args!(
                "{error}; create it with `mqadmin updateSubGroup`"
            )),
            GroupError::Name(_) => Code::IllegalGroup.because(error),
            GroupError::Catalog(_) => Code::ServerError.because(error),
        }
    }
}

impl From<HeartbeatError> for Status {
    fn from(error: HeartbeatError) -> Self {
        match error {
            HeartbeatError::Group(error) => error.into(),
            HeartbeatError::LongClientId | HeartbeatError::Name(_) => {
                Code::BadRequest.because(error)
            }
            HeartbeatError::TooMany(_) => Code::TooManyRequests.because(error),
        }
    }
}

impl From<SendError> for Status {
    fn from(error: SendError) -> Self {
        let code = match error {
            SendError::Topic(error) => return error.into(),
            SendError::Group(error) => return error.into(),
            SendError::Illegal(cause) => return cause.into(),
            SendError::BrokerNotWritable
            | SendError::TransactionsRejected
            | SendError::TimersDisabled
            | SendError::Paused(_) => Code::Forbidden,
            SendError::OverQuota { .. }
            | SendError::TooManyTransactions
            | SendError::NeedsTurn(_) => Code::TooManyRequests,
            SendError::BadDelayLevel => Code::BadRequest,
            SendError::Stopping | SendError::NoSuchQueue(_) => Code::ServerError,
        };
        code.because(error)
    }
}

impl From<IllegalMessage> for Status {
    fn from(cause: IllegalMessage) -> Self {
        let code = match cause {
            IllegalMessage::TooLong { .. } | IllegalMessage::TooLongOnDelivery => {
                Code::BodyTooLarge
            }
            IllegalMessage::TooFarAhead { .. } => Code::IllegalDeliveryTime,
            _ => Code::BadRequest,
        };
        code.because(format_args!("the message is illegal: {cause}"))
    }
}

impl From<ExpressionError> for Status {
    fn from(error: ExpressionError) -> Self {
        Code::IllegalFilter.because(error)
    }
}

impl From<PullError> for Status {
    fn from(error: PullError) -> Self {
        match error {
            PullError::Group(error) => error.into(),
            PullError::Expression(error) => error.into(),
            PullError::UnknownTopic(topic) => Self::unknown_topic(&topic),
            PullError::BrokerNotReadable
            | PullError::TopicNotReadable(_)
            | PullError::GroupDisabled(_) => Code::Forbidden.because(error),
            _ => Code::ServerError.because(error),
        }
    }
}

impl From<PopError> for Status {
    fn from(error: PopError) -> Self {
        let code = match error {
            PopError::Pull(error) => return error.into(),
            PopError::StaleReceipt => Code::IllegalReceiptHandle,
            PopError::HiddenTooLong => Code::IllegalInvisibleTime,
            PopError::NoSuchQueue { .. } => Code::BadRequest,
            PopError::TooManyWaiting => Code::TooManyRequests,
            PopError::NotMaster
            | PopError::Unconfirmed
            | PopError::DeadLetter(_)
            | PopError::OffsetsFull(_)
            | PopError::Io(_) => Code::ServerError,
        };
        code.because(error)
    }
}

impl From<DecideError> for Status {
    fn from(error: DecideError) -> Self {
        match error {
            DecideError::Illegal(cause) => cause.into(),
            DecideError::Lost
            | DecideError::NotPrepared
            | DecideError::OtherGroup
            | DecideError::OtherQueueOffset
            | DecideError::Append(AppendError::Decided) => {
                Code::IllegalTransactionId.because(error)
            }
            DecideError::Io(_) | DecideError::Append(_) => Code::ServerError.because(error),
        }
    }
}

impl From<RecallError> for Status {
    fn from(error: RecallError) -> Self {
        match error {
            RecallError::UnknownTopic(topic) => Self::unknown_topic(&topic),
            RecallError::Disabled | RecallError::NoIndex => Code::Forbidden.because(error),
            RecallError::OtherBroker(_) | RecallError::TooLate | RecallError::NotFound => {
                Code::BadRequest.because(error)
            }
            RecallError::Io(_) | RecallError::Append(_) => Code::ServerError.because(error),
        }
    }
}
