//! Consumer and producer groups: their members, their progress and their configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use retrorocket_client::MessageQueue;
use retrorocket_client::admin::{
    Broker, BrokerAdmin, Connection, ConsumerReport, Group, Members, Progress, QueueProgress,
};
use retrorocket_message::names::{self, RETRY_PREFIX};

use super::Cluster;

/// How many groups a survey asks about at once.
pub(crate) const GROUPS_AT_ONCE: usize = 8;

/// A group's progress, added up over brokers.
#[derive(Default)]
pub(crate) struct GroupProgress {
    pub(crate) queues: Vec<QueueProgress>,
    /// Messages consumed a second.
    pub(crate) rate: i64,
}

impl GroupProgress {
    pub(crate) fn backlog(&self) -> i64 {
        let backlogs = self.queues.iter().map(queue_backlog);
        backlogs.fold(0, i64::saturating_add)
    }

    fn add(&mut self, progress: Progress) {
        self.rate = self.rate.saturating_add(progress.rate);
        self.queues.extend(progress.queues);
    }
}

pub(crate) fn queue_backlog(queue: &QueueProgress) -> i64 {
    queue.max_offset.saturating_sub(queue.committed)
}

/// Whether the members pull by themselves, and so are not push consumers.
pub(crate) fn are_pull_consumers(members: &Members) -> bool {
    members.consume_type == "CONSUME_ACTIVELY"
}

pub(crate) fn subscriptions_differ<'a>(
    mut reports: impl Iterator<Item = &'a ConsumerReport>,
) -> bool {
    let Some(first) = reports.next() else {
        return false;
    };
    reports.any(|report| report.subscriptions != first.subscriptions)
}

pub(crate) struct GroupSummary {
    pub(crate) name: String,
    pub(crate) progress: GroupProgress,
    /// This is `None` if the group is offline.
    pub(crate) members: Option<Members>,
}

impl GroupSummary {
    pub(crate) fn connections(&self) -> &[Connection] {
        match &self.members {
            Some(members) => &members.connections,
            None => &[],
        }
    }
}

/// Whether a member's report is to hold its thread stacks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stacks {
    Include,
    Omit,
}

/// A group's members, as one server sees them.
pub(crate) struct OnlineGroup {
    server: BrokerAdmin,
    name: String,
    pub(crate) members: Members,
}

impl OnlineGroup {
    /// Takes the members from the first server that has any. Returns `None` if no server has.
    pub(super) async fn find(servers: &[BrokerAdmin], name: &str) -> Result<Option<Self>> {
        for server in servers {
            if let Some(members) = server.members(name).await? {
                return Ok(Some(Self {
                    server: server.clone(),
                    name: name.into(),
                    members,
                }));
            }
        }
        Ok(None)
    }

    /// Asks one member about itself.
    pub(crate) async fn report(&self, client_id: &str, stacks: Stacks) -> Result<ConsumerReport> {
        let with_stacks = stacks == Stacks::Include;
        let request = self
            .server
            .consumer_report(&self.name, client_id, with_stacks);
        Ok(request.await?)
    }
}

impl Cluster {
    /// The name servers know a group only by its retry topic.
    pub(crate) async fn group_names(&self) -> Result<Vec<String>> {
        let topics = self.topic_names().await?;
        let groups = topics
            .iter()
            .filter_map(|topic| topic.strip_prefix(RETRY_PREFIX));
        Ok(groups.map(String::from).collect())
    }

    /// One server of each broker that has the group's retry topic.
    pub(super) async fn servers_of_group(&self, group: &str) -> Result<Vec<BrokerAdmin>> {
        self.servers_of_topic(&names::retry_topic(group))
            .await
            .with_context(|| format!("cannot find the group {group}"))
    }

    /// Fails if the group is offline.
    pub(crate) async fn online_group(&self, group: &str) -> Result<OnlineGroup> {
        let servers = self.servers_of_group(group).await?;
        OnlineGroup::find(&servers, group)
            .await?
            .with_context(|| format!("the consumer group[{group}] not online"))
    }

    /// The queues of the result are sorted.
    pub(crate) async fn group_progress(&self, group: &str) -> Result<GroupProgress> {
        let servers = self.servers_of_group(group).await?;
        progress_on(&servers, group).await
    }

    pub(crate) async fn all_groups(&self) -> Result<Vec<GroupSummary>> {
        let mut summaries = Vec::new();
        for name in self.group_names().await? {
            let servers = self.servers_of_group(&name).await?;
            let progress = progress_on(&servers, &name).await?;
            let online = OnlineGroup::find(&servers, &name).await?;
            summaries.push(GroupSummary {
                name,
                progress,
                members: online.map(|online| online.members),
            });
        }
        Ok(summaries)
    }

