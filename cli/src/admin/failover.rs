//! Subcommands about automatic failover.

use std::io;

use anyhow::{Result, ensure};
use retrorocket_controller::{Command, ControllerState};
use serde_json::{Value, json};

use super::arguments::{AddController, ControllerName, ElectMaster, GetSyncStateSet};
use crate::cluster::Cluster;
use crate::cluster::failover::{Role, Successor, SyncState};
use crate::output::Output;

pub(super) async fn sync_states(
    cluster: &Cluster,
    out: &Output,
    args: GetSyncStateSet,
) -> Result<()> {
    writeln!(
        out,
        "{:<24}  {:<6}  {:<22}  {:<11}  {:<8}  #Lag Bytes",
        "#Broker Name", "#Epoch", "#Addr", "#Role", "#In Sync"
    )?;
    let mut rows = Vec::new();
    for broker in cluster.brokers_named(args.broker_name.as_deref()).await? {
        if let Some(state) = broker.sync_state() {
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

fn print_replicas(out: &Output, broker_name: &str, state: &SyncState) -> io::Result<()> {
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

pub(super) async fn elect_master(cluster: &Cluster, out: &Output, args: ElectMaster) -> Result<()> {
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

pub(super) async fn list_controllers(cluster: &Cluster, out: &Output) -> Result<()> {
    print_controllers(
        out,
        &cluster
            .command_controllers(&Command::ListControllers)
            .await?,
    )
}

pub(super) async fn add_controller(
    cluster: &Cluster,
    out: &Output,
    args: AddController,
) -> Result<()> {
    let command = Command::AddController {
        name: args.controller.name,
        address: args.address,
    };
    print_controllers(out, &cluster.command_controllers(&command).await?)
}

pub(super) async fn remove_controller(
    cluster: &Cluster,
    out: &Output,
    args: ControllerName,
) -> Result<()> {
    let command = Command::RemoveController { name: args.name };
    print_controllers(out, &cluster.command_controllers(&command).await?)
}

fn print_controllers(out: &Output, controllers: &[ControllerState]) -> Result<()> {
    writeln!(
        out,
        "{:<12}  {:<22}  {:<8}  #Answers",
        "#Id", "#Addr", "#Role"
    )?;
    for controller in controllers {
        let role = if controller.is_leader {
            "leader"
        } else if controller.votes {
            "voter"
        } else {
            "joining"
        };
        writeln!(
            out,
            "{:<12}  {:<22}  {role:<8}  {}",
            controller.name, controller.address, controller.answers
        )?;
    }
    out.json(&controllers)
}
