//! Consumer groups that cannot make progress, or that skip messages.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use retrorocket_client::Error;
use retrorocket_client::admin::{BrokerAdmin, QueueProgress};
use retrorocket_message::UnixMillis;
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{MAX_TOPIC_BYTES, RETRY_PREFIX};

use super::{Configured, Finding};
use crate::cluster::Cluster;
use crate::cluster::groups::{
    GroupSummary, flags_of, is_broadcasting, queue_backlog, subscriptions_differ,
};
use crate::cluster::survey::Server;
use crate::cluster::topics::permits;

const MAX_NAME_BYTES: usize = MAX_TOPIC_BYTES - RETRY_PREFIX.len();
/// A queue that is not being read is a finding once its next message is this old.
const STALL_AGE: Duration = Duration::from_secs(600);
/// A Java consumer commits at least this often.
const COMMIT_INTERVAL: Duration = Duration::from_secs(6);

pub(super) async fn examine(cluster: &Cluster, masters: &[Configured<'_>]) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let mut suspects = Vec::new();
    for group in cluster.groups(cluster.group_names().await?).await? {
        findings.extend(examine_name(&group.name));
        match find_obstacle(cluster, masters, &group).await? {
            Some(finding) => findings.push(finding),
            None => suspects.push(find_stall(cluster, group)),
        }
    }
    for stall in join_all(suspects).await {
        findings.extend(stall?);
    }
    Ok(findings)
}

/// Producers would fill queues that consumers are never told of.
pub(super) async fn examine_queue_counts(cluster: &Cluster) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (name, by_broker) in cluster.topics().await? {
        let mut configs = by_broker.iter();
        if let Some((broker_name, topic)) =
            configs.find(|(_, topic)| topic.write_queues > topic.read_queues)
        {
            findings.push(Finding::new(
                format_args!(
                    "{name} on {broker_name} has {} queues that are written, but only {} that are read",
                    topic.write_queues, topic.read_queues
                ),
                "raise -r to -w with `mqadmin updateTopic`",
            ));
        }
    }
    Ok(findings)
}

fn examine_name(name: &str) -> Option<Finding> {
    (name.len() > MAX_NAME_BYTES).then(|| {
        Finding::new(
            format_args!(
                "the name of the group {name} is too long for its retry topic, so its retries fail"
            ),
            format_args!(
                "use at most {MAX_NAME_BYTES} characters, and take the offsets along with \
                 `mqadmin cloneGroupOffset`"
            ),
        )
    })
}

