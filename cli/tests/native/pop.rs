//! Pop on real processes: its requests, and what outlives a kill and a failover.

use retrorocket_compat_tests::response::{
    NO_MESSAGE, NO_PERMISSION, POLLING_TIMEOUT, SYSTEM_ERROR,
};
use retrorocket_compat_tests::{
    Answer, Kind, Replicas, Site, Wire, assert_contains, merged, request, wait_for, wait_until,
};
use serde_json::{Value, json};

fn pop_fields(extra: Value) -> Value {
    let fields = json!({
        "consumerGroup": "g", "topic": "T", "queueId": -1, "maxMsgNums": 32,
        "invisibleTime": 3_600_000, "pollTime": 0, "bornTime": 0, "initMode": 1,
    });
    merged(fields, extra)
}

fn pop(wire: &mut Wire, extra: Value) -> Answer {
    wire.call(request::POP_MESSAGE, pop_fields(extra), b"")
}

fn receipt(popped: &Answer, index: usize) -> Value {
    let record = popped.records()[index];
    json!({
        "consumerGroup": "g", "topic": "T",
        "queueId": record.queue_id(), "offset": record.queue_offset(),
        "extraInfo": format!("0 {} 1 0 0 broker-a 0 0", popped.number("popTime")),
    })
}

fn acknowledge(wire: &mut Wire, popped: &Answer, index: usize) -> Answer {
    wire.call(request::ACK_MESSAGE, receipt(popped, index), b"")
}

fn hide_for(wire: &mut Wire, popped: &Answer, index: usize, millis: i64) -> Answer {
    let fields = merged(receipt(popped, index), json!({"invisibleTime": millis}));
    wire.call(request::CHANGE_MESSAGE_INVISIBLETIME, fields, b"")
}

#[test]
fn a_waiting_pop_gets_a_new_message_and_one_whose_time_is_up() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.create_topic("T", 4);
    pop(&mut wire, json!({})).assert_code(POLLING_TIMEOUT);
    let patient = json!({"pollTime": 60_000});

    // A pop ends with its connection, and takes no message with it.
    let mut gone = broker.wire();
    gone.start_call(request::POP_MESSAGE, pop_fields(patient.clone()), b"");
    gone.join("gone", "g", "T", "*").ok();
    drop(gone);
    wait_until("the disconnection", || {
        !wire
            .call(
                request::GET_CONSUMER_LIST_BY_GROUP,
                json!({"consumerGroup": "g"}),
                b"",
            )
            .is_ok()
    });

    let waiting = wire.start_call(request::POP_MESSAGE, pop_fields(patient.clone()), b"");
    wire.send("T", "", "body").ok();
    let first = wire.answer_to(waiting).ok();
    assert_eq!(wire.status("hiddenMessages"), Some(1));
    name_server.await_route("T", &["broker-a:0"]);
    name_server.await_route("%RETRY%g", &["broker-a:0"]);
    assert_contains(
        &site.admin(&name_server.address, "consumerProgress -g g"),
        "Diff Total: 1",
    );

    hide_for(&mut wire, &first, 0, 50).ok();
    let again = pop(&mut wire, patient).ok();
    assert_eq!(again.records()[0].reconsume_times(), 1);
    acknowledge(&mut wire, &first, 0).assert_refused(NO_MESSAGE, "handed out again");
    acknowledge(&mut wire, &again, 0).ok();
    assert_eq!(wire.committed("g", "T"), 1);
}

#[test]
fn bad_pops_are_refused_with_their_cause() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    for (extra, cause) in [
        (json!({"queueId": 1}), "only 1 queues"),
        (json!({"invisibleTime": i64::MAX}), "12 hours"),
        (
            json!({"expType": "SQL92", "exp": "a = 1"}),
            "enablePropertyFilter",
        ),
        (json!({"topic": "Unknown"}), "not exist"),
    ] {
        let answer = pop(&mut wire, extra);
        assert!(!answer.is_ok());
        assert_contains(&answer.remark, cause);
    }
    let fields =
        json!({"consumerGroup": "g", "topic": "T", "queueId": 0, "offset": 0, "extraInfo": "x"});
    wire.call(request::ACK_MESSAGE, fields, b"")
        .assert_refused(SYSTEM_ERROR, "extraInfo");
}

