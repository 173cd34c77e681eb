//! Which broker has which queues. Time comes in as an argument, and `C` is whatever identifies a connection.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use retrorocket_remoting::bodies::{
    BrokerData, ClusterInfo, DataVersion, MASTER_ID, QueueData, Route, TopicList, TopicTable, perm,
};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::requests::{RegisterBroker, Registered};

/// How long a Java broker's registration lasts.
const DEFAULT_LEASE: Duration = Duration::from_secs(120);
const MAX_BROKERS: usize = 4096;
const MAX_ROUTES: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_FILTER_SERVERS: usize = 64;

struct Live<C> {
    name: String,
    id: i64,
    epoch: Option<i64>,
    connection: C,
    version: DataVersion,
    replication_address: Option<String>,
    filter_servers: Vec<String>,
    lease: Duration,
    renewed: Instant,
}

pub(crate) struct Routes<C> {
    /// By topic, then by broker name.
    topics: HashMap<String, BTreeMap<String, QueueData>>,
    route_count: usize,
    brokers: BTreeMap<String, BrokerData>,
    /// By address.
    live: HashMap<String, Live<C>>,
}

impl<C> Default for Routes<C> {
    fn default() -> Self {
        Self {
            topics: HashMap::new(),
            route_count: 0,
            brokers: BTreeMap::new(),
            live: HashMap::new(),
        }
    }
}

impl<C> Routes<C> {
    pub(crate) fn register(
        &mut self,
        request: RegisterBroker,
        connection: C,
        now: Instant,
    ) -> Result<Registered, Refusal> {
        let RegisterBroker {
            cluster,
            broker_name: name,
            broker_id: id,
            address,
            replication_address,
            epoch,
            ..
        } = request;
        let body = request.body.unwrap_or_default();
        let bare_table = TopicTable {
            data_version: body.data_version,
            topic_config_table: body.topic_config_table,
        };
        let table = body.topic_config_serialize_wrapper.unwrap_or(bare_table);
        let names = [&cluster, &name, &address]
            .into_iter()
            .chain(&replication_address)
            .chain(&body.filter_server_list);
        let topics = table.topic_config_table.keys();
        let is_known = |topic: &&String| {
            self.topics
                .get(*topic)
                .is_some_and(|queues| queues.contains_key(&name))
        };
        if names
            .chain(topics.clone())
            .any(|name| name.len() > MAX_NAME_BYTES)
            || body.filter_server_list.len() > MAX_FILTER_SERVERS
            || (self.live.len() >= MAX_BROKERS && !self.live.contains_key(&address))
            || self.route_count + topics.filter(|topic| !is_known(topic)).count() > MAX_ROUTES
        {
            return Err(Refusal::system(format!(
                "the limits are {MAX_BROKERS} brokers, {MAX_ROUTES} routes, {MAX_FILTER_SERVERS} filter servers a broker \
                 and {MAX_NAME_BYTES} bytes a name"
            )));
        }

        let master = self
            .brokers
            .get(&name)
            .and_then(BrokerData::master)
            .and_then(|address| self.live.get(address));
        if let Some(later) = master
            .and_then(|it| it.epoch)
            .filter(|later| id == MASTER_ID && epoch.is_some_and(|epoch| epoch < *later))
        {
            return Err(Refusal::system(format!(
                "{name} has a master of the later epoch {later}"
            )));
        }
        let previous = self.live.remove(&address);
        let is_same = previous
            .as_ref()
            .is_some_and(|live| live.name == name && live.id == id);
        let broker = self.brokers.entry(name.clone()).or_default();
        (broker.broker_name, broker.cluster) = (name.clone(), Some(cluster));
        if let Some(displaced) = broker
            .broker_addrs
            .insert(id, address.clone())
            .filter(|old| *old != address)
        {
            retrorocket_service::warn_throttled!(
                "{address} replaces {displaced} as id {id} of {name}"
            );
            self.live.remove(&displaced);
        }
        if !is_same {
            tracing::info!("{address} registered as id {id} of {name}");
            previous
                .iter()
                .for_each(|old| self.vacate(&old.name, old.id));
        }
        if id == MASTER_ID
            && previous.is_none_or(|live| !is_same || live.version != table.data_version)
        {
            for (topic, config) in table.topic_config_table {
                let queues = QueueData {
                    broker_name: name.clone(),
                    perm: config.perm,
                    read_queue_nums: config.read_queue_nums,
                    topic_syn_flag: config.topic_sys_flag,
                    topic_sys_flag: config.topic_sys_flag,
                    write_queue_nums: config.write_queue_nums,
                };
                self.route_count += usize::from(
                    self.topics
                        .entry(topic)
                        .or_default()
                        .insert(name.clone(), queues)
                        .is_none(),
                );
            }
        }
        let offered = request
            .lease_millis
            .map(|millis| Duration::from_millis(millis.clamp(1000, 120_000) as u64));
        let (version, filter_servers, lease) = (
            table.data_version,
            body.filter_server_list,
            offered.unwrap_or(DEFAULT_LEASE),
        );
        let live = Live {
            name,
            id,
            epoch,
            connection,
            version,
            replication_address,
            filter_servers,
            lease,
            renewed: now,
        };
        let reply = Registered {
            leased: offered.map(|_| true),
            ..self.master_of(&live)
        };
        self.live.insert(address, live);
        Ok(reply)
    }

