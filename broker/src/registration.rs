//! Keeping the name servers informed. Each has its own task, so a dead one delays no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retrorocket_remoting::bodies::{self, DataVersion, TopicTable, perm};
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::net::{CallError, Peer, Pool};
use retrorocket_remoting::requests::{
    FilterServerRegistered, KeepAlive, RegisterBroker, Registered, UnregisterBroker,
};
use retrorocket_service::settings::{NameServers, SettingValue, java_property};
use retrorocket_service::warn_throttled;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::{TaskTracker, TaskTrackerToken};

use crate::{Broker, BrokerSettings};

const REGISTER_INTERVAL: Duration = Duration::from_secs(30);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
/// One of our name servers drops a broker this long after its last word.
const LEASE_MILLIS: i64 = 8000;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);
const UNREGISTER_TIMEOUT: Duration = Duration::from_millis(500);
const ADDRESS_SERVER_INTERVAL: Duration = Duration::from_secs(120);
const FILTER_SERVER_LEASE: Duration = Duration::from_secs(30);
const MAX_FILTER_SERVERS: usize = 64;

#[derive(Default)]
pub(crate) struct Registration {
    /// The connections that have had the whole table. Held while a table is read and queued, so none overtakes another.
    links: Mutex<BTreeMap<String, Peer>>,
    /// Asks for the whole table to be sent again.
    again: watch::Sender<()>,
    filter_servers: Mutex<BTreeMap<String, (Peer, Instant)>>,
}

impl Registration {
    pub(crate) fn link_count(&self) -> usize {
        self.links.lock().len()
    }
}

impl Broker {
    fn registration_of(&self, mut table: TopicTable) -> RegisterBroker {
        let settings = self.settings();
        let mask = settings.permission.0 as i32 | !perm::READ_WRITE;
        table
            .topic_config_table
            .values_mut()
            .for_each(|topic| topic.perm &= mask);
        // Name servers skip a version that they have seen, so it must change with the mask.
        table.data_version.time ^= i64::from(!mask) << 48;
        let filter_server_list = self.filter_servers();
        RegisterBroker {
            cluster: settings.cluster.clone(),
            broker_name: settings.name.clone(),
            broker_id: settings.id,
            address: settings.address(),
            replication_address: Some(settings.stream_address()),
            epoch: self
                .failover
                .as_ref()
                .map(|failover| failover.epoch() as i64),
            lease_millis: Some(LEASE_MILLIS),
            body: Some(bodies::Registration {
                filter_server_list,
                topic_config_serialize_wrapper: Some(table),
                ..Default::default()
            }),
        }
    }

    /// Tells the name servers of one topic. They add to what they know, so this costs the same however many there are.
    pub(crate) fn announce_topic(&self, name: &str) {
        let links = self.registration.links.lock();
        let topic_config_table = self
            .topics
            .get(name)
            .map(|topic| (name.into(), (*topic).clone()))
            .into_iter()
            .collect();
        // A version of its own, so that neither this nor the next whole table is skipped.
        let data_version = DataVersion {
            counter: -fastrand::i64(1..i64::MAX),
            time: 0,
        };
        let request = self.registration_of(TopicTable {
            data_version,
            topic_config_table,
        });
        links
            .values()
            .filter(|link| link.notify(&request).is_err())
            .for_each(Peer::close);
    }

    pub(crate) fn register_again(&self) {
        self.registration.again.send_replace(());
    }

    /// A Java filter server displaces the broker's own, since clients pick at random and it can run any class.
    pub(crate) fn filter_servers(&self) -> Vec<String> {
        let (settings, others) = (
            self.settings(),
            Vec::from_iter(self.registration.filter_servers.lock().keys().cloned()),
        );
        if others.is_empty() && settings.filter_servers > 0 {
            vec![settings.address()]
        } else {
            others
        }
    }

