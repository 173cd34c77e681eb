//! The only way by which this broker's own records enter its log.

use std::net::SocketAddrV4;
use std::num::NonZeroU32;
use std::sync::Arc;

use retrorocket_message::config::TopicConfig;
use retrorocket_message::names::{SCHEDULE_TOPIC, TIMER_TOPIC};
use retrorocket_message::properties::{
    self, DELAY, Labels, REAL_QUEUE_ID, REAL_TOPIC, TIMER_DUE, TIMER_STORED,
};
use retrorocket_message::record::{Draft, MAX_PROPERTIES_BYTES, RecordError};
use retrorocket_message::timer::WAITING_QUEUE;
use retrorocket_message::{LogOffset, QueueId, UnixMillis};
use retrorocket_store::{AppendError, Batch, Offer, Store};

use super::message::IllegalMessage;
use crate::role::Term;

/// A delivery adds a property of this length to a timed message.
const DELIVERY_TIME_BYTES: usize = 32;

/// To stage a record is to encode it into a batch, which takes no lock. An append stores the batch.
pub(crate) struct Appender {
    pub(crate) store: Arc<Store>,
    /// The host in the ids of the messages that this broker stores.
    pub(crate) host: SocketAddrV4,
}

impl Appender {
    pub(crate) fn stage(
        &self,
        batch: &mut Batch,
        draft: &Draft<'_>,
        properties: &[u8],
    ) -> Result<(), IllegalMessage> {
        Ok(self
            .store
            .stage(batch, draft, properties, &Labels::of(properties))?)
    }

    /// Stages a message for the schedule topic, from which it is delivered when it is due. A level
    /// beyond the last counts as the last.
    pub(crate) fn stage_delayed(
        &self,
        batch: &mut Batch,
        draft: &Draft<'_>,
        properties: &[u8],
        level: NonZeroU32,
    ) -> Result<(), IllegalMessage> {
        let level = level
            .get()
            .min(self.store.config().delay_levels.len() as u32);
        let level_text = level.to_string();
        let queue_text = draft.queue_id.to_string();
        let changes = [
            (DELAY, level_text.as_bytes()),
            (REAL_TOPIC, draft.topic),
            (REAL_QUEUE_ID, queue_text.as_bytes()),
        ];
        let properties = properties::with(properties, &changes);
        // What is accepted now must also fit later, under its own topic.
        if draft.length_with(&properties) > self.store.max_record_bytes() {
            return Err(IllegalMessage::TooLongOnDelivery);
        }
        let scheduled = Draft {
            topic: SCHEDULE_TOPIC.as_bytes(),
            queue_id: QueueId::new(level - 1),
            ..*draft
        };
        self.stage(batch, &scheduled, &properties)
    }

    /// Stages a message for the timer topic, from which it is delivered once `due` has passed.
    pub(super) fn stage_timed(
        &self,
        batch: &mut Batch,
        draft: &Draft<'_>,
        properties: &[u8],
        due: UnixMillis,
    ) -> Result<(), IllegalMessage> {
        let due_text = due.to_string();
        let now_text = self.store.config().clock.wall_time().to_string();
        let queue_text = draft.queue_id.to_string();
        let changes = [
            (TIMER_DUE, due_text.as_bytes()),
            (TIMER_STORED, now_text.as_bytes()),
            (REAL_TOPIC, draft.topic),
            (REAL_QUEUE_ID, queue_text.as_bytes()),
        ];
        let properties = properties::with(properties, &changes);
        // What is accepted now must also fit later, under its own topic and with one more time.
        let delivered_bytes = properties.len() + DELIVERY_TIME_BYTES;
        if delivered_bytes > MAX_PROPERTIES_BYTES {
            return Err(RecordError::PropertiesTooLong(delivered_bytes).into());
        }
        if draft.length_with(&properties) + DELIVERY_TIME_BYTES > self.store.max_record_bytes() {
            return Err(IllegalMessage::TooLongOnDelivery);
        }
        let waiting = Draft {
            topic: TIMER_TOPIC.as_bytes(),
            queue_id: WAITING_QUEUE,
            ..*draft
        };
        self.stage(batch, &waiting, &properties)
    }

    /// A dead letter is stored at once, whatever delay it last had.
    pub(crate) fn stage_dead_letter(
        &self,
        batch: &mut Batch,
        draft: &Draft<'_>,
        properties: &[u8],
        dead_letters: &TopicConfig,
    ) -> Result<(), IllegalMessage> {
        let dead = Draft {
            topic: dead_letters.topic_name.as_bytes(),
            queue_id: QueueId::ZERO,
            ..*draft
        };
        self.stage(batch, &dead, &properties::without(properties, &[DELAY]))
    }

    /// Stores all of a batch or none of it, and returns the log's new end. The store compares the
    /// term's epoch under its writer's lock, so a master that has been deposed stores nothing.
    #[inline]
    pub(crate) fn append(&self, term: &Term, batch: &mut Batch) -> Result<LogOffset, AppendError> {
        self.store.append(term.epoch(), batch)
    }

    /// Begins an append that may share its write. Returns false if the batch is not taken.
    #[inline]
    pub(crate) fn offer(&self, term: &Term, offer: &Offer, batch: &mut Batch) -> bool {
        self.store.offer(offer, term.epoch(), batch)
    }

    #[inline]
    pub(crate) fn claim(&self, offer: &Offer, batch: &mut Batch) -> Result<LogOffset, AppendError> {
        self.store.claim(offer, batch)
    }
}
