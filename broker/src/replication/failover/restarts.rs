//! A new master's restarting of the groups that its predecessor's death has stalled, together with
//! the masters of the other broker names.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::{select_ok, try_join_all};
use retrorocket_core::consume::{StalledGroup, Stalls};
use retrorocket_core::settings::LiveSettings;
use retrorocket_failover::Roster;
use retrorocket_remoting::bodies::Route;
use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::requests::{GetRoute, RestartGroup};
use retrorocket_service::tasks::blocking;
use retrorocket_service::{info_throttled, warn_throttled};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::routing::ROUTE_REFRESH;

/// The consumers whose pulls were answered have this long to pull again, and a load balancer has
/// this long to find the new master.
const SETTLE_TIME: Duration = Duration::from_secs(1);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const GROUPS_AT_A_TIME: usize = 8;

#[derive(Debug, thiserror::Error)]
enum RestartError {
    #[error("no name server gave a route: {0}")]
    Route(CallError),
    #[error("{0} has no master")]
    NoMaster(String),
    #[error("{master} does not take part: {cause}")]
    Master { master: String, cause: CallError },
}

pub(super) struct Restarter {
    pub(super) stalls: Arc<Stalls>,
    pub(super) settings: Arc<LiveSettings>,
    pub(super) network: Network,
}

impl Restarter {
    /// Returns once every client has asked for routes again.
    pub(super) async fn run(&self, old_address: &str, rosters: watch::Receiver<Roster>) {
        let Err(_) = timeout(ROUTE_REFRESH, self.run_for_ever(old_address, rosters)).await;
    }

    async fn run_for_ever(
        &self,
        old_address: &str,
        mut rosters: watch::Receiver<Roster>,
    ) -> Infallible {
        let settled = sleep(SETTLE_TIME);
        if self.settings.get().stable_address.is_none() {
            // Once the former master is back in sync, it relays to this one.
            let is_back = |roster: &Roster| {
                let mut members = roster.in_sync.iter();
                members.any(|store| roster.address_of(*store) == Some(old_address))
            };
            // The only error is a dropped sender, and the replica holds that.
            _ = rosters.wait_for(is_back).await.is_ok();
        }
        self.stalls.note_old_address_alive();
        settled.await;

        // A group that reads from a follower looks stalled for good, so each has one restart.
        let mut restarted = BTreeSet::new();
        let pool = Pool::on(&self.network);
        loop {
            let mut stalled = blocking(|| self.stalls.stalled_groups());
            stalled.retain(|group| !restarted.contains(&group.name));
            let mut attempts = futures_util::stream::iter(stalled)
                .map(async |group| (self.restart(&pool, &group).await, group.name))
                .buffer_unordered(GROUPS_AT_A_TIME);
            while let Some((result, group)) = attempts.next().await {
                match result {
                    Ok(()) => {
                        info_throttled!(group, "restarted a group that had lost a pull");
                        restarted.insert(group);
                    }
                    Err(cause) => {
                        warn_throttled!(group, %cause, "cannot restart a group that has lost a pull");
                    }
                }
            }
            sleep(CHECK_INTERVAL).await;
        }
    }

    async fn restart(&self, pool: &Pool, group: &StalledGroup) -> Result<(), RestartError> {
        let masters = self.other_masters(pool, &group.topics).await?;
        for check_only in [true, false] {
            let request = RestartGroup {
                group: group.name.clone(),
                check_only,
            };
            try_join_all(masters.iter().map(|master| ask(pool, master, &request))).await?;
        }
        self.stalls.restart(&group.name);
        Ok(())
    }

    async fn other_masters(
        &self,
        pool: &Pool,
        topics: &[String],
    ) -> Result<BTreeSet<String>, RestartError> {
        let own_name = &self.settings.get().name;
        let mut masters = BTreeSet::new();
        for topic in topics {
            for broker in self.route_of(pool, topic).await?.broker_datas {
                if broker.broker_name == *own_name {
                    continue;
                }
                let Some(master) = broker.master() else {
                    return Err(RestartError::NoMaster(broker.broker_name));
                };
                masters.insert(master.into());
            }
        }
        Ok(masters)
    }

    /// All name servers are asked at once, since one may have died with the master.
    async fn route_of(&self, pool: &Pool, topic: &str) -> Result<Route, RestartError> {
        let request = GetRoute {
            topic: topic.into(),
        };
        let settings = self.settings.get();
        let name_servers = settings.name_servers.0.iter();
        let calls =
            name_servers.map(|address| Box::pin(pool.call(address, &request, CALL_TIMEOUT)));
        match select_ok(calls).await {
            Ok((route, _)) => Ok(route),
            // A group may subscribe to a topic that does not exist.
            Err(CallError::Refused(_)) => Ok(Route::default()),
            Err(error) => Err(RestartError::Route(error)),
        }
    }
}

async fn ask(pool: &Pool, master: &str, request: &RestartGroup) -> Result<(), RestartError> {
    let answer = pool.call_or_hang_up(master, request, CALL_TIMEOUT).await;
    answer.map_err(|cause| RestartError::Master {
        master: master.into(),
        cause,
    })
}
