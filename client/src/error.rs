//! Errors.

use std::sync::Arc;

use retrorocket_remoting::code;
use retrorocket_remoting::net::CallError;

use crate::Message;

/// What went wrong, for code to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument cannot be used. Nothing was sent.
    InvalidInput,
    /// No name server answered.
    NameServerUnreachable,
    /// The topic does not exist.
    UnknownTopic,
    /// The topic exists, but no master takes writes for it, or its broker has no server at all.
    NoMaster,
    /// A broker could not be reached, or the connection closed. The request may have been carried out.
    Connection,
    /// A server did not answer in time. The request may have been carried out.
    Timeout,
    /// A server refused the request; see [`Error::code`].
    Refused,
    /// An answer or a stored message cannot be decoded.
    Corrupt,
    /// A local file cannot be read or written.
    Storage,
}

/// A failed operation. Its text says why.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    kind: ErrorKind,
    code: Option<i32>,
    text: Arc<str>,
    #[source]
    source: Option<Arc<std::io::Error>>,
}

impl Error {
    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The response code, if a server refused.
    pub fn code(&self) -> Option<i32> {
        self.code
    }

    pub(crate) fn new(kind: ErrorKind, text: impl ToString) -> Self {
        Self {
            kind,
            code: None,
            text: text.to_string().into(),
            source: None,
        }
    }

    pub(crate) fn invalid(text: impl ToString) -> Self {
        Self::new(ErrorKind::InvalidInput, text)
    }

    pub(crate) fn of_call(address: &str, error: CallError) -> Self {
        let text = format!("{address}: {error}");
        match error {
            CallError::Refused(refusal) => {
                let kind = if refusal.code == code::TOPIC_NOT_EXIST {
                    ErrorKind::UnknownTopic
                } else {
                    ErrorKind::Refused
                };
                Self {
                    code: Some(refusal.code),
                    ..Self::new(kind, text.lines().next().unwrap_or_default())
                }
            }
            CallError::Connect(source) => Self {
                source: Some(source),
                ..Self::new(ErrorKind::Connection, text)
            },
            CallError::Closed | CallError::Backlogged => Self::new(ErrorKind::Connection, text),
            CallError::Timeout(_) => Self::new(ErrorKind::Timeout, text),
            CallError::Malformed(_) => Self::new(ErrorKind::Corrupt, text),
        }
    }

    pub(crate) fn is_transport(&self) -> bool {
        matches!(self.kind, ErrorKind::Connection | ErrorKind::Timeout)
    }
}

/// Turns a refusal with `code` into none.
pub(crate) fn unless_code<T>(result: Result<T, Error>, code: i32) -> Result<Option<T>, Error> {
    result.map(Some).or_else(|error| {
        if error.code == Some(code) {
            Ok(None)
        } else {
            Err(error)
        }
    })
}

/// A failed send, which gives the message back.
#[derive(Debug, thiserror::Error)]
#[error("cannot send to {}: {error}", message.topic)]
pub struct SendError {
    error: Error,
    message: Box<Message>,
}

impl SendError {
    pub(crate) fn new(error: Error, message: Message) -> Self {
        Self {
            error,
            message: Box::new(message),
        }
    }

    /// Why the last attempt failed.
    pub fn error(&self) -> &Error {
        &self.error
    }

    /// The message, to send again or to keep.
    pub fn into_message(self) -> Message {
        *self.message
    }
}

impl From<SendError> for Error {
    fn from(failure: SendError) -> Self {
        failure.error
    }
}
