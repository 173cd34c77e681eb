//! The requests that read one queue and keep a group's place in it. Reads and offsets fail over to
//! a slave, whereas locks and send-backs need the master.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_remoting::bodies::{LockRequest, MASTER_ID, MessageQueue, SQL92};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{
    CommitOffset, GetConsumerOffset, GetMaxOffset, GetMinOffset, LockQueues, PullFlags,
    PullMessage, SearchOffset, SendBack, UnlockQueues,
};
use retrorocket_remoting::typed::Request;

use crate::connections::{Connections, Response};
use crate::decode::{self, Decoded};
use crate::error::{Error, ErrorKind, none_on_code};
use crate::position::Position;
use crate::received::Received;
use crate::routes::IfUnknown;
use crate::selection::{Selection, Selector};
use crate::time::to_unix_millis;

const MAX_MESSAGES_PER_PULL: i32 = 32;
/// A send-back with this delay level lets the broker choose the delay by the number of retries.
pub(crate) const BROKER_CHOOSES_DELAY: i32 = 0;
/// A send-back with this delay level makes the message a dead letter.
const DEAD_LETTER_DELAY: i32 = -1;

/// One queue as one consumer group reads it. The group and the topic are qualified names.
pub(crate) struct RemoteQueue {
    pub(crate) connections: Arc<Connections>,
    pub(crate) group: Arc<str>,
    pub(crate) queue: MessageQueue,
}

/// The result of a pull.
pub(crate) struct Batch {
    pub(crate) messages: Vec<Decoded>,
    pub(crate) next_offset: u64,
    /// The pull's offset is outside the queue, and `next_offset` is where the broker says to go on.
    pub(crate) is_out_of_range: bool,
    /// The server that the next pull should go to.
    pub(crate) suggested_broker_id: i64,
}

/// Where the broker puts a message that is sent back to it.
#[derive(Clone, Copy)]
pub(crate) enum SendBackTo {
    RetryTopic { delay_level: i32 },
    DeadLetterTopic,
}

/// The broker's answer to a request for a queue's lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LockAnswer {
    Granted,
    Denied,
}

impl RemoteQueue {
    /// The offsets of the messages that the queue holds.
    pub(crate) async fn range(&self) -> Result<Range<u64>, Error> {
        let start = self.locate(Position::First).await?;
        let end = self.locate(Position::Last).await?;
        Ok(start..end)
    }

    /// The offset that a position stands for.
    pub(crate) async fn locate(&self, position: Position) -> Result<u64, Error> {
        let topic = self.queue.topic.clone();
        let queue_id = self.queue.queue_id;
        let found = match position {
            // Offsets are signed on the wire.
            Position::Offset(offset) => return Ok(offset.min(i64::MAX as u64)),
            Position::First => self.call(&GetMinOffset { topic, queue_id }).await?,
            Position::Last => self.call(&GetMaxOffset { topic, queue_id }).await?,
            Position::Time(time) => {
                let request = SearchOffset {
                    topic,
                    queue_id,
                    time: to_unix_millis(time),
                    boundary: Some("lower".into()),
                };
                self.call(&request).await?
            }
        };
        Ok(found.offset.max(0) as u64)
    }

    /// The group's offset. Only the answer "not found" means that it has none, since taking any
    /// other error for that would skip a backlog.
    pub(crate) async fn committed_offset(&self) -> Result<Option<u64>, Error> {
        let request = GetConsumerOffset {
            group: self.group.to_string(),
            topic: self.queue.topic.clone(),
            queue_id: self.queue.queue_id,
            zero_if_absent: Some(false),
        };
        let found = none_on_code(self.call(&request).await, code::QUERY_NOT_FOUND)?;
        Ok(found.map(|found| found.offset.max(0) as u64))
    }

    pub(crate) async fn commit(&self, offset: u64) -> Result<(), Error> {
        let request = CommitOffset {
            group: self.group.to_string(),
            topic: self.queue.topic.clone(),
            queue_id: self.queue.queue_id,
            offset: offset as i64,
            is_operators: None,
        };
        self.call(&request).await
    }

    /// Pulls from `offset`. If there is nothing yet, the broker may keep the request for `hold`.
    pub(crate) async fn pull(
        &self,
        preferred_broker_id: i64,
        offset: u64,
        selector: &Selector,
        hold: Duration,
    ) -> Result<Batch, Error> {
        let request = self.pull_request(offset, &selector.selection, hold);
        let Response { code, reply } = self
            .exchange(preferred_broker_id, Some(selector), &request, hold)
            .await?;
        let mut messages = decode::all(
            &self.connections.project,
            &self.queue.broker_name,
            reply.body,
        )?;
        remove_unwanted(&mut messages, &selector.selection, reply.next_offset as u64);

        let is_out_of_range = code == code::PULL_OFFSET_MOVED;
        let mut next_offset = reply.next_offset.max(0) as u64;
        if !is_out_of_range {
            // A Java slave that lags names its own end of the queue, which has been read already.
            next_offset = next_offset.max(offset);
        }
        Ok(Batch {
            messages,
            next_offset,
            is_out_of_range,
            suggested_broker_id: reply.suggested_broker_id,
        })
    }