    /// None unless the address is registered over a connection that `is_own` accepts.
    pub(crate) fn renew(
        &mut self,
        address: &str,
        is_own: impl Fn(&C) -> bool,
        now: Instant,
    ) -> Option<Registered> {
        self.live
            .get_mut(address)
            .filter(|live| is_own(&live.connection))?
            .renewed = now;
        Some(Registered {
            leased: Some(true),
            ..self.master_of(&self.live[address])
        })
    }

    fn master_of(&self, slave: &Live<C>) -> Registered {
        let address = self
            .brokers
            .get(&slave.name)
            .and_then(BrokerData::master)
            .filter(|_| slave.id != MASTER_ID);
        let replication_address =
            address.and_then(|address| self.live.get(address)?.replication_address.clone());
        Registered {
            master_address: address.map(Into::into),
            master_replication_address: replication_address,
            ..Registered::default()
        }
    }

    pub(crate) fn unregister(&mut self, address: &str) {
        self.remove_where("it unregistered", |known, _| known == address);
    }

    pub(crate) fn disconnect(&mut self, is_closed: impl Fn(&C) -> bool) {
        self.remove_where("its connection closed", |_, live| {
            is_closed(&live.connection)
        });
    }

    /// Returns the connections of the brokers that fell silent.
    pub(crate) fn expire(&mut self, now: Instant) -> Vec<C> {
        self.remove_where("it fell silent", |_, live| {
            now.duration_since(live.renewed) > live.lease
        })
    }

    fn remove_where(&mut self, reason: &str, goes: impl Fn(&str, &Live<C>) -> bool) -> Vec<C> {
        let removed: Vec<_> = self
            .live
            .extract_if(|address, live| goes(address, live))
            .collect();
        for (address, live) in &removed {
            tracing::info!(
                "removed {address}, id {} of {}: {reason}",
                live.id,
                live.name
            );
            self.vacate(&live.name, live.id);
        }
        removed
            .into_iter()
            .map(|(_, live)| live.connection)
            .collect()
    }

    /// A name's queues go only with its last address, so that a slave can be read while its master is down.
    fn vacate(&mut self, name: &str, id: i64) {
        let Some(broker) = self.brokers.get_mut(name) else {
            return;
        };
        broker.broker_addrs.remove(&id);
        if broker.broker_addrs.is_empty() {
            self.brokers.remove(name);
            self.topics.retain(|_, queues| {
                self.route_count -= usize::from(queues.remove(name).is_some());
                !queues.is_empty()
            });
        }
    }

    pub(crate) fn route(&self, topic: &str) -> Option<Route> {
        let queues = self.topics.get(topic)?;
        let broker_datas: Vec<BrokerData> = queues
            .keys()
            .filter_map(|name| self.brokers.get(name).cloned())
            .collect();
        let addresses = broker_datas
            .iter()
            .flat_map(|broker| broker.broker_addrs.values());
        let filter_servers = |address: &String| {
            let live = self
                .live
                .get(address)
                .filter(|live| !live.filter_servers.is_empty())?;
            Some((address.clone(), live.filter_servers.clone()))
        };
        let filter_server_table = addresses.filter_map(filter_servers).collect();
        Some(Route {
            broker_datas,
            filter_server_table,
            order_topic_conf: None,
            queue_datas: queues.values().cloned().collect(),
        })
    }

    pub(crate) fn topic_count(&self) -> usize {
        self.topics.len()
    }

    pub(crate) fn cluster_info(&self) -> ClusterInfo {
        let mut info = ClusterInfo {
            broker_addr_table: self.brokers.clone(),
            ..ClusterInfo::default()
        };
        for (name, broker) in &self.brokers {
            info.cluster_addr_table
                .entry(broker.cluster.clone().unwrap_or_default())
                .or_default()
                .insert(name.clone());
        }
        info
    }

    /// Returns how many topics the broker has.
    pub(crate) fn set_writable(&mut self, name: &str, writable: bool) -> i32 {
        let queues = self
            .topics
            .values_mut()
            .filter_map(|queues| queues.get_mut(name));
        queues
            .map(|queues| {
                queues.perm = queues.perm & !perm::WRITE | if writable { perm::WRITE } else { 0 }
            })
            .count() as i32
    }

