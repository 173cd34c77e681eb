//! A popped message in the application's hands.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_remoting::requests::{AckMessage, ChangeHiddenTime};
use retrorocket_remoting::typed::Request;

use super::consumer::Member;
use crate::error::Error;
use crate::received::Received;

pub(super) fn to_wire_millis(time: Duration) -> i64 {
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

/// A [`Received`] message that its broker hides from the rest of the group. Unless it is acknowledged,
/// it comes again when its time is up, until the group's retry limit makes it a dead letter.
#[must_use = "a message that is not acknowledged comes again"]
pub struct Popped {
    message: Received,
    pop_time: i64,
    arrived: Instant,
    member: Arc<Member>,
}

impl Popped {
    pub(super) fn new(message: Received, pop_time: i64, member: Arc<Member>) -> Self {
        Self {
            message,
            pop_time,
            arrived: Instant::now(),
            member,
        }
    }

    /// Another member may have been given it by now, and later messages of its queue too.
    pub(super) fn is_first_time_up(&self) -> bool {
        to_wire_millis(self.arrived.elapsed()) >= self.member.request.hidden_millis
    }

    /// The message is handled. This is refused with code 208 if it has been handed out again, and may be
    /// repeated after any other failure.
    pub async fn ack(&self) -> Result<(), Error> {
        let request = AckMessage {
            group: self.member.request.group.clone(),
            topic: self.member.request.topic.clone(),
            queue_id: self.queue().queue_id,
            offset: self.offset() as i64,
            handle: self.handle(),
        };
        self.call(&request).await
    }

    /// Hides the message for this long from now: to go on working at it, or to choose when it is tried
    /// again.
    pub async fn hide_for(&self, time: Duration) -> Result<(), Error> {
        let request = ChangeHiddenTime {
            group: self.member.request.group.clone(),
            topic: self.member.request.topic.clone(),
            queue_id: self.queue().queue_id,
            offset: self.offset() as i64,
            handle: self.handle(),
            hidden_millis: to_wire_millis(time),
        };
        self.call(&request).await?;
        Ok(())
    }

    /// Our brokers read only the pop's time, which is the second value.
    fn handle(&self) -> String {
        format!("{} {}", self.offset(), self.pop_time)
    }

    async fn call<R: Request>(&self, request: &R) -> Result<R::Reply, Error> {
        let Member {
            connections,
            request: pop,
        } = &*self.member;
        connections
            .call_master(&pop.topic, &self.queue().broker_name, request)
            .await
    }
}

impl Deref for Popped {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl fmt::Debug for Popped {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Popped").field(&self.message).finish()
    }
}
