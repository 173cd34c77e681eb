mod power_loss;
mod recall;
mod retention;

use std::fs;

use retrorocket_message::config::TopicConfig;
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{self, TIMER_TOPIC};
use retrorocket_message::timer::RecallHandle;
use retrorocket_message::{LogOffset, QueueId};
use retrorocket_store::TIMERS_FILE;

use super::delivery::Next;
use super::*;
use crate::produce::{IllegalMessage, NewMessage, Receipt, SendError};
use crate::role::Follower;
use crate::table::Promotion;
use crate::testing::{GROUP, TOPIC, TestCore, message};

const HOUR: Duration = Duration::from_hours(1);
const TICK: Duration = Duration::from_millis(1);

fn send_with(core: &TestCore, body: &str, properties: &str) -> Result<Receipt, SendError> {
    let properties = properties.replace('=', "\x01").replace(' ', "\x02");
    core.send_message(NewMessage {
        properties: properties.as_bytes(),
        ..message(body.as_bytes())
    })
}

fn send_in(core: &TestCore, body: &str, delay: Duration) -> RecallHandle {
    let key = body.trim_end();
    let properties = format!("UNIQ_KEY={key} TIMER_DELAY_MS={}", delay.as_millis());
    let receipt = send_with(core, body, &properties).unwrap();
    receipt.recall_handle.unwrap().parse().unwrap()
}

/// Moves the clock, and returns all that has been delivered by then.
fn delivered_after(core: &TestCore, time: Duration) -> Vec<String> {
    core.time.advance(time);
    while !matches!(
        core.timers.deliver_round(&core.term()).unwrap(),
        Next::Wait { .. }
    ) {}
    core.bodies(TOPIC)
}

fn recall(core: &TestCore, handle: &RecallHandle) -> Result<(), RecallError> {
    core.timers
        .recall(&core.term(), &core.settings.get(), handle)
}

fn without_file(core: TestCore) -> TestCore {
    let path = core.store.config().side_path(TIMERS_FILE);
    core.restart_after(|| _ = fs::remove_file(path))
}

fn fill_a_file(core: &TestCore) {
    for _ in 0..3 {
        let filler = NewMessage {
            topic: "Filler",
            ..message(&[0; 30_000])
        };
        core.send_message(filler).unwrap();
    }
}

#[test]
fn each_property_gives_a_time_and_the_first_of_them_counts() {
    let core = TestCore::master("");
    let at = |seconds| core.timers.now() + Duration::from_secs(seconds);
    for (body, properties) in [
        ("4", format!("__STARTDELIVERTIME={}", at(4))),
        (
            "3",
            format!("TIMER_DELIVER_MS={} __STARTDELIVERTIME=1", at(3)),
        ),
        ("2", "TIMER_DELIVER_MS=1 TIMER_DELAY_MS=2000".into()),
        (
            "1",
            "TIMER_DELAY_SEC=1 TIMER_DELAY_MS=9000 TIMER_OUT_MS=1".into(),
        ),
        ("past", "TIMER_DELIVER_MS=1".into()),
    ] {
        send_with(&core, body, &properties).unwrap();
    }
    core.time.advance(TICK);
    let mut expected = vec!["past"];
    for body in ["1", "2", "3", "4"] {
        assert_eq!(
            delivered_after(&core, Duration::from_secs(1) - TICK),
            expected
        );
        expected.push(body);
        assert_eq!(delivered_after(&core, TICK), expected);
    }
}

