//! Subcommands that create, delete and show topics.

use anyhow::Result;
use retrorocket_client::admin::Topic;
use retrorocket_remoting::bodies::TopicConfig;
use serde_json::{Value, json};

use super::arguments::{DeleteTopic, StatsAll, TopicList, TopicName, UpdateTopic, UpdateTopicPerm};
use super::java_text;
use crate::cluster::Cluster;
use crate::cluster::brokers::Target;
use crate::cluster::traffic::Traffic;
use crate::output::Output;
use crate::time::readable_time;

const DEFAULT_QUEUES: i32 = 8;
/// The bits of a topic's `unit_flags`.
const UNIT_FLAG: i32 = 1;
const UNIT_SUBSCRIBED_FLAG: i32 = 2;

pub(super) async fn update(cluster: &Cluster, out: &Output, args: UpdateTopic) -> Result<()> {
    let mut topic = Topic::new(&args.name.topic, args.read_queues.unwrap_or(DEFAULT_QUEUES));
    topic.write_queues = args.write_queues.unwrap_or(DEFAULT_QUEUES);
    topic.perm = args.perm;
    topic.order = args.order;
    if args.unit {
        topic.unit_flags |= UNIT_FLAG;
    }
    if args.unit_subscribed {
        topic.unit_flags |= UNIT_SUBSCRIBED_FLAG;
    }
    let target = args.target.into_target();
    let replaced = cluster.replaced_topics(&target, &topic.name).await?;
    put(cluster, out, &target, &topic).await?;
    for (broker_name, old) in replaced {
        let is_read_reset = args.read_queues.is_none() && old.read_queues != topic.read_queues;
        let is_write_reset = args.write_queues.is_none() && old.write_queues != topic.write_queues;
        if is_read_reset || is_write_reset {
            eprintln!(
                "warning: updateTopic replaces the whole configuration, so {} on {broker_name} went from \
                 -r {} -w {} to -r {} -w {}",
                topic.name,
                old.read_queues,
                old.write_queues,
                topic.read_queues,
                topic.write_queues
            );
        }
        if topic.read_queues < old.read_queues {
            eprintln!(
                "warning: consumers no longer read the queues from {} on of {} on {broker_name}",
                topic.read_queues, topic.name
            );
        }
    }
    Ok(())
}

async fn put(cluster: &Cluster, out: &Output, target: &Target, topic: &Topic) -> Result<()> {
    let update = cluster.put_topic(target, topic).await?;
    // The original puts the order line first for one broker, and last for a whole cluster.
    if let (Target::Broker(_), Some(order)) = (target, &update.order_entries) {
        writeln!(
            out,
            "set broker orderConf. isOrder=true, orderConf=[{order}]"
        )?;
    }
    for address in &update.masters {
        writeln!(out, "create topic to {address} success.")?;
    }
    if let (Target::Cluster(_), Some(order)) = (target, &update.order_entries) {
        writeln!(
            out,
            "set cluster orderConf. isOrder=true, orderConf=[{order}]"
        )?;
    }
    let config = TopicConfig {
        write_queue_nums: topic.write_queues,
        topic_sys_flag: topic.unit_flags.into(),
        order: topic.order,
        ..TopicConfig::new(&topic.name, topic.read_queues, topic.perm.into())
    };
    writeln!(out, "{config}")?;
    out.json(topic)
}

pub(super) async fn set_permission(
    cluster: &Cluster,
    out: &Output,
    args: UpdateTopicPerm,
) -> Result<()> {
    let target = args.target.into_target();
    let new = args.perm;
    let mut rows = Vec::new();
    for (address, old) in cluster
        .set_topic_permission(&target, &args.name.topic, new.into())
        .await?
    {
        let old = old.bits();
        writeln!(
            out,
            "update topic perm from {old} to {new} in {address} success."
        )?;
        rows.push(json!({"address": address, "old": old, "new": new}));
    }
    out.json(&rows)
}

pub(super) async fn delete(cluster: &Cluster, out: &Output, args: DeleteTopic) -> Result<()> {
    let topic = &args.name.topic;
    if !delete_everywhere(cluster, out, topic, &args.cluster).await? {
        eprintln!(
            "note: no master of {} that answered had a topic {topic}",
            args.cluster
        );
    }
    Ok(())
}

/// Returns whether any master had the topic.
pub(super) async fn delete_everywhere(
    cluster: &Cluster,
    out: &Output,
    topic: &str,
    cluster_name: &str,
) -> Result<bool> {
    let existed = cluster.delete_topic(topic, cluster_name).await?;
    writeln!(
        out,
        "delete topic [{topic}] from cluster [{cluster_name}] success."
    )?;
    cluster.delete_route(topic).await?;
    writeln!(out, "delete topic [{topic}] from NameServer success.")?;
    Ok(existed)
}

