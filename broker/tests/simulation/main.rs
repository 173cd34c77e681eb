//! Whole brokers, name servers and controllers on a simulated network, clock and disk, judged by
//! what their applications see. A seed decides everything, so a failed history can be replayed:
//!
//! ```sh
//! SEEDS=17..18 VERBOSE=1 cargo test -p retrorocket-broker --test simulation every_history -- --nocapture
//! ```
//!
//! Each history runs in a process of its own, since libraries keep counters for a whole process.

mod applications;
mod disk;
mod entropy;
mod faults;
mod host;
mod judge;
mod ledger;
mod link;
mod network;
mod operator;
mod servers;
mod world;

use std::env;
use std::ops::Range;
use std::process::{Command, Output};
use std::sync::Mutex;

const QUICK_SEEDS: Range<u64> = 0..12;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else {
        return QUICK_SEEDS;
    };
    let (first, end) = text.split_once("..").expect("SEEDS is written FIRST..END");
    first.parse().unwrap()..end.parse().unwrap()
}

fn run_in_process(seed: u64) -> Output {
    Command::new(env::current_exe().unwrap())
        .args(["one_history", "--exact", "--ignored", "--nocapture"])
        .env("SEED", seed.to_string())
        .env("RUST_BACKTRACE", "0")
        .output()
        .unwrap()
}

#[test]
#[ignore = "the other tests run this, once for each seed"]
fn one_history() {
    let seed = env::var("SEED").unwrap().parse().unwrap();
    // A thread of its own has drawn no random number yet.
    let history = std::thread::spawn(move || {
        entropy::seed_this_thread(seed);
        faults::run_history(seed)
    });
    println!("summary: {}", history.join().unwrap());
}

#[test]
fn every_history_keeps_the_promises() {
    let seeds = Mutex::new(seeds());
    let failed = Mutex::new(Vec::new());
    let next_seed = || seeds.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let output = run_in_process(seed);
                    let errors = String::from_utf8_lossy(&output.stderr);
                    if env::var("VERBOSE").is_ok() {
                        print!("{}", String::from_utf8_lossy(&output.stdout));
                    }
                    if !output.status.success() {
                        let cause: Vec<&str> = errors.trim().lines().take(2).collect();
                        println!("seed {seed}: {}", cause.join(" "));
                        failed.lock().unwrap().push(seed);
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [0; 0], "these seeds failed");
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    let summary = || {
        let output = String::from_utf8(run_in_process(1).stdout).unwrap();
        let (_, summary) = output
            .split_once("summary: ")
            .expect("the history has ended");
        summary.lines().next().unwrap().to_owned()
    };
    assert_eq!(summary(), summary());
}
