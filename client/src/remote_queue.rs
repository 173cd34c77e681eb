//! The requests that read one queue and keep a group's place in it, with failover to a slave.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use retrorocket_message::tags;
use retrorocket_remoting::bodies::{LockRequest, MASTER_ID};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::Request;

use crate::connections::Links;
use crate::error::unless_code;
use crate::received::{Decoded, millis};
use crate::{Error, ErrorKind, MessageQueue, Received};

const PULL_MESSAGES: i32 = 32;

/// A place in a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// The oldest message that is still stored.
    First,
    /// After the newest message.
    Last,
    /// The first message stored at or after this time. A Java 3.2.6 broker takes the nearest, which may be earlier.
    Time(SystemTime),
    /// The message with this offset.
    Offset(u64),
}

pub(crate) struct Pull {
    pub(crate) messages: Vec<Decoded>,
    pub(crate) next: u64,
    /// The offset asked for is outside the queue, and `next` is where the broker says to go on.
    pub(crate) has_moved: bool,
    pub(crate) suggested_broker_id: i64,
}

/// Names are as servers know them.
#[derive(Clone)]
pub(crate) struct QueueCalls {
    pub(crate) links: Arc<Links>,
    pub(crate) group: Arc<str>,
    pub(crate) queue: MessageQueue,
}

impl QueueCalls {
    /// Tries the preferred server and then the others, those that failed lately last.
    async fn call_any<R: Request>(
        &self,
        preferred_id: i64,
        request: &R,
        hold: Duration,
    ) -> Result<(i32, R::Reply), Error> {
        let routes = &self.links.client.routes;
        let route = routes.get(&self.queue.topic, false).await?;
        let mut servers: Vec<_> = route
            .broker(&self.queue.broker_name)?
            .broker_addrs
            .iter()
            .collect();
        servers.sort_by_key(|(id, address)| (self.links.is_avoided(address), **id != preferred_id));
        let mut result = Err(Error::new(
            ErrorKind::NoMaster,
            format!("{} has no server", self.queue.broker_name),
        ));
        for (_, address) in servers {
            result = self
                .links
                .exchange(address, request, self.links.timeout() + hold)
                .await;
            // A broker that is stopping answers with a system error.
            if !result.as_ref().is_err_and(|error| {
                error.is_transport() || error.code() == Some(code::SYSTEM_ERROR)
            }) {
                return result;
            }
        }
        _ = routes.refresh(&self.queue.topic).await;
        result
    }

