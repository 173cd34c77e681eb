//! One connection's task: take every whole frame, handle them in order, write all replies in one call.
//!
//! Buffers grow with the bytes that arrive, never with a declared length, and are freed when the peer is quiet.

use std::io;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

use super::{Handler, Peer};
use crate::frame::{self, Frame, FrameError};
use retrorocket_service::warn_throttled;

const READ_BYTES: usize = 128 << 10;
const WRITE_BYTES: usize = 256 << 10;
/// What a connection may still buffer while its server as a whole is over budget.
const RATION_BYTES: usize = 8 << 10;
/// A peer that always has more to ask keeps a worker for this long at a time.
const TURN: Duration = Duration::from_micros(100);
const TICK: Duration = Duration::from_secs(1);
/// Over budget, a connection that sits on more than its ration for this many ticks is closed.
const STALL_TICKS: u32 = 3;

/// Has the task polled again once its worker has looked at the other sockets. A plain wake would come before them.
fn give_way(cx: &mut Context<'_>) {
    _ = std::pin::pin!(tokio::task::yield_now()).poll(cx);
}

/// The bytes that all connections of a server have buffered.
pub(super) struct Budget {
    used: AtomicUsize,
    limit: usize,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            used: AtomicUsize::new(0),
            limit,
        })
    }

    fn is_spent(&self) -> bool {
        self.used.load(Relaxed) > self.limit
    }
}

/// Frames on their way to the peer.
pub struct Replies {
    bytes: Vec<u8>,
    written: usize,
    limit: usize,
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

pub(super) struct Connection<H> {
    stream: TcpStream,
    peer: Peer,
    handler: H,
    input: Vec<u8>,
    input_ended: bool,
    /// The next read's size, which follows the traffic.
    read_bytes: usize,
    out: Replies,
    budget: Arc<Budget>,
    charged: usize,
    idle_limit: Duration,
    timer: Pin<Box<Sleep>>,
    resting: bool,
    moved_bytes: bool,
    stalled_ticks: u32,
}

impl<H: Handler> Connection<H> {
    pub(super) fn new(
        stream: TcpStream,
        peer: Peer,
        handler: H,
        budget: Arc<Budget>,
        idle_limit: Duration,
    ) -> Self {
        _ = stream.set_nodelay(true);
        Self {
            stream,
            peer,
            handler,
            input: Vec::new(),
            input_ended: false,
            read_bytes: RATION_BYTES / 2,
            out: Replies {
                bytes: Vec::new(),
                written: 0,
                limit: WRITE_BYTES,
            },
            budget,
            charged: 0,
            idle_limit,
            timer: Box::pin(tokio::time::sleep(TICK)),
            resting: false,
            moved_bytes: false,
            stalled_ticks: 0,
        }
    }

    pub(super) async fn run(mut self) {
        let ending =
            std::future::poll_fn(|cx| self.poll(cx).map_or_else(Poll::Ready, |()| Poll::Pending))
                .await;
        if let Ending::Frame(_) | Ending::Stalled(_) = ending {
            warn_throttled!(
                "closed the connection with {}: {ending}",
                self.peer.address()
            );
        }
    }

    /// Does all that can be done without waiting.
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<(), Ending> {
        self.peer.register(cx.waker());
        let started = Instant::now();
        loop {
            let rationed = self.budget.is_spent();
            self.out.limit = if rationed { RATION_BYTES } else { WRITE_BYTES };
            let handled = self.handle_frames();
            self.handler.poll(cx, &mut self.out);
            if !self
                .peer
                .take_outbox(self.out.has_room().then_some(&mut self.out.bytes))
            {
                return Err(Ending::Closed);
            }
            let was_full = !self.out.has_room();
            self.write(cx)?;
            let held_back = handled?;
            if self.out.has_room() && (was_full || (held_back && !self.handler.is_saturated())) {
                give_way(cx);
                break;
            }
            if self.input_ended && !held_back && self.out.is_empty() {
                return Err(Ending::Closed);
            }
            if held_back || self.input_ended || !self.read(cx, rationed)? {
                break;
            }
            if started.elapsed() > TURN {
                give_way(cx);
                break;
            }
        }
        self.watch_time(cx)?;
        self.charge();
        Ok(())
    }

