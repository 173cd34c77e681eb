//! Subcommands that show, move and copy the offsets of consumer groups.

use std::cmp::Reverse;
use std::io;

use anyhow::{Result, ensure};
use retrorocket_client::MessageQueue;
use serde_json::json;

use super::arguments::{
    CloneGroupOffset, ConsumerProgress, ResetOffsetByTime, SkipAccumulatedMessage, SkipMessage,
};
use super::wait::until_none;
use crate::cluster::Cluster;
use crate::cluster::groups::{GroupSummary, are_pull_consumers, queue_backlog};
use crate::cluster::offsets::{Direction, OffsetCopy, QueueMove, Reset, ResetPlan, SAVED_LATER};
use crate::cluster::skipping::Skip;
use crate::output::Output;
use crate::time::Time;

/// A Java consumer pauses for ten seconds before it moves, and commits every five.
const SKIP_TIMEOUT_SECONDS: u32 = 30;

pub(super) async fn progress(
    cluster: &Cluster,
    out: &Output,
    args: ConsumerProgress,
) -> Result<()> {
    match &args.group {
        Some(group) => progress_by_queue(cluster, out, group).await,
        None => progress_by_group(cluster, out).await,
    }
}

async fn progress_by_queue(cluster: &Cluster, out: &Output, group: &str) -> Result<()> {
    let progress = cluster.group(group).await?.progress;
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
        "partial": cluster.is_partial(),
    }))
}

/// The groups with the most members come first, and among those the largest backlogs.
pub(super) async fn progress_by_group(cluster: &Cluster, out: &Output) -> Result<()> {
    let with_retry_topics = cluster.groups_with_retry_topics().await?;
    let mut groups = cluster.groups(cluster.group_names().await?).await?;
    groups.retain(|group| group.is_in_use() || with_retry_topics.contains(&group.name));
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
            "partial": cluster.is_partial(),
        }));
    }
    out.json(&rows)
}

fn print_group_row(out: &Output, group: &GroupSummary) -> io::Result<()> {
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

pub(super) async fn reset(cluster: &Cluster, out: &Output, args: ResetOffsetByTime) -> Result<()> {
    let reset = Reset {
        group: args.group.group,
        topic: args.name.topic,
        time: args.time,
        direction: direction_of(args.force),
    };
    if reset.time.millis > Time::now().millis {
        eprintln!(
            "warning: {} is in the future, so it means the end of each queue",
            reset.time.text
        );
    }
    let plan = cluster.plan_reset(&reset).await?;
    let group_label = if plan.online_members > 0 {
        "group"
    } else {
        "consumerGroup"
    };
    writeln!(out, "{}", reset_heading(group_label, &reset))?;
    carry_out(cluster, out, &reset, &plan).await
}

fn direction_of(is_forced: bool) -> Direction {
    if is_forced {
        Direction::Either
    } else {
        Direction::BackwardsOnly
    }
}

async fn carry_out(
    cluster: &Cluster,
    out: &Output,
    reset: &Reset,
    plan: &ResetPlan<'_>,
) -> Result<()> {
    if plan.online_members > 0 {
        reset_online_group(cluster, out, reset, plan).await
    } else {
        reset_offline_group(cluster, out, plan).await
    }
}

pub(super) async fn skip_backlog(
    cluster: &Cluster,
    out: &Output,
    args: SkipAccumulatedMessage,
) -> Result<()> {
    let reset = Reset {
        group: args.group.group,
        topic: args.name.topic,
        time: Time::END,
        direction: direction_of(args.force),
    };
    let plan = cluster.plan_reset(&reset).await?;
    carry_out(cluster, out, &reset, &plan).await
}

pub(super) async fn skip_message(cluster: &Cluster, out: &Output, args: SkipMessage) -> Result<()> {
    let skip = Skip {
        group: args.group.group,
        queue: MessageQueue::new(args.name.topic, args.broker.broker_name, args.queue_id),
        offset: args.offset,
    };
    let id = cluster.skip_message(&skip).await?.id();
    let pending = until_none(cluster, Some(SKIP_TIMEOUT_SECONDS), async |look| {
        let is_past = look.committed_offset(&skip).await? > skip.offset;
        Ok(Vec::from_iter(
            (!is_past).then(|| "the members to move".into()),
        ))
    });
    ensure!(
        pending.await?.is_empty(),
        "the members were told, but have not moved past the message {id}"
    );
    writeln!(out, "{} has skipped the message {id}.", skip.group)?;
    eprintln!("note: it stays in its queue, where `mqadmin queryMsgById -i {id}` shows it");
    out.json(&json!({"queue": skip.queue, "offset": skip.offset, "messageId": id}))
}

/// The original has another `group_label` for an offline group than for an online one.
fn reset_heading(group_label: &str, reset: &Reset) -> String {
    let Reset { group, topic, .. } = reset;
    let Time { text, millis } = &reset.time;
    let force = reset.direction == Direction::Either;
    format!(
        "rollback consumer offset by specified {group_label}[{group}], topic[{topic}], \
         force[{force}], timestamp(string)[{text}], timestamp(long)[{millis}]"
    )
}

async fn reset_online_group(
    cluster: &Cluster,
    out: &Output,
    reset: &Reset,
    plan: &ResetPlan<'_>,
) -> Result<()> {
    let offsets = cluster.tell_members(plan).await?;
    writeln!(
        out,
        "{:<40}  {:<40}  {:<40}",
        "#brokerName", "#queueId", "#offset"
    )?;
    let mut rows = Vec::new();
    for (queue, offset) in offsets {
        writeln!(
            out,
            "{:<40.32}  {:<40}  {offset:<40}",
            queue.broker_name, queue.queue_id
        )?;
        rows.push(json!({"queue": queue, "offset": offset}));
    }
    eprintln!(
        "note: the members were told, and move by themselves; a Java 3.x or 4.x consumer takes \
         ten seconds. `mqadmin consumerProgress -g {}` shows where they are",
        reset.group
    );
    out.json(&rows)
}

async fn reset_offline_group(cluster: &Cluster, out: &Output, plan: &ResetPlan<'_>) -> Result<()> {
    writeln!(
        out,
        "{:<20}  {:<20}  {:<20}  {:<20}  {:<20}  {:<20}",
        "#brokerName",
        "#queueId",
        "#brokerOffset",
        "#consumerOffset",
        "#timestampOffset",
        "#rollbackOffset"
    )?;
    let mut rows = Vec::new();
    let print = |moved: &QueueMove| {
        writeln!(
            out,
            "{:<20.32}  {:<20}  {:<20}  {:<20}  {:<20}  {:<20}",
            moved.queue.broker_name,
            moved.queue.queue_id,
            moved.max_offset,
            moved.committed,
            moved.offset_at_time,
            moved.new_offset
        )?;
        rows.push(json!({"queue": moved.queue, "offset": moved.new_offset}));
        Ok(())
    };
    cluster.store_offsets(plan, print).await?;
    eprintln!("note: {SAVED_LATER}");
    out.json(&rows)
}

pub(super) async fn copy(cluster: &Cluster, out: &Output, args: CloneGroupOffset) -> Result<()> {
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
