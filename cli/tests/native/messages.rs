//! Sending, pulling and finding messages.

use retrorocket_compat_tests::response::{
    MESSAGE_ILLEGAL, NO_PERMISSION, QUERY_NOT_FOUND, REQUEST_CODE_NOT_SUPPORTED, SYSTEM_ERROR,
};
use retrorocket_compat_tests::{
    Answer, DEAD_LETTER_LEVEL, Kind, RECORD_BODY_START, Site, Wire, message_flag, permission,
    pull_flag, request, send_field, wait_until,
};
use retrorocket_message::{LogOffset, QueueOffset, UnixMillis, properties, record};
use serde_json::{Value, json};

/// The default of `maxMessageSize`, which limits the whole record.
const MAX_MESSAGE_BYTES: usize = 524_288;

#[test]
fn d1_a_pull_returns_as_many_as_asked() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    for number in 0..40 {
        wire.send("T", "", &number.to_string()).ok();
    }
    for (asked, expected) in [(1, 1), (5, 5), (32, 32), (99, 32)] {
        let pulled = wire.pull_with("T", 0, json!({"maxMsgNums": asked}));
        assert_eq!(pulled.records().len(), expected, "{asked} were asked for");
    }
}

#[test]
fn d5_a_broker_answers_bad_requests_with_their_cause() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.call(request::UNKNOWN, Value::Null, b"")
        .assert_refused(REQUEST_CODE_NOT_SUPPORTED, "9999");
    wire.send_with("T", "", json!({send_field::QUEUE_ID: null}), b"x")
        .assert_refused(SYSTEM_ERROR, "queueId is missing");
    wire.send_with("T", "", json!({send_field::SYS_FLAG: "x"}), b"x")
        .assert_refused(SYSTEM_ERROR, "sysFlag cannot be \"x\"");
    wire.call(request::HEART_BEAT, Value::Null, b"{\"clientID\":")
        .assert_refused(SYSTEM_ERROR, "malformed");
    wire.call(request::NOTIFICATION, Value::Null, b"")
        .assert_refused(REQUEST_CODE_NOT_SUPPORTED, "only Apache's proxy sends");
}

#[test]
fn d5_a_name_server_answers_bad_requests_with_their_cause() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let mut wire = name_server.wire();
    wire.call(request::UNKNOWN, Value::Null, b"")
        .assert_refused(REQUEST_CODE_NOT_SUPPORTED, "9999");
    wire.call(request::GET_ROUTEINTO_BY_TOPIC, Value::Null, b"")
        .assert_refused(SYSTEM_ERROR, "topic is missing");
}

#[test]
fn d7_an_offset_must_be_the_start_of_a_real_record() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.send("T", "", "first").ok();

    // The second message's body is a whole record, which states the log offset where it will lie.
    let mut forged = wire.pull("T", 0).body;
    let forged_offset = forged.len() + RECORD_BODY_START;
    record::stamp(
        &mut forged,
        QueueOffset::ZERO,
        LogOffset::new(forged_offset as u64),
        UnixMillis::now(),
    );
    wire.send_with("T", "", Value::Null, &forged).ok();

    for offset in [-1, 1, forged_offset as i64, 1 << 40] {
        wire.view_message(offset)
            .assert_refused(SYSTEM_ERROR, "can not find message");
        wire.send_back(offset, 1)
            .assert_refused(SYSTEM_ERROR, "look message by offset failed");
    }
    wire.commit_transaction(0)
        .assert_refused(SYSTEM_ERROR, "find prepared transaction message failed");
}

#[test]
fn d9_limits_count_bytes_and_leave_the_store_whole() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "messageDelayLevel=1s");
    let mut wire = broker.wire();
    wire.send("T", "", "before").ok();

    let wide_properties = format!("note={}", "字".repeat(12_000));
    wire.send("T", &wide_properties, "x")
        .assert_refused(MESSAGE_ILLEGAL, "32767");
    wire.send(&"t".repeat(128), "", "x")
        .assert_refused(MESSAGE_ILLEGAL, "127");
    wire.send("T", "", &"x".repeat(MAX_MESSAGE_BYTES))
        .assert_refused(MESSAGE_ILLEGAL, "maxMessageSize");
    // These properties fit as they are sent, but not with those that the broker adds for a delay.
    let delayed_properties = format!("DELAY=1;note={}", "x".repeat(32_750));
    wire.send("T", &delayed_properties, "x")
        .assert_refused(MESSAGE_ILLEGAL, "32767");
    let compressed = json!({send_field::SYS_FLAG: message_flag::COMPRESSED});
    wire.send_with("T", "", compressed, b"plain")
        .assert_refused(MESSAGE_ILLEGAL, "compressed");

    wire.send("T", "", "after").ok();
    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["before", "after"]);
}

