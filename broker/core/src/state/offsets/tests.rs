use super::*;
use crate::admin::OffsetsOnDelete;
use crate::testing::{GROUP, QUEUE, TOPIC, TestCore, replicate};

fn commit(offsets: &Offsets, offset: u64) {
    offsets
        .set(TOPIC, GROUP, QUEUE, Some(QueueOffset::new(offset)))
        .unwrap();
}

fn commit_on_follower(offsets: &Offsets, offset: u64) {
    offsets
        .set_unreported(TOPIC, GROUP, QUEUE, Some(QueueOffset::new(offset)))
        .unwrap();
}

fn committed(offsets: &Offsets) -> Option<u64> {
    offsets.get(TOPIC, GROUP, QUEUE).map(QueueOffset::get)
}

#[test]
fn a_removal_reaches_the_follower() {
    let master = TestCore::master("");
    let follower = TestCore::follower("");
    commit(&master.state.offsets, 5);
    replicate(&*master.state.offsets, &*follower.state.offsets);
    assert_eq!(committed(&follower.state.offsets), Some(5));

    master.state.offsets.forget_group(GROUP);
    replicate(&*master.state.offsets, &*follower.state.offsets);
    assert_eq!(committed(&follower.state.offsets), None);
}

fn committed_on_disk(core: &TestCore) -> Option<i64> {
    let table = Offsets::read_file(core.store.config()).unwrap();
    let queues = table.offset_table.get(&format!("{TOPIC}@{GROUP}"))?;
    queues.get(&0).copied()
}

#[test]
fn a_removal_is_on_disk_at_once_on_master_and_follower() {
    let master = TestCore::master("");
    let follower = TestCore::follower("");
    commit(&master.state.offsets, 5);
    replicate(&*master.state.offsets, &*follower.state.offsets);
    for core in [&master, &follower] {
        core.state.offsets.save().unwrap();
        assert_eq!(committed_on_disk(core), Some(5));
    }
    master
        .admin
        .groups
        .delete(GROUP, OffsetsOnDelete::Delete)
        .unwrap();
    replicate(&*master.state.offsets, &*follower.state.offsets);
    assert_eq!(committed_on_disk(&master), None);
    assert_eq!(committed_on_disk(&follower), None);
}

#[test]
fn a_large_table_saves_only_its_changes_until_the_stop_and_yields_to_javas_file() {
    let core = TestCore::master("");
    let offsets = &core.state.offsets;
    for number in 0..20_000 {
        offsets
            .set(
                TOPIC,
                &format!("idle{number}"),
                QUEUE,
                Some(QueueOffset::ZERO),
            )
            .unwrap();
    }
    offsets.save().unwrap();
    let javas_path = core.store.config().java_path("consumerOffset.json");
    let javas_file = std::fs::read(&javas_path).unwrap();

    commit(offsets, 7);
    offsets.save().unwrap();
    assert_eq!(std::fs::read(&javas_path).unwrap(), javas_file);
    assert_eq!(committed_on_disk(&core), Some(7));

    std::fs::write(&javas_path, r#"{"offsetTable":{}}"#).unwrap();
    assert_eq!(committed_on_disk(&core), None);

    offsets.close().unwrap();
    assert!(!files::has_journal(core.store.config()));
    assert_eq!(committed_on_disk(&core), Some(7));
}

#[test]
fn a_further_commit_on_a_follower_outlives_a_restart_and_is_reported_once() {
    let master = TestCore::master("");
    commit(&master.state.offsets, 5);
    let follower = TestCore::follower("");
    commit_on_follower(&follower.state.offsets, 8);
    let follower = follower.restart();
    replicate(&*master.state.offsets, &*follower.state.offsets);
    assert_eq!(committed(&follower.state.offsets), Some(8));

    let [report] = &follower.state.offsets.commits_to_report()[..] else {
        panic!("one commit is ahead")
    };
    assert_eq!(report.offset.get(), 8);
    follower.state.offsets.mark_reported(report);
    assert_eq!(follower.state.offsets.commits_to_report(), []);
    assert_eq!(committed(&follower.state.offsets), Some(8));
}

#[test]
fn a_commit_that_is_behind_the_masters_gives_way() {
    let master = TestCore::master("");
    let follower = TestCore::follower("");
    commit(&master.state.offsets, 5);
    replicate(&*master.state.offsets, &*follower.state.offsets);
    commit_on_follower(&follower.state.offsets, 3);
    assert_eq!(follower.state.offsets.commits_to_report(), []);
    assert_eq!(committed(&follower.state.offsets), Some(5));
}

#[test]
fn a_master_starts_with_no_offset_past_its_queues_end() {
    let master = TestCore::master("");
    master.send("only").unwrap();
    commit(&master.state.offsets, 9);
    assert_eq!(committed(&master.restart().state.offsets), Some(1));
}

fn commit_by_pulls(offsets: &Offsets, commits: &[u64]) {
    for &offset in commits {
        offsets
            .set_from_pull(TOPIC, GROUP, QUEUE, QueueOffset::new(offset))
            .unwrap();
    }
}

#[test]
fn the_last_commit_of_a_pull_is_read_and_replicated() {
    let master = TestCore::master("");
    let follower = TestCore::follower("");
    commit_by_pulls(&master.state.offsets, &[1, 2, 3]);
    replicate(&*master.state.offsets, &*follower.state.offsets);
    assert_eq!(committed(&follower.state.offsets), Some(3));
    commit_by_pulls(&master.state.offsets, &[4, 5]);
    assert_eq!(committed(&master.state.offsets), Some(5));
}

#[test]
fn the_commit_of_a_pull_undoes_no_later_reset_or_deletion() {
    let core = TestCore::master("");
    let offsets = &core.state.offsets;
    commit_by_pulls(offsets, &[8, 9]);
    commit(offsets, 2);
    assert_eq!(committed(offsets), Some(2));
    commit_by_pulls(offsets, &[3, 4]);
    offsets.forget_group(GROUP);
    assert_eq!(committed(offsets), None);
}
