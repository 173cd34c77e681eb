//! A handle to one end of a connection, for calling the other end from any task.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};
use std::{fmt, io};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::code::{self, Refusal};
use crate::frame::{self, Frame};
use crate::typed::{Decode, Encode, Request};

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

#[derive(Clone)]
pub struct Peer(Arc<Shared>);

struct Shared {
    id: u64,
    address: SocketAddr,
    outbox_limit: usize,
    calls: Mutex<Calls>,
    task: AtomicWaker,
    closed: CancellationToken,
}

#[derive(Default)]
struct Calls {
    outbox: Vec<u8>,
    /// Each with the time it was made.
    waiting: HashMap<i32, (Instant, OnResponse)>,
    last_opaque: i32,
    closed: bool,
}

impl Peer {
    pub(super) fn new(address: SocketAddr, outbox_limit: usize) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self(Arc::new(Shared {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            outbox_limit,
            calls: Mutex::default(),
            task: AtomicWaker::new(),
            closed: CancellationToken::new(),
        }))
    }

    /// Unique among the connections of this process.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    pub fn is_closed(&self) -> bool {
        self.0.calls.lock().closed
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    /// Ends the connection, failing the calls in flight.
    pub fn close(&self) {
        let dropped = std::mem::replace(
            &mut *self.0.calls.lock(),
            Calls {
                closed: true,
                ..Calls::default()
            },
        );
        dropped
            .waiting
            .into_values()
            .for_each(|(_, on_response)| on_response(Err(CallError::Closed)));
        self.0.closed.cancel();
        self.0.task.wake();
    }

    /// Queues a one-way request.
    pub fn notify<R: Request>(&self, request: &R) -> Result<(), CallError> {
        self.enqueue(request, &mut None).map(drop)
    }

    /// Queues the late answer to a request.
    pub fn answer(&self, reply_to: frame::ReplyTo, result: Result<impl Encode, Refusal>) {
        reply_to.answer(&mut self.0.calls.lock().outbox, result);
        self.0.task.wake();
    }

    pub async fn call<R: Request>(
        &self,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, CallError> {
        self.exchange(request, timeout)
            .finish()
            .await
            .map(|(_, reply)| reply)
    }

    /// Queues the request at once, so calls leave in the order made. Resolves to the response code and the reply.
    pub fn exchange<R: Request>(&self, request: &R, timeout: Duration) -> Exchange<R::Reply> {
        let (sender, receiver) = oneshot::channel();
        let opaque = self.call_then(request, move |answer| _ = sender.send(answer));
        Exchange {
            peer: self.clone(),
            opaque,
            receiver,
            timeout,
            started: tokio::time::Instant::now(),
        }
    }

    /// Like `exchange`, without a task or a timer: `then` runs once, mostly on the connection's task. The caller
    /// must use [`time_out_calls`](Self::time_out_calls). Returns the call's id, if it was queued.
    pub fn call_then<R: Request>(
        &self,
        request: &R,
        then: impl FnOnce(Result<(i32, R::Reply), CallError>) + Send + 'static,
    ) -> Option<i32> {
        let outcomes = R::OUTCOMES;
        let mut on_response = Some::<OnResponse>(Box::new(move |frame| {
            then(frame.and_then(|frame| read_reply(frame, outcomes)))
        }));
        let queued = self.enqueue(request, &mut on_response);
        queued
            .map_err(|error| on_response.map(|on_response| on_response(Err(error))))
            .ok()
    }

    pub fn time_out_calls(&self, timeout: Duration) {
        let now = Instant::now();
        let late: Vec<_> = self
            .0
            .calls
            .lock()
            .waiting
            .extract_if(|_, (made, _)| now - *made >= timeout)
            .collect();
        late.into_iter()
            .for_each(|(_, (_, on_response))| on_response(Err(CallError::Timeout(timeout))));
    }

    fn enqueue<R: Request>(
        &self,
        request: &R,
        on_response: &mut Option<OnResponse>,
    ) -> Result<i32, CallError> {
        let mut calls = self.0.calls.lock();
        if calls.closed {
            return Err(CallError::Closed);
        }
        if calls.outbox.len() > self.0.outbox_limit {
            return Err(CallError::Backlogged);
        }
        let opaque = calls.last_opaque.wrapping_add(1);
        calls.last_opaque = opaque;
        let was_empty = calls.outbox.is_empty();
        frame::write_request(&mut calls.outbox, opaque, on_response.is_none(), request);
        calls.waiting.extend(
            on_response
                .take()
                .map(|on_response| (opaque, (Instant::now(), on_response))),
        );
        drop(calls);
        if was_empty {
            self.0.task.wake();
        }
        Ok(opaque)
    }

    pub(super) fn register(&self, waker: &Waker) {
        self.0.task.register(waker);
    }

    /// Moves queued frames to `out`, if there is one. False once the connection is to close.
    pub(super) fn take_outbox(&self, out: Option<&mut Vec<u8>>) -> bool {
        let mut calls = self.0.calls.lock();
        if let Some(out) = out.filter(|_| !calls.outbox.is_empty()) {
            out.append(&mut calls.outbox);
            calls.outbox.shrink_to(64 << 10);
        }
        !calls.closed
    }

    pub(super) fn complete(&self, response: &Frame<'_>) {
        let on_response = self.0.calls.lock().waiting.remove(&response.opaque);
        if let Some((_, on_response)) = on_response {
            on_response(Ok(response));
        }
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.address.fmt(out)
    }
}

fn read_reply<T: for<'a> Decode<'a>>(
    frame: &Frame<'_>,
    outcomes: &[i32],
) -> Result<(i32, T), CallError> {
    if frame.code != code::SUCCESS && !outcomes.contains(&frame.code) {
        return Err(CallError::Refused(Refusal::new(
            frame.code,
            frame.remark.to_str(),
        )));
    }
    Ok((
        frame.code,
        T::decode(frame).map_err(|refusal| CallError::Malformed(refusal.remark))?,
    ))
}

/// A call in flight. Dropping it forgets the call.
pub struct Exchange<T> {
    peer: Peer,
    opaque: Option<i32>,
    receiver: oneshot::Receiver<Result<(i32, T), CallError>>,
    timeout: Duration,
    started: tokio::time::Instant,
}

impl<T> Exchange<T> {
    pub async fn finish(mut self) -> Result<(i32, T), CallError> {
        let answer = tokio::time::timeout_at(self.started + self.timeout, &mut self.receiver).await;
        let answer = answer.map_err(|_| CallError::Timeout(self.timeout))?;
        self.opaque = None;
        answer.map_err(|_| CallError::Closed)?
    }
}

impl<T> Drop for Exchange<T> {
    fn drop(&mut self) {
        if let Some(opaque) = &self.opaque {
            self.peer.0.calls.lock().waiting.remove(opaque);
        }
    }
}
