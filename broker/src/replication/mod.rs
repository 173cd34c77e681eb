//! Masters and slaves, on the original's stream: a slave reports its log's end, and the master sends the bytes after it.

pub(crate) mod master;
pub(crate) mod metadata;
pub(crate) mod slave;

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use retrorocket_remoting::requests::Registered;
use retrorocket_store::Waiters;

/// A frame's offset and length.
const FRAME_HEAD_BYTES: usize = 12;

#[derive(Clone, Default)]
struct MasterAddresses {
    requests: Option<String>,
    stream: Option<String>,
}

#[derive(Default)]
pub(crate) struct Replication {
    /// On a master: how far each connected slave holds the log.
    slaves: Mutex<BTreeMap<SocketAddr, u64>>,
    /// The furthest that any slave has held it. Only bytes that were really sent count.
    acknowledged: AtomicU64,
    pub(crate) on_report: Waiters,
    /// First reports that lay beyond this log. The slaves that made them have another history, however this log grows.
    foreign_ends: Mutex<VecDeque<u64>>,
    /// On a slave: where its master is.
    master: Mutex<MasterAddresses>,
    /// On a slave: the stream is open, and the master has shown that it has this log.
    pub(crate) is_confirmed: AtomicBool,
    /// Why a slave is not copying, or why a master last turned one away.
    trouble: Mutex<Option<String>>,
}

impl Replication {
    pub(crate) fn acknowledged(&self) -> u64 {
        self.acknowledged.load(Ordering::SeqCst)
    }

    pub(crate) fn has_slave_within(&self, end: u64, max_lag: u64) -> bool {
        self.slaves
            .lock()
            .values()
            .any(|held| end.saturating_sub(*held) < max_lag)
    }

    pub(crate) fn slaves(&self) -> BTreeMap<SocketAddr, u64> {
        self.slaves.lock().clone()
    }

    pub(crate) fn note_slave(&self, address: SocketAddr, held: u64) {
        self.slaves.lock().insert(address, held);
    }

    pub(crate) fn trouble(&self) -> Option<String> {
        self.trouble.lock().clone()
    }

    /// Logs a trouble when it begins or changes.
    pub(crate) fn set_trouble(&self, trouble: Option<String>) {
        let mut known = self.trouble.lock();
        if let Some(trouble) = trouble.as_ref().filter(|_| *known != trouble) {
            retrorocket_service::warn_throttled!("{trouble}");
        }
        *known = trouble;
    }

    /// The last known addresses stay while the master is absent.
    pub(crate) fn learn_master(&self, reply: &Registered) {
        if reply.master_address.is_some() {
            *self.master.lock() = MasterAddresses {
                requests: reply.master_address.clone(),
                stream: reply.master_replication_address.clone(),
            };
        }
    }
}
