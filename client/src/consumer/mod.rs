//! Consuming as a member of a group. A coordinator task decides which queues are ours, and a worker task reads each.

mod allocation;
mod broker_requests;
mod builder;
mod coordinator;
mod delivery;
mod offset_file;
mod worker;

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

pub use allocation::Allocation;
pub use builder::ConsumerBuilder;
pub use delivery::Delivery;
use futures_util::task::AtomicWaker;
use futures_util::{FutureExt, Stream};
use parking_lot::Mutex;
use retrorocket_remoting::bodies::QueueState;
use tokio::sync::{Notify, broadcast};
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::DropGuard;

use crate::{Error, ErrorKind, MessageQueue, Received};

/// Something that happened to a consumer in the background.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event {
    /// It now reads this queue.
    Assigned(MessageQueue),
    /// It no longer reads this queue.
    Released(MessageQueue),
    /// A request failed, and will be tried again.
    Trouble(Error),
}

/// A consumer's [`Event`]s. A reader that falls over 256 behind misses the oldest.
#[derive(Debug)]
pub struct Events(broadcast::Receiver<Event>);

impl Events {
    /// The next event, or none once the consumer has stopped.
    pub async fn recv(&mut self) -> Option<Event> {
        loop {
            match self.0.recv().await {
                Err(broadcast::error::RecvError::Lagged(_)) => {}
                event => return event.ok(),
            }
        }
    }
}

/// What the consumer's handle, its tasks and its connections share.
struct Shared {
    /// Its group and topics are as servers know them.
    options: ConsumerBuilder,
    started_millis: i64,
    inbox: Mutex<VecDeque<Delivery>>,
    reader: AtomicWaker,
    events: broadcast::Sender<Event>,
    states: Mutex<BTreeMap<MessageQueue, QueueState>>,
    /// Offsets that an operator has set, and that the coordinator has yet to apply.
    resets: Mutex<BTreeMap<MessageQueue, u64>>,
    rebalance: Notify,
}

impl Shared {
    fn deliver(&self, deliveries: impl IntoIterator<Item = Delivery>) {
        self.inbox.lock().extend(deliveries);
        self.reader.wake();
    }

    fn report(&self, error: Error) {
        retrorocket_service::warn_throttled!("consumer group {}: {error}", self.options.group);
        _ = self.events.send(Event::Trouble(error));
    }
}

/// A member of a consumer group, and a [`Stream`] of [`Delivery`]s that never ends.
///
/// Delivery is at least once: the group's offset never passes a message that has not been acknowledged. Stop with
/// [`drain`](Self::drain); dropping the consumer does the same in the background, if the runtime lasts.
pub struct Consumer {
    shared: Arc<Shared>,
    coordinator: JoinHandle<Result<(), Error>>,
    stop: DropGuard,
}

impl Consumer {
    /// The next message. If this future is dropped, no message is lost.
    pub async fn recv(&mut self) -> Delivery {
        std::future::poll_fn(|cx| self.poll_recv(cx)).await
    }

    fn poll_recv(&self, cx: &mut Context<'_>) -> Poll<Delivery> {
        let budget = std::task::ready!(tokio::task::coop::poll_proceed(cx));
        let mut inbox = self.shared.inbox.lock();
        let Some(delivery) = inbox.pop_front() else {
            self.shared.reader.register(cx.waker());
            return Poll::Pending;
        };
        budget.made_progress();
        Poll::Ready(delivery)
    }

    /// Events from now on.
    pub fn events(&self) -> Events {
        Events(self.shared.events.subscribe())
    }

    /// The queues that it reads just now, its retry topic's included.
    pub fn queues(&self) -> Vec<MessageQueue> {
        self.shared
            .states
            .lock()
            .keys()
            .map(|queue| self.shared.options.client.plain_queue(queue))
            .collect()
    }

    /// Stops reading, waits up to 10 s for the deliveries that are still held, commits, and leaves the group.
    /// An error means that some progress was not saved, so those messages will be delivered again.
    pub async fn drain(self) -> Result<(), Error> {
        drop(self.stop);
        self.coordinator.await.unwrap_or_else(|cause| {
            Err(Error::new(
                ErrorKind::Connection,
                format!("the consumer was abandoned: {cause}"),
            ))
        })
    }

    /// Runs `handler` on each message, up to `concurrency` at once, until `stop` resolves, and then drains.
    /// `Ok` acknowledges the message. An error or a panic [retries](Delivery::retry) it.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(consumer: Consumer) -> Result<(), Error> {
    /// let handler = |message: Received| async move { std::str::from_utf8(message.body()).map(|text| println!("{text}")) };
    /// consumer.handle_until(tokio::signal::ctrl_c(), 16, handler).await
    /// # }
    /// ```
    pub async fn handle_until<F, E>(
        mut self,
        stop: impl Future,
        concurrency: usize,
        handler: impl Fn(Received) -> F,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        let (mut stop, mut running) = (pin!(stop), JoinSet::new());
        loop {
            let delivery = tokio::select! {
                biased;
                _ = &mut stop => return self.drain().await,
                Some(_) = running.join_next() => continue,
                delivery = self.recv(), if running.len() < concurrency.max(1) => delivery,
            };
            let work = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                handler(Received::clone(&delivery))
            }));
            running.spawn(async move {
                let Ok(work) = work else {
                    return delivery.retry();
                };
                match std::panic::AssertUnwindSafe(work).catch_unwind().await {
                    Ok(Ok(())) => return delivery.ack(),
                    Ok(Err(error)) => {
                        retrorocket_service::warn_throttled!(
                            "message {} will be retried: {error}",
                            delivery.id()
                        )
                    }
                    Err(_) => {}
                }
                delivery.retry();
            });
        }
    }
}

impl Stream for Consumer {
    type Item = Delivery;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Delivery>> {
        self.poll_recv(cx).map(Some)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Consumer")
            .field("group", &self.shared.options.group)
            .finish_non_exhaustive()
    }
}
