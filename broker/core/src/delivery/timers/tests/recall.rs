use super::*;

#[test]
fn a_recall_names_why_it_fails() {
    let core = TestCore::master("recallMessageEnable=true");
    let handle = send_in(&core, "late", HOUR);
    let elsewhere = RecallHandle {
        broker_name: "other".into(),
        ..handle.clone()
    };
    assert!(matches!(
        recall(&core, &elsewhere),
        Err(RecallError::OtherBroker(_))
    ));
    core.time.advance(HOUR + TICK);
    assert!(matches!(recall(&core, &handle), Err(RecallError::TooLate)));
    assert_eq!(delivered_after(&core, Duration::ZERO), ["late"]);
}

#[test]
fn a_delivered_message_is_not_recalled_after_the_clock_was_set_back() {
    let core = TestCore::master("recallMessageEnable=true");
    let recalled = send_in(&core, "recalled", HOUR);
    let delivered = send_in(&core, "delivered", HOUR);
    recall(&core, &recalled).unwrap();
    delivered_after(&core, HOUR + TICK);
    core.time.set_wall_time(delivered.due - HOUR);
    recall(&core, &recalled).unwrap();
    assert!(matches!(
        recall(&core, &delivered),
        Err(RecallError::TooLate)
    ));
}

#[test]
fn a_recall_does_not_read_every_message_of_a_common_key() {
    let core = TestCore::master("recallMessageEnable=true");
    for _ in 0..1100 {
        send_with(&core, "body", "KEYS=common TIMER_DELAY_SEC=60").unwrap();
    }
    let refusal = recall(&core, &send_in(&core, "common", HOUR)).unwrap_err();
    assert!(refusal.to_string().contains("share the key common"));
}

#[test]
fn a_handle_for_one_topic_recalls_nothing_of_another() {
    let core = TestCore::master("recallMessageEnable=true");
    fill_a_file(&core);
    let forged = RecallHandle {
        topic: "Filler".into(),
        ..send_in(&core, "kept", HOUR)
    };
    assert!(matches!(recall(&core, &forged), Err(RecallError::NotFound)));
    assert_eq!(delivered_after(&core, 2 * HOUR), ["kept"]);
}
