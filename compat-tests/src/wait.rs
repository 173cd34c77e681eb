//! Waiting for a condition.

use std::time::{Duration, Instant};

/// How long any wait may last. It is generous, since a busy machine must not fail a test. Only a
/// broken product makes a test wait this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Polls until `attempt` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let started = Instant::now();
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        // A costly attempt is followed by a longer pause, which leaves the cores to the servers.
        let pause = started.elapsed() * 4;
        std::thread::sleep(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
    }
}

/// Polls until `condition` is true.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
