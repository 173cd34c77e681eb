//! Doing what the roster says: leading, following or waiting. One task does all three, so no two
//! of them ever overlap.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_core::Terms;
use retrorocket_core::role::{CurrentRole, Follower, InSync, Quorum, Routing, Term};
use retrorocket_core::state::Tables;
use retrorocket_core::table::Promotion;
use retrorocket_failover::{Duty, Leadership, Replica, Roster};
use retrorocket_service::tasks::{Failure, blocking};
use retrorocket_store::Store;
use tokio::sync::watch;

use super::follow::MasterFollower;
use super::local_replica::{Leading, LocalReplica};
use super::routing;
use crate::replication::health::Health;

const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// A follower often hears of an election before the new master does, so this many attempts may fail
/// before that counts as trouble.
const QUIET_ATTEMPTS: u32 = 2;

pub(super) struct Duties {
    pub(super) replica: Arc<LocalReplica>,
    pub(super) store: Arc<Store>,
    pub(super) broker_name: String,
    pub(super) role: Arc<CurrentRole>,
    pub(super) terms: Arc<Terms>,
    pub(super) tables: Arc<Tables>,
    pub(super) health: Arc<Health>,
    pub(super) follower: MasterFollower,
}

impl Duties {
    /// This ends only after it has reported a failure.
    pub(super) async fn obey_for_ever(self: Arc<Self>) {
        let mut rosters = self.replica.watch_roster();
        loop {
            let roster = rosters.borrow_and_update().clone();
            match self.replica.duty_in(&roster) {
                Duty::Lead => match blocking(|| self.promote(&roster)) {
                    Ok(term) => self.lead(&term, &roster, &mut rosters).await,
                    Err(error) => {
                        let failure =
                            Failure::Storage(format!("cannot become the master: {error}"));
                        return self.store.config().supervisor.fail(failure);
                    }
                },
                Duty::Follow(master) => {
                    self.follow(&roster, roster.replicas.get(&master), &mut rosters)
                        .await
                }
                Duty::Wait => self.follow(&roster, None, &mut rosters).await,
            }
        }
    }

    fn promote(&self, roster: &Roster) -> io::Result<Arc<Term>> {
        let identity = &self.replica.identity;
        let start = self.store.log().end();
        identity.save_history(identity.history().with_epoch(roster.epoch, start))?;
        identity.mark_clean();

        // The cursors are taken first, since the promotion itself changes tables.
        let cursors = self.tables.iter().map(|table| table.cursor()).collect();
        let leadership = Leadership::new(roster, start, Instant::now());
        let in_sync = Arc::new(InSync::new(
            leadership,
            identity.history(),
            self.store.clone(),
        ));
        let promotion = if roster.is_lossy {
            Promotion::LossyElection
        } else {
            Promotion::Election
        };
        let term = self
            .terms
            .lead(Quorum::InSync(in_sync.clone()), promotion)?;
        self.replica.begin_leading(Leading { in_sync, cursors });

        self.health.clear_trouble();
        self.role.change_routing(|_| Routing::Local);
        tracing::info!(epoch = %roster.epoch, from = %start, "this broker is the master");
        Ok(term)
    }

    /// Returns once the epoch is over.
    async fn lead(&self, term: &Arc<Term>, roster: &Roster, rosters: &mut watch::Receiver<Roster>) {
        self.terms.start_duties(term);
        // The only error is a dropped sender, and the replica holds that.
        _ = rosters.wait_for(|next| next.epoch != roster.epoch).await;

        self.role.change_routing(routing::after_epoch);
        self.replica.end_leading();
        self.terms.follow(self.follower_in(&self.replica.roster()));
        tracing::info!(epoch = %roster.epoch, "this broker is no longer the master");
        term.stop_duties().await;
    }

    /// Returns once there is another epoch, or this replica or its master has moved.
    async fn follow(
        &self,
        roster: &Roster,
        master: Option<&Replica>,
        rosters: &mut watch::Receiver<Roster>,
    ) {
        self.terms.follow(self.follower_in(roster));
        let stores = [self.replica.identity.store_id, roster.master];
        let is_news = |next: &Roster| {
            next.epoch != roster.epoch
                || stores
                    .iter()
                    .any(|store| next.replicas.get(store) != roster.replicas.get(store))
        };
        tokio::select! {
            _ = async { rosters.wait_for(is_news).await.is_ok() } => self.health.end_following(),
            never = self.follow_for_ever(roster, master) => match never {},
        }
    }

    async fn follow_for_ever(&self, roster: &Roster, master: Option<&Replica>) -> Infallible {
        let mut attempts: u32 = 0;
        loop {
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
                self.health.set_trouble(trouble);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn follower_in(&self, roster: &Roster) -> Follower {
        let own = roster.replicas.get(&self.replica.identity.store_id);
        Follower::Replica {
            id: own.map(|replica| replica.id),
        }
    }
}
