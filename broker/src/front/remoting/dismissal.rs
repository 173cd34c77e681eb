//! Sending a follower's clients back to the stable address, when that has led them here.
//!
//! Their routes never change, so they would stay on their connections for good, and the master
//! would not get their heartbeats.

use std::task::Context;
use std::time::{Duration, Instant};

use retrorocket_service::clock::monotonic_now;
use retrorocket_service::wake::Alarm;

/// By then the stable address leads to the new master.
const SWITCH_TIME: Duration = Duration::from_secs(2);
/// A pull that is on its way when the connection closes would wait for 30 s. A refused one waits
/// for 3 s, so pulls are refused for this long first.
const REFUSAL_TIME: Duration = Duration::from_millis(250);
/// A busy producer may always have a send under way, so the wait for a quiet moment is bounded.
const CLOSING_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Serving,
    RefusingPulls,
    ClosingWhenQuiet,
    Closing,
}

/// It begins when a request of the connection is relayed, which shows that the client takes this
/// broker for the master.
pub(super) struct Dismissal {
    refuses_from: Instant,
    alarm: Alarm,
}

impl Dismissal {
    pub(super) fn begin() -> Self {
        Self {
            refuses_from: monotonic_now() + SWITCH_TIME,
            alarm: Alarm::default(),
        }
    }

    pub(super) fn stage(&self) -> Stage {
        let now = monotonic_now();
        if now < self.refuses_from {
            Stage::Serving
        } else if now < self.refuses_from + REFUSAL_TIME {
            Stage::RefusingPulls
        } else if now < self.refuses_from + REFUSAL_TIME + CLOSING_TIME {
            Stage::ClosingWhenQuiet
        } else {
            Stage::Closing
        }
    }

    /// Returns the stage, and has the task woken for the next.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Stage {
        let stage = self.stage();
        match stage {
            Stage::Serving => self.alarm.wake_by(self.refuses_from, cx),
            Stage::RefusingPulls => self.alarm.wake_by(self.refuses_from + REFUSAL_TIME, cx),
            Stage::ClosingWhenQuiet => self
                .alarm
                .wake_by(self.refuses_from + REFUSAL_TIME + CLOSING_TIME, cx),
            Stage::Closing => {}
        }
        stage
    }
}
