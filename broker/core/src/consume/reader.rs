//! Checking a pull, and making one attempt to serve it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::config::{GroupConfig, TopicConfig};
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{DEAD_LETTER_PREFIX, TOOLS_GROUP};
use retrorocket_message::{LogOffset, QueueOffset};
use retrorocket_service::warn_throttled;
use retrorocket_store::{
    Found, Queue, ReadError, ReadLimits, ReadMode, ReadStatus, Store, folder_name,
};

use super::cold::DiskReaders;
use super::corrections::Corrections;
use super::judged_read::{Judge, JudgedRead};
use super::lost_pulls::LostPulls;
use super::moved_event;
use super::parked_pulls::ParkedPulls;
use super::pull::{
    AcceptError, OutOfRange, Pull, PullError, PullReply, PullRequest, PullStatus, Selector,
};
use super::selector::{self, Selectors};
use super::stalls::Stalls;
use crate::link::ConnectionId;
use crate::produce::Appender;
use crate::role::{CurrentRole, Role};
use crate::settings::BrokerSettings;
use crate::state::{Expression, FilterClasses, Groups, Offsets, Topics};
use crate::stats::{Counts, Stats};

const MAX_HOLD: Duration = Duration::from_secs(120);

/// What one attempt came to.
pub(super) enum Attempt {
    Done(PullReply),
    /// The pull should wait until its queue no longer ends at this offset.
    AwaitMessage(QueueOffset),
    /// The next message is stored, but the in-sync set does not hold it yet. The pull should wait
    /// until the visible log no longer ends at this offset.
    AwaitVisible(LogOffset),
    /// The read would wait for the disk, or its filter class needs more time.
    WouldBlock,
    /// The next message takes this many bytes, which is more than was allowed.
    NeedsRoom(usize),
}

/// What one attempt may take.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    pub(crate) mode: ReadMode,
    pub(crate) bytes: usize,
}

/// What the pulls of all connections share.
pub struct Reader {
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) corrections: Arc<Corrections>,
    pub(crate) filter_classes: Arc<FilterClasses>,
    pub(crate) parked_pulls: Arc<ParkedPulls>,
    pub(crate) lost_pulls: Arc<LostPulls>,
    pub(crate) stalls: Arc<Stalls>,
    pub(crate) selectors: Selectors,
    pub(crate) stats: Arc<Stats>,
    pub(crate) disk_readers: DiskReaders,
    pub(crate) held_count: AtomicUsize,
    pub(crate) held_bytes: AtomicUsize,
    /// The last damage that a pull ran into. It counts for as long as the store knows of damage.
    pub(crate) damage: Mutex<Option<String>>,
}

impl Reader {
    /// How many pulls wait for a message.
    pub fn held_count(&self) -> usize {
        self.held_count.load(Relaxed)
    }

    /// Returns once no read runs on another thread any more. The connections must be closed.
    pub async fn finish_reads(&self) {
        self.disk_readers.finish().await;
    }

    #[inline]
    pub(super) fn now(&self) -> Instant {
        self.store.config().clock.now()
    }

    /// Checks a pull, and commits the offset that it brings.
    pub(super) fn accept(
        &self,
        role: &Role,
        settings: &BrokerSettings,
        connection: ConnectionId,
        request: &PullRequest<'_>,
        now: Instant,
    ) -> Result<Pull, AcceptError> {
        let group = self.permitted_group(settings, request.group)?;
        let topic = self.permitted_topic(request.group, request.topic)?;
        let read_queues = topic.read_queue_nums;
        let queue_id = match request.queue_id {
            Some(id)
                if id.to_wire() < read_queues
                    && folder_name(request.topic.as_bytes()).is_some() =>
            {
                id
            }
            _ => return Err(AcceptError::NoSuchQueue { read_queues }),
        };
        let hold = match request.hold {
            Some(asked) if settings.long_polling => asked.min(MAX_HOLD),
            Some(_) => settings.short_polling_time,
            None => Duration::ZERO,
        };
        let pull = Pull {
            connection,
            group,
            selector: selector::parse(request, settings).map_err(PullError::from)?,
            queue: self.store.queues().get_or_add(request.topic, queue_id),
            offset: request.offset,
            max_messages: request.max_messages,
            max_bytes: request.max_bytes,
            deadline: now + hold,
            stamp: request.stamp,
        };
        self.stalls.note_pull(&pull);
        if request.commit.is_some() {
            // A Java client commits only to the broker that its route calls the master.
            self.lost_pulls.release(connection);
        }
        if let Some(offset) = request.commit
            && role.is_leader()
            && self.correction(role, &pull).is_none()
        {
            // A pull that is refused for its subscription commits nothing.
            self.selectors.expression(settings, &pull)?;
            self.offsets
                .set_from_pull(request.topic, request.group, queue_id, offset)?;
        }
        Ok(pull)
    }

