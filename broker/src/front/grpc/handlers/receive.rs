//! Receives, which are pops.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use retrorocket_core::delivery::{MAX_HIDDEN_TIME, Pop, PopFilter, PopOrder, PopStart, Popped};
use retrorocket_core::state::{ExpressionType, Hold};
use retrorocket_message::consumer::Subscription;
use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_message::record::Record;
use retrorocket_message::{QueueId, UnixMillis};

use crate::front::grpc::call::Call;
use crate::front::grpc::handles::ReceiptHandle;
use crate::front::grpc::outgoing::{is_compressed, to_message};
use crate::front::grpc::proto::{Filter, FilterType, Message, ReceiveMessages, Received, Status};
use crate::front::grpc::reply::{self, Reply, encode};
use crate::front::grpc::routes::Served;
use crate::front::grpc::status::Code;

pub(super) const LONG_POLLING_TIME: Duration = Duration::from_secs(20);
/// An empty reply leaves this long before the caller's deadline.
const TIME_TO_ANSWER: Duration = Duration::from_millis(500);
/// A simple consumer asks one broker at a time, and must not wait here while another has its messages.
const WAIT_AMONG_BROKERS: Duration = Duration::from_millis(250);
/// How long a message stays hidden for a push consumer that lives, and does not answer.
const MAX_HOLDING_TIME: Duration = Duration::from_hours(3);

pub(super) fn to_subscription(topic: &str, filter: &Filter, now: UnixMillis) -> Subscription {
    match filter.kind() {
        FilterType::Sql => Subscription::by_sql(topic, &filter.expression, now.get()),
        FilterType::Tag | FilterType::Unspecified => {
            Subscription::new(topic, &filter.expression, now.get())
        }
    }
}

pub(crate) async fn receive(call: &Arc<Call>, request: &ReceiveMessages) -> Served {
    let group = &request.group.name;
    let topic = &request.queue.topic.name;
    call.require_consumer(group, topic)?;
    // A wait must not hold up a handover, so the pop takes an admission of its own for each look.
    drop(call.lead(&request.queue.broker.name, topic).await?);
    let core = call.core();
    if core.state.topics.get(topic).is_none() {
        return Err(Status::unknown_topic(topic).into());
    }
    let kind = match request.filter.kind() {
        FilterType::Sql => ExpressionType::Sql.if_enabled(&call.settings)?,
        FilterType::Tag | FilterType::Unspecified => ExpressionType::Tags,
    };
    let filter = PopFilter::parse(kind, &request.filter.expression)?;
    let is_fifo = call.is_fifo(group);
    let hide_for = hidden_time(request, is_fifo)?;
    let subscription = || {
        to_subscription(
            topic,
            &request.filter,
            core.store.config().clock.wall_time(),
        )
    };
    let client = call.client()?;
    client.subscribe(group, topic, subscription)?;

    let attempt_id = request.attempt_id.as_deref();
    let pop = Pop {
        topic: TopicName::existing(topic),
        group: GroupName::existing(group),
        // Only a FIFO push consumer has a call open for every queue.
        queue_id: QueueId::from_wire(request.queue.id).filter(|_| is_fifo && request.auto_renew),
        filter,
        order: if is_fifo {
            PopOrder::fifo(attempt_id)
        } else {
            PopOrder::Any
        },
        start: PopStart::FirstIfYoung,
        max_messages: request.batch_size.max(1) as usize,
        hide_for,
        hold: request
            .auto_renew
            .then(|| Hold::new(client.holder(), attempt_id)),
        max_retries: u32::MAX,
        wait: waiting_time(call, request).await?,
    };
    let popped = core
        .pops
        .clone()
        .pop(pop, call.front().budget.clone())
        .await?;
    if popped.records.is_empty() {
        return Ok(call.reply_with_status(Code::MessageNotFound.because("no new message")));
    }
    if request.auto_renew {
        call.note_held(group, popped.at)?;
    }
    let handout = Handout {
        call: call.clone(),
        popped,
        hide_for,
    };
    Ok(handout.into_reply())
}

