//! What the rest of the broker may ask of replication, whichever mode is on.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::Core;
use retrorocket_core::delivery::Timers;
use retrorocket_core::role::Slaves;
use retrorocket_core::settings::{BrokerSettings, NotInFile};
use retrorocket_failover::Roster;
use retrorocket_message::StoreId;
use retrorocket_remoting::net::{Listener, Network, Socket};
use retrorocket_service::tasks::Task;
use retrorocket_service::wake::wait_until;
use retrorocket_store::{Config, Store, needs_repair, repair};

use super::failover::{self, Failover, HandoverError};
use super::health::Health;
use super::listener::Door;
use super::plain::{Plain, PromotionError};
use super::{kept_timers, listener};
use crate::registration::KnownMaster;

/// How long a stop waits for followers to get the end of the log.
const CATCH_UP_TIMEOUT: Duration = Duration::from_millis(500);

enum Mode {
    Plain(Plain),
    Failover(Failover),
}

pub(crate) struct Replication {
    mode: Mode,
    store: Arc<Store>,
    slaves: Arc<Slaves>,
    timers: Arc<Timers>,
    known_master: Arc<KnownMaster>,
    health: Arc<Health>,
    door: Door,
}

impl Replication {
    pub(crate) fn check_settings(settings: &BrokerSettings) -> io::Result<()> {
        if settings.has_failover && settings.name_servers.0.is_empty() {
            return Err(io::Error::other(
                "enableControllerMode needs the controllers' addresses in namesrvAddr, -n or \
                 NAMESRV_ADDR",
            ));
        }
        Ok(())
    }

    /// Under failover, damage does not stop a start. The replica drops the damaged records, keeping
    /// a copy, and then refills from its master.
    pub(crate) fn open_store(settings: &BrokerSettings, config: Config) -> io::Result<Store> {
        match Store::open(config.clone()) {
            Err(error) if settings.has_failover && needs_repair(&error) => {
                tracing::warn!(
                    cause = %error,
                    "repairing the store, which then refills from another replica"
                );
                repair(config.clone(), &mut |_, _| {})?;
                Store::open(config)
            }
            result => result,
        }
    }

    /// Gives the core the role that it starts with. This may wait for the disk.
    pub(crate) fn open(
        core: &Core,
        network: &Network,
        known_master: Arc<KnownMaster>,
    ) -> io::Result<Self> {
        let health = Arc::new(Health::default());
        let mode = if core.settings.get().has_failover {
            Mode::Failover(Failover::open(core, network, health.clone())?)
        } else {
            failover::forget_history(&core.store)?;
            Mode::Plain(Plain::open(
                core,
                network,
                health.clone(),
                known_master.clone(),
            )?)
        };
        Ok(Self {
            mode,
            store: core.store.clone(),
            slaves: core.slaves.clone(),
            timers: core.timers.clone(),
            known_master,
            health,
            door: Door {
                network: network.clone(),
                settings: core.settings.clone(),
                gate: core.state.accounts.gate().cloned(),
            },
        })
    }

    /// Lets followers connect.
    pub(crate) fn start_serving(self: &Arc<Self>, port: Listener) -> Task {
        let this = self.clone();
        let feed = move |socket, address| Box::pin(this.clone().feed(socket, address)) as _;
        let accept = listener::accept_for_ever(port, self.door.clone(), Box::new(feed));
        self.store
            .config()
            .supervisor
            .spawn("accepting of followers", accept)
    }

    async fn feed(self: Arc<Self>, socket: Socket, address: SocketAddr) {
        match &self.mode {
            Mode::Plain(plain) => plain.feed(socket, address).await,
            Mode::Failover(failover) => failover.feed(socket, address).await,
        }
        self.slaves.disconnect(address);
    }

