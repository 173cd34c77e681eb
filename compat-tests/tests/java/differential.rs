//! The same seeded requests go to our servers and the original's, and the answers must be equal.
//!
//! The generators leave out only what `docs/compatibility.md` lists as a difference.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use fastrand::Rng;
use regex::{Captures, Regex};
use retrorocket_compat_tests::{Answer, Kind, Site, Wire};
use retrorocket_message::properties;
use serde_json::{Value, json};

/// Times, and the spellings that we add for later clients.
const IGNORED_KEYS: [&str; 5] = [
    "dataVersion",
    "clientAddr",
    "consumeTps",
    "cluster",
    "brokerAddr",
];

fn pick<T: Copy>(rng: &mut Rng, among: &[T]) -> T {
    among[rng.usize(..among.len())]
}

/// Not by our own reader, which could hide what it also gets wrong in writing.
fn read_fastjson(body: &[u8]) -> Value {
    static BARE_KEY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([{,])(-?\d+|\{[^{}]*\}):").unwrap());
    let text = BARE_KEY.replace_all(std::str::from_utf8(body).unwrap(), |key: &Captures<'_>| {
        format!("{}{}:", &key[1], json!(key[2]))
    });
    serde_json::from_str(&text).unwrap()
}

fn normalised(value: Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<Value> = items.into_iter().map(normalised).collect();
            items.sort_by_key(Value::to_string);
            items.into()
        }
        Value::Object(mut fields) => {
            if fields.contains_key("topicSynFlag") {
                fields.remove("topicSysFlag");
            }
            // The original lists a delay level from when it first looks at it.
            fields.retain(|key, value| key != "18" || *value != 0);
            fields.retain(|key, _| !IGNORED_KEYS.contains(&&**key) && !key.ends_with("StampStr"));
            let key = |key: String| {
                serde_json::from_str::<Value>(&key).map_or(key, |key| key.to_string())
            };
            fields
                .into_iter()
                .map(|(name, value)| (key(name), normalised(value)))
                .collect()
        }
        Value::Number(time)
            if time
                .as_i64()
                .is_some_and(|it| (1 << 40..1 << 50).contains(&it)) =>
        {
            "a time".into()
        }
        other => other,
    }
}

fn comparable(mut answer: Answer) -> Value {
    answer
        .fields
        .retain(|name, _| name != "revision" && !name.starts_with("indexLastUpdate"));
    answer
        .fields
        .entry("msgId".into())
        .and_modify(|id| *id = id[16..].into());
    let body: Value = match answer.body.first() {
        Some(b'{') => normalised(read_fastjson(&answer.body)),
        _ => answer
            .records()
            .iter()
            .map(|it| {
                let pairs = properties::pairs(it.properties).map(|(name, value)| {
                    (
                        String::from_utf8_lossy(name).into_owned(),
                        String::from_utf8_lossy(value),
                    )
                });
                json!([
                    it.log_offset(),
                    it.queue_offset(),
                    it.queue_id(),
                    it.flag(),
                    it.sys_flag(),
                    it.born_time(),
                    it.reconsume_times(),
                    it.prepared_offset(),
                    it.body_crc(),
                    it.topic_name(),
                    Value::from_iter(pairs)
                ])
            })
            .collect(),
    };
    let remark = answer.remark.split("127.0.0.1:").next();
    json!({"code": answer.code, "remark": remark, "fields": answer.fields, "body": body})
}

struct Twins {
    ours: Wire,
    original: Wire,
    seed: u64,
}

impl Twins {
    fn change(&mut self, code: i32, fields: Value, body: Value) -> Answer {
        self.compare(code, fields, body, Duration::ZERO)
    }

    /// The original files messages a moment after it acknowledges them, so a question may be put again.
    fn ask(&mut self, code: i32, fields: Value) {
        self.compare(code, fields, Value::Null, Duration::from_secs(20));
    }

