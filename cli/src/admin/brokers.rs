//! Subcommands that show, change or check brokers.

use std::collections::BTreeMap;
use std::io;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::arguments::{
    BrokerStatus, CheckMsg, CleanExpiredQueues, ClusterList, ForgetBroker, TargetOptions,
    UpdateBrokerConfig, optional_target,
};
use crate::cluster::Cluster;
use crate::cluster::status::ServerStatus;
use crate::cluster::survey::{Broker, Presence};
use crate::output::Output;
use crate::store_tools::StoreLayout;

/// The two tables that `clusterList` can print.
#[derive(Clone, Copy)]
enum Table {
    Rates,
    DailyTotals,
}

/// One server in `clusterList`.
struct Row<'a> {
    cluster_name: &'a str,
    broker_name: &'a str,
    id: i64,
    address: &'a str,
    status: &'a ServerStatus,
}

/// A server that does not answer keeps its row, and makes the command fail at the end.
pub(super) async fn list(cluster: &Cluster, out: &Output, args: ClusterList) -> Result<()> {
    let table = if args.more {
        Table::DailyTotals
    } else {
        Table::Rates
    };
    let mut brokers: Vec<&Broker> = cluster.brokers().await?.iter().collect();
    brokers.retain(|broker| broker.registered().next().is_some());
    table.print_heading(out)?;

    let unknown = ServerStatus::default();
    let mut rows = Vec::new();
    let mut last_failure = None;
    for (index, broker) in brokers.iter().enumerate() {
        if index > 0 && brokers[index - 1].cluster != broker.cluster {
            writeln!(out)?;
        }
        for server in broker.registered() {
            if let Presence::Refuses(error) | Presence::Silent(error) = &server.presence {
                last_failure = Some(error.clone());
            }
            let row = Row {
                cluster_name: &broker.cluster,
                broker_name: &broker.name,
                id: server.id,
                address: &server.address,
                status: server.status().unwrap_or(&unknown),
            };
            table.print_row(out, &row)?;
            rows.push(row);
        }
    }
    out.json(&Vec::from_iter(rows.iter().map(Row::to_json)))?;
    if !out.is_json() {
        note_retrorockets(&rows);
    }
    ensure!(!rows.is_empty(), "no broker is registered");
    last_failure.map_or(Ok(()), |error| Err(error.into()))
}

/// The column with the version has to name the RocketMQ that a server stands in for.
fn note_retrorockets(rows: &[Row<'_>]) {
    let mut by_version: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for row in rows {
        if let Some(version) = row.status.retrorocket_version() {
            by_version.entry(version).or_default().push(row.address);
        }
    }
    for (version, addresses) in by_version {
        eprintln!(
            "note: Retrorocket {version} runs at {}",
            addresses.join(", ")
        );
    }
}

impl Table {
    fn print_heading(self, out: &Output) -> io::Result<()> {
        let names = format!("{:<16}  {:<32}", "#Cluster Name", "#Broker Name");
        match self {
            Self::Rates => writeln!(
                out,
                "{names}  {:<4}  {:<22} {:<22} {:>11} {:>11}",
                "#BID", "#Addr", "#Version", "#InTPS", "#OutTPS"
            ),
            Self::DailyTotals => writeln!(
                out,
                "{names} {:>14} {:>14} {:>14} {:>14}",
                "#InTotalYest", "#OutTotalYest", "#InTotalToday", "#OutTotalToday"
            ),
        }
    }

    fn print_row(self, out: &Output, row: &Row<'_>) -> io::Result<()> {
        let names = format!("{:<16}  {:<32}", row.cluster_name, row.broker_name);
        match self {
            Self::Rates => writeln!(
                out,
                "{names}  {:<4}  {:<22} {:<22} {:>11.2} {:>11.2}",
                row.id,
                row.address,
                row.status.rocketmq_version(),
                row.status.in_per_second(),
                row.status.out_per_second()
            ),
            Self::DailyTotals => {
                let totals = row.status.daily_totals();
                writeln!(
                    out,
                    "{names} {:>14} {:>14} {:>14} {:>14}",
                    totals.in_yesterday, totals.out_yesterday, totals.in_today, totals.out_today
                )
            }
        }
    }
}

impl Row<'_> {
    fn to_json(&self) -> Value {
        let totals = self.status.daily_totals();
        json!({
            "cluster": self.cluster_name,
            "name": self.broker_name,
            "id": self.id,
            "address": self.address,
            "version": self.status.rocketmq_version(),
            "retrorocketVersion": self.status.retrorocket_version(),
            "inRate": self.status.in_per_second(),
            "outRate": self.status.out_per_second(),
            "inYesterday": totals.in_yesterday,
            "outYesterday": totals.out_yesterday,
            "inToday": totals.in_today,
            "outToday": totals.out_today,
        })
    }
}

