//! Each limit of `docs/reliability.md` is filled, and refuses by name. A broker at that size must
//! still be scraped, replicated and restarted. `compat-tests/limits` runs the ignored tests.

use std::fs;
use std::io::Write;

use retrorocket_compat_tests::response::{MESSAGE_ILLEGAL, SYSTEM_BUSY, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    Answer, Broker, Crowd, Kind, Replicas, Site, Wire, http, message_flag, pull_flag,
    raise_open_file_limit, request, send_field, wait_for,
};
use retrorocket_message::compression;
use serde_json::{Value, json};

/// `fill` runs once, on the first master. `check` runs on every master, and returns the
/// connections that have to stay open during its scrape.
fn at_limit(settings: &str, fill: impl FnOnce(&mut Wire), check: impl Fn(&Broker) -> Vec<Wire>) {
    let site = Site::default();
    let mut replicas = Replicas::controllers(&site, 1);
    let metrics_ports = [site.port(), site.port()];
    for port in metrics_ports {
        let settings =
            format!("enableControllerMode=true\nmetricsPromExporterPort={port}\n{settings}");
        let broker = site.full_size_broker(Kind::Ours, &replicas.name_server_list, &settings);
        replicas.brokers.push(broker);
    }
    let check_master = |replicas: &Replicas| {
        let master = replicas.await_in_sync(2);
        let _connections = check(&replicas.brokers[master]);
        let page = http::get(&format!("127.0.0.1:{}", metrics_ports[master]), "/metrics");
        assert_eq!(page.status, http::OK, "{}", page.body);
        master
    };
    let first = replicas.await_in_sync(2);
    let second = 1 - first;
    let mut wire = replicas.brokers[first].wire();
    wire.await_send_ok();
    fill(&mut wire);
    drop(wire);
    assert_eq!(check_master(&replicas), first);

    replicas.brokers[second].process.kill();
    replicas.await_in_sync(1);
    fs::remove_dir_all(&replicas.brokers[second].root).unwrap();
    replicas.brokers[second].restart(&site, Kind::Ours);
    replicas.await_in_sync(2);
    replicas.brokers[first].process.kill();
    replicas.await_master_other_than(first);
    replicas.brokers[first].restart(&site, Kind::Ours);
    assert_eq!(check_master(&replicas), second);

    assert!(replicas.brokers[first].process.stop().success());
    replicas.await_in_sync(1);
    assert!(replicas.brokers[second].process.stop().success());
    for broker in &mut replicas.brokers {
        broker.restart(&site, Kind::Ours);
    }
    check_master(&replicas);
}

/// Like [`at_limit`], for a limit that one request shows.
fn at_limit_of_table(settings: &str, fill: impl FnOnce(&mut Wire), check: impl Fn(&mut Wire)) {
    at_limit(settings, fill, |master| {
        check(&mut master.wire());
        Vec::new()
    });
}

/// Makes numbered calls, several at a time, and returns how many succeeded before one failed.
fn call_until_refused(wire: &mut Wire, start_call: impl Fn(&mut Wire, usize) -> i32) -> usize {
    const IN_FLIGHT: usize = 16;
    let mut successes = 0;
    loop {
        let numbers = successes..successes + IN_FLIGHT;
        let calls: Vec<i32> = numbers
            .clone()
            .map(|number| start_call(wire, number))
            .collect();
        successes += calls
            .into_iter()
            .filter(|call| wire.answer_to(*call).is_ok())
            .count();
        if successes < numbers.end {
            return successes;
        }
    }
}

fn send_compressed(wire: &mut Wire, body: &[u8]) -> Answer {
    wire.send_with(
        "Inflated",
        "",
        json!({send_field::SYS_FLAG: message_flag::COMPRESSED}),
        body,
    )
}

#[test]
fn frames_and_records() {
    const MAX_RECORD_BYTES: usize = 8_000_000;
    let longest = "x".repeat(MAX_RECORD_BYTES - 100);
    at_limit_of_table(
        &format!("maxMessageSize={MAX_RECORD_BYTES}"),
        |wire| _ = wire.send("T", "", &longest).ok(),
        |wire| {
            wire.send("T", "", &"x".repeat(17 << 20))
                .assert_refused(SYSTEM_ERROR, "the limit is 16777216");
            wire.send("T", "", &"x".repeat(MAX_RECORD_BYTES))
                .assert_refused(MESSAGE_ILLEGAL, "maxMessageSize is 8000000");
            assert!(wire.await_message("T", 0).bodies() == [longest.as_str()]);
        },
    );
}

