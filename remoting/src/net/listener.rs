//! Accepting connections, and owning their tasks. A panic in one closes only that connection.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use retrorocket_service::budget::Budget;
use retrorocket_service::warn_throttled;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use super::connection::Connection;
use super::handler::Handler;
use super::handshake::speaks_tls;
use super::network::{Listener, Network, warn_of_failed_greeting};
use super::peer::Peer;
use super::proxy;
use super::socket::Socket;

/// The budget is a quarter of the process's memory, within these.
const MIN_BUDGET_BYTES: u64 = 64 << 20;
const MAX_BUDGET_BYTES: u64 = 256 << 20;
/// A connection takes up to half of this outside the budget.
const MEMORY_FOR_EACH_CONNECTION: u64 = 32 << 10;
/// The buffers of TLS take up to a third of this, also outside the budget.
const MEMORY_FOR_EACH_TLS_CONNECTION: u64 = 256 << 10;
/// The kernel keeps no more unsent bytes than this for a peer. It would take megabytes from one
/// that has stopped reading.
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 256 << 10;
/// A container is charged for its sockets. With less memory than this, their receive buffers do not
/// grow.
const MEMORY_FOR_GROWING_SOCKETS: u64 = 2 << 30;
/// Bounds the requests that a server has queued for one client.
const OUTBOX_BYTES: usize = 256 << 10;
/// Stands for no idle limit. A much longer time would overflow an `Instant`.
const NEVER: Duration = Duration::from_secs(u32::MAX as u64);

/// The accepted connections of all servers in this process, which share one descriptor limit.
static ACCEPTED: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);
/// Those of them that use TLS.
static WITH_TLS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

#[derive(Clone, Copy)]
pub struct Limits {
    /// The setting `maxConnections`.
    pub connections: usize,
    /// How many connections the whole process has descriptors for.
    pub affordable_connections: usize,
    /// How much memory the whole process may use.
    pub memory_bytes: u64,
    /// Zero means that an idle connection is never closed.
    pub idle: Duration,
}

/// Starts the task of a new connection, or drops the connection. It is given the client's address.
type Open = dyn Fn(&Server, Socket, SocketAddr) + Send + Sync;

/// The connections that one server has accepted. Clones share them.
#[derive(Clone)]
pub struct Server {
    limits: Limits,
    network: Network,
    is_proxy: Arc<dyn Fn(IpAddr) -> bool + Send + Sync>,
    budget: Budget,
    connections: TaskTracker,
    /// The accept loops, and the tasks that close connections at a stop.
    helpers: TaskTracker,
    stop_accepting: CancellationToken,
    close_all: CancellationToken,
}

impl Server {
    pub fn new(mut limits: Limits) -> Self {
        if limits.idle.is_zero() {
            limits.idle = NEVER;
        }
        let budget_bytes = (limits.memory_bytes / 4).clamp(MIN_BUDGET_BYTES, MAX_BUDGET_BYTES);
        Self {
            limits,
            network: Network::default(),
            is_proxy: Arc::new(|_| false),
            budget: Budget::new(budget_bytes as usize),
            connections: TaskTracker::new(),
            helpers: TaskTracker::new(),
            stop_accepting: CancellationToken::new(),
            close_all: CancellationToken::new(),
        }
    }

    /// The network says whether connections may or must use TLS.
    pub fn on(self, network: &Network) -> Self {
        Self {
            network: network.clone(),
            ..self
        }
    }

    /// These peers may name their clients with the PROXY protocol.
    pub fn behind(self, is_proxy: impl Fn(IpAddr) -> bool + Send + Sync + 'static) -> Self {
        Self {
            is_proxy: Arc::new(is_proxy),
            ..self
        }
    }

    /// The same server, for a listener whose connections can be closed apart from the others.
    pub fn part(&self) -> Self {
        Self {
            close_all: self.close_all.child_token(),
            ..self.clone()
        }
    }

    /// Closes the connections of a [`part`](Self::part), without waiting.
    pub fn hang_up(&self) {
        self.close_all.cancel();
    }

