//! Clients that hold an old route, or a pull that a dead master will never answer.

use std::net::TcpStream;
use std::time::Duration;

use retrorocket_compat_tests::response::{PULL_NOT_FOUND, SERVICE_NOT_AVAILABLE, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    Answer, Broker, Kind, Replicas, SLAVE, Site, Wire, pull_flag, request, wait_for, wait_until,
};
use retrorocket_remoting::bodies::Route;
use rustix::process::Signal;
use serde_json::{Value, json};

const ANSWERED: &str = "answered the pulls that the former master held";

/// One process's connections to every replica, as a Java push consumer of `T` has them.
struct Consumer {
    wires: Vec<Wire>,
}

impl Consumer {
    fn join(brokers: &[Broker], client_id: &str) -> Self {
        let mut wires: Vec<Wire> = brokers.iter().map(Broker::wire).collect();
        for wire in &mut wires {
            wire.join(client_id, "readers", "T", "*").ok();
        }
        Self { wires }
    }

    /// Parks a pull at `offset`, under an id that the other connections have not used.
    fn park(&mut self, master: usize, offset: i64, subscription_version: i64) -> i32 {
        let wire = &mut self.wires[master];
        for _ in 0..50 {
            wire.max_offset("T");
        }
        let extra = json!({"sysFlag": pull_flag::SUSPEND, "subVersion": subscription_version});
        let fields = Wire::pull_fields("T", offset, extra);
        wire.start_call(request::PULL_MESSAGE, fields, b"")
    }

    /// The answers to nothing that was asked on the connection to this replica.
    fn stray_answers(&mut self, replica: usize) -> Vec<Answer> {
        // The first call may be answered before a queued frame is written, but the second is not.
        let wire = &mut self.wires[replica];
        wire.max_offset("T");
        wire.max_offset("T");
        let mut frames = wire.take_unclaimed();
        frames.retain(|frame| frame.is_response);
        frames
    }
}

fn await_copied_pulls(follower: &Broker, count: u64) {
    wait_until("the parked pulls to be copied", || {
        follower.wire().status("copiedParkedPulls") == Some(count)
    });
}

/// Three replicas whose topic `T` has one message. Returns them, and the master.
fn replicas_with_message(site: &Site, settings: &str) -> (Replicas, usize) {
    let replicas = Replicas::start(site, 1, 3, settings);
    let master = replicas.await_in_sync(3);
    let mut wire = replicas.brokers[master].wire();
    wire.create_topic("T", 1);
    wire.await_send_ok();
    wire.send("T", "", "first").ok();
    (replicas, master)
}

fn routed_id(replicas: &Replicas, broker: &Broker) -> i64 {
    replicas.await_routes("T");
    let route: Route = replicas.name_servers[0].wire().get_route("T").ok().json();
    let mut addresses = route.broker_datas[0].broker_addrs.iter();
    let (id, _) = addresses
        .find(|(_, address)| **address == broker.address)
        .unwrap();
    *id
}

/// Kills the master once its followers know this many parked pulls, and returns its successor.
fn kill_master(replicas: &mut Replicas, old: usize, parked: u64) -> usize {
    for follower in [(old + 1) % 3, (old + 2) % 3] {
        await_copied_pulls(&replicas.brokers[follower], parked);
    }
    replicas.brokers[old].process.kill();
    replicas.await_master_other_than(old)
}

#[test]
fn a_new_master_answers_a_lost_pull_and_keeps_its_client() {
    let site = Site::default();
    let (mut replicas, old) = replicas_with_message(&site, "");
    let mut consumer = Consumer::join(&replicas.brokers, "a");
    let ids: Vec<i64> = replicas
        .brokers
        .iter()
        .map(|broker| routed_id(&replicas, broker))
        .collect();
    let pull = consumer.park(old, 1, 1);
    let new = kill_master(&mut replicas, old, 1);

    let wire = &mut consumer.wires[new];
    let answer = wire.answer_to(pull);
    answer.assert_code(PULL_NOT_FOUND);
    assert_eq!(answer.number("nextBeginOffset"), 1);
    assert_eq!(answer.number("suggestWhichBrokerId"), ids[new]);
    let next = wire.pull_with("T", 0, json!({"subVersion": 1})).ok();
    assert_eq!(next.number("suggestWhichBrokerId"), ids[new]);
}