    /// A group as `brokers` see it. A broker that does not answer is left out.
    pub(crate) async fn group_on(&self, brokers: &[Broker], name: String) -> GroupSummary {
        let ask = async |server: BrokerAdmin, _: &Broker| {
            let progress = server.progress(&name, None).await?;
            let members = server.members(&name).await?;
            Ok((progress, members))
        };
        let answers = self.ask_each(brokers, ask).await.found;
        let mut summary = GroupSummary {
            name,
            progress: GroupProgress::default(),
            members: None,
        };
        for (progress, members) in answers {
            summary.progress.add(progress);
            if summary.members.is_none() {
                summary.members = members;
            }
        }
        summary
    }

    /// Calls [`Self::group_on`] for each name, and keeps their order.
    pub(crate) async fn groups_on(
        &self,
        brokers: &[Broker],
        names: Vec<String>,
    ) -> Vec<GroupSummary> {
        stream::iter(names)
            .map(|name| self.group_on(brokers, name))
            .buffered(GROUPS_AT_ONCE)
            .collect()
            .await
    }

    /// For each queue with a backlog, when its oldest unconsumed message was stored, in Unix
    /// milliseconds. A broker that does not answer is left out.
    pub(crate) async fn oldest_unconsumed(
        &self,
        brokers: &[Broker],
        group: &GroupSummary,
    ) -> BTreeMap<MessageQueue, i64> {
        let mut queues_behind = BTreeSet::new();
        let mut topics_behind = BTreeSet::new();
        for progress in &group.progress.queues {
            if queue_backlog(progress) > 0 {
                queues_behind.insert(&progress.queue);
                topics_behind.insert(&progress.queue.topic);
            }
        }

        let mut oldest = BTreeMap::new();
        for topic in topics_behind {
            let ask =
                async |server: BrokerAdmin, _: &Broker| server.time_spans(topic, &group.name).await;
            for span in self.ask_each(brokers, ask).await.found.concat() {
                if queues_behind.contains(&span.queue)
                    && let Some(stored_millis) = span.next_millis
                {
                    oldest.insert(span.queue, stored_millis);
                }
            }
        }
        oldest
    }

    /// For each queue, the client ids of the members that read it. Only the members know that, so
    /// each is asked, and one that does not answer within `timeout` is left out.
    pub(crate) async fn queue_owners(
        &self,
        brokers: &[Broker],
        group: &str,
        members: &[Connection],
        timeout: Duration,
    ) -> BTreeMap<MessageQueue, Vec<String>> {
        let requests = members
            .iter()
            .map(|member| self.report_through_any(brokers, group, &member.client_id, timeout));
        let reports = join_all(requests).await;

        let mut owners: BTreeMap<MessageQueue, Vec<String>> = BTreeMap::new();
        for (member, report) in members.iter().zip(reports) {
            let Some(report) = report else {
                continue;
            };
            for owned in report.queues {
                let client_ids = owners.entry(owned.queue).or_default();
                client_ids.push(member.client_id.clone());
            }
        }
        owners
    }

    async fn report_through_any(
        &self,
        brokers: &[Broker],
        group: &str,
        client_id: &str,
        timeout: Duration,
    ) -> Option<ConsumerReport> {
        let with_stacks = false;
        for address in brokers.iter().filter_map(Broker::any) {
            let server = self.admin.at(address);
            let request = server.consumer_report(group, client_id, with_stacks);
            match tokio::time::timeout(timeout, request).await {
                Ok(Ok(report)) => return Some(report),
                // The member may be connected to another broker.
                Ok(Err(_)) => {}
                // A member that is silent would be just as silent through another broker.
                Err(_) => return None,
            }
        }
        None
    }

    /// A producer group's connections to the first broker of a topic.
    pub(crate) async fn producers(&self, group: &str, topic: &str) -> Result<Vec<Connection>> {
        let servers = self.servers_of_topic(topic).await?;
        let server = servers.first().context("the topic has no broker")?;
        Ok(server.producers(group).await?)
    }

    pub(crate) async fn put_group(&self, address: &str, group: &Group) -> Result<()> {
        Ok(self.admin.at(address).put_group(group).await?)
    }

    pub(crate) async fn delete_group(&self, address: &str, group: &str) -> Result<()> {
        Ok(self.admin.at(address).delete_group(group).await?)
    }
}

async fn progress_on(servers: &[BrokerAdmin], group: &str) -> Result<GroupProgress> {
    let mut total = GroupProgress::default();
    for server in servers {
        total.add(server.progress(group, None).await?);
    }
    total
        .queues
        .sort_by(|left, right| left.queue.cmp(&right.queue));
    Ok(total)
}
