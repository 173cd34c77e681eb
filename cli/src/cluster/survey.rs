//! Asking many servers at once, and going on without those that do not answer.

use anyhow::Result;
use futures_util::future::join_all;
use retrorocket_client::Error;
use retrorocket_client::admin::{Broker, BrokerAdmin};

use super::Cluster;
use super::status::ServerStatus;

/// What the servers that answered have said, and why the others are missing from it.
pub(crate) struct Survey<T> {
    pub(crate) found: T,
    pub(crate) failures: Vec<Error>,
}

impl<T> Survey<T> {
    pub(super) fn map<U>(self, convert: impl FnOnce(T) -> U) -> Survey<U> {
        Survey {
            found: convert(self.found),
            failures: self.failures,
        }
    }
}

/// A broker, and what each of its servers said about itself.
pub(crate) struct BrokerStatus {
    pub(crate) broker: Broker,
    /// In the order of their ids, so the master is first if there is one.
    pub(crate) servers: Vec<ServerAnswer>,
}

pub(crate) struct ServerAnswer {
    pub(crate) id: i64,
    pub(crate) address: String,
    pub(crate) status: Result<ServerStatus, Error>,
}

impl BrokerStatus {
    /// The status of the master or, if none is registered, of the first slave.
    pub(crate) fn first_status(&self) -> Option<&ServerStatus> {
        self.servers.first()?.status.as_ref().ok()
    }

    pub(crate) fn master_status(&self) -> Option<&ServerStatus> {
        self.broker.master()?;
        self.first_status()
    }
}

impl Cluster {
    /// Asks one server of each broker, all at once: the master, or else a slave.
    pub(super) async fn ask_each<T>(
        &self,
        brokers: &[Broker],
        ask: impl AsyncFn(BrokerAdmin, &Broker) -> Result<T, Error>,
    ) -> Survey<Vec<T>> {
        let mut requests = Vec::new();
        for broker in brokers {
            if let Some(address) = broker.any() {
                requests.push(ask(self.admin.at(address), broker));
            }
        }
        let mut found = Vec::new();
        let mut failures = Vec::new();
        for result in join_all(requests).await {
            match result {
                Ok(answer) => found.push(answer),
                Err(error) => failures.push(error),
            }
        }
        Survey { found, failures }
    }

    /// The brokers that answer. A caller with many questions starts here, so that a dead broker
    /// costs it one timeout and not one for each question.
    pub(crate) async fn reachable_brokers(&self) -> Result<Survey<Vec<Broker>>> {
        let brokers = self.brokers().await?;
        let probe = async |server: BrokerAdmin, broker: &Broker| {
            // The answer is not needed. This request is cheap, and every broker knows it.
            server.delay_offsets().await?;
            Ok(broker.clone())
        };
        Ok(self.ask_each(&brokers, probe).await)
    }

    /// Asks every server of one broker for its status, all at once.
    pub(crate) async fn broker_status(&self, broker: Broker) -> BrokerStatus {
        let requests = broker
            .addresses
            .iter()
            .map(async |(id, address)| ServerAnswer {
                id: *id,
                address: address.clone(),
                status: self.server_status(address).await,
            });
        let servers = join_all(requests).await;
        BrokerStatus { broker, servers }
    }

    /// Asks every registered server for its status, all at once.
    pub(crate) async fn broker_statuses(&self) -> Result<Vec<BrokerStatus>> {
        let brokers = self.brokers().await?;
        let requests = brokers.into_iter().map(|broker| self.broker_status(broker));
        Ok(join_all(requests).await)
    }
}
