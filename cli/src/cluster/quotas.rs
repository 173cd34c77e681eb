//! Topics' quotas. Each broker holds a topic to the quota by itself.

use anyhow::{Result, ensure};
use retrorocket_remoting::bodies::{Quota, QuotaUse};
use retrorocket_remoting::requests::PutQuota;
use serde::Serialize;

use super::Cluster;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TopicQuota {
    pub(crate) topic: String,
    pub(crate) broker_name: String,
    #[serde(flatten)]
    pub(crate) usage: QuotaUse,
}

impl Cluster {
    /// Sets a quota on every broker of a topic, or removes it if it has no limit. Returns the names
    /// of those brokers.
    pub(crate) async fn put_quota(&self, topic: &str, quota: Quota) -> Result<Vec<String>> {
        let mut masters = self.masters_of(self.brokers_of_topic(topic).await?)?;
        if quota == Quota::default() {
            masters.retain(|(broker, _)| broker.is_retrorocket());
        }
        for (broker, _) in &masters {
            ensure!(
                broker.is_retrorocket(),
                "nothing was done, since {} is a Java broker, which has no quotas",
                broker.name
            );
        }
        let request = PutQuota {
            topic: topic.into(),
            body: quota,
        };
        let mut names = Vec::new();
        for (broker, address) in masters {
            self.remote(address).call(&request).await?;
            names.push(broker.name.clone());
        }
        Ok(names)
    }

    /// Sorted by topic.
    pub(crate) async fn quotas(&self) -> Result<Vec<TopicQuota>> {
        let mut quotas = Vec::new();
        for broker in self.brokers().await? {
            let Some(server) = self.reader_of(broker).and(broker.reader()) else {
                continue;
            };
            for (topic, usage) in self.quotas_on(server).await? {
                quotas.push(TopicQuota {
                    topic,
                    broker_name: broker.name.clone(),
                    usage,
                });
            }
        }
        quotas.sort_by(|left, right| left.topic.cmp(&right.topic));
        Ok(quotas)
    }
}