/// What keeps a broker from serving the group's backlog.
async fn find_obstacle(
    cluster: &Cluster,
    masters: &[Configured<'_>],
    group: &GroupSummary,
) -> Result<Option<Finding>> {
    let name = &group.name;
    let mut backlogs: BTreeMap<(&str, &str), i64> = BTreeMap::new();
    for row in group
        .progress
        .queues
        .iter()
        .filter(|row| queue_backlog(row) > 0)
    {
        *backlogs
            .entry((&row.queue.topic, &row.queue.broker_name))
            .or_default() += queue_backlog(row);
    }
    for ((topic, broker_name), backlog) in backlogs {
        let Some(master) = masters
            .iter()
            .find(|master| master.broker.name == broker_name)
        else {
            continue;
        };
        let problem =
            format!("{name} cannot read its backlog of {backlog} in {topic} on {broker_name}");
        if let Some(config) = master.groups.get(name).filter(|config| !config.consume) {
            let mut enabled = config.clone();
            enabled.consume = true;
            let cluster_name = &master.broker.cluster;
            return Ok(Some(Finding::new(
                format_args!("{problem}, since the group is disabled"),
                format_args!(
                    "run `mqadmin updateSubGroup -c {cluster_name} -g {name} {}`",
                    flags_of(&enabled)
                ),
            )));
        }
        let route = cluster.find_route(topic).await?;
        let config = route
            .as_ref()
            .and_then(|route| route.topics.get(broker_name));
        if config.is_some_and(|config| !permits(config, Permission::READ)) {
            return Ok(Some(Finding::new(
                format_args!("{problem}, since that is not readable"),
                "check the topic's perm in `mqadmin topicRoute`, and the broker's brokerPermission",
            )));
        }
    }
    Ok(None)
}

/// An offline group may have been stopped on purpose, so only one with members can be stalled.
async fn find_stall(cluster: &Cluster, group: GroupSummary) -> Result<Option<Finding>> {
    let Some(members) = group
        .members
        .as_ref()
        .filter(|members| !is_broadcasting(members))
    else {
        return Ok(None);
    };
    let oldest = cluster.oldest_unconsumed(&group).await?;
    let now = UnixMillis::now();
    let is_suspect = |row: &&QueueProgress| {
        let is_old = |millis: &i64| now.duration_since(UnixMillis::new(*millis)) > STALL_AGE;
        let mut subscriptions = members.subscriptions.iter();
        oldest.get(&row.queue).is_some_and(is_old)
            && subscriptions.any(|subscription| subscription.topic == row.queue.topic)
    };
    let suspects: Vec<_> = group.progress.queues.iter().filter(is_suspect).collect();
    if suspects.is_empty() {
        return Ok(None);
    }
    tokio::time::sleep(COMMIT_INTERVAL).await;
    let later = cluster.group(&group.name).await?.progress.queues;
    let has_moved = |before: &&QueueProgress| {
        let mut rows = later.iter();
        let place = |row: &QueueProgress| (row.committed, row.done_ahead);
        !rows.any(|row| row.queue == before.queue && place(row) == place(before))
    };
    // A group that works through an old backlog may leave some queues waiting for their turn.
    if suspects.iter().any(has_moved) {
        return Ok(None);
    }
    let name = &group.name;
    let queue = &suspects[0].queue;
    Ok(Some(Finding::new(
        format_args!(
            "{name} is online, but does not get past a message of over ten minutes ago in queue {} \
             of {} on {}",
            queue.queue_id, queue.topic, queue.broker_name
        ),
        format_args!(
            "see what holds it up with `mqadmin consumerStatus -g {name} -s`, or step past it with \
             `mqadmin skipMessage -g {name} -t {} -b {} -i {} -o {}`",
            queue.topic, queue.broker_name, queue.queue_id, suspects[0].committed
        ),
    )))
}

/// A Java server keeps one subscription table for a whole group, so the members have to be asked.
pub(super) async fn examine_members(
    cluster: &Cluster,
    server: &Server,
    label: &str,
) -> Vec<Finding> {
    let found = compare_members(&cluster.admin.at(&server.address), label).await;
    found
        .map_err(|error| cluster.note_failure(label, error))
        .unwrap_or_default()
}

async fn compare_members(server: &BrokerAdmin, label: &str) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for group in server.groups().await? {
        let group = group.name;
        let Some(members) = server.members(&group).await? else {
            continue;
        };
        let client_ids: Vec<&str> = members
            .connections
            .iter()
            .map(|member| &*member.client_id)
            .collect();
        let distinct: BTreeSet<&str> = client_ids.iter().copied().collect();
        if distinct.len() < client_ids.len() {
            findings.push(Finding::new(
                format_args!(
                    "{label}: members of {group} use the same client id, so they take the same \
                     queues: {client_ids:?}"
                ),
                "give each its own instanceName",
            ));
        }
        if distinct.len() > 1 && members_disagree(server, &group, &distinct).await {
            findings.push(Finding::new(
                format_args!(
                    "{label}: members of {group} subscribe differently, so messages are skipped"
                ),
                "give each subscription a group of its own",
            ));
        }
    }
    Ok(findings)
}

/// Whether the members that answer have different subscriptions.
async fn members_disagree(server: &BrokerAdmin, group: &str, client_ids: &BTreeSet<&str>) -> bool {
    let with_stacks = false;
    let requests = client_ids
        .iter()
        .map(|client_id| server.consumer_report(group, client_id, with_stacks));
    let reports = join_all(requests).await;
    subscriptions_differ(reports.iter().flatten())
}
