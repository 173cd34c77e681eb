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
    servers: Vec<BrokerAdmin>,
    topic: String,
    /// The consumer groups that read the topic, sorted.
    pub(crate) groups: Vec<String>,
    pub(crate) incoming: Traffic,
}

impl TopicTraffic {
    pub(crate) async fn outgoing_to(&self, group: &str) -> Result<Traffic> {
        let key = format!("{}@{group}", self.topic);
        sum_counter(&self.servers, "GROUP_GET_NUMS", &key).await
    }
}

impl Cluster {
    pub(crate) async fn traffic(&self, topic: &str) -> Result<TopicTraffic> {
        let servers = self.servers_of_topic(topic).await?;
        let groups = self.groups_of_topic(topic).await?;
        let incoming = sum_counter(&servers, "TOPIC_PUT_NUMS", topic).await?;
        Ok(TopicTraffic {
            servers,
            topic: topic.into(),
            groups: groups.into_iter().collect(),
            incoming,
        })
    }
}

async fn sum_counter(servers: &[BrokerAdmin], counter: &str, key: &str) -> Result<Traffic> {
    let mut total = Traffic::default();
    for server in servers {
        if let Some([minute, hour, day]) = server.counter(counter, key).await? {
            total.per_second += minute.per_second;
            // A Java broker's longer windows stay empty until it has run that long.
            total.last_day += day.sum.max(hour.sum).max(minute.sum);
        }
    }
    Ok(total)
}
