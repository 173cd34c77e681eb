//! Deleting a topic. Its records stay in the log, so a synced tombstone hides them from every reader and rebuild.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use retrorocket_message::now_millis;
use retrorocket_remoting::bodies::{Tombstone, Tombstones};

use crate::Store;

impl Store {
    pub fn is_deleted(&self, topic: &[u8], log_offset: u64) -> bool {
        let tombstones = self.tombstones.read();
        let tombstone = std::str::from_utf8(topic)
            .ok()
            .and_then(|topic| tombstones.topics.get(topic));
        tombstone.is_some_and(|tombstone| log_offset < tombstone.log_offset)
    }

    /// The offset at which a queue's present life began.
    pub fn first_offset(&self, topic: &str, queue_id: u32) -> u64 {
        let tombstones = self.tombstones.read();
        tombstones
            .topics
            .get(topic)
            .and_then(|tombstone| tombstone.queue_ends.get(&queue_id))
            .copied()
            .unwrap_or(0)
    }

    pub fn tombstones(&self) -> Tombstones {
        self.tombstones.read().clone()
    }

    /// When this returns, the topic's messages are gone for good. Its queues keep their numbering.
    pub fn delete_topic(&self, topic: &str) -> io::Result<()> {
        // Most of the wait for the disk, before appends are held up.
        self.sync()?;
        let _syncing = self.syncing.lock();
        let mut writer = self.writer.lock();
        // If a power loss could take the log below the tombstone, later messages would fall under it.
        self.sync_files(self.log_end())?;
        let queue_ends = self
            .queues
            .of_topic(topic)
            .iter()
            .map(|queue| (queue.id, queue.next.load(Relaxed)))
            .collect();
        let tombstone = Tombstone {
            log_offset: self.log_end(),
            time: now_millis(),
            queue_ends,
        };
        self.save_tombstone(topic, &tombstone)?;
        writer
            .unpublished
            .retain(|(queue, _)| *queue.topic != *topic);
        self.bury(topic, &tombstone)
    }

    /// Takes over a master's deletion, whether or not this log has reached it. True if it was news.
    pub fn copy_tombstone(&self, topic: &str, tombstone: &Tombstone) -> io::Result<bool> {
        let _writer = self.writer.lock();
        if crate::queues::folder_name(topic.as_bytes()).is_none()
            || self.tombstones.read().topics.get(topic) == Some(tombstone)
        {
            return Ok(false);
        }
        self.save_tombstone(topic, tombstone)?;
        self.bury(topic, tombstone).map(|()| true)
    }

    fn save_tombstone(&self, topic: &str, tombstone: &Tombstone) -> io::Result<()> {
        let mut tombstones = self.tombstones();
        tombstones
            .topics
            .retain(|_, old| old.log_offset > self.log_start());
        tombstones.topics.insert(topic.into(), tombstone.clone());
        self.side.save_tombstones(&tombstones)?;
        *self.tombstones.write() = tombstones;
        Ok(())
    }

    /// Brings a topic's queues in line with its tombstone. A queue that has later entries keeps those.
    pub(crate) fn bury(&self, topic: &str, tombstone: &Tombstone) -> io::Result<()> {
        tombstone
            .queue_ends
            .keys()
            .for_each(|&id| drop(self.queues.get_or_add(topic, id)));
        let queues = self.queues.of_topic(topic);
        // Every queue is hidden before any file is touched, in case that fails.
        queues
            .iter()
            .try_for_each(|queue| queue.hide_before(tombstone.log_offset))?;
        for queue in queues.iter().filter(|queue| queue.range().is_empty()) {
            let end = tombstone
                .queue_ends
                .get(&queue.id)
                .map_or(0, |end| *end.min(&(1 << 56)));
            // A re-created queue whose messages have all expired is further, and its last file holds its position.
            if queue.range().end <= end {
                queue.restart_at(end)?;
            }
        }
        _ = std::fs::remove_dir(self.queues.folder.join(topic));
        Ok(())
    }
}
