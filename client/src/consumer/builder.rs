//! Choosing a consumer's options, and starting it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use retrorocket_message::names;
use tokio_util::sync::CancellationToken;

use super::allocation::Allocation;
use super::broker_requests;
use super::coordinator::Coordinator;
use super::handle::Consumer;
use super::offset_file::OffsetFile;
use super::options::Options;
use super::shared::Shared;
use crate::client::Client;
use crate::error::Error;
use crate::position::Position;
use crate::selection::Selection;

/// Options for a [`Consumer`]. All members of a group, Java ones included, must subscribe and
/// allocate alike.
#[derive(Clone, Debug)]
#[must_use]
pub struct ConsumerBuilder {
    client: Client,
    options: Options,
}

impl Client {
    /// Begins a member of a consumer group. By default members share the queues, and handle
    /// messages in any order.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let mut consumer = client
    ///     .consumer("billing")
    ///     .subscribe("Orders", "new || changed")
    ///     .orderly()
    ///     .start()
    ///     .await?;
    /// consumer.recv().await.ack();
    /// # Ok(()) }
    /// ```
    pub fn consumer(&self, group: impl Into<String>) -> ConsumerBuilder {
        ConsumerBuilder {
            client: self.clone(),
            options: Options::new(group.into()),
        }
    }
}

impl ConsumerBuilder {
    /// Adds a topic, which need not exist yet. `tags` is `*` for everything, or tags joined by
    /// `||`.
    pub fn subscribe(mut self, topic: impl Into<String>, tags: impl Into<String>) -> Self {
        self.options
            .subscriptions
            .insert(topic.into(), Selection::Tags(tags.into()));
        self
    }

    /// Adds a topic, of which the brokers pick the messages whose properties make an SQL92 expression
    /// true, such as `total > 100 AND TAGS = 'new'`. They need `enablePropertyFilter=true`, and
    /// [`start`](Self::start) fails if one refuses the expression.
    pub fn subscribe_sql(
        mut self,
        topic: impl Into<String>,
        expression: impl Into<String>,
    ) -> Self {
        self.options
            .subscriptions
            .insert(topic.into(), Selection::Sql(expression.into()));
        self
    }

    /// Adds a topic, of which the messages are picked by a Java `MessageFilter` with this source. The
    /// brokers need `filterServerNums` above 0, and [`start`](Self::start) fails if one refuses the source.
    pub fn subscribe_class(
        mut self,
        topic: impl Into<String>,
        class_name: impl Into<String>,
        source: impl Into<String>,
    ) -> Self {
        let class = Selection::Class {
            name: class_name.into(),
            source: source.into(),
        };
        self.options.subscriptions.insert(topic.into(), class);
        self
    }

    /// Where to start in a queue for which the group has no offset. The default is
    /// [`Position::Last`].
    ///
    /// A queue that appears later is read from its first message. A Java 3.2.6 broker does the same
    /// for any queue whose first message is recent, whatever is asked.
    pub fn start_from(mut self, position: Position) -> Self {
        self.options.start = position;
        self
    }

    /// Delivers each queue's messages one at a time, in order, under a lock that keeps other
    /// members out.
    pub fn orderly(mut self) -> Self {
        self.options.is_orderly = true;
        self
    }

    /// Reads every queue, as every other member does, and keeps its own offsets in a file, in
    /// Java's format.
    pub fn broadcast(mut self, offset_file: impl Into<PathBuf>) -> Self {
        self.options.offset_file = Some(offset_file.into());
        self
    }

    /// How members share the queues. The default is Java's: [`Allocation::Average`].
    pub fn allocation(mut self, allocation: Allocation) -> Self {
        self.options.allocation = allocation;
        self
    }

    /// A queue is not pulled while it has this many unacknowledged messages, or bytes of them.
    /// The defaults are 1000 and 8 MiB. One pull may exceed them.
    pub fn prefetch_per_queue(mut self, messages: usize, bytes: usize) -> Self {
        self.options.max_unacked_messages = messages.max(1);
        self.options.max_unacked_bytes = bytes.max(1);
        self
    }

    /// Joins the group. When this returns, the starting places of its first queues are fixed, so
    /// that with [`Position::Last`] a message sent afterwards is not missed. Brokers that are down
    /// are tried in the background.
    pub async fn start(self) -> Result<Consumer, Error> {
        let options = qualify(&self.client, self.options)?;
        let offset_file = match &options.offset_file {
            Some(path) => Some(Arc::new(OffsetFile::open(path.clone()).await?)),
            None => None,
        };
        let shared = Arc::new(Shared::new(self.client, options));
        let pool = broker_requests::answering_pool(shared.clone());
        let connections = Arc::new(shared.client.new_connections(pool));

        // The guard exists before the join, so that workers stop if this future is dropped.
        let stop = CancellationToken::new();
        let stop_on_drop = stop.clone().drop_guard();
        let mut coordinator = Coordinator::new(shared.clone(), connections, offset_file, stop);
        coordinator.join_group().await?;
        Ok(Consumer {
            shared,
            coordinator: tokio::spawn(coordinator.run()),
            stop_on_drop,
        })
    }
}

/// Checks the group and the subscriptions, and returns the options with them as brokers know them:
/// with qualified names, and with a subscription to the group's retry topic.
fn qualify(client: &Client, options: Options) -> Result<Options, Error> {
    let group = client.qualified_group(&options.group)?;
    if options.subscriptions.is_empty() {
        return Err(Error::invalid("the consumer subscribes to nothing"));
    }
    let mut subscriptions = BTreeMap::new();
    for (topic, selection) in &options.subscriptions {
        names::check_topic(topic).map_err(Error::invalid)?;
        subscriptions.insert(client.project.qualify(topic), selection.checked()?);
    }
    if !options.is_broadcasting() {
        subscriptions.insert(names::retry_topic(&group), Selection::everything());
    }
    Ok(Options {
        group,
        subscriptions,
        ..options
    })
}
