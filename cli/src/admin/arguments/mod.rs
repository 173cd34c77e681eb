//! The flags of each subcommand, spelt as the original spells them.
//!
//! The comment on a field is its help text, and the field's name is the name of its value there.

mod accounts;
mod jobs;
mod later;

use std::path::PathBuf;

use clap::{ArgAction, Args};

pub(super) use self::accounts::*;
pub(super) use self::jobs::*;
pub(super) use self::later::*;
use crate::cluster::brokers::Target;
use crate::time::Time;

#[derive(Args)]
#[group(required = true, multiple = true)]
pub(crate) struct TargetOptions {
    /// One broker, as host:port. It wins over -c
    #[arg(short = 'b', long = "brokerAddr")]
    pub(super) broker: Option<String>,
    /// Every master of a cluster
    #[arg(short = 'c', long = "clusterName")]
    pub(super) cluster: Option<String>,
}

impl TargetOptions {
    pub(super) fn into_target(self) -> Target {
        optional_target(self.broker, self.cluster).expect("clap requires -b or -c")
    }
}

/// A broker's address wins over a cluster name.
pub(super) fn optional_target(broker: Option<String>, cluster: Option<String>) -> Option<Target> {
    match broker {
        Some(address) => Some(Target::Broker(address)),
        None => cluster.map(Target::Cluster),
    }
}

#[derive(Args)]
pub(crate) struct TopicName {
    /// The topic
    #[arg(short, long)]
    pub(super) topic: String,
}

#[derive(Args)]
pub(crate) struct GroupName {
    /// The consumer group
    #[arg(short, long = "groupName", aliases = ["consumerGroup", "group"])]
    pub(super) group: String,
}

#[derive(Args)]
pub(crate) struct KvKey {
    /// The namespace
    #[arg(short = 's', long)]
    pub(super) namespace: String,
    /// The key
    #[arg(short, long)]
    pub(super) key: String,
}

#[derive(Args)]
pub(crate) struct UpdateTopic {
    #[command(flatten)]
    pub(super) name: TopicName,
    #[command(flatten)]
    pub(super) target: TargetOptions,
    /// Queues that consumers read; by default 8
    #[arg(short, long = "readQueueNums")]
    pub(super) read_queues: Option<i32>,
    /// Queues that producers write; by default 8
    #[arg(short, long = "writeQueueNums")]
    pub(super) write_queues: Option<i32>,
    /// 2 write, 4 read, 6 both
    #[arg(short, long, default_value_t = 6)]
    pub(super) perm: i32,
    /// Fix the queues that producers use, even while a broker is down
    #[arg(short, long, action = ArgAction::Set, ignore_case = true, default_value_t = false)]
    pub(super) order: bool,
    /// It is a unit topic
    #[arg(short, long, action = ArgAction::Set, default_value_t = false)]
    pub(super) unit: bool,
    /// It has a unit subscriber
    #[arg(short = 's', long = "hasUnitSub", action = ArgAction::Set, default_value_t = false)]
    pub(super) unit_subscribed: bool,
}

#[derive(Args)]
pub(crate) struct UpdateGroup {
    #[command(flatten)]
    pub(super) name: GroupName,
    #[command(flatten)]
    pub(super) target: TargetOptions,
    /// It may consume
    #[arg(short = 's', long = "consumeEnable", action = ArgAction::Set, default_value_t = true)]
    pub(super) consume: bool,
    /// Stored, with no effect
    #[arg(short = 'm', long = "consumeFromMinEnable")]
    #[arg(action = ArgAction::Set, default_value_t = false)]
    pub(super) from_min: bool,
    /// It may broadcast
    #[arg(short = 'd', long = "consumeBroadcastEnable")]
    #[arg(action = ArgAction::Set, default_value_t = false)]
    pub(super) broadcast: bool,
    /// Queues of its retry topic
    #[arg(short = 'q', long = "retryQueueNums", default_value_t = 1)]
    pub(super) retry_queues: i32,
    /// Retries before a message is a dead letter
    #[arg(short = 'r', long = "retryMaxTimes", default_value_t = 16)]
    pub(super) max_retries: i32,
    /// The server it should read from
    #[arg(short = 'i', long = "brokerId", default_value_t = 0)]
    pub(super) broker_id: i64,
    /// The same, for when it is far behind
    #[arg(
        short = 'w',
        long = "whichBrokerWhenConsumeSlowly",
        default_value_t = 1
    )]
    pub(super) slow_broker_id: i64,
    /// Its consumers on the 5.x SDKs get each queue's messages in order
    #[arg(short = 'o', long = "consumeMessageOrderly")]
    #[arg(action = ArgAction::Set, default_value_t = false)]
    pub(super) fifo: bool,
}

