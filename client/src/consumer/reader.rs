//! Reading one queue for as long as this member owns it without a break: pulling, delivering,
//! acting on the application's verdicts, committing, and renewing the lock.
//!
//! The reader's loop never waits for a broker. Requests and pauses run beside it as operations, and
//! each reports back with a [`Completed`].

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use retrorocket_message::UnixMillis;
use retrorocket_remoting::bodies::{MASTER_ID, QueueState};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{Instant, MissedTickBehavior, sleep};

use super::assignment::Assignment;
use super::delivery::{Delivery, Outcome, Verdict};
use super::options::Options;
use super::unacked::Unacked;
use crate::decode::Decoded;
use crate::error::{Error, ErrorKind};
use crate::remote_queue::{Batch, LockAnswer, SendBackTo};

/// How long the broker may keep a pull while there is nothing to read.
const PULL_HOLD: Duration = Duration::from_secs(15);
/// How often the offset is committed, the lock is checked and the state is published.
const TICK: Duration = Duration::from_secs(1);
/// A broker that crashes forgets its last commits, so even an unchanged offset is committed again.
const RECOMMIT_INTERVAL: Duration = Duration::from_secs(5);
const FAILED_PULL_PAUSE: Duration = Duration::from_secs(1);
/// A slave that lags answers at once, with nothing. This pause keeps that from being a busy loop.
const EMPTY_PULL_PAUSE: Duration = Duration::from_millis(50);
const REDELIVERY_PAUSE: Duration = Duration::from_secs(1);
/// How long a reader that stops waits for deliveries that the application still holds.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const RENEW_LOCK_AFTER: Duration = Duration::from_secs(20);
/// This is half of the time that the broker grants a lock for, as in Java's client.
const TRUST_LOCK_FOR: Duration = Duration::from_secs(30);
const MAX_OUTCOMES_AT_ONCE: usize = 256;

pub(super) struct Reader<'a> {
    assignment: &'a Assignment,
    options: &'a Options,
    outcome_sender: UnboundedSender<Outcome>,
    outcome_receiver: UnboundedReceiver<Outcome>,
    operations: FuturesUnordered<BoxFuture<'a, Completed>>,

    unacked: Unacked,
    /// Messages that wait to be delivered. Only an orderly consumer keeps any here for long.
    undelivered: VecDeque<Decoded>,
    /// How many messages are in the inbox, in the application's hands, or being sent back.
    in_flight: usize,
    /// How many messages wait for the pause before their redelivery to end.
    awaiting_redelivery: usize,

    next_offset: u64,
    preferred_broker_id: i64,
    /// A pull is running, or the pause after one is.
    is_pulling: bool,
    /// Where the broker said to go on, if it found `next_offset` outside the queue.
    corrected_offset: Option<u64>,

    committed_offset: u64,
    committed_at: Instant,
    is_committing: bool,

    /// The lock's age counts from the request, since the broker may have granted it at once.
    lock_requested_at: Instant,
    is_lock_lost: bool,
    /// Once this is set, nothing more is pulled or delivered.
    stopping_since: Option<Instant>,
    activity: Activity,
}

/// When things last happened, in Unix milliseconds. These times are only shown to admin tools.
struct Activity {
    pulled_millis: i64,
    committed_millis: i64,
    locked_millis: i64,
}

/// The end of an operation that ran beside the reader's loop.
enum Completed {
    Pull(Result<Batch, Error>),
    PauseAfterPull,
    SendBack {
        decoded: Decoded,
        result: Result<(), Error>,
    },
    PauseBeforeRedelivery(Decoded),
    Commit {
        offset: u64,
        result: Result<(), Error>,
    },
    LockRenewal {
        requested_at: Instant,
        result: Result<LockAnswer, Error>,
    },
}

/// How a reader ended.
pub(super) struct Exit {
    pub(super) last_commit: Result<(), Error>,
    /// Where the next reader must start, if this one's offset was outside the queue.
    pub(super) corrected_offset: Option<u64>,
}