    /// Returns the accept loop, for the caller to spawn. It ends when the server stops accepting.
    /// `open` makes each connection's handler, or none to drop the connection.
    pub fn serve<H: Handler, F: Fn(&Peer) -> Option<H> + Send + Sync + 'static>(
        &self,
        listener: Listener,
        open: F,
    ) -> impl Future<Output = ()> + Send + use<H, F> {
        let open = move |server: &Self, stream, address| {
            let peer = Peer::accepted(address, OUTBOX_BYTES);
            if let Some(handler) = open(&peer) {
                server.start(stream, peer, Box::new(handler));
            }
        };
        self.helpers
            .track_future(self.clone().accept_all(listener, Arc::new(open)))
    }

    /// Like [`serve`](Self::serve), for another protocol. Its connections count against the same limits.
    /// `serve` is given each before TLS, and its future is dropped when the server closes.
    pub fn serve_other<
        F: Fn(Socket, SocketAddr) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    >(
        &self,
        listener: Listener,
        serve: F,
    ) -> impl Future<Output = ()> + Send + use<F> {
        let open = move |server: &Self, stream, address| {
            server.bound_kernel_buffers(&stream);
            let closing = server.close_all.child_token();
            let serving = closing.run_until_cancelled_owned(serve(stream, address));
            server.spawn_connection(address, serving.map(drop));
        };
        self.helpers
            .track_future(self.clone().accept_all(listener, Arc::new(open)))
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    async fn accept_all(self, mut listener: Listener, open: Arc<Open>) {
        while let Some((stream, address)) = self
            .stop_accepting
            .run_until_cancelled(listener.accept())
            .await
        {
            if !self.has_room_for(address) {
                continue;
            }
            if (self.is_proxy)(address.ip()) {
                // The wait for a header counts as a connection, so the same limits bound it.
                let opening = self.clone().open_proxied(stream, address, open.clone());
                self.connections.spawn(ACCEPTED.track_future(opening));
            } else {
                open(&self, stream, address);
            }
        }
    }

    async fn open_proxied(self, mut stream: Socket, proxy: SocketAddr, open: Arc<Open>) {
        let Socket::Plain(tcp) = &mut stream else {
            return open(&self, stream, proxy);
        };
        let reading = tokio::time::timeout(self.limits.idle, proxy::read_client(tcp));
        match self.stop_accepting.run_until_cancelled(reading).await {
            Some(Ok(Ok(client))) => open(&self, stream, client.unwrap_or(proxy)),
            Some(Ok(Err(error))) if error.kind() != ErrorKind::ConnectionReset => {
                warn_throttled!(%proxy, %error, "cannot read a PROXY protocol header");
            }
            // The peer was idle or has left, as a proxy's check of the port does.
            _ => {}
        }
    }

    fn has_room_for(&self, peer: SocketAddr) -> bool {
        if self.connections.len() >= self.limits.connections {
            warn_throttled!(
                %peer,
                limit = self.limits.connections,
                "refused a connection beyond maxConnections"
            );
            return false;
        }
        if ACCEPTED.len() >= self.limits.affordable_connections {
            warn_throttled!(
                %peer,
                limit = self.limits.affordable_connections,
                "refused a connection for want of descriptors; raise `ulimit -n`"
            );
            return false;
        }
        let limit = self.limits.memory_bytes / MEMORY_FOR_EACH_CONNECTION;
        if ACCEPTED.len() as u64 >= limit {
            warn_throttled!(%peer, limit, "refused a connection for want of memory");
            return false;
        }
        true
    }

    /// A failure leaves the kernel's defaults, which only take more memory.
    fn bound_kernel_buffers(&self, stream: &Socket) {
        let Socket::Plain(tcp) = stream else {
            return;
        };
        let socket = socket2::SockRef::from(tcp);
        #[cfg(target_os = "linux")]
        {
            _ = socket.set_tcp_notsent_lowat(UNSENT_BYTES);
        }
        if self.limits.memory_bytes < MEMORY_FOR_GROWING_SOCKETS {
            // The kernel doubles this, so 512 MiB give each socket its usual first 128 KiB.
            let bytes = (self.limits.memory_bytes / 8192).max(64 << 10);
            _ = socket.set_recv_buffer_size(bytes as usize);
        }
    }

    fn spawn_connection(
        &self,
        address: SocketAddr,
        serving: impl Future<Output = ()> + Send + 'static,
    ) {
        // The span has the highest level, so that it names the peer whichever level is logged.
        let span = tracing::error_span!("connection", peer = %address);
        self.connections
            .spawn(ACCEPTED.track_future(serving.instrument(span)));
    }

    fn start(&self, stream: Socket, peer: Peer, handler: Box<dyn Handler>) {
        self.bound_kernel_buffers(&stream);
        let serving = self.clone().serve_connection(stream, peer.clone(), handler);
        self.spawn_connection(peer.address(), serving);

        // This is a second task, so that the busy one never polls a token that all connections
        // share.
        let close_all = self.close_all.clone();
        self.helpers.spawn(async move {
            close_all.run_until_cancelled(peer.closed()).await;
            peer.close();
        });
    }

    async fn serve_connection(self, stream: Socket, peer: Peer, handler: Box<dyn Handler>) {
        // The box frees the greeting's memory for the rest of the connection's life.
        let greeting = Box::pin(async {
            tokio::select! {
                biased;
                greeted = self.greet(stream, &peer) => greeted
                    .inspect_err(|error| warn_of_failed_greeting(peer.address(), error))
                    .ok(),
                () = peer.closed() => None,
                () = tokio::time::sleep(self.limits.idle) => None,
            }
        });
        let Some((stream, _counted)) = greeting.await else {
            return peer.close();
        };
        let connection = Connection::new(stream, peer, handler, self.budget, self.limits.idle);
        connection.run().await;
    }

    /// The token counts the connection among those with TLS.
    async fn greet(
        &self,
        stream: Socket,
        peer: &Peer,
    ) -> io::Result<(Socket, Option<TaskTrackerToken>)> {
        let mut counted = None;
        if let Socket::Plain(tcp) = &stream
            && speaks_tls(tcp).await?
        {
            let limit = self.limits.memory_bytes / MEMORY_FOR_EACH_TLS_CONNECTION;
            if WITH_TLS.len() as u64 >= limit {
                let text = format!("the memory is enough for only {limit} connections with TLS");
                return Err(io::Error::other(text));
            }
            counted = Some(WITH_TLS.token());
        }
        let (stream, proof) = self.network.greet(stream).await?;
        if let Some(proof) = proof {
            peer.set_proof(proof);
        }
        Ok((stream, counted))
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
        for tasks in [&self.helpers, &self.connections] {
            tasks.close();
            tasks.wait().await;
        }
    }
}
