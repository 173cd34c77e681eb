//! When the messages of one delay level fall due, by the monotonic clock.
//!
//! A message's entry holds its due time by the wall clock, which may have been set since. So it is
//! also noted between which two moments each stretch of the level arrived. A message waits its
//! delay from some time between those, whatever the wall clock says.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use retrorocket_message::{QueueOffset, UnixMillis};
use retrorocket_service::clock::Clock;

/// Messages that arrive within this time share a stretch.
const STRETCH_TIME: Duration = Duration::from_secs(1);

struct Stretch {
    end: QueueOffset,
    /// This is none for the messages that were there when the term began.
    arrived_after: Option<Instant>,
    arrived_by: Instant,
    /// What the wall clock said at `arrived_by`.
    wall_time: UnixMillis,
}

pub(super) struct Arrivals {
    /// This is none for a level that has been removed from the setting.
    delay: Option<Duration>,
    stretches: VecDeque<Stretch>,
    last_look: Option<Instant>,
}

impl Arrivals {
    pub(super) fn new(delay: Option<Duration>) -> Self {
        Self {
            delay,
            stretches: VecDeque::new(),
            last_look: None,
        }
    }

    /// Notes the messages that have arrived since the last call, and forgets those below `next`.
    /// `end` is asked for where the level ends.
    pub(super) fn look(
        &mut self,
        next: QueueOffset,
        clock: &Clock,
        end: impl FnOnce() -> QueueOffset,
    ) {
        let arrived_after = self.last_look.replace(clock.now());
        let mut seen = Stretch {
            end: end(),
            arrived_after,
            arrived_by: clock.now(),
            wall_time: clock.wall_time(),
        };
        while self
            .stretches
            .front()
            .is_some_and(|first| first.end <= next)
        {
            self.stretches.pop_front();
        }
        if let Some(last) = self.stretches.back() {
            if last.end >= seen.end {
                return;
            }
            if last
                .arrived_after
                .is_some_and(|after| seen.arrived_by - after < STRETCH_TIME)
            {
                seen.arrived_after = last.arrived_after;
                self.stretches.pop_back();
            }
        }
        self.stretches.push_back(seen);
    }

    /// `due_time` is what the entry at `offset` says. Returns none if that message has arrived since
    /// the last look.
    pub(super) fn due(&self, offset: QueueOffset, due_time: UnixMillis) -> Option<Instant> {
        let index = self
            .stretches
            .partition_point(|stretch| stretch.end <= offset);
        let stretch = self.stretches.get(index)?;
        let left = due_time.duration_since(stretch.wall_time);
        let Some(delay) = self.delay else {
            return stretch.arrived_by.checked_add(left);
        };
        let due = stretch.arrived_by + left.min(delay);
        Some(
            stretch
                .arrived_after
                .map_or(due, |after| due.max(after + delay)),
        )
    }
}
