//! Counts over sliding windows.

use std::collections::VecDeque;
use std::ops::AddAssign;
use std::time::Duration;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Window {
    bucket_seconds: u32,
    buckets: u32,
}

impl Window {
    pub const TEN_SECONDS: Self = Self {
        bucket_seconds: 1,
        buckets: 10,
    };
    pub const MINUTE: Self = Self {
        bucket_seconds: 10,
        buckets: 6,
    };
    pub const TEN_MINUTES: Self = Self {
        bucket_seconds: 60,
        buckets: 10,
    };
    pub const HOUR: Self = Self {
        bucket_seconds: 600,
        buckets: 6,
    };
    pub const DAY: Self = Self {
        bucket_seconds: 3600,
        buckets: 24,
    };

    /// The number of the oldest bucket that is in the window at `second`.
    fn first_bucket(self, second: u32) -> u32 {
        (second / self.bucket_seconds).saturating_sub(self.buckets)
    }
}

#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub struct Counts {
    pub calls: u64,
    pub messages: u64,
    pub bytes: u64,
}

impl Counts {
    #[inline]
    pub(crate) fn one_call(messages: usize, bytes: usize) -> Self {
        Self {
            calls: 1,
            messages: messages as u64,
            bytes: bytes as u64,
        }
    }
}

impl AddAssign for Counts {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.messages += other.messages;
        self.bytes += other.bytes;
    }
}

/// The counts within a window, and the seconds that the window really spans.
#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub counts: Counts,
    pub seconds: f64,
}

impl Rate {
    pub fn calls_per_second(self) -> f64 {
        self.counts.calls as f64 / self.seconds
    }

    pub fn messages_per_second(self) -> f64 {
        self.counts.messages as f64 / self.seconds
    }

    pub fn bytes_per_second(self) -> f64 {
        self.counts.bytes as f64 / self.seconds
    }
}

impl Default for Rate {
    fn default() -> Self {
        Self {
            counts: Counts::default(),
            seconds: 1.0,
        }
    }
}

struct Bucket {
    number: u32,
    counts: Counts,
}

struct Series {
    window: Window,
    buckets: VecDeque<Bucket>,
}

/// Seconds are counted from the broker's start.
pub(super) struct Meter {
    pub(super) total: Counts,
    /// The latest second that had anything to count.
    latest_second: u32,
    /// That second's counts. They join the buckets when another second begins.
    latest: Counts,
    series: Vec<Series>,
}

impl Meter {
    pub(super) fn new(windows: &[Window]) -> Self {
        let series = windows.iter().map(|&window| Series {
            window,
            buckets: VecDeque::new(),
        });
        Self {
            total: Counts::default(),
            latest_second: 0,
            latest: Counts::default(),
            series: series.collect(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, second: u32, counts: Counts) {
        if second > self.latest_second {
            self.begin_second(second);
        }
        self.latest += counts;
        self.total += counts;
    }

    fn begin_second(&mut self, second: u32) {
        for Series { window, buckets } in &mut self.series {
            let number = self.latest_second / window.bucket_seconds;
            match buckets.back_mut() {
                Some(last) if last.number == number => last.counts += self.latest,
                _ => buckets.push_back(Bucket {
                    number,
                    counts: self.latest,
                }),
            }
            buckets.retain(|bucket| bucket.number >= window.first_bucket(second));
        }
        self.latest_second = second;
        self.latest = Counts::default();
    }

    /// The counts within a window that ends when the broker has run for `uptime`.
    pub(super) fn rate(&self, window: Window, uptime: Duration) -> Rate {
        let first = window.first_bucket(uptime.as_secs() as u32);
        let mut counts = Counts::default();
        for series in self.series.iter().filter(|series| series.window == window) {
            for bucket in series
                .buckets
                .iter()
                .filter(|bucket| bucket.number >= first)
            {
                counts += bucket.counts;
            }
        }
        if self.latest_second / window.bucket_seconds >= first {
            counts += self.latest;
        }
        let seconds = uptime.as_secs_f64() - f64::from(first * window.bucket_seconds);
        Rate {
            counts,
            seconds: seconds.max(1.0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_leave_a_window_as_it_moves() {
        let mut meter = Meter::new(&[Window::MINUTE, Window::HOUR, Window::DAY]);
        for second in 0..120 {
            meter.add(second, Counts::one_call(5, 0));
        }
        let rate = |window, seconds| meter.rate(window, Duration::from_secs(seconds));
        assert_eq!(rate(Window::MINUTE, 120).counts.messages, 300);
        assert_eq!(rate(Window::MINUTE, 120).seconds, 60.0);
        assert_eq!(rate(Window::MINUTE, 200).counts.messages, 0);
        assert_eq!(rate(Window::HOUR, 200).counts.messages, 600);
        assert_eq!(rate(Window::DAY, 100_000).counts.messages, 0);
    }
}
