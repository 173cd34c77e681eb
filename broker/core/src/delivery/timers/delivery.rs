//! Delivering the timers that are due. A delivery is a copy of the message in its own topic.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::config::TopicConfig;
use retrorocket_message::properties::{self, REAL_QUEUE_ID, REAL_TOPIC, TIMER_DELIVERED};
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::timer::due_time;
use retrorocket_message::{QueueId, QueueOffset, UnixMillis};
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;
use retrorocket_store::{AppendError, Batch, ReadError};

use super::queues::Timer;
use super::settling::RUN_TIMERS;
use super::{State, Timers};
use crate::produce::IllegalMessage;
use crate::role::{Term, Written};
use crate::settings::LiveSettings;
use crate::stats::Counts;

/// The least time between rounds. It bounds what a stream of timers costs in wake-ups and settlements.
const MIN_PAUSE: Duration = Duration::from_millis(10);
/// The longest pause while a timer waits, so that a step of the wall clock is noticed.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// A message that cannot be delivered is tried again after this long, and holds up no other.
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// A round reads this many blocks of a refill.
const REFILL_STEPS: usize = 8;
/// Deliveries pass the limit at which sends are refused, but leave this much of the volume to a stop.
const MAX_USED_SHARE: f64 = 0.97;

/// When the next round is due.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Next {
    Now,
    /// More timers are due.
    OnceDurable,
    /// The wait also ends when the queue no longer ends at `queue_end`.
    Wait {
        first_due: Option<UnixMillis>,
        queue_end: QueueOffset,
    },
}

#[derive(Debug, thiserror::Error)]
pub(super) enum RoundError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Append(#[from] AppendError),
}

#[derive(Debug, thiserror::Error)]
enum Undeliverable {
    /// Its time could not be read when it was taken in.
    #[error("it is not due")]
    NotDue(UnixMillis),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Illegal(#[from] IllegalMessage),
}

/// What a run delivers to one topic in a row.
struct Tally {
    topic: String,
    config: Option<Arc<TopicConfig>>,
    counts: Counts,
}

impl Timers {
    pub(crate) async fn deliver_for_ever(
        self: Arc<Self>,
        term: Arc<Term>,
        settings: Arc<LiveSettings>,
    ) -> Infallible {
        loop {
            match blocking(|| self.deliver_round(&term)) {
                Ok(Next::Now) => tokio::task::yield_now().await,
                Ok(Next::OnceDurable) => {
                    // A flood of deliveries would otherwise lie before the sends on their way to the
                    // disk and to the replicas.
                    let written = Written::Messages(self.queues.store.log().end());
                    if let Some(wait) = term.begin_wait(written, &settings.get()) {
                        term.finish_wait(wait).await;
                    }
                    tokio::task::yield_now().await;
                }
                Ok(Next::Wait {
                    first_due,
                    queue_end,
                }) => self.wait(first_due, queue_end).await,
                // The next round leaves that topic's timers out.
                Err(RoundError::Append(AppendError::TopicDeleted)) => {
                    tokio::time::sleep(MIN_PAUSE).await;
                }
                Err(error) => {
                    warn_throttled!(%error, "cannot deliver timed messages");
                    tokio::time::sleep(MAX_PAUSE).await;
                }
            }
        }
    }

    async fn wait(&self, first_due: Option<UnixMillis>, queue_end: QueueOffset) {
        tokio::time::sleep(MIN_PAUSE).await;
        let Some(arrival) = self.queues.waiting.listen(queue_end) else {
            return;
        };
        let Some(due) = first_due else {
            return arrival.await;
        };
        let left = (due + Duration::from_millis(1)).duration_since(self.now());
        _ = tokio::time::timeout(left.min(MAX_PAUSE), arrival).await;
    }

    pub(super) fn deliver_round(&self, term: &Term) -> Result<Next, RoundError> {
        let next = self.if_replayed(|state| self.deliver_due(term, state))?;
        Ok(next.unwrap_or(Next::Now))
    }

