//! Consumer offsets: for each topic, group and queue, the next message to consume.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use foldhash::HashMap;
use parking_lot::Mutex;
use retrorocket_message::names;
use retrorocket_remoting::bodies::OffsetTable;
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::requests::{CommitOffset, GetConsumerOffset, Offset};
use retrorocket_service::files::load_json;
use retrorocket_store::{Config, SIDE_FOLDER, Store};

use crate::Broker;
use crate::failover::Reader;

const MAX_OFFSETS: usize = 2_000_000;

pub(crate) type ByQueue = BTreeMap<i32, i64>;

#[derive(Default)]
struct State {
    /// By topic, then by group.
    table: HashMap<String, HashMap<String, ByQueue>>,
    count: usize,
    revision: i64,
    /// On a slave, the `topic@group` and queue of each commit that the master has not heard of.
    unreported: BTreeSet<(String, i32)>,
}

impl State {
    fn get(&self, topic: &str, group: &str, queue_id: i32) -> Option<i64> {
        self.table.get(topic)?.get(group)?.get(&queue_id).copied()
    }

    /// True if that changed anything.
    fn set(&mut self, topic: &str, group: &str, queue_id: i32, offset: i64) -> bool {
        let old = match self
            .table
            .get_mut(topic)
            .and_then(|groups| groups.get_mut(group))
        {
            Some(queues) => queues.insert(queue_id, offset),
            None => self
                .table
                .entry(topic.into())
                .or_default()
                .entry(group.into())
                .or_default()
                .insert(queue_id, offset),
        };
        self.count += usize::from(old.is_none());
        self.revision = self.revision.wrapping_add((old != Some(offset)).into());
        old != Some(offset)
    }
}

fn entries(table: &OffsetTable) -> impl Iterator<Item = (&str, &str, i32, i64)> {
    let named = table
        .offset_table
        .iter()
        .filter_map(|(key, queues)| Some((key.split_once('@')?, queues)));
    named.flat_map(|((topic, group), queues)| {
        queues
            .iter()
            .map(move |(id, offset)| (topic, group, *id, *offset))
    })
}

pub(crate) struct Offsets {
    state: Mutex<State>,
    saved_revision: Mutex<i64>,
    path: PathBuf,
    unreported_path: PathBuf,
}

impl Offsets {
    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let path = config.root.join("config/consumerOffset.json");
        let unreported_path = config.root.join(SIDE_FOLDER).join("slaveCommits.json");
        // Slaves compare revisions across our restarts, so they must not repeat.
        let mut state = State {
            revision: fastrand::i64(..),
            ..State::default()
        };
        entries(&load_json(&path)?.unwrap_or_default())
            .for_each(|(topic, group, id, offset)| _ = state.set(topic, group, id, offset));
        if config.is_replica {
            let saved: OffsetTable = load_json(&unreported_path)?.unwrap_or_default();
            state.unreported = entries(&saved)
                .map(|(topic, group, id, _)| (format!("{topic}@{group}"), id))
                .collect();
        }
        Ok(Self {
            saved_revision: Mutex::new(state.revision),
            state: Mutex::new(state),
            path,
            unreported_path,
        })
    }

    /// After a crash a queue may be shorter than its consumers had read. They must not skip what is sent next.
    pub(crate) fn clamp(&self, store: &Store) {
        self.state.lock().unreported.clear();
        for (topic, group, id, offset) in entries(&self.table()) {
            let end = store
                .find_queue(topic, id as u32)
                .map_or(0, |queue| queue.range().end as i64);
            if offset > end {
                tracing::warn!(
                    "{group} was at {offset} in {topic} queue {id}, which ends at {end}"
                );
                self.state.lock().set(topic, group, id, end);
            }
        }
    }

    pub(crate) fn get(&self, topic: &str, group: &str, queue_id: i32) -> Option<i64> {
        self.state
            .lock()
            .get(topic, group, queue_id)
            .filter(|offset| *offset >= 0)
    }

    pub(crate) fn set(
        &self,
        topic: &str,
        group: &str,
        queue_id: i32,
        offset: i64,
    ) -> Result<(), Refusal> {
        let mut state = self.state.lock();
        if state.count >= MAX_OFFSETS && state.get(topic, group, queue_id).is_none() {
            return Err(Refusal::system(format!(
                "the broker holds {MAX_OFFSETS} consumer offsets, which is the limit"
            )));
        }
        state.set(topic, group, queue_id, offset);
        Ok(())
    }

    pub(crate) fn groups_of(&self, topic: &str) -> HashMap<String, ByQueue> {
        self.state
            .lock()
            .table
            .get(topic)
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn topics_of(&self, group: &str) -> Vec<String> {
        self.state
            .lock()
            .table
            .iter()
            .filter(|(_, groups)| groups.contains_key(group))
            .map(|(topic, _)| topic.clone())
            .collect()
    }

    /// `goes` is given a topic and a group.
    pub(crate) fn remove(&self, goes: impl Fn(&str, &str) -> bool) {
        let State {
            table,
            count,
            revision,
            ..
        } = &mut *self.state.lock();
        table.retain(|topic, groups| {
            for (_, queues) in groups.extract_if(|group, _| goes(topic, group)) {
                (*count, *revision) = (*count - queues.len(), revision.wrapping_add(1));
            }
            !groups.is_empty()
        });
    }

    pub(crate) fn revision(&self) -> i64 {
        self.state.lock().revision
    }

    pub(crate) fn table(&self) -> OffsetTable {
        let state = self.state.lock();
        let groups = state
            .table
            .iter()
            .flat_map(|(topic, groups)| groups.iter().map(move |group| (topic, group)));
        OffsetTable {
            offset_table: groups
                .map(|(topic, (group, queues))| (format!("{topic}@{group}"), queues.clone()))
                .collect(),
        }
    }

    pub(crate) fn save(&self, store: &Store) -> io::Result<()> {
        let mut saved = self.saved_revision.lock();
        let revision = self.revision();
        if revision == *saved {
            return Ok(());
        }
        let (table, disk) = (self.table(), &store.config().disk);
        // An offset may have passed a message because its retry was stored, so the retry must be safe first.
        store.sync()?;
        if store.config().is_replica {
            let mut unreported = OffsetTable::default();
            let commits = self.state.lock().unreported.clone();
            commits.into_iter().for_each(|(key, id)| {
                _ = unreported
                    .offset_table
                    .entry(key)
                    .or_default()
                    .insert(id, 0)
            });
            disk.save(&self.unreported_path, &unreported)?;
        }
        disk.save(&self.path, &table)?;
        *saved = revision;
        Ok(())
    }

    /// Takes a master's offsets, except where consumers got further here. Returns those, for the master to hear.
    pub(crate) fn overlay(&self, masters: &OffsetTable) -> Vec<CommitOffset> {
        let mut state = self.state.lock();
        let mut ahead = Vec::new();
        for (key, queue_id) in std::mem::take(&mut state.unreported) {
            let (topic, group) = key.split_once('@').unwrap_or_default();
            let theirs = masters
                .offset_table
                .get(&key)
                .and_then(|queues| queues.get(&queue_id))
                .copied();
            if let Some(offset) = state
                .get(topic, group, queue_id)
                .filter(|ours| Some(*ours) > theirs)
            {
                ahead.push(CommitOffset {
                    group: group.into(),
                    topic: topic.into(),
                    queue_id,
                    offset,
                });
                state.unreported.insert((key, queue_id));
            }
        }
        for (topic, group, id, offset) in entries(masters) {
            if state.unreported.is_empty()
                || !state.unreported.contains(&(format!("{topic}@{group}"), id))
            {
                state.set(topic, group, id, offset);
            }
        }
        ahead
    }

    pub(crate) fn has_unreported(&self) -> bool {
        !self.state.lock().unreported.is_empty()
    }

    pub(crate) fn mark_reported(&self, commit: &CommitOffset) {
        let mut state = self.state.lock();
        if state.get(&commit.topic, &commit.group, commit.queue_id) == Some(commit.offset) {
            state.unreported.remove(&(
                format!("{}@{}", commit.topic, commit.group),
                commit.queue_id,
            ));
            state.revision = state.revision.wrapping_add(1);
        }
    }
}

