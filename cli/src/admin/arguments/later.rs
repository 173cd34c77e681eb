//! The flags of the subcommands that Apache's later releases have added, spelt as they spell them.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args};

use super::{GroupName, TargetOptions, TopicName};
use crate::time::Time;

#[derive(Args)]
pub(crate) struct UpdateTopicPerm {
    #[command(flatten)]
    pub(crate) name: TopicName,
    #[command(flatten)]
    pub(crate) target: TargetOptions,
    /// 2 write, 4 read, 6 both
    #[arg(short, long)]
    #[arg(value_parser = PossibleValuesParser::new(["2", "4", "6"]).try_map(|text| text.parse::<i32>()))]
    pub(crate) perm: i32,
}

#[derive(Args)]
pub(crate) struct QueryMsgByUniqueKey {
    #[command(flatten)]
    pub(crate) name: TopicName,
    /// The id that a producer from 3.5 on reports for its send
    #[arg(short, long = "msgId")]
    pub(crate) id: String,
    /// Show every copy, and not only the first
    #[arg(short = 'a', long = "showAll")]
    pub(crate) shows_all: bool,
    /// Only in this cluster
    #[arg(short, long)]
    pub(crate) cluster: Option<String>,
    /// Only from this time on: milliseconds, yyyy-MM-dd#HH:mm:ss:SSS, or now
    #[arg(short, long = "startTime")]
    pub(crate) start: Option<Time>,
    /// Only up to this time
    #[arg(short, long = "endTime")]
    pub(crate) end: Option<Time>,
    /// With -d: hand it to a consumer of this group
    #[arg(short, long = "consumerGroup", requires = "client_id")]
    pub(crate) group: Option<String>,
    /// With -g: the consumer
    #[arg(short = 'd', long = "clientId", requires = "group")]
    pub(crate) client_id: Option<String>,
}

#[derive(Args)]
pub(crate) struct SkipAccumulatedMessage {
    #[command(flatten)]
    pub(crate) group: GroupName,
    #[command(flatten)]
    pub(crate) name: TopicName,
    /// With false, only offsets beyond a queue's end move
    #[arg(short, long, action = ArgAction::Set, default_value_t = true)]
    pub(crate) force: bool,
    /// Accepted for Apache's scripts, and not needed
    #[arg(short, long)]
    pub(crate) cluster: Option<String>,
}

#[derive(Args)]
pub(crate) struct Producer {
    /// The broker, as host:port
    #[arg(short, long, alias = "brokerAddr")]
    pub(crate) broker: String,
}
