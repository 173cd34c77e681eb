//! Creating and deleting topics.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use retrorocket_message::config::{Quota, TopicConfig};
use retrorocket_message::names::{
    DEAD_LETTER_PREFIX, RETRY_PREFIX, TopicName, holds_waiting_messages,
};
use retrorocket_store::Store;

use super::attributes::{AttributeChanges, AttributeError};
use crate::role::Role;
use crate::settings::BrokerSettings;
use crate::state::{Deletions, QueueStarts, Quotas, Tables, TopicError, Topics};
use crate::table::Table;

#[derive(Debug, thiserror::Error)]
pub enum DeleteError {
    #[error(transparent)]
    Topic(#[from] TopicError),
    /// The deletion may be half done, and can be repeated.
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum PutError {
    #[error(transparent)]
    Topic(#[from] TopicError),
    #[error(transparent)]
    Attributes(#[from] AttributeError),
}

#[derive(Debug, thiserror::Error)]
pub enum QuotaError {
    #[error("there is no topic {0}")]
    UnknownTopic(String),
    #[error("{0} can have no quota, since consumers would then fail to retry their messages")]
    ForRetries(String),
    #[error("the quota could not be saved: {0}")]
    Unsaved(#[from] io::Error),
}

pub struct TopicAdmin {
    pub(crate) store: Arc<Store>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) deletions: Arc<Deletions>,
    pub(crate) queue_starts: Arc<QueueStarts>,
    pub(crate) quotas: Arc<Quotas>,
    pub(crate) tables: Arc<Tables>,
}

impl TopicAdmin {
    pub fn put(
        &self,
        settings: &BrokerSettings,
        mut topic: TopicConfig,
        changes: AttributeChanges,
    ) -> Result<(), PutError> {
        if topic.topic_name == settings.cluster {
            return Err(TopicError::Reserved(topic.topic_name).into());
        }
        // Most tools know no attributes, and their updates must not remove them.
        let known = self.topics.get(&topic.topic_name);
        let attributes = known.map(|known| known.attributes.clone());
        topic.attributes = changes.apply(attributes.unwrap_or_default())?;
        Ok(self.topics.put(topic)?)
    }

    /// With none, the topic has no quota any more.
    pub fn set_quota(&self, topic: &str, quota: Option<Quota>) -> Result<(), QuotaError> {
        if quota.is_some() {
            if topic.starts_with(RETRY_PREFIX) || topic.starts_with(DEAD_LETTER_PREFIX) {
                return Err(QuotaError::ForRetries(topic.into()));
            }
            if self.topics.get(topic).is_none() {
                return Err(QuotaError::UnknownTopic(topic.into()));
            }
        }
        Ok(self.quotas.set(topic, quota)?)
    }

    /// Deletes a topic with its messages, and all that the broker knows about it.
    pub fn delete(&self, role: &Role, topic: &str) -> Result<(), DeleteError> {
        if holds_waiting_messages(topic) {
            return Err(TopicError::Reserved(topic.into()).into());
        }
        let _fence = self.store.fence_topic(topic);
        // The messages go first. If the topic did, a crash or an error after that would leave them
        // to the next topic of that name.
        if self.topics.get(topic).is_some() || self.has_messages(topic) {
            self.delete_messages(role, topic)?;
        }
        self.topics.remove(topic)?;
        Ok(self.tables.forget_topic(topic)?)
    }

    fn has_messages(&self, topic: &str) -> bool {
        let queues = self.store.queues().of_topic(topic);
        queues.iter().any(|queue| !queue.range().is_empty())
    }

    /// A slave's log is its master's, so only the master can delete from it.
    fn delete_messages(&self, role: &Role, topic: &str) -> io::Result<()> {
        if let Some(term) = role.term() {
            // A deletion drops expired tombstones, which may be all that holds a queue's start.
            self.queue_starts.save()?;
            self.deletions.delete(term.epoch(), topic)?;
        }
        Ok(())
    }

    /// Deletes the messages of topics that a Java broker dropped from its table without deleting
    /// their queues. `on_deleted` hears of each.
    pub fn delete_unlisted(
        &self,
        role: &Role,
        on_deleted: impl Fn(&str),
    ) -> Result<(), DeleteError> {
        let mut unlisted: BTreeSet<TopicName> = BTreeSet::new();
        for queue in self.store.queues().all() {
            let is_listed =
                holds_waiting_messages(&queue.topic) || self.topics.get(&queue.topic).is_some();
            if !is_listed && !queue.range().is_empty() {
                unlisted.insert(queue.topic.clone());
            }
        }
        for topic in unlisted {
            let _fence = self.store.fence_topic(&topic);
            // The topic may have been created since the list was made.
            if self.topics.get(&topic).is_none() {
                self.delete_messages(role, &topic)?;
                self.tables.forget_topic(&topic)?;
                on_deleted(&topic);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_store::AppendError;

    use crate::produce::Effort;
    use crate::produce::NewMessage;
    use crate::stats::{Event, Window};
    use crate::testing::{Outcomes, TOPIC, TestCore, message};

    fn send_across_deletion_of(core: &TestCore, topic: &str, properties: &[u8]) -> Outcomes {
        let settings = core.settings.get();
        let mut sends = core.sends();
        sends
            .stage(
                &core.term(),
                &settings,
                &NewMessage {
                    properties,
                    ..message(b"early")
                },
                Effort::Short,
                Some(1),
            )
            .unwrap();
        core.admin.topics.delete(&core.role.get(), topic).unwrap();
        let mut outcomes = Outcomes::default();
        sends.store_run(&settings, &mut outcomes);
        sends
            .stage(
                &core.term(),
                &settings,
                &message(b"late"),
                Effort::Short,
                Some(2),
            )
            .unwrap();
        sends.store_run(&settings, &mut outcomes);
        outcomes
    }

    #[test]
    fn a_send_that_a_deletion_overtakes_is_refused_and_never_appears() {
        for properties in ["", "DELAY\x011", "TIMER_DELAY_SEC\x011"] {
            let core = TestCore::master("");
            let outcomes = send_across_deletion_of(&core, TOPIC, properties.as_bytes());
            assert!(matches!(
                outcomes.not_stored[..],
                [AppendError::TopicDeleted]
            ));
            assert_eq!(outcomes.confirmed(), [2]);
            assert_eq!(core.restart().bodies(TOPIC), ["late"]);
        }
    }

    #[test]
    fn the_deletion_of_another_topic_stops_no_send() {
        let core = TestCore::master("");
        core.send_message(NewMessage {
            topic: "Other",
            ..message(b"other")
        })
        .unwrap();
        assert_eq!(
            send_across_deletion_of(&core, "Other", b"").confirmed(),
            [1, 2]
        );
    }

    #[test]
    fn a_topic_stays_listed_if_its_messages_could_not_be_deleted() {
        let core = TestCore::master("");
        core.send("old").unwrap();
        let obstacle = core.store.config().side_path("tombstones.json.tmp");
        std::fs::create_dir(obstacle).unwrap();
        assert!(core.admin.topics.delete(&core.role.get(), TOPIC).is_err());
        assert!(core.state.topics.get(TOPIC).is_some());
        assert_eq!(core.bodies(TOPIC), ["old"]);
    }

    #[test]
    fn a_topic_that_is_made_again_has_none_of_its_old_messages_or_figures() {
        let core = TestCore::master("");
        core.send("old").unwrap();
        core.admin.topics.delete(&core.role.get(), TOPIC).unwrap();
        core.send("new").unwrap();
        let puts = core.stats.rate(Event::Put, TOPIC, "", Window::DAY).unwrap();
        assert_eq!(puts.counts.messages, 1);
        assert_eq!(core.restart().bodies(TOPIC), ["new"]);
    }
}
