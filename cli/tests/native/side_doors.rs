//! With accounts on, servers prove themselves to each other, and nobody else passes for one.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use retrorocket_compat_tests::response::NO_PERMISSION;
use retrorocket_compat_tests::{
    Account, Broker, Kind, PATIENCE, Replicas, SLAVE, Site, Wire, assert_contains, request,
    wait_for, wait_until,
};
use serde_json::Value;

const NEWCOMER: Account = Account {
    key: "newcomer",
    secret: "secret-of-a-newcomer",
};
const ADD_NEWCOMER: &str =
    "updateAclConfig -c DefaultCluster -a newcomer -s secret-of-a-newcomer -t T=PUB|SUB -u SUB";

/// Asks for the log as a Java slave does, and returns whether any of it comes.
fn gives_its_log(broker: &Broker) -> bool {
    let mut stream = TcpStream::connect(broker.replication_address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(&0_u64.to_be_bytes()).unwrap();
    stream.read(&mut [0]).is_ok_and(|count| count > 0)
}

#[test]
fn only_a_slave_that_knows_the_secret_gets_the_log_and_the_accounts() {
    let site = Site::default();
    let accounts = site.with_accounts();
    let name_server = site.name_server_with(Kind::Ours, accounts);
    let master = site.broker(Kind::Ours, &name_server.address, accounts);
    site.admin_as(Account::ADMIN, &name_server.address, ADD_NEWCOMER)
        .ok();
    master.wire_of(NEWCOMER).send("T", "", "x").ok();
    assert!(!gives_its_log(&master));

    fs::write(site.path().join("other.secret"), "the-secret-of-another").unwrap();
    let address = master.replication_address();
    let settings =
        format!("{accounts}{SLAVE}\nhaMasterAddress={address}\nclusterSecretFile=other.secret");
    let mut slave = site.broker(Kind::Ours, &name_server.address, &settings);
    master.process.wait_for_log("does not fit");
    name_server.process.wait_for_log("RegisterBroker");
    assert_eq!(slave.wire_of(Account::ADMIN).max_offset("T"), 0);

    slave.process.stop();
    slave.add_settings(accounts);
    slave.restart(&site, Kind::Ours);
    let mut wire = slave.wire_of(NEWCOMER);
    wait_until("the copy", || wire.pull("T", 0).is_ok());
}

#[test]
fn a_listed_address_copies_and_polls_as_a_java_slave_does_but_reads_no_account() {
    let site = Site::default();
    let settings = format!("{}replicationAllowList=127.0.0.1", site.with_accounts());
    let master = site.broker(Kind::Ours, "", &settings);
    master.wire_of(Account::APPLICATION).send("T", "", "x").ok();
    assert!(gives_its_log(&master));
    let mut wire = master.wire();
    wire.call(request::GET_ALL_TOPIC_CONFIG, Value::Null, b"")
        .ok();
    wire.call(request::GET_ACCOUNTS, Value::Null, b"")
        .assert_code(NO_PERMISSION);
    wire.pull("T", 0).assert_code(NO_PERMISSION);
    let mut limited = master.wire_of(Account::NEIGHBOUR);
    limited
        .call(request::GET_ALL_TOPIC_CONFIG, Value::Null, b"")
        .assert_code(NO_PERMISSION);
}

#[test]
fn a_recorded_registration_cannot_be_replayed() {
    let site = Site::default();
    let accounts = site.with_accounts();
    let name_server = site.name_server_with(Kind::Ours, accounts);
    let tap = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let tap_address = tap.local_addr().unwrap().to_string();
    let target = name_server.address.clone();
    let recording = std::thread::spawn(move || {
        let (mut broker, _) = tap.accept().unwrap();
        let mut server = TcpStream::connect(target).unwrap();
        let mut back = [&server, &broker].map(|stream| stream.try_clone().unwrap());
        std::thread::spawn(move || {
            let [from, to] = &mut back;
            std::io::copy(from, to)
        });
        let mut recorded = Vec::new();
        let mut chunk = [0; 4096];
        while let Ok(count @ 1..) = broker.read(&mut chunk) {
            recorded.extend(&chunk[..count]);
            server.write_all(&chunk[..count]).unwrap();
        }
        recorded
    });
    let mut broker = site.broker(Kind::Ours, &tap_address, accounts);
    name_server.await_route("TBW102", &["broker-a:0"]);
    broker.process.kill();

    let mut replay = name_server.wire();
    replay.stream.write_all(&recording.join().unwrap()).unwrap();
    let mut challenge = [0; 16];
    replay.stream.read_exact(&mut challenge).unwrap();
    replay.read_frame().unwrap().assert_code(NO_PERMISSION);
}

#[test]
fn accounts_survive_a_failover_and_a_relayed_request_keeps_its_sender() {
    let site = Site::default();
    let tls = site.with_mutual_tls().replace("enforcing", "permissive");
    let settings = format!("{}{tls}tls.enable=true\n", site.with_accounts());
    let mut replicas = Replicas::controllers_with(&site, 3, &settings);
    replicas.account = Some(Account::ADMIN);
    for _ in 0..3 {
        let settings = format!("{settings}enableControllerMode=true");
        let broker = site.broker(Kind::Ours, &replicas.name_server_list, &settings);
        replicas.brokers.push(broker);
    }
    let master = replicas.await_in_sync(3);
    let admin = |line| site.admin_as(Account::ADMIN, &replicas.name_server_list, line);
    admin(ADD_NEWCOMER).ok();
    admin("aclReport").ok();
    assert!(!gives_its_log(&replicas.brokers[master]));

    let follower = &replicas.brokers[(master + 1) % 3];
    let mut wire =
        Wire::connect_from([127, 0, 0, 2].into(), &follower.address).signing_as(NEWCOMER);
    let sent = wait_for("a relayed send", || wire.send("T", "", "x").if_ok());
    assert_eq!(sent.store_port(), replicas.brokers[master].port);
    let stored = replicas.brokers[master]
        .wire_of(NEWCOMER)
        .await_message("T", 0);
    assert_eq!(
        stored.records()[0].born_host().ip().octets(),
        [127, 0, 0, 2]
    );
    // Only the master can judge this one, and must not take it for the follower's own.
    let mut neighbour = follower.wire_of(Account::NEIGHBOUR);
    let refused = neighbour.commit_transaction(sent.log_offset());
    refused.assert_refused(NO_PERMISSION, "topic:T");

    replicas.brokers[master].process.kill();
    let successor = replicas.await_master_other_than(master);
    let mut wire = replicas.brokers[successor].wire_of(NEWCOMER);
    wait_until("a send to the new master", || {
        wire.send("T", "", "y").is_ok()
    });
}

#[test]
fn the_clusters_secret_is_changed_without_losing_accounts() {
    let site = Site::default();
    let accounts = site.with_accounts();
    let mut broker = site.broker(Kind::Ours, "", &format!("{accounts}clusterSecretFile="));
    let add = ADD_NEWCOMER.replace("-c DefaultCluster", &format!("-b {}", broker.address));
    site.admin_as(Account::ADMIN, &site.address(), &add).ok();
    broker.add_settings(accounts);

    let mut restart_with = |secrets: &str| {
        fs::write(site.path().join("cluster.secret"), secrets).unwrap();
        broker.process.stop();
        broker.restart(&site, Kind::Ours);
        broker.wire_of(NEWCOMER).send("T", "", "x")
    };
    restart_with("the-first-long-secret").ok();
    restart_with("the-second-long-secret\nthe-first-long-secret").ok();
    restart_with("the-second-long-secret").ok();
    restart_with("an-unrelated-long-secret").assert_code(NO_PERMISSION);
    let findings = broker
        .wire_of(Account::ADMIN)
        .call(request::GET_FINDINGS, Value::Null, b"");
    assert_contains(findings.text(), "newcomer");
}
