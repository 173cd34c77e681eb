//! The everyday requests, as methods of [`Wire`].
//!
//! Unless an argument says otherwise, a request is about queue 0 of `broker-a`, a producer is in
//! the group `producers`, and a consumer is in the group `readers`. An `extra` argument holds
//! fields that are added to the usual ones or replace them.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_message::record;
use retrorocket_remoting::bodies::{ConsumerIds, KvTable, OffsetTable, Route, Subscription};
use serde_json::{Value, json};

use crate::answer::Answer;
use crate::codes::{frame_flag, message_flag, permission, pull_flag, request, send_field};
use crate::wait::{wait_for, wait_until};
use crate::wire::Wire;

/// The fields of both objects. Where both have a field, that of `extra` wins.
pub fn merged(mut base: Value, extra: Value) -> Value {
    if let Value::Object(extra) = extra {
        base.as_object_mut().unwrap().extend(extra);
    }
    base
}

/// Sending.
impl Wire {
    /// The fields of a send. Properties are written as `KEYS=a;TAGS=b`.
    pub fn send_fields(topic: &str, properties: &str, extra: Value) -> Value {
        let properties: String = properties
            .split_terminator(';')
            .map(|pair| pair.replacen('=', "\u{1}", 1) + "\u{2}")
            .collect();
        let fields = json!({
            send_field::PRODUCER_GROUP: "producers",
            send_field::TOPIC: topic,
            send_field::DEFAULT_TOPIC: "TBW102",
            send_field::DEFAULT_QUEUE_COUNT: 4,
            send_field::QUEUE_ID: 0,
            send_field::SYS_FLAG: message_flag::NONE,
            send_field::BORN_TIME: 1,
            send_field::FLAG: 0,
            send_field::PROPERTIES: properties,
            send_field::RECONSUME_TIMES: 0,
            send_field::UNIT_MODE: false,
        });
        merged(fields, extra)
    }

    /// The bytes of a send, for a caller that writes to the socket itself.
    pub fn send_frame(&mut self, topic: &str, properties: &str, body: &[u8]) -> Vec<u8> {
        let fields = Self::send_fields(topic, properties, Value::Null);
        self.frame(request::SEND_MESSAGE_V2, frame_flag::REQUEST, &fields, body)
    }

    pub fn send(&mut self, topic: &str, properties: &str, body: &str) -> Answer {
        self.send_with(topic, properties, Value::Null, body.as_bytes())
    }

    pub fn send_with(
        &mut self,
        topic: &str,
        properties: &str,
        extra: Value,
        body: &[u8],
    ) -> Answer {
        let fields = Self::send_fields(topic, properties, extra);
        self.call(request::SEND_MESSAGE_V2, fields, body)
    }

    /// Whether this very broker stores a send to the topic `Probe`, and answers `SEND_OK`. A
    /// follower that relays the send does not count.
    pub fn takes_sends(&mut self) -> bool {
        let answer = self.send("Probe", "", "x");
        answer.is_ok() && answer.store_port() == self.stream.peer_addr().unwrap().port()
    }

    /// Waits until the broker is a master that has the slaves it needs for `SEND_OK`.
    #[track_caller]
    pub fn await_send_ok(&mut self) {
        wait_until("SEND_OK", || self.takes_sends());
    }

    /// Stores the prepared message of a transaction. Its key is its body.
    #[track_caller]
    pub fn prepare(&mut self, topic: &str, body: &str) -> Answer {
        let properties = format!("TRAN_MSG=true;PGROUP=producers;KEYS={body}");
        let extra = json!({send_field::SYS_FLAG: message_flag::PREPARED});
        self.send_with(topic, &properties, extra, body.as_bytes())
            .ok()
    }

    /// `decision` is `message_flag::COMMIT` or `message_flag::ROLLBACK`.
    pub fn end_transaction(&mut self, log_offset: i64, decision: i32, extra: Value) -> Answer {
        let fields = json!({
            "producerGroup": "producers",
            "tranStateTableOffset": 0,
            "commitLogOffset": log_offset,
            "commitOrRollback": decision,
        });
        self.call(request::END_TRANSACTION, merged(fields, extra), b"")
    }

    pub fn commit_transaction(&mut self, log_offset: i64) -> Answer {
        self.end_transaction(log_offset, message_flag::COMMIT, json!({"msgId": "unused"}))
    }

    pub fn roll_back_transaction(&mut self, log_offset: i64) -> Answer {
        self.end_transaction(
            log_offset,
            message_flag::ROLLBACK,
            json!({"msgId": "unused"}),
        )
    }

    /// Returns a message that a consumer failed on, to be delivered again.
    pub fn send_back(&mut self, log_offset: i64, delay_level: i32) -> Answer {
        let fields = json!({"group": "readers", "offset": log_offset, "delayLevel": delay_level});
        self.call(request::CONSUMER_SEND_MSG_BACK, fields, b"")
    }
}