#[test]
#[ignore = "slow"]
fn inflated_bodies() {
    let largest = compression::compress(&vec![0; 64 << 20]);
    let too_large = compression::compress(&vec![0; (64 << 20) + 1]);
    at_limit_of_table(
        "",
        |wire| _ = send_compressed(wire, &largest).ok(),
        |wire| {
            send_compressed(wire, &too_large)
                .assert_refused(MESSAGE_ILLEGAL, "more than 67108864 bytes");
            assert_eq!(wire.await_message("Inflated", 0).records()[0].body, largest);
        },
    );
}

#[test]
fn names_properties_and_heartbeats() {
    let topic = "T".repeat(127);
    let name = "n".repeat(255);
    let too_long = "n".repeat(256);
    let properties = |bytes: usize| format!("p={}", "v".repeat(bytes - "p=;".len()));
    let heartbeat = |wire: &mut Wire, group: &str, padding: usize| {
        let body = json!({"clientID": "c", "producerDataSet": [{"groupName": group}], "x": "x".repeat(padding)});
        wire.call_with_json(request::HEART_BEAT, body)
    };
    at_limit_of_table(
        "",
        |wire| {
            wire.send(&topic, &properties(32_767), "x").ok();
            wire.commit(&name, &topic, 1);
            wire.send("Probe", "", "x").ok();
        },
        |wire| {
            assert_eq!(
                wire.await_message(&topic, 0).records()[0].properties.len(),
                32_767
            );
            wire.commit(&name, &topic, 1);
            wire.join(&name, &name, &topic, "*").ok();
            heartbeat(wire, &name, 1_000_000).ok();

            wire.send(&format!("{topic}T"), "", "x")
                .assert_refused(MESSAGE_ILLEGAL, "127");
            wire.send(&topic, &properties(32_768), "x")
                .assert_refused(MESSAGE_ILLEGAL, "32767");
            wire.join(&too_long, "g", &topic, "*")
                .assert_refused(SYSTEM_ERROR, "255");
            wire.join("c", &too_long, &topic, "*")
                .assert_refused(SYSTEM_ERROR, "255");
            heartbeat(wire, &too_long, 0).assert_refused(SYSTEM_ERROR, "255");
            wire.send_with(
                &topic,
                "",
                json!({send_field::PRODUCER_GROUP: too_long}),
                b"x",
            )
            .assert_refused(SYSTEM_ERROR, "255");
            heartbeat(wire, "g", 1 << 20).assert_refused(SYSTEM_ERROR, "1048576");
            wire.lock("c", &"g".repeat(2000), "T")
                .assert_refused(SYSTEM_ERROR, "1024");
        },
    );
}

#[test]
fn queues() {
    const MAX_OF_A_TOPIC: i32 = 16_384;
    at_limit_of_table(
        "",
        |wire| {
            let created = call_until_refused(wire, |wire, number| {
                let fields = Wire::topic_fields(&format!("T{number}"), MAX_OF_A_TOPIC);
                wire.start_call(request::UPDATE_AND_CREATE_TOPIC, fields, b"")
            });
            assert_eq!(created, 60);
        },
        |wire| {
            wire.put_topic("Next", MAX_OF_A_TOPIC, Value::Null)
                .assert_refused(SYSTEM_ERROR, "1000000 queues");
            wire.put_topic("T0", MAX_OF_A_TOPIC + 1, Value::Null)
                .assert_refused(SYSTEM_ERROR, "16384");
            wire.send_with(
                "T0",
                "",
                json!({send_field::QUEUE_ID: MAX_OF_A_TOPIC - 1}),
                b"x",
            )
            .ok();
            wire.call(
                request::UPDATE_CONSUMER_OFFSET,
                Wire::commit_fields("g", "T0", MAX_OF_A_TOPIC, 0),
                b"",
            )
            .assert_refused(SYSTEM_ERROR, "no queue 16384");
        },
    );
}

#[track_caller]
fn assert_fits_a_java_frame(wire: &mut Wire, code: i32) {
    assert!(wire.call(code, Value::Null, b"").ok().body.len() < 8 << 20);
}

