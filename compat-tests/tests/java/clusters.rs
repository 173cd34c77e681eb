//! A Java 3.2.6 application under load, while servers are stopped, killed and swapped.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_compat_tests::{Driver, Kind, Site, wait_until};

const SLAVE: &str = "brokerRole=SLAVE\nbrokerId=1";

#[test]
fn a_clean_restart_repeats_nothing() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("T", 4);
    name_server.wire().await_route("T", &["broker-a:0"]);
    let [mut first, mut second] = [(); 2].map(|()| Driver::start(&site, &name_server.address));
    [&mut first, &mut second]
        .into_iter()
        .for_each(|member| member.run("consume group=g topic=T tags=A"));
    first.run("send topic=T prefix=other tag=B count=8");
    first.run("stream topic=T prefix=warm");
    let queues = |member: &Driver| {
        BTreeSet::from_iter(
            member
                .events("GOT")
                .into_iter()
                .rev()
                .take(40)
                .map(|got| got["queue"].clone()),
        )
    };
    wait_until("an even split", || {
        [&first, &second].map(|member| queues(member).len()) == [2, 2]
    });
    first.run("pause");

    first.run("stream topic=T prefix=m");
    first.wait_for_more_sends(100);
    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    first.wait_for_more_sends(100);
    first.run("pause");
    let received = || [first.received("g"), second.received("g")].concat();
    wait_until("every message", || {
        first
            .acknowledged()
            .iter()
            .filter(|body| body.starts_with('m'))
            .all(|body| received().contains(body))
    });
    let mut counted = received();
    counted.retain(|body| !body.starts_with("warm"));
    assert!(
        counted.iter().all(|body| body.starts_with('m')),
        "a filtered tag was delivered"
    );
    assert_eq!(counted.len(), BTreeSet::from_iter(&counted).len());
}

#[test]
fn two_masters_and_two_slaves_lose_a_master() {
    let site = Site::default();
    let mut name_servers = [(); 2].map(|()| site.name_server(Kind::Ours));
    let list = format!("{};{}", name_servers[0].address, name_servers[1].address);
    let [mut master, other] = ["a", "b"].map(|name| {
        site.broker(
            Kind::Ours,
            &list,
            &format!("brokerName=broker-{name}\nbrokerRole=SYNC_MASTER"),
        )
    });
    let slaves = ["a", "b"].map(|name| {
        site.broker(
            Kind::Ours,
            &list,
            &format!("brokerName=broker-{name}\n{SLAVE}"),
        )
    });
    for (master, slave) in [&master, &other].into_iter().zip(&slaves) {
        master.wire().create_topic("T", 2);
        wait_until("the slave", || {
            master.wire().send("Probe", "", "x").code == 0 && slave.wire().pull("T", 0).code == 19
        });
    }
    let everyone = ["broker-a:0", "broker-a:1", "broker-b:0", "broker-b:1"];
    name_servers
        .iter()
        .for_each(|name_server| name_server.wire().await_route("T", &everyone));

    let mut app = Driver::start(&site, &list);
    app.run("stream topic=T prefix=plain");
    app.wait_for_more_sends(200);
    master.process.kill();
    name_servers[0].wire().await_route("T", &everyone[1..]);
    app.wait_for_more_sends(200);
    app.run("pause");
    assert_eq!(app.events("FAILED"), []);
    let mut round = 0;
    wait_until("selector sends to follow the route", || {
        let failures = app.events("FAILED").len();
        round += 1;
        app.run(&format!(
            "send topic=T prefix=keyed{round}- count=8 byKey=true"
        ));
        std::thread::sleep(std::time::Duration::from_millis(500));
        app.events("FAILED").len() == failures
    });

    app.run("consume group=g topic=T");
    app.wait_to_receive("g", &app.acknowledged());
    let mut offsets = BTreeMap::<_, Vec<usize>>::new();
    for got in app.events("GOT") {
        offsets
            .entry((got["broker"].clone(), got["queue"].clone()))
            .or_default()
            .push(got["offset"].parse().unwrap());
    }
    assert!(
        offsets.len() == 4
            && offsets
                .values()
                .all(|offsets| offsets.iter().copied().eq(0..offsets.len())),
        "{offsets:?}"
    );

    master.restart(&site, Kind::Ours);
    name_servers[0].process.kill();
    name_servers[0].restart(&site, Kind::Ours);
    name_servers[0].wire().await_route("T", &everyone);
    app.run("stream topic=T prefix=after");
    wait_until("the master's share", || {
        app.events("SENT")
            .iter()
            .any(|sent| sent["body"].starts_with("after") && sent["broker"] == "broker-a")
    });
    app.run("pause");
    app.wait_to_receive("g", &app.acknowledged());
    let received = app.received("g");
    assert!(
        received.len() <= BTreeSet::from_iter(&received).len() + 1,
        "more repeats than the one send in flight"
    );
}

