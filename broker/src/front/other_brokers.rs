//! What the cluster's other brokers have: a topic's queues, or a requester. A responder sends its reply to any broker,
//! whereas the requester is connected only to those of its own topics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use retrorocket_core::settings::BrokerSettings;
use retrorocket_message::names;
use retrorocket_remoting::bodies::Route;
use retrorocket_remoting::code::NO_PERMISSION;
use retrorocket_remoting::net::{CallError, Network, Pool};
use retrorocket_remoting::requests::{FindRequester, GetRoute, PushReply};
use retrorocket_service::clock::monotonic_now;
use retrorocket_service::warn_throttled;
use tokio::time::timeout;

use crate::registration::Registrar;

/// A responder waits 3 s by default. This is for each of the route, the search and the push, which uses
/// the search's connection.
const TIMEOUT: Duration = Duration::from_millis(800);
const ROUTE_LASTS: Duration = Duration::from_secs(2);

struct KnownBrokers {
    addresses: Vec<String>,
    asked: Instant,
}

pub(super) struct OtherBrokers {
    registrar: Arc<Registrar>,
    pool: Pool,
    known: Mutex<Option<KnownBrokers>>,
}

impl OtherBrokers {
    pub(super) fn new(registrar: Arc<Registrar>, network: &Network) -> Self {
        Self {
            registrar,
            pool: Pool::on(network),
            known: Mutex::default(),
        }
    }

    /// The address of a broker to which the client is connected. Followers are asked too, since one
    /// may have been the master when the request was sent.
    pub(super) async fn with_requester(
        &self,
        settings: &BrokerSettings,
        client_id: &str,
    ) -> Option<String> {
        let question = FindRequester {
            client_id: client_id.into(),
        };
        let addresses = self.addresses(settings).await.into_iter();
        let mut answers: FuturesUnordered<_> = addresses
            .map(|address| self.ask(address, &question))
            .collect();
        while let Some(answer) = answers.next().await {
            if answer.is_some() {
                return answer;
            }
        }
        None
    }

    async fn ask(&self, address: String, question: &FindRequester) -> Option<String> {
        let answer = timeout(TIMEOUT, self.pool.call(&address, question, TIMEOUT));
        match answer.await.ok()? {
            Ok(()) => Some(address),
            Err(CallError::Refused(refusal)) if refusal.code == NO_PERMISSION => {
                let cause = refusal.remark;
                warn_throttled!(
                    address,
                    cause,
                    "another broker takes no replies from this one"
                );
                None
            }
            Err(_) => None,
        }
    }

    pub(super) async fn push(&self, address: &str, push: &PushReply) -> Result<(), CallError> {
        self.pool.call(address, push, TIMEOUT).await
    }

    /// The last known addresses stay while no name server answers.
    async fn addresses(&self, settings: &BrokerSettings) -> Vec<String> {
        let asked = monotonic_now();
        if self.claim_refresh(asked)
            && let Some(addresses) = self.ask_name_server(settings).await
        {
            *self.known.lock() = Some(KnownBrokers { addresses, asked });
        }
        let known = self.known.lock();
        known
            .as_ref()
            .map(|known| known.addresses.clone())
            .unwrap_or_default()
    }

    /// Once addresses are known, only one reply in a while waits for a name server, which may be frozen.
    fn claim_refresh(&self, now: Instant) -> bool {
        let mut known = self.known.lock();
        let Some(known) = &mut *known else {
            return true;
        };
        let is_outdated = now - known.asked >= ROUTE_LASTS;
        if is_outdated {
            known.asked = now;
        }
        is_outdated
    }

    pub(super) async fn route_of(&self, topic: &str) -> Result<Route, CallError> {
        let name_server = self.registrar.any_name_server().ok_or(CallError::Closed)?;
        let topic = topic.into();
        name_server.call(&GetRoute { topic }, TIMEOUT).await
    }

    #[cfg(feature = "grpc")]
    pub(super) async fn grpc_addresses_of(
        &self,
        address: &str,
    ) -> Option<retrorocket_remoting::requests::GrpcAddresses> {
        let answer = self.pool.call(
            address,
            &retrorocket_remoting::requests::GetGrpcAddresses {},
            TIMEOUT,
        );
        timeout(TIMEOUT, answer).await.ok()?.ok()
    }

    async fn ask_name_server(&self, settings: &BrokerSettings) -> Option<Vec<String>> {
        let route = self
            .route_of(&names::reply_topic(&settings.cluster))
            .await
            .ok()?;
        let brokers = route.broker_datas.into_iter();
        let addresses = brokers.flat_map(|broker| broker.broker_addrs.into_values());
        let own_address = settings.address();
        Some(
            addresses
                .filter(|address| *address != own_address)
                .collect(),
        )
    }
}
