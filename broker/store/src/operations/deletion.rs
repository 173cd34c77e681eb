//! Deleting a topic.

use std::io;

use retrorocket_message::config::Tombstone;
use retrorocket_message::{Epoch, QueueOffset};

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
    /// The caller holds the topic's fence, so appends to other topics need not be held up.
    pub fn delete_topic(&self, epoch: Epoch, topic: &str) -> io::Result<()> {
        let _deleting = self.deleting.lock();
        let writer = self.log.writer();
        if writer.epoch() != Some(epoch) {
            return Err(io::Error::other(AppendError::Deposed));
        }
        let mut tombstone = Tombstone {
            log_offset: self.log.end(),
            time: self.config.clock.wall_time(),
            ..Tombstone::default()
        };
        drop(writer);
        for queue in self.queues.of_topic(topic) {
            if queue.next_offset() > QueueOffset::ZERO {
                tombstone.queue_ends.insert(queue.id, queue.next_offset());
            }
        }
        // If a power loss could take the log below the tombstone, it would hide later messages.
        self.sync()?;
        self.tombstones.add(topic, &tombstone, self.log.start())?;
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