#[test]
fn a_message_of_the_largest_size_can_be_retried() {
    /// The size of a record of the topic `T` that has no body and no properties.
    const EMPTY_RECORD_BYTES: usize = 92;
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "messageDelayLevel=1s");
    let mut wire = broker.wire();
    let body = "x".repeat(MAX_MESSAGE_BYTES - EMPTY_RECORD_BYTES);
    wire.send("T", "", &format!("{body}x"))
        .assert_refused(MESSAGE_ILLEGAL, "maxMessageSize");

    let sent = wire.send("T", "", &body).ok();
    wire.send_back(sent.log_offset(), 1).ok();
    assert_eq!(wire.await_message("%RETRY%readers", 0).bodies(), [body]);
}

fn offset_at_time(wire: &mut Wire, millis: i64) -> i64 {
    let fields = json!({"topic": "T", "queueId": 0, "timestamp": millis});
    wire.call(request::SEARCH_OFFSET_BY_TIMESTAMP, fields, b"")
        .number("offset")
}

#[test]
fn d10_d11_d26_times_are_searched_in_the_whole_queue() {
    const COUNT: i64 = 7;
    let site = Site::default();
    // Each file of the queue holds two entries.
    let broker = site.broker(Kind::Ours, "", "mapedFileSizeConsumeQueue=40");
    let mut wire = broker.wire();
    let mut store_times = Vec::new();
    for offset in 0..COUNT {
        wire.send("T", "", "x").ok();
        let store_time = wire.pull("T", offset).records()[0].store_time().get();
        store_times.push(store_time);
        wait_until("the clock to move", || UnixMillis::now().get() > store_time);
    }

    let queue = json!({"topic": "T", "queueId": 0});
    let earliest = wire.call(request::GET_EARLIEST_MSG_STORETIME, queue, b"");
    assert_eq!(earliest.number("timestamp"), store_times[0]);
    for (offset, store_time) in store_times.into_iter().enumerate() {
        assert_eq!(offset_at_time(&mut wire, store_time), offset as i64);
    }
    assert_eq!(offset_at_time(&mut wire, UnixMillis::now().get()), COUNT);
}

#[test]
fn d12_d13_dead_letters_are_stored_at_once() {
    /// The default of a group's `retryMaxTimes`.
    const MAX_RETRIES: i32 = 16;
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "messageDelayLevel=1s 1h");
    let mut wire = broker.wire();
    wire.send("T", "DELAY=1", "delayed").ok();
    let pulled = wire.await_message("T", 0);
    let delivered = &pulled.records()[0];
    wire.send_back(delivered.log_offset().to_wire(), DEAD_LETTER_LEVEL)
        .ok();
    let out_of_retries = json!({send_field::RECONSUME_TIMES: MAX_RETRIES});
    wire.send_with("%RETRY%readers", "DELAY=2", out_of_retries, b"spent")
        .ok();

    wire.pull("%DLQ%readers", 0).ok();
    // The tools' group may read dead letters even in a topic that 3.2.6 has made unreadable.
    wire.put_topic("%DLQ%readers", 1, json!({"perm": permission::WRITE}))
        .ok();
    wire.pull("%DLQ%readers", 0)
        .assert_refused(NO_PERMISSION, "forbidden");
    let letters = wire.pull_with(
        "%DLQ%readers",
        0,
        json!({"consumerGroup": "TOOLS_CONSUMER"}),
    );
    assert_eq!(letters.bodies(), ["delayed", "spent"]);
    let first_properties = letters.records()[0].properties;
    let origin = properties::get_str(first_properties, properties::ORIGIN_MESSAGE_ID);
    assert_eq!(origin, Some(delivered.id().to_string().as_str()));
}

