//! Checking a send, and turning it into records.

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_message::config::{FilterType, TopicConfig};
use retrorocket_message::flags::{Permission, RecordFlags, TransactionState};
use retrorocket_message::names::{self, MAX_TOPIC_BYTES, RETRY_PREFIX, TEMPLATE_TOPIC};
use retrorocket_message::properties::{self, CLUSTER, PRODUCER_GROUP};
use retrorocket_message::record::{Draft, MAX_PROPERTIES_BYTES, RecordError};
use retrorocket_message::timer::RecallHandle;
use retrorocket_message::{LogOffset, QueueId, UnixMillis, compression};
use retrorocket_store::{Batch, Store, folder_name};

use super::appender::Appender;
use super::batch_items::BatchItem;
use super::message::{
    Effort, IllegalMessage, LongWork, MAX_OPEN_TRANSACTIONS, NewMessage, SendError,
};
use super::options::SendOptions;
use super::timing::{AskedTime, TimeProperty};
use super::transaction_id;
use crate::limiter::Verdict;
use crate::link::ClientLink;
use crate::role::{CurrentRole, Pause, Term};
use crate::settings::BrokerSettings;
use crate::state::{GroupError, Groups, Kind, Member, Members, Quotas, TopicError, Topics};
use crate::stats::Stats;

/// An async worker inflates no more than this, and stores no longer body.
const MAX_INLINE_BYTES: usize = 256 << 10;

/// A send that has passed its checks.
pub(super) struct Accepted {
    pub(super) topic: Arc<TopicConfig>,
    pub(super) queue_id: QueueId,
    pub(super) skips_wait: bool,
    /// It is the first half of a transaction.
    pub(super) is_prepared: bool,
    /// The transaction's id, if that does not depend on its place in the log.
    pub(super) transaction_key: Option<Box<str>>,
    /// Only a timed message with a unique key has one.
    pub(super) recall_handle: Option<Box<str>>,
    /// Its sender may be waiting for a reply.
    pub(super) is_request: bool,
}

/// What the sends of all connections share.
pub struct Intake {
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) members: Arc<Members>,
    pub(crate) stats: Arc<Stats>,
}

impl Intake {
    /// The host in the ids of the messages that this broker stores.
    #[inline]
    pub fn host(&self) -> SocketAddrV4 {
        self.appender.host
    }

