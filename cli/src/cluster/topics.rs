//! Topics: their routes, their queues, and creating and deleting them.
//!
//! An order topic also has an *order list* in the name servers, which fixes the queues that
//! producers use. It has an entry for each broker, as in `broker-a:4;broker-b:4`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use retrorocket_client::admin::{Broker, BrokerAdmin, QueueStats, Route, Topic, TopicSelection};
use retrorocket_message::names::{DEAD_LETTER_PREFIX, ORDER_NAMESPACE, RETRY_PREFIX};

use super::Cluster;
use super::brokers::{Target, cluster_names_of};
use super::survey::Survey;

pub(crate) struct TopicUpdate {
    /// The addresses of the servers that took the topic.
    pub(crate) masters: Vec<String>,
    /// For an order topic, the entries of its order list that were set.
    pub(crate) order_entries: Option<String>,
}

#[derive(Default)]
pub(crate) struct TopicDetails {
    pub(crate) queues: Vec<QueueStats>,
    /// The consumer groups that read the topic.
    pub(crate) groups: BTreeSet<String>,
}

impl Cluster {
    pub(crate) async fn topic_names(&self) -> Result<Vec<String>> {
        Ok(self.admin.topics(TopicSelection::All).await?)
    }

    /// The topics that are neither retry topics nor dead-letter topics.
    pub(crate) async fn plain_topic_names(&self) -> Result<Vec<String>> {
        let mut topics = self.topic_names().await?;
        topics.retain(|topic| {
            !topic.starts_with(RETRY_PREFIX) && !topic.starts_with(DEAD_LETTER_PREFIX)
        });
        Ok(topics)
    }

    pub(crate) async fn route(&self, topic: &str) -> Result<Route> {
        Ok(self.admin.route(topic).await?)
    }

    /// The cluster names of the brokers that have the topic.
    pub(crate) async fn cluster_names_of_topic(&self, topic: &str) -> Result<BTreeSet<String>> {
        let route = self.route(topic).await?;
        let mut brokers = self.brokers().await?;
        brokers.retain(|broker| route.topics.contains_key(&broker.name));
        Ok(cluster_names_of(&brokers))
    }

    /// The consumer groups that subscribe to the topic or have offsets in it.
    pub(crate) async fn groups_of_topic(&self, topic: &str) -> Result<BTreeSet<String>> {
        let mut groups = BTreeSet::new();
        for server in self.servers_of_topic(topic).await? {
            groups.extend(server.groups_of(topic).await?);
        }
        Ok(groups)
    }

    pub(crate) async fn queue_stats(&self, topic: &str) -> Result<Vec<QueueStats>> {
        let mut queues = Vec::new();
        for server in self.servers_of_topic(topic).await? {
            queues.extend(server.queue_stats(topic).await?);
        }
        Ok(queues)
    }

    pub(crate) async fn survey_topic(&self, topic: &str) -> Result<Survey<TopicDetails>> {
        let brokers = self.route(topic).await?.brokers;
        let ask = async |server: BrokerAdmin, _: &Broker| {
            Ok(TopicDetails {
                queues: server.queue_stats(topic).await?,
                groups: server.groups_of(topic).await?.into_iter().collect(),
            })
        };
        Ok(self.ask_each(&brokers, ask).await.map(merge_details))
    }

    /// Creates a topic or replaces its configuration, and keeps an order topic's list in step.
    pub(crate) async fn put_topic(&self, target: &Target, topic: &Topic) -> Result<TopicUpdate> {
        let masters = self.masters(target).await?;
        for address in &masters {
            self.admin.at(address).put_topic(topic).await?;
        }
        let order_entries = if topic.order {
            Some(self.update_order_list(target, topic, &masters).await?)
        } else {
            None
        };
        Ok(TopicUpdate {
            masters,
            order_entries,
        })
    }

    /// Returns the entries that it set.
    async fn update_order_list(
        &self,
        target: &Target,
        topic: &Topic,
        masters: &[String],
    ) -> Result<String> {
        let mut entries = Vec::new();
        for broker in self.brokers().await? {
            if let Some(master) = broker.master()
                && masters.iter().any(|address| address == master)
            {
                entries.push(format!("{}:{}", broker.name, topic.write_queues));
            }
        }
        ensure!(
            !entries.is_empty(),
            "no name server knows a master at {}",
            masters.join(", ")
        );
        match target {
            Target::Broker(_) => {
                let entry = entries.swap_remove(0);
                let old_list = self.order_list(&topic.name).await?.unwrap_or_default();
                let list = with_order_entry(&old_list, &entry);
                self.put_order_list(&topic.name, &list).await?;
                Ok(entry)
            }
            Target::Cluster(_) => {
                let list = entries.join(";");
                self.put_order_list(&topic.name, &list).await?;
                Ok(list)
            }
        }
    }

    pub(crate) async fn order_list(&self, topic: &str) -> Result<Option<String>> {
        Ok(self.admin.kv(ORDER_NAMESPACE, topic).await?)
    }

    pub(crate) async fn put_order_list(&self, topic: &str, list: &str) -> Result<()> {
        self.put_kv(ORDER_NAMESPACE, topic, list).await
    }

    pub(crate) async fn delete_order_list(&self, topic: &str) -> Result<()> {
        self.delete_kv(ORDER_NAMESPACE, topic).await
    }

    /// Deletes a topic on the masters. Its route stays until [`Self::delete_route`] is called.
    pub(crate) async fn delete_topic(&self, topic: &str, cluster_name: &str) -> Result<()> {
        let target = Target::Cluster(cluster_name.into());
        for address in self.masters(&target).await? {
            self.admin.at(&address).delete_topic(topic).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_route(&self, topic: &str) -> Result<()> {
        Ok(self.admin.delete_route(topic).await?)
    }
}

fn merge_details(by_broker: Vec<TopicDetails>) -> TopicDetails {
    let mut merged = TopicDetails::default();
    for details in by_broker {
        merged.queues.extend(details.queues);
        merged.groups.extend(details.groups);
    }
    merged
}

/// Replaces or appends one broker's entry. The other brokers keep their places, because a keyed
/// send picks its queue by position.
fn with_order_entry(list: &str, entry: &str) -> String {
    let broker_name = entry.split(':').next();
    let mut entries: Vec<&str> = list.split_terminator(';').collect();
    let old_entry = entries
        .iter_mut()
        .find(|old| old.split(':').next() == broker_name);
    match old_entry {
        Some(old) => *old = entry,
        None => entries.push(entry),
    }
    entries.join(";")
}

#[cfg(test)]
mod tests {
    use super::with_order_entry;

    #[test]
    fn a_known_broker_keeps_its_place_in_the_order_list() {
        assert_eq!(with_order_entry("a:4;b:4", "a:8"), "a:8;b:4");
    }

    #[test]
    fn a_new_broker_goes_to_the_end_of_the_order_list() {
        assert_eq!(with_order_entry("b:4;", "a:8"), "b:4;a:8");
    }
}
