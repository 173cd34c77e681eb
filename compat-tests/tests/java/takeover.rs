//! One store, handed back and forth between the Java broker and ours.
//!
//! In each stage one broker checks what all earlier stages left, and adds data of its own.

use std::collections::BTreeSet;
use std::fs;

use retrorocket_compat_tests::{
    Broker, Kind, Output, PATIENT_CLIENTS, Site, Wire, assert_contains, exit_status, request,
    wait_until,
};
use retrorocket_remoting::bodies::GroupTable;
use serde_json::{Value, json};

const SETTINGS: &str = "mapedFileSizeCommitLog=16384\n\
    mapedFileSizeConsumeQueue=1000\n\
    maxHashSlotNum=10\n\
    maxIndexNum=5000\n\
    flushConsumerOffsetInterval=100";

const MESSAGES_PER_STAGE: usize = 150;
const RETRY_MAX_TIMES: i32 = 3;

/// How a stage's broker ends.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    Stop,
    Kill,
}

const STAGES: [(Kind, Ending); 5] = [
    (Kind::Java, Ending::Kill),
    (Kind::Ours, Ending::Stop),
    (Kind::Java, Ending::Stop),
    (Kind::Ours, Ending::Kill),
    (Kind::Java, Ending::Kill),
];

/// Each stage leaves a delayed message and a retry at a delay level of its own, which lasts an
/// hour. The later stages shorten that level to a second.
fn delay_levels(stage: usize) -> String {
    let mut levels = ["1h"; STAGES.len() + 1];
    levels[..stage].fill("1s");
    format!("messageDelayLevel={}", levels.join(" "))
}

/// Stores messages, a retry, a delayed message, a topic, a group and that group's offset. `sent`
/// has the bodies of all messages in `T`.
fn add_data(broker: &Broker, stage: usize, sent: &mut Vec<String>) {
    let mut wire = broker.wire();
    let delay_level = stage as i32 + 1;
    for number in 0..MESSAGES_PER_STAGE {
        let body = format!("消息{stage}-{number}");
        let answer = wire.send("T", &format!("KEYS={body};TAGS=A"), &body).ok();
        assert_eq!(
            answer.number("queueOffset"),
            sent.len() as i64,
            "stage {stage}"
        );
        if number == 0 {
            wire.send_back(answer.log_offset(), delay_level).ok();
        }
        sent.push(body);
    }
    let delayed_body = format!("delayed{stage}-0");
    wire.send("Delayed", &format!("DELAY={delay_level}"), &delayed_body)
        .ok();
    wire.send(&format!("Topic{stage}"), "", "own").ok();

    let group = format!("group{stage}");
    let config = json!({"groupName": group, "retryMaxTimes": RETRY_MAX_TIMES});
    wire.call_with_json(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, config)
        .ok();
    wire.commit(&group, "T", stage as i64 + 1);

    wait_until(&format!("every message at stage {stage}"), || {
        wire.read_all("T") == *sent
    });
    let offsets_file = broker.root.join("config/consumerOffset.json");
    wait_until("the offset to be saved", || {
        fs::read_to_string(&offsets_file).is_ok_and(|offsets| offsets.contains(&group))
    });
}

/// Checks the topic, the group, the offset and the key index that an earlier stage left.
fn check_data_of(wire: &mut Wire, earlier: usize, stage: usize) {
    assert_eq!(
        wire.read_all(&format!("Topic{earlier}")),
        ["own"],
        "stage {stage}"
    );

    let group = format!("group{earlier}");
    let answer = wire.call(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, Value::Null, b"");
    let groups = answer.json::<GroupTable>().subscription_group_table;
    assert_eq!(
        groups[&group].retry_max_times, RETRY_MAX_TIMES,
        "stage {stage}"
    );
    assert_eq!(
        wire.committed(&group, "T"),
        earlier as i64 + 1,
        "stage {stage}"
    );

    let key = format!("消息{earlier}-7");
    wait_until(&format!("{key} at stage {stage}"), || {
        wire.find("T", &key).bodies().contains(&key)
    });
}

/// Waits until a topic has the one delayed message of each earlier stage. A broker that was killed
/// delivers some of them again, so repeats are allowed.
fn await_delayed(wire: &mut Wire, topic: &str, prefix: &str, stage: usize) {
    let expected: BTreeSet<String> = (0..stage)
        .map(|earlier| format!("{prefix}{earlier}-0"))
        .collect();
    wait_until(&format!("{topic} at stage {stage}"), || {
        BTreeSet::from_iter(wire.read_all(topic)) == expected
    });
}

