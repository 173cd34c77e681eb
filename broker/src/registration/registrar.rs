//! What the broker says to name servers, and what it makes of their answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use retrorocket_core::Core;
use retrorocket_core::events::RouteListener;
use retrorocket_core::role::CurrentRole;
use retrorocket_core::settings::LiveSettings;
use retrorocket_core::state::{FilterServers, Topics};
use retrorocket_message::flags::Permission;
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_message::{StoreId, UnixMillis};
use retrorocket_remoting::bodies::{self, DataVersion, TopicConfig, TopicTable};
use retrorocket_remoting::net::{Exchange, Network, Peer};
use retrorocket_remoting::requests::{RegisterBroker, Registered, UnregisterBroker};
use retrorocket_service::warn_throttled;
use tokio::sync::watch;

use super::known_master::KnownMaster;

/// One of our name servers drops a broker this long after its last word.
const LEASE_MILLIS: i64 = 8000;

pub(crate) struct Registrar {
    pub(super) settings: Arc<LiveSettings>,
    pub(super) role: Arc<CurrentRole>,
    pub(super) network: Network,
    topics: Arc<Topics>,
    filter_servers: Arc<FilterServers>,
    known_master: Arc<KnownMaster>,
    store_id: Option<StoreId>,
    /// By address, the connections that have been sent the whole table. The lock is held while
    /// topics are read and queued, so that no older state overtakes a newer one.
    registered: Mutex<BTreeMap<String, Peer>>,
    /// Name servers have been told of the template topic.
    has_offered_template: AtomicBool,
    /// Asks for the whole table to be sent again.
    changed: watch::Sender<()>,
}

impl Registrar {
    pub(crate) fn new(
        core: &Core,
        network: &Network,
        known_master: Arc<KnownMaster>,
        store_id: Option<StoreId>,
    ) -> Arc<Self> {
        let registrar = Arc::new(Self {
            settings: core.settings.clone(),
            role: core.role.clone(),
            topics: core.state.topics.clone(),
            filter_servers: core.state.filter_servers.clone(),
            network: network.clone(),
            known_master,
            store_id,
            registered: Mutex::default(),
            has_offered_template: AtomicBool::new(false),
            changed: watch::Sender::default(),
        });
        core.events.subscribe(Arc::<Self>::downgrade(&registrar));
        registrar
    }

    /// How many name servers the broker is registered with.
    pub(crate) fn name_server_count(&self) -> usize {
        self.registered.lock().len()
    }

    /// The connection to one of the name servers that the broker is registered with.
    pub(crate) fn any_name_server(&self) -> Option<Peer> {
        fastrand::choice(self.registered.lock().values()).cloned()
    }

    pub(super) fn watch_changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// Sends the whole table, and from then on each topic that changes. Returns none while the
    /// broker has no id to register under.
    pub(super) fn register(
        &self,
        address: &str,
        peer: &Peer,
        timeout: Duration,
    ) -> Option<Exchange<Registered>> {
        let mut registered = self.registered.lock();
        let request = self.request_for(self.whole_table())?;
        registered.insert(address.into(), peer.clone());
        Some(peer.exchange(&request, timeout))
    }

    /// A name server keeps a route that a broker no longer lists. So once auto-creation has been
    /// switched off, the template is listed as closed, which keeps producers from trying it here.
    fn whole_table(&self) -> TopicTable {
        let mut table = self.topics.java_table();
        let topics = &mut table.topic_config_table;
        if topics.contains_key(TEMPLATE_TOPIC) {
            self.has_offered_template.store(true, Relaxed);
        } else if self.has_offered_template.load(Relaxed) {
            let closed = TopicConfig::new(TEMPLATE_TOPIC, 0, Permission::empty());
            topics.insert(TEMPLATE_TOPIC.into(), closed);
        }
        table
    }

    pub(super) fn forget(&self, address: &str) {
        self.registered.lock().remove(address);
    }

    pub(super) fn unregistration(&self) -> Option<UnregisterBroker> {
        let settings = self.settings.get();
        Some(UnregisterBroker {
            cluster: settings.cluster.clone(),
            broker_name: settings.name.clone(),
            broker_id: self.role.get().broker_id()?,
            address: settings.address(),
        })
    }

    pub(super) fn take_reply(&self, reply: &Registered) {
        self.known_master.learn(reply);
        if let Some(order_topics) = &reply.body
            && self.role.get().is_leader()
            && let Err(error) = self
                .topics
                .set_order_topics(|topic| order_topics.table.contains_key(topic))
        {
            warn_throttled!(%error, "cannot mark order topics");
        }
    }

    fn request_for(&self, mut table: TopicTable) -> Option<RegisterBroker> {
        let settings = self.settings.get();
        let role = self.role.get();
        withdraw(
            &mut table,
            Permission::READ_WRITE.difference(settings.permitted()),
        );
        let body = bodies::Registration {
            filter_server_list: self.filter_servers.addresses(&settings),
            topic_config_serialize_wrapper: Some(table),
            ..Default::default()
        };
        Some(RegisterBroker {
            cluster: settings.cluster.clone(),
            broker_name: settings.name.clone(),
            broker_id: role.broker_id()?,
            address: settings.address(),
            replication_address: Some(settings.replication_address()),
            epoch: role.failover_epoch().map(|epoch| epoch.get() as i64),
            promoted_at: settings.promoted_at,
            lease_millis: Some(LEASE_MILLIS),
            stable_address: settings.stable_address.clone().map(|address| address.0),
            store_id: self.store_id.map(|id| id.to_string()),
            body: Some(body),
        })
    }
}

/// Takes from every topic what `brokerPermission` does not allow.
fn withdraw(table: &mut TopicTable, withdrawn: Permission) {
    for topic in table.topic_config_table.values_mut() {
        topic.perm.remove(withdrawn);
    }
    // Name servers skip a version that they have seen, so it must differ for each permission. No
    // real time has these bits set.
    let time = table.data_version.time.get() ^ (i64::from(withdrawn.bits()) << 48);
    table.data_version.time = UnixMillis::new(time);
}

impl RouteListener for Registrar {
    /// Name servers add to what they know, so this costs the same however many topics there are.
    fn topic_changed(&self, name: &str) {
        let registered = self.registered.lock();
        let Some(topic) = self.topics.get(name) else {
            return;
        };
        // It has a version of its own, so that neither this nor the next whole table is skipped.
        let table = TopicTable {
            data_version: DataVersion {
                counter: -fastrand::i64(1..i64::MAX),
                time: UnixMillis::ZERO,
            },
            topic_config_table: [(name.into(), Arc::unwrap_or_clone(topic))].into(),
        };
        let Some(request) = self.request_for(table) else {
            return;
        };
        for peer in registered.values() {
            // A name server that misses a topic gets the whole table over a new connection.
            if peer.notify(&request).is_err() {
                peer.close();
            }
        }
    }

    fn broker_changed(&self) {
        self.changed.send_replace(());
    }
}
