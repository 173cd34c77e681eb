//! One server, asked in the wire's own types. The client's types leave out what a faithful copy or
//! comparison needs, and the client would turn to another server when this one fails.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use retrorocket_message::names::{BUILT_IN_GROUPS, TEMPLATE_TOPIC, TOOLS_GROUP};
use retrorocket_remoting::bodies::{GroupConfig, QuotaUse, TopicConfig};
use retrorocket_remoting::code::NOT_SUPPORTED;
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::{
    GetAllOffsets, GetGroups, GetMaxOffset, GetMinOffset, GetQuotas, GetTopicStats, GetTopics,
    PauseSends, PullFlags, PullMessage, Pulled, PutTopic,
};
use retrorocket_remoting::typed::Request;

use super::Cluster;
use super::contacts::Contacts;
use super::survey::Server;

pub(super) const MESSAGES_PER_PULL: i32 = 32;
const TOPICS_AT_ONCE: usize = 8;

/// By topic and queue id, the offsets of the messages that a queue holds.
pub(super) type QueueRanges = BTreeMap<String, BTreeMap<i32, Range<i64>>>;
/// By topic, group and queue id.
pub(super) type GroupOffsets = BTreeMap<String, BTreeMap<String, BTreeMap<i32, i64>>>;

pub(super) struct Remote<'a> {
    contacts: &'a Contacts,
    pub(super) address: &'a str,
}

impl Cluster {
    pub(super) fn remote<'a>(&'a self, address: &'a str) -> Remote<'a> {
        Remote {
            contacts: &self.contacts,
            address,
        }
    }

    /// A Java server has none, and would never answer the request.
    pub(super) async fn quotas_on(&self, server: &Server) -> Result<BTreeMap<String, QuotaUse>> {
        if !server.is_retrorocket() {
            return Ok(BTreeMap::new());
        }
        match self.contacts.call(&server.address, &GetQuotas {}).await {
            Ok(reply) => Ok(reply.quotas),
            // The first release has none either.
            Err(CallError::Refused(refusal)) if refusal.code == NOT_SUPPORTED => {
                Ok(BTreeMap::new())
            }
            Err(error) => Err(error).context(server.address.clone()),
        }
    }
}

