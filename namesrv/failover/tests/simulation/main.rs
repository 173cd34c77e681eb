//! Seeded histories of faults, judged by a checker that sees only what clients are told.
//!
//! `RETROROCKET_SEEDS` sets how many. A failure names its seed, which replays it.

mod checker;
mod replica;
mod world;

use world::{Sabotage, World};

fn run(seed: u64, sabotage: Sabotage) -> Result<checker::Tally, String> {
    World::new(seed, sabotage)
        .run()
        .map_err(|broken| format!("seed {seed}: {broken}"))
}

#[test]
fn the_promises_hold() {
    let seeds = std::env::var("RETROROCKET_SEEDS").map_or(2000, |count| count.parse().unwrap());
    let tallies: Vec<_> = (0..seeds)
        .map(|seed| run(seed, Sabotage::None).unwrap_or_else(|broken| panic!("{broken}")))
        .collect();
    let total =
        |count: fn(&checker::Tally) -> usize| tallies.iter().map(count).sum::<usize>() as u64;
    let totals = [
        total(|it| it.acknowledged),
        total(|it| it.elections),
        total(|it| it.lossy_elections),
        total(|it| it.grants),
    ];
    println!("acknowledged, elections, lossy elections, lock grants: {totals:?}");
    assert!(
        totals[0] > 20 * seeds && totals[1] > 2 * seeds && totals[2] > seeds / 100,
        "the histories are too tame: {totals:?}"
    );
}

#[test]
fn late_packets_and_stale_reports_do_no_harm() {
    for seed in [26, 1765, 2414, 2526] {
        run(seed, Sabotage::None).unwrap();
    }
}

#[test]
fn the_checker_notices_each_missing_rule() {
    for sabotage in [
        Sabotage::Fencing,
        Sabotage::WaitForLeaver,
        Sabotage::Cleanliness,
        Sabotage::Cut,
        Sabotage::LockBarrier,
    ] {
        let broken = (0..2000).find_map(|seed| run(seed, sabotage).err());
        println!(
            "{sabotage:?}: {:?}",
            broken.as_ref().and_then(|it| it.lines().next())
        );
        assert!(broken.is_some(), "nothing failed without {sabotage:?}");
    }
}
