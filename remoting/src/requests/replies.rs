//! Request-reply. The request itself is an ordinary send.

use super::messaging::Sent;
use crate::typed::{LooseNumber, messages};

messages! {
    /// A responder's reply. Code 324 is the same request under its long field names.
    SendReply {
        producer_group: String = "a" | "producerGroup",
        topic: String = "b" | "topic",
        template_topic: String = "c" | "defaultTopic",
        template_queues: i32 = "d" | "defaultTopicQueueNums",
        queue_id: i32 = "e" | "queueId",
        sys_flag: i32 = "f" | "sysFlag",
        born_time: i64 = "g" | "bornTimestamp",
        flag: i32 = "h" | "flag",
        properties: String = "i" | "properties",
        reconsume_times: LooseNumber<i32> = "j" | "reconsumeTimes",
    } + Vec<u8> => 325 | 324 -> Sent;

    /// Broker to requester, or to the broker that the requester is connected to.
    PushReply {
        producer_group: String = "producerGroup",
        topic: String = "topic",
        template_topic: String = "defaultTopic",
        template_queues: i32 = "defaultTopicQueueNums",
        queue_id: i32 = "queueId",
        sys_flag: i32 = "sysFlag",
        born_time: i64 = "bornTimestamp",
        flag: i32 = "flag",
        properties: String = "properties",
        reconsume_times: LooseNumber<i32> = "reconsumeTimes",
        unit_mode: Option<bool> = "unitMode",
        born_host: String = "bornHost",
        store_host: String = "storeHost",
        store_time: i64 = "storeTimestamp",
    } + Vec<u8> => 326 -> ();

    /// Broker to broker. It is refused unless the client is connected there.
    FindRequester { client_id: String = "clientId" } => 9025 -> ();
}
