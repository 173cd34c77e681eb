//! Changing the master on purpose: for an operator, and before a stop.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::role::{CurrentRole, Durability, InSync, Routing, Term, Written};
use retrorocket_core::settings::LiveSettings;
use retrorocket_failover::{Position, Proposal, Roster, RosterChange};
use retrorocket_message::{Epoch, StoreId};
use retrorocket_service::clock::monotonic_now;
use tokio::time::{sleep, timeout};

use super::local_replica::LocalReplica;
use super::routing::{self, MAX_PAUSE, ROUTE_REFRESH};

const ADMISSION_POLL: Duration = Duration::from_millis(5);
const LEAVE_POLL: Duration = Duration::from_millis(50);
/// A slow disk or an election among the controllers can make a handover fail once.
const HANDOVER_ATTEMPTS: u32 = 3;
/// Between two attempts, the requests that have waited are served.
const HANDOVER_RETRY_PAUSE: Duration = Duration::from_millis(500);
const TAKE_OVER_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum HandoverError {
    #[error("this broker does not have enableControllerMode=true")]
    NoFailover,
    #[error("this broker is not the master")]
    NotMaster,
    #[error("{address} is not a replica of {name}")]
    UnknownReplica { address: String, name: String },
    #[error("that replica is not in sync")]
    NotInSync,
    #[error("no other replica is in sync")]
    NoSuccessor,
    #[error("the other replicas did not catch up in time")]
    SlowReplicas,
    #[error("the controller did not decide in time")]
    SlowController,
}

pub(crate) struct Handovers {
    pub(super) replica: Arc<LocalReplica>,
    pub(super) settings: Arc<LiveSettings>,
    pub(super) role: Arc<CurrentRole>,
}

/// Withdraws an election's proposal even if the wait for it is cancelled. One that stayed would
/// hide every later proposal of this replica.
struct WithdrawOnDrop<'a>(&'a LocalReplica);

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        self.0.set_urgent_proposal(None);
    }
}

impl Handovers {
    /// Pauses writes, lets the successor get all of them, and asks the controller to elect it.
    pub(crate) async fn hand_over(&self, to_address: Option<&str>) -> Result<(), HandoverError> {
        let roster = self.replica.roster();
        let wanted = to_address
            .map(|address| self.store_at(&roster, address))
            .transpose()?;
        let role = self.role.get();
        let (term, leading) = role
            .term()
            .zip(self.replica.leading())
            .ok_or(HandoverError::NotMaster)?;
        let own = self.replica.identity.store_id();
        match wanted {
            Some(store) if store == own => return Ok(()),
            Some(store) if !roster.in_sync.contains(&store) => {
                return Err(HandoverError::NotInSync);
            }
            None if roster.in_sync.iter().all(|store| *store == own) => {
                return Err(HandoverError::NoSuccessor);
            }
            _ => {}
        }
        // Another master has been elected, and this one is about to step down.
        if roster.epoch != leading.in_sync.epoch() {
            return Ok(());
        }

        let paused = routing::paused();
        self.role.change_routing(|_| paused.clone());
        let result = self.elect_successor(term, &leading.in_sync, wanted).await;
        if result.is_err() {
            self.role.change_routing(|routing| {
                if *routing == paused {
                    Routing::Local
                } else {
                    routing.clone()
                }
            });
        }
        result
    }

    fn store_at(&self, roster: &Roster, address: &str) -> Result<StoreId, HandoverError> {
        match roster
            .replicas
            .iter()
            .find(|(_, replica)| replica.address == address)
        {
            Some((store, _)) => Ok(*store),
            None => Err(HandoverError::UnknownReplica {
                address: address.into(),
                name: self.settings.get().name.clone(),
            }),
        }
    }