    /// Checks again what may have changed while a pull waited.
    pub(super) fn recheck(
        &self,
        settings: &BrokerSettings,
        pull: &mut Pull,
    ) -> Result<(), PullError> {
        pull.group = self.permitted_group(settings, &pull.group.group_name)?;
        self.permitted_topic(&pull.group.group_name, &pull.queue.topic)?;
        Ok(())
    }

    #[inline]
    pub(crate) fn permitted_group(
        &self,
        settings: &BrokerSettings,
        name: &str,
    ) -> Result<Arc<GroupConfig>, PullError> {
        if self.role.is_stopping() {
            return Err(PullError::Stopping);
        }
        if !settings.permitted().contains(Permission::READ) {
            return Err(PullError::BrokerNotReadable);
        }
        let group = self.groups.get_or_create(name, settings)?;
        if !group.consume_enable {
            return Err(PullError::GroupDisabled(name.into()));
        }
        Ok(group)
    }

    #[inline]
    pub(crate) fn permitted_topic(
        &self,
        group: &str,
        name: &str,
    ) -> Result<Arc<TopicConfig>, PullError> {
        let topic = self
            .topics
            .get(name)
            .ok_or_else(|| PullError::UnknownTopic(name.into()))?;
        // Dead letters are closed to consumers by default, but an operator must be able to list
        // them.
        let is_operators = || group == TOOLS_GROUP && name.starts_with(DEAD_LETTER_PREFIX);
        if !topic.perm.contains(Permission::READ) && !is_operators() {
            return Err(PullError::TopicNotReadable(name.into()));
        }
        Ok(topic)
    }

    /// Adds the pull's messages to `records`.
    pub(super) fn attempt(
        &self,
        role: &Role,
        settings: &BrokerSettings,
        pull: &Pull,
        allowance: Allowance,
        now: Instant,
        records: &mut Vec<u8>,
    ) -> Result<Attempt, PullError> {
        let may_wait = now < pull.deadline;
        if may_wait && keeps_offsets(role, settings) {
            // A consumer that is ahead of this follower would ask again and again until the log
            // arrives.
            let end = pull.queue.range().end;
            if pull.offset > Some(end) {
                return Ok(Attempt::AwaitMessage(end));
            }
        }

        let first_byte = records.len();
        let visible_end = self.store.log().visible_end();
        let mut found = match self.read(settings, pull, allowance, records) {
            Ok(found) => found,
            Err(PullError::Read(ReadError::NoRoom(bytes))) => return Ok(Attempt::NeedsRoom(bytes)),
            Err(PullError::Read(ReadError::WouldBlock)) if allowance.mode == ReadMode::Cached => {
                return Ok(Attempt::WouldBlock);
            }
            Err(error) => return Err(self.note_failure(error)),
        };
        if let Some(next) = self.correction(role, pull) {
            records.truncate(first_byte);
            found = Found {
                status: ReadStatus::PastEnd,
                count: 0,
                next,
                ..found
            };
        } else if let Some(term) = role.term() {
            self.corrections.believe(term, pull.queue_reader());
        }
        match found.status {
            ReadStatus::AtEnd if may_wait => return Ok(Attempt::AwaitMessage(found.range.end)),
            ReadStatus::Withheld if may_wait => return Ok(Attempt::AwaitVisible(visible_end)),
            _ => {}
        }

        let mut reply = reply_to(role, settings, pull, &found);
        if let Some(own_id) = self.lost_pulls.id_to_stay_with(role, pull, now) {
            reply.suggested_broker_id = own_id;
        }
        if let Some(term) = role.term()
            && let PullStatus::Moved(_) = reply.status
        {
            moved_event::store(
                &self.appender,
                term,
                &settings.name,
                pull,
                reply.next_offset,
            );
        }
        let counts = Counts::one_call(found.count, records.len() - first_byte);
        self.stats
            .count_pull(&pull.queue.topic, &pull.group.group_name, counts, now);
        Ok(Attempt::Done(reply))
    }

    fn read(
        &self,
        settings: &BrokerSettings,
        pull: &Pull,
        allowance: Allowance,
        records: &mut Vec<u8>,
    ) -> Result<Found, PullError> {
        let expression = self.selectors.expression(settings, pull)?;
        let queue = &*pull.queue;
        let Some(from) = pull.offset else {
            let range = queue.range();
            return Ok(Found {
                status: ReadStatus::BeforeStart,
                count: 0,
                next: range.start,
                range,
                is_old: false,
            });
        };
        let mode = allowance.mode;
        let limits = read_limits(settings, pull, allowance);
        if let Selector::Class = pull.selector {
            let class = self
                .filter_classes
                .get(&queue.topic, &pull.group.group_name);
            let class = &class.ok_or(PullError::NoClass)?;
            let filter = class.filter.as_ref();
            let filter = filter.map_err(|text| PullError::UnsupportedClass(text.clone()))?;
            let judge = Judge::Class(class, filter);
            let store = &self.store;
            return JudgedRead {
                store,
                queue,
                judge,
                from,
                limits,
                mode,
            }
            .run(records);
        }
        self.read_by(&expression, queue, from, limits, mode, records)
    }

