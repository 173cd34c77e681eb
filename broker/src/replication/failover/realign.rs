//! Making a follower's log a part of its master's, before it copies the rest. Whatever is dropped
//! for that is kept in the side folder.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_core::State;
use retrorocket_message::record::OVERHEAD_BYTES;
use retrorocket_message::{Epoch, LogOffset};
use retrorocket_store::Store;

use super::local_replica::LocalReplica;
use super::stream::Offer;

#[derive(Debug, thiserror::Error)]
pub(super) enum RealignError {
    #[error(
        "this store's messages were not written under failover, and the master does not have them. \
         Nothing was changed here. To follow the master, move this store away. Only if its messages \
         matter more than the master's, which are then lost, run `mqadmin electMaster --force`"
    )]
    UnsharedPast,
    #[error(
        "this replica has to refill, but the master's own log is damaged. Nothing was changed \
         here. Hand over to another replica with `mqadmin electMaster`, or stop the master and run \
         `retrorocket store repair`"
    )]
    MasterDamaged,
    #[error("this replica is about to refill, and waits for the controllers to know that")]
    NotYetAnnounced,
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Why a replica drops messages that its master has, or had.
#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Refill {
    #[error("the log is damaged at offset {0}")]
    Damaged(LogOffset),
    #[error("the master has already deleted what this log would go on with")]
    TooFarBehind,
    #[error("this log and the master's have nothing in common")]
    OtherHistory,
}

pub(super) struct Realigner {
    pub(super) replica: Arc<LocalReplica>,
    pub(super) store: Arc<Store>,
    pub(super) state: State,
    /// The last record of this log, if a master has sent other bytes for it.
    pub(super) disputed: Mutex<Option<(Epoch, LogOffset)>>,
}

impl Realigner {
    /// This may wait for the disk.
    pub(super) fn realign(&self, offer: &Offer) -> Result<(), RealignError> {
        let identity = &self.replica.identity;
        let log = self.store.log();
        let Some(shared_end) = identity.history().shared_end(log.end(), &offer.history) else {
            return self.allow_if_possibly_shared(offer);
        };
        match self.reason_to_refill(offer, shared_end)? {
            Some(reason) => self.refill(offer, reason, shared_end)?,
            None if shared_end < log.end() => self.cut(shared_end)?,
            None => {}
        }
        // A cut may have left a last record that the master no longer has.
        if let Some(reason) = self.reason_to_refill(offer, log.end())? {
            self.refill(offer, reason, log.end())?;
        }
        Ok(identity.save_history(offer.history.up_to(log.end()))?)
    }

    /// A log whose epochs are unknown, as after only the log was restored, may still be a part of
    /// the master's. Its last record then matches, which is checked before anything is taken.
    fn allow_if_possibly_shared(&self, offer: &Offer) -> Result<(), RealignError> {
        let end = self.store.log().end();
        if end > offer.log_end || self.reason_to_refill(offer, end)?.is_some() {
            return Err(RealignError::UnsharedPast);
        }
        Ok(())
    }

    /// The first damage in this log that a master whose log starts at `masters_start` can mend.
    pub(super) fn mendable_damage(
        &self,
        masters_start: LogOffset,
    ) -> io::Result<Option<LogOffset>> {
        let log = self.store.log();
        let damage = self.store.damage();
        match damage.first() {
            Some(first) if first >= masters_start.max(log.start()) && first < log.end() => {
                Ok(Some(first))
            }
            Some(_) => damage.forget().map(|()| None),
            None => Ok(None),
        }
    }

    fn reason_to_refill(&self, offer: &Offer, shared_end: LogOffset) -> io::Result<Option<Refill>> {
        let log = self.store.log();
        let disputed = self
            .disputed
            .lock()
            .filter(|(epoch, _)| *epoch == offer.history.epoch());
        if let Some((_, record)) = disputed {
            self.store.check_record_at(record)?;
        }
        let damage = self.mendable_damage(offer.log_start)?;
        // The follower asks again for its last record, to compare that.
        let first_needed = log.last_record_offset().unwrap_or(log.end());
        Ok(if log.end() == LogOffset::ZERO {
            None
        } else if first_needed.min(shared_end) < offer.log_start {
            Some(Refill::TooFarBehind)
        } else if let Some(first) = damage.filter(|first| *first < shared_end) {
            Some(Refill::Damaged(first))
        } else if disputed.is_some() || (log.start() > LogOffset::ZERO && shared_end <= log.start())
        {
            Some(Refill::OtherHistory)
        } else {
            None
        })
    }

    fn refill(
        &self,
        offer: &Offer,
        reason: Refill,
        shared_end: LogOffset,
    ) -> Result<(), RealignError> {
        let identity = &self.replica.identity;
        if identity.history().epoch() == Epoch::ZERO && !matches!(reason, Refill::Damaged(_)) {
            return Err(RealignError::UnsharedPast);
        }
        if offer.is_damaged {
            return Err(RealignError::MasterDamaged);
        }
        self.announce_refill()?;
        tracing::warn!(cause = %reason, "refilling from the master");
        let log = self.store.log();
        // A cut copies what it drops, so beyond one file it is cheaper to keep the files whole.
        let is_worth_a_cut = |from: LogOffset| {
            from > log.start()
                && log.end().distance_from(from) <= self.store.config().log_file_bytes
        };
        match reason {
            Refill::Damaged(first) if is_worth_a_cut(first) => self.cut(first.min(shared_end))?,
            _ => self.clear()?,
        }
        *self.disputed.lock() = None;
        Ok(())
    }

    /// Fails until no election counts on what this replica holds.
    fn announce_refill(&self) -> Result<(), RealignError> {
        let identity = &self.replica.identity;
        if identity.standing().is_clean {
            identity.begin_unclean_run()?;
            self.replica.report_now();
            return Err(RealignError::NotYetAnnounced);
        }
        Ok(())
    }

    fn cut(&self, offset: LogOffset) -> Result<(), RealignError> {
        let bytes = self.store.log().end().distance_from(offset);
        // Any of the dropped records may have been the delivery of a delayed message.
        self.state
            .delay_progress
            .rewind(bytes / OVERHEAD_BYTES as u64)?;
        let copy = match self.store.truncate(offset) {
            // No record starts there. A queue's entry is damaged, or the logs only seem related.
            // Or a damaged block cannot be read, and so not be copied.
            Err(error)
                if error.kind() == io::ErrorKind::InvalidData
                    || self.store.damage().first().is_some() =>
            {
                self.announce_refill()?;
                return Ok(self.clear()?);
            }
            result => result?,
        };
        tracing::warn!(bytes, copy = %copy.display(), "cut the end of the log, and kept a copy");
        Ok(self.fit_tables()?)
    }

    fn clear(&self) -> io::Result<()> {
        self.state.delay_progress.rewind(u64::MAX)?;
        let copy = self.store.clear()?;
        tracing::warn!(
            copy = %copy.display(),
            "emptied the log, and kept its files; delete them once they are not needed"
        );
        self.fit_tables()
    }

    fn fit_tables(&self) -> io::Result<()> {
        self.state.queue_starts.move_empty_queues()?;
        self.state.hidden.clamp_to_queues()?;
        self.state.offsets.clamp_to_queues()?;
        self.state.delay_progress.clamp_to_queues()
    }
}
