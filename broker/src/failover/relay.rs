//! A former master's help for clients that still have its address, since a Java client asks for routes only every 30 s.
//!
//! Requests that need the master wait during a handover. Then each client connection gets one to the new master, and
//! frames pass both ways unchanged.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use retrorocket_remoting::frame;
use retrorocket_remoting::net::Replies;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::Request;
use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Failover;
use crate::deferred::Alarm;

/// Just under a Java client's send timeout.
pub(super) const MAX_PAUSE: Duration = Duration::from_millis(2500);
pub(super) const RELAY_TIME: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// With this much waiting, no more is read from the client.
const MAX_WAITING_BYTES: usize = 64 << 10;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Course {
    Local,
    Paused { until: Instant },
    Relayed { to: Arc<str>, until: Instant },
}

impl Course {
    pub(super) fn paused() -> Self {
        Self::Paused {
            until: Instant::now() + MAX_PAUSE,
        }
    }

    pub(super) fn relayed(to: &str) -> Self {
        Self::Relayed {
            to: to.into(),
            until: Instant::now() + RELAY_TIME,
        }
    }
}

impl Failover {
    /// A handover waits for these.
    pub(crate) fn admit(&self) -> TaskTrackerToken {
        self.admitted.token()
    }

    pub(super) fn course(&self) -> Course {
        match &*self.course.lock() {
            Course::Paused { until } | Course::Relayed { until, .. }
                if *until <= Instant::now() =>
            {
                Course::Local
            }
            course => course.clone(),
        }
    }

    pub(super) fn change_course(&self, change: impl FnOnce(&Course) -> Course) {
        let mut course = self.course.lock();
        *course = change(&course);
        drop(course);
        self.on_course.wake();
    }

    pub(super) fn set_course(&self, course: Course) {
        self.change_course(|_| course);
    }
}

enum Upstream {
    Connecting(BoxFuture<'static, io::Result<TcpStream>>),
    Open(TcpStream),
}

/// One client connection's requests that are not handled here just now.
#[derive(Default)]
pub(crate) struct Detour {
    /// Held from the check of the course until the run of requests is stored.
    admitted: Option<TaskTrackerToken>,
    waiting: Vec<u8>,
    upstream: Option<Upstream>,
    unsent: Vec<u8>,
    inbox: Vec<u8>,
    alarm: Alarm,
}

impl Detour {
    /// True if the request was taken, to be passed on or handled later.
    pub(crate) fn takes(&mut self, failover: &Failover, frame: &frame::Frame<'_>) -> bool {
        let needs_master = matches!(
            frame.code,
            SendMessage::CODE
                | SEND_MESSAGE_V1
                | SEND_BATCH
                | SendBack::CODE
                | EndTransaction::CODE
                | LockQueues::CODE
                | UnlockQueues::CODE
                | CommitOffset::CODE
                | GetConsumerOffset::CODE
        );
        if !needs_master || self.admitted.is_some() {
            return false;
        }
        let token = failover.admit();
        if self.waiting.is_empty() && failover.course() == Course::Local {
            self.admitted = Some(token);
            return false;
        }
        self.waiting.extend_from_slice(frame.bytes);
        true
    }

    pub(crate) fn is_full(&self) -> bool {
        self.waiting.len() + self.unsent.len() >= MAX_WAITING_BYTES
    }

    /// Returns the frames that are to be handled here after all.
    pub(crate) fn take_back(&mut self, failover: &Failover) -> Vec<u8> {
        if !self.waiting.is_empty() && failover.course() == Course::Local {
            std::mem::take(&mut self.waiting)
        } else {
            Vec::new()
        }
    }

    /// Call once the run's sends are stored. After an error the client's requests have an unknown fate.
    pub(crate) fn poll(
        &mut self,
        failover: &Failover,
        cx: &mut Context<'_>,
        out: &mut Replies,
    ) -> io::Result<()> {
        self.admitted = None;
        if !self.waiting.is_empty() {
            failover.on_course.add(cx.waker());
            match failover.course() {
                Course::Local => cx.waker().wake_by_ref(),
                Course::Paused { until } => self.alarm.wake_by(Some(until), cx),
                // An open connection stays, to keep the order: if its broker is no longer the master, it relays too.
                Course::Relayed { to, .. } => {
                    let connect = async move {
                        tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(&*to)).await?
                    };
                    self.upstream
                        .get_or_insert_with(|| Upstream::Connecting(Box::pin(connect)));
                    self.unsent.append(&mut self.waiting);
                }
            }
        }
        match self.pass_frames(cx, out) {
            // The new master drops a connection that has been idle, and the client may have moved on long ago.
            Poll::Ready(Err(_)) if failover.course() == Course::Local => {
                (self.upstream, self.unsent, self.inbox) = Default::default()
            }
            Poll::Ready(result) => result?,
            Poll::Pending => {}
        }
        Ok(())
    }

    fn pass_frames(&mut self, cx: &mut Context<'_>, out: &mut Replies) -> Poll<io::Result<()>> {
        if let Some(Upstream::Connecting(connecting)) = &mut self.upstream {
            let socket = ready!(connecting.as_mut().poll(cx))?;
            socket.set_nodelay(true)?;
            self.upstream = Some(Upstream::Open(socket));
        }
        let Some(Upstream::Open(socket)) = &mut self.upstream else {
            return Poll::Pending;
        };
        while !self.unsent.is_empty()
            && let Poll::Ready(count) = Pin::new(&mut *socket).poll_write(cx, &self.unsent)?
        {
            self.unsent.drain(..count);
        }
        while out.has_room() {
            self.inbox.reserve(8 << 10);
            if ready!(tokio_util::io::poll_read_buf(
                Pin::new(&mut *socket),
                cx,
                &mut self.inbox
            ))? == 0
            {
                return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
            }
            let mut whole = 0;
            while let Some(length) = frame::length(&self.inbox[whole..])
                .map_err(io::Error::other)?
                .filter(|it| whole + it <= self.inbox.len())
            {
                whole += length;
            }
            out.extend(self.inbox.drain(..whole));
        }
        Poll::Pending
    }
}
