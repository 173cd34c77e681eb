//! What the operator's jobs do when they cannot succeed, and the changes that are audited. The
//! runbooks under a Java application's load are in `compat-tests`.

use std::fs;

use retrorocket_compat_tests::exit_status::FAILURE;
use retrorocket_compat_tests::request::{GET_ALL_DELAY_OFFSET, GET_ALL_TOPIC_CONFIG};
use retrorocket_compat_tests::response::{NO_PERMISSION, TOPIC_NOT_EXIST};
use retrorocket_compat_tests::{
    Broker, DEAD_LETTER_LEVEL, Kind, NameServer, Process, Replicas, Runbook, SLAVE, Site,
    assert_contains, assert_lacks, message_flag, send_field, wait_until,
};
use retrorocket_message::flags::Permission;
use retrorocket_remoting::bodies::Route;
use serde_json::{Value, json};

/// Starts `broker-a` and `broker-b`, both with the topic `T`.
fn start_two(site: &Site) -> (NameServer, Broker, Broker) {
    let (name_server, first) = site.single(Kind::Ours, "");
    let second = site.broker(Kind::Ours, &name_server.address, "brokerName=broker-b");
    first.wire().create_topic("T", 1);
    second.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0", "broker-b:0"]);
    (name_server, first, second)
}

fn is_writable(name_server: &NameServer, topic: &str) -> bool {
    let route: Route = name_server.wire().get_route(topic).json();
    route.queue_datas[0].perm.contains(Permission::WRITE)
}

#[test]
fn a_drain_lists_what_is_left_until_it_is_given_up() {
    let site = Site::default();
    let (name_server, first, second) = start_two(&site);
    let list = &name_server.address;
    site.admin(list, "updateTopic -t Unread -c DefaultCluster");
    site.admin(list, "updateSubGroup -g offline -c DefaultCluster");
    let mut wire = second.wire();
    let first_message = wire.send("T", "", "read").log_offset();
    wire.send("T", "", "unread").ok();
    wire.commit("offline", "T", 1);
    wire.send("Unread", "", "for nobody").ok();
    site.admin(list, "updateSubGroup -g nightly -c DefaultCluster");
    first.wire().commit("nightly", "T", 0);
    wire.send_back(first_message, DEAD_LETTER_LEVEL).ok();
    name_server.await_route("%DLQ%readers", &["broker-b:0"]);

    let drain = "drainBroker -b broker-b --quiet 0 --timeout 0";
    let refused = site.run_admin(list, &format!("{drain} --json"));
    refused.assert_failed(FAILURE, "not yet safe to remove");
    assert_eq!(
        serde_json::from_str::<Value>(&refused.stdout).unwrap()["left"],
        json!([
            {"kind": "deadLetters", "group": "readers", "messages": 1},
            {"kind": "backlog", "group": "nightly", "topic": "T", "isOnline": false, "messages": 2},
            {"kind": "backlog", "group": "offline", "topic": "T", "isOnline": false, "messages": 1},
            {"kind": "unread", "topic": "Unread", "messages": 1},
        ])
    );
    let given_up =
        format!("{drain} --ignore readers --ignore nightly --ignore offline --ignore Unread");
    assert_contains(&site.admin(list, &given_up), "safe to remove");
}

#[test]
fn a_drain_does_not_begin_if_producers_would_be_left_with_nothing() {
    let site = Site::default();
    let (name_server, _first, second) = start_two(&site);
    let list = &name_server.address;
    second.wire().create_topic("OnlyHere", 1);
    name_server.await_route("OnlyHere", &["broker-b:0"]);
    let drain = || site.run_admin(list, "drainBroker -b broker-b");
    drain().assert_failed(FAILURE, "no other broker takes sends to OnlyHere");
    site.admin(list, "updateOrderConf -t T -m put -v broker-a:1;broker-b:1");
    drain().assert_failed(FAILURE, "the order topic T has the fixed queues");
    assert!(is_writable(&name_server, "OnlyHere"));
}

#[test]
fn a_new_brokers_own_topic_is_left_alone_and_reported() {
    let site = Site::default();
    let (name_server, _first, second) = start_two(&site);
    second.wire().create_topic("T", 5);
    let output = site.run_admin(&name_server.address, "addBroker -b broker-b");
    output.assert_failed(FAILURE, "still differs");
    assert_contains(&output.stdout, "it has the topic T with other settings");
}

