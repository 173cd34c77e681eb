//! A message in the application's hands.

use std::fmt;
use std::ops::Deref;

use tokio::sync::mpsc::UnboundedSender;

use crate::Received;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Done,
    /// By the broker, after this delay level; 0 lets it choose.
    Retry(i32),
    DeadLetter,
    Dropped,
    /// Taken out of the inbox before the application saw it.
    Withdrawn,
}

pub(super) type Settlements = UnboundedSender<(Received, Verdict)>;

/// A [`Received`] message that waits for a verdict. If it is dropped without one, it is delivered again after a second.
#[must_use = "a delivery that is dropped comes again"]
pub struct Delivery {
    message: Received,
    settlements: Settlements,
    verdict: Verdict,
}

impl Delivery {
    pub(super) fn new(message: Received, settlements: &Settlements) -> Self {
        Self {
            message,
            settlements: settlements.clone(),
            verdict: Verdict::Dropped,
        }
    }

    pub(super) fn is_from(&self, settlements: &Settlements) -> bool {
        self.settlements.same_channel(settlements)
    }

    pub(super) fn settle(mut self, verdict: Verdict) {
        self.verdict = verdict;
    }

    /// The message is handled. The group's offset follows within a second.
    pub fn ack(self) {
        self.settle(Verdict::Done);
    }

    /// Has the message delivered again later, with growing delays, until the group's retry limit makes it a dead
    /// letter. An orderly or broadcasting consumer gets it again itself after a second, without limit.
    pub fn retry(self) {
        self.settle(Verdict::Retry(0));
    }

    /// Like [`retry`](Self::retry), but after this level of the broker's `messageDelayLevel`.
    pub fn retry_after_level(self, level: u32) {
        self.settle(Verdict::Retry(level.min(1 << 30) as i32));
    }

    /// Gives up: the message goes to the topic `%DLQ%<group>`.
    pub fn dead_letter(self) {
        self.settle(Verdict::DeadLetter);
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
        _ = self.settlements.send((self.message.clone(), self.verdict));
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Delivery").field(&self.message).finish()
    }
}