    /// Adds a send's records to `batch`. After an error, the batch may hold some of them.
    /// `last_topic` is that of the batch's last send.
    #[inline]
    pub(super) fn stage(
        &self,
        term: &Term,
        settings: &BrokerSettings,
        message: &NewMessage<'_>,
        effort: Effort,
        last_topic: Option<&Arc<TopicConfig>>,
        batch: &mut Batch,
    ) -> Result<Accepted, SendError> {
        if effort == Effort::Short
            && let Some(work) = self.long_work_of(message)
        {
            return Err(SendError::NeedsTurn(work));
        }
        let options = SendOptions::parse(message.properties)?;
        let retrying_group = message.topic.strip_prefix(RETRY_PREFIX);
        // A retry still has the properties of its first send, which ask for nothing any more.
        let is_request = options.wants_reply && retrying_group.is_none();
        let asked_time = options.time.filter(|_| retrying_group.is_none());
        let due = match asked_time {
            Some(asked) => self.due_time(term, settings, message, &options, asked)?,
            None => None,
        };
        let topic = match last_topic {
            Some(topic) if topic.topic_name == message.topic => topic.clone(),
            _ => self.destination(settings, message)?,
        };
        let queue_id = choose_queue(&topic, message.queue_id)?;
        // As in 3.2.6, a broker's permission stops only the sends that cannot go to another broker.
        if topic.order && !settings.permitted().contains(Permission::WRITE) {
            return Err(SendError::BrokerNotWritable);
        }
        if options.is_transactional && settings.reject_transactions {
            return Err(SendError::TransactionsRejected);
        }

        let transcoded = match effort {
            Effort::Short => None,
            Effort::Long => check_compression(message)?,
        };
        let draft = Draft {
            topic: message.topic.as_bytes(),
            queue_id,
            flag: message.flag,
            sys_flag: stored_flags(message, &topic),
            born_time: message.born_time,
            born_host: message.born_host,
            store_host: self.host(),
            reconsume_times: message.reconsume_times,
            prepared_offset: LogOffset::ZERO,
            body: transcoded.as_deref().unwrap_or(message.body),
        };
        check_length(settings, draft.length_with(message.properties))?;

        let is_prepared = draft.sys_flag.transaction_state() == TransactionState::Prepared;
        if term.pauses.has(Pause::Sends) {
            return Err(SendError::Paused(Pause::Sends));
        }
        if is_prepared && term.pauses.has(Pause::Rollback) {
            return Err(SendError::Paused(Pause::Rollback));
        }
        let mut transaction_key = None;
        if is_prepared {
            transaction_key = transaction_id::by_key(message.properties).map(Box::from);
            let group = properties::get(message.properties, PRODUCER_GROUP).unwrap_or_default();
            names::check_producer_group(group).map_err(GroupError::from)?;
        }
        if message.is_batch {
            let is_compressed = draft.sys_flag.contains(RecordFlags::COMPRESSED);
            if is_prepared
                || is_compressed
                || retrying_group.is_some()
                || options.delay_level.is_some()
            {
                return Err(IllegalMessage::NotForBatch.into());
            }
            self.stage_batch(settings, &draft, message.properties, batch)?;
        } else if let Some(group) = retrying_group {
            self.stage_retry(settings, group, message, draft, &options, batch)?;
        } else if is_request || asked_time.is_some() {
            let properties = stored_properties(settings, message.properties, &options);
            match due {
                Some(due) => self.appender.stage_timed(batch, &draft, &properties, due)?,
                None => self.stage_one(&draft, &properties, &options, batch)?,
            }
        } else {
            self.stage_one(&draft, message.properties, &options, batch)?;
        }
        Ok(Accepted {
            recall_handle: due
                .and_then(|due| recall_handle(settings, message.topic, &options, due)),
            is_request,
            topic,
            queue_id,
            skips_wait: options.skips_wait,
            is_prepared,
            transaction_key,
        })
    }

    /// Returns none if the message is not to wait for the time that it asks for.
    fn due_time(
        &self,
        term: &Term,
        settings: &BrokerSettings,
        message: &NewMessage<'_>,
        options: &SendOptions<'_>,
        asked: AskedTime<'_>,
    ) -> Result<Option<UnixMillis>, SendError> {
        if message.is_batch {
            return Err(IllegalMessage::NotForBatch.into());
        }
        if message.sys_flag.transaction_state() == TransactionState::Prepared {
            return Err(IllegalMessage::TimedTransaction.into());
        }
        if options.delay_level.is_some() {
            return Ok(None);
        }
        if !settings.takes_timers {
            return Err(SendError::TimersDisabled);
        }
        let now = self.store.config().clock.wall_time();
        let due = asked.due(now, Duration::from_secs(settings.max_timer_seconds.into()))?;
        if due.is_some() && term.pauses.has(Pause::Rollback) {
            return Err(SendError::Paused(Pause::Rollback));
        }
        Ok(due)
    }

    /// If this returns none for a compressed body, that body has been checked.
    #[inline]
    fn long_work_of(&self, message: &NewMessage<'_>) -> Option<LongWork> {
        let is_long = message.body.len() > MAX_INLINE_BYTES;
        let is_quick_to_check = || {
            !is_long
                && compression::is_short_zlib(
                    message.sys_flag,
                    message.body,
                    MAX_INLINE_BYTES as u64,
                )
        };
        if message.sys_flag.contains(RecordFlags::COMPRESSED) && !is_quick_to_check() {
            return Some(LongWork::Inflating);
        }
        if is_long {
            return Some(LongWork::Writing);
        }
        self.store
            .log()
            .is_held_up()
            .then_some(LongWork::WaitingForDisk)
    }

