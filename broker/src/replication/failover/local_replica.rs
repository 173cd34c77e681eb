//! What the tasks of failover share: who this replica is, the roster, and the epoch that it leads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::Mutex;
use retrorocket_core::role::InSync;
use retrorocket_core::table::Cursor;
use retrorocket_failover::{Advice, Duty, Proposal, Roster, RunId};
use retrorocket_message::StoreId;
use retrorocket_service::clock::monotonic_now;
use tokio::sync::watch;

use super::identity::{Identity, Standing};

/// The epoch that this replica leads.
pub(super) struct Leading {
    pub(super) in_sync: Arc<InSync>,
    /// Where each table stood at the election. A member of the in-sync set has the changes before
    /// that from the former master.
    pub(super) cursors: Vec<Cursor>,
}

/// How this replica's contact with its master is.
struct Contact {
    heard_at: Instant,
    /// While the master is silent, the other replicas that answer.
    reached_instead: Option<BTreeSet<StoreId>>,
}

pub(super) struct LocalReplica {
    pub(super) identity: Identity,
    roster: watch::Sender<Roster>,
    leading: Mutex<Option<Arc<Leading>>>,
    /// A handover's or an operator's proposal, which goes before the master's own.
    urgent_proposal: Mutex<Option<Proposal>>,
    report_due: watch::Sender<()>,
    is_leaving: AtomicBool,
    /// What a controller last said, and to which run.
    advice: Mutex<Option<(RunId, Advice)>>,
    contact: Mutex<Contact>,
    /// The shared settings that differed from the master's, each with its value here at the time.
    differing_settings: Mutex<Vec<(String, String)>>,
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
            advice: Mutex::default(),
            contact: Mutex::new(Contact {
                heard_at: monotonic_now(),
                reached_instead: None,
            }),
            differing_settings: Mutex::default(),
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
            // A silence was the former master's.
            if roster.epoch != known.epoch {
                self.hear_master();
            }
            *known = roster;
            true
        });
    }

    /// Whether this replica is in the in-sync set, and has not crashed since it last was level.
    pub(super) fn is_clean_member(&self) -> bool {
        let standing = self.identity.standing();
        standing.is_clean && self.roster.borrow().in_sync.contains(&standing.store)
    }

    pub(super) fn duty_in(&self, roster: &Roster) -> Duty {
        let Standing { store, run, .. } = self.identity.standing();
        roster.duty(store, run, &self.identity.history())
    }

    /// Takes the advice that came with `roster`, unless that controller is behind another.
    pub(super) fn take_advice(&self, run: RunId, roster: &Roster, advice: Advice) {
        if !self.roster.borrow().supersedes(roster) {
            *self.advice.lock() = Some((run, advice));
        }
    }

    pub(super) fn advice(&self) -> Advice {
        match &*self.advice.lock() {
            Some((run, advice)) if *run == self.identity.standing().run => advice.clone(),
            _ => Advice::default(),
        }
    }

    /// The master has answered, or is so new that it need not have yet.
    pub(super) fn hear_master(&self) {
        let mut contact = self.contact.lock();
        contact.heard_at = monotonic_now();
        if contact.reached_instead.take().is_some() {
            self.report_now();
        }
    }

    pub(super) fn master_heard_at(&self) -> Instant {
        self.contact.lock().heard_at
    }

    pub(super) fn reached_instead(&self) -> Option<BTreeSet<StoreId>> {
        self.contact.lock().reached_instead.clone()
    }

    pub(super) fn set_reached_instead(&self, reached: BTreeSet<StoreId>) {
        let mut contact = self.contact.lock();
        if contact.reached_instead.as_ref() != Some(&reached) {
            contact.reached_instead = Some(reached);
            self.report_now();
        }
    }

    pub(super) fn differing_settings(&self) -> Vec<(String, String)> {
        self.differing_settings.lock().clone()
    }

    pub(super) fn set_differing_settings(&self, settings: Vec<(String, String)>) {
        *self.differing_settings.lock() = settings;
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
                .update(|leadership| leadership.propose(monotonic_now()))?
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
