//! Spaces out reads from disk while messages are being stored, so that they take only a share of the CPU.
//!
//! Time spent waiting for the disk is not counted: it costs producers nothing.

use std::time::{Duration, Instant};

/// With nothing stored for this long, there is nobody to make room for.
const QUIET: Duration = Duration::from_secs(1);
/// This many times the bytes that are stored may be read unpaced, or a consumer behind heavy traffic would never catch up.
const CREDIT_FACTOR: u64 = 4;
const MAX_CREDIT_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Pace {
    log_end: Option<u64>,
    grew_at: Option<Instant>,
    next_start: Option<Instant>,
    /// CPU time that reads have used, and that no pause has made up for yet.
    owed: Duration,
    credit_bytes: u64,
}

impl Pace {
    /// When the next read may start, if reads may keep this many cores busy.
    pub(super) fn admit(&mut self, log_end: u64, cores: f64, now: Instant) -> Instant {
        let grown = log_end.saturating_sub(self.log_end.replace(log_end).unwrap_or(log_end));
        if grown > 0 {
            self.grew_at = Some(now);
            self.credit_bytes = MAX_CREDIT_BYTES
                .min(self.credit_bytes + grown.min(MAX_CREDIT_BYTES) * CREDIT_FACTOR);
        }
        let (owed, last) = (
            std::mem::take(&mut self.owed),
            self.next_start.unwrap_or(now),
        );
        let is_busy = self.grew_at.is_some_and(|at| now - at < QUIET);
        *self.next_start.insert(if is_busy {
            now.max(last + owed.div_f64(cores))
        } else {
            now
        })
    }

    pub(super) fn charge(&mut self, cpu_time: Duration, bytes: u64) {
        match self.credit_bytes.checked_sub(bytes) {
            Some(left) => self.credit_bytes = left,
            None => self.owed += cpu_time,
        }
    }
}

#[test]
fn reads_are_spaced_only_while_the_log_grows() {
    let (mut pace, zero) = (Pace::default(), Instant::now());
    let mut read = |(log_end, millis)| {
        let start = pace.admit(log_end, 0.25, zero + Duration::from_millis(millis));
        pace.charge(Duration::from_millis(2), 1000);
        (start - zero).as_millis()
    };
    assert_eq!([(5, 0), (5, 2)].map(&mut read), [0, 2]);
    // Reads that are asked for together queue up, and a slow disk has made the pause already.
    assert_eq!(
        [(6, 4), (6, 4), (6, 20), (6, 500)].map(&mut read),
        [10, 18, 26, 500]
    );
    assert_eq!([(6, 1004), (6, 1005)].map(&mut read), [1004, 1005]);
    // 500 bytes stored pay for two reads.
    assert_eq!([(506, 1500); 4].map(&mut read), [1500, 1500, 1500, 1508]);
}
