//! Becoming the master, and ceasing to be it. Replication decides when; this is the order of steps.

use std::io;
use std::sync::Arc;

use retrorocket_store::Store;

use crate::delivery::{CheckBack, DelayedMessages, Holds, Timers};
use crate::role::{CurrentRole, Follower, Quorum, Role, Term};
use crate::settings::LiveSettings;
use crate::state::{Cuts, Grace, Locks, Members, Offsets, Tables};
use crate::table::Promotion;

pub struct Terms {
    pub(crate) store: Arc<Store>,
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) role: Arc<CurrentRole>,
    pub(crate) tables: Arc<Tables>,
    pub(crate) cuts: Arc<Cuts>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) members: Arc<Members>,
    pub(crate) grace: Arc<Grace>,
    pub(crate) holds: Arc<Holds>,
    pub(crate) delayed_messages: Arc<DelayedMessages>,
    pub(crate) timers: Arc<Timers>,
}

impl Terms {
    /// Takes writes from now on. This may wait for the disk.
    pub fn lead(&self, quorum: Quorum, promotion: Promotion) -> io::Result<Arc<Term>> {
        self.store.lead(quorum.epoch())?;
        // The cuts come first, while it is still known which offsets were committed here.
        self.cuts.begin_term(promotion)?;
        if let Some(age) = self.cuts.age() {
            self.offsets
                .lower_unreported(|topic, queue_id| self.cuts.of_queue(topic, queue_id));
            self.locks.refuse_after_loss(age);
        }
        self.tables.on_promotion(promotion)?;
        self.holds.begin_term(promotion);
        if promotion != Promotion::Start {
            // Some clients may not have sent this replica a heartbeat yet.
            self.grace.begin();
        }
        let term = Arc::new(Term::new(quorum, self.store.clone()));
        self.role.set(Role::Leader(term.clone()));
        Ok(term)
    }

    /// Starts the work that only a master does. It runs until [`Term::stop_duties`].
    pub fn start_duties(&self, term: &Arc<Term>) {
        let supervisor = &self.store.config().supervisor;
        let delivery = self.delayed_messages.clone().deliver_for_ever(term.clone());
        term.add_duty(supervisor.spawn("delivery of delayed messages", delivery));
        let timers = self
            .timers
            .clone()
            .deliver_for_ever(term.clone(), self.settings.clone());
        term.add_duty(supervisor.spawn("delivery of timed messages", timers));
        let check_back = CheckBack::new(self.store.clone(), self.members.clone(), term.clone());
        term.add_duty(supervisor.spawn(
            "check of transactions",
            check_back.check_for_ever(self.settings.clone()),
        ));
    }

    /// Takes no writes from now on. If that ends a term, those who wait in it are answered.
    pub fn follow(&self, follower: Follower) {
        match &*self.role.get() {
            Role::Follower(known) if *known == follower => return,
            Role::Follower(_) => {}
            Role::Leader(term) => {
                self.store.follow();
                term.end();
            }
        }
        self.role.set(Role::Follower(follower));
    }
}
