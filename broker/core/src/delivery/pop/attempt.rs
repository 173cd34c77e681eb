//! Looking through a pop's queues once.
//!
//! No lock is held during a read. So each queue is planned, read and then claimed, and a pop that
//! another has overtaken meanwhile drops what it has read.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::config::GroupConfig;
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueId, QueueOffset, UnixMillis};
use retrorocket_service::warn_throttled;
use retrorocket_store::{Found, Queue, ReadError, ReadLimits, ReadMode, ReadStatus, folder_name};

use super::Pops;
use super::request::{Pop, PopError, PopOrder, Popped};
use crate::consume::{Allowance, PullError};
use crate::role::{Routing, Term};
use crate::settings::BrokerSettings;
use crate::state::{Delivery, Expression, GroupQueue, PoppedQueue};
use crate::stats::Counts;

/// A message that can be neither read nor made a dead letter is tried again after this long.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub(super) enum Outcome {
    Taken(Popped),
    Nothing(Outlook),
    /// The consumer should ask again, and its request is then passed on.
    MasterIsChanging,
    /// The group has no offset in one of the queues, or that is not safe yet.
    Unplaced,
    WouldBlock,
    /// The next message takes this many bytes.
    NeedsRoom(usize),
}

/// What may give a pop a message that has found none.
#[derive(Default)]
pub(super) struct Outlook {
    /// A filter or another pop has ended a read before the end of its queue.
    pub(super) has_more: bool,
    /// A queue hands out nothing until an acknowledgement.
    pub(super) is_blocked: bool,
    /// The queues that were read to their ends.
    pub(super) queue_ends: Vec<(Arc<Queue>, QueueOffset)>,
    /// Where the visible log ended, if a message lies beyond that.
    pub(super) withheld_at: Option<LogOffset>,
    /// When the next hidden message comes back.
    pub(super) first_due: Option<UnixMillis>,
    pub(super) failure: Option<PullError>,
}

/// What to read from one queue.
enum Plan {
    /// These were handed out before.
    Again(Vec<(QueueOffset, Delivery)>),
    New {
        from: QueueOffset,
        room: usize,
    },
    Blocked,
}

/// Whether a message that such a read lacks is gone, and not merely out of sight for now.
pub(super) fn is_final(status: ReadStatus) -> bool {
    matches!(
        status,
        ReadStatus::Found | ReadStatus::NoMatch | ReadStatus::BeforeStart
    )
}

struct Attempt<'a> {
    pops: &'a Pops,
    pop: &'a Pop,
    term: &'a Term,
    settings: &'a BrokerSettings,
    group: &'a GroupConfig,
    allowance: Allowance,
    now: UnixMillis,
    records: Vec<u8>,
    count: usize,
    outlook: Outlook,
}

impl Pops {
    /// `first_queue` may be any number.
    pub(super) fn attempt(
        &self,
        pop: &Pop,
        first_queue: usize,
        allowance: Allowance,
    ) -> Result<Outcome, PopError> {
        // What is handed out after a handover has copied the tables would come again at once.
        let _admission = self.role.admit();
        let role = self.role.get();
        let Some(term) = role
            .term()
            .filter(|_| self.role.routing() == Routing::Local)
        else {
            return Ok(Outcome::MasterIsChanging);
        };
        let settings = self.settings.get();
        let group = self.reader.permitted_group(&settings, &pop.group)?;
        let queue_ids = self.queue_ids(pop, first_queue)?;
        let kind = pop.filter.expression.kind();
        kind.if_enabled(&settings).map_err(PullError::from)?;

        let started = self.store.config().clock.now();
        let attempt = Attempt {
            pops: self,
            pop,
            term,
            settings: &settings,
            group: &group,
            allowance,
            now: self.now(),
            records: Vec::new(),
            count: 0,
            outlook: Outlook::default(),
        };
        let (outcome, count) = attempt.run(&queue_ids);
        if let Outcome::Taken(popped) = &outcome {
            let counts = Counts::one_call(count, popped.records.len());
            self.stats
                .count_pull(&pop.topic, &pop.group, counts, started);
        }
        Ok(outcome)
    }

    pub(super) fn queue_ids(
        &self,
        pop: &Pop,
        first_queue: usize,
    ) -> Result<Vec<QueueId>, PopError> {
        let read_queues = self
            .reader
            .permitted_topic(&pop.group, &pop.topic)?
            .read_queue_nums;
        let mut ids = match pop.queue_id {
            Some(id) => Vec::from_iter((id.to_wire() < read_queues).then_some(id)),
            None => QueueId::up_to(read_queues).collect(),
        };
        if ids.is_empty() || folder_name(pop.topic.as_bytes()).is_none() {
            return Err(PopError::NoSuchQueue { read_queues });
        }
        let first = first_queue % ids.len();
        ids.rotate_left(first);
        Ok(ids)
    }
}

