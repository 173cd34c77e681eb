//! The codes and remarks for errors that several requests share. Where the original has a remark,
//! ours starts the same, since users search for those and scripts match them.

use std::fmt::Display;
use std::io;

use retrorocket_core::produce::IllegalMessage;
use retrorocket_core::state::{ExpressionError, GroupError, TopicError};
use retrorocket_core::table::CatalogError;
use retrorocket_remoting::code::{self, Refusal};

/// A handler's error. It is a type of this crate, so that `?` can make one from the core's errors.
pub(crate) struct Refused(pub(super) Refusal);

impl Refused {
    pub(super) fn new(code: i32, remark: impl Display) -> Self {
        Self(Refusal::new(code, remark))
    }

    pub(super) fn system(remark: impl Display) -> Self {
        Self::new(code::SYSTEM_ERROR, remark)
    }

    /// `what` is the subject of "... is forbidden".
    pub(super) fn forbidden(what: impl Display) -> Self {
        Self::new(code::NO_PERMISSION, format_args!("{what} is forbidden"))
    }

    pub(super) fn unavailable(code: i32, cause: impl Display) -> Self {
        Self::new(code, format_args!("service not available now, {cause}"))
    }

    pub(super) fn not_offered(code: i32, feature: impl Display) -> Self {
        Self::new(code, format_args!("Retrorocket does not offer {feature}"))
    }

    pub(super) fn with_faq(self, page: u32) -> Self {
        Self(self.0.with_faq(page))
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl From<io::Error> for Refused {
    fn from(error: io::Error) -> Self {
        Self::system(error)
    }
}

impl From<CatalogError> for Refused {
    fn from(error: CatalogError) -> Self {
        match error {
            CatalogError::Full(_) | CatalogError::TooManyQueues => Self::system(error),
            CatalogError::Unsaved(_) => Self::new(code::SERVICE_NOT_AVAILABLE, error),
        }
    }
}

impl From<TopicError> for Refused {
    fn from(error: TopicError) -> Self {
        match error {
            TopicError::Reserved(topic) => Self::system(format_args!(
                "the topic[{topic}] is conflict with system reserved words."
            )),
            TopicError::Unknown(topic) => {
                let remark = format!("topic[{topic}] not exist, apply first please!");
                Self::new(code::TOPIC_NOT_EXIST, remark).with_faq(38)
            }
            TopicError::Name(error) => Self::system(error),
            TopicError::Catalog(error) => error.into(),
        }
    }
}

impl From<GroupError> for Refused {
    fn from(error: GroupError) -> Self {
        match error {
            GroupError::Unknown(group) => {
                let remark = format!("subscription group not exist, {group} ");
                Self::new(code::GROUP_NOT_EXIST, remark).with_faq(42)
            }
            GroupError::Name(error) => Self::system(error),
            GroupError::Catalog(error) => error.into(),
        }
    }
}

impl From<IllegalMessage> for Refused {
    fn from(cause: IllegalMessage) -> Self {
        Self::new(
            code::MESSAGE_ILLEGAL,
            format_args!("the message is illegal, {cause}"),
        )
    }
}

impl From<ExpressionError> for Refused {
    fn from(error: ExpressionError) -> Self {
        const UNPARSED: &str = "parse the consumer's subscription failed";
        match error {
            ExpressionError::UnknownType(_) => Self::not_offered(code::SYSTEM_ERROR, error),
            ExpressionError::SqlDisabled => Self::system(format_args!(
                "The broker does not support consumer to filter message by SQL92, since {error}"
            )),
            ExpressionError::BadTags => Self::new(code::SUBSCRIPTION_PARSE_FAILED, UNPARSED),
            ExpressionError::BadSql(cause) => Self::new(code::SUBSCRIPTION_PARSE_FAILED, cause),
        }
    }
}
