//! Pulls that must wait for the disk. They yield the cores to live traffic, and do not hold up their connection.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_remoting::net::Replies;
use retrorocket_store::ReadMode;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinSet;

use super::pace::Pace;
use super::{Filter, Pull};
use crate::{Broker, BrokerSettings};

/// Of one connection's pulls, these many are read at a time. With these many waiting, no more requests are taken.
const MAX_READING: usize = 4;
const MAX_WAITING: usize = 256;
/// Leaves a reader a tenth of a contested core. Any less, and a backlog would not drain on a busy host.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

/// Threads of low priority, which exist only while they are needed.
pub(crate) struct DiskReaders {
    threads: Option<Runtime>,
    cores: usize,
    pace: Mutex<Pace>,
}

impl DiskReaders {
    pub(crate) fn new() -> io::Result<Self> {
        let (mut builder, cores) = (
            Builder::new_current_thread(),
            thread::available_parallelism().map_or(1, usize::from),
        );
        builder
            .thread_name("disk-reader")
            .max_blocking_threads(2 * cores);
        // Elsewhere this would slow the whole process.
        #[cfg(target_os = "linux")]
        builder.on_thread_start(|| _ = rustix::process::nice(NICENESS));
        Ok(Self {
            threads: Some(builder.build()?),
            cores,
            pace: Mutex::default(),
        })
    }

    /// `read` returns the length of what it read.
    fn paced(&self, log_end: u64, cpu_percent: u32, read: impl FnOnce() -> usize) {
        let (before, now) = (thread_cpu_time(), Instant::now());
        let start = self.pace.lock().admit(
            log_end,
            self.cores as f64 * f64::from(cpu_percent) / 100.0,
            now,
        );
        thread::sleep(start - now);
        let bytes = read() as u64;
        let used = thread_cpu_time().saturating_sub(before);
        self.pace.lock().charge(used, bytes);
    }
}

fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default()
}

impl Drop for DiskReaders {
    fn drop(&mut self) {
        // A plain drop would block, which an async caller may not. A stop has already waited for the reads.
        self.threads
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}

#[derive(Default)]
pub(crate) struct ColdPulls {
    waiting: VecDeque<Pull>,
    reading: JoinSet<Vec<u8>>,
}

impl ColdPulls {
    pub(crate) fn add(&mut self, pull: Pull) {
        self.waiting.push_back(pull);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    pub(crate) fn poll(
        &mut self,
        broker: &Arc<Broker>,
        settings: &Arc<BrokerSettings>,
        cx: &mut Context<'_>,
        out: &mut Replies,
    ) {
        while out.has_room() {
            if self.reading.len() < MAX_READING
                && let Some(pull) = self.waiting.pop_front()
            {
                self.start(pull, broker.clone(), settings.clone());
            } else if let Poll::Ready(Some(reply)) = self.reading.poll_join_next(cx) {
                out.extend(reply.unwrap_or_default());
            } else {
                break;
            }
        }
    }

    fn start(&mut self, mut pull: Pull, broker: Arc<Broker>, settings: Arc<BrokerSettings>) {
        // A filter class also comes here when it runs long, and must not take the disk's few threads.
        let is_class = matches!(pull.filter, Filter::Class);
        let readers = broker.disk_readers.threads.as_ref().filter(|_| !is_class);
        let threads = readers.map_or_else(Handle::current, |readers| readers.handle().clone());
        let running = broker.deferred_work.token();
        let read = move || {
            let mut reply = Vec::new();
            pull.deadline = Instant::now();
            let resumed = pull.resume(&broker, &settings);
            let mut attempt = || {
                pull.attempt(
                    &broker,
                    &settings,
                    ReadMode::Blocking,
                    &mut Vec::new(),
                    &mut reply,
                );
                reply.len()
            };
            match resumed {
                Ok(()) if is_class => _ = attempt(),
                Ok(()) => broker.disk_readers.paced(
                    broker.store.log_end(),
                    settings.cold_read_cpu_percent.0,
                    attempt,
                ),
                Err(refusal) => pull.reply_to.refuse(&mut reply, &refusal),
            }
            // The store must be free by the time a stop goes on.
            drop((broker, running));
            reply
        };
        self.reading.spawn_blocking_on(read, &threads);
    }
}