pub(super) async fn list(cluster: &Cluster, out: &Output, args: TopicList) -> Result<()> {
    if args.detailed {
        return list_with_groups(cluster, out).await;
    }
    let topics = cluster.topic_names().await?;
    for topic in &topics {
        writeln!(out, "{topic}")?;
    }
    out.json(&topics)
}

async fn list_with_groups(cluster: &Cluster, out: &Output) -> Result<()> {
    let brokers = cluster.brokers().await?;
    let print_row = |cluster_name: &str, topic: &str, group: &str| {
        writeln!(out, "{cluster_name:<20.20}  {topic:<48.48}  {group:<48.48}")
    };
    print_row("#Cluster Name", "#Topic", "#Consumer Group")?;

    let mut rows = Vec::new();
    for topic in cluster.plain_topic_names().await? {
        let route = cluster.route(&topic).await?;
        let groups = cluster.groups_of_topic(&topic).await?;
        let first_broker = brokers
            .iter()
            .find(|broker| route.topics.contains_key(&broker.name));
        let cluster_name = first_broker.map(|broker| broker.cluster.as_str());
        if groups.is_empty() {
            print_row(cluster_name.unwrap_or_default(), &topic, "")?;
        }
        for group in &groups {
            print_row(cluster_name.unwrap_or_default(), &topic, group)?;
        }
        rows.push(json!({"cluster": cluster_name, "topic": topic, "groups": groups}));
    }
    out.json(&rows)
}

pub(super) async fn route(cluster: &Cluster, out: &Output, args: TopicName) -> Result<()> {
    let route = cluster.route(&args.topic).await?;
    writeln!(out, "{}", java_text::route(&route))?;
    out.json(&route)
}

pub(super) async fn status(cluster: &Cluster, out: &Output, args: TopicName) -> Result<()> {
    let queues = cluster.queue_stats(&args.topic).await?;
    writeln!(
        out,
        "{:<32}  {:<4}  {:<20}  {:<20}    #Last Updated",
        "#Broker Name", "#QID", "#Min Offset", "#Max Offset"
    )?;
    for stats in &queues {
        let last_stored = stats.last_stored_millis.map(readable_time);
        writeln!(
            out,
            "{:<32.32}  {:<4}  {:<20}  {:<20}    {}",
            stats.queue.broker_name,
            stats.queue.queue_id,
            stats.min_offset,
            stats.max_offset,
            last_stored.unwrap_or_default()
        )?;
    }
    out.json(&queues)
}

pub(super) async fn traffic(cluster: &Cluster, out: &Output, args: StatsAll) -> Result<()> {
    writeln!(
        out,
        "{:<32}  {:<32} {:>11} {:>11} {:>14} {:>14}",
        "#Topic", "#Consumer Group", "#InTPS", "#OutTPS", "#InMsg24Hour", "#OutMsg24Hour"
    )?;
    let mut rows = Vec::new();
    for topic in cluster.plain_topic_names().await? {
        let traffic = cluster.traffic(&topic).await?;
        let incoming = &traffic.incoming;
        let shows_all_rows = !args.active || incoming.last_day > 0;
        if traffic.outgoing.is_empty() && shows_all_rows {
            rows.push(print_unread_traffic(out, &topic, incoming)?);
        }
        for (group, outgoing) in &traffic.outgoing {
            if shows_all_rows || outgoing.last_day > 0 {
                rows.push(print_traffic(out, &topic, group, incoming, outgoing)?);
            }
        }
    }
    out.json(&rows)
}

/// Prints the row of a topic that no group reads, and returns that row as JSON.
fn print_unread_traffic(out: &Output, topic: &str, incoming: &Traffic) -> Result<Value> {
    writeln!(
        out,
        "{topic:<32.32}  {:<32} {:>11.2} {:>11} {:>14} {:>14}",
        "", incoming.per_second, "", incoming.last_day, "NO_CONSUMER"
    )?;
    Ok(json!({"topic": topic, "inRate": incoming.per_second, "inDay": incoming.last_day}))
}

/// Prints the row of a topic and a group, and returns that row as JSON.
fn print_traffic(
    out: &Output,
    topic: &str,
    group: &str,
    incoming: &Traffic,
    outgoing: &Traffic,
) -> Result<Value> {
    writeln!(
        out,
        "{topic:<32.32}  {group:<32.32} {:>11.2} {:>11.2} {:>14} {:>14}",
        incoming.per_second, outgoing.per_second, incoming.last_day, outgoing.last_day
    )?;
    Ok(json!({
        "topic": topic,
        "group": group,
        "inRate": incoming.per_second,
        "outRate": outgoing.per_second,
        "inDay": incoming.last_day,
        "outDay": outgoing.last_day,
    }))
}
