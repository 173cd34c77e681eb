//! One queue's task: pull, deliver, hear verdicts, commit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use retrorocket_message::now_millis;
use retrorocket_remoting::bodies::{MASTER_ID, QueueState};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::delivery::{Settlements, Verdict};
use super::offset_file::OffsetFile;
use super::{Delivery, Event, Shared};
use crate::received::Decoded;
use crate::remote_queue::{Pull, QueueCalls};
use crate::{Error, Position, Received};

const HOLD: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_secs(1);
/// After a failure, and before a message is delivered again.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a release waits for deliveries that the application still holds.
const RELEASE_WAIT: Duration = Duration::from_secs(10);
const RENEW_LOCK_AFTER: Duration = Duration::from_secs(20);
/// Half of what the broker grants, as in Java.
const TRUST_LOCK_FOR: Duration = Duration::from_secs(30);

pub(super) struct Worker {
    pub(super) shared: Arc<Shared>,
    pub(super) calls: QueueCalls,
    pub(super) file: Option<Arc<OffsetFile>>,
    pub(super) expression: String,
    pub(super) start: Position,
    pub(super) release: CancellationToken,
    pub(super) consumer_stop: CancellationToken,
}

/// The end of something that ran beside the worker's loop.
enum Chore {
    Pulled(Result<Pull, Error>),
    /// The pause after a fruitless pull is over.
    Rested,
    SentBack(Decoded, Result<(), Error>),
    Due(Decoded),
    Committed(u64, Result<(), Error>),
    Locked(Instant, Result<bool, Error>),
}

impl Worker {
    fn needs_lock(&self) -> bool {
        self.shared.options.is_orderly && self.file.is_none()
    }

    async fn commit(&self, offset: u64) -> Result<(), Error> {
        match &self.file {
            Some(file) => file.clone().commit(&self.calls.queue, offset).await,
            None => self.calls.commit(offset).await,
        }
    }

    /// Takes the lock if one is needed, and finds and commits the starting offset. None if the queue is another's.
    async fn place(&self, forced: Option<u64>) -> Result<Option<u64>, Error> {
        if self.needs_lock() && !self.calls.lock().await? {
            return Ok(None);
        }
        let stored = match &self.file {
            Some(file) => file.get(&self.calls.queue),
            None => self.calls.committed().await?,
        };
        let offset = self
            .calls
            .locate(forced.or(stored).map_or(self.start, Position::Offset))
            .await?;
        if stored != Some(offset) {
            self.commit(offset).await?;
        }
        Ok(Some(offset))
    }

    /// `forced` overrides the stored offset.
    pub(super) async fn run(
        self,
        mut forced: Option<u64>,
        on_placed: oneshot::Sender<()>,
    ) -> Result<(), Error> {
        let (mut on_placed, mut result) = (Some(on_placed), Ok(()));
        while !self.release.is_cancelled() {
            let locked_at = Instant::now();
            let placed = self
                .place(forced)
                .await
                .inspect_err(|error| self.shared.report(error.clone()));
            let Ok(Some(offset)) = placed else {
                on_placed.take();
                self.release.run_until_cancelled(sleep(PAUSE)).await;
                continue;
            };
            let queue = self.shared.options.client.plain_queue(&self.calls.queue);
            let (settlements, verdicts) = mpsc::unbounded_channel();
            let mut reading = Reading::new(&self, settlements, offset, locked_at);
            reading.publish();
            on_placed.take();
            _ = self.shared.events.send(Event::Assigned(queue.clone()));
            (result, forced) = (reading.run(verdicts).await, reading.moved_to);
            self.shared.states.lock().remove(&self.calls.queue);
            _ = self.shared.events.send(Event::Released(queue));
        }
        if self.needs_lock() {
            _ = self.calls.unlock().await;
        }
        self.shared.rebalance.notify_one();
        result
    }
}

/// One unbroken stretch of owning the queue.
struct Reading<'a> {
    worker: &'a Worker,
    settlements: Settlements,
    chores: FuturesUnordered<BoxFuture<'a, Chore>>,
    /// The offset and weight of each message that is not done with.
    unfinished: BTreeMap<u64, usize>,
    unfinished_bytes: usize,
    /// Pulled, and not yet delivered. Only an orderly consumer keeps any here for long.
    ready: VecDeque<Decoded>,
    /// In the inbox, in the application's hands, or on their way back to the broker.
    outstanding: usize,
    /// Waiting to be delivered again.
    paused: usize,
    next: u64,
    committed: u64,
    broker_id: i64,
    is_pulling: bool,
    is_committing: bool,
    locked_at: Instant,
    is_lock_lost: bool,
    moved_to: Option<u64>,
    /// Once set, nothing more is pulled or delivered.
    ending_since: Option<Instant>,
    state: QueueState,
}

