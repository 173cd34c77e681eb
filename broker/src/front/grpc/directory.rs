//! Which brokers have a topic, and where they serve gRPC. The last answers stay in use while nobody gives
//! new ones.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use retrorocket_message::flags::Permission;
use retrorocket_message::names::{self, MAX_TOPIC_BYTES};
use retrorocket_remoting::bodies::Route;
use retrorocket_remoting::code::TOPIC_NOT_EXIST;
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::GrpcAddresses;
use tokio::time::Instant;

use super::proto::Status;
use super::status::Code;
use crate::front::Shared;

const MAX_AGE: Duration = Duration::from_secs(2);
/// A broker that has vanished from the name servers keeps its message groups for this long.
const ABSENCE_TIME: Duration = Duration::from_mins(10);
const MAX_ENTRIES: usize = 4096;

/// One broker's part of a topic.
pub(super) struct BrokerQueues {
    pub(super) name: String,
    /// The address at which its master serves remoting, while it has one.
    pub(super) master: Option<String>,
    /// These count only the queues that the permission leaves open.
    pub(super) readable: i32,
    pub(super) writable: i32,
    /// When it vanished from the name servers, if it has.
    absent_since: Option<Instant>,
}

impl BrokerQueues {
    pub(super) fn new(
        name: String,
        permission: Permission,
        read_queues: i32,
        write_queues: i32,
    ) -> Self {
        let if_permitted = |needed, count: i32| {
            if permission.contains(needed) {
                count.max(0)
            } else {
                0
            }
        };
        Self {
            name,
            master: None,
            absent_since: None,
            readable: if_permitted(Permission::READ, read_queues),
            writable: if_permitted(Permission::WRITE, write_queues),
        }
    }
}

struct Known<T> {
    value: T,
    asked: Mutex<Instant>,
}

impl<T> Known<T> {
    fn new(value: T) -> Arc<Self> {
        let asked = Mutex::new(Instant::now());
        Arc::new(Self { value, asked })
    }

    /// Only one call in a while asks again, since whoever is asked may be frozen.
    fn claim_refresh(&self) -> bool {
        let mut asked = self.asked.lock();
        let is_outdated = asked.elapsed() >= MAX_AGE;
        if is_outdated {
            *asked = Instant::now();
        }
        is_outdated
    }
}

/// The brokers are in the order of their names.
pub(super) type TopicRoute = Arc<[BrokerQueues]>;

fn to_route(topic: &str, mut brokers: Vec<BrokerQueues>) -> Result<TopicRoute, Status> {
    if brokers.is_empty() {
        return Err(Status::unknown_topic(topic));
    }
    brokers.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(brokers.into())
}

pub(super) struct Directory {
    shared: Arc<Shared>,
    routes: Cache<String, Arc<Known<TopicRoute>>>,
    /// By the address for remoting.
    addresses: Cache<String, Arc<Known<GrpcAddresses>>>,
}

impl Directory {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            routes: Cache::new(MAX_ENTRIES),
            addresses: Cache::new(MAX_ENTRIES),
        }
    }

    pub(super) async fn route(&self, topic: &str) -> Result<TopicRoute, Status> {
        let settings = self.shared.core.settings.get();
        let is_alone = settings.name_servers.0.is_empty() && !settings.use_address_server;
        if is_alone || topic.len() > MAX_TOPIC_BYTES {
            return to_route(topic, self.with_own_queues(topic, Route::default()));
        }
        let known = self.routes.get(topic);
        if let Some(known) = known.as_ref().filter(|known| !known.claim_refresh()) {
            return Ok(known.value.clone());
        }
        let earlier = known.map(|known| known.value.clone());
        let listed = match self.shared.other_brokers.route_of(topic).await {
            Ok(route) => route,
            Err(CallError::Refused(refusal)) if refusal.code == TOPIC_NOT_EXIST => Route::default(),
            Err(error) => {
                return earlier.ok_or_else(|| {
                    Code::ServerError.because(format_args!(
                        "no name server gives the route of {topic}: {error}"
                    ))
                });
            }
        };
        let mut brokers = self.with_own_queues(topic, listed);
        if let Some(earlier) = earlier.filter(|_| !brokers.is_empty()) {
            brokers.extend(self.absent_brokers(&earlier, &brokers).await);
        }
        let route = to_route(topic, brokers);
        match &route {
            Ok(route) => self.routes.insert(topic.into(), Known::new(route.clone())),
            Err(_) => _ = self.routes.remove(topic),
        }
        route
    }

    /// A name server forgets a broker's queues with its last server, as during a restart. A broker that is
    /// still in the cluster has given up the topic instead.
    async fn absent_brokers(
        &self,
        earlier: &[BrokerQueues],
        present: &[BrokerQueues],
    ) -> Vec<BrokerQueues> {
        let mut absent = Vec::new();
        for broker in earlier {
            let since = broker.absent_since.unwrap_or_else(Instant::now);
            if since.elapsed() < ABSENCE_TIME
                && present.iter().all(|other| other.name != broker.name)
            {
                absent.push(BrokerQueues {
                    absent_since: Some(since),
                    ..BrokerQueues::new(broker.name.clone(), Permission::WRITE, 0, broker.writable)
                });
            }
        }
        if absent.is_empty() {
            return absent;
        }
        let topic_of_all = names::reply_topic(&self.shared.core.settings.get().cluster);
        if let Ok(cluster) = self.shared.other_brokers.route_of(&topic_of_all).await {
            absent.retain(|broker| {
                cluster
                    .queue_datas
                    .iter()
                    .all(|queues| queues.broker_name != broker.name)
            });
        }
        absent
    }

    /// The name servers may not have heard yet of a topic that this broker has just been given.
    fn with_own_queues(&self, topic: &str, route: Route) -> Vec<BrokerQueues> {
        let mut brokers = Vec::new();
        for queues in route.queue_datas {
            let servers = route
                .broker_datas
                .iter()
                .find(|servers| servers.broker_name == queues.broker_name);
            brokers.push(BrokerQueues {
                master: servers
                    .and_then(|servers| servers.master())
                    .map(String::from),
                ..BrokerQueues::new(
                    queues.broker_name,
                    queues.perm,
                    queues.read_queue_nums,
                    queues.write_queue_nums,
                )
            });
        }
        let core = &self.shared.core;
        let settings = core.settings.get();
        if brokers.iter().all(|broker| broker.name != settings.name)
            && let Some(config) = core.state.topics.get(topic)
        {
            let permission = config.perm & settings.permitted();
            brokers.push(BrokerQueues::new(
                settings.name.clone(),
                permission,
                config.read_queue_nums,
                config.write_queue_nums,
            ));
        }
        brokers
    }

    /// It has no addresses if the broker has never named any.
    pub(super) async fn grpc_addresses(&self, remoting_address: &str) -> GrpcAddresses {
        let known = self.addresses.get(remoting_address);
        if let Some(known) = known.as_ref().filter(|known| !known.claim_refresh()) {
            return known.value.clone();
        }
        let answer = self
            .shared
            .other_brokers
            .grpc_addresses_of(remoting_address)
            .await;
        let addresses = answer
            .or(known.map(|known| known.value.clone()))
            .unwrap_or_default();
        self.addresses
            .insert(remoting_address.into(), Known::new(addresses.clone()));
        addresses
    }
}
