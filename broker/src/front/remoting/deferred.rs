//! One connection's requests that are answered later: they run elsewhere, or wait for durability.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use retrorocket_core::role::{Admission, Durability, Wait, Written};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Peer, Replies};
use retrorocket_service::budget::Reservation;
use retrorocket_service::tasks::on_thread;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span};

use super::call::Call;
use super::refused::Refused;
use super::row::{Answer, BlockingJob};
use super::turns::Grant;

/// With this many requests or bytes of requests unanswered, no more are read from the connection.
const MAX_DEFERRED: usize = 16;
const MAX_DEFERRED_BYTES: usize = 8 << 10;

/// A request whose handler has run, or is ready to.
pub(super) enum Started {
    /// This is the reply's frame.
    Done(Vec<u8>),
    Blocking(BlockingJob),
    Awaited(BoxFuture<'static, Answer>),
}

/// What a request holds until it is answered.
pub(super) struct Holds {
    pub(super) admission: Option<Admission>,
    pub(super) grant: Grant,
}

struct Finished {
    frame: Vec<u8>,
    reservation: Option<Reservation>,
    request_bytes: usize,
}

pub(super) struct Deferred {
    peer: Peer,
    tasks: JoinSet<Finished>,
    /// How long the requests of those tasks were, together.
    request_bytes: usize,
    /// The handlers of all connections. A stop waits for them.
    handlers: TaskTracker,
}

impl Deferred {
    pub(super) fn new(peer: Peer, handlers: TaskTracker) -> Self {
        Self {
            peer,
            tasks: JoinSet::new(),
            request_bytes: 0,
            handlers,
        }
    }

    /// Answers a request once its handler has run, and once what that has `written` is durable.
    pub(super) fn finish(
        &mut self,
        started: Started,
        call: Arc<Call>,
        holds: Holds,
        written: Option<Written>,
        request: &Frame<'_>,
        out: &mut Replies,
    ) {
        let reply_to = request.reply_to();
        // Nobody would hear the outcome of a one-way request's wait.
        let written = written.filter(|_| !reply_to.is_one_way());
        let mut wait = None;
        if let Started::Done(frame) = &started {
            wait = begin_wait(&call, written);
            if wait.is_none() {
                return out.extend_from_slice(frame);
            }
        }
        let request_bytes = request.bytes.len();
        self.request_bytes += request_bytes;
        let running = self.handlers.token();
        let Holds {
            admission,
            mut grant,
        } = holds;
        let finish = async move {
            let answer = run(started, &call).await;
            let mut reservation = grant.reply.take();
            drop(grant);
            drop(running);
            let confirmed = match answer {
                Ok(frame) => confirm(&call, wait.or_else(|| begin_wait(&call, written)))
                    .await
                    .map(|()| frame),
                refused => refused,
            };
            drop(admission);
            let frame = confirmed.unwrap_or_else(|Refused(refusal)| {
                let mut frame = Vec::new();
                reply_to.refuse(&mut frame, &refusal);
                frame
            });
            if let Some(reservation) = &mut reservation {
                reservation.resize(frame.len());
            }
            Finished {
                frame,
                reservation,
                request_bytes,
            }
        };
        self.tasks.spawn(finish.in_current_span());
    }

    /// A reply is taken even if the peer has a backlog, since only the connection can tell that
    /// the peer sits on reserved memory.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) {
        while !self.tasks.is_empty()
            && let Poll::Ready(Some(joined)) = self.tasks.poll_join_next(cx)
        {
            let Ok(finished) = joined else {
                // The handler has panicked, which ends only this connection.
                return self.peer.close();
            };
            self.request_bytes -= finished.request_bytes;
            if let Some(reservation) = finished.reservation {
                out.keep(reservation);
            }
            out.extend_from_slice(&finished.frame);
        }
    }

    #[inline]
    pub(super) fn kept_bytes(&self) -> usize {
        self.request_bytes
    }

    #[inline]
    pub(super) fn is_saturated(&self) -> bool {
        self.tasks.len() >= MAX_DEFERRED || self.request_bytes >= MAX_DEFERRED_BYTES
    }
}

impl Drop for Deferred {
    /// What was accepted is carried out, even for a caller that does not stay for the answer.
    fn drop(&mut self) {
        self.tasks.detach_all();
    }
}

async fn run(started: Started, call: &Arc<Call>) -> Answer {
    match started {
        Started::Done(frame) => Ok(frame),
        Started::Awaited(answer) => answer.await,
        Started::Blocking(job) => {
            let call = call.clone();
            let span = Span::current();
            on_thread(move || span.in_scope(|| job(&call))).await
        }
    }
}

pub(super) fn begin_wait(call: &Call, written: Option<Written>) -> Option<Wait> {
    call.role.term()?.begin_wait(written?, &call.settings)
}

pub(super) async fn confirm(call: &Call, wait: Option<Wait>) -> Result<(), Refused> {
    let Some(wait) = wait else {
        return Ok(());
    };
    match call.term().finish_wait(wait).await {
        // A master that is alone must still be able to grant locks and take changes.
        Durability::Confirmed | Durability::SingleCopy => Ok(()),
        Durability::DiskTimeout => Err(Refused::system("the disk did not confirm this in time")),
        Durability::ReplicaTimeout | Durability::Deposed => Err(Refused::system(
            "the other replicas did not confirm this; ask the master again",
        )),
    }
}
