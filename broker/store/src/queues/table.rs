//! The table of all queues, and the entries that they still hold in memory.

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard, RwLock};
use retrorocket_message::names::TopicName;
use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::disk::{Disk, SyncError};
use retrorocket_service::resources::{descriptor_limit, shrink_if_sparse};

use super::entry::{ENTRY_BYTES, Entry};
use super::queue::Queue;
use crate::config::Config;
use crate::file::{self, DeferredSyncs};
use crate::segments::SegmentKind;

/// Java checked no names, so a log may hold a topic that cannot be a folder's name. Such a topic
/// gets no queue.
#[inline]
pub fn folder_name(topic: &[u8]) -> Option<&str> {
    let name = std::str::from_utf8(topic).ok()?;
    let is_usable = !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']);
    is_usable.then_some(name)
}

/// Queues take a quarter of the descriptors, which leaves most to connections.
pub(crate) fn open_file_limit() -> usize {
    (descriptor_limit() / 4).clamp(16, 16_384)
}

/// An entry that consumers may see only once its record is synced.
struct Unsynced {
    queue: Arc<Queue>,
    entry: Entry,
}

#[derive(Default)]
struct Backlog {
    unsynced: VecDeque<Unsynced>,
    /// The queues whose tails hold entries.
    undrained: Vec<Arc<Queue>>,
    undrained_entries: usize,
}

type ById = HashMap<QueueId, Arc<Queue>>;

/// The offset that the next message of an empty queue gets.
#[derive(Clone, Copy)]
struct Position {
    id: QueueId,
    next: QueueOffset,
}

#[derive(Default)]
struct Table {
    live: HashMap<TopicName, ById>,
    /// All that is kept of a deleted topic's queues. A topic is in one of the two maps at most.
    retired: HashMap<TopicName, Box<[Position]>>,
}

pub struct Queues {
    folder: PathBuf,
    disk: Disk,
    kind: Arc<SegmentKind>,
    deferred_syncs: Arc<DeferredSyncs>,
    table: RwLock<Table>,
    backlog: Mutex<Backlog>,
    /// How many entries the backlog has, for readers that do not take its lock.
    backlog_entries: AtomicUsize,
    draining: Mutex<()>,
}

