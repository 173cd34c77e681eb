//! Offsets, progress and statistics.

use std::collections::{BTreeMap, BTreeSet};

use retrorocket_fastjson::object_keys;
use retrorocket_message::MessageQueue;
use serde::{Serialize, Serializer};

use super::declare::bodies;

pub type OffsetsByQueue = BTreeMap<MessageQueue, i64>;

bodies! {
    QueueOffsets {
        #[serde(serialize_with = "object_keys")]
        offset_table: OffsetsByQueue,
    }
    /// The same for the C++ client, whose JSON library reads no object as a key.
    ListedOffsets { offset_table: Vec<ListedOffset> }
    ListedOffset { broker_name: String, offset: i64, queue_id: i32, topic: String }
    ConsumerStatus {
        #[serde(serialize_with = "nested_object_keys")]
        consumer_table: BTreeMap<String, OffsetsByQueue>,
        #[serde(serialize_with = "object_keys")]
        message_queue_table: OffsetsByQueue,
    }
    CorrectionOffsets { correction_offsets: BTreeMap<i32, i64> }
    TopicStats {
        #[serde(serialize_with = "object_keys")]
        offset_table: BTreeMap<MessageQueue, QueueStats>,
    }
    QueueStats { last_update_timestamp: i64, max_offset: i64, min_offset: i64 }
    QueueEntries { max_queue_index: i64, min_queue_index: i64, queue_data: Vec<QueueEntry> }
    QueueEntry { physic_offset: i64, physic_size: i32, tags_code: i64 }
    GroupProgress {
        consume_tps: i64,
        #[serde(serialize_with = "object_keys")]
        offset_table: BTreeMap<MessageQueue, QueueProgress>,
    }
    QueueProgress {
        broker_offset: i64,
        consumer_offset: i64,
        /// Ours: how many of the messages after its offset a group that pops is done with.
        #[serde(skip_serializing_if = "Option::is_none")]
        done_ahead: Option<i64>,
        last_timestamp: i64,
    }
    BrokerProgress {
        broker_addr: String,
        consume_stats_list: Vec<BTreeMap<String, Vec<GroupProgress>>>,
        total_diff: i64,
    }
    GroupList { group_list: BTreeSet<String> }
    TimeSpans { consume_time_span_set: Vec<TimeSpan> }
    TimeSpan {
        consume_time_stamp: i64,
        max_time_stamp: i64,
        message_queue: MessageQueue,
        min_time_stamp: i64,
    }
    StatsWindows { stats_day: StatsWindow, stats_hour: StatsWindow, stats_minute: StatsWindow }
    StatsWindow { avgpt: f64, sum: i64, tps: f64 }
    OpenTransactions { total: u64, transactions: Vec<OpenTransaction> }
    OpenTransaction {
        message_id: String,
        topic: String,
        producer_group: String,
        keys: String,
        store_time: i64,
    }
    WaitingTimers { total: u64, last_due_time: Option<i64>, soonest: Vec<WaitingTimer> }
    WaitingTimer { message_id: String, topic: String, keys: String, due_time: i64 }
    /// What a broker sees wrong with itself and its clients, a sentence each.
    Findings { findings: Vec<String> }
}

impl From<QueueOffsets> for ListedOffsets {
    fn from(offsets: QueueOffsets) -> Self {
        let listed = |(queue, offset): (MessageQueue, i64)| ListedOffset {
            broker_name: queue.broker_name,
            offset,
            queue_id: queue.queue_id,
            topic: queue.topic,
        };
        Self {
            offset_table: offsets.offset_table.into_iter().map(listed).collect(),
        }
    }
}

impl GroupProgress {
    pub fn backlog(&self) -> i64 {
        let backlogs = self.offset_table.values().map(|queue| {
            queue
                .broker_offset
                .saturating_sub(queue.consumer_offset)
                .saturating_sub(queue.done_ahead.unwrap_or(0))
        });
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