impl<'a> Reading<'a> {
    fn new(worker: &'a Worker, settlements: Settlements, offset: u64, locked_at: Instant) -> Self {
        Self {
            worker,
            settlements,
            chores: FuturesUnordered::new(),
            unfinished: BTreeMap::new(),
            unfinished_bytes: 0,
            ready: VecDeque::new(),
            outstanding: 0,
            paused: 0,
            next: offset,
            committed: offset,
            broker_id: MASTER_ID,
            is_pulling: false,
            is_committing: false,
            locked_at,
            is_lock_lost: false,
            moved_to: None,
            ending_since: None,
            state: QueueState {
                last_lock_timestamp: now_millis(),
                last_consume_timestamp: now_millis(),
                ..QueueState::default()
            },
        }
    }

    /// Everything below this is done with.
    fn safe_offset(&self) -> u64 {
        self.unfinished
            .first_key_value()
            .map_or(self.next, |(offset, _)| *offset)
    }

    async fn run(
        &mut self,
        mut verdicts: mpsc::UnboundedReceiver<(Received, Verdict)>,
    ) -> Result<(), Error> {
        let (worker, mut heard) = (self.worker, Vec::new());
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut released = std::pin::pin!(worker.release.cancelled());
        while !self.is_over() {
            self.advance();
            tokio::select! {
                _ = verdicts.recv_many(&mut heard, 256) => heard.drain(..).for_each(|(message, verdict)| self.hear(message, verdict)),
                Some(chore) = self.chores.next() => self.finish(chore),
                _ = ticks.tick() => self.tick(),
                () = &mut released, if self.ending_since.is_none() => self.end(),
            }
        }
        self.chores.clear();
        // After a lost lock the queue's offset is its new owner's business.
        if self.is_lock_lost || self.safe_offset() == self.committed {
            Ok(())
        } else {
            worker.commit(self.safe_offset()).await
        }
    }

    /// An orderly queue is not handed to another member while one of its messages is still being handled.
    fn is_over(&self) -> bool {
        let may_abandon =
            !self.worker.shared.options.is_orderly || self.worker.consumer_stop.is_cancelled();
        self.ending_since.is_some_and(|since| {
            (self.outstanding == 0 && !self.is_committing)
                || (may_abandon && since.elapsed() >= RELEASE_WAIT)
        })
    }

    fn end(&mut self) {
        self.ending_since.get_or_insert_with(Instant::now);
        let mut inbox = self.worker.shared.inbox.lock();
        let (own, others) = std::mem::take(&mut *inbox)
            .into_iter()
            .partition(|delivery| delivery.is_from(&self.settlements));
        *inbox = others;
        VecDeque::into_iter(own).for_each(|delivery: Delivery| delivery.settle(Verdict::Withdrawn));
    }

    /// Delivers and pulls, as far as order, the lock and flow control allow.
    fn advance(&mut self) {
        let (worker, options) = (self.worker, &self.worker.shared.options);
        if self.ending_since.is_some() {
            return;
        }
        let mut deliveries = Vec::new();
        let is_locked = !worker.needs_lock() || self.locked_at.elapsed() < TRUST_LOCK_FOR;
        while is_locked
            && (!options.is_orderly || self.outstanding + self.paused == 0)
            && let Some(decoded) = self.ready.pop_front()
        {
            self.outstanding += 1;
            match decoded {
                Ok(message) => deliveries.push(Delivery::new(message, &self.settlements)),
                // It is neither skipped nor allowed to block the queue.
                Err((message, error)) => {
                    worker.shared.report(error.clone());
                    self.send_back(Err((message, error)), -1);
                }
            }
        }
        if !deliveries.is_empty() {
            worker.shared.deliver(deliveries);
        }
        if !self.is_pulling
            && self.unfinished.len() < options.max_messages
            && self.unfinished_bytes < options.max_bytes
        {
            let (broker_id, offset) = (self.broker_id, self.next);
            (self.is_pulling, self.state.last_pull_timestamp) = (true, now_millis());
            self.chores.push(Box::pin(async move {
                Chore::Pulled(
                    worker
                        .calls
                        .pull(broker_id, offset, &worker.expression, HOLD)
                        .await,
                )
            }));
        }
    }

    fn hear(&mut self, message: Received, verdict: Verdict) {
        let options = &self.worker.shared.options;
        match verdict {
            Verdict::Retry(level) if !options.is_orderly && options.offset_file.is_none() => {
                return self.send_back(Ok(message), level);
            }
            Verdict::DeadLetter => return self.send_back(Ok(message), -1),
            Verdict::Done => self.forget(&message),
            Verdict::Retry(_) | Verdict::Dropped => self.deliver_later(Ok(message)),
            Verdict::Withdrawn => {}
        }
        self.outstanding -= 1;
    }