#[test]
#[ignore = "slow"]
fn topics() {
    at_limit_of_table(
        "",
        |wire| {
            let created = call_until_refused(wire, |wire, number| {
                let fields = Wire::topic_fields(&format!("Topic{number:07}"), 4);
                wire.start_call(request::UPDATE_AND_CREATE_TOPIC, fields, b"")
            });
            assert_eq!(created / 1000, 46);
        },
        |wire| {
            wire.put_topic("OneMoreTopic", 4, Value::Null)
                .assert_refused(SYSTEM_ERROR, "about 46,000 topics");
            assert_fits_a_java_frame(wire, request::GET_ALL_TOPIC_CONFIG);
        },
    );
}

#[test]
#[ignore = "slow"]
fn groups() {
    let put_group = |wire: &mut Wire, number: usize| {
        let body = json!({"groupName": format!("group{number:07}")}).to_string();
        wire.start_call(
            request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
            Value::Null,
            body.as_bytes(),
        )
    };
    at_limit_of_table(
        "",
        |wire| assert_eq!(call_until_refused(wire, put_group) / 1000, 33),
        |wire| {
            let call = put_group(wire, 999_999);
            wire.answer_to(call)
                .assert_refused(SYSTEM_ERROR, "about 33,000 groups");
            assert_fits_a_java_frame(wire, request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG);
        },
    );
}

#[test]
#[ignore = "slow"]
fn offsets() {
    let commit = |wire: &mut Wire, number: usize| {
        let fields =
            Wire::commit_fields(&format!("group{}", number / 4), "T", number as i32 % 4, 1);
        wire.start_call(request::UPDATE_CONSUMER_OFFSET, fields, b"")
    };
    at_limit_of_table(
        "",
        |wire| {
            wire.create_topic("T", 4);
            for queue in 0..4 {
                wire.send_with("T", "", json!({send_field::QUEUE_ID: queue}), b"x")
                    .ok();
            }
            assert_eq!(call_until_refused(wire, commit), 2_000_000);
        },
        |wire| {
            let call = commit(wire, 2_000_000);
            wire.answer_to(call)
                .assert_refused(SYSTEM_ERROR, "2000000 consumer offsets");
            assert_eq!(wire.committed("group499999", "T"), 1);
        },
    );
}

#[test]
#[ignore = "slow"]
fn locks() {
    let take_or_renew = |wire: &mut Wire| {
        for group in 0..500 {
            let body = Wire::locks_body(&format!("group{group}"), 1000);
            assert!(
                wire.call_with_json(request::LOCK_BATCH_MQ, body)
                    .grants_lock()
            );
        }
    };
    at_limit_of_table("", take_or_renew, |wire| {
        wire.lock("other", "readers", "T")
            .assert_refused(SYSTEM_ERROR, "500000 queue locks");
        take_or_renew(wire);
    });
}

#[test]
#[ignore = "slow"]
fn open_transactions() {
    let prepare = |wire: &mut Wire, _| {
        let extra = json!({send_field::SYS_FLAG: message_flag::PREPARED});
        let fields = Wire::send_fields("T", "TRAN_MSG=true;PGROUP=producers", extra);
        wire.start_call(request::SEND_MESSAGE_V2, fields, b"x")
    };
    at_limit_of_table(
        "transactionCheckEnable=false",
        |wire| assert_eq!(call_until_refused(wire, prepare) / 1000, 500),
        |wire| {
            let call = prepare(wire, 0);
            wire.answer_to(call)
                .assert_refused(SYSTEM_BUSY, "500000 transactions");
        },
    );
}

#[test]
#[ignore = "slow"]
fn held_pulls() {
    const CONNECTIONS: usize = 20;
    let hold = |master: &Broker, count: usize| {
        let mut wire = master.wire();
        let may_be_held = json!({"sysFlag": pull_flag::SUSPEND | pull_flag::SUBSCRIPTION});
        let pulls = wire.pull_frame("T", 0, may_be_held).repeat(count);
        wire.stream.write_all(&pulls).unwrap();
        wire.max_offset("T");
        wire
    };
    at_limit(
        "",
        |wire| wire.create_topic("T", 1),
        |master| {
            let consumers: Vec<Wire> = (0..CONNECTIONS)
                .map(|_| hold(master, 500_000 / CONNECTIONS))
                .collect();
            assert!(consumers.iter().all(|wire| wire.unclaimed() == 0));
            let mut wire = master.wire();
            let call = wire.start_held_pull("T", 0, pull_flag::SUBSCRIPTION);
            wire.answer_to(call)
                .assert_refused(SYSTEM_BUSY, "500000 in all");
            consumers
        },
    );
}

