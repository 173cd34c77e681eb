//! Automatic failover on real processes.
//!
//! `old` and `new` are the indices of the masters before and after an election.

use std::fs;
use std::io::Write;
use std::net::TcpStream;

use retrorocket_compat_tests::response::{
    FLUSH_SLAVE_TIMEOUT, PULL_NOT_FOUND, PULL_OFFSET_MOVED, QUERY_NOT_FOUND, SLAVE_NOT_AVAILABLE,
    SYSTEM_ERROR, TOPIC_NOT_EXIST,
};
use retrorocket_compat_tests::{
    Answer, Broker, Kind, Replicas, SLAVE, Site, Wire, assert_contains, http, message_flag,
    request, wait_for, wait_until,
};
use rustix::process::Signal;
use serde_json::{Value, json};

/// Waits until the broker answers `SEND_OK`, and then sends one message to `T`.
#[track_caller]
fn send_when_ready(wire: &mut Wire, body: &str) -> Answer {
    wire.await_send_ok();
    wire.send("T", "", body).ok()
}

/// Whether `client` gets the lock on the queue of `T`.
#[track_caller]
fn gets_lock(wire: &mut Wire, client: &str) -> bool {
    wire.lock(client, "g", "T").grants_lock()
}

/// Does what [`gets_lock`] does, on a broker that may not yet have taken over as the master.
fn gets_lock_when_ready(wire: &mut Wire, client: &str) -> bool {
    wait_for("an answer about the lock", || {
        wire.lock(client, "g", "T").if_ok()
    })
    .grants_lock()
}

/// The index of the other one of two replicas.
fn other_of_two(index: usize) -> usize {
    1 - index
}

/// The indices of the other two of three replicas.
fn others_of_three(index: usize) -> [usize; 2] {
    [(index + 1) % 3, (index + 2) % 3]
}

fn elect_command(broker: &Broker) -> String {
    format!("electMaster -b broker-a -a {}", broker.address)
}

/// The new master must ask about the transaction, and take only a commit with the right id.
fn check_transaction_completes(wire: &mut Wire, prepared: &Answer) {
    let log_offset = prepared.log_offset();
    wire.join("producer", "unused", "T", "*").ok();
    let question = wire.request_with(request::CHECK_TRANSACTION_STATE);
    assert_eq!(question.number("commitLogOffset"), log_offset);

    let wrong_id = json!({"transactionId": "epoch-99"});
    wire.end_transaction(log_offset, message_flag::COMMIT, wrong_id)
        .assert_refused(SYSTEM_ERROR, "lost in a failover");
    let right_id = json!({"transactionId": prepared.fields["transactionId"]});
    wire.end_transaction(log_offset, message_flag::COMMIT, right_id)
        .ok();
    assert_eq!(wire.await_message("New", 0).bodies(), ["prepared"]);
}

#[test]
fn a_new_master_has_messages_locks_offsets_delays_and_transactions() {
    let site = Site::default();
    let settings = "messageDelayLevel=3s\ntransactionTimeOut=100\ntransactionCheckInterval=100";
    let mut replicas = Replicas::start(&site, 3, 3, settings);
    let old = replicas.await_in_sync(3);
    let mut wire = replicas.brokers[old].wire();
    send_when_ready(&mut wire, "first");
    wire.commit("g", "T", 1);
    for broker in &replicas.brokers {
        wait_until("the offset", || {
            broker.wire().own_offset("g", "T") == Some(1)
        });
    }
    assert!(gets_lock(&mut wire, "owner"));
    let prepared = wire.prepare("New", "prepared");
    wire.send("T", "DELAY=1", "delayed").ok();
    replicas.brokers[old].process.kill();

    let new = replicas.await_master_other_than(old);
    let mut wire = replicas.brokers[new].wire();
    assert!(!gets_lock_when_ready(&mut wire, "rival"));
    assert!(gets_lock_when_ready(&mut wire, "owner"));
    assert_eq!(wire.await_message("T", 1).bodies()[0], "delayed");
    assert_eq!(wire.committed("g", "T"), 1);
    check_transaction_completes(&mut wire, &prepared);

    // The old master returns with an empty disk, and copies everything from the new one.
    fs::remove_dir_all(&replicas.brokers[old].root).unwrap();
    replicas.brokers[old].restart(&site, Kind::Ours);
    replicas.await_in_sync(3);
    wait_until("the same messages", || {
        replicas.brokers[old].wire().read_all("T") == wire.read_all("T")
    });
    let table = site.admin(&replicas.name_server_list, "getSyncStateSet");
    let in_sync_rows = table.matches("true").count();
    assert_eq!(in_sync_rows, 3, "{table}");
}

