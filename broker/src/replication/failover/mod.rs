//! Automatic failover: the I/O around the decisions of `retrorocket_failover`.
//!
//! - `reports` tells the controllers about this replica, and learns the roster from them.
//! - `duty` does what the roster says: it leads, follows or waits.
//! - `feed` and `follow` are the two ends of the `stream`.
//! - `realign` cuts or empties a follower's log, and `reach` finds out who is cut off.
//! - `handover` changes the master on purpose.
//! - `restarts` gets consumers going again after a master has died.
//!
//! Locks nest in this order: the roster, the leadership, and then the store's.

mod duty;
mod feed;
mod follow;
mod handover;
mod identity;
mod local_replica;
mod reach;
mod realign;
mod reports;
mod restarts;
mod routing;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use retrorocket_core::Core;
use retrorocket_failover::Roster;
use retrorocket_message::StoreId;
use retrorocket_remoting::net::{Network, Socket};
use retrorocket_service::tasks::{Supervisor, Task};

use self::duty::Duties;
use self::feed::Feeds;
use self::follow::MasterFollower;
pub(crate) use self::handover::HandoverError;
use self::handover::Handovers;
use self::identity::Identity;
pub(super) use self::identity::forget_history;
use self::local_replica::LocalReplica;
use self::realign::Realigner;
use self::reports::Reporter;
use self::restarts::Restarter;
use super::health::Health;
use super::parked_pulls::PullCopier;
use retrorocket_service::clock::monotonic_now;

pub(super) struct Failover {
    replica: Arc<LocalReplica>,
    health: Arc<Health>,
    reporter: Arc<Reporter>,
    duties: Arc<Duties>,
    feeds: Feeds,
    pub(super) handovers: Arc<Handovers>,
}

impl Failover {
    /// The broker follows nobody until a controller has answered.
    pub(super) fn open(core: &Core, network: &Network, health: Arc<Health>) -> io::Result<Self> {
        // The end of the log may yet be cut, so nothing is shown until a master vouches for it.
        core.store.log().hide_all();
        let replica = Arc::new(LocalReplica::new(Identity::open(core.store.clone())?));
        let reporter = Reporter {
            replica: replica.clone(),
            store: core.store.clone(),
            network: network.clone(),
            settings: core.settings.get(),
        };
        let follower = MasterFollower {
            replica: replica.clone(),
            store: core.store.clone(),
            role: core.role.clone(),
            settings: core.settings.clone(),
            state: core.state.clone(),
            health: health.clone(),
            network: network.clone(),
            realigner: Realigner {
                replica: replica.clone(),
                store: core.store.clone(),
                state: core.state.clone(),
                disputed: Default::default(),
            },
            suspect: Default::default(),
        };
        let handovers = Arc::new(Handovers {
            replica: replica.clone(),
            settings: core.settings.clone(),
            role: core.role.clone(),
        });
        let duties = Duties {
            replica: replica.clone(),
            store: core.store.clone(),
            broker_name: core.settings.get().name.clone(),
            role: core.role.clone(),
            terms: core.terms.clone(),
            tables: core.state.tables.clone(),
            health: health.clone(),
            follower,
            handovers: handovers.clone(),
            pull_copier: PullCopier {
                lost_pulls: core.consume.lost_pulls.clone(),
                network: network.clone(),
            },
            restarter: Restarter {
                stalls: core.consume.stalls.clone(),
                settings: core.settings.clone(),
                network: network.clone(),
            },
        };
        let feeds = Feeds {
            replica: replica.clone(),
            store: core.store.clone(),
            settings: core.settings.clone(),
            slaves: core.slaves.clone(),
            tables: core.state.tables.clone(),
        };
        Ok(Self {
            replica,
            health,
            reporter: reporter.into(),
            duties: duties.into(),
            feeds,
            handovers,
        })
    }

    pub(super) fn start(&self, supervisor: &Supervisor) -> Vec<Task> {
        let mut tasks =
            vec![supervisor.spawn("keeping of the role", self.duties.clone().obey_for_ever())];
        for controller in &self.reporter.settings.name_servers.0 {
            let reports = self.reporter.clone().report_for_ever(controller.clone());
            tasks.push(supervisor.spawn("reporting to a controller", reports));
        }
        tasks
    }

    pub(super) async fn feed(&self, socket: Socket, address: SocketAddr) {
        self.feeds.serve(socket, address).await;
    }

    pub(super) fn store_id(&self) -> StoreId {
        self.replica.identity.store_id()
    }

    pub(super) fn roster(&self) -> Roster {
        self.replica.roster()
    }

    /// The client address of the master, if that is another replica.
    pub(super) fn other_master(&self) -> Option<String> {
        let roster = self.roster();
        let is_other =
            roster.has_had_election() && roster.master != self.replica.identity.store_id();
        roster
            .address_of(roster.master)
            .filter(|_| is_other)
            .map(String::from)
    }

    /// A finding for each shared setting that differs from the master's.
    pub(super) fn differing_settings(&self) -> Vec<String> {
        let now = self.feeds.settings.shared_values();
        let mut differing = self.replica.differing_settings();
        differing.retain(|(key, value)| now.get(key) == Some(value));
        let describe = |(key, value)| {
            format!(
                "{key} is {value} here but not on the master, so a failover would change it; make \
                 the brokers' files agree"
            )
        };
        differing.into_iter().map(describe).collect()
    }

    pub(super) fn unreadiness(&self) -> Option<&'static str> {
        if self.replica.is_leaving() {
            return Some("the broker is stopping");
        }
        let is_member = self.replica.is_clean_member();
        let is_connected = self.replica.leading().is_some() || self.health.is_following();
        (!is_member || !is_connected).then_some("this replica is not in sync with a master")
    }

    pub(super) fn is_cut_off(&self) -> bool {
        let is_cut_off = self.replica.leading().and_then(|leading| {
            let in_sync = &leading.in_sync;
            in_sync.update(|leadership| leadership.is_cut_off(monotonic_now()))
        });
        is_cut_off == Some(true)
    }

    pub(super) fn close(&self) -> io::Result<()> {
        self.replica.identity.close()
    }
}
