//! Subcommands that show groups and their clients.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use retrorocket_client::admin::{BrokerAdmin, Connection, ConsumerReport, Members, QueueProgress};
use serde_json::json;

use super::Tool;
use super::output::{local_time, say};

const QUEUE_FIGURES: [&str; 13] = [
    "commitOffset",
    "cachedMsgMinOffset",
    "cachedMsgMaxOffset",
    "cachedMsgCount",
    "transactionMsgMinOffset",
    "transactionMsgMaxOffset",
    "transactionMsgCount",
    "locked",
    "tryUnlockTimes",
    "lastLockTimestamp",
    "droped",
    "lastPullTimestamp",
    "lastConsumeTimestamp",
];

pub(crate) fn backlog(queues: &[QueueProgress]) -> i64 {
    queues
        .iter()
        .map(|row| row.max_offset.saturating_sub(row.committed))
        .fold(0, i64::saturating_add)
}

fn connection_row(connection: &Connection) -> String {
    format!(
        "{:<32} {:<22} {:<8} {}",
        connection.client_id, connection.address, connection.language, connection.version
    )
}

impl Tool {
    /// As the first broker that has any sees them.
    pub(crate) async fn members(
        &self,
        brokers: &[BrokerAdmin],
        group: &str,
    ) -> Result<Option<(BrokerAdmin, Members)>> {
        for broker in brokers {
            if let Some(members) = broker.members(group).await? {
                return Ok(Some((broker.clone(), members)));
            }
        }
        Ok(None)
    }

    async fn online(&self, group: &str) -> Result<(BrokerAdmin, Members)> {
        self.members(&self.brokers_of_group(group).await?, group)
            .await?
            .with_context(|| format!("the consumer group[{group}] not online"))
    }

    /// The queues, sorted, and the rate.
    pub(crate) async fn progress(
        &self,
        brokers: &[BrokerAdmin],
        group: &str,
    ) -> Result<(Vec<QueueProgress>, i64)> {
        let (mut queues, mut rate) = (Vec::new(), 0);
        for broker in brokers {
            let progress = broker.progress(group, None).await?;
            rate += progress.rate;
            queues.extend(progress.queues);
        }
        queues.sort_by(|a, b| a.queue.cmp(&b.queue));
        Ok((queues, rate))
    }

    pub(crate) async fn group_progress(&self, group: &str) -> Result<()> {
        let (queues, rate) = self
            .progress(&self.brokers_of_group(group).await?, group)
            .await?;
        say!(
            self,
            "{:<32}  {:<32}  {:<4}  {:<20}  {:<20}  #Diff",
            "#Topic",
            "#Broker Name",
            "#QID",
            "#Broker Offset",
            "#Consumer Offset"
        );
        for row in &queues {
            let (queue, behind) = (&row.queue, backlog(std::slice::from_ref(row)));
            say!(
                self,
                "{:<32.32}  {:<32.32}  {:<4}  {:<20}  {:<20}  {behind}",
                queue.topic,
                queue.broker_name,
                queue.queue_id,
                row.max_offset,
                row.committed
            );
        }
        say!(
            self,
            "\nConsume TPS: {rate}\nDiff Total: {}",
            backlog(&queues)
        );
        self.data(&json!({"queues": queues, "rate": rate, "backlog": backlog(&queues)}))
    }

    pub(crate) async fn all_progress(&self) -> Result<()> {
        let mut rows = Vec::new();
        for group in self.groups().await? {
            let brokers = self.brokers_of_group(&group).await?;
            let (queues, rate) = self.progress(&brokers, &group).await?;
            rows.push((
                self.members(&brokers, &group).await?.map(|found| found.1),
                rate,
                backlog(&queues),
                group,
            ));
        }
        let count = |members: &Option<Members>| {
            members
                .as_ref()
                .map_or(0, |members| members.connections.len())
        };
        rows.sort_by_key(|(members, _, backlog, _)| std::cmp::Reverse((count(members), *backlog)));
        say!(
            self,
            "{:<32}  {:<6}  {:<24} {:<5}  {:<14}  {:<7}  #Diff Total",
            "#Group",
            "#Count",
            "#Version",
            "#Type",
            "#Model",
            "#TPS"
        );
        for (members, rate, backlog, group) in &rows {
            let version = members
                .iter()
                .flat_map(|it| &it.connections)
                .map(|it| it.version.as_str())
                .min()
                .unwrap_or("OFFLINE");
            let (kind, model) = match members {
                Some(members) if members.consume_type == "CONSUME_ACTIVELY" => ("PULL", ""),
                Some(members) => ("PUSH", members.model.as_str()),
                None => ("", ""),
            };
            say!(
                self,
                "{group:<32.32}  {:<6}  {version:<24} {kind:<5}  {model:<14}  {rate:<7}  {backlog}",
                count(members)
            );
        }
        self.data(&Vec::from_iter(rows.iter().map(|(members, rate, backlog, group)| json!({"group": group, "members": count(members), "rate": rate, "backlog": backlog}))))
    }

    pub(crate) async fn consumer_connections(&self, group: &str) -> Result<()> {
        let (_, members) = self.online(group).await?;
        for (connection, number) in members.connections.iter().zip(1..) {
            say!(self, "{number:03}  {}", connection_row(connection));
        }
        say!(self, "\nBelow is subscription:");
        for (subscription, number) in members.subscriptions.iter().zip(1..) {
            say!(
                self,
                "{number:03}  Topic: {:<40} SubExpression: {}",
                subscription.topic,
                subscription.expression
            );
        }
        say!(
            self,
            "\nConsumeType: {}\nMessageModel: {}\nConsumeFromWhere: {}",
            members.consume_type,
            members.model,
            members.start
        );
        self.data(&members)
    }

