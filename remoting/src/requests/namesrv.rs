//! Requests to a name server.

use crate::bodies::{ClusterInfo, KvTable, Registration, Route, TopicList};
use crate::typed::{Request, messages};

messages! {
    KvValue { value: String = "value" };
    PutKv {
        namespace: String = "namespace",
        key: String = "key",
        value: String = "value",
    } => 100 -> ();
    GetKv { namespace: String = "namespace", key: String = "key" } => 101 -> KvValue;
    DeleteKv { namespace: String = "namespace", key: String = "key" } => 102 -> ();
    FindKvByValue { namespace: String = "namespace", value: String = "key" } => 217 -> KvValue;
    DeleteKvByValue { namespace: String = "namespace", value: String = "key" } => 218 -> ();
    ListKv { namespace: String = "namespace" } => 219 -> KvTable;

    RegisterBroker {
        cluster: String = "clusterName",
        broker_name: String = "brokerName",
        broker_id: i64 = "brokerId",
        address: String = "brokerAddr",
        replication_address: Option<String> = "haServerAddr",
        /// Ours: the broker offers to send `KeepAlive`, and to be dropped this long after the last
        /// one.
        lease_millis: Option<i64> = "leaseMillis",
        /// Ours: under failover, the epoch that a master leads.
        epoch: Option<i64> = "failoverEpoch",
        /// Ours: when an operator made this former slave the master.
        promoted_at: Option<i64> = "promotedAt",
        /// Ours: the address that routes give for this broker while it is the master.
        stable_address: Option<String> = "stableAddress",
        /// Ours: under failover, what tells this replica from the others wherever it runs.
        store_id: Option<String> = "storeId",
    } + Option<Registration> => 103 -> Registered;
    /// The body lists the order topics.
    Registered {
        master_address: Option<String> = "masterAddr",
        master_replication_address: Option<String> = "haServerAddr",
        /// Ours: the offered lease was taken.
        leased: Option<bool> = "leased",
    } + Option<KvTable>;
    UnregisterBroker {
        cluster: String = "clusterName",
        broker_name: String = "brokerName",
        broker_id: i64 = "brokerId",
        address: String = "brokerAddr",
    } => 104 -> ();
    /// Renews a lease. Code 22 asks the broker to register again.
    KeepAlive { address: String = "brokerAddr" } => 9001 -> Registered;

    /// To a controller. The reply is the roster, held a moment while it has the known version.
    ReportReplica {
        name: String = "brokerName",
        known_version: i64 = "knownVersion",
    } + Vec<u8> => 9006 -> Vec<u8>;
    /// Between controllers.
    CallRaft {} + Vec<u8> => 9007 -> Vec<u8>;
    /// From an operator. Command and outcome are JSON.
    CommandControllers {} + Vec<u8> => 9011 -> Vec<u8>;

    GetRoute { topic: String = "topic" } => 105 -> Route;
    GetClusterInfo {
        /// Ours. It is a field, since a 3.2.6 name server never answers a request that it lacks.
        with_departed: Option<bool> = "withDeparted",
    } => 106 -> ClusterInfo;
    /// From an operator. Without an address it is for every server of the broker.
    ForgetServers {
        broker_name: String = "brokerName",
        address: Option<String> = "brokerAddr",
    } => 9014 -> ();
    WipedTopics { count: i32 = "wipeTopicCount" };
    WipeWritePermission { broker_name: String = "brokerName" } => 205 -> WipedTopics;
    RestoredTopics { count: i32 = "addTopicCount" };
    AddWritePermission { broker_name: String = "brokerName" } => 327 -> RestoredTopics;
    /// Both bodies are `key=value` lines.
    UpdateNameServerSettings {} + Vec<u8> => 318 -> ();
    GetNameServerSettings {} => 319 -> Vec<u8>;
    ListTopics {} => 206 -> TopicList;
    DeleteRoute { topic: String = "topic", cluster: Option<String> = "clusterName" } => 216 -> ();
    ListClusterTopics { cluster: String = "cluster" } => 224 -> TopicList;
    ListClusterAndBrokerNames {} => 304 -> TopicList;
    ListUnitTopics {} => 311 -> TopicList;
    ListUnitSubscribedTopics {} => 312 -> TopicList;
    ListUnitSubscribedPlainTopics {} => 313 -> TopicList;
}

/// Whether a request is one with which an operator changes a name server.
pub fn changes_name_server(code: i32) -> bool {
    [
        PutKv::CODE,
        DeleteKv::CODE,
        DeleteKvByValue::CODE,
        DeleteRoute::CODE,
        WipeWritePermission::CODE,
        AddWritePermission::CODE,
        ForgetServers::CODE,
        UpdateNameServerSettings::CODE,
        CommandControllers::CODE,
    ]
    .contains(&code)
}
