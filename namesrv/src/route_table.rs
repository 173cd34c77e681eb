//! Which broker has which queues. A broker is a name, which a master and its slaves share, and each
//! of those is a server.
//!
//! Time comes in as an argument, and `C` is whatever identifies a connection.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use retrorocket_message::flags::{Permission, TopicFlags};
use retrorocket_remoting::bodies::{
    BrokerData, ClusterInfo, DataVersion, MASTER_ID, QueueData, Route, TopicList, TopicTable,
};
use retrorocket_remoting::requests::{RegisterBroker, Registered};
use retrorocket_service::relation::Relation;
use retrorocket_service::resources::shrink_if_sparse;
use retrorocket_service::{info_throttled, warn_throttled};

use crate::promotions::Promotions;

/// How long a Java broker's registration lasts. Our brokers ask for less.
const MAX_LEASE: Duration = Duration::from_secs(120);
const MIN_LEASE: Duration = Duration::from_secs(1);
const MAX_SERVERS: usize = 4096;
const MAX_ROUTES: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_FILTER_SERVERS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub(crate) enum RegisterError {
    #[error(
        "the limits are {MAX_SERVERS} brokers, {MAX_ROUTES} routes, {MAX_FILTER_SERVERS} filter \
         servers a broker and {MAX_NAME_BYTES} bytes a name"
    )]
    OverLimit,
    #[error("{broker} has a master of the later epoch {epoch}")]
    Deposed { broker: String, epoch: i64 },
    #[error(
        "the slave at {0} was promoted in this master's place; stop this one, and start it as a \
         slave with an empty store. If that slave is gone for good, `mqadmin forgetBroker` lets \
         this one in"
    )]
    Replaced(String),
}

struct Server<C> {
    broker: String,
    id: i64,
    /// Under failover, the epoch that a master leads.
    epoch: Option<i64>,
    connection: C,
    topics_version: DataVersion,
    replication_address: Option<String>,
    stable_address: Option<String>,
    filter_servers: Vec<String>,
    lease: Duration,
    renewed: Instant,
}

pub(crate) struct RouteTable<C> {
    /// By topic, and then by broker.
    topics: HashMap<String, BTreeMap<String, QueueData>>,
    route_count: usize,
    topics_by_broker: Relation<String, String>,
    brokers: BTreeMap<String, BrokerData>,
    /// By address.
    servers: HashMap<String, Server<C>>,
    pub(crate) promotions: Promotions,
}

impl<C> Default for RouteTable<C> {
    fn default() -> Self {
        Self {
            topics: HashMap::new(),
            route_count: 0,
            topics_by_broker: Relation::default(),
            brokers: BTreeMap::new(),
            servers: HashMap::new(),
            promotions: Promotions::default(),
        }
    }
}

impl<C> RouteTable<C> {
    pub(crate) fn register(
        &mut self,
        mut request: RegisterBroker,
        connection: C,
        now: Instant,
    ) -> Result<Registered, RegisterError> {
        let body = request.body.take().unwrap_or_default();
        let bare_table = TopicTable {
            data_version: body.data_version,
            topic_config_table: body.topic_config_table,
        };
        let table = body.topic_config_serialize_wrapper.unwrap_or(bare_table);
        self.check_limits(&request, &table, &body.filter_server_list)?;
        self.check_epoch(&request)?;
        self.promotions
            .admit(&request)
            .map_err(RegisterError::Replaced)?;

        let asked_lease = request
            .lease_millis
            .map(|millis| Duration::from_millis(millis.max(0) as u64));
        let server = Server {
            broker: request.broker_name,
            id: request.broker_id,
            epoch: request.epoch,
            connection,
            topics_version: table.data_version,
            replication_address: request.replication_address,
            stable_address: request.stable_address,
            filter_servers: body.filter_server_list,
            lease: asked_lease.unwrap_or(MAX_LEASE).clamp(MIN_LEASE, MAX_LEASE),
            renewed: now,
        };
        let known_version = self.take_place(&request.address, request.cluster, &server);
        // An unchanged table is skipped, which is what lets a wipe of the write permission last.
        if server.id == MASTER_ID && known_version != Some(table.data_version) {
            self.add_topics(&server.broker, table);
        }
        let reply = Registered {
            leased: asked_lease.map(|_| true),
            ..self.master_of(&server)
        };
        self.servers.insert(request.address, server);
        Ok(reply)
    }

    fn check_limits(
        &self,
        request: &RegisterBroker,
        table: &TopicTable,
        filter_servers: &[String],
    ) -> Result<(), RegisterError> {
        let topics = table.topic_config_table.keys();
        let mut names = [&request.cluster, &request.broker_name, &request.address]
            .into_iter()
            .chain(&request.replication_address)
            .chain(&request.stable_address)
            .chain(&request.store_id)
            .chain(filter_servers)
            .chain(topics.clone());
        let has_route = |topic: &str| {
            self.topics
                .get(topic)
                .is_some_and(|queues| queues.contains_key(&request.broker_name))
        };
        let new_routes = topics.filter(|topic| !has_route(topic)).count();
        let new_servers = usize::from(!self.servers.contains_key(&request.address));
        if names.any(|name| name.len() > MAX_NAME_BYTES)
            || filter_servers.len() > MAX_FILTER_SERVERS
            || self.servers.len() + new_servers > MAX_SERVERS
            || self.route_count + new_routes > MAX_ROUTES
        {
            return Err(RegisterError::OverLimit);
        }
        Ok(())
    }

