//! The broker connections of one producer or consumer. Brokers count members by connection, so none is shared.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use retrorocket_remoting::bodies::Heartbeat;
use retrorocket_remoting::net::{Peer, Pool};
use retrorocket_remoting::requests::SendHeartbeat;
use retrorocket_remoting::typed::Request;
use retrorocket_service::host::guess_local_address;

use crate::{Client, Error};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(30);
/// How long a broker that failed is passed over, if there is another.
const AVOID_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Links {
    pub(crate) client: Client,
    pub(crate) client_id: String,
    pool: Pool,
    failures: Mutex<HashMap<String, Instant>>,
    /// By address: the connection that last carried a heartbeat, and when.
    greeted: Mutex<HashMap<String, (u64, Instant)>>,
}

impl Links {
    pub(crate) fn new(client: &Client, pool: Pool) -> Self {
        // The standard library's hash keys come from the system, whereas `fastrand` seeds itself from the clock.
        let random = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        let unique = || {
            format!(
                "{}@{}#{random:016x}",
                guess_local_address(),
                std::process::id()
            )
        };
        let client_id = client.options.client_id.clone().unwrap_or_else(unique);
        Self {
            client: client.clone(),
            client_id,
            pool,
            failures: Mutex::default(),
            greeted: Mutex::default(),
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.client.options.timeout
    }

    pub(crate) async fn peer(&self, address: &str) -> Result<Peer, Error> {
        if let Some(peer) = self.pool.open_peer(address) {
            return Ok(peer);
        }
        self.pool
            .peer(address)
            .await
            .map_err(|error| Error::of_call(address, error))
            .inspect_err(|_| self.avoid(address))
    }

    pub(crate) async fn exchange<R: Request>(
        &self,
        address: &str,
        request: &R,
        timeout: Duration,
    ) -> Result<(i32, R::Reply), Error> {
        let result = self
            .peer(address)
            .await?
            .exchange(request, timeout)
            .finish()
            .await
            .map_err(|error| Error::of_call(address, error));
        if result.as_ref().is_err_and(Error::is_transport) {
            self.avoid(address);
        }
        result
    }

    pub(crate) async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
    ) -> Result<R::Reply, Error> {
        self.exchange(address, request, self.timeout())
            .await
            .map(|(_, reply)| reply)
    }

    pub(crate) fn time_out_calls(&self) {
        self.pool
            .open_peers()
            .iter()
            .for_each(|peer| peer.time_out_calls(self.timeout()));
    }

    pub(crate) fn avoid(&self, address: &str) {
        self.failures.lock().insert(address.into(), Instant::now());
    }

    pub(crate) fn is_avoided(&self, address: &str) -> bool {
        self.failures
            .lock()
            .get(address)
            .is_some_and(|failed| failed.elapsed() < AVOID_FOR)
    }

    /// Sends the heartbeat where it is due: on a new connection at once, and then every 30 s. True if any was new.
    pub(crate) async fn greet(&self, addresses: BTreeSet<String>, heartbeat: &Heartbeat) -> bool {
        let request = SendHeartbeat {
            body: heartbeat.clone(),
        };
        let greet = async |address: String| {
            let connection = self.peer(&address).await.ok()?.id();
            let last = self
                .greeted
                .lock()
                .get(&address)
                .copied()
                .filter(|last| last.0 == connection);
            if last.is_none_or(|last| last.1.elapsed() >= HEARTBEAT_INTERVAL) {
                self.call(&address, &request)
                    .await
                    .inspect_err(|error| tracing::warn!("a heartbeat failed: {error}"))
                    .ok()?;
                self.greeted
                    .lock()
                    .insert(address, (connection, Instant::now()));
            }
            last.is_none().then_some(())
        };
        join_all(addresses.into_iter().map(greet))
            .await
            .contains(&Some(()))
    }

    /// The addresses that have had a heartbeat on a connection that is still open.
    pub(crate) fn greeted(&self) -> Vec<String> {
        self.greeted
            .lock()
            .keys()
            .filter(|address| self.pool.open_peer(address).is_some())
            .cloned()
            .collect()
    }
}
