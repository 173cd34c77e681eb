//! How far groups have come in their topics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use retrorocket_message::config::TopicConfig;
use retrorocket_message::names::{GroupName, NameError};
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_store::Store;

use crate::state::{HiddenMessages, Members, Offsets, OffsetsFull, Topics};

/// Which of a group's topics an operator means.
#[derive(Clone, Copy)]
pub struct TopicChoice<'a> {
    /// Without a name, all the topics that the group has offsets in are meant.
    pub name: Option<&'a str>,
    /// Topics that the group's members do not subscribe to just now are meant too.
    pub with_unsubscribed: bool,
}

pub struct QueueProgress {
    /// The group's next message. If it has no offset, that is the first since the topic was made.
    pub next: QueueOffset,
    /// How many of the messages after that a group that pops is done with.
    pub done_ahead: u64,
    pub end: QueueOffset,
}

#[derive(Debug, thiserror::Error)]
pub enum CloneError {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Full(#[from] OffsetsFull),
}

pub struct Progress {
    pub(crate) store: Arc<Store>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) hidden: Arc<HiddenMessages>,
    pub(crate) members: Arc<Members>,
}

impl Progress {
    pub fn topics_of(&self, group: &str, choice: TopicChoice<'_>) -> Vec<Arc<TopicConfig>> {
        let mut topics: Vec<Arc<TopicConfig>> = match choice.name {
            Some(name) => self.topics.get(name).into_iter().collect(),
            None => self
                .offsets
                .topics_of(group)
                .iter()
                .filter_map(|name| self.topics.get(name))
                .collect(),
        };
        if !choice.with_unsubscribed {
            self.members.with_group(group, |online| {
                if online.subscriptions().len() > 0 {
                    topics.retain(|topic| online.subscribed(&topic.topic_name).is_some());
                }
            });
        }
        topics
    }

    pub fn in_queue(&self, group: &str, topic: &str, queue_id: QueueId) -> QueueProgress {
        let first = || self.store.tombstones().first_offset(topic, queue_id);
        let committed = self
            .offsets
            .get(topic, group, queue_id)
            .unwrap_or_else(first);
        let end = self.store.queues().range(topic, queue_id).end;
        let done = self
            .hidden
            .done_within(topic, group, queue_id, committed..end);
        QueueProgress {
            next: committed,
            done_ahead: done,
            end,
        }
    }

    /// The groups that have offsets in a topic, or subscribe to it.
    pub fn groups_of(&self, topic: &str) -> BTreeSet<String> {
        let mut groups: BTreeSet<String> = self
            .offsets
            .groups_of(topic)
            .keys()
            .map(GroupName::to_string)
            .collect();
        self.members.visit_groups(|name, online| {
            if online.subscribed(topic).is_some() {
                groups.insert(name.into());
            }
        });
        groups
    }

    /// For each queue, the lowest offset that a group still needs. An offset whose message has
    /// expired does not count.
    pub fn lowest_needed(
        &self,
        topic: &str,
        excluded_groups: &[&str],
    ) -> BTreeMap<QueueId, QueueOffset> {
        let mut lowest: BTreeMap<QueueId, QueueOffset> = BTreeMap::new();
        for (group, queues) in self.offsets.groups_of(topic) {
            if excluded_groups.contains(&&*group) {
                continue;
            }
            for (queue_id, offset) in queues {
                if offset >= self.store.queues().range(topic, queue_id).start {
                    let known = lowest.entry(queue_id).or_insert(offset);
                    *known = offset.min(*known);
                }
            }
        }
        lowest
    }

    /// Gives `destination` the offsets that `source` has.
    pub fn clone_offsets(
        &self,
        source: &str,
        destination: &str,
        choice: TopicChoice<'_>,
    ) -> Result<(), CloneError> {
        GroupName::new(destination)?;
        for topic in self.topics_of(source, choice) {
            let topic = &topic.topic_name;
            for (queue_id, offset) in self.offsets.of_group(topic, source) {
                let set = || self.offsets.set(topic, destination, queue_id, Some(offset));
                self.hidden
                    .restart_queue(topic, destination, queue_id, set)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{GROUP, QUEUE, TOPIC, TestCore};

    #[test]
    fn the_slowest_group_that_is_not_excluded_decides_what_is_needed() {
        let core = TestCore::master("");
        core.commit("slow", 2);
        core.commit("fast", 7);
        let needed =
            |excluded: &[&str]| core.admin.progress.lowest_needed(TOPIC, excluded)[&QUEUE].get();
        assert_eq!(needed(&[]), 2);
        assert_eq!(needed(&["slow"]), 7);
    }

    #[test]
    fn a_clone_goes_its_own_way_afterwards() {
        let core = TestCore::master("");
        core.commit(GROUP, 2);
        let all = TopicChoice {
            name: None,
            with_unsubscribed: true,
        };
        core.admin
            .progress
            .clone_offsets(GROUP, "clone", all)
            .unwrap();
        core.commit(GROUP, 5);
        assert_eq!(
            core.admin
                .progress
                .in_queue("clone", TOPIC, QUEUE)
                .next
                .get(),
            2
        );
    }
}
