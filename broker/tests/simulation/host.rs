//! One host with one process. The process is a runtime whose time moves only when it is told to.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_message::UnixMillis;
use retrorocket_service::clock::{TimeSource, monotonic_now};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::disk::Volume;

/// The year 2100. Every file looks expired, so only the simulation decides when retention runs.
const FIRST_WALL_MILLIS: i64 = 4_102_444_800_000;

pub(crate) struct WallClock {
    millis: AtomicI64,
}

impl WallClock {
    pub(crate) fn step(&self, millis: i64) {
        self.millis.fetch_add(millis, SeqCst);
    }
}

impl TimeSource for WallClock {
    fn now(&self) -> Instant {
        monotonic_now()
    }

    fn wall_time(&self) -> UnixMillis {
        UnixMillis::new(self.millis.load(SeqCst))
    }
}

pub(crate) struct Process {
    pub(crate) main: JoinHandle<Result<(), String>>,
    pub(crate) stop: CancellationToken,
    pub(crate) runtime: Runtime,
    /// While the process is frozen, how much time it has missed.
    pub(crate) frozen_for: Option<Duration>,
}

impl Process {
    pub(crate) fn start<F>(main: impl FnOnce(CancellationToken) -> F) -> Self
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let runtime = Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap();
        let stop = CancellationToken::new();
        Self {
            main: runtime.spawn(main(stop.clone())),
            stop,
            runtime,
            frozen_for: None,
        }
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        match &mut self.frozen_for {
            Some(missed) => *missed += time,
            None => self
                .runtime
                .block_on(async { tokio::time::sleep(time).await }),
        }
    }

    pub(crate) fn thaw(&mut self) {
        if let Some(missed) = self.frozen_for.take() {
            self.runtime.block_on(tokio::time::advance(missed));
        }
    }
}

pub(crate) struct Host {
    pub(crate) folder: PathBuf,
    pub(crate) wall_clock: Arc<WallClock>,
    pub(crate) volume: Arc<Mutex<Volume>>,
    pub(crate) process: Option<Process>,
    /// When the process dies, the host loses power with it.
    pub(crate) is_power_failing: bool,
    /// Its monotonic clock runs a tenth too fast.
    pub(crate) is_hasty: bool,
}

impl Host {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            wall_clock: Arc::new(WallClock {
                millis: AtomicI64::new(FIRST_WALL_MILLIS),
            }),
            volume: Arc::default(),
            process: None,
            is_power_failing: false,
            is_hasty: false,
        }
    }

    pub(crate) fn backup_folder(&self) -> PathBuf {
        self.folder.with_extension("backup")
    }
}