#[derive(Args)]
pub(crate) struct PrintMessages {
    #[command(flatten)]
    pub(super) name: TopicName,
    /// The bodies' encoding
    #[arg(short, long = "charsetName", default_value = "UTF-8")]
    pub(super) charset: String,
    /// Tags joined by ||
    #[arg(short = 's', long = "subExpression", default_value = "*")]
    pub(super) tags: String,
    /// From this time: milliseconds, yyyy-MM-dd#HH:mm:ss:SSS, or now
    #[arg(short, long = "beginTimestamp")]
    pub(super) begin: Option<Time>,
    /// Up to this time
    #[arg(short, long = "endTimestamp")]
    pub(super) end: Option<Time>,
    /// Keep printing messages as they arrive
    #[arg(short, long, conflicts_with = "end")]
    pub(super) follow: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum OrderMethod {
    Put,
    Get,
    Delete,
}

#[derive(Args)]
pub(crate) struct DeleteTopic {
    #[command(flatten)]
    pub(super) name: TopicName,
    /// The cluster
    #[arg(short, long = "clusterName")]
    pub(super) cluster: String,
}

#[derive(Args)]
pub(crate) struct DeleteSubGroup {
    #[command(flatten)]
    pub(super) name: GroupName,
    #[command(flatten)]
    pub(super) target: TargetOptions,
}

#[derive(Args)]
pub(crate) struct UpdateBrokerConfig {
    #[command(flatten)]
    pub(super) target: TargetOptions,
    /// The setting
    #[arg(short, long)]
    pub(super) key: String,
    /// Its new value
    #[arg(short, long, allow_hyphen_values = true)]
    pub(super) value: String,
}

#[derive(Args)]
pub(crate) struct UpdateKvConfig {
    #[command(flatten)]
    pub(super) key: KvKey,
    /// The value
    #[arg(short, long, allow_hyphen_values = true)]
    pub(super) value: String,
}

#[derive(Args)]
pub(crate) struct UpdateOrderConf {
    #[command(flatten)]
    pub(super) name: TopicName,
    /// What to do
    #[arg(short, long)]
    pub(super) method: OrderMethod,
    /// Such as broker-a:4;broker-b:4
    #[arg(short = 'v', long = "orderConf", required_if_eq("method", "put"))]
    pub(super) queues: Option<String>,
}

#[derive(Args)]
pub(crate) struct BrokerName {
    /// The broker's name
    #[arg(short, long = "brokerName")]
    pub(super) broker_name: String,
}

#[derive(Args)]
pub(crate) struct CleanExpiredQueues {
    /// One broker, as host:port
    #[arg(short, long = "brokerAddr")]
    pub(super) broker: Option<String>,
    /// One cluster; by default all
    #[arg(short, long)]
    pub(super) cluster: Option<String>,
}

#[derive(Args)]
pub(crate) struct ResetOffsetByTime {
    #[command(flatten)]
    pub(super) group: GroupName,
    #[command(flatten)]
    pub(super) name: TopicName,
    /// Milliseconds, yyyy-MM-dd#HH:mm:ss:SSS, or now
    #[arg(short = 's', long = "timestamp")]
    pub(super) time: Time,
    /// With false, only move backwards
    #[arg(short, long, action = ArgAction::Set, default_value_t = true)]
    pub(super) force: bool,
}

#[derive(Args)]
pub(crate) struct CloneGroupOffset {
    /// The group to copy from
    #[arg(short, long = "srcGroup")]
    pub(super) source: String,
    /// The group to copy to
    #[arg(short, long = "destGroup")]
    pub(super) destination: String,
    /// One topic; by default all
    #[arg(short, long)]
    pub(super) topic: Option<String>,
    /// Include topics that the source no longer subscribes to
    #[arg(short, long, action = ArgAction::Set, default_value_t = false)]
    pub(super) offline: bool,
}

#[derive(Args)]
pub(crate) struct ClusterList {
    /// Show daily totals instead
    #[arg(short, long = "moreStats")]
    pub(super) more: bool,
}

#[derive(Args)]
pub(crate) struct TopicList {
    /// With their clusters and consumer groups
    #[arg(short = 'c', long = "clusterModel")]
    pub(super) detailed: bool,
}

#[derive(Args)]
pub(crate) struct BrokerStatus {
    /// The broker, as host:port
    #[arg(short, long = "brokerAddr")]
    pub(super) broker: String,
}

#[derive(Args)]
pub(crate) struct StatsAll {
    /// Only those with traffic in the last day
    #[arg(short, long = "activeTopic")]
    pub(super) active: bool,
}

#[derive(Args)]
pub(crate) struct ConsumerProgress {
    /// The consumer group
    #[arg(short, long = "groupName")]
    pub(super) group: Option<String>,
}

#[derive(Args)]
pub(crate) struct ProducerConnection {
    /// The producer group
    #[arg(short, long = "producerGroup")]
    pub(super) group: String,
    #[command(flatten)]
    pub(super) name: TopicName,
}

#[derive(Args)]
pub(crate) struct ConsumerStatus {
    #[command(flatten)]
    pub(super) name: GroupName,
    /// Print this member's report. Without it, each is written to a file
    #[arg(short = 'i', long = "clientId")]
    pub(super) client_id: Option<String>,
    /// Include thread stacks
    #[arg(short = 's', long = "jstack")]
    pub(super) stacks: bool,
}

#[derive(Args)]
pub(crate) struct QueryMsgById {
    /// The message id
    #[arg(short, long = "msgId")]
    pub(super) id: String,
    /// With -d: the consumer's group
    #[arg(short, long = "consumerGroup", requires = "client_id")]
    pub(super) group: Option<String>,
    /// With -g: the consumer
    #[arg(short = 'd', long = "clientId", requires = "group")]
    pub(super) client_id: Option<String>,
}

#[derive(Args)]
pub(crate) struct QueryMsgByOffset {
    #[command(flatten)]
    pub(super) name: TopicName,
    /// The broker's name
    #[arg(short, long = "brokerName")]
    pub(super) broker_name: String,
    /// The queue
    #[arg(short = 'i', long = "queueId")]
    pub(super) queue_id: i32,
    /// The offset
    #[arg(short, long)]
    pub(super) offset: u64,
}

#[derive(Args)]
pub(crate) struct QueryMsgByKey {
    #[command(flatten)]
    pub(super) name: TopicName,
    /// The key
    #[arg(short, long = "msgKey")]
    pub(super) key: String,
}

#[derive(Args)]
pub(crate) struct SendMessage {
    #[command(flatten)]
    pub(super) name: TopicName,
    /// The body
    #[arg(short = 'p', long, allow_hyphen_values = true)]
    pub(super) body: String,
    /// The tag
    #[arg(short = 'c', long = "tags")]
    pub(super) tag: Option<String>,
    /// Keys, joined by spaces
    #[arg(short, long = "key")]
    pub(super) keys: Option<String>,
}

#[derive(Args)]
pub(crate) struct ListTimers {
    #[command(flatten)]
    pub(super) target: TargetOptions,
    /// How many of the soonest to print. A broker lists 1000 at most
    #[arg(long, default_value_t = 20)]
    pub(super) count: usize,
}

#[derive(Args)]
pub(crate) struct ListTransactions {
    #[command(flatten)]
    pub(super) target: TargetOptions,
    /// Also search the log for those that a Java broker left
    #[arg(long)]
    pub(super) inherited: bool,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("decision").required(true))]
