//! Subcommands that list open transactions, and commit or roll back one of them.

use anyhow::Result;

use super::arguments::{ListTransactions, SettleTransaction};
use crate::cluster::Cluster;
use crate::cluster::messages::{Decision, TransactionSearch};
use crate::output::Output;
use crate::time::readable_time;

pub(super) async fn list(cluster: &Cluster, out: &Output, args: ListTransactions) -> Result<()> {
    let search = if args.inherited {
        TransactionSearch::WithInherited
    } else {
        TransactionSearch::Tracked
    };
    let target = args.target.into_target();
    let transactions = cluster.open_transactions(&target, search).await?;
    writeln!(
        out,
        "{:<32}  {:<23}  {:<24}  {:<24}  #Keys",
        "#Message ID", "#Prepared", "#Topic", "#Producer Group"
    )?;
    for transaction in &transactions {
        writeln!(
            out,
            "{}  {}  {:<24}  {:<24}  {}",
            transaction.message_id,
            readable_time(transaction.stored_millis),
            transaction.topic,
            transaction.producer_group,
            transaction.keys
        )?;
    }
    out.json(&transactions)
}

pub(super) async fn end(cluster: &Cluster, out: &Output, args: SettleTransaction) -> Result<()> {
    let id = &args.id;
    // The parser has made sure of exactly one of `--commit` and `--rollback`.
    if args.commit {
        cluster.end_transaction(id, Decision::Commit).await?;
        writeln!(out, "committed {id}")?;
    } else {
        cluster.end_transaction(id, Decision::Rollback).await?;
        writeln!(out, "rolled back {id}")?;
    }
    Ok(())
}
