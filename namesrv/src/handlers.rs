//! The handlers that the rows name. Only these know Java's codes and remarks.

use std::fmt::Display;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use retrorocket_message::flags::TopicFlags;
use retrorocket_message::names::ORDER_NAMESPACE;
use retrorocket_remoting::bodies::{ClusterInfo, KnownServer, KvTable, Route, TopicList};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::net::Peer;
use retrorocket_remoting::requests::*;
use retrorocket_service::accounts::Gate;
use retrorocket_service::audit::{self, Author};
use retrorocket_service::clock::monotonic_now;
use retrorocket_service::tasks::blocking;
use serde::Serialize;

use crate::known_servers::{KnownServers, KnownServersFile};
use crate::kv::Kv;
use crate::route_table::RouteTable;

/// All that a name server knows.
pub(crate) struct Tables {
    pub(crate) routes: RwLock<RouteTable<Peer>>,
    pub(crate) known: Mutex<KnownServers>,
    pub(crate) known_file: KnownServersFile,
    pub(crate) kv: Kv,
    /// The settings in effect, as a file would have them.
    pub(crate) settings_text: String,
    /// There is none while accounts are off.
    pub(crate) gate: Option<Arc<Gate>>,
}

/// What a handler is given beside its request.
pub(crate) struct Call<'a> {
    pub(crate) tables: &'a Tables,
    pub(crate) peer: &'a Peer,
    pub(crate) is_one_way: bool,
    pub(crate) account: Option<&'a str>,
}

impl Call<'_> {
    /// Logs a change that this caller has made.
    fn audit(&self, what: impl Display, old: impl Serialize, new: impl Serialize) {
        let author = Author::Caller {
            address: self.peer.address(),
            account: self.account,
        };
        audit::log_change(author, what, old, new);
    }
}

pub(crate) fn refusals(call: &Call<'_>, _: GetRefusals) -> Result<Vec<u8>, Refusal> {
    let Some(gate) = &call.tables.gate else {
        let cause = "this name server has no accounts, since aclEnable is false";
        return Err(Refusal::new(code::NOT_SUPPORTED, cause));
    };
    serde_json::to_vec(&gate.report()).map_err(Refusal::system)
}

pub(crate) fn route(call: &Call<'_>, request: GetRoute) -> Result<Route, Refusal> {
    let topic = &request.topic;
    let Some(route) = call.tables.routes.read().route(topic) else {
        let remark = format!("No topic route info in name server for the topic: {topic}");
        return Err(Refusal::new(code::TOPIC_NOT_EXIST, remark).with_faq(38));
    };
    Ok(Route {
        order_topic_conf: call.tables.kv.get(ORDER_NAMESPACE, topic),
        ..route
    })
}

pub(crate) fn register(call: &Call<'_>, request: RegisterBroker) -> Result<Registered, Refusal> {
    let server = KnownServer {
        address: request.address.clone(),
        broker_id: request.broker_id,
        broker_name: request.broker_name.clone(),
        cluster: request.cluster.clone(),
        store_id: request.store_id.clone(),
    };
    let registered =
        call.tables
            .routes
            .write()
            .register(request, call.peer.clone(), monotonic_now());
    let mut reply = registered.map_err(Refusal::system)?;
    call.tables.known.lock().note(server);
    // A broker announces each new topic one-way, and that must not cost a copy of the list.
    if !call.is_one_way {
        reply.body = call
            .tables
            .kv
            .namespace(ORDER_NAMESPACE)
            .map(|table| KvTable { table });
    }
    Ok(reply)
}

pub(crate) fn keep_alive(call: &Call<'_>, request: KeepAlive) -> Result<Registered, Refusal> {
    let is_own = |peer: &Peer| peer.id() == call.peer.id();
    let renewed = call
        .tables
        .routes
        .write()
        .renew(&request.address, is_own, monotonic_now());
    renewed.ok_or_else(|| Refusal::new(code::QUERY_NOT_FOUND, "the broker is not registered"))
}

