//! Keeping one pop under way at each broker of a topic, while the application waits for a message.

use std::collections::{HashSet, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_message::UnixMillis;
use retrorocket_remoting::requests::PopMessage;
use retrorocket_service::warn_throttled;
use tokio::task::JoinSet;

use super::popped::{Popped, to_wire_millis};
use crate::connections::Connections;
use crate::decode;
use crate::error::{Error, ErrorKind};
use crate::routes::IfUnknown;

const WAIT: Duration = Duration::from_secs(15);
const FAILURE_PAUSE: Duration = Duration::from_millis(500);
/// A new broker, or the topic itself, is looked for this often.
const ROUTE_INTERVAL: Duration = Duration::from_secs(1);

/// What the pops and the messages of one consumer share.
pub(super) struct Member {
    pub(super) connections: Connections,
    pub(super) request: PopMessage,
}

/// A member of a group that pops. When it is dropped, the messages that it holds come again once their
/// time is up.
pub struct PopConsumer {
    member: Arc<Member>,
    /// Each gives its broker's name.
    pops: JoinSet<(String, Vec<Popped>)>,
    /// The brokers that have a pop among those.
    asked: HashSet<String>,
    ready: VecDeque<Popped>,
}

impl PopConsumer {
    pub(super) async fn start(
        connections: Connections,
        request: PopMessage,
    ) -> Result<Self, Error> {
        let member = Arc::new(Member {
            connections,
            request,
        });
        let broker_names = match member.broker_names().await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => Vec::new(),
            names => names?,
        };
        let mut ready = VecDeque::new();
        for name in broker_names {
            match member.pop(&name, Duration::ZERO).await {
                Ok(messages) => ready.extend(messages),
                Err(error)
                    if matches!(error.kind(), ErrorKind::Connection | ErrorKind::NoMaster) => {}
                Err(error) if error.kind() == ErrorKind::Timeout => {
                    return Err(error.with_cause("a Java 3.x broker does not serve pops"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Self {
            member,
            pops: JoinSet::new(),
            asked: HashSet::new(),
            ready,
        })
    }

    /// The next message. Failures are logged, and tried again. To cancel this loses no message.
    pub async fn recv(&mut self) -> Popped {
        loop {
            while let Some(joined) = self.pops.try_join_next() {
                self.take(joined.expect("a pop does not panic"));
            }
            self.ready.retain(|message| !message.is_first_time_up());
            if let Some(message) = self.ready.pop_front() {
                return message;
            }
            self.ask_each_broker().await;
            tokio::select! {
                Some(joined) = self.pops.join_next() => self.take(joined.expect("a pop does not panic")),
                () = tokio::time::sleep(ROUTE_INTERVAL) => {}
            }
        }
    }

    fn take(&mut self, (broker_name, messages): (String, Vec<Popped>)) {
        self.asked.remove(&broker_name);
        self.ready.extend(messages);
    }

    async fn ask_each_broker(&mut self) {
        let names = self.member.broker_names().await.unwrap_or_else(|error| {
            warn_throttled!(topic = self.member.request.topic, %error, "cannot find the brokers to pop from");
            Vec::new()
        });
        for name in names {
            if self.asked.insert(name.clone()) {
                self.pops.spawn(self.member.clone().pop_or_pause(name));
            }
        }
    }
}

impl Member {
    async fn broker_names(&self) -> Result<Vec<String>, Error> {
        let route = self
            .connections
            .routes
            .get(&self.request.topic, IfUnknown::Fail)
            .await?;
        let first_queues = route.readable.iter().filter(|queue| queue.queue_id == 0);
        Ok(first_queues
            .map(|queue| queue.broker_name.clone())
            .collect())
    }

    async fn pop_or_pause(self: Arc<Self>, broker_name: String) -> (String, Vec<Popped>) {
        match self.pop(&broker_name, WAIT).await {
            Ok(messages) => (broker_name, messages),
            Err(error) => {
                warn_throttled!(topic = self.request.topic, %error, "cannot pop");
                tokio::time::sleep(FAILURE_PAUSE).await;
                // The master may have moved.
                _ = self.connections.routes.refresh(&self.request.topic).await;
                (broker_name, Vec::new())
            }
        }
    }

    async fn pop(
        self: &Arc<Self>,
        broker_name: &str,
        wait: Duration,
    ) -> Result<Vec<Popped>, Error> {
        let connections = &self.connections;
        let route = connections
            .routes
            .get(&self.request.topic, IfUnknown::Fail)
            .await?;
        let request = PopMessage {
            wait_millis: to_wire_millis(wait),
            born_time: UnixMillis::now().get(),
            ..self.request.clone()
        };
        let master = route.master(broker_name)?;
        let reply = connections
            .exchange(master, &request, wait + connections.timeout)
            .await?
            .reply;
        let mut messages = Vec::new();
        for decoded in decode::all(&connections.project, broker_name, reply.body)? {
            match decoded.corruption {
                // It comes again, and becomes a dead letter in the end.
                Some(error) => warn_throttled!(%error, "a message is not acknowledged"),
                None => messages.push(Popped::new(decoded.message, reply.pop_time, self.clone())),
            }
        }
        Ok(messages)
    }
}

impl fmt::Debug for PopConsumer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PopConsumer")
            .field("group", &self.member.request.group)
            .field("topic", &self.member.request.topic)
            .finish_non_exhaustive()
    }
}
