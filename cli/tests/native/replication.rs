//! Masters and slaves of ours, with each other and with scripted peers.
//!
//! On the replication port a slave reports its log offset in 8 bytes. The master sends parts of the
//! log, each after a header with its offset in 8 bytes and its length in 4.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use retrorocket_compat_tests::response::{
    FLUSH_SLAVE_TIMEOUT, PULL_RETRY_IMMEDIATELY, SERVICE_NOT_AVAILABLE, SLAVE_NOT_AVAILABLE,
    TOPIC_NOT_EXIST,
};
use retrorocket_compat_tests::{
    Broker, Kind, NameServer, PATIENCE, SLAVE, Site, Wire, pull_flag, request, wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

const SMALL_FILES: &str = "mapedFileSizeCommitLog=4096";
const PART_HEADER_BYTES: usize = 12;

fn start_slave(site: &Site, name_server: &NameServer) -> Broker {
    site.broker(
        Kind::Ours,
        &name_server.address,
        &format!("{SLAVE}\n{SMALL_FILES}"),
    )
}

/// Starts a name server, a `SYNC_MASTER` and its slave, and waits until the slave follows.
fn start_pair(site: &Site) -> (NameServer, Broker, Broker) {
    let settings = format!("brokerRole=SYNC_MASTER\n{SMALL_FILES}\nsyncFlushTimeout=60000");
    let (name_server, master) = site.single(Kind::Ours, &settings);
    let slave = start_slave(site, &name_server);
    master.wire().await_send_ok();
    (name_server, master, slave)
}

/// Waits until the slave knows the topic `T`, and has exactly these messages in it.
#[track_caller]
fn await_bodies(slave: &Broker, bodies: &[&str]) {
    let mut wire = slave.wire();
    wait_until("the slave to have it all", || {
        wire.pull("T", 0).code != TOPIC_NOT_EXIST && wire.read_all("T") == bodies
    });
}

#[test]
fn a_new_slave_gets_all_history_and_then_every_change() {
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Ours, SMALL_FILES);
    let mut master_wire = master.wire();
    let bodies: Vec<String> = (0..200).map(|number| format!("m{number}")).collect();
    let bodies: Vec<&str> = bodies.iter().map(String::as_str).collect();
    for body in &bodies {
        master_wire.send("T", &format!("KEYS={body}"), body).ok();
    }
    master_wire.commit("readers", "T", 7);

    let slave = start_slave(&site, &name_server);
    await_bodies(&slave, &bodies);
    let mut slave_wire = slave.wire();
    assert_eq!(slave_wire.find("T", "m3").bodies(), ["m3"]);
    slave_wire
        .send("T", "", "x")
        .assert_refused(SERVICE_NOT_AVAILABLE, "slave");
    wait_until("the offset", || slave_wire.committed("readers", "T") == 7);

    master_wire.commit("readers", "T", 2);
    wait_until("a deliberate reset", || {
        slave_wire.committed("readers", "T") == 2
    });

    master_wire.delete_topic("T");
    master_wire.send("T", "", "second life").ok();
    wait_until("the deletion", || slave_wire.min_offset("T") == 200);
    await_bodies(&slave, &["second life"]);
}

#[test]
fn success_needs_a_slave_that_holds_the_message() {
    let site = Site::default();
    let master = site.broker(
        Kind::Ours,
        "",
        "brokerRole=SYNC_MASTER\nflushDiskType=SYNC_FLUSH",
    );
    let mut wire = master.wire();
    let mut scripted_slave = TcpStream::connect(master.replication_address()).unwrap();
    wire.send("T", "", "a connection is no slave")
        .assert_code(SLAVE_NOT_AVAILABLE);

    scripted_slave.write_all(&0u64.to_be_bytes()).unwrap();
    scripted_slave
        .read_exact(&mut [0; PART_HEADER_BYTES])
        .unwrap();
    wire.send("T", "", "never reported")
        .assert_code(FLUSH_SLAVE_TIMEOUT);
    wire.send("T", "WAIT=false", "not waited for").ok();

    let beyond_the_log: u64 = 1 << 30;
    scripted_slave
        .write_all(&beyond_the_log.to_be_bytes())
        .unwrap();
    master.process.wait_for_log("which it was never sent");
    wire.send("T", "", "a false report is not believed")
        .assert_code(SLAVE_NOT_AVAILABLE);
}

#[test]
fn what_was_acknowledged_is_on_the_slave_and_progress_there_survives() {
    let site = Site::default();
    let (name_server, mut master, mut slave) = start_pair(&site);
    master.wire().create_topic("T", 1);
    await_bodies(&slave, &[]);
    let bodies = ["a", "b", "c"];
    for body in bodies {
        master.wire().send("T", "", body).ok();
    }
    master.wire().commit("readers", "T", 1);
    wait_until("the offset", || slave.wire().committed("readers", "T") == 1);
    master.process.kill();
    assert_eq!(slave.wire().read_all("T"), bodies);
    name_server.await_route("T", &["broker-a:1"]);

    slave.wire().commit("readers", "T", 3);
    slave.process.stop();
    slave.restart(&site, Kind::Ours);
    master.restart(&site, Kind::Ours);
    wait_until("the master to hear", || {
        master.wire().committed("readers", "T") == 3
    });
    assert_eq!(slave.wire().committed("readers", "T"), 3);
}