pub(crate) fn unregister(call: &Call<'_>, request: UnregisterBroker) -> Result<(), Refusal> {
    call.tables.routes.write().unregister(&request.address);
    Ok(())
}

pub(crate) fn cluster_info(
    call: &Call<'_>,
    request: GetClusterInfo,
) -> Result<ClusterInfo, Refusal> {
    let mut info = call.tables.routes.read().cluster_info();
    if request.with_departed == Some(true) {
        info.departed_servers = Some(call.tables.known.lock().departed(&info));
    }
    Ok(info)
}

/// A server that is registered stays known.
pub(crate) fn forget_servers(call: &Call<'_>, request: ForgetServers) -> Result<(), Refusal> {
    let tables = call.tables;
    let registered = tables.routes.read().cluster_info();
    let mut forgotten = Vec::new();
    let mut known = tables.known.lock();
    for server in known.departed(&registered) {
        let is_meant = request
            .address
            .as_ref()
            .is_none_or(|only| *only == server.address);
        if is_meant && server.broker_name == request.broker_name {
            call.audit("known server", &server, ());
            known.forget(&request.broker_name, Some(&server.address));
            forgotten.push(server.address);
        }
    }
    drop(known);
    for address in forgotten {
        let mut routes = tables.routes.write();
        routes.promotions.forget(&request.broker_name, &address);
    }
    blocking(|| tables.known_file.save(&tables.known)).map_err(Refusal::system)
}

pub(crate) fn topics(call: &Call<'_>, _: ListTopics) -> Result<TopicList, Refusal> {
    Ok(call.tables.routes.read().topics_flagged(|_| true))
}

pub(crate) fn cluster_topics(
    call: &Call<'_>,
    request: ListClusterTopics,
) -> Result<TopicList, Refusal> {
    Ok(call.tables.routes.read().topics_in(&request.cluster))
}

pub(crate) fn cluster_and_broker_names(
    call: &Call<'_>,
    _: ListClusterAndBrokerNames,
) -> Result<TopicList, Refusal> {
    Ok(call.tables.routes.read().cluster_and_broker_names())
}

pub(crate) fn unit_topics(call: &Call<'_>, _: ListUnitTopics) -> Result<TopicList, Refusal> {
    Ok(call
        .tables
        .routes
        .read()
        .topics_flagged(|flags| flags.contains(TopicFlags::UNIT)))
}

pub(crate) fn unit_subscribed_topics(
    call: &Call<'_>,
    _: ListUnitSubscribedTopics,
) -> Result<TopicList, Refusal> {
    Ok(call
        .tables
        .routes
        .read()
        .topics_flagged(|flags| flags.contains(TopicFlags::UNIT_SUBSCRIBED)))
}

pub(crate) fn unit_subscribed_plain_topics(
    call: &Call<'_>,
    _: ListUnitSubscribedPlainTopics,
) -> Result<TopicList, Refusal> {
    let is_listed = |flags: TopicFlags| {
        flags.contains(TopicFlags::UNIT_SUBSCRIBED) && !flags.contains(TopicFlags::UNIT)
    };
    Ok(call.tables.routes.read().topics_flagged(is_listed))
}

pub(crate) fn delete_route(call: &Call<'_>, request: DeleteRoute) -> Result<(), Refusal> {
    let cluster = request.cluster.as_deref().filter(|name| !name.is_empty());
    let topic = &request.topic;
    let mut routes = call.tables.routes.write();
    let old = routes.route(topic).map(|route| route.queue_datas);
    routes.delete_topic(topic, cluster);
    let new = routes.route(topic).map(|route| route.queue_datas);
    drop(routes);
    call.audit(format_args!("route of {topic}"), old, new);
    Ok(())
}

pub(crate) fn wipe_write_permission(
    call: &Call<'_>,
    request: WipeWritePermission,
) -> Result<WipedTopics, Refusal> {
    let count = set_writable(call, &request.broker_name, false);
    Ok(WipedTopics { count })
}

