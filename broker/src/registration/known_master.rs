//! Where the name servers say that this broker's master is.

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
pub(crate) struct KnownMaster(Mutex<MasterAddresses>);

impl KnownMaster {
    pub(crate) fn get(&self) -> MasterAddresses {
        self.0.lock().clone()
    }

    /// The last known addresses stay while the master is absent.
    pub(super) fn learn(&self, reply: &Registered) {
        if reply.master_address.is_some() {
            *self.0.lock() = MasterAddresses {
                requests: reply.master_address.clone(),
                stream: reply.master_replication_address.clone(),
            };
        }
    }
}
