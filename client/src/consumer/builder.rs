//! A consumer's options.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use retrorocket_message::names;
use retrorocket_message::now_millis;
use retrorocket_remoting::net::Pool;
use tokio::sync::broadcast;
use tokio_util::sync::CancellationToken;

use super::broker_requests::Inbound;
use super::coordinator::Coordinator;
use super::offset_file::OffsetFile;
use super::{Allocation, Consumer, Shared};
use crate::connections::Links;
use crate::remote_queue::checked_expression;
use crate::{Client, Error, Position};

/// Options for a [`Consumer`]. All members of a group, Java ones included, must subscribe and allocate alike.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    pub(super) client: Client,
    pub(super) group: String,
    pub(super) subscriptions: BTreeMap<String, String>,
    pub(super) start: Position,
    pub(super) is_orderly: bool,
    pub(super) offset_file: Option<PathBuf>,
    pub(super) allocation: Allocation,
    pub(super) max_messages: usize,
    pub(super) max_bytes: usize,
}

impl Client {
    /// Begins a member of a consumer group. By default members share the queues, and handle messages in any order.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let mut consumer = client.consumer("billing").subscribe("Orders", "new || changed").orderly().start().await?;
    /// consumer.recv().await.ack();
    /// # Ok(()) }
    /// ```
    pub fn consumer(&self, group: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder {
            client: self.clone(),
            group: group.into(),
            subscriptions: BTreeMap::new(),
            start: Position::Last,
            is_orderly: false,
            offset_file: None,
            allocation: Allocation::Average,
            max_messages: 1000,
            max_bytes: 8 << 20,
        }
    }
}

impl ConsumerBuilder {
    /// Adds a topic, which need not exist yet. `tags` is `*` for everything, or tags joined by `||`.
    pub fn subscribe(mut self, topic: impl Into<String>, tags: impl Into<String>) -> Self {
        self.subscriptions.insert(topic.into(), tags.into());
        self
    }

    /// Where to start in a queue for which the group has no offset. The default is [`Position::Last`].
    ///
    /// A queue that appears later is read from its first message. A Java 3.2.6 broker does the same for any queue
    /// whose first message is recent, whatever is asked.
    pub fn start_from(mut self, position: Position) -> Self {
        self.start = position;
        self
    }

    /// Delivers each queue's messages one at a time, in order, under a lock that keeps other members out.
    pub fn orderly(mut self) -> Self {
        self.is_orderly = true;
        self
    }

    /// Reads every queue, as every other member does, and keeps its own offsets in a file, in Java's format.
    pub fn broadcast(mut self, offset_file: impl Into<PathBuf>) -> Self {
        self.offset_file = Some(offset_file.into());
        self
    }

    /// How members share the queues. The default is Java's: [`Allocation::Average`].
    pub fn allocation(mut self, allocation: Allocation) -> Self {
        self.allocation = allocation;
        self
    }

    /// A queue is not pulled while it has this many unacknowledged messages, or bytes of them.
    /// The defaults are 1000 and 8 MiB. One pull may exceed them.
    pub fn prefetch_per_queue(mut self, messages: usize, bytes: usize) -> Self {
        (self.max_messages, self.max_bytes) = (messages.max(1), bytes.max(1));
        self
    }

    /// Joins the group. When this returns, the starting places of its first queues are fixed, so that with
    /// [`Position::Last`] a message sent afterwards is not missed. Brokers that are down are tried in the background.
    pub async fn start(mut self) -> Result<Consumer, Error> {
        self.group = self.client.checked_group(&self.group)?;
        if self.subscriptions.is_empty() {
            return Err(Error::invalid("the consumer subscribes to nothing"));
        }
        for (topic, tags) in std::mem::take(&mut self.subscriptions) {
            names::check_topic(&topic).map_err(Error::invalid)?;
            self.subscriptions
                .insert(self.client.qualify(&topic), checked_expression(&tags)?);
        }
        let file = match &self.offset_file {
            Some(path) => Some(Arc::new(OffsetFile::open(path.clone()).await?)),
            None => {
                self.subscriptions
                    .insert(names::retry_topic(&self.group), "*".into());
                None
            }
        };
        let (inbox, reader, states, resets, rebalance) = Default::default();
        let events = broadcast::Sender::new(256);
        let shared = Arc::new(Shared {
            options: self,
            started_millis: now_millis(),
            inbox,
            reader,
            events,
            states,
            resets,
            rebalance,
        });
        let for_connections = shared.clone();
        let pool = Pool::new(move |peer| Inbound::new(for_connections.clone(), peer.clone()));
        let (links, stop) = (
            Arc::new(Links::new(&shared.options.client, pool)),
            CancellationToken::new(),
        );
        let guard = stop.clone().drop_guard();
        let mut coordinator = Coordinator::new(shared.clone(), links, file, stop);
        coordinator.join().await?;
        Ok(Consumer {
            shared,
            coordinator: tokio::spawn(coordinator.run()),
            stop: guard,
        })
    }
}
