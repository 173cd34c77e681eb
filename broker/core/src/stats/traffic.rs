//! The broker's meters: one for each kind of event, and one for each topic and group.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use retrorocket_message::UnixMillis;
use retrorocket_service::clock::Clock;
use retrorocket_service::metrics::Histogram;
use retrorocket_service::relation::Relation;
use retrorocket_service::resources::shrink_if_sparse;

use super::meter::{Counts, Meter, Rate, Window};
use super::tally::{Subject, Tally};
use crate::striped::Striped;

const TOPIC_WINDOWS: &[Window] = &[Window::MINUTE, Window::HOUR, Window::DAY];
const BROKER_WINDOWS: &[Window] = &[
    Window::TEN_SECONDS,
    Window::MINUTE,
    Window::TEN_MINUTES,
    Window::HOUR,
    Window::DAY,
];
/// Topics and groups beyond this many are counted only in the broker's totals.
const MAX_METERS: usize = 200_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Event {
    /// Messages were stored. These are counted by topic, under the empty group.
    Put,
    /// A pull found messages.
    Get,
    /// A pull found none. These are counted only for the whole broker.
    Miss,
    SendBack,
}

/// How many messages were stored and served since the broker started.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub puts: Counts,
    pub gets: Counts,
}

#[derive(Clone, Default)]
pub struct Latencies {
    /// Each message counts with the time of its whole append.
    pub appends: Histogram,
    /// The time of all appends together.
    pub append_time: Duration,
    pub durability_waits: Histogram,
    pub pulls: Histogram,
}

impl Latencies {
    fn merge(&mut self, other: &Self) {
        self.appends.merge(&other.appends);
        self.append_time += other.append_time;
        self.durability_waits.merge(&other.durability_waits);
        self.pulls.merge(&other.pulls);
    }
}

struct EventMeters {
    whole_broker: Meter,
    /// By topic, and then by group.
    by_topic: HashMap<String, HashMap<String, Meter>>,
}

struct State {
    /// In the order of [`Event`].
    events: [EventMeters; 4],
    meter_count: usize,
    /// The topics in which each group has a meter.
    topics_by_group: Relation<String, String>,
    latencies: Latencies,
    /// The histogram of appends as it was at each sweep, back to about a minute ago.
    earlier_appends: VecDeque<(Instant, Histogram)>,
    today: jiff::civil::Date,
    this_morning: Totals,
    yesterday_morning: Totals,
}

impl State {
    fn count(&mut self, subject: Subject<&str>, second: u32, counts: Counts) {
        let Subject {
            event,
            topic,
            group,
        } = subject;
        let EventMeters {
            whole_broker,
            by_topic,
        } = &mut self.events[event as usize];
        whole_broker.add(second, counts);
        if event == Event::Miss {
            return;
        }
        if let Some(meter) = by_topic
            .get_mut(topic)
            .and_then(|groups| groups.get_mut(group))
        {
            meter.add(second, counts);
        } else if self.meter_count < MAX_METERS {
            let mut meter = Meter::new(TOPIC_WINDOWS);
            meter.add(second, counts);
            by_topic
                .entry(topic.into())
                .or_default()
                .insert(group.into(), meter);
            self.meter_count += 1;
            self.topics_by_group.insert(&group.into(), &topic.into());
        }
    }

    fn totals(&self) -> Totals {
        let total = |event: Event| self.events[event as usize].whole_broker.total;
        Totals {
            puts: total(Event::Put),
            gets: total(Event::Get),
        }
    }
}

/// A thread counts in a tally of its own, and whoever looks at the meters empties all tallies first.
pub struct Stats {
    /// This is to be locked through [`meters`](Self::meters), and never while a tally is.
    state: Mutex<State>,
    tallies: Striped<Tally>,
    started: Instant,
    boot_time: UnixMillis,
    clock: Clock,
}