fn end_stage(site: &Site, broker: &mut Broker, kind: Kind, ending: Ending) {
    if kind == Kind::Java {
        let refusal = site.run_store_tool(broker, "repair");
        assert_contains(&refusal.stderr, "in use by a Java broker");
    }
    match ending {
        Ending::Kill => broker.process.kill(),
        Ending::Stop => {
            broker.process.stop();
        }
    }
    // A store that our broker did not close is repaired before a Java broker gets it.
    let needs_repair = kind == Kind::Ours && ending == Ending::Kill;
    let tool = if needs_repair { "repair" } else { "check" };
    site.run_store_tool(broker, tool).ok();
}

#[test]
fn java_ours_java_ours_java_on_one_store() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Java, "", &format!("{SETTINGS}\n{}", delay_levels(0)));
    let mut sent = Vec::new();
    for (stage, (kind, ending)) in STAGES.into_iter().enumerate() {
        println!("stage {stage}, with the {kind:?} broker");
        if stage > 0 {
            broker.add_settings(&delay_levels(stage));
            broker.restart(&site, kind);
            let mut wire = broker.wire();
            for earlier in 0..stage {
                check_data_of(&mut wire, earlier, stage);
            }
            await_delayed(&mut wire, "Delayed", "delayed", stage);
            await_delayed(&mut wire, "%RETRY%readers", "消息", stage);
        }
        add_data(&broker, stage, &mut sent);
        end_stage(&site, &mut broker, kind, ending);
    }
}

#[test]
fn a_5_x_store_with_waiting_messages_is_taken_over_only_on_request() {
    let site = Site::default();
    let sizes = "mappedFileSizeCommitLog=8388608\nmappedFileSizeConsumeQueue=60000";
    let (name_server, mut broker) = site.single(Kind::Apache, sizes);
    name_server.await_route("TBW102", &["broker-a:0"]);
    let arguments = [PATIENT_CLIENTS, "Waiting", &name_server.address];
    Output::of(&mut site.java("apache-5.5.0", &arguments)).ok();
    // The broker notes a decision only some seconds later.
    let mut wire = broker.wire();
    wait_until("the note of the commit", || {
        wire.max_offset("RMQ_SYS_TRANS_OP_HALF_TOPIC") == 1
    });
    broker.process.stop();

    let check = site.run_store_tool(&broker, "check");
    check.assert_failed(exit_status::FAILURE, "Waiting timers: 1, such as");
    assert_contains(&check.stderr, "Open transactions: 1, such as");
    let start = Output::of(site.retrorocket(&["broker", "-c"]).arg(&broker.file));
    start.assert_failed(exit_status::CANNOT_LOAD, "abandonWaitingMessages");

    broker.add_settings("abandonWaitingMessages=true");
    broker.restart(&site, Kind::Ours);
    broker.process.stop();
    broker.add_settings("abandonWaitingMessages=false");
    broker.restart(&site, Kind::Ours);
    broker.process.wait_for_log("Waiting timers: 1");
}

/// Java puts a tag's hash into a queue's entry, where a timer's time belongs.
#[test]
fn timers_wait_through_a_stay_with_java_that_rebuilds_their_queue() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.send("T", "TAGS=A;TIMER_DELAY_SEC=3600", "far").ok();
    wire.send("T", "TAGS=A;TIMER_DELAY_MS=1", "delivered").ok();
    wire.await_message("T", 0);
    broker.process.stop();
    for folder in ["consumequeue", "retrorocket"] {
        std::fs::remove_dir_all(broker.root.join(folder)).unwrap();
    }
    // Java rebuilds queues only after a crash.
    std::fs::write(broker.root.join("abort"), "").unwrap();
    broker.restart(&site, Kind::Java);
    assert_eq!(broker.wire().await_message("T", 0).bodies(), ["delivered"]);
    broker.process.stop();

    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    wire.send("T", "TIMER_DELAY_MS=1", "next").ok();
    wire.await_message("T", 1);
    assert_eq!(wire.read_all("T"), ["delivered", "next"]);
    wait_until("the count", || wire.status("waitingTimers") == Some(1));
}
