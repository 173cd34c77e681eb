//! Making a slave the master, where there is no automatic failover.

use anyhow::{Context, Result, bail, ensure};
use retrorocket_remoting::bodies::MASTER_ID;
use retrorocket_remoting::requests::Promote;

use super::Cluster;
use super::status::ServerStatus;
use super::survey::{Broker, Server};

pub(crate) struct Promoted {
    pub(crate) address: String,
    pub(crate) log_end: u64,
    pub(crate) warnings: Vec<String>,
}

fn log_end(server: &Server) -> u64 {
    server.status().map_or(0, ServerStatus::log_end_offset)
}

/// A sentence for each other slave that may have messages which `chosen` lacks.
fn rivals_of(chosen: &Server, broker: &Broker) -> Vec<String> {
    let mut rivals = Vec::new();
    for other in broker.servers.iter().filter(|other| other.id != MASTER_ID) {
        let address = &other.address;
        if other.status().is_none() {
            rivals.push(format!(
                "the slave {address} does not answer, and may have more messages"
            ));
        } else if log_end(other) > log_end(chosen) {
            let bytes = log_end(other) - log_end(chosen);
            rivals.push(format!("the slave {address} has {bytes} bytes more"));
        }
    }
    rivals
}

impl Cluster {
    /// Promotes the slave at `address`, or else the one with the longest log.
    pub(crate) async fn promote_slave(
        &self,
        name: &str,
        address: Option<&str>,
        is_forced: bool,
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

        let mut warnings = rivals_of(slave, broker);
        ensure!(
            is_forced || warnings.is_empty(),
            "{}; nothing was changed, and --force promotes {} all the same",
            warnings.join("; "),
            slave.address
        );
        let caveat = self.remote(&slave.address).call(&Promote {}).await?;
        warnings.extend(caveat.0);
        Ok(Promoted {
            address: slave.address.clone(),
            log_end: log_end(slave),
            warnings,
        })
    }
}
