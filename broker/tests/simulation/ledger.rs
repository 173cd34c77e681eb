//! What the applications have been told and have seen, and the promises that this must keep.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_message::LogOffset;

pub(crate) type SharedLedger = Arc<Mutex<Ledger>>;
pub(crate) type MessageNumber = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Queue {
    pub(crate) topic: &'static str,
    pub(crate) id: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Fate {
    /// It may or may not be delivered.
    Unknown,
    /// It got `SEND_OK`, and lies at this log offset.
    Stored(LogOffset),
    /// It got `SEND_OK`, and the broker delivers a copy later.
    Promised,
    /// The same, no sooner than this long after it was sent.
    Timed(Duration),
    RolledBack,
    Recalled,
}

#[derive(Debug, Hash)]
pub(crate) struct Message {
    pub(crate) queue: Queue,
    pub(crate) sent_at: Duration,
    pub(crate) answered_at: Option<Duration>,
    pub(crate) fate: Fate,
}

/// A message as the last reading of the master finds it.
pub(crate) struct Survivor {
    pub(crate) number: MessageNumber,
    pub(crate) log_offset: LogOffset,
}

#[derive(Default, Hash)]
pub(crate) struct Ledger {
    pub(crate) now: Duration,
    /// The faults have gone beyond what failover promises to survive.
    pub(crate) is_beyond_promise: bool,
    /// The applications finish what they have begun, and begin nothing more.
    pub(crate) is_winding_down: bool,
    /// How many applications have yet to finish that.
    pub(crate) busy_applications: usize,
    pub(crate) messages: Vec<Message>,
    pub(crate) seen_by_group: BTreeMap<&'static str, BTreeSet<MessageNumber>>,
    given_offsets: BTreeMap<(Queue, i64), MessageNumber>,
    /// Retention has deleted below this offset on some replica.
    pub(crate) expired_before: LogOffset,
    pub(crate) last_retention: Duration,
    /// Until when each client believes that it owns the one locked queue.
    leases: BTreeMap<&'static str, Duration>,
    pub(crate) lock_grants: usize,
    /// When the last deletion of the reborn topic that was confirmed began.
    pub(crate) topic_deleted_at: Duration,
    pub(crate) deleted_groups: Vec<String>,
    /// The values only ever rise, and this is the last that was confirmed.
    pub(crate) max_message_size: u32,
    pub(crate) was_loss_reported: bool,
    /// Some broker's clock has been set, so a timer may come at any time.
    pub(crate) has_clock_stepped: bool,
    violation: Option<String>,
}

impl Ledger {
    /// This keeps the first, for the simulation's own thread to report.
    pub(crate) fn violate(&mut self, text: String) {
        self.violation.get_or_insert(text);
    }

    pub(crate) fn assert_no_violation(&self) {
        if let Some(text) = &self.violation {
            panic!("at {:?}: {text}", self.now);
        }
    }

    pub(crate) fn begin_send(&mut self, queue: Queue) -> MessageNumber {
        self.messages.push(Message {
            queue,
            sent_at: self.now,
            answered_at: None,
            fate: Fate::Unknown,
        });
        self.messages.len() - 1
    }

    pub(crate) fn settle(&mut self, number: MessageNumber, fate: Fate) {
        self.messages[number].fate = fate;
        self.messages[number].answered_at = Some(self.now);
    }

    pub(crate) fn give_offset(&mut self, number: MessageNumber, offset: i64) {
        let queue = self.messages[number].queue;
        if let Some(earlier) = self.given_offsets.insert((queue, offset), number)
            && !self.is_beyond_promise
        {
            self.violate(format!(
                "offset {offset} of {queue:?} was given to messages {earlier} and {number}"
            ));
        }
    }

    pub(crate) fn see(&mut self, group: &'static str, number: MessageNumber) {
        self.seen_by_group.entry(group).or_default().insert(number);
        let message = &self.messages[number];
        let is_forbidden = match message.fate {
            Fate::RolledBack => !self.is_beyond_promise,
            Fate::Recalled => !self.is_beyond_promise && !self.has_clock_stepped,
            Fate::Timed(delay) => self.now < message.sent_at + delay && !self.has_clock_stepped,
            Fate::Unknown | Fate::Stored(_) | Fate::Promised => false,
        };
        if is_forbidden {
            self.violate(format!("message {number} was delivered: {message:?}"));
        }
    }

    pub(crate) fn take_lease(&mut self, client: &'static str, until: Duration) {
        self.lock_grants += 1;
        self.leases.insert(client, until);
        let owners = self
            .leases
            .values()
            .filter(|until| **until > self.now)
            .count();
        if owners > 1 && !self.is_beyond_promise {
            self.violate(format!("a queue has two owners: {:?}", self.leases));
        }
    }

    pub(crate) fn end_lease(&mut self, client: &'static str) {
        self.leases.remove(client);
    }

    fn may_have_expired(&self, message: &Message) -> bool {
        match message.fate {
            Fate::Stored(log_offset) => log_offset < self.expired_before,
            // Retention may take a timer's delivery, but never the timer.
            Fate::Timed(delay) if !self.has_clock_stepped => {
                message.sent_at + delay <= self.last_retention
            }
            _ => message.sent_at <= self.last_retention,
        }
    }

    /// The messages of `queues` that got `SEND_OK`, and that no retention can have taken.
    pub(crate) fn promised(&self, queues: &[Queue]) -> Vec<MessageNumber> {
        let is_promised = |message: &Message| {
            matches!(
                message.fate,
                Fate::Stored(_) | Fate::Promised | Fate::Timed(_)
            ) && queues.contains(&message.queue)
                && !self.may_have_expired(message)
        };
        (0..self.messages.len())
            .filter(|number| is_promised(&self.messages[*number]))
            .collect()
    }

    /// A message that should have reached a group by now, and has not.
    pub(crate) fn first_unseen(&self, due: &[MessageNumber]) -> Option<String> {
        for (group, seen) in &self.seen_by_group {
            if let Some(number) = due.iter().find(|number| !seen.contains(number)) {
                return Some(format!(
                    "{group} never got message {number}: {:?}",
                    self.messages[*number]
                ));
            }
        }
        None
    }
}