    fn deliver_due(&self, term: &Term, state: &mut State) -> Result<Next, RoundError> {
        // The clock shows whole milliseconds, so a time has surely come only once it has passed.
        let now = self.now();
        let soonest = state.upcoming.soonest(&state.waiting);
        let due = Vec::from_iter(soonest.take_while(|timer| timer.due < now).take(RUN_TIMERS));
        if !due.is_empty() {
            self.check_room()?;
            self.deliver(term, state, &due, now)?;
        }

        let mut is_refilling = false;
        for _ in 0..REFILL_STEPS {
            is_refilling = state
                .upcoming
                .refill_step(&mut state.waiting, &self.queues)?;
        }
        let first = state.upcoming.soonest(&state.waiting).next();
        Ok(match first {
            Some(first) if first.due < now => Next::OnceDurable,
            _ if is_refilling => Next::Now,
            _ => Next::Wait {
                first_due: first.map(|timer| timer.due),
                queue_end: state.waiting.progress.next_timer,
            },
        })
    }

    fn check_room(&self) -> Result<(), RoundError> {
        let store = &self.queues.store;
        match store.log().refusal() {
            Some(refusal) if store.volumes()?.fullest().ratio() > MAX_USED_SHARE => {
                Err(AppendError::Unavailable(refusal).into())
            }
            _ => Ok(()),
        }
    }

    /// Delivers as many of `due` as make one run.
    fn deliver(
        &self,
        term: &Term,
        state: &mut State,
        due: &[Timer],
        now: UnixMillis,
    ) -> Result<(), AppendError> {
        let mut run = self.begin_run();
        let mut tallies = Vec::new();
        let mut buffer = Vec::new();
        let mut taken = Vec::new();
        let mut offsets = foldhash::HashSet::default();
        for &timer in due {
            if run.is_full() {
                break;
            }
            taken.push(timer);
            // A refill takes in a timer that is being retried once more, under its own time.
            if !offsets.insert(timer.offset) {
                continue;
            }
            match self.stage_delivery(timer, now, &mut buffer, &mut run.batch, &mut tallies) {
                Ok(()) => run.settled.push(timer.offset),
                Err(Undeliverable::NotDue(due)) => state.upcoming.add(Timer { due, ..timer }),
                Err(cause) => {
                    state.stuck = state.first_stuck().into_iter().chain([timer]).min();
                    warn_throttled!(%cause, "cannot deliver a timed message, and will try again");
                    let due = now + RETRY_PAUSE;
                    state.upcoming.add(Timer { due, ..timer });
                }
            }
        }
        self.finish_run(term, state, run)?;
        for timer in taken {
            state.upcoming.remove(timer);
        }
        for tally in tallies {
            self.stats.count_puts(&tally.topic, tally.counts);
        }
        Ok(())
    }

    /// Stages nothing for a message that is gone, or whose topic is.
    fn stage_delivery(
        &self,
        timer: Timer,
        now: UnixMillis,
        buffer: &mut Vec<u8>,
        batch: &mut Batch,
        tallies: &mut Vec<Tally>,
    ) -> Result<(), Undeliverable> {
        let Some(record) = self.queues.message(timer.offset, buffer)? else {
            warn_throttled!(offset = %timer.offset, "the log has lost a timed message");
            return Ok(());
        };
        let Some(destination) = self.live_destination(&record) else {
            return Ok(());
        };
        if let Some(due) = due_time(record.properties).filter(|due| *due >= now) {
            return Err(Undeliverable::NotDue(due));
        }
        if tallies
            .last()
            .is_none_or(|last| last.topic != destination.topic)
        {
            tallies.push(Tally {
                topic: destination.topic.into(),
                config: self.topics.get(destination.topic),
                counts: Counts::default(),
            });
        }
        let tally = tallies.last_mut().expect("the topic has a tally");
        let draft = Draft {
            topic: destination.topic.as_bytes(),
            queue_id: readable_queue(tally.config.as_deref(), destination.queue_id),
            ..record.to_draft()
        };
        let properties = delivered_properties(&record, now);
        self.appender.stage(batch, &draft, &properties)?;
        tally.counts += Counts::one_call(1, draft.length_with(&properties));
        Ok(())
    }
}

/// A topic may have lost queues while its message waited.
fn readable_queue(topic: Option<&TopicConfig>, wanted: QueueId) -> QueueId {
    match topic.and_then(|topic| u32::try_from(topic.read_queue_nums).ok()) {
        Some(count @ 1..) => QueueId::new(wanted.get() % count),
        _ => wanted,
    }
}

fn delivered_properties(record: &Record<'_>, now: UnixMillis) -> Vec<u8> {
    let replaced = [REAL_TOPIC, REAL_QUEUE_ID, TIMER_DELIVERED];
    let mut delivered = properties::without(record.properties, &replaced);
    properties::push(&mut delivered, TIMER_DELIVERED, now.to_string().as_bytes());
    delivered
}
