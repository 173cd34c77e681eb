//! Choosing the options of a consumer that pops, and starting it.

use std::time::Duration;

use retrorocket_message::consumer::SQL92;
use retrorocket_message::names;
use retrorocket_remoting::net::Pool;
use retrorocket_remoting::requests::{ALL_QUEUES, PopMessage};

use super::consumer::PopConsumer;
use super::popped::to_wire_millis;
use crate::client::Client;
use crate::error::Error;
use crate::selection::Selection;

const DEFAULT_HIDDEN_TIME: Duration = Duration::from_secs(60);
const MIN_HIDDEN_TIME: Duration = Duration::from_secs(1);
const MAX_BATCH: usize = 32;

/// Options for a [`PopConsumer`]. All members of a group must pop, and filter alike.
#[derive(Clone, Debug)]
#[must_use]
pub struct PopConsumerBuilder {
    client: Client,
    group: String,
    topic: String,
    selection: Selection,
    hidden_time: Duration,
    batch: usize,
    is_orderly: bool,
    starts_from_first: bool,
}

impl Client {
    /// Begins a member of a group that owns no queue, so the group may have any number of members. The
    /// topic need not exist yet. It needs Retrorocket's brokers.
    ///
    /// ```no_run
    /// # use retrorocket_client::*;
    /// # async fn example(client: Client) -> Result<(), Error> {
    /// let mut jobs = client.pop_consumer("workers", "Jobs").start().await?;
    /// let job = jobs.recv().await;
    /// println!("{:?}", job.body());
    /// job.ack().await?;
    /// # Ok(()) }
    /// ```
    pub fn pop_consumer(
        &self,
        group: impl Into<String>,
        topic: impl Into<String>,
    ) -> PopConsumerBuilder {
        PopConsumerBuilder {
            client: self.clone(),
            group: group.into(),
            topic: topic.into(),
            selection: Selection::everything(),
            hidden_time: DEFAULT_HIDDEN_TIME,
            batch: 1,
            is_orderly: false,
            starts_from_first: false,
        }
    }
}

impl PopConsumerBuilder {
    /// Takes only messages with one of these tags, which are joined by `||`.
    pub fn tags(mut self, tags: impl Into<String>) -> Self {
        self.selection = Selection::Tags(tags.into());
        self
    }

    /// Takes only messages whose properties make an SQL92 expression true. The brokers need
    /// `enablePropertyFilter=true`.
    pub fn sql(mut self, expression: impl Into<String>) -> Self {
        self.selection = Selection::Sql(expression.into());
        self
    }

    /// A message that is not acknowledged this long after a broker has handed it out comes again. The
    /// default is a minute, the least a second, and brokers allow 12 hours.
    pub fn hide_for(mut self, time: Duration) -> Self {
        self.hidden_time = time.max(MIN_HIDDEN_TIME);
        self
    }

    /// How many messages to take from a broker at once, up to 32. The default is 1, since the time of
    /// each runs while it waits for its turn.
    pub fn batch(mut self, messages: usize) -> Self {
        self.batch = messages.clamp(1, MAX_BATCH);
        self
    }

    /// A queue hands out nothing to the group while an earlier batch of it is not acknowledged.
    pub fn orderly(mut self) -> Self {
        self.is_orderly = true;
        self
    }

    /// A new group starts at each queue's first message. By default it does so only if that is recent,
    /// and otherwise at the end.
    pub fn start_from_first(mut self) -> Self {
        self.starts_from_first = true;
        self
    }

    /// Pops once from each broker, and fails if one refuses. Brokers that are down are tried again later.
    pub async fn start(self) -> Result<PopConsumer, Error> {
        names::check_topic(&self.topic).map_err(Error::invalid)?;
        let selection = self.selection.checked()?;
        let topic = self.client.project.qualify(&self.topic);
        let subscription = selection.to_subscription(&topic, 0);
        let request = PopMessage {
            group: self.client.qualified_group(&self.group)?,
            topic,
            queue_id: ALL_QUEUES,
            max_messages: self.batch as i32,
            hidden_millis: to_wire_millis(self.hidden_time),
            start_mode: (!self.starts_from_first).into(),
            expression_type: Some(if subscription.is_sql() { SQL92 } else { "TAG" }.into()),
            expression: Some(subscription.sub_string),
            is_fifo: Some(self.is_orderly),
            ..PopMessage::default()
        };
        PopConsumer::start(self.client.new_connections(Pool::default()), request).await
    }
}
