//! Subcommands about automatic failover.

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use retrorocket_client::admin::Broker;
use serde_json::json;

use super::Tool;
use super::doctor::figure;
use super::output::say;

impl Tool {
    async fn brokers_named(&self, name: Option<&str>) -> Result<Vec<Broker>> {
        let mut brokers = self.admin.brokers().await?;
        brokers.retain(|broker| name.is_none_or(|name| broker.name == name));
        ensure!(
            !brokers.is_empty(),
            "no name server knows a broker{}",
            name.map(|name| format!(" named {name}"))
                .unwrap_or_default()
        );
        Ok(brokers)
    }

    pub(super) async fn sync_state(&self, name: Option<&str>) -> Result<()> {
        let mut described = Vec::new();
        say!(
            self,
            "{:<24}  {:<6}  {:<22}  {:<11}  {:<8}  #Lag Bytes",
            "#Broker Name",
            "#Epoch",
            "#Addr",
            "#Role",
            "#In Sync"
        );
        for broker in self.brokers_named(name).await? {
            let asked = broker
                .addresses
                .values()
                .map(async |address| Some((address, self.admin.at(address).status().await.ok()?)));
            let statuses: Vec<_> = join_all(asked).await.into_iter().flatten().collect();
            let views = statuses
                .iter()
                .rev()
                .map(|it| &it.1)
                .filter(|status| status.contains_key("failoverEpoch"));
            let Some(view) = views.max_by_key(|status| figure(status, "failoverEpoch") as u64)
            else {
                continue;
            };
            let (epoch, master) = (
                figure(view, "failoverEpoch") as u64,
                view.get("failoverMaster").map_or("", String::as_str),
            );
            let listed = |key: &str| {
                Vec::from_iter(
                    view.get(key)
                        .iter()
                        .flat_map(|list| list.split_terminator(';')),
                )
            };
            let in_sync = listed("failoverInSync");
            let end_of = |address: &str| {
                statuses
                    .iter()
                    .find(|it| it.0 == address)
                    .map(|it| figure(&it.1, "commitLogMaxOffset") as u64)
            };
            let mut replicas = Vec::new();
            for address in std::collections::BTreeSet::from_iter(
                [listed("failoverReplicas"), in_sync.clone()].concat(),
            ) {
                let lag = end_of(master)
                    .zip(end_of(address))
                    .map(|(masters, own)| masters.saturating_sub(own));
                let role = if end_of(address).is_none() {
                    "unreachable"
                } else if address == master {
                    "master"
                } else {
                    "slave"
                };
                let (is_in_sync, shown_lag) = (
                    in_sync.contains(&address),
                    lag.map(|lag| lag.to_string()).unwrap_or_default(),
                );
                say!(
                    self,
                    "{:<24}  {epoch:<6}  {address:<22}  {role:<11}  {is_in_sync:<8}  {shown_lag}",
                    broker.name
                );
                replicas.push(json!({"address": address, "role": role, "lagBytes": lag}));
            }
            described.push(
                json!({"name": broker.name, "epoch": epoch, "master": master, "inSync": in_sync, "replicas": replicas}),
            );
        }
        ensure!(
            !described.is_empty(),
            "no broker that answers has enableControllerMode=true"
        );
        self.data(&described)
    }

    pub(super) async fn elect_master(
        &self,
        name: &str,
        to: Option<&str>,
        force: bool,
    ) -> Result<()> {
        let broker = self.brokers_named(Some(name)).await?.remove(0);
        match to.filter(|_| force) {
            Some(address) => {
                ensure!(
                    broker.addresses.values().any(|known| known == address),
                    "{address} is not a replica of {name}"
                );
                self.admin.at(address).take_over().await?;
            }
            None => {
                let absent = || {
                    format!(
                        "{name} has no master to hand over; with --force, a replica takes over and the rest is lost"
                    )
                };
                self.admin
                    .at(broker.master().with_context(absent)?)
                    .hand_over(to)
                    .await?;
            }
        }
        say!(
            self,
            "The master of {name} is now {}.",
            to.unwrap_or("another replica")
        );
        Ok(())
    }
}
