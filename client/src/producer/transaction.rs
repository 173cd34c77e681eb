//! Transactional sends: a message is prepared, the application does its own work, and then it
//! commits the message or rolls it back.

use futures_util::FutureExt;
use retrorocket_message::flags::TransactionState;
use retrorocket_message::later_form;
use retrorocket_remoting::requests::EndTransaction;

use super::check_back::{self, Decision};
use super::handle::Producer;
use super::outgoing::MessageKind;
use super::receipt::Receipt;
use super::send_error::SendError;
use crate::client::Client;
use crate::error::{Error, ErrorKind};
use crate::message::Message;
use crate::received::Received;
use crate::routes::IfUnknown;

/// Sends messages that are delivered only once they are committed. Clones are cheap.
#[derive(Clone, Debug)]
pub struct TransactionalProducer(Producer);

/// A stored message that consumers cannot see yet. If this is dropped, the broker asks the
/// check-back handler.
#[derive(Debug)]
#[must_use = "commit it or roll it back"]
pub struct Prepared {
    producer: Producer,
    receipt: Receipt,
}

impl Client {
    /// A transactional producer. `check` answers a broker that asks about an undecided message of
    /// this group, which may have been prepared by another process. The Java 3.2.6 broker never
    /// asks. Call this within a Tokio runtime.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn is_paid(_: Option<&str>) -> bool { true }
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let producer = client.transactional_producer("payments", |message| async move {
    ///     let order = message.keys().next();
    ///     if is_paid(order).await { Decision::Commit } else { Decision::Rollback }
    /// })?;
    /// let prepared = producer.prepare(Message::new("Payments", "9.50").key("order-1")).await?;
    /// // Record the payment in the database here.
    /// prepared.commit().await?;
    /// # Ok(()) }
    /// ```
    pub fn transactional_producer<F>(
        &self,
        group: &str,
        check: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Result<TransactionalProducer, Error>
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        let group = self.qualified_group(group)?;
        let decide = Box::new(move |message| check(message).boxed());
        let pool = check_back::answering_pool(self.project.clone(), group.clone(), decide);
        Ok(TransactionalProducer(Producer::start(self, group, pool)))
    }
}

impl TransactionalProducer {
    /// Stores a message unseen. Check [`Prepared::receipt`] if its durability matters to the
    /// decision.
    pub async fn prepare(&self, message: Message) -> Result<Prepared, SendError> {
        let Self(producer) = self;
        match producer.sender.send(&message, MessageKind::Prepared).await {
            Ok(receipt) => Ok(Prepared {
                producer: producer.clone(),
                receipt,
            }),
            Err(error) => Err(SendError::new(error, message)),
        }
    }

    /// Makes this producer known to a topic's masters, so that after a restart it is asked about
    /// the messages that its predecessor left undecided, even before it prepares one itself.
    pub async fn announce(&self, topic: &str) -> Result<(), Error> {
        let Self(producer) = self;
        let connections = &producer.sender.connections;
        let topic = connections.project.qualify(topic);
        let route = connections
            .routes
            .fetch(&topic, IfUnknown::UseTemplate)
            .await?;
        producer.sender.add_masters_of(&route);
        Ok(())
    }
}

impl Prepared {
    /// Where and how safely the message is stored.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Has the message delivered. After an error the transaction may still be open, and the broker
    /// will ask.
    pub async fn commit(self) -> Result<(), Error> {
        self.end(TransactionState::Committed as i32).await
    }

    /// Has the message discarded.
    pub async fn rollback(self) -> Result<(), Error> {
        self.end(TransactionState::RolledBack as i32).await
    }

    async fn end(self, decision_flag: i32) -> Result<(), Error> {
        let Self { producer, receipt } = self;
        let (_, log_offset) = later_form::split_id(&receipt.id)
            .map_err(|cause| Error::new(ErrorKind::Corrupt, cause))?;
        let request = EndTransaction {
            producer_group: producer.sender.group.clone(),
            queue_offset: receipt.offset as i64,
            log_offset: log_offset.to_wire(),
            decision: decision_flag,
            from_check: Some(false),
            message_id: Some(receipt.id),
            transaction_id: receipt.transaction_id,
        };
        let connections = &producer.sender.connections;
        connections.call(&receipt.address, &request).await
    }
}
