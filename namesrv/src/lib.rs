//! The name server: routes, which brokers keep fresh, and a small persistent key-value table.
//!
//! Routes are never shared between name servers. This crate is internal: its API may change in any release.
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
use retrorocket_remoting::net::{self, Handler, Limits, Peer, Server};
use retrorocket_service::access::Access;
use retrorocket_service::metrics::Page;
pub use settings::NameServerSettings;
use tokio_util::task::AbortOnDropHandle;

const EXPIRY_SCAN: Duration = Duration::from_secs(1);

struct Tables {
    routes: RwLock<routes::Routes<Peer>>,
    kv: kv::Kv,
    /// A Java client never leaves a name server that has fallen silent, and so would not hear of a failover. One that
    /// is hung up on between its polls connects anew, and passes over a dead host.
    hangs_up: bool,
}

pub struct NameServer {
    address: SocketAddr,
    server: Server,
    monitor: Monitor,
    _expiry: AbortOnDropHandle<()>,
}

impl NameServer {
    /// Needs a multi-threaded runtime. `others` makes a connection's handler of requests that are not a name server's.
    pub fn start(
        settings: NameServerSettings,
        others: impl Fn(&Peer) -> Box<dyn Handler> + Send + 'static,
    ) -> io::Result<Self> {
        let hangs_up = settings.has_controller
            && settings.controller_peers.0.len() > 1
            && settings.idle_seconds > 0;
        let kv = kv::Kv::load(settings.kv_path.clone())?;
        let tables = Arc::new(Tables {
            routes: RwLock::default(),
            kv,
            hangs_up,
        });
        let listener = net::bind(settings.bind_address, settings.port)?;
        let address = listener.local_addr()?;
        let idle = Duration::from_secs(settings.idle_seconds.into());
        let server = Server::new(Limits {
            connections: settings.max_connections as usize,
            files: 0,
            idle,
        });
        let expiry = tokio::spawn(expire(tables.clone()));
        let monitor = Monitor(tables.clone(), server.clone());
        server.listen(listener, move |peer| {
            let access = Access::of(peer.address().ip(), settings.allow_lists()).admitted()?;
            Some(session::Session::new(
                tables.clone(),
                peer.clone(),
                access,
                others(peer),
            ))
        });
        Ok(Self {
            address,
            server,
            monitor,
            _expiry: AbortOnDropHandle::new(expiry),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    pub async fn stop(self) {
        self.server.close().await;
    }
}

/// Looks at a running name server.
#[derive(Clone)]
pub struct Monitor(Arc<Tables>, Server);

impl Monitor {
    pub fn scrape(&self, page: &mut Page) {
        let (info, topics) = {
            let routes = self.0.routes.read();
            (routes.cluster_info(), routes.topic_count())
        };
        page.gauge(
            "retrorocket_namesrv_topics",
            "Topics with a route.",
            &[],
            topics as f64,
        );
        page.gauge(
            "retrorocket_namesrv_connections",
            "Open connections.",
            &[],
            self.1.connection_count() as f64,
        );
        for (name, broker) in &info.broker_addr_table {
            let labels = [
                ("cluster", broker.cluster.as_deref().unwrap_or_default()),
                ("broker", name),
            ];
            page.gauge(
                "retrorocket_namesrv_servers",
                "A broker's registered servers.",
                &labels,
                broker.broker_addrs.len() as f64,
            );
            page.gauge(
                "retrorocket_namesrv_has_master",
                "1 while one of them is its master.",
                &labels,
                broker.master().is_some().into(),
            );
        }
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
