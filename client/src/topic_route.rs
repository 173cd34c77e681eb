//! A topic's brokers and queues, worked out from a name server's answer.

use std::collections::BTreeMap;

use retrorocket_message::flags::Permission;
use retrorocket_remoting::bodies::{BrokerData, MessageQueue, Route};

use crate::error::{Error, ErrorKind};

/// A Java producer asks for this many queues when its send creates a topic.
pub(crate) const TEMPLATE_QUEUES: i32 = 4;
/// No broker allows more queues, so a larger count is not believed.
const MAX_QUEUES: i32 = 1 << 16;

/// Which topic the name server's answer was about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RouteSource {
    Topic,
    /// The topic does not exist, and the template topic tells where a send would create it.
    Template,
}

pub(crate) struct TopicRoute {
    pub(crate) brokers: Vec<BrokerData>,
    pub(crate) readable: Vec<MessageQueue>,
    /// These are in the order that Java's client has them in, which keyed sends depend on.
    pub(crate) writable: Vec<MessageQueue>,
    pub(crate) source: RouteSource,
    /// By the address of the broker that they serve.
    filter_servers: BTreeMap<String, Vec<String>>,
}

impl TopicRoute {
    pub(crate) fn new(topic: &str, mut route: Route, source: RouteSource) -> Self {
        route
            .queue_datas
            .sort_by(|left, right| left.broker_name.cmp(&right.broker_name));
        route
            .broker_datas
            .sort_by(|left, right| left.broker_name.cmp(&right.broker_name));
        let max_queues = match source {
            RouteSource::Topic => MAX_QUEUES,
            RouteSource::Template => TEMPLATE_QUEUES,
        };
        Self {
            readable: list_queues(topic, &readable_counts(&route), max_queues),
            writable: list_queues(topic, &writable_counts(&route), max_queues),
            brokers: route.broker_datas,
            filter_servers: route.filter_server_table,
            source,
        }
    }

    pub(crate) fn broker(&self, name: &str) -> Result<&BrokerData, Error> {
        let found = self
            .brokers
            .iter()
            .find(|broker| broker.broker_name == name);
        found.ok_or_else(|| {
            Error::new(
                ErrorKind::NoMaster,
                format!("no server of {name} is registered for this topic"),
            )
        })
    }

    /// The address of a broker's master.
    pub(crate) fn master(&self, name: &str) -> Result<&str, Error> {
        self.broker(name)?
            .master()
            .ok_or_else(|| Error::new(ErrorKind::NoMaster, format!("{name} has no master")))
    }

    /// A server that runs filter classes for the broker at `address`.
    pub(crate) fn filter_server(&self, address: &str) -> Result<&str, Error> {
        let listed = self.filter_servers.get(address).and_then(fastrand::choice);
        listed.map(String::as_str).ok_or_else(|| {
            let text =
                format!("{address} runs no filter classes; set its filterServerNums above 0");
            Error::new(ErrorKind::NoMaster, text)
        })
    }

    /// The addresses of all masters.
    pub(crate) fn masters(&self) -> impl Iterator<Item = &str> {
        self.brokers.iter().filter_map(BrokerData::master)
    }

    /// The addresses of all masters and slaves.
    pub(crate) fn servers(&self) -> impl Iterator<Item = &String> {
        self.brokers
            .iter()
            .flat_map(|broker| broker.broker_addrs.values())
    }
}

/// How many queues of a topic one broker has.
struct QueueCount<'a> {
    broker_name: &'a str,
    queues: i32,
}

fn readable_counts(route: &Route) -> Vec<QueueCount<'_>> {
    let mut counts = Vec::new();
    for data in &route.queue_datas {
        if data.perm.contains(Permission::READ) {
            counts.push(QueueCount {
                broker_name: &data.broker_name,
                queues: data.read_queue_nums,
            });
        }
    }
    counts
}

fn writable_counts(route: &Route) -> Vec<QueueCount<'_>> {
    if let Some(order) = &route.order_topic_conf
        && !order.is_empty()
    {
        return order_topic_counts(order);
    }
    let mut counts = Vec::new();
    for data in &route.queue_datas {
        if data.perm.contains(Permission::WRITE) && has_master(route, &data.broker_name) {
            counts.push(QueueCount {
                broker_name: &data.broker_name,
                queues: data.write_queue_nums,
            });
        }
    }
    counts
}

/// An order topic's queues are fixed, as in `broker-a:4;broker-b:4`, so that a key keeps its queue
/// while a master is down.
fn order_topic_counts(order: &str) -> Vec<QueueCount<'_>> {
    let mut counts = Vec::new();
    for entry in order.split(';') {
        if let Some((broker_name, queues)) = entry.split_once(':') {
            counts.push(QueueCount {
                broker_name,
                queues: queues.parse().unwrap_or(0),
            });
        }
    }
    counts
}

fn has_master(route: &Route, broker_name: &str) -> bool {
    route
        .broker_datas
        .iter()
        .any(|broker| broker.broker_name == broker_name && broker.master().is_some())
}

fn list_queues(topic: &str, counts: &[QueueCount<'_>], max_per_broker: i32) -> Vec<MessageQueue> {
    let mut queues = Vec::new();
    for count in counts {
        for queue_id in 0..count.queues.min(max_per_broker) {
            queues.push(MessageQueue::new(topic, count.broker_name, queue_id));
        }
    }
    queues
}
