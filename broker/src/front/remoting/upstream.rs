//! The connection over which one client's requests are relayed. Frames pass both ways unchanged.
//!
//! A Java client takes any failure of its query for an offset to mean that there is none, and then
//! starts at the queue's end. After a timeout it asks again. So such a failure is never passed on.

use std::fmt::Display;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use retrorocket_remoting::code::{QUERY_NOT_FOUND, Refusal, SUCCESS};
use retrorocket_remoting::frame::{self, Frame, Front, ReplyTo};
use retrorocket_remoting::net::{Network, Replies, Socket};
use retrorocket_remoting::requests::GetConsumerOffset;
use retrorocket_remoting::typed::Request;
use retrorocket_service::budget::{Reservation, Turn};
use retrorocket_service::warn_throttled;
use tokio::io::AsyncWrite;
use tokio_util::io::poll_read_buf;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 8 << 10;

enum Link {
    Connecting(BoxFuture<'static, io::Result<Socket>>),
    Open(Socket),
}

/// What is kept of a request until the master has answered it.
#[derive(Clone, Copy)]
pub(super) struct Relayed {
    reply_to: ReplyTo,
    is_offset_query: bool,
}

impl Relayed {
    pub(super) fn of(request: &Frame<'_>) -> Self {
        Self {
            reply_to: request.reply_to(),
            is_offset_query: request.code == GetConsumerOffset::CODE,
        }
    }

    fn would_misread(self, answer: &Frame<'_>) -> bool {
        self.is_offset_query && ![SUCCESS, QUERY_NOT_FOUND].contains(&answer.code)
    }
}

pub(super) struct Upstream {
    master: Arc<str>,
    link: Link,
    unsent: Vec<u8>,
    /// By `opaque`.
    unanswered: HashMap<i32, Relayed>,
    /// What has been read, and is not yet a whole frame.
    received: Vec<u8>,
    /// The memory of that frame, if it is a long one.
    reservation: Option<Reservation>,
    turn: Turn<Reservation>,
}

impl Upstream {
    pub(super) fn connect(network: Network, master: Arc<str>) -> Self {
        let address = master.clone();
        let connect = async move {
            let connected = tokio::time::timeout(CONNECT_TIMEOUT, network.connect(&address));
            let connected = connected.await??;
            // The master would give the client the rights of this broker's address.
            if connected.lacks_proof {
                return Err(io::Error::other("it did not ask whose requests these are"));
            }
            Ok(connected.socket)
        };
        Self {
            master,
            link: Link::Connecting(Box::pin(connect)),
            unsent: Vec::new(),
            unanswered: HashMap::default(),
            received: Vec::new(),
            reservation: None,
            turn: Turn::default(),
        }
    }

    pub(super) fn leads_to(&self, master: &str) -> bool {
        *self.master == *master
    }

    pub(super) fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    pub(super) fn unanswered_count(&self) -> usize {
        self.unanswered.len()
    }

    pub(super) fn is_busy(&self) -> bool {
        !self.unsent.is_empty() || !self.unanswered.is_empty()
    }

    pub(super) fn shrink(&mut self) {
        self.unsent.shrink_to_fit();
        self.unanswered.shrink_to_fit();
    }

    /// Takes these frames, and the means to answer them.
    pub(super) fn send(&mut self, frames: &mut Vec<u8>, requests: &mut Vec<Relayed>) {
        self.unsent.append(frames);
        for request in requests.drain(..) {
            if !request.reply_to.is_one_way() {
                self.unanswered.insert(request.reply_to.opaque(), request);
            }
        }
    }

    /// Fails the unanswered requests. The client's connection stays, since a Java client would
    /// wait out the timeout of every request on a closed one, its pulls included.
    pub(super) fn close(self, cause: &dyn Display, out: &mut Replies) {
        if !self.is_busy() {
            return;
        }
        let master = &*self.master;
        warn_throttled!(master, %cause, "cannot relay to the master");
        let refusal = Refusal::system(format_args!(
            "this broker passed the request on to the master {master}, which may or may not have \
             carried it out: {cause}"
        ));
        for request in self.unanswered.into_values() {
            if !request.is_offset_query {
                request.reply_to.refuse(out, &refusal);
            }
        }
    }

    /// This is ready only with an error.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) -> Poll<io::Result<()>> {
        let socket = loop {
            match &mut self.link {
                Link::Connecting(connecting) => {
                    self.link = Link::Open(ready!(connecting.as_mut().poll(cx))?)
                }
                Link::Open(socket) => break socket,
            }
        };
        while !self.unsent.is_empty()
            && let Poll::Ready(count) = Pin::new(&mut *socket).poll_write(cx, &self.unsent)?
        {
            self.unsent.drain(..count);
        }
        // A frame whose memory is reserved is finished even if the client has a backlog.
        while out.has_room() || self.turn.is_waiting() || self.reservation.is_some() {
            if let Ok(Front::Partial { needed }) = frame::front(&self.received)
                && needed > READ_BYTES
                && self.reservation.is_none()
            {
                if !self.turn.is_waiting() {
                    self.turn.begin(out.reserve(needed));
                }
                self.reservation = ready!(self.turn.poll(cx));
                self.received
                    .reserve_exact(needed + READ_BYTES - self.received.len());
            }
            self.received.reserve(READ_BYTES);
            if ready!(poll_read_buf(
                Pin::new(&mut *socket),
                cx,
                &mut self.received
            ))? == 0
            {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            // Only whole frames are passed on, since this broker's own replies go between them.
            let mut rest = &self.received[..];
            while let Some(whole) = frame::take_frame(&mut rest).map_err(io::Error::other)? {
                let frame = Frame::parse(whole).map_err(io::Error::other)?;
                if frame.is_response()
                    && let Some(request) = self.unanswered.remove(&frame.opaque)
                    && request.would_misread(&frame)
                {
                    let cause = frame.remark.to_str();
                    warn_throttled!(%cause, "the master refused a relayed query for an offset");
                    continue;
                }
                out.extend_from_slice(whole);
            }
            let passed = self.received.len() - rest.len();
            self.received.drain(..passed);
            if let Some(reservation) = self.reservation.take_if(|_| passed > 0) {
                out.keep(reservation);
                self.received.shrink_to(READ_BYTES);
            }
        }
        Poll::Pending
    }
}