impl Stats {
    pub(crate) fn new(clock: Clock) -> Self {
        let meters = |_| EventMeters {
            whole_broker: Meter::new(BROKER_WINDOWS),
            by_topic: HashMap::default(),
        };
        let state = State {
            events: std::array::from_fn(meters),
            meter_count: 0,
            topics_by_group: Relation::default(),
            latencies: Latencies::default(),
            earlier_appends: [(clock.now(), Histogram::default())].into(),
            today: clock.local_time().date(),
            this_morning: Totals::default(),
            yesterday_morning: Totals::default(),
        };
        Self {
            state: Mutex::new(state),
            tallies: Striped::default(),
            started: clock.now(),
            boot_time: clock.wall_time(),
            clock,
        }
    }

    #[inline]
    fn second(&self, now: Instant) -> u32 {
        now.duration_since(self.started).as_secs() as u32
    }

    fn meters(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        for mut tally in self.tallies.each() {
            let second = tally.second;
            tally.take_counts(|subject, counts| state.count(subject, second, counts));
            state.latencies.merge(&std::mem::take(&mut tally.latencies));
        }
        state
    }

    /// A meter must get its seconds in order, so a new one begins by emptying all tallies.
    #[inline]
    fn tally_at(&self, now: Instant) -> MutexGuard<'_, Tally> {
        let second = self.second(now);
        let mut tally = self.tallies.of_thread();
        if second > tally.second {
            MutexGuard::unlocked(&mut tally, || drop(self.meters()));
            tally.second = tally.second.max(second);
        }
        tally
    }

    #[inline]
    fn count(&self, tally: &mut MutexGuard<'_, Tally>, subject: Subject<&str>, counts: Counts) {
        if !tally.add(subject, counts) {
            let second = tally.second;
            MutexGuard::unlocked(tally, || self.state.lock().count(subject, second, counts));
        }
    }

    /// Counts one append, which stored so much in each of these topics.
    #[inline]
    pub(crate) fn count_append<'a>(
        &self,
        by_topic: impl Iterator<Item = (&'a str, Counts)>,
        started: Instant,
        now: Instant,
    ) {
        let mut tally = self.tally_at(now);
        let mut messages = 0;
        for (topic, counts) in by_topic {
            self.count(&mut tally, Subject::put(topic), counts);
            messages += counts.messages as usize;
        }
        let took = now - started;
        tally.latencies.appends.add(took, messages);
        tally.latencies.append_time += took;
    }

    pub(crate) fn count_pull(&self, topic: &str, group: &str, counts: Counts, started: Instant) {
        let now = self.clock.now();
        let subject = match counts.messages {
            0 => Subject::MISS,
            _ => Subject {
                event: Event::Get,
                topic,
                group,
            },
        };
        let mut tally = self.tally_at(now);
        self.count(&mut tally, subject, counts);
        tally.latencies.pulls.add(now - started, 1);
    }

    /// Counts a message that the broker stored by itself, such as a delayed one.
    pub(crate) fn count_put(&self, topic: &str, bytes: usize) {
        self.count_puts(topic, Counts::one_call(1, bytes));
    }

    pub(crate) fn count_puts(&self, topic: &str, counts: Counts) {
        let mut tally = self.tally_at(self.clock.now());
        self.count(&mut tally, Subject::put(topic), counts);
    }

    pub(crate) fn count_send_back(&self, topic: &str, group: &str, bytes: usize) {
        let subject = Subject {
            event: Event::SendBack,
            topic,
            group,
        };
        let mut tally = self.tally_at(self.clock.now());
        self.count(&mut tally, subject, Counts::one_call(1, bytes));
    }

    pub fn count_durability_wait(&self, took: Duration, sends: usize) {
        let mut tally = self.tallies.of_thread();
        tally.latencies.durability_waits.add(took, sends);
    }

    pub fn boot_time(&self) -> UnixMillis {
        self.boot_time
    }

    pub fn uptime(&self) -> Duration {
        self.clock.now() - self.started
    }

    pub fn broker_rate(&self, event: Event, window: Window) -> Rate {
        self.meters().events[event as usize]
            .whole_broker
            .rate(window, self.uptime())
    }

    /// Returns none if nothing was ever counted for this topic and group.
    pub fn rate(&self, event: Event, topic: &str, group: &str, window: Window) -> Option<Rate> {
        let state = self.meters();
        let meter = state.events[event as usize]
            .by_topic
            .get(topic)?
            .get(group)?;
        Some(meter.rate(window, self.uptime()))
    }

    pub fn latencies(&self) -> Latencies {
        self.meters().latencies.clone()
    }

    pub fn appends_of_last_minute(&self) -> Histogram {
        let state = self.meters();
        let (_, oldest) = &state.earlier_appends[0];
        state.latencies.appends.since(oldest)
    }

    /// Moves the start of the last minute on.
    pub(crate) fn note_appends(&self) {
        let now = self.clock.now();
        let state = &mut *self.meters();
        let earlier = &mut state.earlier_appends;
        earlier.push_back((now, state.latencies.appends.clone()));
        earlier.retain(|(taken, _)| now - *taken <= Duration::from_mins(1));
    }

    pub fn totals(&self) -> Totals {
        self.meters().totals()
    }

    pub fn totals_this_morning(&self) -> Totals {
        self.meters().this_morning
    }

    pub fn totals_yesterday_morning(&self) -> Totals {
        self.meters().yesterday_morning
    }

    /// Takes the morning's totals, if a new day has begun.
    pub(crate) fn check_date(&self) {
        let today = self.clock.local_time().date();
        let mut state = self.meters();
        if today != state.today {
            state.today = today;
            state.yesterday_morning = state.this_morning;
            state.this_morning = state.totals();
        }
    }

    pub(crate) fn forget_topic(&self, topic: &str) {
        let state = &mut *self.meters();
        for meters in &mut state.events {
            for group in meters.by_topic.remove(topic).unwrap_or_default().keys() {
                state.meter_count -= 1;
                state.topics_by_group.remove(group, topic);
            }
            shrink_if_sparse(&mut meters.by_topic);
        }
    }

    pub(crate) fn forget_group(&self, group: &str) {
        // The meters of sends are kept under the empty name.
        if group.is_empty() {
            return;
        }
        let state = &mut *self.meters();
        for topic in state.topics_by_group.take(group) {
            for meters in &mut state.events {
                if let Some(groups) = meters.by_topic.get_mut(&topic)
                    && groups.remove(group).is_some()
                {
                    state.meter_count -= 1;
                    shrink_if_sparse(groups);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::TestCore;

    #[test]
    fn an_append_counts_as_recent_for_a_minute() {
        let core = TestCore::master("");
        core.send("once").unwrap();
        let recent = || core.stats.appends_of_last_minute().regroup(&[]);
        core.maintenance.sweep();
        assert_eq!(recent(), [1]);
        core.time.advance(Duration::from_secs(61));
        core.maintenance.sweep();
        assert_eq!(recent(), [0]);
    }

    #[test]
    fn a_count_keeps_its_time_though_its_thread_falls_silent() {
        let core = TestCore::master("");
        std::thread::scope(|scope| {
            scope.spawn(|| core.stats.count_put("T", 1));
        });
        core.time.advance(Duration::from_mins(2));
        core.stats.count_put("T", 1);
        let counted = |window| core.stats.rate(Event::Put, "T", "", window).unwrap().counts;
        assert_eq!(counted(Window::MINUTE).messages, 1);
        assert_eq!(counted(Window::HOUR).messages, 2);
    }

    #[test]
    fn more_topics_than_a_tally_holds_are_all_counted() {
        let core = TestCore::master("");
        for number in 0..1000 {
            core.stats.count_put(&number.to_string(), 1);
        }
        assert_eq!(core.stats.totals().puts.messages, 1000);
        assert!(
            core.stats
                .rate(Event::Put, "999", "", Window::MINUTE)
                .is_some()
        );
    }
}
