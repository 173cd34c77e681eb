//! Subcommands about automatic failover.

use std::io;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::arguments::{ElectMaster, GetSyncStateSet};
use crate::cluster::Cluster;
use crate::cluster::failover::{Role, Successor, SyncState};
use crate::output::Output;

pub(super) async fn sync_states(
    cluster: &Cluster,
    out: &Output<'_>,
    args: GetSyncStateSet,
) -> Result<()> {
    writeln!(
        out,
        "{:<24}  {:<6}  {:<22}  {:<11}  {:<8}  #Lag Bytes",
        "#Broker Name", "#Epoch", "#Addr", "#Role", "#In Sync"
    )?;
    let mut rows = Vec::new();
    for broker in cluster.brokers_named(args.broker_name.as_deref()).await? {
        if let Some(state) = cluster.sync_state(&broker).await {
            print_replicas(out, &broker.name, &state)?;
            rows.push(to_json(&broker.name, &state));
        }
    }
    ensure!(
        !rows.is_empty(),
        "no broker that answers has enableControllerMode=true"
    );
    out.json(&rows)
}

fn print_replicas(out: &Output<'_>, broker_name: &str, state: &SyncState) -> io::Result<()> {
    for replica in &state.replicas {
        let is_in_sync = state.in_sync.contains(&replica.address);
        let lag = replica.lag_bytes.map(|bytes| bytes.to_string());
        writeln!(
            out,
            "{broker_name:<24}  {:<6}  {:<22}  {:<11}  {is_in_sync:<8}  {}",
            state.epoch,
            replica.address,
            role_name(replica.role),
            lag.unwrap_or_default()
        )?;
    }
    Ok(())
}

fn to_json(broker_name: &str, state: &SyncState) -> Value {
    let mut replicas = Vec::new();
    for replica in &state.replicas {
        replicas.push(json!({
            "address": replica.address,
            "role": role_name(replica.role),
            "lagBytes": replica.lag_bytes,
        }));
    }
    json!({
        "name": broker_name,
        "epoch": state.epoch,
        "master": state.master,
        "inSync": state.in_sync,
        "replicas": replicas,
    })
}

fn role_name(role: Role) -> &'static str {
    match role {
        Role::Master => "master",
        Role::Slave => "slave",
        Role::Unreachable => "unreachable",
    }
}

pub(super) async fn elect_master(
    cluster: &Cluster,
    out: &Output<'_>,
    args: ElectMaster,
) -> Result<()> {
    let successor = match args.address {
        Some(address) if args.force => Successor::Forced(address),
        Some(address) => Successor::InSync(address),
        None => Successor::AnyInSync,
    };
    cluster.elect_master(&args.broker_name, &successor).await?;
    let master = successor.address().unwrap_or("another replica");
    writeln!(out, "The master of {} is now {master}.", args.broker_name)?;
    Ok(())
}
