//! The clock that a server's logic is handed, so that tests can move time by hand.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::UnixMillis;

/// The system's clock by default. Clones of a fake one share its time.
#[derive(Clone, Default)]
pub struct Clock {
    fake: Option<FakeClock>,
}

impl Clock {
    /// The monotonic time, for leases, deadlines and intervals.
    #[inline]
    pub fn now(&self) -> Instant {
        match &self.fake {
            Some(fake) => fake.0.lock().monotonic,
            None => Instant::now(),
        }
    }

    /// The wall clock's time, for what is stored or shown.
    #[inline]
    pub fn wall_time(&self) -> UnixMillis {
        match &self.fake {
            Some(fake) => fake.0.lock().wall,
            None => UnixMillis::now(),
        }
    }

    /// The wall clock's time in the host's zone.
    pub fn local_time(&self) -> jiff::Zoned {
        let timestamp = jiff::Timestamp::from_millisecond(self.wall_time().get());
        timestamp
            .unwrap_or_default()
            .to_zoned(jiff::tz::TimeZone::system())
    }
}

struct FakeTime {
    monotonic: Instant,
    wall: UnixMillis,
}

/// Stands still until it is moved.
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

impl FakeClock {
    pub fn clock(&self) -> Clock {
        Clock {
            fake: Some(self.clone()),
        }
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
