//! Answering a broker's calls, which is how `mqadmin` inspects and resets a consumer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_fastjson as json;
use retrorocket_remoting::bodies::{
    ConsumeType, ConsumerStatus, DirectResult, RunningInfo, enum_name,
};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Handler, Peer, Replies};
use retrorocket_remoting::requests::{
    ApplyOffsets, ConsumeDirectly, GetRunningInfo, MembersChanged, ReportOffsets,
};
use retrorocket_remoting::serve;
use retrorocket_remoting::typed::{Decode, Request};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::delivery::Verdict;
use super::{Delivery, Shared};
use crate::Received;

const MAX_DIRECT: usize = 16;
/// The broker gives up after this long.
const DIRECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Inbound {
    shared: Arc<Shared>,
    broker: Peer,
    direct: JoinSet<()>,
}

impl Inbound {
    pub(super) fn new(shared: Arc<Shared>, broker: Peer) -> Self {
        Self {
            shared,
            broker,
            direct: JoinSet::new(),
        }
    }

    fn running_info(&self) -> RunningInfo {
        let (shared, options) = (&self.shared, &self.shared.options);
        let properties = [
            ("PROP_CONSUME_TYPE", enum_name(ConsumeType::Push)),
            (
                "PROP_CONSUMER_START_TIMESTAMP",
                shared.started_millis.to_string(),
            ),
            ("PROP_CONSUMEORDERLY", options.is_orderly.to_string()),
            (
                "PROP_CLIENT_VERSION",
                concat!("retrorocket-client ", env!("CARGO_PKG_VERSION")).into(),
            ),
            (
                "PROP_NAMESERVER_ADDR",
                options.client.routes.name_servers.join(";") + ";",
            ),
            ("consumerGroup", options.group.clone()),
            ("messageModel", enum_name(shared.model())),
            (
                "allocateMessageQueueStrategy",
                format!("{:?}", options.allocation),
            ),
            ("pullThresholdForQueue", options.max_messages.to_string()),
        ];
        let properties = properties
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect();
        RunningInfo {
            mq_table: shared.states.lock().clone(),
            properties,
            subscription_set: shared.subscriptions(),
            ..RunningInfo::default()
        }
    }

    /// Hands the application one message outside any queue, and reports its verdict. Offsets are untouched.
    fn consume_directly(&mut self, frame: &Frame<'_>) -> Result<(), Refusal> {
        let request = ConsumeDirectly::decode(frame)?;
        let messages = Received::decode_strictly(
            &self.shared.options.client,
            &request.broker_name.unwrap_or_default(),
            request.body,
        );
        let message = messages
            .map_err(Refusal::system)?
            .pop()
            .ok_or_else(|| Refusal::system("there is no message"))?;
        while self.direct.try_join_next().is_some() {}
        if self.direct.len() >= MAX_DIRECT {
            return Err(Refusal::system(
                "the consumer is busy with other such requests",
            ));
        }
        let ((settlements, mut verdicts), started) = (mpsc::unbounded_channel(), Instant::now());
        self.shared
            .inbox
            .lock()
            .push_front(Delivery::new(message, &settlements));
        self.shared.reader.wake();
        let (broker, reply_to, shared) =
            (self.broker.clone(), frame.reply_to(), self.shared.clone());
        self.direct.spawn(async move {
            let verdict = tokio::time::timeout(DIRECT_TIMEOUT, verdicts.recv())
                .await
                .ok()
                .flatten();
            shared
                .inbox
                .lock()
                .retain(|delivery| !delivery.is_from(&settlements));
            let result = DirectResult {
                auto_commit: true,
                consume_result: if verdict.is_some_and(|(_, it)| it == Verdict::Done) {
                    "CR_SUCCESS"
                } else {
                    "CR_LATER"
                }
                .into(),
                order: shared.options.is_orderly,
                remark: None,
                spent_time_mills: started.elapsed().as_millis() as i64,
            };
            broker.answer(reply_to, Ok(result));
        });
        Ok(())
    }
}

impl Handler for Inbound {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if frame.code == ConsumeDirectly::CODE {
            return self
                .consume_directly(frame)
                .unwrap_or_else(|refusal| frame.reply_to().refuse(out, &refusal));
        }
        let shared = &self.shared;
        serve!(frame, out, |request| {
            MembersChanged => {
                shared.rebalance.notify_one();
                Ok(())
            },
            ApplyOffsets => {
                let offsets = request.body.offset_table.into_iter().filter(|(queue, _)| shared.options.subscriptions.contains_key(&queue.topic));
                shared.resets.lock().extend(offsets.map(|(queue, offset)| (queue, offset.max(0) as u64)));
                shared.rebalance.notify_one();
                Ok(())
            },
            ReportOffsets => {
                let states = shared.states.lock();
                let own = states.iter().filter(|(queue, _)| queue.topic == request.topic);
                let message_queue_table = own.map(|(queue, state)| (queue.clone(), state.commit_offset)).collect();
                Ok(ConsumerStatus { message_queue_table, ..ConsumerStatus::default() })
            },
            GetRunningInfo => Ok(json::to_vec(&self.running_info())),
            _ => frame.reply_to().refuse(out, &Refusal::unsupported(frame.code)),
        });
    }
}
