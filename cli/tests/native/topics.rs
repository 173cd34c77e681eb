//! Creating, restricting and deleting topics, and how that reaches the routes.

use std::collections::BTreeMap;
use std::fs;

use retrorocket_compat_tests::permission::{INHERIT, NONE, READ, READ_WRITE, WRITE};
use retrorocket_compat_tests::response::{SYSTEM_ERROR, TOPIC_NOT_EXIST};
use retrorocket_compat_tests::{Broker, Kind, Site, Wire, request, send_field, wait_until};
use retrorocket_remoting::bodies::{Route, TopicConfig, TopicStats, TopicTable};
use serde_json::{Value, json};

fn topics(wire: &mut Wire) -> BTreeMap<String, TopicConfig> {
    let answer = wire.call(request::GET_ALL_TOPIC_CONFIG, Value::Null, b"");
    answer.json::<TopicTable>().topic_config_table
}

#[track_caller]
fn await_routed_permission(name_server: &mut Wire, topic: &str, permission: i32) {
    wait_until(&format!("the permission {permission} of {topic}"), || {
        let answer = name_server.get_route(topic);
        answer.is_ok() && answer.json::<Route>().queue_datas[0].perm.bits() == permission
    });
}

#[test]
fn d6_the_brokers_permission_masks_only_the_routes() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    let mut routes = name_server.wire();
    wire.put_topic("WriteOnly", 1, json!({"perm": WRITE})).ok();
    let topics_before = topics(&mut wire);

    wire.update_settings(&format!("brokerPermission={READ}"))
        .ok();
    await_routed_permission(&mut routes, "WriteOnly", NONE);
    await_routed_permission(&mut routes, "TBW102", READ | INHERIT);
    assert_eq!(topics(&mut wire), topics_before);

    wire.update_settings(&format!("brokerPermission={READ_WRITE}"))
        .ok();
    await_routed_permission(&mut routes, "WriteOnly", WRITE);
    await_routed_permission(&mut routes, "TBW102", READ_WRITE | INHERIT);
    assert_eq!(topics(&mut wire), topics_before);
}

/// How many topics have a folder of queue files.
fn count_queue_folders(broker: &Broker) -> usize {
    fs::read_dir(broker.root.join("consumequeue")).map_or(0, Iterator::count)
}

#[test]
fn d8_a_refused_name_creates_nothing() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let topics_before = topics(&mut wire);
    let too_long = "t".repeat(128);
    for name in [
        "../out",
        "a/b",
        "a b",
        "主题",
        "",
        "SCHEDULE_TOPIC_XXXX",
        &too_long,
    ] {
        assert!(!wire.send(name, "", "x").is_ok(), "{name}");
        assert!(!wire.put_topic(name, 1, Value::Null).is_ok(), "{name}");
    }
    wire.put_topic("Huge", 1 << 20, Value::Null)
        .assert_refused(SYSTEM_ERROR, "16384");
    wire.join("client", "../group", "T", "*")
        .assert_refused(SYSTEM_ERROR, "group name");

    assert_eq!(topics(&mut wire), topics_before);
    broker.process.stop();
    assert_eq!(count_queue_folders(&broker), 0);

    broker.restart(&site, Kind::Ours);
    broker.wire().send("Allowed", "", "x").ok();
    broker.process.stop();
    assert_eq!(count_queue_folders(&broker), 1);
}

#[test]
fn d23_a_topic_keeps_its_order_flag() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.put_topic("T", 4, json!({"order": true})).ok();
    assert!(topics(&mut wire)["T"].order);
}

#[test]
fn d23_the_status_of_an_offline_group_is_refused_with_a_clear_remark() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.create_topic("T", 4);
    let fields = json!({"topic": "T", "group": "away"});
    wire.call(request::INVOKE_BROKER_TO_GET_CONSUMER_STATUS, fields, b"")
        .assert_refused(SYSTEM_ERROR, "No Any Consumer online");
}

