//! The work behind appends: syncing the log, writing queues and index, and checkpoints.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use retrorocket_message::LogOffset;

use crate::checkpoints::{Checkpoint, FORMAT};
use crate::config::FlushPolicy;
use crate::store::Store;

/// With more entries than this waiting for a sync, a drain syncs first, since it could not write
/// them.
const MAX_UNSYNCED_ENTRIES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    Routine,
    Close,
}

impl Store {
    /// Syncs the log as far as it is written, for everyone who waits.
    pub fn sync(&self) -> io::Result<()> {
        let syncer = self.log.syncer();
        let end = self.log.end();
        if syncer.sync_files(end)? {
            self.raise_sync_mark(end);
        }
        if self.config.flush == FlushPolicy::BeforeVisible {
            // An append moves the log's end before it lists its entries, so it has to finish first.
            let writer = self.log.writer();
            let mut publisher = self.queues.publisher();
            publisher.publish_synced(end);
            let watched = publisher.finish();
            drop(writer);
            watched.wake();
        }
        syncer.announce(end);
        Ok(())
    }

    fn raise_sync_mark(&self, end: LogOffset) {
        // Losing the mark only makes recovery less sure of what was synced.
        _ = self.checkpoints.raise_sync_mark(end);
    }

    /// Writes the keys and the queue entries that are in memory.
    pub fn drain(&self) -> io::Result<()> {
        if self.queues.unsynced_entries() > MAX_UNSYNCED_ENTRIES {
            self.sync()?;
        }
        let index_result = self.index.drain();
        let queues_result = self.queues.drain();
        let result = index_result.and(queues_result);
        self.drain_failed.store(result.is_err(), Relaxed);
        result
    }

    /// Makes everything stored so far durable, queues and index included, and records that.
    pub fn checkpoint(&self) -> io::Result<()> {
        let result = self.write_checkpoint(Occasion::Routine);
        self.checkpoint_failed.store(result.is_err(), Relaxed);
        result
    }

    fn write_checkpoint(&self, occasion: Occasion) -> io::Result<()> {
        let mut checkpoints = self.checkpoints.writer();
        let mut index = self.index.writer();

        // Appends are held up only while the parts are read at one log offset.
        let writer = self.log.writer();
        index.take_queued();
        let log_offset = self.log.end();
        let last_record = writer.last_record();
        let transactions = self.transactions.snapshot();
        drop(writer);

        index.write_taken()?;
        if occasion == Occasion::Close {
            index.seal()?;
        }
        let index_time = index.full_files_time();
        let checkpoint = Checkpoint {
            format: FORMAT,
            log_offset,
            last_record,
            index: index.last_head(),
            transactions,
            is_replica: self.config.is_replica,
            is_final: occasion == Occasion::Close,
        };
        drop(index);

        self.sync()?;
        self.queues.drain()?;
        self.health.after_sync(self.queues.sync())?;
        self.health.after_sync(self.index.sync())?;
        checkpoints.save(&checkpoint, index_time)
    }

    /// Frees the reserve if the volume is full. Call this before the writes of a stop.
    pub fn make_room_to_stop(&self) {
        // If this fails, those writes say what is wrong.
        _ = self.space.release_reserve_if_full();
    }

    /// Refuses further appends, and leaves the store as a clean Java broker would.
    pub fn close(&self) -> io::Result<()> {
        let mut writer = self.log.writer();
        writer.set_refusal(Some("the broker is stopping".into()));
        // That refusal alone would let a batch through that may pass the volume's limit.
        writer.set_epoch(None);
        writer.clear_dirty_tail()?;
        drop(writer);
        // The messages are safe even if there is no room for the rest.
        self.sync()?;
        self.write_checkpoint(Occasion::Close)?;
        self.tombstones.fold_journal()?;
        self.checkpoints.clear_abort()
    }
}
