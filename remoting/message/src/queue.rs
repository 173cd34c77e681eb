//! The name by which clients know a queue.

use serde::{Deserialize, Serialize};

/// One queue of a topic on one broker. Queues sort by topic, broker name and id, as Java sorts
/// them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct MessageQueue {
    /// The topic that the queue belongs to.
    pub topic: String,
    /// The name that the queue's master and slaves share.
    pub broker_name: String,
    /// The queue's number on that broker, from 0.
    pub queue_id: i32,
}

impl MessageQueue {
    /// Names a queue. Nothing checks that it exists.
    pub fn new(topic: impl Into<String>, broker_name: impl Into<String>, queue_id: i32) -> Self {
        Self {
            topic: topic.into(),
            broker_name: broker_name.into(),
            queue_id,
        }
    }
}