    pub(crate) async fn producer_connections(&self, group: &str, topic: &str) -> Result<()> {
        let connections = self
            .brokers_of(topic)
            .await?
            .first()
            .context("the topic has no broker")?
            .producers(group)
            .await?;
        for (connection, number) in connections.iter().zip(1..) {
            say!(self, "{number:04}  {}", connection_row(connection));
        }
        self.data(&connections)
    }

    pub(crate) async fn consumer_status(
        &self,
        group: &str,
        client_id: Option<String>,
        stacks: bool,
    ) -> Result<()> {
        let (broker, members) = self.online(group).await?;
        if let Some(client_id) = client_id {
            let report = broker.consumer_report(group, &client_id, stacks).await?;
            say!(self, "{}", report_text(&report)?);
            return self.data(&report);
        }
        let (folder, mut reports) = (
            retrorocket_message::now_millis().to_string(),
            BTreeMap::new(),
        );
        for (
            Connection {
                client_id, version, ..
            },
            number,
        ) in members.connections.iter().zip(1..)
        {
            let report = broker.consumer_report(group, client_id, stacks).await?;
            // The id is the client's own text, and must not choose the path.
            let path = format!(
                "{folder}/{}",
                client_id
                    .replace(['/', '\\', '\0'], "_")
                    .trim_start_matches('.')
            );
            if !self.prints_json() {
                std::fs::create_dir_all(&folder)?;
                std::fs::write(&path, report_text(&report)?)
                    .with_context(|| format!("cannot write {path}"))?;
            }
            say!(self, "{number:03}  {client_id:<40} {version:<20} {path}");
            reports.insert(client_id, report);
        }
        let all: Vec<_> = reports.values().collect();
        if all
            .windows(2)
            .any(|pair| pair[0].subscriptions != pair[1].subscriptions)
        {
            say!(
                self,
                "\n\nWARN: Different subscription in the same group of consumer!!!"
            );
        } else {
            let mut owned: Vec<_> = all
                .iter()
                .flat_map(|report| &report.queues)
                .map(|row| &row.queue)
                .collect();
            owned.sort();
            let is_shared =
                members.model == "CLUSTERING" && owned.windows(2).any(|pair| pair[0] == pair[1]);
            say!(
                self,
                "\n\nSame subscription in the same group of consumer\n\n\nRebalance {}",
                if is_shared { "Failed" } else { "OK" }
            );
        }
        self.data(&reports)
    }
}

fn report_text(report: &ConsumerReport) -> Result<String> {
    let mut text = String::from("#Consumer Properties#\n");
    report
        .properties
        .iter()
        .try_for_each(|(key, value)| writeln!(text, "{key:<40}: {value}"))?;
    text += "\n\n#Consumer Subscription#\n";
    for (it, number) in report.subscriptions.iter().zip(1..) {
        writeln!(
            text,
            "{number:03} Topic: {:<40} ClassFilter: {:<8} SubExpression: {}",
            it.topic, it.is_class, it.expression
        )?;
    }
    for (section, column) in [
        ("Offset", "#Consumer Offset"),
        ("MQ Detail", "#ProcessQueueInfo"),
    ] {
        writeln!(
            text,
            "\n\n#Consumer {section}#\n{:<32}  {:<32}  {:<4}  {column:<20}",
            "#Topic", "#Broker Name", "#QID"
        )?;
        for row in &report.queues {
            let figure = |name: &str| match row.figures.get(name).copied().unwrap_or(0) {
                value if matches!(name, "locked" | "droped") => (value != 0).to_string(),
                value if name.ends_with("Timestamp") => local_time(value, "%Y%m%d%H%M%S%3f"),
                value => value.to_string(),
            };
            let detail = || {
                format!(
                    "ProcessQueueInfo [{}]",
                    QUEUE_FIGURES
                        .map(|name| format!("{name}={}", figure(name)))
                        .join(", ")
                )
            };
            let (queue, last) = (
                &row.queue,
                if section == "Offset" {
                    figure("commitOffset")
                } else {
                    detail()
                },
            );
            writeln!(
                text,
                "{:<32}  {:<32}  {:<4}  {last:<20}",
                queue.topic, queue.broker_name, queue.queue_id
            )?;
        }
    }
    let columns = ["#Pull RT", "#Pull TPS", "#Consume RT", "#ConsumeOK TPS"]
        .map(|name| format!("{name:>14}"))
        .join(" ");
    writeln!(
        text,
        "\n\n#Consumer RT&TPS#\n{:<32}  {columns} {:>18} {:>25}",
        "#Topic", "#ConsumeFailed TPS", "#ConsumeFailedMsgsInHour"
    )?;
    for (topic, rates) in &report.rates {
        let rate = |name: &str| rates.get(name).copied().unwrap_or(0.0);
        let first = ["pullRT", "pullTPS", "consumeRT", "consumeOKTPS"]
            .map(|name| format!("{:>14.2}", rate(name)))
            .join(" ");
        writeln!(
            text,
            "{topic:<32}  {first} {:>18.2} {:>25.0}",
            rate("consumeFailedTPS"),
            rate("consumeFailedMsgs")
        )?;
    }
    report
        .stacks
        .iter()
        .try_for_each(|stacks| write!(text, "\n\n#Consumer jstack#\n{stacks}"))?;
    Ok(text)
}
