//! Resetting a group's offsets while its members run. Those that pull commit the new offsets
//! themselves.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use retrorocket_message::{QueueId, QueueOffset, UnixMillis};

use crate::consume::{Boundary, Lookup};
use crate::link::OffsetReset;
use crate::state::{Groups, HiddenMessages, Member, Offsets, OffsetsFull, Topics};

/// Where a group is to go on in each queue.
#[derive(Clone, Copy)]
pub enum ResetTarget {
    End,
    Time(UnixMillis, Boundary),
    Offset(QueueOffset),
}

#[derive(Clone, Copy)]
pub struct Reset<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    /// None means every queue.
    pub queue_id: Option<QueueId>,
    pub target: ResetTarget,
    /// The group may be moved forward, past messages that it has not consumed.
    pub may_skip: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ResetError {
    #[error("there is no such topic")]
    UnknownTopic,
    #[error("there is no such group")]
    UnknownGroup,
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
#[error("{unreached} of the group's {members} members could not be told")]
pub struct NotAllTold {
    unreached: usize,
    members: usize,
}

pub struct Resets {
    pub(crate) topics: Arc<Topics>,
    pub(crate) groups: Arc<Groups>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) hidden: Arc<HiddenMessages>,
    pub(crate) lookup: Arc<Lookup>,
}

impl Resets {
    /// Works out the new offsets, and changes nothing.
    pub fn plan(&self, reset: Reset<'_>) -> Result<BTreeMap<QueueId, QueueOffset>, ResetError> {
        let Reset { topic, group, .. } = reset;
        let config = self.topics.get(topic).ok_or(ResetError::UnknownTopic)?;
        if self.groups.get(group).is_none() && self.offsets.of_group(topic, group).is_empty() {
            return Err(ResetError::UnknownGroup);
        }
        let mut offsets = BTreeMap::new();
        for queue_id in config
            .queue_ids()
            .filter(|id| reset.queue_id.is_none_or(|only| only == *id))
        {
            let furthest = match self.offsets.get(topic, group, queue_id) {
                // Nobody reads a queue that is only written, so nobody has an offset in it.
                None if queue_id.to_wire() >= config.read_queue_nums => continue,
                _ if reset.may_skip => QueueOffset::MAX,
                Some(committed) => committed,
                // Without an offset there is no telling which way is backwards.
                None => continue,
            };
            let target = match reset.target {
                ResetTarget::End => self.lookup.range(topic, queue_id).end,
                ResetTarget::Time(time, boundary) => {
                    self.lookup.offset_at(topic, queue_id, time, boundary)?
                }
                ResetTarget::Offset(offset) => offset,
            };
            offsets.insert(queue_id, target.min(furthest));
        }
        Ok(offsets)
    }

    /// Whether the group has lately popped from the topic.
    pub fn is_popping(&self, topic: &str, group: &str) -> bool {
        self.hidden.is_popping(topic, group)
    }

    /// Members that pop keep no offsets, so the master sets them. Their receipts become stale.
    pub fn move_popping_group(&self, reset: &OffsetReset<'_>) -> Result<(), OffsetsFull> {
        let OffsetReset { topic, group, .. } = *reset;
        for (&queue_id, &offset) in reset.offsets {
            let offset = offset.min(self.lookup.range(topic, queue_id).end);
            let set = || self.offsets.set(topic, group, queue_id, Some(offset));
            self.hidden.restart_queue(topic, group, queue_id, set)?;
        }
        Ok(())
    }

    pub fn tell(members: &[Member], reset: &OffsetReset<'_>) -> Result<(), NotAllTold> {
        let mut unreached = 0;
        for member in members {
            if member
                .link
                .reset_offsets(reset, member.client.language)
                .is_err()
            {
                unreached += 1;
            }
        }
        if unreached > 0 {
            return Err(NotAllTold {
                unreached,
                members: members.len(),
            });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_message::config::GroupConfig;

    use super::*;
    use crate::testing::{GROUP, QUEUE, TOPIC, TestCore};

    #[test]
    fn a_reset_skips_messages_only_if_it_may() {
        let core = TestCore::master("");
        core.send("unread").unwrap();
        core.commit(GROUP, 0);
        let planned = |may_skip| {
            let reset = Reset {
                topic: TOPIC,
                group: GROUP,
                queue_id: Some(QUEUE),
                target: ResetTarget::End,
                may_skip,
            };
            core.admin.resets.plan(reset).unwrap()[&QUEUE].get()
        };
        assert_eq!(planned(false), 0);
        assert_eq!(planned(true), 1);
    }

    #[test]
    fn a_group_that_has_never_consumed_can_be_reset_once_it_exists() {
        let core = TestCore::master("");
        core.send("unread").unwrap();
        let reset = Reset {
            topic: TOPIC,
            group: "new",
            queue_id: Some(QUEUE),
            target: ResetTarget::End,
            may_skip: true,
        };
        let resets = &core.admin.resets;
        assert!(matches!(resets.plan(reset), Err(ResetError::UnknownGroup)));
        core.state.groups.put(GroupConfig::new("new")).unwrap();
        assert_eq!(resets.plan(reset).unwrap()[&QUEUE].get(), 1);
    }
}
