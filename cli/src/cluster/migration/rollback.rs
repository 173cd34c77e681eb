//! Bringing a master's transactions and timed messages to an end. Java never asks a producer about
//! the first, and never delivers the second.

use anyhow::{Context, Result, ensure};
use retrorocket_remoting::bodies::WaitingTimers;
use retrorocket_remoting::requests::PauseSends;

use crate::cluster::Cluster;

#[derive(Default)]
pub(crate) struct Pending {
    pub(crate) transactions: u64,
    pub(crate) timers: u64,
}

impl Cluster {
    /// Has the master refuse new transactions and timed messages until it stops. Returns what else it will lose under
    /// Java.
    pub(crate) async fn pause_for_rollback(&self, name: &str) -> Result<Vec<String>> {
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

    pub(crate) async fn resume_after_rollback(&self, name: &str) -> Result<()> {
        let (_, master) = self.broker_with_master(name).await?;
        ensure!(
            master.is_retrorocket(),
            "the master of {name} is a Java broker"
        );
        self.remote(&master.address)
            .resume(PauseSends::TRANSACTIONS)
            .await
    }

    /// Fails if the master takes new transactions and timed messages again, as it does after a restart.
    pub(crate) async fn pending_while_paused(&self, name: &str) -> Result<Pending> {
        let (_, master) = self.broker_with_master(name).await?;
        let status = master
            .status()
            .filter(|status| status.is_paused_for_rollback());
        let status = status.with_context(|| {
            format!("{name} takes new transactions and timed messages again; repeat this command")
        })?;
        Ok(Pending {
            transactions: status.open_transactions().unwrap_or(0),
            timers: status.waiting_timers(),
        })
    }

    pub(crate) async fn timers_of_master(&self, name: &str) -> Result<WaitingTimers> {
        let (_, master) = self.broker_with_master(name).await?;
        Ok(self.admin.at(&master.address).waiting_timers().await?)
    }
}
