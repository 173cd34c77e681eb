//! Storing the short batches of several callers with one write.
//!
//! A caller offers its batch, lets other callers run, and then claims it. The first to claim stores
//! all that has been offered. If anything stands in the way of that, each caller appends its own
//! batch and so gets its own error.

use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_message::{Epoch, LogOffset};

use super::append::AppendError;
use crate::batch::Batch;
use crate::log::LogWriter;
use crate::store::Store;

/// A longer batch is worth a write of its own.
const MAX_OFFERED_BYTES: usize = 4 << 10;
const MAX_OFFERS: usize = 128;

/// One caller's place among the offers. It is used again and again.
#[derive(Default)]
pub struct Offer(Arc<Mutex<Offered>>);

#[derive(Default)]
struct Offered {
    batch: Batch,
    epoch: Epoch,
    outcome: Outcome,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Outcome {
    #[default]
    Waiting,
    /// The log ended here after the write.
    Stored(LogOffset),
    Declined,
}

#[derive(Default)]
pub(crate) struct Offers {
    waiting: Mutex<Vec<Arc<Mutex<Offered>>>>,
    /// Only the holder of the log's writer takes this lock.
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    offers: Vec<Arc<Mutex<Offered>>>,
    joined: Batch,
}

impl Store {
    /// Returns whether the batch was taken. If so, it must be [claimed](Self::claim) soon.
    #[inline]
    pub fn offer(&self, offer: &Offer, epoch: Epoch, batch: &mut Batch) -> bool {
        if batch.byte_length() > MAX_OFFERED_BYTES {
            return false;
        }
        let mut waiting = self.offers.waiting.lock();
        if waiting.len() >= MAX_OFFERS {
            return false;
        }
        let mut offered = offer.0.lock();
        std::mem::swap(&mut offered.batch, batch);
        offered.epoch = epoch;
        offered.outcome = Outcome::Waiting;
        waiting.push(offer.0.clone());
        true
    }

    /// Gives an offered batch back, with the result that [`append`](Self::append) would have had.
    pub fn claim(&self, offer: &Offer, batch: &mut Batch) -> Result<LogOffset, AppendError> {
        if offer.0.lock().outcome == Outcome::Waiting {
            match self.ready_writer() {
                Ok(writer) => self.store_offers(writer),
                Err(_) => self.decline_offers(&self.log.writer()),
            }
        }
        let mut offered = offer.0.lock();
        std::mem::swap(&mut offered.batch, batch);
        let Offered { epoch, outcome, .. } = *offered;
        drop(offered);
        match outcome {
            Outcome::Stored(end) => Ok(end),
            Outcome::Waiting | Outcome::Declined => self.append(epoch, batch),
        }
    }

    /// Every offer has its outcome before the writer is released.
    fn store_offers(&self, mut writer: LogWriter<'_>) {
        let mut taken = self.offers.taken.lock();
        let Taken { offers, joined } = &mut *taken;
        std::mem::swap(offers, &mut self.offers.waiting.lock());
        self.reuse_batch(joined);
        offers.retain(|offer| {
            let mut offered = offer.lock();
            let is_of_this_epoch = writer.epoch() == Some(offered.epoch);
            if is_of_this_epoch {
                joined.extend(&offered.batch);
            } else {
                offered.outcome = Outcome::Declined;
            }
            is_of_this_epoch
        });
        if offers.is_empty() {
            return;
        }

        let watched = self.store_batch(&mut writer, joined).ok();
        let outcome = match watched {
            Some(_) => Outcome::Stored(self.log.end()),
            None => Outcome::Declined,
        };
        let mut places = joined.items.iter().map(|item| item.placed);
        for offer in offers.drain(..) {
            let mut offered = offer.lock();
            offered.outcome = outcome;
            for (item, placed) in offered.batch.items.iter_mut().zip(&mut places) {
                item.placed = placed;
            }
        }
        joined.clear();
        drop(taken);
        if let Some(watched) = watched {
            self.announce_append(writer, watched);
        }
    }

    /// Holding the writer makes sure that nobody is storing them just now.
    fn decline_offers(&self, _writer: &LogWriter<'_>) {
        let waiting = std::mem::take(&mut *self.offers.waiting.lock());
        for offer in waiting {
            offer.lock().outcome = Outcome::Declined;
        }
    }
}
