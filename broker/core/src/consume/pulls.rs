//! One connection's pulls. A pull is answered at once, held until there is a message, or read on
//! another thread. None holds up the connection's other requests.
//!
//! A ticket is whatever the caller needs in order to answer a pull later.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Instant;

use event_listener::EventListener;
use futures_util::future::BoxFuture;
use retrorocket_service::budget::{Reservation, Turn};
use retrorocket_service::resources::memory_bytes;
use retrorocket_store::{ReadError, ReadMode};
use tokio::task::JoinSet;

use super::held::HeldPulls;
use super::pull::{AcceptError, Pull, PullError, PullReply, PullRequest, Selector};
use super::reader::{Allowance, Attempt, Reader};
use crate::link::ConnectionId;
use crate::role::Role;
use crate::settings::BrokerSettings;

const MAX_HELD_PER_CONNECTION: usize = 32_768;
const MAX_HELD_IN_ALL: usize = 500_000;
/// About what a held pull takes beside its expression. All of them may take an eighth of the memory.
const HELD_PULL_BYTES: usize = 512;
/// This many of a connection's cold pulls are read at a time.
const MAX_COLD_READS: usize = 4;
/// With this many pulls waiting for their turn, the connection should take no more requests.
const MAX_QUEUED: usize = 256;

/// Takes the outcomes of pulls. Each ticket is given back once.
pub trait PullReplies<Ticket> {
    /// While this is false, no pull that has waited is begun.
    fn has_room(&self) -> bool;

    /// Returns how many bytes of records may be served now, which is `bytes` if those can be spared.
    fn make_room(&mut self, bytes: usize) -> usize;

    /// Waits in turn for the memory of a reply.
    fn reserve(&self, bytes: usize) -> BoxFuture<'static, Reservation>;

    /// The next reply is served from this memory.
    fn keep(&mut self, reservation: Reservation);

    /// Lends the buffer to whose end the next reply's records are added, which saves a copy. The
    /// next call is [`served`](Self::served) or [`drop_records`](Self::drop_records).
    fn begin_records(&mut self) -> &mut Vec<u8>;
    fn drop_records(&mut self);
    fn served(&mut self, ticket: Ticket, reply: &PullReply);
    fn failed(&mut self, ticket: Ticket, error: PullError);
}

struct Pending<Ticket> {
    ticket: Ticket,
    pull: Pull,
}

/// A pull that waits for the memory of its reply, and if it is cold also for a thread.
struct Queued<Ticket> {
    pending: Pending<Ticket>,
    bytes: usize,
    mode: ReadMode,
}

/// What a read on another thread came to.
struct ColdRead<Ticket> {
    pending: Pending<Ticket>,
    result: Result<Attempt, PullError>,
    records: Vec<u8>,
    reservation: Reservation,
}

pub struct Pulls<Ticket> {
    reader: Arc<Reader>,
    connection: ConnectionId,
    held: HeldPulls<Pending<Ticket>>,
    held_bytes: usize,
    queued: VecDeque<Queued<Ticket>>,
    /// The wait of the first queued pull.
    turn: Turn<Reservation>,
    cold_reads: JoinSet<ColdRead<Ticket>>,
    is_dismissed: bool,
}

