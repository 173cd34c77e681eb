//! Whether a client gets the same routes from every name server.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use retrorocket_message::names::ORDER_NAMESPACE;
use retrorocket_remoting::bodies::{KnownServer, MASTER_ID};

use super::snapshot_file::Tables;
use crate::cluster::Cluster;
use crate::cluster::survey::NameServerAnswer;

impl Cluster {
    /// A sentence for each thing that is lacking. Each name server is held to what any of them
    /// lists, and to `snapshot`. A broker's topics come with its master's registration.
    pub(crate) async fn lacking_routes(&self, snapshot: Option<&Tables>) -> Result<Vec<String>> {
        let brokers = self.brokers().await?;
        let survey = self.survey().await;
        let mut lacking = survey.absences();

        let mut expected: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
        for broker in brokers {
            let addresses = broker.registered().map(|server| server.address.as_str());
            expected.entry(&broker.name).or_default().extend(addresses);
        }
        for (name, tables) in snapshot.iter().flat_map(|snapshot| &snapshot.brokers) {
            expected
                .entry(name)
                .or_default()
                .extend(tables.servers.iter().map(String::as_str));
        }
        if expected.is_empty() {
            lacking.push("no broker is registered".into());
        }
        for answer in survey
            .name_servers
            .iter()
            .filter(|answer| answer.registrations.is_ok())
        {
            lacking.extend(lacking_servers(answer, &expected));
        }
        lacking.extend(self.lacking_order_lists(snapshot).await?);
        Ok(lacking)
    }

    async fn lacking_order_lists(&self, snapshot: Option<&Tables>) -> Result<Vec<String>> {
        let mut expected = self.kv_namespace(ORDER_NAMESPACE).await?;
        expected.extend(
            snapshot
                .iter()
                .flat_map(|snapshot| snapshot.order_lists.clone()),
        );
        let (present, _) = self.split_name_servers().await?;
        let mut lacking = Vec::new();
        for server in present {
            let lists = server.admin.kv_namespace(ORDER_NAMESPACE).await?;
            for (topic, list) in expected
                .iter()
                .filter(|(topic, list)| lists.get(*topic) != Some(list))
            {
                lacking.push(format!(
                    "the name server {} lacks the order list {list} of {topic}; check its kvConfigPath",
                    server.address
                ));
            }
        }
        Ok(lacking)
    }
}

fn lacking_servers(
    answer: &NameServerAnswer,
    expected: &BTreeMap<&str, BTreeSet<&str>>,
) -> Vec<String> {
    let name_server = &answer.address;
    let registered = answer.registered();
    let mut lacking = Vec::new();
    for (name, addresses) in expected {
        let listed: Vec<&KnownServer> = registered
            .iter()
            .filter(|server| server.broker_name == *name)
            .collect();
        let is_unlisted = |address: &&&str| listed.iter().all(|server| server.address != **address);
        let unlisted: Vec<&str> = addresses.iter().filter(is_unlisted).copied().collect();
        if !unlisted.is_empty() {
            lacking.push(format!(
                "the name server {name_server} lacks {name} at {}",
                unlisted.join(", ")
            ));
        } else if listed.iter().all(|server| server.broker_id != MASTER_ID) {
            lacking.push(format!(
                "the name server {name_server} has no master of {name}"
            ));
        }
    }
    lacking
}
