//! Consumer offsets: for each topic, group and queue, the next message to consume.
//!
//! Consumers commit to a follower while there is no master. The follower keeps such a commit over
//! the master's offset for as long as the commit is further, until the master has been told.

mod entries;
mod files;
mod recent;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use retrorocket_message::consumer::OffsetTable;
use retrorocket_message::names::{GroupName, TopicName};
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_service::files::load_java_json;
use retrorocket_store::{Config, Store};

pub use self::entries::OffsetsFull;
use self::entries::{ByQueue, Entries, Key, KeyRef};
use self::files::Journal;
pub(crate) use self::files::fold_journal as fold_offset_journal;
use self::recent::RecentCommits;
use crate::settings::BrokerSettings;
use crate::table::{Change, Cursor, Page, PageLimits, Promotion, Table, Timing};

/// The whole table is read this many entries at a time, so that commits can go on in between.
const SNAPSHOT_ENTRIES: usize = 1024;

/// One group's offset in one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub topic: TopicName,
    pub group: GroupName,
    pub queue_id: QueueId,
    pub offset: QueueOffset,
}

/// The entries of one of Java's tables. A negative offset means that there is none.
fn entries_of(table: &OffsetTable) -> impl Iterator<Item = (Key, ByQueue)> {
    table.offset_table.iter().filter_map(|(joined, queues)| {
        let (topic, group) = joined.split_once('@')?;
        let typed = |(id, offset): (&i32, &i64)| {
            Some((QueueId::from_wire(*id)?, QueueOffset::from_wire(*offset)?))
        };
        Some((
            KeyRef { topic, group }.to_key(),
            queues.iter().filter_map(typed).collect(),
        ))
    })
}

fn to_wire(queues: ByQueue) -> BTreeMap<i32, i64> {
    let to_wire = |(id, offset): (QueueId, QueueOffset)| (id.to_wire(), offset.to_wire());
    queues.into_iter().map(to_wire).collect()
}

/// The file has the form of Java's, and only its keys count.
fn unreported_path(config: &Config) -> PathBuf {
    config.side_path("slaveCommits.json")
}

/// What the files hold.
struct Saved {
    cursor: Cursor,
    journal: Option<Journal>,
    unreported: OffsetTable,
}

pub struct Offsets {
    store: Arc<Store>,
    /// This is to be locked through [`entries`](Self::entries).
    state: Mutex<Entries>,
    recent: RecentCommits,
    /// The lock is held across a save.
    saved: Mutex<Saved>,
}

impl Offsets {
    pub(crate) fn read_file(config: &Config) -> io::Result<OffsetTable> {
        files::read(config)
    }

    pub(crate) fn load(store: Arc<Store>) -> io::Result<Self> {
        let mut state = Entries::default();
        for (key, queues) in entries_of(&Self::read_file(store.config())?) {
            state.load(key, queues);
        }
        let unreported = load_java_json(&unreported_path(store.config()))?.unwrap_or_default();
        for (key, queues) in entries_of(&unreported) {
            state
                .unreported
                .insert(key, queues.into_keys().map(|id| (id, None)).collect());
        }
        let saved = Saved {
            cursor: state.offsets.cursor().with_copy(),
            journal: None,
            unreported,
        };
        Ok(Self {
            store,
            state: Mutex::new(state),
            recent: RecentCommits::default(),
            saved: Mutex::new(saved),
        })
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        let mut state = self.state.lock();
        self.recent.empty_into(&mut state);
        state
    }

    pub fn get(&self, topic: &str, group: &str, queue_id: QueueId) -> Option<QueueOffset> {
        self.entries().get(KeyRef { topic, group }, queue_id)
    }

    /// Sets an offset on the master. With none, the group has no offset in the queue any more.
    pub(crate) fn set(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        offset: Option<QueueOffset>,
    ) -> Result<(), OffsetsFull> {
        self.entries()
            .commit(KeyRef { topic, group }, queue_id, offset)
    }

    /// Like [`set`](Self::set), but seldom takes the table's lock.
    #[inline]
    pub(crate) fn set_from_pull(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        offset: QueueOffset,
    ) -> Result<(), OffsetsFull> {
        let key = KeyRef { topic, group };
        if self.recent.overwrite(key, queue_id, offset) {
            return Ok(());
        }
        let mut state = self.state.lock();
        state.commit(key, queue_id, Some(offset))?;
        self.recent.add_slot(&state, key, queue_id, offset);
        Ok(())
    }

    /// Sets an offset on a follower, and remembers to tell the master.
    pub(crate) fn set_unreported(
        &self,
        topic: &str,
        group: &str,
        queue_id: QueueId,
        offset: Option<QueueOffset>,
    ) -> Result<(), OffsetsFull> {
        let key = KeyRef { topic, group };
        let mut state = self.entries();
        let before = state.get(key, queue_id);
        state.commit(key, queue_id, offset)?;
        if offset != before {
            state
                .unreported
                .entry(key.to_key())
                .or_default()
                .entry(queue_id)
                .or_insert(before);
        }
        Ok(())
    }

