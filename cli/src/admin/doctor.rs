//! `doctor`, which prints what is wrong once, and `startMonitoring`, which keeps printing it.

use std::time::Duration;

use anyhow::{Result, bail};
use retrorocket_message::UnixMillis;
use retrorocket_message::names::OFFSET_MOVED_TOPIC;

use super::messages::{self, LineFormat};
use super::{offsets, warn_of_absences};
use crate::cluster::Cluster;
use crate::cluster::messages::Selection;
use crate::output::Output;
use crate::time::{Time, readable_time};

const MONITOR_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn run(cluster: &Cluster, out: &Output) -> Result<()> {
    match print_findings(cluster, out).await? {
        0 => Ok(writeln!(out, "No problems found.")?),
        1 => bail!("the doctor has 1 finding"),
        count => bail!("the doctor has {count} findings"),
    }
}

/// Returns how many findings there are.
async fn print_findings(cluster: &Cluster, out: &Output) -> Result<usize> {
    // The findings name every server that is away, so this look's warnings would only repeat them.
    let look = cluster.look_again();
    let examination = look
        .examine()
        .await
        .inspect_err(|_| warn_of_absences(&look))?;
    let sentences: Vec<String> = examination
        .findings
        .iter()
        .map(ToString::to_string)
        .collect();
    for sentence in &sentences {
        writeln!(out, "{sentence}")?;
    }
    out.json(&sentences)?;
    for note in &examination.notes {
        eprintln!("note: {note}");
    }
    Ok(sentences.len())
}

pub(super) async fn monitor(cluster: &Cluster, out: &Output) -> Result<()> {
    tokio::select! {
        result = report_periodically(cluster, out) => result,
        result = follow_moved_offsets(cluster, out) => result,
    }
}

/// A report that fails does not end the monitoring, since the cluster may recover.
async fn report_periodically(cluster: &Cluster, out: &Output) -> Result<()> {
    loop {
        writeln!(out, "{}", readable_time(UnixMillis::now().get()))?;
        // The doctor runs even if the progress cannot be had, since it may say why.
        let progress = offsets::progress_by_group(&cluster.look_again(), out).await;
        let findings = print_findings(cluster, out).await;
        if let Err(error) = progress.and(findings) {
            eprintln!("error: {error:#}");
        }
        tokio::time::sleep(MONITOR_INTERVAL).await;
    }
}

/// A broker writes a message to this topic whenever it moves an offset that was out of range.
async fn follow_moved_offsets(cluster: &Cluster, out: &Output) -> Result<()> {
    let selection = Selection {
        topic: OFFSET_MOVED_TOPIC.into(),
        tags: "*".into(),
        begin: Some(Time::now().to_system_time()),
        end: None,
        follow: true,
    };
    let charset = encoding_rs::UTF_8;
    messages::print(cluster, out, &selection, charset, LineFormat::Brief).await
}
