//! The client ports, and the connections that they have accepted.

use std::sync::Arc;
use std::time::Duration;

use retrorocket_core::Core;
use retrorocket_remoting::net::{Limits, Listener, Network, Server};
use retrorocket_service::resources::{affordable_connections, memory_bytes};
use retrorocket_service::tasks::Task;
use tokio_util::task::TaskTracker;

use super::session::{Session, Shared};
use crate::replication::Replication;

pub(crate) struct RemotingFront {
    server: Server,
    deferred_work: TaskTracker,
    _accepting: Vec<Task>,
}

impl RemotingFront {
    pub(crate) fn start(
        core: Arc<Core>,
        replication: Arc<Replication>,
        network: Network,
        listeners: Vec<Listener>,
    ) -> Self {
        let settings = core.settings.get();
        let supervisor = core.store.config().supervisor.clone();
        let server = Server::new(Limits {
            connections: settings.max_connections as usize,
            affordable_connections: affordable_connections(retrorocket_store::open_file_limit()),
            memory_bytes: memory_bytes(),
            idle: Duration::from_secs(settings.idle_seconds.into()),
        })
        .behind(settings.proxy_allow_list.clone());
        let deferred_work = TaskTracker::new();
        let shared = Arc::new(Shared::new(
            core,
            replication,
            network,
            deferred_work.clone(),
        ));

        let mut accepting = Vec::new();
        for listener in listeners {
            let shared = shared.clone();
            let accept = server.serve(listener, move |peer| Session::open(&shared, peer));
            accepting.push(supervisor.spawn("accepting of clients", accept));
        }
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
