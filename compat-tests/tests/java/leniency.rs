//! Requests that lack a field or have one that makes no sense, put to our broker and the original.

use retrorocket_compat_tests::{Broker, Kind, Site, Wire, merged, request};
use serde_json::{Value, json};

/// The original takes these for the name `null` or the time 0. We refuse them, as D5 says.
const MISREAD_IF_ABSENT: [(i32, &str); 5] = [
    (request::UPDATE_CONSUMER_OFFSET, "consumerGroup"),
    (request::UPDATE_CONSUMER_OFFSET, "topic"),
    (request::QUERY_CONSUMER_OFFSET, "consumerGroup"),
    (request::QUERY_CONSUMER_OFFSET, "topic"),
    (request::INVOKE_BROKER_TO_RESET_OFFSET, "timestamp"),
];

/// Our broker and the original, each with a topic `T`, a message and a group `readers`.
fn start_both(site: &Site) -> [Broker; 2] {
    [Kind::Ours, Kind::Java].map(|kind| {
        let broker = site.broker(kind, "", "");
        let mut wire = broker.wire();
        wire.create_topic("T", 1);
        wire.send("T", "KEYS=k", "first").ok();
        wire.await_message("T", 0);
        wire.commit("readers", "T", 0);
        broker
    })
}

fn everyday_requests() -> Vec<(i32, Value)> {
    let queue = json!({"topic": "T", "queueId": 0});
    let with_queue = |extra| merged(queue.clone(), extra);
    let group = json!({"consumerGroup": "readers"});
    vec![
        (
            request::SEND_MESSAGE_V2,
            Wire::send_fields("T", "KEYS=k", Value::Null),
        ),
        (
            request::PULL_MESSAGE,
            Wire::pull_fields("T", 0, Value::Null),
        ),
        (
            request::UPDATE_CONSUMER_OFFSET,
            Wire::commit_fields("readers", "T", 0, 0),
        ),
        (request::QUERY_CONSUMER_OFFSET, with_queue(group.clone())),
        (request::GET_MAX_OFFSET, queue.clone()),
        (request::GET_MIN_OFFSET, queue.clone()),
        (
            request::SEARCH_OFFSET_BY_TIMESTAMP,
            with_queue(json!({"timestamp": 1})),
        ),
        (request::VIEW_MESSAGE_BY_ID, json!({"offset": 0})),
        (request::GET_CONSUMER_LIST_BY_GROUP, group.clone()),
        (
            request::GET_CONSUME_STATS,
            merged(group, json!({"topic": "T"})),
        ),
        (request::UPDATE_AND_CREATE_TOPIC, Wire::topic_fields("U", 1)),
        (
            request::QUERY_MESSAGE,
            json!({"topic": "T", "key": "k", "maxNum": 1, "beginTimestamp": 0, "endTimestamp": i64::MAX}),
        ),
        (
            request::CONSUMER_SEND_MSG_BACK,
            json!({"group": "readers", "offset": 0, "delayLevel": 18, "originMsgId": "x", "originTopic": "T", "unitMode": false}),
        ),
        (
            request::INVOKE_BROKER_TO_RESET_OFFSET,
            json!({"topic": "T", "group": "readers", "timestamp": 1, "isForce": true}),
        ),
        (
            request::UNREGISTER_CLIENT,
            json!({"clientID": "c", "producerGroup": "other", "consumerGroup": "other"}),
        ),
    ]
}

#[test]
fn a_field_that_the_original_does_without_is_optional() {
    let site = Site::default();
    let brokers = start_both(&site);
    let mut wires = brokers.each_ref().map(Broker::wire);
    for wire in &mut wires {
        wire.join("c", "readers", "T", "*").ok();
    }
    let [ours, original] = &mut wires;
    let mut served = 0;
    let mut differences = Vec::new();
    for (code, fields) in everyday_requests() {
        for (name, usual) in fields.as_object().unwrap() {
            let mut stand_ins = vec![Value::Null];
            if !usual.is_string() {
                stand_ins.extend([json!(""), json!("None")]);
            }
            for stand_in in stand_ins {
                let changed = merged(fields.clone(), json!({name: stand_in}));
                if !original.call(code, changed.clone(), b"body").is_ok() {
                    continue;
                }
                served += 1;
                let answer = ours.call(code, changed, b"body");
                if answer.is_ok() == MISREAD_IF_ABSENT.contains(&(code, name)) {
                    differences.push(format!("{code} with {name}={stand_in}: {}", answer.remark));
                }
            }
        }
    }
    assert!(served > 30, "the original served only {served}");
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_body_that_makes_no_sense_is_refused_by_both() {
    let site = Site::default();
    let consumer = |field: &str| {
        let body = format!(r#"{{"clientID":"c","consumerDataSet":[{{"groupName":"g",{field}}}]}}"#);
        (request::HEART_BEAT, body)
    };
    let group = |field: &str| {
        let body = format!(r#"{{"groupName":"g",{field}}}"#);
        (request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, body)
    };
    let mut requests = vec![
        consumer(r#""messageModel":2"#),
        consumer(r#""messageModel":"EVERYONE""#),
        consumer(r#""messageModel":true"#),
        consumer(r#""consumeType":-1"#),
        consumer(r#""consumeType":"SOMEHOW""#),
        consumer(r#""unitMode":"yes""#),
        consumer(r#""subscriptionDataSet":{"topic":"T"}"#),
        consumer(r#""subscriptionDataSet":[null]"#),
        consumer(r#""subscriptionDataSet":[{"topic":"T","subVersion":"new"}]"#),
        group(r#""consumeEnable":"Y""#),
        group(r#""consumeEnable":"2""#),
        group(r#""consumeEnable":[]"#),
        group(r#""retryMaxTimes":true"#),
        group(r#""retryMaxTimes":2147483648"#),
    ];
    let codes = [
        request::HEART_BEAT,
        request::LOCK_BATCH_MQ,
        request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
    ];
    for code in codes {
        let bodies = ["", "[]", "\"\"", "{", "{} {}"];
        requests.extend(bodies.map(|body| (code, body.into())));
    }
    requests.push((request::HEART_BEAT, "null".into()));
    for broker in start_both(&site) {
        let mut wire = broker.wire();
        for (code, body) in &requests {
            let answer = wire.call(*code, Value::Null, body.as_bytes());
            assert!(!answer.is_ok(), "{} took {code} {body}", broker.address);
        }
    }
}
