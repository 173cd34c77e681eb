//! Where the name servers say that this broker's master is.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use retrorocket_remoting::requests::Registered;

#[derive(Clone, Default)]
pub(crate) struct MasterAddresses {
    /// The address of its client port.
    pub(crate) requests: Option<String>,
    /// The address of its replication port.
    pub(crate) stream: Option<String>,
}

#[derive(Default)]
pub(crate) struct KnownMaster {
    addresses: Mutex<MasterAddresses>,
    is_listed: AtomicBool,
}

impl KnownMaster {
    pub(crate) fn get(&self) -> MasterAddresses {
        self.addresses.lock().clone()
    }

    /// Whether the name server that answered last has a master.
    pub(crate) fn is_listed(&self) -> bool {
        self.is_listed.load(Relaxed)
    }

    /// The last known addresses stay while the master is absent.
    pub(super) fn learn(&self, reply: &Registered) {
        self.is_listed
            .store(reply.master_address.is_some(), Relaxed);
        if reply.master_address.is_some() {
            *self.addresses.lock() = MasterAddresses {
                requests: reply.master_address.clone(),
                stream: reply.master_replication_address.clone(),
            };
        }
    }
}
