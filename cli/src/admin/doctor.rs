//! `doctor`: the faults that operators lose days to. What can be seen from outside is checked on Java brokers too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use retrorocket_client::admin::Broker;
use retrorocket_message::names::OFFSET_MOVED_TOPIC;

use super::Tool;
use super::commands::{Print, TopicName};
use super::messages::short_line;
use super::output::{readable_time, say};

const FILLING_RATIO: f64 = 0.8;
/// How long a slave that is behind is watched for progress.
const SLAVE_WATCH: Duration = Duration::from_secs(2);
const MONITOR_INTERVAL: Duration = Duration::from_secs(60);

/// The first, where there are several.
pub(crate) fn figure(status: &BTreeMap<String, String>, key: &str) -> f64 {
    status
        .get(key)
        .and_then(|text| text.split(' ').next()?.parse().ok())
        .unwrap_or(0.0)
}

impl Tool {
    pub(crate) async fn doctor(&self) -> Result<()> {
        let count = self.print_findings().await?;
        ensure!(
            count == 0,
            "the doctor has {count} finding{}",
            if count == 1 { "" } else { "s" }
        );
        say!(self, "No problems found.");
        Ok(())
    }

    pub(crate) async fn findings(&self) -> Result<Vec<String>> {
        let brokers = self.admin.brokers().await?;
        let mut findings = join_all(brokers.iter().map(|broker| self.examine(broker)))
            .await
            .concat();
        if brokers.is_empty() {
            findings.push(
                "no broker is registered; give each the name server with -n or namesrvAddr".into(),
            );
        }
        Ok(findings)
    }

    async fn print_findings(&self) -> Result<usize> {
        let findings = self.findings().await?;
        for finding in &findings {
            say!(self, "{finding}");
        }
        self.data(&findings)?;
        Ok(findings.len())
    }

    async fn examine(&self, broker: &Broker) -> Vec<String> {
        let (mut findings, mut master_end) = (Vec::new(), None);
        if broker.master().is_none() {
            findings.push(format!(
                "{}: it has no master, so it takes no sends; start it, or promote a slave",
                broker.name
            ));
        }
        for (id, address) in &broker.addresses {
            let mut found = |text: String| {
                findings.push(format!("{} id {id} at {address}: {text}", broker.name))
            };
            let server = self.admin.at(address);
            let status = match server.status().await {
                Ok(status) => status,
                Err(error) if error.code().is_some() => {
                    found(format!("it cannot be examined: {error}"));
                    continue;
                }
                Err(error) => {
                    found(format!(
                        "clients are told this address, and it cannot be used from here ({error}); check brokerIP1 and firewalls"
                    ));
                    continue;
                }
            };
            let fullest =
                figure(&status, "commitLogDiskRatio").max(figure(&status, "consumeQueueDiskRatio"));
            if fullest > FILLING_RATIO {
                found(format!(
                    "its disk is {:.0}% full; by default unexpired messages are deleted above 85%, and sends refused above 90%",
                    fullest * 100.0
                ));
            }
            let end = figure(&status, "commitLogMaxOffset");
            if *id == 0 {
                master_end = Some(end);
            } else if let Some(master_end) = master_end.filter(|master_end| end < *master_end) {
                tokio::time::sleep(SLAVE_WATCH).await;
                if server
                    .status()
                    .await
                    .is_ok_and(|later| figure(&later, "commitLogMaxOffset") == end)
                {
                    found(format!(
                        "it is {} bytes behind its master and not replicating; check the master's brokerIP2 and the port after listenPort",
                        master_end - end
                    ));
                }
            }
            let own = match status.contains_key("retrorocketVersion") {
                true => server.findings().await.map_err(Into::into),
                false => self.examine_groups(address).await,
            };
            own.unwrap_or_else(|error| vec![format!("it cannot be examined: {error}")])
                .into_iter()
                .for_each(found);
        }
        findings
    }

    /// A Java broker keeps one subscription table for a group, so its members have to be asked.
    async fn examine_groups(&self, address: &str) -> Result<Vec<String>> {
        let (server, mut findings) = (self.admin.at(address), Vec::new());
        for group in server.groups().await? {
            let ids: Vec<_> = server
                .members(&group.name)
                .await?
                .into_iter()
                .flat_map(|it| it.connections)
                .map(|it| it.client_id)
                .collect();
            let distinct = BTreeSet::from_iter(&ids);
            if distinct.len() < ids.len() {
                findings.push(format!(
                    "members of {} use the same client id, so they take the same queues: {ids:?}",
                    group.name
                ));
            }
            if distinct.len() > 1 {
                let reports = join_all(
                    distinct
                        .iter()
                        .map(|id| server.consumer_report(&group.name, id, false)),
                )
                .await;
                let wishes: Vec<_> = reports
                    .into_iter()
                    .flatten()
                    .map(|report| report.subscriptions)
                    .collect();
                if wishes.windows(2).any(|pair| pair[0] != pair[1]) {
                    findings.push(format!(
                        "members of {} subscribe differently, so messages are skipped",
                        group.name
                    ));
                }
            }
        }
        Ok(findings)
    }

    pub(crate) async fn monitor(&self) -> Result<()> {
        let name = TopicName {
            topic: OFFSET_MOVED_TOPIC.into(),
        };
        let moves = Print {
            name,
            charset: "UTF-8".into(),
            tags: "*".into(),
            begin: "now".parse().ok(),
            end: None,
            follow: true,
        };
        let report = async {
            loop {
                say!(self, "{}", readable_time(retrorocket_message::now_millis()));
                if let Err(error) =
                    async { self.all_progress().await.and(self.print_findings().await) }.await
                {
                    eprintln!("error: {error:#}");
                }
                tokio::time::sleep(MONITOR_INTERVAL).await;
            }
        };
        tokio::select! {
            result = report => result,
            result = self.print_messages(&moves, |message, _, body| short_line(message, body)) => result,
        }
    }
}
