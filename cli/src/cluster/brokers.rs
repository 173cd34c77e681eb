//! Finding brokers, and changes to brokers and to the name servers' key-value table.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use retrorocket_client::admin::{Broker, BrokerAdmin};

use super::Cluster;

/// The servers that a change goes to.
pub(crate) enum Target {
    /// The server at this address.
    Broker(String),
    /// The brokers that have this cluster name.
    Cluster(String),
}

impl Cluster {
    /// Every registered broker, sorted by cluster name and broker name.
    pub(crate) async fn brokers(&self) -> Result<Vec<Broker>> {
        Ok(self.admin.brokers().await?)
    }

    pub(crate) async fn cluster_names(&self) -> Result<BTreeSet<String>> {
        Ok(cluster_names_of(&self.brokers().await?))
    }

    /// Fails if no broker has this cluster name.
    async fn brokers_in(&self, cluster_name: &str) -> Result<Vec<Broker>> {
        let mut brokers = self.brokers().await?;
        let known = cluster_names_of(&brokers);
        ensure!(
            known.contains(cluster_name),
            "there is no cluster {cluster_name}; the name server knows {known:?}"
        );
        brokers.retain(|broker| broker.cluster.as_deref() == Some(cluster_name));
        Ok(brokers)
    }

    /// The addresses of a target's masters. Fails if a broker has no master, so that a change
    /// which would miss that broker is not begun.
    pub(crate) async fn masters(&self, target: &Target) -> Result<Vec<String>> {
        let cluster_name = match target {
            Target::Broker(address) => return Ok(vec![address.clone()]),
            Target::Cluster(cluster_name) => cluster_name,
        };
        let mut masters = Vec::new();
        for broker in self.brokers_in(cluster_name).await? {
            let master = broker.master().with_context(|| {
                format!("{} has no master; name the others with -b", broker.name)
            })?;
            masters.push(master.to_owned());
        }
        Ok(masters)
    }

    /// One server of each broker that has the topic: the master, or else a slave.
    pub(super) async fn servers_of_topic(&self, topic: &str) -> Result<Vec<BrokerAdmin>> {
        let route = self.admin.route(topic).await?;
        let addresses = route.brokers.iter().filter_map(Broker::any);
        Ok(addresses.map(|address| self.admin.at(address)).collect())
    }

    /// Whether some registered server has this address, or a host name that resolves to it.
    pub(crate) async fn is_registered(&self, address: SocketAddr) -> Result<bool> {
        for broker in self.brokers().await? {
            for registered in broker.addresses.values() {
                if let Ok(mut resolved) = tokio::net::lookup_host(registered).await
                    && resolved.any(|resolved| resolved == address)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Returns the broker's warning, if the change will not outlive a restart.
    pub(crate) async fn update_setting(
        &self,
        address: &str,
        key: &str,
        value: &str,
    ) -> Result<Option<String>> {
        Ok(self
            .admin
            .at(address)
            .update_setting_with_warning(key, value)
            .await?)
    }

    /// Returns, for each name server's address, how many topics lost their write permission.
    pub(crate) async fn wipe_write_permission(
        &self,
        broker_name: &str,
    ) -> Result<BTreeMap<String, i32>> {
        let counts = self.admin.wipe_write_permission(broker_name).await?;
        ensure!(
            counts.values().any(|count| *count > 0),
            "no name server knows a broker named {broker_name}"
        );
        Ok(counts)
    }

    /// Cleans slaves as well as masters. Without a target, it cleans every registered server.
    pub(crate) async fn clean_expired_queues(&self, target: Option<&Target>) -> Result<()> {
        let addresses = match target {
            Some(Target::Broker(address)) => vec![address.clone()],
            Some(Target::Cluster(name)) => addresses_of(self.brokers_in(name).await?),
            None => addresses_of(self.brokers().await?),
        };
        for address in addresses {
            self.admin.at(&address).clean_expired_queues().await?;
        }
        Ok(())
    }

    pub(crate) async fn put_kv(&self, namespace: &str, key: &str, value: &str) -> Result<()> {
        Ok(self.admin.put_kv(namespace, key, value).await?)
    }

    pub(crate) async fn delete_kv(&self, namespace: &str, key: &str) -> Result<()> {
        Ok(self.admin.delete_kv(namespace, key).await?)
    }
}

pub(super) fn cluster_names_of(brokers: &[Broker]) -> BTreeSet<String> {
    brokers
        .iter()
        .filter_map(|broker| broker.cluster.clone())
        .collect()
}

fn addresses_of(brokers: Vec<Broker>) -> Vec<String> {
    brokers
        .into_iter()
        .flat_map(|broker| broker.addresses.into_values())
        .collect()
}
