//! What the name servers hold. They share nothing, so each is asked and their answers are merged.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use retrorocket_client::admin::{Admin, Route, TopicSelection};
use retrorocket_client::{Error, ErrorKind};
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::AddWritePermission;

use super::Cluster;
use super::contacts::NameServer;
use super::survey::Broker;

impl Cluster {
    /// Every known broker, those that are away included. Fails if no name server has answered.
    pub(crate) async fn brokers(&self) -> Result<&[Broker]> {
        let survey = self.survey().await;
        ensure!(
            !survey.name_servers.is_empty(),
            "no name server is given, and NAMESRV_ADDR is not set"
        );
        ensure!(survey.has_name_server(), "no name server answered");
        Ok(&survey.brokers)
    }

    /// The name servers that answered the survey, and the others.
    pub(super) async fn split_name_servers(&self) -> Result<(Vec<&NameServer>, Vec<&NameServer>)> {
        self.brokers().await?;
        let survey = self.survey().await;
        let has_answered = |server: &&NameServer| survey.has_answer_from(&server.address);
        Ok(self.contacts.name_servers.iter().partition(has_answered))
    }

    /// Returns the answers that come, and fails if none does.
    async fn ask_name_servers<T>(
        &self,
        ask: impl AsyncFn(&Admin) -> Result<T, Error>,
    ) -> Result<Vec<T>> {
        let (present, _) = self.split_name_servers().await?;
        let results = join_all(present.iter().map(|server| ask(&server.admin))).await;
        let mut answers = Vec::new();
        for (server, result) in present.iter().zip(results) {
            match result {
                Ok(answer) => answers.push(answer),
                Err(error) => self.note_failure(&describe(server), error),
            }
        }
        ensure!(!answers.is_empty(), "no name server answered");
        Ok(answers)
    }

    /// The name servers that a change can go to. The others are noted as missed.
    pub(super) async fn name_servers_to_change(&self) -> Result<Vec<&NameServer>> {
        let (present, absent) = self.split_name_servers().await?;
        for server in absent {
            self.note_missed(&describe(server));
        }
        Ok(present)
    }

    pub(crate) async fn topic_names(&self) -> Result<BTreeSet<String>> {
        let ask = async |server: &Admin| server.topics(TopicSelection::All).await;
        Ok(self
            .ask_name_servers(ask)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// Returns `None` if no name server knows the topic.
    pub(crate) async fn find_route(&self, topic: &str) -> Result<Option<Route>> {
        let ask = async |server: &Admin| match server.route(topic).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => Ok(None),
            result => result.map(Some),
        };
        let routes = self.ask_name_servers(ask).await?;
        Ok(routes.into_iter().flatten().reduce(merge_routes))
    }

    pub(crate) async fn route(&self, topic: &str) -> Result<Route> {
        match self.find_route(topic).await? {
            Some(route) => Ok(route),
            // Scripts look for the original's words.
            None => bail!("No topic route info in name server for the topic: {topic}"),
        }
    }

    pub(super) async fn kv_namespace(&self, namespace: &str) -> Result<BTreeMap<String, String>> {
        let ask = async |server: &Admin| server.kv_namespace(namespace).await;
        Ok(self
            .ask_name_servers(ask)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    /// This tries every name server, and fails if any did not take the value.
    pub(crate) async fn put_kv(&self, namespace: &str, key: &str, value: &str) -> Result<()> {
        Ok(self.admin.put_kv(namespace, key, value).await?)
    }

    pub(crate) async fn delete_kv(&self, namespace: &str, key: &str) -> Result<()> {
        Ok(self.admin.delete_kv(namespace, key).await?)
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

    /// Returns, for each name server's address, how many topics the broker has there.
    pub(crate) async fn add_write_permission(
        &self,
        broker_name: &str,
    ) -> Result<BTreeMap<String, i32>> {
        self.brokers_named(Some(broker_name)).await?;
        let request = AddWritePermission {
            broker_name: broker_name.into(),
        };
        let mut counts = BTreeMap::new();
        for NameServer { address, .. } in self.name_servers_to_change().await? {
            let reply = match self.contacts.call(address, &request).await {
                Err(CallError::Timeout(_)) => bail!(
                    "the name server {address} gives no answer, as a Java 3.2.6 one never does to \
                     this; there, changing any topic of the broker undoes a wipe"
                ),
                answer => answer.with_context(|| format!("the name server {address}"))?,
            };
            counts.insert(address.clone(), reply.count);
        }
        Ok(counts)
    }
}

fn describe(server: &NameServer) -> String {
    format!("the name server {}", server.address)
}

/// The first route wins for each broker that it has.
fn merge_routes(mut merged: Route, other: Route) -> Route {
    for broker in other.brokers {
        if !merged.topics.contains_key(&broker.name) {
            merged.brokers.push(broker);
        }
    }
    merged
        .brokers
        .sort_by(|left, right| left.name.cmp(&right.name));
    for (broker_name, topic) in other.topics {
        merged.topics.entry(broker_name).or_insert(topic);
    }
    merged.order = merged.order.or(other.order);
    merged
}
