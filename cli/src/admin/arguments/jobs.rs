//! The flags of the subcommands for migrations, drains and quotas.

use std::num::NonZeroU64;
use std::path::PathBuf;

use clap::Args;

use super::{BrokerName, GroupName, TopicName};
use crate::time::Time;

#[derive(Args)]
pub(crate) struct SkipMessage {
    #[command(flatten)]
    pub(crate) group: GroupName,
    #[command(flatten)]
    pub(crate) name: TopicName,
    #[command(flatten)]
    pub(crate) broker: BrokerName,
    /// The queue
    #[arg(short = 'i', long = "queueId")]
    pub(crate) queue_id: i32,
    /// The message's offset, which must be the group's next
    #[arg(short, long)]
    pub(crate) offset: u64,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("limits").required(true).multiple(true))]
pub(crate) struct UpdateTopicQuota {
    #[command(flatten)]
    pub(crate) name: TopicName,
    /// Messages a second, on each broker
    #[arg(short, long, group = "limits")]
    pub(crate) messages: Option<NonZeroU64>,
    /// Stored bytes a second, on each broker
    #[arg(short, long, group = "limits")]
    pub(crate) bytes: Option<NonZeroU64>,
}

#[derive(Args)]
pub(crate) struct DrainBroker {
    #[command(flatten)]
    pub(crate) broker: BrokerName,
    /// Let producers use the broker again
    #[arg(long, conflicts_with_all = ["ignore", "force"])]
    pub(crate) undo: bool,
    /// Give up what is left for this group, or in this topic. It may be repeated
    #[arg(long, value_name = "NAME")]
    pub(crate) ignore: Vec<String>,
    /// Go on even if some producers will have nowhere to send
    #[arg(long)]
    pub(crate) force: bool,
    /// How long nothing may have been stored. Clients ask for routes every 30 seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 35)]
    pub(crate) quiet: u32,
    /// Fail after this long; by default, wait as long as it takes
    #[arg(long, value_name = "SECONDS")]
    pub(crate) timeout: Option<u32>,
}

#[derive(Args)]
pub(crate) struct PromoteSlave {
    #[command(flatten)]
    pub(crate) broker: BrokerName,
    /// The slave, as host:port; by default the one with the longest log
    #[arg(short, long)]
    pub(crate) address: Option<String>,
    /// Promote it even if another slave may have more messages
    #[arg(long)]
    pub(crate) force: bool,
}

#[derive(Args)]
pub(crate) struct MigrationReport {
    /// The .properties file of a broker that runs on this host. It may be repeated
    #[arg(short = 'f', long = "configFile", value_name = "FILE")]
    pub(crate) files: Vec<PathBuf>,
    /// The .properties file of a name server. It may be repeated
    #[arg(long = "namesrvFile", value_name = "FILE")]
    pub(crate) name_server_files: Vec<PathBuf>,
    /// A folder with the Java sources of filter classes. It may be repeated
    #[arg(long, value_name = "FOLDER")]
    pub(crate) sources: Vec<PathBuf>,
    /// How much of the end of each file's log is searched for transactions
    #[arg(long = "logMegabytes", value_name = "NUMBER", default_value_t = 4096)]
    pub(crate) log_megabytes: u32,
}

#[derive(Args)]
pub(crate) struct Canary {
    /// Stop after this long; by default at Ctrl-C or SIGTERM
    #[arg(long)]
    pub(crate) seconds: Option<u32>,
    /// Messages a second through each broker
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub(crate) rate: u32,
    /// Fail if sends or deliveries pause for longer
    #[arg(long = "maxPause", value_name = "SECONDS")]
    pub(crate) max_pause: Option<u32>,
}

#[derive(Args)]
pub(crate) struct Since {
    /// Read only the messages from this time on: milliseconds, yyyy-MM-dd#HH:mm:ss:SSS, or now
    #[arg(long, value_name = "TIME")]
    pub(crate) since: Option<Time>,
}

#[derive(Args)]
pub(crate) struct Snapshot {
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    pub(crate) output: PathBuf,
    #[command(flatten)]
    pub(crate) messages: Since,
}

#[derive(Args)]
pub(crate) struct CompareSnapshots {
    /// The snapshot from before the change
    pub(crate) earlier: PathBuf,
    /// The one from after it
    pub(crate) later: PathBuf,
}

#[derive(Args)]
pub(crate) struct CompareReplicas {
    #[command(flatten)]
    pub(crate) broker: BrokerName,
    #[command(flatten)]
    pub(crate) messages: Since,
    /// How long a slave has to catch up. A Java slave copies topics and offsets once a minute
    #[arg(long, value_name = "SECONDS", default_value_t = 90)]
    pub(crate) timeout: u32,
}

#[derive(Args)]
pub(crate) struct AwaitRoutes {
    /// Also wait for every server and order list of this snapshot
    #[arg(long, value_name = "FILE")]
    pub(crate) snapshot: Option<PathBuf>,
    /// Fail after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    pub(crate) timeout: u32,
}

#[derive(Args)]
pub(crate) struct PrepareRollback {
    #[command(flatten)]
    pub(crate) broker: BrokerName,
    /// Take new transactions and timed messages again
    #[arg(long)]
    pub(crate) undo: bool,
    /// Do not wait for timed messages, which Java never delivers
    #[arg(long = "abandonTimers", conflicts_with = "undo")]
    pub(crate) abandons_timers: bool,
    /// Fail after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    pub(crate) timeout: u32,
}
