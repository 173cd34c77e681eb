//! Rate limiting for log lines that a peer or a failing disk can repeat without end.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u64 = 5;

#[derive(Default)]
pub struct Throttle(Mutex<Option<(Instant, u64)>>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Whether a line may be written now and, if so, how many were dropped before it.
    pub fn admit(&self, now: Instant) -> Option<u64> {
        let mut window = self.0.lock();
        let (started, seen) = window.get_or_insert((now, 0));
        let mut dropped = 0;
        if now.duration_since(*started) >= WINDOW {
            dropped = seen.saturating_sub(LINES_PER_WINDOW);
            (*started, *seen) = (now, 0);
        }
        *seen += 1;
        (*seen <= LINES_PER_WINDOW).then_some(dropped)
    }
}

/// `tracing::warn!`, a few times per ten seconds at each call site.
#[macro_export]
macro_rules! warn_throttled {
    ($($message:tt)*) => {{
        static THROTTLE: $crate::throttle::Throttle = $crate::throttle::Throttle::new();
        match THROTTLE.admit(std::time::Instant::now()) {
            Some(0) => tracing::warn!($($message)*),
            Some(dropped) => tracing::warn!(similar_lines_dropped = dropped, $($message)*),
            None => {}
        }
    }};
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_what_it_drops() {
        let (throttle, start) = (Throttle::new(), Instant::now());
        assert_eq!((0..100).filter_map(|_| throttle.admit(start)).count(), 5);
        assert_eq!(throttle.admit(start + WINDOW), Some(95));
    }
}
