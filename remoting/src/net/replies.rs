//! One connection's frames on their way to the peer.

use std::io;
use std::ops::{Deref, DerefMut};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use retrorocket_service::budget::{Budget, Reservation, Share};
use tokio::io::AsyncWrite;

use super::progress::Progress;
use super::socket::Socket;

/// A connection needs no reservation for this much.
const OWN_BYTES: usize = 8 << 10;
/// Once this much is unwritten, no more requests are handled.
const WRITE_BYTES: usize = 256 << 10;
/// Memory in use is counted in steps of this size, so that a steady load seldom changes the count.
const STEP_BYTES: usize = 8 << 10;
/// This is shorter than a frame's, since a reply that is built cannot give its turn back.
const STALL_TIME: Duration = Duration::from_secs(1);

/// A short reply is simply appended. For one that may be long, room is made or reserved first.
pub struct Replies {
    bytes: Vec<u8>,
    /// This many of the bytes have reached the socket.
    written: usize,
    /// The most that the buffer has held since it was last freed.
    peak_bytes: usize,
    budget: Budget,
    /// There is one for each share in use. The first is that of small replies.
    reservations: Vec<Reservation>,
    progress: Progress,
}

impl Replies {
    pub(super) fn new(budget: Budget) -> Self {
        Self {
            bytes: Vec::new(),
            written: 0,
            peak_bytes: 0,
            reservations: vec![budget.nothing_of(Share::SmallReplies)],
            budget,
            progress: Progress::default(),
        }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    #[inline]
    pub(super) fn reserved_bytes(&self) -> usize {
        self.reservations.iter().map(Reservation::bytes).sum()
    }

    #[inline]
    fn room(&self) -> usize {
        (OWN_BYTES + self.reserved_bytes()).saturating_sub(self.bytes.len())
    }

    /// False while the peer has a backlog to read. Nothing new should be begun then.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.bytes.len() < OWN_BYTES || (self.bytes.len() < WRITE_BYTES && self.room() > 0)
    }

    /// Like [`has_room`](Self::has_room), but takes more from the budget if that helps.
    #[inline]
    pub(super) fn find_room(&mut self) -> bool {
        self.has_room()
            || (self.bytes.len() < WRITE_BYTES
                && self.make_room(WRITE_BYTES - self.bytes.len()) > 0)
    }

    /// Makes room for `wanted` bytes if the budget can spare that now. Returns the room that there
    /// is, which may be less or more.
    #[inline]
    pub fn make_room(&mut self, wanted: usize) -> usize {
        let missing = wanted.saturating_sub(self.room());
        if missing > 0
            && !self
                .reservation_of(Share::for_reply(wanted))
                .try_add(missing)
        {
            let missing = wanted.min(WRITE_BYTES).saturating_sub(self.room());
            self.reservations[0].try_add(missing);
        }
        self.room()
    }

    /// Waits in turn for the memory of one reply, which is then to be [kept](Self::keep).
    pub fn reserve(&self, bytes: usize) -> BoxFuture<'static, Reservation> {
        self.budget.reserve_reply(bytes)
    }

    /// Counts the next bytes that are appended under this reservation.
    pub fn keep(&mut self, reservation: Reservation) {
        self.reservation_of(reservation.share()).merge(reservation);
    }

    fn reservation_of(&mut self, share: Share) -> &mut Reservation {
        let known = self
            .reservations
            .iter()
            .position(|reservation| reservation.share() == share);
        let index = known.unwrap_or_else(|| {
            self.reservations.push(self.budget.nothing_of(share));
            self.reservations.len() - 1
        });
        &mut self.reservations[index]
    }

    /// Writes what the socket takes, and returns whether it took anything.
    pub(super) fn write(&mut self, stream: &mut Socket, cx: &mut Context<'_>) -> io::Result<bool> {
        self.peak_bytes = self.peak_bytes.max(self.bytes.len());
        let written_before = self.written;
        while self.written < self.bytes.len() {
            let unwritten = &self.bytes[self.written..];
            let Poll::Ready(count) = Pin::new(&mut *stream).poll_write(cx, unwritten)? else {
                return Ok(self.written > written_before);
            };
            self.written += count;
            self.progress.add(count);
        }
        let has_written = self.written > written_before;
        self.bytes.clear();
        self.written = 0;
        self.progress.reset();
        Ok(has_written)
    }

    /// Whether spare memory has to go back to the budget at once.
    #[inline]
    pub(super) fn must_shrink(&self) -> bool {
        let is_for_one_reply = |reservation: &Reservation| {
            reservation.bytes() > 0
                && matches!(reservation.share(), Share::Listings | Share::Replication)
        };
        self.bytes.is_empty()
            && self
                .reservations
                .iter()
                .any(|reservation| reservation.is_scarce() || is_for_one_reply(reservation))
    }

    /// Frees the buffer if it is empty.
    pub(super) fn shrink(&mut self) {
        if self.bytes.is_empty() {
            self.bytes = Vec::new();
            self.peak_bytes = 0;
        }
    }

    /// Makes the reservations match the buffer and the `queued_bytes` that wait to enter it.
    #[inline]
    pub(super) fn account(&mut self, queued_bytes: usize) {
        let used = (self.peak_bytes + queued_bytes).next_multiple_of(STEP_BYTES);
        let mut unassigned = used.saturating_sub(OWN_BYTES);
        for reservation in &mut self.reservations[1..] {
            reservation.resize(reservation.bytes().min(unassigned));
            unassigned -= reservation.bytes();
        }
        self.reservations[0].resize(unassigned);
    }

    pub(super) fn is_contested(&self) -> bool {
        self.reservations.iter().any(Reservation::is_contested)
    }

    /// Counts one interval of waiting for the peer to read, and returns whether that has stalled.
    pub(super) fn has_stalled(&mut self) -> bool {
        self.progress.count_interval() >= STALL_TIME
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
