//! The requests that the broker sends to a client.

use std::any::Any;
use std::sync::Arc;

use retrorocket_core::link::{ClientLink, ConnectionId, OffsetReset, Unreachable};
use retrorocket_core::state::Member;
use retrorocket_message::QueueOffset;
use retrorocket_message::consumer::Language;
use retrorocket_message::properties::{self, UNIQUE_KEY};
use retrorocket_message::record::Record;
use retrorocket_message::{MessageQueue, UnixMillis};
use retrorocket_remoting::bodies::QueueOffsets;
use retrorocket_remoting::code::PULL_NOT_FOUND;
use retrorocket_remoting::frame::ReplyTo;
use retrorocket_remoting::net::Peer;
use retrorocket_remoting::requests::{
    ApplyListedOffsets, ApplyOffsets, CheckTransaction, MembersChanged, Pulled,
};
use retrorocket_service::accounts::Demand;

use crate::front::last_rights::LastRights;

pub(crate) struct RemotingLink {
    pub(super) peer: Peer,
    pub(super) broker_name: String,
    /// There are none while accounts are off.
    pub(super) rights: Option<Arc<LastRights>>,
}

/// The connection of a member that speaks this protocol, for calls that the core has no word for.
pub(crate) fn peer_of(member: &Member) -> Option<&Peer> {
    let link: &dyn Any = &*member.link;
    Some(&link.downcast_ref::<RemotingLink>()?.peer)
}

/// The wire's form of a reset's offsets.
pub(super) fn queue_offsets(reset: &OffsetReset<'_>, broker_name: &str) -> QueueOffsets {
    let mut table = QueueOffsets::default();
    for (queue_id, offset) in reset.offsets {
        table.offset_table.insert(
            MessageQueue::new(reset.topic, broker_name, queue_id.to_wire()),
            offset.to_wire(),
        );
    }
    table
}

impl ClientLink for RemotingLink {
    fn connection(&self) -> ConnectionId {
        ConnectionId(self.peer.id())
    }

    fn notify_members_changed(&self, group: &str) {
        // A consumer that misses this shares out its queues again on its own timer.
        _ = self.peer.notify(&MembersChanged {
            group: group.into(),
        });
    }

    fn always_pops(&self) -> bool {
        false
    }

    fn may_publish(&self, topic: &str) -> bool {
        let rights = self.rights.as_ref();
        rights.is_none_or(|rights| rights.allow(Demand::Publish(topic)))
    }

    fn check_transaction(
        &self,
        prepared: &Record<'_>,
        transaction_id: String,
    ) -> Result<(), Unreachable> {
        let id = prepared.id().to_string();
        let unique_key = properties::get_str(prepared.properties, UNIQUE_KEY);
        let check = CheckTransaction {
            queue_offset: prepared.queue_offset().to_wire(),
            log_offset: prepared.log_offset().to_wire(),
            message_id: Some(unique_key.unwrap_or(&id).into()),
            transaction_id: Some(transaction_id),
            offset_message_id: Some(id),
            body: prepared.bytes().into(),
        };
        self.peer.notify(&check).map_err(|_| Unreachable)
    }

    fn reset_offsets(
        &self,
        reset: &OffsetReset<'_>,
        language: Language,
    ) -> Result<(), Unreachable> {
        let notice = ApplyOffsets {
            topic: reset.topic.into(),
            group: reset.group.into(),
            time: reset.time.map_or(-1, UnixMillis::get),
            force: false,
            body: queue_offsets(reset, &self.broker_name),
        };
        let sent = if language == Language::Cpp {
            self.peer.notify(&ApplyListedOffsets {
                topic: notice.topic,
                group: notice.group,
                time: notice.time,
                force: notice.force,
                body: notice.body.into(),
            })
        } else {
            self.peer.notify(&notice)
        };
        sent.map_err(|_| Unreachable)
    }

    fn answer_lost_pull(&self, request_id: i32, offset: QueueOffset, broker_id: i64) {
        // A push consumer does not look at the queue's range in an answer without messages.
        let pulled = Pulled {
            suggested_broker_id: broker_id,
            next_offset: offset.to_wire(),
            max_offset: offset.to_wire(),
            min_offset: 0,
            body: Vec::new(),
        };
        let reply_to = ReplyTo::of_opaque(request_id);
        self.peer
            .write_later(|out| reply_to.send(out, PULL_NOT_FOUND, "MASTER_CHANGED", &pulled));
    }

    fn close(&self) {
        self.peer.close();
    }
}