impl<'a> Reader<'a> {
    /// `offset` must be the committed offset.
    pub(super) fn new(assignment: &'a Assignment, offset: u64, lock_requested_at: Instant) -> Self {
        let (outcome_sender, outcome_receiver) = mpsc::unbounded_channel();
        Self {
            assignment,
            options: &assignment.shared.options,
            outcome_sender,
            outcome_receiver,
            operations: FuturesUnordered::new(),
            unacked: Unacked::default(),
            undelivered: VecDeque::new(),
            in_flight: 0,
            awaiting_redelivery: 0,
            next_offset: offset,
            preferred_broker_id: MASTER_ID,
            is_pulling: false,
            corrected_offset: None,
            committed_offset: offset,
            committed_at: Instant::now(),
            is_committing: false,
            lock_requested_at,
            is_lock_lost: false,
            stopping_since: None,
            activity: Activity {
                pulled_millis: 0,
                committed_millis: UnixMillis::now().get(),
                locked_millis: UnixMillis::now().get(),
            },
        }
    }

    pub(super) async fn run(mut self) -> Exit {
        let mut released = pin!(self.assignment.release.cancelled());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut outcomes = Vec::new();
        while !self.has_stopped() {
            if !self.is_stopping() {
                self.deliver();
                self.pull_if_allowed();
            }
            tokio::select! {
                _ = self.outcome_receiver.recv_many(&mut outcomes, MAX_OUTCOMES_AT_ONCE) => {
                    for outcome in outcomes.drain(..) {
                        self.on_outcome(outcome);
                    }
                }
                Some(completed) = self.operations.next() => self.on_completed(completed),
                _ = ticks.tick() => self.on_tick(),
                () = &mut released, if !self.is_stopping() => self.begin_stop(),
            }
        }
        self.operations.clear();

        let last_commit = self.commit_last().await;
        Exit {
            last_commit,
            corrected_offset: self.corrected_offset,
        }
    }

    fn start_operation(&mut self, operation: impl Future<Output = Completed> + Send + 'a) {
        self.operations.push(Box::pin(operation));
    }

    fn start_pause(&mut self, pause: Duration, completed: Completed) {
        self.start_operation(async move {
            sleep(pause).await;
            completed
        });
    }

    fn on_completed(&mut self, completed: Completed) {
        match completed {
            Completed::Pull(result) => self.on_pulled(result),
            Completed::PauseAfterPull => self.is_pulling = false,
            Completed::SendBack { decoded, result } => self.on_sent_back(decoded, result),
            Completed::PauseBeforeRedelivery(decoded) => {
                self.awaiting_redelivery -= 1;
                self.undelivered.push_front(decoded);
            }
            Completed::Commit { offset, result } => self.on_committed(offset, result),
            Completed::LockRenewal {
                requested_at,
                result,
            } => self.on_lock_renewal(requested_at, result),
        }
    }

    fn on_tick(&mut self) {
        if self.holds_lock() {
            self.check_lock_age();
        }
        self.commit_if_due();
        self.publish_state();
    }

    // Pulling

    fn pull_if_allowed(&mut self) {
        let is_full = self.unacked.count() >= self.options.max_unacked_messages
            || self.unacked.total_bytes() >= self.options.max_unacked_bytes;
        if self.is_pulling || is_full {
            return;
        }
        self.is_pulling = true;
        self.activity.pulled_millis = UnixMillis::now().get();
        let Assignment {
            remote, selector, ..
        } = self.assignment;
        let broker_id = self.preferred_broker_id;
        let offset = self.next_offset;
        self.start_operation(async move {
            Completed::Pull(remote.pull(broker_id, offset, selector, PULL_HOLD).await)
        });
    }

    fn on_pulled(&mut self, result: Result<Batch, Error>) {
        if self.is_stopping() {
            return;
        }
        match result {
            Ok(batch) if batch.is_out_of_range => {
                self.corrected_offset = Some(batch.next_offset);
                self.begin_stop();
            }
            Ok(batch) => self.accept_batch(batch),
            Err(error) => {
                self.assignment.shared.report(error);
                self.start_pause(FAILED_PULL_PAUSE, Completed::PauseAfterPull);
            }
        }
    }

