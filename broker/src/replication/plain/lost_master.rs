//! A slave's judgement that its master is gone, upon which it answers that master's pulls.
//!
//! A slave that is merely cut off must not draw consumers away from a healthy master. So it needs a
//! closed connection or a name server's word, and it lets them go when the name servers disagree.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_core::role::CurrentRole;
use retrorocket_remoting::net::CallError;
use retrorocket_service::clock::monotonic_now;
use retrorocket_service::tasks::blocking;
use tokio::time::sleep;

use crate::registration::KnownMaster;
use crate::replication::parked_pulls::{CopyError, PullCopier};

const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// By then our name servers have dropped a dead master, and this slave has heard of that.
const TIME_TO_BE_DROPPED: Duration = Duration::from_secs(12);

pub(super) struct MasterWatch {
    pub(super) copier: PullCopier,
    pub(super) role: Arc<CurrentRole>,
    pub(super) known_master: Arc<KnownMaster>,
    pub(super) own_id: i64,
    pub(super) lost_touch: Mutex<Option<Instant>>,
}

impl MasterWatch {
    pub(super) async fn watch_for_ever(self: Arc<Self>) -> Infallible {
        tokio::select! {
            never = self.copy_for_ever() => never,
            never = self.follow_name_servers() => never,
        }
    }

    async fn copy_for_ever(&self) -> Infallible {
        loop {
            if let Some(master) = self.known_master.get().requests {
                let Err(error) = self.copier.copy(&master, || self.note_answer()).await;
                self.lost_touch.lock().get_or_insert_with(monotonic_now);
                if let CopyError::Call(CallError::Closed) = error {
                    self.answer_pulls();
                }
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    fn note_answer(&self) {
        if self.lost_touch.lock().take().is_some() {
            self.copier.lost_pulls.release_all();
        }
    }

    async fn follow_name_servers(&self) -> Infallible {
        loop {
            sleep(CHECK_INTERVAL).await;
            let Some(lost_touch) = *self.lost_touch.lock() else {
                continue;
            };
            if !self.known_master.is_listed() {
                self.answer_pulls();
            } else if monotonic_now() > lost_touch + TIME_TO_BE_DROPPED {
                self.copier.lost_pulls.release_all();
            }
        }
    }

    fn answer_pulls(&self) {
        blocking(|| self.copier.lost_pulls.answer(&self.role.get(), self.own_id));
    }
}
