//! The runbooks of `docs/brokers.md`, `docs/backup.md` and `docs/adjusting.md`, under a Java
//! application's load.

use std::collections::BTreeSet;
use std::fs;

use retrorocket_compat_tests::response::NO_PERMISSION;
use retrorocket_compat_tests::{
    Broker, Driver, Kind, Runbook, SLAVE, Site, Wire, assert_contains, request, send_field,
    wait_until,
};
use serde_json::json;

fn await_send_to(app: &Driver, broker_name: &str) {
    let before = app.events("SENT").len();
    wait_until(&format!("a send to {broker_name}"), || {
        app.events("SENT")[before..]
            .iter()
            .any(|sent| sent["broker"] == broker_name)
    });
}

fn acknowledged_with(app: &Driver, prefix: &str) -> BTreeSet<String> {
    let mut bodies = app.acknowledged();
    bodies.retain(|body| body.starts_with(prefix));
    bodies
}

#[test]
fn a_new_broker_gets_the_clusters_settings_and_no_message_is_missed() {
    let site = Site::default();
    // With this, a group that has no offset in a new queue would start at its end.
    let settings = "accessMessageInMemoryMaxRatio=0";
    let (name_server, first) = site.single(Kind::Ours, settings);
    let list = &name_server.address;
    site.retry_admin(list, "updateTopic -t Orders -c DefaultCluster -r 3 -w 3");
    site.admin(list, "updateSubGroup -g billing -c DefaultCluster -r 5");
    name_server.await_route("Orders", &["broker-a:0"]);
    site.admin(list, "updateTopicQuota -t Orders --messages 5000");
    let mut app = Driver::start_eager(&site, list);
    app.run("consume group=billing topic=Orders defaultStart=true");
    wait_until("the group's offsets", || {
        first.wire().own_offset("billing", "Orders").is_some()
    });
    app.run("leave group=billing");
    app.run("stream topic=Orders prefix=m");

    let _new = site.broker(
        Kind::Ours,
        list,
        &format!("brokerName=broker-c\n{settings}"),
    );
    name_server.await_route("SELF_TEST_TOPIC", &["broker-a:0", "broker-c:0"]);
    let mut runbook = Runbook::open(&site, "brokers.md", "Adding a broker", list);
    assert_contains(&runbook.run(2), "2 topics, 1 groups and 1 quotas");
    runbook.run(3);
    await_send_to(&app, "broker-c");
    app.wait_for_more_sends(50);
    app.run("pause");

    app.run("consume group=billing topic=Orders defaultStart=true");
    app.wait_to_receive("billing", &app.acknowledged());
    assert_eq!(
        site.admin(list, "getConsumerConfig -g billing")
            .matches("=  5\n")
            .count(),
        2
    );
    assert_contains(&runbook.run(2), "0 topics, 0 groups and 0 quotas");
}

#[test]
fn a_drained_broker_is_removed_with_nothing_stranded() {
    let site = Site::default();
    let settings = "messageDelayLevel=1s 8s 1s 1s 1s\ntransactionTimeOut=8000";
    let (name_server, _kept) = site.single(Kind::Ours, settings);
    let list = &name_server.address;
    let mut drained = site.broker(
        Kind::Ours,
        list,
        &format!("brokerName=broker-b\n{settings}"),
    );
    name_server.await_route("SELF_TEST_TOPIC", &["broker-a:0", "broker-b:0"]);
    site.admin(list, "updateTopic -t Orders -c DefaultCluster -r 1 -w 1");
    name_server.await_route("Orders", &["broker-a:0", "broker-b:0"]);
    site.admin(list, "updateSubGroup -g billing -c DefaultCluster");
    drained.wire().commit("billing", "Orders", 0);
    let mut app = Driver::start_eager(&site, list);
    app.run("stream topic=Orders prefix=m pauseMillis=100");
    await_send_to(&app, "broker-b");
    app.run("send topic=Orders prefix=open transaction=UNKNOW count=4");
    app.run("send topic=Orders prefix=delayed delay=2 count=4");

    let mut runbook = Runbook::open(&site, "brokers.md", "Removing a broker", list);
    let mut drain = runbook.start(1);
    drain.wait_for_lines("open transactions", 1);
    // Each message fails once, so retries come up during the drain.
    app.run("consume group=billing topic=Orders retryLevel=1");
    runbook.finish(1, drain);
    drained
        .wire()
        .send("Orders", "", "late")
        .assert_refused(NO_PERMISSION, "has been drained");
    drained.process.stop();
    runbook.run(3);

    app.run("pause");
    assert_eq!(app.events("FAILED"), []);
    let mut expected = app.acknowledged();
    expected.extend(
        app.events("PREPARED")
            .iter()
            .map(|prepared| prepared["body"].clone()),
    );
    wait_until("every message's retry", || {
        let retries = app
            .events("GOT")
            .into_iter()
            .filter(|got| got["retries"] != "0");
        expected.is_subset(&retries.map(|got| got["body"].clone()).collect())
    });
    site.admin(list, "doctor");
}

