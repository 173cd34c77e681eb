//! Masters and slaves as in the original, and so with Java's too. A slave reports where its log
//! ends, and the master sends the bytes after that. The slave polls for the tables.

mod feed;
mod follow;
mod held;
mod lost_master;
mod promotion;
mod tables;
mod whole_tables;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use retrorocket_core::role::{CurrentRole, Follower, Quorum};
use retrorocket_core::settings::BrokerRole;
use retrorocket_core::table::Promotion;
use retrorocket_core::{Core, Terms};
use retrorocket_remoting::net::{Network, Socket};
use retrorocket_service::tasks::{Supervisor, Task};

use self::feed::Feeds;
use self::follow::LogFollower;
use self::lost_master::MasterWatch;
use self::promotion::Promoter;
pub(crate) use self::promotion::PromotionError;
use self::tables::TableFollower;
use super::health::Health;
use super::parked_pulls::PullCopier;
use crate::registration::KnownMaster;

pub(super) struct Plain {
    role: Arc<CurrentRole>,
    terms: Arc<Terms>,
    feeds: Feeds,
    log_follower: Arc<LogFollower>,
    table_follower: Arc<TableFollower>,
    master_watch: Arc<MasterWatch>,
    pub(super) promoter: Promoter,
}

impl Plain {
    /// The role is the file's, until an operator promotes a slave.
    pub(super) fn open(
        core: &Core,
        network: &Network,
        health: Arc<Health>,
        known_master: Arc<KnownMaster>,
    ) -> io::Result<Self> {
        let settings = core.settings.get();
        let quorum = match settings.role {
            BrokerRole::AsyncMaster => Some(Quorum::Alone),
            BrokerRole::SyncMaster => Some(Quorum::AnySlave(core.slaves.clone())),
            BrokerRole::Slave => None,
        };
        if let Some(quorum) = quorum {
            core.terms.lead(quorum, Promotion::Start)?;
        } else {
            core.terms.follow(Follower::Slave { id: settings.id });
        }

        let feeds = Feeds {
            store: core.store.clone(),
            settings: core.settings.clone(),
            slaves: core.slaves.clone(),
            health: health.clone(),
            foreign_ends: Default::default(),
        };
        let log_follower = LogFollower {
            store: core.store.clone(),
            settings: core.settings.clone(),
            known_master: known_master.clone(),
            health: health.clone(),
            network: network.clone(),
        };
        let master_watch = MasterWatch {
            copier: PullCopier {
                lost_pulls: core.consume.lost_pulls.clone(),
                network: network.clone(),
            },
            role: core.role.clone(),
            known_master: known_master.clone(),
            own_id: settings.id,
            lost_touch: Default::default(),
        };
        let promoter = Promoter::new(core, health.clone());
        let table_follower = TableFollower {
            store: core.store.clone(),
            state: core.state.clone(),
            known_master,
            health,
            network: network.clone(),
        };
        Ok(Self {
            role: core.role.clone(),
            terms: core.terms.clone(),
            feeds,
            log_follower: log_follower.into(),
            table_follower: table_follower.into(),
            master_watch: master_watch.into(),
            promoter,
        })
    }

    pub(super) fn start(&self, supervisor: &Supervisor) -> Vec<Task> {
        if let Some(term) = self.role.get().term() {
            self.terms.start_duties(term);
            return Vec::new();
        }
        let log = self.log_follower.clone().follow_for_ever();
        let tables = self.table_follower.clone().follow_for_ever();
        let watch = self.master_watch.clone().watch_for_ever();
        vec![
            supervisor.spawn("copying of the log", self.promoter.until_promotion(log)),
            supervisor.spawn(
                "copying of the tables",
                self.promoter.until_promotion(tables),
            ),
            supervisor.spawn(
                "watching of the master",
                self.promoter.until_promotion(watch),
            ),
        ]
    }

    pub(super) async fn feed(&self, socket: Socket, address: SocketAddr) {
        self.feeds.serve(socket, address).await;
    }
}
