//! A handle to one end of a connection, for calling the other end from any task.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use retrorocket_service::proof::Proof;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::network::Network;
use super::replies::Replies;
use crate::code::{self, Refusal};
use crate::frame::{self, Frame};
use crate::typed::{Decode, Encode, Request};

/// An emptied outbox keeps at most this much memory.
const SPARE_OUTBOX_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    #[error("cannot connect: {0}")]
    Connect(Arc<io::Error>),
    #[error("the connection closed")]
    Closed,
    #[error("the peer is not reading")]
    Backlogged,
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("the answer is malformed: {0}")]
    Malformed(String),
    #[error(transparent)]
    Refused(Refusal),
}

type OnResponse = Box<dyn FnOnce(Result<&Frame<'_>, CallError>) + Send>;

/// A response code that the request allows, and the reply that came with it.
type Answer<T> = Result<(i32, T), CallError>;

struct PendingCall {
    made: Instant,
    on_response: OnResponse,
}

#[derive(Default)]
struct Calls {
    /// Frames that the connection's task has not taken yet.
    outbox: Vec<u8>,
    /// By `opaque`, the number that ties a response to its request.
    pending: HashMap<i32, PendingCall>,
    last_opaque: i32,
    is_closed: bool,
}

struct Shared {
    id: u64,
    address: SocketAddr,
    outbox_limit: usize,
    network: Network,
    /// What the caller at the other end has offered.
    proof: OnceLock<Box<Proof>>,
    /// See [`Connected::lacks_proof`](super::Connected::lacks_proof).
    lacks_proof: bool,
    calls: Mutex<Calls>,
    task: AtomicWaker,
    closed: CancellationToken,
}

#[derive(Clone)]
pub struct Peer {
    shared: Arc<Shared>,
}

impl Peer {
    /// A server's calls to its clients are not signed.
    pub(super) fn accepted(address: SocketAddr, outbox_limit: usize) -> Self {
        Self::new(address, outbox_limit, Network::default(), false)
    }

    pub(super) fn new(
        address: SocketAddr,
        outbox_limit: usize,
        network: Network,
        lacks_proof: bool,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let shared = Shared {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            address,
            outbox_limit,
            network,
            proof: OnceLock::new(),
            lacks_proof,
            calls: Mutex::default(),
            task: AtomicWaker::new(),
            closed: CancellationToken::new(),
        };
        Self {
            shared: shared.into(),
        }
    }

    /// Connections are numbered in the order in which this process opened them.
    pub fn id(&self) -> u64 {
        self.shared.id
    }

    pub fn address(&self) -> SocketAddr {
        self.shared.address
    }

    /// This is known before the first request. Whoever uses it must check it.
    pub fn proof(&self) -> Option<&Proof> {
        self.shared.proof.get().map(Box::as_ref)
    }

    pub(super) fn set_proof(&self, proof: Proof) {
        self.shared.proof.get_or_init(|| proof.into());
    }

    pub fn is_closed(&self) -> bool {
        self.shared.calls.lock().is_closed
    }

    pub async fn closed(&self) {
        self.shared.closed.cancelled().await;
    }

    /// Ends the connection, failing the calls in flight.
    pub fn close(&self) {
        let closed = Calls {
            is_closed: true,
            ..Calls::default()
        };
        let calls = std::mem::replace(&mut *self.shared.calls.lock(), closed);
        for call in calls.pending.into_values() {
            (call.on_response)(Err(CallError::Closed));
        }
        self.shared.closed.cancel();
        self.shared.task.wake();
    }

    /// Queues a one-way request.
    pub fn notify<R: Request>(&self, request: &R) -> Result<(), CallError> {
        let network = &self.shared.network;
        let write = |out: &mut Vec<u8>, opaque| network.write_request(out, opaque, true, request);
        self.enqueue(&write, &mut None)?;
        Ok(())
    }

    /// Queues the late answer to a request.
    pub fn answer(&self, reply_to: frame::ReplyTo, result: Result<impl Encode, Refusal>) {
        self.write_later(|out| reply_to.answer(out, result));
    }

    /// Queues the frames that `write` makes.
    pub fn write_later(&self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.shared.calls.lock().outbox);
        self.shared.task.wake();
    }

    pub async fn call<R: Request>(
        &self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, CallError> {
        let (_, reply) = self.exchange(request, timeout).finish().await?;
        Ok(reply)
    }

    /// Queues the request at once, so that calls leave in the order in which they were made.
    pub fn exchange<R: Request>(&self, request: &R, timeout: Duration) -> Exchange<R::Reply> {
        let (sender, receiver) = oneshot::channel();
        // The caller may have stopped waiting.
        let opaque = self.call_then(request, move |answer| _ = sender.send(answer));
        Exchange {
            peer: self.clone(),
            opaque,
            receiver,
            timeout,
            started: tokio::time::Instant::now(),
        }
    }

    /// Like `exchange`, but without a task or a timer: `then` runs once, mostly on the connection's
    /// task. The caller must use [`time_out_calls`](Self::time_out_calls). Returns the call's
    /// `opaque`, if it was queued.
    pub fn call_then<R: Request>(
        &self,
        request: &R,
        then: impl FnOnce(Answer<R::Reply>) + Send + 'static,
    ) -> Option<i32> {
        let outcomes = R::OUTCOMES;
        let on_response: OnResponse =
            Box::new(move |frame| then(frame.and_then(|frame| read_reply(frame, outcomes))));
        let network = &self.shared.network;
        let write = |out: &mut Vec<u8>, opaque| network.write_request(out, opaque, false, request);
        let mut unqueued = Some(on_response);
        match self.enqueue(&write, &mut unqueued) {
            Ok(opaque) => Some(opaque),
            Err(error) => {
                if let Some(on_response) = unqueued {
                    on_response(Err(error));
                }
                None
            }
        }
    }

    pub fn time_out_calls(&self, timeout: Duration) {
        let now = Instant::now();
        let mut calls = self.shared.calls.lock();
        let late: Vec<_> = calls
            .pending
            .extract_if(|_, call| now - call.made >= timeout)
            .collect();
        drop(calls);
        for (_, call) in late {
            (call.on_response)(Err(CallError::Timeout(timeout)));
        }
    }

    /// `write` is given the request's `opaque`. `on_response` is taken only if the request is
    /// queued.
    fn enqueue(
        &self,
        write: &dyn Fn(&mut Vec<u8>, i32),
        on_response: &mut Option<OnResponse>,
    ) -> Result<i32, CallError> {
        let mut calls = self.shared.calls.lock();
        if calls.is_closed {
            return Err(CallError::Closed);
        }
        if calls.outbox.len() > self.shared.outbox_limit {
            return Err(CallError::Backlogged);
        }
        let opaque = calls.last_opaque.wrapping_add(1);
        calls.last_opaque = opaque;
        let was_empty = calls.outbox.is_empty();
        write(&mut calls.outbox, opaque);
        // The connection's task counts a long outbox against its server's budget.
        let must_wake = was_empty || calls.outbox.len() > self.shared.outbox_limit;
        if let Some(on_response) = on_response.take() {
            calls.pending.insert(
                opaque,
                PendingCall {
                    made: Instant::now(),
                    on_response,
                },
            );
        }
        drop(calls);
        if must_wake {
            self.shared.task.wake();
        }
        Ok(opaque)
    }

    pub(super) fn register(&self, waker: &Waker) {
        self.shared.task.register(waker);
    }

    /// Moves the queued frames to `out`, if it has room. Returns how many bytes stay queued, or none
    /// if the connection is to close.
    pub(super) fn take_outbox(&self, out: &mut Replies) -> Option<usize> {
        let mut calls = self.shared.calls.lock();
        if out.has_room() && !calls.outbox.is_empty() {
            out.append(&mut calls.outbox);
            calls.outbox.shrink_to(SPARE_OUTBOX_BYTES);
        }
        (!calls.is_closed).then_some(calls.outbox.len())
    }

    pub(super) fn complete(&self, opaque: i32, response: Result<&Frame<'_>, CallError>) {
        let call = self.shared.calls.lock().pending.remove(&opaque);
        // The server was only slow to ask for a proof, so the next connection can give one.
        let must_prove = self.shared.lacks_proof
            && matches!(&response, Ok(frame) if frame.code == code::NO_PERMISSION);
        if let Some(call) = call {
            (call.on_response)(response);
        }
        if must_prove {
            self.close();
        }
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.address.fmt(out)
    }
}

fn read_reply<T: for<'a> Decode<'a>>(frame: &Frame<'_>, outcomes: &[i32]) -> Answer<T> {
    if frame.code != code::SUCCESS && !outcomes.contains(&frame.code) {
        return Err(CallError::Refused(Refusal::new(
            frame.code,
            frame.remark.to_str(),
        )));
    }
    let reply = T::decode(frame).map_err(|refusal| CallError::Malformed(refusal.remark))?;
    Ok((frame.code, reply))
}

/// A call in flight. Dropping it forgets the call.
pub struct Exchange<T> {
    peer: Peer,
    opaque: Option<i32>,
    receiver: oneshot::Receiver<Answer<T>>,
    timeout: Duration,
    started: tokio::time::Instant,
}

impl<T> Exchange<T> {
    /// Resolves to the response code and the reply.
    pub async fn finish(mut self) -> Answer<T> {
        let answer = tokio::time::timeout_at(self.started + self.timeout, &mut self.receiver).await;
        let answer = answer.map_err(|_| CallError::Timeout(self.timeout))?;
        self.opaque = None;
        answer.map_err(|_| CallError::Closed)?
    }
}

impl<T> Drop for Exchange<T> {
    fn drop(&mut self) {
        if let Some(opaque) = &self.opaque {
            self.peer.shared.calls.lock().pending.remove(opaque);
        }
    }
}
