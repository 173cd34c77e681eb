use super::*;
use crate::table::Promotion;
use crate::testing::{GROUP, TOPIC, TestCore, message};

#[test]
fn a_send_that_is_too_long_creates_no_topic() {
    let core = TestCore::master("maxMessageSize=200");
    let refusal = core.send_message(NewMessage {
        topic: "New",
        ..message(&[0; 201])
    });
    assert!(matches!(
        refusal,
        Err(SendError::Illegal(IllegalMessage::TooLong { .. }))
    ));
    assert!(core.state.topics.get("New").is_none());
}

#[test]
fn a_consumer_that_retries_a_transactions_message_does_not_become_its_producer() {
    let core = TestCore::follower("");
    core.elect(Promotion::Election);
    let retry = NewMessage {
        topic: &names::retry_topic(GROUP),
        sys_flag: RecordFlags::empty().with_transaction_state(TransactionState::Prepared),
        properties: b"PGROUP\x01producers\x02",
        ..message(b"again")
    };
    assert_eq!(core.send_message(retry).unwrap().transaction_id, None);
}

#[test]
fn a_producer_cannot_commit_its_message_by_a_flag() {
    let core = TestCore::master("");
    let sys_flag = RecordFlags::empty().with_transaction_state(TransactionState::Committed);
    let receipt = core
        .send_message(NewMessage {
            sys_flag,
            ..message(b"body")
        })
        .unwrap();
    let mut buffer = Vec::new();
    let record = core
        .store
        .record_at(receipt.log_offset, &mut buffer)
        .unwrap()
        .unwrap();
    assert_eq!(record.sys_flag(), RecordFlags::empty());
}

#[test]
fn a_retry_at_its_limit_becomes_a_dead_letter() {
    let core = TestCore::master("");
    let retry_topic = names::retry_topic(GROUP);
    let retry = NewMessage {
        topic: &retry_topic,
        retry_limit: Some(2),
        ..message(b"last")
    };
    core.send_message(NewMessage {
        reconsume_times: 1,
        body: b"again",
        ..retry
    })
    .unwrap();
    core.send_message(NewMessage {
        reconsume_times: 2,
        ..retry
    })
    .unwrap();
    assert_eq!(core.bodies(&retry_topic), ["again"]);
    assert_eq!(core.bodies(&names::dead_letter_topic(GROUP)), ["last"]);
}

#[test]
fn a_batch_with_a_short_item_stores_none_of_its_items() {
    let core = TestCore::master("");
    let item = b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x02hi\0\0";
    let two_items = item.repeat(2);
    let batch = NewMessage {
        is_batch: true,
        ..message(&two_items)
    };
    let refusal = core.send_message(NewMessage {
        body: &two_items[..item.len() + 5],
        ..batch
    });
    assert!(matches!(
        refusal,
        Err(SendError::Illegal(IllegalMessage::ShortBatchItem))
    ));
    core.send_message(batch).unwrap();
    assert_eq!(core.bodies(TOPIC), ["hi", "hi"]);
}