#[test]
fn groups_start_at_the_beginning_of_a_topic_that_the_new_broker_had_already() {
    let site = Site::default();
    let (name_server, first, second) = start_two(&site);
    site.admin(
        &name_server.address,
        "updateSubGroup -g g -c DefaultCluster",
    );
    first.wire().commit("g", "T", 0);
    site.admin(&name_server.address, "addBroker -b broker-b");
    assert_eq!(second.wire().own_offset("g", "T"), Some(0));
}

#[test]
fn a_drains_seal_ends_at_a_handover() {
    let site = Site::default();
    let replicas = Replicas::start(&site, 1, 2, "");
    let list = &replicas.name_server_list;
    let first = replicas.await_in_sync(2);
    let elect = |index: usize| {
        let address = &replicas.brokers[index].address;
        site.retry_admin(list, &format!("electMaster -b broker-a -a {address}"));
        assert_eq!(replicas.await_in_sync(2), index);
    };
    replicas.brokers[first].wire().create_topic("T", 1);
    site.retry_admin(list, "drainBroker -b broker-a --quiet 0 --force");
    assert_contains(&site.run_admin(list, "doctor").stdout, "has been drained");
    elect(1 - first);
    site.admin(list, "drainBroker -b broker-a --undo");
    elect(first);
    replicas.brokers[first].wire().send("T", "", "body").ok();
}

#[test]
fn undoing_a_rollback_leaves_a_drain_sealed() {
    let site = Site::default();
    let (name_server, _first, second) = start_two(&site);
    let list = &name_server.address;
    site.admin(list, "drainBroker -b broker-b --quiet 0");
    site.admin(list, "prepareRollback -b broker-b --undo");
    let refused = second.wire().send("T", "", "late");
    refused.assert_refused(NO_PERMISSION, "has been drained");
}

#[test]
fn a_slave_counts_no_delayed_message_as_delivered_before_it_has_the_delivery() {
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Ours, "");
    let nowhere = format!("{SLAVE}\nhaMasterAddress={}", site.address());
    let slave = site.broker(Kind::Ours, &name_server.address, &nowhere);
    let mut wire = master.wire();
    wire.send("T", "DELAY=1", "later").ok();
    wait_until("the delivery", || wire.max_offset("T") == 1);
    let table = |code| slave.wire().call(code, json!({}), b"").text().to_owned();
    // Once both topics have arrived, every table has been polled since the delivery.
    for topic in ["First", "Second"] {
        wire.create_topic(topic, 1);
        wait_until("the topic", || table(GET_ALL_TOPIC_CONFIG).contains(topic));
    }
    assert_contains(&table(GET_ALL_DELAY_OFFSET), r#""offsetTable":{}"#);
}

#[test]
fn a_slave_that_has_stopped_is_one_difference() {
    let site = Site::default();
    let (name_server, _master) = site.single(Kind::Ours, "");
    let mut slave = site.broker(Kind::Ours, &name_server.address, SLAVE);
    name_server.await_route("SELF_TEST_TOPIC", &["broker-a:0", "broker-a:1"]);
    slave.process.kill();
    let compared = site.run_admin(
        &name_server.address,
        "compareReplicas -b broker-a --timeout 0 --json",
    );
    compared.assert_failed(FAILURE, "differences: 1");
    assert_contains(&compared.stdout, "forgetBroker");
}

#[test]
fn a_slave_is_not_promoted_unasked_while_another_is_away() {
    let site = Site::default();
    let (name_server, mut master) = site.single(Kind::Ours, "");
    let list = &name_server.address;
    let _staying = site.broker(Kind::Ours, list, SLAVE);
    let mut away = site.broker(Kind::Ours, list, &format!("{SLAVE}\nbrokerId=2"));
    name_server.await_route("TBW102", &["broker-a:0", "broker-a:1", "broker-a:2"]);
    master.process.kill();
    away.process.kill();
    name_server.await_route("TBW102", &["broker-a:1"]);
    let refused = site.run_admin(list, "promoteSlave -b broker-a");
    refused.assert_failed(FAILURE, &format!("{} does not answer", away.address));
    site.retry_admin(list, "promoteSlave -b broker-a --force");
}

#[test]
fn a_promoted_slave_names_a_topic_of_which_it_has_only_messages() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let list = &name_server.address;
    // Without a name server, the master gives its slave the log and no tables.
    let mut master = site.broker(Kind::Ours, "", "");
    let settings = format!("{SLAVE}\nhaMasterAddress={}", master.replication_address());
    let slave = site.broker(Kind::Ours, list, &settings);
    master.wire().send("Fresh", "", "body").ok();
    wait_until("the copy", || slave.wire().max_offset("Fresh") == 1);
    master.process.kill();
    site.retry_admin(list, "promoteSlave -b broker-a");
    assert_contains(
        &site.run_admin(list, "doctor").stdout,
        "topics that it does not have: Fresh",
    );
}