    /// Starts leading or following.
    pub(crate) fn start(self: &Arc<Self>) -> Vec<Task> {
        let supervisor = &self.store.config().supervisor;
        let mut tasks = match &self.mode {
            Mode::Plain(plain) => plain.start(supervisor),
            Mode::Failover(failover) => failover.start(supervisor),
        };
        let asking =
            kept_timers::ask_for_ever(self.timers.clone(), self.clone(), self.door.network.clone());
        tasks.push(supervisor.spawn("asking about timers", asking));
        tasks
    }

    /// The client address of this follower's master, in either mode.
    pub(super) fn followed_master(&self) -> Option<String> {
        match &self.mode {
            Mode::Plain(_) => self.known_master.get().requests,
            Mode::Failover(failover) => failover.other_master(),
        }
    }

    /// Why this broker is not copying, or why it last turned a follower away.
    pub(crate) fn trouble(&self) -> Option<String> {
        self.health.trouble()
    }

    /// What is wrong with replication, a sentence each.
    pub(crate) fn findings(&self) -> Vec<String> {
        let mut findings = Vec::from_iter(self.trouble());
        if let Ok(failover) = self.failover() {
            findings.extend(failover.differing_settings());
        }
        findings
    }

    /// Under failover, the client address of the master, if that is another replica.
    pub(crate) fn other_master(&self) -> Option<String> {
        self.failover().ok()?.other_master()
    }

    /// Why this replica could not stand in for another just now.
    pub(crate) fn unreadiness(&self) -> Option<&'static str> {
        self.failover().ok()?.unreadiness()
    }

    /// Whether this master has lost touch with its followers, which may have replaced it.
    pub(crate) fn is_cut_off(&self) -> bool {
        self.failover().is_ok_and(Failover::is_cut_off)
    }

    /// What the controllers know this replica by, under failover.
    pub(crate) fn store_id(&self) -> Option<StoreId> {
        self.failover().ok().map(Failover::store_id)
    }

    /// What the controllers last said, under failover.
    pub(crate) fn roster(&self) -> Option<Roster> {
        self.failover().ok().map(Failover::roster)
    }

    /// Makes the replica at `to`, or any that is in sync, the master in place of this one.
    pub(crate) async fn hand_over(&self, to: Option<&str>) -> Result<(), HandoverError> {
        self.failover()?.handovers.hand_over(to).await
    }

    /// Makes this replica the master, whatever it lacks.
    pub(crate) async fn take_over(&self) -> Result<(), HandoverError> {
        self.failover()?.handovers.take_over().await
    }

    /// Makes a slave without failover the master. Returns the cause if a restart will undo that.
    pub(crate) async fn promote(&self) -> Result<Option<NotInFile>, PromotionError> {
        match &self.mode {
            Mode::Plain(plain) => plain.promoter.promote().await,
            Mode::Failover(_) => Err(PromotionError::UnderFailover),
        }
    }

    /// Under failover, this hands over and then relays for as long as clients need that.
    pub(crate) async fn before_stop(&self, has_clients: &(dyn Fn() -> bool + Sync)) {
        if let Ok(failover) = self.failover() {
            failover.handovers.leave(has_clients).await;
        }
    }

    pub(crate) async fn let_followers_catch_up(&self) {
        let have_all = || {
            let log_end = self.store.log().end();
            self.slaves
                .log_ends()
                .values()
                .all(|end| *end >= log_end)
                .then_some(())
        };
        // A follower that is too slow gets the rest after the restart.
        _ = tokio::time::timeout(
            CATCH_UP_TIMEOUT,
            wait_until(self.slaves.on_report(), have_all),
        )
        .await;
    }

    /// Call this once the store is closed.
    pub(crate) fn close(&self) -> io::Result<()> {
        self.failover().map_or(Ok(()), Failover::close)
    }

    fn failover(&self) -> Result<&Failover, HandoverError> {
        match &self.mode {
            Mode::Failover(failover) => Ok(failover),
            Mode::Plain(_) => Err(HandoverError::NoFailover),
        }
    }
}