#[test]
fn a_bad_time_stores_nothing() {
    let core = TestCore::master("timerMaxDelaySec=60");
    for (properties, expected) in [
        (
            "TIMER_DELAY_SEC=soon",
            "TIMER_DELAY_SEC is not a whole number",
        ),
        ("TIMER_DELAY_SEC=61", "timerMaxDelaySec"),
        ("TIMER_DELAY_SEC=9223372036854775807", "timerMaxDelaySec"),
    ] {
        let refusal = send_with(&core, "body", properties)
            .unwrap_err()
            .to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
    let batch = core.send_message(NewMessage {
        properties: b"TIMER_DELAY_SEC\x011",
        is_batch: true,
        ..message(b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02hi\0\0")
    });
    assert!(matches!(
        batch,
        Err(SendError::Illegal(IllegalMessage::NotForBatch))
    ));
    assert_eq!(core.store.log().end(), LogOffset::ZERO);
}

#[test]
fn a_delay_level_and_a_retry_do_not_wait_for_the_time() {
    let core = TestCore::master("");
    send_with(&core, "level", "DELAY=1 TIMER_DELAY_SEC=60").unwrap();
    let retry_topic = names::retry_topic(GROUP);
    let retry = NewMessage {
        topic: &retry_topic,
        properties: b"TIMER_DELAY_SEC\x0160",
        ..message(b"again")
    };
    core.send_message(retry).unwrap();
    assert_eq!(core.timers.waiting_count(), 0);
    assert_eq!(core.bodies(&retry_topic), ["again"]);
}

#[test]
fn random_timers_come_once_and_in_order_through_recalls_restarts_and_retention() {
    for seed in 0..6 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let flush = ["ASYNC_FLUSH", "SYNC_FLUSH"][seed as usize % 2];
        let mut core =
            TestCore::master(&format!("recallMessageEnable=true\nflushDiskType={flush}"));
        let mut waiting: Vec<RecallHandle> = Vec::new();
        for step in 0..400 {
            match rng.u8(..40) {
                0 => core = core.restart(),
                1 => core = without_file(core),
                2 => core.expire_all_sent(),
                3..6 if !waiting.is_empty() => {
                    recall(&core, &waiting.remove(rng.usize(..waiting.len()))).unwrap();
                }
                6..10 => {
                    core.store.sync().unwrap();
                    let before = core.bodies(TOPIC).len();
                    delivered_after(&core, Duration::from_secs(rng.u64(..100)) + TICK);
                    core.store.sync().unwrap();
                    let now = core.timers.now();
                    let due = Vec::from_iter(waiting.extract_if(.., |handle| handle.due < now));
                    let mut delivered = core.bodies(TOPIC).split_off(before);
                    let due_of = |body: &String| {
                        due.iter()
                            .find(|handle| handle.unique_key == *body)
                            .map(|handle| handle.due)
                    };
                    assert!(delivered.iter().map(due_of).is_sorted(), "seed {seed}");
                    delivered.sort();
                    let expected = Vec::from_iter(due.iter().map(|handle| &*handle.unique_key));
                    assert_eq!(delivered, expected, "seed {seed}");
                    assert_eq!(
                        core.timers.waiting_count(),
                        waiting.len() as u64,
                        "seed {seed}"
                    );
                }
                _ => {
                    let delay = Duration::from_secs(rng.u64(1..1000));
                    waiting.push(send_in(&core, &format!("{step:03}"), delay));
                }
            }
        }
    }
}

#[test]
fn timers_of_several_blocks_that_are_due_at_once_all_come() {
    let core =
        TestCore::master("mapedFileSizeCommitLog=10000000\nmapedFileSizeConsumeQueue=200000");
    for number in 0..4200 {
        send_with(
            &core,
            "body",
            &format!("TIMER_DELAY_SEC={}", 1 + number % 100 / 99 * 9),
        )
        .unwrap();
    }
    delivered_after(&core, Duration::from_secs(2));
    let core = without_file(core);
    delivered_after(&core, Duration::ZERO);
    assert_eq!(core.timers.waiting_count(), 42);
    assert_eq!(core.timers.list().unwrap().soonest.len(), 42);
    delivered_after(&core, Duration::from_secs(10));
    assert_eq!(
        core.store.queues().range(TOPIC, QueueId::ZERO).end.get(),
        4200
    );
}

#[test]
fn a_timer_does_not_outlive_the_deletion_of_its_topic_even_if_it_is_written_forward() {
    let core = TestCore::master("");
    send_in(&core, "of the first life", HOUR);
    core.admin.topics.delete(&core.role.get(), TOPIC).unwrap();
    send_in(&core, "next", HOUR);
    core.expire_all_sent();
    assert_eq!(delivered_after(&core, 2 * HOUR), ["next"]);
    assert!(
        core.admin
            .topics
            .delete(&core.role.get(), TIMER_TOPIC)
            .is_err()
    );
}

#[test]
fn a_timer_whose_queue_is_gone_comes_in_another() {
    let core = TestCore::master("");
    let timed = NewMessage {
        queue_id: Some(QueueId::new(3)),
        properties: b"TIMER_DELAY_SEC\x011",
        ..message(b"body")
    };
    core.send_message(timed).unwrap();
    core.state
        .topics
        .put(TopicConfig::new(TOPIC, 1, Permission::READ_WRITE))
        .unwrap();
    assert_eq!(delivered_after(&core, HOUR), ["body"]);
}

#[test]
fn a_delivery_that_is_cut_from_the_log_is_made_again() {
    let core = TestCore::follower("");
    core.elect(Promotion::Election);
    send_in(&core, "once", HOUR);
    let shared_end = core.store.log().end();
    delivered_after(&core, 2 * HOUR);
    core.timers.save().unwrap();
    core.terms.follow(Follower::Replica { id: None });
    core.store.truncate(shared_end).unwrap();

    let elected = core.elect(Promotion::Election);
    delivered_after(&core, Duration::ZERO);
    elected.acknowledge_all();
    assert_eq!(core.bodies(TOPIC), ["once"]);
}

#[test]
fn a_timer_that_was_taken_in_under_a_wrong_time_is_not_early() {
    let core = TestCore::master("");
    send_in(&core, "body", HOUR);
    delivered_after(&core, TICK);
    core.timers.state.lock().upcoming.add(Timer::MIN);
    assert!(delivered_after(&core, TICK).is_empty());
    assert_eq!(delivered_after(&core, HOUR), ["body"]);
}

#[test]
fn a_saved_state_that_did_not_fit_is_deleted() {
    let core = TestCore::follower("");
    core.elect(Promotion::Election);
    send_in(&core, "cut", HOUR);
    delivered_after(&core, TICK);
    core.timers.save().unwrap();
    let path = core.store.config().side_path(TIMERS_FILE);
    assert!(path.exists());
    core.terms.follow(Follower::Replica { id: None });
    core.store.truncate(LogOffset::ZERO).unwrap();
    core.timers.list().unwrap();
    assert!(!path.exists());
}
