//! Automatic failover: the state of a broker's replicas, and moving its master.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;

use super::Cluster;
use super::status::ServerStatus;
use super::survey::{Broker, Server};

const PROMOTION_TIMEOUT: Duration = Duration::from_secs(10);
const PROMOTION_POLL: Duration = Duration::from_millis(5);

/// A broker's replicas, as the server with the latest epoch sees them.
pub(crate) struct SyncState {
    pub(crate) epoch: u64,
    /// The master's address, which is empty if there is no master.
    pub(crate) master: String,
    pub(crate) in_sync: Vec<String>,
    /// Sorted by address.
    pub(crate) replicas: Vec<Replica>,
}

pub(crate) struct Replica {
    pub(crate) address: String,
    pub(crate) role: Role,
    /// This is `None` unless both this replica and the master answered.
    pub(crate) lag_bytes: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Master,
    Slave,
    Unreachable,
}

/// Which replica is to become the master.
pub(crate) enum Successor {
    AnyInSync,
    /// The replica at this address, which must be in sync.
    InSync(String),
    /// The replica at this address, even if the messages that it lacks are lost.
    Forced(String),
}

impl Successor {
    pub(crate) fn address(&self) -> Option<&str> {
        match self {
            Self::AnyInSync => None,
            Self::InSync(address) | Self::Forced(address) => Some(address),
        }
    }
}

impl Broker {
    /// Returns `None` if no server of the broker both answers and runs under automatic failover.
    pub(crate) fn sync_state(&self) -> Option<SyncState> {
        let view = self.failover()?;
        let log_end_at = |address| Some(self.server_at(address)?.status()?.log_end_offset());
        let master_end = log_end_at(view.master);

        let addresses: BTreeSet<_> = view.replicas.iter().chain(&view.in_sync).collect();
        let mut replicas = Vec::new();
        for &address in addresses {
            let end = log_end_at(address);
            let role = match end {
                None => Role::Unreachable,
                Some(_) if address == view.master => Role::Master,
                Some(_) => Role::Slave,
            };
            let lag_bytes = match (master_end, end) {
                (Some(master_end), Some(end)) => Some(master_end.saturating_sub(end)),
                _ => None,
            };
            replicas.push(Replica {
                address: address.into(),
                role,
                lag_bytes,
            });
        }
        Some(SyncState {
            epoch: view.epoch,
            master: view.master.into(),
            in_sync: view.in_sync.into_iter().map(String::from).collect(),
            replicas,
        })
    }

    fn has_elected_master(&self) -> bool {
        let elected = self.failover().and_then(|view| self.server_at(view.master));
        let status = elected.and_then(Server::status);
        status.is_some_and(ServerStatus::has_taken_over)
    }
}

impl Cluster {
    /// The brokers with a name or, without one, all brokers. Fails if that leaves none.
    pub(crate) async fn brokers_named(&self, name: Option<&str>) -> Result<Vec<&Broker>> {
        let mut brokers: Vec<&Broker> = self.brokers().await?.iter().collect();
        if let Some(name) = name {
            brokers.retain(|broker| broker.name == name);
            ensure!(
                !brokers.is_empty(),
                "no name server knows a broker named {name}"
            );
        }
        ensure!(!brokers.is_empty(), "no name server knows a broker");
        Ok(brokers)
    }

    pub(crate) async fn elect_master(&self, name: &str, successor: &Successor) -> Result<()> {
        let broker = self.brokers_named(Some(name)).await?[0];
        if let Successor::Forced(address) = successor {
            ensure!(
                broker.server_at(address).is_some(),
                "{address} is not a replica of {name}"
            );
            self.admin.at(address).take_over().await?;
            return self.await_promotion(broker).await;
        }
        let master = broker.master().with_context(|| {
            format!(
                "{name} has no master to hand over; \
                 with --force, a replica takes over and the rest is lost"
            )
        })?;
        self.admin
            .at(&master.address)
            .hand_over(successor.address())
            .await?;
        self.await_promotion(broker).await
    }

    /// The replica that was elected hears of it a moment after the one that asked.
    async fn await_promotion(&self, broker: &Broker) -> Result<()> {
        let deadline = Instant::now() + PROMOTION_TIMEOUT;
        loop {
            let servers = broker.servers.iter();
            let running = servers.filter(|server| server.is_reachable());
            let probes =
                running.map(|server| Server::probe(&self.contacts, server.id, &server.address));
            let now = Broker {
                name: broker.name.clone(),
                cluster: broker.cluster.clone(),
                servers: join_all(probes).await,
            };
            if now.has_elected_master() {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "a master was elected, but has not taken over; see `mqadmin doctor`"
            );
            tokio::time::sleep(PROMOTION_POLL).await;
        }
    }
}
