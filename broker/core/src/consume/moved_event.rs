//! The message that tells of a consumer whose offset was moved. The original's monitor reads these.

use retrorocket_message::names::OFFSET_MOVED_TOPIC;
use retrorocket_message::record::Draft;
use retrorocket_message::{MessageQueue, QueueOffset, properties};
use retrorocket_service::warn_throttled;
use serde::Serialize;

use super::pull::Pull;
use crate::produce::Appender;
use crate::role::Term;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MovedEvent<'a> {
    consumer_group: &'a str,
    message_queue: MessageQueue,
    offset_new: i64,
    offset_request: i64,
}

/// The pull is answered even if the event cannot be stored, so an error is dropped.
pub(super) fn store(
    appender: &Appender,
    term: &Term,
    broker_name: &str,
    pull: &Pull,
    moved_to: QueueOffset,
) {
    let group = pull.group.group_name.as_str();
    let queue = &pull.queue;
    let asked = pull.offset.map_or(-1, QueueOffset::to_wire);
    warn_throttled!(
        group,
        topic = %queue.topic,
        queue = %queue.id,
        asked,
        %moved_to,
        "a consumer asked for an offset outside its queue"
    );

    let body = retrorocket_fastjson::to_vec(&MovedEvent {
        consumer_group: group,
        message_queue: MessageQueue::new(&*queue.topic, broker_name, queue.id.to_wire()),
        offset_new: moved_to.to_wire(),
        offset_request: asked,
    });
    let mut labels = Vec::new();
    properties::push(&mut labels, properties::TAGS, group.as_bytes());
    properties::push(&mut labels, properties::KEYS, group.as_bytes());
    properties::push(&mut labels, properties::DELAY, b"0");

    let now = appender.store.config().clock.wall_time();
    let draft = Draft::new(OFFSET_MOVED_TOPIC, appender.host, now, &body);
    let mut batch = appender.store.new_batch();
    if appender.stage(&mut batch, &draft, &labels).is_ok() {
        _ = appender.append(term, &mut batch);
    }
}