#[test]
fn d15_a_delayed_message_wakes_a_held_pull() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "messageDelayLevel=1s");
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    let mut reader = broker.wire();
    let held = reader.start_held_pull("T", 0, pull_flag::SUBSCRIPTION);
    wire.send("T", "DELAY=1", "delayed").ok();
    assert_eq!(reader.answer_to(held).bodies(), ["delayed"]);
}

#[test]
fn d15_a_transaction_wakes_a_held_pull_when_it_commits() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.send("T", "", "first").ok();
    let mut reader = broker.wire();
    let held = reader.start_held_pull("T", 1, pull_flag::SUBSCRIPTION);

    let prepared = wire.prepare("T", "committed");
    assert_eq!(reader.max_offset("T"), 1);
    assert_eq!(reader.unclaimed(), 0, "the prepared message woke the pull");
    wire.commit_transaction(prepared.log_offset()).ok();
    assert_eq!(reader.answer_to(held).bodies(), ["committed"]);
}

#[test]
fn d15_a_closed_connection_holds_no_pull() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    let mut reader = broker.wire();
    reader.start_held_pull("T", 0, pull_flag::SUBSCRIPTION);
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
    // "Aa" and "BB" have the same hash in Java.
    for (topic, key) in [("Aa", "Aa"), ("Aa", "BB"), ("BB", "Aa")] {
        let body = format!("{topic} {key}");
        wire.send(topic, &format!("KEYS=other {key}"), &body).ok();
    }
    assert_eq!(wire.find("Aa", "Aa").bodies(), ["Aa Aa"]);
}

#[test]
fn d18_a_rolled_back_message_is_not_found_by_its_key() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let withdrawn = wire.prepare("T", "withdrawn");
    wire.roll_back_transaction(withdrawn.log_offset()).ok();
    let kept = wire.prepare("T", "kept");
    wire.commit_transaction(kept.log_offset()).ok();

    assert_eq!(wire.find("T", "kept").bodies(), ["kept"]);
    wire.find("T", "withdrawn").assert_code(QUERY_NOT_FOUND);
}

#[test]
fn d22_a_retry_of_a_transactional_message_is_plain() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.prepare("%RETRY%readers", "again");
    assert_eq!(wire.read_all("%RETRY%readers"), ["again"]);
}

/// The bytes of one message in the body of a batch.
fn batch_item(body: &str, properties: &str) -> Vec<u8> {
    const FIXED_BYTES: usize = 22;
    let total_length = FIXED_BYTES + body.len() + properties.len();
    let mut item = Vec::new();
    item.extend((total_length as u32).to_be_bytes());
    // The magic number, the body's checksum and the flag are all zero.
    item.extend([0; 12]);
    item.extend((body.len() as u32).to_be_bytes());
    item.extend(body.as_bytes());
    item.extend((properties.len() as u16).to_be_bytes());
    item.extend(properties.as_bytes());
    item
}

fn send_batch(wire: &mut Wire, items: &[Vec<u8>]) -> Answer {
    let fields = Wire::send_fields("T", "", json!({send_field::BATCH: true}));
    wire.call(request::SEND_BATCH_MESSAGE, fields, &items.concat())
}

#[test]
fn a_batch_is_stored_whole_or_not_at_all() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let with_a_delay = [batch_item("a", ""), batch_item("b", "DELAY\u{1}1")];
    send_batch(&mut wire, &with_a_delay).assert_refused(MESSAGE_ILLEGAL, "delayed");
    let truncated = [batch_item("a", ""), vec![0; 9]];
    send_batch(&mut wire, &truncated).assert_refused(MESSAGE_ILLEGAL, "cut short");

    let stored = send_batch(&mut wire, &[batch_item("c", ""), batch_item("d", "")]).ok();
    assert_eq!(stored.fields["msgId"].split(',').count(), 2);
    assert_eq!(wire.read_all("T"), ["c", "d"]);
}

#[test]
fn the_cpp_clients_batch_flag_is_a_number() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let batch = [batch_item("a", ""), batch_item("b", "")].concat();
    wire.send_with("T", "", json!({send_field::BATCH: 1}), &batch)
        .ok();
    let long_name = Wire::send_fields("T", "", json!({"batch": 1}));
    wire.call(request::SEND_MESSAGE, long_name, &batch).ok();
    wire.send_with("T", "", json!({send_field::BATCH: 0}), b"single")
        .ok();
    assert_eq!(wire.read_all("T"), ["a", "b", "a", "b", "single"]);
}
