//! Cutting the log back to what a new master shares.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use retrorocket_message::config::TombstoneTable;
use retrorocket_message::{LogOffset, QueueOffset, UnixMillis};

use crate::checkpoints::{Checkpoint, CheckpointWriter, FORMAT};
use crate::health::unusable;
use crate::log::{LastRecord, LogWriter};
use crate::queues::Queue;
use crate::store::Store;
use crate::transactions::{OpenTransactions, Step};

impl Store {
    /// Drops the log from a record's start on, and returns the path of a copy of what was dropped.
    /// The store must be following.
    ///
    /// After a crash part way, the store opens with the tail still there. The keys of dropped
    /// records stay in the index, where lookups pass over them.
    pub fn truncate(&self, offset: LogOffset) -> io::Result<PathBuf> {
        self.checkpoint()?;
        if offset < self.log.start() {
            return Err(unusable(format!(
                "log offset {offset} has already been deleted here"
            )));
        }
        let queues = self.queues.all();
        let last_record = self.record_before(offset, &queues)?;
        let transactions = self.transactions_as_of(offset)?;
        let copy = self.log.keep_copy(offset..self.log.end())?;

        let mut checkpoints = self.checkpoints.writer();
        let index = self.index.writer();
        let _draining = self.queues.pause_draining();
        let _syncer = self.log.syncer();
        let mut writer = self.log.writer();
        let checkpoint = Checkpoint {
            format: FORMAT,
            log_offset: offset,
            last_record,
            index: index.last_head(),
            transactions,
            is_replica: true,
            is_final: false,
        };
        if let Err(error) = self.rewind_to(&checkpoint, &mut checkpoints, &queues) {
            self.health.fail(format!("cannot cut the log: {error}"));
            return Err(error);
        }
        self.transactions.replace(checkpoint.transactions);
        writer.truncate(offset, last_record)?;
        self.tombstones.clamp_to(offset)?;
        if self.damage.first().is_some_and(|first| first >= offset) {
            self.damage.forget()?;
        }
        Ok(copy)
    }

    /// Drops the whole log, so that it can be refilled from any offset. Returns the folder in which
    /// its files are kept. The store must be following.
    pub fn clear(&self) -> io::Result<PathBuf> {
        self.checkpoint()?;
        let copy = self.log.keep_files()?;
        let mut checkpoints = self.checkpoints.writer();
        let index = self.index.writer();
        let _draining = self.queues.pause_draining();
        let _syncer = self.log.syncer();
        let mut writer = self.log.writer();
        // This checkpoint fits whatever a crash leaves of the log, and has all of that read again.
        let checkpoint = Checkpoint {
            format: FORMAT,
            log_offset: LogOffset::ZERO,
            last_record: None,
            index: index.last_head(),
            transactions: OpenTransactions::default(),
            is_replica: true,
            is_final: false,
        };
        if let Err(error) = self.drop_all(&checkpoint, &mut checkpoints, &mut writer) {
            self.health.fail(format!("cannot empty the log: {error}"));
            return Err(error);
        }
        self.transactions.replace(checkpoint.transactions);
        self.damage.forget()?;
        Ok(copy)
    }

    fn drop_all(
        &self,
        checkpoint: &Checkpoint,
        checkpoints: &mut CheckpointWriter<'_>,
        writer: &mut LogWriter<'_>,
    ) -> io::Result<()> {
        self.checkpoints.reset_sync_mark(LogOffset::ZERO)?;
        checkpoints.save(checkpoint, UnixMillis::ZERO)?;
        // No queue can be retired while it is held here.
        let queues = self.queues.all();
        self.queues.forget_retired();
        for queue in &queues {
            queue.clear(QueueOffset::ZERO)?;
        }
        writer.clear()?;
        self.tombstones.replace(TombstoneTable::default())
    }

    /// Finds the record that ends at `offset`, and so checks that another starts there.
    fn record_before(
        &self,
        offset: LogOffset,
        queues: &[Arc<Queue>],
    ) -> io::Result<Option<LastRecord>> {
        // The newest queue entry below the offset saves scanning the whole log.
        let mut scan_from = self.log.start();
        for queue in queues {
            if let Some(last_kept) = queue.entry_before(queue.first_at(offset)?)? {
                scan_from = scan_from.max(last_kept.log_offset());
            }
        }
        let mut last = None;
        let end = self.log.files().scan(scan_from..offset, &mut |record| {
            last = Some(LastRecord {
                log_offset: record.log_offset(),
                store_time: record.store_time(),
            });
            Ok(())
        })?;
        if end.offset != offset {
            return Err(unusable(format!(
                "no record starts at {}",
                self.log.files().place(offset)
            )));
        }
        Ok(last)
    }

    /// A transaction whose decision is dropped is open again.
    fn transactions_as_of(&self, offset: LogOffset) -> io::Result<OpenTransactions> {
        let mut transactions = self.transactions.snapshot();
        self.log
            .files()
            .scan(offset..self.log.end(), &mut |record| {
                if let Some(Step::Decides(prepared)) = Step::of_record(&record) {
                    transactions.apply(Step::Prepares, prepared);
                }
                Ok(())
            })?;
        transactions.forget_from(offset);
        Ok(transactions)
    }

    /// The checkpoint goes back before the queues do, so that it never vouches for entries that are
    /// gone.
    fn rewind_to(
        &self,
        checkpoint: &Checkpoint,
        checkpoints: &mut CheckpointWriter<'_>,
        queues: &[Arc<Queue>],
    ) -> io::Result<()> {
        self.checkpoints.reset_sync_mark(checkpoint.log_offset)?;
        checkpoints.save(checkpoint, UnixMillis::ZERO)?;
        for queue in queues {
            let first_dropped = queue.first_at(checkpoint.log_offset)?;
            if first_dropped < queue.range().end {
                queue.restart_at(first_dropped)?;
            }
        }
        Ok(())
    }
}