pub(crate) fn add_write_permission(
    call: &Call<'_>,
    request: AddWritePermission,
) -> Result<RestoredTopics, Refusal> {
    let count = set_writable(call, &request.broker_name, true);
    Ok(RestoredTopics { count })
}

/// Returns how many topics the broker has.
fn set_writable(call: &Call<'_>, broker: &str, is_writable: bool) -> i32 {
    let mut routes = call.tables.routes.write();
    let old = routes.writable_topic_count(broker);
    let count = routes.set_writable(broker, is_writable);
    let new = routes.writable_topic_count(broker);
    drop(routes);
    call.audit(
        format_args!("number of writable topics of {broker}"),
        old,
        new,
    );
    count
}

pub(crate) fn get_value(call: &Call<'_>, request: GetKv) -> Result<KvValue, Refusal> {
    match call.tables.kv.get(&request.namespace, &request.key) {
        Some(value) => Ok(KvValue { value }),
        None => Err(no_item(&request.namespace, Some(&request.key))),
    }
}

pub(crate) fn list_namespace(call: &Call<'_>, request: ListKv) -> Result<KvTable, Refusal> {
    match call.tables.kv.namespace(&request.namespace) {
        Some(table) => Ok(KvTable { table }),
        None => Err(no_item(&request.namespace, None)),
    }
}

/// The answer joins the keys that have the value with semicolons.
pub(crate) fn find_keys(call: &Call<'_>, request: FindKvByValue) -> Result<KvValue, Refusal> {
    let Some(mut items) = call.tables.kv.namespace(&request.namespace) else {
        return Err(no_item(&request.namespace, Some(&request.value)));
    };
    items.retain(|_, value| *value == request.value);
    let keys: Vec<String> = items.into_keys().collect();
    Ok(KvValue {
        value: keys.join(";"),
    })
}

pub(crate) fn put_value(call: &Call<'_>, request: PutKv) -> Result<(), Refusal> {
    let PutKv {
        namespace,
        key,
        value,
    } = request;
    let kv = &call.tables.kv;
    let what = format!("value {key} in {namespace}");
    let old = kv.get(&namespace, &key);
    kv.put(namespace, key, value.clone())
        .map_err(Refusal::system)?;
    call.audit(what, old, value);
    Ok(())
}

pub(crate) fn delete_key(call: &Call<'_>, request: DeleteKv) -> Result<(), Refusal> {
    remove_values(call, &request.namespace, |key, _| key == request.key)
}

pub(crate) fn delete_value(call: &Call<'_>, request: DeleteKvByValue) -> Result<(), Refusal> {
    remove_values(call, &request.namespace, |_, value| value == request.value)
}

fn remove_values(
    call: &Call<'_>,
    namespace: &str,
    is_meant: impl Fn(&str, &str) -> bool,
) -> Result<(), Refusal> {
    let kv = &call.tables.kv;
    let old = kv.namespace(namespace).unwrap_or_default();
    kv.remove_where(namespace, &is_meant)
        .map_err(Refusal::system)?;
    for (key, value) in old.iter().filter(|(key, value)| is_meant(key, value)) {
        call.audit(format_args!("value {key} in {namespace}"), value, ());
    }
    Ok(())
}

fn no_item(namespace: &str, key: Option<&str>) -> Refusal {
    let key = key.map(|key| format!(" Key: {key}")).unwrap_or_default();
    Refusal::new(
        code::QUERY_NOT_FOUND,
        format!("No config item, Namespace: {namespace}{key}"),
    )
}

pub(crate) fn settings(call: &Call<'_>, _: GetNameServerSettings) -> Result<Vec<u8>, Refusal> {
    Ok(call.tables.settings_text.clone().into())
}

pub(crate) fn refuse_settings(_: &Call<'_>, _: UpdateNameServerSettings) -> Result<(), Refusal> {
    let cause = "a name server's settings cannot change at run time; edit its file and restart it";
    Err(Refusal::new(code::NO_PERMISSION, cause))
}
