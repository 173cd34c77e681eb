//! Sending, pulling and finding messages.

use retrorocket_compat_tests::{Kind, Site, Wire, wait_until};
use retrorocket_message::now_millis;
use retrorocket_message::properties;
use serde_json::{Value, json};

#[test]
fn d1_a_pull_returns_as_many_as_asked() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    (0..40).for_each(|number| drop(wire.send("T", "", &number.to_string()).ok()));
    for (asked, given) in [(1, 1), (5, 5), (32, 32), (99, 32)] {
        assert_eq!(
            wire.call(
                11,
                Wire::pull_fields("T", 0, json!({"maxMsgNums": asked})),
                b""
            )
            .records()
            .len(),
            given
        );
    }
}

#[test]
fn d5_bad_requests_are_answered_with_their_cause() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.call(9999, Value::Null, b"").assert_refused(3, "9999");
    wire.call(310, Wire::send_fields("T", "", json!({"e": null})), b"x")
        .assert_refused(1, "queueId is missing");
    wire.call(310, Wire::send_fields("T", "", json!({"f": "x"})), b"x")
        .assert_refused(1, "sysFlag cannot be \"x\"");
    wire.call(34, Value::Null, b"{\"clientID\":")
        .assert_refused(1, "malformed");
    wire.call(200_050, Value::Null, b"")
        .assert_refused(3, "does not offer pop");
    name_server
        .wire()
        .call(9999, Value::Null, b"")
        .assert_refused(3, "9999");
    name_server
        .wire()
        .call(105, Value::Null, b"")
        .assert_refused(1, "topic is missing");
}

#[test]
fn d7_an_offset_must_be_the_start_of_a_real_record() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.send("T", "", "first").ok();
    let mut forged = wire.pull("T", 0).body;
    let inner = forged.len() as u64 + 88;
    retrorocket_message::record::stamp(&mut forged, 0, inner, 1);
    wire.call(310, Wire::send_fields("T", "", Value::Null), &forged)
        .ok();
    for offset in [-1, 1, inner as i64, 1 << 40] {
        wire.call(33, json!({"offset": offset}), b"")
            .assert_refused(1, "can not find message");
        wire.send_back(offset, 1)
            .assert_refused(1, "look message by offset failed");
    }
    wire.decide(0, 8)
        .assert_refused(1, "find prepared transaction message failed");
}

#[test]
fn d9_limits_count_bytes_and_leave_the_store_whole() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "messageDelayLevel=1s");
    let mut wire = broker.wire();
    wire.send("T", "", "before").ok();
    wire.send("T", &format!("note={}", "字".repeat(12_000)), "x")
        .assert_refused(13, "32767");
    wire.send(&"t".repeat(128), "", "x")
        .assert_refused(13, "127");
    wire.send("T", "", &"x".repeat(524_288))
        .assert_refused(13, "maxMessageSize");
    // It fits as sent, but not with what a delay adds.
    wire.send("T", &format!("DELAY=1;note={}", "x".repeat(32_750)), "x")
        .assert_refused(13, "32767");
    wire.call(310, Wire::send_fields("T", "", json!({"f": 1})), b"plain")
        .assert_refused(13, "compressed");
    wire.send("T", "", "after").ok();
    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["before", "after"]);
}

#[test]
fn a_message_of_the_largest_size_can_be_retried() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "messageDelayLevel=1s");
    let (mut wire, body) = (broker.wire(), "x".repeat(524_288 - 92));
    wire.send("T", "", &format!("{body}x"))
        .assert_refused(13, "maxMessageSize");
    let sent = wire.send("T", "", &body).ok();
    wire.send_back(sent.log_offset(), 1).ok();
    assert_eq!(wire.await_message("%RETRY%readers", 0).bodies(), [body]);
}

#[test]
fn d10_d11_d26_times_are_searched_in_the_whole_queue() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "mapedFileSizeConsumeQueue=40");
    let mut wire = broker.wire();
    let mut times = Vec::new();
    for offset in 0..7 {
        wire.send("T", "", "x").ok();
        times.push(wire.pull("T", offset).records()[0].store_time());
        wait_until("the clock to move", || {
            now_millis() > times[offset as usize]
        });
    }
    assert_eq!(
        wire.call(32, json!({"topic": "T", "queueId": 0}), b"")
            .number("timestamp"),
        times[0]
    );
    times.push(now_millis());
    for (offset, time) in times.into_iter().enumerate() {
        assert_eq!(
            wire.call(
                29,
                json!({"topic": "T", "queueId": 0, "timestamp": time}),
                b""
            )
            .number("offset"),
            offset as i64
        );
    }
}

