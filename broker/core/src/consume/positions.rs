//! A consumer's offsets: committing one, and finding where to start.

use std::sync::Arc;

use retrorocket_message::names::NameError;
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_service::tasks::blocking;
use retrorocket_store::Store;

use super::corrections::{Corrections, QueueReader};
use crate::role::Role;
use crate::settings::BrokerSettings;
use crate::state::{Groups, HiddenMessages, Offsets, OffsetsFull, Topics};

#[derive(Debug, thiserror::Error)]
pub enum CommitError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("the topic has no queue {0}")]
    NoSuchQueue(QueueId),
    #[error(transparent)]
    Full(#[from] OffsetsFull),
}

/// What a group is told about a queue in which it has no offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewGroupStart {
    /// It starts at the beginning of a young queue, so that it misses nothing that was sent just
    /// before. A queue is young while its first message is not old.
    FirstIfYoung,
    /// It is told nothing, and decides by itself.
    Undecided,
}

pub struct Positions {
    pub(crate) store: Arc<Store>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) hidden: Arc<HiddenMessages>,
    pub(crate) corrections: Arc<Corrections>,
}

impl Positions {
    /// With no offset, the group has none in the queue any more. A group that pops goes on from here.
    pub fn commit(
        &self,
        role: &Role,
        reader: QueueReader<'_>,
        offset: Option<QueueOffset>,
    ) -> Result<(), CommitError> {
        let QueueReader {
            group,
            topic,
            queue_id,
            ..
        } = reader;
        self.groups.check_name(group)?;
        // Consumers go on committing after their topic is deleted, which must not bring its offsets
        // back.
        let Some(config) = self.topics.get(topic) else {
            return Ok(());
        };
        // A queue that was taken from its topic may still be drained.
        let is_known = queue_id.to_wire() < config.queue_count()
            || self.offsets.get(topic, group, queue_id).is_some()
            || self.store.queues().find(topic, queue_id).is_some();
        if !is_known {
            return Err(CommitError::NoSuchQueue(queue_id));
        }
        match role.term() {
            Some(term) => {
                let offset = offset.map(|offset| {
                    self.corrections
                        .correct(term, reader, offset)
                        .unwrap_or(offset)
                });
                let set = || self.offsets.set(topic, group, queue_id, offset);
                self.hidden.restart_queue(topic, group, queue_id, set)?;
            }
            None => self
                .offsets
                .set_unreported(topic, group, queue_id, offset)?,
        }
        Ok(())
    }

    /// Where a consumer goes on in a queue. Returns none if it has to decide that by itself.
    pub fn start(
        &self,
        role: &Role,
        settings: &BrokerSettings,
        reader: QueueReader<'_>,
        if_new: NewGroupStart,
    ) -> Option<QueueOffset> {
        let QueueReader {
            group,
            topic,
            queue_id,
            ..
        } = reader;
        let committed = self.offsets.get(topic, group, queue_id);
        // A new group has read nothing that could have been lost, and may start where it likes.
        if let Some(term) = role.term().filter(|_| committed.is_none()) {
            self.corrections.believe(term, reader);
        }
        if committed.is_some() || if_new == NewGroupStart::Undecided {
            return committed;
        }

        first_if_young(&self.store, settings, topic, queue_id)
    }
}

/// The first offset of a queue, unless that message is old or has expired.
pub(crate) fn first_if_young(
    store: &Store,
    settings: &BrokerSettings,
    topic: &str,
    queue_id: QueueId,
) -> Option<QueueOffset> {
    let first = store.tombstones().first_offset(topic, queue_id);
    let Some(queue) = store.queues().find(topic, queue_id) else {
        return Some(first);
    };
    if queue.range().start > first {
        return None;
    }
    let is_old = match blocking(|| store.log_offset_of(&queue, first)) {
        Ok(Some(at)) => store.log().end().distance_from(at) > settings.old_after_bytes(),
        // A client takes any failure for "start at the end", so a failed read counts as young.
        Ok(None) | Err(_) => false,
    };
    (!is_old).then_some(first)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::ConnectionId;
    use crate::testing::{GROUP, QUEUE, TOPIC, TestCore};

    const READER: QueueReader<'_> = QueueReader {
        connection: ConnectionId(1),
        group: GROUP,
        topic: TOPIC,
        queue_id: QUEUE,
    };

    fn start_of_new_group(settings: &str) -> Option<QueueOffset> {
        let core = TestCore::master(settings);
        core.send("first").unwrap();
        core.consume.positions.start(
            &core.role.get(),
            &core.settings.get(),
            READER,
            NewGroupStart::FirstIfYoung,
        )
    }

    #[test]
    fn a_new_group_starts_at_the_beginning_only_of_a_young_queue() {
        assert_eq!(start_of_new_group(""), Some(QueueOffset::ZERO));
        assert_eq!(start_of_new_group("accessMessageInMemoryMaxRatio=0"), None);
    }

    #[test]
    fn a_commit_after_a_deletion_brings_no_offset_back() {
        let core = TestCore::master("");
        let role = core.role.get();
        let commit = || {
            core.consume
                .positions
                .commit(&role, READER, Some(QueueOffset::new(3)))
        };
        commit().unwrap();
        assert_eq!(
            core.state.offsets.get(TOPIC, GROUP, QUEUE),
            Some(QueueOffset::new(3))
        );
        core.admin.topics.delete(&role, TOPIC).unwrap();
        commit().unwrap();
        assert_eq!(core.state.offsets.get(TOPIC, GROUP, QUEUE), None);
    }
}
