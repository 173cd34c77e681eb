//! Whether a peer keeps up the least rate that it owes while it holds a server's memory.

use std::time::Duration;

/// How often a connection that waits for its peer is looked at.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// Moving fewer bytes than this is no progress.
const MIN_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Progress {
    bytes: usize,
    intervals: u32,
}

impl Progress {
    #[inline]
    pub(super) fn reset(&mut self) {
        *self = Self::default();
    }

    #[inline]
    pub(super) fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes >= MIN_BYTES {
            self.reset();
        }
    }

    /// Returns for how long there has been no progress. Intervals are counted and not timed, so a
    /// pause of this process is not blamed on the peer.
    pub(super) fn count_interval(&mut self) -> Duration {
        self.intervals = self.intervals.saturating_add(1);
        CHECK_INTERVAL * self.intervals
    }
}
