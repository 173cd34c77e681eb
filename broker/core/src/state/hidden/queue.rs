//! One group's progress in one queue that it pops.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use retrorocket_message::{QueueOffset, UnixMillis};
use serde::{Deserialize, Serialize};

/// The clocks of two masters are taken to differ by no more than this.
const MAX_CLOCK_SKEW: Duration = Duration::from_mins(1);

/// A consumer for which messages stay hidden while it lives. Only a hash of its client id is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holder(u32);

impl Holder {
    pub fn of(client_id: &str) -> Self {
        Self(crc32fast::hash(client_id.as_bytes()))
    }
}

/// Who has a message, and by which of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub holder: Holder,
    /// A holder repeats a request's id only if it has got no message in answer.
    pub(crate) request: Option<u32>,
}

impl Hold {
    pub fn new(holder: Holder, attempt_id: Option<&str>) -> Self {
        Self {
            holder,
            request: hash_of_attempt(attempt_id),
        }
    }
}

pub(crate) fn hash_of_attempt(attempt_id: Option<&str>) -> Option<u32> {
    let attempt_id = attempt_id.filter(|id| !id.is_empty())?;
    Some(crc32fast::hash(attempt_id.as_bytes()))
}

/// The last time that a message was handed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Delivery {
    /// An acknowledgement names this, so that one of an earlier delivery is told apart.
    pub(crate) popped_at: UnixMillis,
    /// The message is hidden up to and including this time, which is not before `popped_at`.
    pub(crate) until: UnixMillis,
    /// How often it has been handed out.
    pub(crate) count: u32,
    /// If its holder goes, the message comes back before `until`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) hold: Option<Hold>,
}

impl Delivery {
    /// After the clock has been set far back, to repeat a message is better than to hide it for as long.
    pub(crate) fn is_due(&self, now: UnixMillis) -> bool {
        self.until < now || self.popped_at > now + MAX_CLOCK_SKEW
    }
}

/// Every message below `next` that is not hidden has been acknowledged, or passed over by a filter.
/// An older state claims less than a newer one, so to fall back on it repeats messages and loses none.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PoppedQueue {
    /// The first message that has never been handed out.
    next: QueueOffset,
    /// The messages that wait for an acknowledgement, even if their time is up.
    hidden: BTreeMap<QueueOffset, Delivery>,
    /// In a queue that is popped in order, the request that got the hidden messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    request: Option<u32>,
    #[serde(skip)]
    is_changed: bool,
    #[serde(skip)]
    is_idle: bool,
}

impl PoppedQueue {
    pub(super) fn starting_at(next: QueueOffset) -> Self {
        Self {
            next,
            ..Self::default()
        }
    }

    pub(crate) fn next(&self) -> QueueOffset {
        self.next
    }

    pub(crate) fn hidden(&self) -> &BTreeMap<QueueOffset, Delivery> {
        &self.hidden
    }

    pub(crate) fn request(&self) -> Option<u32> {
        self.request
    }

    /// The first message that is not acknowledged.
    pub(crate) fn floor(&self) -> QueueOffset {
        self.hidden.keys().next().copied().unwrap_or(self.next)
    }

    /// How many of these messages the group is done with.
    pub(super) fn done_within(&self, offsets: Range<QueueOffset>) -> u64 {
        let handed_out = offsets.start..offsets.end.min(self.next).max(offsets.start);
        let count = handed_out.end.distance_from(handed_out.start);
        count - self.hidden.range(handed_out).count() as u64
    }

    pub(crate) fn hide(&mut self, offset: QueueOffset, delivery: Delivery, request: Option<u32>) {
        self.hidden.insert(offset, delivery);
        self.request = request;
        self.is_changed = true;
    }

    pub(crate) fn acknowledge(&mut self, offset: QueueOffset) {
        self.is_changed |= self.hidden.remove(&offset).is_some();
    }

    /// Takes some messages from their holders, and hides them no longer than until `latest`.
    pub(super) fn release(
        &mut self,
        latest: UnixMillis,
        is_meant: impl Fn(Hold, UnixMillis) -> bool,
    ) {
        for delivery in self.hidden.values_mut() {
            let popped_at = delivery.popped_at;
            if delivery
                .hold
                .take_if(|hold| is_meant(*hold, popped_at))
                .is_some()
            {
                delivery.until = delivery.until.min(latest).max(popped_at);
                self.is_changed = true;
            }
        }
    }

    pub(crate) fn advance_to(&mut self, next: QueueOffset) {
        if next > self.next {
            self.next = next;
            self.is_changed = true;
        }
    }

    /// Takes the messages below `start` for acknowledged.
    pub(crate) fn skip_to(&mut self, start: QueueOffset) {
        if self.floor() < start {
            self.hidden = self.hidden.split_off(&start);
            self.next = self.next.max(start);
            self.is_changed = true;
        }
    }

    /// Forgets the messages from `end` on, whose offsets will be given to others.
    pub(super) fn cut_at(&mut self, end: QueueOffset) {
        if self.next > end {
            self.hidden.split_off(&end);
            self.next = end;
            self.is_changed = true;
        }
    }

    pub(super) fn take_change(&mut self) -> bool {
        self.is_idle &= !self.is_changed;
        std::mem::take(&mut self.is_changed)
    }

    /// Returns whether nothing has changed since the last call.
    pub(super) fn mark_idle(&mut self) -> bool {
        std::mem::replace(&mut self.is_idle, true)
    }
}
