//! Delivering delayed messages. Each level is a queue of the schedule topic, whose entries hold due
//! times. A delivery is a copy of the message in its own topic.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use event_listener::EventListener;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use retrorocket_message::names::SCHEDULE_TOPIC;
use retrorocket_message::properties::{self, REAL_QUEUE_ID, REAL_TOPIC, RETRY_TOPIC};
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::tags::TagFilter;
use retrorocket_message::{QueueId, QueueOffset, UnixMillis};
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;
use retrorocket_store::{
    AppendError, Batch, Queue, ReadError, ReadLimits, ReadMode, ReadStatus, Store, folder_name,
};

use super::arrivals::Arrivals;
use crate::produce::{Appender, IllegalMessage};
use crate::role::Term;
use crate::state::DelayProgress;
use crate::stats::Stats;

const RUN_MESSAGES: u64 = 256;
const RUN_BYTES: usize = 1 << 20;
/// The longest pause while a message waits, so that the arrival of later ones is noticed.
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The pause while a due message is not yet held by the in-sync set.
const WITHHELD_PAUSE: Duration = Duration::from_millis(20);

struct Level {
    queue: Arc<Queue>,
    arrivals: Arrivals,
}

/// When a level has to be looked at again.
enum Next {
    After(Duration),
    OnArrival(EventListener),
}

#[derive(Debug, thiserror::Error)]
enum RunError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Append(#[from] AppendError),
}

#[derive(Debug, thiserror::Error)]
enum Undeliverable {
    #[error("it names no destination")]
    NoDestination,
    #[error(transparent)]
    Illegal(#[from] IllegalMessage),
}

pub(crate) struct DelayedMessages {
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) progress: Arc<DelayProgress>,
    pub(crate) stats: Arc<Stats>,
}

impl DelayedMessages {
    pub(crate) async fn deliver_for_ever(self: Arc<Self>, term: Arc<Term>) -> Infallible {
        let mut levels = self.levels();
        loop {
            let mut pause = Duration::MAX;
            let mut arrivals = FuturesUnordered::new();
            for next in blocking(|| self.deliver_round(&term, &mut levels)) {
                match next {
                    Next::After(wait) => pause = pause.min(wait).min(MAX_PAUSE),
                    Next::OnArrival(listener) => arrivals.push(listener),
                }
            }
            if pause.is_zero() {
                tokio::task::yield_now().await;
                continue;
            }
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                Some(()) = arrivals.next() => {}
            }
        }
    }

    /// Levels that have been removed from the setting may still hold messages.
    fn levels(&self) -> Vec<Level> {
        let queues = self.store.queues();
        let mut ids: BTreeSet<QueueId> =
            QueueId::up_to(self.store.config().delay_levels.len() as i32).collect();
        ids.extend(queues.of_topic(SCHEDULE_TOPIC).iter().map(|queue| queue.id));
        let delays = &self.store.config().delay_levels;
        let level_of = |id: QueueId| Level {
            queue: queues.get_or_add(SCHEDULE_TOPIC, id),
            arrivals: Arrivals::new(delays.get(id.get() as usize).copied()),
        };
        ids.into_iter().map(level_of).collect()
    }

    fn deliver_round(&self, term: &Term, levels: &mut [Level]) -> Vec<Next> {
        let mut nexts = Vec::new();
        for level in levels {
            match self.deliver_due(term, level) {
                Ok(next) => nexts.push(next),
                Err(error) => {
                    warn_throttled!(%error, "cannot deliver delayed messages");
                    nexts.push(Next::After(MAX_PAUSE));
                }
            }
        }
        nexts
    }

    /// Delivers a run of one level's due messages.
    fn deliver_due(&self, term: &Term, level: &mut Level) -> Result<Next, RunError> {
        let Level { queue, arrivals } = level;
        let clock = &self.store.config().clock;
        let level = queue.id.get() + 1;
        let from = self.progress.next(level).max(queue.range().start);
        arrivals.look(from, clock, || queue.range().end);
        let due_times = self
            .store
            .due_times(queue, from, RUN_MESSAGES)
            .map_err(ReadError::Io)?;
        let Some(&first_due) = due_times.first() else {
            return Ok(match queue.listen(from) {
                Some(listener) => Next::OnArrival(listener),
                None => Next::After(Duration::from_millis(1)),
            });
        };

        let now = clock.now();
        let is_due = |(index, time): &(usize, &UnixMillis)| {
            arrivals
                .due(from + *index as u64, **time)
                .is_some_and(|due| due <= now)
        };
        let due_count = due_times.iter().enumerate().take_while(is_due).count();
        if due_count == 0 {
            let wait = arrivals.due(from, first_due).map(|due| due - now);
            return Ok(Next::After(wait.unwrap_or(Duration::from_millis(1))));
        }
        match self.deliver(term, queue, from, due_count)? {
            Some(next) => {
                self.progress.set_next(level, next);
                Ok(Next::After(Duration::ZERO))
            }
            None => Ok(Next::After(WITHHELD_PAUSE)),
        }
    }

    /// Returns the offset after the last message that is done with, or none if the first is
    /// withheld.
    fn deliver(
        &self,
        term: &Term,
        queue: &Queue,
        from: QueueOffset,
        count: usize,
    ) -> Result<Option<QueueOffset>, RunError> {
        let mut records = Vec::new();
        let limits = ReadLimits::new(count, RUN_BYTES);
        let found = self.store.read(
            queue,
            from,
            &TagFilter::All,
            limits,
            ReadMode::Blocking,
            &mut records,
        )?;
        if found.status == ReadStatus::Withheld {
            return Ok(None);
        }

        let mut batch = self.store.new_batch();
        let mut delivered = Vec::new();
        for record in Record::all(&records).flatten() {
            match self.stage_delivery(&mut batch, &record) {
                Ok(Some(topic)) => delivered.push((topic, record.bytes().len())),
                Ok(None) => {}
                Err(cause) => {
                    warn_throttled!(id = %record.id(), %cause, "skipped a delayed message")
                }
            }
        }
        self.appender.append(term, &mut batch)?;
        for (topic, bytes) in delivered {
            self.stats.count_put(topic, bytes);
        }
        Ok(Some(found.next))
    }

    /// Returns the message's topic, or none if that has been deleted since it was sent.
    fn stage_delivery<'a>(
        &self,
        batch: &mut Batch,
        record: &Record<'a>,
    ) -> Result<Option<&'a str>, Undeliverable> {
        let (topic, queue_id) = destination_of(record).ok_or(Undeliverable::NoDestination)?;
        let is_deleted = |topic: &[u8]| self.store.tombstones().hides(topic, record.log_offset());
        let retried_topic = properties::get(record.properties, RETRY_TOPIC);
        if is_deleted(topic.as_bytes()) || retried_topic.is_some_and(is_deleted) {
            return Ok(None);
        }
        let draft = Draft {
            topic: topic.as_bytes(),
            queue_id,
            ..record.to_draft()
        };
        self.appender.stage(batch, &draft, record.properties)?;
        Ok(Some(topic))
    }
}