#[test]
fn what_only_a_deposed_master_has_is_never_seen_and_is_cut() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 3, "syncFlushTimeout=100");
    let old = replicas.await_in_sync(3);
    let mut old_wire = replicas.brokers[old].wire();
    wait_until("SEND_OK", || old_wire.send("T", "", "kept").is_ok());
    let queue_end = old_wire.max_offset("T");

    // Without a controller, the master cannot remove the stopped followers from the in-sync set.
    replicas.name_servers[0].process.kill();
    for follower in others_of_three(old) {
        replicas.brokers[follower].process.stop();
    }
    old_wire
        .send("T", "KEYS=k", "withdrawn")
        .assert_code(FLUSH_SLAVE_TIMEOUT);
    old_wire.pull("T", queue_end).assert_code(PULL_NOT_FOUND);
    assert_eq!(old_wire.max_offset("T"), queue_end);
    old_wire.find("T", "k").assert_code(QUERY_NOT_FOUND);

    replicas.brokers[old].process.signal(Signal::STOP);
    replicas.name_servers[0].restart(&site, Kind::Ours);
    for follower in others_of_three(old) {
        replicas.brokers[follower].restart(&site, Kind::Ours);
    }
    let new = replicas.await_master_other_than(old);
    let mut new_wire = replicas.brokers[new].wire();
    let later = send_when_ready(&mut new_wire, "later");
    assert_eq!(later.number("queueOffset"), queue_end);

    replicas.brokers[old].process.signal(Signal::CONT);
    replicas.await_in_sync(3);
    assert_eq!(old_wire.await_message("T", queue_end).bodies(), ["later"]);
    let dropped = replicas.brokers[old].dropped_bytes();
    assert_contains(&String::from_utf8_lossy(&dropped), "withdrawn");

    // The cut must outlast a crash.
    replicas.brokers[old].process.kill();
    replicas.brokers[old].restart(&site, Kind::Ours);
    wait_until("the same messages", || {
        replicas.brokers[old].wire().read_all("T") == new_wire.read_all("T")
    });
}

#[test]
fn a_follower_refuses_to_change_its_tables() {
    let site = Site::default();
    let replicas = Replicas::start(&site, 1, 2, "");
    let master = replicas.await_in_sync(2);
    replicas.brokers[master].wire().await_send_ok();

    let mut wire = replicas.brokers[other_of_two(master)].wire();
    wire.put_topic("Stray", 1, Value::Null)
        .assert_refused(SYSTEM_ERROR, "is a slave");
    wire.pull("Stray", 0).assert_code(TOPIC_NOT_EXIST);
    let clone = json!({"srcGroup": "g", "destGroup": "h", "topic": "T", "offline": true});
    wire.call(request::CLONE_GROUP_OFFSET, clone, b"")
        .assert_refused(SYSTEM_ERROR, "is a slave");
    wire.call(request::CLEAN_UNUSED_TOPIC, json!({}), b"")
        .assert_refused(SYSTEM_ERROR, "is a slave");
}

#[test]
fn a_replica_has_the_offsets_on_disk_before_it_counts_as_in_sync() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "flushConsumerOffsetInterval=3600000");
    let master = replicas.await_in_sync(2);
    let mut wire = replicas.brokers[master].wire();
    send_when_ready(&mut wire, "read");
    wire.commit("g", "T", 1);

    let follower = other_of_two(master);
    replicas.brokers[follower].process.kill();
    replicas.await_in_sync(1);
    fs::remove_dir_all(&replicas.brokers[follower].root).unwrap();
    replicas.brokers[follower].restart(&site, Kind::Ours);
    replicas.await_in_sync(2);

    let file = replicas.brokers[follower]
        .root
        .join("config/consumerOffset.json");
    assert_contains(&fs::read_to_string(file).unwrap(), "T@g");
}

#[test]
fn a_master_names_the_version_of_a_stream_that_it_does_not_speak() {
    let site = Site::default();
    let replicas = Replicas::start(&site, 1, 1, "");
    let master = &replicas.brokers[0];
    let mut follower = TcpStream::connect(master.replication_address()).unwrap();
    follower.write_all(b"\x7FRetro\x00\x01").unwrap();
    master
        .process
        .wait_for_log("speaks version 1 of the failover stream");
}

