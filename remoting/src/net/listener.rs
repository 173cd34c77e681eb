//! Accepting connections, and owning their tasks.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{Budget, Connection};
use super::{Handler, Peer};
use retrorocket_service::warn_throttled;

/// Bounds the buffers of all of a server's connections together.
const BUFFER_BUDGET_BYTES: usize = 128 << 20;
/// Bounds the requests that a server has queued for one client.
const OUTBOX_BYTES: usize = 256 << 10;

/// Descriptors that are kept free for replication, HTTP, outgoing calls and short-lived files.
const SPARE_DESCRIPTORS: usize = 160;

/// The accepted connections of all servers in this process, which share one descriptor limit.
static ACCEPTED: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

#[derive(Clone, Copy)]
pub struct Limits {
    pub connections: usize,
    /// The files that the server keeps open. Connections must leave descriptors for them.
    pub files: usize,
    /// Zero means never.
    pub idle: Duration,
}

/// Listens on one address, or on all if none is given. The error names the address.
pub fn bind(address: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    let listen = |ip: IpAddr| {
        let socket = if ip.is_ipv4() {
            TcpSocket::new_v4()
        } else {
            TcpSocket::new_v6()
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(SocketAddr::new(ip, port))?;
        socket.listen(4096)
    };
    let ip = address.unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    // Like Java, serve both families where the host has both and one socket can.
    let dual_stack =
        std::fs::read("/proc/sys/net/ipv6/bindv6only").is_ok_and(|only| only.starts_with(b"0"));
    let both = (address.is_none() && dual_stack)
        .then(|| listen(Ipv6Addr::UNSPECIFIED.into()).ok())
        .flatten();
    both.map_or_else(|| listen(ip), Ok).map_err(|error| {
        io::Error::new(
            error.kind(),
            format!("cannot listen on {ip}:{port}: {error}"),
        )
    })
}

/// The next connection. A failure, such as running out of descriptors, is logged and waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(error) => warn_throttled!("cannot accept a connection: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// The listeners of one server and the connections they accepted.
#[derive(Clone)]
pub struct Server {
    limits: Limits,
    budget: Arc<Budget>,
    listeners: TaskTracker,
    connections: TaskTracker,
    stop_accepting: CancellationToken,
    close_all: CancellationToken,
}

impl Server {
    pub fn new(mut limits: Limits) -> Self {
        if limits.idle.is_zero() {
            limits.idle = Duration::from_secs(u32::MAX.into());
        }
        Self {
            limits,
            budget: Budget::new(BUFFER_BUDGET_BYTES),
            listeners: TaskTracker::new(),
            connections: TaskTracker::new(),
            stop_accepting: CancellationToken::new(),
            close_all: CancellationToken::new(),
        }
    }

    /// Serves each connection with the handler that `open` makes, and drops those it makes none for.
    pub fn listen<H: Handler>(
        &self,
        listener: TcpListener,
        open: impl Fn(&Peer) -> Option<H> + Send + 'static,
    ) {
        let server = self.clone();
        self.listeners.spawn(async move {
            while let Some((stream, address)) = server.stop_accepting.run_until_cancelled(accept(&listener)).await {
                let Limits { connections, files, idle } = server.limits;
                if server.connections.len() >= connections {
                    warn_throttled!("refused {address}: {connections} connections are open, which is maxConnections");
                    continue;
                }
                let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
                let affordable = descriptors.saturating_sub(files + SPARE_DESCRIPTORS).max(descriptors / 4);
                if ACCEPTED.len() >= affordable {
                    warn_throttled!(
                        "refused {address}: {affordable} connections are open, which is all that a limit of \
                         {descriptors} open files allows; raise `ulimit -n`"
                    );
                    continue;
                }
                let peer = Peer::new(address, OUTBOX_BYTES);
                let Some(handler) = open(&peer) else { continue };
                let connection = Connection::new(stream, peer.clone(), handler, server.budget.clone(), idle);
                server.connections.spawn(ACCEPTED.track_future(connection.run()));
                // A second task, so that the busy one never polls a token that all connections share.
                let close_all = server.close_all.clone();
                server.listeners.spawn(async move {
                    close_all.run_until_cancelled(peer.closed()).await;
                    peer.close();
                });
            }
        });
    }

    pub fn connection_count(&self) -> usize {
        self.connections.len()
    }

    pub fn stop_accepting(&self) {
        self.stop_accepting.cancel();
    }

    /// Closes everything, and returns once every handler has been dropped.
    pub async fn close(&self) {
        self.stop_accepting.cancel();
        self.close_all.cancel();
        for tasks in [&self.listeners, &self.connections] {
            tasks.close();
            tasks.wait().await;
        }
    }
}
