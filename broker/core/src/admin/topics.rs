//! Creating and deleting topics.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use retrorocket_message::config::TopicConfig;
use retrorocket_message::names::{SCHEDULE_TOPIC, TopicName};
use retrorocket_store::Store;

use crate::role::Role;
use crate::settings::BrokerSettings;
use crate::state::{Deletions, Tables, TopicError, Topics};

#[derive(Debug, thiserror::Error)]
pub enum DeleteError {
    #[error(transparent)]
    Topic(#[from] TopicError),
    /// The topic is gone from the table, but perhaps not its messages or its offsets.
    #[error(transparent)]
    Io(#[from] io::Error),
}

pub struct TopicAdmin {
    pub(crate) store: Arc<Store>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) deletions: Arc<Deletions>,
    pub(crate) tables: Arc<Tables>,
}

impl TopicAdmin {
    pub fn put(&self, settings: &BrokerSettings, topic: TopicConfig) -> Result<(), TopicError> {
        if topic.topic_name == settings.cluster {
            return Err(TopicError::Reserved(topic.topic_name));
        }
        self.topics.put(topic)
    }

    /// Deletes a topic with its messages, and all that the broker knows about it.
    pub fn delete(&self, role: &Role, topic: &str) -> Result<(), DeleteError> {
        let existed = self.topics.remove(topic)?;
        let has_messages = || {
            self.store
                .queues()
                .of_topic(topic)
                .iter()
                .any(|queue| !queue.range().is_empty())
        };
        // A slave's log is its master's, so only the master can delete from it.
        if let Some(term) = role.term()
            && (existed || has_messages())
        {
            self.deletions.delete(term.epoch(), topic)?;
            tracing::info!(topic, "a topic was deleted");
        }
        Ok(self.tables.forget_topic(topic)?)
    }

    /// Deletes the messages of topics that a Java broker dropped from its table without deleting
    /// their queues.
    pub fn delete_unlisted(&self, role: &Role) -> Result<(), DeleteError> {
        let mut unlisted: BTreeSet<TopicName> = BTreeSet::new();
        for queue in self.store.queues().all() {
            let is_listed =
                &*queue.topic == SCHEDULE_TOPIC || self.topics.get(&queue.topic).is_some();
            if !is_listed && !queue.range().is_empty() {
                unlisted.insert(queue.topic.clone());
            }
        }
        for topic in unlisted {
            self.delete(role, &topic)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::stats::{Event, Window};
    use crate::testing::{TOPIC, TestCore};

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
