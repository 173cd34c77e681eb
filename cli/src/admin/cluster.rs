//! Subcommands that show brokers and topics.

use std::collections::BTreeMap;

use anyhow::Result;
use retrorocket_client::admin::{BrokerAdmin, TopicSelection};
use serde_json::json;

use super::Tool;
use super::output::{readable_time, say};

impl Tool {
    /// A broker that does not answer keeps its row, and makes the command fail at the end.
    pub(super) async fn cluster_list(&self, totals: bool) -> Result<()> {
        let (brokers, mut rows, mut outcome) = (self.admin.brokers().await?, Vec::new(), Ok(()));
        let (cluster, name) = ("#Cluster Name", "#Broker Name");
        match totals {
            true => say!(
                self,
                "{cluster:<16}  {name:<32} {:>14} {:>14} {:>14} {:>14}",
                "#InTotalYest",
                "#OutTotalYest",
                "#InTotalToday",
                "#OutTotalToday"
            ),
            false => say!(
                self,
                "{cluster:<16}  {name:<32}  {:<4}  {:<22} {:<22} {:>11} {:>11}",
                "#BID",
                "#Addr",
                "#Version",
                "#InTPS",
                "#OutTPS"
            ),
        }
        for (index, broker) in brokers.iter().enumerate() {
            if index > 0 && brokers[index - 1].cluster != broker.cluster {
                say!(self, "");
            }
            let (cluster, name) = (broker.cluster.as_deref().unwrap_or_default(), &broker.name);
            for (id, address) in &broker.addresses {
                let status = self
                    .admin
                    .at(address)
                    .status()
                    .await
                    .unwrap_or_else(|error| {
                        outcome = Err(error);
                        BTreeMap::new()
                    });
                let first_word = |key: &str| {
                    status
                        .get(key)
                        .and_then(|text| text.split(' ').next())
                        .unwrap_or_default()
                };
                let figure = |key: &str| first_word(key).parse::<f64>().unwrap_or(0.0);
                let grown = |kind: &str, from: &str, to: &str| {
                    (figure(&format!("msg{kind}Total{to}"))
                        - figure(&format!("msg{kind}Total{from}"))) as i64
                };
                let [in_before, out_before] =
                    ["Put", "Get"].map(|kind| grown(kind, "YesterdayMorning", "TodayMorning"));
                let [in_today, out_today] =
                    ["Put", "Get"].map(|kind| grown(kind, "TodayMorning", "TodayNow"));
                let (version, in_rate, out_rate) = (
                    first_word("brokerVersionDesc"),
                    figure("putTps"),
                    figure("getTransferedTps"),
                );
                match totals {
                    true => say!(
                        self,
                        "{cluster:<16}  {name:<32} {in_before:>14} {out_before:>14} {in_today:>14} {out_today:>14}"
                    ),
                    false => say!(
                        self,
                        "{cluster:<16}  {name:<32}  {id:<4}  {address:<22} {version:<22} {in_rate:>11.2} {out_rate:>11.2}"
                    ),
                }
                rows.push(json!({"cluster": cluster, "name": name, "id": id, "address": address, "version": version, "inRate": in_rate,
                    "outRate": out_rate, "inYesterday": in_before, "outYesterday": out_before, "inToday": in_today, "outToday": out_today}));
            }
        }
        self.data(&rows)?;
        Ok(outcome?)
    }

    pub(super) async fn topic_list(&self, detailed: bool) -> Result<()> {
        if !detailed {
            let topics = self.admin.topics(TopicSelection::All).await?;
            self.write(
                &topics
                    .iter()
                    .map(|topic| format!("{topic}\n"))
                    .collect::<String>(),
            )?;
            return self.data(&topics);
        }
        let (brokers, mut rows) = (self.admin.brokers().await?, Vec::new());
        say!(
            self,
            "{:<20}  {:<48}  {:<48}",
            "#Cluster Name",
            "#Topic",
            "#Consumer Group"
        );
        for topic in self.plain_topics().await? {
            let (route, groups) = (
                self.admin.route(&topic).await?,
                self.groups_of(&topic).await?,
            );
            let cluster = brokers
                .iter()
                .find(|broker| route.topics.contains_key(&broker.name))
                .and_then(|broker| broker.cluster.as_deref());
            for group in groups
                .iter()
                .map(String::as_str)
                .chain(groups.is_empty().then_some(""))
            {
                say!(
                    self,
                    "{:<20.20}  {topic:<48.48}  {group:<48.48}",
                    cluster.unwrap_or_default()
                );
            }
            rows.push(json!({"cluster": cluster, "topic": topic, "groups": groups}));
        }
        self.data(&rows)
    }