#[test]
fn memberships() {
    // Each subscription counts as about 16 KB.
    let subscriptions: Vec<Value> = (0..600)
        .map(|number| json!({"topic": format!("T{number}"), "subString": "t".repeat(1000)}))
        .collect();
    let join = |wire: &mut Wire, count: usize| {
        let consumer =
            json!({"groupName": "readers", "subscriptionDataSet": subscriptions[..count]});
        wire.call_with_json(
            request::HEART_BEAT,
            json!({"clientID": "c", "consumerDataSet": [consumer]}),
        )
    };
    at_limit(
        "",
        |_| {},
        |master| {
            let mut wire = master.wire();
            join(&mut wire, 500).ok();
            join(&mut wire, 600).assert_refused(SYSTEM_ERROR, "8388608 bytes");
            vec![wire]
        },
    );
}

#[test]
fn connections() {
    const MAX_CONNECTIONS: usize = 50;
    at_limit(
        &format!("maxConnections={MAX_CONNECTIONS}"),
        |_| {},
        |master| {
            let mut served = Vec::new();
            wait_for("a connection to be closed", || {
                let mut wire = master.wire();
                wire.start_call(request::UNKNOWN, Value::Null, b"");
                if wire.read_frame().is_err() {
                    return Some(());
                }
                served.push(wire);
                assert!(served.len() <= MAX_CONNECTIONS);
                None
            });
            master.process.wait_for_log("beyond maxConnections");
            served
        },
    );
}

#[test]
#[ignore = "slow"]
fn the_full_crowd_in_512_mebibytes() {
    raise_open_file_limit().unwrap();
    let site = Site::default();
    let mut broker = site.full_size_broker(Kind::Ours, "", Crowd::SETTINGS);
    broker.restart_with_memory(&site, 512);
    Crowd::FULL.visit(&broker.address);
    assert!(broker.process.stop().success());
}

fn register(wire: &mut Wire, number: usize, topics: usize) -> Answer {
    let topic = |number| {
        (
            format!("T{number}"),
            json!({"readQueueNums": 1, "writeQueueNums": 1, "perm": 6}),
        )
    };
    let table: serde_json::Map<String, Value> = (0..topics).map(topic).collect();
    let body = json!({"topicConfigSerializeWrapper": {"topicConfigTable": table, "dataVersion": {"counter": topics}}});
    let fields = json!({
        "clusterName": "c",
        "brokerName": format!("b{number}"),
        "brokerId": 0,
        "brokerAddr": format!("127.0.0.1:{number}"),
    });
    wire.call(
        request::REGISTER_BROKER,
        fields,
        body.to_string().as_bytes(),
    )
}

#[test]
#[ignore = "slow"]
fn a_name_server() {
    let site = Site::default();
    let metrics_port = site.port();
    let mut name_server = site.name_server_with(
        Kind::Ours,
        &format!("metricsPromExporterPort={metrics_port}"),
    );
    let put_value = |wire: &mut Wire, key: usize| {
        let fields = json!({"namespace": "n", "key": key, "value": "v".repeat(100_000)});
        wire.call(request::PUT_KV_CONFIG, fields, b"")
    };
    for key in 0..41 {
        put_value(&mut name_server.wire(), key).ok();
    }
    // Routes are not saved, so after the restart the brokers register again.
    for _ in 0..2 {
        let mut wire = name_server.wire();
        put_value(&mut wire, 41).assert_refused(SYSTEM_ERROR, "4194304 bytes");
        for number in 0..4096 {
            register(&mut wire, number, if number < 100 { 10_000 } else { 0 }).ok();
        }
        register(&mut wire, 4096, 0).assert_refused(SYSTEM_ERROR, "4096 brokers");
        register(&mut wire, 100, 1).assert_refused(SYSTEM_ERROR, "1000000 routes");
        assert_eq!(wire.routed("T9999").len(), 100);
        assert_eq!(
            http::get(&format!("127.0.0.1:{metrics_port}"), "/metrics").status,
            http::OK
        );
        assert!(name_server.process.stop().success());
        name_server.restart(&site, Kind::Ours);
    }
}
