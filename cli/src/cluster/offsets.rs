//! Moving a consumer group's offsets to a time, and copying them to another group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use retrorocket_client::admin::BrokerAdmin;
use retrorocket_client::{MessageQueue, Received};
use retrorocket_message::names::TOOLS_GROUP;
use retrorocket_remoting::code::CONSUMER_NOT_ONLINE;
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::ResetOffsets;

use super::Cluster;
use super::browse::at_millis;
use super::groups::{are_pull_consumers, is_broadcasting};
use super::survey::Broker;
use crate::time::Time;

/// A Java consumer pauses for ten seconds before it moves, and commits every five.
const MEMBERS_MOVE_WITHIN: Duration = Duration::from_secs(30);
const MOVE_POLL: Duration = Duration::from_millis(200);

/// Whoever reports that an offset has been stored says this too.
pub(crate) const SAVED_LATER: &str =
    "a master saves its offsets every few seconds, so a crash within that time can undo this";

/// A request to move a group's offsets in one topic to the first messages at or after a time.
pub(crate) struct Reset {
    pub(crate) group: String,
    pub(crate) topic: String,
    pub(crate) time: Time,
    pub(crate) direction: Direction,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    /// Offsets may also move forwards, past messages that the group has not consumed.
    Either,
    BackwardsOnly,
}

/// What a reset will do. Nothing has changed yet.
pub(crate) struct ResetPlan<'a> {
    reset: &'a Reset,
    /// By broker name, the master's address.
    masters: BTreeMap<String, String>,
    /// Members would overwrite stored offsets, so they are told to move instead.
    pub(crate) online_members: usize,
    /// Then the members keep their own offsets, and the brokers' say nothing of them.
    pub(crate) is_broadcasting: bool,
    pub(crate) moves: Vec<QueueMove>,
}

pub(crate) struct QueueMove {
    pub(crate) queue: MessageQueue,
    pub(crate) min_offset: i64,
    pub(crate) max_offset: i64,
    pub(crate) committed: i64,
    pub(crate) offset_at_time: i64,
    pub(crate) new_offset: i64,
}

/// A number of messages, and how many brokers they are on.
pub(crate) struct Spread {
    pub(crate) messages: i64,
    pub(crate) brokers: usize,
}

impl QueueMove {
    /// It is negative for a move backwards. Messages that have expired do not count.
    fn distance(&self) -> i64 {
        self.new_offset - self.committed.max(self.min_offset).min(self.max_offset)
    }
}

impl ResetPlan<'_> {
    pub(crate) fn skipped(&self) -> Spread {
        self.spread(QueueMove::distance)
    }

    pub(crate) fn repeated(&self) -> Spread {
        self.spread(|queue_move| -queue_move.distance())
    }

    fn spread(&self, count: impl Fn(&QueueMove) -> i64) -> Spread {
        let moved = self.moves.iter().filter(|queue_move| count(queue_move) > 0);
        let brokers: BTreeSet<_> = moved
            .clone()
            .map(|moved| &moved.queue.broker_name)
            .collect();
        Spread {
            messages: moved.map(&count).sum(),
            brokers: brokers.len(),
        }
    }
}

/// A request to copy one group's offsets to another.
pub(crate) struct OffsetCopy {
    pub(crate) source: String,
    pub(crate) destination: String,
    /// Without a topic, the offsets of all topics are copied.
    pub(crate) topic: Option<String>,
    /// Whether to copy the offsets of topics that the source no longer subscribes to.
    pub(crate) includes_unsubscribed: bool,
}