    fn pull_request<'a>(
        &'a self,
        offset: u64,
        selection: &'a Selection,
        hold: Duration,
    ) -> PullMessage<'a> {
        // The expression goes with every pull, so that a broker that has just restarted needs no
        // heartbeat first.
        let (mut sys_flag, expression) = match selection {
            Selection::Tags(text) | Selection::Sql(text) => (PullFlags::HAS_SUBSCRIPTION, text),
            Selection::Class { name, .. } => (PullFlags::CLASS_FILTER, name),
        };
        if !hold.is_zero() {
            sys_flag |= PullFlags::MAY_HOLD;
        }
        PullMessage {
            group: (&*self.group).into(),
            topic: (&self.queue.topic).into(),
            queue_id: self.queue.queue_id,
            queue_offset: offset as i64,
            max_messages: MAX_MESSAGES_PER_PULL,
            sys_flag: sys_flag.bits(),
            hold_millis: (hold.as_millis() as i64).into(),
            // Apache's brokers need these two even where they do not use them.
            commit_offset: 0.into(),
            subscription_version: 0.into(),
            expression: Some(expression.into()),
            expression_type: matches!(selection, Selection::Sql(_)).then_some(SQL92.into()),
            ..PullMessage::default()
        }
    }

    pub(crate) async fn send_back(
        &self,
        message: &Received,
        destination: SendBackTo,
    ) -> Result<(), Error> {
        let delay_level = match destination {
            SendBackTo::RetryTopic { delay_level } => delay_level,
            SendBackTo::DeadLetterTopic => DEAD_LETTER_DELAY,
        };
        let request = SendBack {
            group: self.group.to_string(),
            log_offset: message.record().log_offset().to_wire(),
            delay_level,
            origin_topic: Some(message.topic().into()),
            unit_mode: Some(false),
            max_reconsume_times: None,
            has_no_other_broker: Some(true),
        };
        self.call_master(&request).await
    }

    /// Takes or renews the lock that keeps the group's other members out of the queue.
    pub(crate) async fn lock(&self) -> Result<LockAnswer, Error> {
        let request = LockQueues {
            body: self.lock_request(),
        };
        let locked = self.call_master(&request).await?;
        if locked.queues.contains(&self.queue) {
            Ok(LockAnswer::Granted)
        } else {
            Ok(LockAnswer::Denied)
        }
    }

    pub(crate) async fn unlock(&self) -> Result<(), Error> {
        let request = UnlockQueues {
            body: self.lock_request(),
        };
        self.call_master(&request).await
    }

    fn lock_request(&self) -> LockRequest {
        LockRequest {
            client_id: self.connections.client_id.clone(),
            consumer_group: self.group.to_string(),
            mq_set: [self.queue.clone()].into(),
        }
    }

    /// Calls the master, or else a slave.
    async fn call<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        let response = self
            .exchange(MASTER_ID, None, request, Duration::ZERO)
            .await?;
        Ok(response.reply)
    }

    /// Tries the preferred server and then the others. Those that have failed lately come last.
    async fn exchange<R: Request>(
        &self,
        preferred_broker_id: i64,
        selector: Option<&Selector>,
        request: &R,
        hold: Duration,
    ) -> Result<Response<R::Reply>, Error> {
        let connections = &self.connections;
        let broker_name = &self.queue.broker_name;
        let route = connections
            .routes
            .get(&self.queue.topic, IfUnknown::Fail)
            .await?;
        let mut servers: Vec<_> = route.broker(broker_name)?.broker_addrs.iter().collect();
        servers.sort_by_key(|(id, address)| {
            (connections.is_avoided(address), **id != preferred_broker_id)
        });

        let mut last_error = None;
        for (_, address) in servers {
            let exchange = async {
                let server = match selector {
                    Some(selector) => selector.server_for(connections, &route, address).await?,
                    None => address,
                };
                connections
                    .exchange(server, request, connections.timeout + hold)
                    .await
            };
            match exchange.await {
                Err(error) if is_server_down(&error) => last_error = Some(error),
                result => return result,
            }
        }
        self.refresh_route().await;
        Err(last_error.unwrap_or_else(|| {
            Error::new(ErrorKind::NoMaster, format!("{broker_name} has no server"))
        }))
    }

    async fn call_master<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        let queue = &self.queue;
        self.connections
            .call_master(&queue.topic, &queue.broker_name, request)
            .await
    }

    /// A failed call may mean that the broker has moved, so the next call gets a new route.
    async fn refresh_route(&self) {
        _ = self.connections.routes.refresh(&self.queue.topic).await;
    }
}

/// A broker that is stopping answers with a system error. One without a filter server is of no use either.
fn is_server_down(error: &Error) -> bool {
    error.is_transport()
        || error.kind() == ErrorKind::NoMaster
        || error.code() == Some(code::SYSTEM_ERROR)
}

/// Removes two kinds of message that a broker sends in error:
///
/// - One whose tag only has the hash of a wanted one.
/// - A queue entry that stands in for a lost message points at the next message. That one then
///   comes twice: within this batch, or here and again at `next_offset` or later.
fn remove_unwanted(messages: &mut Vec<Decoded>, selection: &Selection, next_offset: u64) {
    messages.retain(|decoded| {
        let message = &decoded.message;
        selection.has_tag_of(message) && message.offset() < next_offset
    });
    messages.dedup_by(|later, earlier| later.message.offset() == earlier.message.offset());
}
