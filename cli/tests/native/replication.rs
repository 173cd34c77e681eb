//! Masters and slaves of ours, with each other and with scripted peers.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use retrorocket_compat_tests::{Broker, Kind, NameServer, Site, Wire, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

const SMALL_FILES: &str = "mapedFileSizeCommitLog=4096";
const SLAVE: &str = "brokerRole=SLAVE\nbrokerId=1\nmapedFileSizeCommitLog=4096";

fn pair(site: &Site) -> (NameServer, Broker, Broker) {
    let (name_server, master) = site.single(
        Kind::Ours,
        &format!("brokerRole=SYNC_MASTER\n{SMALL_FILES}\nsyncFlushTimeout=60000"),
    );
    let slave = site.broker(Kind::Ours, &name_server.address, SLAVE);
    wait_until("the slave", || {
        master.wire().send("Probe", "", "x").code == 0
    });
    (name_server, master, slave)
}

fn await_bodies(broker: &Broker, topic: &str, bodies: &[impl AsRef<str>]) {
    let mut wire = broker.wire();
    wait_until("the slave to have it all", || {
        wire.pull(topic, 0).code != 17
            && wire
                .read_all(topic)
                .iter()
                .eq(bodies.iter().map(AsRef::as_ref))
    });
}

#[test]
fn a_new_slave_gets_all_history_and_then_every_change() {
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Ours, SMALL_FILES);
    let (mut wire, bodies) = (
        master.wire(),
        Vec::from_iter((0..200).map(|number| format!("m{number}"))),
    );
    bodies
        .iter()
        .for_each(|body| drop(wire.send("T", &format!("KEYS={body}"), body).ok()));
    wire.commit("readers", "T", 7);
    let slave = site.broker(Kind::Ours, &name_server.address, SLAVE);
    await_bodies(&slave, "T", &bodies);
    let mut copy = slave.wire();
    assert_eq!(copy.find("T", "m3").bodies(), ["m3"]);
    copy.send("T", "", "x").assert_refused(14, "slave");
    wait_until("the offset", || copy.committed("readers", "T") == 7);
    wire.commit("readers", "T", 2);
    wait_until("a deliberate reset", || copy.committed("readers", "T") == 2);

    wire.call(215, json!({"topic": "T"}), b"").ok();
    wire.send("T", "", "second life").ok();
    wait_until("the deletion", || copy.offset(31, "T") == 200);
    await_bodies(&slave, "T", &["second life"]);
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
    let mut silent = TcpStream::connect(("127.0.0.1", master.port + 1)).unwrap();
    assert_eq!(wire.send("T", "", "a connection is no slave").code, 11);
    silent.write_all(&0u64.to_be_bytes()).unwrap();
    silent.read_exact(&mut [0; 12]).unwrap();
    assert_eq!(wire.send("T", "", "never reported").code, 12);
    assert_eq!(wire.send("T", "WAIT=false", "not waited for").code, 0);
    silent.write_all(&(1u64 << 30).to_be_bytes()).unwrap();
    master.process.wait_for_log("which it was never sent");
    assert_eq!(wire.send("T", "", "a boast is not believed").code, 11);
}

#[test]
fn what_was_acknowledged_is_on_the_slave_and_progress_there_survives() {
    let site = Site::default();
    let (name_server, mut master, mut slave) = pair(&site);
    master.wire().create_topic("T", 1);
    await_bodies(&slave, "T", &[""; 0]);
    let bodies = ["a", "b", "c"];
    bodies
        .iter()
        .for_each(|body| drop(master.wire().send("T", "", body).ok()));
    master.wire().commit("readers", "T", 1);
    wait_until("the offset", || slave.wire().committed("readers", "T") == 1);
    master.process.kill();
    assert_eq!(slave.wire().read_all("T"), bodies);
    name_server.wire().await_route("T", &["broker-a:1"]);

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
    let (_name_server, master, slave) = pair(&site);
    master.wire().send("T", "", "a").ok();
    await_bodies(&slave, "T", &["a"]);
    let answer = slave.wire().pull("T", 5);
    assert_eq!((answer.code, answer.number("nextBeginOffset")), (20, 5));
    let mut reader = slave.wire();
    let held = reader.ask(11, Wire::pull_fields("T", 1, json!({"sysFlag": 6})), b"");
    master.wire().send("T", "", "b").ok();
    assert_eq!(reader.answer_to(held).bodies(), ["b"]);
}

#[test]
fn a_master_that_returns_empty_never_corrupts_its_slave() {
    let site = Site::default();
    let (_name_server, mut master, slave) = pair(&site);
    master.wire().send("T", "", "precious").ok();
    await_bodies(&slave, "T", &["precious"]);
    master.process.kill();
    slave.process.signal(Signal::STOP);
    std::fs::remove_dir_all(&master.root).unwrap();
    master.restart(&site, Kind::Ours);
    // By the time the slave is back, the new log is longer than its own.
    (0..100).for_each(|_| assert_eq!(master.wire().send("U", "", "other").code, 11));
    slave.process.signal(Signal::CONT);
    slave.process.wait_for_log("does not have this slave's log");
    assert_eq!(slave.wire().read_all("T"), ["precious"]);
    assert_eq!(slave.wire().offset(30, "U"), 0);
}

#[test]
fn a_slave_neither_stores_nor_acknowledges_garbage() {
    let site = Site::default();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let slave = site.broker(
        Kind::Ours,
        "",
        &format!(
            "{SLAVE}\nhaMasterAddress={}",
            listener.local_addr().unwrap()
        ),
    );
    for (length, cause) in [
        (200u32, "magic number is wrong"),
        (5000, "mapedFileSizeCommitLog"),
    ] {
        let (mut stream, mut reports) = (listener.accept().unwrap().0, Vec::new());
        stream
            .write_all(
                &[
                    &[0; 8][..],
                    &length.to_be_bytes(),
                    &vec![7; length as usize],
                ]
                .concat(),
            )
            .unwrap();
        _ = stream.read_to_end(&mut reports);
        assert!(reports.iter().all(|byte| *byte == 0));
        slave.process.wait_for_log(cause);
    }
    assert_eq!(slave.wire().status("commitLogMaxOffset"), Some(0));
}

#[test]
fn a_frozen_master_leaves_the_routes_and_returns() {
    let site = Site::default();
    let (name_server, master, _slave) = pair(&site);
    master.process.signal(Signal::STOP);
    // A Java broker's lease would outlast the harness's patience.
    name_server.wire().await_route("Probe", &["broker-a:1"]);
    master.process.signal(Signal::CONT);
    name_server
        .wire()
        .await_route("Probe", &["broker-a:0", "broker-a:1"]);
    assert_eq!(master.wire().call(28, Value::Null, b"").code, 0);
}
