//! The subcommands and their flags, spelt as the original spells them.

use std::path::PathBuf;

use clap::{ArgAction, Args, Subcommand};

use super::output::Time;

#[derive(Args)]
#[group(required = true, multiple = true)]
pub(crate) struct Target {
    /// One broker, as host:port. It wins over -c
    #[arg(short = 'b', long = "brokerAddr")]
    pub(crate) broker: Option<String>,
    /// Every master of a cluster
    #[arg(short = 'c', long = "clusterName")]
    pub(crate) cluster: Option<String>,
}

#[derive(Args)]
pub(crate) struct TopicName {
    /// The topic
    #[arg(short, long)]
    pub(crate) topic: String,
}

#[derive(Args)]
pub(crate) struct GroupName {
    /// The consumer group
    #[arg(short, long = "groupName", aliases = ["consumerGroup", "group"])]
    pub(crate) group: String,
}

#[derive(Args)]
pub(crate) struct KvKey {
    /// The namespace
    #[arg(short = 's', long)]
    pub(crate) namespace: String,
    /// The key
    #[arg(short, long)]
    pub(crate) key: String,
}

#[derive(Args)]
pub(crate) struct UpdateTopic {
    #[command(flatten)]
    pub(crate) name: TopicName,
    #[command(flatten)]
    pub(crate) target: Target,
    /// Queues that consumers read
    #[arg(short, long = "readQueueNums", default_value_t = 8)]
    pub(crate) read_queues: i32,
    /// Queues that producers write
    #[arg(short, long = "writeQueueNums", default_value_t = 8)]
    pub(crate) write_queues: i32,
    /// 2 write, 4 read, 6 both
    #[arg(short, long, default_value_t = 6)]
    pub(crate) perm: i32,
    /// Fix the queues that producers use, even while a broker is down
    #[arg(short, long, action = ArgAction::Set, ignore_case = true, default_value_t = false)]
    pub(crate) order: bool,
    /// It is a unit topic
    #[arg(short, long, action = ArgAction::Set, default_value_t = false)]
    pub(crate) unit: bool,
    /// It has a unit subscriber
    #[arg(short = 's', long = "hasUnitSub", action = ArgAction::Set, default_value_t = false)]
    pub(crate) unit_subscribed: bool,
}

#[derive(Args)]
pub(crate) struct UpdateGroup {
    #[command(flatten)]
    pub(crate) name: GroupName,
    #[command(flatten)]
    pub(crate) target: Target,
    /// It may consume
    #[arg(short = 's', long = "consumeEnable", action = ArgAction::Set, default_value_t = true)]
    pub(crate) consume: bool,
    /// Stored, with no effect
    #[arg(short = 'm', long = "consumeFromMinEnable", action = ArgAction::Set, default_value_t = false)]
    pub(crate) from_min: bool,
    /// It may broadcast
    #[arg(short = 'd', long = "consumeBroadcastEnable", action = ArgAction::Set, default_value_t = false)]
    pub(crate) broadcast: bool,
    /// Queues of its retry topic
    #[arg(short = 'q', long = "retryQueueNums", default_value_t = 1)]
    pub(crate) retry_queues: i32,
    /// Retries before a message is a dead letter
    #[arg(short = 'r', long = "retryMaxTimes", default_value_t = 16)]
    pub(crate) max_retries: i32,
    /// The server it should read from
    #[arg(short = 'i', long = "brokerId", default_value_t = 0)]
    pub(crate) broker_id: i64,
    /// The same, for when it is far behind
    #[arg(
        short = 'w',
        long = "whichBrokerWhenConsumeSlowly",
        default_value_t = 1
    )]
    pub(crate) slow_broker_id: i64,
}

