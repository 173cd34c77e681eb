//! Rate limiting for log lines that a peer or a failing disk can repeat without end.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u64 = 5;

struct Window {
    started: Instant,
    lines: u64,
}

#[derive(Default)]
pub struct Throttle(Mutex<Option<Window>>);

impl Throttle {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// If a line may be written now, returns how many were dropped before it.
    pub fn admit(&self, now: Instant) -> Option<u64> {
        let mut window = self.0.lock();
        let window = window.get_or_insert(Window {
            started: now,
            lines: 0,
        });
        let mut dropped = 0;
        if now.duration_since(window.started) >= WINDOW {
            dropped = window.lines.saturating_sub(LINES_PER_WINDOW);
            *window = Window {
                started: now,
                lines: 0,
            };
        }
        window.lines += 1;
        (window.lines <= LINES_PER_WINDOW).then_some(dropped)
    }
}

/// Writes a line of this level a few times in ten seconds at each call site.
#[macro_export]
macro_rules! log_throttled {
    ($level:ident, $($message:tt)*) => {{
        static THROTTLE: $crate::throttle::Throttle = $crate::throttle::Throttle::new();
        if let Some(dropped) = THROTTLE.admit(std::time::Instant::now()) {
            tracing::$level!(similar_lines_dropped = (dropped > 0).then_some(dropped), $($message)*);
        }
    }};
}

#[macro_export]
macro_rules! warn_throttled {
    ($($message:tt)*) => { $crate::log_throttled!(warn, $($message)*) };
}

#[macro_export]
macro_rules! info_throttled {
    ($($message:tt)*) => { $crate::log_throttled!(info, $($message)*) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_window_reports_what_was_dropped() {
        let throttle = Throttle::new();
        let start = Instant::now();
        assert_eq!((0..100).filter_map(|_| throttle.admit(start)).count(), 5);
        assert_eq!(throttle.admit(start + WINDOW), Some(95));
    }
}
