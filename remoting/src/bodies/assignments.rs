//! Which queues a broker assigns to a consumer, and whether that is to pull or to pop them.

use std::collections::BTreeMap;

use retrorocket_message::MessageQueue;
use retrorocket_message::consumer::MessageModel;

use super::declare::bodies;

bodies! {
    AssignmentQuery {
        client_id: String,
        consumer_group: String,
        message_model: MessageModel,
        strategy_name: String,
        topic: String,
    }
    Assignments {
        /// Without the list, the consumer keeps what it has.
        #[serde(skip_serializing_if = "Option::is_none")]
        message_queue_assignments: Option<Vec<Assignment>>,
    }
    /// The mode is `PULL` or `POP`.
    Assignment { message_queue: MessageQueue, mode: String }
    ConsumeModeEntry { consumer_group: String, mode: String, pop_share_queue_num: i32, topic: String }
    /// By topic, and then by group.
    ConsumeModeTable { message_request_mode_map: BTreeMap<String, BTreeMap<String, ConsumeModeEntry>> }
}