    /// A master that has not yet heard of its successor must not take the route back.
    fn check_epoch(&self, request: &RegisterBroker) -> Result<(), RegisterError> {
        if request.broker_id == MASTER_ID
            && let Some(own_epoch) = request.epoch
            && let Some(address) = self.master_address(&request.broker_name)
            && let Some(epoch) = self.servers.get(address).and_then(|master| master.epoch)
            && own_epoch < epoch
        {
            return Err(RegisterError::Deposed {
                broker: request.broker_name.clone(),
                epoch,
            });
        }
        Ok(())
    }

    /// Lists `address` under the server's broker and id, and nowhere else. If it was there already,
    /// this returns the version of the topics that it last sent.
    fn take_place(
        &mut self,
        address: &str,
        cluster: String,
        server: &Server<C>,
    ) -> Option<DataVersion> {
        let Server { broker, id, .. } = server;
        let data = self.brokers.entry(broker.clone()).or_default();
        data.broker_name = broker.clone();
        data.cluster = Some(cluster);
        if let Some(displaced) = data.broker_addrs.insert(*id, address.into())
            && displaced != address
        {
            warn_throttled!(address, displaced, broker, id, "a server replaces another");
            self.servers.remove(&displaced);
        }

        let previous = self.servers.remove(address);
        if let Some(previous) = previous {
            if previous.broker == *broker && previous.id == *id {
                return Some(previous.topics_version);
            }
            self.vacate(&previous);
        }
        info_throttled!(address, broker, id, "a server has registered");
        None
    }

    /// Routes are only added or changed here, as in Java. An operator deletes them.
    fn add_topics(&mut self, broker: &str, table: TopicTable) {
        for (topic, config) in table.topic_config_table {
            let queues = QueueData {
                broker_name: broker.into(),
                perm: config.perm,
                read_queue_nums: config.read_queue_nums,
                write_queue_nums: config.write_queue_nums,
                topic_syn_flag: config.topic_sys_flag,
                topic_sys_flag: config.topic_sys_flag,
            };
            let by_broker = self.topics.entry(topic.clone()).or_default();
            if by_broker.insert(broker.into(), queues).is_none() {
                self.route_count += 1;
                self.topics_by_broker.insert(&broker.into(), &topic);
            }
        }
    }

    /// Returns none unless the address is registered over a connection for which `is_own` holds.
    pub(crate) fn renew(
        &mut self,
        address: &str,
        is_own: impl Fn(&C) -> bool,
        now: Instant,
    ) -> Option<Registered> {
        let server = self
            .servers
            .get_mut(address)
            .filter(|server| is_own(&server.connection))?;
        server.renewed = now;
        Some(Registered {
            leased: Some(true),
            ..self.master_of(&self.servers[address])
        })
    }

    fn master_address(&self, broker: &str) -> Option<&str> {
        self.brokers.get(broker)?.master()
    }

    /// A slave is told where its master is.
    fn master_of(&self, server: &Server<C>) -> Registered {
        let address = self
            .master_address(&server.broker)
            .filter(|_| server.id != MASTER_ID);
        let master = address.and_then(|address| self.servers.get(address));
        Registered {
            master_address: address.map(String::from),
            master_replication_address: master
                .and_then(|master| master.replication_address.clone()),
            ..Registered::default()
        }
    }

    pub(crate) fn unregister(&mut self, address: &str) {
        self.remove_where("it unregistered", |known, _| known == address);
    }

    pub(crate) fn disconnect(&mut self, is_closed: impl Fn(&C) -> bool) {
        self.remove_where("its connection closed", |_, server| {
            is_closed(&server.connection)
        });
    }

    /// Removes the servers that have fallen silent, and returns their connections.
    pub(crate) fn expire(&mut self, now: Instant) -> Vec<C> {
        self.remove_where("it fell silent", |_, server| {
            now - server.renewed > server.lease
        })
    }

    fn remove_where(&mut self, reason: &str, is_gone: impl Fn(&str, &Server<C>) -> bool) -> Vec<C> {
        let removed: Vec<_> = self
            .servers
            .extract_if(|address, server| is_gone(address, server))
            .collect();
        let mut connections = Vec::new();
        for (address, server) in removed {
            info_throttled!(
                address,
                broker = server.broker,
                id = server.id,
                reason,
                "a server was removed"
            );
            self.vacate(&server);
            connections.push(server.connection);
        }
        connections
    }

