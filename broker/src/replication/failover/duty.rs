//! Doing what the roster says: leading, following or waiting. One task does all three, so no two
//! of them ever overlap.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::Terms;
use retrorocket_core::role::{CurrentRole, Follower, InSync, Quorum, Routing, Term};
use retrorocket_core::state::Tables;
use retrorocket_core::table::Promotion;
use retrorocket_failover::{Duty, Leadership, Replica, Roster, Vacancy};
use retrorocket_message::Epoch;
use retrorocket_service::clock::monotonic_now;
use retrorocket_service::tasks::{Failure, blocking};
use retrorocket_service::wake::wait_until;
use retrorocket_store::Store;
use tokio::sync::watch;

use super::follow::MasterFollower;
use super::handover::Handovers;
use super::local_replica::{Leading, LocalReplica};
use super::restarts::Restarter;
use super::{reach, routing};
use crate::replication::health::Health;
use crate::replication::parked_pulls::PullCopier;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A follower often hears of an election before the new master does, so this many attempts may fail
/// before that counts as trouble.
const QUIET_ATTEMPTS: u32 = 2;
/// How often a master whose log is damaged tries to hand over.
const DAMAGE_HANDOVER_INTERVAL: Duration = Duration::from_secs(5);
/// The new master's answers to lost pulls should arrive first, so that consumers go to it.
const NEW_MASTERS_HEAD_START: Duration = Duration::from_millis(300);

pub(super) struct Duties {
    pub(super) replica: Arc<LocalReplica>,
    pub(super) store: Arc<Store>,
    pub(super) broker_name: String,
    pub(super) role: Arc<CurrentRole>,
    pub(super) terms: Arc<Terms>,
    pub(super) tables: Arc<Tables>,
    pub(super) health: Arc<Health>,
    pub(super) follower: MasterFollower,
    pub(super) handovers: Arc<Handovers>,
    pub(super) pull_copier: PullCopier,
    pub(super) restarter: Restarter,
}

impl Duties {
    /// This ends only after it has reported a failure.
    pub(super) async fn obey_for_ever(self: Arc<Self>) {
        let Err(error) = self.obey().await;
        let failure = Failure::Storage(format!("cannot take this replica's role: {error}"));
        self.store.config().supervisor.fail(failure);
    }

    async fn obey(&self) -> io::Result<Infallible> {
        let mut rosters = self.replica.watch_roster();
        let mut last_followed = None;
        loop {
            if self.replica.advice().is_copy {
                tracing::warn!(
                    "this store is a restored backup or a clone, so it takes a new id and catches \
                     up as a new replica"
                );
                self.replica.identity.take_new_id()?;
                self.replica.report_now();
            }
            let roster = rosters.borrow_and_update().clone();
            let duty = self.replica.duty_in(&roster);
            if duty != Duty::Wait
                && let Err(error) = self.replica.identity.mark_listed()
            {
                // A full disk must not keep a replica from serving what it has.
                tracing::warn!(%error, "cannot note that the controllers know this run");
            }
            match duty {
                Duty::Lead => {
                    // A master that has handed over stays in the in-sync set.
                    let dead_master = last_followed
                        .take()
                        .filter(|store| !roster.in_sync.contains(store))
                        .and_then(|store| roster.address_of(store));
                    if dead_master.is_some() {
                        self.restarter.stalls.begin_watch();
                    }
                    let term = blocking(|| self.promote(&roster))?;
                    self.lead(&term, &roster, dead_master, &mut rosters).await;
                }
                Duty::Follow(master) => {
                    let former = last_followed.replace(master);
                    let has_lost_master =
                        former.is_some_and(|store| !roster.in_sync.contains(&store));
                    let master = roster.replicas.get(&master);
                    self.follow(&roster, master, has_lost_master, &mut rosters)
                        .await
                }
                Duty::Wait => self.follow(&roster, None, false, &mut rosters).await,
            }
        }
    }

    fn promote(&self, roster: &Roster) -> io::Result<Arc<Term>> {
        let identity = &self.replica.identity;
        let start = self.store.log().end();
        let promotion = self.promotion_by(roster);
        identity.save_history(identity.history().with_epoch(roster.epoch, start))?;
        identity.mark_clean();

        // The cursors are taken first, since the promotion itself changes tables.
        let cursors = self.tables.iter().map(|table| table.cursor()).collect();
        let leadership = Leadership::new(roster, start, monotonic_now());
        let in_sync = Arc::new(InSync::new(
            leadership,
            identity.history(),
            self.store.clone(),
        ));
        let term = self
            .terms
            .lead(Quorum::InSync(in_sync.clone()), promotion)?;
        self.replica.begin_leading(Leading { in_sync, cursors });

        self.health.clear_trouble();
        self.replica.set_differing_settings(Vec::new());
        self.role.change_routing(|_| Routing::Local);
        tracing::info!(epoch = %roster.epoch, from = %start, "this broker is the master");
        self.answer_lost_pulls(roster);
        if roster.is_lossy {
            tracing::warn!(
                "this master may lack messages: no replica that was known to have all of them was \
                 left"
            );
        }
        Ok(term)
    }

    fn answer_lost_pulls(&self, roster: &Roster) {
        if let Some(own) = roster.replicas.get(&self.replica.identity.store_id()) {
            self.pull_copier.lost_pulls.answer(&self.role.get(), own.id);
        }
    }

