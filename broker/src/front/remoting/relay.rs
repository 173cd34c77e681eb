//! A follower's help for clients that take it for the master, since a Java client asks for routes
//! only every 30 s.
//!
//! Each such client connection gets a connection to the master. During a handover its requests wait
//! here first. They stay in order, so none is passed on or served here while earlier ones are still
//! with a former master.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use retrorocket_core::role::{CurrentRole, Routing};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Network, Replies};
use retrorocket_service::clock::monotonic_now;
use retrorocket_service::wake::{Alarm, Watch};

use super::upstream::{Relayed, Upstream};

/// With this much waiting or unsent, no more is read from the client.
const MAX_WAITING_BYTES: usize = 64 << 10;
const MAX_UNANSWERED: usize = 1024;
/// How long a former master has to answer what it was sent.
const DRAIN_TIME: Duration = Duration::from_millis(2500);
/// What has piled up in a socket during a freeze or a partition arrives within this time.
const BACKLOG_TIME: Duration = Duration::from_millis(500);

/// One client connection's requests that are not served here just now.
pub(super) struct Relay {
    client: SocketAddr,
    /// Frames of which it is not yet known where they go.
    waiting: Vec<u8>,
    waiting_requests: Vec<Relayed>,
    upstream: Option<Upstream>,
    /// This is set while the upstream leads to a former master.
    drain_deadline: Option<Instant>,
    opened: Instant,
    /// When this connection's first request came, after the broker had last been out of touch.
    backlog_began: Option<Instant>,
    routing_watch: Watch,
    alarm: Alarm,
}

impl Relay {
    pub(super) fn new(client: SocketAddr) -> Self {
        Self {
            client,
            waiting: Vec::new(),
            waiting_requests: Vec::new(),
            upstream: None,
            drain_deadline: None,
            opened: monotonic_now(),
            backlog_began: None,
            routing_watch: Watch::default(),
            alarm: Alarm::default(),
        }
    }

    #[inline]
    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    #[inline]
    pub(super) fn is_connected(&self) -> bool {
        self.upstream.is_some()
    }

    /// Whether a request is on its way, which a later one must not overtake.
    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.has_waiting() || self.upstream.as_ref().is_some_and(Upstream::is_busy)
    }

    #[inline]
    pub(super) fn kept_bytes(&self) -> usize {
        self.waiting.len() + self.upstream.as_ref().map_or(0, Upstream::unsent_bytes)
    }

    #[inline]
    pub(super) fn is_saturated(&self) -> bool {
        self.kept_bytes() >= MAX_WAITING_BYTES
            || self.upstream.as_ref().map_or(0, Upstream::unanswered_count) >= MAX_UNANSWERED
    }

    pub(super) fn shrink(&mut self) {
        self.waiting.shrink_to_fit();
        self.waiting_requests.shrink_to_fit();
        if let Some(upstream) = &mut self.upstream {
            upstream.shrink();
        }
    }

    /// Where this connection's next request for the master goes.
    #[inline]
    pub(super) fn routing(&mut self, role: &CurrentRole) -> Routing {
        match role.routing() {
            Routing::Relayed {
                back_in_touch: Some(back_in_touch),
                ..
            } if self.may_be_backlog(back_in_touch) => Routing::Local,
            routing => routing,
        }
    }

    /// A request that has sat out a freeze or a partition has been given up on, and its client may
    /// have sent later ones to the master. Relaying it now would store it out of order.
    fn may_be_backlog(&mut self, back_in_touch: Instant) -> bool {
        // The kernel accepts connections for a frozen process, so even a new one may be old.
        if self.opened > back_in_touch + BACKLOG_TIME {
            return false;
        }
        let now = monotonic_now();
        self.backlog_began.take_if(|began| *began < back_in_touch);
        now < *self.backlog_began.get_or_insert(now) + BACKLOG_TIME
    }

    pub(super) fn divert(&mut self, frame: &Frame<'_>) {
        self.waiting.extend_from_slice(frame.bytes);
        self.waiting_requests.push(Relayed::of(frame));
    }

    /// Returns the waiting frames if they are to be served here after all.
    pub(super) fn take_back(&mut self, role: &CurrentRole) -> Vec<u8> {
        let is_answered = !self.upstream.as_ref().is_some_and(Upstream::is_busy);
        if !is_answered || self.routing(role) != Routing::Local {
            return Vec::new();
        }
        self.waiting_requests.clear();
        std::mem::take(&mut self.waiting)
    }

    #[inline]
    pub(super) fn poll(
        &mut self,
        role: &CurrentRole,
        network: &Network,
        cx: &mut Context<'_>,
        out: &mut Replies,
    ) {
        if !self.has_waiting() && self.upstream.is_none() {
            return;
        }
        self.routing_watch.arm(role.on_change(), cx);
        self.poll_upstream(cx, out);
        self.leave_former_master(&role.routing(), cx, out);
        if !self.has_waiting() {
            return;
        }
        match self.routing(role) {
            Routing::Paused { until } => self.alarm.wake_by(until, cx),
            Routing::Relayed { to, .. } if self.drain_deadline.is_none() => {
                self.pass_on(network, to);
                self.poll_upstream(cx, out);
            }
            Routing::Local if !self.upstream.as_ref().is_some_and(Upstream::is_busy) => {
                cx.waker().wake_by_ref();
            }
            // The upstream's answers wake the task.
            Routing::Relayed { .. } | Routing::Local => {}
        }
    }

    fn pass_on(&mut self, network: &Network, master: Arc<str>) {
        let upstream = self
            .upstream
            .get_or_insert_with(|| Upstream::connect(network.relaying_for(self.client), master));
        upstream.send(&mut self.waiting, &mut self.waiting_requests);
    }

    fn poll_upstream(&mut self, cx: &mut Context<'_>, out: &mut Replies) {
        if let Some(upstream) = &mut self.upstream
            && let Poll::Ready(Err(error)) = upstream.poll(cx, out)
        {
            self.close_upstream(&error, out);
        }
    }

    fn leave_former_master(&mut self, routing: &Routing, cx: &mut Context<'_>, out: &mut Replies) {
        let Some(upstream) = &self.upstream else {
            return;
        };
        if let Routing::Relayed { to, until, .. } = routing
            && upstream.leads_to(to)
        {
            self.drain_deadline = None;
            if upstream.is_busy() {
                self.alarm.wake_by(*until, cx);
            }
            return;
        }
        let now = monotonic_now();
        let deadline = *self.drain_deadline.get_or_insert(now + DRAIN_TIME);
        if upstream.is_busy() && now < deadline {
            self.alarm.wake_by(deadline, cx);
        } else {
            self.close_upstream(&"it did not answer", out);
        }
    }

    fn close_upstream(&mut self, cause: &dyn std::fmt::Display, out: &mut Replies) {
        self.drain_deadline = None;
        if let Some(upstream) = self.upstream.take() {
            upstream.close(cause, out);
        }
    }
}
