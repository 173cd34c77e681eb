//! The name server: routes, which brokers keep fresh, and a small persistent key-value table.
//!
//! Name servers never talk to each other. This crate is internal: its API may change in any release.
#![doc(hidden)]

mod kv;
mod routes;
mod session;
mod settings;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use retrorocket_remoting::net::{self, Limits, Peer, Server};
use retrorocket_remoting::settings::Access;
pub use settings::NameServerSettings;
use tokio_util::task::AbortOnDropHandle;

const EXPIRY_SCAN: Duration = Duration::from_secs(1);

struct Tables {
    routes: RwLock<routes::Routes<Peer>>,
    kv: kv::Kv,
}

pub struct NameServer {
    address: SocketAddr,
    server: Server,
    _expiry: AbortOnDropHandle<()>,
}

impl NameServer {
    /// Needs a multi-threaded runtime.
    pub fn start(settings: NameServerSettings) -> io::Result<Self> {
        let tables = Arc::new(Tables { routes: RwLock::default(), kv: kv::Kv::load(settings.kv_path.clone())? });
        let listener = net::bind(settings.bind_address, settings.port)?;
        let address = listener.local_addr()?;
        let idle = Duration::from_secs(settings.idle_seconds.into());
        let server = Server::new(Limits { connections: settings.max_connections as usize, idle });
        let expiry = tokio::spawn(expire(tables.clone()));
        server.listen(listener, move |peer| {
            let lists = [&settings.client_allow_list, &settings.admin_allow_list, &settings.replication_allow_list];
            let access = Access::of(peer.address().ip(), lists).admitted()?;
            Some(session::Session::new(tables.clone(), peer.clone(), access))
        });
        Ok(Self { address, server, _expiry: AbortOnDropHandle::new(expiry) })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn stop(self) {
        self.server.close().await;
    }
}

async fn expire(tables: Arc<Tables>) {
    loop {
        let before = Instant::now();
        tokio::time::sleep(EXPIRY_SCAN).await;
        // If this process was itself frozen, the brokers' renewals are still waiting to be read.
        if before.elapsed() < EXPIRY_SCAN * 2 {
            let expired = tables.routes.write().expire(Instant::now());
            expired.iter().for_each(Peer::close);
        }
    }
}
