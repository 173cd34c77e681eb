//! Sends. Nothing here allocates for a plain message.

use std::net::{SocketAddr, SocketAddrV4};
use std::sync::Arc;
use std::task::Context;

use retrorocket_core::produce::{
    Effort, Intake, LongWork, NewMessage, Receipt, SendError, SendReplies, Sends,
};
use retrorocket_core::role::{Durability, Term};
use retrorocket_core::settings::BrokerSettings;
use retrorocket_core::state::AutoCreate;
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::OVERHEAD_BYTES;
use retrorocket_message::record::record_host;
use retrorocket_message::{MessageId, QueueId, UnixMillis, names, properties};
use retrorocket_remoting::code;
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::requests::{SEND_BATCH, SendMessage, Sent};
use retrorocket_remoting::typed::Decode;
use retrorocket_store::AppendError;

use super::retries::clients_retry_limit;
use crate::front::remoting::link::RemotingLink;
use crate::front::remoting::refused::Refused;

/// One connection's sends.
pub(crate) struct SendHandler {
    sends: Sends<ReplyTo>,
    sender: SocketAddr,
    born_host: SocketAddrV4,
    store_host: SocketAddrV4,
    /// The properties of the send at hand, without JSON's escapes.
    properties: Vec<u8>,
    /// It is filled anew for each reply, which keeps its string's buffer.
    reply: Sent,
}

impl SendHandler {
    pub(crate) fn new(intake: Arc<Intake>, link: Arc<RemotingLink>) -> Self {
        let sender = link.peer.address();
        Self {
            sender,
            born_host: record_host(sender),
            store_host: intake.host(),
            sends: Sends::new(intake, link),
            properties: Vec::new(),
            reply: Sent::default(),
        }
    }

    /// For a connection that a follower has opened for this client.
    pub(crate) fn set_sender(&mut self, sender: SocketAddr) {
        self.sender = sender;
        self.born_host = record_host(sender);
    }

    /// Adds a send to the run. Unless it is refused, it is answered when the run is stored or
    /// later. If it needs more than this `effort`, nothing is done and the work is returned.
    #[inline]
    pub(crate) fn stage(
        &mut self,
        term: &Arc<Term>,
        settings: &BrokerSettings,
        frame: &Frame<'_>,
        effort: Effort,
        out: &mut Vec<u8>,
    ) -> Result<Option<LongWork>, Refused> {
        if self.sends.is_run_offered() {
            self.store_run(settings, out);
        }
        let request = SendMessage::decode(frame)?;
        names::check_producer_group(request.producer_group.unwrap_or_default().raw())
            .map_err(Refused::system)?;
        self.properties.clear();
        request
            .properties
            .unwrap_or_default()
            .append_to(&mut self.properties);
        self.mark_for_tracing(settings, request.topic.len() + request.body.len());
        let template = request.template_topic.map(|name| name.to_str());
        let message = NewMessage {
            topic: &request.topic,
            auto_create: AutoCreate {
                template: template.as_deref(),
                queues: request.template_queues.0,
                is_unit_mode: request.unit_mode == Some(true),
            },
            queue_id: QueueId::from_wire(request.queue_id),
            flag: request.flag,
            sys_flag: RecordFlags::from_bits_retain(request.sys_flag),
            born_time: UnixMillis::new(request.born_time),
            born_host: self.born_host,
            reconsume_times: request.reconsume_times.0.unwrap_or(0),
            retry_limit: clients_retry_limit(frame.version, request.max_reconsume_times),
            properties: &self.properties,
            body: request.body,
            is_batch: frame.code == SEND_BATCH || request.batch.is_some_and(|batch| batch.0),
        };
        let ticket = (!frame.is_one_way()).then(|| frame.reply_to());
        match self.sends.stage(term, settings, &message, effort, ticket) {
            Ok(()) => {}
            Err(SendError::NeedsTurn(work)) => return Ok(Some(work)),
            Err(error) => return Err(refusal(error, settings, request.queue_id, self.sender)),
        }
        if self.sends.is_run_full() {
            self.store_run(settings, out);
        }
        Ok(None)
    }

    /// A 5.x consumer traces only a message that names its region, and a Go producer only a send
    /// whose reply says so. Java's producers trace unless the reply forbids it.
    #[inline]
    fn mark_for_tracing(&mut self, settings: &BrokerSettings, topic_and_body_bytes: usize) {
        if settings.is_traced() {
            let region = &settings.region;
            // The mark must not push a message over the limit.
            let room = (settings.max_message_bytes.0 as usize)
                .saturating_sub(OVERHEAD_BYTES + topic_and_body_bytes);
            properties::add_if_absent(
                &mut self.properties,
                properties::REGION,
                region.as_bytes(),
                room,
            );
            self.reply.region.get_or_insert_with(|| region.clone());
            self.reply.is_traced = Some(true);
        } else {
            self.reply.is_traced = settings.trace_on;
        }
    }