#[test]
fn d16_a_lagging_slave_never_sends_a_consumer_back() {
    let site = Site::default();
    let (_name_server, master, slave) = start_pair(&site);
    master.wire().send("T", "", "a").ok();
    await_bodies(&slave, &["a"]);

    let beyond_the_end = slave.wire().pull("T", 5);
    beyond_the_end.assert_code(PULL_RETRY_IMMEDIATELY);
    assert_eq!(beyond_the_end.number("nextBeginOffset"), 5);

    let mut reader = slave.wire();
    let held = reader.start_held_pull("T", 1, pull_flag::SUBSCRIPTION);
    master.wire().send("T", "", "b").ok();
    assert_eq!(reader.answer_to(held).bodies(), ["b"]);
}

#[test]
fn a_master_that_returns_empty_never_corrupts_its_slave() {
    let site = Site::default();
    let (_name_server, mut master, slave) = start_pair(&site);
    master.wire().send("T", "", "precious").ok();
    await_bodies(&slave, &["precious"]);

    master.process.kill();
    slave.process.signal(Signal::STOP);
    fs::remove_dir_all(&master.root).unwrap();
    master.restart(&site, Kind::Ours);
    // By the time the slave wakes, the master's new log is longer than the slave's.
    for _ in 0..100 {
        master
            .wire()
            .send("U", "", "other")
            .assert_code(SLAVE_NOT_AVAILABLE);
    }
    slave.process.signal(Signal::CONT);

    slave.process.wait_for_log("does not have this slave's log");
    assert_eq!(slave.wire().read_all("T"), ["precious"]);
    assert_eq!(slave.wire().max_offset("U"), 0);
}

/// Plays the master for one connection, and sends this much garbage as the start of the log. The
/// slave must report no offset but 0, and must hang up.
fn feed_garbage(listener: &TcpListener, length: u32) {
    let (mut stream, _) = listener.accept().unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut first_report = [0; 8];
    stream.read_exact(&mut first_report).unwrap();
    assert_eq!(u64::from_be_bytes(first_report), 0);

    let mut part = Vec::new();
    part.extend(0u64.to_be_bytes());
    part.extend(length.to_be_bytes());
    part.extend(vec![7; length as usize]);
    stream.write_all(&part).unwrap();

    let mut reports = Vec::new();
    if let Err(error) = stream.read_to_end(&mut reports) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    assert!(reports.iter().all(|byte| *byte == 0), "{reports:?}");
}

#[test]
fn a_slave_neither_stores_nor_acknowledges_garbage() {
    let site = Site::default();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let master_address = listener.local_addr().unwrap();
    let settings = format!("{SLAVE}\n{SMALL_FILES}\nhaMasterAddress={master_address}");
    let slave = site.broker(Kind::Ours, "", &settings);

    feed_garbage(&listener, 200);
    slave.process.wait_for_log("magic number is wrong");
    // This part is longer than one of the slave's files.
    feed_garbage(&listener, 5000);
    slave.process.wait_for_log("mapedFileSizeCommitLog");
    assert_eq!(slave.wire().status("commitLogMaxOffset"), Some(0));
}

#[test]
fn a_frozen_master_leaves_the_routes_and_returns() {
    let site = Site::default();
    let (name_server, master, _slave) = start_pair(&site);
    master.process.signal(Signal::STOP);
    // The lease of a Java broker would not end before this wait gives up.
    name_server.await_route("Probe", &["broker-a:1"]);
    master.process.signal(Signal::CONT);
    name_server.await_route("Probe", &["broker-a:0", "broker-a:1"]);
    assert!(master.wire().runtime_info().is_some());
}

#[test]
fn a_slave_copies_more_offsets_than_fit_in_a_frame() {
    const LARGEST_FRAME_BYTES: usize = 16 << 20;
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Ours, "");
    let mut wire = master.wire();
    let topic = "T".repeat(127);
    wire.send(&topic, "", "x").ok();
    let group = |number: usize| format!("{number:0>240}");
    let count = LARGEST_FRAME_BYTES / (topic.len() + group(0).len());
    let commits = (0..count).map(|number| Wire::commit_fields(&group(number), &topic, 0, 1));
    wire.call_for_each(request::UPDATE_CONSUMER_OFFSET, commits);

    let slave = site.broker(Kind::Ours, &name_server.address, SLAVE);
    let mut slaves_wire = slave.wire();
    for number in [0, count - 1] {
        wait_until("an offset", || {
            let fields = json!({"consumerGroup": group(number), "topic": topic, "queueId": 0});
            let answer = slaves_wire.call(request::QUERY_CONSUMER_OFFSET, fields, b"");
            answer.is_ok() && answer.number("offset") == 1
        });
    }

    // A Java slave asks for the whole table.
    wire.start_call(request::GET_ALL_CONSUMER_OFFSET, Value::Null, b"");
    master.process.wait_for_log("too many for a Java slave");
}
