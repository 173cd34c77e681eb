//! A message in the application's hands, and how the application's verdict on it gets back.

use std::fmt;
use std::ops::Deref;

use tokio::sync::mpsc::UnboundedSender;

use crate::message::MAX_DELAY_LEVEL;
use crate::received::Received;
use crate::remote_queue::BROKER_CHOOSES_DELAY;

/// How a delivery ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Ack,
    Retry {
        delay_level: i32,
    },
    DeadLetter,
    /// The application dropped the delivery without a verdict.
    Dropped,
    /// The delivery was taken out of the inbox before the application saw it.
    Withdrawn,
}

/// What a delivery sends back when it ends, which it does exactly once.
pub(super) struct Outcome {
    pub(super) message: Received,
    pub(super) verdict: Verdict,
}

/// A [`Received`] message that waits for a verdict. If it is dropped without one, it is delivered
/// again after a second.
#[must_use = "a delivery that is dropped comes again"]
pub struct Delivery {
    message: Received,
    outcomes: UnboundedSender<Outcome>,
    verdict: Verdict,
}

impl Delivery {
    pub(super) fn new(message: Received, outcomes: &UnboundedSender<Outcome>) -> Self {
        Self {
            message,
            outcomes: outcomes.clone(),
            verdict: Verdict::Dropped,
        }
    }

    pub(super) fn reports_to(&self, outcomes: &UnboundedSender<Outcome>) -> bool {
        self.outcomes.same_channel(outcomes)
    }

    /// The outcome is sent when `self` is dropped at the end of this call.
    pub(super) fn end_with(mut self, verdict: Verdict) {
        self.verdict = verdict;
    }

    /// The message is handled. The group's offset follows within a second.
    pub fn ack(self) {
        self.end_with(Verdict::Ack);
    }

    /// Has the message delivered again later, with growing delays, until the group's retry limit
    /// makes it a dead letter. An orderly or broadcasting consumer gets it again itself after a
    /// second, without limit.
    pub fn retry(self) {
        self.end_with(Verdict::Retry {
            delay_level: BROKER_CHOOSES_DELAY,
        });
    }

    /// Like [`retry`](Self::retry), but after this level of the broker's `messageDelayLevel`.
    pub fn retry_after_level(self, level: u32) {
        let delay_level = level.min(MAX_DELAY_LEVEL) as i32;
        self.end_with(Verdict::Retry { delay_level });
    }

    /// Gives up: the message goes to the topic `%DLQ%<group>`.
    pub fn dead_letter(self) {
        self.end_with(Verdict::DeadLetter);
    }
}

impl Deref for Delivery {
    type Target = Received;

    fn deref(&self) -> &Received {
        &self.message
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        _ = self.outcomes.send(Outcome {
            message: self.message.clone(),
            verdict: self.verdict,
        });
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Delivery").field(&self.message).finish()
    }
}
