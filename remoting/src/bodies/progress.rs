//! Offsets, progress and statistics.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::MessageQueue;
use retrorocket_fastjson::object_keys;

pub type OffsetsByQueue = BTreeMap<MessageQueue, i64>;
type OffsetsByKey = BTreeMap<String, BTreeMap<i32, i64>>;

bodies! {
    /// Keyed by `topic@group`, then by queue id.
    #[derive(Default)]
    OffsetTable {
        #[serde(deserialize_with = "resolve_references")]
        offset_table: OffsetsByKey,
    }
    /// Keyed by delay level.
    #[derive(Default)]
    DelayOffsets { offset_table: BTreeMap<u32, u64> }
    #[derive(Default)]
    QueueOffsets {
        #[serde(serialize_with = "object_keys")]
        offset_table: OffsetsByQueue,
    }
    #[derive(Default)]
    ConsumerStatus {
        #[serde(serialize_with = "nested_object_keys")]
        consumer_table: BTreeMap<String, OffsetsByQueue>,
        #[serde(serialize_with = "object_keys")]
        message_queue_table: OffsetsByQueue,
    }
    #[derive(Default)]
    CorrectionOffsets { correction_offsets: BTreeMap<i32, i64> }
    #[derive(Default)]
    TopicStats {
        #[serde(serialize_with = "object_keys")]
        offset_table: BTreeMap<MessageQueue, QueueStats>,
    }
    #[derive(Default)]
    QueueStats { last_update_timestamp: i64, max_offset: i64, min_offset: i64 }
    #[derive(Default)]
    GroupProgress {
        consume_tps: i64,
        #[serde(serialize_with = "object_keys")]
        offset_table: BTreeMap<MessageQueue, QueueProgress>,
    }
    #[derive(Default)]
    QueueProgress { broker_offset: i64, consumer_offset: i64, last_timestamp: i64 }
    #[derive(Default)]
    BrokerProgress { broker_addr: String, consume_stats_list: Vec<BTreeMap<String, Vec<GroupProgress>>>, total_diff: i64 }
    #[derive(Default)]
    GroupList { group_list: BTreeSet<String> }
    #[derive(Default)]
    TimeSpans { consume_time_span_set: Vec<TimeSpan> }
    #[derive(Default)]
    TimeSpan { consume_time_stamp: i64, max_time_stamp: i64, message_queue: MessageQueue, min_time_stamp: i64 }
    #[derive(Default)]
    StatsWindows { stats_day: StatsWindow, stats_hour: StatsWindow, stats_minute: StatsWindow }
    #[derive(Default)]
    StatsWindow { avgpt: f64, sum: i64, tps: f64 }
    #[derive(Default)]
    OpenTransactions { total: u64, transactions: Vec<OpenTransaction> }
    #[derive(Default)]
    OpenTransaction { message_id: String, topic: String, producer_group: String, keys: String, store_time: i64 }
    /// What a broker sees wrong with itself and its clients, a sentence each.
    #[derive(Default)]
    Findings { findings: Vec<String> }
}

impl GroupProgress {
    pub fn backlog(&self) -> i64 {
        let backlogs = self
            .offset_table
            .values()
            .map(|queue| queue.broker_offset.saturating_sub(queue.consumer_offset));
        backlogs.fold(0, i64::saturating_add)
    }
}

fn nested_object_keys<S: Serializer>(
    map: &BTreeMap<String, OffsetsByQueue>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Inner<'a>(#[serde(serialize_with = "object_keys")] &'a OffsetsByQueue);
    serializer.collect_map(map.iter().map(|(client, offsets)| (client, Inner(offsets))))
}

/// After an offset clone Java writes `{"$ref":"$.offsetTable.T@G"}` in place of the copy.
fn resolve_references<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<OffsetsByKey, D::Error> {
    let raw = BTreeMap::<String, BTreeMap<String, String>>::deserialize(deserializer)?;
    let resolve = |entry: &BTreeMap<String, String>| {
        let entry = match entry.get("$ref") {
            Some(path) => raw.get(path.strip_prefix("$.offsetTable.")?)?,
            None => entry,
        };
        entry
            .iter()
            .map(|(queue, offset)| Some((queue.parse().ok()?, offset.parse().ok()?)))
            .collect()
    };
    raw.iter()
        .map(|(key, entry)| match resolve(entry) {
            Some(offsets) => Ok((key.clone(), offsets)),
            None => Err(D::Error::custom(format_args!(
                "the offsets of {key} are not numbers"
            ))),
        })
        .collect()
}
