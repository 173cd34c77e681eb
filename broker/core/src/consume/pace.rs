//! Spaces out reads from disk while messages are being stored, so that the reads take only a share
//! of the CPU. Time spent waiting for the disk is not counted, since it costs producers nothing.

use std::time::{Duration, Instant};

use retrorocket_message::LogOffset;

/// With nothing stored for this long, there is nobody to make room for.
const QUIET: Duration = Duration::from_secs(1);
/// This many times the bytes that are stored may be read unpaced. Otherwise a consumer behind heavy
/// traffic would never catch up.
const CREDIT_FACTOR: u64 = 4;
const MAX_CREDIT_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Pace {
    log_end: Option<LogOffset>,
    log_grew_at: Option<Instant>,
    last_start: Option<Instant>,
    /// CPU time that reads have used, and that no pause has made up for yet.
    owed: Duration,
    credit_bytes: u64,
}

impl Pace {
    /// When the next read may start, if reads may keep this many cores busy.
    pub(super) fn admit(&mut self, log_end: LogOffset, cores: f64, now: Instant) -> Instant {
        let grown = log_end.distance_from(self.log_end.unwrap_or(log_end));
        self.log_end = Some(log_end);
        if grown > 0 {
            self.log_grew_at = Some(now);
            let earned = grown.saturating_mul(CREDIT_FACTOR);
            self.credit_bytes = MAX_CREDIT_BYTES.min(self.credit_bytes.saturating_add(earned));
        }

        let pause = std::mem::take(&mut self.owed).div_f64(cores);
        let has_producers = self.log_grew_at.is_some_and(|at| now - at < QUIET);
        let start = match self.last_start {
            Some(last) if has_producers => now.max(last + pause),
            _ => now,
        };
        self.last_start = Some(start);
        start
    }

    /// Takes note of a read that is done.
    pub(super) fn charge(&mut self, cpu_time: Duration, bytes: u64) {
        match self.credit_bytes.checked_sub(bytes) {
            Some(left) => self.credit_bytes = left,
            None => self.owed += cpu_time,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each read is of 1,000 bytes and takes 2 ms of a quarter of a core, so it earns a pause of 8
    /// ms.
    struct Reads {
        pace: Pace,
        zero: Instant,
    }

    impl Reads {
        /// One read has been made at time zero, with the log's end at 5.
        fn new() -> Self {
            let mut reads = Self {
                pace: Pace::default(),
                zero: Instant::now(),
            };
            reads.start_millis(5, 0);
            reads
        }

        fn start_millis(&mut self, log_end: u64, now_millis: u64) -> u128 {
            let now = self.zero + Duration::from_millis(now_millis);
            let start = self.pace.admit(LogOffset::new(log_end), 0.25, now);
            self.pace.charge(Duration::from_millis(2), 1000);
            (start - self.zero).as_millis()
        }
    }

    #[test]
    fn reads_queue_up_while_the_log_grows() {
        let mut reads = Reads::new();
        assert_eq!(reads.start_millis(6, 2), 8);
        assert_eq!(reads.start_millis(6, 2), 16);
    }

    #[test]
    fn a_slow_disk_has_made_the_pause_already() {
        assert_eq!(Reads::new().start_millis(6, 500), 500);
    }

    #[test]
    fn reads_are_not_spaced_once_the_log_is_quiet() {
        let mut reads = Reads::new();
        reads.start_millis(6, 4);
        assert_eq!(reads.start_millis(6, 1004), 1004);
        assert_eq!(reads.start_millis(6, 1005), 1005);
    }

    #[test]
    fn stored_bytes_pay_for_four_times_as_many_read() {
        let mut reads = Reads::new();
        for _ in 0..3 {
            assert_eq!(reads.start_millis(505, 100), 100);
        }
        assert_eq!(reads.start_millis(505, 100), 108);
    }
}
