//! Sending.

use std::collections::BTreeSet;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use retrorocket_fastjson::Text;
use retrorocket_message::compression;
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_message::now_millis;
use retrorocket_message::properties;
use retrorocket_message::record::sys_flag;
use retrorocket_remoting::bodies::{Heartbeat, ProducerData};
use retrorocket_remoting::code;
use retrorocket_remoting::frame;
use retrorocket_remoting::net::{CallError, Exchange, Peer, Pool};
use retrorocket_remoting::requests::{SendMessage, Sent};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::connections::Links;
use crate::message::Placement;
use crate::routes::{TEMPLATE_QUEUES, TopicRoute};
use crate::{Client, Error, ErrorKind, Message, MessageQueue, SendError};

const ATTEMPTS: u32 = 3;
/// Before another attempt at the broker that has just failed.
const RETRY_PAUSE: Duration = Duration::from_millis(200);
const COMPRESS_FROM_BYTES: usize = 4096;
const BYTES_PER_PERMIT: usize = 32 << 10;
const GREETING_CHECK: Duration = Duration::from_secs(1);

/// How safe a stored message is. It is stored, and will be delivered, in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// As safe as the broker is configured to make it: Java's `SEND_OK`.
    AsConfigured,
    /// The broker should have synced it to disk, and had not in time.
    DiskTimedOut,
    /// A slave should have it, and none is connected.
    NoSlave,
    /// A slave should have it, and had not confirmed that in time.
    SlaveTimedOut,
}

/// Where a message was stored.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Receipt {
    /// The broker's id for it.
    pub id: String,
    /// The queue it is for.
    pub queue: MessageQueue,
    /// Its position there. For a delayed or prepared message this means nothing.
    pub offset: u64,
    /// How safe it is.
    pub durability: Durability,
    pub(crate) address: String,
    pub(crate) transaction_id: Option<String>,
}

/// Sends messages. Clones are cheap, and share connections and the cap on sends in flight.
///
/// A send is tried up to three times, on another broker where it may go to one, so a lost answer can mean a duplicate.
#[derive(Clone)]
pub struct Producer(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) links: Links,
    pub(crate) group: String,
    turn: AtomicUsize,
    room: Arc<Semaphore>,
    /// The brokers that have been sent to, which get heartbeats.
    addresses: Mutex<BTreeSet<String>>,
    runtime: Handle,
}

/// A message in the form that it travels in.
struct Outgoing {
    topic: String,
    body: Bytes,
    properties: Vec<u8>,
    sys_flag: i32,
    flag: i32,
    placement: Placement,
}

/// Where one attempt goes.
struct Target {
    peer: Peer,
    address: String,
    broker_name: String,
    queue_id: i32,
}

type Attempt = Result<(Target, Exchange<Sent>), Error>;

impl Client {
    /// A producer. Its group only names it to operators. Call this within a Tokio runtime.
    pub fn producer(&self, group: &str) -> Result<Producer, Error> {
        Ok(Producer::start(
            Links::new(self, Pool::default()),
            self.checked_group(group)?,
        ))
    }
}

impl Producer {
    pub(crate) fn start(links: Links, group: String) -> Self {
        let room = Arc::new(Semaphore::new(links.client.options.max_in_flight as usize));
        let shared = Arc::new(Shared {
            links,
            group,
            turn: fastrand::usize(..1 << 16).into(),
            room,
            addresses: Mutex::default(),
            runtime: Handle::current(),
        });
        tokio::spawn(keep_greeting(Arc::downgrade(&shared)));
        tokio::spawn(time_out_sends(Arc::downgrade(&shared)));
        Self(shared)
    }

    /// Sends a message and waits for its receipt. An unknown topic is created if the brokers allow that.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(producer: Producer) -> Result<(), Error> {
    /// let receipt = producer.send(Message::new("Orders", "two teas")).await?;
    /// assert_eq!(receipt.durability, Durability::AsConfigured);
    /// # Ok(()) }
    /// ```
    pub async fn send(&self, message: Message) -> Result<Receipt, SendError> {
        self.send_as(message, false).await
    }

