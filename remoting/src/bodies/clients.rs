//! What clients say about themselves. An unknown enum value reads as one that 3.2.6 can parse.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::MessageQueue;
use retrorocket_fastjson::object_keys;
use retrorocket_message::tags;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Language {
    #[default]
    Java,
    Cpp,
    Dotnet,
    Python,
    Delphi,
    Erlang,
    Ruby,
    Http,
    #[serde(other)]
    Other,
}

impl Language {
    const BY_ORDINAL: [(Self, &str); 9] = [
        (Self::Java, "JAVA"),
        (Self::Cpp, "CPP"),
        (Self::Dotnet, "DOTNET"),
        (Self::Python, "PYTHON"),
        (Self::Delphi, "DELPHI"),
        (Self::Erlang, "ERLANG"),
        (Self::Ruby, "RUBY"),
        (Self::Other, "OTHER"),
        (Self::Http, "HTTP"),
    ];

    pub(crate) fn from_ordinal(ordinal: u8) -> Self {
        Self::BY_ORDINAL
            .get(usize::from(ordinal))
            .map_or(Self::Other, |known| known.0)
    }

    pub(crate) fn from_name(name: &[u8]) -> Self {
        Self::BY_ORDINAL
            .iter()
            .find(|known| known.1.as_bytes() == name)
            .map_or(Self::Other, |known| known.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConsumeType {
    #[serde(rename = "CONSUME_ACTIVELY")]
    Pull,
    #[default]
    #[serde(rename = "CONSUME_PASSIVELY", other)]
    Push,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum MessageModel {
    Broadcasting,
    #[default]
    #[serde(other)]
    Clustering,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum StartPolicy {
    #[serde(rename = "CONSUME_FROM_FIRST_OFFSET")]
    First,
    #[serde(rename = "CONSUME_FROM_TIMESTAMP")]
    Time,
    #[default]
    #[serde(rename = "CONSUME_FROM_LAST_OFFSET", other)]
    Last,
}

/// The wire's name for an enum value.
pub fn enum_name(value: impl Serialize) -> String {
    serde_json::to_value(value)
        .ok()
        .and_then(|name| name.as_str().map(String::from))
        .unwrap_or_default()
}

bodies! {
    #[derive(Default)]
    Subscription {
        class_filter_mode: bool,
        code_set: Vec<i64>,
        #[serde(skip_serializing_if = "Option::is_none")]
        expression_type: Option<String>,
        sub_string: String,
        sub_version: i64,
        tags_set: Vec<String>,
        topic: String,
    }
    #[derive(Default)]
    Heartbeat {
        #[serde(rename = "clientID")]
        client_id: String,
        consumer_data_set: Vec<ConsumerData>,
        producer_data_set: Vec<ProducerData>,
    }
    #[derive(Default)]
    ProducerData { group_name: String }
    #[derive(Default)]
    ConsumerData {
        consume_from_where: StartPolicy,
        consume_type: ConsumeType,
        group_name: String,
        message_model: MessageModel,
        subscription_data_set: Vec<Subscription>,
        unit_mode: bool,
    }
    #[derive(Default)]
    ClientCheck { subscription_data: Subscription }
    #[derive(Default)]
    ConsumerIds { consumer_id_list: Vec<String> }
    #[derive(Default)]
    Connection { client_addr: String, client_id: String, language: Language, version: i32 }
    #[derive(Default)]
    ProducerConnections { connection_set: Vec<Connection> }
    #[derive(Default)]
    ConsumerConnections {
        connection_set: Vec<Connection>,
        consume_from_where: StartPolicy,
        consume_type: ConsumeType,
        message_model: MessageModel,
        subscription_table: BTreeMap<String, Subscription>,
    }
    #[derive(Default)]
    LockRequest { client_id: String, consumer_group: String, mq_set: BTreeSet<MessageQueue> }
    #[derive(Default)]
    LockedQueues {
        #[serde(rename = "lockOKMQSet")]
        queues: BTreeSet<MessageQueue>,
    }
    #[derive(Default)]
    RunningInfo {
        #[serde(skip_serializing_if = "Option::is_none")]
        jstack: Option<String>,
        #[serde(serialize_with = "object_keys")]
        mq_table: BTreeMap<MessageQueue, QueueState>,
        properties: BTreeMap<String, String>,
        status_table: BTreeMap<String, ConsumeRates>,
        subscription_set: Vec<Subscription>,
    }
    #[derive(Default)]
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
    #[derive(Default)]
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
    #[derive(Default)]
    DirectResult {
        auto_commit: bool,
        consume_result: String,
        order: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        remark: Option<String>,
        spent_time_mills: i64,
    }
}

impl Subscription {
    pub fn new(topic: &str, expression: &str, version: i64) -> Self {
        let tags_set: Vec<String> = tags::split(expression)
            .into_iter()
            .flatten()
            .map(String::from)
            .collect();
        Self {
            code_set: tags_set
                .iter()
                .map(|tag| tags::hash(tag.as_bytes()).into())
                .collect(),
            sub_string: if expression.is_empty() {
                "*"
            } else {
                expression
            }
            .into(),
            sub_version: version,
            tags_set,
            topic: topic.into(),
            ..Self::default()
        }
    }
}
