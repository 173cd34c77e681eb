//! What the program asks of its process: a runtime, stop signals and open files.

use std::io;

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// A runtime for the tools, which need no more than the thread that they start on.
pub(crate) fn single_threaded_runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

/// A server's runtime. Requests that block wait their turn, so it needs few spare threads.
pub(crate) fn server_runtime() -> io::Result<Runtime> {
    const MAX_BLOCKING_THREADS: usize = 128;
    Builder::new_multi_thread()
        .max_blocking_threads(MAX_BLOCKING_THREADS)
        .enable_all()
        .build()
}

/// Left alone, glibc keeps freed buffers of up to 32 MiB, in eight heaps for each core. Large
/// messages then take several times the memory that is in use, and none of it is given back.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
pub(crate) fn bound_allocator() {
    const MAPPED_FROM_BYTES: i32 = 1 << 20;
    const SPARE_BYTES_OF_A_HEAP: i32 = 4 << 20;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    for (parameter, value) in [
        (libc::M_MMAP_THRESHOLD, MAPPED_FROM_BYTES),
        (libc::M_TRIM_THRESHOLD, SPARE_BYTES_OF_A_HEAP),
        (libc::M_ARENA_MAX, cores as i32),
    ] {
        // SAFETY: this only sets numbers, and is called before the process has other threads.
        unsafe { libc::mallopt(parameter, value) };
    }
}

#[cfg(not(target_env = "gnu"))]
pub(crate) fn bound_allocator() {}

/// Raises the soft limit to the hard limit. If the system refuses, the lower limit has to do.
pub(crate) fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    _ = setrlimit(Resource::Nofile, limit);
}

/// Whether the process was started to ignore SIGHUP, as by `nohup`. Where that cannot be read, the
/// signal is left as it is.
fn may_catch_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SignalKind::hangup().as_raw_value() - 1)) == 0)
}

/// SIGTERM, SIGINT and SIGHUP, each of which asks a server to stop.
pub(crate) struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Option<Signal>,
}

impl StopSignals {
    /// From this call on, the signals are kept for [`Self::wait`] and do not end the process.
    pub(crate) fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: may_catch_hangup()
                .then(|| signal(SignalKind::hangup()))
                .transpose()?,
        })
    }

    pub(crate) async fn wait(mut self) {
        let hangup = async { self.hangup.as_mut()?.recv().await };
        let signal = tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
            Some(()) = hangup => "SIGHUP",
        };
        tracing::info!(signal, "stopping");
    }
}