#[derive(Args)]
pub(crate) struct Print {
    #[command(flatten)]
    pub(crate) name: TopicName,
    /// The bodies' encoding
    #[arg(short, long = "charsetName", default_value = "UTF-8")]
    pub(crate) charset: String,
    /// Tags joined by ||
    #[arg(short = 's', long = "subExpression", default_value = "*")]
    pub(crate) tags: String,
    /// From this time: milliseconds, yyyy-MM-dd#HH:mm:ss:SSS, or now
    #[arg(short, long = "beginTimestamp")]
    pub(crate) begin: Option<Time>,
    /// Up to this time
    #[arg(short, long = "endTimestamp")]
    pub(crate) end: Option<Time>,
    /// Keep printing messages as they arrive
    #[arg(short, long, conflicts_with = "end")]
    pub(crate) follow: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Method {
    Put,
    Get,
    Delete,
}

#[derive(Subcommand)]
#[command(rename_all = "camelCase")]
pub(crate) enum Command {
    /// Create a topic, or replace its whole configuration
    UpdateTopic(UpdateTopic),
    /// Delete a topic with its messages and offsets
    DeleteTopic {
        #[command(flatten)]
        name: TopicName,
        /// The cluster
        #[arg(short, long = "clusterName")]
        cluster: String,
    },
    /// Create a consumer group, or replace its whole configuration
    UpdateSubGroup(UpdateGroup),
    /// Delete a consumer group; with -c, its retry and dead-letter topics too
    DeleteSubGroup {
        #[command(flatten)]
        name: GroupName,
        #[command(flatten)]
        target: Target,
    },
    /// Change a setting of running brokers
    UpdateBrokerConfig {
        #[command(flatten)]
        target: Target,
        /// The setting
        #[arg(short, long)]
        key: String,
        /// Its new value
        #[arg(short, long, allow_hyphen_values = true)]
        value: String,
    },
    /// Set a value in the name servers' table
    UpdateKvConfig {
        #[command(flatten)]
        key: KvKey,
        /// The value
        #[arg(short, long, allow_hyphen_values = true)]
        value: String,
    },
    /// Remove a value from the name servers' table
    DeleteKvConfig(KvKey),
    /// Set, show or remove an order topic's fixed queues
    UpdateOrderConf {
        #[command(flatten)]
        name: TopicName,
        /// What to do
        #[arg(short, long)]
        method: Method,
        /// Such as broker-a:4;broker-b:4
        #[arg(short = 'v', long = "orderConf", required_if_eq("method", "put"))]
        queues: Option<String>,
    },
    /// Steer producers away from a broker
    WipeWritePerm {
        /// The broker's name
        #[arg(short, long = "brokerName")]
        broker_name: String,
    },
    /// Drop queue data whose messages have expired
    #[command(name = "cleanExpiredCQ")]
    CleanExpiredQueues {
        /// One broker, as host:port
        #[arg(short, long = "brokerAddr")]
        broker: Option<String>,
        /// One cluster; by default all
        #[arg(short, long)]
        cluster: Option<String>,
    },
    /// Move a group to a time, whether it is online or not
    ResetOffsetByTime {
        #[command(flatten)]
        group: GroupName,
        #[command(flatten)]
        name: TopicName,
        /// Milliseconds, yyyy-MM-dd#HH:mm:ss:SSS, or now
        #[arg(short = 's', long = "timestamp")]
        time: Time,
        /// With false, only move backwards
        #[arg(short, long, action = ArgAction::Set, default_value_t = true)]
        force: bool,
    },
    /// Copy one group's offsets to another
    CloneGroupOffset {
        /// The group to copy from
        #[arg(short, long = "srcGroup")]
        source: String,
        /// The group to copy to
        #[arg(short, long = "destGroup")]
        destination: String,
        /// One topic; by default all
        #[arg(short, long)]
        topic: Option<String>,
        /// Include topics that the source no longer subscribes to
        #[arg(short, long, action = ArgAction::Set, default_value_t = false)]
        offline: bool,
    },

    /// List brokers with their versions and rates
    ClusterList {
        /// Show daily totals instead
        #[arg(short, long = "moreStats")]
        more: bool,
    },
    /// List topics
    TopicList {
        /// With their clusters and consumer groups
        #[arg(short = 'c', long = "clusterModel")]
        detailed: bool,
    },
    /// Show which brokers have a topic
    TopicRoute(TopicName),
    /// Show what a topic's queues hold
    TopicStatus(TopicName),
    /// Show a broker's running figures
    BrokerStatus {
        /// The broker, as host:port
        #[arg(short, long = "brokerAddr")]
        broker: String,
    },
    /// Show rates by topic and group
    StatsAll {
        /// Only those with traffic in the last day
        #[arg(short, long = "activeTopic")]
        active: bool,
    },
    /// Show a group's backlog by queue, or every group's in total
    ConsumerProgress {
        /// The consumer group
        #[arg(short, long = "groupName")]
        group: Option<String>,
    },
    /// Show a consumer group's members and subscriptions
    ConsumerConnection(GroupName),
    /// Show a producer group's connections
    ProducerConnection {
        /// The producer group
        #[arg(short, long = "producerGroup")]
        group: String,
        #[command(flatten)]
        name: TopicName,
    },
    /// Ask a group's members about themselves
    ConsumerStatus {
        #[command(flatten)]
        name: GroupName,
        /// Print this member's report. Without it, each is written to a file
        #[arg(short = 'i', long = "clientId")]
        client_id: Option<String>,
        /// Include thread stacks
        #[arg(short = 's', long = "jstack")]
        stacks: bool,
    },
    /// Name what is wrong with the cluster. Fails if anything is
    Doctor,
    /// Print each group's backlog, the doctor's findings and moved offsets, every minute
    StartMonitoring,

