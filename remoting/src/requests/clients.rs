//! Requests about membership, locks and consumer offsets, and a broker's calls to its clients.

use super::messaging::Offset;
use crate::bodies::{
    ClientCheck, ConsumerIds, ConsumerStatus, Heartbeat, ListedOffsets, LockRequest, LockedQueues,
    QueueOffsets,
};
use crate::frame::{FIRST_WITH_SQL, Frame, LAST_3_X, VERSION};
use crate::typed::{LooseNumber, Request, messages};

messages! {
    /// Broker to broker.
    GetGrpcAddresses {} => 9026 -> GrpcAddresses;
    /// A broker that does not serve gRPC has neither.
    GrpcAddresses {
        own: Option<String> = "ownAddress",
        /// This may be a load balancer's, or that of a port mapping.
        for_clients: Option<String> = "clientAddress",
    };

    SendHeartbeat {} + Heartbeat => 34 -> ();
    UnregisterClient {
        client_id: Option<String> = "clientID",
        producer_group: Option<String> = "producerGroup",
        consumer_group: Option<String> = "consumerGroup",
    } => 35 -> ();
    ListConsumerIds { group: String = "consumerGroup" } => 38 -> ConsumerIds;
    LockQueues {} + LockRequest => 41 -> LockedQueues;
    UnlockQueues {} + LockRequest => 42 -> ();
    CheckClient {} + ClientCheck => 46 -> ();
    /// The body is Java source.
    UploadFilter {
        group: String = "consumerGroup",
        topic: String = "topic",
        class_name: String = "className",
        checksum: LooseNumber<i32> = "classCRC",
    } + Vec<u8> => 302 -> ();
    GetConsumerOffset {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue_id: i32 = "queueId",
        zero_if_absent: Option<bool> = "setZeroIfNotFound",
    } => 14 -> Offset;
    CommitOffset {
        group: String = "consumerGroup",
        topic: String = "topic",
        queue_id: i32 = "queueId",
        offset: i64 = "commitOffset",
        /// Ours: an operator sets the offset, and no consumer.
        is_operators: Option<bool> = "byOperator",
    } => 15 -> ();

    /// Broker to consumer, one-way.
    MembersChanged { group: String = "consumerGroup" } => 40 -> ();
    /// Broker to consumer, one-way.
    ApplyOffsets {
        topic: String = "topic",
        group: String = "group",
        time: i64 = "timestamp",
        force: bool = "isForce",
    } + QueueOffsets => 220 -> ();
    /// The same, to a C++ consumer.
    ApplyListedOffsets {
        topic: String = "topic",
        group: String = "group",
        time: i64 = "timestamp",
        force: bool = "isForce",
    } + ListedOffsets => 220 -> ();
    /// Broker to consumer.
    ReportOffsets { topic: String = "topic", group: String = "group" } => 221 -> ConsumerStatus;
    /// Tool to broker to consumer. The reply is a `RunningInfo`, which the broker relays unread.
    GetRunningInfo {
        group: String = "consumerGroup",
        client_id: String = "clientId",
        with_stacks: Option<bool> = "jstackEnable",
    } => 307 -> Vec<u8>;
    /// Tool to broker to consumer; the broker adds its name and the record. The reply is a
    /// `DirectResult`.
    ConsumeDirectly {
        group: String = "consumerGroup",
        client_id: String = "clientId",
        message_id: String = "msgId",
        broker_name: Option<String> = "brokerName",
    } + Vec<u8> => 309 -> Vec<u8>;
}

impl Frame<'_> {
    /// A health check leaves no group. That changes nothing and tells nothing, so it needs no
    /// account.
    #[inline]
    pub fn is_ping(&self) -> bool {
        self.code == UnregisterClient::CODE && self.fields.is_empty()
    }

    /// A later Java client pulls by SQL92 only from a broker whose answer to its heartbeat states a
    /// release that has it. It uses that version for nothing else.
    #[inline]
    pub(crate) fn version_for_reply(&self) -> i32 {
        if self.code == SendHeartbeat::CODE && self.version > LAST_3_X {
            return FIRST_WITH_SQL;
        }
        VERSION
    }
}
