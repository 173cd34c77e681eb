//! Stepping one queue of one group past the message that it is stuck at.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use retrorocket_client::admin::Members;
use retrorocket_client::{MessageQueue, Position, Received};
use retrorocket_message::names::TOOLS_GROUP;
use retrorocket_remoting::requests::ResetOffsets;

use super::Cluster;
use super::groups::{are_pull_consumers, is_broadcasting};
use crate::time::Time;

pub(crate) struct Skip {
    pub(crate) group: String,
    pub(crate) queue: MessageQueue,
    /// The message's offset. It keeps a repeated command from skipping the next message too.
    pub(crate) offset: u64,
}

impl Cluster {
    /// Returns the message, once the group's offset has been set or its members have been told.
    pub(crate) async fn skip_message(&self, skip: &Skip) -> Result<Received> {
        let Skip {
            group,
            queue,
            offset,
        } = skip;
        ensure!(
            self.queues_of(&queue.topic).await?.contains(queue),
            "{} has no queue {} of {} that can be read",
            queue.broker_name,
            queue.queue_id,
            queue.topic
        );
        let members = self.group(group).await?.members;
        let message = self.next_message(skip, members.as_ref()).await?;
        ensure!(
            message.offset() == *offset,
            "the next message of {group} in that queue has the offset {}, and not {offset}",
            message.offset()
        );
        let next = *offset as i64 + 1;
        if let Some(members) = members {
            ensure!(
                !are_pull_consumers(&members) && !is_broadcasting(&members),
                "the members of {group} keep their own offsets, so a broker cannot move one of their queues"
            );
            self.tell_members_to_skip(skip, next).await?;
        } else {
            let (_, master) = self.broker_with_master(&queue.broker_name).await?;
            let master = self.admin.at(&master.address);
            master
                .set_offset(group, &queue.topic, queue.queue_id, next)
                .await?;
        }
        Ok(message)
    }

    /// The first message from the group's offset on that its subscription lets through.
    async fn next_message(&self, skip: &Skip, members: Option<&Members>) -> Result<Received> {
        let mut subscriptions = members.iter().flat_map(|members| &members.subscriptions);
        let tags = subscriptions
            .find(|subscription| subscription.topic == skip.queue.topic && !subscription.is_class)
            .map_or("*", |subscription| &subscription.expression);
        let committed = self.committed_offset(skip).await?;
        let mut cursor = self.client.cursor(TOOLS_GROUP, &skip.queue, tags).await?;
        cursor.seek(Position::Offset(committed)).await?;
        let next = cursor.pull(Duration::ZERO).await?.into_iter().next();
        next.with_context(|| format!("{} has read all of that queue", skip.group))
    }

    pub(crate) async fn committed_offset(&self, skip: &Skip) -> Result<u64> {
        Ok(self
            .client
            .cursor(&skip.group, &skip.queue, "*")
            .await?
            .offset())
    }

    /// A 3.2.6 consumer stops all of the topic's queues, and takes up again only those that it is
    /// told of. So the other brokers tell it to stay where it is.
    async fn tell_members_to_skip(&self, skip: &Skip, next: i64) -> Result<()> {
        let Skip { group, queue, .. } = skip;
        let (owner, master) = self.broker_with_master(&queue.broker_name).await?;
        ensure!(
            master.is_retrorocket(),
            "{} is a Java broker, which cannot move one queue of a running group; stop {group} first",
            owner.name
        );
        let stay = ResetOffsets {
            topic: queue.topic.clone(),
            group: group.clone(),
            time: Time::END.bounded_millis() as i64,
            force: Some(false),
            ..ResetOffsets::default()
        };
        let step = ResetOffsets {
            force: Some(true),
            queue_id: Some(queue.queue_id),
            offset: Some(next),
            ..stay.clone()
        };
        self.remote(&master.address).call(&step).await?;
        for (broker, address) in self.masters_of(self.brokers_of_topic(&queue.topic).await?)? {
            if broker.name != owner.name && self.remote(address).call(&stay).await.is_err() {
                self.note_missed(&broker.name);
            }
        }
        Ok(())
    }
}
