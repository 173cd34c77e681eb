//! Consumer and producer groups: their members, their progress and their configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use retrorocket_client::admin::{
    BrokerAdmin, Connection, ConsumerReport, Group, Members, Progress, QueueProgress,
};
use retrorocket_client::{Error, MessageQueue};
use retrorocket_message::names::{self, BUILT_IN_GROUPS, RETRY_PREFIX};
use retrorocket_remoting::bodies::ProducerInfo;
use retrorocket_remoting::requests::GetAllProducers;

use super::Cluster;
use super::survey::Broker;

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
    let after_offset = queue.max_offset.saturating_sub(queue.committed);
    after_offset.saturating_sub(queue.done_ahead)
}

/// Whether the members pull by themselves, and so are not push consumers.
pub(crate) fn are_pull_consumers(members: &Members) -> bool {
    members.consume_type == "CONSUME_ACTIVELY"
}

pub(crate) fn is_broadcasting(members: &Members) -> bool {
    members.model == "BROADCASTING"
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
    /// Whether it has members or offsets.
    pub(crate) fn is_in_use(&self) -> bool {
        self.members.is_some() || !self.progress.queues.is_empty()
    }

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
    /// The groups that have a retry topic. Those are all that the name servers know of.
    pub(crate) async fn groups_with_retry_topics(&self) -> Result<BTreeSet<String>> {
        let topics = self.topic_names().await?;
        let groups = topics
            .iter()
            .filter_map(|topic| topic.strip_prefix(RETRY_PREFIX));
        Ok(groups.map(String::from).collect())
    }

    /// The groups that some broker has a configuration or a retry topic for.
    pub(crate) async fn group_names(&self) -> Result<BTreeSet<String>> {
        let mut names = self.groups_with_retry_topics().await?;
        let ask = async |server: BrokerAdmin, _| server.groups().await;
        let configured = self.ask_each(self.brokers().await?, ask).await;
        let configured = configured.into_iter().flatten().map(|group| group.name);
        names.extend(configured.filter(|name| !BUILT_IN_GROUPS.contains(&name.as_str())));
        Ok(names)
    }

    /// Fails for a name that no broker knows, which must not pass for a group that is up to date.
    pub(crate) async fn group(&self, name: &str) -> Result<GroupSummary> {
        let group = self.summarize(name.into()).await?;
        ensure!(
            group.is_in_use() || self.group_names().await?.contains(name),
            "there is no consumer group {name}{}",
            if self.is_partial() {
                " on the servers that answered"
            } else {
                ""
            }
        );
        Ok(group)
    }

    /// The result has the order of the names.
    pub(crate) async fn groups(&self, names: BTreeSet<String>) -> Result<Vec<GroupSummary>> {
        let summaries = stream::iter(names).map(|name| self.summarize(name));
        summaries.buffered(GROUPS_AT_ONCE).try_collect().await
    }

    /// The queues of the result are sorted.
    async fn summarize(&self, name: String) -> Result<GroupSummary> {
        let ask = async |server: BrokerAdmin, _| {
            let mut progress = server.progress(&name, None).await?;
            let unread_retries = unread_retries(&server, &name, &progress).await?;
            progress.queues.extend(unread_retries);
            Ok((progress, server.members(&name).await?))
        };
        let answers = self.ask_each(self.brokers().await?, ask).await;
        let mut summary = GroupSummary {
            name,
            progress: GroupProgress::default(),
            members: None,
        };
        for (progress, members) in answers {
            summary.progress.add(progress);
            summary.members = summary.members.or(members);
        }
        let queues = &mut summary.progress.queues;
        queues.sort_by(|left, right| left.queue.cmp(&right.queue));
        Ok(summary)
    }

    /// Takes the members from the first broker that has any. Fails if the group is offline.
    pub(crate) async fn online_group(&self, name: &str) -> Result<OnlineGroup> {
        let ask = async |server: BrokerAdmin, _| {
            let members = server.members(name).await?;
            Ok(members.map(|members| OnlineGroup {
                server,
                name: name.into(),
                members,
            }))
        };
        let answers = self.ask_each(self.brokers().await?, ask).await;
        let online = answers.into_iter().flatten().next();
        if online.is_none() {
            self.group(name).await?;
        }
        online.with_context(|| format!("the consumer group[{name}] not online"))
    }

    /// For each queue with a backlog, when its oldest unconsumed message was stored, in Unix
    /// milliseconds.
    pub(crate) async fn oldest_unconsumed(
        &self,
        group: &GroupSummary,
    ) -> Result<BTreeMap<MessageQueue, i64>> {
        let behind = group
            .progress
            .queues
            .iter()
            .filter(|row| queue_backlog(row) > 0);
        let queues_behind: BTreeSet<&MessageQueue> = behind.map(|row| &row.queue).collect();
        let ask = async |server: BrokerAdmin, broker: &Broker| {
            let here = queues_behind
                .iter()
                .filter(|queue| queue.broker_name == broker.name);
            let topics: BTreeSet<&str> = here.map(|queue| queue.topic.as_str()).collect();
            let mut spans = Vec::new();
            for topic in topics {
                spans.extend(server.time_spans(topic, &group.name).await?);
            }
            Ok(spans)
        };
        let mut oldest = BTreeMap::new();
        for span in self.ask_each(self.brokers().await?, ask).await.concat() {
            if queues_behind.contains(&span.queue)
                && let Some(stored_millis) = span.next_millis
            {
                oldest.insert(span.queue, stored_millis);
            }
        }
        Ok(oldest)
    }

    /// For each queue, the client ids of the members that read it. Only the members know that, so
    /// each is asked, and one that does not answer within `timeout` is left out.
    pub(crate) async fn queue_owners(
        &self,
        group: &str,
        members: &[Connection],
        timeout: Duration,
    ) -> BTreeMap<MessageQueue, Vec<String>> {
        let requests = members
            .iter()
            .map(|member| self.report_through_any(group, &member.client_id, timeout));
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
        group: &str,
        client_id: &str,
        timeout: Duration,
    ) -> Option<ConsumerReport> {
        let with_stacks = false;
        for reader in self
            .survey()
            .await
            .brokers
            .iter()
            .filter_map(Broker::reader)
        {
            let server = self.admin.at(&reader.address);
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

    /// A producer group's connections to the first broker of a topic that answers.
    pub(crate) async fn producers(&self, group: &str, topic: &str) -> Result<Vec<Connection>> {
        let brokers = self.brokers_of_topic(topic).await?;
        let server = brokers.iter().find_map(|broker| self.reader_of(broker));
        Ok(server
            .context("no broker of the topic answers")?
            .producers(group)
            .await?)
    }

    /// Each broker that has the group, with its configuration there.
    pub(crate) async fn group_configs(&self, name: &str) -> Result<Vec<(&Broker, Group)>> {
        let ask = async |server: BrokerAdmin, broker| {
            let found = server
                .groups()
                .await?
                .into_iter()
                .find(|group| group.name == name);
            Ok(found.map(|group| (broker, group)))
        };
        let answers = self.ask_each(self.brokers().await?, ask).await;
        let configs: Vec<_> = answers.into_iter().flatten().collect();
        ensure!(
            !configs.is_empty(),
            "no broker that answered has a consumer group {name}"
        );
        Ok(configs)
    }

    /// By producer group, its connections to one server.
    pub(crate) async fn all_producers(
        &self,
        address: &str,
    ) -> Result<BTreeMap<String, Vec<ProducerInfo>>> {
        let status = self.server_status(address).await?;
        ensure!(
            status.retrorocket_version().is_some() || !status.rocketmq_version().starts_with("V3_"),
            "{address} is a Java 3.x broker, which cannot list its producer groups; ask for one with \
             `mqadmin producerConnection`"
        );
        Ok(self.remote(address).call(&GetAllProducers {}).await?.data)
    }

    async fn group_config(&self, address: &str, name: &str) -> Result<Option<Group>> {
        let groups = self.admin.at(address).groups().await?;
        Ok(groups.into_iter().find(|group| group.name == name))
    }

    /// Returns the configuration that it has replaced.
    pub(crate) async fn put_group(&self, address: &str, group: &Group) -> Result<Option<Group>> {
        let replaced = self.group_config(address, &group.name).await?;
        self.admin.at(address).put_group(group).await?;
        Ok(replaced)
    }

    pub(crate) async fn has_members_on(&self, address: &str, name: &str) -> Result<bool> {
        Ok(self.admin.at(address).members(name).await?.is_some())
    }

    /// Returns whether the group was there.
    pub(crate) async fn delete_group(&self, address: &str, name: &str) -> Result<bool> {
        let existed = self.group_config(address, name).await?.is_some();
        self.admin.at(address).delete_group(name).await?;
        ensure!(
            !existed || self.group_config(address, name).await?.is_none(),
            "the group {name} is back on {address}; stop its consumers, which create it again"
        );
        Ok(existed)
    }
}

/// A broker lists a topic only once the group has an offset in it, but retries wait for it anyway.
async fn unread_retries(
    server: &BrokerAdmin,
    group: &str,
    listed: &Progress,
) -> Result<Vec<QueueProgress>, Error> {
    let topic = names::retry_topic(group);
    if listed.queues.iter().any(|row| row.queue.topic == topic) {
        return Ok(Vec::new());
    }
    let mut rows = match server.progress(group, Some(&topic)).await {
        // Some brokers refuse to speak of a topic that they lack.
        Err(error) if error.code().is_some() => Vec::new(),
        answer => answer?.queues,
    };
    rows.retain(|row| row.queue.topic == topic && queue_backlog(row) > 0);
    Ok(rows)
}

/// The flags with which `updateSubGroup` leaves a group as it is.
pub(crate) fn flags_of(group: &Group) -> String {
    let fifo = if group.fifo { " -o true" } else { "" };
    format!(
        "-s {} -d {} -q {} -r {} -i {} -w {}{fifo}",
        group.consume,
        group.broadcast,
        group.retry_queues,
        group.max_retries,
        group.broker_id,
        group.slow_broker_id
    )
}
