//! Messages that a consumer could not handle. They are retried later, or put among the dead
//! letters.

use std::io;
use std::num::NonZeroU32;
use std::sync::Arc;

use retrorocket_message::config::{GroupConfig, TopicConfig};
use retrorocket_message::flags::Permission;
use retrorocket_message::properties::{self, ORIGIN_MESSAGE_ID, RETRY_TOPIC, WAIT};
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::{LogOffset, QueueId};
use retrorocket_store::{AppendError, Batch, Store};

use crate::produce::{Appender, IllegalMessage};
use crate::role::{CurrentRole, Term};
use crate::settings::BrokerSettings;
use crate::state::{GroupError, Groups, TopicError, Topics};
use crate::stats::Stats;

const FIRST_RETRY_LEVEL: NonZeroU32 = NonZeroU32::new(3).unwrap();

/// When a message that is sent back is tried again.
#[derive(Clone, Copy)]
pub enum RetryDelay {
    /// The delay rises by one level with each retry.
    Rising,
    Level(NonZeroU32),
    /// It becomes a dead letter.
    Never,
}

#[derive(Clone, Copy)]
pub struct SendBack<'a> {
    pub group: &'a str,
    pub log_offset: LogOffset,
    pub delay: RetryDelay,
    /// How often the consumer lets the message be retried, if that is not left to its group.
    pub retry_limit: Option<i32>,
    pub is_unit_mode: bool,
    /// The retry is taken even by a broker that is being drained.
    pub has_no_other_broker: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SendBackError {
    #[error("this broker is stopping")]
    Stopping,
    #[error("the broker takes no messages")]
    BrokerNotWritable,
    #[error("the topic {0} takes no messages")]
    TopicNotWritable(String),
    #[error("no message starts at that log offset")]
    NoMessage,
    #[error(transparent)]
    Group(#[from] GroupError),
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Read(#[from] io::Error),
    #[error(transparent)]
    Illegal(#[from] IllegalMessage),
    #[error(transparent)]
    Append(#[from] AppendError),
}

pub struct Retries {
    pub(crate) store: Arc<Store>,
    pub(crate) appender: Arc<Appender>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) stats: Arc<Stats>,
}

impl Retries {
    /// Stores a copy of a message for its group alone. This may wait for the disk.
    pub fn send_back(
        &self,
        term: &Term,
        settings: &BrokerSettings,
        request: SendBack<'_>,
    ) -> Result<(), SendBackError> {
        let group = self.groups.get_or_create(request.group, settings)?;
        if !settings.permitted().contains(Permission::WRITE) && !request.has_no_other_broker {
            return Err(SendBackError::BrokerNotWritable);
        }
        // This is how an operator switches a group's retries off.
        if group.retry_queue_nums <= 0 {
            return Ok(());
        }
        if self.role.is_stopping() {
            return Err(SendBackError::Stopping);
        }
        let retry_topic =
            self.topics
                .retry_topic(request.group, group.retry_queue_nums, request.is_unit_mode)?;
        if !retry_topic.perm.contains(Permission::WRITE) {
            return Err(SendBackError::TopicNotWritable(
                retry_topic.topic_name.clone(),
            ));
        }

        // After an error the client would store the message again by itself. So a message whose
        // topic was deleted is dropped without one.
        if self.is_deleted(request.log_offset)? {
            return Ok(());
        }
        let mut buffer = Vec::new();
        let record = self.store.record_at(request.log_offset, &mut buffer)?;
        let record = record
            .filter(Record::is_queued)
            .ok_or(SendBackError::NoMessage)?;

        let mut batch = self.stage_copy(&record, request, &group, &retry_topic)?;
        self.appender.append(term, &mut batch)?;
        let topic = String::from_utf8_lossy(first_topic_of(&record));
        self.stats
            .count_send_back(&topic, request.group, batch.byte_length());
        Ok(())
    }

    /// This is for a message that has had its retries without the retry topic. It may wait for the disk.
    pub(super) fn store_dead_letter(
        &self,
        term: &Term,
        group: &str,
        record: &Record<'_>,
        retries: i32,
    ) -> Result<(), SendBackError> {
        let draft = Draft {
            store_host: self.appender.host,
            reconsume_times: retries,
            ..record.to_draft()
        };
        let mut batch = self.store.new_batch();
        let dead_letters = self.topics.dead_letter_topic(group)?;
        self.appender.stage_dead_letter(
            &mut batch,
            &draft,
            &properties_of_copy(record),
            &dead_letters,
        )?;
        self.appender.append(term, &mut batch)?;
        Ok(())
    }

    fn is_deleted(&self, log_offset: LogOffset) -> io::Result<bool> {
        let tombstones = self.store.tombstones();
        let mut buffer = Vec::new();
        let Some(record) = self.store.any_record_at(log_offset, &mut buffer)? else {
            return Ok(false);
        };
        Ok(tombstones.hides(record.topic, log_offset)
            || tombstones.hides(first_topic_of(&record), log_offset))
    }

    fn stage_copy(
        &self,
        record: &Record<'_>,
        request: SendBack<'_>,
        group: &GroupConfig,
        retry_topic: &TopicConfig,
    ) -> Result<Batch, SendBackError> {
        let properties = properties_of_copy(record);

        // A queue that consumers do not read would hide the message.
        let queue_count = group
            .retry_queue_nums
            .min(retry_topic.read_queue_nums)
            .max(1);
        let retries = record.reconsume_times();
        let draft = Draft {
            topic: retry_topic.topic_name.as_bytes(),
            queue_id: QueueId::new(fastrand::u32(..queue_count as u32)),
            store_host: self.appender.host,
            reconsume_times: retries.saturating_add(1),
            ..record.to_draft()
        };
        let level = match request.delay {
            _ if retries >= request.retry_limit.unwrap_or(group.retry_max_times) => None,
            RetryDelay::Never => None,
            RetryDelay::Rising => Some(FIRST_RETRY_LEVEL.saturating_add(retries.max(0) as u32)),
            RetryDelay::Level(level) => Some(level),
        };

        let mut batch = self.store.new_batch();
        match level {
            Some(level) => self
                .appender
                .stage_delayed(&mut batch, &draft, &properties, level)?,
            None => {
                let dead_letters = self.topics.dead_letter_topic(request.group)?;
                self.appender
                    .stage_dead_letter(&mut batch, &draft, &properties, &dead_letters)?;
            }
        }
        Ok(batch)
    }
}

fn properties_of_copy(record: &Record<'_>) -> Vec<u8> {
    let own_id = record.id().to_string();
    let first_id =
        properties::get(record.properties, ORIGIN_MESSAGE_ID).unwrap_or(own_id.as_bytes());
    let changes = [
        (RETRY_TOPIC, first_topic_of(record)),
        (ORIGIN_MESSAGE_ID, first_id),
        (WAIT, b"false"),
    ];
    properties::with(record.properties, &changes)
}

/// The topic that a message was sent to before any retry.
fn first_topic_of<'a>(record: &Record<'a>) -> &'a [u8] {
    properties::get(record.properties, RETRY_TOPIC).unwrap_or(record.topic)
}

#[cfg(test)]
mod tests {
    use retrorocket_message::names::{self, SCHEDULE_TOPIC};

    use super::*;
    use crate::produce::NewMessage;
    use crate::testing::{GROUP, TOPIC, TestCore, message};

    fn send_back(core: &TestCore, log_offset: LogOffset) -> Result<(), SendBackError> {
        let request = SendBack {
            group: GROUP,
            log_offset,
            delay: RetryDelay::Rising,
            retry_limit: Some(3),
            is_unit_mode: false,
            has_no_other_broker: false,
        };
        core.retries
            .send_back(&core.term(), &core.settings.get(), request)
    }

    fn send_back_after(retries: i32) -> TestCore {
        let core = TestCore::master("");
        let receipt = core
            .send_message(NewMessage {
                reconsume_times: retries,
                ..message(b"hard")
            })
            .unwrap();
        send_back(&core, receipt.log_offset).unwrap();
        core
    }

    #[test]
    fn the_third_retry_waits_at_the_fifth_level() {
        let core = send_back_after(2);
        assert_eq!(
            core.store
                .queues()
                .range(SCHEDULE_TOPIC, QueueId::new(4))
                .end
                .get(),
            1
        );
    }

    #[test]
    fn a_message_at_its_limit_becomes_a_dead_letter() {
        assert_eq!(
            send_back_after(3).bodies(&names::dead_letter_topic(GROUP)),
            ["hard"]
        );
    }

    #[test]
    fn an_offset_within_a_message_is_refused() {
        let core = TestCore::master("");
        let receipt = core.send("body").unwrap();
        assert!(matches!(
            send_back(&core, receipt.log_offset + 1),
            Err(SendBackError::NoMessage)
        ));
    }

    #[test]
    fn a_deleted_message_is_dropped_without_an_error() {
        let core = TestCore::master("");
        let receipt = core.send("body").unwrap();
        core.admin.topics.delete(&core.role.get(), TOPIC).unwrap();
        let log_end = core.store.log().end();
        send_back(&core, receipt.log_offset).unwrap();
        assert_eq!(core.store.log().end(), log_end);
    }
}
