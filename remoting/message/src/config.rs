//! The configuration of topics and groups. It is sent and saved in the same form, with Java's field
//! names, and a missing field takes its default as it does in Java.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;

use serde::{Deserialize, Serialize};

use crate::flags::{Permission, TopicFlags};
use crate::ids::{LogOffset, QueueId, QueueOffset};
use crate::time::UnixMillis;

/// The `brokerId` of a master.
pub const MASTER_ID: i64 = 0;

/// Tells one state of a table from another. Peers only compare versions for equality.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "WireVersion", into = "WireVersion")]
pub struct DataVersion {
    pub counter: i64,
    pub time: UnixMillis,
}

impl DataVersion {
    #[must_use]
    pub fn next(self, now: UnixMillis) -> Self {
        Self {
            counter: self.counter.wrapping_add(1),
            time: now,
        }
    }
}

/// Version 4.1 corrected the spelling of the time, so both spellings are written and either is
/// read.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WireVersion {
    counter: i64,
    timestamp: UnixMillis,
    timestatmp: UnixMillis,
}

impl From<WireVersion> for DataVersion {
    fn from(wire: WireVersion) -> Self {
        Self {
            counter: wire.counter,
            time: wire.timestamp.max(wire.timestatmp),
        }
    }
}

impl From<DataVersion> for WireVersion {
    fn from(version: DataVersion) -> Self {
        Self {
            counter: version.counter,
            timestamp: version.time,
            timestatmp: version.time,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FilterType {
    #[default]
    SingleTag,
    MultiTag,
}

impl FilterType {
    pub fn name(self) -> &'static str {
        match self {
            Self::MultiTag => "MULTI_TAG",
            Self::SingleTag => "SINGLE_TAG",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        [Self::SingleTag, Self::MultiTag]
            .into_iter()
            .find(|kind| kind.name() == name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfig {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub attributes: BTreeMap<String, String>,
    pub order: bool,
    pub perm: Permission,
    pub read_queue_nums: i32,
    pub topic_filter_type: FilterType,
    pub topic_name: String,
    pub topic_sys_flag: TopicFlags,
    pub write_queue_nums: i32,
}

impl TopicConfig {
    pub fn new(name: &str, queues: i32, perm: Permission) -> Self {
        Self {
            attributes: BTreeMap::new(),
            order: false,
            perm,
            read_queue_nums: queues,
            topic_filter_type: FilterType::SingleTag,
            topic_name: name.into(),
            topic_sys_flag: TopicFlags::empty(),
            write_queue_nums: queues,
        }
    }

    /// The count includes queues that are only being drained, or only being filled.
    #[inline]
    pub fn queue_count(&self) -> i32 {
        self.read_queue_nums.max(self.write_queue_nums)
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        QueueId::up_to(self.queue_count())
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::new("", 16, Permission::READ_WRITE)
    }
}

/// The form that remarks and mqadmin show.
impl fmt::Display for TopicConfig {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "TopicConfig [topicName={}, readQueueNums={}, writeQueueNums={}, perm={}, \
             topicFilterType={}, topicSysFlag={}, order={}]",
            self.topic_name,
            self.read_queue_nums,
            self.write_queue_nums,
            self.perm,
            self.topic_filter_type.name(),
            self.topic_sys_flag.bits(),
            self.order
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupConfig {
    /// The replica that the group's consumers are told to read from.
    pub broker_id: i64,
    pub consume_broadcast_enable: bool,
    pub consume_enable: bool,
    pub consume_from_min_enable: bool,
    /// Its consumers on gRPC get each queue's messages in order.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub consume_message_orderly: bool,
    pub group_name: String,
    pub retry_max_times: i32,
    pub retry_queue_nums: i32,
    /// The replica that they are told to read from when they are far behind.
    pub which_broker_when_consume_slowly: i64,
}

impl GroupConfig {
    pub fn new(name: &str) -> Self {
        Self {
            broker_id: MASTER_ID,
            consume_broadcast_enable: true,
            consume_enable: true,
            consume_from_min_enable: true,
            consume_message_orderly: false,
            group_name: name.into(),
            retry_max_times: 16,
            retry_queue_nums: 1,
            which_broker_when_consume_slowly: 1,
        }
    }
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self::new("")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicTable {
    pub data_version: DataVersion,
    pub topic_config_table: BTreeMap<String, TopicConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupTable {
    pub data_version: DataVersion,
    pub subscription_group_table: BTreeMap<String, GroupConfig>,
}

/// How fast a topic may be written on one broker. Only Retrorocket has these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Quota {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages_per_second: Option<NonZeroU64>,
    /// Whole records count, and not only their bodies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_per_second: Option<NonZeroU64>,
}

impl fmt::Display for Quota {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.messages_per_second, self.bytes_per_second) {
            (Some(messages), Some(bytes)) => {
                write!(out, "{messages} messages and {bytes} bytes a second")
            }
            (Some(messages), None) => write!(out, "{messages} messages a second"),
            (None, Some(bytes)) => write!(out, "{bytes} bytes a second"),
            (None, None) => out.write_str("no limit"),
        }
    }
}

/// A topic's deletion. Its records below `log_offset` are gone, and each queue continues from the
/// offset at which it ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tombstone {
    pub log_offset: LogOffset,
    pub time: UnixMillis,
    pub queue_ends: BTreeMap<QueueId, QueueOffset>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TombstoneTable {
    pub topics: BTreeMap<String, Tombstone>,
}
