//! The numbers of the protocol, and the servers' exit statuses.
//!
//! The harness keeps its own list and does not import the product's, so that a wrong number in the
//! product fails a test.

/// The delay level with which a send-back makes a dead letter at once.
pub const DEAD_LETTER_LEVEL: i32 = -1;

/// The topic for replies, in a cluster of the default name.
pub const REPLY_TOPIC: &str = "DefaultCluster_REPLY_TOPIC";

/// The position of the body in a record of the commit log.
pub const RECORD_BODY_START: usize = 88;

/// Request codes, named as in Java's `RequestCode`.
pub mod request {
    // To a broker.
    pub const SEND_MESSAGE: i32 = 10;
    pub const PULL_MESSAGE: i32 = 11;
    pub const QUERY_MESSAGE: i32 = 12;
    pub const QUERY_CONSUMER_OFFSET: i32 = 14;
    pub const UPDATE_CONSUMER_OFFSET: i32 = 15;
    pub const UPDATE_AND_CREATE_TOPIC: i32 = 17;
    pub const GET_ALL_TOPIC_CONFIG: i32 = 21;
    pub const UPDATE_BROKER_CONFIG: i32 = 25;
    pub const GET_BROKER_RUNTIME_INFO: i32 = 28;
    pub const SEARCH_OFFSET_BY_TIMESTAMP: i32 = 29;
    pub const GET_MAX_OFFSET: i32 = 30;
    pub const GET_MIN_OFFSET: i32 = 31;
    pub const GET_EARLIEST_MSG_STORETIME: i32 = 32;
    pub const VIEW_MESSAGE_BY_ID: i32 = 33;
    pub const HEART_BEAT: i32 = 34;
    pub const UNREGISTER_CLIENT: i32 = 35;
    pub const CONSUMER_SEND_MSG_BACK: i32 = 36;
    pub const END_TRANSACTION: i32 = 37;
    pub const GET_CONSUMER_LIST_BY_GROUP: i32 = 38;
    pub const LOCK_BATCH_MQ: i32 = 41;
    pub const UNLOCK_BATCH_MQ: i32 = 42;
    pub const GET_ALL_CONSUMER_OFFSET: i32 = 43;
    pub const GET_ALL_DELAY_OFFSET: i32 = 45;
    pub const UPDATE_AND_CREATE_SUBSCRIPTIONGROUP: i32 = 200;
    pub const GET_ALL_SUBSCRIPTIONGROUP_CONFIG: i32 = 201;
    pub const GET_TOPIC_STATS_INFO: i32 = 202;
    pub const GET_CONSUMER_CONNECTION_LIST: i32 = 203;
    pub const GET_PRODUCER_CONNECTION_LIST: i32 = 204;
    pub const DELETE_SUBSCRIPTIONGROUP: i32 = 207;
    pub const GET_CONSUME_STATS: i32 = 208;
    pub const DELETE_TOPIC_IN_BROKER: i32 = 215;
    pub const INVOKE_BROKER_TO_RESET_OFFSET: i32 = 222;
    pub const INVOKE_BROKER_TO_GET_CONSUMER_STATUS: i32 = 223;
    pub const QUERY_TOPIC_CONSUME_BY_WHO: i32 = 300;
    pub const REGISTER_MESSAGE_FILTER_CLASS: i32 = 302;
    pub const QUERY_CONSUME_TIME_SPAN: i32 = 303;
    pub const GET_SYSTEM_TOPIC_LIST_FROM_BROKER: i32 = 305;
    pub const CLEAN_EXPIRED_CONSUMEQUEUE: i32 = 306;
    pub const QUERY_CORRECTION_OFFSET: i32 = 308;
    pub const SEND_MESSAGE_V2: i32 = 310;
    pub const CLONE_GROUP_OFFSET: i32 = 314;
    pub const CLEAN_UNUSED_TOPIC: i32 = 316;
    pub const SEND_BATCH_MESSAGE: i32 = 320;
    pub const UPDATE_AND_CREATE_TOPIC_LIST: i32 = 18;
    pub const UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST: i32 = 225;
    pub const SEND_REPLY_MESSAGE_V2: i32 = 325;
    pub const RECALL_MESSAGE: i32 = 370;
    pub const GET_ALL_PRODUCER_INFO: i32 = 328;
    pub const QUERY_TOPICS_BY_CONSUMER: i32 = 343;
    pub const GET_TOPIC_CONFIG: i32 = 351;
    pub const GET_SUBSCRIPTIONGROUP_CONFIG: i32 = 352;
    pub const PUT_ACCOUNT: i32 = 50;
    pub const GET_ACCOUNTS: i32 = 54;
    pub const GET_FINDINGS: i32 = 9005;
    pub const CHECK_LOGIN: i32 = 9020;
    pub const QUERY_ASSIGNMENT: i32 = 400;
    pub const SET_MESSAGE_REQUEST_MODE: i32 = 401;
    pub const POP_MESSAGE: i32 = 200_050;
    pub const ACK_MESSAGE: i32 = 200_051;
    pub const CHANGE_MESSAGE_INVISIBLETIME: i32 = 200_053;
    pub const NOTIFICATION: i32 = 200_054;

    // From a broker to a client.
    pub const CHECK_TRANSACTION_STATE: i32 = 39;
    pub const NOTIFY_CONSUMER_IDS_CHANGED: i32 = 40;
    pub const PUSH_REPLY_MESSAGE_TO_CLIENT: i32 = 326;