pub(super) async fn status(cluster: &Cluster, out: &Output, args: BrokerStatus) -> Result<()> {
    let status = cluster.server_status(&args.broker).await?;
    for (key, value) in status.table() {
        writeln!(out, "{key:<32}: {value}")?;
    }
    out.json(status.table())
}

/// The layout is that of Apache's tool, since 3.2.6 has no such command.
pub(super) async fn settings(cluster: &Cluster, out: &Output, target: TargetOptions) -> Result<()> {
    let mut by_address = BTreeMap::new();
    for address in cluster.masters(&target.into_target()).await? {
        let settings = cluster.settings(&address).await?;
        writeln!(out, "============{address}============")?;
        for (key, value) in &settings {
            writeln!(out, "{key:<50}=  {value}")?;
        }
        writeln!(out)?;
        by_address.insert(address, settings);
    }
    out.json(&by_address)
}

pub(super) async fn forget(cluster: &Cluster, out: &Output, args: ForgetBroker) -> Result<()> {
    let address = args.address.as_deref();
    let forgotten = address.unwrap_or(&args.broker_name);
    // What is being forgotten is away by design, so the warnings about this look are not wanted.
    let look = cluster.look_again();
    let was_replica = look
        .forget_servers(&args.broker_name, address, args.force)
        .await?;
    let keepers = if was_replica {
        "controllers"
    } else {
        "name servers"
    };
    writeln!(out, "The {keepers} have forgotten {forgotten}.")?;
    if was_replica && address.is_none() {
        writeln!(
            out,
            "If its stores are ever started under failover again, start the last master first, or a \
             stale one may be elected."
        )?;
    }
    look.require_completeness()
        .inspect_err(|_| super::warn_of_absences(&look))
}

pub(super) async fn update_setting(
    cluster: &Cluster,
    out: &Output,
    args: UpdateBrokerConfig,
) -> Result<()> {
    let UpdateBrokerConfig { target, key, value } = args;
    for address in cluster
        .servers_for_setting(&target.into_target(), &key)
        .await?
    {
        if let Some(warning) = cluster.update_setting(&address, &key, &value).await? {
            eprintln!("warning: {address}: {warning}");
        }
        writeln!(out, "update broker config success, {address}")?;
    }
    Ok(())
}

pub(super) async fn clean_expired_queues(
    cluster: &Cluster,
    out: &Output,
    args: CleanExpiredQueues,
) -> Result<()> {
    let target = optional_target(args.broker, args.cluster);
    cluster.clean_expired_queues(target.as_ref()).await?;
    writeln!(out, "success")?;
    Ok(())
}

/// Reads the files of a stopped broker, and so asks no server.
pub(super) fn check_store(out: &Output, args: CheckMsg) -> Result<()> {
    let layout = StoreLayout {
        root: args.root,
        log_folder: args.log_folder,
        log_file_bytes: args.log_file_bytes,
        queue_file_bytes: args.queue_file_bytes,
    };
    let report = layout.check()?;
    if report.problem_count > 0 {
        writeln!(out, "travel fail")?;
        bail!("{}", report.problems.join("\n"));
    }
    writeln!(out, "travel ok")?;
    Ok(())
}
