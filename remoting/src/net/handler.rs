//! What a connection asks of the code that serves its requests.

use std::task::Context;

use super::replies::Replies;
use crate::code::Refusal;
use crate::frame::Frame;

/// A request that the handler has not taken, since it waits for its turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PutOff {
    Waiting,
    /// It is offered again at once, even if the handler is saturated or the replies have no room.
    Ready,
}

/// Serves one connection's requests. It is dropped when the connection closes, and must never
/// block.
pub trait Handler: Send + 'static {
    /// Handles a request, answering now or from a later [`poll`](Self::poll).
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies);

    /// Whether the last request was put off. It then stays in the connection's buffer, where its
    /// memory is counted, and holds up the requests behind it.
    fn put_off(&self) -> Option<PutOff> {
        None
    }

    /// Runs after each run of requests, and whenever the waker of `cx` is woken.
    fn poll(&mut self, _cx: &mut Context<'_>, _out: &mut Replies) {}

    /// Whether the other connections are to have a turn, after which this one is polled again.
    fn gives_way(&self) -> bool {
        false
    }

    /// While this is true, no more requests are read from the peer.
    fn is_saturated(&self) -> bool {
        false
    }

    /// How many bytes of requests the handler has copied and still holds.
    fn kept_bytes(&self) -> usize {
        0
    }

    /// Frees spare memory. This is called when the peer is quiet, or the budget is half used.
    fn shrink(&mut self) {}

    /// Whether to close the connection as soon as its replies are written.
    fn hangs_up(&self) -> bool {
        false
    }

    /// Whether to close a quiet connection without waiting for the idle limit.
    fn hangs_up_when_quiet(&self) -> bool {
        false
    }
}

/// The handler of a connection that only calls.
pub struct NoRequests;

impl Handler for NoRequests {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        frame
            .reply_to()
            .refuse(out, &Refusal::unsupported(frame.code));
    }
}