#[test]
fn the_other_follower_answers_a_lost_pull_too() {
    let site = Site::default();
    let (mut replicas, old) = replicas_with_message(&site, "");
    let mut consumer = Consumer::join(&replicas.brokers, "a");
    let pull = consumer.park(old, 1, 1);
    let new = kill_master(&mut replicas, old, 1);

    let other = (0..3).find(|index| ![old, new].contains(index)).unwrap();
    let answer = consumer.wires[other].answer_to(pull);
    assert_eq!(answer.number("nextBeginOffset"), 1);
}

#[test]
fn processes_that_share_a_client_id_get_no_answer() {
    let site = Site::default();
    let (mut replicas, old) = replicas_with_message(&site, "");
    let mut first = Consumer::join(&replicas.brokers, "container@1");
    first.park(old, 1, 1);
    await_copied_pulls(&replicas.brokers[(old + 1) % 3], 1);
    let mut twin = Consumer::join(&replicas.brokers, "container@1");
    let new = kill_master(&mut replicas, old, 1);

    replicas.brokers[new].process.wait_for_log(ANSWERED);
    assert!(first.stray_answers(new).is_empty());
    assert!(twin.stray_answers(new).is_empty());
}

#[test]
fn a_client_that_has_restarted_gets_no_answer() {
    let site = Site::default();
    let (mut replicas, old) = replicas_with_message(&site, "");
    let mut before = Consumer::join(&replicas.brokers, "container@1");
    before.park(old, 1, 1);
    await_copied_pulls(&replicas.brokers[(old + 1) % 3], 1);
    for wire in &mut before.wires {
        wire.leave("container@1", "readers");
    }
    let mut after = Consumer::join(&replicas.brokers, "container@1");
    let new = kill_master(&mut replicas, old, 1);

    replicas.brokers[new].process.wait_for_log(ANSWERED);
    assert!(after.stray_answers(new).is_empty());
}

#[test]
fn a_pull_without_a_subscription_version_gets_no_answer() {
    let site = Site::default();
    let (mut replicas, old) = replicas_with_message(&site, "");
    let mut like_rust = Consumer::join(&replicas.brokers, "rust");
    let mut like_java = Consumer::join(&replicas.brokers, "java");
    like_rust.park(old, 1, 0);
    like_rust.wires[old].max_offset("T");
    let pull = like_java.park(old, 1, 1);
    let new = kill_master(&mut replicas, old, 1);

    like_java.wires[new].answer_to(pull);
    assert!(like_rust.stray_answers(new).is_empty());
}

/// Returns the answer that a plain slave gives after its master has got this signal.
fn answer_of_slave_after(signal: Signal) -> Answer {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let master = site.broker(Kind::Ours, &name_server.address, "");
    master.wire().create_topic("T", 1);
    let brokers = [master, site.broker(Kind::Ours, &name_server.address, SLAVE)];
    let mut consumer = Consumer::join(&brokers, "a");
    let pull = consumer.park(0, 0, 1);
    await_copied_pulls(&brokers[1], 1);
    brokers[0].process.signal(signal);
    consumer.wires[1].answer_to(pull)
}

#[test]
fn a_slave_answers_for_a_master_that_is_killed() {
    let answer = answer_of_slave_after(Signal::KILL);
    assert_eq!(answer.number("suggestWhichBrokerId"), 1);
}

#[test]
fn a_slave_answers_for_a_frozen_master_once_the_name_server_has_dropped_that() {
    let answer = answer_of_slave_after(Signal::STOP);
    assert_eq!(answer.number("suggestWhichBrokerId"), 1);
}

/// Waits until a send through this follower succeeds.
#[track_caller]
fn await_relay(wire: &mut Wire) {
    wait_until("the relay", || wire.send("Probe", "", "x").is_ok());
}

#[test]
fn a_killed_master_comes_back_and_relays() {
    let site = Site::default();
    let (mut replicas, old) = replicas_with_message(&site, "");
    let new = kill_master(&mut replicas, old, 0);
    let mut member = replicas.brokers[new].wire();
    member.join("a", "readers", "T", "*").ok();
    replicas.brokers[old].restart(&site, Kind::Ours);
    replicas.await_in_sync(3);

    let mut wire = replicas.brokers[old].wire();
    await_relay(&mut wire);
    wire.send("T", "", "relayed").ok();
    assert_eq!(member.await_message("T", 1).bodies(), ["relayed"]);
    assert_eq!(wire.members("readers"), ["a"]);
    assert!(wire.lock("a", "readers", "T").grants_lock());
    assert!(!member.lock("b", "readers", "T").grants_lock());
}

