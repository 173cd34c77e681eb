//! Administrative requests to a broker, and the ones that slaves poll.

use crate::bodies::{
    AllProducers, BrokerProgress, ConsumerConnections, ConsumerStatus, CorrectionOffsets,
    DelayOffsets, Findings, GroupConfig, GroupConfigs, GroupList, GroupProgress, GroupTable,
    KvTable, OffsetTable, OpenTransactions, ProducerConnections, QueueEntries, QueueOffsets, Quota,
    Quotas, StatsWindows, TimeSpans, TombstoneTable, TopicConfig, TopicConfigs, TopicList,
    TopicStats, TopicTable, WaitingTimers,
};
use crate::typed::{Caveat, LooseNumber, messages};

messages! {
    PutTopic {
        topic: String = "topic",
        template_topic: Option<String> = "defaultTopic",
        read_queues: i32 = "readQueueNums",
        write_queues: i32 = "writeQueueNums",
        perm: i32 = "perm",
        filter_type: String = "topicFilterType",
        sys_flag: LooseNumber<i32> = "topicSysFlag",
        order: Option<bool> = "order",
        /// Changes, as in `+message.type=FIFO,-reserve.time`.
        attributes: Option<String> = "attributes",
    } => 17 -> ();
    PutTopics {} + TopicConfigs => 18 -> ();
    GetTopic { topic: String = "topic" } => 351 -> TopicConfig;
    DeleteTopic { topic: String = "topic" } => 215 -> ();
    PutGroup {} + GroupConfig => 200 -> ();
    PutGroups {} + GroupConfigs => 225 -> ();
    GetGroup { group: String = "group" } => 352 -> GroupConfig;
    DeleteGroup {
        group: String = "groupName",
        with_offsets: Option<bool> = "cleanOffset" | "removeOffset",
    } => 207 -> ();
    /// A quota without limits removes the topic's.
    PutQuota { topic: String = "topic" } + Quota => 9015 -> ();
    GetQuotas {} => 9016 -> Quotas;
    ListSystemTopics {} => 305 -> TopicList;
    CleanExpiredQueues {} => 306 | 329 -> ();
    CleanUnusedTopics {} => 316 -> ();

    // `known` and `revision` are ours: a broker leaves the body out when the two are equal.
    GetTopics { known: Option<i64> = "knownRevision" } => 21 -> Topics;
    Topics { revision: Option<i64> = "revision" } + Option<TopicTable>;
    GetGroups { known: Option<i64> = "knownRevision" } => 201 -> Groups;
    Groups { revision: Option<i64> = "revision" } + Option<GroupTable>;
    GetAllOffsets { known: Option<i64> = "knownRevision" } => 43 -> AllOffsets;
    AllOffsets { revision: Option<i64> = "revision" } + Option<OffsetTable>;
    GetTombstones { known: Option<i64> = "knownRevision" } => 9002 -> AllTombstones;
    AllTombstones { revision: Option<i64> = "revision" } + Option<TombstoneTable>;
    GetDelayOffsets {} => 45 -> DelayOffsets;
    /// Between our own brokers, this replaces the five requests above. The cursor and the reply are
    /// the broker's own encodings, and an empty reply means that nothing has changed.
    GetTableChanges { table: String = "table" } + Vec<u8> => 9010 -> TableChanges;
    TableChanges {
        /// The slave must have the log up to here before it applies the changes.
        log_end: i64 = "logEnd",
    } + Vec<u8>;

    /// From a follower to its master, which holds it until it has news. The bodies are as above.
    GetParkedPulls {} + Vec<u8> => 9012 -> ParkedPullsPage;
    ParkedPullsPage {
        /// The master's monotonic clock when the request arrived.
        asked_at_micros: i64 = "askedAtMicros",
    } + Vec<u8>;
    /// From a new master to those of other broker names, for a group that has lost a pull.
    RestartGroup { group: String = "consumerGroup", check_only: bool = "checkOnly" } => 9013 -> ();
    /// The body is `key=value` lines.
    UpdateSettings {} + Vec<u8> => 25 -> Caveat;
    GetSettings {} => 26 -> SettingsText;
    SettingsText { version: Option<String> = "version" } + Vec<u8>;
    GetRuntimeInfo {} => 28 -> KvTable;
    GetStats { name: String = "statsName", key: String = "statsKey" } => 315 -> StatsWindows;
    GetFindings {} => 9005 -> Findings;

    GetTopicStats { topic: String = "topic" } => 202 -> TopicStats;
    GetGroupProgress {
        group: String = "consumerGroup",
        topic: Option<String> = "topic",
    } => 208 -> GroupProgress;
    GetBrokerProgress { order_only: Option<bool> = "isOrder" } => 317 -> BrokerProgress;
    GetConsumerConnections { group: String = "consumerGroup" } => 203 -> ConsumerConnections;
    GetProducerConnections { group: String = "producerGroup" } => 204 -> ProducerConnections;
    ListTopicGroups { topic: String = "topic" } => 300 -> GroupList;
    ListGroupTopics { group: String = "group" } => 343 -> TopicList;
    GetAllProducers {} => 328 -> AllProducers;
    GetQueueEntries {
        topic: String = "topic",
        queue_id: i32 = "queueId",
        first: i64 = "index",
        count: i32 = "count",
    } => 321 -> QueueEntries;
    GetTimeSpans { topic: String = "topic", group: String = "group" } => 303 -> TimeSpans;
    GetCorrectionOffsets {
        topic: String = "topic",
        compare_group: Option<String> = "compareGroup",
        excluded_groups: Option<String> = "filterGroups",
    } => 308 -> CorrectionOffsets;
    CloneOffsets {
        source: String = "srcGroup",
        destination: String = "destGroup",
        topic: Option<String> = "topic",
        offline: Option<bool> = "offline",
    } => 314 -> ();
    ResetOffsets {
        topic: String = "topic",
        group: String = "group",
        time: i64 = "timestamp",
        force: Option<bool> = "isForce",
        queue_id: Option<i32> = "queueId",
        offset: Option<i64> = "offset",
        /// Ours, with the meaning that it has in a search for an offset.
        boundary: Option<String> = "boundaryType",
    } => 222 -> QueueOffsets;
    GetConsumerStatus {
        topic: String = "topic",
        group: String = "group",
        client_id: Option<String> = "clientAddr",
    } => 223 -> ConsumerStatus;

    RegisterFilterServer { address: String = "filterServerAddr" } => 301 -> FilterServerRegistered;
    FilterServerRegistered { broker_name: String = "brokerName", broker_id: i64 = "brokerId" };

    /// To a master under failover. `to` is a replica's address.
    HandOver { to: Option<String> = "to" } => 9008 -> ();
    /// To a replica that is to be the master, whatever it lacks.
    TakeOver {} => 9009 -> ();
    /// To a slave without failover, whose master is gone.
    Promote {} => 9018 -> Caveat;

    /// With `inherited`, the log is first searched for transactions from before the check-back
    /// horizon.
    ListOpenTransactions { inherited: bool = "inherited" } => 9003 -> OpenTransactions;
    DecideTransaction {
        log_offset: i64 = "commitLogOffset",
        commit: bool = "commit",
    } => 9004 -> ();
    ListTimers {} => 9023 -> WaitingTimers;
    /// Follower to master: the timed messages that wait below this log offset are to be written forward.
    ForwardTimers { before: i64 = "before" } => 9024 -> ();
    /// Has a master refuse some sends until it stops or hands over, or take them again. The kind is
    /// one of this type's constants.
    PauseSends { kind: String = "kind", is_paused: bool = "paused" } => 9017 -> ();
}

/// The key of a broker's status that counts its timed messages. A broker that knows none lacks it.
pub const WAITING_TIMERS: &str = "waitingTimers";

impl PauseSends {
    /// Timed messages are refused with them.
    pub const TRANSACTIONS: &str = "transactions";
    pub const ALL: &str = "sends";
}
