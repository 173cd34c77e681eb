//! Bad and greedy peers cost only themselves.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use retrorocket_compat_tests::{Broker, Kind, Site, Wire, wait_until};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};

#[track_caller]
fn assert_serves_within(broker: &Broker, megabytes: u64) {
    broker.wire().send("Other", "", "x").ok();
    let used = broker.process.memory_kib("RssAnon") >> 10;
    assert!(used < megabytes, "{used} MB");
}

#[test]
fn a_malformed_frame_closes_only_its_connection() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let framed = |header: &[u8]| {
        [
            &(header.len() as u32 + 4).to_be_bytes(),
            &(header.len() as u32).to_be_bytes(),
            header,
        ]
        .concat()
    };
    let nested = [&b"{\"code\":34,\"x\":"[..], &[b'['; 200_000]].concat();
    let inputs = [
        b"GET / HTTP/1.1\r\n\r\n".into(),
        vec![0x16, 3, 1, 2, 0],
        vec![0x7F, 0xFF, 0xFF, 0xFF],
        vec![0, 0, 0, 4, 0, 9, 9, 9],
        framed(b"{\"code\":"),
        framed(&nested),
    ];
    for address in [&broker.address, &name_server.address] {
        let mut bystander = Wire::connect(address);
        for input in inputs.iter().cycle().take(60) {
            let mut wire = Wire::connect(address);
            _ = wire.stream.write_all(input);
            assert!(!matches!(wire.stream.read(&mut [0]), Ok(1)));
        }
        assert_eq!(bystander.call(9999, Value::Null, b"").code, 3);
    }
    broker
        .wire()
        .call(34, Value::Null, &nested)
        .assert_refused(1, "malformed");
    broker.process.wait_for_log("speaks HTTP");
    assert!(
        broker
            .process
            .stderr()
            .matches("closed the connection")
            .count()
            < 60,
        "repeated lines are not limited"
    );
}

#[test]
fn a_peer_that_never_reads_is_no_longer_read() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    (0..8).for_each(|_| drop(wire.send("T", "", &"x".repeat(30_000)).ok()));
    let pulls = wire
        .frame(11, 0, &Wire::pull_fields("T", 0, Value::Null), b"")
        .repeat(1000);
    wire.stream
        .set_write_timeout(Some(Duration::from_secs(1)))
        .unwrap();
    assert!(
        (0..1000).any(|_| wire.stream.write_all(&pulls).is_err()),
        "240 GB of replies were accepted"
    );
    assert_serves_within(&broker, 48);
}

#[test]
fn a_flood_of_large_sends_takes_bounded_memory() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "flushDiskType=SYNC_FLUSH");
    let mut wire = broker.wire();
    let send = wire.frame(
        310,
        2,
        &Wire::send_fields("T", "", Value::Null),
        &[7; 32 << 10],
    );
    for round in 0..8000 {
        wire.stream.write_all(&send).unwrap();
        if round % 1000 == 0 {
            assert_serves_within(&broker, 48);
        }
    }
    wait_until("all to be stored", || wire.offset(30, "T") == 8000);
}

#[test]
fn idle_connections_and_declared_lengths_take_little() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    )
    .unwrap();
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "maxConnections=10001");
    let mut connections = Vec::new();
    for number in 0..10_000 {
        let mut wire = broker.wire();
        if number % 1000 == 999 {
            wire.offset(30, "T");
        }
        wire.stream.write_all(&[0, 0xFF, 0, 0, 0, 0, 0, 9]).unwrap();
        connections.push(wire);
    }
    let mut last = broker.wire();
    last.send("T", "", "x").ok();
    assert_eq!(
        TcpStream::connect(&broker.address)
            .unwrap()
            .read(&mut [0])
            .unwrap(),
        0
    );
    broker.process.wait_for_log("maxConnections");
    assert!(broker.process.memory_kib("RssAnon") < 128 << 10);
}

#[test]
fn held_pulls_are_limited() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.create_topic("T", 1);
    let pull = wire.frame(
        11,
        0,
        &Wire::pull_fields("T", 0, json!({"sysFlag": 6})),
        b"",
    );
    wire.stream.write_all(&pull.repeat(32_769)).unwrap();
    wire.read()
        .unwrap()
        .1
        .assert_refused(2, "too many held pulls");
    assert_serves_within(&broker, 48);
}