    /// See [`Sends::offer_run`].
    #[inline]
    pub(crate) fn offer_run(&mut self) -> bool {
        self.sends.offer_run()
    }

    #[inline]
    pub(crate) fn is_run_offered(&self) -> bool {
        self.sends.is_run_offered()
    }

    #[inline]
    pub(crate) fn store_run(&mut self, settings: &BrokerSettings, out: &mut Vec<u8>) {
        let mut writer = ReplyWriter {
            store_host: self.store_host,
            reply: &mut self.reply,
            out,
        };
        self.sends.store_run(settings, &mut writer);
    }

    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, out: &mut Vec<u8>) {
        let mut writer = ReplyWriter {
            store_host: self.store_host,
            reply: &mut self.reply,
            out,
        };
        self.sends.poll(cx, &mut writer);
    }

    #[inline]
    pub(crate) fn is_saturated(&self) -> bool {
        self.sends.is_saturated()
    }

    pub(crate) fn shrink(&mut self) {
        self.sends.shrink();
        self.properties = Vec::new();
        self.reply = Sent::default();
    }
}

struct ReplyWriter<'a> {
    store_host: SocketAddrV4,
    reply: &'a mut Sent,
    out: &'a mut Vec<u8>,
}

impl SendReplies<ReplyTo> for ReplyWriter<'_> {
    #[inline]
    fn stored(&mut self, reply_to: ReplyTo, receipt: &Receipt, durability: Durability) {
        let host = self.store_host;
        let reply = &mut *self.reply;
        reply.queue_id = receipt.queue_id.to_wire();
        reply.queue_offset = receipt.queue_offset.to_wire();
        reply.transaction_id.clone_from(&receipt.transaction_id);
        reply.recall_handle.clone_from(&receipt.recall_handle);
        reply.message_id.clear();
        MessageId {
            host,
            log_offset: receipt.log_offset,
        }
        .append_to(&mut reply.message_id);
        for &log_offset in &receipt.later_log_offsets {
            reply.message_id.push(',');
            MessageId { host, log_offset }.append_to(&mut reply.message_id);
        }

        let (code, remark) = match durability {
            Durability::Confirmed => (code::SUCCESS, ""),
            Durability::SingleCopy => (code::SLAVE_NOT_AVAILABLE, ""),
            Durability::DiskTimeout => (code::FLUSH_DISK_TIMEOUT, ""),
            Durability::ReplicaTimeout => (code::FLUSH_SLAVE_TIMEOUT, ""),
            Durability::Deposed => (
                code::SYSTEM_ERROR,
                "the master changed before this send was confirmed",
            ),
        };
        reply_to.send(self.out, code, remark, reply);
    }

    fn not_stored(&mut self, reply_to: ReplyTo, error: &AppendError) {
        let Refused(refusal) = Refused::unavailable(code::SERVICE_NOT_AVAILABLE, error);
        reply_to.refuse(self.out, &refusal);
    }
}

#[cold]
pub(super) fn refusal(
    error: SendError,
    settings: &BrokerSettings,
    queue_id: i32,
    sender: SocketAddr,
) -> Refused {
    let host = &settings.client_host.0;
    match error {
        SendError::Stopping => Refused::unavailable(code::SERVICE_NOT_AVAILABLE, error),
        SendError::BrokerNotWritable => {
            Refused::forbidden(format_args!("the broker[{host}] sending message"))
        }
        SendError::TransactionsRejected => Refused::forbidden(format_args!(
            "the broker[{host}] sending transaction message"
        )),
        SendError::Paused(_) => Refused::new(code::NO_PERMISSION, error),
        SendError::TooManyTransactions | SendError::OverQuota { .. } | SendError::NeedsTurn(_) => {
            Refused::new(code::SYSTEM_BUSY, error)
        }
        SendError::NoSuchQueue(topic) => Refused::system(format_args!(
            "request queueId[{queue_id}] is illagal, {topic} Producer: {sender}"
        )),
        SendError::BadDelayLevel | SendError::TimersDisabled => Refused::system(error),
        SendError::Illegal(error) => error.into(),
        SendError::Topic(error) => error.into(),
        SendError::Group(error) => error.into(),
    }
}