    /// The send's topic, which is created if it is unknown.
    #[inline]
    fn destination(
        &self,
        settings: &BrokerSettings,
        message: &NewMessage<'_>,
    ) -> Result<Arc<TopicConfig>, SendError> {
        let name = message.topic;
        let reserved = || TopicError::Reserved(name.into()).into();
        if name == TEMPLATE_TOPIC || names::holds_waiting_messages(name) || name == settings.cluster
        {
            return Err(reserved());
        }
        if self.role.is_stopping() {
            return Err(SendError::Stopping);
        }
        match self.topics.get(name) {
            Some(topic) if folder_name(name.as_bytes()).is_some() => Ok(topic),
            // Java may have accepted a name that cannot be a folder's.
            Some(_) => Err(reserved()),
            None => {
                check_before_creating(settings, message)?;
                Ok(self
                    .topics
                    .create_for_send(name, message.auto_create, settings)?)
            }
        }
    }

    /// A transaction is never delayed.
    #[inline]
    fn stage_one(
        &self,
        draft: &Draft<'_>,
        properties: &[u8],
        options: &SendOptions<'_>,
        batch: &mut Batch,
    ) -> Result<(), SendError> {
        if draft.sys_flag.transaction_state() == TransactionState::Prepared {
            if self.store.transactions().open_count() >= MAX_OPEN_TRANSACTIONS {
                return Err(SendError::TooManyTransactions);
            }
        } else if let Some(level) = options.delay_level {
            return Ok(self
                .appender
                .stage_delayed(batch, draft, properties, level)?);
        }
        self.store
            .stage(batch, draft, properties, &options.labels)
            .map_err(IllegalMessage::from)?;
        Ok(())
    }

    /// A consumer sends a message to its group's retry topic when it could not send it back.
    fn stage_retry(
        &self,
        settings: &BrokerSettings,
        group: &str,
        message: &NewMessage<'_>,
        draft: Draft<'_>,
        options: &SendOptions<'_>,
        batch: &mut Batch,
    ) -> Result<(), SendError> {
        let config = self.groups.get_or_create(group, settings)?;
        if draft.reconsume_times < message.retry_limit.unwrap_or(config.retry_max_times) {
            return self.stage_one(&draft, message.properties, options, batch);
        }
        let dead_letters = self.topics.dead_letter_topic(group)?;
        Ok(self
            .appender
            .stage_dead_letter(batch, &draft, message.properties, &dead_letters)?)
    }

    /// Each item of a batch becomes an ordinary record.
    fn stage_batch(
        &self,
        settings: &BrokerSettings,
        whole: &Draft<'_>,
        shared_properties: &[u8],
        batch: &mut Batch,
    ) -> Result<(), SendError> {
        let first_byte = batch.byte_length();
        let mut rest = whole.body;
        let mut properties = Vec::new();
        loop {
            let item = BatchItem::take(&mut rest).ok_or(IllegalMessage::ShortBatchItem)?;
            properties.clear();
            item.merge_properties(shared_properties, &mut properties);
            let options = SendOptions::parse(&properties)?;
            if options.delay_level.is_some() || options.time.is_some() {
                return Err(IllegalMessage::NotForBatch.into());
            }
            let draft = Draft {
                flag: item.flag,
                body: item.body,
                ..*whole
            };
            self.stage_one(&draft, &properties, &options, batch)?;
            check_length(settings, batch.byte_length() - first_byte)?;
            if rest.is_empty() {
                return Ok(());
            }
        }
    }

    /// Returns when the send may be answered, if it is paced. Unless `may_wait`, it is refused then.
    #[inline]
    pub(super) fn charge_quota(
        &self,
        topic: &str,
        messages: usize,
        bytes: usize,
        may_wait: bool,
    ) -> Result<Option<Instant>, SendError> {
        let Some(limiter) = self.quotas.limiter(topic) else {
            return Ok(None);
        };
        match limiter.admit(messages, bytes, may_wait, self.store.config().clock.now()) {
            Verdict::Pass => Ok(None),
            Verdict::Pace(until) => Ok(Some(until)),
            Verdict::Refuse => Err(SendError::OverQuota {
                topic: topic.into(),
                quota: limiter.quota(),
            }),
        }
    }

