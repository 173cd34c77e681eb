//! The application's handle on a running consumer.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::{FutureExt, Stream, TryFuture, TryFutureExt};
use retrorocket_remoting::bodies::MessageQueue;
use retrorocket_service::warn_throttled;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::DropGuard;

use super::delivery::Delivery;
use super::events::Events;
use super::shared::Shared;
use crate::error::{Error, ErrorKind};
use crate::received::Received;

/// A member of a consumer group, and a [`Stream`] of [`Delivery`]s that never ends.
///
/// Delivery is at least once: the group's offset never passes a message that has not been
/// acknowledged. Stop with [`drain`](Self::drain); dropping the consumer does the same in the
/// background, if the runtime lasts.
pub struct Consumer {
    pub(super) shared: Arc<Shared>,
    pub(super) coordinator: JoinHandle<Result<(), Error>>,
    pub(super) stop_on_drop: DropGuard,
}

impl Consumer {
    /// The next message. If this future is dropped, no message is lost.
    pub async fn recv(&mut self) -> Delivery {
        std::future::poll_fn(|cx| self.shared.inbox.poll_pop(cx)).await
    }

    /// Events from now on.
    pub fn events(&self) -> Events {
        self.shared.events()
    }

    /// The queues that it reads just now, its retry topic's included.
    pub fn queues(&self) -> Vec<MessageQueue> {
        let project = &self.shared.client.project;
        let states = self.shared.queue_states.lock();
        states
            .keys()
            .map(|queue| project.unqualify_queue(queue))
            .collect()
    }

    /// Stops reading, waits up to 10 s for the deliveries that the application still holds,
    /// commits, and leaves the group. An error means that some progress was not saved, so those
    /// messages will be delivered again.
    pub async fn drain(self) -> Result<(), Error> {
        drop(self.stop_on_drop);
        match self.coordinator.await {
            Ok(result) => result,
            Err(cause) => Err(Error::new(
                ErrorKind::Connection,
                format!("the consumer was abandoned: {cause}"),
            )),
        }
    }

    /// Runs `handler` on each message, up to `concurrency` at once, until `stop` resolves, and then
    /// drains. `Ok` acknowledges the message. An error or a panic [retries](Delivery::retry) it.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(consumer: Consumer) -> Result<(), Error> {
    /// let handler = |message: Received| async move {
    ///     let text = std::str::from_utf8(message.body())?;
    ///     println!("{text}");
    ///     Ok::<(), std::str::Utf8Error>(())
    /// };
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
        let mut stop = pin!(stop);
        let mut running = JoinSet::new();
        loop {
            let delivery = tokio::select! {
                biased;
                _ = &mut stop => return self.drain().await,
                Some(_) = running.join_next() => continue,
                delivery = self.recv(), if running.len() < concurrency.max(1) => delivery,
            };
            // A handler can panic before it returns its future, as well as within that future.
            let message = Received::clone(&delivery);
            match catch_unwind(AssertUnwindSafe(|| handler(message))) {
                Ok(work) => {
                    running.spawn(ack_or_retry_after(work, delivery));
                }
                Err(_panic) => delivery.retry(),
            }
        }
    }
}

async fn ack_or_retry_after<F>(work: F, delivery: Delivery)
where
    F: TryFuture<Ok = ()>,
    F::Error: fmt::Display,
{
    let work = AssertUnwindSafe(TryFutureExt::into_future(work));
    match work.catch_unwind().await {
        Ok(Ok(())) => delivery.ack(),
        Ok(Err(error)) => {
            warn_throttled!("message {} will be retried: {error}", delivery.id());
            delivery.retry();
        }
        Err(_panic) => delivery.retry(),
    }
}

impl Stream for Consumer {
    type Item = Delivery;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Delivery>> {
        self.shared.inbox.poll_pop(cx).map(Some)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Consumer")
            .field("group", &self.shared.options.group)
            .finish_non_exhaustive()
    }
}
