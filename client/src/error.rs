//! The error that the client's operations fail with.

use std::sync::Arc;

use retrorocket_remoting::code;
use retrorocket_remoting::net::CallError;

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
    /// A broker could not be reached, or the connection closed. The request may have been carried
    /// out.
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

    /// The error for a failed call to the server at `address`.
    pub(crate) fn from_call(address: &str, error: CallError) -> Self {
        let text = format!("{address}: {error}");
        match error {
            CallError::Refused(refusal) => Self::refused(refusal.code, &text),
            CallError::Connect(source) => Self {
                source: Some(source),
                ..Self::new(ErrorKind::Connection, text)
            },
            CallError::Closed | CallError::Backlogged => Self::new(ErrorKind::Connection, text),
            CallError::Timeout(_) => Self::new(ErrorKind::Timeout, text),
            CallError::Malformed(_) => Self::new(ErrorKind::Corrupt, text),
        }
    }

    fn refused(code: i32, text: &str) -> Self {
        let kind = match code {
            code::TOPIC_NOT_EXIST => ErrorKind::UnknownTopic,
            _ => ErrorKind::Refused,
        };
        // A Java server goes on with a link to its FAQ, which would only clutter a log.
        let first_line = text.lines().next().unwrap_or_default();
        Self {
            code: Some(code),
            ..Self::new(kind, first_line)
        }
    }

    pub(crate) fn with_cause(self, cause: &str) -> Self {
        Self {
            text: format!("{}; {cause}", self.text).into(),
            ..self
        }
    }

    /// True if the server gave no answer at all.
    pub(crate) fn is_transport(&self) -> bool {
        matches!(self.kind, ErrorKind::Connection | ErrorKind::Timeout)
    }
}

/// Servers report that something is absent by refusing the request. This turns a refusal with
/// `code` into `None`.
pub(crate) fn none_on_code<T>(result: Result<T, Error>, code: i32) -> Result<Option<T>, Error> {
    match result {
        Ok(found) => Ok(Some(found)),
        Err(error) if error.code == Some(code) => Ok(None),
        Err(error) => Err(error),
    }
}