    // To a name server.
    pub const PUT_KV_CONFIG: i32 = 100;
    pub const GET_KV_CONFIG: i32 = 101;
    pub const DELETE_KV_CONFIG: i32 = 102;
    pub const REGISTER_BROKER: i32 = 103;
    pub const UNREGISTER_BROKER: i32 = 104;
    pub const GET_ROUTEINTO_BY_TOPIC: i32 = 105;
    pub const GET_BROKER_CLUSTER_INFO: i32 = 106;
    pub const WIPE_WRITE_PERM_OF_BROKER: i32 = 205;
    pub const GET_ALL_TOPIC_LIST_FROM_NAMESERVER: i32 = 206;
    pub const DELETE_TOPIC_IN_NAMESRV: i32 = 216;
    pub const GET_KV_CONFIG_BY_VALUE: i32 = 217;
    pub const DELETE_KV_CONFIG_BY_VALUE: i32 = 218;
    pub const GET_KVLIST_BY_NAMESPACE: i32 = 219;
    pub const GET_TOPICS_BY_CLUSTER: i32 = 224;
    pub const GET_SYSTEM_TOPIC_LIST_FROM_NS: i32 = 304;
    pub const GET_UNIT_TOPIC_LIST: i32 = 311;
    pub const GET_HAS_UNIT_SUB_TOPIC_LIST: i32 = 312;
    pub const GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST: i32 = 313;

    /// No release has a request with this code.
    pub const UNKNOWN: i32 = 9999;
}

/// Response codes, named as in Java's `ResponseCode`.
pub mod response {
    pub const SUCCESS: i32 = 0;
    pub const SYSTEM_ERROR: i32 = 1;
    pub const SYSTEM_BUSY: i32 = 2;
    pub const REQUEST_CODE_NOT_SUPPORTED: i32 = 3;
    pub const SLAVE_NOT_AVAILABLE: i32 = 11;
    pub const FLUSH_SLAVE_TIMEOUT: i32 = 12;
    pub const MESSAGE_ILLEGAL: i32 = 13;
    pub const SERVICE_NOT_AVAILABLE: i32 = 14;
    pub const NO_PERMISSION: i32 = 16;
    pub const TOPIC_NOT_EXIST: i32 = 17;
    pub const PULL_NOT_FOUND: i32 = 19;
    pub const PULL_RETRY_IMMEDIATELY: i32 = 20;
    pub const PULL_OFFSET_MOVED: i32 = 21;
    pub const QUERY_NOT_FOUND: i32 = 22;
    pub const NO_MESSAGE: i32 = 208;
    pub const POLLING_TIMEOUT: i32 = 210;
    pub const ILLEGAL_OPERATION: i32 = 604;
}

/// The one-letter field names of `SEND_MESSAGE_V2`.
pub mod send_field {
    pub const PRODUCER_GROUP: &str = "a";
    pub const TOPIC: &str = "b";
    pub const DEFAULT_TOPIC: &str = "c";
    pub const DEFAULT_QUEUE_COUNT: &str = "d";
    pub const QUEUE_ID: &str = "e";
    pub const SYS_FLAG: &str = "f";
    pub const BORN_TIME: &str = "g";
    pub const FLAG: &str = "h";
    pub const PROPERTIES: &str = "i";
    pub const RECONSUME_TIMES: &str = "j";
    pub const UNIT_MODE: &str = "k";
    pub const BATCH: &str = "m";
}

/// The `flag` of a frame's header.
pub mod frame_flag {
    pub const REQUEST: i32 = 0;
    pub const ONE_WAY: i32 = 2;
}

/// The `sysFlag` of a message.
pub mod message_flag {
    pub const NONE: i32 = 0;
    pub const COMPRESSED: i32 = 1;
    pub const PREPARED: i32 = 4;
    pub const COMMIT: i32 = 8;
    pub const ROLLBACK: i32 = 12;
}

/// The bits of a pull's `sysFlag`.
pub mod pull_flag {
    pub const NONE: i32 = 0;
    pub const COMMIT_OFFSET: i32 = 1;
    /// The broker may hold the pull until a message arrives.
    pub const SUSPEND: i32 = 2;
    /// The pull carries its own subscription.
    pub const SUBSCRIPTION: i32 = 4;
    pub const CLASS_FILTER: i32 = 8;
}

/// The bits of a topic's or a broker's permission.
pub mod permission {
    pub const NONE: i32 = 0;
    pub const INHERIT: i32 = 1;
    pub const WRITE: i32 = 2;
    pub const READ: i32 = 4;
    pub const READ_WRITE: i32 = READ | WRITE;
}

/// The ordinals by which a request states its client's release.
pub mod version {
    pub const V3_2_6: i32 = 79;
    pub const V5_0_0: i32 = 413;
}

pub mod exit_status {
    pub const SUCCESS: i32 = 0;
    /// A tool failed, or found a fault.
    pub const FAILURE: i32 = 1;
    /// A server could not write to its disk.
    pub const IO_ERROR: i32 = 74;
    /// The settings are bad, or the store cannot be opened. Java exits with -3.
    pub const CANNOT_LOAD: i32 = 253;
    /// A file is unreadable, or a port is in use. Java exits with -1.
    pub const CANNOT_START: i32 = 255;
    /// `mqshutdown` found no server to stop.
    pub const NOT_RUNNING: i32 = 255;
}
