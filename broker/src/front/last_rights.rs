//! The rights with which a client last made a request, for the broker's calls to it.

use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_service::accounts::{Demand, Gate, Rights};

pub(super) struct LastRights {
    pub(super) gate: Arc<Gate>,
    rights: Mutex<Option<Rights>>,
}

impl LastRights {
    pub(super) fn new(gate: Arc<Gate>) -> Self {
        let rights = Mutex::default();
        Self { gate, rights }
    }

    pub(super) fn set(&self, rights: Rights) {
        *self.rights.lock() = Some(rights);
    }

    /// The account is looked up again, since it may have lost the permission meanwhile.
    pub(super) fn allow(&self, demand: Demand<'_>) -> bool {
        match &*self.rights.lock() {
            _ if self.gate.is_report_only() => true,
            None => false,
            Some(Rights::Unlimited) => true,
            Some(Rights::Of(earlier)) => {
                let account = self.gate.account(earlier.key());
                account.is_some_and(|account| account.require(demand).is_ok())
            }
        }
    }
}