#[test]
fn a_kill_loses_nothing_of_a_group_that_has_just_begun() {
    let site = Site::default();
    // No message counts as recent, so a new group starts at the end.
    let mut broker = site.broker(Kind::Ours, "", "accessMessageInMemoryMaxRatio=0");
    let mut wire = broker.wire();
    wire.send("T", "", "before the group").ok();
    pop(&mut wire, json!({})).assert_code(POLLING_TIMEOUT);
    wire.send("T", "", "unacknowledged").ok();
    pop(&mut wire, json!({"invisibleTime": 1})).ok();
    broker.process.kill();

    broker.restart(&site, Kind::Ours);
    let again = pop(&mut broker.wire(), json!({"pollTime": 60_000}));
    assert_eq!(again.bodies(), ["unacknowledged"]);
}

#[test]
fn a_handover_keeps_receipts_and_a_former_master_passes_pops_on() {
    let site = Site::default();
    let replicas = Replicas::start(&site, 1, 2, "");
    let old = replicas.await_in_sync(2);
    let mut wire = replicas.brokers[old].wire();
    wire.await_send_ok();
    wire.send("T", "", "failed").ok();
    wire.send("T", "", "done").ok();
    let popped = pop(&mut wire, json!({})).ok();
    assert_eq!(
        popped.bodies()[popped.bodies().len() - 2..],
        ["failed", "done"]
    );
    let failed = popped.bodies().len() - 2;
    acknowledge(&mut wire, &popped, failed + 1).ok();
    let waiting = wire.start_call(
        request::POP_MESSAGE,
        pop_fields(json!({"pollTime": 120_000})),
        b"",
    );

    let new = &replicas.brokers[1 - old];
    site.admin(
        &replicas.name_server_list,
        &format!("electMaster -b broker-a -a {}", new.address),
    );
    wire.answer_to(waiting).assert_code(POLLING_TIMEOUT);
    hide_for(&mut wire, &popped, failed, 0).ok();
    assert_eq!(
        pop(&mut wire, json!({"pollTime": 60_000})).bodies(),
        ["failed"]
    );
}

#[test]
fn a_broker_assigns_queues_by_the_mode_of_the_group() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.create_topic("T", 3);
    name_server.await_route("T", &["broker-a:0"]);
    let mut other = broker.wire();
    other.join("first", "g", "T", "*").ok();
    wire.join("second", "g", "T", "*").ok();
    let assigned = |wire: &mut Wire| {
        let query = json!({
            "topic": "T", "consumerGroup": "g", "clientId": "second",
            "strategyName": "AVG", "messageModel": "CLUSTERING",
        });
        let answer = wire.call_with_json(request::QUERY_ASSIGNMENT, query).ok();
        let body: Value = serde_json::from_str(answer.text()).unwrap();
        body.get("messageQueueAssignments").cloned()
    };
    let only = |queue_id: i32, mode: &str| {
        let queue = json!({"topic": "T", "brokerName": "broker-a", "queueId": queue_id});
        json!([{"messageQueue": queue, "mode": mode}])
    };
    assert_eq!(assigned(&mut wire), Some(only(2, "PULL")));

    let mut set_mode = |topic: &str, mode: &str| {
        let entry = json!({"topic": topic, "consumerGroup": "g", "mode": mode});
        wire.call_with_json(request::SET_MESSAGE_REQUEST_MODE, entry)
    };
    set_mode("%RETRY%g", "POP").assert_code(NO_PERMISSION);
    set_mode("T", "PUSH").assert_refused(SYSTEM_ERROR, "PULL, POP");
    set_mode("T", "POP").ok();
    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    assert_eq!(wait_for("a route", || assigned(&mut wire)), only(-1, "POP"));
}
