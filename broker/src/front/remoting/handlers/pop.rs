//! Pops and their receipts.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use retrorocket_core::Core;
use retrorocket_core::delivery::{Pop, PopError, PopFilter, PopOrder, PopStart, Receipt};
use retrorocket_core::settings::BrokerSettings;
use retrorocket_core::state::ExpressionType;
use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_message::{QueueId, QueueOffset, UnixMillis};
use retrorocket_remoting::code;
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::net::Replies;
use retrorocket_remoting::requests::{
    AckMessage, ChangeHiddenTime, HiddenTime, PopMessage, PoppedMessages,
};
use retrorocket_remoting::typed::Decode;
use retrorocket_service::budget::{Budget, Reservation};

use super::pull;
use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

const MAX_POPS_PER_CONNECTION: usize = 4096;
/// Java's consumer acknowledges a message that fails its 16th retry, which would leave no dead letter.
const MAX_RETRIES: u32 = 15;
/// Apache's clients know a pop in order by this revive queue.
const FIFO_REVIVE_QUEUE: i32 = 999;

/// A reply's frame, and the memory of its records.
type Answer = (Vec<u8>, Option<Reservation>);

/// One connection's pops. They end with it, so that no message is hidden for a consumer that is gone.
#[derive(Default)]
pub(crate) struct PopHandler {
    /// Most connections never pop, and are spared the set.
    pops: Option<FuturesUnordered<BoxFuture<'static, Answer>>>,
}

impl PopHandler {
    /// Unless the pop is refused, it is answered in a later poll.
    pub(crate) fn accept(
        &mut self,
        core: &Arc<Core>,
        frame: &Frame<'_>,
        budget: &Budget,
    ) -> Result<(), Refused> {
        let reply_to = frame.reply_to();
        if reply_to.is_one_way() {
            return Err(Refused::system("a pop cannot be one-way"));
        }
        let pops = self.pops.get_or_insert_default();
        if pops.len() >= MAX_POPS_PER_CONNECTION {
            return Err(Refused::new(code::TOO_MANY_POPS, PopError::TooManyWaiting));
        }
        let pop = to_pop(PopMessage::decode(frame)?)?;
        pops.push(serve(core.clone(), pop, reply_to, budget.clone()).boxed());
        Ok(())
    }

    /// A pop may hold memory, so it goes on even if the peer has a backlog. Only the connection can tell
    /// that the peer sits on that memory.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut Context<'_>, out: &mut Replies) {
        let Some(pops) = &mut self.pops else {
            return;
        };
        while let Poll::Ready(Some((frame, reservation))) = pops.poll_next_unpin(cx) {
            if let Some(reservation) = reservation {
                out.keep(reservation);
            }
            out.extend_from_slice(&frame);
        }
    }
}

fn millis(count: i64) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

/// `bornTime` is not read, since the client's clock may be wrong.
fn to_pop(request: PopMessage) -> Result<Pop, Refused> {
    let kind = ExpressionType::named(request.expression_type.as_deref())?;
    Ok(Pop {
        topic: TopicName::existing(&request.topic),
        group: GroupName::existing(&request.group),
        queue_id: QueueId::from_wire(request.queue_id),
        filter: PopFilter::parse(kind, request.expression.as_deref().unwrap_or_default())?,
        order: match request.is_fifo {
            Some(true) => PopOrder::fifo(request.attempt_id.as_deref()),
            _ => PopOrder::Any,
        },
        start: match request.start_mode {
            0 => PopStart::First,
            _ => PopStart::FirstIfYoung,
        },
        max_messages: request.max_messages.max(1) as usize,
        max_retries: MAX_RETRIES,
        hide_for: millis(request.hidden_millis),
        hold: None,
        wait: millis(request.wait_millis),
    })
}

