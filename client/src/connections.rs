//! A set of connections to brokers, and the memory of which brokers have failed lately.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_remoting::net::{Peer, Pool};
use retrorocket_remoting::typed::Request;
use retrorocket_service::host::guess_local_address;

use crate::error::Error;
use crate::project::Project;
use crate::routes::{IfUnknown, Routes};

/// How long a server that has failed is passed over, if there is another.
const AVOID_FOR: Duration = Duration::from_secs(10);

pub(crate) struct Connections {
    pub(crate) routes: Arc<Routes>,
    pub(crate) project: Project,
    /// Brokers know the owner of these connections by this id.
    pub(crate) client_id: String,
    pub(crate) timeout: Duration,
    pool: Pool,
    /// When each server last failed, by address.
    failed_at: Mutex<HashMap<String, Instant>>,
}

/// A reply with its response code, for requests that have several codes that are no refusal.
pub(crate) struct Response<T> {
    pub(crate) code: i32,
    pub(crate) reply: T,
}

/// The standard library's hash keys come from the system. `fastrand` seeds itself from the clock, so
/// processes that start together could get the same number from it.
fn random_number() -> u64 {
    RandomState::new().hash_one(0)
}

pub(crate) fn random_client_id() -> String {
    format!(
        "{}@{}#{:016x}",
        guess_local_address(),
        std::process::id(),
        random_number()
    )
}

/// It is as long as the unique keys of Java's clients.
pub(crate) fn random_key() -> String {
    format!("{:016X}{:016X}", random_number(), random_number())
}

impl Connections {
    pub(crate) fn new(
        pool: Pool,
        routes: Arc<Routes>,
        project: Project,
        client_id: String,
        timeout: Duration,
    ) -> Self {
        Self {
            routes,
            project,
            client_id,
            timeout,
            pool,
            failed_at: Mutex::default(),
        }
    }

    /// The connection to `address`, which is opened if need be.
    pub(crate) async fn peer(&self, address: &str) -> Result<Peer, Error> {
        if let Some(peer) = self.pool.open_peer(address) {
            return Ok(peer);
        }
        match self.pool.peer(address).await {
            Ok(peer) => Ok(peer),
            Err(error) => {
                self.avoid(address);
                Err(Error::from_call(address, error))
            }
        }
    }

    pub(crate) fn is_open(&self, address: &str) -> bool {
        self.pool.open_peer(address).is_some()
    }

    pub(crate) async fn call<R: Request>(
        &self,
        address: &str,
        request: &R,
    ) -> Result<R::Reply, Error> {
        let response = self.exchange(address, request, self.timeout).await?;
        Ok(response.reply)
    }

    /// Calls the master of one of a topic's brokers. A failure may mean that it has moved, so the next
    /// call then gets a new route.
    pub(crate) async fn call_master<R: Request>(
        &self,
        topic: &str,
        broker_name: &str,
        request: &R,
    ) -> Result<R::Reply, Error> {
        let call = async {
            let route = self.routes.get(topic, IfUnknown::Fail).await?;
            self.call(route.master(broker_name)?, request).await
        };
        let result = call.await;
        if result.is_err() {
            _ = self.routes.refresh(topic).await;
        }
        result
    }

    /// Like [`call`](Self::call), with a timeout of its own and with the response code.
    pub(crate) async fn exchange<R: Request>(
        &self,
        address: &str,
        request: &R,
        timeout: Duration,
    ) -> Result<Response<R::Reply>, Error> {
        let apart = self.pool.apart_for::<R>();
        let peer = match &apart {
            Some(pool) => pool
                .peer(address)
                .await
                .map_err(|error| Error::from_call(address, error))?,
            None => self.peer(address).await?,
        };
        match peer.exchange(request, timeout).finish().await {
            Ok((code, reply)) => Ok(Response { code, reply }),
            Err(error) => {
                let error = Error::from_call(address, error);
                if error.is_transport() {
                    self.avoid(address);
                }
                Err(error)
            }
        }
    }

    /// Fails every call that has waited for longer than the timeout.
    pub(crate) fn time_out_calls(&self) {
        for peer in self.pool.open_peers() {
            peer.time_out_calls(self.timeout);
        }
    }

    /// Notes that a server has failed, so that others are preferred for a while.
    pub(crate) fn avoid(&self, address: &str) {
        self.failed_at.lock().insert(address.into(), Instant::now());
    }

    pub(crate) fn is_avoided(&self, address: &str) -> bool {
        self.failed_at
            .lock()
            .get(address)
            .is_some_and(|failed_at| failed_at.elapsed() < AVOID_FOR)
    }
}
