//! What has become of the numbered messages that a canary sent through one broker.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde::Serialize;

#[derive(Clone, Copy, Default)]
struct Fate {
    is_acknowledged: bool,
    /// Where it lay in its queue when it arrived.
    delivered_at: Option<i64>,
    /// It has arrived, but was no longer stored at the end.
    has_vanished: bool,
}

/// The longest time between events of one kind.
struct Gaps {
    last: Instant,
    longest: Duration,
}

impl Gaps {
    fn new(last: Instant) -> Self {
        Self {
            last,
            longest: Duration::ZERO,
        }
    }

    fn note(&mut self, now: Instant) {
        self.longest = self.longest.max(now - self.last);
        self.last = now;
    }
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Tally {
    /// The sends that were answered `SEND_OK`.
    pub(crate) acknowledged: u64,
    /// Nothing was promised for these, so they may arrive or not.
    pub(crate) failed: u64,
    /// They were acknowledged, and have not arrived or are no longer stored.
    pub(crate) lost: u64,
    pub(crate) duplicates: u64,
    pub(crate) out_of_order: u64,
    pub(crate) longest_send_pause_millis: u64,
    pub(crate) longest_delivery_pause_millis: u64,
    /// Why the last send failed, or the reading at the end, if it did.
    pub(crate) last_error: Option<String>,
}

/// Messages are sent one at a time, so one is acknowledged or has failed before the next is sent.
pub(super) struct Ledger {
    /// By number.
    fates: Vec<Fate>,
    highest_delivered: usize,
    failed: u64,
    duplicates: u64,
    out_of_order: u64,
    acknowledgements: Gaps,
    deliveries: Gaps,
    last_error: Option<String>,
}

impl Ledger {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            fates: Vec::new(),
            highest_delivered: 0,
            failed: 0,
            duplicates: 0,
            out_of_order: 0,
            acknowledgements: Gaps::new(now),
            deliveries: Gaps::new(now),
            last_error: None,
        }
    }

    /// Returns the number of the next message.
    pub(super) fn begin_send(&mut self) -> usize {
        self.fates.push(Fate::default());
        self.fates.len() - 1
    }

    pub(super) fn acknowledge(&mut self, number: usize, now: Instant) {
        self.fates[number].is_acknowledged = true;
        self.acknowledgements.note(now);
        self.last_error = None;
    }

    pub(super) fn fail(&mut self, cause: String) {
        self.failed += 1;
        self.last_error = Some(cause);
    }

    pub(super) fn deliver(&mut self, number: usize, queue_offset: i64, now: Instant) {
        let Some(fate) = self.fates.get_mut(number) else {
            return;
        };
        if fate.delivered_at.is_some() {
            self.duplicates += 1;
            return;
        }
        fate.delivered_at = Some(queue_offset);
        // A send that has timed out may be stored after later ones, and was promised no place.
        if number < self.highest_delivered && fate.is_acknowledged {
            self.out_of_order += 1;
        }
        self.highest_delivered = self.highest_delivered.max(number);
        self.deliveries.note(now);
    }

    /// A pause that lasts until the end counts too.
    pub(super) fn end_sends(&mut self, now: Instant) {
        self.acknowledgements.note(now);
        let deliveries = &mut self.deliveries;
        deliveries.longest = deliveries.longest.max(now - deliveries.last);
    }

    /// Takes note of what the queue holds at the end. What lay before its start has expired.
    pub(super) fn audit(&mut self, stored: &HashSet<usize>, queue_start: i64) {
        for (number, fate) in self.fates.iter_mut().enumerate() {
            let is_due = fate
                .delivered_at
                .is_some_and(|offset| offset >= queue_start);
            fate.has_vanished = is_due && !stored.contains(&number);
        }
    }

    pub(super) fn fail_audit(&mut self, cause: String) {
        self.last_error.get_or_insert(cause);
    }

    pub(super) fn tally(&self) -> Tally {
        let acknowledged = || self.fates.iter().filter(|fate| fate.is_acknowledged);
        let is_lost = |fate: &&Fate| fate.delivered_at.is_none() || fate.has_vanished;
        Tally {
            acknowledged: acknowledged().count() as u64,
            failed: self.failed,
            lost: acknowledged().filter(is_lost).count() as u64,
            duplicates: self.duplicates,
            out_of_order: self.out_of_order,
            longest_send_pause_millis: self.acknowledgements.longest.as_millis() as u64,
            longest_delivery_pause_millis: self.deliveries.longest.as_millis() as u64,
            last_error: self.last_error.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends five messages a second apart, of which the second fails, and delivers these.
    fn tally_of(deliveries: &[usize]) -> Tally {
        let start = Instant::now();
        let mut ledger = Ledger::new(start);
        for second in 0..5 {
            match ledger.begin_send() {
                1 => ledger.fail("timed out".into()),
                number => ledger.acknowledge(number, start + Duration::from_secs(second)),
            }
        }
        for number in deliveries {
            ledger.deliver(*number, 0, start);
        }
        ledger.tally()
    }

    #[test]
    fn only_an_acknowledged_message_can_be_lost() {
        assert_eq!(tally_of(&[0, 2, 3, 4]).lost, 0);
        assert_eq!(tally_of(&[0, 2, 4]).lost, 1);
    }

    #[test]
    fn only_an_acknowledged_message_has_a_place_in_the_order() {
        assert_eq!(tally_of(&[0, 2, 1, 3, 4]).out_of_order, 0);
        assert_eq!(tally_of(&[0, 3, 2, 4]).out_of_order, 1);
    }

    #[test]
    fn a_repeat_is_a_duplicate_and_no_disorder() {
        let tally = tally_of(&[0, 2, 3, 2, 3, 4]);
        assert_eq!(tally.duplicates, 2);
        assert_eq!(tally.out_of_order, 0);
    }

    #[test]
    fn a_failed_send_lengthens_the_pause() {
        assert_eq!(tally_of(&[]).longest_send_pause_millis, 2000);
    }
}
