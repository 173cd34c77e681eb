//! What a connection asks of the code that serves its requests.

use std::ops::{Deref, DerefMut};
use std::task::Context;

use crate::code::Refusal;
use crate::frame::Frame;

/// Serves one connection's requests. It is dropped when the connection closes, and must never
/// block.
pub trait Handler: Send + 'static {
    /// Handles a request, answering now or from a later [`poll`](Self::poll).
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies);

    /// Runs after each run of requests, and whenever the waker of `cx` is woken.
    fn poll(&mut self, _cx: &mut Context<'_>, _out: &mut Replies) {}

    /// While this is true, no more requests are read from the peer.
    fn is_saturated(&self) -> bool {
        false
    }

    /// Called when the peer has been quiet for a moment, which is a time to free spare memory.
    fn on_quiet(&mut self) {}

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

/// Frames on their way to the peer.
pub struct Replies {
    pub(super) bytes: Vec<u8>,
    /// This many of the bytes have reached the socket.
    pub(super) written: usize,
    pub(super) limit: usize,
}

impl Replies {
    /// False while the peer has a backlog to read. Large replies must then wait.
    pub fn has_room(&self) -> bool {
        self.bytes.len() < self.limit
    }
}

impl Deref for Replies {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Replies {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}
