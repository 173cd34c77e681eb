//! Creating, restricting and deleting topics, and how that reaches the routes.

use retrorocket_compat_tests::{Kind, Site, Wire, wait_until};
use retrorocket_remoting::bodies::{Route, TopicConfig, TopicStats, TopicTable};
use serde_json::{Value, json};

fn topics(wire: &mut Wire) -> std::collections::BTreeMap<String, TopicConfig> {
    wire.call(21, Value::Null, b"")
        .json::<TopicTable>()
        .topic_config_table
}

#[test]
fn d6_the_brokers_permission_masks_only_the_routes() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let (mut wire, mut routes) = (broker.wire(), name_server.wire());
    wire.put_topic("Closed", 1, json!({"perm": 2})).ok();
    let before = topics(&mut wire);
    for (permission, routed) in [(4, [0, 5]), (6, [2, 7])] {
        wire.call(
            25,
            Value::Null,
            format!("brokerPermission={permission}").as_bytes(),
        )
        .ok();
        let mut perm = |topic| {
            Some(routes.call(105, json!({"topic": topic}), b""))
                .filter(|it| it.code == 0)
                .map(|it| it.json::<Route>().queue_datas[0].perm)
        };
        wait_until("the routes to follow", || {
            [perm("Closed"), perm("TBW102")] == routed.map(Some)
        });
        assert_eq!(topics(&mut wire), before);
    }
}

#[test]
fn d8_a_refused_name_creates_nothing() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let before = topics(&mut wire);
    for name in [
        "../out",
        "a/b",
        "a b",
        "主题",
        "",
        "SCHEDULE_TOPIC_XXXX",
        &"t".repeat(128),
    ] {
        assert_ne!(wire.send(name, "", "x").code, 0, "{name}");
        assert_ne!(wire.put_topic(name, 1, Value::Null).code, 0, "{name}");
    }
    wire.put_topic("Huge", 1 << 20, Value::Null)
        .assert_refused(1, "16384");
    wire.join("client", "../group", "T", "*")
        .assert_refused(1, "group name");
    assert_eq!(topics(&mut wire), before);
    broker.process.stop();
    assert_eq!(
        std::fs::read_dir(broker.root.join("consumequeue"))
            .into_iter()
            .flatten()
            .count(),
        0
    );
}

#[test]
fn d23_d24_the_order_flag_stays_and_drained_queues_are_shown() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.put_topic("T", 4, json!({"writeQueueNums": 1, "order": true}))
        .ok();
    assert!(topics(&mut wire)["T"].order);
    assert_eq!(
        wire.call(202, json!({"topic": "T"}), b"")
            .json::<TopicStats>()
            .offset_table
            .len(),
        4
    );
    wire.call(223, json!({"topic": "T", "group": "away"}), b"")
        .assert_refused(1, "No Any Consumer online");
}

#[test]
fn d27_the_setting_alone_decides_on_auto_creation() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.wire().send("Early", "", "x").ok();
    broker.process.stop();
    broker.add_settings("autoCreateTopicEnable=false");
    broker.restart(&site, Kind::Ours);
    for template in ["TBW102", "DefaultCluster", "broker-a"] {
        broker
            .wire()
            .call(
                310,
                Wire::send_fields("Late", "", json!({"c": template})),
                b"x",
            )
            .assert_refused(17, "not exist");
    }
}

#[test]
fn a_deleted_topic_never_comes_back() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "messageDelayLevel=2s");
    let mut wire = broker.wire();
    let old = wire.send("T", "KEYS=k", "old").ok();
    wire.commit("readers", "T", 0);
    wire.send("T", "DELAY=1", "old, delayed").ok();
    wire.send_back(old.log_offset(), 1).ok();
    let prepared = wire.prepare("T", "old, prepared");
    wire.call(215, json!({"topic": "T"}), b"").ok();
    wire.commit("readers", "T", 0);
    wire.pull("T", 0).assert_refused(17, "not exist");

    let first = wire.send("T", "KEYS=k", "new").ok().number("queueOffset");
    wire.send("T", "DELAY=1", "new, delayed").ok();
    wire.await_message("T", first + 1);
    for step in ["running", "stopped", "killed", "rebuilt"] {
        match step {
            "running" => {}
            "stopped" => _ = broker.process.stop(),
            _ => broker.process.kill(),
        }
        if step == "rebuilt" {
            std::fs::remove_dir_all(broker.root.join("consumequeue")).unwrap();
        }
        if step != "running" {
            broker.restart(&site, Kind::Ours);
        }
        let mut wire = broker.wire();
        assert_ne!(wire.decide(prepared.log_offset(), 8).code, 0, "{step}");
        assert_eq!(wire.read_all("T"), ["new", "new, delayed"], "{step}");
        assert_eq!(wire.find("T", "k").bodies(), ["new"], "{step}");
        assert_eq!(wire.committed("readers", "T"), first, "{step}");
        assert_eq!(
            wire.call(33, json!({"offset": old.log_offset()}), b"").code,
            1,
            "{step}"
        );
    }
}

#[test]
fn routes_and_values_outlive_a_name_server() {
    let site = Site::default();
    let (mut name_server, mut broker) = site.single(Kind::Ours, "");
    broker.wire().create_topic("T", 1);
    name_server
        .wire()
        .call(
            100,
            json!({"namespace": "n", "key": "k", "value": "值"}),
            b"",
        )
        .ok();
    name_server.process.kill();
    name_server.restart(&site, Kind::Ours);
    let mut wire = name_server.wire();
    assert_eq!(
        wire.call(101, json!({"namespace": "n", "key": "k"}), b"")
            .fields["value"],
        "值"
    );
    wire.await_route("T", &["broker-a:0"]);
    broker.process.stop();
    assert!(wire.routed("T").is_empty());
}