    fn forget(&mut self, message: &Received) {
        self.unfinished_bytes -= self.unfinished.remove(&message.offset()).unwrap_or(0);
    }

    fn send_back(&mut self, decoded: Decoded, level: i32) {
        let worker = self.worker;
        self.chores.push(Box::pin(async move {
            let (Ok(message) | Err((message, _))) = &decoded;
            let result = worker.calls.send_back(message, level).await;
            Chore::SentBack(decoded, result)
        }));
    }

    fn deliver_later(&mut self, decoded: Decoded) {
        self.paused += 1;
        self.after(PAUSE, Chore::Due(decoded));
    }

    fn after(&mut self, pause: Duration, chore: Chore) {
        self.chores.push(Box::pin(async move {
            sleep(pause).await;
            chore
        }));
    }

    fn finish(&mut self, chore: Chore) {
        let shared = &self.worker.shared;
        match chore {
            Chore::Pulled(_) if self.ending_since.is_some() => {}
            Chore::Pulled(Ok(pull)) => self.take(pull),
            Chore::Pulled(Err(error)) => {
                shared.report(error);
                self.after(PAUSE, Chore::Rested);
            }
            Chore::Rested => self.is_pulling = false,
            Chore::SentBack(decoded, result) => {
                self.outstanding -= 1;
                match (result, &decoded) {
                    (Ok(()), Ok(message) | Err((message, _))) => self.forget(message),
                    (Err(error), _) => {
                        shared.report(error);
                        self.deliver_later(decoded);
                    }
                }
            }
            Chore::Due(decoded) => {
                self.paused -= 1;
                self.ready.push_front(decoded);
            }
            Chore::Committed(offset, result) => {
                self.is_committing = false;
                result.map_or_else(|error| shared.report(error), |()| self.committed = offset);
            }
            Chore::Locked(asked, Ok(true)) => {
                (self.locked_at, self.state.last_lock_timestamp) =
                    (asked.max(self.locked_at), now_millis())
            }
            Chore::Locked(_, Ok(false)) => self.lose_lock(),
            Chore::Locked(_, Err(error)) => shared.report(error),
        }
    }

    fn lose_lock(&mut self) {
        self.is_lock_lost = true;
        self.end();
    }

    fn take(&mut self, pull: Pull) {
        if pull.has_moved {
            self.moved_to = Some(pull.next);
            return self.end();
        }
        // A slave that lags answers at once, with nothing.
        match pull.next == self.next {
            true => self.after(PAUSE / 20, Chore::Rested),
            false => self.is_pulling = false,
        }
        (self.next, self.broker_id) = (pull.next, pull.suggested_broker_id);
        for decoded in pull.messages {
            let (Ok(message) | Err((message, _))) = &decoded;
            self.unfinished_bytes += message.weight();
            self.unfinished_bytes -= self
                .unfinished
                .insert(message.offset(), message.weight())
                .unwrap_or(0);
            self.ready.push_back(decoded);
        }
    }

    fn tick(&mut self) {
        let (worker, offset) = (self.worker, self.safe_offset());
        if worker.needs_lock() && !self.is_lock_lost {
            let (age, asked) = (self.locked_at.elapsed(), Instant::now());
            if age >= TRUST_LOCK_FOR {
                self.lose_lock();
            } else if age >= RENEW_LOCK_AFTER {
                self.chores.push(Box::pin(async move {
                    Chore::Locked(asked, worker.calls.lock().await)
                }));
            }
        }
        if offset != self.committed && !self.is_committing && !self.is_lock_lost {
            (self.is_committing, self.state.last_consume_timestamp) = (true, now_millis());
            self.chores.push(Box::pin(async move {
                Chore::Committed(offset, worker.commit(offset).await)
            }));
        }
        self.publish();
    }

    /// Leaves what `mqadmin` is shown.
    fn publish(&self) {
        let offset = |entry: Option<(&u64, &usize)>| entry.map_or(0, |(offset, _)| *offset as i64);
        let state = QueueState {
            commit_offset: self.safe_offset() as i64,
            cached_msg_count: self.unfinished.len() as i32,
            cached_msg_min_offset: offset(self.unfinished.first_key_value()),
            cached_msg_max_offset: offset(self.unfinished.last_key_value()),
            locked: self.worker.needs_lock() && !self.is_lock_lost,
            dropped: self.ending_since.is_some(),
            ..self.state.clone()
        };
        self.worker
            .shared
            .states
            .lock()
            .insert(self.worker.calls.queue.clone(), state);
    }
}
