//! What a failed send gives.

use crate::error::Error;
use crate::message::Message;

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