impl Queues {
    pub(crate) fn new(config: &Config) -> Self {
        let file_bytes = config.queue_file_entries * ENTRY_BYTES;
        Self {
            folder: config.root.join("consumequeue"),
            disk: config.disk.clone(),
            kind: SegmentKind::new(
                &config.disk,
                file_bytes,
                "mapedFileSizeConsumeQueue",
                open_file_limit(),
            ),
            deferred_syncs: Arc::default(),
            table: RwLock::default(),
            backlog: Mutex::default(),
            backlog_entries: AtomicUsize::new(0),
            draining: Mutex::default(),
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Loads every queue on disk, as far as its records lie below `log_limit`. Returns the topics
    /// whose folder holds no queue, which is how Java leaves a deleted topic.
    pub(crate) fn load(&self, log_limit: LogOffset) -> io::Result<BTreeSet<String>> {
        let mut emptied = BTreeSet::new();
        for topic in file::list(&self.folder)? {
            if !topic.path.is_dir() {
                continue;
            }
            let mut has_queue = false;
            for listed in file::list(&topic.path)? {
                if let Ok(id) = listed.name.parse()
                    && listed.path.is_dir()
                {
                    self.get_or_add(&topic.name, QueueId::new(id))
                        .load(log_limit)?;
                    has_queue = true;
                }
            }
            if !has_queue {
                emptied.insert(topic.name);
            }
        }
        Ok(emptied)
    }

    /// The queue, if anything was ever stored in it or waited for.
    #[inline]
    pub fn find(&self, topic: &str, id: QueueId) -> Option<Arc<Queue>> {
        let table = self.table.read();
        if let Some(queues) = table.live.get(topic) {
            return queues.get(&id).cloned();
        }
        if !table.retired.contains_key(topic) {
            return None;
        }
        drop(table);
        self.revive(&mut self.table.write(), topic)?
            .get(&id)
            .cloned()
    }

    /// The offsets of a queue's readable messages. An unknown queue is empty, at offset zero.
    pub fn range(&self, topic: &str, id: QueueId) -> std::ops::Range<QueueOffset> {
        self.find(topic, id)
            .map(|queue| queue.range())
            .unwrap_or_default()
    }

    /// The queue, made in memory if it is new. The caller has checked that the topic can be a
    /// folder's name.
    #[inline]
    pub fn get_or_add(&self, topic: &str, id: QueueId) -> Arc<Queue> {
        self.find(topic, id).unwrap_or_else(|| self.add(topic, id))
    }

    fn new_queue(&self, topic: &TopicName, id: QueueId) -> Arc<Queue> {
        let folder = self.folder.join(&**topic).join(id.to_string());
        let segments = self.kind.in_folder(folder);
        Queue::new(topic.clone(), id, segments, self.deferred_syncs.clone()).into()
    }

    fn add(&self, topic: &str, id: QueueId) -> Arc<Queue> {
        let mut table = self.table.write();
        self.revive(&mut table, topic);
        let of_topic = table.live.entry(TopicName::existing(topic));
        let topic = of_topic.key().clone();
        let queue = of_topic.or_default().entry(id);
        queue.or_insert_with(|| self.new_queue(&topic, id)).clone()
    }

    /// Returns the topic's queues, which are made again if they were retired.
    fn revive<'t>(&self, table: &'t mut Table, topic: &str) -> Option<&'t ById> {
        if let Some((topic, positions)) = table.retired.remove_entry(topic) {
            let mut queues = ById::default();
            for Position { id, next } in positions {
                let queue = self.new_queue(&topic, id);
                queue.set_range(next..next);
                queues.insert(id, queue);
            }
            table.live.insert(topic, queues);
        }
        table.live.get(topic)
    }

    /// Frees the queues of topics that are gone, if they have no files and nobody holds one. They
    /// keep their numbering.
    pub fn retire(&self, is_gone: impl Fn(&str) -> bool) {
        let topics: Vec<TopicName> = self.table.read().live.keys().cloned().collect();
        for topic in topics.into_iter().filter(|topic| is_gone(topic)) {
            let mut table = self.table.write();
            let is_unused = |queue: &Arc<Queue>| Arc::strong_count(queue) == 1 && queue.is_bare();
            let Some(queues) = table
                .live
                .get(&topic)
                .filter(|queues| queues.values().all(is_unused))
            else {
                continue;
            };
            let positions: Box<[Position]> = queues
                .values()
                .map(|queue| Position {
                    id: queue.id,
                    next: queue.next_offset(),
                })
                .filter(|position| position.next > QueueOffset::ZERO)
                .collect();
            table.live.remove(&topic);
            shrink_if_sparse(&mut table.live);
            if !positions.is_empty() {
                table.retired.insert(topic, positions);
            }
        }
    }

    /// Visits where each queue starts, retired ones included.
    pub fn visit_starts(&self, mut visit: impl FnMut(&TopicName, QueueId, QueueOffset)) {
        let table = self.table.read();
        let live: Vec<Arc<Queue>> = table
            .live
            .values()
            .flat_map(HashMap::values)
            .cloned()
            .collect();
        let retired = table.retired.clone();
        drop(table);
        for queue in live {
            visit(&queue.topic, queue.id, queue.range().start);
        }
        for (topic, positions) in retired {
            for Position { id, next } in positions {
                visit(&topic, id, next);
            }
        }
    }

    pub(crate) fn forget_retired(&self) {
        self.table.write().retired = HashMap::default();
    }

    pub fn of_topic(&self, topic: &str) -> Vec<Arc<Queue>> {
        let mut table = self.table.write();
        let queues = self.revive(&mut table, topic);
        queues
            .into_iter()
            .flat_map(HashMap::values)
            .cloned()
            .collect()
    }

