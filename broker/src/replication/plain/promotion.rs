//! Making a running slave the master, at an operator's word.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use retrorocket_core::consume::LostPulls;
use retrorocket_core::role::{CurrentRole, Quorum};
use retrorocket_core::settings::{LiveSettings, NotInFile, UpdateError};
use retrorocket_core::table::Promotion;
use retrorocket_core::{Core, Terms};
use retrorocket_service::tasks::{Failure, blocking};
use retrorocket_store::Store;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::replication::health::Health;

#[derive(Debug, thiserror::Error)]
pub(crate) enum PromotionError {
    #[error("this broker runs under automatic failover; use `mqadmin electMaster`")]
    UnderFailover,
    #[error("this broker is a master already")]
    IsMaster,
    #[error("this slave is still connected to its master; stop the master first")]
    HasMaster,
    #[error("this broker is stopping")]
    Stopping,
    #[error(transparent)]
    Unsaved(#[from] UpdateError),
    #[error("the broker cannot take writes, and stops: {0}")]
    Failed(io::Error),
}

pub(in crate::replication) struct Promoter {
    store: Arc<Store>,
    settings: Arc<LiveSettings>,
    role: Arc<CurrentRole>,
    terms: Arc<Terms>,
    lost_pulls: Arc<LostPulls>,
    health: Arc<Health>,
    stop_following: CancellationToken,
    following: TaskTracker,
    /// This is held across a promotion.
    turn: Mutex<()>,
}

impl Promoter {
    pub(super) fn new(core: &Core, health: Arc<Health>) -> Self {
        Self {
            store: core.store.clone(),
            settings: core.settings.clone(),
            role: core.role.clone(),
            terms: core.terms.clone(),
            lost_pulls: core.consume.lost_pulls.clone(),
            health,
            stop_following: CancellationToken::new(),
            following: TaskTracker::new(),
            turn: Mutex::default(),
        }
    }

    /// Wraps one of a slave's duties, so that a promotion ends it.
    pub(super) fn until_promotion<F: Future<Output = Infallible>>(
        &self,
        duty: F,
    ) -> impl Future<Output = Option<Infallible>> + use<F> {
        let stop = self.stop_following.clone();
        self.following
            .track_future(stop.run_until_cancelled_owned(duty))
    }

    /// Returns the cause if a restart will undo the promotion.
    pub(in crate::replication) async fn promote(
        &self,
    ) -> Result<Option<NotInFile>, PromotionError> {
        let _turn = self.turn.lock().await;
        if self.role.get().is_leader() {
            return Err(PromotionError::IsMaster);
        }
        if self.role.is_stopping() {
            return Err(PromotionError::Stopping);
        }
        if self.health.is_following() {
            return Err(PromotionError::HasMaster);
        }
        // The file comes first, so that no crash turns a master with new messages into a slave.
        let not_in_file = blocking(|| self.settings.promote())?;

        self.stop_following.cancel();
        self.following.close();
        self.following.wait().await;
        self.health.clear_trouble();
        self.lost_pulls.release_all();

        // Consumers may have read further on the old master than this log goes.
        let shared_end = self.store.log().end();
        let promotion = Promotion::LossyElection { shared_end };
        let term = blocking(|| self.terms.lead(Quorum::Alone, promotion)).map_err(|error| {
            let failure = Failure::Storage(format!("a promotion failed: {error}"));
            self.store.config().supervisor.fail(failure);
            PromotionError::Failed(error)
        })?;
        self.terms.start_duties(&term);
        Ok(not_in_file)
    }
}
