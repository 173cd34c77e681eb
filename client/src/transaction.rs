//! Transactional sends: a message is prepared, the application does its own work, and then it decides.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use retrorocket_message::record::{MessageId, sys_flag};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Handler, Peer, Pool, Replies};
use retrorocket_remoting::requests::{CheckTransaction, EndTransaction};
use retrorocket_remoting::typed::{Decode, Request};
use tokio::sync::Semaphore;

use crate::connections::Links;
use crate::{Client, Error, ErrorKind, Message, Producer, Receipt, Received, SendError};

/// Further questions are dropped; the broker asks again.
const MAX_CHECKS: usize = 256;

/// What became of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Deliver the message.
    Commit,
    /// Never deliver it.
    Rollback,
    /// Not known yet; ask again later.
    Unknown,
}

/// Sends messages that are delivered only once they are committed. Clones are cheap.
#[derive(Clone, Debug)]
pub struct TransactionalProducer(Producer);

/// A stored message that consumers cannot see yet. If this is dropped, the broker asks the check-back handler.
#[derive(Debug)]
#[must_use = "commit it or roll it back"]
pub struct Prepared {
    producer: Producer,
    receipt: Receipt,
}

impl Client {
    /// A transactional producer. `check` answers a broker that asks about an undecided message of this group, which
    /// may have been prepared by another process. The Java 3.2.6 broker never asks. Call this within a Tokio runtime.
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
        let group = self.checked_group(group)?;
        let check = Box::new(move |message| Box::pin(check(message)) as _);
        let checks = Arc::new(Checks {
            client: self.clone(),
            group: group.clone(),
            check,
            room: Arc::new(Semaphore::new(MAX_CHECKS)),
        });
        let pool = Pool::new(move |peer| CheckBack(checks.clone(), peer.clone()));
        Ok(TransactionalProducer(Producer::start(
            Links::new(self, pool),
            group,
        )))
    }
}

impl TransactionalProducer {
    /// Stores a message unseen. Check [`Prepared::receipt`] if its durability matters to the decision.
    pub async fn prepare(&self, message: Message) -> Result<Prepared, SendError> {
        Ok(Prepared {
            receipt: self.0.send_as(message, true).await?,
            producer: self.0.clone(),
        })
    }

    /// Makes this producer known to a topic's masters, so that after a restart it is asked about the messages that
    /// its predecessor left undecided, even before it prepares one itself.
    pub async fn announce(&self, topic: &str) -> Result<(), Error> {
        let client = &self.0.0.links.client;
        let route = client.routes.fetch(&client.qualify(topic), true).await?;
        self.0.0.adopt(
            route
                .brokers
                .iter()
                .filter_map(|broker| broker.master())
                .map(String::from),
        );
        Ok(())
    }
}

impl Prepared {
    /// Where and how safely the message is stored.
    pub fn receipt(&self) -> &Receipt {
        &self.receipt
    }

    /// Has the message delivered. After an error the transaction may still be open, and the broker will ask.
    pub async fn commit(self) -> Result<(), Error> {
        self.end(sys_flag::COMMITTED).await
    }

    /// Has the message discarded.
    pub async fn rollback(self) -> Result<(), Error> {
        self.end(sys_flag::ROLLED_BACK).await
    }

    async fn end(self, decision: i32) -> Result<(), Error> {
        let id: MessageId = self
            .receipt
            .id
            .parse()
            .map_err(|cause| Error::new(ErrorKind::Corrupt, cause))?;
        let request = EndTransaction {
            producer_group: self.producer.0.group.clone(),
            queue_offset: self.receipt.offset as i64,
            log_offset: id.log_offset as i64,
            decision,
            from_check: Some(false),
            message_id: Some(self.receipt.id),
            transaction_id: self.receipt.transaction_id,
        };
        self.producer
            .0
            .links
            .call(&self.receipt.address, &request)
            .await
    }
}

struct Checks {
    client: Client,
    group: String,
    check: Box<dyn Fn(Received) -> BoxFuture<'static, Decision> + Send + Sync>,
    room: Arc<Semaphore>,
}

struct CheckBack(Arc<Checks>, Peer);

impl Handler for CheckBack {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if frame.code != CheckTransaction::CODE {
            return frame
                .reply_to()
                .refuse(out, &Refusal::unsupported(frame.code));
        }
        let (Ok(question), Ok(room)) = (
            CheckTransaction::decode(frame),
            self.0.room.clone().try_acquire_owned(),
        ) else {
            return;
        };
        let (checks, broker) = (self.0.clone(), self.1.clone());
        tokio::spawn(async move {
            let message = Received::decode_strictly(&checks.client, "", question.body)
                .ok()?
                .pop()?;
            let decision = match (checks.check)(message).await {
                Decision::Commit => sys_flag::COMMITTED,
                Decision::Rollback => sys_flag::ROLLED_BACK,
                Decision::Unknown => return None,
            };
            drop(room);
            let CheckTransaction {
                queue_offset,
                log_offset,
                message_id,
                ..
            } = question;
            let producer_group = checks.group.clone();
            broker
                .notify(&EndTransaction {
                    producer_group,
                    queue_offset,
                    log_offset,
                    decision,
                    from_check: Some(true),
                    message_id,
                    transaction_id: None,
                })
                .ok()
        });
    }
}
