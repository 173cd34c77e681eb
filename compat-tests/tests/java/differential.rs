//! The same seeded requests go to our servers and the original's, and the answers must be equal.
//!
//! The generators leave out only what `docs/compatibility.md` lists as a difference. A choice that
//! is listed twice is taken twice as often. Half of the seeds write their requests in loose forms.

use fastrand::Rng;
use retrorocket_compat_tests::permission::{READ, READ_WRITE, WRITE};
use retrorocket_compat_tests::{Kind, Site, Wire, merged, pull_flag, request, seeds, send_field};
use retrorocket_remoting::bodies::Subscription;
use serde_json::{Map, Value, json};

use crate::comparison::{Comparison, LAST_DELAY_LEVEL};
use crate::spelling::START_POLICIES;

const STEPS_PER_SEED: usize = 700;

const BROKER_QUERIES: [i32; 14] = [
    request::QUERY_CONSUMER_OFFSET,
    request::GET_ALL_TOPIC_CONFIG,
    request::GET_MIN_OFFSET,
    request::GET_CONSUMER_LIST_BY_GROUP,
    request::GET_ALL_CONSUMER_OFFSET,
    request::GET_ALL_DELAY_OFFSET,
    request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG,
    request::GET_TOPIC_STATS_INFO,
    request::GET_CONSUMER_CONNECTION_LIST,
    request::GET_PRODUCER_CONNECTION_LIST,
    request::GET_CONSUME_STATS,
    request::QUERY_TOPIC_CONSUME_BY_WHO,
    request::QUERY_CONSUME_TIME_SPAN,
    request::GET_SYSTEM_TOPIC_LIST_FROM_BROKER,
];

const NAME_SERVER_CHANGES: [i32; 5] = [
    request::PUT_KV_CONFIG,
    request::PUT_KV_CONFIG,
    request::DELETE_KV_CONFIG,
    request::WIPE_WRITE_PERM_OF_BROKER,
    request::DELETE_TOPIC_IN_NAMESRV,
];

const NAME_SERVER_QUERIES: [i32; 11] = [
    request::GET_KV_CONFIG,
    request::GET_ROUTEINTO_BY_TOPIC,
    request::GET_ROUTEINTO_BY_TOPIC,
    request::GET_BROKER_CLUSTER_INFO,
    request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER,
    request::GET_KVLIST_BY_NAMESPACE,
    request::GET_TOPICS_BY_CLUSTER,
    request::GET_SYSTEM_TOPIC_LIST_FROM_NS,
    request::GET_UNIT_TOPIC_LIST,
    request::GET_HAS_UNIT_SUB_TOPIC_LIST,
    request::GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST,
];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// One random request to both brokers, and the names that it may use.
struct BrokerStep<'a> {
    brokers: &'a mut Comparison,
    rng: &'a mut Rng,
    topic: String,
    group: String,
    queue_id: i32,
    client: &'static str,
    key: String,
    expression: &'static str,
}

impl<'a> BrokerStep<'a> {
    fn new(brokers: &'a mut Comparison, rng: &'a mut Rng) -> Self {
        Self {
            topic: format!("T{}-{}", brokers.seed(), rng.u8(..5)),
            group: format!("g{}-{}", brokers.seed(), rng.u8(..3)),
            queue_id: rng.i32(0..5),
            client: pick(rng, &["c0", "c1"]),
            key: format!("k{}", rng.u8(..40)),
            expression: pick(rng, &["*", "A", "A || 乙", "none", "||"]),
            brokers,
            rng,
        }
    }

    /// `stored` has the log offsets of the messages that earlier steps have sent.
    fn run(mut self, stored: &mut Vec<i64>) {
        let queue_exists = self.queue_exists();
        match self.rng.u8(..22) {
            0 => self.put_topic(),
            1..=6 => self.send(stored),
            7..=10 => self.pull(),
            11 if queue_exists => self.commit_offset(),
            12 if self.expression != "||" => self.heartbeat(),
            13 => self.leave_or_delete_group(),
            14 => self.lock_or_unlock(),
            15 => self.put_group(),
            16 if !stored.is_empty() => self.view_message(stored),
            17 if !stored.is_empty() => self.send_back(stored),
            18 => self.find_by_key(),
            _ => self.query(),
        }
    }

    /// The topic, the queue and the group under each name that a request may use, and `extra`.
    fn fields(&self, extra: Value) -> Value {
        let names = json!({
            "topic": self.topic,
            "queueId": self.queue_id,
            "consumerGroup": self.group,
            "group": self.group,
            "groupName": self.group,
            "producerGroup": self.group,
        });
        merged(names, extra)
    }

    fn change(&mut self, code: i32, extra: Value) {
        self.brokers.once(code, self.fields(extra), Value::Null);
    }

    /// Only the original keeps an offset for a queue that does not exist.
    fn queue_exists(&mut self) -> bool {
        let fields = self.fields(Value::Null);
        let stats = self
            .brokers
            .ours
            .call(request::GET_TOPIC_STATS_INFO, fields, b"");
        stats.text().matches("queueId").count() > self.queue_id as usize
    }

