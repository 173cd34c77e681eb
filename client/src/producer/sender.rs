//! Getting a message to a broker: the cap on sends in flight, the choice of a queue, and retries.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_remoting::bodies::{Heartbeat, MessageQueue, ProducerData};
use retrorocket_remoting::code;
use retrorocket_remoting::net::{CallError, Peer};
use retrorocket_remoting::requests::{GetMaxOffset, Sent};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::outgoing::{MessageKind, Outgoing};
use super::pending::Completion;
use super::receipt::{Durability, Receipt};
use crate::connections::Connections;
use crate::error::{Error, ErrorKind};
use crate::heartbeats::Heartbeats;
use crate::message::{Message, Placement};
use crate::routes::IfUnknown;
use crate::topic_route::TopicRoute;

const MAX_ATTEMPTS: u32 = 3;
/// A retry that has no other broker to go to waits this long for each attempt that has failed.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// A retry waits no longer for a new route, since the old one may work while no name server does.
const ROUTE_REFRESH_TIMEOUT: Duration = Duration::from_secs(1);
/// A send takes one permit, and one more for each this many bytes of its body.
const BYTES_PER_PERMIT: usize = 32 << 10;
/// Producers begin at a random queue below this, so that short-lived ones do not all use the first.
const FIRST_TURNS: usize = 1 << 16;

/// What the clones of a producer share.
pub(super) struct Sender {
    pub(super) connections: Connections,
    /// This is the group's qualified name.
    pub(super) group: String,
    /// Counts the sends that may go to any queue, in order to take the queues in turn.
    next_turn: AtomicUsize,
    in_flight: Arc<Semaphore>,
    max_in_flight: u32,
    /// The addresses of the masters that get heartbeats: those sent to, and those announced to.
    masters: Mutex<BTreeSet<String>>,
    heartbeats: Heartbeats,
    /// A retry is spawned from a callback, which may run outside the runtime.
    runtime: Handle,
}

/// A message that is ready to send, with its share of the cap on sends in flight.
pub(super) struct Admitted {
    pub(super) outgoing: Outgoing,
    pub(super) permit: OwnedSemaphorePermit,
}

/// Where one attempt goes.
struct Target {
    peer: Peer,
    address: String,
    broker_name: String,
    queue_id: i32,
}

impl Sender {
    pub(super) fn new(connections: Connections, group: String, max_in_flight: u32) -> Self {
        let heartbeats = Heartbeats::new(Heartbeat {
            client_id: connections.client_id.clone(),
            producer_data_set: vec![ProducerData {
                group_name: group.clone(),
            }],
            ..Heartbeat::default()
        });
        Self {
            heartbeats,
            connections,
            group,
            next_turn: AtomicUsize::new(fastrand::usize(..FIRST_TURNS)),
            in_flight: Arc::new(Semaphore::new(max_in_flight as usize)),
            max_in_flight,
            masters: Mutex::default(),
            runtime: Handle::current(),
        }
    }

    /// Checks and encodes a message, and waits until the cap on sends in flight allows it.
    pub(super) async fn admit(
        &self,
        message: &Message,
        kind: MessageKind,
    ) -> Result<Admitted, Error> {
        let outgoing = Outgoing::encode(message, kind, &self.connections.project, &self.group)?;
        let wanted = 1 + (outgoing.body.len() / BYTES_PER_PERMIT) as u32;
        // A message that is larger than the whole cap goes alone.
        let permits = wanted.min(self.max_in_flight);
        let permit = self.in_flight.clone().acquire_many_owned(permits).await;
        Ok(Admitted {
            outgoing,
            permit: permit.expect("the semaphore is never closed"),
        })
    }

    pub(super) async fn send(
        &self,
        message: &Message,
        kind: MessageKind,
    ) -> Result<Receipt, Error> {
        let admitted = self.admit(message, kind).await?;
        match self.attempt(&admitted.outgoing).await {
            Ok(receipt) => Ok(receipt),
            // The retry is boxed, so that the future of every send does not carry its size.
            Err(error) => Box::pin(self.retry(&admitted.outgoing, error)).await,
        }
    }