impl Broker {
    pub(crate) fn commit_offset(
        &self,
        connection: u64,
        request: CommitOffset,
    ) -> Result<(), Refusal> {
        let CommitOffset {
            group,
            topic,
            queue_id,
            offset,
        } = request;
        if self.groups.get(&group).is_none() {
            names::check_group(&group).map_err(Refusal::system)?;
        }
        // Consumers go on committing after their topic is deleted, which must not bring its offsets back.
        if self.topics.get(&topic).is_some() {
            let reader = Reader {
                connection,
                group: &group,
                topic: &topic,
                queue_id,
            };
            let offset = self
                .failover
                .as_ref()
                .and_then(|it| it.corrections.correct(&reader, offset))
                .unwrap_or(offset);
            self.offsets.set(&topic, &group, queue_id, offset)?;
            if self.is_slave() {
                self.offsets
                    .state
                    .lock()
                    .unreported
                    .insert((format!("{topic}@{group}"), queue_id));
            }
        }
        Ok(())
    }

    /// A group with no offset starts at the beginning of a young queue, so that it misses nothing sent just before.
    pub(crate) fn consumer_offset(
        &self,
        connection: u64,
        request: GetConsumerOffset,
    ) -> Result<Offset, Refusal> {
        let reader = Reader {
            connection,
            group: &request.group,
            topic: &request.topic,
            queue_id: request.queue_id,
        };
        self.failover
            .iter()
            .for_each(|failover| failover.corrections.settle(&reader));
        if let Some(offset) = self
            .offsets
            .get(&request.topic, &request.group, request.queue_id)
        {
            return Ok(Offset { offset });
        }
        let first = self
            .store
            .first_offset(&request.topic, request.queue_id as u32);
        // A failed read counts as young: the client would take an error for "start at the end".
        let is_young = self
            .store
            .find_queue(&request.topic, request.queue_id as u32)
            .is_none_or(|queue| {
                let distance = self.store.distance_from_end(&queue, first).ok().flatten();
                queue.range().start <= first
                    && distance.is_none_or(|distance| distance <= self.old_after(&self.settings()))
            });
        if is_young && request.zero_if_absent != Some(false) {
            return Ok(Offset {
                offset: first as i64,
            });
        }
        Err(Refusal::new(
            code::QUERY_NOT_FOUND,
            "Not found, V3_0_6_SNAPSHOT maybe this group consumer boot first",
        ))
    }
}
