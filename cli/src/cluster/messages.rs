//! Finding, reading and sending messages, and ending open transactions.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use retrorocket_client::admin::{BrokerAdmin, DirectResult, OpenTransaction, Topic};
use retrorocket_client::{Cursor, Message, MessageQueue, Position, Receipt, Received};
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{DEAD_LETTER_PREFIX, TOOLS_GROUP};

use super::Cluster;
use super::brokers::Target;
use super::survey::Broker;
use super::topics::permits;

const PRODUCER_GROUP: &str = "mqadmin";
/// The client asks each broker for at most this many messages of a key.
const MAX_MESSAGES_PER_KEY: usize = 64;
/// How long one pull waits for a new message while a topic is followed.
const FOLLOW_WAIT: Duration = Duration::from_secs(15);

/// Which messages of a topic to read.
pub(crate) struct Selection {
    pub(crate) topic: String,
    /// `*`, or tags joined by `||`.
    pub(crate) tags: String,
    pub(crate) begin: Option<SystemTime>,
    pub(crate) end: Option<SystemTime>,
    /// Whether to go on with the messages that arrive later.
    pub(crate) follow: bool,
}

impl Selection {
    fn is_too_early(&self, message: &Received) -> bool {
        self.begin.is_some_and(|begin| message.stored_at() < begin)
    }

    fn is_too_late(&self, message: &Received) -> bool {
        self.end.is_some_and(|end| message.stored_at() > end)
    }

    fn includes(&self, message: &Received) -> bool {
        !self.is_too_early(message) && !self.is_too_late(message)
    }
}

/// The newest messages with a key.
pub(crate) struct KeyMatches {
    /// Each broker's name, with its messages.
    pub(crate) by_broker: Vec<(String, Vec<Received>)>,
}

impl KeyMatches {
    /// Says so if older messages with the key may have been left out.
    pub(crate) fn notice(&self) -> Option<String> {
        let mut lists = self.by_broker.iter();
        let (name, _) = lists.find(|(_, messages)| messages.len() >= MAX_MESSAGES_PER_KEY)?;
        Some(format!(
            "a broker gives only its newest {MAX_MESSAGES_PER_KEY} messages of a key, so {name} may \
             have older ones"
        ))
    }
}

/// Is given each selected message, and the range of offsets that its queue held before the read.
pub(crate) type Visitor<'a> = &'a dyn Fn(&Received, &Range<u64>) -> Result<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransactionSearch {
    /// Only the transactions that the broker keeps track of.
    Tracked,
    /// Also those that a Java broker left in the log, which has to be read for them.
    WithInherited,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Decision {
    Commit,
    Rollback,
}

impl Cluster {
    /// Asks the server whose address is in the id, whether that server is registered or not.
    pub(crate) async fn message(&self, id: &str) -> Result<Received> {
        Ok(self.admin.message(id).await?)
    }

    pub(crate) async fn message_at(&self, queue: &MessageQueue, offset: u64) -> Result<Received> {
        let mut cursor = self.client.cursor(TOOLS_GROUP, queue, "*").await?;
        cursor.seek(Position::Offset(offset)).await?;
        let messages = cursor.pull(Duration::ZERO).await?;
        if let Some(message) = messages.into_iter().next()
            && message.offset() == offset
        {
            return Ok(message);
        }
        let range = cursor.range().await?;
        bail!("there is no message {offset}; the queue holds {range:?}")
    }

    pub(crate) async fn messages_with_key(&self, topic: &str, key: &str) -> Result<KeyMatches> {
        let ask = async |server: BrokerAdmin, broker: &Broker| {
            Ok((broker.name.clone(), server.find_by_key(topic, key).await?))
        };
        let by_broker = self
            .ask_each(self.brokers_of_topic(topic).await?, ask)
            .await;
        Ok(KeyMatches { by_broker })
    }

    /// Reads the stored messages queue by queue, and then follows all queues at once if the
    /// selection says so. No group's offsets move.
    pub(crate) async fn read_topic(&self, selection: &Selection, visit: Visitor<'_>) -> Result<()> {
        let Selection { topic, tags, .. } = selection;
        let mut queues = self.queues_of(topic).await?;
        if !topic.starts_with(DEAD_LETTER_PREFIX) {
            let route = self.route(topic).await?;
            let is_readable = |topic: &Topic| permits(topic, Permission::READ);
            queues.retain(|queue| {
                route
                    .topics
                    .get(&queue.broker_name)
                    .is_some_and(is_readable)
            });
        }
        ensure!(
            !queues.is_empty(),
            "{topic} has no readable queue; see its perm in topicRoute"
        );
        let start = selection.begin.map_or(Position::First, Position::Time);
        let mut followed = Vec::new();
        for queue in &queues {
            let mut cursor = self.client.cursor(TOOLS_GROUP, queue, tags).await?;
            cursor.seek(start).await?;
            read_stored(&mut cursor, selection, visit).await?;
            if selection.follow {
                followed.push(follow(cursor, selection, visit));
            }
        }
        try_join_all(followed).await?;
        Ok(())
    }

    pub(crate) async fn send(&self, message: Message) -> Result<Receipt> {
        let producer = self.client.producer(PRODUCER_GROUP)?;
        Ok(producer.send(message).await?)
    }

    /// Has one member of a group handle a message once. No offset moves.
    pub(crate) async fn consume_directly(
        &self,
        id: &str,
        group: &str,
        client_id: &str,
    ) -> Result<DirectResult> {
        Ok(self.admin.consume_directly(id, group, client_id).await?)
    }

    pub(crate) async fn open_transactions(
        &self,
        target: &Target,
        search: TransactionSearch,
    ) -> Result<Vec<OpenTransaction>> {
        let inherited = search == TransactionSearch::WithInherited;
        let mut open = Vec::new();
        for address in self.masters(target).await? {
            open.extend(self.admin.at(&address).open_transactions(inherited).await?);
        }
        Ok(open)
    }

    pub(crate) async fn end_transaction(&self, id: &str, decision: Decision) -> Result<()> {
        let commit = decision == Decision::Commit;
        Ok(self.admin.settle_transaction(id, commit).await?)
    }
}

/// Reads up to the end that the queue has now, or to the end of the selection.
async fn read_stored(cursor: &mut Cursor, selection: &Selection, visit: Visitor<'_>) -> Result<()> {
    let range = cursor.range().await?;
    while cursor.offset() < range.end {
        let messages = cursor.pull(Duration::ZERO).await?;
        for message in &messages {
            if selection.includes(message) {
                visit(message, &range)?;
            }
        }
        let last = messages.last();
        if last.is_none_or(|last| selection.is_too_late(last)) {
            break;
        }
    }
    Ok(())
}

/// Reads messages as they arrive. If the selection has no end, only an error ends this.
async fn follow(mut cursor: Cursor, selection: &Selection, visit: Visitor<'_>) -> Result<()> {
    let range = cursor.range().await?;
    loop {
        for message in &cursor.pull(FOLLOW_WAIT).await? {
            if selection.is_too_late(message) {
                return Ok(());
            }
            if selection.includes(message) {
                visit(message, &range)?;
            }
        }
    }
}

/// `keys` are joined by spaces.
pub(crate) fn new_message(topic: &str, body: &str, tag: &str, keys: &str) -> Message {
    let mut message = Message::new(topic, body.to_owned());
    for key in keys.split_whitespace() {
        message = message.key(key);
    }
    message.tag(tag)
}