fn destination_of<'a>(record: &Record<'a>) -> Option<(&'a str, QueueId)> {
    let topic = folder_name(properties::get(record.properties, REAL_TOPIC)?)?;
    let queue_id = properties::get_str(record.properties, REAL_QUEUE_ID)?
        .parse()
        .ok()?;
    (topic != SCHEDULE_TOPIC).then_some((topic, QueueId::new(queue_id)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::produce::NewMessage;
    use crate::testing::{TOPIC, TestCore, message};

    const DELAY: Duration = Duration::from_secs(10);

    fn with_delayed_message() -> TestCore {
        let core = TestCore::master("messageDelayLevel=1s 10s");
        core.send_message(NewMessage {
            properties: b"DELAY\x012\x02",
            ..message(b"later")
        })
        .unwrap();
        core
    }

    fn deliver(core: &TestCore) {
        let delayed = &core.terms.delayed_messages;
        delayed.deliver_round(&core.term(), &mut delayed.levels());
    }

    #[test]
    fn a_message_is_delivered_once_and_not_before_it_is_due() {
        let core = with_delayed_message();
        core.time.advance(DELAY - Duration::from_millis(1));
        deliver(&core);
        assert!(core.bodies(TOPIC).is_empty());

        core.time.advance(Duration::from_millis(1));
        deliver(&core);
        let core = core.restart();
        deliver(&core);
        assert_eq!(core.bodies(TOPIC), ["later"]);
    }

    #[test]
    fn a_step_of_the_clock_neither_hastens_a_message_nor_holds_it_up() {
        for step_millis in [-3_600_000, -3000, 61_000] {
            let core = with_delayed_message();
            let delayed = &core.terms.delayed_messages;
            let mut levels = delayed.levels();
            delayed.deliver_round(&core.term(), &mut levels);
            let stepped = core.time.clock().wall_time().get() + step_millis;
            core.time.set_wall_time(UnixMillis::new(stepped));

            core.time.advance(DELAY - Duration::from_millis(1));
            delayed.deliver_round(&core.term(), &mut levels);
            assert!(core.bodies(TOPIC).is_empty(), "{step_millis}");
            core.time.advance(Duration::from_millis(1));
            delayed.deliver_round(&core.term(), &mut levels);
            assert_eq!(core.bodies(TOPIC), ["later"], "{step_millis}");
        }
    }

    #[test]
    fn a_new_master_whose_clock_is_behind_waits_one_delay_at_most() {
        let core = with_delayed_message();
        core.time
            .set_wall_time(core.time.clock().wall_time() - Duration::from_secs(3600));
        let delayed = &core.terms.delayed_messages;
        let mut levels = delayed.levels();
        delayed.deliver_round(&core.term(), &mut levels);
        assert!(core.bodies(TOPIC).is_empty());
        core.time.advance(DELAY);
        delayed.deliver_round(&core.term(), &mut levels);
        assert_eq!(core.bodies(TOPIC), ["later"]);
    }

    #[test]
    fn a_message_does_not_outlive_the_deletion_of_its_topic() {
        let core = with_delayed_message();
        core.admin.topics.delete(&core.role.get(), TOPIC).unwrap();
        core.send("of the next life").unwrap();
        core.time.advance(DELAY);
        deliver(&core);
        assert_eq!(core.bodies(TOPIC), ["of the next life"]);
    }
}