impl<Ticket: Send + 'static> Pulls<Ticket> {
    pub fn new(reader: Arc<Reader>, connection: ConnectionId) -> Self {
        Self {
            reader,
            connection,
            held: HeldPulls::new(),
            held_bytes: 0,
            queued: VecDeque::new(),
            turn: Turn::default(),
            cold_reads: JoinSet::new(),
            is_dismissed: false,
        }
    }

    /// Unless this returns an error, the outcome goes to the replies, now or in a later
    /// [`poll`](Self::poll).
    #[inline]
    pub fn accept(
        &mut self,
        role: &Role,
        settings: &BrokerSettings,
        request: &PullRequest<'_>,
        ticket: Ticket,
        replies: &mut impl PullReplies<Ticket>,
    ) -> Result<(), AcceptError> {
        if self.is_dismissed {
            return Err(PullError::Dismissed.into());
        }
        let now = self.reader.now();
        let pull = self
            .reader
            .accept(role, settings, self.connection, request, now)?;
        let room = replies.make_room(pull.max_bytes.min(settings.pull_bytes as usize));
        self.attempt(role, settings, Pending { ticket, pull }, room, now, replies);
        Ok(())
    }

    fn attempt(
        &mut self,
        role: &Role,
        settings: &BrokerSettings,
        pending: Pending<Ticket>,
        room: usize,
        now: Instant,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        let pull = &pending.pull;
        let allowance = Allowance {
            mode: ReadMode::Cached,
            bytes: room,
        };
        let records = replies.begin_records();
        let attempt = self
            .reader
            .attempt(role, settings, pull, allowance, now, records);
        if !matches!(attempt, Ok(Attempt::Done(_))) {
            replies.drop_records();
        }
        match attempt {
            Ok(Attempt::Done(reply)) => replies.served(pending.ticket, &reply),
            Ok(Attempt::AwaitMessage(queue_end)) => {
                let listener = pull.queue.listen(queue_end);
                self.reader.parked_pulls.note(role, settings, pull, now);
                self.hold(pending, listener, replies);
            }
            Ok(Attempt::AwaitVisible(visible_end)) => {
                let log = self.reader.store.log();
                let listener = log.on_visible().listen();
                let is_unchanged = log.visible_end() == visible_end;
                self.reader.parked_pulls.note(role, settings, pull, now);
                self.hold(pending, is_unchanged.then_some(listener), replies);
            }
            Ok(Attempt::NeedsRoom(bytes)) if replies.make_room(bytes) >= bytes => {
                self.attempt(role, settings, pending, bytes, now, replies);
            }
            Ok(Attempt::NeedsRoom(bytes)) => self.enqueue(pending, bytes, ReadMode::Cached),
            Ok(Attempt::WouldBlock) => {
                self.enqueue(
                    pending,
                    settings.old_pull_bytes as usize,
                    ReadMode::Blocking,
                );
            }
            Err(error) => replies.failed(pending.ticket, error),
        }
    }

    /// Attempts a pull that has waited. Without `reserved` bytes, it takes the room that there is.
    fn attempt_again(
        &mut self,
        settings: &BrokerSettings,
        mut pending: Pending<Ticket>,
        reserved: Option<usize>,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        if let Err(error) = self.reader.recheck(settings, &mut pending.pull) {
            return replies.failed(pending.ticket, error);
        }
        let room = reserved.unwrap_or_else(|| replies.make_room(settings.pull_bytes as usize));
        let role = self.reader.role.get();
        self.attempt(&role, settings, pending, room, self.reader.now(), replies);
    }

    fn enqueue(&mut self, pending: Pending<Ticket>, bytes: usize, mode: ReadMode) {
        self.queued.push_back(Queued {
            pending,
            bytes,
            mode,
        });
    }

    fn hold(
        &mut self,
        pending: Pending<Ticket>,
        listener: Option<EventListener>,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        let total = MAX_HELD_IN_ALL.min((memory_bytes() / 8) as usize / HELD_PULL_BYTES);
        if self.held.len() >= MAX_HELD_PER_CONNECTION
            || self.reader.held_bytes.load(Relaxed) >= total * HELD_PULL_BYTES
        {
            let error = PullError::TooManyHeld {
                per_connection: MAX_HELD_PER_CONNECTION,
                total,
            };
            return replies.failed(pending.ticket, error);
        }
        let bytes = held_bytes_of(&pending.pull);
        self.held_bytes += bytes;
        self.reader.held_bytes.fetch_add(bytes, Relaxed);
        self.reader.held_count.fetch_add(1, Relaxed);
        let deadline = pending.pull.deadline;
        self.held.hold(pending, deadline, listener);
    }

    /// Serves the pulls whose wait is over, and has the task woken when that of another may be.
    #[inline]
    pub fn poll(
        &mut self,
        settings: &Arc<BrokerSettings>,
        cx: &mut Context<'_>,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        // Finished reads go first, or the held pulls would always find the queue full.
        self.poll_queued(settings, cx, replies);
        loop {
            self.poll_held(settings, cx, replies);
            let held_before = self.held.len();
            self.poll_queued(settings, cx, replies);
            // A queued pull may be held again, and then needs its deadline watched.
            if self.held.len() == held_before {
                return;
            }
        }
    }

    #[inline]
    fn poll_held(
        &mut self,
        settings: &BrokerSettings,
        cx: &mut Context<'_>,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        while self.held.len() > 0 && replies.has_room() && !self.is_saturated() {
            let Some(pending) = self
                .held
                .take_ready(&self.reader.role, self.reader.now(), cx)
            else {
                break;
            };
            self.uncount_held(&pending.pull);
            self.attempt_again(settings, pending, None, replies);
        }
    }

    #[inline]
    fn uncount_held(&mut self, pull: &Pull) {
        let bytes = held_bytes_of(pull);
        self.held_bytes -= bytes;
        self.reader.held_bytes.fetch_sub(bytes, Relaxed);
        self.reader.held_count.fetch_sub(1, Relaxed);
    }

    /// Fails the held pulls and all later ones, since the connection is about to close.
    pub fn dismiss(&mut self, replies: &mut impl PullReplies<Ticket>) {
        self.is_dismissed = true;
        while replies.has_room()
            && let Some(pending) = self.held.take_first()
        {
            self.uncount_held(&pending.pull);
            replies.failed(pending.ticket, PullError::Dismissed);
        }
    }

    /// A pull that has its memory is served even if the replies have no room, since only the
    /// connection can tell that its peer sits on that memory.
    #[inline]
    fn poll_queued(
        &mut self,
        settings: &Arc<BrokerSettings>,
        cx: &mut Context<'_>,
        replies: &mut impl PullReplies<Ticket>,
    ) {
        loop {
            while !self.cold_reads.is_empty()
                && let Poll::Ready(Some(joined)) = self.cold_reads.poll_join_next(cx)
            {
                // A read that has panicked ends its connection, as it would have on this task.
                self.finish_cold_read(joined.expect("a read does not panic"), replies);
            }
            if let Some(first) = self.queued.front()
                && !self.turn.is_waiting()
                && replies.has_room()
                && self.cold_reads.len() < MAX_COLD_READS
            {
                self.turn.begin(replies.reserve(first.bytes));
            }
            let Poll::Ready(Some(reservation)) = self.turn.poll(cx) else {
                return;
            };
            let first = self
                .queued
                .pop_front()
                .expect("the turn was a queued pull's");
            if first.mode == ReadMode::Blocking {
                self.start_cold_read(settings.clone(), first.pending, reservation);
            } else {
                replies.keep(reservation);
                self.attempt_again(settings, first.pending, Some(first.bytes), replies);
            }
        }
    }

    fn start_cold_read(
        &mut self,
        settings: Arc<BrokerSettings>,
        mut pending: Pending<Ticket>,
        reservation: Reservation,
    ) {
        let threads = self
            .reader
            .disk_readers
            .threads_for(&pending.pull.selector)
            .clone();
        let reader = self.reader.clone();
        let running = reader.disk_readers.begin_read();
        let read = move || {
            let mut records = Vec::new();
            let result = read_cold(
                &reader,
                &settings,
                &mut pending.pull,
                reservation.bytes(),
                &mut records,
            );
            // The store must be free by the time that a stop goes on.
            drop(reader);
            drop(running);
            ColdRead {
                pending,
                result,
                records,
                reservation,
            }
        };
        self.cold_reads.spawn_blocking_on(read, &threads);
    }

    fn finish_cold_read(&mut self, read: ColdRead<Ticket>, replies: &mut impl PullReplies<Ticket>) {
        match read.result {
            Ok(Attempt::Done(reply)) => {
                replies.keep(read.reservation);
                replies.begin_records().extend_from_slice(&read.records);
                replies.served(read.pending.ticket, &reply);
            }
            Ok(Attempt::NeedsRoom(bytes)) => self.enqueue(read.pending, bytes, ReadMode::Blocking),
            Ok(_) => replies.failed(read.pending.ticket, ReadError::WouldBlock.into()),
            Err(error) => replies.failed(read.pending.ticket, error),
        }
    }

    #[inline]
    pub fn is_saturated(&self) -> bool {
        self.queued.len() >= MAX_QUEUED
    }

    /// Frees spare memory.
    pub fn shrink(&mut self) {
        self.queued.shrink_to_fit();
    }
}

