//! Subcommands that create and delete groups, and show their connections.

use std::collections::BTreeMap;

use anyhow::Result;
use retrorocket_client::admin::{Connection, Group};
use retrorocket_message::names;
use retrorocket_remoting::bodies::enum_name;

use super::arguments::{DeleteSubGroup, GroupName, Producer, ProducerConnection, UpdateGroup};
use super::topics;
use crate::cluster::Cluster;
use crate::cluster::brokers::Target;
use crate::cluster::groups::flags_of;
use crate::output::Output;

pub(super) async fn update(cluster: &Cluster, out: &Output, args: UpdateGroup) -> Result<()> {
    let mut group = Group::new(&args.name.group);
    group.consume = args.consume;
    group.consume_from_min = args.from_min;
    group.broadcast = args.broadcast;
    group.retry_queues = args.retry_queues;
    group.max_retries = args.max_retries;
    group.broker_id = args.broker_id;
    group.slow_broker_id = args.slow_broker_id;
    group.fifo = args.fifo;

    let flags = flags_of(&group);
    for address in cluster.masters(&args.target.into_target()).await? {
        let replaced = cluster.put_group(&address, &group).await?;
        if let Some(old_flags) = replaced.as_ref().map(flags_of).filter(|old| *old != flags) {
            eprintln!(
                "note: updateSubGroup replaces the whole configuration, so {} on {address} went from \
                 {old_flags} to {flags}",
                group.name
            );
        }
        writeln!(out, "create subscription group to {address} success.")?;
    }
    writeln!(
        out,
        "SubscriptionGroupConfig [groupName={}, consumeEnable={}, consumeFromMinEnable={}, \
         consumeBroadcastEnable={}, retryQueueNums={}, retryMaxTimes={}, \
         brokerId={}, whichBrokerWhenConsumeSlowly={}]",
        group.name,
        group.consume,
        group.consume_from_min,
        group.broadcast,
        group.retry_queues,
        group.max_retries,
        group.broker_id,
        group.slow_broker_id
    )?;
    out.json(&group)
}

pub(super) async fn delete(cluster: &Cluster, out: &Output, args: DeleteSubGroup) -> Result<()> {
    let group = &args.name.group;
    let target = args.target.into_target();
    let in_cluster = match &target {
        Target::Broker(_) => String::new(),
        Target::Cluster(cluster_name) => format!(" in cluster [{cluster_name}]"),
    };
    for address in cluster.masters(&target).await? {
        let has_members = cluster.has_members_on(&address, group).await?;
        if !cluster.delete_group(&address, group).await? {
            eprintln!("note: {address} had no group {group}");
        }
        if has_members {
            eprintln!(
                "warning: consumers of {group} are connected to {address}; stop them, or they may \
                 create the group again with default options"
            );
        }
        writeln!(
            out,
            "delete subscription group [{group}] from broker [{address}]{in_cluster} success."
        )?;
    }
    // After a delete on one broker, the other brokers still need the group's topics.
    if let Target::Cluster(cluster_name) = &target {
        for topic in [names::retry_topic(group), names::dead_letter_topic(group)] {
            topics::delete_everywhere(cluster, out, &topic, cluster_name).await?;
        }
    }
    Ok(())
}

pub(super) async fn consumers(cluster: &Cluster, out: &Output, args: GroupName) -> Result<()> {
    let members = cluster.online_group(&args.group).await?.members;
    for (connection, number) in members.connections.iter().zip(1..) {
        writeln!(out, "{number:03}  {}", connection_row(connection))?;
    }
    writeln!(out, "\nBelow is subscription:")?;
    for (subscription, number) in members.subscriptions.iter().zip(1..) {
        writeln!(
            out,
            "{number:03}  Topic: {:<40} SubExpression: {}",
            subscription.topic, subscription.expression
        )?;
    }
    writeln!(out, "\nConsumeType: {}", members.consume_type)?;
    writeln!(out, "MessageModel: {}", members.model)?;
    writeln!(out, "ConsumeFromWhere: {}", members.start)?;
    out.json(&members)
}

pub(super) async fn producers(
    cluster: &Cluster,
    out: &Output,
    args: ProducerConnection,
) -> Result<()> {
    let connections = cluster.producers(&args.group, &args.name.topic).await?;
    for (connection, number) in connections.iter().zip(1..) {
        writeln!(out, "{number:04}  {}", connection_row(connection))?;
    }
    out.json(&connections)
}

/// The layout is that of Apache's tool.
pub(super) async fn all_producers(cluster: &Cluster, out: &Output, args: Producer) -> Result<()> {
    let by_group = cluster.all_producers(&args.broker).await?;
    for (group, producers) in &by_group {
        for producer in producers {
            writeln!(
                out,
                "producer group ({group}) instance : clientId={},remoteIP={}, language={}, \
                 version={}, lastUpdateTimestamp={}",
                producer.client_id,
                producer.remote_ip,
                enum_name(producer.language),
                producer.version,
                producer.last_update_timestamp
            )?;
        }
    }
    out.json(&by_group)
}

/// The layout is that of Apache's tool.
pub(super) async fn configs(cluster: &Cluster, out: &Output, args: GroupName) -> Result<()> {
    let rule = "=".repeat(29);
    let mut by_broker = BTreeMap::new();
    for (broker, group) in cluster.group_configs(&args.group).await? {
        writeln!(out, "{rule}{}:{}{rule}", broker.cluster, broker.name)?;
        for (key, value) in [
            ("groupName", group.name.clone()),
            ("consumeEnable", group.consume.to_string()),
            ("consumeFromMinEnable", group.consume_from_min.to_string()),
            ("consumeBroadcastEnable", group.broadcast.to_string()),
            ("retryQueueNums", group.retry_queues.to_string()),
            ("retryMaxTimes", group.max_retries.to_string()),
            ("brokerId", group.broker_id.to_string()),
            (
                "whichBrokerWhenConsumeSlowly",
                group.slow_broker_id.to_string(),
            ),
            ("consumeMessageOrderly", group.fifo.to_string()),
        ] {
            writeln!(out, "{key:<40}=  {value}")?;
        }
        by_broker.insert(&broker.name, group);
    }
    out.json(&by_broker)
}

fn connection_row(connection: &Connection) -> String {
    format!(
        "{:<32} {:<22} {:<8} {}",
        connection.client_id, connection.address, connection.language, connection.version
    )
}
