//! A consumer group's dead letters: their states, and resending or discarding them.
//!
//! A message stays in the dead-letter queue whatever is done with it, so its state is kept beside
//! it, in ways that Java servers offer too. When all are resent, the tools' own consumer group
//! commits its offset past each. A single message gets a *mark* in the name servers' table.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use retrorocket_client::admin::BrokerAdmin;
use retrorocket_client::{Error, MessageQueue, Position, Received};
use retrorocket_message::names::{self, TOOLS_GROUP};
use retrorocket_remoting::code;

use super::Cluster;
use super::survey::Broker;

/// A dead-letter topic has just this one queue on each broker.
const QUEUE_ID: i32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LetterState {
    Waiting,
    Resent,
    Discarded,
}

impl LetterState {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Resent => "resent",
            Self::Discarded => "discarded",
        }
    }
}

/// Which dead letter is meant. The time tells it from one at the same offset of an earlier queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LetterId {
    pub(crate) broker_name: String,
    pub(crate) offset: u64,
    pub(crate) stored_millis: i64,
}

impl LetterId {
    pub(crate) fn parse(key: &str) -> Option<Self> {
        let (offset, rest) = key.split_once('@')?;
        let (stored_millis, broker_name) = rest.split_once('@')?;
        Some(Self {
            broker_name: broker_name.into(),
            offset: offset.parse().ok()?,
            stored_millis: stored_millis.parse().ok()?,
        })
    }

    pub(crate) fn key(&self) -> String {
        format!(
            "{}@{}@{}",
            self.offset, self.stored_millis, self.broker_name
        )
    }

    fn of(message: &Received) -> Self {
        Self {
            broker_name: message.queue().broker_name.clone(),
            offset: message.offset(),
            stored_millis: message.record().store_time().get(),
        }
    }
}

#[derive(Clone)]
struct LetterQueue {
    held: Range<u64>,
    /// The messages before this offset that have no mark were resent.
    resent_to: u64,
}

/// A group's dead letters on the brokers that answered, as they were at one moment.
#[derive(Clone)]
pub(crate) struct DeadLetters {
    pub(crate) group: String,
    by_broker: BTreeMap<String, LetterQueue>,
    marks: BTreeMap<LetterId, LetterState>,
}

impl DeadLetters {
    pub(crate) fn queues(&self) -> Vec<MessageQueue> {
        let broker_names = self.by_broker.keys();
        broker_names
            .map(|name| queue_on(name, &self.group))
            .collect()
    }

    pub(crate) fn state(&self, letter: &LetterId) -> LetterState {
        let queue = self.by_broker.get(&letter.broker_name);
        match self.marks.get(letter) {
            Some(state) => *state,
            None if queue.is_some_and(|queue| letter.offset < queue.resent_to) => {
                LetterState::Resent
            }
            None => LetterState::Waiting,
        }
    }

    /// How many wait on each broker that has any.
    pub(crate) fn waiting(&self) -> Vec<u64> {
        let counts = self.by_broker.keys().map(|name| self.waiting_on(name));
        counts.filter(|count| *count > 0).collect()
    }

    pub(super) fn waiting_on(&self, broker_name: &str) -> u64 {
        let Some(queue) = self.by_broker.get(broker_name) else {
            return 0;
        };
        let not_resent = queue.resent_to..queue.held.end;
        let is_among =
            |id: &&LetterId| id.broker_name == broker_name && not_resent.contains(&id.offset);
        let marked = self.marks.keys().filter(is_among).count() as u64;
        (not_resent.end - not_resent.start).saturating_sub(marked)
    }

    /// Leaves out the letters that have come since `earlier`.
    pub(crate) fn limit_to(&mut self, earlier: &Self) {
        for (name, queue) in &mut self.by_broker {
            let earlier_end = earlier
                .by_broker
                .get(name)
                .map_or(0, |queue| queue.held.end);
            queue.held.end = queue.held.end.min(earlier_end).max(queue.resent_to);
        }
    }
}

