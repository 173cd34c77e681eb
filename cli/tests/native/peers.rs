//! Bad and greedy peers cost only themselves.

use std::io::{Read, Write};
use std::time::Duration;

use retrorocket_compat_tests::response::{REQUEST_CODE_NOT_SUPPORTED, SYSTEM_BUSY, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    Broker, Kind, Site, Wire, frame_flag, pull_flag, raise_open_file_limit, request, wait_until,
};
use serde_json::{Value, json};

fn memory_mib(broker: &Broker) -> u64 {
    broker.process.memory_kib("RssAnon") / 1024
}

/// Asserts that the broker still serves another peer, and uses little memory.
#[track_caller]
fn assert_unharmed(broker: &Broker) {
    broker.wire().send("Other", "", "x").ok();
    let used = memory_mib(broker);
    assert!(used < 48, "the broker uses {used} MiB");
}

fn deeply_nested_json() -> Vec<u8> {
    let start = format!(r#"{{"code":{},"x":"#, request::HEART_BEAT);
    (start + &"[".repeat(200_000)).into_bytes()
}

fn malformed_frames() -> [Vec<u8>; 5] {
    let http_request = b"GET / HTTP/1.1\r\n\r\n".to_vec();
    let huge_length = vec![0x7F, 0xFF, 0xFF, 0xFF];
    let header_longer_than_frame = vec![0, 0, 0, 4, 0, 9, 9, 9];
    let truncated_header = Wire::encode(b"{\"code\":", b"");
    let deeply_nested_header = Wire::encode(&deeply_nested_json(), b"");
    [
        http_request,
        huge_length,
        header_longer_than_frame,
        truncated_header,
        deeply_nested_header,
    ]
}

#[test]
fn a_malformed_frame_closes_only_its_connection() {
    const CONNECTIONS: usize = 60;
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    for address in [&broker.address, &name_server.address] {
        let mut bystander = Wire::connect(address);
        for frame in malformed_frames().iter().cycle().take(CONNECTIONS) {
            let mut wire = Wire::connect(address);
            // The server may close the connection before it has all of the frame.
            _ = wire.stream.write_all(frame);
            wire.assert_closed();
        }
        let answer = bystander.call(request::UNKNOWN, Value::Null, b"");
        answer.assert_code(REQUEST_CODE_NOT_SUPPORTED);
    }

    broker.process.wait_for_log("speaks HTTP");
    broker.process.wait_for_log("closed the connection");
    let logged = broker
        .process
        .stderr()
        .matches("closed the connection")
        .count();
    assert!(logged < CONNECTIONS, "repeated lines are not limited");
}

#[test]
fn a_tls_handshake_that_stalls_is_closed() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wires = [broker.wire(), name_server.wire()];
    for wire in &mut wires {
        wire.stream.write_all(&[0x16, 3, 1, 2, 0]).unwrap();
    }
    for wire in &mut wires {
        wire.assert_closed();
    }
}

#[test]
fn a_deeply_nested_body_is_refused() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.call(request::HEART_BEAT, Value::Null, &deeply_nested_json())
        .assert_refused(SYSTEM_ERROR, "malformed");
}

#[test]
fn a_peer_that_never_reads_is_no_longer_read() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    for _ in 0..8 {
        wire.send("T", "", &"x".repeat(30_000)).ok();
    }

    // Each pull is answered with 240 KB.
    let pulls = wire.pull_frame("T", 0, Value::Null).repeat(1000);
    wire.stream
        .set_write_timeout(Some(Duration::from_secs(1)))
        .unwrap();
    let mut writes = 0;
    while wire.stream.write_all(&pulls).is_ok() {
        writes += 1;
        assert!(writes < 1000, "pulls for 240 GB of replies were accepted");
    }
    assert_unharmed(&broker);
}

#[test]
fn a_flood_of_large_sends_takes_bounded_memory() {
    const SENDS: i64 = 8000;
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "flushDiskType=SYNC_FLUSH");
    let mut wire = broker.wire();
    let fields = Wire::send_fields("T", "", Value::Null);
    let body = [7; 32 << 10];
    let send = wire.frame(
        request::SEND_MESSAGE_V2,
        frame_flag::ONE_WAY,
        &fields,
        &body,
    );
    for number in 0..SENDS {
        wire.stream.write_all(&send).unwrap();
        if number % 1000 == 0 {
            assert_unharmed(&broker);
        }
    }
    wait_until("all to be stored", || wire.max_offset("T") == SENDS);
}

#[test]
fn idle_connections_and_declared_lengths_take_little() {
    /// These bytes announce a frame of almost 16 MiB, which never comes.
    const FRAME_START: [u8; 8] = [0, 0xFF, 0, 0, 0, 0, 0, 9];
    raise_open_file_limit().unwrap();
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "maxConnections=10001");
    let mut idle_connections = Vec::new();
    for number in 1..=10_000 {
        let mut wire = broker.wire();
        if number % 1000 == 0 {
            // Waiting for an answer lets the broker accept the connections that are queued.
            wire.max_offset("T");
        }
        wire.stream.write_all(&FRAME_START).unwrap();
        idle_connections.push(wire);
    }

    let mut last_allowed = broker.wire();
    last_allowed.send("T", "", "x").ok();
    let mut one_too_many = broker.wire();
    assert_eq!(one_too_many.stream.read(&mut [0]).unwrap(), 0);
    broker.process.wait_for_log("maxConnections");
    let used = memory_mib(&broker);
    assert!(used < 128, "the broker uses {used} MiB");
}

#[test]
fn held_pulls_are_limited() {
    const MAX_HELD_PULLS: usize = 32_768;
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    let may_be_held = json!({"sysFlag": pull_flag::SUSPEND | pull_flag::SUBSCRIPTION});
    let pulls = wire
        .pull_frame("T", 0, may_be_held)
        .repeat(MAX_HELD_PULLS + 1);
    wire.stream.write_all(&pulls).unwrap();

    let first_answer = wire.read_frame().unwrap();
    first_answer.assert_refused(SYSTEM_BUSY, "too many held pulls");
    assert_unharmed(&broker);
}

#[test]
fn making_many_topics_writes_few_lines() {
    const TOPICS: usize = 300;
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let topics = (0..TOPICS).map(|number| Wire::topic_fields(&format!("T{number}"), 1));
    broker
        .wire()
        .call_for_each(request::UPDATE_AND_CREATE_TOPIC, topics);
    broker.process.stop();
    let lines = broker
        .process
        .stderr()
        .matches("a topic was created")
        .count();
    assert!((1..TOPICS / 4).contains(&lines), "{lines} lines");
}