    /// Retired queues are left out.
    pub fn all(&self) -> Vec<Arc<Queue>> {
        let table = self.table.read();
        table
            .live
            .values()
            .flat_map(HashMap::values)
            .cloned()
            .collect()
    }

    /// Removes a deleted topic's folder, if no queue is left in it.
    pub(crate) fn remove_folder_of(&self, topic: &str) {
        _ = std::fs::remove_dir(self.folder.join(topic));
    }

    /// How many entries are in memory only.
    #[inline]
    pub(crate) fn backlog_entries(&self) -> usize {
        self.backlog_entries.load(Relaxed)
    }

    pub(crate) fn unsynced_entries(&self) -> usize {
        self.backlog.lock().unsynced.len()
    }

    /// The caller holds the log's writer, so that entries are published in the log's order.
    #[inline]
    pub(crate) fn publisher(&self) -> Publisher<'_> {
        Publisher {
            queues: self,
            backlog: self.backlog.lock(),
            watched: Vec::new(),
        }
    }

    /// No queue is drained while the guard lives.
    pub(crate) fn pause_draining(&self) -> MutexGuard<'_, ()> {
        self.draining.lock()
    }

    /// Writes every queue's tail to its files.
    pub(crate) fn drain(&self) -> io::Result<()> {
        let _draining = self.draining.lock();
        let mut backlog = self.backlog.lock();
        let mut undrained = std::mem::take(&mut backlog.undrained);
        backlog.undrained_entries = 0;
        self.backlog_entries.store(backlog.unsynced.len(), Relaxed);
        drop(backlog);

        let mut scratch = Vec::new();
        while let Some(queue) = undrained.last() {
            if let Err(error) = queue.drain(&mut scratch) {
                self.backlog.lock().undrained.append(&mut undrained);
                return Err(error);
            }
            undrained.pop();
        }
        Ok(())
    }

    /// Syncs all that has been written to the queues' files.
    pub(crate) fn sync(&self) -> Result<(), SyncError> {
        self.deferred_syncs.sync(&self.disk, &self.folder)
    }
}

/// Adds entries to queues.
pub(crate) struct Publisher<'a> {
    queues: &'a Queues,
    backlog: MutexGuard<'a, Backlog>,
    watched: Vec<Arc<Queue>>,
}

impl Publisher<'_> {
    #[inline]
    pub(crate) fn publish(&mut self, queue: &Arc<Queue>, entry: Entry) {
        let pushed = queue.push(entry);
        if pushed.needs_drain {
            self.backlog.undrained.push(queue.clone());
        }
        if pushed.needs_wake {
            self.watched.push(queue.clone());
        }
        self.backlog.undrained_entries += 1;
    }

    #[inline]
    pub(crate) fn publish_after_sync(&mut self, queue: &Arc<Queue>, entry: Entry) {
        self.backlog.unsynced.push_back(Unsynced {
            queue: queue.clone(),
            entry,
        });
    }

    /// Publishes the entries that have waited for the log to be synced up to `synced_end`.
    pub(crate) fn publish_synced(&mut self, synced_end: LogOffset) {
        while let Some(first) = self.backlog.unsynced.front()
            && first.entry.log_offset() < synced_end
            && let Some(Unsynced { queue, entry }) = self.backlog.unsynced.pop_front()
        {
            self.publish(&queue, entry);
        }
    }

    #[inline]
    pub(crate) fn finish(self) -> Watched {
        let entries = self.backlog.undrained_entries + self.backlog.unsynced.len();
        self.queues.backlog_entries.store(entries, Relaxed);
        Watched(self.watched)
    }
}

/// Queues that have grown while someone waits for them. They are woken after the log's writer is
/// released.
#[must_use]
pub(crate) struct Watched(Vec<Arc<Queue>>);

impl Watched {
    #[inline]
    pub(crate) fn wake(self) {
        for queue in self.0 {
            queue.wake();
        }
    }
}
