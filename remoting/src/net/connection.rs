//! One connection's task: take every whole frame, handle them in order, and write all replies in
//! one call.
//!
//! Buffers grow with the bytes that arrive, never with a declared length, and are freed when the
//! peer is quiet.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use retrorocket_service::warn_throttled;
use tokio::io::AsyncWrite;
use tokio::time::{Instant, Sleep};

use super::budget::{Budget, Charge};
use super::handler::{Handler, Replies};
use super::network::Socket;
use super::peer::Peer;
use crate::frame::{self, Frame, FrameError};

const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 128 << 10;
const WRITE_BYTES: usize = 256 << 10;
/// What a connection may still buffer while its server as a whole is over budget.
const RATION_BYTES: usize = 8 << 10;
/// A peer that always has more to ask keeps a worker for this long at a time.
const TIME_SLICE: Duration = Duration::from_micros(100);
const TICK: Duration = Duration::from_secs(1);
/// While the server is over budget, a connection that sits on more than its ration for this many
/// ticks is closed.
const STALL_TICKS: u32 = 3;

/// Has the task polled again once its worker has looked at the other sockets. A plain wake would
/// come before them.
fn yield_to_other_sockets(cx: &mut Context<'_>) {
    _ = std::pin::pin!(tokio::task::yield_now()).poll(cx);
}

#[derive(Debug, thiserror::Error)]
enum Ending {
    #[error("closed")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error("it stalled on {0} buffered bytes while the server was short of buffers")]
    Stalled(usize),
}

/// What is left in the input buffer after a run of requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leftover {
    NoWholeFrame,
    /// A request has to wait until the replies have room and the handler is no longer saturated.
    BlockedRequest,
}

pub(super) struct Connection {
    stream: Socket,
    peer: Peer,
    handler: Box<dyn Handler>,
    input: Vec<u8>,
    input_ended: bool,
    /// The size of the next read, which follows the traffic.
    read_bytes: usize,
    out: Replies,
    charge: Charge,
    idle_limit: Duration,
    timer: Pin<Box<Sleep>>,
    /// The timer is set to the idle limit, and not to the next tick.
    is_idle: bool,
    /// Bytes were read or written since the last tick.
    moved_bytes: bool,
    stalled_ticks: u32,
}

impl Connection {
    pub(super) fn new(
        stream: Socket,
        peer: Peer,
        handler: Box<dyn Handler>,
        budget: Arc<Budget>,
        idle_limit: Duration,
    ) -> Self {
        Self {
            stream,
            peer,
            handler,
            input: Vec::new(),
            input_ended: false,
            read_bytes: MIN_READ_BYTES,
            out: Replies {
                bytes: Vec::new(),
                written: 0,
                limit: WRITE_BYTES,
            },
            charge: Charge::new(budget),
            idle_limit,
            timer: Box::pin(tokio::time::sleep(TICK)),
            is_idle: false,
            moved_bytes: false,
            stalled_ticks: 0,
        }
    }

    pub(super) async fn run(mut self) {
        let ending = std::future::poll_fn(|cx| match self.poll(cx) {
            Ok(()) => Poll::Pending,
            Err(ending) => Poll::Ready(ending),
        })
        .await;
        if let Ending::Frame(_) | Ending::Stalled(_) = ending {
            warn_throttled!(cause = %ending, "closed the connection");
        }
    }

    /// Does all that can be done without waiting.
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<(), Ending> {
        self.peer.register(cx.waker());
        let started = Instant::now();
        loop {
            let is_rationed = self.charge.is_over_budget();
            self.out.limit = if is_rationed {
                RATION_BYTES
            } else {
                WRITE_BYTES
            };
            // A bad frame ends the connection only after the replies that are ready have been
            // written. A request that still waits, as for the disk, gets no answer.
            let leftover = self.handle_frames();
            self.handler.poll(cx, &mut self.out);
            if !self.peer.take_outbox(&mut self.out) {
                return Err(Ending::Closed);
            }
            let was_full = !self.out.has_room();
            self.write(cx)?;

            let is_blocked = leftover? == Leftover::BlockedRequest;
            let can_go_on = was_full || (is_blocked && !self.handler.is_saturated());
            if can_go_on && self.out.has_room() {
                yield_to_other_sockets(cx);
                break;
            }
            if self.input_ended && !is_blocked && self.out.is_empty() {
                return Err(Ending::Closed);
            }
            if is_blocked || self.input_ended || !self.read(cx, is_rationed)? {
                break;
            }
            if started.elapsed() > TIME_SLICE {
                yield_to_other_sockets(cx);
                break;
            }
        }
        self.poll_timer(cx)?;
        self.update_charge();
        Ok(())
    }

