//! Sends, and the recall of timed ones.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use retrorocket_core::produce::{Effort, NewMessage, Receipt, SendError, SendReplies, Sends};
use retrorocket_core::role::{Durability, Written};
use retrorocket_core::state::AutoCreate;
use retrorocket_message::QueueId;
use retrorocket_message::flags::{RecordFlags, TransactionState};
use retrorocket_message::record::record_host;
use retrorocket_message::timer::RecallHandle;
use retrorocket_service::accounts::Demand;
use retrorocket_store::AppendError;

use crate::front::grpc::call::Call;
use crate::front::grpc::call_set::in_turn;
use crate::front::grpc::handles::TransactionHandle;
use crate::front::grpc::incoming::{CheckedMessage, accepted_types};
use crate::front::grpc::link::GrpcLink;
use crate::front::grpc::message_groups::queue_of;
use crate::front::grpc::place::{Leading, NotServed};
use crate::front::grpc::proto::{
    MessageType, RecallMessage, SendMessages, SendReply, SendResult, Status, TextReply,
};
use crate::front::grpc::routes::Served;
use crate::front::grpc::status::Code;

const MAX_MESSAGES: usize = 128;

/// If one message of a send is refused, none is stored.
pub(crate) async fn send(call: &Arc<Call>, request: &SendMessages) -> Served {
    let messages = check(call, request)?;
    let topic = &messages[0].topic;
    call.require(Demand::Publish(topic))?;
    let (leading, queue_id) = choose_queue(call, &messages[0]).await?;
    check_types(call, &messages)?;

    let run = Run {
        call,
        link: call.client()?.link.clone(),
        leading,
        messages: &messages,
        queue_id,
    };
    let mut results = Results::new(&call.settings.name, &messages);
    let mut sends = match run.store(Effort::Short, &mut results) {
        Err(SendError::NeedsTurn(work)) => {
            let slots = call.front().shared.slots.for_send(work);
            in_turn(&slots, || run.store(Effort::Long, &mut results)).await
        }
        stored => stored,
    }?;
    drop(run);
    poll_fn(|cx| {
        sends.poll(cx, &mut results);
        if results.missing == 0 {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
    Ok(call.reply(SendReply {
        status: Status::of_all(results.all.iter().map(|result| &result.status)),
        results: results.all,
    }))
}

/// Returns at least one message.
fn check(call: &Call, request: &SendMessages) -> Result<Vec<CheckedMessage>, Status> {
    if !(1..=MAX_MESSAGES).contains(&request.messages.len()) {
        return Err(
            Code::BadRequest.because(format_args!("a send has 1 to {MAX_MESSAGES} messages"))
        );
    }
    let now = call.core().store.config().clock.wall_time();
    let mut messages = Vec::new();
    for bytes in &request.messages {
        messages.push(CheckedMessage::decode(bytes.clone(), now)?);
    }
    let first = &messages[0];
    if messages
        .iter()
        .any(|other| other.topic != first.topic || other.group != first.group)
    {
        return Err(Code::BadRequest
            .because("the messages of a send must share their topic and their message group"));
    }
    Ok(messages)
}

fn check_types(call: &Call, messages: &[CheckedMessage]) -> Result<(), Status> {
    let topic = &messages[0].topic;
    let accepted = accepted_types(call.core().state.topics.get(topic).as_deref());
    match messages
        .iter()
        .find(|message| !accepted.contains(&message.kind))
    {
        Some(CheckedMessage { kind, .. }) => Err(Code::WrongMessageType.because(format_args!(
            "by its attribute message.type, the topic {topic} takes {accepted:?} and not {kind:?}"
        ))),
        None => Ok(()),
    }
}

/// A message without a group stays here if it can, and the core chooses its queue.
async fn choose_queue(
    call: &Call,
    message: &CheckedMessage,
) -> Result<(Leading, Option<QueueId>), NotServed> {
    let topic = &message.topic;
    if message.group.is_none() {
        let leading = call.lead_here().await?;
        if call.core().state.topics.get(topic).is_some() {
            return Ok((leading, None));
        }
    }
    let route = call.front().directory.route(topic).await?;
    let key = message.group.as_ref().unwrap_or(&message.id);
    let (broker, queue_id) = queue_of(key, &route).ok_or_else(|| {
        Code::Forbidden.because(format_args!("the topic {topic} may not be written"))
    })?;
    Ok((call.lead(broker, topic).await?, Some(queue_id)))
}

/// The messages of one send, ready to be stored with one append.
struct Run<'a> {
    call: &'a Call,
    link: Arc<GrpcLink>,
    leading: Leading,
    messages: &'a [CheckedMessage],
    queue_id: Option<QueueId>,
}

impl Run<'_> {
    /// A ticket is a message's place in the send.
    fn store(&self, effort: Effort, results: &mut Results<'_>) -> Result<Sends<usize>, SendError> {
        let settings = &self.call.settings;
        let mut sends = Sends::new(self.call.core().intake.clone(), self.link.clone());
        for (ticket, message) in self.messages.iter().enumerate() {
            sends.stage(
                &self.leading.term,
                settings,
                &self.to_new(message),
                effort,
                Some(ticket),
            )?;
        }
        sends.store_run(settings, results);
        Ok(sends)
    }

    fn to_new<'a>(&self, message: &'a CheckedMessage) -> NewMessage<'a> {
        let mut sys_flag = RecordFlags::empty();
        if message.kind == MessageType::Transaction {
            sys_flag = sys_flag.with_transaction_state(TransactionState::Prepared);
        }
        NewMessage {
            topic: &message.topic,
            auto_create: AutoCreate::default(),
            queue_id: self.queue_id,
            flag: 0,
            sys_flag,
            born_time: message.born_time,
            born_host: record_host(self.call.connection.address),
            reconsume_times: 0,
            retry_limit: None,
            properties: &message.properties,
            body: &message.body,
            is_batch: false,
        }
    }
}

