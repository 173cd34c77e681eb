//! Simulated time, and the phases of a history.

use std::time::{Duration, Instant};

/// Counts the steps of a history.
pub(crate) type Tick = u64;

const TICK_DURATION: Duration = Duration::from_millis(100);
/// At this tick everything is repaired, and no fault follows.
const REPAIR_TICK: Tick = 500;
/// At this tick the clients stop, so that the followers can copy the last messages.
const WORKLOAD_END_TICK: Tick = 700;
const LAST_TICK: Tick = 750;

pub(crate) struct Clock {
    tick: Tick,
    now: Instant,
}

impl Clock {
    pub(crate) fn new() -> Self {
        Self {
            tick: 0,
            now: Instant::now(),
        }
    }

    pub(crate) fn advance(&mut self) {
        self.tick += 1;
        self.now += TICK_DURATION;
    }

    pub(crate) fn tick(&self) -> Tick {
        self.tick
    }

    pub(crate) fn now(&self) -> Instant {
        self.now
    }

    pub(crate) fn allows_faults(&self) -> bool {
        self.tick < REPAIR_TICK
    }

    pub(crate) fn is_repair_due(&self) -> bool {
        self.tick == REPAIR_TICK
    }

    pub(crate) fn allows_workload(&self) -> bool {
        self.tick < WORKLOAD_END_TICK
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.tick >= LAST_TICK
    }
}
