//! Subcommands that show, move and copy the offsets of consumer groups.

use std::cmp::Reverse;
use std::io;

use anyhow::Result;
use serde_json::json;

use super::arguments::{CloneGroupOffset, ConsumerProgress, ResetOffsetByTime};
use crate::cluster::Cluster;
use crate::cluster::groups::{GroupSummary, are_pull_consumers, queue_backlog};
use crate::cluster::offsets::{Direction, OffsetCopy, Reset};
use crate::operations;
use crate::output::Output;

pub(super) async fn progress(
    cluster: &Cluster,
    out: &Output<'_>,
    args: ConsumerProgress,
) -> Result<()> {
    match &args.group {
        Some(group) => progress_by_queue(cluster, out, group).await,
        None => progress_by_group(cluster, out).await,
    }
}

async fn progress_by_queue(cluster: &Cluster, out: &Output<'_>, group: &str) -> Result<()> {
    let progress = cluster.group_progress(group).await?;
    writeln!(
        out,
        "{:<32}  {:<32}  {:<4}  {:<20}  {:<20}  #Diff",
        "#Topic", "#Broker Name", "#QID", "#Broker Offset", "#Consumer Offset"
    )?;
    for row in &progress.queues {
        writeln!(
            out,
            "{:<32.32}  {:<32.32}  {:<4}  {:<20}  {:<20}  {}",
            row.queue.topic,
            row.queue.broker_name,
            row.queue.queue_id,
            row.max_offset,
            row.committed,
            queue_backlog(row)
        )?;
    }
    writeln!(out, "\nConsume TPS: {}", progress.rate)?;
    writeln!(out, "Diff Total: {}", progress.backlog())?;
    out.json(&json!({
        "queues": progress.queues,
        "rate": progress.rate,
        "backlog": progress.backlog(),
    }))
}

/// The groups with the most members come first, and among those the largest backlogs.
pub(super) async fn progress_by_group(cluster: &Cluster, out: &Output<'_>) -> Result<()> {
    let mut groups = cluster.all_groups().await?;
    groups.sort_by_key(|group| Reverse((group.connections().len(), group.progress.backlog())));
    writeln!(
        out,
        "{:<32}  {:<6}  {:<24} {:<5}  {:<14}  {:<7}  #Diff Total",
        "#Group", "#Count", "#Version", "#Type", "#Model", "#TPS"
    )?;
    let mut rows = Vec::new();
    for group in &groups {
        print_group_row(out, group)?;
        rows.push(json!({
            "group": group.name,
            "members": group.connections().len(),
            "rate": group.progress.rate,
            "backlog": group.progress.backlog(),
        }));
    }
    out.json(&rows)
}

fn print_group_row(out: &Output<'_>, group: &GroupSummary) -> io::Result<()> {
    let versions = group.connections().iter().map(|member| &*member.version);
    let lowest_version = versions.min().unwrap_or("OFFLINE");
    let (consumer_type, model) = match &group.members {
        Some(members) if are_pull_consumers(members) => ("PULL", ""),
        Some(members) => ("PUSH", members.model.as_str()),
        None => ("", ""),
    };
    writeln!(
        out,
        "{:<32.32}  {:<6}  {lowest_version:<24} {consumer_type:<5}  {model:<14}  {:<7}  {}",
        group.name,
        group.connections().len(),
        group.progress.rate,
        group.progress.backlog()
    )
}

pub(super) async fn reset(
    cluster: &Cluster,
    out: &Output<'_>,
    args: ResetOffsetByTime,
) -> Result<()> {
    let direction = if args.force {
        Direction::Either
    } else {
        Direction::BackwardsOnly
    };
    let reset = Reset {
        group: args.group.group,
        topic: args.name.topic,
        time: args.time,
        direction,
    };
    operations::reset_offsets(cluster, out, reset).await
}

pub(super) async fn copy(
    cluster: &Cluster,
    out: &Output<'_>,
    args: CloneGroupOffset,
) -> Result<()> {
    let copy = OffsetCopy {
        source: args.source,
        destination: args.destination,
        topic: args.topic,
        includes_unsubscribed: args.offline,
    };
    cluster.copy_offsets(&copy).await?;
    writeln!(
        out,
        "clone group offset success. srcGroup[{}], destGroup=[{}], topic[{}]",
        copy.source,
        copy.destination,
        copy.topic.as_deref().unwrap_or("null")
    )?;
    Ok(())
}
