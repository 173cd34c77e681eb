//! Subcommands that add a broker, drain one, and promote a slave.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::arguments::{BrokerName, DrainBroker, PromoteSlave};
use super::wait::{reason_of, until_none};
use crate::cluster::Cluster;
use crate::cluster::drain::Leftover;
use crate::output::Output;
use crate::progress::Progress;

const KEYS_MOVE: &str = "producers that pick a queue by a key will pick other queues within 30 s, so \
                         a key's new messages may be consumed before its old ones";
const ROUTE_TIMEOUT_SECONDS: u32 = 30;

pub(super) async fn add(cluster: &Cluster, out: &Output, args: BrokerName) -> Result<()> {
    let name = &args.broker_name;
    let mut progress = Progress::start();
    let on_progress = move |done, total| progress.report("adding topics", done, total);
    let addition = cluster.add_broker(name, on_progress).await?;
    if addition.topics > 0 {
        eprintln!("warning: {KEYS_MOVE}");
    }
    for note in &addition.notes {
        eprintln!("note: {note}");
    }
    writeln!(
        out,
        "{name} has got {} topics, {} groups and {} quotas.",
        addition.topics, addition.groups, addition.quotas
    )?;
    for conflict in &addition.conflicts {
        writeln!(out, "Left as it is: {conflict}")?;
    }
    out.json(&addition)?;
    ensure!(
        addition.conflicts.is_empty(),
        "{name} still differs from its cluster"
    );
    Ok(())
}

/// What the looks at a broker that is being drained have shown.
struct Drain<'a> {
    args: &'a DrainBroker,
    leftovers: Vec<Leftover>,
    log_end: Option<u64>,
    /// Since when the log has ended there.
    quiet_since: Instant,
    is_java: bool,
}

impl Drain<'_> {
    async fn reasons_to_wait(&mut self, look: &Cluster) -> Result<Vec<String>> {
        let name = &self.args.broker.broker_name;
        let state = match look.drain_state(name, &self.args.ignore).await {
            Ok(Some(state)) => state,
            Ok(None) => bail!("{name} has been made writable again, so it is not being drained"),
            Err(error) => return Ok(reason_of(&error)),
        };
        if self.log_end.replace(state.log_end) != Some(state.log_end) {
            self.quiet_since = Instant::now();
        }
        self.leftovers = state.leftovers;
        self.is_java = state.is_java;

        let mut reasons: Vec<String> = self.leftovers.iter().map(ToString::to_string).collect();
        reasons.extend(look.failures());
        let quiet = self.args.quiet;
        if self.quiet_since.elapsed() < Duration::from_secs(quiet.into()) {
            reasons.push(format!("{quiet} s in which nothing is stored"));
        }
        if reasons.is_empty() && !look.seal(name, state.log_end).await? {
            reasons.push("a message that has just come".into());
        }
        Ok(reasons)
    }
}

pub(super) async fn drain(cluster: &Cluster, out: &Output, args: DrainBroker) -> Result<()> {
    let name = &args.broker.broker_name;
    if args.undo {
        cluster.steer_back(name).await?;
        eprintln!("warning: {KEYS_MOVE}");
        writeln!(out, "{name} takes sends again.")?;
        return out.json(&json!({"broker": name, "draining": false}));
    }
    if !args.force {
        cluster.check_drain(name).await?;
    }
    for unknown in cluster.unknown_names(name, &args.ignore).await? {
        eprintln!("warning: --ignore {unknown} names no group or topic of {name}");
    }
    let warning = cluster.steer_away(name).await?;
    for warning in warning.as_deref().into_iter().chain([KEYS_MOVE]) {
        eprintln!("warning: {warning}");
    }

    let mut drain = Drain {
        args: &args,
        leftovers: Vec::new(),
        log_end: None,
        quiet_since: Instant::now(),
        is_java: false,
    };
    let left = until_none(cluster, args.timeout, async |look| {
        drain.reasons_to_wait(look).await
    })
    .await?;
    for reason in &left {
        writeln!(out, "Left: {reason}")?;
    }
    out.json(&json!({
        "broker": name,
        "draining": true,
        "safeToRemove": left.is_empty(),
        "left": drain.leftovers,
        "waitingFor": left,
    }))?;
    ensure!(
        left.is_empty(),
        "{name} is not yet safe to remove. It goes on draining; repeat this, or use --undo"
    );
    if drain.is_java {
        eprintln!("note: a Java broker cannot tell of open transactions, nor refuse a late send");
    }
    writeln!(out, "{name} is safe to remove.")?;
    Ok(())
}

pub(super) async fn promote(cluster: &Cluster, out: &Output, args: PromoteSlave) -> Result<()> {
    let name = &args.broker.broker_name;
    // The old master is away by design, so the warnings about this look are not wanted.
    let look = cluster.look_again();
    let promoted = look
        .promote_slave(name, args.address.as_deref(), args.force)
        .await?;
    for warning in &promoted.warnings {
        eprintln!("warning: {warning}");
    }
    let address = &promoted.address;
    let unrouted = until_none(cluster, Some(ROUTE_TIMEOUT_SECONDS), async |look| {
        Ok(match look.broker_with_master(name).await {
            Ok((_, master)) if master.address == *address => Vec::new(),
            _ => vec!["the new route".into()],
        })
    });
    ensure!(
        unrouted.await?.is_empty(),
        "{address} has been promoted, but no name server lists it as the master; see its log"
    );
    writeln!(
        out,
        "{address} is the master of {name}. Its log ended at {}.",
        promoted.log_end
    )?;
    eprintln!(
        "note: what the old master had beyond that is lost. It may return only as a slave, with an \
         empty store"
    );
    out.json(&json!({"broker": name, "master": address, "logEnd": promoted.log_end}))
}
