//! A Java 3.2.6 application under load, while servers are stopped, killed and swapped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use retrorocket_compat_tests::response::{PULL_NOT_FOUND, SLAVE_NOT_AVAILABLE};
use retrorocket_compat_tests::{Broker, Driver, Kind, NameServer, SLAVE, Site, wait_until};

#[track_caller]
fn await_routes(name_servers: &[NameServer], brokers: &[&str]) {
    for name_server in name_servers {
        name_server.await_route("T", brokers);
    }
}

fn count_repeats(bodies: &[String]) -> usize {
    bodies.len() - BTreeSet::from_iter(bodies).len()
}

/// How many queues the member's last 40 deliveries came from.
fn count_recent_queues(member: &Driver) -> usize {
    let deliveries = member.events("GOT");
    let recent = deliveries.iter().rev().take(40);
    let queues: BTreeSet<_> = recent.map(|got| &got["queue"]).collect();
    queues.len()
}

#[test]
fn a_clean_restart_repeats_nothing() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("T", 4);
    name_server.await_route("T", &["broker-a:0"]);
    let mut first = Driver::start(&site, &name_server.address);
    let mut second = Driver::start(&site, &name_server.address);
    first.run("consume group=g topic=T tags=A");
    second.run("consume group=g topic=T tags=A");
    first.run("send topic=T prefix=other tag=B count=8");
    assert_eq!(first.acknowledged().len(), 8);

    // The members may repeat messages until they have split the queues, so these are not counted.
    first.run("stream topic=T prefix=warm");
    wait_until("an even split", || {
        count_recent_queues(&first) == 2 && count_recent_queues(&second) == 2
    });
    first.run("pause");

    first.run("stream topic=T prefix=m");
    first.wait_for_more_sends(100);
    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    first.wait_for_more_sends(100);
    first.run("pause");

    let mut sent = first.acknowledged();
    sent.retain(|body| body.starts_with('m'));
    let received = || [first.received("g"), second.received("g")].concat();
    wait_until("every message", || {
        sent.is_subset(&BTreeSet::from_iter(received()))
    });
    let mut counted = received();
    counted.retain(|body| !body.starts_with("warm"));
    for body in &counted {
        assert!(
            body.starts_with('m'),
            "{body} has a tag that the group did not subscribe to"
        );
    }
    assert_eq!(count_repeats(&counted), 0);
}

/// Starts a `SYNC_MASTER` and its slave, and waits until both have the topic `T`.
fn start_pair(site: &Site, name_servers: &str, name: &str) -> (Broker, Broker) {
    let start = |role| {
        site.broker(
            Kind::Ours,
            name_servers,
            &format!("brokerName={name}\n{role}"),
        )
    };
    let master = start("brokerRole=SYNC_MASTER");
    let slave = start(SLAVE);
    master.wire().create_topic("T", 2);
    master.wire().await_send_ok();
    wait_until("the topic on the slave", || {
        slave.wire().pull("T", 0).code == PULL_NOT_FOUND
    });
    (master, slave)
}

/// A send that chooses its queue is not retried, so it fails until the client has new routes.
fn await_sends_by_key(app: &mut Driver) {
    let mut round = 0;
    wait_until("sends by key to follow the route", || {
        let failures_before = app.events("FAILED").len();
        round += 1;
        app.run(&format!(
            "send topic=T prefix=keyed{round}- count=8 byKey=true"
        ));
        // The client takes up to 30 s, and this pause bounds the messages that are sent meanwhile.
        std::thread::sleep(Duration::from_millis(500));
        app.events("FAILED").len() == failures_before
    });
}

fn assert_queues_were_read_in_order(app: &Driver, queue_count: usize) {
    let mut offsets_by_queue = BTreeMap::<String, Vec<usize>>::new();
    for got in app.events("GOT") {
        let queue = format!("queue {} of {}", got["queue"], got["broker"]);
        let offset = got["offset"].parse().unwrap();
        offsets_by_queue.entry(queue).or_default().push(offset);
    }
    assert_eq!(offsets_by_queue.len(), queue_count, "{offsets_by_queue:?}");
    for (queue, offsets) in offsets_by_queue {
        assert_eq!(offsets, Vec::from_iter(0..offsets.len()), "{queue}");
    }
}

