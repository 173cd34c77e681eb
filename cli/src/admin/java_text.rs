//! Routes and messages as the original prints them, through fastjson or Java's `toString`.

use std::ops::Range;

use retrorocket_client::Received;
use retrorocket_client::admin::{Broker, Route, Topic};
use retrorocket_message::tags;
use serde_json::json;

/// A route as fastjson lays it out. That is not JSON, since the broker ids are bare keys.
pub(super) fn route(route: &Route) -> String {
    let brokers: Vec<String> = route.brokers.iter().map(broker_data).collect();
    let queues: Vec<String> = route
        .topics
        .iter()
        .map(|(broker_name, topic)| queue_data(broker_name, topic))
        .collect();

    let mut fields = vec![
        format!("\t\"brokerDatas\":[\n{}\n\t]", brokers.join(",\n")),
        format!("\t\"filterServerTable\":{}", json!(route.filter_servers)),
    ];
    if let Some(order) = &route.order {
        fields.push(format!("\t\"orderTopicConf\":{}", json!(order)));
    }
    fields.push(format!("\t\"queueDatas\":[\n{}\n\t]", queues.join(",\n")));
    format!("{{\n{}\n}}", fields.join(",\n"))
}

fn broker_data(broker: &Broker) -> String {
    let addresses: Vec<String> = broker
        .addresses
        .iter()
        .map(|(id, address)| format!("{id}:{}", json!(address)))
        .collect();
    nested_object(&[
        format!("\"brokerAddrs\":{{{}\n\t\t\t}}", addresses.join(",")),
        format!("\"brokerName\":{}", json!(broker.name)),
    ])
}

fn queue_data(broker_name: &str, topic: &Topic) -> String {
    nested_object(&[
        format!("\"brokerName\":{}", json!(broker_name)),
        format!("\"perm\":{}", topic.perm),
        format!("\"readQueueNums\":{}", topic.read_queues),
        format!("\"topicSynFlag\":{}", topic.unit_flags),
        format!("\"writeQueueNums\":{}", topic.write_queues),
    ])
}

/// An object in one of a route's arrays, which is two tabs deep.
fn nested_object(fields: &[String]) -> String {
    format!("\t\t{{\n\t\t\t{}\n\t\t}}", fields.join(",\n\t\t\t"))
}

/// A message as `MessageExt.toString()` gives it, after a pull from a queue that holds `range`.
pub(super) fn message(message: &Received, range: &Range<u64>) -> String {
    let record = message.record();
    format!(
        "MessageExt [queueId={}, storeSize={}, queueOffset={}, sysFlag={}, \
         bornTimestamp={}, bornHost=/{}, storeTimestamp={}, storeHost=/{}, \
         msgId={}, commitLogOffset={}, bodyCRC={}, reconsumeTimes={}, \
         preparedTransactionOffset={}, \
         toString()=Message [topic={}, flag={}, properties={}, body={}]]",
        record.queue_id(),
        record.bytes().len(),
        record.queue_offset(),
        record.sys_flag().bits(),
        record.born_time(),
        record.born_host(),
        record.store_time(),
        record.id().host,
        message.id(),
        record.log_offset(),
        record.body_crc(),
        record.reconsume_times(),
        record.prepared_offset(),
        record.topic_name(),
        record.flag(),
        properties(message, Some(range)),
        message.body().len(),
    )
}

/// A message's properties as `HashMap.toString()` gives them. A Java consumer adds the range of
/// the queue to the properties of each message that it pulls.
pub(super) fn properties(message: &Received, range: Option<&Range<u64>>) -> String {
    let mut pairs: Vec<_> = message.properties().collect();
    if let Some(range) = range {
        pairs.push(("MIN_OFFSET".into(), range.start.to_string().into()));
        pairs.push(("MAX_OFFSET".into(), range.end.to_string().into()));
    }
    let entry_count = pairs.len();
    pairs.sort_by_key(|(name, _)| hash_map_bucket(name, entry_count));
    let entries: Vec<String> = pairs
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect();
    format!("{{{}}}", entries.join(", "))
}

/// The bucket in which a Java `HashMap` keeps a key, which decides where the key is printed.
fn hash_map_bucket(key: &str, entry_count: usize) -> u32 {
    // The map starts with 16 buckets, and doubles them when it is more than three quarters full.
    let buckets = (entry_count * 4).div_ceil(3).next_power_of_two().max(16);
    let hash = tags::hash(key.as_bytes()) as u32;
    (hash ^ (hash >> 16)) % buckets as u32
}