struct Results<'a> {
    broker: &'a str,
    all: Vec<SendResult>,
    missing: usize,
}

impl<'a> Results<'a> {
    fn new(broker: &'a str, messages: &[CheckedMessage]) -> Self {
        let unanswered = |message: &CheckedMessage| SendResult {
            message_id: message.id.clone(),
            ..SendResult::default()
        };
        Self {
            broker,
            all: messages.iter().map(unanswered).collect(),
            missing: messages.len(),
        }
    }
}

impl SendReplies<usize> for Results<'_> {
    fn stored(&mut self, ticket: usize, receipt: &Receipt, durability: Durability) {
        let result = &mut self.all[ticket];
        result.status = durability.into();
        result.offset = receipt.queue_offset.to_wire();
        result.recall_handle = receipt.recall_handle.clone().unwrap_or_default();
        if let Some(id) = &receipt.transaction_id {
            let handle = TransactionHandle {
                log_offset: receipt.log_offset,
                queue_offset: receipt.queue_offset,
                id,
                broker: self.broker,
            };
            result.transaction_id = handle.to_string();
        }
        self.missing -= 1;
    }

    fn not_stored(&mut self, ticket: usize, error: &AppendError) {
        self.all[ticket].status = Code::ServerError.because(error);
        self.missing -= 1;
    }
}

pub(crate) async fn recall(call: &Arc<Call>, request: &RecallMessage) -> Served {
    let topic = &request.topic.name;
    call.require(Demand::Publish(topic))?;
    let handle: RecallHandle = request
        .recall_handle
        .parse()
        .map_err(|error| Code::BadRequest.because(error))?;
    if handle.topic != *topic {
        return Err(Code::BadRequest
            .because(format_args!("the handle is for the topic {}", handle.topic))
            .into());
    }
    let leading = call.lead(&handle.broker_name, topic).await?;
    let timers = &call.core().timers;
    call.in_turn(|| timers.recall(&leading.term, &call.settings, &handle))
        .await?;
    call.confirm(leading, Written::Recall).await?;
    Ok(call.reply(TextReply {
        status: Status::ok(),
        text: handle.unique_key,
    }))
}
