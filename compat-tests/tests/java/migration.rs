//! The runbooks of `docs/migration.md`, on Java servers and under a Java application's load.

use std::collections::BTreeSet;
use std::fs;

use retrorocket_compat_tests::exit_status::FAILURE;
use retrorocket_compat_tests::{
    Broker, Driver, Kind, NameServer, Runbook, SLAVE, Site, assert_contains, assert_lacks,
    repository, wait_until,
};
use serde_json::Value;

const PAGE: &str = "migration.md";
const EVERY_SERVER: [&str; 3] = ["broker-a:0", "broker-a:1", "broker-b:0"];

/// Starts a Java cluster with an application that sends transactions and filters with a class.
fn start_reported_cluster(site: &Site, settings: &str) -> (NameServer, Broker, Driver) {
    let (name_server, broker) = site.single(Kind::Java, settings);
    broker.wire().create_topic("T", 2);
    name_server.await_route("T", &["broker-a:0"]);
    let mut app = Driver::start(site, &name_server.address);
    app.run("send topic=T prefix=t transaction=COMMIT_MESSAGE");
    let filter = repository().join("compat-tests/java/filters/EveryThird.java");
    app.run(&format!(
        "consume group=g topic=T filter={}",
        filter.display()
    ));
    wait_until("the consumer's heartbeat", || {
        site.run_admin(&name_server.address, "consumerConnection -g g")
            .is_ok()
    });
    fs::create_dir(site.path().join("src")).unwrap();
    fs::copy(filter, site.path().join("src/EveryThird.java")).unwrap();
    (name_server, broker, app)
}

#[test]
fn the_report_sees_clients_transactions_and_filter_classes() {
    let site = Site::default();
    let (name_server, broker, _app) = start_reported_cluster(&site, "");
    let mut runbook = Runbook::open(&site, PAGE, "Before", &name_server.address);
    runbook.use_broker_file(&broker.file);
    assert_lacks(&runbook.run(1), "the running broker has");

    // Without the files, a committed message still tells of its group.
    let remote = site.admin(&name_server.address, "migrationReport --sources src --json");
    let remote: Value = serde_json::from_str(&remote).unwrap();
    assert_eq!(
        remote["report"]["transactionalGroups"]
            .as_array()
            .unwrap()
            .len(),
        1
    );

    let without_source = site.run_admin(&name_server.address, "migrationReport");
    without_source.assert_status(FAILURE);
    assert_contains(&without_source.stdout, "its source was not found");

    let source = site.path().join("src/EveryThird.java");
    let with_thread = fs::read_to_string(&source)
        .unwrap()
        .replace("return ", "new Thread(); return ");
    fs::write(source, with_thread).unwrap();
    let unsupported = site.run_admin(&name_server.address, "migrationReport --sources src");
    unsupported.assert_status(FAILURE);
    assert_contains(
        &unsupported.stdout,
        "Retrorocket cannot run src/EveryThird.java at line",
    );
}

#[test]
fn the_report_names_a_setting_that_java_has_not_understood() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Java, "autoCreateTopicEnable=true ");
    name_server.await_route("SELF_TEST_TOPIC", &["broker-a:0"]);
    let line = format!("migrationReport -f {}", broker.file.display());
    assert_contains(
        &site.admin(&name_server.address, &line),
        "the running broker has autoCreateTopicEnable=false, and Retrorocket would take true",
    );

    broker.add_settings("mapedFileSizeCommitLog=4096");
    let edited = site.run_admin(&name_server.address, &line);
    edited.assert_status(FAILURE);
    assert_contains(&edited.stdout, "Verdict: not ready");
}