    /// Show a message and who has consumed it, or hand it to one consumer
    QueryMsgById {
        /// The message id
        #[arg(short, long = "msgId")]
        id: String,
        /// With -d: the consumer's group
        #[arg(short, long = "consumerGroup", requires = "client_id")]
        group: Option<String>,
        /// With -g: the consumer
        #[arg(short = 'd', long = "clientId", requires = "group")]
        client_id: Option<String>,
    },
    /// Show the message at a queue offset
    QueryMsgByOffset {
        #[command(flatten)]
        name: TopicName,
        /// The broker's name
        #[arg(short, long = "brokerName")]
        broker_name: String,
        /// The queue
        #[arg(short = 'i', long = "queueId")]
        queue_id: i32,
        /// The offset
        #[arg(short, long)]
        offset: u64,
    },
    /// List the messages with a key
    QueryMsgByKey {
        #[command(flatten)]
        name: TopicName,
        /// The key
        #[arg(short, long = "msgKey")]
        key: String,
    },
    /// Print a topic's messages in the original's form
    PrintMsg(Print),
    /// Print a topic's messages, one short line each, without moving any group
    ConsumeMessage(Print),
    /// Send a message
    SendMessage {
        #[command(flatten)]
        name: TopicName,
        /// The body
        #[arg(short = 'p', long, allow_hyphen_values = true)]
        body: String,
        /// The tag
        #[arg(short = 'c', long = "tags")]
        tag: Option<String>,
        /// Keys, joined by spaces
        #[arg(short, long = "key")]
        keys: Option<String>,
    },
    /// List a group's dead letters that have not been resent
    ListDeadLetters(GroupName),
    /// Deliver those dead letters again, to that group alone
    ResendDeadLetters(GroupName),
    /// List transactions that are neither committed nor rolled back
    ListTransactions {
        #[command(flatten)]
        target: Target,
        /// Also search the log for those that a Java broker left
        #[arg(long)]
        inherited: bool,
    },
    /// Commit or roll back an open transaction
    #[command(group = clap::ArgGroup::new("decision").required(true))]
    SettleTransaction {
        /// Its message id
        #[arg(short, long = "msgId")]
        id: String,
        /// Deliver the message
        #[arg(long, group = "decision")]
        commit: bool,
        /// Discard it
        #[arg(long, group = "decision")]
        rollback: bool,
    },
    /// Under automatic failover, show each broker's epoch, master, in-sync set and lag
    GetSyncStateSet {
        /// One broker name; by default all
        #[arg(short, long = "brokerName")]
        broker_name: Option<String>,
    },
    /// Under automatic failover, hand a master over to another replica
    ElectMaster {
        /// The broker's name
        #[arg(short, long = "brokerName")]
        broker_name: String,
        /// The new master, as host:port; by default any replica that is in sync
        #[arg(short, long)]
        address: Option<String>,
        /// Elect it even if it is not in sync. Messages that it lacks are lost
        #[arg(long, requires = "address")]
        force: bool,
    },
    /// Check a stopped broker's queues against its log; `retrorocket store check` takes the broker's file instead
    CheckMsg {
        /// The log's folder
        #[arg(short = 'p', long = "cStorePath")]
        log_folder: PathBuf,
        /// A log file's length
        #[arg(short = 's', long = "cSize", value_parser = clap::value_parser!(u32).range(256..))]
        log_file_bytes: u32,
        /// The store's root
        #[arg(short = 'l', long = "lStorePath")]
        root: PathBuf,
        /// A queue file's length
        #[arg(short = 'z', long = "lSize", value_parser = clap::value_parser!(u32).range(1..))]
        queue_file_bytes: u32,
    },
}