    /// Each group that has offsets in a topic, with those.
    pub fn groups_of(&self, topic: &str) -> BTreeMap<GroupName, BTreeMap<QueueId, QueueOffset>> {
        let state = self.entries();
        let mut found = BTreeMap::new();
        for group in state.groups_by_topic.of(topic) {
            let queues = state.offsets.get(&KeyRef { topic, group });
            found.insert(group.clone(), queues.cloned().unwrap_or_default());
        }
        found
    }

    pub(crate) fn topics_of(&self, group: &str) -> Vec<TopicName> {
        self.entries().topics_by_group.of(group).cloned().collect()
    }

    /// One group's offsets in one topic.
    pub fn of_group(&self, topic: &str, group: &str) -> BTreeMap<QueueId, QueueOffset> {
        let state = self.entries();
        state
            .offsets
            .get(&KeyRef { topic, group })
            .cloned()
            .unwrap_or_default()
    }

    /// One group's offsets, by topic.
    pub fn all_of_group(&self, group: &str) -> BTreeMap<TopicName, BTreeMap<QueueId, QueueOffset>> {
        let mut by_topic = BTreeMap::new();
        for topic in self.topics_of(group) {
            let offsets = self.of_group(&topic, group);
            by_topic.insert(topic, offsets);
        }
        by_topic
    }

    pub(crate) fn forget_group(&self, group: &str) {
        for topic in self.topics_of(group) {
            self.entries().remove(
                &KeyRef {
                    topic: &topic,
                    group,
                }
                .to_key(),
            );
        }
    }

    /// Visits every entry, without holding the lock for long.
    fn visit_all(&self, mut visit: impl FnMut(Key, ByQueue)) {
        let mut left = usize::MAX;
        let mut entries = Vec::new();
        while left > 0 {
            let copy = |key: &Key, queues: &ByQueue| entries.push((key.clone(), queues.clone()));
            left = self
                .entries()
                .offsets
                .visit_some(left, SNAPSHOT_ENTRIES, copy);
            for (key, queues) in entries.drain(..) {
                visit(key, queues);
            }
        }
    }

    pub fn java_table(&self) -> OffsetTable {
        let mut table = OffsetTable::default();
        self.visit_all(|key, queues| {
            table.offset_table.insert(key.joined(), to_wire(queues));
        });
        table
    }

    /// Takes over the whole table of a master that sends no pages. Like a Java slave, this keeps
    /// the entries that the master lacks.
    pub fn adopt(&self, table: &OffsetTable) {
        for (key, queues) in entries_of(table) {
            self.entries().adopt(&key, queues);
        }
    }

    /// The commits that the master should be told of. Those that are no further than the master's
    /// offset give way to it here. Call this only once the master's whole table has been applied.
    pub fn commits_to_report(&self) -> Vec<Commit> {
        let mut state = self.entries();
        let keys: Vec<Key> = state.unreported.keys().cloned().collect();
        let mut commits = Vec::new();
        for key in keys {
            let masters = state.masters_offsets(&key);
            state.adopt(&key, masters);
            for &queue_id in state
                .unreported
                .get(&key)
                .into_iter()
                .flat_map(BTreeMap::keys)
            {
                if let Some(offset) = state.get(key.as_ref(), queue_id) {
                    commits.push(Commit {
                        topic: key.topic.clone(),
                        group: key.group.clone(),
                        queue_id,
                        offset,
                    });
                }
            }
        }
        commits
    }

    /// The master has taken this commit.
    pub fn mark_reported(&self, commit: &Commit) {
        let key = Key {
            topic: commit.topic.clone(),
            group: commit.group.clone(),
        };
        let mut state = self.entries();
        let unreported = state.unreported.get_mut(&key);
        if let Some(masters) = unreported.and_then(|queues| queues.get_mut(&commit.queue_id)) {
            *masters = Some(commit.offset);
        }
        let masters = state.masters_offsets(&key);
        state.adopt(&key, masters);
    }

    /// After a crash or a cut, a queue may be shorter than its consumers had read, and they must
    /// not skip what is sent next. The result is saved at once, or a second crash would bring the
    /// old offsets back among new messages.
    pub fn clamp_to_queues(&self) -> io::Result<()> {
        self.entries().unreported.clear();
        let mut has_clamped = false;
        self.visit_all(|key, queues| {
            for (queue_id, offset) in queues {
                let end = self.store.queues().range(&key.topic, queue_id).end;
                if offset > end {
                    retrorocket_service::warn_throttled!(
                        group = %key.group,
                        topic = %key.topic,
                        queue = %queue_id,
                        %offset,
                        %end,
                        "an offset lay past its queue's end"
                    );
                    self.entries().set(key.as_ref(), queue_id, end);
                    has_clamped = true;
                }
            }
        });
        if has_clamped { self.save() } else { Ok(()) }
    }

