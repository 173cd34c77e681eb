//! Making a slave the master, where there is no automatic failover.

use anyhow::{Context, Result, bail, ensure};
use retrorocket_remoting::bodies::MASTER_ID;
use retrorocket_remoting::requests::Promote;

use super::Cluster;
use super::status::ServerStatus;
use super::survey::Server;

pub(crate) struct Promoted {
    pub(crate) address: String,
    pub(crate) log_end: u64,
    pub(crate) warnings: Vec<String>,
}

fn log_end(server: &Server) -> u64 {
    server.status().map_or(0, ServerStatus::log_end_offset)
}

impl Cluster {
    /// Promotes the slave at `address`, or else the one with the longest log.
    pub(crate) async fn promote_slave(
        &self,
        name: &str,
        address: Option<&str>,
    ) -> Result<Promoted> {
        let broker = self.brokers_named(Some(name)).await?[0];
        ensure!(
            broker.failover().is_none(),
            "{name} runs under automatic failover; use `mqadmin electMaster`"
        );
        if let Some(master) = broker.registered().find(|server| server.id == MASTER_ID) {
            bail!(
                "{name} has the master {}. Stop it, and wait until the name servers have dropped it",
                master.address
            );
        }
        let slaves = || {
            broker
                .servers
                .iter()
                .filter(|server| server.status().is_some())
        };
        let slave = match address {
            Some(address) => slaves().find(|slave| slave.address == address),
            None => slaves().max_by_key(|slave| log_end(slave)),
        };
        let place = address
            .map(|address| format!(" at {address}"))
            .unwrap_or_default();
        let slave = slave.with_context(|| format!("no slave of {name} answers{place}"))?;
        ensure!(
            slave.is_retrorocket(),
            "{} is a Java broker. Stop it, set brokerRole=ASYNC_MASTER and brokerId=0 in its file, \
             and start it",
            slave.address
        );

        let caveat = self.remote(&slave.address).call(&Promote {}).await?;
        let mut warnings = Vec::from_iter(caveat.0);
        for other in slaves().filter(|other| log_end(other) > log_end(slave)) {
            warnings.push(format!(
                "the slave {} has {} bytes that the new master lacks, and will not follow it",
                other.address,
                log_end(other) - log_end(slave)
            ));
        }
        Ok(Promoted {
            address: slave.address.clone(),
            log_end: log_end(slave),
            warnings,
        })
    }
}
