//! What name servers know.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{DataVersion, TopicConfig, TopicTable};

pub const MASTER_ID: i64 = 0;

/// One queue of a topic on one broker. Queues sort by topic, broker name and id, as Java sorts them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MessageQueue {
    /// The topic that the queue belongs to.
    pub topic: String,
    /// The name that the queue's master and slaves share.
    pub broker_name: String,
    /// The queue's number on that broker, from 0.
    pub queue_id: i32,
}

impl MessageQueue {
    /// Names a queue. Nothing checks that it exists.
    pub fn new(topic: impl Into<String>, broker_name: impl Into<String>, queue_id: i32) -> Self {
        Self {
            topic: topic.into(),
            broker_name: broker_name.into(),
            queue_id,
        }
    }
}

bodies! {
    #[derive(Default)]
    BrokerData {
        broker_addrs: BTreeMap<i64, String>,
        broker_name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        cluster: Option<String>,
    }
    #[derive(Default)]
    QueueData {
        broker_name: String,
        perm: i32,
        read_queue_nums: i32,
        /// The 3.x spelling of `topic_sys_flag`.
        topic_syn_flag: i32,
        topic_sys_flag: i32,
        write_queue_nums: i32,
    }
    #[derive(Default)]
    Route {
        broker_datas: Vec<BrokerData>,
        filter_server_table: BTreeMap<String, Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        order_topic_conf: Option<String>,
        queue_datas: Vec<QueueData>,
    }
    #[derive(Default)]
    ClusterInfo { broker_addr_table: BTreeMap<String, BrokerData>, cluster_addr_table: BTreeMap<String, BTreeSet<String>> }
    #[derive(Default)]
    TopicList {
        #[serde(skip_serializing_if = "Option::is_none")]
        broker_addr: Option<String>,
        topic_list: BTreeSet<String>,
    }
    #[derive(Default)]
    KvTable { table: BTreeMap<String, String> }
    #[derive(Default)]
    Registration {
        filter_server_list: Vec<String>,
        topic_config_serialize_wrapper: Option<TopicTable>,
        // Brokers before 3.0.11 send a bare topic table.
        #[serde(skip_serializing)]
        data_version: DataVersion,
        #[serde(skip_serializing)]
        topic_config_table: BTreeMap<String, TopicConfig>,
    }
}

impl BrokerData {
    pub fn master(&self) -> Option<&str> {
        self.broker_addrs.get(&MASTER_ID).map(String::as_str)
    }

    /// The master, or else a slave.
    pub fn any(&self) -> Option<&str> {
        self.master()
            .or_else(|| self.broker_addrs.values().next().map(String::as_str))
    }
}

impl FromIterator<String> for TopicList {
    fn from_iter<I: IntoIterator<Item = String>>(topics: I) -> Self {
        Self {
            broker_addr: None,
            topic_list: topics.into_iter().collect(),
        }
    }
}