impl Remote<'_> {
    /// An error names the server.
    pub(super) async fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        let reply = self.contacts.call(self.address, request).await;
        reply.with_context(|| self.address.to_owned())
    }

    pub(super) async fn topics(&self) -> Result<BTreeMap<String, TopicConfig>> {
        let reply = self.call(&GetTopics::default()).await?;
        Ok(reply.body.unwrap_or_default().topic_config_table)
    }

    pub(super) async fn groups(&self) -> Result<BTreeMap<String, GroupConfig>> {
        let reply = self.call(&GetGroups::default()).await?;
        Ok(reply.body.unwrap_or_default().subscription_group_table)
    }

    pub(super) async fn put_topic(&self, topic: &TopicConfig) -> Result<()> {
        let attributes = topic.attributes.iter();
        let attributes: Vec<String> = attributes
            .map(|(name, value)| format!("+{name}={value}"))
            .collect();
        let request = PutTopic {
            topic: topic.topic_name.clone(),
            template_topic: Some(TEMPLATE_TOPIC.into()),
            read_queues: topic.read_queue_nums,
            write_queues: topic.write_queue_nums,
            perm: topic.perm.bits(),
            filter_type: topic.topic_filter_type.name().into(),
            sys_flag: topic.topic_sys_flag.bits().into(),
            order: Some(topic.order),
            attributes: (!attributes.is_empty()).then(|| attributes.join(",")),
        };
        self.call(&request).await
    }

    pub(super) async fn offsets(&self) -> Result<GroupOffsets> {
        let reply = self.call(&GetAllOffsets::default()).await?;
        let mut offsets = GroupOffsets::new();
        for (key, by_queue) in reply.body.unwrap_or_default().offset_table {
            if let Some((topic, group)) = key.split_once('@') {
                offsets
                    .entry(topic.into())
                    .or_default()
                    .insert(group.into(), by_queue);
            }
        }
        Ok(offsets)
    }

    /// By topic, the groups that exist here and have offsets in it.
    pub(super) async fn readers(&self) -> Result<BTreeMap<String, BTreeSet<String>>> {
        let groups = self.groups().await?;
        let mut readers = BTreeMap::new();
        for (topic, mut by_group) in self.offsets().await? {
            // A deleted group leaves its offsets behind.
            by_group.retain(|group, _| {
                groups.contains_key(group) && !BUILT_IN_GROUPS.contains(&group.as_str())
            });
            readers.insert(topic, by_group.into_keys().collect());
        }
        Ok(readers)
    }

    pub(super) async fn pause(&self, kind: &str) -> Result<()> {
        let kind = kind.into();
        let is_paused = true;
        self.call(&PauseSends { kind, is_paused }).await
    }

    pub(super) async fn resume(&self, kind: &str) -> Result<()> {
        let kind = kind.into();
        let is_paused = false;
        self.call(&PauseSends { kind, is_paused }).await
    }

    pub(super) async fn queues_of(&self, topic: &TopicConfig) -> Result<BTreeMap<i32, Range<i64>>> {
        let request = GetTopicStats {
            topic: topic.topic_name.clone(),
        };
        let mut ranges = BTreeMap::new();
        for (queue, stats) in self.call(&request).await?.offset_table {
            ranges.insert(queue.queue_id, stats.min_offset..stats.max_offset);
        }
        // A Java broker leaves out the queues that can only be read.
        for id in 0..topic.read_queue_nums {
            if let Entry::Vacant(entry) = ranges.entry(id) {
                entry.insert(self.range_of(&topic.topic_name, id).await?);
            }
        }
        Ok(ranges)
    }

    /// The offsets of the messages that a queue holds.
    pub(super) async fn range_of(&self, topic: &str, queue_id: i32) -> Result<Range<i64>> {
        let start = GetMinOffset {
            topic: topic.into(),
            queue_id,
        };
        let end = GetMaxOffset {
            topic: topic.into(),
            queue_id,
        };
        Ok(self.call(&start).await?.offset.max(0)..self.call(&end).await?.offset.max(0))
    }

    /// The queues that have ever had a message.
    pub(super) async fn used_queues(
        &self,
        topics: &BTreeMap<String, TopicConfig>,
    ) -> Result<QueueRanges> {
        let ask = async |(name, topic): (&String, &TopicConfig)| {
            let mut queues = self.queues_of(topic).await?;
            queues.retain(|_, range| range.end > 0);
            anyhow::Ok((name.clone(), queues))
        };
        let answers = stream::iter(topics).map(ask).buffered(TOPICS_AT_ONCE);
        let mut ranges: QueueRanges = answers.try_collect().await?;
        ranges.retain(|_, queues| !queues.is_empty());
        Ok(ranges)
    }

    /// Reads as the tools' own group. If there is nothing yet, the server may wait for `hold`.
    pub(super) async fn pull(
        &self,
        topic: &str,
        queue_id: i32,
        offset: i64,
        hold: Duration,
    ) -> Result<Pulled> {
        let mut flags = PullFlags::HAS_SUBSCRIPTION;
        flags.set(PullFlags::MAY_HOLD, !hold.is_zero());
        let request = PullMessage {
            group: TOOLS_GROUP.into(),
            topic: topic.into(),
            queue_id,
            queue_offset: offset,
            max_messages: MESSAGES_PER_PULL,
            sys_flag: flags.bits(),
            hold_millis: (hold.as_millis() as i64).into(),
            commit_offset: 0.into(),
            subscription_version: 0.into(),
            expression: Some("*".into()),
            ..PullMessage::default()
        };
        self.call(&request).await
    }
}