#[test]
fn a_relayed_request_is_failed_when_the_master_goes_and_its_connection_stays() {
    let site = Site::default();
    let (replicas, old) = replicas_with_message(&site, "");
    let mut wire = replicas.brokers[(old + 1) % 3].wire();
    await_relay(&mut wire);
    replicas.brokers[old].process.signal(Signal::STOP);
    wire.send("T", "", "unknown")
        .assert_refused(SYSTEM_ERROR, "may or may not");
    await_relay(&mut wire);
}

#[test]
fn a_relayed_query_for_an_offset_is_never_failed() {
    let site = Site::default();
    let (replicas, old) = replicas_with_message(&site, "");
    let mut wire = replicas.brokers[(old + 1) % 3].wire();
    await_relay(&mut wire);
    replicas.brokers[old].process.signal(Signal::STOP);
    let query = json!({"consumerGroup": "readers", "topic": "T", "queueId": 0});
    wire.start_call(request::QUERY_CONSUMER_OFFSET, query, b"");
    wire.send("T", "", "unknown").assert_code(SYSTEM_ERROR);

    await_relay(&mut wire);
    assert_eq!(wire.take_unclaimed(), []);
}

#[test]
fn a_send_that_has_sat_out_a_freeze_is_not_relayed() {
    let site = Site::default();
    let (replicas, master) = replicas_with_message(&site, "");
    let follower = &replicas.brokers[(master + 1) % 3];
    let mut wire = follower.wire();
    await_relay(&mut wire);

    follower.process.signal(Signal::STOP);
    let fields = Wire::send_fields("T", "", Value::Null);
    let stale = wire.start_call(request::SEND_MESSAGE_V2, fields, b"stale");
    // The master counts a follower out only after longer than a client waits.
    replicas.await_in_sync(2);
    replicas.brokers[master].wire().send("T", "", "later").ok();
    follower.process.signal(Signal::CONT);

    wire.answer_to(stale).assert_code(SERVICE_NOT_AVAILABLE);
    await_relay(&mut wire);
    let mut masters = replicas.brokers[master].wire();
    assert_eq!(masters.read_all("T"), ["first", "later"]);
}

#[test]
fn a_stalled_group_is_restarted_at_every_broker_name() {
    let site = Site::default();
    let (mut replicas, old) = replicas_with_message(&site, "");
    let other = site.broker(Kind::Ours, &replicas.name_server_list, "brokerName=other");
    other.wire().create_topic("T", 1);
    wait_until("the other broker's route", || {
        replicas.name_servers[0].wire().routed("T").len() == 4
    });
    let mut consumer = Consumer::join(&replicas.brokers, "a");
    let mut at_other = other.wire();
    at_other.join("a", "readers", "T", "*").ok();
    at_other.request_with(request::NOTIFY_CONSUMER_IDS_CHANGED);

    let new = kill_master(&mut replicas, old, 0);
    replicas.brokers[old].restart(&site, Kind::Ours);
    at_other.request_with(request::NOTIFY_CONSUMER_IDS_CHANGED);
    assert_eq!(at_other.members("readers"), ["retrorocket@restart"]);
    at_other.request_with(request::NOTIFY_CONSUMER_IDS_CHANGED);
    assert_eq!(at_other.members("readers"), ["a"]);

    replicas.brokers[new]
        .process
        .wait_for_log("restarted a group");
    // Asking keeps a restart going, so the end is waited for first.
    let wire = &mut consumer.wires[new];
    for _ in ["joined", "hidden", "listed"] {
        wire.request_with(request::NOTIFY_CONSUMER_IDS_CHANGED);
    }
    assert_eq!(wire.members("readers"), ["a"]);
}

#[test]
fn a_frozen_name_server_soon_stops_accepting_connections() {
    let site = Site::default();
    let replicas = Replicas::controllers(&site, 3);
    let frozen = &replicas.name_servers[2];
    frozen.process.signal(Signal::STOP);
    let address = frozen.address.parse().unwrap();

    // Each connection that is accepted stands for a client that the name server now holds.
    let mut held = Vec::new();
    wait_for("a connection to be left unanswered", || {
        match TcpStream::connect_timeout(&address, Duration::from_secs(1)) {
            Ok(stream) => held.push(stream),
            Err(error) => return Some(error),
        }
        assert!(held.len() <= 20, "it goes on accepting connections");
        None
    });
    frozen.process.signal(Signal::CONT);
    frozen
        .wire()
        .call(request::GET_BROKER_CLUSTER_INFO, Value::Null, b"")
        .ok();
}