#[test]
fn a_handover_relays_and_a_master_outlives_its_controllers() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 3, 2, "");
    let old = replicas.await_in_sync(2);
    let new = other_of_two(old);
    let mut old_wire = replicas.brokers[old].wire();
    let mut new_wire = replicas.brokers[new].wire();
    let first_offset = send_when_ready(&mut old_wire, "0").number("queueOffset");

    assert!(gets_lock(&mut old_wire, "relayed"));
    new_wire.commit("late", "T", 1);
    old_wire.commit("other", "T", 1);

    // The sends go to the old master before, during and after the handover.
    let elect = elect_command(&replicas.brokers[new]);
    let mut sent = 1;
    std::thread::scope(|scope| {
        let handover = scope.spawn(|| site.retry_admin(&replicas.name_server_list, &elect));
        while !handover.is_finished() || sent < 100 {
            let answer = old_wire.send("T", "", &sent.to_string()).ok();
            assert_eq!(answer.number("queueOffset"), first_offset + sent);
            sent += 1;
        }
    });
    assert_eq!(replicas.await_master_other_than(old), new);
    assert!(!gets_lock(&mut new_wire, "direct"));
    assert!(gets_lock(&mut old_wire, "relayed"));
    assert_eq!(new_wire.committed("late", "T"), 1);
    assert_eq!(new_wire.committed("other", "T"), 1);

    for name_server in &mut replicas.name_servers {
        name_server.process.kill();
    }
    let last = new_wire.send("T", "", "last").ok();
    assert_eq!(last.number("queueOffset"), first_offset + sent);
}

#[test]
fn losing_the_only_copy_sends_consumers_back_to_the_cut() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    let old = replicas.await_in_sync(2);
    let new = other_of_two(old);
    let mut wire = replicas.brokers[old].wire();
    let cut = send_when_ready(&mut wire, "two copies").number("queueOffset") + 1;

    // A consumer reads a message that only the master has.
    replicas.brokers[new].process.stop();
    replicas.await_in_sync(1);
    wait_until("one copy", || {
        wire.send("T", "", "one copy").code == SLAVE_NOT_AVAILABLE
    });
    let read_to = wire.await_message("T", cut).number("nextBeginOffset");

    // The other replica is not elected while the master may still return with that message.
    replicas.brokers[old].process.kill();
    replicas.brokers[new].restart(&site, Kind::Ours);
    wait_until("a refusal", || {
        let output = site.run_admin(&replicas.name_server_list, "electMaster -b broker-a");
        output.stderr.contains("has no master")
    });

    fs::remove_dir_all(&replicas.brokers[old].root).unwrap();
    replicas.brokers[old].restart(&site, Kind::Ours);
    assert_eq!(replicas.await_in_sync(2), new);
    let mut wire = replicas.brokers[new].wire();
    for _ in cut..=read_to {
        send_when_ready(&mut wire, "new");
    }

    // Neither the consumer's commit nor its pull is believed until it has gone back to the cut.
    wire.commit("readers", "T", read_to);
    assert_eq!(wire.committed("readers", "T"), cut);
    let moved = wire.pull("T", read_to);
    moved.assert_code(PULL_OFFSET_MOVED);
    assert_eq!(moved.number("nextBeginOffset"), cut);
    wire.pull("T", cut).ok();
    assert_eq!(wire.pull("T", read_to).ok().bodies(), ["new"]);

    // Another member is sent back too, but no further than the group has committed since.
    let mut other_member = replicas.brokers[new].wire();
    other_member
        .pull("T", read_to)
        .assert_code(PULL_OFFSET_MOVED);
    wire.commit("readers", "T", read_to);
    other_member.pull("T", read_to).ok();
}

#[test]
fn a_master_and_its_slave_switch_to_failover_and_back() {
    let site = Site::default();
    let name_server = site.name_server_with(Kind::Ours, "enableControllerInNamesrv=true");
    let brokers = vec![
        site.broker(Kind::Ours, &name_server.address, "brokerRole=SYNC_MASTER"),
        site.broker(Kind::Ours, &name_server.address, SLAVE),
    ];
    let mut replicas = Replicas::new(vec![name_server], brokers);

    let mut bodies = Vec::new();
    for has_failover in [false, true, false, true] {
        let master = if has_failover {
            replicas.await_in_sync(2)
        } else {
            0
        };
        let body = bodies.len().to_string();
        send_when_ready(&mut replicas.brokers[master].wire(), &body);
        bodies.push(body);
        for broker in &replicas.brokers {
            wait_until("a full copy", || {
                broker.wire().pull("T", 0).bodies() == bodies
            });
        }

        let switch = format!("enableControllerMode={}", !has_failover);
        for index in [other_of_two(master), master] {
            assert!(replicas.brokers[index].process.stop().success());
            replicas.brokers[index].add_settings(&switch);
        }
        // The slave starts first, which must not make it the master.
        for broker in replicas.brokers.iter_mut().rev() {
            broker.restart(&site, Kind::Ours);
        }
    }
}