    /// The changes since a cursor, and the cursor after them. Returns none if the table no longer
    /// lists them all.
    fn lines_since(&self, mut cursor: Cursor) -> Option<(Vec<u8>, Cursor)> {
        let mut lines = Vec::new();
        loop {
            let page = self.changes_since(cursor, PageLimits::DEFAULT);
            if page.starts_copy() {
                return None;
            }
            lines.extend_from_slice(page.lines());
            cursor = page.next();
            if page.has_latest_change() {
                return Some((lines, cursor));
            }
        }
    }

    fn write_whole(&self, saved: &mut Saved) -> io::Result<()> {
        let cursor = self.cursor().with_copy();
        let table = self.java_table();
        self.sync_retries()?;
        saved.journal = files::write_whole(self.store.config(), &table)?;
        saved.cursor = cursor;
        Ok(())
    }

    /// An offset may have passed a message because its retry was stored, so the log must be safe
    /// before the offset is saved.
    fn sync_retries(&self) -> io::Result<()> {
        self.store.sync()
    }

    /// After a lossy election, a commit that was made here may stem from the log that was lost. It
    /// is lowered to what `cut_of` gives for its queue.
    pub fn lower_unreported(&self, cut_of: impl Fn(&str, QueueId) -> Option<QueueOffset>) {
        let mut state = self.entries();
        for (key, queues) in state.unreported.clone() {
            for (queue_id, masters) in queues {
                let limit =
                    cut_of(&key.topic, queue_id).map(|cut| cut.max(masters.unwrap_or_default()));
                if let Some(limit) = limit
                    && state.get(key.as_ref(), queue_id) > Some(limit)
                {
                    state.set(key.as_ref(), queue_id, limit);
                }
            }
        }
    }

    fn unreported_table(&self) -> OffsetTable {
        let mut table = OffsetTable::default();
        for (key, queues) in &self.entries().unreported {
            table.offset_table.insert(
                key.joined(),
                queues.keys().map(|id| (id.to_wire(), 0)).collect(),
            );
        }
        table
    }
}

impl Table for Offsets {
    fn name(&self) -> &'static str {
        "consumerOffset"
    }

    fn timing(&self) -> Timing {
        Timing::AfterLog
    }

    fn cursor(&self) -> Cursor {
        self.entries().offsets.cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.entries().offsets.changes_since(cursor, limits)
    }

    fn apply(&self, page: &Page) -> io::Result<()> {
        let changes = Change::<Key, ByQueue>::all_in(page)?;
        let mut state = self.entries();
        let absent = state.offsets.follow_copy(page, &changes);
        let has_removals =
            !absent.is_empty() || changes.iter().any(|change| change.value.is_none());
        // The master may never have heard of these, so commits that were made here stay.
        for key in absent {
            state.adopt(&key, ByQueue::new());
        }
        for Change { key, value } in changes {
            match value {
                Some(queues) => state.adopt(&key, queues),
                None => state.remove(&key),
            }
        }
        drop(state);
        // The master saves a removal before it answers, so that no crash brings the offsets back.
        if has_removals { self.save() } else { Ok(()) }
    }

    fn save_interval(&self, settings: &BrokerSettings) -> Duration {
        settings.offset_save_interval
    }

    fn save(&self) -> io::Result<()> {
        let config = self.store.config();
        let mut saved = self.saved.lock();
        let unreported = self.unreported_table();
        if unreported != saved.unreported {
            config
                .disk
                .save_java_json(&unreported_path(config), &unreported)?;
            saved.unreported = unreported;
        }
        if self.cursor().with_copy() == saved.cursor {
            return Ok(());
        }
        // After an error the journal is not put back, so the next save writes the whole table.
        if let Some(mut journal) = saved
            .journal
            .take()
            .filter(|journal| journal.has_room(config))
            && let Some((lines, cursor)) = self.lines_since(saved.cursor)
        {
            self.sync_retries()?;
            journal.append(config, &lines)?;
            saved.journal = Some(journal);
            saved.cursor = cursor;
            return Ok(());
        }
        self.write_whole(&mut saved)
    }

    fn close(&self) -> io::Result<()> {
        self.save()?;
        if files::has_journal(self.store.config()) {
            self.write_whole(&mut self.saved.lock())?;
        }
        Ok(())
    }

    fn forget_topic(&self, topic: &str) {
        let mut state = self.entries();
        let groups: Vec<GroupName> = state.groups_by_topic.of(topic).cloned().collect();
        for group in groups {
            state.remove(&Key {
                topic: TopicName::existing(topic),
                group,
            });
        }
    }

    /// A clean replica took each offset only after the log below it, so only those that were
    /// committed here can lie too far on. That keeps a handover short, however large the table is.
    fn on_promotion(&self, promotion: Promotion) -> io::Result<()> {
        if promotion != Promotion::Election {
            return self.clamp_to_queues();
        }
        self.lower_unreported(|topic, queue_id| {
            Some(self.store.queues().range(topic, queue_id).end)
        });
        self.entries().unreported.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests;