    pub(crate) async fn send_as(
        &self,
        message: Message,
        is_prepared: bool,
    ) -> Result<Receipt, SendError> {
        let send = async {
            let (outgoing, _room) = self.0.admit(&message, is_prepared).await?;
            self.0
                .finish(&outgoing, self.0.attempt(&outgoing).await)
                .await
        };
        send.await.map_err(|error| SendError::new(error, message))
    }

    /// Waits only for room under the cap, and returns a future for the receipt. Messages leave in the order of these
    /// calls; only a retry can reorder them. The send goes on even if that future is dropped.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(producer: Producer) -> Result<(), Error> {
    /// let mut pending = Vec::new();
    /// for number in 0..10_000 {
    ///     pending.push(producer.enqueue(Message::new("Orders", format!("order {number}"))).await?);
    /// }
    /// for receipt in pending {
    ///     receipt.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn enqueue(&self, message: Message) -> Result<PendingSend, SendError> {
        let (outgoing, room) = match self.0.admit(&message, false).await {
            Ok(admitted) => admitted,
            Err(error) => return Err(SendError::new(error, message)),
        };
        let ((done, receipt), shared, outgoing) =
            (oneshot::channel(), self.0.clone(), Arc::new(outgoing));
        let finish = move |result| {
            _ = done.send(result);
            drop(room);
        };
        match shared.target(&outgoing).await {
            // The usual send needs no task of its own.
            Ok(target) => {
                let (peer, held) = (target.peer.clone(), outgoing.clone());
                peer.call_then(&self.0.request(&outgoing, target.queue_id), move |answer| {
                    match answer {
                        Ok((code, sent)) => finish(Ok(shared.receipt(&held, target, code, sent))),
                        Err(error) => {
                            let error = shared.failed_at(&target.address, error);
                            shared.retry(held, error, finish);
                        }
                    }
                });
            }
            Err(error) => shared.retry(outgoing, error, finish),
        }
        Ok(PendingSend {
            receipt,
            message: Some(message),
        })
    }

    /// Queues a message that the broker will not answer. It may be lost without notice.
    pub async fn send_one_way(&self, message: Message) -> Result<(), SendError> {
        let send = async {
            let (outgoing, _room) = self.0.admit(&message, false).await?;
            let target = self.0.target(&outgoing).await?;
            target
                .peer
                .notify(&self.0.request(&outgoing, target.queue_id))
                .map_err(|error| Error::of_call(&target.address, error))
        };
        send.await.map_err(|error| SendError::new(error, message))
    }

    /// Waits until every enqueued send has ended, and every one-way send has reached its broker or failed to.
    pub async fn flush(&self) {
        drop(
            self.0
                .room
                .acquire_many(self.0.links.client.options.max_in_flight)
                .await,
        );
        let addresses = self.0.addresses.lock().clone();
        for address in addresses {
            // Any answer shows that what went before it on the connection has arrived.
            _ = self
                .0
                .links
                .call(
                    &address,
                    &retrorocket_remoting::requests::GetMaxOffset::default(),
                )
                .await;
        }
    }
}

impl Shared {
    async fn admit(
        &self,
        message: &Message,
        is_prepared: bool,
    ) -> Result<(Outgoing, Option<OwnedSemaphorePermit>), Error> {
        let mut properties = message.encode_properties()?;
        let mut flags = 0;
        if is_prepared {
            properties::push(&mut properties, properties::TRANSACTIONAL, b"true");
            properties::push(
                &mut properties,
                properties::PRODUCER_GROUP,
                self.group.as_bytes(),
            );
            flags |= sys_flag::PREPARED;
        }
        let mut body = message.body.clone();
        if body.len() >= COMPRESS_FROM_BYTES {
            (body, flags) = (
                compression::compress(&body).into(),
                flags | sys_flag::COMPRESSED,
            );
        }
        // A longer frame would make the broker close the connection, failing the other sends on it.
        if body.len() + 6 * properties.len() + 1024 > frame::MAX_FRAME_BYTES_FOR_3_2_6 {
            return Err(Error::invalid(format!(
                "the message does not fit a frame of {} bytes",
                frame::MAX_FRAME_BYTES_FOR_3_2_6
            )));
        }
        let permits = (1 + (body.len() / BYTES_PER_PERMIT) as u32)
            .min(self.links.client.options.max_in_flight);
        let room = self.room.clone().acquire_many_owned(permits).await.ok();
        let (topic, placement) = (
            self.links.client.qualify(&message.topic),
            message.placement.clone(),
        );
        Ok((
            Outgoing {
                topic,
                body,
                properties,
                sys_flag: flags,
                flag: message.flag,
                placement,
            },
            room,
        ))
    }