fn check_undone_drain(kind: Kind) {
    let site = Site::default();
    let (name_server, _kept) = site.single(Kind::Ours, "");
    let list = &name_server.address;
    let _drained = site.broker(kind, list, "brokerName=broker-b");
    name_server.await_route("SELF_TEST_TOPIC", &["broker-a:0", "broker-b:0"]);
    site.retry_admin(list, "updateTopic -t Orders -c DefaultCluster -r 1 -w 1");
    name_server.await_route("Orders", &["broker-a:0", "broker-b:0"]);
    let mut app = Driver::start_eager(&site, list);
    app.run("consume group=billing topic=Orders");
    app.run("stream topic=Orders prefix=m pauseMillis=20");
    await_send_to(&app, "broker-b");

    assert_contains(
        &site.admin(list, "drainBroker -b broker-b --quiet 3"),
        "safe to remove",
    );
    Runbook::open(&site, "brokers.md", "Undoing a drain", list).run(1);
    await_send_to(&app, "broker-b");
}

#[test]
fn a_drain_sees_the_queues_of_a_java_broker_that_can_only_be_read() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Java, "");
    let mut wire = broker.wire();
    wire.create_topic("T", 2);
    let second_queue = json!({send_field::QUEUE_ID: 1});
    wire.send_with("T", "", second_queue, b"left behind").ok();
    wire.put_topic("T", 2, json!({"writeQueueNums": 1})).ok();
    name_server.await_route("T", &["broker-a:0"]);
    wait_until("the message to be listed", || {
        let drain = "drainBroker -b broker-a --force --quiet 0 --timeout 0";
        let output = site.run_admin(&name_server.address, drain);
        output.stdout.contains("1 messages in T")
    });
}

#[test]
fn a_drain_is_undone() {
    check_undone_drain(Kind::Ours);
}

#[test]
fn the_drain_of_a_java_broker_is_undone() {
    check_undone_drain(Kind::Java);
}

#[test]
fn a_promoted_slave_takes_over_and_the_old_master_is_kept_out() {
    let site = Site::default();
    let (name_server, mut master) = site.single(Kind::Ours, "brokerRole=SYNC_MASTER");
    let list = &name_server.address;
    let mut slave = site.broker(Kind::Ours, list, SLAVE);
    master.wire().create_topic("Orders", 2);
    master.wire().await_send_ok();
    name_server.await_route("Orders", &["broker-a:0", "broker-a:1"]);
    let mut app = Driver::start_eager(&site, list);
    app.run("consume group=billing topic=Orders");
    app.run("stream topic=Orders prefix=m");
    app.wait_for_more_sends(100);
    site.admin(list, "compareReplicas -b broker-a");
    assert_contains(
        &site.run_admin(list, "promoteSlave -b broker-a").stderr,
        "Stop it",
    );

    master.process.kill();
    name_server.await_route("Orders", &["broker-a:1"]);
    let mut runbook = Runbook::open(&site, "brokers.md", "Promoting a slave", list);
    runbook.replace("10.0.0.5:10911", &master.address);
    runbook.run(1);
    runbook.run(2);
    app.wait_for_more_sends(100);
    slave.process.kill();
    master.restart(&site, Kind::Ours);
    master
        .process
        .wait_for_log("was promoted in this master's place");
    master.process.kill();

    slave.restart(&site, Kind::Ours);
    app.wait_for_more_sends(100);
    app.run("pause");
    app.wait_to_receive("billing", &app.acknowledged());
}

fn remove_store(broker: &mut Broker) {
    broker.process.kill();
    fs::remove_dir_all(&broker.root).unwrap();
}

#[test]
fn a_running_consumer_skips_nothing_after_a_restore() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "mapedFileSizeCommitLog=65536");
    let list = &name_server.address;
    broker.wire().create_topic("Orders", 1);
    name_server.await_route("Orders", &["broker-a:0"]);
    let mut app = Driver::start_eager(&site, list);
    app.run("consume group=billing topic=Orders");
    app.run("stream topic=Orders prefix=m size=1000 pauseMillis=2");
    app.wait_for_more_sends(200);

    let open = |heading| {
        let mut runbook = Runbook::open(&site, "backup.md", heading, list);
        runbook.replace("/backups", "backups");
        runbook.use_broker_file(&broker.file);
        runbook
    };
    let mut backing_up = open("Backing up");
    let mut restoring = open("Restoring a broker");
    backing_up.run(1);
    app.wait_for_more_sends(100);
    let before_backup = app.acknowledged();
    backing_up.run(2);
    app.wait_for_more_sends(50);
    app.run("pause");
    app.wait_to_receive("billing", &app.acknowledged());

    remove_store(&mut broker);
    restoring.run(2);
    broker.restart(&site, Kind::Ours);
    // These take the offsets that the consumer has already passed.
    let mut wire = broker.wire();
    let after_restore = BTreeSet::from_iter((0..1000).map(|number| format!("after{number}")));
    for body in &after_restore {
        wire.send("Orders", "", body).ok();
    }
    app.wait_to_receive("billing", &after_restore);
    let stored = wire.read_all("Orders");
    assert!(before_backup.is_subset(&stored.iter().map(|body| body.trim().into()).collect()));
}

