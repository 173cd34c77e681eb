//! The client ports, and the connections that they have accepted.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::Core;
use retrorocket_remoting::net::{Limits, Listener, Network, Server};
use retrorocket_service::resources::{affordable_connections, memory_bytes};
use retrorocket_service::tasks::Task;
use tokio_util::task::TaskTracker;

use super::session::{Port, Session, Shared};
use crate::registration::Registrar;
use crate::replication::Replication;
use crate::vip_port::Claims;

pub(crate) struct RemotingFront {
    server: Server,
    deferred_work: TaskTracker,
    _accepting: Vec<Task>,
}

impl RemotingFront {
    pub(crate) fn start(
        core: Arc<Core>,
        replication: Arc<Replication>,
        registrar: Arc<Registrar>,
        network: Network,
        listener: Listener,
        vip_port: Option<(Listener, Claims)>,
    ) -> Self {
        let settings = core.settings.get();
        let supervisor = core.store.config().supervisor.clone();
        let proxies = settings.proxy_allow_list.clone();
        let server = Server::new(Limits {
            connections: settings.max_connections as usize,
            affordable_connections: affordable_connections(retrorocket_store::open_file_limit()),
            memory_bytes: memory_bytes(),
            idle: Duration::from_secs(settings.idle_seconds.into()),
        })
        .on(&network)
        .behind(move |address| proxies.has(address));
        let deferred_work = TaskTracker::new();
        let shared = Arc::new(Shared::new(
            core,
            replication,
            registrar,
            network,
            deferred_work.clone(),
        ));

        let mut accepting = Vec::new();
        if let Some((listener, claims)) = vip_port {
            let serving = serve_vip_port(server.part(), shared.clone(), listener, claims);
            accepting.push(supervisor.spawn("accepting on the VIP port", serving));
        }
        let accept = server.serve(listener, move |peer| {
            Session::open(&shared, peer, Port::Main)
        });
        accepting.push(supervisor.spawn("accepting of clients", accept));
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

async fn serve_vip_port(server: Server, shared: Arc<Shared>, listener: Listener, claims: Claims) {
    let mut held = Some(listener);
    while let Some(listener) = held {
        let part = server.part();
        let shared = shared.clone();
        let accept = part.serve(listener, move |peer| {
            Session::open(&shared, peer, Port::Vip)
        });
        let claim = tokio::select! {
            () = accept => return,
            claim = claims.next() => claim,
        };
        part.hang_up();
        held = claims.grant(claim).await;
    }
}