    /// Makes a sender known before its first heartbeat: a producer by its group, so that it can be asked
    /// about transactions, or a requester by its client id.
    pub(super) fn add_sender(&self, kind: Kind, name: &[u8], link: &Arc<dyn ClientLink>) {
        let member = Member {
            link: link.clone(),
            client: Arc::default(),
        };
        // If the table of members is full, the sender is known after its heartbeat or not at all.
        _ = self
            .members
            .join_senders(kind, &String::from_utf8_lossy(name), member);
    }
}

/// A delay level overrules a time, and a responder has to know the cluster to reply to.
fn stored_properties(settings: &BrokerSettings, sent: &[u8], options: &SendOptions<'_>) -> Vec<u8> {
    let mut stored = match options.delay_level {
        Some(_) => properties::without(sent, &TimeProperty::NAMES),
        None => sent.to_vec(),
    };
    if options.wants_reply {
        stored = properties::with(&stored, &[(CLUSTER, settings.cluster.as_bytes())]);
    }
    stored
}

fn recall_handle(
    settings: &BrokerSettings,
    topic: &str,
    options: &SendOptions<'_>,
    due: UnixMillis,
) -> Option<Box<str>> {
    let unique_key = str::from_utf8(options.labels.unique_key).ok()?;
    let handle = RecallHandle {
        topic: topic.into(),
        broker_name: settings.name.clone(),
        due,
        unique_key: unique_key.into(),
    };
    (!unique_key.is_empty()).then(|| handle.to_string().into())
}

/// A send whose topic, properties or body is too long for any record creates no topic.
fn check_before_creating(
    settings: &BrokerSettings,
    message: &NewMessage<'_>,
) -> Result<(), IllegalMessage> {
    if message.topic.len() > MAX_TOPIC_BYTES {
        return Err(RecordError::TopicTooLong(message.topic.len()).into());
    }
    if message.properties.len() > MAX_PROPERTIES_BYTES {
        return Err(RecordError::PropertiesTooLong(message.properties.len()).into());
    }
    check_length(settings, message.body.len())
}

#[inline]
fn choose_queue(topic: &Arc<TopicConfig>, wanted: Option<QueueId>) -> Result<QueueId, SendError> {
    let any = || QueueId::new(fastrand::u32(..topic.write_queue_nums.max(1) as u32));
    let chosen = wanted.unwrap_or_else(any);
    if chosen.to_wire() >= topic.queue_count() {
        return Err(SendError::NoSuchQueue(topic.clone()));
    }
    Ok(chosen)
}

#[inline]
fn check_length(settings: &BrokerSettings, length: usize) -> Result<(), IllegalMessage> {
    let limit = settings.max_message_bytes.0 as usize;
    if length > limit {
        return Err(IllegalMessage::TooLong { length, limit });
    }
    Ok(())
}

/// Returns the body in zlib, if it came in another codec. A consumer that cannot inflate a body
/// drops the messages after it too, so such a body is never stored.
#[inline]
fn check_compression(message: &NewMessage<'_>) -> Result<Option<Vec<u8>>, IllegalMessage> {
    if !message.sys_flag.contains(RecordFlags::COMPRESSED) {
        return Ok(None);
    }
    compression::normalise(message.sys_flag, message.body).map_err(IllegalMessage::NotCompressed)
}

/// Only the broker decides transactions, and no later version's form of a record is ever written.
#[inline]
fn stored_flags(message: &NewMessage<'_>, topic: &TopicConfig) -> RecordFlags {
    let sent = message.sys_flag;
    let mut stored = sent & (RecordFlags::COMPRESSED | RecordFlags::MULTI_TAG);
    if topic.topic_filter_type == FilterType::MultiTag {
        stored.insert(RecordFlags::MULTI_TAG);
    }
    // A 3.2.6 consumer leaves a transaction's marks on a retry, and nobody would commit that.
    if sent.transaction_state() == TransactionState::Prepared
        && !message.topic.starts_with(RETRY_PREFIX)
    {
        stored = stored.with_transaction_state(TransactionState::Prepared);
    }
    stored
}

#[cfg(test)]
mod tests;
