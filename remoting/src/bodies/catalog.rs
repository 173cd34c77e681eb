//! Topic and group configuration, as sent and as saved.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

pub mod perm {
    pub const INHERIT: i32 = 1;
    pub const WRITE: i32 = 2;
    pub const READ: i32 = 4;
    pub const READ_WRITE: i32 = READ | WRITE;
}

pub mod topic_flag {
    pub const UNIT: i32 = 1;
    pub const UNIT_SUBSCRIBED: i32 = 2;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "WireVersion", into = "WireVersion")]
pub struct DataVersion {
    pub counter: i64,
    pub time: i64,
}

impl DataVersion {
    pub fn next(self) -> Self {
        Self {
            counter: self.counter.wrapping_add(1),
            time: retrorocket_message::now_millis(),
        }
    }
}

/// 4.1 corrected the spelling, so both are written and either is read.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct WireVersion {
    counter: i64,
    timestamp: i64,
    timestatmp: i64,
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
    MultiTag,
    #[default]
    #[serde(other)]
    SingleTag,
}

impl FilterType {
    pub fn name(self) -> &'static str {
        match self {
            Self::MultiTag => "MULTI_TAG",
            Self::SingleTag => "SINGLE_TAG",
        }
    }
}

bodies! {
    TopicConfig {
        order: bool,
        perm: i32,
        read_queue_nums: i32,
        topic_filter_type: FilterType,
        topic_name: String,
        topic_sys_flag: i32,
        write_queue_nums: i32,
    }
    GroupConfig {
        broker_id: i64,
        consume_broadcast_enable: bool,
        consume_enable: bool,
        consume_from_min_enable: bool,
        group_name: String,
        retry_max_times: i32,
        retry_queue_nums: i32,
        which_broker_when_consume_slowly: i64,
    }
    #[derive(Default)]
    TopicTable { data_version: DataVersion, topic_config_table: BTreeMap<String, TopicConfig> }
    #[derive(Default)]
    GroupTable { data_version: DataVersion, subscription_group_table: BTreeMap<String, GroupConfig> }
    /// A topic's deletion: its records below `log_offset` are gone, and each queue continues from its end.
    #[derive(Default)]
    Tombstone { log_offset: u64, time: i64, queue_ends: BTreeMap<u32, u64> }
    #[derive(Default)]
    Tombstones { topics: BTreeMap<String, Tombstone> }
}

impl TopicConfig {
    pub fn new(name: &str, queues: i32, perm: i32) -> Self {
        Self {
            order: false,
            perm,
            read_queue_nums: queues,
            topic_filter_type: FilterType::SingleTag,
            topic_name: name.into(),
            topic_sys_flag: 0,
            write_queue_nums: queues,
        }
    }

    /// Counts queues that are only being drained, or only being filled, too.
    pub fn queue_count(&self) -> i32 {
        self.read_queue_nums.max(self.write_queue_nums)
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::new("", 16, perm::READ_WRITE)
    }
}

/// The form that remarks and mqadmin show.
impl fmt::Display for TopicConfig {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bits = [(perm::READ, 'R'), (perm::WRITE, 'W'), (perm::INHERIT, 'X')];
        let perm: String = bits
            .iter()
            .map(|&(bit, letter)| if self.perm & bit == 0 { '-' } else { letter })
            .collect();
        let Self {
            topic_name,
            read_queue_nums,
            write_queue_nums,
            topic_sys_flag,
            order,
            ..
        } = self;
        write!(
            out,
            "TopicConfig [topicName={topic_name}, readQueueNums={read_queue_nums}, writeQueueNums={write_queue_nums}, \
             perm={perm}, topicFilterType={}, topicSysFlag={topic_sys_flag}, order={order}]",
            self.topic_filter_type.name()
        )
    }
}

impl GroupConfig {
    pub fn new(name: &str) -> Self {
        Self {
            broker_id: 0,
            consume_broadcast_enable: true,
            consume_enable: true,
            consume_from_min_enable: true,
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