pub(crate) struct SettleTransaction {
    /// Its message id
    #[arg(short, long = "msgId")]
    pub(super) id: String,
    /// Deliver the message
    #[arg(long, group = "decision")]
    pub(super) commit: bool,
    /// Discard it
    #[arg(long, group = "decision")]
    pub(super) rollback: bool,
}

#[derive(Args)]
pub(crate) struct GetSyncStateSet {
    /// One broker name; by default all
    #[arg(short, long = "brokerName")]
    pub(super) broker_name: Option<String>,
}

#[derive(Args)]
pub(crate) struct ElectMaster {
    /// The broker's name
    #[arg(short, long = "brokerName")]
    pub(super) broker_name: String,
    /// The new master, as host:port; by default any replica that is in sync
    #[arg(short, long)]
    pub(super) address: Option<String>,
    /// Elect it even if it is not in sync. Messages that it lacks are lost
    #[arg(long, requires = "address")]
    pub(super) force: bool,
}

#[derive(Args)]
pub(crate) struct ForgetBroker {
    /// The broker's name
    #[arg(short, long = "brokerName")]
    pub(super) broker_name: String,
    /// The server, as host:port; by default the whole broker name
    #[arg(short, long)]
    pub(super) address: Option<String>,
    /// Forget the replica even if an election waits for it. Messages that only it has are lost
    #[arg(long, requires = "address")]
    pub(super) force: bool,
}

#[derive(Args)]
pub(crate) struct ControllerName {
    /// The controller's name, as in its controllerDLegerSelfId
    #[arg(short = 'i', long = "id")]
    pub(super) name: String,
}

#[derive(Args)]
pub(crate) struct AddController {
    #[command(flatten)]
    pub(super) controller: ControllerName,
    /// Its name server's address, as host:port
    #[arg(short, long)]
    pub(super) address: String,
}

#[derive(Args)]
pub(crate) struct CheckMsg {
    /// The log's folder
    #[arg(short = 'p', long = "cStorePath")]
    pub(super) log_folder: PathBuf,
    /// A log file's length
    #[arg(short = 's', long = "cSize", value_parser = clap::value_parser!(u32).range(256..))]
    pub(super) log_file_bytes: u32,
    /// The store's root
    #[arg(short = 'l', long = "lStorePath")]
    pub(super) root: PathBuf,
    /// A queue file's length
    #[arg(short = 'z', long = "lSize", value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) queue_file_bytes: u32,
}
