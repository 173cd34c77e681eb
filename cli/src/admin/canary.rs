//! `canary`, which runs beside a risky job and says what an application would have met.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use super::arguments;
use crate::cluster::Cluster;
use crate::cluster::migration::{Canary, Tally};
use crate::output::Output;
use crate::process::StopSignals;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

pub(super) async fn run(cluster: &Cluster, out: &Output, args: arguments::Canary) -> Result<()> {
    let canary = cluster.prepare_canary().await?;
    let signals = StopSignals::catch()?;
    for name in &canary.read_only {
        eprintln!("note: {name} takes no sends, and is left out");
    }
    let names: Vec<&str> = canary.tallies().into_keys().collect();
    eprintln!(
        "The canary runs through {}. Ctrl-C ends it.",
        names.join(", ")
    );

    let duration = args
        .seconds
        .map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into()));
    let stop = async {
        _ = tokio::time::timeout(duration, signals.wait()).await;
    };
    tokio::select! {
        () = canary.run(Duration::from_secs(1) / args.rate, stop) => {}
        () = show_progress(&canary) => {}
    }

    let tallies = canary.tallies();
    writeln!(
        out,
        "{:<20}  {:>8}  {:>7}  {:>5}  {:>11}  {:>11}  {:>11}  {:>15}",
        "#Broker Name",
        "#SEND_OK",
        "#Failed",
        "#Lost",
        "#Duplicates",
        "#Disordered",
        "#Send Pause",
        "#Delivery Pause"
    )?;
    let mut faults = Vec::new();
    for (name, tally) in &tallies {
        writeln!(
            out,
            "{name:<20}  {:>8}  {:>7}  {:>5}  {:>11}  {:>11}  {:>8} ms  {:>12} ms",
            tally.acknowledged,
            tally.failed,
            tally.lost,
            tally.duplicates,
            tally.out_of_order,
            tally.longest_send_pause_millis,
            tally.longest_delivery_pause_millis
        )?;
        faults.extend(
            faults_of(tally, args.max_pause)
                .into_iter()
                .map(|fault| format!("{name} {fault}")),
        );
    }
    out.json(&json!({"brokers": tallies, "faults": faults}))?;
    ensure!(faults.is_empty(), "{}", faults.join("; "));
    writeln!(out, "Nothing was lost, repeated or out of order.")?;
    Ok(())
}

async fn show_progress(canary: &Canary<'_>) {
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        for (name, tally) in canary.tallies() {
            let trouble = tally.last_error.map(|error| format!("; just now: {error}"));
            eprintln!(
                "{name}: {} acknowledged, {} of them on their way, {} failed{}",
                tally.acknowledged,
                tally.lost,
                tally.failed,
                trouble.unwrap_or_default()
            );
        }
    }
}

/// Each completes a sentence that starts with the broker's name.
fn faults_of(tally: &Tally, max_pause_seconds: Option<u32>) -> Vec<String> {
    let counts = [
        (tally.lost, "has lost"),
        (tally.duplicates, "has repeated"),
        (tally.out_of_order, "has reordered"),
    ];
    let counted = counts.iter().filter(|(count, _)| *count > 0);
    let mut faults: Vec<String> = counted
        .map(|(count, fault)| format!("{fault} {count} messages"))
        .collect();
    if let Some(error) = &tally.last_error {
        faults.push(format!("failed at the end: {error}"));
    } else if tally.acknowledged == 0 {
        faults.push("has acknowledged nothing".into());
    }
    let pause_millis = tally
        .longest_send_pause_millis
        .max(tally.longest_delivery_pause_millis);
    if max_pause_seconds.is_some_and(|seconds| pause_millis > u64::from(seconds) * 1000) {
        faults.push(format!("has paused for {pause_millis} ms"));
    }
    faults
}
