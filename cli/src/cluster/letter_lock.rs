//! Keeps two operators from handling a group's dead letters at once, which would resend them twice.
//! It is the queue lock of orderly consumers, so Java brokers have it too.

use std::time::Duration;

use anyhow::{Result, ensure};
use retrorocket_client::MessageQueue;
use retrorocket_message::names::TOOLS_GROUP;
use retrorocket_remoting::bodies::LockRequest;
use retrorocket_remoting::requests::{LockQueues, UnlockQueues};

use super::Cluster;
use super::survey::Broker;

/// A lock lasts a minute.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(20);

impl Cluster {
    /// Runs `work` while the queues are locked, on those of their masters that answer.
    pub(super) async fn with_lock<T>(
        &self,
        queues: Vec<MessageQueue>,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let survey = self.survey().await;
        let client_id = format!("mqadmin-{:016x}", fastrand::u64(..));
        let mut locks = Vec::new();
        for queue in queues {
            if let Some(master) = survey.broker(&queue.broker_name).and_then(Broker::master) {
                let request = LockRequest {
                    client_id: client_id.clone(),
                    consumer_group: TOOLS_GROUP.into(),
                    mq_set: [queue].into(),
                };
                locks.push((master.address.as_str(), request));
            }
        }
        let result = match self.take_locks(&locks).await {
            Ok(()) => tokio::select! {
                result = work => result,
                error = self.renew_locks(&locks) => Err(error),
            },
            Err(error) => Err(error),
        };
        for (address, body) in locks {
            // A lock that stays runs out by itself.
            _ = self.contacts.call(address, &UnlockQueues { body }).await;
        }
        result
    }

    async fn take_locks(&self, locks: &[(&str, LockRequest)]) -> Result<()> {
        for (address, request) in locks {
            let body = request.clone();
            let locked = self.contacts.call(address, &LockQueues { body }).await?;
            ensure!(
                !locked.queues.is_empty(),
                "someone else is handling these dead letters; try again in a minute"
            );
        }
        Ok(())
    }

    /// Returns only if a lock is lost.
    async fn renew_locks(&self, locks: &[(&str, LockRequest)]) -> anyhow::Error {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            if let Err(error) = self.take_locks(locks).await {
                return error;
            }
        }
    }
}