impl Attempt<'_> {
    /// Also returns how many messages it has taken.
    fn run(mut self, queue_ids: &[QueueId]) -> (Outcome, usize) {
        let mut obstacle = None;
        for &queue_id in queue_ids {
            let key = GroupQueue {
                topic: self.pop.topic.clone(),
                group: self.pop.group.clone(),
                queue_id,
            };
            obstacle = match self.take_from(&key) {
                Ok(true) => None,
                Ok(false) => Some(Outcome::Unplaced),
                Err(PullError::Read(ReadError::WouldBlock)) if self.is_cached() => {
                    Some(Outcome::WouldBlock)
                }
                Err(PullError::Read(ReadError::NoRoom(bytes))) => Some(Outcome::NeedsRoom(bytes)),
                Err(failure) => {
                    self.outlook.failure = Some(self.pops.reader.note_failure(failure));
                    None
                }
            };
            // To pass over the obstacle would starve its queue for as long as another has messages.
            if obstacle.is_some() || self.wanted() == 0 {
                break;
            }
        }
        if self.count == 0 {
            return (obstacle.unwrap_or(Outcome::Nothing(self.outlook)), 0);
        }
        let popped = Popped {
            at: self.now,
            records: self.records,
            reservation: None,
            unsent: self.pops.holds.unsent(self.pop, self.now),
        };
        (Outcome::Taken(popped), self.count)
    }

    fn is_cached(&self) -> bool {
        self.allowance.mode == ReadMode::Cached
    }

    /// How many more messages the pop may take.
    fn wanted(&self) -> usize {
        let limit = self
            .pop
            .max_messages
            .min(self.settings.pull_messages as usize);
        limit.max(1).saturating_sub(self.count)
    }

    /// Returns false if the group has no place in the queue.
    fn take_from(&mut self, key: &GroupQueue) -> Result<bool, PullError> {
        let Some(plan) = self.pops.change(key, |queue, room| self.plan(queue, room)) else {
            return Ok(false);
        };
        // This comes after the plan, which may have read an offset that was set a moment ago.
        if self.pops.is_being_placed(self.pop) {
            return Ok(false);
        }
        let queue = self
            .pops
            .store
            .queues()
            .get_or_add(&key.topic, key.queue_id);
        match plan {
            Plan::Again(due) => self.take_again(key, &queue, due)?,
            Plan::New { from, room } => self.take_new(key, queue, from, room)?,
            Plan::Blocked => self.outlook.is_blocked = true,
        }
        Ok(true)
    }

    fn plan(&mut self, queue: &PoppedQueue, room: usize) -> Plan {
        let now = self.now;
        let deliveries = || {
            queue
                .hidden()
                .iter()
                .map(|(offset, delivery)| (*offset, *delivery))
        };
        if self.repeats_request(queue) {
            return Plan::Again(deliveries().take(self.wanted()).collect());
        }
        let still_hidden = deliveries().filter(|(_, delivery)| !delivery.is_due(now));
        let first_end = still_hidden.map(|(_, delivery)| delivery.until).min();
        if let Some(end) = first_end {
            let due = end + Duration::from_millis(1);
            self.outlook.first_due =
                Some(self.outlook.first_due.map_or(due, |known| known.min(due)));
            if self.pop.order != PopOrder::Any {
                return Plan::Blocked;
            }
        }
        let due = deliveries().filter(|(_, delivery)| delivery.is_due(now));
        let due = Vec::from_iter(due.take(self.wanted()));
        if !due.is_empty() {
            return Plan::Again(due);
        }
        if room == 0 {
            return Plan::Blocked;
        }
        let from = queue.next();
        Plan::New { from, room }
    }

    fn repeats_request(&self, queue: &PoppedQueue) -> bool {
        let request = self.pop.order.request();
        request.is_some() && request == queue.request() && !queue.hidden().is_empty()
    }

    fn read(
        &self,
        expression: &Expression,
        queue: &Queue,
        from: QueueOffset,
        count: usize,
        out: &mut Vec<u8>,
    ) -> Result<Found, PullError> {
        let room = self.allowance.bytes.saturating_sub(self.records.len());
        let limits = ReadLimits {
            first_bytes: room,
            ..ReadLimits::new(count, room)
        };
        out.clear();
        self.pops
            .reader
            .read_by(expression, queue, from, limits, self.allowance.mode, out)
    }

    fn delivery(&self, count: u32) -> Delivery {
        Delivery {
            popped_at: self.now,
            until: self.now + self.pop.hide_for,
            count,
            hold: self.pop.hold,
        }
    }

    fn take_new(
        &mut self,
        key: &GroupQueue,
        queue: Arc<Queue>,
        from: QueueOffset,
        room: usize,
    ) -> Result<(), PullError> {
        let visible_end = self.pops.store.log().visible_end();
        let mut buffer = Vec::new();
        let filter = &self.pop.filter;
        let found = self.read(
            &filter.expression,
            &queue,
            from,
            room.min(self.wanted()),
            &mut buffer,
        )?;
        match found.status {
            ReadStatus::Found | ReadStatus::NoMatch => {}
            ReadStatus::Withheld => {
                self.outlook.withheld_at = self.outlook.withheld_at.or(Some(visible_end))
            }
            ReadStatus::BeforeStart => self.outlook.has_more = true,
            ReadStatus::AtEnd | ReadStatus::PastEnd => {
                self.outlook.queue_ends.push((queue, found.range.end))
            }
        }
        if !matches!(found.status, ReadStatus::Found | ReadStatus::NoMatch) {
            return Ok(());
        }

        self.outlook.has_more = true;
        let records = Vec::from_iter(
            Record::all(&buffer)
                .flatten()
                .filter(|record| filter.has_tag_of(record)),
        );
        let claimed = self.pops.change(key, |queue, room| {
            if queue.next() != from || room < records.len() {
                return false;
            }
            for record in &records {
                queue.hide(
                    record.queue_offset(),
                    self.delivery(1),
                    self.pop.order.request(),
                );
            }
            queue.advance_to(found.next);
            true
        });
        if claimed == Some(true) {
            for record in &records {
                self.add(record, 0);
            }
        }
        Ok(())
    }

    fn add(&mut self, record: &Record<'_>, earlier_deliveries: u32) {
        let retries = record
            .reconsume_times()
            .saturating_add_unsigned(earlier_deliveries);
        record.write_with_retries(retries, &mut self.records);
        self.count += 1;
    }

    /// Ends at the first message that is not handed out, so that a queue keeps its order.
    fn take_again(
        &mut self,
        key: &GroupQueue,
        queue: &Queue,
        due: Vec<(QueueOffset, Delivery)>,
    ) -> Result<(), PullError> {
        let mut buffer = Vec::new();
        for (offset, last) in due {
            let visible_end = self.pops.store.log().visible_end();
            let read = self.read(&Expression::everything(), queue, offset, 1, &mut buffer);
            let found = read.inspect_err(|error| {
                if !matches!(
                    error,
                    PullError::Read(ReadError::WouldBlock | ReadError::NoRoom(_))
                ) {
                    self.replace(key, offset, last, |queue| {
                        queue.hide(offset, self.set_aside(last), None)
                    });
                }
            })?;
            // A new master shows nothing until it has heard from its in-sync set.
            if !is_final(found.status) {
                self.outlook.withheld_at.get_or_insert(visible_end);
                return Ok(());
            }
            self.outlook.has_more = true;
            let record = Record::parse(&buffer).ok();
            let Some(record) = record.filter(|record| record.queue_offset() == offset) else {
                // A repair has dropped it, or retention has deleted it and warned of that.
                self.replace(key, offset, last, |queue| queue.acknowledge(offset));
                return Ok(());
            };
            // A message that is not due is sent again since its answer was lost, which is no new delivery.
            let count = last.count.saturating_add(last.is_due(self.now).into());
            let group_limit = self.group.retry_max_times.max(0) as u32;
            if count - 1 > group_limit.min(self.pop.max_retries) {
                return self.give_up(key, &record, last);
            }
            let request = self.pop.order.request();
            if !self.replace(key, offset, last, |queue| {
                queue.hide(offset, self.delivery(count), request)
            }) {
                return Ok(());
            }
            self.add(&record, count - 1);
        }
        Ok(())
    }

    /// Hides a message for a while without handing it out, so its receipt stays valid.
    fn set_aside(&self, last: Delivery) -> Delivery {
        Delivery {
            popped_at: last.popped_at.min(self.now),
            until: self.now + RETRY_PAUSE,
            count: last.count,
            hold: None,
        }
    }

    /// Runs `change` unless something else has become of the message since `last`, and returns whether it did.
    fn replace(
        &self,
        key: &GroupQueue,
        offset: QueueOffset,
        last: Delivery,
        change: impl FnOnce(&mut PoppedQueue),
    ) -> bool {
        let is_replaced = self.pops.change(key, |queue, _| {
            let is_unchanged = queue.hidden().get(&offset) == Some(&last);
            if is_unchanged {
                change(queue);
            }
            is_unchanged
        });
        is_replaced == Some(true)
    }

    /// Makes a dead letter of a message that has had all its retries.
    fn give_up(
        &self,
        key: &GroupQueue,
        record: &Record<'_>,
        last: Delivery,
    ) -> Result<(), PullError> {
        if self.is_cached() {
            return Err(ReadError::WouldBlock.into());
        }
        let offset = record.queue_offset();
        let aside = self.set_aside(last);
        if !self.replace(key, offset, last, |queue| queue.hide(offset, aside, None)) {
            return Ok(());
        }
        let retries = record.reconsume_times().saturating_add_unsigned(last.count);
        match self
            .pops
            .retries
            .store_dead_letter(self.term, &key.group, record, retries)
        {
            Ok(()) => _ = self.replace(key, offset, aside, |queue| queue.acknowledge(offset)),
            Err(cause) => {
                warn_throttled!(group = %key.group, %cause, "cannot store a dead letter, and will try again")
            }
        }
        Ok(())
    }
}