impl Cluster {
    /// Fails if the group is unknown, since its name may be misspelt, or if it would not move.
    pub(crate) async fn plan_reset<'a>(&self, reset: &'a Reset) -> Result<ResetPlan<'a>> {
        let masters = self.masters_of(self.brokers_of_topic(&reset.topic).await?)?;
        let group = self.group(&reset.group).await?;
        ensure!(
            !group.members.as_ref().is_some_and(are_pull_consumers),
            "the members of {} pull by themselves, and would take no notice of a reset; stop them \
             first",
            reset.group
        );
        let mut plan = ResetPlan {
            reset,
            masters: BTreeMap::new(),
            online_members: group.connections().len(),
            is_broadcasting: group.members.as_ref().is_some_and(is_broadcasting),
            moves: Vec::new(),
        };
        for (broker, address) in masters {
            plan.masters.insert(broker.name.clone(), address.into());
            let moves = self
                .plan_moves(&plan, broker, &self.admin.at(address))
                .await?;
            plan.moves.extend(moves);
        }
        Ok(plan)
    }

    async fn plan_moves(
        &self,
        plan: &ResetPlan<'_>,
        broker: &Broker,
        master: &BrokerAdmin,
    ) -> Result<Vec<QueueMove>> {
        let reset = plan.reset;
        let committed = committed_offsets(master, reset).await?;
        let mut moves = Vec::new();
        for stats in master.queue_stats(&reset.topic).await? {
            // A Java broker picks the offsets for members itself, and takes the nearest message.
            let offset_at_time = if plan.online_members > 0 && !broker.is_retrorocket() {
                let time = reset.time.to_system_time();
                master
                    .offset_near(&reset.topic, stats.queue.queue_id, time)
                    .await?
            } else {
                self.first_offset_from(broker, &stats.queue, &reset.time)
                    .await?
            };
            let committed = committed.get(&stats.queue).copied().unwrap_or(0);
            let new_offset = match reset.direction {
                Direction::Either => offset_at_time,
                Direction::BackwardsOnly => offset_at_time.min(committed),
            };
            moves.push(QueueMove {
                queue: stats.queue,
                min_offset: stats.min_offset,
                max_offset: stats.max_offset,
                committed,
                offset_at_time,
                new_offset,
            });
        }
        Ok(moves)
    }

    /// The offset of the first message that was stored at or after a time, or the queue's end.
    async fn first_offset_from(
        &self,
        broker: &Broker,
        queue: &MessageQueue,
        time: &Time,
    ) -> Result<i64> {
        let millis = time.bounded_millis() as i64;
        let mut cursor = self.client.cursor(TOOLS_GROUP, queue, "*").await?;
        if broker.is_retrorocket() {
            cursor.seek(at_millis(millis)).await?;
            return Ok(cursor.offset() as i64);
        }
        // A Java broker finds the nearest message, so this starts just before and reads on.
        cursor.seek(at_millis(millis - 1)).await?;
        loop {
            let messages = cursor.pull(Duration::ZERO).await?;
            let is_late_enough =
                |message: &&Received| message.record().store_time().get() >= millis;
            match messages.iter().find(is_late_enough) {
                Some(first) => return Ok(first.offset() as i64),
                None if messages.is_empty() => return Ok(cursor.offset() as i64),
                None => {}
            }
        }
    }

    /// Has an online group's members move, and returns each queue with its new offset.
    pub(crate) async fn tell_members(
        &self,
        plan: &ResetPlan<'_>,
    ) -> Result<Vec<(MessageQueue, i64)>> {
        let reset = plan.reset;
        let request = ResetOffsets {
            topic: reset.topic.clone(),
            group: reset.group.clone(),
            time: reset.time.bounded_millis() as i64,
            force: Some(reset.direction == Direction::Either),
            boundary: Some("lower".into()),
            ..ResetOffsets::default()
        };
        let mut offsets = Vec::new();
        for (name, address) in &plan.masters {
            match self.contacts.call(address, &request).await {
                Ok(reply) => offsets.extend(reply.offset_table),
                Err(CallError::Refused(refusal)) if refusal.code == CONSUMER_NOT_ONLINE => {
                    bail!("the group is not online on {name}, so it has not moved there; try again")
                }
                Err(error) => return Err(error).context(format!("{name} at {address}")),
            }
        }
        Ok(offsets)
    }

    /// Waits until the members have committed their moves forwards. A move backwards cannot be seen
    /// for certain, since they may catch up again before they commit.
    pub(crate) async fn await_skips(&self, plan: &ResetPlan<'_>) -> Result<()> {
        let deadline = Instant::now() + MEMBERS_MOVE_WITHIN;
        loop {
            let committed = self.read_back(plan).await?;
            let is_pending = |planned: &&QueueMove| {
                planned.distance() > 0 && committed.get(&planned.queue) < Some(&planned.new_offset)
            };
            let pending = plan.moves.iter().filter(is_pending).count();
            if pending == 0 {
                return Ok(());
            }
            ensure!(
                Instant::now() < deadline,
                "the members were told, but have not committed the move in {pending} of the queues"
            );
            tokio::time::sleep(MOVE_POLL).await;
        }
    }

    /// Stores an offline group's new offsets, and reads them back. `on_moved` hears of each at once,
    /// so that the caller knows how far a reset got if it fails.
    pub(crate) async fn store_offsets(
        &self,
        plan: &ResetPlan<'_>,
        mut on_moved: impl FnMut(&QueueMove) -> Result<()>,
    ) -> Result<()> {
        let Reset { group, topic, .. } = plan.reset;
        for planned in &plan.moves {
            let queue = &planned.queue;
            let address = plan.masters.get(&queue.broker_name);
            let master = self
                .admin
                .at(address.context("a broker answers under another name")?);
            master
                .set_offset(group, topic, queue.queue_id, planned.new_offset)
                .await?;
            on_moved(planned)?;
        }
        let committed = self.read_back(plan).await?;
        for QueueMove {
            queue, new_offset, ..
        } in &plan.moves
        {
            ensure!(
                committed.get(queue) == Some(new_offset),
                "the offset of queue {} on {} did not stay at {new_offset}; a consumer may be running",
                queue.queue_id,
                queue.broker_name
            );
        }
        Ok(())
    }

    async fn read_back(&self, plan: &ResetPlan<'_>) -> Result<BTreeMap<MessageQueue, i64>> {
        let mut committed = BTreeMap::new();
        for address in plan.masters.values() {
            committed.extend(committed_offsets(&self.admin.at(address), plan.reset).await?);
        }
        Ok(committed)
    }

    pub(crate) async fn copy_offsets(&self, copy: &OffsetCopy) -> Result<()> {
        let topic = copy.topic.as_deref();
        let brokers = match topic {
            Some(topic) => self.brokers_of_topic(topic).await?,
            None => self.brokers().await?.iter().collect(),
        };
        self.group(&copy.source).await?;
        for (_, address) in self.masters_of(brokers)? {
            let OffsetCopy {
                source,
                destination,
                ..
            } = copy;
            let master = self.admin.at(address);
            master
                .clone_offsets(source, destination, topic, copy.includes_unsubscribed)
                .await?;
        }
        Ok(())
    }
}

async fn committed_offsets(
    master: &BrokerAdmin,
    reset: &Reset,
) -> Result<BTreeMap<MessageQueue, i64>> {
    let progress = master.progress(&reset.group, Some(&reset.topic)).await?;
    let queues = progress.queues.into_iter();
    Ok(queues.map(|row| (row.queue, row.committed)).collect())
}