    pub(crate) fn register_filter_server(
        &self,
        peer: &Peer,
        address: String,
    ) -> Result<FilterServerRegistered, Refusal> {
        let mut servers = self.registration.filter_servers.lock();
        if NameServers::parse(&address).is_err()
            || address.len() > 255
            || (servers.len() >= MAX_FILTER_SERVERS && !servers.contains_key(&address))
        {
            return Err(Refusal::system(format!(
                "the field filterServerAddr must be host:port, one of at most {MAX_FILTER_SERVERS}"
            )));
        }
        let is_new = servers
            .insert(address, (peer.clone(), Instant::now()))
            .is_none();
        drop(servers);
        if is_new {
            // Uploads go to that server now, so the classes here would be out of date when it leaves.
            tokio::task::block_in_place(|| self.filters.forget(|_, _| true));
            self.register_again();
        }
        Ok(FilterServerRegistered {
            broker_name: self.name.clone(),
            broker_id: self.settings().id,
        })
    }

    /// Drops the filter servers that have fallen silent, and those whose connection `is_gone`.
    pub(crate) fn drop_filter_servers(&self, is_gone: impl Fn(&Peer) -> bool) {
        let mut servers = self.registration.filter_servers.lock();
        let count = servers.len();
        servers
            .retain(|_, (peer, renewed)| !is_gone(peer) && renewed.elapsed() < FILTER_SERVER_LEASE);
        if servers.len() < count {
            self.register_again();
        }
    }

    fn heed(&self, reply: &Registered) {
        self.replication.learn_master(reply);
        if let Some(Err(refusal)) = reply
            .body
            .as_ref()
            .filter(|_| !self.settings().is_slave())
            .map(|it| self.set_order_topics(it))
        {
            warn_throttled!("cannot mark order topics: {}", refusal.remark);
        }
    }

    /// Returns only when something fails.
    async fn stay_registered(
        &self,
        pool: &Pool,
        address: &str,
        first_try: &mut Option<TaskTrackerToken>,
    ) -> Result<(), CallError> {
        let (peer, mut again) = (
            pool.peer(address).await?,
            self.registration.again.subscribe(),
        );
        let mut is_registered = false;
        loop {
            again.mark_unchanged();
            if self.settings().id == BrokerSettings::UNASSIGNED_ID {
                first_try.take();
                _ = again.changed().await;
                continue;
            }
            let exchange = {
                let mut links = self.registration.links.lock();
                links.insert(address.into(), peer.clone());
                peer.exchange(&self.registration_of(self.topics.table()), TIMEOUT)
            };
            let (_, reply) = exchange.finish().await?;
            self.heed(&reply);
            if !std::mem::replace(&mut is_registered, true) && first_try.take().is_none() {
                tracing::info!("registered with the name server {address}");
            }
            // A slave can learn of its master from a Java name server only by registering.
            let lacks_master = self.settings().is_slave()
                && reply.master_address.is_none()
                && reply.leased.is_none();
            let renew = async {
                while reply.leased == Some(true) {
                    tokio::time::sleep(RENEW_INTERVAL).await;
                    self.heed(
                        &pool
                            .call_or_hang_up(
                                address,
                                &KeepAlive {
                                    address: self.settings().address(),
                                },
                                TIMEOUT,
                            )
                            .await?,
                    );
                }
                std::future::pending::<Result<(), CallError>>().await
            };
            tokio::select! {
                failure = renew => failure?,
                () = peer.closed() => return Err(CallError::Closed),
                _ = again.changed() => {}
                () = tokio::time::sleep(if lacks_master { RENEW_INTERVAL } else { REGISTER_INTERVAL }) => {}
            }
        }
    }

