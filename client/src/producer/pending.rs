//! The two ends of an enqueued send: the application's future, and the sender's way to complete it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::receipt::Receipt;
use super::send_error::SendError;
use crate::error::{Error, ErrorKind};
use crate::message::Message;

/// The receipt of an enqueued send, to come.
#[derive(Debug)]
pub struct PendingSend {
    receipt: oneshot::Receiver<Result<Receipt, Error>>,
    /// The message is kept so that a failed send can give it back.
    message: Option<Message>,
}

pub(super) struct Completion {
    receipt: oneshot::Sender<Result<Receipt, Error>>,
    permit: OwnedSemaphorePermit,
}

/// `permit` is the send's share of the cap on sends in flight.
pub(super) fn pair(message: Message, permit: OwnedSemaphorePermit) -> (Completion, PendingSend) {
    let (sender, receiver) = oneshot::channel();
    let completion = Completion {
        receipt: sender,
        permit,
    };
    let pending_send = PendingSend {
        receipt: receiver,
        message: Some(message),
    };
    (completion, pending_send)
}

impl Completion {
    /// The permit is released last, so that every result is there once a flush returns.
    pub(super) fn complete(self, result: Result<Receipt, Error>) {
        _ = self.receipt.send(result);
        drop(self.permit);
    }
}

impl Future for PendingSend {
    type Output = Result<Receipt, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = match ready!(Pin::new(&mut self.receipt).poll(cx)) {
            Ok(result) => result,
            Err(cause) => Err(Error::new(
                ErrorKind::Connection,
                format!("the send was abandoned: {cause}"),
            )),
        };
        let message = self
            .message
            .take()
            .expect("a finished future is not polled again");
        Poll::Ready(result.map_err(|error| SendError::new(error, message)))
    }
}
