//! Automatic failover: the state of a broker's replicas, and moving its master.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use retrorocket_client::admin::Broker;

use super::Cluster;
use super::status::{FailoverView, ServerStatus};
use super::survey::{BrokerStatus, ServerAnswer};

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

impl Cluster {
    /// The brokers with a name or, without one, all brokers. Fails if that leaves none.
    pub(crate) async fn brokers_named(&self, name: Option<&str>) -> Result<Vec<Broker>> {
        let mut brokers = self.brokers().await?;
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

    /// Returns `None` if no server of the broker both answers and runs under automatic failover.
    pub(crate) async fn sync_state(&self, broker: &Broker) -> Option<SyncState> {
        let status = self.broker_status(broker.clone()).await;
        let view = latest_view(&status)?;
        let master_end = log_end_offset(&status, view.master);

        let addresses: BTreeSet<_> = view.replicas.iter().chain(&view.in_sync).collect();
        let mut replicas = Vec::new();
        for &address in addresses {
            let end = log_end_offset(&status, address);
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

    pub(crate) async fn elect_master(&self, name: &str, successor: &Successor) -> Result<()> {
        let broker = self.brokers_named(Some(name)).await?.remove(0);
        if let Successor::Forced(address) = successor {
            ensure!(
                broker.addresses.values().any(|known| known == address),
                "{address} is not a replica of {name}"
            );
            self.admin.at(address).take_over().await?;
            return self.await_promotion(&broker).await;
        }
        let master = broker.master().with_context(|| {
            format!(
                "{name} has no master to hand over; \
                 with --force, a replica takes over and the rest is lost"
            )
        })?;
        self.admin.at(master).hand_over(successor.address()).await?;
        self.await_promotion(&broker).await
    }

    /// The replica that was elected hears of it a moment after the one that asked.
    async fn await_promotion(&self, broker: &Broker) -> Result<()> {
        let deadline = Instant::now() + PROMOTION_TIMEOUT;
        loop {
            let status = self.broker_status(broker.clone()).await;
            let master = latest_view(&status).map(|view| view.master);
            let leads = |server: &ServerAnswer| {
                Some(&*server.address) == master
                    && server
                        .status
                        .as_ref()
                        .is_ok_and(ServerStatus::has_taken_over)
            };
            if status.servers.iter().any(leads) {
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

/// Among views of the same epoch the first wins, since the master is first and knows best.
fn latest_view(broker: &BrokerStatus) -> Option<FailoverView<'_>> {
    let mut latest: Option<FailoverView<'_>> = None;
    for server in &broker.servers {
        if let Ok(status) = &server.status
            && let Some(view) = status.failover()
            && latest.as_ref().is_none_or(|best| view.epoch > best.epoch)
        {
            latest = Some(view);
        }
    }
    latest
}

/// Returns `None` if no server at that address has answered.
fn log_end_offset(broker: &BrokerStatus, address: &str) -> Option<u64> {
    for server in &broker.servers {
        if server.address == address
            && let Ok(status) = &server.status
        {
            return Some(status.log_end_offset());
        }
    }
    None
}
