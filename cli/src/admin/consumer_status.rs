//! `consumerStatus`: asks the members of a group about themselves, and prints their reports.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write};
use std::fs;

use anyhow::{Context, Result};
use retrorocket_client::admin::{Connection, ConsumerReport, QueueReport};
use retrorocket_message::UnixMillis;

use super::arguments::ConsumerStatus;
use crate::cluster::Cluster;
use crate::cluster::groups::{OnlineGroup, Stacks, subscriptions_differ};
use crate::output::Output;
use crate::time::local_time;

/// Reports by client id.
type Reports<'a> = BTreeMap<&'a str, ConsumerReport>;

pub(super) async fn run(cluster: &Cluster, out: &Output, args: ConsumerStatus) -> Result<()> {
    let stacks = if args.stacks {
        Stacks::Include
    } else {
        Stacks::Omit
    };
    let group = cluster.online_group(&args.name.group).await?;
    if let Some(client_id) = &args.client_id {
        let report = group.report(client_id, stacks).await?;
        writeln!(out, "{}", report_text(&report)?)?;
        return out.json(&report);
    }
    let reports = save_reports(out, &group, stacks).await?;
    print_verdict(out, &group, &reports)?;
    out.json(&reports)
}

/// Lists the members and, unless the output is JSON, writes each one's report to a file.
async fn save_reports<'a>(
    out: &Output,
    group: &'a OnlineGroup,
    stacks: Stacks,
) -> Result<Reports<'a>> {
    let folder = UnixMillis::now().get().to_string();
    let mut reports = Reports::new();
    for (member, number) in group.members.connections.iter().zip(1..) {
        let Connection {
            client_id, version, ..
        } = member;
        let report = group.report(client_id, stacks).await?;
        let path = format!("{folder}/{}", safe_file_name(client_id));
        if !out.is_json() {
            fs::create_dir_all(&folder)?;
            fs::write(&path, report_text(&report)?)
                .with_context(|| format!("cannot write {path}"))?;
        }
        writeln!(out, "{number:03}  {client_id:<40} {version:<20} {path}")?;
        reports.insert(client_id, report);
    }
    Ok(reports)
}

/// A client chooses its own id, and must not get to choose a path with it.
fn safe_file_name(client_id: &str) -> String {
    let name = client_id.replace(['/', '\\', '\0'], "_");
    name.trim_start_matches('.').into()
}

fn print_verdict(out: &Output, group: &OnlineGroup, reports: &Reports<'_>) -> Result<()> {
    if subscriptions_differ(reports.values()) {
        writeln!(
            out,
            "\n\nWARN: Different subscription in the same group of consumer!!!"
        )?;
        return Ok(());
    }
    writeln!(out, "\n\nSame subscription in the same group of consumer")?;
    // In a broadcasting group, every member is meant to read every queue.
    if group.members.model == "CLUSTERING" && has_queue_with_two_owners(reports) {
        writeln!(out, "\n\nRebalance Failed")?;
    } else {
        writeln!(out, "\n\nRebalance OK")?;
    }
    Ok(())
}

fn has_queue_with_two_owners(reports: &Reports<'_>) -> bool {
    let mut owned = BTreeSet::new();
    for report in reports.values() {
        for queue in &report.queues {
            let is_first_owner = owned.insert(&queue.queue);
            if !is_first_owner {
                return true;
            }
        }
    }
    false
}

/// A report as the original's `ConsumerRunningInfo.formatString()` lays it out.
fn report_text(report: &ConsumerReport) -> Result<String, fmt::Error> {
    let mut text = String::from("#Consumer Properties#\n");
    for (key, value) in &report.properties {
        writeln!(text, "{key:<40}: {value}")?;
    }

    writeln!(text, "\n\n#Consumer Subscription#")?;
    for (subscription, number) in report.subscriptions.iter().zip(1..) {
        writeln!(
            text,
            "{number:03} Topic: {:<40} ClassFilter: {:<8} SubExpression: {}",
            subscription.topic, subscription.is_class, subscription.expression
        )?;
    }

    writeln!(text, "\n\n#Consumer Offset#")?;
    write_queue_table(&mut text, report, "#Consumer Offset", committed_offset)?;
    writeln!(text, "\n\n#Consumer MQ Detail#")?;
    write_queue_table(&mut text, report, "#ProcessQueueInfo", process_queue_info)?;
    writeln!(text, "\n\n#Consumer RT&TPS#")?;
    write_rate_table(&mut text, report)?;

    if let Some(stacks) = &report.stacks {
        write!(text, "\n\n#Consumer jstack#\n{stacks}")?;
    }
    Ok(text)
}

fn write_queue_table(
    text: &mut String,
    report: &ConsumerReport,
    last_heading: &str,
    last_cell: fn(&QueueReport) -> String,
) -> fmt::Result {
    writeln!(
        text,
        "{:<32}  {:<32}  {:<4}  {last_heading:<20}",
        "#Topic", "#Broker Name", "#QID"
    )?;
    for row in &report.queues {
        writeln!(
            text,
            "{:<32}  {:<32}  {:<4}  {:<20}",
            row.queue.topic,
            row.queue.broker_name,
            row.queue.queue_id,
            last_cell(row)
        )?;
    }
    Ok(())
}

/// A figure that the member has left out reads as zero.
fn figure(queue: &QueueReport, name: &str) -> i64 {
    queue.figures.get(name).copied().unwrap_or(0)
}

fn committed_offset(queue: &QueueReport) -> String {
    figure(queue, "commitOffset").to_string()
}

fn process_queue_info(queue: &QueueReport) -> String {
    let number = |name: &str| format!("{name}={}", figure(queue, name));
    let flag = |name: &str| format!("{name}={}", figure(queue, name) != 0);
    let time = |name: &str| {
        let time = local_time(figure(queue, name), "%Y%m%d%H%M%S%3f");
        format!("{name}={time}")
    };
    let fields = [
        number("commitOffset"),
        number("cachedMsgMinOffset"),
        number("cachedMsgMaxOffset"),
        number("cachedMsgCount"),
        number("transactionMsgMinOffset"),
        number("transactionMsgMaxOffset"),
        number("transactionMsgCount"),
        flag("locked"),
        number("tryUnlockTimes"),
        time("lastLockTimestamp"),
        flag("droped"),
        time("lastPullTimestamp"),
        time("lastConsumeTimestamp"),
    ];
    format!("ProcessQueueInfo [{}]", fields.join(", "))
}

fn write_rate_table(text: &mut String, report: &ConsumerReport) -> fmt::Result {
    writeln!(
        text,
        "{:<32}  {:>14} {:>14} {:>14} {:>14} {:>18} {:>25}",
        "#Topic",
        "#Pull RT",
        "#Pull TPS",
        "#Consume RT",
        "#ConsumeOK TPS",
        "#ConsumeFailed TPS",
        "#ConsumeFailedMsgsInHour"
    )?;
    for (topic, rates) in &report.rates {
        let rate = |name: &str| rates.get(name).copied().unwrap_or(0.0);
        writeln!(
            text,
            "{topic:<32}  {:>14.2} {:>14.2} {:>14.2} {:>14.2} {:>18.2} {:>25.0}",
            rate("pullRT"),
            rate("pullTPS"),
            rate("consumeRT"),
            rate("consumeOKTPS"),
            rate("consumeFailedTPS"),
            rate("consumeFailedMsgs")
        )?;
    }
    Ok(())
}
