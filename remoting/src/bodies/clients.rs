//! What clients say about themselves, and what brokers say about their clients.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_fastjson::object_keys;
use retrorocket_message::MessageQueue;
use retrorocket_message::consumer::{
    Connection, ConsumeType, ConsumerData, Language, MessageModel, StartPolicy, Subscription,
};
use serde::Serialize;

use super::declare::bodies;

/// The wire's name for an enum value.
pub fn enum_name(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|name| name.as_str().map(String::from))
        .unwrap_or_default()
}

bodies! {
    Heartbeat {
        #[serde(rename = "clientID")]
        client_id: String,
        consumer_data_set: Vec<ConsumerData>,
        producer_data_set: Vec<ProducerData>,
    }
    ProducerData { group_name: String }
    ClientCheck { group: String, subscription_data: Subscription }
    ConsumerIds { consumer_id_list: Vec<String> }
    ProducerConnections { connection_set: Vec<Connection> }
    AllProducers { data: BTreeMap<String, Vec<ProducerInfo>> }
    ProducerInfo {
        client_id: String,
        language: Language,
        last_update_timestamp: i64,
        #[serde(rename = "remoteIP")]
        remote_ip: String,
        version: i32,
    }
    ConsumerConnections {
        connection_set: Vec<Connection>,
        consume_from_where: StartPolicy,
        consume_type: ConsumeType,
        message_model: MessageModel,
        subscription_table: BTreeMap<String, Subscription>,
    }
    LockRequest { client_id: String, consumer_group: String, mq_set: BTreeSet<MessageQueue> }
    LockedQueues {
        #[serde(rename = "lockOKMQSet")]
        queues: BTreeSet<MessageQueue>,
    }
    RunningInfo {
        #[serde(skip_serializing_if = "Option::is_none")]
        jstack: Option<String>,
        #[serde(serialize_with = "object_keys")]
        mq_table: BTreeMap<MessageQueue, QueueState>,
        properties: BTreeMap<String, String>,
        status_table: BTreeMap<String, ConsumeRates>,
        subscription_set: Vec<Subscription>,
    }
    QueueState {
        cached_msg_count: i32,
        cached_msg_max_offset: i64,
        cached_msg_min_offset: i64,
        commit_offset: i64,
        #[serde(rename = "droped")]
        dropped: bool,
        last_consume_timestamp: i64,
        last_lock_timestamp: i64,
        last_pull_timestamp: i64,
        locked: bool,
        transaction_msg_count: i32,
        transaction_msg_max_offset: i64,
        transaction_msg_min_offset: i64,
        try_unlock_times: i64,
    }
    ConsumeRates {
        consume_failed_msgs: i64,
        #[serde(rename = "consumeFailedTPS")]
        consume_failed_tps: f64,
        #[serde(rename = "consumeOKTPS")]
        consume_ok_tps: f64,
        #[serde(rename = "consumeRT")]
        consume_millis: f64,
        #[serde(rename = "pullRT")]
        pull_millis: f64,
        #[serde(rename = "pullTPS")]
        pull_tps: f64,
    }
    DirectResult {
        auto_commit: bool,
        consume_result: String,
        order: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        remark: Option<String>,
        spent_time_mills: i64,
    }
}