#[test]
fn the_runbook_proves_the_swap_of_a_live_cluster() {
    let site = Site::default();
    let mut name_servers = [site.name_server(Kind::Java), site.name_server(Kind::Java)];
    let list = NameServer::list(&name_servers);
    let mut master = site.broker(Kind::Java, &list, "");
    let mut other_master = site.broker(Kind::Java, &list, "brokerName=broker-b");
    let mut slave = site.broker(Kind::Java, &list, SLAVE);
    site.retry_admin(&list, "updateTopic -t T -c DefaultCluster -r 2 -w 2");
    for name_server in &name_servers {
        name_server.await_route("T", &EVERY_SERVER);
    }
    let mut app = Driver::start(&site, &list);
    app.run("consume group=g topic=T");
    app.run("stream topic=T prefix=m pauseMillis=20");
    app.wait_for_more_sends(100);

    let mut runbook = Runbook::open(&site, PAGE, "Swapping a live cluster", &list);
    assert_lacks(&runbook.run(1), "checksums of 0 messages");
    let mut canary = runbook.start(2);
    canary.wait_for_lines("The canary runs", 1);
    for name_server in &mut name_servers {
        name_server.process.stop();
        name_server.restart(&site, Kind::Ours);
        runbook.run(3);
        assert_eq!(name_server.wire().routed("T"), EVERY_SERVER);
    }
    for broker in [&mut slave, &mut master, &mut other_master] {
        broker.process.stop();
        runbook.use_broker_file(&broker.file);
        runbook.run(4);
        broker.restart(&site, Kind::Ours);
        runbook.run(5);
    }
    runbook.replace("10.0.0.5:10911", &master.address);
    runbook.run(6);

    let canarys_end = |broker: &Broker| broker.wire().max_offset("RETROROCKET_CANARY");
    let end = canarys_end(&other_master);
    wait_until("the canary to use the last master", || {
        canarys_end(&other_master) > end
    });
    canary.interrupt();
    runbook.finish(2, canary);
    runbook.run(7);
    app.run("pause");
    app.wait_to_receive("g", &app.acknowledged());
}

#[test]
fn a_java_slave_is_compared_with_its_java_master() {
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Java, "");
    master.wire().send("T", "", "one").ok();
    let _slave = site.broker(Kind::Java, &name_server.address, SLAVE);
    name_server.await_route("T", &["broker-a:0", "broker-a:1"]);
    let compared = site.admin(&name_server.address, "compareReplicas -b broker-a");
    assert_contains(&compared, "1 messages are the same.");
}

#[test]
fn going_back_strands_no_transaction_while_producers_run() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "transactionTimeOut=2000");
    broker.wire().create_topic("T", 2);
    name_server.await_route("T", &["broker-a:0"]);
    let mut app = Driver::start_eager(&site, &name_server.address);
    // These stay open until the producer is asked, so some are open at any moment.
    app.run("stream topic=T prefix=t transaction=UNKNOW pauseMillis=20");
    wait_until("open transactions", || {
        broker.wire().status("openTransactions") > Some(20)
    });
    let mut runbook = Runbook::open(&site, PAGE, "Going back", &name_server.address);
    runbook.use_broker_file(&broker.file);
    runbook.run(1);
    broker.process.stop();
    runbook.run(2);
    app.run("pause");
    broker.restart(&site, Kind::Java);
    name_server.await_route("T", &["broker-a:0"]);

    let prepared = app.events("PREPARED").into_iter();
    let prepared: BTreeSet<String> = prepared.map(|event| event["body"].clone()).collect();
    app.run("consume group=g topic=T");
    app.wait_to_receive("g", &prepared);

    let before = app.events("PREPARED").len();
    wait_until("Java to take a transaction", || {
        app.run("send topic=T prefix=later transaction=COMMIT_MESSAGE");
        app.events("PREPARED").len() > before
    });
}

#[test]
fn under_java_a_group_with_offsets_reads_all_of_a_recreated_topic() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    let list = &name_server.address;
    broker.wire().create_topic("Orders", 1);
    name_server.await_route("Orders", &["broker-a:0"]);
    broker.wire().send("Orders", "", "deleted").ok();
    site.admin(list, "deleteTopic -t Orders -c DefaultCluster");
    broker.wire().create_topic("Orders", 1);
    broker.wire().send("Orders", "", "kept").ok();
    name_server.await_route("Orders", &["broker-a:0"]);
    Runbook::open(&site, PAGE, "Going back with a re-created topic", list).run(1);

    broker.process.stop();
    broker.restart(&site, Kind::Java);
    name_server.await_route("Orders", &["broker-a:0"]);

    let mut app = Driver::start(&site, list);
    app.run("consume group=billing topic=Orders");
    app.wait_to_receive("billing", &BTreeSet::from(["kept".into()]));
    assert_eq!(app.received("billing"), ["kept"]);
}
