//! Bringing a master's transactions to an end, since Java never asks a producer about one.

use anyhow::{Context, Result, ensure};
use retrorocket_remoting::requests::PauseSends;

use crate::cluster::Cluster;

impl Cluster {
    /// Has the master refuse new transactions until it stops. Returns what else it will lose under
    /// Java.
    pub(crate) async fn pause_transactions(&self, name: &str) -> Result<Vec<String>> {
        let (broker, master) = self.broker_with_master(name).await?;
        ensure!(
            master.is_retrorocket(),
            "the master of {name} is a Java broker already"
        );
        ensure!(
            broker.failover().is_none(),
            "{name} runs under automatic failover, which Java lacks; switch it off first"
        );
        self.remote(&master.address)
            .pause(PauseSends::TRANSACTIONS)
            .await?;

        let quotas = self.quotas_on(master).await?.into_keys();
        let mut losses: Vec<String> = quotas
            .map(|topic| format!("the quota of {topic}"))
            .collect();
        let settings = self.settings(&master.address).await?.into_keys();
        losses.extend(settings.filter(|key| key.ends_with("AllowList")));
        Ok(losses)
    }

    pub(crate) async fn resume_transactions(&self, name: &str) -> Result<()> {
        let (_, master) = self.broker_with_master(name).await?;
        ensure!(
            master.is_retrorocket(),
            "the master of {name} is a Java broker"
        );
        self.remote(&master.address)
            .resume(PauseSends::TRANSACTIONS)
            .await
    }

    /// Fails if the master takes new transactions again, as it does after a restart.
    pub(crate) async fn paused_transaction_count(&self, name: &str) -> Result<u64> {
        let (_, master) = self.broker_with_master(name).await?;
        let status = master
            .status()
            .filter(|status| status.has_paused_transactions());
        let count = status.and_then(|status| status.open_transactions());
        count.with_context(|| format!("{name} takes new transactions again; repeat this command"))
    }
}
