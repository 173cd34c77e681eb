//! Pop, and the assignment of queues by a broker.

use crate::bodies::{AssignmentQuery, Assignments, ConsumeModeEntry, ConsumeModeTable};
use crate::code;
use crate::typed::messages;

/// The queue id that stands for all queues of a broker.
pub const ALL_QUEUES: i32 = -1;

messages! {
    PopMessage {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue_id: i32 = "queueId",
        max_messages: i32 = "maxMsgNums",
        hidden_millis: i64 = "invisibleTime",
        wait_millis: i64 = "pollTime",
        /// Apache's broker counts the wait from this time of the client's.
        born_time: i64 = "bornTime",
        /// A new group starts at the first message with 0, and with 1 only if that is recent.
        start_mode: i32 = "initMode",
        expression_type: Option<String> = "expType",
        expression: Option<String> = "exp",
        is_fifo: Option<bool> = "order",
        attempt_id: Option<String> = "attemptId",
    } => 200_050 [code::POP_TIMEOUT] -> PoppedMessages;
    PoppedMessages {
        pop_time: i64 = "popTime",
        hidden_millis: i64 = "invisibleTime",
        revive_queue: i32 = "reviveQid",
        untouched_count: i64 = "restNum",
    } + Vec<u8>;

    AckMessage {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue_id: i32 = "queueId",
        offset: i64 = "offset",
        /// Values with blanks between them, of which the second is the pop's time.
        handle: String = "extraInfo",
    } => 200_051 -> ();
    ChangeHiddenTime {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue_id: i32 = "queueId",
        offset: i64 = "offset",
        handle: String = "extraInfo",
        hidden_millis: i64 = "invisibleTime",
    } => 200_053 -> HiddenTime;
    /// The message is hidden until the sum of the two times.
    HiddenTime {
        pop_time: i64 = "popTime",
        hidden_millis: i64 = "invisibleTime",
        revive_queue: i32 = "reviveQid",
    };

    QueryAssignment {} + AssignmentQuery => 400 -> Assignments;
    SetConsumeMode {} + ConsumeModeEntry => 401 -> ();
    GetConsumeModes {} => 402 -> ConsumeModeTable;
}
