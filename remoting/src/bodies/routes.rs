//! What name servers know.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_message::config::{DataVersion, MASTER_ID, TopicConfig, TopicTable};
use retrorocket_message::flags::{Permission, TopicFlags};

use super::declare::bodies;

bodies! {
    BrokerData {
        broker_addrs: BTreeMap<i64, String>,
        broker_name: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        cluster: Option<String>,
    }
    QueueData {
        broker_name: String,
        perm: Permission,
        read_queue_nums: i32,
        /// The 3.x spelling of `topic_sys_flag`.
        topic_syn_flag: TopicFlags,
        topic_sys_flag: TopicFlags,
        write_queue_nums: i32,
    }
    Route {
        broker_datas: Vec<BrokerData>,
        filter_server_table: BTreeMap<String, Vec<String>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        order_topic_conf: Option<String>,
        queue_datas: Vec<QueueData>,
    }
    ClusterInfo {
        broker_addr_table: BTreeMap<String, BrokerData>,
        cluster_addr_table: BTreeMap<String, BTreeSet<String>>,
        /// Ours, and only on request: the servers that have been registered, and are not now.
        #[serde(skip_serializing_if = "Option::is_none")]
        departed_servers: Option<Vec<KnownServer>>,
    }
    /// A server as it last registered.
    KnownServer {
        address: String,
        broker_id: i64,
        broker_name: String,
        cluster: String,
        /// Only a replica under failover has one.
        #[serde(skip_serializing_if = "Option::is_none")]
        store_id: Option<String>,
    }
    TopicList {
        #[serde(skip_serializing_if = "Option::is_none")]
        broker_addr: Option<String>,
        topic_list: BTreeSet<String>,
    }
    KvTable { table: BTreeMap<String, String> }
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