impl Cluster {
    /// Fails for an unknown group, which must not pass for one without dead letters.
    pub(crate) async fn dead_letters(&self, group: &str) -> Result<DeadLetters> {
        let mut letters = DeadLetters {
            group: group.into(),
            by_broker: BTreeMap::new(),
            marks: self.marks_of(group).await?,
        };
        let topic = names::dead_letter_topic(group);
        // The first dead letter creates the topic.
        if self.find_route(&topic).await?.is_none() {
            self.group(group).await?;
            return Ok(letters);
        }
        let ask = async |_: BrokerAdmin, broker: &Broker| {
            let queue = queue_on(&broker.name, group);
            let cursor = self.client.cursor(TOOLS_GROUP, &queue, "*").await?;
            let held = cursor.range().await?;
            // A Java broker keeps the offset of a topic that is deleted and made again.
            let committed = Some(cursor.offset()).filter(|offset| *offset <= held.end);
            let resent_to = committed.unwrap_or(0).max(held.start);
            Ok((broker.name.clone(), LetterQueue { held, resent_to }))
        };
        let queues = self
            .ask_each(self.brokers_of_topic(&topic).await?, ask)
            .await;
        letters.by_broker.extend(queues);
        Ok(letters)
    }

    async fn marks_of(&self, group: &str) -> Result<BTreeMap<LetterId, LetterState>> {
        let parse = |(key, value): (String, String)| {
            let states = [LetterState::Resent, LetterState::Discarded];
            let state = states.into_iter().find(|state| state.name() == value)?;
            Some((LetterId::parse(&key)?, state))
        };
        let table = self.kv_namespace(&namespace_of(group)).await?;
        Ok(table.into_iter().filter_map(parse).collect())
    }