#[test]
fn two_masters_and_two_slaves_lose_a_master() {
    let site = Site::default();
    let mut name_servers = [site.name_server(Kind::Ours), site.name_server(Kind::Ours)];
    let list = NameServer::list(&name_servers);
    let (mut master, _slave) = start_pair(&site, &list, "broker-a");
    let _other_pair = start_pair(&site, &list, "broker-b");
    let all_brokers = ["broker-a:0", "broker-a:1", "broker-b:0", "broker-b:1"];
    await_routes(&name_servers, &all_brokers);

    let mut app = Driver::start(&site, &list);
    app.run("stream topic=T prefix=plain");
    app.wait_for_more_sends(200);
    master.process.kill();
    name_servers[0].await_route("T", &["broker-a:1", "broker-b:0", "broker-b:1"]);
    app.wait_for_more_sends(200);
    app.run("pause");
    assert_eq!(app.events("FAILED"), []);
    await_sends_by_key(&mut app);

    app.run("consume group=g topic=T");
    app.wait_to_receive("g", &app.acknowledged());
    assert_queues_were_read_in_order(&app, 4);

    master.restart(&site, Kind::Ours);
    name_servers[0].process.kill();
    name_servers[0].restart(&site, Kind::Ours);
    name_servers[0].await_route("T", &all_brokers);
    app.run("stream topic=T prefix=after");
    wait_until("a send to the master that has returned", || {
        app.events("SENT")
            .iter()
            .any(|sent| sent["body"].starts_with("after") && sent["broker"] == "broker-a")
    });
    app.run("pause");
    app.wait_to_receive("g", &app.acknowledged());
    // The send that was in flight at the kill may have been stored by both masters.
    let repeats = count_repeats(&app.received("g"));
    assert!(repeats <= 1, "{repeats} messages were repeated");
}

/// Waits until the slave has ten messages that the master does not have yet.
fn await_replication(master: &Broker, slave: &Broker) {
    let goal = master.wire().max_offset("T") + 10;
    wait_until("the slave to follow", || {
        slave.wire().max_offset("T") >= goal
    });
}

#[test]
fn a_live_java_cluster_is_migrated_one_process_at_a_time() {
    let site = Site::default();
    let mut name_servers = [site.name_server(Kind::Java), site.name_server(Kind::Java)];
    let list = NameServer::list(&name_servers);
    let mut master = site.broker(Kind::Java, &list, "");
    let mut other_master = site.broker(Kind::Java, &list, "brokerName=broker-b");
    let mut slave = site.broker(Kind::Java, &list, SLAVE);
    master.wire().create_topic("T", 1);
    other_master.wire().create_topic("T", 1);
    let all_brokers = ["broker-a:0", "broker-a:1", "broker-b:0"];
    await_routes(&name_servers, &all_brokers);
    let mut app = Driver::start(&site, &list);
    app.run("consume group=g topic=T");
    app.run("stream topic=T prefix=m");
    await_replication(&master, &slave);

    name_servers[0].process.stop();
    name_servers[0].restart(&site, Kind::Ours);
    name_servers[0].await_route("T", &all_brokers);

    let replace = |broker: &mut Broker, kind| {
        broker.process.stop();
        broker.restart(&site, kind);
        await_routes(&name_servers, &all_brokers);
    };
    replace(&mut slave, Kind::Ours);
    await_replication(&master, &slave);
    replace(&mut master, Kind::Ours);
    await_replication(&master, &slave);
    replace(&mut other_master, Kind::Ours);
    await_replication(&master, &slave);
    // This step goes back, and puts a Java slave behind our master.
    replace(&mut slave, Kind::Java);
    await_replication(&master, &slave);

    name_servers[1].process.stop();
    name_servers[1].restart(&site, Kind::Ours);
    app.wait_for_more_sends(100);
    app.run("pause");
    app.wait_to_receive("g", &app.acknowledged());
    let on_master = master.wire().read_all("T");
    wait_until("equal copies", || slave.wire().read_all("T") == on_master);
}

fn check_empty_slave_catches_up(master_kind: Kind, slave_kind: Kind) {
    const SMALL_FILES: &str = "mapedFileSizeCommitLog=4096";
    let site = Site::default();
    let settings = format!("brokerRole=SYNC_MASTER\n{SMALL_FILES}");
    let (name_server, master) = site.single(master_kind, &settings);
    let mut wire = master.wire();
    for number in 0..200 {
        wire.send("T", "", &number.to_string())
            .assert_code(SLAVE_NOT_AVAILABLE);
    }

    let slave = site.broker(
        slave_kind,
        &name_server.address,
        &format!("{SLAVE}\n{SMALL_FILES}"),
    );
    wire.await_send_ok();
    slave.wire().await_message("T", 0);
    assert_eq!(slave.wire().read_all("T"), wire.read_all("T"));
}

#[test]
fn our_empty_slave_gets_all_history_and_counts_for_a_java_sync_master() {
    check_empty_slave_catches_up(Kind::Java, Kind::Ours);
}

#[test]
fn an_empty_java_slave_gets_all_history_and_counts_for_our_sync_master() {
    check_empty_slave_catches_up(Kind::Ours, Kind::Java);
}
