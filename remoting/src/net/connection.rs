//! One connection's task: take every whole frame, handle them in order, and write all replies in
//! one call.
//!
//! Its memory comes out of the server's budget. It is closed for that memory only if its own peer
//! has stalled while others need it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use retrorocket_service::budget::Budget;
use retrorocket_service::warn_throttled;
use tokio::time::{Instant, Sleep};

use super::handler::{Handler, PutOff};
use super::input::{Input, MAX_SMALL_FRAME_BYTES, MAX_TURN_TIME, Pace};
use super::peer::{CallError, Peer};
use super::progress::CHECK_INTERVAL;
use super::replies::Replies;
use super::socket::Socket;
use crate::code::{Refusal, SYSTEM_BUSY};
use crate::frame::{self, Frame, FrameError, Front, MAX_FRAME_BYTES};

/// A peer that always has more to ask keeps a worker for this long at a time.
const TIME_SLICE: Duration = Duration::from_micros(100);
/// A run of requests is cut short after this long. The clock is read only once for several.
const MAX_RUN_TIME: Duration = Duration::from_millis(2);
const REQUESTS_BETWEEN_LOOKS: usize = 16;
const TICK: Duration = Duration::from_secs(1);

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
    #[error("the peer stalled within a frame while others waited for memory")]
    StalledSending,
    #[error("the peer stopped reading its replies while others waited for memory")]
    StalledReading,
}

/// What is left in the input buffer after a run of requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leftover {
    NoWholeFrame,
    /// A request has to wait for room, for the handler, or for the next run.
    Request,
}

pub(super) struct Connection {
    stream: Socket,
    peer: Peer,
    handler: Box<dyn Handler>,
    input: Input,
    input_ended: bool,
    out: Replies,
    idle_limit: Duration,
    timer: Pin<Box<Sleep>>,
    /// The timer is set to the idle limit, and not to the next tick.
    is_idle: bool,
    /// Bytes were read or written since the last tick.
    moved_bytes: bool,
    quiet_ticks: u32,
    /// This runs only while reserved memory is held until the peer sends or reads.
    check_timer: Option<Pin<Box<Sleep>>>,
}

impl Connection {
    pub(super) fn new(
        stream: Socket,
        peer: Peer,
        handler: Box<dyn Handler>,
        budget: Budget,
        idle_limit: Duration,
    ) -> Self {
        Self {
            stream,
            peer,
            handler,
            input: Input::new(budget.clone()),
            input_ended: false,
            out: Replies::new(budget),
            idle_limit,
            timer: Box::pin(tokio::time::sleep(TICK)),
            is_idle: false,
            moved_bytes: false,
            quiet_ticks: 0,
            check_timer: None,
        }
    }

    pub(super) async fn run(mut self) {
        tracing::debug!("a connection was opened");
        let ending = std::future::poll_fn(|cx| match self.poll(cx) {
            Ok(()) => Poll::Pending,
            Err(ending) => Poll::Ready(ending),
        })
        .await;
        if matches!(ending, Ending::Closed | Ending::Io(_)) {
            tracing::debug!(cause = %ending, "the connection has ended");
        } else {
            warn_throttled!(cause = %ending, "closed the connection");
        }
    }

    /// Does all that can be done without waiting.
    fn poll(&mut self, cx: &mut Context<'_>) -> Result<(), Ending> {
        self.peer.register(cx.waker());
        let started = Instant::now();
        loop {
            // A bad frame ends the connection only after the replies that are ready have been
            // written. A request that still waits, as for the disk, gets no answer.
            let leftover = self.handle_frames(started);
            self.handler.poll(cx, &mut self.out);
            if self.handler.gives_way() {
                // A bad frame stays in the buffer, and is met again then.
                yield_to_other_sockets(cx);
                return Ok(());
            }
            let queued_bytes = self.peer.take_outbox(&mut self.out).ok_or(Ending::Closed)?;
            let was_full = !self.out.has_room();
            self.moved_bytes |= self.out.write(&mut self.stream, cx)?;
            self.return_scarce_memory();
            self.out.account(queued_bytes);

            let has_request = leftover? == Leftover::Request;
            if (was_full && self.out.has_room()) || (has_request && self.can_take_request()) {
                yield_to_other_sockets(cx);
                break;
            }
            if !has_request && self.out.is_empty() && (self.input_ended || self.handler.hangs_up())
            {
                return Err(Ending::Closed);
            }
            if has_request || !self.read(cx)? {
                break;
            }
            if started.elapsed() > TIME_SLICE {
                yield_to_other_sockets(cx);
                break;
            }
        }
        self.poll_timer(cx)?;
        self.poll_check_timer(cx)
    }

    fn can_take_request(&mut self) -> bool {
        can_take_request(&*self.handler, &mut self.out)
    }

    fn handle_frames(&mut self, started: Instant) -> Result<Leftover, FrameError> {
        let mut taken = 0;
        let leftover = self.take_frames(started, &mut taken);
        // The requests before a bad frame have been served, and must not be met again.
        if taken > 0 {
            self.input.consume(taken);
        }
        leftover
    }