#[test]
fn d12_d13_dead_letters_are_stored_at_once() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "messageDelayLevel=1s 1h");
    let mut wire = broker.wire();
    wire.send("T", "DELAY=1", "delayed").ok();
    let delivered = wire.await_message("T", 0);
    wire.send_back(delivered.records()[0].log_offset() as i64, -1)
        .ok();
    wire.call(
        310,
        Wire::send_fields("%RETRY%readers", "DELAY=2", json!({"j": 16})),
        b"spent",
    )
    .ok();
    wire.pull("%DLQ%readers", 0).assert_refused(16, "forbidden");
    let letters = wire.call(
        11,
        Wire::pull_fields(
            "%DLQ%readers",
            0,
            json!({"consumerGroup": "TOOLS_CONSUMER"}),
        ),
        b"",
    );
    assert_eq!(letters.bodies(), ["delayed", "spent"]);
    let origin = properties::get_str(
        letters.records()[0].properties,
        properties::ORIGIN_MESSAGE_ID,
    );
    assert_eq!(origin, Some(&*delivered.records()[0].id().to_string()));
}

#[test]
fn d15_every_arrival_wakes_a_held_pull_and_a_closed_connection_holds_none() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "messageDelayLevel=1s");
    let (mut wire, mut reader) = (broker.wire(), broker.wire());
    wire.create_topic("T", 1);
    let hold = |reader: &mut Wire, offset| {
        reader.ask(
            11,
            Wire::pull_fields("T", offset, json!({"sysFlag": 6})),
            b"",
        )
    };
    let held = hold(&mut reader, 0);
    wire.send("T", "DELAY=1", "delayed").ok();
    assert_eq!(reader.answer_to(held).bodies(), ["delayed"]);
    let held = hold(&mut reader, 1);
    let prepared = wire.prepare("T", "committed");
    assert_eq!((reader.offset(30, "T"), reader.unclaimed()), (1, 0));
    wire.decide(prepared.log_offset(), 8).ok();
    assert_eq!(reader.answer_to(held).bodies(), ["committed"]);
    hold(&mut reader, 2);
    wait_until("the pull to be held", || {
        wire.status("heldPulls") == Some(1)
    });
    drop(reader);
    wait_until("the pull to go", || wire.status("heldPulls") == Some(0));
}

#[test]
fn d18_a_key_is_compared_and_not_only_its_hash() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    for (topic, key) in [("Aa", "Aa"), ("Aa", "BB"), ("BB", "Aa")] {
        wire.send(
            topic,
            &format!("KEYS=other {key}"),
            &format!("{topic} {key}"),
        )
        .ok();
    }
    assert_eq!(wire.find("Aa", "Aa").bodies(), ["Aa Aa"]);
    let prepared = wire.prepare("Aa", "withdrawn");
    wire.decide(prepared.log_offset(), 12).ok();
    assert_eq!(wire.find("Aa", "withdrawn").code, 22);
}

#[test]
fn d22_a_retry_of_a_transactional_message_is_plain() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.prepare("%RETRY%readers", "again");
    assert_eq!(wire.read_all("%RETRY%readers"), ["again"]);
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let mut send = |items: &[Vec<u8>]| {
        wire.call(
            320,
            Wire::send_fields("T", "", json!({"m": true})),
            &items.concat(),
        )
    };
    send(&[item("a", ""), item("b", "DELAY\u{1}1")]).assert_refused(13, "delayed");
    send(&[item("a", ""), vec![0; 9]]).assert_refused(13, "cut short");
    assert_eq!(
        send(&[item("c", ""), item("d", "")]).ok().fields["msgId"]
            .split(',')
            .count(),
        2
    );
    assert_eq!(wire.read_all("T"), ["c", "d"]);
}

/// One message of a batch's body.
fn item(body: &str, properties: &str) -> Vec<u8> {
    let head = [22 + body.len() + properties.len(), 0, 0, 0, body.len()]
        .map(|word| (word as u32).to_be_bytes());
    [
        head.as_flattened(),
        body.as_bytes(),
        &(properties.len() as u16).to_be_bytes(),
        properties.as_bytes(),
    ]
    .concat()
}

#[test]
fn the_cpp_clients_batch_flag_is_a_number() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let items = [item("a", ""), item("b", "")].concat();
    wire.call(310, Wire::send_fields("T", "", json!({"m": 1})), &items)
        .ok();
    wire.call(10, Wire::send_fields("T", "", json!({"batch": 1})), &items)
        .ok();
    wire.call(310, Wire::send_fields("T", "", json!({"m": 0})), b"single")
        .ok();
    assert_eq!(wire.read_all("T"), ["a", "b", "a", "b", "single"]);
}
