//! The protocols that clients speak. A front turns requests into calls of the core, and the core's
//! results into its own codes. It holds no logic that another front would need too.
//!
//! The fronts share one limit of connections, one memory budget and one set of threads.

#[cfg(feature = "grpc")]
mod grpc;
mod last_rights;
mod other_brokers;
pub(crate) mod remoting;
mod slots;

use std::sync::{Arc, Once};
use std::time::Duration;

use retrorocket_core::Core;
use retrorocket_remoting::net::{Limits, Listener, Network, Server};
use retrorocket_service::resources::{affordable_connections, memory_bytes};
use retrorocket_service::tasks::Task;
use tokio_util::task::TaskTracker;

use self::other_brokers::OtherBrokers;
use self::slots::Slots;
use crate::registration::Registrar;
use crate::replication::Replication;
use crate::vip_port::Claims;

/// What all connections share.
struct Shared {
    core: Arc<Core>,
    replication: Arc<Replication>,
    network: Network,
    other_brokers: Arc<OtherBrokers>,
    /// The handlers that run off their connection's task. A stop waits for them.
    deferred_work: TaskTracker,
    slots: Arc<Slots>,
    credentials_warning: Once,
}

impl Shared {
    fn warn_of_ignored_credentials(&self) {
        self.credentials_warning.call_once(|| {
            tracing::warn!(
                "a client signs its requests, but access control is off; credentials are ignored"
            );
        });
    }
}

pub(crate) struct ClientPorts {
    pub(crate) main: Listener,
    pub(crate) vip: Option<(Listener, Claims)>,
    #[cfg_attr(
        not(feature = "grpc"),
        expect(dead_code, reason = "no such port is opened then")
    )]
    pub(crate) grpc: Option<Listener>,
}

pub(crate) struct Fronts {
    server: Server,
    deferred_work: TaskTracker,
    _accepting: Vec<Task>,
}

impl Fronts {
    pub(crate) fn start(
        core: Arc<Core>,
        replication: Arc<Replication>,
        registrar: Arc<Registrar>,
        network: Network,
        ports: ClientPorts,
    ) -> Self {
        let settings = core.settings.get();
        let proxies = settings.proxy_allow_list.clone();
        let server = Server::new(Limits {
            connections: settings.max_connections as usize,
            affordable_connections: affordable_connections(retrorocket_store::open_file_limit()),
            memory_bytes: memory_bytes(),
            idle: Duration::from_secs(settings.idle_seconds.into()),
        })
        .on(&network)
        .behind(move |address| proxies.has(address));
        let shared = Arc::new(Shared {
            other_brokers: OtherBrokers::new(registrar, &network).into(),
            core,
            replication,
            network,
            deferred_work: TaskTracker::new(),
            slots: Slots::new().into(),
            credentials_warning: Once::new(),
        });
        let deferred_work = shared.deferred_work.clone();

        let mut accepting = Vec::new();
        #[cfg(feature = "grpc")]
        if let Some(listener) = ports.grpc {
            accepting.push(grpc::start(shared.clone(), &server, listener));
        }
        accepting.extend(remoting::start(shared, &server, ports.main, ports.vip));
        Self {
            server,
            deferred_work,
            _accepting: accepting,
        }
    }

    pub(crate) fn has_clients(&self) -> bool {
        self.server.connection_count() > 0
    }

    pub(crate) fn stop_accepting(&self) {
        self.server.stop_accepting();
    }

    /// Closes every connection, and returns once no handler runs any more.
    pub(crate) async fn close(self) {
        self.server.close().await;
        self.deferred_work.close();
        self.deferred_work.wait().await;
    }
}