    /// Visits each dead letter that is waiting.
    pub(crate) async fn visit_dead_letters(
        &self,
        letters: &DeadLetters,
        mut visit: impl AsyncFnMut(&Received) -> Result<()>,
    ) -> Result<()> {
        for (broker_name, queue) in &letters.by_broker {
            let source = queue_on(broker_name, &letters.group);
            let mut cursor = self.client.cursor(TOOLS_GROUP, &source, "*").await?;
            cursor.seek(Position::Offset(queue.resent_to)).await?;
            // A resent message that fails again comes back, and must not be visited in this run.
            let end = queue.held.end;
            while cursor.offset() < end {
                let pulled = cursor.pull(Duration::ZERO).await;
                let messages = pulled.map_err(|error| explain_pull_error(error, &source.topic))?;
                if messages.is_empty() {
                    break;
                }
                for message in messages.iter().filter(|message| message.offset() < end) {
                    if letters.state(&LetterId::of(message)) == LetterState::Waiting {
                        visit(message).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The dead letters that can be resent. A broker whose master is away is noted as missed.
    pub(crate) async fn plan_resend(&self, group: &str) -> Result<DeadLetters> {
        let mut letters = self.dead_letters(group).await?;
        for broker in self.brokers().await? {
            let may_have_some =
                letters.by_broker.contains_key(&broker.name) || broker.reader().is_none();
            if broker.master().is_none() && may_have_some {
                self.note_missed(&broker.name);
                letters.by_broker.remove(&broker.name);
            }
        }
        Ok(letters)
    }

    /// Resends the planned letters that are still waiting. `on_resent` hears of each at once, so that
    /// the caller knows how far this got if it fails.
    pub(crate) async fn resend_dead_letters(
        &self,
        planned: &DeadLetters,
        mut on_resent: impl FnMut(&Received) -> Result<()>,
    ) -> Result<()> {
        let group = &planned.group;
        let topic = names::dead_letter_topic(group);
        let resend = async |message: &Received| {
            let master = self.master_named(&message.queue().broker_name).await?;
            master.resend_dead_letter(group, message).await?;
            let next_offset = message.offset() as i64 + 1;
            master
                .set_offset(TOOLS_GROUP, &topic, QUEUE_ID, next_offset)
                .await?;
            on_resent(message)
        };
        let resend_all = async {
            let mut letters = self.plan_resend(group).await?;
            letters.limit_to(planned);
            self.visit_dead_letters(&letters, resend).await
        };
        self.with_lock(planned.queues(), resend_all).await
    }

    /// Returns the message, if it can be put into this state.
    pub(crate) async fn plan_letter(
        &self,
        group: &str,
        letter: &LetterId,
        wanted: LetterState,
    ) -> Result<Received> {
        let state = self.dead_letters(group).await?.state(letter);
        ensure!(
            state != wanted && state != LetterState::Resent,
            "this dead letter has been {} already",
            state.name()
        );
        // A mark that only some name servers have would be missed while those are away.
        let mut answers = self.survey().await.name_servers.iter();
        ensure!(
            answers.all(|answer| answer.registrations.is_ok()),
            "a single dead letter can be handled only while every name server answers"
        );
        let queue = queue_on(&letter.broker_name, group);
        let message = self.message_at(&queue, letter.offset).await?;
        ensure!(
            LetterId::of(&message) == *letter,
            "this dead letter is gone"
        );
        Ok(message)
    }

    /// Resends or discards one dead letter.
    pub(crate) async fn settle_letter(
        &self,
        group: &str,
        letter: &LetterId,
        wanted: LetterState,
    ) -> Result<()> {
        let queue = queue_on(&letter.broker_name, group);
        self.with_lock(vec![queue], self.settle_locked(group, letter, wanted))
            .await
    }

    async fn settle_locked(
        &self,
        group: &str,
        letter: &LetterId,
        wanted: LetterState,
    ) -> Result<()> {
        let message = self.plan_letter(group, letter, wanted).await?;
        if wanted == LetterState::Resent {
            let master = self.master_named(&letter.broker_name).await?;
            master.resend_dead_letter(group, &message).await?;
        }
        for server in self.name_servers_to_change().await? {
            let marked = server
                .admin
                .put_kv(&namespace_of(group), &letter.key(), wanted.name())
                .await;
            marked.with_context(|| {
                format!(
                    "it was {}, but may still be shown as waiting",
                    wanted.name()
                )
            })?;
        }
        let letters = self.dead_letters(group).await?;
        let has_expired = |id: &LetterId| {
            let queue = letters.by_broker.get(&id.broker_name);
            queue.is_some_and(|queue| id.offset < queue.held.start)
        };
        self.drop_marks(group, has_expired).await
    }

    pub(super) async fn drop_marks(
        &self,
        group: &str,
        is_stale: impl Fn(&LetterId) -> bool,
    ) -> Result<()> {
        for letter in self.marks_of(group).await?.into_keys().filter(is_stale) {
            for server in self.name_servers_to_change().await? {
                server
                    .admin
                    .delete_kv(&namespace_of(group), &letter.key())
                    .await?;
            }
        }
        Ok(())
    }

    async fn master_named(&self, broker_name: &str) -> Result<BrokerAdmin> {
        let master = self
            .survey()
            .await
            .broker(broker_name)
            .and_then(Broker::master);
        let master = master.with_context(|| format!("{broker_name} has no master"))?;
        Ok(self.admin.at(&master.address))
    }
}

fn namespace_of(group: &str) -> String {
    format!("DEAD_LETTERS_OF_{group}")
}

fn queue_on(broker_name: &str, group: &str) -> MessageQueue {
    MessageQueue::new(names::dead_letter_topic(group), broker_name, QUEUE_ID)
}

/// A Java broker creates a dead-letter topic without the permission to read it.
fn explain_pull_error(error: Error, topic: &str) -> anyhow::Error {
    if error.code() == Some(code::NO_PERMISSION) {
        anyhow!("{error}; on a Java broker, first run updateTopic -t {topic} -r 1 -w 1 -p 6")
    } else {
        error.into()
    }
}