    fn compare(&mut self, code: i32, fields: Value, body: Value, patience: Duration) -> Answer {
        let (bytes, started) = (
            if body.is_null() {
                Vec::new()
            } else {
                body.to_string().into_bytes()
            },
            Instant::now(),
        );
        let answer = self.ours.call(code, fields.clone(), &bytes);
        let ours = comparable(answer.clone());
        loop {
            let original = comparable(self.original.call(code, fields.clone(), &bytes));
            if ours == original {
                return answer;
            }
            assert!(
                started.elapsed() < patience,
                "seed {}: {code} {fields} {body}\n    ours: {ours}\noriginal: {original}",
                self.seed
            );
        }
    }
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("RETROROCKET_SEEDS").map_or(3, |count| count.parse().unwrap())
}

fn broker_step(twins: &mut Twins, rng: &mut Rng, stored: &mut Vec<i64>) {
    let (topic, group) = (
        format!("T{}-{}", twins.seed, rng.u8(..5)),
        format!("g{}-{}", twins.seed, rng.u8(..3)),
    );
    let (queue_id, client, key) = (
        rng.i32(0..5),
        pick(rng, &["c0", "c1"]),
        format!("k{}", rng.u8(..40)),
    );
    let place = json!({"topic": topic, "queueId": queue_id, "consumerGroup": group, "group": group, "groupName": group, "producerGroup": group});
    let with = |extra: Value| {
        Value::from_iter(
            place
                .as_object()
                .unwrap()
                .clone()
                .into_iter()
                .chain(extra.as_object().unwrap().clone()),
        )
    };
    let is_known = twins.ours.call(202, place.clone(), b"").code == 0;
    let expression = pick(rng, &["*", "A", "A || 乙", "none", "||"]);
    match rng.u8(..22) {
        0 => {
            let (write, perm) = (rng.i32(1..5), pick(rng, &[2, 4, 6, 6, 6]));
            let fields = json!({"defaultTopic": "TBW102", "readQueueNums": rng.i32(1..=write), "writeQueueNums": write, "perm": perm,
                "topicFilterType": pick(rng, &["SINGLE_TAG", "MULTI_TAG"]), "topicSysFlag": rng.i32(0..4), "order": false});
            twins.change(17, with(fields), Value::Null);
        }
        1..=6 => {
            let extra = json!({"c": pick(rng, &["TBW102", "TBW102", "Absent"]), "d": rng.i32(1..12), "e": queue_id, "h": rng.i32(..), "k": rng.bool()});
            let fields = Wire::send_fields(&topic, &format!("KEYS={key};TAGS={}", pick(rng, &["A", "乙", "C"])), extra);
            let answer = twins.change(310, fields, rng.u64(..).into());
            stored.extend((answer.code == 0).then(|| answer.log_offset()));
            twins.ask(30, place);
        }
        7..=10 => {
            let extra = json!({"sysFlag": pick(rng, &[0, 1, 4, 4, 5]), "commitOffset": rng.i64(0..3), "subscription": expression, "subVersion": rng.i64(0..3)});
            twins.change(11, Wire::pull_fields(&topic, rng.i64(-1..6), with(extra)), Value::Null);
        }
        11 if is_known => drop(twins.change(15, with(json!({"commitOffset": rng.i64(0..4)})), Value::Null)),
        12 if expression != "||" => {
            let subscription = retrorocket_remoting::bodies::Subscription::new(&topic, expression, rng.i64(0..3));
            let consumer = json!({"groupName": group, "consumeType": pick(rng, &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY"]), "unitMode": rng.bool(),
                "messageModel": pick(rng, &["CLUSTERING", "BROADCASTING"]), "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET", "subscriptionDataSet": [subscription]});
            twins.change(
                34,
                Value::Null,
                json!({"clientID": "c0", "consumerDataSet": [consumer], "producerDataSet": [{"groupName": group}]}),
            );
        }
        13 => drop(twins.change(pick(rng, &[35, 207]), with(json!({"clientID": "c0"})), Value::Null)),
        14 => {
            let queues = json!([{"topic": topic, "brokerName": "broker-a", "queueId": queue_id % 2}]);
            twins.change(
                pick(rng, &[41, 41, 42]),
                Value::Null,
                json!({"clientId": client, "consumerGroup": group, "mqSet": queues}),
            );
        }
        15 => {
            let config = json!({"groupName": group, "consumeEnable": rng.u8(..4) > 0, "consumeBroadcastEnable": rng.bool(), "brokerId": rng.i32(0..2), "retryQueueNums": rng.i32(0..2)});
            twins.change(200, Value::Null, config);
        }
        16 if !stored.is_empty() => twins.ask(33, json!({"offset": pick(rng, stored)})),
        17 if !stored.is_empty() => {
            drop(twins.change(36, with(json!({"offset": pick(rng, stored), "delayLevel": 18})), Value::Null))
        }
        18 => twins
            .ask(12, with(json!({"key": key, "maxNum": rng.i32(1..5), "beginTimestamp": 0, "endTimestamp": i64::MAX}))),
        _ => twins.ask(pick(rng, &[14, 21, 31, 38, 43, 45, 201, 202, 203, 204, 208, 300, 303, 305]), place),
    }
}

#[test]
fn brokers_answer_alike() {
    let site = Site::default();
    let brokers = [Kind::Ours, Kind::Java].map(|kind| site.broker(kind, "", ""));
    let mut twins = Twins {
        ours: brokers[0].wire(),
        original: brokers[1].wire(),
        seed: 0,
    };
    // D10.
    twins.change(
        310,
        Wire::send_fields("BenchmarkTest", "", Value::Null),
        0.into(),
    );
    for seed in seeds() {
        twins.seed = seed;
        let (mut rng, mut stored) = (Rng::with_seed(seed), Vec::new());
        (0..700).for_each(|_| broker_step(&mut twins, &mut rng, &mut stored));
        assert!(stored.len() > 30);
    }
}

fn name_server_step(twins: &mut Twins, rng: &mut Rng) {
    let (broker, id, topic) = (rng.u8(..3), rng.u8(..2), format!("T{}", rng.u8(..4)));
    let (namespace, value) = (
        pick(rng, &["ORDER_TOPIC_CONFIG", "space", "other"]),
        pick(rng, &["b0:4", "值"]),
    );
    let fields = json!({"clusterName": null, "cluster": format!("c{}", broker % 2), "brokerName": format!("b{broker}"), "brokerId": id,
        "brokerAddr": format!("127.0.0.1:{broker}{id}"), "haServerAddr": format!("127.0.0.1:1{broker}{id}"), "topic": topic,
        "namespace": namespace, "key": topic, "value": value});
    let mut of_broker = fields.clone();
    of_broker["clusterName"] = fields["cluster"].clone();
    match rng.u8(..10) {
        0..=2 => {
            // The unit lists look at whichever broker came first, so all give a topic the same flags.
            let config = |number: u8| {
                (
                    format!("T{number}"),
                    json!({"topicName": format!("T{number}"), "readQueueNums": broker + 1, "perm": 6, "topicSysFlag": number}),
                )
            };
            let table = json!({"dataVersion": {"counter": rng.u8(..3), "timestatmp": 1}, "topicConfigTable": Value::from_iter((0..4).filter(|_| rng.bool()).map(config))});
            let filter_servers = vec!["127.0.0.1:9"; broker as usize % 2];
            twins.change(
                103,
                of_broker,
                json!({"topicConfigSerializeWrapper": table, "filterServerList": filter_servers}),
            );
        }
        3 => drop(twins.change(104, of_broker, Value::Null)),
        4 => drop(twins.change(pick(rng, &[100, 100, 102, 205, 216]), fields, Value::Null)),
        5 => {
            twins.change(
                218,
                json!({"namespace": namespace, "key": value}),
                Value::Null,
            );
            twins.change(100, fields, Value::Null);
            twins.change(
                217,
                json!({"namespace": namespace, "key": value}),
                Value::Null,
            );
        }
        _ => drop(twins.change(
            pick(
                rng,
                &[101, 105, 105, 106, 206, 219, 224, 304, 311, 312, 313],
            ),
            fields,
            Value::Null,
        )),
    }
}

#[test]
fn name_servers_answer_alike() {
    let site = Site::default();
    let servers = [Kind::Ours, Kind::Java].map(|kind| site.name_server(kind));
    let mut twins = Twins {
        ours: servers[0].wire(),
        original: servers[1].wire(),
        seed: 0,
    };
    for seed in seeds() {
        twins.seed = seed;
        let mut rng = Rng::with_seed(seed);
        (0..700).for_each(|_| name_server_step(&mut twins, &mut rng));
    }
}