    /// True if a request had to be left for later. Responses are always taken, or both ends could wait for each other.
    fn handle_frames(&mut self) -> Result<bool, FrameError> {
        let (mut taken, mut held_back) = (0, false);
        while let Some(length) = frame::length(&self.input[taken..])?
            && let Some(bytes) = self.input.get(taken..taken + length)
        {
            let frame = Frame::parse(bytes)?;
            if frame.is_response() {
                self.peer.complete(&frame);
            } else if self.out.has_room() && !self.handler.is_saturated() {
                self.handler.request(&frame, &mut self.out);
            } else {
                held_back = true;
                break;
            }
            taken += length;
        }
        if taken > 0 {
            self.input.drain(..taken);
            self.stalled_ticks = 0;
        }
        Ok(held_back)
    }

    fn write(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.out.written < self.out.len() {
            match Pin::new(&mut self.stream).poll_write(cx, &self.out.bytes[self.out.written..])? {
                Poll::Ready(count) => self.out.written += count,
                Poll::Pending => return Ok(()),
            }
            self.moved_bytes = true;
        }
        self.out.clear();
        self.out.written = 0;
        Ok(())
    }

    /// True if anything new arrived, the end of the stream included.
    fn read(&mut self, cx: &mut Context<'_>, rationed: bool) -> io::Result<bool> {
        if (rationed && self.input.len() >= RATION_BYTES)
            || self.stream.poll_read_ready(cx)?.is_pending()
        {
            return Ok(false);
        }
        self.input.reserve(if rationed {
            RATION_BYTES - self.input.len()
        } else {
            self.read_bytes
        });
        let Poll::Ready(count) =
            tokio_util::io::poll_read_buf(Pin::new(&mut self.stream), cx, &mut self.input)?
        else {
            return Ok(false);
        };
        if count >= self.read_bytes {
            self.read_bytes = READ_BYTES.min(self.read_bytes * 4);
            self.charge();
        }
        self.input_ended = count == 0;
        self.moved_bytes = true;
        Ok(true)
    }

    /// A busy connection ticks each second. A quiet one frees its buffers and sleeps until its idle limit.
    fn watch_time(&mut self, cx: &mut Context<'_>) -> Result<(), Ending> {
        if self.resting && self.moved_bytes {
            self.resting = false;
            self.timer.as_mut().reset(Instant::now() + TICK);
        }
        while self.timer.as_mut().poll(cx).is_ready() {
            let buffered = self.input.len() + self.out.len();
            self.stalled_ticks = if buffered == 0 {
                0
            } else {
                self.stalled_ticks + 1
            };
            if self.stalled_ticks > STALL_TICKS
                && buffered > RATION_BYTES * 2
                && self.budget.is_spent()
            {
                return Err(Ending::Stalled(buffered));
            }
            let quiet = !std::mem::take(&mut self.moved_bytes);
            if self.resting || (quiet && TICK * self.stalled_ticks > self.idle_limit) {
                return Err(Ending::Closed);
            }
            if quiet || self.budget.is_spent() {
                self.input.shrink_to_fit();
                self.out.shrink_to_fit();
                self.read_bytes = RATION_BYTES / 2;
                self.handler.rest();
            }
            self.resting = quiet && buffered == 0;
            if self.resting && self.handler.hangs_up_when_quiet() {
                return Err(Ending::Closed);
            }
            self.timer
                .as_mut()
                .reset(Instant::now() + if self.resting { self.idle_limit } else { TICK });
        }
        Ok(())
    }

    fn charge(&mut self) {
        let held = self.input.capacity() + self.out.capacity();
        if held != self.charged {
            self.budget
                .used
                .fetch_add(held.wrapping_sub(self.charged), Relaxed);
            self.charged = held;
        }
    }
}

impl<H> Drop for Connection<H> {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.charged, Relaxed);
        self.peer.close();
    }
}
