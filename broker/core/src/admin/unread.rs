//! Whose unread messages retention is about to delete, or has deleted.

use std::cmp::Reverse;
use std::io;
use std::sync::Arc;

use retrorocket_message::names::{BUILT_IN_GROUPS, SCHEDULE_TOPIC, TopicName};
use retrorocket_message::{LogOffset, QueueOffset};
use retrorocket_store::{Deletion, Queue, QueuePart, RetentionListener, Store};

use crate::delivery::Timers;
use crate::role::CurrentRole;
use crate::state::{DelayProgress, Groups, HiddenMessages, Offsets};

/// One file's deletion names this many readers in the log, and only counts the others.
const MAX_LOGGED: usize = 100;

/// Messages of one topic that one reader has not read.
#[derive(Debug, PartialEq, Eq)]
pub struct Unread {
    pub topic: TopicName,
    /// None stands for the broker itself, which reads the delayed messages.
    pub group: Option<String>,
    pub messages: u64,
}

pub struct UnreadMessages {
    pub(crate) store: Arc<Store>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) hidden: Arc<HiddenMessages>,
    pub(crate) delay_progress: Arc<DelayProgress>,
    pub(crate) timers: Arc<Timers>,
}

impl UnreadMessages {
    /// What forced retention would delete next. The most come first.
    pub fn at_risk(&self) -> io::Result<Vec<Unread>> {
        self.before(self.store.end_of_endangered_files()?)
    }

    pub(crate) fn before(&self, log_offset: LogOffset) -> io::Result<Vec<Unread>> {
        if log_offset <= self.store.log().start() {
            return Ok(Vec::new());
        }
        Ok(self.within(&self.store.queue_parts_before(log_offset)?))
    }

    fn within(&self, parts: &[QueuePart]) -> Vec<Unread> {
        let mut parts: Vec<&QueuePart> = parts.iter().collect();
        parts.sort_by_key(|part| &part.queue.topic);
        let mut found = Vec::new();
        for of_topic in parts.chunk_by(|left, right| left.queue.topic == right.queue.topic) {
            found.extend(self.within_topic(of_topic));
        }
        found.retain(|unread| unread.messages > 0);
        found.sort_by_key(|unread| Reverse(unread.messages));
        found
    }

    fn within_topic(&self, parts: &[&QueuePart]) -> Vec<Unread> {
        let topic = &parts[0].queue.topic;
        let unread = |group: Option<&str>, next_of: &dyn Fn(&Queue) -> QueueOffset| {
            let count = |part: &&QueuePart| {
                let next = next_of(&part.queue).clamp(part.offsets.start, part.offsets.end);
                let done_of = |group| {
                    self.hidden
                        .done_within(topic, group, part.queue.id, next..part.offsets.end)
                };
                part.offsets.end.distance_from(next) - group.map_or(0, done_of)
            };
            Unread {
                topic: topic.clone(),
                group: group.map(String::from),
                messages: parts.iter().map(count).sum(),
            }
        };
        if &**topic == SCHEDULE_TOPIC {
            return vec![unread(None, &|queue| {
                self.delay_progress.next(queue.id.get() + 1)
            })];
        }
        let mut found = Vec::new();
        for (group, offsets) in self.offsets.groups_of(topic) {
            // A deleted group leaves its offsets behind.
            if self.groups.get(&group).is_some() && !BUILT_IN_GROUPS.contains(&&*group) {
                let next_of = |queue: &Queue| offsets.get(&queue.id).copied().unwrap_or_default();
                found.push(unread(Some(&group), &next_of));
            }
        }
        found
    }
}

impl RetentionListener for UnreadMessages {
    fn release(&self, file_end: LogOffset) -> io::Result<bool> {
        self.timers.release_file(file_end)
    }

    fn deleted(&self, parts: &[QueuePart], deletion: Deletion) {
        // What a follower deletes, its master may still have.
        if !self.role.get().is_leader() {
            return;
        }
        let forced = deletion == Deletion::Forced;
        let lost = self.within(parts);
        for Unread {
            topic,
            group,
            messages,
        } in lost.iter().take(MAX_LOGGED)
        {
            let group = group.as_deref();
            tracing::warn!(%topic, group, messages, forced, "retention has deleted unread messages");
        }
        if lost.len() > MAX_LOGGED {
            let readers = lost.len() - MAX_LOGGED;
            tracing::warn!(
                readers,
                forced,
                "retention has deleted unread messages of further readers"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_message::config::GroupConfig;

    use super::*;
    use crate::admin::OffsetsOnDelete;
    use crate::produce::NewMessage;
    use crate::testing::{TOPIC, TestCore, message};

    #[test]
    fn only_what_a_group_has_not_passed_counts() {
        let core = TestCore::master("");
        for body in ["read", "unread", "unread too"] {
            core.send(body).unwrap();
        }
        let limit = core.store.log().end();
        core.send("beyond the limit").unwrap();
        for (group, offset) in [("slow", 1), ("fast", 4), ("deleted", 0)] {
            core.state.groups.put(GroupConfig::new(group)).unwrap();
            core.commit(group, offset);
        }
        core.admin
            .groups
            .delete("deleted", OffsetsOnDelete::Keep)
            .unwrap();
        let expected = Unread {
            topic: TopicName::existing(TOPIC),
            group: Some("slow".into()),
            messages: 2,
        };
        assert_eq!(core.admin.unread.before(limit).unwrap(), [expected]);
    }

    #[test]
    fn a_delayed_message_is_unread_until_it_is_delivered() {
        let core = TestCore::master("");
        let delayed = NewMessage {
            properties: b"DELAY\x0118\x02",
            ..message(b"later")
        };
        core.send_message(delayed).unwrap();
        let unread = core.admin.unread.before(core.store.log().end()).unwrap();
        assert_eq!(&*unread[0].topic, SCHEDULE_TOPIC);
        assert_eq!(unread[0].messages, 1);
    }
}
