//! Subcommands that set, remove and list the quotas of topics.

use std::num::NonZeroU64;

use anyhow::Result;
use retrorocket_remoting::bodies::Quota;
use serde_json::json;

use super::arguments::{TopicName, UpdateTopicQuota};
use crate::cluster::Cluster;
use crate::output::Output;

pub(super) async fn update(cluster: &Cluster, out: &Output, args: UpdateTopicQuota) -> Result<()> {
    let topic = &args.name.topic;
    let quota = Quota {
        messages_per_second: args.messages,
        bytes_per_second: args.bytes,
    };
    let brokers = cluster.put_quota(topic, quota).await?;
    for broker in &brokers {
        writeln!(out, "{topic} on {broker} is limited to {quota}.")?;
    }
    out.json(&json!({"topic": topic, "quota": quota, "brokers": brokers}))
}

pub(super) async fn delete(cluster: &Cluster, out: &Output, args: TopicName) -> Result<()> {
    let topic = &args.topic;
    let brokers = cluster.put_quota(topic, Quota::default()).await?;
    for broker in &brokers {
        writeln!(out, "{topic} on {broker} has no quota.")?;
    }
    out.json(&json!({"topic": topic, "brokers": brokers}))
}

pub(super) async fn list(cluster: &Cluster, out: &Output) -> Result<()> {
    let quotas = cluster.quotas().await?;
    writeln!(
        out,
        "{:<32}  {:<20}  {:>12}  {:>12}  {:>12}  {:>12}",
        "#Topic", "#Broker Name", "#Messages/s", "#Bytes/s", "#Paced", "#Refused"
    )?;
    let show = |limit: Option<NonZeroU64>| limit.map_or("-".into(), |limit| limit.to_string());
    for row in &quotas {
        writeln!(
            out,
            "{:<32}  {:<20}  {:>12}  {:>12}  {:>12}  {:>12}",
            row.topic,
            row.broker_name,
            show(row.usage.quota.messages_per_second),
            show(row.usage.quota.bytes_per_second),
            row.usage.paced_sends,
            row.usage.refused_sends
        )?;
    }
    out.json(&quotas)
}