impl<Ticket> Drop for Pulls<Ticket> {
    fn drop(&mut self) {
        self.reader.held_count.fetch_sub(self.held.len(), Relaxed);
        self.reader.held_bytes.fetch_sub(self.held_bytes, Relaxed);
    }
}

fn held_bytes_of(pull: &Pull) -> usize {
    match &pull.selector {
        Selector::Own(expression) => HELD_PULL_BYTES + expression.bytes(),
        Selector::Subscription { .. } | Selector::Class => HELD_PULL_BYTES,
    }
}

fn read_cold(
    reader: &Reader,
    settings: &BrokerSettings,
    pull: &mut Pull,
    room: usize,
    records: &mut Vec<u8>,
) -> Result<Attempt, PullError> {
    reader.recheck(settings, pull)?;
    // A thread never waits for a message.
    pull.deadline = reader.now();
    let is_unpaced = matches!(pull.selector, Selector::Class) || !settings.paces_cold_reads();
    let mut attempt = Ok(Attempt::WouldBlock);
    let mut read = || {
        attempt = reader.attempt(
            &reader.role.get(),
            settings,
            pull,
            Allowance {
                mode: ReadMode::Blocking,
                bytes: room,
            },
            reader.now(),
            records,
        );
        records.len()
    };
    if is_unpaced {
        read();
    } else {
        reader.disk_readers.run_paced(
            reader.store.log().end(),
            settings.cold_read_cpu_percent.0,
            read,
            |bytes| *bytes,
        );
    }
    attempt
}

#[cfg(test)]
pub(super) mod tests;
