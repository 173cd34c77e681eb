//! The budget for all that is held for peers.

use std::io::{Read, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use retrorocket_compat_tests::response::{MESSAGE_ILLEGAL, SYSTEM_BUSY};
use retrorocket_compat_tests::{
    Broker, Crowd, Kind, PATIENCE, Site, Wire, assert_lacks, frame_flag, pull_flag,
    raise_open_file_limit, request, wait_until,
};
use serde_json::{Value, json};

/// With this much memory the budget is 64 MiB.
const MEMORY_MIB: u64 = 256;

fn small_broker(site: &Site, settings: &str) -> Broker {
    raise_open_file_limit().unwrap();
    let mut broker = site.broker(Kind::Ours, "", settings);
    broker.restart_with_memory(site, MEMORY_MIB);
    broker
}

#[test]
fn a_crowd_that_needs_more_than_all_memory_is_served_in_turn() {
    let site = Site::default();
    let mut broker = small_broker(&site, Crowd::SETTINGS);
    let crowd = Crowd {
        medium_producers: 200,
        large_producers: 20,
        stalled_consumers: 30,
        tricklers: 10,
    };
    crowd.visit(&broker.address);
    broker.process.wait_for_log("stopped reading its replies");
    assert!(broker.process.stop().success());
}

#[test]
fn lookups_whose_replies_nobody_reads_take_bounded_memory() {
    let site = Site::default();
    let broker = small_broker(&site, "");
    let mut wire = broker.wire();
    for _ in 0..8 {
        wire.send("T", "KEYS=k", &"x".repeat(500_000)).ok();
    }
    let fields = json!({"topic": "T", "key": "k", "maxNum": 32, "beginTimestamp": 0, "endTimestamp": i64::MAX});
    let lookups = wire
        .frame(request::QUERY_MESSAGE, frame_flag::REQUEST, &fields, b"")
        .repeat(32);
    let mut stalled = Vec::new();
    // Their replies would take 1 GB.
    for _ in 0..8 {
        let mut wire = broker.wire();
        wire.stream.write_all(&lookups).unwrap();
        stalled.push(wire);
    }
    broker.process.wait_for_log("stopped reading its replies");
    assert_eq!(wire.find("T", "k").ok().records().len(), 8);
}

#[test]
fn a_peer_may_stall_for_as_long_as_nobody_needs_its_memory() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "maxMessageSize=5000000");
    let mut sender = broker.wire();
    let body = "x".repeat(4 << 20);
    sender.send("T", "", &body).ok();
    let send = sender.send_frame("T", "", body.as_bytes());
    let (head, rest) = send.split_at(1 << 20);
    sender.stream.write_all(head).unwrap();
    let mut reader = broker.wire();
    let pull = reader.pull_frame("T", 0, Value::Null);
    reader.stream.write_all(&pull.repeat(4)).unwrap();

    // This pull is held for longer than a peer may stall on memory that others need.
    let held = json!({"sysFlag": pull_flag::SUSPEND | pull_flag::SUBSCRIPTION, "suspendTimeoutMillis": 4000});
    broker.wire().pull_with("T", 1, held);
    sender.stream.write_all(rest).unwrap();
    sender.read_frame().unwrap().ok();
    for _ in 0..4 {
        reader.read_frame().unwrap().ok();
    }
    assert_lacks(&broker.process.stderr(), "closed the connection");
}

#[test]
fn a_frame_that_stalls_on_memory_that_others_need_is_cut_off() {
    let site = Site::default();
    let broker = small_broker(&site, "");
    // So much of it arrives that it cannot be set aside.
    let mut stalled = broker.wire();
    let huge = stalled.send_frame("T", "", &vec![0; 15 << 20]);
    stalled.stream.write_all(&huge[..10 << 20]).unwrap();

    broker.wire().send("T", "", &"x".repeat(2 << 20));
    assert!(matches!(stalled.stream.read(&mut [0]), Ok(0) | Err(_)));
    broker.process.wait_for_log("stalled within a frame");
}

#[test]
fn a_very_slow_frame_that_cannot_be_set_aside_is_refused_and_its_connection_goes_on() {
    let site = Site::default();
    let broker = small_broker(&site, "");
    let mut slow = broker.wire();
    let huge = slow.send_frame("T", "", &vec![0; 15 << 20]);
    let (start, rest) = huge.split_at(6 << 20);
    let mut stream = slow.stream.try_clone().unwrap();
    stream.write_all(start).unwrap();
    let is_answered = AtomicBool::new(false);
    let answer = thread::scope(|scope| {
        scope.spawn(|| {
            // At 100 KB a second it has not stalled, but would take a minute and a half.
            for piece in rest.chunks(10_000) {
                stream.write_all(piece).unwrap();
                if !is_answered.load(SeqCst) {
                    thread::sleep(Duration::from_millis(100));
                }
            }
        });
        let answer = slow.read_frame();
        is_answered.store(true, SeqCst);
        answer
    });
    answer
        .unwrap()
        .assert_refused(SYSTEM_BUSY, "would take over 10s to arrive");
    slow.send("T", "", "next").ok();
}

#[test]
fn a_frame_does_not_wait_for_the_memory_of_the_one_before_it() {
    let site = Site::default();
    let broker = small_broker(&site, "");
    let mut wire = broker.wire();
    let mut frames = wire.send_frame("T", "", &vec![0; 3 << 20]);
    frames.extend(wire.send_frame("T", "", &vec![0; 12 << 20]));
    wire.stream.set_write_timeout(Some(PATIENCE)).unwrap();
    wire.stream.write_all(&frames).unwrap();
    for _ in 0..2 {
        assert_eq!(wire.read_frame().unwrap().code, MESSAGE_ILLEGAL);
    }
}

#[test]
fn the_limit_on_held_pulls_follows_the_memory() {
    let site = Site::default();
    let broker = small_broker(&site, "");
    broker.wire().create_topic("T", 1);
    let mut consumers: Vec<Wire> = Vec::new();
    for _ in 0..2 {
        let mut wire = broker.wire();
        let may_be_held = json!({"sysFlag": pull_flag::SUSPEND | pull_flag::SUBSCRIPTION});
        let pulls = wire.pull_frame("T", 0, may_be_held).repeat(32_768);
        wire.stream.write_all(&pulls).unwrap();
        wire.max_offset("T");
        consumers.push(wire);
    }
    let mut wire = broker.wire();
    let call = wire.start_held_pull("T", 0, pull_flag::SUBSCRIPTION);
    wire.answer_to(call)
        .assert_refused(SYSTEM_BUSY, "65536 in all");

    drop(consumers);
    wait_until("the pulls to go", || wire.status("heldPulls") == Some(0));
}