fn hidden_time(request: &ReceiveMessages, is_fifo: bool) -> Result<Duration, Status> {
    if request.auto_renew {
        // A FIFO consumer retries in its own memory, which takes nearly two hours for one message.
        return Ok(if is_fifo {
            MAX_HIDDEN_TIME
        } else {
            MAX_HOLDING_TIME
        });
    }
    let asked = request
        .invisible_duration
        .and_then(|time| time.to_duration());
    asked.filter(|time| !time.is_zero()).ok_or_else(|| {
        Code::IllegalInvisibleTime.because("a receive needs an invisible time above zero")
    })
}

async fn waiting_time(call: &Call, request: &ReceiveMessages) -> Result<Duration, Status> {
    let asked = request
        .long_polling_time
        .map_or(Some(LONG_POLLING_TIME), |time| time.to_duration());
    let mut wait =
        asked.ok_or_else(|| Code::IllegalPollingTime.because("the time to wait is negative"))?;
    if !request.auto_renew
        && let Ok(route) = call
            .front()
            .directory
            .route(&request.queue.topic.name)
            .await
        && route.iter().filter(|broker| broker.readable > 0).count() > 1
    {
        wait = wait.min(WAIT_AMONG_BROKERS);
    }
    let before_deadline = call
        .time_left()
        .map(|left| left.saturating_sub(TIME_TO_ANSWER));
    Ok(wait.min(before_deadline.unwrap_or(wait)))
}

/// The messages of one pop, on their way into a reply.
struct Handout {
    call: Arc<Call>,
    popped: Popped,
    hide_for: Duration,
}

impl Handout {
    fn records(&self) -> impl Iterator<Item = Record<'_>> {
        Record::all(&self.popped.records).flatten()
    }

    fn with_receipt(&self, record: &Record<'_>, mut message: Message) -> Received {
        let handle = ReceiptHandle {
            queue_id: record.queue_id(),
            offset: record.queue_offset(),
            popped_at: self.popped.at,
            broker: &self.call.settings.name,
        };
        message.system.receipt_handle = Some(handle.to_string());
        message.system.invisible_duration = Some(self.hide_for.into());
        Received {
            message: Some(message.into()),
            ..Received::default()
        }
    }

    fn mark_sent(self) {
        if let Some(unsent) = self.popped.unsent {
            unsent.mark_sent();
        }
    }

    fn into_reply(mut self) -> Reply {
        let mut parts = vec![
            Received {
                status: Some(Status::ok()),
                ..Received::default()
            },
            // Python's push consumer drops the messages of a reply that lacks this.
            Received {
                delivery_time: Some(self.popped.at.into()),
                ..Received::default()
            },
        ];
        if self.records().any(|record| is_compressed(&record)) {
            let start = self.call.chunk(encode(parts), None);
            return reply::of_stream(stream::iter([start]).chain(self.inflate_one_by_one()));
        }
        for record in self.records() {
            let message = to_message(&record, Bytes::copy_from_slice(record.body));
            parts.push(self.with_receipt(&record, message));
        }
        self.popped.records = Vec::new();
        let whole = self
            .call
            .chunk(encode(parts), self.popped.reservation.take());
        // A stream that is cancelled is not asked for its end.
        let end = stream::once(async { self.mark_sent() }).filter_map(async |()| None);
        reply::of_stream(stream::iter([whole]).chain(end))
    }

    /// A body may inflate to many megabytes, so the next is begun only when the connection can take it.
    fn inflate_one_by_one(self) -> impl Stream<Item = Bytes> {
        stream::unfold((self, 0), async |(handout, start)| {
            let Ok(record) = Record::parse(&handout.popped.records[start..]) else {
                handout.mark_sent();
                return None;
            };
            let (message, reservation) = handout.call.front().inflate(&record).await;
            let chunk = handout
                .call
                .chunk_of(handout.with_receipt(&record, message), Some(reservation));
            let end = start + record.bytes().len();
            Some((chunk, (handout, end)))
        })
    }
}
