//! The clock that a server's logic is handed, so that tests can move time by hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::UnixMillis;

/// The monotonic time, as the runtime's timers see it. That is the system's, unless a simulation
/// drives the runtime.
#[inline]
pub fn monotonic_now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// What stands in for the system's clock.
pub trait TimeSource: Send + Sync {
    fn now(&self) -> Instant;
    fn wall_time(&self) -> UnixMillis;
}

/// The system's clock by default.
#[derive(Clone, Default)]
pub struct Clock {
    source: Option<Arc<dyn TimeSource>>,
}

impl Clock {
    pub fn of(source: Arc<dyn TimeSource>) -> Self {
        Self {
            source: Some(source),
        }
    }

    /// The monotonic time, for leases, deadlines and intervals.
    #[inline]
    pub fn now(&self) -> Instant {
        match &self.source {
            Some(source) => source.now(),
            None => Instant::now(),
        }
    }

    /// The wall clock's time, for what is stored or shown.
    #[inline]
    pub fn wall_time(&self) -> UnixMillis {
        match &self.source {
            Some(source) => source.wall_time(),
            None => UnixMillis::now(),
        }
    }

    /// The wall clock's time in the local zone.
    pub fn local_time(&self) -> jiff::Zoned {
        let timestamp = jiff::Timestamp::from_millisecond(self.wall_time().get());
        timestamp
            .unwrap_or_default()
            .to_zoned(crate::time_zone::local())
    }
}

struct FakeTime {
    monotonic: Instant,
    wall: UnixMillis,
}

/// Stands still until it is moved. Clones share its time.
#[derive(Clone)]
pub struct FakeClock(Arc<Mutex<FakeTime>>);

impl Default for FakeClock {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(FakeTime {
            monotonic: Instant::now(),
            wall: UnixMillis::now(),
        })))
    }
}

impl TimeSource for FakeClock {
    fn now(&self) -> Instant {
        self.0.lock().monotonic
    }

    fn wall_time(&self) -> UnixMillis {
        self.0.lock().wall
    }
}

impl FakeClock {
    pub fn clock(&self) -> Clock {
        Clock::of(Arc::new(self.clone()))
    }

    pub fn advance(&self, duration: Duration) {
        let mut time = self.0.lock();
        time.monotonic += duration;
        time.wall = time.wall + duration;
    }

    /// Steps the wall clock alone, as an operator or NTP can.
    pub fn set_wall_time(&self, wall: UnixMillis) {
        self.0.lock().wall = wall;
    }
}
