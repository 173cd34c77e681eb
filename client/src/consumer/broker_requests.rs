//! Answering the requests that brokers send to a consumer. This is how a consumer hears that its
//! group has changed, and how `mqadmin` inspects and resets it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_fastjson as json;
use retrorocket_remoting::bodies::{
    ConsumeType, ConsumerStatus, DirectResult, RunningInfo, enum_name,
};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Handler, Peer, Pool, Replies};
use retrorocket_remoting::requests::{
    ApplyOffsets, ConsumeDirectly, GetRunningInfo, MembersChanged, ReportOffsets,
};
use retrorocket_remoting::typed::{Decode, Request};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::JoinSet;

use super::delivery::{Delivery, Outcome, Verdict};
use super::shared::Shared;
use crate::decode;
use crate::received::Received;

/// Further requests to consume a message directly are refused while this many are running.
const MAX_DIRECT_DELIVERIES: usize = 16;
/// The broker stops waiting for the result of a direct delivery after this long.
const DIRECT_DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
const CLIENT_VERSION: &str = concat!("retrorocket-client ", env!("CARGO_PKG_VERSION"));

/// A pool whose connections answer brokers on behalf of this consumer.
pub(super) fn answering_pool(shared: Arc<Shared>) -> Pool {
    Pool::new(move |broker| BrokerRequests {
        shared: shared.clone(),
        broker: broker.clone(),
        direct_deliveries: JoinSet::new(),
    })
}

/// Handles the requests that one broker sends.
struct BrokerRequests {
    shared: Arc<Shared>,
    broker: Peer,
    direct_deliveries: JoinSet<()>,
}

impl Handler for BrokerRequests {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if let Err(refusal) = self.serve(frame, out) {
            frame.reply_to().refuse(out, &refusal);
        }
    }
}

impl BrokerRequests {
    fn serve(&mut self, frame: &Frame<'_>, out: &mut Replies) -> Result<(), Refusal> {
        let reply_to = frame.reply_to();
        match frame.code {
            MembersChanged::CODE => {
                MembersChanged::decode(frame)?;
                self.shared.rebalance_requested.notify_one();
                reply_to.answer(out, Ok(()));
            }
            ApplyOffsets::CODE => {
                self.reset_offsets(ApplyOffsets::decode(frame)?);
                reply_to.answer(out, Ok(()));
            }
            ReportOffsets::CODE => {
                let topic = ReportOffsets::decode(frame)?.topic;
                reply_to.answer(out, Ok(self.offsets_in(&topic)));
            }
            GetRunningInfo::CODE => reply_to.answer(out, Ok(json::to_vec(&self.running_info()))),
            // This request alone is answered later, once the application has handled the message.
            ConsumeDirectly::CODE => self.consume_directly(frame)?,
            other => return Err(Refusal::unsupported(other)),
        }
        Ok(())
    }

    /// Leaves the new offsets for the coordinator, which restarts the workers of their queues.
    fn reset_offsets(&self, request: ApplyOffsets) {
        let subscriptions = &self.shared.options.subscriptions;
        let mut pending_resets = self.shared.pending_resets.lock();
        for (queue, offset) in request.body.offset_table {
            if subscriptions.contains_key(&queue.topic) {
                pending_resets.insert(queue, offset.max(0) as u64);
            }
        }
        drop(pending_resets);
        self.shared.rebalance_requested.notify_one();
    }

    fn offsets_in(&self, topic: &str) -> ConsumerStatus {
        let mut status = ConsumerStatus::default();
        for (queue, state) in self.shared.queue_states.lock().iter() {
            if queue.topic == topic {
                status
                    .message_queue_table
                    .insert(queue.clone(), state.commit_offset);
            }
        }
        status
    }

    fn running_info(&self) -> RunningInfo {
        let shared = &self.shared;
        let options = &shared.options;
        let name_servers = shared.client.routes.name_servers.addresses.join(";") + ";";
        // These are the names under which Java's consumer reports its settings.
        let properties = [
            ("PROP_CONSUME_TYPE", enum_name(ConsumeType::Push)),
            (
                "PROP_CONSUMER_START_TIMESTAMP",
                shared.started_millis.to_string(),
            ),
            ("PROP_CONSUMEORDERLY", options.is_orderly.to_string()),
            ("PROP_CLIENT_VERSION", CLIENT_VERSION.into()),
            ("PROP_NAMESERVER_ADDR", name_servers),
            ("consumerGroup", options.group.clone()),
            ("messageModel", enum_name(options.message_model())),
            (
                "allocateMessageQueueStrategy",
                format!("{:?}", options.allocation),
            ),
            (
                "pullThresholdForQueue",
                options.max_unacked_messages.to_string(),
            ),
        ];
        RunningInfo {
            mq_table: shared.queue_states.lock().clone(),
            properties: properties.map(|(name, value)| (name.into(), value)).into(),
            subscription_set: shared.subscriptions(),
            ..RunningInfo::default()
        }
    }

    /// Hands the application one message outside any queue, and answers with its verdict.
    fn consume_directly(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        let message = self.read_message(ConsumeDirectly::decode(frame)?)?;
        self.forget_finished_direct_deliveries();
        if self.direct_deliveries.len() >= MAX_DIRECT_DELIVERIES {
            return Err(Refusal::system(
                "the consumer is busy with other such requests",
            ));
        }
        let delivery = DirectDelivery::start(self.shared.clone(), message);
        let broker = self.broker.clone();
        let reply_to = frame.reply_to();
        self.direct_deliveries.spawn(async move {
            let result = delivery.finish().await;
            broker.answer(reply_to, Ok(result));
        });
        Ok(())
    }

    fn read_message(&self, request: ConsumeDirectly) -> Result<Received, Refusal> {
        let broker_name = request.broker_name.unwrap_or_default();
        let mut messages =
            decode::all_intact(&self.shared.client.project, &broker_name, request.body)
                .map_err(Refusal::system)?;
        messages
            .pop()
            .ok_or_else(|| Refusal::system("there is no message"))
    }

    fn forget_finished_direct_deliveries(&mut self) {
        while self.direct_deliveries.try_join_next().is_some() {}
    }
}

/// A message that an operator has had delivered. No reader knows of it, so no offset changes.
struct DirectDelivery {
    shared: Arc<Shared>,
    outcome_sender: UnboundedSender<Outcome>,
    outcome_receiver: UnboundedReceiver<Outcome>,
    started: Instant,
}

impl DirectDelivery {
    fn start(shared: Arc<Shared>, message: Received) -> Self {
        let (outcome_sender, outcome_receiver) = mpsc::unbounded_channel();
        let started = Instant::now();
        shared
            .inbox
            .push_front(Delivery::new(message, &outcome_sender));
        Self {
            shared,
            outcome_sender,
            outcome_receiver,
            started,
        }
    }

    async fn finish(mut self) -> DirectResult {
        let outcome =
            tokio::time::timeout(DIRECT_DELIVERY_TIMEOUT, self.outcome_receiver.recv()).await;
        // After a timeout the message may still be in the inbox.
        self.shared.inbox.withdraw(&self.outcome_sender);
        let result = match outcome {
            Ok(Some(outcome)) if outcome.verdict == Verdict::Ack => "CR_SUCCESS",
            _ => "CR_LATER",
        };
        DirectResult {
            auto_commit: true,
            consume_result: result.into(),
            order: self.shared.options.is_orderly,
            remark: None,
            spent_time_mills: self.started.elapsed().as_millis() as i64,
        }
    }
}