#[test]
fn an_operator_can_force_an_election_and_controllers_can_lose_their_disks() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 2, "");
    let first = replicas.await_in_sync(2);
    send_when_ready(&mut replicas.brokers[first].wire(), "kept");

    replicas.name_servers[0].process.kill();
    fs::remove_dir_all(replicas.controller_folder(&site, 0)).unwrap();
    replicas.name_servers[0].restart(&site, Kind::Ours);
    wait_until("a later epoch", || {
        replicas.brokers[first].wire().status("failoverEpoch") > Some(1)
    });

    // The master dies as the only replica in sync, so only force can elect the other.
    let old = replicas.await_in_sync(2);
    let new = other_of_two(old);
    replicas.brokers[new].process.kill();
    replicas.await_in_sync(1);
    replicas.brokers[old].process.kill();
    replicas.brokers[new].restart(&site, Kind::Ours);
    let force = elect_command(&replicas.brokers[new]) + " --force";
    site.retry_admin(&replicas.name_server_list, &force);

    assert_eq!(replicas.await_master_other_than(old), new);
    let mut wire = replicas.brokers[new].wire();
    assert_eq!(wire.await_message("T", 0).bodies(), ["kept"]);
}

/// The size of each in-sync set that the controller has logged since all replicas were first in
/// sync. No request shows a set that lasted only a moment. A line names the master, which is a
/// member, and the members, so the size is the number of brokers in the line.
fn in_sync_sizes_since_full(replicas: &Replicas) -> Vec<usize> {
    let count_brokers = |line: &str| {
        let is_named = |broker: &&Broker| line.contains(&broker.address);
        replicas.brokers.iter().filter(is_named).count()
    };
    let log = replicas.name_servers[0].process.stderr();
    log.lines()
        .filter(|line| line.contains("in sync") || line.contains("in_sync"))
        .map(count_brokers)
        .skip_while(|size| *size < replicas.brokers.len())
        .collect()
}

#[test]
fn a_stopping_master_leaves_two_in_sync_and_is_not_ready() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 1, 3, "");
    let old = replicas.await_in_sync(3);
    let mut wire = replicas.brokers[old].wire();
    send_when_ready(&mut wire, "so that offsets wait for the set");
    // A stopping master stays up to relay for as long as it has clients.
    drop(wire);

    assert!(replicas.brokers[old].process.stop().success());
    let new = replicas.await_in_sync(2);
    let epoch = replicas.brokers[new].wire().status("failoverEpoch");
    assert!(epoch >= Some(2), "no new epoch began: {epoch:?}");
    let sizes = wait_for("the controller to log the smaller set", || {
        let sizes = in_sync_sizes_since_full(&replicas);
        (sizes.last() == Some(&2)).then_some(sizes)
    });
    assert!(sizes.iter().all(|size| *size >= 2), "{sizes:?}");
    let table = site.admin(&replicas.name_server_list, "getSyncStateSet");
    assert_contains(&table, "unreachable");

    // The same broker becomes the master again, and is stopped while it has a client.
    let metrics_port = site.port();
    replicas.brokers[old].add_settings(&format!("metricsPromExporterPort={metrics_port}"));
    replicas.brokers[old].restart(&site, Kind::Ours);
    let broker = &replicas.brokers[old];
    site.retry_admin(&replicas.name_server_list, &elect_command(broker));
    replicas.await_master_other_than(new);
    let mut client = broker.wire();
    send_when_ready(&mut client, "connected");

    broker.process.signal(Signal::TERM);
    broker.process.wait_for_log("relaying");
    let readiness = http::get(&format!("127.0.0.1:{metrics_port}"), "/readyz");
    assert_eq!(readiness.status, http::SERVICE_UNAVAILABLE);
    client.send("T", "", "relayed").ok();
}
