//! Requests that store and read messages.

use std::borrow::Cow;

use crate::code;
use crate::typed::{LooseNumber, NumericBool, messages};
use retrorocket_fastjson::Text;

/// The code of a `SendMessage` whose body is several messages.
pub const SEND_BATCH: i32 = 320;

bitflags::bitflags! {
    /// A pull's `sysFlag`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PullFlags: i32 {
        const COMMIT_OFFSET = 1;
        const MAY_HOLD = 2;
        const HAS_SUBSCRIPTION = 4;
        const CLASS_FILTER = 8;
    }
}

messages! {
    /// Code 10 is the same request under its long field names, and 320 is [`SEND_BATCH`].
    SendMessage<'a> {
        producer_group: Option<Text<'a>> = "a" | "producerGroup",
        topic: Cow<'a, str> = "b" | "topic",
        template_topic: Option<Text<'a>> = "c" | "defaultTopic",
        template_queues: LooseNumber<i32> = "d" | "defaultTopicQueueNums",
        queue_id: i32 = "e" | "queueId",
        sys_flag: i32 = "f" | "sysFlag",
        born_time: i64 = "g" | "bornTimestamp",
        flag: i32 = "h" | "flag",
        properties: Option<Text<'a>> = "i" | "properties",
        reconsume_times: LooseNumber<i32> = "j" | "reconsumeTimes",
        unit_mode: Option<bool> = "k" | "unitMode",
        max_reconsume_times: Option<i32> = "l" | "maxReconsumeTimes",
        batch: Option<NumericBool> = "m" | "batch",
    } + &'a [u8] => 310 | 10 | 320
        [code::FLUSH_DISK_TIMEOUT, code::SLAVE_NOT_AVAILABLE, code::FLUSH_SLAVE_TIMEOUT] -> Sent;
    Sent {
        queue_id: i32 = "queueId",
        message_id: String = "msgId",
        queue_offset: i64 = "queueOffset",
        transaction_id: Option<String> = "transactionId",
        region: Option<String> = "MSG_REGION",
        is_traced: Option<bool> = "TRACE_ON",
        recall_handle: Option<String> = "recallHandle",
    };
    RecallMessage { topic: String = "topic", handle: String = "recallHandle" } => 370 -> Recalled;
    Recalled { unique_key: String = "msgId" };

    /// Code 361 is the same request from a 5.x lite pull consumer.
    PullMessage<'a> {
        group: Cow<'a, str> = "consumerGroup",
        topic: Cow<'a, str> = "topic",
        queue_id: i32 = "queueId",
        queue_offset: i64 = "queueOffset",
        max_messages: i32 = "maxMsgNums",
        sys_flag: i32 = "sysFlag",
        commit_offset: LooseNumber<i64> = "commitOffset",
        hold_millis: LooseNumber<i64> = "suspendTimeoutMillis",
        expression: Option<Cow<'a, str>> = "subscription",
        subscription_version: LooseNumber<i64> = "subVersion",
        expression_type: Option<Cow<'a, str>> = "expressionType",
        max_bytes: Option<i32> = "maxMsgBytes",
    } => 11 | 361
        [code::PULL_NOT_FOUND, code::PULL_RETRY_IMMEDIATELY, code::PULL_OFFSET_MOVED] -> Pulled;
    Pulled {
        suggested_broker_id: i64 = "suggestWhichBrokerId",
        next_offset: i64 = "nextBeginOffset",
        max_offset: i64 = "maxOffset",
        min_offset: i64 = "minOffset",
    } + Vec<u8>;

    FindByKey {
        topic: String = "topic",
        key: String = "key",
        max_messages: i32 = "maxNum",
        begin_time: i64 = "beginTimestamp",
        end_time: i64 = "endTimestamp",
    } => 12 -> FoundByKey;
    FoundByKey {
        index_time: i64 = "indexLastUpdateTimestamp",
        index_offset: i64 = "indexLastUpdatePhyoffset",
    } + Vec<u8>;
    ViewMessage { log_offset: i64 = "offset" } => 33 -> Vec<u8>;

    SendBack {
        group: String = "group",
        log_offset: i64 = "offset",
        delay_level: i32 = "delayLevel",
        /// A 5.x broker makes no dead letter without this.
        origin_topic: Option<String> = "originTopic",
        unit_mode: Option<bool> = "unitMode",
        max_reconsume_times: Option<i32> = "maxReconsumeTimes",
        /// Ours: the consumer cannot take its retry to another broker, as Java's do when this one
        /// is read-only.
        has_no_other_broker: Option<bool> = "noOtherBroker",
    } => 36 -> ();

    EndTransaction {
        producer_group: String = "producerGroup",
        queue_offset: i64 = "tranStateTableOffset",
        log_offset: i64 = "commitLogOffset",
        /// A transaction state as in a record's `sysFlag`; 0 is "unknown".
        decision: i32 = "commitOrRollback",
        from_check: Option<bool> = "fromTransactionCheck",
        message_id: Option<String> = "msgId",
        transaction_id: Option<String> = "transactionId",
    } => 37 -> ();
    /// Broker to producer, one-way. The body is the prepared record.
    CheckTransaction {
        queue_offset: i64 = "tranStateTableOffset",
        log_offset: i64 = "commitLogOffset",
        message_id: Option<String> = "msgId",
        offset_message_id: Option<String> = "offsetMsgId",
        transaction_id: Option<String> = "transactionId",
    } + Vec<u8> => 39 -> ();

    Offset { offset: i64 = "offset" };
    Timestamp { time: i64 = "timestamp" };
    SearchOffset {
        topic: String = "topic",
        queue_id: i32 = "queueId",
        time: i64 = "timestamp",
        boundary: Option<String> = "boundaryType",
    } => 29 -> Offset;
    GetMaxOffset { topic: String = "topic", queue_id: i32 = "queueId" } => 30 -> Offset;
    GetMinOffset { topic: String = "topic", queue_id: i32 = "queueId" } => 31 -> Offset;
    GetEarliestTime { topic: String = "topic", queue_id: i32 = "queueId" } => 32 -> Timestamp;
}