    /// Queues the first attempt on its connection, and returns without waiting for the answer. The
    /// answer is handled in a callback, so a send needs a task of its own only if it is retried.
    pub(super) async fn start_send(self: &Arc<Self>, outgoing: Outgoing, completion: Completion) {
        let sender = self.clone();
        let outgoing = Arc::new(outgoing);
        let target = match self.choose_target(&outgoing).await {
            Ok(target) => target,
            Err(error) => return sender.spawn_retry(outgoing, error, completion),
        };
        let peer = target.peer.clone();
        let request = outgoing.request(&self.group, target.queue_id);
        let outgoing = outgoing.clone();
        peer.call_then(&request, move |answer| {
            match sender.read_answer(&outgoing, target, answer) {
                Ok(receipt) => completion.complete(Ok(receipt)),
                Err(error) => sender.spawn_retry(outgoing, error, completion),
            }
        });
    }

    pub(super) async fn send_one_way(&self, message: &Message) -> Result<(), Error> {
        let admitted = self.admit(message, MessageKind::Ordinary).await?;
        let target = self.choose_target(&admitted.outgoing).await?;
        let request = admitted.outgoing.request(&self.group, target.queue_id);
        target
            .peer
            .notify(&request)
            .map_err(|error| Error::from_call(&target.address, error))
    }

    pub(super) async fn flush(&self) {
        // All permits are free only when no send is in flight.
        drop(self.in_flight.acquire_many(self.max_in_flight).await);
        let masters = self.masters.lock().clone();
        for address in masters {
            // Any answer, even a refusal, shows that earlier frames on the connection have arrived.
            _ = self
                .connections
                .call(&address, &GetMaxOffset::default())
                .await;
        }
    }

    /// Has a topic's masters get heartbeats before anything is sent to them.
    pub(super) fn add_masters_of(&self, route: &TopicRoute) {
        self.masters
            .lock()
            .extend(route.masters().map(String::from));
    }

    /// Sends a heartbeat to each master where one is due.
    pub(super) async fn send_heartbeats(&self) {
        let masters = self.healthy_masters();
        self.heartbeats
            .send_where_due(&self.connections, masters)
            .await;
    }

    /// The masters that get heartbeats, without those that have failed lately.
    fn healthy_masters(&self) -> BTreeSet<String> {
        self.masters
            .lock()
            .iter()
            .filter(|address| !self.connections.is_avoided(address))
            .cloned()
            .collect()
    }

    async fn attempt(&self, outgoing: &Outgoing) -> Result<Receipt, Error> {
        let target = self.choose_target(outgoing).await?;
        let exchange = target.peer.exchange(
            &outgoing.request(&self.group, target.queue_id),
            self.connections.timeout,
        );
        let answer = exchange.finish().await;
        self.read_answer(outgoing, target, answer)
    }

    fn read_answer(
        &self,
        outgoing: &Outgoing,
        target: Target,
        answer: Result<(i32, Sent), CallError>,
    ) -> Result<Receipt, Error> {
        let (code, sent) = match answer {
            Ok(stored) => stored,
            Err(error) => {
                let error = Error::from_call(&target.address, error);
                // An illegal message says nothing about the health of the broker.
                if error.code() != Some(code::MESSAGE_ILLEGAL) {
                    self.connections.avoid(&target.address);
                }
                return Err(error);
            }
        };
        let topic = self.connections.project.unqualify(&outgoing.topic);
        Ok(Receipt {
            id: sent.message_id,
            queue: MessageQueue::new(topic, target.broker_name, sent.queue_id),
            offset: sent.queue_offset as u64,
            durability: Durability::from_response_code(code),
            recall_handle: sent.recall_handle,
            address: target.address,
            transaction_id: sent.transaction_id,
        })
    }

    fn spawn_retry(self: Arc<Self>, outgoing: Arc<Outgoing>, error: Error, completion: Completion) {
        let runtime = self.runtime.clone();
        runtime.spawn(async move {
            let result = self.retry(&outgoing, error).await;
            completion.complete(result);
        });
    }