    fn handle_frames(&mut self) -> Result<Leftover, FrameError> {
        let mut rest = &self.input[..];
        let mut taken = 0;
        let mut leftover = Leftover::NoWholeFrame;
        while let Some(bytes) = frame::take_frame(&mut rest)? {
            let frame = Frame::parse(bytes)?;
            // Responses are always taken, or both ends could wait for each other.
            if frame.is_response() {
                self.peer.complete(&frame);
            } else if self.out.has_room() && !self.handler.is_saturated() {
                self.handler.request(&frame, &mut self.out);
            } else {
                leftover = Leftover::BlockedRequest;
                break;
            }
            taken += bytes.len();
        }
        if taken > 0 {
            self.input.drain(..taken);
            self.stalled_ticks = 0;
        }
        Ok(leftover)
    }

    fn write(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.out.written < self.out.len() {
            let unwritten = &self.out.bytes[self.out.written..];
            let Poll::Ready(count) = Pin::new(&mut self.stream).poll_write(cx, unwritten)? else {
                return Ok(());
            };
            self.out.written += count;
            self.moved_bytes = true;
        }
        self.out.clear();
        self.out.written = 0;
        Ok(())
    }

    /// Returns whether anything new arrived, the end of the stream included.
    fn read(&mut self, cx: &mut Context<'_>, is_rationed: bool) -> io::Result<bool> {
        if is_rationed && self.input.len() >= RATION_BYTES {
            return Ok(false);
        }
        // No buffer is made for a peer that has nothing to say.
        if let Socket::Left(tcp) = &self.stream
            && tcp.poll_read_ready(cx)?.is_pending()
        {
            return Ok(false);
        }
        let room = if is_rationed {
            RATION_BYTES - self.input.len()
        } else {
            self.read_bytes
        };
        self.input.reserve(room);
        let read = tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input);
        let Poll::Ready(count) = read? else {
            return Ok(false);
        };
        if count >= self.read_bytes {
            self.read_bytes = MAX_READ_BYTES.min(self.read_bytes * 4);
            self.update_charge();
        }
        self.input_ended = count == 0;
        self.moved_bytes = true;
        Ok(true)
    }

    /// A busy connection ticks each second. A quiet one sleeps until its idle limit.
    fn poll_timer(&mut self, cx: &mut Context<'_>) -> Result<(), Ending> {
        if self.is_idle && self.moved_bytes {
            self.is_idle = false;
            self.timer.as_mut().reset(Instant::now() + TICK);
        }
        while self.timer.as_mut().poll(cx).is_ready() {
            self.tick()?;
            let pause = if self.is_idle { self.idle_limit } else { TICK };
            self.timer.as_mut().reset(Instant::now() + pause);
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), Ending> {
        let buffered = self.input.len() + self.out.len();
        let is_over_budget = self.charge.is_over_budget();
        self.stalled_ticks = if buffered == 0 {
            0
        } else {
            self.stalled_ticks + 1
        };
        if self.stalled_ticks > STALL_TICKS && buffered > RATION_BYTES * 2 && is_over_budget {
            return Err(Ending::Stalled(buffered));
        }

        let is_quiet = !self.moved_bytes;
        self.moved_bytes = false;
        if self.is_idle || (is_quiet && TICK * self.stalled_ticks > self.idle_limit) {
            return Err(Ending::Closed);
        }
        if is_quiet || is_over_budget {
            self.input.shrink_to_fit();
            self.out.shrink_to_fit();
            self.read_bytes = MIN_READ_BYTES;
            self.handler.on_quiet();
        }
        self.is_idle = is_quiet && buffered == 0;
        if self.is_idle && self.handler.hangs_up_when_quiet() {
            return Err(Ending::Closed);
        }
        Ok(())
    }

    fn update_charge(&mut self) {
        self.charge.set(self.input.capacity() + self.out.capacity());
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.peer.close();
    }
}
