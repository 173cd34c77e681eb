//! Taking a timed message back before it is due.

use std::io;

use retrorocket_message::names::TIMER_TOPIC;
use retrorocket_message::properties::{self, REAL_TOPIC, UNIQUE_KEY};
use retrorocket_message::record::Record;
use retrorocket_message::timer::{self, RecallHandle};
use retrorocket_store::AppendError;

use super::{State, Timers};
use crate::role::Term;
use crate::settings::BrokerSettings;

#[derive(Debug, thiserror::Error)]
pub enum RecallError {
    #[error("recallMessageEnable is false")]
    Disabled,
    #[error("a recall finds its message in the key index, and messageIndexEnable is false")]
    NoIndex,
    #[error("there is no topic {0}")]
    UnknownTopic(String),
    #[error("the handle is for the broker {0}")]
    OtherBroker(String),
    #[error("the message's time has passed")]
    TooLate,
    #[error("the key index has no such message")]
    NotFound,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Append(#[from] AppendError),
}

impl Timers {
    /// When this succeeds, the message is never delivered. So a repeat succeeds too. This may wait for
    /// the disk.
    pub fn recall(
        &self,
        term: &Term,
        settings: &BrokerSettings,
        handle: &RecallHandle,
    ) -> Result<(), RecallError> {
        if !settings.allows_recall {
            return Err(RecallError::Disabled);
        }
        if !settings.index_enabled {
            return Err(RecallError::NoIndex);
        }
        if self.topics.get(&handle.topic).is_none() {
            return Err(RecallError::UnknownTopic(handle.topic.clone()));
        }
        if handle.broker_name != settings.name {
            return Err(RecallError::OtherBroker(handle.broker_name.clone()));
        }
        self.publish_appended()?;
        self.when_replayed(|state| self.settle_recalled(term, state, handle))
    }

    /// A send that was repeated has left several records, and so has one that was written forward.
    fn settle_recalled(
        &self,
        term: &Term,
        state: &mut State,
        handle: &RecallHandle,
    ) -> Result<(), RecallError> {
        if handle.due < self.now() {
            return Err(RecallError::TooLate);
        }
        let store = &self.queues.store;
        let mut run = self.begin_run();
        let mut is_found = false;
        store.visit_by_key(TIMER_TOPIC, &handle.unique_key, &mut |record| {
            let topic = properties::get_str(record.properties, REAL_TOPIC);
            if topic == Some(&handle.topic) && is_named_by(record, handle) {
                is_found = true;
                if state.waiting.contains(record.queue_offset()) {
                    run.settled.push(record.queue_offset());
                }
            }
        })?;
        if !is_found {
            return Err(RecallError::NotFound);
        }
        if run.settled.is_empty() && self.was_delivered(handle)? {
            return Err(RecallError::TooLate);
        }
        Ok(self.finish_run(term, state, run)?)
    }

    /// The clock may have been set back since the delivery, or this may be another master.
    fn was_delivered(&self, handle: &RecallHandle) -> io::Result<bool> {
        let store = &self.queues.store;
        let mut is_delivered = false;
        store.visit_by_key(&handle.topic, &handle.unique_key, &mut |record| {
            is_delivered |= is_named_by(record, handle);
        })?;
        Ok(is_delivered)
    }
}

fn is_named_by(record: &Record<'_>, handle: &RecallHandle) -> bool {
    properties::get_str(record.properties, UNIQUE_KEY) == Some(&handle.unique_key)
        && timer::due_time(record.properties) == Some(handle.due)
}