    /// Adds the length of each frame that it is done with to `taken`.
    #[inline]
    fn take_frames(&mut self, started: Instant, taken: &mut usize) -> Result<Leftover, FrameError> {
        let mut count: usize = 0;
        let leftover = loop {
            let rest = self.input.bytes().get(*taken..).unwrap_or_default();
            let bytes = match frame::front(rest)? {
                Front::Whole(bytes) => bytes,
                Front::Partial { .. } => break Leftover::NoWholeFrame,
                Front::TooLong { .. } if !self.out.has_room() => break Leftover::Request,
                Front::TooLong { head, length } => {
                    let refusal = Refusal::system(format_args!(
                        "the frame is {length} bytes long, and the limit is {MAX_FRAME_BYTES}"
                    ));
                    refuse_frame(&Frame::parse(head)?, refusal, &self.peer, &mut self.out);
                    *taken += length;
                    continue;
                }
            };
            let frame = Frame::parse(bytes)?;
            // Responses are always taken, or both ends could wait for each other.
            if frame.is_response() {
                self.peer.complete(frame.opaque, Ok(&frame));
            } else {
                count += 1;
                let is_time_up = count.is_multiple_of(REQUESTS_BETWEEN_LOOKS)
                    && started.elapsed() > MAX_RUN_TIME;
                if is_time_up || !can_take_request(&*self.handler, &mut self.out) {
                    break Leftover::Request;
                }
                self.handler.request(&frame, &mut self.out);
                if self.handler.put_off().is_some() {
                    break Leftover::Request;
                }
            }
            *taken += bytes.len();
        };
        Ok(leftover)
    }

    /// Returns whether anything new arrived, the end of the stream included.
    fn read(&mut self, cx: &mut Context<'_>) -> io::Result<bool> {
        // While the handler holds a large frame, that still takes the memory reserved for it.
        if self.input_ended || self.handler.kept_bytes() > MAX_SMALL_FRAME_BYTES {
            return Ok(false);
        }
        let Poll::Ready(count) = self.input.poll_read(&mut self.stream, cx)? else {
            if self.input.must_shrink() {
                self.input.shrink(self.handler.kept_bytes());
            }
            return Ok(false);
        };
        self.input_ended = count == 0;
        self.moved_bytes = true;
        Ok(true)
    }

    /// The handler's buffers are about as large as the connection's, so they go with those.
    #[inline]
    fn return_scarce_memory(&mut self) {
        if self.input.must_shrink() {
            self.input.shrink(self.handler.kept_bytes());
            self.handler.shrink();
        }
        if self.out.must_shrink() {
            self.out.shrink();
            self.handler.shrink();
        }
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
        if std::mem::take(&mut self.moved_bytes) {
            self.quiet_ticks = 0;
            return Ok(());
        }
        self.quiet_ticks += 1;
        if self.is_idle || TICK * self.quiet_ticks > self.idle_limit {
            return Err(Ending::Closed);
        }
        self.input.shrink(self.handler.kept_bytes());
        self.handler.shrink();
        if self.out.is_empty() {
            self.out.shrink();
            self.out.account(0);
        }
        self.is_idle = self.input.bytes().is_empty()
            && self.input.reservation().bytes() == 0
            && self.out.is_empty();
        if self.is_idle && self.handler.hangs_up_when_quiet() {
            return Err(Ending::Closed);
        }
        Ok(())
    }

    fn waits_for_reader(&self) -> bool {
        !self.out.is_empty() && self.out.reserved_bytes() + self.input.reservation().bytes() > 0
    }

    fn waits_for_sender(&self) -> bool {
        self.input.waits_for_peer() && self.handler.kept_bytes() <= MAX_SMALL_FRAME_BYTES
    }

    fn poll_check_timer(&mut self, cx: &mut Context<'_>) -> Result<(), Ending> {
        loop {
            if self.check_timer.is_none() && (self.waits_for_reader() || self.waits_for_sender()) {
                self.check_timer = Some(Box::pin(tokio::time::sleep(CHECK_INTERVAL)));
            }
            let timer = self.check_timer.as_mut();
            if timer.is_none_or(|timer| timer.as_mut().poll(cx).is_pending()) {
                return Ok(());
            }
            self.check_timer = None;
            if self.waits_for_sender() {
                match self.input.judge_pace() {
                    Pace::Tolerable => {}
                    Pace::TooSlow => {
                        self.refuse_slow_frame()?;
                        cx.waker().wake_by_ref();
                    }
                    Pace::Stalled => return Err(Ending::StalledSending),
                }
            }
            let is_contested = self.out.is_contested() || self.input.reservation().is_contested();
            if self.waits_for_reader() && self.out.has_stalled() && is_contested {
                return Err(Ending::StalledReading);
            }
        }
    }

    #[cold]
    fn refuse_slow_frame(&mut self) -> Result<(), Ending> {
        let bytes = self.input.bytes();
        let head = bytes.get(..frame::head_length(bytes));
        let head = Frame::parse(head.ok_or(Ending::StalledSending)?)?;
        let length = self.input.needed_bytes();
        let cause = format_args!(
            "this frame of {length} bytes would take over {MAX_TURN_TIME:?} to arrive, while \
             others wait for its memory"
        );
        let refusal = Refusal::new(SYSTEM_BUSY, cause);
        refuse_frame(&head, refusal, &self.peer, &mut self.out);
        drop(head);
        self.input.consume(length);
        self.input.shrink(self.handler.kept_bytes());
        Ok(())
    }
}

#[inline]
fn can_take_request(handler: &dyn Handler, out: &mut Replies) -> bool {
    match handler.put_off() {
        Some(put_off) => put_off == PutOff::Ready,
        None => !handler.is_saturated() && out.find_room(),
    }
}

/// Only this frame fails. Its body is skipped, and the connection goes on.
#[cold]
fn refuse_frame(head: &Frame<'_>, refusal: Refusal, peer: &Peer, out: &mut Replies) {
    warn_throttled!(code = head.code, cause = refusal.remark, "skipped a frame");
    if head.is_response() {
        peer.complete(head.opaque, Err(CallError::Malformed(refusal.remark)));
    } else {
        head.reply_to().refuse(out, &refusal);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.peer.close();
    }
}