    fn promotion_by(&self, roster: &Roster) -> Promotion {
        let history = self.replica.identity.history();
        if roster.is_lossy {
            let shared_end = roster.shared_end(&history, self.store.log().end());
            Promotion::LossyElection { shared_end }
        } else if history.epoch() == Epoch::ZERO {
            Promotion::Start
        } else {
            Promotion::Election
        }
    }

    /// Returns once the epoch is over. `dead_master` is the address of a predecessor that has died.
    async fn lead(
        &self,
        term: &Arc<Term>,
        roster: &Roster,
        dead_master: Option<&str>,
        rosters: &mut watch::Receiver<Roster>,
    ) {
        self.terms.start_duties(term);
        tokio::select! {
            biased;
            _ = async { rosters.wait_for(|next| next.epoch != roster.epoch).await.is_ok() } => {}
            never = self.give_way_when_damaged() => match never {},
            never = self.restart_stalled_groups(dead_master) => match never {},
        }
        self.restarter.stalls.end_watch();

        self.role.change_routing(routing::after_epoch);
        self.replica.end_leading();
        self.terms.follow(self.follower_in(&self.replica.roster()));
        tracing::info!(epoch = %roster.epoch, "this broker is no longer the master");
        term.stop_duties().await;
    }

    async fn restart_stalled_groups(&self, dead_master: Option<&str>) -> Infallible {
        if let Some(address) = dead_master {
            let rosters = self.replica.watch_roster();
            self.restarter.run(address, rosters).await;
            self.restarter.stalls.end_watch();
        }
        std::future::pending().await
    }

    /// A damaged replica refills as a follower, while another serves the message.
    async fn give_way_when_damaged(&self) -> Infallible {
        let damage = self.store.damage();
        loop {
            let offset = wait_until(damage.on_found(), || damage.first()).await;
            if offset >= self.store.log().start() && self.replica.roster().in_sync.len() >= 2 {
                tracing::warn!(%offset, "the log is damaged, so this master hands over");
                if let Err(error) = self.handovers.hand_over(None).await {
                    tracing::warn!(%error, "cannot hand over");
                }
            }
            tokio::time::sleep(DAMAGE_HANDOVER_INTERVAL).await;
        }
    }

    /// Returns once there is another epoch, or this replica or its master has moved or changed.
    async fn follow(
        &self,
        roster: &Roster,
        master: Option<&Replica>,
        has_lost_master: bool,
        rosters: &mut watch::Receiver<Roster>,
    ) {
        self.terms.follow(self.follower_in(roster));
        let stores = [self.replica.identity.store_id(), roster.master];
        let is_news = |next: &Roster| {
            next.epoch != roster.epoch
                || stores
                    .iter()
                    .any(|store| next.replicas.get(store) != roster.replicas.get(store))
        };
        self.replica.hear_master();
        let watch_master = reach::watch_for_ever(&self.replica, &self.follower.network, roster);
        let copy_pulls = async {
            // The new master may have restarted lately, and then has no clients to answer yet.
            if has_lost_master {
                tokio::time::sleep(NEW_MASTERS_HEAD_START).await;
                blocking(|| self.answer_lost_pulls(roster));
            }
            match master {
                Some(master) => self.pull_copier.copy_for_ever(&master.address).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = async { rosters.wait_for(is_news).await.is_ok() } => {}
            () = self.follow_in_this_run(roster, master) => {}
            never = watch_master, if master.is_some() => match never {},
            never = copy_pulls => match never {},
        }
        self.health.end_following();
        self.replica.hear_master();
    }

    /// Returns once this replica has begun another run, or has to.
    async fn follow_in_this_run(&self, roster: &Roster, master: Option<&Replica>) {
        let identity = &self.replica.identity;
        let run = identity.standing().run;
        let mut attempts: u32 = 0;
        while identity.standing().run == run && !self.replica.advice().is_copy {
            let trouble = match master {
                Some(master) => {
                    let Err(error) = self.follower.follow(roster.epoch, master).await;
                    format!("not replicating from {}: {error}", master.address)
                }
                None => format!(
                    "no controller has named a master of {} yet",
                    self.broker_name
                ),
            };
            self.health.end_following();
            attempts = attempts.saturating_add(1);
            if attempts > QUIET_ATTEMPTS {
                let vacancy = self.replica.advice().vacancy;
                self.health
                    .set_trouble(vacancy.map_or(trouble, |vacancy| self.explain(&vacancy)));
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Says what a person has to decide.
    fn explain(&self, vacancy: &Vacancy) -> String {
        let name = &self.broker_name;
        let address = self.follower.settings.get().address();
        let choose = format!(
            "the one with the most messages; for this one, whose log ends at {}, run `mqadmin \
             electMaster -b {name} -a {address} --force`",
            self.store.log().end()
        );
        match vacancy {
            Vacancy::WaitsFor(absent) => format!(
                "{name} has no master, since only {} may hold every message. Start that, or \
                 accept the loss and choose {choose}",
                absent.join(" or ")
            ),
            Vacancy::NoMemberLeft => format!(
                "{name} has no master, since every replica that was in sync has been restored \
                 from a backup, emptied or forgotten. Choose {choose}"
            ),
        }
    }

    fn follower_in(&self, roster: &Roster) -> Follower {
        let own = roster.replicas.get(&self.replica.identity.store_id());
        Follower::Replica {
            id: own.map(|replica| replica.id),
        }
    }
}