#[test]
fn the_canary_counts_what_a_master_has_lost() {
    const TOPIC: &str = "RETROROCKET_CANARY";
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    name_server.await_route("SELF_TEST_TOPIC", &["broker-a:0"]);
    let mut command =
        site.admin_command(Kind::Ours, &name_server.address, "canary --rate 100 --json");
    let mut canary = Process::spawn("canary", &mut command);
    canary.wait_for_log("The canary runs");
    // The canary reads these messages before a restore takes them away.
    site.run_store_tool(&broker, "backup --to backups").ok();
    let kept_end = broker.wire().max_offset(TOPIC);
    wait_until("more sends", || {
        broker.wire().max_offset(TOPIC) > kept_end + 10
    });
    broker.process.kill();
    fs::remove_dir_all(&broker.root).unwrap();
    site.run_store_tool(&broker, "restore --from backups").ok();
    broker.restart(&site, Kind::Ours);

    canary.interrupt();
    assert_eq!(canary.wait().code(), Some(FAILURE));
    let result: Value = serde_json::from_str(&canary.stdout()[0]).unwrap();
    assert!(
        result["brokers"]["broker-a"]["lost"].as_u64() >= Some(9),
        "{result}"
    );
}

#[test]
fn a_comparison_finds_lost_messages_changed_topics_and_a_cut_file() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    let list = &name_server.address;
    broker.wire().send("T", "", "kept").ok();
    site.run_store_tool(&broker, "backup --to backups").ok();
    broker.wire().send("T", "", "lost").ok();
    site.retry_admin(list, "snapshot -o before");
    broker.process.kill();
    fs::remove_dir_all(&broker.root).unwrap();
    site.run_store_tool(&broker, "restore --from backups").ok();
    broker.restart(&site, Kind::Ours);
    broker.wire().send("T", "", "in its place").ok();
    broker.wire().create_topic("T", 9);
    site.retry_admin(list, "snapshot -o after");

    let compared = site.run_admin(list, "compareSnapshots before after");
    compared.assert_failed(FAILURE, "differences: 2");
    assert_contains(&compared.stdout, "broker-a: the topic T is {");
    assert_contains(
        &compared.stdout,
        "1 messages in queue 0 of T are different, from offset 1 on",
    );

    site.admin(list, "snapshot -o narrow --since now");
    site.run_admin(list, "compareSnapshots before narrow")
        .assert_failed(FAILURE, "the same --since");
    site.run_admin(list, "snapshot -o before")
        .assert_failed(FAILURE, "before exists");

    let whole = fs::read_to_string(site.path().join("before")).unwrap();
    let (cut, _) = whole.trim_end().rsplit_once('\n').unwrap();
    fs::write(site.path().join("cut"), cut).unwrap();
    let with_cut_file = site.run_admin(list, "compareSnapshots before cut");
    with_cut_file.assert_failed(FAILURE, "cut is damaged or incomplete");
}

#[test]
fn a_slave_that_does_not_copy_differs_from_its_master() {
    let site = Site::default();
    let (name_server, master) = site.single(Kind::Ours, "");
    let nowhere = format!("{SLAVE}\nhaMasterAddress={}", site.address());
    let slave = site.broker(Kind::Ours, &name_server.address, &nowhere);
    master.wire().send("T", "", "only on the master").ok();
    name_server.await_route("T", &["broker-a:0", "broker-a:1"]);
    let compared = site.run_admin(
        &name_server.address,
        "compareReplicas -b broker-a --timeout 0",
    );
    compared.assert_status(FAILURE);
    assert_contains(&compared.stdout, &format!("The slave {}", slave.address));
    assert_contains(&compared.stdout, "1 messages in queue 0 of T are missing");
}

#[test]
fn routes_are_not_complete_while_a_name_server_lacks_a_broker() {
    let site = Site::default();
    let (knowing, _broker) = site.single(Kind::Ours, "");
    knowing.await_route("SELF_TEST_TOPIC", &["broker-a:0"]);
    let unknowing = site.name_server(Kind::Ours);
    let lack = format!("the name server {} lacks broker-a at", unknowing.address);
    let both = format!("{};{}", knowing.address, unknowing.address);
    let beside_another = site.run_admin(&both, "awaitRoutes --timeout 0");
    beside_another.assert_status(FAILURE);
    assert_contains(&beside_another.stdout, &lack);

    site.run_admin(&unknowing.address, "awaitRoutes")
        .assert_failed(FAILURE, "--snapshot");
    site.admin(&knowing.address, "snapshot -o before");
    let alone = site.run_admin(
        &unknowing.address,
        "awaitRoutes --timeout 0 --snapshot before",
    );
    assert_contains(&alone.stdout, &lack);
}