#[test]
fn a_live_java_cluster_is_migrated_one_process_at_a_time() {
    let site = Site::default();
    let mut name_servers = [(); 2].map(|()| site.name_server(Kind::Java));
    let list = format!("{};{}", name_servers[0].address, name_servers[1].address);
    let mut master = site.broker(Kind::Java, &list, "");
    let mut other = site.broker(Kind::Java, &list, "brokerName=broker-b");
    let mut slave = site.broker(Kind::Java, &list, SLAVE);
    [&master, &other]
        .iter()
        .for_each(|broker| broker.wire().create_topic("T", 1));
    let everyone = ["broker-a:0", "broker-a:1", "broker-b:0"];
    name_servers
        .iter()
        .for_each(|name_server| name_server.wire().await_route("T", &everyone));
    let mut app = Driver::start(&site, &list);
    app.run("consume group=g topic=T");
    app.run("stream topic=T prefix=m");
    let await_copy = |master: &retrorocket_compat_tests::Broker,
                      slave: &retrorocket_compat_tests::Broker| {
        let goal = master.wire().offset(30, "T") + 10;
        wait_until("the slave to follow", || {
            slave.wire().offset(30, "T") >= goal
        });
    };
    await_copy(&master, &slave);

    name_servers[0].process.stop();
    name_servers[0].restart(&site, Kind::Ours);
    name_servers[0].wire().await_route("T", &everyone);
    // The last step is a way back, and puts a Java slave behind our master.
    for (which, kind) in [
        (2, Kind::Ours),
        (0, Kind::Ours),
        (1, Kind::Ours),
        (2, Kind::Java),
    ] {
        let broker = [&mut master, &mut other, &mut slave]
            .into_iter()
            .nth(which)
            .unwrap();
        broker.process.stop();
        broker.restart(&site, kind);
        name_servers
            .iter()
            .for_each(|name_server| name_server.wire().await_route("T", &everyone));
        await_copy(&master, &slave);
    }
    name_servers[1].process.stop();
    name_servers[1].restart(&site, Kind::Ours);
    app.wait_for_more_sends(100);
    app.run("pause");
    app.wait_to_receive("g", &app.acknowledged());
    let masters = master.wire().read_all("T");
    wait_until("equal copies", || slave.wire().read_all("T") == masters);
}

#[test]
fn empty_slaves_of_either_kind_get_all_history_and_count_for_a_sync_master() {
    for (master_kind, slave_kind) in [(Kind::Java, Kind::Ours), (Kind::Ours, Kind::Java)] {
        let site = Site::default();
        let (name_server, master) = site.single(
            master_kind,
            "brokerRole=SYNC_MASTER\nmapedFileSizeCommitLog=4096",
        );
        let mut wire = master.wire();
        (0..200).for_each(|number| assert_eq!(wire.send("T", "", &number.to_string()).code, 11));
        let slave = site.broker(
            slave_kind,
            &name_server.address,
            &format!("{SLAVE}\nmapedFileSizeCommitLog=4096"),
        );
        wait_until("a send that the slave holds", || {
            wire.send("Probe", "", "x").code == 0
        });
        wait_until("the metadata", || slave.wire().pull("T", 0).code == 0);
        assert_eq!(slave.wire().read_all("T"), wire.read_all("T"));
    }
}