/// Reading.
impl Wire {
    pub fn pull_fields(topic: &str, offset: i64, extra: Value) -> Value {
        let fields = json!({
            "consumerGroup": "readers",
            "topic": topic,
            "queueId": 0,
            "queueOffset": offset,
            "maxMsgNums": 32,
            "sysFlag": pull_flag::SUBSCRIPTION,
            "commitOffset": 0,
            "suspendTimeoutMillis": 100_000,
            "subscription": "*",
            "subVersion": 0,
        });
        merged(fields, extra)
    }

    /// The bytes of a pull, for a caller that writes to the socket itself.
    pub fn pull_frame(&mut self, topic: &str, offset: i64, extra: Value) -> Vec<u8> {
        let fields = Self::pull_fields(topic, offset, extra);
        self.frame(request::PULL_MESSAGE, frame_flag::REQUEST, &fields, b"")
    }

    pub fn pull(&mut self, topic: &str, offset: i64) -> Answer {
        self.pull_with(topic, offset, Value::Null)
    }

    pub fn pull_with(&mut self, topic: &str, offset: i64, extra: Value) -> Answer {
        self.call(
            request::PULL_MESSAGE,
            Self::pull_fields(topic, offset, extra),
            b"",
        )
    }

    pub fn pull_through_filter(&mut self, topic: &str, offset: i64) -> Answer {
        self.pull_with(topic, offset, json!({"sysFlag": pull_flag::CLASS_FILTER}))
    }

    /// Sends a pull that the broker may hold, and returns its id. `flags` are further pull flags.
    pub fn start_held_pull(&mut self, topic: &str, offset: i64, flags: i32) -> i32 {
        let extra = json!({"sysFlag": pull_flag::SUSPEND | flags});
        self.start_call(
            request::PULL_MESSAGE,
            Self::pull_fields(topic, offset, extra),
            b"",
        )
    }

    /// Pulls until there is a message at this offset.
    #[track_caller]
    pub fn await_message(&mut self, topic: &str, offset: i64) -> Answer {
        wait_for(&format!("offset {offset} of {topic}"), || {
            self.pull(topic, offset).if_ok()
        })
    }

    /// The bodies of all messages in the queue.
    pub fn read_all(&mut self, topic: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        let mut next = self.min_offset(topic);
        while next < self.max_offset(topic) {
            let pulled = self.pull(topic, next).ok();
            next = pulled.number("nextBeginOffset");
            bodies.extend(pulled.bodies());
        }
        bodies
    }

    pub fn min_offset(&mut self, topic: &str) -> i64 {
        self.queue_offset(request::GET_MIN_OFFSET, topic)
    }

    /// The offset that the queue's next message will get.
    pub fn max_offset(&mut self, topic: &str) -> i64 {
        self.queue_offset(request::GET_MAX_OFFSET, topic)
    }

    fn queue_offset(&mut self, code: i32, topic: &str) -> i64 {
        let fields = json!({"topic": topic, "queueId": 0});
        self.call(code, fields, b"").ok().number("offset")
    }

    /// Looks messages up by their key.
    pub fn find(&mut self, topic: &str, key: &str) -> Answer {
        let fields = json!({
            "topic": topic,
            "key": key,
            "maxNum": 32,
            "beginTimestamp": 0,
            "endTimestamp": i64::MAX,
        });
        self.call(request::QUERY_MESSAGE, fields, b"")
    }

    pub fn view_message(&mut self, log_offset: i64) -> Answer {
        self.call(
            request::VIEW_MESSAGE_BY_ID,
            json!({"offset": log_offset}),
            b"",
        )
    }

    pub fn upload_filter(&mut self, topic: &str, class: &str, source: &str) -> Answer {
        let fields = json!({
            "consumerGroup": "readers",
            "topic": topic,
            "className": class,
            "classCRC": record::crc(source.as_bytes()),
        });
        self.call(
            request::REGISTER_MESSAGE_FILTER_CLASS,
            fields,
            source.as_bytes(),
        )
    }
}

/// Consumer groups.
impl Wire {
    /// Joins `group` as a push consumer, and the group `producers` as a producer.
    pub fn join(&mut self, client: &str, group: &str, topic: &str, expression: &str) -> Answer {
        let consumer = json!({
            "groupName": group,
            "consumeType": "CONSUME_PASSIVELY",
            "messageModel": "CLUSTERING",
            "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
            "subscriptionDataSet": [Subscription::new(topic, expression, 1)],
            "unitMode": false,
        });
        let heartbeat = json!({
            "clientID": client,
            "consumerDataSet": [consumer],
            "producerDataSet": [{"groupName": "producers"}],
        });
        self.call_with_json(request::HEART_BEAT, heartbeat)
    }

    #[track_caller]
    pub fn leave(&mut self, client: &str, group: &str) {
        let fields = json!({"clientID": client, "consumerGroup": group});
        self.call(request::UNREGISTER_CLIENT, fields, b"").ok();
    }

    /// The client ids of a group's members.
    #[track_caller]
    pub fn members(&mut self, group: &str) -> Vec<String> {
        let fields = json!({"consumerGroup": group});
        let answer = self.call(request::GET_CONSUMER_LIST_BY_GROUP, fields, b"");
        answer.ok().json::<ConsumerIds>().consumer_id_list
    }