#[test]
fn an_open_transaction_holds_up_the_way_back_to_java() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    let list = &name_server.address;
    let mut wire = broker.wire();
    wire.prepare("T", "undecided").ok();
    name_server.await_route("T", &["broker-a:0"]);
    let waited = site.run_admin(list, "prepareRollback -b broker-a --timeout 1");
    waited.assert_failed(FAILURE, "still has 1 open transactions");
    let prepared = json!({send_field::SYS_FLAG: message_flag::PREPARED});
    let refused = wire.send_with("T", "TRAN_MSG=true;PGROUP=producers", prepared, b"new");
    refused.assert_refused(NO_PERMISSION, "go back to Java");
    wire.send("T", "", "plain").ok();

    site.admin(list, "prepareRollback -b broker-a --undo");
    wire.prepare("T", "new").ok();
    broker.process.stop();
    let checked = site.run_store_tool(&broker, "check --forJava");
    checked.assert_failed(FAILURE, "of which there are 2");
}

#[test]
fn permissions_auto_creation_and_the_log_level_change_live() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let list = &name_server.address;
    let mut wire = broker.wire();
    wire.create_topic("Orders", 3);
    name_server.await_route("Orders", &["broker-a:0"]);
    let mut runbook = Runbook::open(&site, "adjusting.md", "Closing and opening", list);
    runbook.replace("10.0.0.5:10911", &broker.address);
    runbook.run(1);
    broker.process.wait_for_log(r#""perm":4,"readQueueNums":3"#);
    runbook.run(2);
    assert!(is_writable(&name_server, "Orders"));
    assert_lacks(&broker.process.stderr(), "DEBUG");

    runbook.run(3);
    wire.send("New", "", "body").assert_code(TOPIC_NOT_EXIST);
    broker.process.wait_for_log("refused a request code=17");
    wait_until("the template to be closed", || {
        !is_writable(&name_server, "TBW102")
    });
    wire.update_settings("autoCreateTopicEnable=true").ok();
    wire.send("New", "", "body").ok();
    wait_until("the template to be offered", || {
        is_writable(&name_server, "TBW102")
    });
}

#[test]
fn each_change_is_logged_with_who_and_both_values_at_any_level() {
    let site = Site::default();
    let name_server = site.name_server_with(Kind::Ours, "logLevel=ERROR");
    let list = &name_server.address;
    let broker = site.broker(Kind::Ours, list, "logLevel=ERROR\nlogFormat=JSON");
    let mut wire = broker.wire();
    wire.send("T", "", "body").ok();
    wire.commit("g", "T", 0);
    name_server.await_route("T", &["broker-a:0"]);
    for size in 1001..=1020 {
        wire.update_settings(&format!("maxMessageSize={size}")).ok();
    }
    for line in [
        "updateSubGroup -g g -c DefaultCluster",
        "updateTopicQuota -t T --messages 9",
        "skipAccumulatedMessage -g g -t T",
        "updateKvConfig -s space -k key -v one",
        "deleteKvConfig -s space -k key",
        "deleteTopic -t T -c DefaultCluster",
    ] {
        site.admin(list, line);
    }
    broker.process.wait_for_log(r#""what":"topic T""#);
    name_server
        .process
        .wait_for_log(r#"what="value key in space" old="one" new=null"#);

    let log = broker.process.stderr();
    let lines: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let changes_of = |what: &str| -> Vec<String> {
        let about = lines.iter().filter(|line| line["what"] == what);
        about
            .map(|line| {
                format!(
                    "{} to {}",
                    line["old"].as_str().unwrap(),
                    line["new"].as_str().unwrap()
                )
            })
            .collect()
    };
    assert!(
        lines
            .iter()
            .all(|line| line["by"].as_str().unwrap().starts_with("127.0.0.1:"))
    );
    assert_eq!(changes_of("setting maxMessageSize").len(), 20);
    assert_eq!(
        changes_of("setting maxMessageSize")[0],
        r#""524288" to "1001""#
    );
    assert_eq!(
        changes_of("quota of T"),
        [r#"null to {"messagesPerSecond":9}"#]
    );
    assert_eq!(changes_of("offset of g in queue 0 of T"), ["0 to 1"]);
    assert_contains(&changes_of("group g")[0], r#""retryMaxTimes":16"#);
    assert_contains(&changes_of("topic T")[0], "} to null");
}
