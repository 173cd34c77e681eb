//! Starts real server processes, ours and the original's, on free loopback ports, and always cleans up.

mod cluster;
mod driver;
mod http;
mod process;
mod replicas;
mod wire;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use cluster::{Broker, Kind, NameServer, Site};
pub use driver::{Driver, Event};
pub use http::http;
pub use process::Process;
pub use replicas::Replicas;
pub use wire::{Answer, Wire};

/// Generous, since a busy machine must not fail a test. Only a broken product waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The `retrorocket` that was built with the same profile as the running test.
pub fn binary() -> PathBuf {
    let program = std::env::current_exe().unwrap();
    let found = program
        .ancestors()
        .map(|folder| folder.join("retrorocket"))
        .find(|path| path.is_file());
    found.expect("retrorocket is not built; run `cargo build` first")
}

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
        // A costly look must leave the cores to what it waits for.
        std::thread::sleep(
            (started.elapsed() * 4).clamp(Duration::from_millis(20), Duration::from_millis(500)),
        );
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
