//! Seeded histories of faults, judged by a checker that sees only what clients are told.
//!
//! Each history injects faults for a while, then repairs everything and lets the replicas recover.
//! `RETROROCKET_SEEDS` sets how many histories run. A failure names its seed, and [`run`] replays
//! the history from that seed.
//!
//! A seed stands for a history only while the order and the ranges of all random draws stay the
//! same. After a change to either, [`REGRESSION_SEEDS`] no longer replay what they were kept for.

mod checker;
mod clock;
mod controller;
mod disk;
mod faults;
mod ids;
mod master;
mod network;
mod packet;
mod random;
mod replica;
mod sabotage;
mod workload;
mod world;

use checker::Tally;
use faults::FaultInjector;
use sabotage::Sabotage;
use world::World;

const DEFAULT_SEED_COUNT: u64 = 2000;
/// The checker has to notice each sabotage within this many seeds.
const SABOTAGE_SEED_COUNT: u64 = 2000;
/// These histories have late packets or stale reports that once broke a promise.
const REGRESSION_SEEDS: [u64; 4] = [26, 1765, 2414, 2526];

// Histories that do less than this on average would keep the promises without testing them.
const MIN_ACKNOWLEDGED_PER_SEED: u64 = 20;
const MIN_ELECTIONS_PER_SEED: u64 = 2;
const MAX_SEEDS_PER_LOSSY_ELECTION: u64 = 100;

/// Runs one history. An error names the broken promise in its first line, and then the final state.
fn run(seed: u64, sabotage: Sabotage) -> Result<Tally, String> {
    let mut world = World::new(seed, sabotage);
    let mut faults = FaultInjector::default();
    while !world.clock.has_ended() && world.checker.violation().is_none() {
        world.clock.advance();
        faults.step(&mut world);
        world.step();
    }
    world.check_final_state();
    match world.checker.violation() {
        None => Ok(world.checker.tally()),
        Some(violation) => Err(format!("seed {seed}: {violation}\n{}", world.describe())),
    }
}

fn run_without_sabotage(seed: u64) -> Tally {
    run(seed, Sabotage::None).unwrap_or_else(|failure| panic!("{failure}"))
}

fn seed_count() -> u64 {
    match std::env::var("RETROROCKET_SEEDS") {
        Ok(count) => count.parse().expect("RETROROCKET_SEEDS is a number"),
        Err(_) => DEFAULT_SEED_COUNT,
    }
}

#[test]
fn the_promises_hold() {
    let seed_count = seed_count();
    let mut total = Tally::default();
    for seed in 0..seed_count {
        total += run_without_sabotage(seed);
    }
    println!("{total:?}");

    assert!(
        total.acknowledged > MIN_ACKNOWLEDGED_PER_SEED * seed_count,
        "the histories acknowledge too few messages: {total:?}"
    );
    assert!(
        total.elections > MIN_ELECTIONS_PER_SEED * seed_count,
        "the histories have too few elections: {total:?}"
    );
    assert!(
        total.lossy_elections > seed_count / MAX_SEEDS_PER_LOSSY_ELECTION,
        "the histories have too few lossy elections: {total:?}"
    );
}

#[test]
fn late_packets_and_stale_reports_do_no_harm() {
    for seed in REGRESSION_SEEDS {
        run_without_sabotage(seed);
    }
}

#[test]
fn the_checker_notices_each_missing_rule() {
    for sabotage in Sabotage::ALL {
        let first_failure = (0..SABOTAGE_SEED_COUNT).find_map(|seed| run(seed, sabotage).err());
        let Some(failure) = first_failure else {
            panic!("no history failed with {sabotage:?}");
        };
        let summary = failure.lines().next().unwrap_or_default();
        println!("{sabotage:?}: {summary}");
    }
}