    fn put_topic(&mut self) {
        let write_queues = self.rng.i32(1..5);
        let config = json!({
            "defaultTopic": "TBW102",
            "writeQueueNums": write_queues,
            "perm": pick(self.rng, &[WRITE, READ, READ_WRITE, READ_WRITE, READ_WRITE]),
            "readQueueNums": self.rng.i32(1..=write_queues),
            "topicFilterType": pick(self.rng, &["SINGLE_TAG", "MULTI_TAG"]),
            "topicSysFlag": self.rng.i32(0..4),
            "order": false,
        });
        self.change(request::UPDATE_AND_CREATE_TOPIC, config);
    }

    fn send(&mut self, stored: &mut Vec<i64>) {
        let extra = json!({
            send_field::DEFAULT_TOPIC: pick(self.rng, &["TBW102", "TBW102", "Absent"]),
            send_field::DEFAULT_QUEUE_COUNT: self.rng.i32(1..12),
            send_field::QUEUE_ID: self.queue_id,
            send_field::FLAG: self.rng.i32(..),
            send_field::UNIT_MODE: self.rng.bool(),
        });
        let tag = pick(self.rng, &["A", "乙", "C"]);
        let properties = format!("KEYS={};TAGS={tag}", self.key);
        let fields = Wire::send_fields(&self.topic, &properties, extra);
        let body = json!(self.rng.u64(..));
        let answer = self.brokers.once(request::SEND_MESSAGE_V2, fields, body);
        if answer.is_ok() {
            stored.push(answer.log_offset());
        }
        // The next step must find the message in the original's queue too.
        self.brokers
            .eventually(request::GET_MAX_OFFSET, self.fields(Value::Null));
    }

    fn pull(&mut self) {
        let flags = [
            pull_flag::NONE,
            pull_flag::COMMIT_OFFSET,
            pull_flag::SUBSCRIPTION,
            pull_flag::SUBSCRIPTION,
            pull_flag::SUBSCRIPTION | pull_flag::COMMIT_OFFSET,
        ];
        let extra = json!({
            "sysFlag": pick(self.rng, &flags),
            "commitOffset": self.rng.i64(0..3),
            "subscription": self.expression,
            "subVersion": self.rng.i64(0..3),
        });
        let offset = self.rng.i64(-1..6);
        let fields = Wire::pull_fields(&self.topic, offset, self.fields(extra));
        self.brokers
            .once(request::PULL_MESSAGE, fields, Value::Null);
    }

    fn commit_offset(&mut self) {
        let offset = self.rng.i64(0..4);
        self.change(
            request::UPDATE_CONSUMER_OFFSET,
            json!({"commitOffset": offset}),
        );
    }

    fn heartbeat(&mut self) {
        let subscription = Subscription::new(&self.topic, self.expression, self.rng.i64(0..3));
        let consumer = json!({
            "groupName": self.group,
            "consumeType": pick(self.rng, &["CONSUME_ACTIVELY", "CONSUME_PASSIVELY"]),
            "unitMode": self.rng.bool(),
            "messageModel": pick(self.rng, &["CLUSTERING", "BROADCASTING"]),
            "consumeFromWhere": pick(self.rng, &START_POLICIES),
            "subscriptionDataSet": [subscription],
        });
        let heartbeat = json!({
            "clientID": "c0",
            "consumerDataSet": [consumer],
            "producerDataSet": [{"groupName": self.group}],
        });
        self.brokers
            .once(request::HEART_BEAT, Value::Null, heartbeat);
    }

    fn leave_or_delete_group(&mut self) {
        let code = pick(
            self.rng,
            &[
                request::UNREGISTER_CLIENT,
                request::DELETE_SUBSCRIPTIONGROUP,
            ],
        );
        self.change(code, json!({"clientID": "c0"}));
    }

    fn lock_or_unlock(&mut self) {
        let codes = [
            request::LOCK_BATCH_MQ,
            request::LOCK_BATCH_MQ,
            request::UNLOCK_BATCH_MQ,
        ];
        let queue = json!({
            "topic": self.topic,
            "brokerName": "broker-a",
            "queueId": self.queue_id % 2,
        });
        let body = json!({"clientId": self.client, "consumerGroup": self.group, "mqSet": [queue]});
        self.brokers.once(pick(self.rng, &codes), Value::Null, body);
    }

    fn put_group(&mut self) {
        let config = json!({
            "groupName": self.group,
            "consumeEnable": self.rng.u8(..4) > 0,
            "consumeBroadcastEnable": self.rng.bool(),
            "brokerId": self.rng.i32(0..2),
            "retryQueueNums": self.rng.i32(0..2),
            "retryMaxTimes": pick(self.rng, &[None, Some(17)]),
        });
        self.brokers.once(
            request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP,
            Value::Null,
            config,
        );
    }

