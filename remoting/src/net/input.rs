//! One connection's bytes that have arrived and are not handled yet.
//!
//! The buffer grows with the traffic while the budget has memory to spare. A frame that does not fit
//! it reserves its whole length in turn. If that frame then arrives slowly while others wait, it
//! gives back the part that it has not filled, and queues again once more has arrived. If there is
//! no room to set it aside either, and it is very slow, it is refused.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BufMut;
use retrorocket_service::budget::{Budget, Reservation, Share, Turn};
use tokio::time::Instant;

use super::progress::Progress;
use super::socket::Socket;
use crate::frame::{self, Front};

/// A connection needs no reservation for this much.
const OWN_BYTES: usize = 4 << 10;
/// A longer frame is a large one.
pub(super) const MAX_SMALL_FRAME_BYTES: usize = 128 << 10;
/// The buffer follows the traffic up to this size.
const MAX_READ_BYTES: usize = 256 << 10;
const MAX_MEDIUM_BYTES: usize = 1 << 20;
/// While others wait, a large frame keeps its turn only if it is on course to arrive in this time.
const TURN_TIME: Duration = Duration::from_secs(2);
/// A frame is not judged by a shorter time than this.
const MIN_JUDGED_TIME: Duration = Duration::from_millis(50);
/// A paused frame queues again once this much more has arrived.
const PAUSED_HEADROOM_BYTES: usize = 64 << 10;
/// After this many pauses a frame queues among the slow ones, where it keeps its turn.
const MAX_PAUSES: u32 = 3;
/// A frame that cannot be paused is refused, once it has been on course to take longer than this
/// for so many checks in a row.
pub(super) const MAX_TURN_TIME: Duration = Duration::from_secs(10);
const MAX_LATE_CHECKS: u32 = 10;
const STALL_TIME: Duration = Duration::from_secs(3);

/// How a peer does with a frame whose memory others need.
pub(super) enum Pace {
    Tolerable,
    TooSlow,
    Stalled,
}

/// The frame at the buffer's front, once memory has been set aside for it.
struct Admitted {
    at: Instant,
    /// How much of it had arrived then.
    bytes_before: usize,
    late_checks: u32,
}

pub(super) struct Input {
    bytes: Vec<u8>,
    budget: Budget,
    reservation: Reservation,
    turn: Turn<Reservation>,
    admitted: Option<Admitted>,
    /// How often the frame at the front has given its turn back.
    pauses: u32,
    /// The size of the next read.
    read_bytes: usize,
    /// This many more bytes belong to a frame that was refused for its length.
    bytes_to_skip: usize,
    progress: Progress,
}

impl Input {
    pub(super) fn new(budget: Budget) -> Self {
        Self {
            bytes: Vec::new(),
            reservation: budget.nothing_of(Share::SmallFrames),
            budget,
            turn: Turn::default(),
            admitted: None,
            pauses: 0,
            read_bytes: OWN_BYTES,
            bytes_to_skip: 0,
            progress: Progress::default(),
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn reservation(&self) -> &Reservation {
        &self.reservation
    }

    /// Drops frames that have been handled. Bytes that have yet to arrive are dropped when they do.
    pub(super) fn consume(&mut self, count: usize) {
        self.bytes_to_skip = count;
        self.skip();
        self.admitted = None;
        self.pauses = 0;
        self.progress.reset();
    }

    fn skip(&mut self) {
        let count = self.bytes_to_skip.min(self.bytes.len());
        self.bytes.drain(..count);
        self.bytes_to_skip -= count;
    }

    fn allowed_bytes(&self) -> usize {
        OWN_BYTES + self.reservation.bytes()
    }

    /// How many bytes the buffer must hold before the frame at its front can be handled.
    pub(super) fn needed_bytes(&self) -> usize {
        match frame::front(&self.bytes) {
            Ok(Front::Partial { needed }) => needed,
            _ => self.bytes.len(),
        }
    }

    /// Call this only while the buffer starts with no whole frame. Gives 0 at the stream's end.
    pub(super) fn poll_read(
        &mut self,
        stream: &mut Socket,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_turn(cx));
        // No buffer is made for a peer that has nothing to say.
        ready!(stream.poll_read_ready(cx))?;
        let needed = self.needed_bytes();
        let room = ready!(self.poll_room(needed, cx));
        self.bytes.reserve_exact(room);
        let mut limited = (&mut self.bytes).limit(room);
        let count = ready!(tokio_util::io::poll_read_buf(
            Pin::new(stream),
            cx,
            &mut limited
        ))?;
        if needed > MAX_SMALL_FRAME_BYTES {
            self.read_bytes = OWN_BYTES;
        } else if count >= self.read_bytes {
            self.read_bytes = MAX_READ_BYTES.min(self.read_bytes * 4);
        }
        self.progress.add(count);
        self.skip();
        Poll::Ready(Ok(count))
    }

    /// How many bytes may be read now. A read never goes past the end of a large frame, so that the
    /// next one has to queue behind those of other connections.
    fn poll_room(&mut self, needed: usize, cx: &mut Context<'_>) -> Poll<usize> {
        let held = self.bytes.len();
        let mut wanted = needed;
        if needed <= MAX_SMALL_FRAME_BYTES {
            wanted = needed.max(held + self.read_bytes);
            let missing = wanted.saturating_sub(self.allowed_bytes());
            if missing > 0 && self.reservation.share() == Share::SmallFrames {
                self.reservation.try_add(missing);
            }
        } else if self.admitted.is_none() && needed <= self.allowed_bytes() {
            self.admit();
        } else if self.reservation.share() != Share::SmallFrames {
            // With an earlier frame's memory in hand, this one could come to wait for itself.
            self.shrink(0);
        }
        if held >= self.allowed_bytes() {
            self.queue_for(needed);
            ready!(self.poll_turn(cx));
        }
        Poll::Ready(wanted.min(self.allowed_bytes()) - held)
    }

    fn queue_for(&mut self, needed: usize) {
        let share = if needed <= MAX_SMALL_FRAME_BYTES {
            Share::SmallFrames
        } else if self.pauses >= MAX_PAUSES {
            Share::SlowFrames
        } else if needed <= MAX_MEDIUM_BYTES {
            Share::MediumFrames
        } else {
            Share::LargeFrames
        };
        if self.reservation.share() != Share::PausedFrames {
            self.reserve_only(self.bytes.len());
        }
        self.turn.begin(self.budget.reserve(share, needed));
    }

    fn poll_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(reservation) = ready!(self.turn.poll(cx)) {
            self.reservation = reservation;
            self.admit();
        }
        Poll::Ready(())
    }

