//! Deleting a topic.

use std::io;

use retrorocket_message::Epoch;
use retrorocket_message::config::Tombstone;

use super::append::AppendError;
use super::copy::IMPOSSIBLE_QUEUE_OFFSET;
use crate::fences::Fence;
use crate::queues::folder_name;
use crate::store::Store;

impl Store {
    /// Keeps new records out of a topic. Hold the fence from before the topic's messages are
    /// deleted until no sender can find the topic any more.
    pub fn fence_topic(&self, topic: &str) -> Fence<'_> {
        self.fences.raise(topic)
    }

    /// When this returns, the topic's messages are gone for good. Its queues keep their numbering.
    pub fn delete_topic(&self, epoch: Epoch, topic: &str) -> io::Result<()> {
        // This does most of the waiting for the disk before appends are held up.
        self.sync()?;
        let syncer = self.log.syncer();
        let writer = self.log.writer();
        if writer.epoch() != Some(epoch) {
            return Err(io::Error::other(AppendError::Deposed));
        }
        // If a power loss could take the log below the tombstone, it would hide later messages.
        let end = self.log.end();
        if syncer.sync_files(end)? {
            self.raise_sync_mark(end);
        }
        let queues = self.queues.of_topic(topic);
        let tombstone = Tombstone {
            log_offset: end,
            time: self.config.clock.wall_time(),
            queue_ends: queues
                .iter()
                .map(|queue| (queue.id, queue.next_offset()))
                .collect(),
        };
        self.tombstones.add(topic, &tombstone, self.log.start())?;
        let mut publisher = self.queues.publisher();
        publisher.discard_unsynced(topic);
        publisher.finish().wake();
        self.apply_tombstone(topic, &tombstone)
    }

    /// Takes over a master's deletion, whether or not this log has reached it. Returns whether the
    /// deletion was new here.
    pub fn copy_tombstone(&self, topic: &str, tombstone: &Tombstone) -> io::Result<bool> {
        let _writer = self.log.writer();
        if folder_name(topic.as_bytes()).is_none()
            || self.tombstones.get(topic).as_ref() == Some(tombstone)
        {
            return Ok(false);
        }
        self.tombstones.add(topic, tombstone, self.log.start())?;
        self.apply_tombstone(topic, tombstone)?;
        Ok(true)
    }

    /// Brings a topic's queues in line with its tombstone. A queue that has later entries keeps
    /// those.
    pub(crate) fn apply_tombstone(&self, topic: &str, tombstone: &Tombstone) -> io::Result<()> {
        for &id in tombstone.queue_ends.keys() {
            self.queues.get_or_add(topic, id);
        }
        let queues = self.queues.of_topic(topic);
        // Every queue is hidden before any file is touched, in case that fails.
        for queue in &queues {
            queue.hide_before(tombstone.log_offset)?;
        }
        for queue in &queues {
            let end = tombstone
                .queue_ends
                .get(&queue.id)
                .copied()
                .unwrap_or_default();
            let end = end.min(IMPOSSIBLE_QUEUE_OFFSET);
            let range = queue.range();
            // A re-created queue whose messages have all expired is further than the tombstone
            // says, and its last file holds its position.
            if range.is_empty() && range.end <= end {
                queue.clear(end)?;
            }
        }
        self.queues.remove_folder_of(topic);
        Ok(())
    }
}
