//! The messages of the load: how they are sent, pulled and checked.
//!
//! Each message has a number, which is both the start of its body and part of its key.

use std::io::Write;

use anyhow::{Result, ensure};
use retrorocket_fastjson::Text;
use retrorocket_message::names::{TEMPLATE_TOPIC, TOOLS_GROUP};
use retrorocket_message::record::Record;
use retrorocket_message::{UnixMillis, properties};
use retrorocket_remoting::net::Network;
use retrorocket_remoting::requests::{PullFlags, PullMessage, SendMessage};

use crate::connection::write_request;
use crate::options::Options;
use crate::queues::Queue;

/// A `hold_millis` with which a pull is answered at once, even if there is no message.
pub(crate) const NO_HOLD: i64 = 0;

pub(crate) const FIRST_TAG: &str = "TagA";

/// Writes sends as the Java client does, each with a tag and a key of its own.
pub(crate) struct SendWriter {
    body: Vec<u8>,
    properties: Vec<u8>,
    born_time: i64,
    tags: u8,
    due_between: Vec<i64>,
    network: Network,
}

impl SendWriter {
    pub(crate) fn new(options: &Options) -> Self {
        let mut body = vec![0; options.body_bytes as usize];
        fastrand::fill(&mut body);
        Self {
            body,
            properties: Vec::new(),
            born_time: UnixMillis::now().get(),
            tags: options.tags,
            due_between: options.due_between.clone(),
            network: options.network.clone(),
        }
    }

    pub(crate) fn write(&mut self, output: &mut Vec<u8>, opaque: i32, queue: &Queue, number: u64) {
        self.body[..size_of::<u64>()].copy_from_slice(&number.to_be_bytes());
        self.properties.clear();
        _ = write!(
            self.properties,
            "KEYS\x01order-{number:x}\x02WAIT\x01true\x02"
        );
        let tag = [b'T', b'a', b'g', b'A' + fastrand::u8(..self.tags)];
        properties::push(&mut self.properties, properties::TAGS, &tag);
        if let [first, last] = self.due_between[..] {
            let due = fastrand::i64(first..=last.max(first));
            _ = write!(self.properties, "TIMER_DELIVER_MS\x01{due}\x02");
        }
        let send = SendMessage {
            producer_group: Some(Text::plain(b"bench")),
            topic: (&queue.topic).into(),
            template_topic: Some(Text::plain(TEMPLATE_TOPIC.as_bytes())),
            template_queues: 4.into(),
            queue_id: queue.id,
            born_time: self.born_time,
            properties: Some(Text::plain(&self.properties)),
            reconsume_times: 0.into(),
            unit_mode: Some(false),
            body: &self.body,
            ..SendMessage::default()
        };
        write_request(&self.network, output, opaque, &send);
    }
}

pub(crate) fn number_of(record: &Record<'_>) -> u64 {
    match record.body.first_chunk() {
        Some(bytes) => u64::from_be_bytes(*bytes),
        None => 0,
    }
}

pub(crate) fn key_matches_body(record: &Record<'_>) -> bool {
    let key = format!("order-{:x}", number_of(record));
    properties::get_str(record.properties, properties::KEYS) == Some(&key)
}

pub(crate) fn pull_request(queue: &Queue, queue_offset: i64, hold_millis: i64) -> PullMessage<'_> {
    let mut sys_flag = PullFlags::HAS_SUBSCRIPTION;
    if hold_millis != NO_HOLD {
        sys_flag |= PullFlags::MAY_HOLD;
    }
    PullMessage {
        group: TOOLS_GROUP.into(),
        topic: (&queue.topic).into(),
        queue_id: queue.id,
        queue_offset,
        max_messages: 32,
        sys_flag: sys_flag.bits(),
        hold_millis: hold_millis.into(),
        commit_offset: 0.into(),
        subscription_version: 0.into(),
        expression: Some("*".into()),
        ..PullMessage::default()
    }
}

/// Counts the records of a filtered pull's answer, which must be intact and have the first tag.
pub(crate) fn count_filtered_records(body: &[u8]) -> Result<u64> {
    let mut count = 0;
    for record in Record::all(body) {
        let record = record?;
        record.check_body()?;
        let tag = properties::get_str(record.properties, properties::TAGS);
        ensure!(tag == Some(FIRST_TAG), "the filter has passed {tag:?}");
        count += 1;
    }
    Ok(count)
}

/// Visits the records of a pull's answer, which must be intact and have consecutive offsets from
/// `first_offset` on. Returns the offset after the last record.
pub(crate) fn check_records(
    body: &[u8],
    first_offset: i64,
    mut visit: impl FnMut(&Record<'_>),
) -> Result<i64> {
    let mut expected = first_offset;
    for record in Record::all(body) {
        let record = record?;
        record.check_body()?;
        ensure!(
            record.queue_offset().to_wire() == expected,
            "got offset {} in place of {expected}",
            record.queue_offset()
        );
        expected += 1;
        visit(&record);
    }
    Ok(expected)
}
