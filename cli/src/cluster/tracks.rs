//! Whether a consumer group has consumed a message. The original calls that the message's track.

use anyhow::{Context, Result};
use retrorocket_client::Received;
use retrorocket_client::admin::{BrokerAdmin, Subscription};
use retrorocket_filter::sql::SqlFilter;
use retrorocket_message::tags;

use super::Cluster;
use super::groups::are_pull_consumers;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consumption {
    NotYet,
    /// The group's offset is past the message, but its subscription does not match it.
    FilteredOut,
    Consumed,
}

/// What can be said of a message and a group that is online.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Track {
    Push(Consumption),
    /// Pull consumers manage their own offsets, so the broker's offsets prove nothing.
    Pull,
}

impl Cluster {
    /// The groups that read the message's topic on the server that stored it.
    pub(crate) async fn groups_of_message(&self, message: &Received) -> Result<Vec<String>> {
        let server = self.server_of_message(message);
        Ok(server.groups_of(&message.queue().topic).await?)
    }

    /// Fails if the group is offline, as the original does.
    pub(crate) async fn track(&self, message: &Received, group: &str) -> Result<Track> {
        let members = self.server_of_message(message).members(group).await?;
        let members = members.with_context(|| format!("the consumer group[{group}] not online"))?;
        if are_pull_consumers(&members) {
            return Ok(Track::Pull);
        }
        if !self.has_committed_past(message, group).await? {
            return Ok(Track::Push(Consumption::NotYet));
        }
        for subscription in &members.subscriptions {
            if filters_out(subscription, message) {
                return Ok(Track::Push(Consumption::FilteredOut));
            }
        }
        Ok(Track::Push(Consumption::Consumed))
    }

    /// Unlike [`Self::track`], this also answers for offline groups and pull consumers, from their
    /// committed offsets alone.
    pub(crate) async fn consumption(&self, message: &Received, group: &str) -> Result<Consumption> {
        if let Ok(Track::Push(consumption)) = self.track(message, group).await {
            return Ok(consumption);
        }
        if self.has_committed_past(message, group).await? {
            Ok(Consumption::Consumed)
        } else {
            Ok(Consumption::NotYet)
        }
    }

    async fn has_committed_past(&self, message: &Received, group: &str) -> Result<bool> {
        let queue = message.queue();
        let server = self.server_of_message(message);
        let progress = server.progress(group, Some(&queue.topic)).await?;
        Ok(progress.queues.iter().any(|progress| {
            progress.queue.queue_id == queue.queue_id
                && progress.committed > message.offset() as i64
        }))
    }

    fn server_of_message(&self, message: &Received) -> BrokerAdmin {
        self.admin.at(&message.record().id().host.to_string())
    }
}

/// Tags and SQL92 are judged. A class filter is taken to let every message through.
fn filters_out(subscription: &Subscription, message: &Received) -> bool {
    if subscription.topic != message.queue().topic || subscription.is_class {
        return false;
    }
    if subscription.is_sql {
        let filter = SqlFilter::compile(&subscription.expression);
        return filter.is_ok_and(|filter| !filter.matches(message.record().properties));
    }
    match tags::split(&subscription.expression) {
        Some(mut wanted) => !wanted.any(|tag| message.tag() == Some(tag)),
        None => false,
    }
}
