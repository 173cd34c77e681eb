//! The application's handle for sending.

use std::fmt;
use std::sync::Arc;

use retrorocket_message::timer::RecallHandle;
use retrorocket_remoting::net::Pool;
use retrorocket_remoting::requests::RecallMessage;

use super::background;
use super::outgoing::MessageKind;
use super::pending::{self, PendingSend};
use super::receipt::Receipt;
use super::requests::OpenRequests;
use super::send_error::SendError;
use super::sender::Sender;
use crate::client::Client;
use crate::error::Error;
use crate::message::Message;

/// Sends messages. Clones are cheap, and share connections and the cap on sends in flight.
///
/// A send is tried up to three times, on another broker where it may go to one, so a lost answer
/// can mean a duplicate.
#[derive(Clone)]
pub struct Producer {
    pub(super) sender: Arc<Sender>,
    pub(super) requests: OpenRequests,
}

impl Client {
    /// A producer. Its group only names it to operators. Call this within a Tokio runtime.
    pub fn producer(&self, group: &str) -> Result<Producer, Error> {
        let group = self.qualified_group(group)?;
        Ok(Producer::start(self, group, self.requests.answering_pool()))
    }
}

impl Producer {
    pub(super) fn start(client: &Client, qualified_group: String, pool: Pool) -> Self {
        let connections = client.new_connections(pool);
        let sender = Arc::new(Sender::new(
            connections,
            qualified_group,
            client.options.max_in_flight,
        ));
        background::spawn(&sender);
        Self {
            sender,
            requests: client.requests.clone(),
        }
    }

    /// Sends a message and waits for its receipt. An unknown topic is created if the brokers allow
    /// that.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(producer: Producer) -> Result<(), Error> {
    /// let receipt = producer.send(Message::new("Orders", "two teas")).await?;
    /// assert_eq!(receipt.durability, Durability::AsConfigured);
    /// # Ok(()) }
    /// ```
    pub async fn send(&self, message: Message) -> Result<Receipt, SendError> {
        let result = self.sender.send(&message, MessageKind::Ordinary).await;
        result.map_err(|error| SendError::new(error, message))
    }

    /// Waits only for room under the cap, and returns a future for the receipt. Messages leave in
    /// the order of these calls; only a retry can reorder them. The send goes on even if that
    /// future is dropped.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(producer: Producer) -> Result<(), Error> {
    /// let mut pending = Vec::new();
    /// for number in 0..10_000 {
    ///     let message = Message::new("Orders", format!("order {number}"));
    ///     pending.push(producer.enqueue(message).await?);
    /// }
    /// for receipt in pending {
    ///     receipt.await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn enqueue(&self, message: Message) -> Result<PendingSend, SendError> {
        let admitted = match self.sender.admit(&message, MessageKind::Ordinary).await {
            Ok(admitted) => admitted,
            Err(error) => return Err(SendError::new(error, message)),
        };
        let (completion, pending_send) = pending::pair(message, admitted.permit);
        self.sender.start_send(admitted.outgoing, completion).await;
        Ok(pending_send)
    }

    /// Queues a message that the broker will not answer. It may be lost without notice.
    pub async fn send_one_way(&self, message: Message) -> Result<(), SendError> {
        let result = self.sender.send_one_way(&message).await;
        result.map_err(|error| SendError::new(error, message))
    }

    /// Takes back a timed message by its [`Receipt::recall_handle`], from this process or any other.
    /// After a success it is never delivered, and a repeat succeeds too. It fails once the message's
    /// time has passed, or if the broker lacks `recallMessageEnable=true`.
    pub async fn recall(&self, handle: &str) -> Result<(), Error> {
        let RecallHandle {
            topic, broker_name, ..
        } = handle.parse().map_err(Error::invalid)?;
        let request = RecallMessage {
            topic: topic.clone(),
            handle: handle.into(),
        };
        let connections = &self.sender.connections;
        connections
            .call_master(&topic, &broker_name, &request)
            .await?;
        Ok(())
    }

    /// Waits until every enqueued send has ended, and every one-way send has reached its broker or
    /// failed to.
    pub async fn flush(&self) {
        self.sender.flush().await;
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Producer")
            .field("group", &self.sender.group)
            .finish_non_exhaustive()
    }
}
