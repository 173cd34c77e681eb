//! Getting a responder's reply to the client that waits for it.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::produce::{Effort, NewMessage, Receipt, SendError};
use retrorocket_core::state::AutoCreate;
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::properties::{self, REPLY_PUSHED, REPLY_TO_CLIENT};
use retrorocket_message::record::record_host;
use retrorocket_message::{MessageId, QueueId, UnixMillis};
use retrorocket_remoting::code;
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::{FindRequester, PushReply, SendReply, Sent};
use retrorocket_service::tasks::blocking;
use retrorocket_service::warn_throttled;

use super::send;
use crate::front::remoting::call::Call;
use crate::front::remoting::link::peer_of;
use crate::front::remoting::refused::Refused;

/// A requester that has a burst of replies to read is waited for this often, with this pause.
const BACKLOG_TRIES: usize = 20;
const BACKLOG_PAUSE: Duration = Duration::from_millis(5);
/// Apache's id for a reply that was not stored.
const NO_ID: &str = "0";

/// The reply is stored whatever becomes of it. A success says that it is on its way to the requester.
pub(crate) async fn send(call: Arc<Call>, reply: SendReply) -> Result<Sent, Refused> {
    let client_id = requester_of(&reply.properties)?.to_owned();
    let receipt = store(&call, &reply).await?;
    let host = call.core.intake.host();
    let mut sent = Sent {
        queue_id: reply.queue_id,
        message_id: NO_ID.into(),
        ..Sent::default()
    };
    if let Some(receipt) = receipt {
        let log_offset = receipt.log_offset;
        sent.message_id = MessageId { host, log_offset }.to_string();
        sent.queue_id = receipt.queue_id.to_wire();
        sent.queue_offset = receipt.queue_offset.to_wire();
    }

    let push = to_push(&call, reply);
    if !push_here(&call, &client_id, &push).await? {
        let other = call
            .other_brokers
            .with_requester(&call.settings, &client_id)
            .await;
        let other = other.ok_or_else(|| not_found(&client_id))?;
        let pushed = call.other_brokers.push(&other, &push).await;
        pushed.map_err(|error| failure(format_args!("the broker {other} failed: {error}")))?;
    }
    Ok(sent)
}

/// Another broker has found the requester here.
pub(crate) async fn push(call: Arc<Call>, push: PushReply) -> Result<(), Refused> {
    let client_id = requester_of(&push.properties)?;
    if !push_here(&call, client_id, &push).await? {
        return Err(not_found(client_id));
    }
    Ok(())
}

pub(crate) fn find_requester(call: &Call, request: FindRequester) -> Result<(), Refused> {
    if call
        .core
        .state
        .members
        .requesters(&request.client_id)
        .is_empty()
    {
        return Err(not_found(&request.client_id));
    }
    Ok(())
}

fn requester_of(properties: &str) -> Result<&str, Refused> {
    properties::get_str(properties.as_bytes(), REPLY_TO_CLIENT)
        .ok_or_else(|| Refused::system("REPLY_TO_CLIENT is null, can not reply message"))
}

fn failure(cause: impl std::fmt::Display) -> Refused {
    Refused::system(format_args!("push reply message fail, {cause}"))
}

fn not_found(client_id: &str) -> Refused {
    failure(format_args!("channel of <{client_id}> not found."))
}

/// Returns none if the reply is not stored, since that is switched off or the store takes nothing.
async fn store(call: &Call, reply: &SendReply) -> Result<Option<Receipt>, Refused> {
    let sender = call.link.peer.address();
    let message = NewMessage {
        topic: &reply.topic,
        auto_create: AutoCreate::default(),
        queue_id: QueueId::from_wire(reply.queue_id),
        flag: reply.flag,
        sys_flag: RecordFlags::from_bits_retain(reply.sys_flag),
        born_time: UnixMillis::new(reply.born_time),
        born_host: record_host(sender),
        reconsume_times: 0,
        retry_limit: None,
        properties: reply.properties.as_bytes(),
        body: &reply.body,
        is_batch: false,
    };
    let intake = &call.core.intake;
    let take = |effort| intake.take_reply(call.term(), &call.settings, &message, effort);
    let mut taken = take(Effort::Short);
    if let Err(SendError::NeedsTurn(work)) = taken {
        let _turn = call.slots.for_send(work).acquire_owned().await;
        taken = blocking(|| take(Effort::Long));
    }
    let stored =
        taken.map_err(|error| send::refusal(error, &call.settings, reply.queue_id, sender))?;
    Ok(stored.unwrap_or_else(|error| {
        warn_throttled!(%error, "a reply is passed on without being stored");
        None
    }))
}

fn to_push(call: &Call, reply: SendReply) -> PushReply {
    let now = call.core.store.config().clock.wall_time();
    let now_text = now.to_string();
    let added = [(REPLY_PUSHED, now_text.as_bytes())];
    let properties = properties::with(reply.properties.as_bytes(), &added);
    PushReply {
        producer_group: reply.producer_group,
        topic: reply.topic,
        template_topic: reply.template_topic,
        template_queues: reply.template_queues,
        queue_id: reply.queue_id,
        sys_flag: reply.sys_flag,
        born_time: reply.born_time,
        flag: reply.flag,
        properties: String::from_utf8_lossy(&properties).into(),
        reconsume_times: reply.reconsume_times.0.unwrap_or(0).into(),
        unit_mode: Some(false),
        born_host: record_host(call.link.peer.address()).to_string(),
        store_host: call.core.intake.host().to_string(),
        store_time: now.get(),
        body: reply.body,
    }
}

/// Returns false if the client has no open connection to this broker.
///
/// The push is one-way. A client answers one even for a request that it has given up, so its answer
/// would tell nothing, and a relay passes no answer back.
async fn push_here(call: &Call, client_id: &str, push: &PushReply) -> Result<bool, Refused> {
    for _ in 0..BACKLOG_TRIES {
        let members = call.core.state.members.requesters(client_id);
        let mut pushes = members
            .iter()
            .filter_map(peer_of)
            .map(|peer| peer.notify(push));
        match pushes.find(|pushed| !matches!(pushed, Err(CallError::Closed))) {
            None => return Ok(false),
            Some(Ok(())) => return Ok(true),
            Some(Err(_)) => tokio::time::sleep(BACKLOG_PAUSE).await,
        }
    }
    Err(Refused::new(
        code::SYSTEM_BUSY,
        format_args!("push reply message fail, <{client_id}> is not reading"),
    ))
}
