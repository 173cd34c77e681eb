//! Power losses at any moment of a history with timers. Moments are steps of a recording.

#[path = "../../../../../store/tests/store/simulated_disk.rs"]
mod simulated_disk;

use std::collections::BTreeSet;
use std::time::Duration;

use retrorocket_service::clock::FakeClock;
use retrorocket_service::disk::Disk;

use self::simulated_disk::Recording;
use super::{HOUR, delivered_after, recall, send_in};
use crate::testing::{Folder, TestCore};

const SETTINGS: &str = "recallMessageEnable=true";
const LOSSES: u64 = 60;

/// What a client was promised, and from which step on.
#[derive(Default)]
struct Promises {
    stored: Vec<(usize, String)>,
    recalled: Vec<(usize, String)>,
}

/// Stores timers, recalls some, has retention write them forward twice, and delivers them by turns.
fn work(core: &TestCore, recording: &Recording) -> Promises {
    let mut promises = Promises::default();
    for round in 0..2 {
        for number in 0..12 {
            let body = format!("{round}-{number}");
            let handle = send_in(core, &body, HOUR + Duration::from_mins(number));
            let is_recalled = number % 4 == 0;
            if is_recalled {
                recall(core, &handle).unwrap();
            }
            core.store.sync().unwrap();
            let list = if is_recalled {
                &mut promises.recalled
            } else {
                &mut promises.stored
            };
            list.push((recording.step(), body));
        }
        core.timers.save().unwrap();
        core.expire_all_sent();
    }
    core.time.advance(HOUR);
    for minute in 0..12 {
        delivered_after(core, Duration::from_mins(1));
        if minute % 4 == 0 {
            core.timers.save().unwrap();
        }
    }
    promises
}

#[test]
fn no_synced_timer_is_lost_and_no_synced_recall_is_undone() {
    let folder = Folder::new();
    let recording = Recording::start(&folder.store_config().root);
    let core = TestCore::on_disk(SETTINGS, folder, recording.disk(), FakeClock::default());
    let promises = work(&core, &recording);

    for seed in 0..LOSSES {
        let step = fastrand::Rng::with_seed(seed).usize(..=recording.step());
        let folder = Folder::new();
        recording.lay_out(step, seed, &folder.store_config().root);
        let survivor = TestCore::on_disk(SETTINGS, folder, Disk::default(), core.time.clone());
        let delivered = BTreeSet::from_iter(delivered_after(&survivor, Duration::ZERO));
        for (_, body) in promises.stored.iter().filter(|(since, _)| *since <= step) {
            assert!(delivered.contains(body), "seed {seed} has lost {body}");
        }
        for (_, body) in promises.recalled.iter().filter(|(since, _)| *since <= step) {
            assert!(
                !delivered.contains(body),
                "seed {seed} has delivered {body}"
            );
        }
    }
}