    #[inline]
    pub(crate) fn read_by(
        &self,
        expression: &Expression,
        queue: &Queue,
        from: QueueOffset,
        limits: ReadLimits,
        mode: ReadMode,
        records: &mut Vec<u8>,
    ) -> Result<Found, PullError> {
        let store = &self.store;
        match expression {
            Expression::Tags(tags) => Ok(store.read(queue, from, tags, limits, mode, records)?),
            Expression::Sql(filter) => {
                let judge = Judge::Sql(filter);
                JudgedRead {
                    store,
                    queue,
                    judge,
                    from,
                    limits,
                    mode,
                }
                .run(records)
            }
        }
    }

    /// Runs a read that may wait for the disk. `bytes_of` says how much it has read.
    pub(crate) async fn on_disk_reader<T: Send + 'static>(
        self: &Arc<Self>,
        settings: &BrokerSettings,
        read: impl FnOnce() -> T + Send + 'static,
        bytes_of: fn(&T) -> usize,
    ) -> T {
        let cpu_percent = settings
            .paces_cold_reads()
            .then_some(settings.cold_read_cpu_percent.0);
        let reader = self.clone();
        let running = self.disk_readers.begin_read();
        let work = move || {
            let result = match cpu_percent {
                Some(percent) => {
                    reader
                        .disk_readers
                        .run_paced(reader.store.log().end(), percent, read, bytes_of)
                }
                None => read(),
            };
            // The store must be free by the time that a stop goes on.
            drop(reader);
            drop(running);
            result
        };
        self.disk_readers.run(work).await
    }

    /// Where a consumer is sent back to after a lossy election. A follower only turns it away.
    #[inline]
    fn correction(&self, role: &Role, pull: &Pull) -> Option<QueueOffset> {
        let offset = pull.offset?;
        match role.term() {
            Some(term) => self.corrections.correct(term, pull.queue_reader(), offset),
            None => self
                .corrections
                .doubts(pull.queue_reader(), offset)
                .then_some(offset),
        }
    }

    /// Tells the operator of a failure that is the broker's and not the consumer's.
    #[cold]
    pub(crate) fn note_failure(&self, error: PullError) -> PullError {
        if let PullError::Read(cause) = &error {
            warn_throttled!(%cause, "cannot serve a pull");
            if let ReadError::Damaged(damage) = cause {
                *self.damage.lock() = Some(damage.clone());
            }
        }
        error
    }
}

/// A follower may lag, so by default it does not move its consumers' offsets.
#[inline]
fn keeps_offsets(role: &Role, settings: &BrokerSettings) -> bool {
    !role.is_leader() && !settings.slave_checks_offsets
}

#[inline]
fn read_limits(settings: &BrokerSettings, pull: &Pull, allowance: Allowance) -> ReadLimits {
    let max_bytes = pull.max_bytes.min(allowance.bytes);
    let bytes = match allowance.mode {
        ReadMode::Cached => settings.pull_bytes,
        ReadMode::Blocking => settings.old_pull_bytes,
    };
    ReadLimits {
        messages: pull.max_messages.min(settings.pull_messages as usize),
        bytes: max_bytes.min(bytes as usize),
        first_bytes: allowance.bytes,
        old_after_bytes: settings.old_after_bytes(),
        old_messages: pull.max_messages.min(settings.old_pull_messages as usize),
        old_bytes: max_bytes.min(settings.old_pull_bytes as usize),
    }
}

fn reply_to(role: &Role, settings: &BrokerSettings, pull: &Pull, found: &Found) -> PullReply {
    let range = found.range.clone();
    let (mut status, mut next_offset) = match found.status {
        ReadStatus::Found => (PullStatus::Found, found.next),
        ReadStatus::NoMatch => (PullStatus::NoMatch, found.next),
        ReadStatus::AtEnd | ReadStatus::Withheld => (PullStatus::AtEnd, found.next),
        ReadStatus::BeforeStart => (PullStatus::Moved(OutOfRange::BeforeStart), range.start),
        ReadStatus::PastEnd => (
            PullStatus::Moved(OutOfRange::PastEnd),
            offset_after_overrun(role, found),
        ),
    };
    if let PullStatus::Moved(side) = status
        && keeps_offsets(role, settings)
    {
        status = PullStatus::NotHere(side);
        next_offset = next_offset.max(pull.offset.unwrap_or_default());
    }
    let suggested_broker_id = if found.is_old {
        pull.group.which_broker_when_consume_slowly
    } else {
        pull.group.broker_id
    };
    PullReply {
        status,
        next_offset,
        range,
        suggested_broker_id,
    }
}

/// Where a consumer goes on that has asked for an offset past its queue's end.
fn offset_after_overrun(role: &Role, found: &Found) -> QueueOffset {
    if role.may_have_been_cut() {
        found.range.end.min(found.next)
    } else if found.range.start == QueueOffset::ZERO {
        // The original takes this for a queue that was made anew, and starts it over.
        QueueOffset::ZERO
    } else {
        found.range.end
    }
}
