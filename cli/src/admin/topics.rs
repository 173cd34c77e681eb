//! Subcommands that create, delete and show topics.

use anyhow::Result;
use retrorocket_client::admin::Topic;
use serde_json::{Value, json};

use super::arguments::{DeleteTopic, StatsAll, TopicList, TopicName, UpdateTopic};
use super::java_text;
use crate::cluster::Cluster;
use crate::cluster::traffic::Traffic;
use crate::operations;
use crate::output::Output;
use crate::time::readable_time;

/// The bits of a topic's `unit_flags`.
const UNIT_FLAG: i32 = 1;
const UNIT_SUBSCRIBED_FLAG: i32 = 2;

pub(super) async fn update(cluster: &Cluster, out: &Output<'_>, args: UpdateTopic) -> Result<()> {
    let mut topic = Topic::new(&args.name.topic, args.read_queues);
    topic.write_queues = args.write_queues;
    topic.perm = args.perm;
    topic.order = args.order;
    if args.unit {
        topic.unit_flags |= UNIT_FLAG;
    }
    if args.unit_subscribed {
        topic.unit_flags |= UNIT_SUBSCRIBED_FLAG;
    }
    operations::update_topic(cluster, out, &args.target.into_target(), &topic).await
}

pub(super) async fn delete(cluster: &Cluster, out: &Output<'_>, args: DeleteTopic) -> Result<()> {
    operations::delete_topic(cluster, out, &args.name.topic, &args.cluster).await
}

pub(super) async fn list(cluster: &Cluster, out: &Output<'_>, args: TopicList) -> Result<()> {
    if args.detailed {
        return list_with_groups(cluster, out).await;
    }
    let topics = cluster.topic_names().await?;
    for topic in &topics {
        writeln!(out, "{topic}")?;
    }
    out.json(&topics)
}

async fn list_with_groups(cluster: &Cluster, out: &Output<'_>) -> Result<()> {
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
        let cluster_name = first_broker.and_then(|broker| broker.cluster.as_deref());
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

pub(super) async fn route(cluster: &Cluster, out: &Output<'_>, args: TopicName) -> Result<()> {
    let route = cluster.route(&args.topic).await?;
    writeln!(out, "{}", java_text::route(&route))?;
    out.json(&route)
}

pub(super) async fn status(cluster: &Cluster, out: &Output<'_>, args: TopicName) -> Result<()> {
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

pub(super) async fn traffic(cluster: &Cluster, out: &Output<'_>, args: StatsAll) -> Result<()> {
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
        if traffic.groups.is_empty() && shows_all_rows {
            rows.push(print_unread_traffic(out, &topic, incoming)?);
        }
        for group in &traffic.groups {
            let outgoing = traffic.outgoing_to(group).await?;
            if shows_all_rows || outgoing.last_day > 0 {
                rows.push(print_traffic(out, &topic, group, incoming, &outgoing)?);
            }
        }
    }
    out.json(&rows)
}

/// Prints the row of a topic that no group reads, and returns that row as JSON.
fn print_unread_traffic(out: &Output<'_>, topic: &str, incoming: &Traffic) -> Result<Value> {
    writeln!(
        out,
        "{topic:<32.32}  {:<32} {:>11.2} {:>11} {:>14} {:>14}",
        "", incoming.per_second, "", incoming.last_day, "NO_CONSUMER"
    )?;
    Ok(json!({"topic": topic, "inRate": incoming.per_second, "inDay": incoming.last_day}))
}

/// Prints the row of a topic and a group, and returns that row as JSON.
fn print_traffic(
    out: &Output<'_>,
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
