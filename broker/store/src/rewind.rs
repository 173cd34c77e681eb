//! What failover needs of a store: holding messages back from readers, changing sides, and cutting the log.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::Waker;

use crate::Store;
use crate::batch::{Role, stored_draft};
use crate::disk::unusable;
use crate::queue::Queue;
use crate::side::{Checkpoint, FORMAT, LastRecord};

impl Store {
    /// Readers see the log up to here. Without failover that is its end.
    pub fn visible_end(&self) -> u64 {
        self.log.visible.load(Acquire)
    }

    /// Shows the log up to an offset, or with none all that it has or gets. What was shown stays so.
    pub fn show_up_to(&self, end: Option<u64>) {
        let mut writer = self.writer.lock();
        writer.withholds = end.is_some();
        self.log
            .visible
            .fetch_max(end.unwrap_or(u64::MAX).min(self.log_end()), Release);
        drop(writer);
        self.on_shown.wake();
    }

    /// Follows, and hides the whole log. For before there are readers.
    pub fn withhold(&self) {
        self.follow();
        self.log.visible.store(0, Release);
    }

    /// Wakes once, after the next [`show_up_to`](Self::show_up_to).
    pub fn wake_on_shown(&self, waker: &Waker) {
        self.on_shown.add(waker);
    }

    /// The offset after a queue's last visible message.
    pub fn visible_queue_end(&self, queue: &Queue) -> io::Result<u64> {
        let (end, visible) = (queue.range().end, self.visible_end());
        if visible >= self.log_end() {
            Ok(end)
        } else {
            queue.first_at(visible)
        }
    }

    /// Once this returns, only a master's bytes are appended, and they wait to be shown.
    pub fn follow(&self) {
        let mut writer = self.writer.lock();
        (writer.is_following, writer.withholds) = (true, true);
    }

    /// Takes new messages from here on.
    pub fn lead(&self) -> io::Result<()> {
        self.pull_back_tombstones()?;
        self.writer.lock().is_following = false;
        Ok(())
    }

    /// A deletion that lies past the end would swallow what is stored next.
    fn pull_back_tombstones(&self) -> io::Result<()> {
        let (_writer, mut tombstones, end) =
            (self.writer.lock(), self.tombstones(), self.log_end());
        tombstones
            .topics
            .values_mut()
            .for_each(|tombstone| tombstone.log_offset = tombstone.log_offset.min(end));
        if tombstones != *self.tombstones.read() {
            self.side.save_tombstones(&tombstones)?;
            *self.tombstones.write() = tombstones;
        }
        Ok(())
    }

    /// Drops the log from a record's start on, keeping a copy. The store must be following. After a crash part
    /// way it opens with the tail still there. Keys of dropped records stay in the index, where lookups pass over them.
    pub fn cut(&self, offset: u64) -> io::Result<std::path::PathBuf> {
        self.checkpoint()?;
        let (end, queues) = (self.log_end(), self.queues.all());
        if offset < self.log_start() {
            return Err(unusable(format!(
                "log offset {offset} has already been deleted here"
            )));
        }
        let mut scan_from = self.log_start();
        for queue in &queues {
            let last_kept = queue
                .entry(queue.first_at(offset)?.wrapping_sub(1))?
                .filter(|entry| !entry.is_blank());
            scan_from = last_kept.map_or(scan_from, |entry| entry.log_offset.max(scan_from));
        }
        let (mut last_record, mut transactions) = (None, self.writer.lock().transactions.clone());
        let kept = self.log.scan(scan_from..offset, |record| {
            last_record = Some(LastRecord {
                log_offset: record.log_offset(),
                store_time: record.store_time(),
            });
            Ok(())
        })?;
        if kept.offset != offset {
            return Err(unusable(format!(
                "no record starts at {}",
                self.log.place(offset)
            )));
        }
        self.log.scan(offset..end, |record| {
            if let Role::Decides(prepared) = Role::of(&stored_draft(&record)) {
                transactions.note(Role::Prepares, prepared);
            }
            Ok(())
        })?;
        transactions.open.split_off(&offset);
        let copy = self.keep_copy(offset..end)?;

        let (mut checkpointed, index) = (self.checkpointing.lock(), self.index.lock());
        let (_draining, _syncing, mut writer) = (
            self.draining.lock(),
            self.syncing.lock(),
            self.writer.lock(),
        );
        let index = index.heads.last().cloned();
        let checkpoint = Checkpoint {
            format: FORMAT,
            log_offset: offset,
            last_record,
            index,
            transactions,
            is_replica: true,
            is_final: false,
        };
        let rewind = || {
            self.side.reset_synced_mark(offset)?;
            self.side.save_checkpoint(&checkpoint, 0)?;
            queues.iter().try_for_each(|queue| {
                let first_cut = queue.first_at(offset)?;
                if first_cut < queue.range().end {
                    queue.restart_at(first_cut)
                } else {
                    Ok(())
                }
            })
        };
        rewind().inspect_err(|error| self.fail(format!("cannot cut the log: {error}")))?;
        [&self.log.visible, &self.log.synced, &self.log.end]
            .iter()
            .for_each(|mark| _ = mark.fetch_min(offset, Release));
        (
            *checkpointed,
            writer.last_record,
            writer.transactions,
            writer.has_debris,
        ) = (offset, last_record, checkpoint.transactions, true);
        self.clear_debris(&mut writer)?;
        drop(writer);
        self.pull_back_tombstones().map(|()| copy)
    }
}
