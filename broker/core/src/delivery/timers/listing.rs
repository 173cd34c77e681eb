//! Telling an operator what waits.

use std::collections::BinaryHeap;
use std::io;

use retrorocket_message::properties::{self, KEYS};
use retrorocket_message::{MessageId, UnixMillis};

use super::Timers;
use super::queues::Timer;

const MAX_LISTED: usize = 1000;
const MAX_KEYS_CHARS: usize = 200;

pub struct ListedTimer {
    pub id: MessageId,
    pub topic: String,
    pub keys: String,
    pub due: UnixMillis,
}

#[derive(Default)]
pub struct TimerListing {
    pub total: u64,
    pub last_due: Option<UnixMillis>,
    /// Those that cannot be read, or whose topic has been deleted, are left out.
    pub soonest: Vec<ListedTimer>,
}

impl Timers {
    /// This reads the entry of every timer that waits, and holds deliveries up for a block at a time.
    pub fn list(&self) -> io::Result<TimerListing> {
        let blocks = self.when_replayed(|state| {
            io::Result::Ok(Vec::from_iter(state.waiting.earliest.keys().copied()))
        })?;
        let mut listing = TimerListing::default();
        let mut soonest = BinaryHeap::new();
        let mut visit = |timer: Timer| {
            listing.total += 1;
            listing.last_due = listing.last_due.max(Some(timer.due));
            if soonest.len() < MAX_LISTED {
                soonest.push(timer);
            } else if let Some(mut latest) = soonest.peek_mut()
                && timer < *latest
            {
                *latest = timer;
            }
        };
        for block in blocks {
            self.when_replayed(|state| state.waiting.scan(&self.queues, block, &mut visit))?;
        }
        let soonest = soonest.into_sorted_vec().into_iter();
        listing.soonest = soonest.filter_map(|timer| self.describe(timer)).collect();
        Ok(listing)
    }

    fn describe(&self, timer: Timer) -> Option<ListedTimer> {
        let mut buffer = Vec::new();
        let record = self.queues.message(timer.offset, &mut buffer).ok()??;
        let keys = properties::get_str(record.properties, KEYS).unwrap_or_default();
        Some(ListedTimer {
            id: record.id(),
            topic: self.live_destination(&record)?.topic.into(),
            keys: keys.chars().take(MAX_KEYS_CHARS).collect(),
            due: timer.due,
        })
    }
}
