//! A former master's help for clients that still have its address, since a Java client asks for
//! routes only every 30 s.
//!
//! Requests for the master wait during a handover. Then each client connection gets a connection to
//! the new master, and frames pass both ways unchanged.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::future::BoxFuture;
use retrorocket_core::role::{CurrentRole, Routing};
use retrorocket_remoting::frame::{self, Frame, Front};
use retrorocket_remoting::net::{Network, Replies, Socket};
use retrorocket_service::budget::{Reservation, Turn};
use retrorocket_service::wake::{Alarm, Watch};
use tokio::io::AsyncWrite;
use tokio_util::io::poll_read_buf;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// With this much waiting or unsent, no more is read from the client.
const MAX_WAITING_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 8 << 10;

/// One client connection's requests that are not served here just now.
#[derive(Default)]
pub(super) struct Relay {
    /// Frames of which it is not yet known where they go.
    waiting: Vec<u8>,
    upstream: Option<Upstream>,
    routing_watch: Watch,
    alarm: Alarm,
}

impl Relay {
    #[inline]
    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    #[inline]
    pub(super) fn kept_bytes(&self) -> usize {
        let upstream = self.upstream.as_ref();
        self.waiting.len() + upstream.map_or(0, |upstream| upstream.unsent.len())
    }

    #[inline]
    pub(super) fn is_saturated(&self) -> bool {
        self.kept_bytes() >= MAX_WAITING_BYTES
    }

    pub(super) fn shrink(&mut self) {
        self.waiting.shrink_to_fit();
        if let Some(upstream) = &mut self.upstream {
            upstream.unsent.shrink_to_fit();
        }
    }

    pub(super) fn divert(&mut self, frame: &Frame<'_>) {
        self.waiting.extend_from_slice(frame.bytes);
    }

    /// Returns the waiting frames if they are to be served here after all.
    pub(super) fn take_back(&mut self, role: &CurrentRole) -> Vec<u8> {
        if role.routing() != Routing::Local {
            return Vec::new();
        }
        std::mem::take(&mut self.waiting)
    }

    /// After an error, the fate of the client's requests is unknown, so its connection must end.
    #[inline]
    pub(super) fn poll(
        &mut self,
        role: &CurrentRole,
        network: &Network,
        cx: &mut Context<'_>,
        out: &mut Replies,
    ) -> io::Result<()> {
        if self.has_waiting() {
            self.route_waiting(role, network, cx);
        }
        let Some(upstream) = &mut self.upstream else {
            return Ok(());
        };
        if let Poll::Ready(Err(error)) = upstream.poll(cx, out) {
            // The new master closes an idle connection, and the client may have moved on long ago.
            if role.routing() != Routing::Local {
                return Err(error);
            }
            self.upstream = None;
        }
        Ok(())
    }

    fn route_waiting(&mut self, role: &CurrentRole, network: &Network, cx: &mut Context<'_>) {
        self.routing_watch.arm(role.on_change(), cx);
        match role.routing() {
            Routing::Local => cx.waker().wake_by_ref(),
            Routing::Paused { until } => self.alarm.wake_by(until, cx),
            Routing::Relayed { to, .. } => {
                // An open connection stays even if the master has changed again, to keep the
                // requests in order. Its broker then relays too.
                let upstream = self
                    .upstream
                    .get_or_insert_with(|| Upstream::connect(network.clone(), to));
                upstream.unsent.append(&mut self.waiting);
            }
        }
    }
}

enum Link {
    Connecting(BoxFuture<'static, io::Result<Socket>>),
    Open(Socket),
}

/// The connection to the new master.
struct Upstream {
    link: Link,
    unsent: Vec<u8>,
    /// What has been read, and is not yet a whole frame.
    received: Vec<u8>,
    /// The memory of that frame, if it is a long one.
    reservation: Option<Reservation>,
    turn: Turn<Reservation>,
}

impl Upstream {
    fn connect(network: Network, address: Arc<str>) -> Self {
        let connect = async move {
            let (socket, _) =
                tokio::time::timeout(CONNECT_TIMEOUT, network.connect(&address)).await??;
            Ok(socket)
        };
        Self {
            link: Link::Connecting(Box::pin(connect)),
            unsent: Vec::new(),
            received: Vec::new(),
            reservation: None,
            turn: Turn::default(),
        }
    }

    /// Passes frames both ways. This is ready only with an error.
    fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) -> Poll<io::Result<()>> {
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
