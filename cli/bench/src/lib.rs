//! `retrorocket bench`: a light load generator, on one thread, that sends the Java client's frames.
//!
//! This crate is internal: its API may change in any release.
#![doc(hidden)]

mod closed_loop;
mod connection;
mod floor;
mod latency;
mod messages;
mod options;
mod outcome;
mod pull;
mod queues;
mod routes;
mod send;
mod sockets;
mod stream;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::FutureExt;
use indicatif::{ProgressBar, ProgressStyle};
use retrorocket_remoting::net::Network;
use tokio::runtime::Builder;

pub use crate::options::Options;
use crate::options::Workload;

pub fn run(options: Options, network: Network) -> Result<()> {
    let options = &Options { network, ..options };
    let load = match options.workload {
        Workload::Send => send::run(options).boxed_local(),
        Workload::Pull => pull::run(options).boxed_local(),
        Workload::Latency => latency::run(options).boxed_local(),
        Workload::Routes => routes::run(options).boxed_local(),
        Workload::Floor => return floor::serve(&options.address),
    };
    let style = ProgressStyle::with_template("{spinner} {elapsed} of {len}s")?;
    let bar = ProgressBar::new(options.seconds).with_style(style);
    bar.enable_steady_tick(Duration::from_millis(500));
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(load);
    bar.finish_and_clear();
    let outcome = outcome?;

    if options.json {
        println!("{}", serde_json::to_string(&outcome)?);
    } else {
        print!("{outcome}");
    }
    ensure!(
        outcome.errors == 0,
        "{} errors, the first: {}",
        outcome.errors,
        outcome.first_error.unwrap_or_default()
    );
    Ok(())
}