#[test]
fn d24_statistics_show_the_queues_that_are_being_drained() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.put_topic("T", 4, json!({"writeQueueNums": 1})).ok();
    let answer = wire.call(request::GET_TOPIC_STATS_INFO, json!({"topic": "T"}), b"");
    assert_eq!(answer.json::<TopicStats>().offset_table.len(), 4);
}

#[test]
fn d27_the_setting_alone_decides_on_auto_creation() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.wire().send("Early", "", "x").ok();
    broker.process.stop();
    broker.add_settings("autoCreateTopicEnable=false");
    broker.restart(&site, Kind::Ours);

    let mut wire = broker.wire();
    for template in ["TBW102", "DefaultCluster", "broker-a"] {
        wire.send_with(
            "Late",
            "",
            json!({send_field::DEFAULT_TOPIC: template}),
            b"x",
        )
        .assert_refused(TOPIC_NOT_EXIST, "not exist");
    }
}

#[test]
fn a_deleted_topic_never_comes_back() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "messageDelayLevel=2s");
    let mut wire = broker.wire();
    let old_message = wire.send("T", "KEYS=k", "old").ok().log_offset();
    wire.commit("readers", "T", 0);
    wire.send("T", "DELAY=1", "old, delayed").ok();
    wire.send_back(old_message, 1).ok();
    let old_transaction = wire.prepare("T", "old, prepared").log_offset();

    wire.view_message(old_message).ok();
    wire.delete_topic("T");
    wire.commit("readers", "T", 0);
    wire.pull("T", 0)
        .assert_refused(TOPIC_NOT_EXIST, "not exist");

    // Once the new delayed message has arrived, the old one is past its time too.
    let first_new_offset = wire.send("T", "KEYS=k", "new").ok().number("queueOffset");
    wire.send("T", "DELAY=1", "new, delayed").ok();
    wire.await_message("T", first_new_offset + 1);

    let assert_only_new_messages = |broker: &Broker, when: &str| {
        let mut wire = broker.wire();
        assert!(!wire.commit_transaction(old_transaction).is_ok(), "{when}");
        assert_eq!(wire.read_all("T"), ["new", "new, delayed"], "{when}");
        assert_eq!(wire.find("T", "k").bodies(), ["new"], "{when}");
        assert_eq!(wire.committed("readers", "T"), first_new_offset, "{when}");
        assert_eq!(wire.view_message(old_message).code, SYSTEM_ERROR, "{when}");
    };
    assert_only_new_messages(&broker, "before any restart");

    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    assert_only_new_messages(&broker, "after a stop");

    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    assert_only_new_messages(&broker, "after a kill");

    broker.process.kill();
    fs::remove_dir_all(broker.root.join("consumequeue")).unwrap();
    broker.restart(&site, Kind::Ours);
    assert_only_new_messages(&broker, "after a rebuild of the queues");
}

#[test]
fn values_outlive_a_name_server() {
    let site = Site::default();
    let mut name_server = site.name_server(Kind::Ours);
    let entry = json!({"namespace": "n", "key": "k", "value": "值"});
    name_server
        .wire()
        .call(request::PUT_KV_CONFIG, entry, b"")
        .ok();
    name_server.process.kill();
    name_server.restart(&site, Kind::Ours);

    let key = json!({"namespace": "n", "key": "k"});
    let answer = name_server.wire().call(request::GET_KV_CONFIG, key, b"");
    assert_eq!(answer.fields["value"], "值");
}

#[test]
fn routes_outlive_a_name_server_and_end_with_their_broker() {
    let site = Site::default();
    let (mut name_server, mut broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("T", 1);
    name_server.process.kill();
    name_server.restart(&site, Kind::Ours);
    name_server.await_route("T", &["broker-a:0"]);

    broker.process.stop();
    assert!(name_server.wire().routed("T").is_empty());
}
