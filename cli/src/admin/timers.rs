//! The subcommand that lists timed messages.

use anyhow::Result;

use super::arguments::ListTimers;
use crate::cluster::Cluster;
use crate::output::Output;
use crate::time::readable_time;

pub(super) async fn list(cluster: &Cluster, out: &Output, args: ListTimers) -> Result<()> {
    let timers = cluster.timers_at(&args.target.into_target()).await?;
    writeln!(
        out,
        "{:<32}  {:<23}  {:<24}  #Keys",
        "#Message ID", "#Due", "#Topic"
    )?;
    for timer in timers.soonest.iter().take(args.count) {
        let due = readable_time(timer.due_time);
        writeln!(
            out,
            "{}  {due}  {:<24}  {}",
            timer.message_id, timer.topic, timer.keys
        )?;
    }
    match timers.last_due_time.map(readable_time) {
        Some(last) => writeln!(
            out,
            "{} timed messages wait. The last is due at {last}.",
            timers.total
        )?,
        None => writeln!(out, "No timed message waits.")?,
    }
    out.json(&timers)
}
