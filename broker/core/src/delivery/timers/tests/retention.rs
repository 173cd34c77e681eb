use std::os::unix::fs::FileExt;

use retrorocket_store::Tuning;
use retrorocket_store::backup::back_up;

use super::*;

const FIRST_BODY_START: u64 = 88;

fn refuse_sends(core: &TestCore) {
    core.store.tune(Tuning {
        refuse_ratio: -1.0,
        ..Tuning::default()
    });
    core.store.check_space().unwrap();
}

fn force_retention(core: &TestCore) -> io::Result<()> {
    let is_refusing = core.store.log().refusal().is_some();
    core.store.tune(Tuning {
        force_ratio: Some(-1.0),
        refuse_ratio: if is_refusing { -1.0 } else { 1.0 },
        ..Tuning::default()
    });
    core.store.checkpoint().unwrap();
    core.store.delete_expired()
}

#[test]
fn a_file_is_kept_until_the_other_replicas_have_its_timers_copies() {
    let core = TestCore::follower("");
    let elected = core.elect(Promotion::Election);
    send_in(&core, "body", HOUR);
    fill_a_file(&core);
    elected.acknowledge_all();
    force_retention(&core).unwrap();
    assert_eq!(core.store.log().start(), LogOffset::ZERO);
    elected.acknowledge_all();
    force_retention(&core).unwrap();
    assert!(core.store.log().start() > LogOffset::ZERO);
}

#[test]
fn a_follower_keeps_a_file_with_timers_and_asks_its_master() {
    let core = TestCore::follower("");
    let elected = core.elect(Promotion::Election);
    send_in(&core, "body", HOUR);
    fill_a_file(&core);
    elected.acknowledge_all();
    core.terms.follow(Follower::Replica { id: None });

    force_retention(&core).unwrap();
    let file_end = core.timers.file_to_ask_about().unwrap();
    core.timers.note_answer(file_end, MasterAnswer::Forwarded);
    force_retention(&core).unwrap();
    assert_eq!(core.store.log().start(), LogOffset::ZERO);
    assert_eq!(core.timers.file_to_ask_about(), None);
    core.timers.forget_answer();
    assert_eq!(core.timers.file_to_ask_about(), Some(file_end));
    core.timers
        .note_answer(file_end, MasterAnswer::KnowsNoTimers);
    force_retention(&core).unwrap();
    assert_eq!(core.store.log().start(), file_end);
}

#[test]
fn a_follower_may_not_delete_before_the_other_replicas_have_the_copies() {
    let core = TestCore::follower("");
    let elected = core.elect(Promotion::Election);
    send_in(&core, "body", HOUR);
    elected.acknowledge_all();
    let file_end = core.store.log().end();
    assert!(!core.timers.clear_before(&core.term(), file_end).unwrap());
    elected.acknowledge_all();
    assert!(core.timers.clear_before(&core.term(), file_end).unwrap());
}

/// Damages the body of the log's first record, or mends it again.
fn flip_first_body(core: &TestCore) {
    let path = core.store.config().log_folder.join(format!("{:020}", 0));
    let file = fs::File::options()
        .read(true)
        .write(true)
        .open(path)
        .unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, FIRST_BODY_START).unwrap();
    file.write_all_at(&[!byte[0]], FIRST_BODY_START).unwrap();
}

#[test]
fn a_timer_that_cannot_be_read_is_overdue_and_keeps_its_file_until_it_can() {
    let core = TestCore::master("");
    send_in(&core, "body", HOUR);
    fill_a_file(&core);
    flip_first_body(&core);
    delivered_after(&core, 2 * HOUR);
    delivered_after(&core, HOUR);
    assert_eq!(core.timers.longest_overdue(), 2 * HOUR);
    force_retention(&core).unwrap_err();
    assert!(core.timers.finding().unwrap().contains("is damaged"));

    flip_first_body(&core);
    force_retention(&core).unwrap();
    assert_eq!(delivered_after(&core, HOUR), ["body"]);
    assert_eq!(core.timers.longest_overdue(), Duration::ZERO);
}

#[test]
fn a_timer_that_cannot_be_read_is_given_up_once_sends_are_refused() {
    let core = TestCore::master("");
    send_in(&core, "body", HOUR);
    fill_a_file(&core);
    flip_first_body(&core);
    refuse_sends(&core);
    force_retention(&core).unwrap();
    assert!(core.store.log().start() > LogOffset::ZERO);
}

#[test]
fn a_backup_that_retention_overtakes_has_the_timers() {
    let core = TestCore::master("");
    fill_a_file(&core);
    send_in(&core, "body", HOUR);
    fill_a_file(&core);
    core.store.checkpoint().unwrap();
    let backups = tempfile::tempdir().unwrap();
    let mut retention = Some(|| force_retention(&core).unwrap());
    let mut overtake = |_, _, _| retention.take().map_or((), |run| run());
    let taken = back_up(core.store.config(), "a", backups.path(), &mut overtake).unwrap();
    let log = core.store.log();
    assert!(log.start() > LogOffset::ZERO);
    assert_eq!(taken.manifest.log, log.start()..log.end());
}

#[test]
fn timers_are_written_forward_on_a_volume_that_takes_no_sends() {
    let core = TestCore::master("");
    send_in(&core, "body", HOUR);
    fill_a_file(&core);
    refuse_sends(&core);
    force_retention(&core).unwrap();
    assert!(core.store.log().refusal().is_some());
    assert!(core.store.log().start() > LogOffset::ZERO);
    assert_eq!(core.timers.waiting_count(), 1);
}

#[test]
fn a_log_that_is_all_timers_is_not_copied_without_end() {
    let core = TestCore::master("");
    for number in 0..20 {
        send_in(&core, &format!("{number:<10000}"), HOUR);
    }
    let first_end = core.store.log().end();
    assert!((0..3).any(|_| force_retention(&core).is_err()));
    assert!(core.store.log().end().get() < 3 * first_end.get());
    assert!(
        core.timers
            .finding()
            .unwrap()
            .contains("frees little space")
    );
    assert_eq!(delivered_after(&core, 2 * HOUR).len(), 20);
    force_retention(&core).unwrap();
    assert_eq!(core.timers.finding(), None);
}