async fn serve(core: Arc<Core>, pop: Pop, reply_to: ReplyTo, budget: Budget) -> Answer {
    let topic = pop.topic.clone();
    let group = pop.group.clone();
    let queue_id = pop.queue_id;
    let hidden_millis = pop.hide_for.as_millis() as i64;
    let revive_queue = if pop.order == PopOrder::Any {
        0
    } else {
        FIFO_REVIVE_QUEUE
    };
    let mut frame = Vec::new();
    let popped = match core.pops.clone().pop(pop, budget).await {
        Ok(popped) => popped,
        Err(error) => {
            reply_to.refuse(&mut frame, &refusal(error, &core.settings.get()).0);
            return (frame, None);
        }
    };
    let (code, remark) = if popped.records.is_empty() {
        (code::POP_TIMEOUT, "NO_MESSAGE_IN_QUEUE")
    } else {
        (code::SUCCESS, "FOUND")
    };
    // A client that is given no lists of offsets makes its handles from the records.
    let reply = PoppedMessages {
        pop_time: popped.at.get(),
        hidden_millis,
        revive_queue,
        untouched_count: core.pops.untouched_count(&topic, &group, queue_id) as i64,
        body: popped.records,
    };
    reply_to.send(&mut frame, code, remark, &reply);
    (frame, popped.reservation)
}

fn to_receipt<'a>(
    topic: &'a str,
    group: &'a str,
    queue_id: i32,
    offset: i64,
    handle: &str,
) -> Result<Receipt<'a>, Refused> {
    let popped_at = handle.split(' ').nth(1).and_then(|time| time.parse().ok());
    let popped_at =
        popped_at.ok_or_else(|| Refused::system("extraInfo is not the handle of a pop"))?;
    let no_message = || {
        Refused::new(
            code::NO_MESSAGE,
            "a queue id or an offset cannot be negative",
        )
    };
    Ok(Receipt {
        topic,
        group,
        queue_id: QueueId::from_wire(queue_id).ok_or_else(no_message)?,
        offset: QueueOffset::from_wire(offset).ok_or_else(no_message)?,
        popped_at: UnixMillis::new(popped_at),
    })
}

pub(crate) fn acknowledge(call: &Call, request: AckMessage) -> Result<(), Refused> {
    let AckMessage {
        topic,
        group,
        queue_id,
        offset,
        handle,
    } = &request;
    let receipt = to_receipt(topic, group, *queue_id, *offset, handle)?;
    call.core
        .pops
        .acknowledge(receipt)
        .map_err(|error| refusal(error, &call.settings))
}

pub(crate) fn change_hidden_time(
    call: &Call,
    request: ChangeHiddenTime,
) -> Result<HiddenTime, Refused> {
    let ChangeHiddenTime {
        topic,
        group,
        queue_id,
        offset,
        handle,
        hidden_millis,
    } = &request;
    let receipt = to_receipt(topic, group, *queue_id, *offset, handle)?;
    let until = call.core.pops.hide_for(receipt, millis(*hidden_millis));
    let until = until.map_err(|error| refusal(error, &call.settings))?;
    Ok(HiddenTime {
        pop_time: receipt.popped_at.get(),
        hidden_millis: until.get() - receipt.popped_at.get(),
        revive_queue: 0,
    })
}

#[cold]
fn refusal(error: PopError, settings: &BrokerSettings) -> Refused {
    match error {
        PopError::NotMaster | PopError::Unconfirmed => {
            Refused::unavailable(code::SERVICE_NOT_AVAILABLE, error)
        }
        PopError::TooManyWaiting => Refused::new(code::TOO_MANY_POPS, error),
        // Apache answers such an acknowledgement with success, although the message comes again.
        PopError::StaleReceipt => Refused::new(code::NO_MESSAGE, error),
        PopError::Pull(error) => pull::refusal(error, settings),
        PopError::Io(error) => error.into(),
        PopError::NoSuchQueue { .. }
        | PopError::HiddenTooLong
        | PopError::DeadLetter(_)
        | PopError::OffsetsFull(_) => Refused::system(error),
    }
}
