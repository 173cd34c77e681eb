//! Subcommands that show, change or check brokers.

use std::io;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::arguments::{
    BrokerStatus, CheckMsg, CleanExpiredQueues, ClusterList, UpdateBrokerConfig, optional_target,
};
use crate::cluster::Cluster;
use crate::cluster::status::ServerStatus;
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
    status: ServerStatus,
}

/// A server that does not answer keeps its row, and makes the command fail at the end.
pub(super) async fn list(cluster: &Cluster, out: &Output<'_>, args: ClusterList) -> Result<()> {
    let table = if args.more {
        Table::DailyTotals
    } else {
        Table::Rates
    };
    let brokers = cluster.brokers().await?;
    table.print_heading(out)?;

    let mut rows = Vec::new();
    let mut last_failure = None;
    for (index, broker) in brokers.iter().enumerate() {
        if index > 0 && brokers[index - 1].cluster != broker.cluster {
            writeln!(out)?;
        }
        for (&id, address) in &broker.addresses {
            let status = match cluster.server_status(address).await {
                Ok(status) => status,
                Err(error) => {
                    last_failure = Some(error);
                    ServerStatus::default()
                }
            };
            let row = Row {
                cluster_name: broker.cluster.as_deref().unwrap_or_default(),
                broker_name: &broker.name,
                id,
                address,
                status,
            };
            table.print_row(out, &row)?;
            rows.push(row.to_json());
        }
    }
    out.json(&rows)?;
    match last_failure {
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}

impl Table {
    fn print_heading(self, out: &Output<'_>) -> io::Result<()> {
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

    fn print_row(self, out: &Output<'_>, row: &Row<'_>) -> io::Result<()> {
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
            "inRate": self.status.in_per_second(),
            "outRate": self.status.out_per_second(),
            "inYesterday": totals.in_yesterday,
            "outYesterday": totals.out_yesterday,
            "inToday": totals.in_today,
            "outToday": totals.out_today,
        })
    }
}

pub(super) async fn status(cluster: &Cluster, out: &Output<'_>, args: BrokerStatus) -> Result<()> {
    let status = cluster.server_status(&args.broker).await?;
    for (key, value) in status.table() {
        writeln!(out, "{key:<32}: {value}")?;
    }
    out.json(status.table())
}

pub(super) async fn update_setting(
    cluster: &Cluster,
    out: &Output<'_>,
    args: UpdateBrokerConfig,
) -> Result<()> {
    let UpdateBrokerConfig { target, key, value } = args;
    for address in cluster.masters(&target.into_target()).await? {
        if let Some(warning) = cluster.update_setting(&address, &key, &value).await? {
            eprintln!("warning: {address}: {warning}");
        }
        writeln!(out, "update broker config success, {address}")?;
    }
    Ok(())
}

pub(super) async fn clean_expired_queues(
    cluster: &Cluster,
    out: &Output<'_>,
    args: CleanExpiredQueues,
) -> Result<()> {
    let target = optional_target(args.broker, args.cluster);
    cluster.clean_expired_queues(target.as_ref()).await?;
    writeln!(out, "success")?;
    Ok(())
}

/// Reads the files of a stopped broker, and so asks no server.
pub(super) fn check_store(out: &Output<'_>, args: CheckMsg) -> Result<()> {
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