#[test]
fn the_backup_of_a_running_java_broker_is_restored() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Java, "mapedFileSizeCommitLog=65536");
    let list = &name_server.address;
    broker.wire().create_topic("Orders", 2);
    name_server.await_route("Orders", &["broker-a:0"]);
    let mut app = Driver::start(&site, list);
    app.run("stream topic=Orders prefix=m size=1000");
    app.wait_for_more_sends(200);
    site.admin(list, "snapshot -o before");
    let before_backup = acknowledged_with(&app, "m");
    site.run_store_tool(&broker, "backup --to backups").ok();
    app.run("pause");

    remove_store(&mut broker);
    site.run_store_tool(&broker, "restore --from backups").ok();
    broker.restart(&site, Kind::Ours);
    site.admin(list, "awaitRoutes --snapshot before");
    site.admin(list, "snapshot -o after");
    site.admin(list, "compareSnapshots before after");
    app.run("consume group=billing topic=Orders");
    app.wait_to_receive("billing", &before_backup);
}

#[test]
fn an_orderly_group_is_stepped_past_one_message_and_its_other_queues_go_on() {
    const POISON: &str = "stuck17";
    let site = Site::default();
    let (name_server, first) = site.single(Kind::Ours, "");
    let list = &name_server.address;
    let second = site.broker(Kind::Ours, list, "brokerName=broker-b");
    first.wire().create_topic("Orders", 3);
    second.wire().create_topic("Orders", 1);
    name_server.await_route("Orders", &["broker-a:0", "broker-b:0"]);
    let in_stuck_queue = BTreeSet::from_iter((0..20).map(|number| format!("stuck{number}")));
    let mut wire = first.wire();
    for number in 0..20 {
        let queue = json!({send_field::QUEUE_ID: 2});
        wire.send_with("Orders", "", queue, format!("stuck{number}").as_bytes())
            .ok();
    }
    let mut app = Driver::start(&site, list);
    app.run(&format!(
        "consume group=billing topic=Orders orderly=true poison={POISON}"
    ));
    app.run("stream topic=Orders prefix=m pauseMillis=20");
    wait_until("the group to be stuck", || {
        let place = Wire::commit_fields("billing", "Orders", 2, 0);
        let committed = wire
            .call(request::QUERY_CONSUMER_OFFSET, place, b"")
            .if_ok();
        committed.is_some_and(|committed| committed.number("offset") == 17)
    });

    let mut runbook = Runbook::open(
        &site,
        "adjusting.md",
        "Getting a group past a message",
        list,
    );
    runbook.run(1);
    runbook.run(2);
    app.run("pause");
    app.wait_to_receive("billing", &in_stuck_queue);
    app.wait_to_receive("billing", &app.acknowledged());
    let repeated = site.run_admin(
        list,
        "skipMessage -g billing -t Orders -b broker-a -i 2 -o 17",
    );
    assert!(!repeated.is_ok());

    app.run("leave group=billing");
    app.run("send topic=Orders prefix=unwanted count=8");
    runbook.run(3);
    assert_contains(
        &site.admin(list, "consumerProgress -g billing"),
        "Diff Total: 0\n",
    );
}

#[test]
fn settings_producers_and_messages_are_read_back() {
    const UNIQUE_KEY: &str = "0A0003070F3C18B4AAC25E1B7C2A0000";
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let list = &name_server.address;
    let properties = format!("UNIQ_KEY={UNIQUE_KEY}");
    broker.wire().send("Orders", &properties, "wanted").ok();
    name_server.await_route("Orders", &["broker-a:0"]);
    let mut app = Driver::start(&site, list);
    app.run("consume group=billing topic=Orders");
    app.run("stream topic=Orders prefix=m");
    let producers = format!("producer -b {}", broker.address);
    wait_until("a heartbeat", || {
        site.admin(list, &producers).contains("(sender-")
    });

    let mut runbook = Runbook::open(&site, "adjusting.md", "Reading back", list);
    runbook.replace("10.0.0.5:10911", &broker.address);
    runbook.run(1);
    runbook.run(2);
    assert_contains(&runbook.run(3), UNIQUE_KEY);
}
