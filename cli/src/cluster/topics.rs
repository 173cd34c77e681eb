//! Topics: their routes, their queues, and creating and deleting them.
//!
//! An order topic also has an *order list* in the name servers, which fixes the queues that
//! producers use. It has an entry for each broker, as in `broker-a:4;broker-b:4`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use retrorocket_client::ErrorKind;
use retrorocket_client::admin::{BrokerAdmin, QueueStats, Topic};
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{DEAD_LETTER_PREFIX, ORDER_NAMESPACE, RETRY_PREFIX};

use super::Cluster;
use super::brokers::{Target, cluster_names_of};
use super::survey::Broker;

pub(crate) struct TopicUpdate {
    /// The addresses of the servers that took the topic.
    pub(crate) masters: Vec<String>,
    /// For an order topic, the entries of its order list that were set.
    pub(crate) order_entries: Option<String>,
}

pub(crate) fn permits(topic: &Topic, wanted: Permission) -> bool {
    Permission::from(topic.perm).contains(wanted)
}

impl Cluster {
    /// The topics that are neither retry topics nor dead-letter topics.
    pub(crate) async fn plain_topic_names(&self) -> Result<BTreeSet<String>> {
        let mut topics = self.topic_names().await?;
        topics.retain(|topic| {
            !topic.starts_with(RETRY_PREFIX) && !topic.starts_with(DEAD_LETTER_PREFIX)
        });
        Ok(topics)
    }

    /// Every topic that has a route, with its configuration by the name of each broker that answers.
    pub(crate) async fn topics(&self) -> Result<BTreeMap<String, BTreeMap<String, Topic>>> {
        let names = self.topic_names().await?.into_iter();
        let mut topics: BTreeMap<_, _> = names.map(|name| (name, BTreeMap::new())).collect();
        let ask = async |server: BrokerAdmin, broker: &Broker| {
            Ok((broker.name.clone(), server.topics().await?))
        };
        for (broker_name, configured) in self.ask_each(self.brokers().await?, ask).await {
            for topic in configured {
                if let Some(by_broker) = topics.get_mut(&topic.name) {
                    by_broker.insert(broker_name.clone(), topic);
                }
            }
        }
        Ok(topics)
    }

    /// The cluster names of the brokers that have the topic.
    pub(crate) async fn cluster_names_of_topic(&self, topic: &str) -> Result<BTreeSet<String>> {
        Ok(cluster_names_of(self.brokers_of_topic(topic).await?))
    }

    /// The consumer groups that subscribe to the topic or have offsets in it.
    pub(crate) async fn groups_of_topic(&self, topic: &str) -> Result<BTreeSet<String>> {
        let ask = async |server: BrokerAdmin, _| server.groups_of(topic).await;
        let by_broker = self
            .ask_each(self.brokers_of_topic(topic).await?, ask)
            .await;
        Ok(by_broker.into_iter().flatten().collect())
    }

    pub(crate) async fn queue_stats(&self, topic: &str) -> Result<Vec<QueueStats>> {
        let ask = async |server: BrokerAdmin, _| server.queue_stats(topic).await;
        Ok(self
            .ask_each(self.brokers_of_topic(topic).await?, ask)
            .await
            .concat())
    }

    /// By broker name, what an update of a topic would replace.
    pub(crate) async fn replaced_topics(
        &self,
        target: &Target,
        name: &str,
    ) -> Result<BTreeMap<String, Topic>> {
        let (route, broker_names): (_, Vec<String>) = match target {
            Target::Cluster(cluster_name) => {
                let brokers = self.brokers_in(cluster_name).await?.into_iter();
                (
                    self.find_route(name).await?,
                    brokers.map(|broker| broker.name.clone()).collect(),
                )
            }
            // A change to one given broker must work without a name server.
            Target::Broker(address) => {
                let route = self.admin.route(name).await.ok();
                let brokers = route.iter().flat_map(|route| &route.brokers);
                let meant = brokers.filter(|broker| broker.master() == Some(address));
                let names = meant.map(|broker| broker.name.clone()).collect();
                (route, names)
            }
        };
        let mut topics = route.map(|route| route.topics).unwrap_or_default();
        topics.retain(|broker_name, _| broker_names.contains(broker_name));
        Ok(topics)
    }

    /// Creates a topic or replaces its configuration, and keeps an order topic's list in step.
    pub(crate) async fn put_topic(&self, target: &Target, topic: &Topic) -> Result<TopicUpdate> {
        let masters = self.masters(target).await?;
        ensure!(
            !topic.order || self.missed().is_empty(),
            "nothing was done, since an order list without every broker would move keys to other queues"
        );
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

    /// Changes only the permission. Returns the address of each master that has the topic, with the
    /// permission that it had.
    pub(crate) async fn set_topic_permission(
        &self,
        target: &Target,
        topic: &str,
        permission: Permission,
    ) -> Result<BTreeMap<String, Permission>> {
        let mut replaced = BTreeMap::new();
        for address in self.masters(target).await? {
            let master = self.remote(&address);
            if let Some(mut config) = master.topics().await?.remove(topic) {
                let old = config.perm;
                config.perm = permission | (old & Permission::INHERIT);
                master.put_topic(&config).await?;
                replaced.insert(address, old);
            }
        }
        ensure!(
            !replaced.is_empty(),
            "no master that was asked has a topic {topic}"
        );
        Ok(replaced)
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
                && masters.contains(&master.address)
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

    /// The masters that a topic's deletion goes to. Any server that it would miss is noted.
    pub(crate) async fn plan_deletion(&self, cluster_name: &str) -> Result<Vec<String>> {
        self.name_servers_to_change().await?;
        self.masters(&Target::Cluster(cluster_name.into())).await
    }

    /// Deletes a topic on the masters, and sees that it is gone. Its route stays until
    /// [`Self::delete_route`] is called. Returns whether any master had it.
    pub(crate) async fn delete_topic(&self, topic: &str, cluster_name: &str) -> Result<bool> {
        let mut existed = false;
        for address in self.plan_deletion(cluster_name).await? {
            let master = self.admin.at(&address);
            existed |= has_topic(&master, topic).await?;
            master.delete_topic(topic).await?;
            if has_topic(&master, topic).await? {
                bail!("{topic} is back on {address}; stop its clients, which create it again");
            }
        }
        if let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX) {
            let brokers = self.brokers_in(cluster_name).await?;
            let is_emptied = |name: &str| {
                let mut brokers = brokers.iter();
                brokers.any(|broker| broker.name == name && broker.master().is_some())
            };
            self.drop_marks(group, |letter| is_emptied(&letter.broker_name))
                .await?;
        }
        Ok(existed)
    }

    pub(crate) async fn delete_route(&self, topic: &str) -> Result<()> {
        for server in self.name_servers_to_change().await? {
            server.admin.delete_route(topic).await?;
        }
        Ok(())
    }
}

async fn has_topic(server: &BrokerAdmin, topic: &str) -> Result<bool> {
    match server.queue_stats(topic).await {
        Err(error) if error.kind() == ErrorKind::UnknownTopic => Ok(false),
        // Any other refusal is about the topic's queues, and must not keep it from being deleted.
        Err(error) if error.code().is_none() => Err(error.into()),
        _ => Ok(true),
    }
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
