//! Timed messages that wait, over several brokers.

use anyhow::Result;
use retrorocket_client::admin::BrokerAdmin;
use retrorocket_remoting::bodies::WaitingTimers;

use super::Cluster;
use super::brokers::Target;

impl Cluster {
    pub(crate) async fn timers_at(&self, target: &Target) -> Result<WaitingTimers> {
        let mut by_broker = Vec::new();
        for address in self.masters(target).await? {
            by_broker.push(self.admin.at(&address).waiting_timers().await?);
        }
        Ok(merge(by_broker))
    }

    /// Those of every broker that answers.
    pub(crate) async fn all_timers(&self) -> Result<WaitingTimers> {
        let ask = async |server: BrokerAdmin, _| server.waiting_timers().await;
        Ok(merge(self.ask_each(self.brokers().await?, ask).await))
    }
}

fn merge(by_broker: Vec<WaitingTimers>) -> WaitingTimers {
    let mut all = WaitingTimers::default();
    for timers in by_broker {
        all.total += timers.total;
        all.last_due_time = all.last_due_time.max(timers.last_due_time);
        all.soonest.extend(timers.soonest);
    }
    all.soonest.sort_by_key(|timer| timer.due_time);
    all
}
