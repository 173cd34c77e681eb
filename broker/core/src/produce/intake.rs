//! Checking a send, and turning it into records.

use std::net::SocketAddrV4;
use std::sync::Arc;

use retrorocket_message::config::{FilterType, TopicConfig};
use retrorocket_message::flags::{Permission, RecordFlags, TransactionState};
use retrorocket_message::names::{
    self, MAX_TOPIC_BYTES, RETRY_PREFIX, SCHEDULE_TOPIC, TEMPLATE_TOPIC,
};
use retrorocket_message::properties::{self, PRODUCER_GROUP};
use retrorocket_message::record::{Draft, MAX_PROPERTIES_BYTES, RecordError};
use retrorocket_message::{LogOffset, QueueId, compression};
use retrorocket_store::{Batch, Store, folder_name};

use super::appender::Appender;
use super::batch_items::BatchItem;
use super::message::{
    Effort, IllegalMessage, LongWork, MAX_OPEN_TRANSACTIONS, NewMessage, SendError,
};
use super::options::SendOptions;
use super::transaction_id;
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
        if is_prepared && term.pauses.has(Pause::Transactions) {
            return Err(SendError::Paused(Pause::Transactions));
        }
        let retrying_group = message.topic.strip_prefix(RETRY_PREFIX);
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
        } else {
            self.stage_one(&draft, message.properties, &options, batch)?;
        }
        Ok(Accepted {
            topic,
            queue_id,
            skips_wait: options.skips_wait,
            is_prepared,
            transaction_key,
        })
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
        if name == TEMPLATE_TOPIC || name == SCHEDULE_TOPIC || name == settings.cluster {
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
            if options.delay_level.is_some() {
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

    /// Lets a producer be asked about its group's transactions before its first heartbeat.
    pub(super) fn add_preparer(&self, group: &str, link: &Arc<dyn ClientLink>) {
        let member = Member {
            link: link.clone(),
            client: Arc::default(),
        };
        // If the table of members is full, the producer is asked after its heartbeat or not at all.
        _ = self.members.join_producers(Kind::Preparer, group, member);
    }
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
mod tests {

    use super::*;
    use crate::table::Promotion;
    use crate::testing::{GROUP, TOPIC, TestCore, message};

    #[test]
    fn a_send_that_is_too_long_creates_no_topic() {
        let core = TestCore::master("maxMessageSize=200");
        let refusal = core.send_message(NewMessage {
            topic: "New",
            ..message(&[0; 201])
        });
        assert!(matches!(
            refusal,
            Err(SendError::Illegal(IllegalMessage::TooLong { .. }))
        ));
        assert!(core.state.topics.get("New").is_none());
    }

    #[test]
    fn a_consumer_that_retries_a_transactions_message_does_not_become_its_producer() {
        let core = TestCore::follower("");
        core.elect(Promotion::Election);
        let retry = NewMessage {
            topic: &names::retry_topic(GROUP),
            sys_flag: RecordFlags::empty().with_transaction_state(TransactionState::Prepared),
            properties: b"PGROUP\x01producers\x02",
            ..message(b"again")
        };
        assert_eq!(core.send_message(retry).unwrap().transaction_id, None);
    }

    #[test]
    fn a_producer_cannot_commit_its_message_by_a_flag() {
        let core = TestCore::master("");
        let sys_flag = RecordFlags::empty().with_transaction_state(TransactionState::Committed);
        let receipt = core
            .send_message(NewMessage {
                sys_flag,
                ..message(b"body")
            })
            .unwrap();
        let mut buffer = Vec::new();
        let record = core
            .store
            .record_at(receipt.log_offset, &mut buffer)
            .unwrap()
            .unwrap();
        assert_eq!(record.sys_flag(), RecordFlags::empty());
    }

    #[test]
    fn a_retry_at_its_limit_becomes_a_dead_letter() {
        let core = TestCore::master("");
        let retry_topic = names::retry_topic(GROUP);
        let retry = NewMessage {
            topic: &retry_topic,
            retry_limit: Some(2),
            ..message(b"last")
        };
        core.send_message(NewMessage {
            reconsume_times: 1,
            body: b"again",
            ..retry
        })
        .unwrap();
        core.send_message(NewMessage {
            reconsume_times: 2,
            ..retry
        })
        .unwrap();
        assert_eq!(core.bodies(&retry_topic), ["again"]);
        assert_eq!(core.bodies(&names::dead_letter_topic(GROUP)), ["last"]);
    }

    #[test]
    fn a_batch_with_a_short_item_stores_none_of_its_items() {
        let core = TestCore::master("");
        let item = b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02hi\0\0";
        let two_items = item.repeat(2);
        let batch = NewMessage {
            is_batch: true,
            ..message(&two_items)
        };
        let refusal = core.send_message(NewMessage {
            body: &two_items[..item.len() + 5],
            ..batch
        });
        assert!(matches!(
            refusal,
            Err(SendError::Illegal(IllegalMessage::ShortBatchItem))
        ));
        core.send_message(batch).unwrap();
        assert_eq!(core.bodies(TOPIC), ["hi", "hi"]);
    }
}