    async fn call<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        self.call_any(MASTER_ID, request, Duration::ZERO)
            .await
            .map(|(_, reply)| reply)
    }

    async fn call_master<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        let routes = &self.links.client.routes;
        let call = async {
            self.links
                .call(
                    routes
                        .get(&self.queue.topic, false)
                        .await?
                        .master(&self.queue.broker_name)?,
                    request,
                )
                .await
        };
        let result = call.await;
        if result.is_err() {
            _ = routes.refresh(&self.queue.topic).await;
        }
        result
    }

    pub(crate) async fn range(&self) -> Result<Range<u64>, Error> {
        Ok(self.locate(Position::First).await?..self.locate(Position::Last).await?)
    }

    pub(crate) async fn locate(&self, position: Position) -> Result<u64, Error> {
        let (topic, queue_id) = (self.queue.topic.clone(), self.queue.queue_id);
        let found = match position {
            Position::Offset(offset) => return Ok(offset.min(i64::MAX as u64)),
            Position::First => self.call(&GetMinOffset { topic, queue_id }).await,
            Position::Last => self.call(&GetMaxOffset { topic, queue_id }).await,
            Position::Time(time) => {
                self.call(&SearchOffset {
                    topic,
                    queue_id,
                    time: millis(time),
                    boundary: Some("lower".into()),
                })
                .await
            }
        };
        Ok(found?.offset.max(0) as u64)
    }

    /// Only "not found" means that there is none; taking any error for that would skip a backlog.
    pub(crate) async fn committed(&self) -> Result<Option<u64>, Error> {
        let (group, topic, queue_id) = (
            self.group.to_string(),
            self.queue.topic.clone(),
            self.queue.queue_id,
        );
        let answer = self
            .call(&GetConsumerOffset {
                group,
                topic,
                queue_id,
                zero_if_absent: Some(false),
            })
            .await;
        Ok(unless_code(answer, code::QUERY_NOT_FOUND)?.map(|found| found.offset.max(0) as u64))
    }

    pub(crate) async fn commit(&self, offset: u64) -> Result<(), Error> {
        let (group, topic, queue_id) = (
            self.group.to_string(),
            self.queue.topic.clone(),
            self.queue.queue_id,
        );
        self.call(&CommitOffset {
            group,
            topic,
            queue_id,
            offset: offset as i64,
        })
        .await
    }

    /// The expression goes with every pull, so a broker that has just restarted needs no heartbeat first.
    pub(crate) async fn pull(
        &self,
        preferred_id: i64,
        offset: u64,
        expression: &str,
        hold: Duration,
    ) -> Result<Pull, Error> {
        let request = PullMessage {
            group: (&*self.group).into(),
            topic: (&self.queue.topic).into(),
            queue_id: self.queue.queue_id,
            queue_offset: offset as i64,
            max_messages: PULL_MESSAGES,
            sys_flag: pull_flag::HAS_SUBSCRIPTION
                | if hold.is_zero() {
                    0
                } else {
                    pull_flag::MAY_HOLD
                },
            hold_millis: hold.as_millis() as i64,
            expression: Some(expression.into()),
            ..PullMessage::default()
        };
        let (code, reply) = self.call_any(preferred_id, &request, hold).await?;
        let mut messages =
            Received::decode_all(&self.links.client, &self.queue.broker_name, reply.body)?;
        // The broker compares only hashes. And an entry that stands in for a lost message repeats the next one.
        let mut last = None;
        messages.retain(|decoded| {
            let (Ok(message) | Err((message, _))) = decoded;
            let is_wanted = tags::split(expression)
                .is_none_or(|mut tags| tags.any(|tag| message.tag() == Some(tag)));
            is_wanted
                && message.offset() < reply.next_offset as u64
                && last.replace(message.offset()) != Some(message.offset())
        });
        let has_moved = code == code::PULL_OFFSET_MOVED;
        // A Java slave that lags would send us back.
        let next = (reply.next_offset.max(0) as u64).max(if has_moved { 0 } else { offset });
        Ok(Pull {
            messages,
            next,
            has_moved,
            suggested_broker_id: reply.suggested_broker_id,
        })
    }

    /// Level 0 lets the broker choose the delay, and -1 makes it a dead letter.
    pub(crate) async fn send_back(
        &self,
        message: &Received,
        delay_level: i32,
    ) -> Result<(), Error> {
        let (group, log_offset) = (self.group.to_string(), message.record().log_offset() as i64);
        self.call_master(&SendBack {
            group,
            log_offset,
            delay_level,
            unit_mode: Some(false),
            max_reconsume_times: None,
        })
        .await
    }

    fn lock_request(&self) -> LockRequest {
        LockRequest {
            client_id: self.links.client_id.clone(),
            consumer_group: self.group.to_string(),
            mq_set: [self.queue.clone()].into(),
        }
    }

    /// True if the queue is ours.
    pub(crate) async fn lock(&self) -> Result<bool, Error> {
        Ok(self
            .call_master(&LockQueues {
                body: self.lock_request(),
            })
            .await?
            .queues
            .contains(&self.queue))
    }

    pub(crate) async fn unlock(&self) -> Result<(), Error> {
        self.call_master(&UnlockQueues {
            body: self.lock_request(),
        })
        .await
    }
}

pub(crate) fn checked_expression(expression: &str) -> Result<String, Error> {
    let expression = Some(expression.trim())
        .filter(|text| !text.is_empty())
        .unwrap_or("*");
    match tags::split(expression).map(Vec::from_iter) {
        Some(tags) if tags.is_empty() || tags.contains(&"*") => Err(Error::invalid(format!(
            "{expression:?} is neither * nor tags joined by ||"
        ))),
        _ => Ok(expression.into()),
    }
}