    async fn elect_successor(
        &self,
        term: &Term,
        in_sync: &InSync,
        wanted: Option<StoreId>,
    ) -> Result<(), HandoverError> {
        let started = monotonic_now();
        let Ok(Some(successor)) = timeout(MAX_PAUSE / 2, self.drain(term, in_sync, wanted)).await
        else {
            return Err(HandoverError::SlowReplicas);
        };
        let time_left = MAX_PAUSE.saturating_sub(monotonic_now() - started);
        self.propose_election(
            in_sync.epoch(),
            RosterChange::HandOver(successor),
            time_left,
        )
        .await
    }

    /// Waits until the in-sync set has all that clients have done, and returns a member to succeed.
    async fn drain(
        &self,
        term: &Term,
        in_sync: &InSync,
        wanted: Option<StoreId>,
    ) -> Option<StoreId> {
        while self.role.has_admissions() {
            sleep(ADMISSION_POLL).await;
        }
        let wait = term.begin_wait(Written::Tables, &self.settings.get())?;
        if term.finish_wait(wait).await != Durability::Confirmed {
            return None;
        }
        // What the master has stored by itself since, such as a delayed message, is done again by
        // its successor. So the successor need not have that.
        in_sync.update(|leadership| leadership.successor(wanted, Position::default()))?
    }

    pub(crate) async fn take_over(&self) -> Result<(), HandoverError> {
        let epoch = self.replica.roster().epoch;
        self.propose_election(epoch, RosterChange::TakeOver, TAKE_OVER_TIMEOUT)
            .await
    }

    /// A proposal holds only for one version of the roster, so it is repeated for each new one
    /// until `epoch` is over.
    async fn propose_election(
        &self,
        epoch: Epoch,
        change: RosterChange,
        limit: Duration,
    ) -> Result<(), HandoverError> {
        let mut rosters = self.replica.watch_roster();
        let elected = async {
            loop {
                let roster = rosters.borrow_and_update().clone();
                if roster.epoch != epoch {
                    return;
                }
                self.replica.set_urgent_proposal(Some(Proposal {
                    roster_version: roster.version,
                    change: change.clone(),
                }));
                // The only error is a dropped sender, and the replica holds that.
                _ = rosters.changed().await;
            }
        };
        let _withdrawal = WithdrawOnDrop(&self.replica);
        timeout(limit, elected)
            .await
            .map_err(|_| HandoverError::SlowController)
    }

    /// Hands over, and relays until every client has asked for routes again or has gone.
    pub(crate) async fn leave(&self, has_clients: &(dyn Fn() -> bool + Sync)) {
        self.replica.begin_leaving();
        // This replica may be elected again while it relays.
        loop {
            if self.replica.leading().is_some() {
                if let Err(error) = self.hand_over_patiently().await {
                    return tracing::warn!(cause = %error, "stopping without a handover");
                }
                tracing::info!("handed over; relaying for clients that still have this address");
            }
            sleep(LEAVE_POLL).await;
            let is_needed = match self.role.routing() {
                // The new master waits for this replica until it has connected.
                Routing::Paused { .. } => true,
                Routing::Relayed { .. } => has_clients() && self.is_in_old_routes(),
                Routing::Local => false,
            };
            if !is_needed && !self.role.get().is_leader() {
                return;
            }
        }
    }

    async fn hand_over_patiently(&self) -> Result<(), HandoverError> {
        for _ in 1..HANDOVER_ATTEMPTS {
            match self.hand_over(None).await {
                Err(error @ (HandoverError::SlowReplicas | HandoverError::SlowController)) => {
                    tracing::warn!(cause = %error, "cannot hand over, and will try again");
                }
                result => return result,
            }
            sleep(HANDOVER_RETRY_PAUSE).await;
            // The controllers may have decided after all.
            if self.replica.leading().is_none() {
                return Ok(());
            }
        }
        self.hand_over(None).await
    }

    fn is_in_old_routes(&self) -> bool {
        self.role
            .stepped_down()
            .is_some_and(|time| monotonic_now() < time + ROUTE_REFRESH)
    }
}
