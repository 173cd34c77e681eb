//! The offsets in memory, and the rule for merging a master's with those committed here.

use std::collections::BTreeMap;

use indexmap::Equivalent;
use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_service::relation::Relation;
use serde::{Deserialize, Serialize};

use crate::table::Tracked;

const MAX_OFFSETS: usize = 2_000_000;

#[derive(Debug, thiserror::Error)]
#[error("the broker holds {MAX_OFFSETS} consumer offsets, which is the limit")]
pub struct OffsetsFull;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Key {
    pub(super) topic: TopicName,
    pub(super) group: GroupName,
}

/// Looks up a [`Key`] without making one.
#[derive(Clone, Copy, Hash)]
pub(super) struct KeyRef<'a> {
    pub(super) topic: &'a str,
    pub(super) group: &'a str,
}

impl Key {
    pub(super) fn as_ref(&self) -> KeyRef<'_> {
        KeyRef {
            topic: &self.topic,
            group: &self.group,
        }
    }

    /// The key in Java's file.
    pub(super) fn joined(&self) -> String {
        format!("{}@{}", self.topic, self.group)
    }
}

impl KeyRef<'_> {
    pub(super) fn to_key(self) -> Key {
        Key {
            topic: TopicName::existing(self.topic),
            group: GroupName::existing(self.group),
        }
    }
}

impl Equivalent<Key> for KeyRef<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        *self.topic == *key.topic && *self.group == *key.group
    }
}

pub(super) type ByQueue = BTreeMap<QueueId, QueueOffset>;

#[derive(Default)]
pub(super) struct Entries {
    pub(super) offsets: Tracked<Key, ByQueue>,
    pub(super) groups_by_topic: Relation<TopicName, GroupName>,
    pub(super) topics_by_group: Relation<GroupName, TopicName>,
    count: usize,
    /// The queues with a commit that the master has not heard of, each with the master's own offset
    /// there if it is known to have one.
    pub(super) unreported: BTreeMap<Key, BTreeMap<QueueId, Option<QueueOffset>>>,
}

impl Entries {
    pub(super) fn get(&self, key: KeyRef<'_>, queue_id: QueueId) -> Option<QueueOffset> {
        self.offsets.get(&key)?.get(&queue_id).copied()
    }

    pub(super) fn set(&mut self, key: KeyRef<'_>, queue_id: QueueId, offset: QueueOffset) {
        if self.get(key, queue_id) == Some(offset) {
            return;
        }
        match self.offsets.change(&key) {
            Some(queues) => {
                if queues.insert(queue_id, offset).is_none() {
                    self.count += 1;
                }
            }
            None => self.replace(&key.to_key(), ByQueue::from([(queue_id, offset)])),
        }
    }

    /// With no offset, the group has none in the queue any more.
    pub(super) fn commit(
        &mut self,
        key: KeyRef<'_>,
        queue_id: QueueId,
        offset: Option<QueueOffset>,
    ) -> Result<(), OffsetsFull> {
        let Some(offset) = offset else {
            self.unset(key, queue_id);
            return Ok(());
        };
        if self.count >= MAX_OFFSETS && self.get(key, queue_id).is_none() {
            return Err(OffsetsFull);
        }
        self.set(key, queue_id, offset);
        Ok(())
    }

    /// Adds an entry from the file. The limit does not apply, since Java has none.
    pub(super) fn load(&mut self, key: Key, queues: ByQueue) {
        if !queues.is_empty() {
            self.count += queues.len();
            let key = self.shared_key(key.as_ref());
            self.list(&key);
            self.offsets.load(key, queues);
        }
    }

    fn unset(&mut self, key: KeyRef<'_>, queue_id: QueueId) {
        if let Some(mut queues) = self.offsets.get(&key).cloned() {
            queues.remove(&queue_id);
            self.replace(&key.to_key(), queues);
        }
    }

    /// Sets all of a group's offsets in a topic. With no queues, the entry is removed.
    fn replace(&mut self, key: &Key, queues: ByQueue) {
        if self.offsets.get(key) == Some(&queues) {
            return;
        }
        self.count += queues.len();
        let old = if queues.is_empty() {
            self.unlist(key);
            self.offsets.remove(key)
        } else {
            let key = self.shared_key(key.as_ref());
            self.list(&key);
            self.offsets.insert(key, queues)
        };
        self.count -= old.map_or(0, |old| old.len());
    }

    fn list(&mut self, key: &Key) {
        self.groups_by_topic.insert(&key.topic, &key.group);
        self.topics_by_group.insert(&key.group, &key.topic);
    }

    fn unlist(&mut self, key: &Key) {
        self.groups_by_topic.remove(&key.topic, &key.group);
        self.topics_by_group.remove(&key.group, &key.topic);
    }

    /// A key whose names share their text with the entries that have them already.
    pub(super) fn shared_key(&self, key: KeyRef<'_>) -> Key {
        let topic = self.groups_by_topic.key(key.topic).cloned();
        let group = self.topics_by_group.key(key.group).cloned();
        Key {
            topic: topic.unwrap_or_else(|| TopicName::existing(key.topic)),
            group: group.unwrap_or_else(|| GroupName::existing(key.group)),
        }
    }

    pub(super) fn remove(&mut self, key: &Key) {
        self.unreported.remove(key);
        self.replace(key, ByQueue::new());
    }

    /// Takes a master's offsets for one topic and group, except where consumers got further here.
    pub(super) fn adopt(&mut self, key: &Key, mut queues: ByQueue) {
        if let Some(mut unreported) = self.unreported.remove(key) {
            for (queue_id, masters) in &mut unreported {
                *masters = queues.get(queue_id).copied();
            }
            unreported.retain(|queue_id, masters| self.get(key.as_ref(), *queue_id) > *masters);
            for queue_id in unreported.keys() {
                queues.extend(
                    self.offsets
                        .get(key)
                        .and_then(|ours| ours.get_key_value(queue_id)),
                );
            }
            if !unreported.is_empty() {
                self.unreported.insert(key.clone(), unreported);
            }
        }
        self.replace(key, queues);
    }

    /// The master's offsets for one topic and group, as far as they are known here.
    pub(super) fn masters_offsets(&self, key: &Key) -> ByQueue {
        let mut queues = self.offsets.get(key).cloned().unwrap_or_default();
        for (&queue_id, masters) in self.unreported.get(key).into_iter().flatten() {
            match masters {
                Some(offset) => queues.insert(queue_id, *offset),
                None => queues.remove(&queue_id),
            };
        }
        queues
    }
}
