//! The timers that are due soonest, in order. Their number is bounded. When few are left, they are
//! *refilled* from the blocks of the queue, a block at a time and while deliveries go on.

use std::collections::BTreeSet;
use std::io;

use super::queues::{Timer, TimerQueues};
use super::waiting::{Block, Waiting};

/// This many take about 7 MB.
#[cfg(not(test))]
const CAPACITY: usize = 1 << 18;
#[cfg(test)]
const CAPACITY: usize = 16;
const REFILL_BELOW: usize = CAPACITY / 4;

pub(super) struct Upcoming {
    /// Some of these may wait no longer.
    timers: BTreeSet<Timer>,
    /// No timer from this one on is taken in.
    limit: Timer,
    /// Every timer that waits and is before this one is here. During a refill it trails `limit`.
    complete_below: Timer,
    /// What the refill has yet to read, each block with its earliest timer. The earliest is last.
    unscanned: Vec<(Timer, Block)>,
}

/// It takes nothing in before its first refill, so it costs a follower no memory.
impl Default for Upcoming {
    fn default() -> Self {
        Self {
            timers: BTreeSet::new(),
            limit: Timer::MIN,
            complete_below: Timer::MIN,
            unscanned: Vec::new(),
        }
    }
}

impl Upcoming {
    #[inline]
    pub(super) fn add(&mut self, timer: Timer) {
        if timer >= self.limit {
            return;
        }
        self.timers.insert(timer);
        if self.timers.len() > CAPACITY
            && let Some(last) = self.timers.pop_last()
        {
            self.limit = last;
            self.complete_below = self.complete_below.min(last);
        }
    }

    pub(super) fn remove(&mut self, timer: Timer) {
        self.timers.remove(&timer);
    }

    /// The soonest timers that wait, as far as it is known that no other comes between them.
    pub(super) fn soonest<'a>(&'a self, waiting: &'a Waiting) -> impl Iterator<Item = Timer> + 'a {
        let known = self.timers.range(..self.complete_below).copied();
        known.filter(|timer| waiting.contains(timer.offset))
    }

    /// Reads one block if a refill is due or under way. Returns false if none is.
    pub(super) fn refill_step(
        &mut self,
        waiting: &mut Waiting,
        queues: &TimerQueues,
    ) -> io::Result<bool> {
        while self
            .timers
            .first()
            .is_some_and(|first| !waiting.contains(first.offset))
        {
            self.timers.pop_first();
        }
        if self.unscanned.is_empty() {
            if self.limit == Timer::MAX || self.timers.len() >= REFILL_BELOW {
                return Ok(false);
            }
            self.limit = Timer::MAX;
            let blocks = waiting.earliest.iter();
            self.unscanned = blocks
                .map(|(block, earliest)| (*earliest, *block))
                .collect();
            self.unscanned
                .sort_unstable_by(|left, right| right.cmp(left));
        }
        if let Some(&(_, block)) = self.unscanned.last() {
            waiting.scan(queues, block, &mut |timer| self.add(timer))?;
            self.unscanned.pop();
        }
        if self
            .unscanned
            .last()
            .is_none_or(|(earliest, _)| *earliest >= self.limit)
        {
            self.unscanned = Vec::new();
            self.complete_below = self.limit;
        }
        Ok(true)
    }
}