    fn admit(&mut self) {
        self.admitted = Some(Admitted {
            at: Instant::now(),
            bytes_before: self.bytes.len(),
            late_checks: 0,
        });
        self.progress.reset();
    }

    fn reserve_only(&mut self, bytes: usize) {
        if bytes <= MAX_SMALL_FRAME_BYTES && self.reservation.share() != Share::SmallFrames {
            self.reservation = self.budget.nothing_of(Share::SmallFrames);
        }
        self.reservation.resize(bytes.saturating_sub(OWN_BYTES));
    }

    /// Whether spare memory has to go back to the budget at once.
    #[inline]
    pub(super) fn must_shrink(&self) -> bool {
        let is_of_past_frame = matches!(
            self.reservation.share(),
            Share::PausedFrames | Share::SlowFrames
        );
        self.can_shrink() && (is_of_past_frame || self.reservation.is_scarce())
    }

    fn can_shrink(&self) -> bool {
        self.admitted.is_none() && !self.turn.is_waiting()
    }

    /// Frees spare memory. The handler has copied `kept_bytes` of earlier frames, which still count.
    pub(super) fn shrink(&mut self, kept_bytes: usize) {
        if self.can_shrink() {
            self.bytes.shrink_to_fit();
            self.reserve_only(self.bytes.len() + kept_bytes);
        }
    }

    /// Whether reserved memory is held until the peer has sent the rest of a frame.
    #[inline]
    pub(super) fn waits_for_peer(&self) -> bool {
        self.reservation.bytes() > 0
            && !self.bytes.is_empty()
            && !self.turn.is_waiting()
            && self.needed_bytes() > self.bytes.len()
    }

    /// Counts one interval of waiting for the peer.
    pub(super) fn judge_pace(&mut self) -> Pace {
        let is_contested = self.reservation.is_contested();
        let share = self.reservation.share();
        let can_pause = matches!(share, Share::MediumFrames | Share::LargeFrames);
        if is_contested && can_pause && self.would_take_longer_than(TURN_TIME) {
            self.try_pause();
        }
        let keeps_turn = !matches!(
            self.reservation.share(),
            Share::SmallFrames | Share::PausedFrames
        );
        let is_late = is_contested && keeps_turn && self.would_take_longer_than(MAX_TURN_TIME);
        if self.progress.count_interval() >= STALL_TIME && self.reservation.is_contested() {
            return Pace::Stalled;
        }
        if let Some(admitted) = &mut self.admitted {
            admitted.late_checks = if is_late { admitted.late_checks + 1 } else { 0 };
            if admitted.late_checks >= MAX_LATE_CHECKS {
                return Pace::TooSlow;
            }
        }
        Pace::Tolerable
    }

    fn would_take_longer_than(&self, time: Duration) -> bool {
        self.admitted.as_ref().is_some_and(|admitted| {
            let waited = admitted.at.elapsed();
            let missing = self.needed_bytes() - admitted.bytes_before;
            let due = missing as f64 * waited.div_duration_f64(time);
            let arrived = self.bytes.len() - admitted.bytes_before;
            waited >= MIN_JUDGED_TIME && (arrived as f64) < due
        })
    }

    fn try_pause(&mut self) {
        let mut paused = self.budget.nothing_of(Share::PausedFrames);
        if paused.try_add(self.bytes.len() + PAUSED_HEADROOM_BYTES) {
            self.bytes.shrink_to_fit();
            self.reservation = paused;
            self.pauses += 1;
        }
    }
}
