//! Admin calls about offsets: what a broker's queues hold, and how far groups have read them.

use std::collections::BTreeMap;
use std::time::SystemTime;

use retrorocket_remoting::bodies::MessageQueue;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{
    CommitOffset, GetAllOffsets, GetCorrectionOffsets, GetDelayOffsets, GetGroupProgress,
    GetTimeSpans, GetTopicStats, ResetOffsets, SearchOffset,
};

use super::broker::BrokerAdmin;
use super::types::{Progress, QueueProgress, QueueStats, TimeSpan, known_time};
use crate::error::{Error, none_on_code};
use crate::time::to_unix_millis;

impl BrokerAdmin {
    /// What each of a topic's queues holds.
    pub async fn queue_stats(&self, topic: &str) -> Result<Vec<QueueStats>, Error> {
        let request = GetTopicStats {
            topic: topic.into(),
        };
        let reply = self.call(request).await?;
        let mut queues = Vec::new();
        for (queue, stats) in reply.offset_table {
            queues.push(QueueStats {
                queue,
                min_offset: stats.min_offset,
                max_offset: stats.max_offset,
                last_stored_millis: known_time(stats.last_update_timestamp),
            });
        }
        Ok(queues)
    }

    /// When each queue's first, last and next unconsumed messages were stored.
    pub async fn time_spans(&self, topic: &str, group: &str) -> Result<Vec<TimeSpan>, Error> {
        let request = GetTimeSpans {
            topic: topic.into(),
            group: group.into(),
        };
        let reply = self.call(request).await?;
        let mut spans = Vec::new();
        for span in reply.consume_time_span_set {
            spans.push(TimeSpan {
                queue: span.message_queue,
                first_millis: known_time(span.min_time_stamp),
                last_millis: known_time(span.max_time_stamp),
                next_millis: known_time(span.consume_time_stamp),
            });
        }
        Ok(spans)
    }

    /// The offset of the message stored nearest to a time.
    pub async fn offset_near(
        &self,
        topic: &str,
        queue_id: i32,
        time: SystemTime,
    ) -> Result<i64, Error> {
        let request = SearchOffset {
            topic: topic.into(),
            queue_id,
            time: to_unix_millis(time),
            boundary: None,
        };
        Ok(self.call(request).await?.offset)
    }

    /// A group's progress in one topic, or in all.
    pub async fn progress(&self, group: &str, topic: Option<&str>) -> Result<Progress, Error> {
        let request = GetGroupProgress {
            group: group.into(),
            topic: topic.map(Into::into),
        };
        let reply = self.call(request).await?;
        let mut queues = Vec::new();
        for (queue, offsets) in reply.offset_table {
            queues.push(QueueProgress {
                queue,
                max_offset: offsets.broker_offset,
                committed: offsets.consumer_offset,
                done_ahead: offsets.done_ahead.unwrap_or(0),
                last_consumed_millis: known_time(offsets.last_timestamp),
            });
        }
        Ok(Progress {
            queues,
            rate: reply.consume_tps,
        })
    }

    /// Every stored offset, by `topic@group` and queue id.
    pub async fn all_offsets(&self) -> Result<BTreeMap<String, BTreeMap<i32, i64>>, Error> {
        let reply = self.call(GetAllOffsets::default()).await?;
        Ok(reply.body.unwrap_or_default().offset_table)
    }

    /// For each delay level, the offset of the next message to deliver.
    pub async fn delay_offsets(&self) -> Result<BTreeMap<u32, u64>, Error> {
        let levels = self.call(GetDelayOffsets {}).await?.offset_table;
        Ok(levels
            .into_iter()
            .map(|(level, next)| (level, next.get()))
            .collect())
    }

    /// By queue id, the lowest offset of any group in a topic, or `i64::MAX` where `compared_group`
    /// is lower still.
    pub async fn lowest_offsets(
        &self,
        topic: &str,
        compared_group: &str,
    ) -> Result<BTreeMap<i32, i64>, Error> {
        // No group is ever excluded, since a Java broker would delete that group's offsets.
        let request = GetCorrectionOffsets {
            topic: topic.into(),
            compare_group: Some(compared_group.into()),
            excluded_groups: None,
        };
        Ok(self.call(request).await?.correction_offsets)
    }

    /// Stores an offset for a group. A member that is online will overwrite it; use
    /// [`reset_offsets`](Self::reset_offsets).
    pub async fn set_offset(
        &self,
        group: &str,
        topic: &str,
        queue_id: i32,
        offset: i64,
    ) -> Result<(), Error> {
        let request = CommitOffset {
            group: group.into(),
            topic: topic.into(),
            queue_id,
            offset,
            is_operators: Some(true),
        };
        self.call(request).await
    }

    /// Copies a group's offsets in one topic, or in all. Unless `offline`, only in topics it
    /// subscribes to just now.
    pub async fn clone_offsets(
        &self,
        source: &str,
        destination: &str,
        topic: Option<&str>,
        offline: bool,
    ) -> Result<(), Error> {
        let subscribed_topics = if offline {
            Vec::new()
        } else {
            self.subscribed_topics(source).await?
        };
        // The offsets are copied one by one. Brokers have a request that copies them all, but after
        // that request a Java 3.2.6 broker cannot load its offsets again.
        for (key, offsets) in self.all_offsets().await? {
            let Some((stored_topic, stored_group)) = key.split_once('@') else {
                continue;
            };
            let is_requested =
                stored_group == source && topic.is_none_or(|topic| topic == stored_topic);
            // If no subscriptions are known, the offsets of every topic are copied.
            let is_subscribed = subscribed_topics.is_empty()
                || subscribed_topics.iter().any(|topic| topic == stored_topic);
            if !is_requested || !is_subscribed {
                continue;
            }
            for (queue_id, offset) in offsets {
                self.set_offset(destination, stored_topic, queue_id, offset)
                    .await?;
            }
        }
        Ok(())
    }

    /// There are none while the group is offline.
    async fn subscribed_topics(&self, group: &str) -> Result<Vec<String>, Error> {
        let Some(members) = self.members(group).await? else {
            return Ok(Vec::new());
        };
        let subscriptions = members.subscriptions.into_iter();
        Ok(subscriptions
            .map(|subscription| subscription.topic)
            .collect())
    }

    /// Tells a group's members to go on from a time; without `force`, only backwards. None if the
    /// group is offline.
    pub async fn reset_offsets(
        &self,
        group: &str,
        topic: &str,
        time: SystemTime,
        force: bool,
    ) -> Result<Option<BTreeMap<MessageQueue, i64>>, Error> {
        let request = ResetOffsets {
            topic: topic.into(),
            group: group.into(),
            time: to_unix_millis(time),
            force: Some(force),
            ..ResetOffsets::default()
        };
        let reset = none_on_code(self.call(request).await, code::CONSUMER_NOT_ONLINE)?;
        Ok(reset.map(|reset| reset.offset_table))
    }
}