    /// The text is fastjson's, which is not JSON.
    pub(super) async fn topic_route(&self, topic: &str) -> Result<()> {
        let route = self.admin.route(topic).await?;
        let block = |items: Vec<String>| {
            items
                .iter()
                .map(|item| format!("\t\t{{\n{item}\n\t\t}}"))
                .collect::<Vec<_>>()
                .join(",\n")
        };
        let brokers = route.brokers.iter().map(|broker| {
            let addresses: Vec<_> = broker
                .addresses
                .iter()
                .map(|(id, address)| format!("{id}:{}", json!(address)))
                .collect();
            format!(
                "\t\t\t\"brokerAddrs\":{{{}\n\t\t\t}},\n\t\t\t\"brokerName\":{}",
                addresses.join(","),
                json!(broker.name)
            )
        });
        let queues = route.topics.iter().map(|(broker, topic)| {
            let fields = [
                ("brokerName", json!(broker)),
                ("perm", json!(topic.perm)),
                ("readQueueNums", json!(topic.read_queues)),
                ("topicSynFlag", json!(topic.unit_flags)),
                ("writeQueueNums", json!(topic.write_queues)),
            ];
            fields
                .map(|(name, value)| format!("\t\t\t\"{name}\":{value}"))
                .join(",\n")
        });
        let order = route
            .order
            .as_ref()
            .map(|order| format!("\t\"orderTopicConf\":{},\n", json!(order)))
            .unwrap_or_default();
        let (brokers, queues, filters) = (
            block(brokers.collect()),
            block(queues.collect()),
            json!(route.filter_servers),
        );
        say!(
            self,
            "{{\n\t\"brokerDatas\":[\n{brokers}\n\t],\n\t\"filterServerTable\":{filters},\n{order}\t\"queueDatas\":[\n{queues}\n\t]\n}}"
        );
        self.data(&route)
    }

    pub(super) async fn topic_status(&self, topic: &str) -> Result<()> {
        let mut rows = Vec::new();
        for broker in self.brokers_of(topic).await? {
            rows.extend(broker.queue_stats(topic).await?);
        }
        say!(
            self,
            "{:<32}  {:<4}  {:<20}  {:<20}    #Last Updated",
            "#Broker Name",
            "#QID",
            "#Min Offset",
            "#Max Offset"
        );
        for row in &rows {
            let time = row
                .last_stored_millis
                .map(readable_time)
                .unwrap_or_default();
            say!(
                self,
                "{:<32.32}  {:<4}  {:<20}  {:<20}    {time}",
                row.queue.broker_name,
                row.queue.queue_id,
                row.min_offset,
                row.max_offset
            );
        }
        self.data(&rows)
    }

    pub(super) async fn broker_status(&self, address: &str) -> Result<()> {
        let status = self.admin.at(address).status().await?;
        for (key, value) in &status {
            say!(self, "{key:<32}: {value}");
        }
        self.data(&status)
    }

    pub(super) async fn stats(&self, active_only: bool) -> Result<()> {
        let mut rows = Vec::new();
        say!(
            self,
            "{:<32}  {:<32} {:>11} {:>11} {:>14} {:>14}",
            "#Topic",
            "#Consumer Group",
            "#InTPS",
            "#OutTPS",
            "#InMsg24Hour",
            "#OutMsg24Hour"
        );
        for topic in self.plain_topics().await? {
            let (brokers, groups) = (
                self.brokers_of(&topic).await?,
                self.groups_of(&topic).await?,
            );
            let (in_rate, in_day) = rate_and_day(&brokers, "TOPIC_PUT_NUMS", &topic).await?;
            if groups.is_empty() && (!active_only || in_day > 0) {
                say!(
                    self,
                    "{topic:<32.32}  {:<32} {in_rate:>11.2} {:>11} {in_day:>14} {:>14}",
                    "",
                    "",
                    "NO_CONSUMER"
                );
                rows.push(json!({"topic": topic, "inRate": in_rate, "inDay": in_day}));
            }
            for group in groups {
                let (out_rate, out_day) =
                    rate_and_day(&brokers, "GROUP_GET_NUMS", &format!("{topic}@{group}")).await?;
                if !active_only || in_day > 0 || out_day > 0 {
                    say!(
                        self,
                        "{topic:<32.32}  {group:<32.32} {in_rate:>11.2} {out_rate:>11.2} {in_day:>14} {out_day:>14}"
                    );
                    rows.push(json!({"topic": topic, "group": group, "inRate": in_rate, "outRate": out_rate, "inDay": in_day, "outDay": out_day}));
                }
            }
        }
        self.data(&rows)
    }
}

async fn rate_and_day(brokers: &[BrokerAdmin], counter: &str, key: &str) -> Result<(f64, i64)> {
    let (mut rate, mut sum) = (0.0, 0);
    for broker in brokers {
        if let Some([minute, hour, day]) = broker.counter(counter, key).await? {
            // A Java broker's longer windows stay empty until it has run that long.
            (rate, sum) = (
                rate + minute.per_second,
                sum + day.sum.max(hour.sum).max(minute.sum),
            );
        }
    }
    Ok((rate, sum))
}