    fn accept_batch(&mut self, batch: Batch) {
        if batch.next_offset == self.next_offset {
            self.start_pause(EMPTY_PULL_PAUSE, Completed::PauseAfterPull);
        } else {
            self.is_pulling = false;
        }
        self.next_offset = batch.next_offset;
        self.preferred_broker_id = batch.suggested_broker_id;
        for decoded in batch.messages {
            self.unacked.insert(&decoded.message);
            self.undelivered.push_back(decoded);
        }
    }

    // Delivering

    /// Puts as many messages into the inbox as the lock and the order allow.
    fn deliver(&mut self) {
        if self.options.needs_lock() && self.lock_requested_at.elapsed() >= TRUST_LOCK_FOR {
            return;
        }
        let mut deliveries = Vec::new();
        while self.order_allows_delivery()
            && let Some(decoded) = self.undelivered.pop_front()
        {
            self.in_flight += 1;
            if let Some(error) = &decoded.corruption {
                // As a dead letter, a corrupt message is neither lost nor blocks the queue.
                self.assignment.shared.report(error.clone());
                self.send_back(decoded, SendBackTo::DeadLetterTopic);
            } else {
                deliveries.push(Delivery::new(decoded.message, &self.outcome_sender));
            }
        }
        if !deliveries.is_empty() {
            self.assignment.shared.inbox.push_all(deliveries);
        }
    }

    fn order_allows_delivery(&self) -> bool {
        !self.options.is_orderly || (self.in_flight == 0 && self.awaiting_redelivery == 0)
    }

    /// A message that is sent back stays in flight until the broker has answered.
    fn on_outcome(&mut self, Outcome { message, verdict }: Outcome) {
        match verdict {
            Verdict::Ack => {
                self.in_flight -= 1;
                self.unacked.remove(&message);
            }
            Verdict::Retry { delay_level } if self.options.retries_through_broker() => {
                self.send_back(
                    Decoded::intact(message),
                    SendBackTo::RetryTopic { delay_level },
                );
            }
            Verdict::Retry { .. } | Verdict::Dropped => {
                self.in_flight -= 1;
                self.redeliver_later(Decoded::intact(message));
            }
            Verdict::DeadLetter => {
                self.send_back(Decoded::intact(message), SendBackTo::DeadLetterTopic);
            }
            Verdict::Withdrawn => self.in_flight -= 1,
        }
    }

    fn send_back(&mut self, decoded: Decoded, destination: SendBackTo) {
        let remote = &self.assignment.remote;
        self.start_operation(async move {
            let result = remote.send_back(&decoded.message, destination).await;
            Completed::SendBack { decoded, result }
        });
    }

    fn on_sent_back(&mut self, decoded: Decoded, result: Result<(), Error>) {
        self.in_flight -= 1;
        match result {
            Ok(()) => self.unacked.remove(&decoded.message),
            Err(error) => {
                self.assignment.shared.report(error);
                self.redeliver_later(decoded);
            }
        }
    }

    fn redeliver_later(&mut self, decoded: Decoded) {
        self.awaiting_redelivery += 1;
        self.start_pause(REDELIVERY_PAUSE, Completed::PauseBeforeRedelivery(decoded));
    }

    // Committing

    /// Every message below this offset has been acknowledged or sent back.
    fn committable_offset(&self) -> u64 {
        self.unacked.lowest_offset().unwrap_or(self.next_offset)
    }

    /// A queue that is only being handed on may have a new owner already, whom a repeated commit
    /// would set back.
    async fn commit_last(&mut self) -> Result<(), Error> {
        let offset = self.committable_offset();
        let has_advanced = offset != self.committed_offset;
        if self.is_lock_lost && has_advanced {
            let cause = "a queue's lock was lost before its offset was committed";
            return Err(Error::new(ErrorKind::Timeout, cause));
        }
        let must_repeat = self.assignment.consumer_stop.is_cancelled() && !self.is_lock_lost;
        if has_advanced || must_repeat {
            self.assignment.commit(offset).await?;
        }
        Ok(())
    }

