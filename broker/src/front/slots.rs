//! The threads that the requests of all fronts share.

use std::sync::Arc;
use std::thread;

use retrorocket_core::produce::LongWork;
use retrorocket_service::resources::memory_bytes;
use tokio::sync::Semaphore;

const CLIENT_THREADS: usize = 24;
const ADMIN_THREADS: usize = 8;
/// Inflating one body may take a few hundred megabytes.
const MEMORY_FOR_EACH_INFLATION: u64 = 1 << 30;

/// How many requests of each kind may run at once, over all connections.
pub(super) struct Slots {
    pub(super) clients: Arc<Semaphore>,
    pub(super) admins: Arc<Semaphore>,
    inflations: Arc<Semaphore>,
    long_writes: Arc<Semaphore>,
    waits_for_disk: Arc<Semaphore>,
}

impl Slots {
    pub(super) fn new() -> Self {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let inflations = (cores / 2).min((memory_bytes() / MEMORY_FOR_EACH_INFLATION) as usize);
        Self {
            clients: Semaphore::new(CLIENT_THREADS).into(),
            admins: Semaphore::new(ADMIN_THREADS).into(),
            inflations: Semaphore::new(inflations.clamp(1, 16)).into(),
            // One send is copied and summed while another is written.
            long_writes: Semaphore::new(2).into(),
            waits_for_disk: Semaphore::new(2).into(),
        }
    }

    pub(super) fn for_send(&self, work: LongWork) -> Arc<Semaphore> {
        match work {
            LongWork::Inflating => self.inflations.clone(),
            LongWork::Writing => self.long_writes.clone(),
            LongWork::WaitingForDisk => self.waits_for_disk.clone(),
        }
    }
}
