//! Readiness and metrics. Names that start with `rocketmq_` are those of Apache's exporter, odd
//! spellings included, so that its dashboards work.

mod consumers;
mod limits;
mod own;
mod runtime;
mod traffic;

use std::io;
use std::sync::Arc;

use retrorocket_core::Core;
use retrorocket_service::metrics::Page;

use crate::registration::Registrar;
use crate::replication::Replication;

/// Whether a stable address should lead to this broker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MasterStatus {
    Master,
    /// It takes no new clients, but serves or relays for those that it has.
    Follower,
    /// It may have been replaced without knowing, so its clients should be sent elsewhere.
    CutOff,
}

/// Looks at a running broker, and changes nothing.
#[derive(Clone)]
pub struct Monitor {
    core: Arc<Core>,
    replication: Arc<Replication>,
    registrar: Arc<Registrar>,
}

impl Monitor {
    pub(crate) fn new(
        core: Arc<Core>,
        replication: Arc<Replication>,
        registrar: Arc<Registrar>,
    ) -> Self {
        Self {
            core,
            replication,
            registrar,
        }
    }

    /// Why clients cannot use this broker for what its role offers.
    pub fn unreadiness(&self) -> Option<String> {
        let settings = self.core.settings.get();
        let store = &self.core.store;
        if self.core.role.is_stopping() {
            return Some("the broker is stopping".into());
        }
        let wants_name_server = !settings.name_servers.0.is_empty() || settings.use_address_server;
        if wants_name_server && self.registrar.name_server_count() == 0 {
            return Some("no name server has taken its registration; its log says why".into());
        }
        if let Some(failure) = store.config().supervisor.failure() {
            return Some(failure.to_string());
        }
        if let Some(reason) = self.replication.unreadiness() {
            return Some(reason.into());
        }
        store.log().refusal()
    }

    pub fn master_status(&self) -> MasterStatus {
        if !self.core.role.get().is_leader() || self.core.role.is_stopping() {
            MasterStatus::Follower
        } else if self.replication.is_cut_off() {
            MasterStatus::CutOff
        } else {
            MasterStatus::Master
        }
    }

    /// No lock that sends need is held for longer than one series takes.
    pub async fn scrape(&self, mut page: Page) -> io::Result<Page> {
        // A slave's figures of traffic would double every sum.
        let is_master = self.core.role.get().is_leader();
        if is_master {
            consumers::add(&self.core.state, &mut page).await;
        }
        let monitor = self.clone();
        let gather = move || {
            let Self {
                core,
                replication,
                registrar,
            } = &monitor;
            runtime::add(core, &mut page)?;
            own::add(
                core,
                replication,
                registrar,
                monitor.unreadiness().is_none(),
                &mut page,
            );
            if is_master {
                traffic::add(core, &mut page);
                limits::add(core, &mut page)?;
            }
            Ok(page)
        };
        tokio::task::spawn_blocking(gather).await?
    }
}
