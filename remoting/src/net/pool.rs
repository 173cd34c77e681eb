//! Outgoing connections: one for each address, opened on first use and again after it closes.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use retrorocket_service::budget::Budget;
use tokio::sync::OnceCell;
use tracing::Instrument;

use super::connection::Connection;
use super::handler::{Handler, NoRequests};
use super::network::Network;
use super::peer::{CallError, Peer};
use crate::requests::changes_name_server;
use crate::typed::Request;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const OUTBOX_BYTES: usize = 128 << 20;

/// One attempt to connect. Callers that arrive during it share its result.
#[derive(Default)]
struct Attempt {
    result: OnceCell<Result<Peer, CallError>>,
}

impl Attempt {
    fn open_peer(&self) -> Option<&Peer> {
        let peer = self.result.get()?.as_ref().ok()?;
        (!peer.is_closed()).then_some(peer)
    }

    fn is_over(&self) -> bool {
        self.result.initialized() && self.open_peer().is_none()
    }
}

type Open = dyn Fn(&Peer) -> Box<dyn Handler> + Send + Sync;

/// Dropping the pool closes its connections.
pub struct Pool {
    attempts: Mutex<HashMap<String, Arc<Attempt>>>,
    open: Box<Open>,
    budget: Budget,
    network: Network,
}

impl Default for Pool {
    fn default() -> Self {
        Self::new(|_| NoRequests)
    }
}

impl Pool {
    /// `open` makes the handler of the requests that servers send back.
    pub fn new<H: Handler>(open: impl Fn(&Peer) -> H + Send + Sync + 'static) -> Self {
        Self {
            attempts: Mutex::default(),
            open: Box::new(move |peer| Box::new(open(peer))),
            budget: Budget::unlimited(),
            network: Network::default(),
        }
    }

    /// A pool whose servers send no requests back.
    pub fn on(network: &Network) -> Self {
        Self::default().with_network(network)
    }

    pub fn with_network(mut self, network: &Network) -> Self {
        self.network = network.clone();
        self
    }

    /// The connection to `address`, if one is open.
    pub fn open_peer(&self, address: &str) -> Option<Peer> {
        self.attempts.lock().get(address)?.open_peer().cloned()
    }

    pub fn open_peers(&self) -> Vec<Peer> {
        let attempts = self.attempts.lock();
        attempts
            .values()
            .filter_map(|attempt| attempt.open_peer().cloned())
            .collect()
    }

    pub async fn peer(&self, address: &str) -> Result<Peer, CallError> {
        match self.open_peer(address) {
            Some(peer) => Ok(peer),
            None => self.join_attempt(address).await,
        }
    }

    /// The box keeps the code for connecting out of every caller's future.
    fn join_attempt<'a>(&'a self, address: &'a str) -> BoxFuture<'a, Result<Peer, CallError>> {
        let mut attempts = self.attempts.lock();
        let attempt = attempts.entry(address.into()).or_default();
        if attempt.is_over() {
            *attempt = Arc::default();
        }
        let attempt = attempt.clone();
        Box::pin(async move {
            let connect = || async {
                self.connect(address)
                    .await
                    .map_err(|error| CallError::Connect(error.into()))
            };
            attempt.result.get_or_init(connect).await.clone()
        })
    }

    /// A pool for one request, if that needs a connection of its own. A name server takes a change
    /// only from a caller that has proved its account, since a signature could be a replay.
    pub fn apart_for<R: Request>(&self) -> Option<Self> {
        if !changes_name_server(R::CODE) {
            return None;
        }
        Some(Self::on(&self.network.proving_account()?))
    }

    pub async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, CallError> {
        if let Some(proving) = self.apart_for::<R>() {
            return proving.peer(address).await?.call(request, timeout).await;
        }
        self.peer(address).await?.call(request, timeout).await
    }

    /// Closes the connection after a timeout, since TCP takes long to notice that a partition is
    /// over.
    pub async fn call_or_hang_up<R: Request>(
        &self,
        address: &str,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, CallError> {
        let peer = self.peer(address).await?;
        let result = peer.call(request, timeout).await;
        if let Err(CallError::Timeout(_)) = result {
            peer.close();
        }
        result
    }

    async fn connect(&self, address: &str) -> io::Result<Peer> {
        if !address.contains(':') {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "an address is written host:port",
            ));
        }
        let connected =
            tokio::time::timeout(CONNECT_TIMEOUT, self.network.connect(address)).await??;
        let network = self.network.clone();
        let peer = Peer::new(connected.peer, OUTBOX_BYTES, network, connected.lacks_proof);
        let handler = (self.open)(&peer);
        let connection = Connection::new(
            connected.socket,
            peer.clone(),
            handler,
            self.budget.clone(),
            IDLE_LIMIT,
        );
        let span = tracing::error_span!(parent: None, "connection", peer = %peer.address());
        tokio::spawn(connection.run().instrument(span));
        Ok(peer)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        for peer in self.open_peers() {
            peer.close();
        }
    }
}