    pub(crate) fn delete_topic(&mut self, topic: &str, cluster: Option<&str>) {
        let Some(mut queues) = self.topics.remove(topic) else {
            return;
        };
        self.route_count -= queues.len();
        queues.retain(|name, _| cluster.is_some_and(|cluster| !self.is_in(name, cluster)));
        self.route_count += queues.len();
        self.topics
            .extend((!queues.is_empty()).then(|| (topic.into(), queues)));
    }

    fn is_in(&self, name: &str, cluster: &str) -> bool {
        self.brokers
            .get(name)
            .is_some_and(|broker| broker.cluster.as_deref() == Some(cluster))
    }

    pub(crate) fn topics_in(&self, cluster: &str) -> TopicList {
        let topics = self
            .topics
            .iter()
            .filter(|(_, queues)| queues.keys().any(|name| self.is_in(name, cluster)));
        topics.map(|(topic, _)| topic.clone()).collect()
    }

    /// The topics whose first broker's flags pass `test`.
    pub(crate) fn topics_flagged(&self, test: impl Fn(i32) -> bool) -> TopicList {
        let passes = |queues: &BTreeMap<_, QueueData>| {
            queues
                .values()
                .next()
                .is_some_and(|first| test(first.topic_sys_flag))
        };
        self.topics
            .iter()
            .filter(|(_, queues)| passes(queues))
            .map(|(topic, _)| topic.clone())
            .collect()
    }

    pub(crate) fn cluster_and_broker_names(&self) -> TopicList {
        let names = self
            .brokers
            .values()
            .flat_map(|broker| broker.cluster.iter().chain([&broker.broker_name]));
        let broker_addr = self
            .brokers
            .values()
            .find_map(BrokerData::any)
            .map(Into::into);
        TopicList {
            broker_addr,
            topic_list: names.cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use retrorocket_remoting::bodies::{Registration, TopicConfig};

    use super::*;

    fn request(id: i64, address: &str, counter: i64) -> RegisterBroker {
        let topic_config_table = [("T".into(), TopicConfig::new("T", 4, 6))].into();
        let table = TopicTable {
            data_version: DataVersion { counter, time: 0 },
            topic_config_table,
        };
        let body = Some(Registration {
            topic_config_serialize_wrapper: Some(table),
            ..Registration::default()
        });
        RegisterBroker {
            broker_name: "a".into(),
            broker_id: id,
            address: address.into(),
            body,
            ..RegisterBroker::default()
        }
    }

    fn addresses(routes: &Routes<u8>) -> Option<Vec<(i64, String)>> {
        Some(
            routes
                .route("T")?
                .broker_datas
                .remove(0)
                .broker_addrs
                .into_iter()
                .collect(),
        )
    }

    #[test]
    fn queues_outlive_the_master_and_go_with_the_last_address() {
        let (mut routes, start) = (Routes::default(), Instant::now());
        routes
            .register(
                RegisterBroker {
                    lease_millis: Some(7000),
                    ..request(0, "m:1", 0)
                },
                1,
                start,
            )
            .unwrap();
        assert_eq!(
            routes
                .register(request(1, "s:1", 0), 2, start)
                .unwrap()
                .master_address
                .unwrap(),
            "m:1"
        );
        assert!(
            routes
                .renew(
                    "m:1",
                    |connection| *connection == 1,
                    start + Duration::from_secs(5)
                )
                .is_some()
        );
        assert_eq!(routes.expire(start + Duration::from_secs(12)), [0; 0]);
        assert_eq!(routes.expire(start + Duration::from_secs(13)), [1]);
        assert_eq!(addresses(&routes), Some(vec![(1, "s:1".into())]));
        assert_eq!(routes.expire(start + Duration::from_secs(121)), [2]);
        assert_eq!((addresses(&routes), routes.route_count), (None, 0));
    }

    #[test]
    fn an_address_has_one_id_and_unregisters_only_itself() {
        let (mut routes, now) = (Routes::default(), Instant::now());
        routes.register(request(0, "m:1", 0), 1, now).unwrap();
        routes.register(request(1, "s:1", 0), 2, now).unwrap();
        routes.register(request(0, "s:1", 0), 2, now).unwrap();
        routes.unregister("m:1");
        assert_eq!(addresses(&routes), Some(vec![(0, "s:1".into())]));
    }

    #[test]
    fn a_wipe_lasts_until_the_version_changes() {
        let (mut routes, now) = (Routes::default(), Instant::now());
        routes.register(request(0, "m:1", 0), 1, now).unwrap();
        assert_eq!(routes.set_writable("a", false), 1);
        for (counter, perm) in [(0, 4), (1, 6)] {
            routes.register(request(0, "m:1", counter), 1, now).unwrap();
            assert_eq!(routes.route("T").unwrap().queue_datas[0].perm, perm);
        }
    }
}