    fn view_message(&mut self, stored: &[i64]) {
        let fields = json!({"offset": pick(self.rng, stored)});
        self.brokers.eventually(request::VIEW_MESSAGE_BY_ID, fields);
    }

    fn send_back(&mut self, stored: &[i64]) {
        let extra = json!({"offset": pick(self.rng, stored), "delayLevel": LAST_DELAY_LEVEL});
        self.change(request::CONSUMER_SEND_MSG_BACK, extra);
    }

    fn find_by_key(&mut self) {
        let extra = json!({
            "key": self.key,
            "maxNum": self.rng.i32(1..5),
            "beginTimestamp": 0,
            "endTimestamp": i64::MAX,
        });
        self.brokers
            .eventually(request::QUERY_MESSAGE, self.fields(extra));
    }

    fn query(&mut self) {
        let code = pick(self.rng, &BROKER_QUERIES);
        self.brokers.eventually(code, self.fields(Value::Null));
    }
}

#[test]
fn brokers_answer_alike() {
    let site = Site::default();
    let ours = site.broker(Kind::Ours, "", "");
    let original = site.broker(Kind::Java, "", "");
    let mut brokers = Comparison::new(ours.wire(), original.wire());
    // The original cannot read the time of its first record (D10), so no step asks about that one.
    let first_send = Wire::send_fields("BenchmarkTest", "", Value::Null);
    brokers.once(request::SEND_MESSAGE_V2, first_send, json!(0));

    for seed in seeds(4) {
        brokers.begin(seed);
        let mut rng = Rng::with_seed(seed);
        let mut stored = Vec::new();
        for _ in 0..STEPS_PER_SEED {
            BrokerStep::new(&mut brokers, &mut rng).run(&mut stored);
        }
        assert!(
            stored.len() > 30,
            "seed {seed} stored too little to compare"
        );
    }
}

/// A random body for the registration of the broker with this number.
fn registration(rng: &mut Rng, broker: u8) -> Value {
    let version = json!({"counter": rng.u8(..3), "timestatmp": 1});
    let mut topics = Map::new();
    for number in 0..4 {
        if !rng.bool() {
            continue;
        }
        // The lists of unit topics look at whichever broker registered first, so every broker gives
        // a topic the same flags.
        let name = format!("T{number}");
        let config = json!({
            "topicName": name,
            "readQueueNums": broker + 1,
            "perm": READ_WRITE,
            "topicSysFlag": number,
        });
        topics.insert(name, config);
    }
    let filter_servers = vec!["127.0.0.1:9"; usize::from(broker % 2)];
    json!({
        "topicConfigSerializeWrapper": {"dataVersion": version, "topicConfigTable": topics},
        "filterServerList": filter_servers,
    })
}

fn name_server_step(servers: &mut Comparison, rng: &mut Rng) {
    let broker = rng.u8(..3);
    let broker_id = rng.u8(..2);
    let topic = format!("T{}", rng.u8(..4));
    let namespace = pick(rng, &["ORDER_TOPIC_CONFIG", "space", "other"]);
    let value = pick(rng, &["b0:4", "值"]);
    let cluster = format!("c{}", broker % 2);
    let fields = json!({
        "cluster": cluster,
        "brokerName": format!("b{broker}"),
        "brokerId": broker_id,
        "brokerAddr": format!("127.0.0.1:{broker}{broker_id}"),
        "haServerAddr": format!("127.0.0.1:1{broker}{broker_id}"),
        "topic": topic,
        "namespace": namespace,
        "key": topic,
        "value": value,
    });
    let broker_fields = merged(fields.clone(), json!({"clusterName": cluster}));

    match rng.u8(..10) {
        0..=2 => {
            servers.once(
                request::REGISTER_BROKER,
                broker_fields,
                registration(rng, broker),
            );
        }
        3 => {
            servers.once(request::UNREGISTER_BROKER, broker_fields, Value::Null);
        }
        4 => {
            servers.once(pick(rng, &NAME_SERVER_CHANGES), fields, Value::Null);
        }
        5 => {
            // A lookup by value returns any one key, so the value is first made unique.
            let by_value = json!({"namespace": namespace, "key": value});
            servers.once(
                request::DELETE_KV_CONFIG_BY_VALUE,
                by_value.clone(),
                Value::Null,
            );
            servers.once(request::PUT_KV_CONFIG, fields, Value::Null);
            servers.once(request::GET_KV_CONFIG_BY_VALUE, by_value, Value::Null);
        }
        _ => {
            servers.once(pick(rng, &NAME_SERVER_QUERIES), fields, Value::Null);
        }
    }
}

#[test]
fn name_servers_answer_alike() {
    let site = Site::default();
    let ours = site.name_server(Kind::Ours);
    let original = site.name_server(Kind::Java);
    let mut servers = Comparison::new(ours.wire(), original.wire());
    for seed in seeds(4) {
        servers.begin(seed);
        let mut rng = Rng::with_seed(seed);
        for _ in 0..STEPS_PER_SEED {
            name_server_step(&mut servers, &mut rng);
        }
    }
}