    async fn serve_name_server(
        &self,
        address: &str,
        first_try: TaskTrackerToken,
        stop: CancellationToken,
    ) {
        let (pool, mut first_try, mut last_error) =
            (Pool::default(), Some(first_try), String::new());
        while let Some(Err(error)) = stop
            .run_until_cancelled(self.stay_registered(&pool, address, &mut first_try))
            .await
        {
            self.registration.links.lock().remove(address);
            if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                tracing::warn!("not registered with the name server {address}: {error}");
            }
            first_try.take();
            let mut again = self.registration.again.subscribe();
            stop.run_until_cancelled(tokio::time::timeout(RETRY_PAUSE, again.changed()))
                .await;
        }
        self.registration.links.lock().remove(address);
        if let Some(peer) = pool.open_peer(address) {
            let settings = self.settings();
            let (cluster, broker_name) = (settings.cluster.clone(), settings.name.clone());
            let request = UnregisterBroker {
                cluster,
                broker_name,
                broker_id: settings.id,
                address: settings.address(),
            };
            _ = peer.call(&request, UNREGISTER_TIMEOUT).await;
        }
    }
}

/// Registers until `stop`, and then unregisters. `first_tries` empties once every name server has been tried.
pub(crate) async fn run(
    broker: Arc<Broker>,
    first_tries: TaskTracker,
    started: TaskTrackerToken,
    stop: CancellationToken,
) {
    let settings = broker.settings();
    let uses_address_server = settings.name_servers.0.is_empty() && settings.use_address_server;
    let (mut links, mut tasks, mut started) = (
        BTreeMap::<String, CancellationToken>::new(),
        JoinSet::new(),
        Some(started),
    );
    while !stop.is_cancelled() {
        let listed = match uses_address_server {
            true => stop
                .run_until_cancelled(tokio::task::spawn_blocking(ask_address_server))
                .await
                .and_then(|asked| asked.ok()?),
            false => Some(settings.name_servers.clone()),
        };
        if let Some(NameServers(addresses)) = listed {
            links
                .iter()
                .filter(|(address, _)| !addresses.contains(address))
                .for_each(|(_, stop)| stop.cancel());
            links.retain(|_, stop| !stop.is_cancelled());
            for address in addresses {
                links.entry(address.clone()).or_insert_with(|| {
                    let (broker, first_try, stop) =
                        (broker.clone(), first_tries.token(), stop.child_token());
                    let link = stop.clone();
                    tasks.spawn(async move {
                        broker.serve_name_server(&address, first_try, stop).await
                    });
                    link
                });
            }
        }
        if started.take().is_some() && links.is_empty() {
            tracing::warn!(
                "no name server is known, so clients cannot find this broker; use -n, namesrvAddr or NAMESRV_ADDR"
            );
        }
        stop.run_until_cancelled(tokio::time::sleep(ADDRESS_SERVER_INTERVAL))
            .await;
    }
    tasks.join_all().await;
}

/// Unlike the original this has no default host: that one belongs to a stranger, who could then name any server.
fn ask_address_server() -> Option<NameServers> {
    let ask = || -> Result<NameServers, String> {
        let host = java_property("rocketmq.namesrv.domain")
            .ok_or("JAVA_OPT has no -Drocketmq.namesrv.domain")?;
        let group =
            java_property("rocketmq.namesrv.domain.subgroup").unwrap_or_else(|| "nsaddr".into());
        let url = format!(
            "http://{host}{}/rocketmq/{group}",
            if host.contains(':') { "" } else { ":8080" }
        );
        let request = minreq::get(&url)
            .with_timeout(TIMEOUT.as_secs())
            .with_max_headers_size(16 << 10)
            .with_max_status_line_length(1024);
        let body = request
            .send_lazy()
            .map_err(|error| format!("{url}: {error}"))?
            .take(4096)
            .map_while(|byte| Some(byte.ok()?.0));
        let text = String::from_utf8_lossy(&body.collect::<Vec<u8>>()).into_owned();
        let list = NameServers::parse(text.lines().next().unwrap_or_default())
            .ok()
            .filter(|list| !list.0.is_empty());
        list.ok_or_else(|| format!("{url} gave no list of name servers"))
    };
    ask()
        .inspect_err(|cause| tracing::warn!("cannot ask the address server: {cause}"))
        .ok()
}