    fn request<'a>(&'a self, outgoing: &'a Outgoing, queue_id: i32) -> SendMessage<'a> {
        SendMessage {
            producer_group: Some(Text::plain(self.group.as_bytes())),
            topic: (&outgoing.topic).into(),
            template_topic: Some(Text::plain(TEMPLATE_TOPIC.as_bytes())),
            template_queues: Some(TEMPLATE_QUEUES),
            queue_id,
            sys_flag: outgoing.sys_flag,
            born_time: now_millis(),
            flag: outgoing.flag,
            properties: Some(Text::plain(&outgoing.properties)),
            reconsume_times: Some(0),
            unit_mode: Some(false),
            body: &outgoing.body,
            ..SendMessage::default()
        }
    }

    fn choose<'a>(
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
            Placement::Any => {
                let turn = self.turn.fetch_add(1, Relaxed);
                let is_sound = |queue: &&MessageQueue| {
                    route
                        .master(&queue.broker_name)
                        .is_ok_and(|address| !self.links.is_avoided(address))
                };
                Some(&queues[turn % queues.len()])
                    .filter(is_sound)
                    .unwrap_or_else(|| {
                        let sound: Vec<_> = queues.iter().filter(is_sound).collect();
                        sound
                            .get(turn % sound.len().max(1))
                            .copied()
                            .unwrap_or(&queues[turn % queues.len()])
                    })
            }
        };
        Ok((&queue.broker_name, queue.queue_id))
    }

    async fn target(&self, outgoing: &Outgoing) -> Result<Target, Error> {
        let route = self.links.client.routes.get(&outgoing.topic, true).await?;
        let (broker_name, queue_id) = self.choose(&route, outgoing)?;
        let address = route.master(broker_name)?;
        let peer = self.links.peer(address).await?;
        let mut addresses = self.addresses.lock();
        if !addresses.contains(address) {
            addresses.insert(address.into());
        }
        Ok(Target {
            peer,
            address: address.into(),
            broker_name: broker_name.into(),
            queue_id,
        })
    }

    async fn attempt(&self, outgoing: &Outgoing) -> Attempt {
        let target = self.target(outgoing).await?;
        let exchange = target.peer.exchange(
            &self.request(outgoing, target.queue_id),
            self.links.timeout(),
        );
        Ok((target, exchange))
    }

    async fn finish(&self, outgoing: &Outgoing, mut attempt: Attempt) -> Result<Receipt, Error> {
        let mut attempts = 1;
        loop {
            let error = match attempt {
                Ok((target, exchange)) => match exchange.finish().await {
                    Ok((code, sent)) => return Ok(self.receipt(outgoing, target, code, sent)),
                    Err(error) => self.failed_at(&target.address, error),
                },
                Err(error) => error,
            };
            let is_worth_another = match error.code() {
                Some(code) => [
                    code::SYSTEM_ERROR,
                    code::SYSTEM_BUSY,
                    code::SERVICE_NOT_AVAILABLE,
                    code::NO_PERMISSION,
                    code::TOPIC_NOT_EXIST,
                ]
                .contains(&code),
                None => error.kind() != ErrorKind::NameServerUnreachable,
            };
            if !is_worth_another || attempts == ATTEMPTS {
                return Err(error);
            }
            // Boxed, so that the usual path does not carry its size.
            attempt = Box::pin(self.attempt_again(outgoing, attempts)).await;
            attempts += 1;
        }
    }

    fn retry(
        self: Arc<Self>,
        outgoing: Arc<Outgoing>,
        error: Error,
        then: impl FnOnce(Result<Receipt, Error>) + Send + 'static,
    ) {
        self.runtime
            .clone()
            .spawn(async move { then(self.finish(&outgoing, Err(error)).await) });
    }

    async fn attempt_again(&self, outgoing: &Outgoing, attempts: u32) -> Attempt {
        let routes = &self.links.client.routes;
        let has_other = |route: Arc<TopicRoute>| {
            route
                .brokers
                .iter()
                .filter_map(|broker| broker.master())
                .any(|it| !self.links.is_avoided(it))
        };
        if outgoing.placement != Placement::Any
            || !routes.cached(&outgoing.topic).is_some_and(has_other)
        {
            tokio::time::sleep(RETRY_PAUSE * attempts).await;
        }
        // Bounded, since the old route may still work while no name server answers.
        _ = tokio::time::timeout(RETRY_PAUSE * 5, routes.fetch(&outgoing.topic, true)).await;
        self.attempt(outgoing).await
    }

    fn failed_at(&self, address: &str, error: CallError) -> Error {
        let error = Error::of_call(address, error);
        if error.code() != Some(code::MESSAGE_ILLEGAL) {
            self.links.avoid(address);
        }
        error
    }

    fn receipt(&self, outgoing: &Outgoing, target: Target, code: i32, sent: Sent) -> Receipt {
        let durability = match code {
            code::FLUSH_DISK_TIMEOUT => Durability::DiskTimedOut,
            code::SLAVE_NOT_AVAILABLE => Durability::NoSlave,
            code::FLUSH_SLAVE_TIMEOUT => Durability::SlaveTimedOut,
            _ => Durability::AsConfigured,
        };
        let queue = MessageQueue::new(
            self.links.client.plain(&outgoing.topic),
            target.broker_name,
            sent.queue_id,
        );
        Receipt {
            id: sent.message_id,
            queue,
            offset: sent.queue_offset as u64,
            durability,
            address: target.address,
            transaction_id: sent.transaction_id,
        }
    }

    /// Makes a topic's masters get heartbeats before anything is sent to them.
    pub(crate) fn adopt(&self, masters: impl Iterator<Item = String>) {
        self.addresses.lock().extend(masters);
    }
}

