//! The duplex connection that servers and clients share. Both ends send requests and answer them.

mod connection;
mod listener;
mod peer;
mod pool;

use std::task::Context;

pub use connection::Replies;
pub use listener::{Limits, Server, accept, bind};
pub use peer::{CallError, Exchange, Peer};
pub use pool::Pool;

use crate::code::Refusal;
use crate::frame::Frame;

/// One connection's requests. It is dropped when the connection closes, and must never block.
pub trait Handler: Send + 'static {
    /// Handles a request, answering now or from a later [`poll`](Self::poll).
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies);

    /// Runs after each run of requests, and whenever the waker of `cx` is woken.
    fn poll(&mut self, _cx: &mut Context<'_>, _out: &mut Replies) {}

    /// While this holds, nothing more is read from the peer.
    fn is_saturated(&self) -> bool {
        false
    }

    /// The peer has been quiet for a moment: a time to free spare memory.
    fn rest(&mut self) {}

    /// Whether to close the connection then, without waiting for the idle limit.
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
