//! Subcommands that take snapshots, and compare two of them or a master with its slaves.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::arguments::{CompareReplicas, CompareSnapshots, Snapshot};
use super::wait::{reason_of, until_none};
use crate::cluster::Cluster;
use crate::cluster::migration::{
    Comparison, SnapshotReader, Tables, compare_files, compare_tables,
};
use crate::output::Output;
use crate::progress::Progress;
use crate::time::Time;

/// More differences than this are only counted, except in JSON.
const MAX_PRINTED: usize = 100;

pub(super) async fn take(cluster: &Cluster, out: &Output, args: Snapshot) -> Result<()> {
    let output = args.output.display();
    ensure!(!args.output.exists(), "{output} exists; name a new file");
    let tables = cluster
        .tables_of_masters(args.messages.since.as_ref())
        .await?;
    let messages = write(cluster, &tables, &args.output).await?;
    for (name, broker) in &tables.brokers {
        writeln!(
            out,
            "{name}: {} topics, {} groups",
            broker.topics.len(),
            broker.groups.len()
        )?;
    }
    let left_out = tables.unread_count();
    writeln!(
        out,
        "Wrote {}, with the checksums of {messages} messages.",
        args.output.display()
    )?;
    if left_out > 0 {
        eprintln!(
            "note: {left_out} messages were not read, since they are older or their topic is not readable"
        );
    }
    out.json(&json!({
        "file": args.output.to_string_lossy(),
        "brokers": Vec::from_iter(tables.brokers.keys()),
        "messages": messages,
        "unreadMessages": left_out,
    }))
}

async fn write(cluster: &Cluster, tables: &Tables, path: &Path) -> Result<u64> {
    let total = tables.read_count();
    let mut progress = Progress::start();
    let on_progress = |done| progress.report("reading messages", done, total);
    cluster.write_snapshot(tables, path, on_progress).await
}

fn compare_paths(earlier: &Path, later: &Path) -> Result<Comparison> {
    let earlier = SnapshotReader::open(earlier)?;
    let later = SnapshotReader::open(later)?;
    ensure!(
        earlier.tables.taken_at <= later.tables.taken_at,
        "the first snapshot was taken after the second; name the earlier one first"
    );
    ensure!(
        later.tables.since <= earlier.tables.since,
        "the second snapshot leaves out messages that the first has read; take it with the same \
         --since"
    );
    let total = earlier.tables.read_count();
    let mut progress = Progress::start();
    compare_files(earlier, later, |done| {
        progress.report("comparing", done, total)
    })
}

/// `expiry` says why the second side may rightly lack old messages.
fn print(out: &Output, comparison: &Comparison, expiry: &str) -> Result<()> {
    let differences = &comparison.differences;
    for difference in differences.iter().take(MAX_PRINTED) {
        writeln!(out, "{difference}")?;
    }
    if differences.len() > MAX_PRINTED {
        writeln!(out, "and {} more", differences.len() - MAX_PRINTED)?;
    }
    write!(out, "{} messages are the same", comparison.equal_messages)?;
    if comparison.expired_messages > 0 {
        write!(out, ", {} {expiry}", comparison.expired_messages)?;
    }
    if comparison.uncompared_messages > 0 {
        write!(out, ", {} were not read", comparison.uncompared_messages)?;
    }
    Ok(writeln!(out, ".")?)
}

pub(super) fn compare(out: &Output, args: &CompareSnapshots) -> Result<()> {
    let comparison = compare_paths(&args.earlier, &args.later)?;
    print(out, &comparison, "have expired")?;
    out.json(&comparison)?;
    let count = comparison.differences.len();
    ensure!(count == 0, "differences: {count}");
    writeln!(out, "No differences.")?;
    Ok(())
}

pub(super) async fn compare_replicas(
    cluster: &Cluster,
    out: &Output,
    args: CompareReplicas,
) -> Result<()> {
    let name = &args.broker.broker_name;
    let since = args.messages.since.as_ref();
    let (broker, master) = cluster.broker_with_master(name).await?;
    let slaves: Vec<_> = broker
        .servers
        .iter()
        .filter(|server| server.address != master.address)
        .collect();
    ensure!(!slaves.is_empty(), "{name} has no slave");

    let folder = tempfile::tempdir()?;
    let masters_file = folder.path().join("master");
    let slaves_file = folder.path().join("slave");
    let masters_tables = cluster
        .tables_of_server(name, &master.address, since)
        .await?;
    write(cluster, &masters_tables, &masters_file).await?;

    let mut by_slave = BTreeMap::new();
    for slave in slaves {
        let address = &slave.address;
        writeln!(
            out,
            "The slave {address}, against the master {}:",
            master.address
        )?;
        let slaves_tables = match caught_up(cluster, &args, address, since, &masters_tables).await {
            Ok(tables) => tables,
            Err(error) => {
                let difference =
                    format!("{error:#}; if it is gone for good, use `mqadmin forgetBroker`");
                writeln!(out, "{difference}")?;
                let comparison = Comparison {
                    differences: vec![difference],
                    ..Comparison::default()
                };
                by_slave.insert(address, comparison);
                continue;
            }
        };
        write(cluster, &slaves_tables, &slaves_file).await?;
        let mut comparison = compare_paths(&masters_file, &slaves_file)?;
        let master_end = cluster
            .server_status(&master.address)
            .await?
            .log_end_offset();
        if slaves_tables.brokers[name].log.end > master_end {
            comparison
                .differences
                .push(format!("{name}: its log is longer than the master's"));
        }
        print(out, &comparison, "are older than the slave's log")?;
        by_slave.insert(address, comparison);
    }
    out.json(&by_slave)?;
    let count: usize = by_slave
        .values()
        .map(|comparison| comparison.differences.len())
        .sum();
    ensure!(count == 0, "differences: {count}");
    writeln!(out, "No differences.")?;
    Ok(())
}

/// A slave's tables, once they have all that the master's had or the time is up.
async fn caught_up(
    cluster: &Cluster,
    args: &CompareReplicas,
    address: &str,
    since: Option<&Time>,
    masters: &Tables,
) -> Result<Tables> {
    let name = &args.broker.broker_name;
    let lacking = async |look: &Cluster| {
        Ok(match look.tables_of_server(name, address, None).await {
            Ok(tables) => compare_tables(masters, &tables),
            Err(error) => reason_of(&error),
        })
    };
    until_none(cluster, Some(args.timeout), lacking).await?;
    cluster
        .look_again()
        .tables_of_server(name, address, since)
        .await
}
