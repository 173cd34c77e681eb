//! Outgoing connections: one for each address, opened on first use and again after it closes.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;

use super::connection::{Budget, Connection};
use super::{CallError, Handler, NoRequests, Peer};
use crate::typed::Request;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const IDLE_LIMIT: Duration = Duration::from_secs(120);
const OUTBOX_BYTES: usize = 128 << 20;

/// Callers that arrive during an attempt share its result.
type Attempt = Arc<OnceCell<Result<Peer, CallError>>>;

/// Dropping the pool closes its connections.
pub struct Pool {
    attempts: Mutex<HashMap<String, Attempt>>,
    start: Box<dyn Fn(TcpStream, Peer) + Send + Sync>,
}

impl Default for Pool {
    fn default() -> Self {
        Self::new(|_| NoRequests)
    }
}

impl Pool {
    /// `open` makes the handler of the requests that servers send back.
    pub fn new<H: Handler>(open: impl Fn(&Peer) -> H + Send + Sync + 'static) -> Self {
        let budget = Budget::new(usize::MAX);
        let start = move |stream, peer: Peer| {
            let handler = open(&peer);
            tokio::spawn(Connection::new(stream, peer, handler, budget.clone(), IDLE_LIMIT).run());
        };
        Self {
            attempts: Mutex::default(),
            start: Box::new(start),
        }
    }

    /// The connection to `address`, if one is open.
    pub fn open_peer(&self, address: &str) -> Option<Peer> {
        self.attempts
            .lock()
            .get(address)?
            .get()?
            .as_ref()
            .ok()
            .filter(|peer| !peer.is_closed())
            .cloned()
    }

    pub fn open_peers(&self) -> Vec<Peer> {
        self.attempts
            .lock()
            .values()
            .filter_map(|attempt| attempt.get()?.clone().ok())
            .collect()
    }

    pub async fn peer(&self, address: &str) -> Result<Peer, CallError> {
        let attempt = {
            let mut attempts = self.attempts.lock();
            let is_over = |attempt: &Attempt| {
                attempt
                    .get()
                    .is_some_and(|peer| peer.as_ref().map_or(true, Peer::is_closed))
            };
            if attempts.get(address).is_none_or(is_over) {
                attempts.insert(address.into(), Attempt::default());
            }
            attempts[address].clone()
        };
        let connect = || async {
            self.connect(address)
                .await
                .map_err(|error| CallError::Connect(Arc::new(error)))
        };
        attempt.get_or_init(connect).await.clone()
    }

    pub async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, CallError> {
        self.peer(address).await?.call(request, timeout).await
    }

    /// Closes the connection after a timeout: TCP takes long to notice that a partition is over.
    pub async fn call_or_hang_up<R: Request>(
        &self,
        address: &str,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, CallError> {
        let peer = self.peer(address).await?;
        peer.call(request, timeout).await.inspect_err(|error| {
            if let CallError::Timeout(_) = error {
                peer.close()
            }
        })
    }

    async fn connect(&self, address: &str) -> io::Result<Peer> {
        if !address.contains(':') {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "an address is written host:port",
            ));
        }
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        let peer = Peer::new(stream.peer_addr()?, OUTBOX_BYTES);
        (self.start)(stream, peer.clone());
        Ok(peer)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.attempts
            .get_mut()
            .values()
            .filter_map(|attempt| attempt.get()?.as_ref().ok())
            .for_each(Peer::close);
    }
}