/// Ends when the last handle and the last send are gone.
async fn keep_greeting(producer: Weak<Shared>) {
    while let Some(shared) = producer.upgrade() {
        let producer_data_set = vec![ProducerData {
            group_name: shared.group.clone(),
        }];
        let heartbeat = Heartbeat {
            client_id: shared.links.client_id.clone(),
            producer_data_set,
            ..Heartbeat::default()
        };
        let addresses = shared
            .addresses
            .lock()
            .iter()
            .filter(|address| !shared.links.is_avoided(address))
            .cloned()
            .collect();
        shared.links.greet(addresses, &heartbeat).await;
        drop(shared);
        tokio::time::sleep(GREETING_CHECK).await;
    }
}

async fn time_out_sends(producer: Weak<Shared>) {
    while let Some(shared) = producer.upgrade() {
        shared.links.time_out_calls();
        let pause = (shared.links.timeout() / 16).clamp(Duration::from_millis(1), GREETING_CHECK);
        drop(shared);
        tokio::time::sleep(pause).await;
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Producer")
            .field("group", &self.0.group)
            .finish_non_exhaustive()
    }
}

/// The receipt of an enqueued send, to come.
#[derive(Debug)]
pub struct PendingSend {
    receipt: oneshot::Receiver<Result<Receipt, Error>>,
    message: Option<Message>,
}

impl Future for PendingSend {
    type Output = Result<Receipt, SendError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = std::task::ready!(Pin::new(&mut self.receipt).poll(cx));
        let result = result.unwrap_or_else(|cause| {
            Err(Error::new(
                ErrorKind::Connection,
                format!("the send was abandoned: {cause}"),
            ))
        });
        let message = self
            .message
            .take()
            .expect("a finished future is not polled again");
        Poll::Ready(result.map_err(|error| SendError::new(error, message)))
    }
}
