//! What operators are told about failover.

use std::sync::atomic::Ordering::SeqCst;

use retrorocket_service::metrics::{Labels, Page};

use super::Failover;

impl Failover {
    /// For request 28.
    pub(crate) fn figures(&self) -> [(&'static str, String); 4] {
        let roster = self.roster.borrow();
        let address = |store| {
            roster
                .replicas
                .get(store)
                .map_or("lost", |replica| &replica.address)
        };
        [
            ("failoverEpoch", roster.epoch.to_string()),
            (
                "failoverMaster",
                if roster.epoch == 0 {
                    ""
                } else {
                    address(&roster.master)
                }
                .into(),
            ),
            (
                "failoverReplicas",
                Vec::from_iter(roster.replicas.keys().map(address)).join(";"),
            ),
            (
                "failoverInSync",
                Vec::from_iter(roster.in_sync.iter().map(address)).join(";"),
            ),
        ]
    }

    /// Why this replica could not stand in for another just now.
    pub(crate) fn unreadiness(&self, is_following: bool) -> Option<&'static str> {
        if self.is_leaving.load(SeqCst) {
            return Some("the broker is stopping");
        }
        let is_member = self.roster.borrow().in_sync.contains(&self.identity.store)
            && self.identity.is_clean.load(SeqCst);
        (!is_member || (self.epoch() == 0 && !is_following))
            .then_some("this replica is not in sync with a master")
    }

    pub(crate) fn add_metrics(&self, page: &mut Page, labels: &Labels<'_>) {
        let roster = self.roster.borrow();
        page.gauge(
            "retrorocket_broker_failover_epoch",
            "Rises with each election.",
            labels,
            roster.epoch as f64,
        );
        page.gauge(
            "retrorocket_broker_failover_in_sync",
            "Replicas in sync, the master included.",
            labels,
            roster.in_sync.len() as f64,
        );
    }
}
