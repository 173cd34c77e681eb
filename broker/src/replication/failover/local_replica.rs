//! What the tasks of failover share: who this replica is, the roster, and the epoch that it leads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use retrorocket_core::role::InSync;
use retrorocket_core::table::Cursor;
use retrorocket_failover::{Duty, Proposal, Roster};
use tokio::sync::watch;

use super::identity::Identity;

/// The epoch that this replica leads.
pub(super) struct Leading {
    pub(super) in_sync: Arc<InSync>,
    /// Where each table stood at the election. A member of the in-sync set has the changes before
    /// that from the former master.
    pub(super) cursors: Vec<Cursor>,
}

pub(super) struct LocalReplica {
    pub(super) identity: Identity,
    roster: watch::Sender<Roster>,
    leading: Mutex<Option<Arc<Leading>>>,
    /// A handover's or an operator's proposal, which goes before the master's own.
    urgent_proposal: Mutex<Option<Proposal>>,
    report_due: watch::Sender<()>,
    is_leaving: AtomicBool,
}

impl LocalReplica {
    pub(super) fn new(identity: Identity) -> Self {
        Self {
            identity,
            roster: watch::Sender::default(),
            leading: Mutex::default(),
            urgent_proposal: Mutex::default(),
            report_due: watch::Sender::default(),
            is_leaving: AtomicBool::new(false),
        }
    }

    pub(super) fn roster(&self) -> Roster {
        self.roster.borrow().clone()
    }

    pub(super) fn watch_roster(&self) -> watch::Receiver<Roster> {
        self.roster.subscribe()
    }

    /// Takes a controller's roster, unless another controller has told of a later one.
    pub(super) fn learn(&self, roster: Roster) {
        self.roster.send_if_modified(|known| {
            if !roster.supersedes(known) {
                return false;
            }
            if let Some(leading) = self.leading() {
                leading
                    .in_sync
                    .update(|leadership| leadership.adopt(&roster));
            }
            *known = roster;
            true
        });
    }

    /// Whether this replica is in the in-sync set, and has not crashed since it last was level.
    pub(super) fn is_clean_member(&self) -> bool {
        let is_listed = self
            .roster
            .borrow()
            .in_sync
            .contains(&self.identity.store_id);
        is_listed && self.identity.is_clean()
    }

    pub(super) fn duty_in(&self, roster: &Roster) -> Duty {
        roster.duty(
            self.identity.store_id,
            self.identity.run,
            &self.identity.history(),
        )
    }

    pub(super) fn leading(&self) -> Option<Arc<Leading>> {
        self.leading.lock().clone()
    }

    pub(super) fn begin_leading(&self, leading: Leading) {
        // The roster's lock is held, so that no roster is missed that arrived during the promotion.
        let roster = self.roster.borrow();
        leading
            .in_sync
            .update(|leadership| leadership.adopt(&roster));
        *self.leading.lock() = Some(leading.into());
    }

    pub(super) fn end_leading(&self) {
        *self.leading.lock() = None;
    }

    /// What to ask of the controller in the next report.
    pub(super) fn proposal(&self) -> Option<Proposal> {
        let masters = self.leading().and_then(|leading| {
            leading
                .in_sync
                .update(|leadership| leadership.propose(Instant::now()))?
        });
        self.urgent_proposal.lock().clone().or(masters)
    }

    pub(super) fn set_urgent_proposal(&self, proposal: Option<Proposal>) {
        *self.urgent_proposal.lock() = proposal;
        self.report_now();
    }

    pub(super) fn report_now(&self) {
        self.report_due.send_replace(());
    }

    pub(super) fn watch_report_due(&self) -> watch::Receiver<()> {
        self.report_due.subscribe()
    }

    /// Whether the broker has been told to stop, and only relays.
    pub(super) fn is_leaving(&self) -> bool {
        self.is_leaving.load(SeqCst)
    }

    pub(super) fn begin_leaving(&self) {
        self.is_leaving.store(true, SeqCst);
    }
}
