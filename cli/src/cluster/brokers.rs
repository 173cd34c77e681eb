//! Finding the brokers that a question or a change goes to, and changing their settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use retrorocket_client::Error;
use retrorocket_client::admin::BrokerAdmin;

use super::Cluster;
use super::survey::{Broker, Server};

/// The servers that a change goes to.
pub(crate) enum Target {
    /// The server at this address.
    Broker(String),
    /// The brokers that have this cluster name.
    Cluster(String),
}

impl Cluster {
    pub(crate) async fn cluster_names(&self) -> Result<BTreeSet<String>> {
        Ok(cluster_names_of(self.brokers().await?))
    }

    /// Fails if no broker has this cluster name.
    pub(super) async fn brokers_in(&self, cluster_name: &str) -> Result<Vec<&Broker>> {
        let known = self.cluster_names().await?;
        ensure!(
            known.contains(cluster_name),
            "there is no cluster {cluster_name}; the name server knows {known:?}"
        );
        let brokers = self.brokers().await?.iter();
        Ok(brokers
            .filter(|broker| broker.cluster == cluster_name)
            .collect())
    }

    /// The brokers that have the topic, and those that may have it. A broker's routes go with its
    /// last server, so nobody can tell for one that has left a cluster of the topic.
    pub(super) async fn brokers_of_topic(&self, topic: &str) -> Result<Vec<&Broker>> {
        let route = self.route(topic).await?;
        let brokers = self.brokers().await?;
        let has_topic = |broker: &&Broker| route.topics.contains_key(&broker.name);
        let clusters = cluster_names_of(brokers.iter().filter(has_topic));
        let may_have_topic = |broker: &&Broker| {
            broker.registered().next().is_none() && clusters.contains(&broker.cluster)
        };
        let mut found: Vec<&Broker> = brokers
            .iter()
            .filter(|broker| has_topic(broker) || may_have_topic(broker))
            .collect();
        found.sort_by_key(|broker| &broker.name);
        Ok(found)
    }

    /// Each broker with its master's address. A broker whose master is away is noted as missed.
    pub(super) fn masters_of<'a>(
        &self,
        brokers: impl IntoIterator<Item = &'a Broker>,
    ) -> Result<Vec<(&'a Broker, &'a str)>> {
        let mut masters = Vec::new();
        for broker in brokers {
            match broker.master() {
                Some(master) => masters.push((broker, master.address.as_str())),
                None => self.note_missed(&broker.name),
            }
        }
        ensure!(
            !masters.is_empty(),
            "no master answers, so nothing was done"
        );
        Ok(masters)
    }

    /// Fails unless the broker is known and its master answers.
    pub(crate) async fn broker_with_master(&self, name: &str) -> Result<(&Broker, &Server)> {
        let broker = self.brokers_named(Some(name)).await?[0];
        let master = broker.master();
        Ok((
            broker,
            master.with_context(|| format!("{name} has no master that answers"))?,
        ))
    }

    /// The addresses of a target's masters, as [`Self::masters_of`] finds them.
    pub(crate) async fn masters(&self, target: &Target) -> Result<Vec<String>> {
        match target {
            Target::Broker(address) => Ok(vec![address.clone()]),
            Target::Cluster(name) => {
                let masters = self.masters_of(self.brokers_in(name).await?)?;
                Ok(masters
                    .iter()
                    .map(|(_, address)| (*address).into())
                    .collect())
            }
        }
    }

    /// Whether some registered server has this address, or a host name that resolves to it.
    pub(crate) async fn is_registered(&self, address: SocketAddr) -> Result<bool> {
        for server in self.brokers().await?.iter().flat_map(Broker::registered) {
            if let Ok(mut resolved) = tokio::net::lookup_host(&server.address).await
                && resolved.any(|resolved| resolved == address)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) async fn settings(&self, address: &str) -> Result<BTreeMap<String, String>> {
        Ok(settings_of(&self.admin.at(address)).await?)
    }

    /// As in the original, a cluster's setting goes to its masters. The switch of accounts goes to the
    /// slaves too, which would otherwise stay open.
    pub(crate) async fn servers_for_setting(
        &self,
        target: &Target,
        key: &str,
    ) -> Result<Vec<String>> {
        let (Target::Cluster(name), "aclReportOnly") = (target, key) else {
            return self.masters(target).await;
        };
        let mut addresses = Vec::new();
        let brokers = self.brokers_in(name).await?;
        for server in brokers.iter().flat_map(|broker| &broker.servers) {
            if server.is_retrorocket() {
                addresses.push(server.address.clone());
            } else {
                self.note_missed(&server.address);
            }
        }
        Ok(addresses)
    }

    /// Returns the broker's warning, if the change will not outlive a restart.
    pub(crate) async fn update_setting(
        &self,
        address: &str,
        key: &str,
        value: &str,
    ) -> Result<Option<String>> {
        let server = self.admin.at(address);
        Ok(server.update_setting_with_warning(key, value).await?)
    }

    /// Cleans slaves as well as masters. Without a target, it cleans every server.
    pub(crate) async fn clean_expired_queues(&self, target: Option<&Target>) -> Result<()> {
        let brokers = match target {
            Some(Target::Broker(address)) => {
                return Ok(self.admin.at(address).clean_expired_queues().await?);
            }
            Some(Target::Cluster(name)) => self.brokers_in(name).await?,
            None => self.brokers().await?.iter().collect(),
        };
        for server in brokers.iter().flat_map(|broker| &broker.servers) {
            if server.is_reachable() {
                self.admin
                    .at(&server.address)
                    .clean_expired_queues()
                    .await?;
            } else {
                self.note_missed(&server.address);
            }
        }
        Ok(())
    }
}

pub(super) async fn settings_of(server: &BrokerAdmin) -> Result<BTreeMap<String, String>, Error> {
    let text = server.settings().await?;
    let pairs = text.lines().filter_map(|line| line.split_once('='));
    Ok(pairs
        .map(|(key, value)| (key.into(), value.trim().into()))
        .collect())
}

pub(super) fn cluster_names_of<'a>(
    brokers: impl IntoIterator<Item = &'a Broker>,
) -> BTreeSet<String> {
    brokers
        .into_iter()
        .map(|broker| broker.cluster.clone())
        .collect()
}