    /// A broker's queues go only with its last server, so a slave can be read while its master is
    /// down.
    fn vacate(&mut self, server: &Server<C>) {
        let Some(data) = self.brokers.get_mut(&server.broker) else {
            return;
        };
        data.broker_addrs.remove(&server.id);
        if !data.broker_addrs.is_empty() {
            return;
        }
        self.brokers.remove(&server.broker);
        for topic in self.topics_by_broker.take(&server.broker) {
            self.remove_route(&topic, &server.broker);
        }
    }

    fn remove_route(&mut self, topic: &str, broker: &str) {
        self.topics_by_broker.remove(broker, topic);
        let Some(by_broker) = self.topics.get_mut(topic) else {
            return;
        };
        if by_broker.remove(broker).is_some() {
            self.route_count -= 1;
        }
        if by_broker.is_empty() {
            self.topics.remove(topic);
            shrink_if_sparse(&mut self.topics);
        }
    }

    pub(crate) fn route(&self, topic: &str) -> Option<Route> {
        let mut route = Route::default();
        for (broker, queues) in self.topics.get(topic)? {
            route.queue_datas.push(queues.clone());
            route.broker_datas.extend(self.brokers.get(broker).cloned());
        }
        let addresses = route
            .broker_datas
            .iter_mut()
            .flat_map(|data| data.broker_addrs.values_mut());
        for address in addresses {
            let Some(server) = self.servers.get(address) else {
                continue;
            };
            if let Some(stable) = &server.stable_address
                && server.id == MASTER_ID
            {
                address.clone_from(stable);
            }
            if !server.filter_servers.is_empty() {
                route
                    .filter_server_table
                    .insert(address.clone(), server.filter_servers.clone());
            }
        }
        Some(route)
    }

    pub(crate) fn topic_count(&self) -> usize {
        self.topics.len()
    }

    pub(crate) fn cluster_info(&self) -> ClusterInfo {
        let mut info = ClusterInfo {
            broker_addr_table: self.brokers.clone(),
            ..ClusterInfo::default()
        };
        for (broker, data) in &self.brokers {
            let cluster = data.cluster.clone().unwrap_or_default();
            info.cluster_addr_table
                .entry(cluster)
                .or_default()
                .insert(broker.clone());
        }
        info
    }

    /// Returns how many topics the broker has.
    pub(crate) fn set_writable(&mut self, broker: &str, is_writable: bool) -> i32 {
        let mut count = 0;
        for queues in self
            .topics
            .values_mut()
            .filter_map(|by_broker| by_broker.get_mut(broker))
        {
            queues.perm.set(Permission::WRITE, is_writable);
            count += 1;
        }
        count
    }

    pub(crate) fn writable_topic_count(&self, broker: &str) -> usize {
        let routes = self
            .topics
            .values()
            .filter_map(|by_broker| by_broker.get(broker));
        routes
            .filter(|queues| queues.perm.contains(Permission::WRITE))
            .count()
    }

    /// Deletes a topic's routes in one cluster, or in all.
    pub(crate) fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        let listed = self.topics.get(topic).into_iter().flat_map(BTreeMap::keys);
        let brokers: Vec<String> = listed
            .filter(|broker| cluster.is_none_or(|cluster| self.is_in(broker, cluster)))
            .cloned()
            .collect();
        for broker in brokers {
            self.remove_route(topic, &broker);
        }
    }

    fn is_in(&self, broker: &str, cluster: &str) -> bool {
        self.brokers
            .get(broker)
            .is_some_and(|data| data.cluster.as_deref() == Some(cluster))
    }

    pub(crate) fn topics_in(&self, cluster: &str) -> TopicList {
        self.topics_where(|by_broker| by_broker.keys().any(|broker| self.is_in(broker, cluster)))
    }

    /// As in Java, only the flags on a topic's first broker count.
    pub(crate) fn topics_flagged(&self, is_listed: impl Fn(TopicFlags) -> bool) -> TopicList {
        self.topics_where(|by_broker| {
            by_broker
                .values()
                .next()
                .is_some_and(|first| is_listed(first.topic_sys_flag))
        })
    }

    fn topics_where(&self, is_listed: impl Fn(&BTreeMap<String, QueueData>) -> bool) -> TopicList {
        let listed = self
            .topics
            .iter()
            .filter(|(_, by_broker)| is_listed(by_broker));
        listed.map(|(topic, _)| topic.clone()).collect()
    }

    /// Each of these names is a built-in topic too. A tool asks the listed server for the others.
    pub(crate) fn cluster_and_broker_names(&self) -> TopicList {
        let mut list = TopicList {
            broker_addr: self
                .brokers
                .values()
                .find_map(BrokerData::any)
                .map(String::from),
            ..TopicList::default()
        };
        for (broker, data) in &self.brokers {
            list.topic_list.insert(broker.clone());
            list.topic_list.extend(data.cluster.clone());
        }
        list
    }
}

#[cfg(test)]
mod tests;
