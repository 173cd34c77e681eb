//! Delayed messages and open transactions, over all brokers.

use anyhow::Result;
use retrorocket_client::admin::{BrokerAdmin, OpenTransaction};

use super::Cluster;
use super::brokers::settings_of;
use super::status::ServerStatus;
use super::survey::{Broker, Server};

pub(crate) struct DelayLevel {
    pub(crate) broker_name: String,
    pub(crate) level: u32,
    /// As the broker's settings write it. It is empty for a level that they no longer have.
    pub(crate) delay: String,
    pub(crate) messages: u64,
}

pub(crate) struct TrackedTransactions {
    /// A broker lists only its oldest.
    pub(crate) oldest: Vec<OpenTransaction>,
    pub(crate) total: u64,
    /// The names of the Java brokers, which cannot list any.
    pub(crate) untracked: Vec<String>,
}

impl Cluster {
    /// The levels at which messages wait.
    pub(crate) async fn waiting_delays(&self) -> Result<Vec<DelayLevel>> {
        let ask = async |server: BrokerAdmin, broker: &Broker| {
            let status = broker.reader().and_then(Server::status);
            let settings = settings_of(&server).await?;
            let delays = settings.get("messageDelayLevel").map_or("", String::as_str);
            let describe = |(level, messages): (u32, u64)| {
                let delay = delays
                    .split_whitespace()
                    .nth(level.saturating_sub(1) as usize);
                DelayLevel {
                    broker_name: broker.name.clone(),
                    level,
                    delay: delay.unwrap_or_default().into(),
                    messages,
                }
            };
            let waiting = status.map(ServerStatus::waiting_delays).unwrap_or_default();
            Ok(waiting.into_iter().map(describe).collect::<Vec<_>>())
        };
        let by_broker = self.ask_each(self.brokers().await?, ask).await;
        Ok(by_broker.into_iter().flatten().collect())
    }

    pub(crate) async fn tracked_transactions(&self) -> Result<TrackedTransactions> {
        let with_master = self
            .brokers()
            .await?
            .iter()
            .filter(|broker| broker.master().is_some());
        let (ours, javas): (Vec<_>, Vec<_>) =
            with_master.partition(|broker| broker.is_retrorocket());
        let counts = ours
            .iter()
            .filter_map(|broker| broker.master()?.status()?.open_transactions());
        let with_inherited = false;
        let ask = async |server: BrokerAdmin, _| server.open_transactions(with_inherited).await;
        Ok(TrackedTransactions {
            total: counts.sum(),
            oldest: self.ask_each(ours, ask).await.concat(),
            untracked: javas.iter().map(|broker| broker.name.clone()).collect(),
        })
    }
}
