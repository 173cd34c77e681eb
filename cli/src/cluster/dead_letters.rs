//! Listing and resending a consumer group's dead letters.
//!
//! A resent message stays in the dead-letter queue. The tools' own consumer group commits its
//! offset there past each resent message, and that offset marks what has been resent.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use retrorocket_client::admin::Broker;
use retrorocket_client::{Error, ErrorKind, MessageQueue, Received};
use retrorocket_message::names::{self, TOOLS_GROUP};
use retrorocket_remoting::code;

use super::Cluster;

/// A dead-letter topic has just this one queue on each broker.
const QUEUE_ID: i32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeadLetterAction {
    List,
    Resend,
}

impl Cluster {
    pub(crate) async fn dead_letter_queues(&self, group: &str) -> Result<Vec<MessageQueue>> {
        let brokers = self.dead_letter_brokers(group).await?.unwrap_or_default();
        let queues = brokers.iter().map(|broker| queue_on(broker, group));
        Ok(queues.collect())
    }

    /// Visits each dead letter that no earlier run has resent, after applying `action` to it.
    pub(crate) async fn visit_dead_letters(
        &self,
        group: &str,
        action: DeadLetterAction,
        visit: &mut dyn FnMut(&Received) -> Result<()>,
    ) -> Result<()> {
        let Some(brokers) = self.dead_letter_brokers(group).await? else {
            // A misspelt group must fail, and not pass for one without dead letters.
            self.servers_of_group(group).await?;
            return Ok(());
        };
        for broker in &brokers {
            let queue = queue_on(broker, group);
            let mut cursor = self.client.cursor(TOOLS_GROUP, &queue, "*").await?;
            // A resent message that fails again comes back, and must not be resent in this run.
            let end = cursor.range().await?.end;
            while cursor.offset() < end {
                let pulled = cursor.pull(Duration::ZERO).await;
                let messages = pulled.map_err(|error| explain_pull_error(error, &queue.topic))?;
                for message in messages.iter().filter(|message| message.offset() < end) {
                    if action == DeadLetterAction::Resend {
                        self.resend(broker, group, message).await?;
                    }
                    visit(message)?;
                }
            }
        }
        Ok(())
    }

    /// Returns `None` if the group has no dead-letter topic, which its first dead letter creates.
    async fn dead_letter_brokers(&self, group: &str) -> Result<Option<Vec<Broker>>> {
        match self.admin.route(&names::dead_letter_topic(group)).await {
            Ok(route) => Ok(Some(route.brokers)),
            Err(error) if error.kind() == ErrorKind::UnknownTopic => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn resend(&self, broker: &Broker, group: &str, message: &Received) -> Result<()> {
        let address = broker
            .master()
            .with_context(|| format!("{} has no master", broker.name))?;
        let master = self.admin.at(address);
        master.resend_dead_letter(group, message).await?;

        let topic = names::dead_letter_topic(group);
        let next_offset = message.offset() as i64 + 1;
        master
            .set_offset(TOOLS_GROUP, &topic, QUEUE_ID, next_offset)
            .await?;
        Ok(())
    }
}

fn queue_on(broker: &Broker, group: &str) -> MessageQueue {
    MessageQueue::new(names::dead_letter_topic(group), &broker.name, QUEUE_ID)
}

/// A Java broker creates a dead-letter topic without the permission to read it.
fn explain_pull_error(error: Error, topic: &str) -> anyhow::Error {
    if error.code() == Some(code::NO_PERMISSION) {
        anyhow!("{error}; on a Java broker, first run updateTopic -t {topic} -r 1 -w 1 -p 6")
    } else {
        error.into()
    }
}
