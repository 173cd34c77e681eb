//! The threads that read what is only on disk. They yield the cores to live traffic.

use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use retrorocket_message::LogOffset;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::pace::Pace;
use super::pull::Selector;

const THREADS_PER_CORE: usize = 2;
/// This leaves a reader a tenth of a contested core. With less, a backlog would not drain on a busy
/// host.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

/// Threads that exist only while they are needed.
struct Threads {
    /// Only this runtime's pool of blocking threads is used. It is none during the drop.
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Threads {
    fn of(builder: &mut Builder) -> io::Result<Self> {
        let runtime = builder.build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }
}

pub(crate) struct DiskReaders {
    readers: Threads,
    /// A filter class may run long, and must not take the disk's few threads. Running one at a time
    /// bounds the memory of all of them.
    filter: Threads,
    cores: usize,
    pace: Mutex<Pace>,
    reads: TaskTracker,
}

impl DiskReaders {
    pub(crate) fn new() -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let mut readers = Builder::new_current_thread();
        readers
            .thread_name("disk-reader")
            .max_blocking_threads(THREADS_PER_CORE * cores);
        // On other systems this would slow the whole process.
        #[cfg(target_os = "linux")]
        readers.on_thread_start(|| _ = rustix::process::nice(NICENESS));
        let mut filter = Builder::new_current_thread();
        filter.thread_name("filter").max_blocking_threads(1);
        Ok(Self {
            readers: Threads::of(&mut readers)?,
            filter: Threads::of(&mut filter)?,
            cores,
            pace: Mutex::default(),
            reads: TaskTracker::new(),
        })
    }

    pub(super) fn threads_for(&self, selector: &Selector) -> &Handle {
        match selector {
            Selector::Class => &self.filter.handle,
            _ => &self.readers.handle,
        }
    }

    /// [`finish`](Self::finish) waits until the token is dropped.
    pub(super) fn begin_read(&self) -> TaskTrackerToken {
        self.reads.token()
    }

    pub(super) async fn finish(&self) {
        self.reads.close();
        self.reads.wait().await;
    }

    /// A single-threaded runtime runs the work in place, which keeps a simulation in order.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if Handle::current().runtime_flavor() == RuntimeFlavor::CurrentThread {
            return work();
        }
        let joined = self.readers.handle.spawn_blocking(work).await;
        joined.expect("a read does not panic")
    }

    /// Sleeps until it is this read's turn, and runs it. `bytes_of` says how much it has read.
    pub(super) fn run_paced<T>(
        &self,
        log_end: LogOffset,
        cpu_percent: u32,
        read: impl FnOnce() -> T,
        bytes_of: fn(&T) -> usize,
    ) -> T {
        let cores = self.cores as f64 * f64::from(cpu_percent) / 100.0;
        let cpu_time_before = thread_cpu_time();
        let now = Instant::now();
        let start = self.pace.lock().admit(log_end, cores, now);
        thread::sleep(start - now);
        let result = read();
        let cpu_time = thread_cpu_time().saturating_sub(cpu_time_before);
        self.pace.lock().charge(cpu_time, bytes_of(&result) as u64);
        result
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

impl Drop for Threads {
    fn drop(&mut self) {
        // A plain drop of the runtime would block, which an async caller may not do.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
