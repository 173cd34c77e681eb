//! Subcommands that change what the name servers hold: values, order lists and permissions.

use anyhow::{Context, Result};

use super::arguments::{BrokerName, KvKey, OrderMethod, UpdateKvConfig, UpdateOrderConf};
use crate::cluster::Cluster;
use crate::output::Output;

pub(super) async fn put_kv(cluster: &Cluster, out: &Output, args: UpdateKvConfig) -> Result<()> {
    let KvKey { namespace, key } = &args.key;
    cluster.put_kv(namespace, key, &args.value).await?;
    writeln!(out, "create or update kv config to namespace success.")?;
    Ok(())
}

pub(super) async fn delete_kv(cluster: &Cluster, out: &Output, args: KvKey) -> Result<()> {
    cluster.delete_kv(&args.namespace, &args.key).await?;
    writeln!(out, "delete kv config from namespace success.")?;
    Ok(())
}

pub(super) async fn order_list(
    cluster: &Cluster,
    out: &Output,
    args: UpdateOrderConf,
) -> Result<()> {
    let topic = &args.name.topic;
    match args.method {
        OrderMethod::Put => {
            let list = args.queues.unwrap_or_default();
            cluster.put_order_list(topic, &list).await?;
            writeln!(
                out,
                "update orderConf success. topic=[{topic}], orderConf=[{list}]"
            )?;
        }
        OrderMethod::Get => {
            let list = cluster.order_list(topic).await?;
            let list = list.with_context(|| format!("{topic} is not an order topic"))?;
            writeln!(
                out,
                "get orderConf success. topic=[{topic}], orderConf=[{list}] "
            )?;
            out.json(&list)?;
        }
        OrderMethod::Delete => {
            cluster.delete_order_list(topic).await?;
            writeln!(out, "delete orderConf success. topic=[{topic}]")?;
        }
    }
    Ok(())
}

pub(super) async fn wipe_write_permission(
    cluster: &Cluster,
    out: &Output,
    args: BrokerName,
) -> Result<()> {
    let broker_name = &args.broker_name;
    let counts = cluster.wipe_write_permission(broker_name).await?;
    for (address, count) in &counts {
        writeln!(
            out,
            "wipe write perm of broker[{broker_name}] in name server[{address}] OK, {count}"
        )?;
    }
    out.json(&counts)
}

pub(super) async fn add_write_permission(
    cluster: &Cluster,
    out: &Output,
    args: BrokerName,
) -> Result<()> {
    let broker_name = &args.broker_name;
    let counts = cluster.add_write_permission(broker_name).await?;
    for (address, count) in &counts {
        writeln!(
            out,
            "add write perm of broker[{broker_name}] in name server[{address}] OK, {count}"
        )?;
    }
    out.json(&counts)
}
