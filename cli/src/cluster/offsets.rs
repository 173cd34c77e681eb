//! Moving a consumer group's offsets to a time, and copying them to another group.

use anyhow::{Context, Result, ensure};
use retrorocket_client::MessageQueue;
use retrorocket_client::admin::{BrokerAdmin, QueueProgress};

use super::Cluster;
use super::groups::OnlineGroup;
use crate::time::Time;

/// A request to move a group's offsets in one topic to a time.
pub(crate) struct Reset {
    pub(crate) group: String,
    pub(crate) topic: String,
    pub(crate) time: Time,
    pub(crate) direction: Direction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// Offsets may also move forwards, past messages that the group has not consumed.
    Either,
    BackwardsOnly,
}

/// A reset whose servers are known, and which has changed nothing yet.
pub(crate) struct PreparedReset<'a> {
    reset: &'a Reset,
    servers: Vec<BrokerAdmin>,
    /// Members would overwrite stored offsets, so an online group needs [`Self::tell_members`].
    /// An offline group needs [`Self::store_offsets`].
    pub(crate) is_group_online: bool,
}

/// How a reset has moved an offline group in one queue.
pub(crate) struct MovedQueue {
    pub(crate) before: QueueProgress,
    pub(crate) offset_at_time: i64,
    pub(crate) new_offset: i64,
}

impl PreparedReset<'_> {
    /// Has the members move, and returns each queue with its new offset.
    pub(crate) async fn tell_members(self) -> Result<Vec<(MessageQueue, i64)>> {
        let Reset { group, topic, .. } = self.reset;
        let time = self.reset.time.to_system_time();
        let force = self.reset.direction == Direction::Either;
        let mut offsets = Vec::new();
        for server in &self.servers {
            let moved = server.reset_offsets(group, topic, time, force).await?;
            offsets.extend(moved.context("the group went offline; try again")?);
        }
        Ok(offsets)
    }

    /// Stores the new offsets one by one. `on_moved` hears of each at once, so that the caller
    /// knows how far a reset got if it fails.
    pub(crate) async fn store_offsets(
        self,
        on_moved: &mut dyn FnMut(MovedQueue) -> Result<()>,
    ) -> Result<()> {
        let Reset { group, topic, .. } = self.reset;
        let time = self.reset.time.to_system_time();
        for server in &self.servers {
            for before in server.progress(group, Some(topic)).await?.queues {
                let queue_id = before.queue.queue_id;
                let offset_at_time = server.offset_near(topic, queue_id, time).await?;
                let new_offset = match self.reset.direction {
                    Direction::Either => offset_at_time,
                    Direction::BackwardsOnly => offset_at_time.min(before.committed),
                };
                server
                    .set_offset(group, topic, queue_id, new_offset)
                    .await?;
                on_moved(MovedQueue {
                    before,
                    offset_at_time,
                    new_offset,
                })?;
            }
        }
        Ok(())
    }
}

/// A request to copy one group's offsets to another.
pub(crate) struct OffsetCopy {
    pub(crate) source: String,
    pub(crate) destination: String,
    /// Without a topic, the offsets of all topics are copied.
    pub(crate) topic: Option<String>,
    /// Whether to copy the offsets of topics that the source no longer subscribes to.
    pub(crate) includes_unsubscribed: bool,
}

async fn is_configured(servers: &[BrokerAdmin], group: &str) -> Result<bool> {
    for server in servers {
        if server
            .groups()
            .await?
            .iter()
            .any(|known| known.name == group)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Cluster {
    /// Fails if no broker of the topic knows the group, since its name may be misspelt.
    pub(crate) async fn prepare_reset<'a>(&self, reset: &'a Reset) -> Result<PreparedReset<'a>> {
        let Reset { group, topic, .. } = reset;
        let servers = self.servers_of_topic(topic).await?;
        let is_group_online = OnlineGroup::find(&servers, group).await?.is_some();
        ensure!(
            is_group_online
                || self.groups_of_topic(topic).await?.contains(group)
                || is_configured(&servers, group).await?,
            "{group} has never consumed {topic}, and there is no such group; create it with \
             `mqadmin updateSubGroup`"
        );
        Ok(PreparedReset {
            reset,
            servers,
            is_group_online,
        })
    }

    pub(crate) async fn copy_offsets(&self, copy: &OffsetCopy) -> Result<()> {
        let topic = copy.topic.as_deref();
        // A group that is being set up may have offsets and no retry topic yet, so the topic's
        // route is the safer way to its servers.
        let servers = match topic {
            Some(topic) => self.servers_of_topic(topic).await?,
            None => self.servers_of_group(&copy.source).await?,
        };
        for server in servers {
            server
                .clone_offsets(
                    &copy.source,
                    &copy.destination,
                    topic,
                    copy.includes_unsubscribed,
                )
                .await?;
        }
        Ok(())
    }
}
