//! Noticing that the wall clock has been set. A step forward must not make files expire early.

use std::time::{Duration, Instant};

use retrorocket_message::UnixMillis;
use retrorocket_service::clock::Clock;

const MIN_STEP_MILLIS: i64 = 2000;

struct Step {
    noticed: Instant,
    millis: i64,
}

pub(crate) struct ClockSteps {
    clock: Clock,
    last_look: Instant,
    last_wall_time: UnixMillis,
    steps: Vec<Step>,
}

impl ClockSteps {
    pub(crate) fn new(clock: &Clock) -> Self {
        Self {
            last_look: clock.now(),
            last_wall_time: clock.wall_time(),
            clock: clock.clone(),
            steps: Vec::new(),
        }
    }

    /// The most that the clock has been set forward since any moment of the last `period`. A step
    /// that corrects an earlier one counts too, since files were dated in between.
    pub(crate) fn gain_within(&mut self, period: Duration) -> Duration {
        let now = self.clock.now();
        let wall_time = self.clock.wall_time();
        let expected = self.last_wall_time + (now - self.last_look);
        let millis = wall_time.get() - expected.get();
        if millis.abs() >= MIN_STEP_MILLIS {
            tracing::warn!(seconds = millis / 1000, "the host's clock has been stepped");
            self.steps.push(Step {
                noticed: now,
                millis,
            });
        }
        self.last_look = now;
        self.last_wall_time = wall_time;
        self.steps.retain(|step| now - step.noticed < period);
        let gain = self
            .steps
            .iter()
            .fold(0, |gain, step| (gain + step.millis).max(0));
        Duration::from_millis(gain as u64)
    }
}
