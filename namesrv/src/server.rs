//! Starting and stopping a name server.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use retrorocket_remoting::net::{Handler, Limits, Network, Peer, Server};
use retrorocket_service::accounts::Gate;
use retrorocket_service::clock::monotonic_now;
use retrorocket_service::files::folder_of;
use retrorocket_service::resources::{affordable_connections, memory_bytes};
use retrorocket_service::settings::{Flags, Settings};
use retrorocket_service::tasks::{Failure, Supervisor, Task, blocking};

use crate::handlers::Tables;
use crate::known_servers::KnownServersFile;
use crate::kv::Kv;
use crate::monitor::Monitor;
use crate::session::Session;
use crate::settings::NameServerSettings;

const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// The kernel accepts connections for a frozen process, and a 3.2.6 client never leaves one. Clients
/// that are hung up on try each name server in turn, so all would end up there. With a backlog this
/// short, the brokers' and controllers' own retries fill it within seconds. From then on the frozen
/// name server looks like a dead host, which a client passes over.
const SHORT_BACKLOG: u16 = 16;

/// Makes a connection's handler of the controller's requests.
pub type OpenController = Box<dyn Fn(&Peer) -> Box<dyn Handler> + Send + Sync>;

pub struct NameServer {
    address: SocketAddr,
    server: Server,
    tables: Arc<Tables>,
    supervisor: Supervisor,
    _tasks: Vec<Task>,
}

impl NameServer {
    /// This needs a multi-threaded runtime.
    pub fn start(
        network: &Network,
        settings: NameServerSettings,
        open_controller: OpenController,
    ) -> io::Result<Self> {
        // Name servers on one host often share the folder.
        let file_name = format!("knownServers-{}.json", settings.port);
        let known_path = (settings.port != 0).then(|| folder_of(&settings.kv_path).join(file_name));
        let (known_file, known) = KnownServersFile::load(known_path);
        let gate = settings.gate_options().map(Gate::open).transpose()?;
        let tables = Arc::new(Tables {
            gate: gate.map(Arc::new),
            known: known.into(),
            known_file,
            routes: Default::default(),
            kv: Kv::load(settings.kv_path.clone())?,
            settings_text: settings.print(Flags::empty()),
        });
        let listener = network.listen(settings.bind_address, settings.port)?;
        if settings.hangs_up_on_applications() {
            listener.set_backlog(SHORT_BACKLOG)?;
        }
        let address = listener.local_addr()?;
        let server = Server::new(Limits {
            connections: settings.max_connections as usize,
            affordable_connections: affordable_connections(0),
            memory_bytes: memory_bytes(),
            idle: Duration::from_secs(settings.idle_seconds.into()),
        })
        .on(network);

        let supervisor = Supervisor::default();
        let expiry = supervisor.spawn("expiry of brokers", expire_for_ever(tables.clone()));
        let saving = supervisor.spawn("saving of known servers", save_for_ever(tables.clone()));
        let shared = tables.clone();
        let network = network.clone();
        let accept = server.serve(listener, move |peer| {
            Session::open(
                &settings,
                &network,
                shared.clone(),
                peer,
                open_controller(peer),
            )
        });
        let accepting = supervisor.spawn("accepting of clients", accept);
        let mut tasks = vec![expiry, saving, accepting];
        if let Some(gate) = tables.gate.clone() {
            tasks.push(supervisor.spawn("reading of accounts", gate.follow_files_for_ever()));
        }
        Ok(Self {
            address,
            server,
            tables,
            supervisor,
            _tasks: tasks,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn monitor(&self) -> Monitor {
        Monitor {
            tables: self.tables.clone(),
            server: self.server.clone(),
        }
    }

    /// Resolves if the name server cannot go on. The caller must then stop it, or end the process.
    pub async fn failure(&self) -> Failure {
        self.supervisor.wait_for_failure().await
    }

    pub async fn stop(self) {
        self.server.close().await;
        blocking(|| self.tables.known_file.save_or_warn(&self.tables.known));
    }
}

async fn expire_for_ever(tables: Arc<Tables>) -> Infallible {
    loop {
        let before = monotonic_now();
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        // If this process was itself frozen, the brokers' renewals are still waiting to be read.
        let was_frozen = monotonic_now() - before >= EXPIRY_INTERVAL * 2;
        if was_frozen {
            continue;
        }
        let silent = tables.routes.write().expire(monotonic_now());
        for connection in silent {
            connection.close();
        }
    }
}

async fn save_for_ever(tables: Arc<Tables>) -> Infallible {
    loop {
        tokio::time::sleep(SAVE_INTERVAL).await;
        blocking(|| tables.known_file.save_or_warn(&tables.known));
    }
}
