//! The messages that a broker's removal would strand.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Range;

use anyhow::Result;
use retrorocket_client::admin::BrokerAdmin;
use retrorocket_message::names::{BUILT_IN_GROUPS, DEAD_LETTER_PREFIX, RETRY_PREFIX, TIMER_TOPIC};
use serde::Serialize;

use crate::cluster::Cluster;
use crate::cluster::groups::is_broadcasting;
use crate::cluster::survey::{Broker, Server};

type Queues = BTreeMap<i32, Range<i64>>;

#[derive(Serialize)]
pub(crate) struct Leftover {
    #[serde(flatten)]
    kind: Kind,
    messages: u64,
}

#[derive(Serialize)]
#[serde(
    tag = "kind",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
enum Kind {
    Backlog {
        group: String,
        topic: String,
        is_online: bool,
    },
    /// No group has offsets in the topic, or subscribes to it.
    Unread {
        topic: String,
    },
    DeadLetters {
        group: String,
    },
    Delayed,
    Timed,
    Transactions,
}

impl fmt::Display for Leftover {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages = self.messages;
        match &self.kind {
            Kind::Backlog {
                group,
                topic,
                is_online,
            } => {
                let remark = if *is_online {
                    ""
                } else {
                    ", which no member is reading"
                };
                write!(out, "{messages} messages for {group} in {topic}{remark}")
            }
            Kind::Unread { topic } => {
                write!(out, "{messages} messages in {topic}, which no group reads")
            }
            Kind::DeadLetters { group } => write!(out, "{messages} dead letters of {group}"),
            Kind::Delayed => write!(out, "{messages} delayed messages or retries"),
            Kind::Timed => write!(out, "{messages} timed messages"),
            Kind::Transactions => write!(out, "{messages} open transactions"),
        }
    }
}

/// A queue without an offset is unread from its start.
fn backlog(queues: &Queues, offset_in: impl Fn(i32) -> Option<i64>) -> u64 {
    let unread = |(id, held): (&i32, &Range<i64>)| {
        let next = offset_in(*id).unwrap_or(0).max(held.start);
        (held.end - next).max(0) as u64
    };
    queues.iter().map(unread).sum()
}

/// What one group has yet to read of one topic on one broker.
struct Reading<'a> {
    server: &'a BrokerAdmin,
    broker_name: &'a str,
    topic: &'a str,
    queues: &'a Queues,
    group: &'a str,
    committed: Option<&'a BTreeMap<i32, i64>>,
}

impl Reading<'_> {
    async fn leftover(&self) -> Result<Leftover> {
        let members = self.server.members(self.group).await?.filter(|members| {
            let mut subscriptions = members.subscriptions.iter();
            subscriptions.any(|subscription| subscription.topic == self.topic)
        });
        let messages = match &members {
            Some(members) if is_broadcasting(members) => {
                self.of_slowest_member(members.connections.len()).await?
            }
            _ => self.unacknowledged().await?,
        };
        let kind = Kind::Backlog {
            group: self.group.into(),
            topic: self.topic.into(),
            is_online: members.is_some(),
        };
        Ok(Leftover { kind, messages })
    }

    /// A group that pops may be done with messages that lie after its offsets.
    async fn unacknowledged(&self) -> Result<u64> {
        let after_offsets = backlog(self.queues, |id| self.committed?.get(&id).copied());
        if after_offsets == 0 || self.committed.is_none() {
            return Ok(after_offsets);
        }
        let progress = self.server.progress(self.group, Some(self.topic)).await?;
        let done_ahead: i64 = progress.queues.iter().map(|queue| queue.done_ahead).sum();
        // The two counts are of different moments, so only the offsets can show that nothing is left.
        Ok(after_offsets.saturating_sub(done_ahead as u64).max(1))
    }

    /// Broadcasting members keep their own offsets. One that does not answer has read nothing, for
    /// all that is known.
    async fn of_slowest_member(&self, member_count: usize) -> Result<u64> {
        let by_member = self.server.member_offsets(self.group, self.topic).await?;
        let mut slowest = 0;
        if by_member.len() < member_count {
            slowest = backlog(self.queues, |_| None);
        }
        for offsets in by_member.values() {
            let here = offsets
                .iter()
                .filter(|(queue, _)| queue.broker_name == self.broker_name);
            let here: BTreeMap<i32, i64> = here
                .map(|(queue, offset)| (queue.queue_id, *offset))
                .collect();
            slowest = slowest.max(backlog(self.queues, |id| here.get(&id).copied()));
        }
        Ok(slowest)
    }
}

impl Cluster {
    pub(super) async fn leftovers(
        &self,
        broker: &Broker,
        master: &Server,
        ignored: &[String],
    ) -> Result<Vec<Leftover>> {
        let is_ignored = |name: &str| ignored.iter().any(|ignored| ignored == name);
        let mut leftovers = Vec::new();
        if let Some(status) = master.status() {
            leftovers.push(Leftover {
                kind: Kind::Delayed,
                messages: status.waiting_delays().values().sum(),
            });
            if !is_ignored(TIMER_TOPIC) {
                leftovers.push(Leftover {
                    kind: Kind::Timed,
                    messages: status.waiting_timers(),
                });
            }
            leftovers.push(Leftover {
                kind: Kind::Transactions,
                messages: status.open_transactions().unwrap_or(0),
            });
        }

        let remote = self.remote(&master.address);
        let server = self.admin.at(&master.address);
        let groups = remote.groups().await?;
        let offsets = remote.offsets().await?;
        let mut topics = self.users_topics(master).await?;
        topics.retain(|topic, _| !is_ignored(topic));
        let readers_elsewhere = self.readers_beside(broker).await?;
        for (topic, queues) in &remote.used_queues(&topics).await? {
            if let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX) {
                if !is_ignored(group) {
                    let messages = self.dead_letters(group).await?.waiting_on(&broker.name);
                    let kind = Kind::DeadLetters {
                        group: group.into(),
                    };
                    leftovers.push(Leftover { kind, messages });
                }
                continue;
            }
            let mut readers = BTreeSet::from_iter(server.groups_of(topic).await?);
            readers.extend(topic.strip_prefix(RETRY_PREFIX).map(String::from));
            // A deleted group leaves its offsets behind.
            readers.retain(|group| {
                groups.contains_key(group) && !BUILT_IN_GROUPS.contains(&group.as_str())
            });
            // A group that is offline may never have committed on this broker.
            readers.extend(readers_elsewhere.get(topic).cloned().unwrap_or_default());
            if readers.is_empty() {
                let kind = Kind::Unread {
                    topic: topic.clone(),
                };
                let messages = backlog(queues, |_| None);
                leftovers.push(Leftover { kind, messages });
            }
            for group in readers.iter().filter(|group| !is_ignored(group)) {
                let reading = Reading {
                    server: &server,
                    broker_name: &broker.name,
                    topic,
                    queues,
                    group,
                    committed: offsets.get(topic).and_then(|by_group| by_group.get(group)),
                };
                leftovers.push(reading.leftover().await?);
            }
        }
        leftovers.retain(|leftover| leftover.messages > 0);
        Ok(leftovers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expired_messages_are_no_backlog_and_a_queue_without_an_offset_is_all_backlog() {
        let queues = Queues::from([(0, 10..15), (1, 0..3), (2, 0..4)]);
        let offsets = BTreeMap::from([(0, 2), (2, 9)]);
        assert_eq!(backlog(&queues, |id| offsets.get(&id).copied()), 5 + 3);
    }
}