    /// Nothing is committed after the lock is lost, since the queue may have a new owner.
    fn commit_if_due(&mut self) {
        let offset = self.committable_offset();
        let must_repeat = self.committed_at.elapsed() >= RECOMMIT_INTERVAL && !self.is_stopping();
        if self.is_committing
            || self.is_lock_lost
            || (offset == self.committed_offset && !must_repeat)
        {
            return;
        }
        self.committed_at = Instant::now();
        self.is_committing = true;
        self.activity.committed_millis = UnixMillis::now().get();
        let assignment = self.assignment;
        self.start_operation(async move {
            let result = assignment.commit(offset).await;
            Completed::Commit { offset, result }
        });
    }

    fn on_committed(&mut self, offset: u64, result: Result<(), Error>) {
        self.is_committing = false;
        match result {
            Ok(()) => self.committed_offset = offset,
            Err(error) => self.assignment.shared.report(error),
        }
    }

    // Keeping the lock

    fn holds_lock(&self) -> bool {
        self.options.needs_lock() && !self.is_lock_lost
    }

    fn check_lock_age(&mut self) {
        let age = self.lock_requested_at.elapsed();
        if age >= TRUST_LOCK_FOR {
            self.lose_lock();
        } else if age >= RENEW_LOCK_AFTER {
            let remote = &self.assignment.remote;
            let requested_at = Instant::now();
            self.start_operation(async move {
                let result = remote.lock().await;
                Completed::LockRenewal {
                    requested_at,
                    result,
                }
            });
        }
    }

    fn on_lock_renewal(&mut self, requested_at: Instant, result: Result<LockAnswer, Error>) {
        match result {
            Ok(LockAnswer::Granted) => {
                // Each tick sends a renewal until one succeeds, so answers can come out of order.
                self.lock_requested_at = self.lock_requested_at.max(requested_at);
                self.activity.locked_millis = UnixMillis::now().get();
            }
            Ok(LockAnswer::Denied) => self.lose_lock(),
            Err(error) => self.assignment.shared.report(error),
        }
    }

    fn lose_lock(&mut self) {
        self.is_lock_lost = true;
        self.begin_stop();
    }

    // Stopping

    fn begin_stop(&mut self) {
        self.stopping_since.get_or_insert_with(Instant::now);
        self.assignment.shared.inbox.withdraw(&self.outcome_sender);
    }

    fn is_stopping(&self) -> bool {
        self.stopping_since.is_some()
    }

    fn has_stopped(&self) -> bool {
        let Some(stopping_since) = self.stopping_since else {
            return false;
        };
        if self.in_flight == 0 && !self.is_committing {
            return true;
        }
        // An orderly queue is not handed to another member while one of its messages is still being
        // handled, however long that takes, unless the whole consumer stops.
        let may_time_out = !self.options.is_orderly || self.assignment.consumer_stop.is_cancelled();
        may_time_out && stopping_since.elapsed() >= STOP_TIMEOUT
    }

    /// Updates what admin tools are shown of this queue.
    pub(super) fn publish_state(&self) {
        let state = QueueState {
            commit_offset: self.committable_offset() as i64,
            cached_msg_count: self.unacked.count() as i32,
            cached_msg_min_offset: self.unacked.lowest_offset().unwrap_or(0) as i64,
            cached_msg_max_offset: self.unacked.highest_offset().unwrap_or(0) as i64,
            locked: self.holds_lock(),
            dropped: self.is_stopping(),
            last_pull_timestamp: self.activity.pulled_millis,
            last_consume_timestamp: self.activity.committed_millis,
            last_lock_timestamp: self.activity.locked_millis,
            ..QueueState::default()
        };
        let queue = self.assignment.remote.queue.clone();
        self.assignment
            .shared
            .queue_states
            .lock()
            .insert(queue, state);
    }
}
