//! How many messages go into a topic, and out of it to each group.

use anyhow::Result;
use retrorocket_client::admin::BrokerAdmin;

use super::Cluster;

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) per_second: f64,
    pub(crate) last_day: i64,
}

pub(crate) struct TopicTraffic {
    pub(crate) incoming: Traffic,
    /// For each consumer group that reads the topic, sorted.
    pub(crate) outgoing: Vec<(String, Traffic)>,
}

impl Cluster {
    pub(crate) async fn traffic(&self, topic: &str) -> Result<TopicTraffic> {
        let brokers = self.brokers_of_topic(topic).await?;
        let sum = async |counter: &str, key: &str| {
            let ask = async |server: BrokerAdmin, _| server.counter(counter, key).await;
            let counters = self.ask_each(brokers.iter().copied(), ask).await;
            let mut total = Traffic::default();
            for [minute, hour, day] in counters.into_iter().flatten() {
                total.per_second += minute.per_second;
                // A Java broker's longer windows stay empty until it has run that long.
                total.last_day += day.sum.max(hour.sum).max(minute.sum);
            }
            total
        };
        let mut outgoing = Vec::new();
        for group in self.groups_of_topic(topic).await? {
            let traffic = sum("GROUP_GET_NUMS", &format!("{topic}@{group}")).await;
            outgoing.push((group, traffic));
        }
        let incoming = sum("TOPIC_PUT_NUMS", topic).await;
        Ok(TopicTraffic { incoming, outgoing })
    }
}
