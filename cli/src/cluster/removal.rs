//! Forgetting servers that are gone for good, so that nobody misses them any more.

use anyhow::{Context, Result, ensure};
use retrorocket_controller::Command;
use retrorocket_remoting::requests::ForgetServers;

use super::Cluster;
use super::controllers::ControllersError;

impl Cluster {
    /// Forgets one server of a broker, or all of them. Returns whether the controllers knew it.
    pub(crate) async fn forget_servers(
        &self,
        broker_name: &str,
        address: Option<&str>,
        accepts_loss: bool,
    ) -> Result<bool> {
        self.brokers().await?;
        let survey = self.survey().await;
        let servers = survey
            .broker(broker_name)
            .into_iter()
            .flat_map(|broker| &broker.servers);
        let is_meant = |known: &str| address.is_none_or(|only| only == known);
        let meant: Vec<_> = servers.filter(|server| is_meant(&server.address)).collect();

        let was_replica = if survey.may_have_controllers() {
            self.forget_replicas(broker_name, address, accepts_loss)
                .await?
        } else {
            false
        };
        if !was_replica {
            let name = address.unwrap_or(broker_name);
            let kind = if address.is_some() {
                "server at"
            } else {
                "broker named"
            };
            ensure!(
                !meant.is_empty(),
                "the name servers and the controllers know no {kind} {name}"
            );
            ensure!(
                !meant.iter().any(|server| server.is_registered()),
                "{name} is registered; stop it first"
            );
        }

        self.name_servers_to_change().await?;
        let request = ForgetServers {
            broker_name: broker_name.into(),
            address: address.map(Into::into),
        };
        for answer in survey
            .name_servers
            .iter()
            .filter(|answer| answer.departed().is_some())
        {
            let forgotten = self.contacts.call(&answer.address, &request).await;
            forgotten.with_context(|| format!("the name server {}", answer.address))?;
        }
        self.contacts.remembered.lock().forget(broker_name, address);
        Ok(was_replica)
    }

    /// Returns false if there are no controllers, or they do not know what is to be forgotten.
    async fn forget_replicas(
        &self,
        broker_name: &str,
        address: Option<&str>,
        accepts_loss: bool,
    ) -> Result<bool> {
        let broker_name = broker_name.into();
        let command = match address {
            Some(address) => Command::ForgetReplica {
                broker_name,
                address: address.into(),
                accepts_loss,
            },
            None => Command::ForgetBroker { broker_name },
        };
        match self.command_controllers(&command).await {
            Ok(_) => Ok(true),
            Err(ControllersError::NoneRuns | ControllersError::Unknown(_)) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}
