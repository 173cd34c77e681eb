use std::task::Waker;

use super::*;
use crate::role::Follower;
use crate::table::Promotion;
use crate::testing::{Outcomes, TOPIC, TestCore, message};

const NO_WAIT: &[u8] = b"WAIT\x01false\x02";

fn stage(core: &TestCore, sends: &mut Sends<u32>, ticket: u32, message: NewMessage<'_>) {
    sends
        .stage(
            &core.term(),
            &core.settings.get(),
            &message,
            Effort::Short,
            Some(ticket),
        )
        .unwrap();
}

fn store_and_poll(core: &TestCore, sends: &mut Sends<u32>) -> Outcomes {
    let mut outcomes = Outcomes::default();
    sends.store_run(&core.settings.get(), &mut outcomes);
    sends.poll(&mut Context::from_waker(Waker::noop()), &mut outcomes);
    outcomes
}

#[test]
fn a_refused_send_leaves_the_rest_of_its_run_alone() {
    let core = TestCore::master("");
    let mut sends = core.sends();
    stage(&core, &mut sends, 1, message(b"first"));
    let misdirected = NewMessage {
        queue_id: Some(QueueId::new(99)),
        ..message(b"bad")
    };
    let refusal = sends.stage(
        &core.term(),
        &core.settings.get(),
        &misdirected,
        Effort::Short,
        Some(2),
    );
    assert!(matches!(refusal, Err(SendError::NoSuchQueue(_))));
    stage(&core, &mut sends, 3, message(b"second"));
    assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [1, 3]);
    assert_eq!(core.bodies(TOPIC), ["first", "second"]);
}

#[tokio::test]
async fn only_a_sender_who_says_so_skips_the_wait_for_the_disk() {
    let core = TestCore::master("flushDiskType=SYNC_FLUSH");
    let mut sends = core.sends();
    stage(&core, &mut sends, 1, message(b"patient"));
    stage(
        &core,
        &mut sends,
        2,
        NewMessage {
            properties: NO_WAIT,
            ..message(b"hasty")
        },
    );
    assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [2]);
    core.store.sync().unwrap();
    assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [1]);
}

#[tokio::test]
async fn under_failover_nobody_skips_the_wait_for_the_in_sync_set() {
    let core = TestCore::follower("");
    let elected = core.elect(Promotion::Election);
    let mut sends = core.sends();
    stage(
        &core,
        &mut sends,
        1,
        NewMessage {
            properties: NO_WAIT,
            ..message(b"hasty")
        },
    );
    assert!(store_and_poll(&core, &mut sends).stored.is_empty());
    elected.acknowledge_all();
    assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [1]);
}

#[test]
fn a_run_from_a_term_that_has_ended_is_not_stored_in_the_next() {
    let core = TestCore::follower("");
    core.elect(Promotion::Election);
    let mut sends = core.sends();
    stage(&core, &mut sends, 1, message(b"late"));
    core.terms.follow(Follower::Replica { id: None });
    core.elect(Promotion::Election);
    let outcomes = store_and_poll(&core, &mut sends);
    assert!(matches!(outcomes.not_stored[..], [AppendError::Deposed]));
    assert!(core.store.log().is_empty());
}

#[test]
fn a_short_body_that_inflates_far_is_not_inflated_on_an_async_worker() {
    let core = TestCore::master("");
    let body = retrorocket_message::compression::compress(&vec![0; 1 << 20]);
    let compressed = NewMessage {
        sys_flag: retrorocket_message::flags::RecordFlags::COMPRESSED,
        ..message(&body)
    };
    let stage = |effort| {
        core.sends().stage(
            &core.term(),
            &core.settings.get(),
            &compressed,
            effort,
            Some(1),
        )
    };
    assert!(matches!(
        stage(Effort::Short),
        Err(SendError::NeedsTurn(crate::produce::LongWork::Inflating))
    ));
    stage(Effort::Long).unwrap();
}

#[test]
fn a_run_waits_for_company_only_while_others_are_sending() {
    let core = TestCore::master("");
    let mut sends = core.sends();
    for ticket in 0..2 {
        stage(&core, &mut sends, ticket, message(b"alone"));
        assert!(!sends.offer_run());
        store_and_poll(&core, &mut sends);
    }
    core.send("another connection's").unwrap();
    stage(&core, &mut sends, 2, message(b"in company"));
    assert!(sends.offer_run());
    assert_eq!(store_and_poll(&core, &mut sends).confirmed(), [2]);

    core.send("another connection's").unwrap();
    core.time.advance(Duration::from_millis(1));
    stage(&core, &mut sends, 3, message(b"much later"));
    assert!(!sends.offer_run());
}

#[test]
fn an_offered_run_is_stored_even_if_its_connection_closes() {
    let core = TestCore::master("");
    let mut sends = core.sends();
    stage(&core, &mut sends, 1, message(b"first"));
    store_and_poll(&core, &mut sends);
    core.send("second").unwrap();
    stage(&core, &mut sends, 2, message(b"third"));
    assert!(sends.offer_run());
    drop(sends);
    assert_eq!(core.bodies(TOPIC), ["first", "second", "third"]);
}
