//! Subcommands for before a swap of servers, between its steps, and for the way back.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use super::arguments::{AwaitRoutes, MigrationReport, PrepareRollback};
use super::wait::{reason_of, until_none};
use crate::cluster::Cluster;
use crate::cluster::migration::{
    BrokerFile, Pending, Report, Severity, SnapshotReader, Sources, examine_name_server_file,
};
use crate::output::Output;
use crate::progress::Progress;
use crate::time::readable_time;

pub(super) async fn report(cluster: &Cluster, out: &Output, args: MigrationReport) -> Result<()> {
    let searched_bytes = u64::from(args.log_megabytes) << 20;
    let files = args.files.into_iter().map(|path| BrokerFile {
        path,
        searched_bytes,
    });
    let files: Vec<BrokerFile> = files.collect();
    let sources = Sources::find(&args.sources)?;
    let mut progress = Progress::start();
    let mut on_progress = move |done, total| progress.report("searching the log", done, total);
    let mut report = cluster
        .migration_report(&files, &sources, &mut on_progress)
        .await?;
    drop(on_progress);
    for path in &args.name_server_files {
        examine_name_server_file(path, &mut report)?;
    }

    let blockers = report.count(Severity::Blocker);
    let verdict = match (blockers, report.count(Severity::Review)) {
        (0, 0) => "ready",
        (0, _) => "ready, once you have reviewed the points above",
        _ => "not ready",
    };
    print_report(out, &report)?;
    writeln!(out, "Verdict: {verdict}")?;
    out.json(&json!({"ready": blockers == 0, "report": report}))?;
    ensure!(blockers == 0, "blockers: {blockers}");
    Ok(())
}

fn print_report(out: &Output, report: &Report) -> Result<()> {
    let or_none = |items: Vec<String>| {
        if items.is_empty() {
            "none seen".into()
        } else {
            items.join(", ")
        }
    };
    let clients = report
        .clients
        .iter()
        .map(|(kind, ids)| format!("{} of {kind}", ids.len()));
    writeln!(out, "Clients: {}", or_none(clients.collect()))?;
    let groups = report.transactional_groups.iter().cloned();
    writeln!(
        out,
        "Transactional producer groups: {}",
        or_none(groups.collect())
    )?;
    let classes = report.filter_classes.iter().map(|(class, runs)| {
        let fate = if *runs { "runs here" } else { "see below" };
        format!("{class} ({fate})")
    });
    writeln!(out, "Filter classes: {}", or_none(classes.collect()))?;
    for point in &report.points {
        let label = match point.severity {
            Severity::Blocker => "Blocker",
            Severity::Review => "Review",
        };
        writeln!(out, "{label}: {}", point.text)?;
    }
    for note in &report.notes {
        writeln!(out, "Note: {note}")?;
    }
    Ok(())
}

pub(super) async fn await_routes(cluster: &Cluster, out: &Output, args: AwaitRoutes) -> Result<()> {
    let open = |path: &Path| SnapshotReader::open(path).map(|snapshot| snapshot.tables);
    let snapshot = args.snapshot.as_deref().map(open).transpose()?;
    ensure!(
        cluster.name_server_count() > usize::from(snapshot.is_none()),
        "a name server that has just started cannot tell what it lacks; give every name server with \
         -n, and a snapshot with --snapshot if there is only one"
    );
    let lacking = until_none(cluster, Some(args.timeout), async |look| {
        let lacking = look.lacking_routes(snapshot.as_ref()).await;
        let mut lacking = lacking.unwrap_or_else(|error| reason_of(&error));
        lacking.extend(look.failures());
        Ok(lacking)
    });
    let lacking = lacking.await?;
    for reason in &lacking {
        writeln!(out, "Still: {reason}")?;
    }
    out.json(&json!({"complete": lacking.is_empty(), "lacking": lacking}))?;
    ensure!(
        lacking.is_empty(),
        "the routes are not complete after {} s",
        args.timeout
    );
    writeln!(out, "Every name server has every route.")?;
    Ok(())
}

pub(super) async fn prepare_rollback(
    cluster: &Cluster,
    out: &Output,
    args: PrepareRollback,
) -> Result<()> {
    let name = &args.broker.broker_name;
    if args.undo {
        cluster.resume_after_rollback(name).await?;
        writeln!(
            out,
            "{name} takes new transactions and timed messages again."
        )?;
        return out.json(&json!({"broker": name, "ready": false}));
    }
    let losses = cluster.pause_for_rollback(name).await?;
    if !losses.is_empty() {
        eprintln!("warning: Java will not apply {}", losses.join(", "));
    }
    warn_of_timers(cluster, name).await?;

    // A send that was already on its way may be stored after the first look.
    let mut was_clear = false;
    let mut pending = Pending::default();
    let left = until_none(cluster, Some(args.timeout.max(1)), async |look| {
        pending = look.pending_while_paused(name).await?;
        let timers = if args.abandons_timers {
            0
        } else {
            pending.timers
        };
        let is_clear = pending.transactions == 0 && timers == 0;
        let is_done = is_clear && was_clear;
        was_clear = is_clear;
        let open = pending.transactions;
        let mut reason = format!("{open} open transactions");
        if timers > 0 {
            reason += &format!(", {timers} timed messages");
        }
        Ok(Vec::from_iter((!is_done).then_some(reason)))
    });
    let is_ready = left.await?.is_empty();
    let open = pending.transactions;
    out.json(&json!({
        "broker": name,
        "ready": is_ready,
        "openTransactions": open,
        "waitingTimers": pending.timers,
        "notUnderJava": losses,
    }))?;
    ensure!(
        args.abandons_timers || pending.timers == 0,
        "{name} still has {} timed messages, and goes on refusing new ones. Repeat this once they are \
         delivered, give them up with --abandonTimers, or use --undo",
        pending.timers
    );
    ensure!(
        is_ready,
        "{name} still has {open} open transactions, and goes on refusing new ones. See them with \
         `mqadmin listTransactions`, and then repeat this or use --undo"
    );
    writeln!(
        out,
        "{name} has no open transaction. Until it stops, it takes neither transactions nor timed messages."
    )?;
    Ok(())
}

async fn warn_of_timers(cluster: &Cluster, name: &str) -> Result<()> {
    let timers = cluster.timers_of_master(name).await?;
    let Some(last_due) = timers.last_due_time else {
        return Ok(());
    };
    let topics = BTreeSet::from_iter(timers.soonest.iter().map(|timer| &*timer.topic));
    eprintln!(
        "warning: Java delivers no timed message, and {} wait. The soonest are for {}, and the last is \
         due at {}. `mqadmin listTimers` lists them",
        timers.total,
        Vec::from_iter(topics).join(", "),
        readable_time(last_due)
    );
    Ok(())
}
