//! Counts of what was stored and served, over sliding windows. Nothing runs while nothing happens.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use retrorocket_service::metrics::Histogram;

/// A window, as the seconds in a bucket and the number of buckets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Window(u32, u32);

pub(crate) const TEN_SECONDS: Window = Window(1, 10);
pub(crate) const MINUTE: Window = Window(10, 6);
pub(crate) const TEN_MINUTES: Window = Window(60, 10);
pub(crate) const HOUR: Window = Window(600, 6);
pub(crate) const DAY: Window = Window(3600, 24);
const TOPIC_WINDOWS: &[Window] = &[MINUTE, HOUR, DAY];
const BROKER_WINDOWS: &[Window] = &[TEN_SECONDS, MINUTE, TEN_MINUTES, HOUR, DAY];
const MAX_METERS: usize = 200_000;

#[derive(Clone, Copy, Default, Debug, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) calls: u64,
    pub(crate) messages: u64,
    pub(crate) bytes: u64,
}

impl Counts {
    pub(crate) fn call(messages: usize, bytes: usize) -> Self {
        Self {
            calls: 1,
            messages: messages as u64,
            bytes: bytes as u64,
        }
    }

    pub(crate) fn add(&mut self, other: Self) {
        *self = Self {
            calls: self.calls + other.calls,
            messages: self.messages + other.messages,
            bytes: self.bytes + other.bytes,
        };
    }
}

pub(crate) struct Meter {
    pub(crate) total: Counts,
    /// What was counted in the latest second that had anything. It joins the buckets when another begins.
    latest: (u32, Counts),
    windows: Vec<(Window, VecDeque<(u32, Counts)>)>,
}

impl Meter {
    fn new(windows: &[Window]) -> Self {
        Self {
            total: Counts::default(),
            latest: Default::default(),
            windows: windows.iter().map(|it| (*it, VecDeque::new())).collect(),
        }
    }

    #[inline]
    fn add(&mut self, second: u32, counts: Counts) {
        if second > self.latest.0 {
            let (then, counts) = std::mem::replace(&mut self.latest, (second, Counts::default()));
            for (Window(width, count), buckets) in &mut self.windows {
                match buckets.back_mut().filter(|last| last.0 == then / *width) {
                    Some(last) => last.1.add(counts),
                    None => buckets.push_back((then / *width, counts)),
                }
                buckets.retain(|bucket| bucket.0 + *count >= second / *width);
            }
        }
        self.latest.1.add(counts);
        self.total.add(counts);
    }

    /// The counts within a window that ends at `age`, and the seconds that it really spans.
    pub(crate) fn over(&self, window: Window, age: Duration) -> (Counts, f64) {
        let Window(width, count) = window;
        let first = (age.as_secs() as u32 / width).saturating_sub(count);
        let buckets = self
            .windows
            .iter()
            .filter(|known| known.0 == window)
            .flat_map(|known| &known.1);
        let mut sum = Counts::default();
        buckets
            .chain([&(self.latest.0 / width, self.latest.1)])
            .filter(|it| it.0 >= first)
            .for_each(|it| sum.add(it.1));
        (sum, (age.as_secs_f64() - f64::from(first * width)).max(1.0))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Put,
    Get,
    SendBack,
}

pub(crate) struct Stats {
    pub(crate) boot_time: i64,
    started: Instant,
    pub(crate) puts: Meter,
    pub(crate) gets: Meter,
    pub(crate) misses: Meter,
    /// By event, topic and group. Puts have the empty group.
    meters: [HashMap<String, HashMap<String, Meter>>; 3],
    meter_count: usize,
    pub(crate) appends: Histogram,
    pub(crate) durability_waits: Histogram,
    pub(crate) pulls: Histogram,
    /// The day, and the put and get totals at its start and at the start of the day before.
    pub(crate) mornings: (jiff::civil::Date, [(u64, u64); 2]),
}

impl Stats {
    pub(crate) fn new() -> Self {
        Self {
            boot_time: retrorocket_message::now_millis(),
            started: Instant::now(),
            puts: Meter::new(BROKER_WINDOWS),
            gets: Meter::new(BROKER_WINDOWS),
            misses: Meter::new(BROKER_WINDOWS),
            meters: Default::default(),
            meter_count: 0,
            appends: Histogram::default(),
            durability_waits: Histogram::default(),
            pulls: Histogram::default(),
            mornings: (jiff::Zoned::now().date(), Default::default()),
        }
    }

    pub(crate) fn age(&self) -> Duration {
        self.started.elapsed()
    }

    pub(crate) fn second(&self, now: Instant) -> u32 {
        now.duration_since(self.started).as_secs() as u32
    }

    #[inline]
    pub(crate) fn count(
        &mut self,
        event: Event,
        topic: &str,
        group: &str,
        second: u32,
        counts: Counts,
    ) {
        match event {
            Event::Put => self.puts.add(second, counts),
            Event::Get if counts.messages == 0 => return self.misses.add(second, counts),
            Event::Get => self.gets.add(second, counts),
            Event::SendBack => {}
        }
        let meters = &mut self.meters[event as usize];
        if let Some(meter) = meters
            .get_mut(topic)
            .and_then(|groups| groups.get_mut(group))
        {
            meter.add(second, counts);
        } else if self.meter_count < MAX_METERS {
            self.meter_count += 1;
            meters
                .entry(topic.into())
                .or_default()
                .entry(group.into())
                .or_insert(Meter::new(TOPIC_WINDOWS))
                .add(second, counts);
        }
    }

    pub(crate) fn count_now(&mut self, event: Event, topic: &str, group: &str, counts: Counts) {
        self.count(event, topic, group, self.second(Instant::now()), counts);
    }

    pub(crate) fn meter(&self, event: Event, topic: &str, group: &str) -> Option<&Meter> {
        self.meters[event as usize].get(topic)?.get(group)
    }

    /// `goes` is given a topic and a group.
    pub(crate) fn forget(&mut self, goes: impl Fn(&str, &str) -> bool) {
        for meters in &mut self.meters {
            meters.retain(|topic, groups| {
                self.meter_count -= groups.extract_if(|group, _| goes(topic, group)).count();
                !groups.is_empty()
            });
        }
    }

    pub(crate) fn turn_day(&mut self, today: jiff::civil::Date) {
        if today != self.mornings.0 {
            self.mornings = (
                today,
                [
                    (self.puts.total.messages, self.gets.total.messages),
                    self.mornings.1[0],
                ],
            );
        }
    }
}

#[test]
fn counts_leave_a_window_as_it_moves() {
    let mut meter = Meter::new(TOPIC_WINDOWS);
    (0..120).for_each(|second| meter.add(second, Counts::call(5, 0)));
    let over = |window, seconds| meter.over(window, Duration::from_secs(seconds));
    assert_eq!(
        (over(MINUTE, 120).0.messages, over(MINUTE, 120).1),
        (300, 60.0)
    );
    assert_eq!(
        (
            over(MINUTE, 200).0.messages,
            over(HOUR, 200).0.messages,
            over(DAY, 100_000).0.messages
        ),
        (0, 600, 0)
    );
}