    /// Makes the remaining attempts after the first has failed with `first_error`.
    async fn retry(&self, outgoing: &Outgoing, first_error: Error) -> Result<Receipt, Error> {
        let mut last_error = first_error;
        for failed_attempts in 1..MAX_ATTEMPTS {
            if !is_retriable(&last_error) {
                break;
            }
            if !self.has_other_master(outgoing) {
                tokio::time::sleep(RETRY_PAUSE * failed_attempts).await;
            }
            let routes = &self.connections.routes;
            let refresh = routes.fetch(&outgoing.topic, IfUnknown::UseTemplate);
            _ = tokio::time::timeout(ROUTE_REFRESH_TIMEOUT, refresh).await;
            match self.attempt(outgoing).await {
                Ok(receipt) => return Ok(receipt),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }

    /// True if the message may go to a master that has not failed lately.
    fn has_other_master(&self, outgoing: &Outgoing) -> bool {
        if outgoing.placement != Placement::Any {
            return false;
        }
        let Some(route) = self.connections.routes.cached(&outgoing.topic) else {
            return false;
        };
        route
            .masters()
            .any(|address| !self.connections.is_avoided(address))
    }

    async fn choose_target(&self, outgoing: &Outgoing) -> Result<Target, Error> {
        let routes = &self.connections.routes;
        let route = routes.get(&outgoing.topic, IfUnknown::UseTemplate).await?;
        let (broker_name, queue_id) = self.choose_queue(&route, outgoing)?;
        let address = route.master(broker_name)?;
        let peer = self.connections.peer(address).await?;
        self.add_master(address);
        Ok(Target {
            peer,
            address: address.into(),
            broker_name: broker_name.into(),
            queue_id,
        })
    }

    fn add_master(&self, address: &str) {
        let mut masters = self.masters.lock();
        // Looking first saves an allocation on every send but the first.
        if !masters.contains(address) {
            masters.insert(address.into());
        }
    }

    /// The broker name and the id of the queue that an attempt goes to.
    fn choose_queue<'a>(
        &self,
        route: &'a TopicRoute,
        outgoing: &'a Outgoing,
    ) -> Result<(&'a str, i32), Error> {
        let queues = &route.writable;
        let queue = match &outgoing.placement {
            Placement::Queue {
                broker_name,
                queue_id,
            } => return Ok((broker_name, *queue_id)),
            _ if queues.is_empty() => {
                return Err(Error::new(
                    ErrorKind::NoMaster,
                    format!("{} has no writable queue on a live master", outgoing.topic),
                ));
            }
            Placement::Key(hash) => &queues[hash.unsigned_abs() as usize % queues.len()],
            Placement::Any => self.next_queue_in_turn(route),
        };
        Ok((&queue.broker_name, queue.queue_id))
    }

    /// Passes over the queues of masters that have failed lately, unless there are no others. The
    /// route must have a writable queue.
    fn next_queue_in_turn<'a>(&self, route: &'a TopicRoute) -> &'a MessageQueue {
        let is_healthy = |queue: &MessageQueue| {
            let master = route.master(&queue.broker_name);
            master.is_ok_and(|address| !self.connections.is_avoided(address))
        };
        let turn = self.next_turn.fetch_add(1, Relaxed);
        let in_turn = &route.writable[turn % route.writable.len()];
        if is_healthy(in_turn) {
            return in_turn;
        }
        let healthy: Vec<_> = route
            .writable
            .iter()
            .filter(|queue| is_healthy(queue))
            .collect();
        if healthy.is_empty() {
            return in_turn;
        }
        healthy[turn % healthy.len()]
    }
}

/// True if another broker, or the same one a little later, might take the message.
fn is_retriable(error: &Error) -> bool {
    match error.code() {
        Some(code) => matches!(
            code,
            code::SYSTEM_ERROR
                | code::SYSTEM_BUSY
                | code::SERVICE_NOT_AVAILABLE
                | code::NO_PERMISSION
                | code::TOPIC_NOT_EXIST
        ),
        None => error.kind() != ErrorKind::NameServerUnreachable,
    }
}