    pub fn commit_fields(group: &str, topic: &str, queue_id: i32, offset: i64) -> Value {
        json!({
            "consumerGroup": group,
            "topic": topic,
            "queueId": queue_id,
            "commitOffset": offset,
        })
    }

    #[track_caller]
    pub fn commit(&mut self, group: &str, topic: &str, offset: i64) {
        let fields = Self::commit_fields(group, topic, 0, offset);
        self.call(request::UPDATE_CONSUMER_OFFSET, fields, b"").ok();
    }

    #[track_caller]
    pub fn committed(&mut self, group: &str, topic: &str) -> i64 {
        let fields = json!({"consumerGroup": group, "topic": topic, "queueId": 0});
        let answer = self.call(request::QUERY_CONSUMER_OFFSET, fields, b"");
        answer.ok().number("offset")
    }

    /// What this very broker has as the offset. A follower would relay [`Self::committed`].
    #[track_caller]
    pub fn own_offset(&mut self, group: &str, topic: &str) -> Option<i64> {
        let answer = self.call(request::GET_ALL_CONSUMER_OFFSET, Value::Null, b"");
        let table = answer.ok().json::<OffsetTable>().offset_table;
        table.get(&format!("{topic}@{group}"))?.get(&0).copied()
    }

    pub fn lock(&mut self, client: &str, group: &str, topic: &str) -> Answer {
        self.call_with_json(request::LOCK_BATCH_MQ, lock_body(client, group, topic))
    }

    /// The body with which the client `owner` locks or unlocks the first queues of the topic `T`.
    pub fn locks_body(group: &str, queues: i32) -> Value {
        let queue = |id| json!({"topic": "T", "brokerName": "broker-a", "queueId": id});
        json!({"clientId": "owner", "consumerGroup": group, "mqSet": Vec::from_iter((0..queues).map(queue))})
    }

    pub fn unlock(&mut self, client: &str, group: &str, topic: &str) -> Answer {
        self.call_with_json(request::UNLOCK_BATCH_MQ, lock_body(client, group, topic))
    }
}

fn lock_body(client: &str, group: &str, topic: &str) -> Value {
    json!({
        "clientId": client,
        "consumerGroup": group,
        "mqSet": [{"topic": topic, "brokerName": "broker-a", "queueId": 0}],
    })
}

/// Administering a broker.
impl Wire {
    pub fn topic_fields(topic: &str, queues: i32) -> Value {
        json!({
            "topic": topic,
            "defaultTopic": "TBW102",
            "readQueueNums": queues,
            "writeQueueNums": queues,
            "perm": permission::READ_WRITE,
            "topicFilterType": "SINGLE_TAG",
            "topicSysFlag": 0,
            "order": false,
        })
    }

    pub fn put_topic(&mut self, topic: &str, queues: i32, extra: Value) -> Answer {
        let fields = merged(Self::topic_fields(topic, queues), extra);
        self.call(request::UPDATE_AND_CREATE_TOPIC, fields, b"")
    }

    #[track_caller]
    pub fn create_topic(&mut self, topic: &str, queues: i32) {
        self.put_topic(topic, queues, Value::Null).ok();
    }

    #[track_caller]
    pub fn delete_topic(&mut self, topic: &str) {
        self.call(
            request::DELETE_TOPIC_IN_BROKER,
            json!({"topic": topic}),
            b"",
        )
        .ok();
    }

    /// `settings` is the text of a `.properties` file.
    pub fn update_settings(&mut self, settings: &str) -> Answer {
        self.call(
            request::UPDATE_BROKER_CONFIG,
            Value::Null,
            settings.as_bytes(),
        )
    }

    /// What `mqadmin brokerStatus` prints. A Java broker refuses it for a while after its start.
    pub fn runtime_info(&mut self) -> Option<BTreeMap<String, String>> {
        let answer = self.call(request::GET_BROKER_RUNTIME_INFO, Value::Null, b"");
        Some(answer.if_ok()?.json::<KvTable>().table)
    }

    /// One number of [`Self::runtime_info`].
    pub fn status(&mut self, key: &str) -> Option<u64> {
        self.runtime_info()?.get(key)?.parse().ok()
    }
}

/// Asking a name server.
impl Wire {
    pub fn get_route(&mut self, topic: &str) -> Answer {
        self.call(
            request::GET_ROUTEINTO_BY_TOPIC,
            json!({"topic": topic}),
            b"",
        )
    }

    /// The brokers in a topic's route, sorted, each as its name and id: `broker-a:0`.
    pub fn routed(&mut self, topic: &str) -> Vec<String> {
        let Some(answer) = self.get_route(topic).if_ok() else {
            return Vec::new();
        };
        let mut brokers = BTreeSet::new();
        for broker in answer.json::<Route>().broker_datas {
            for id in broker.broker_addrs.keys() {
                brokers.insert(format!("{}:{id}", broker.broker_name));
            }
        }
        brokers.into_iter().collect()
    }

    #[track_caller]
    pub fn await_route(&mut self, topic: &str, brokers: &[&str]) {
        wait_until(&format!("the route of {topic} to be {brokers:?}"), || {
            self.routed(topic) == brokers
        });
    }
}
