//! Routes, and the queues that a push consumer is to ask.
//!
//! This broker is named by the endpoints that the client has called, which is right behind any port mapping.
//! If those lead to a follower or to another broker later, the calls are passed on from there.

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use prost::Message;
use retrorocket_message::names;
use retrorocket_remoting::requests::ALL_QUEUES;
use retrorocket_service::accounts::Demand;
use retrorocket_service::budget::Reservation;
use retrorocket_service::warn_throttled;

use crate::front::grpc::call::Call;
use crate::front::grpc::directory::BrokerQueues;
use crate::front::grpc::incoming::accepted_types;
use crate::front::grpc::proto::*;
use crate::front::grpc::reply;
use crate::front::grpc::routes::Served;
use crate::front::grpc::status::Code;

const MAX_ADDRESSES: usize = 16;
/// Each queue of a reply repeats the endpoints and the topic, which together may be this long.
const MAX_REPEATED_BYTES: usize = 1 << 10;
/// About what a queue of a reply takes beside those.
const QUEUE_BYTES: usize = 512;
/// A FIFO consumer keeps a call open for each queue of a broker, unless there are more than this.
const MAX_QUEUES_ASKED_APART: i32 = 16;

/// A broker that the client can call.
struct Listed {
    /// Its queues differ only in their ids and permissions.
    template: MessageQueue,
    readable: i32,
    writable: i32,
}

impl Listed {
    fn queue_count(&self) -> i32 {
        self.readable.max(self.writable)
    }

    fn queue(&self, id: i32) -> MessageQueue {
        let permission = match (id < self.readable, id < self.writable) {
            (true, true) => QueuePermission::ReadWrite,
            (true, false) => QueuePermission::Read,
            (false, true) => QueuePermission::Write,
            (false, false) => QueuePermission::None,
        };
        MessageQueue {
            id,
            permission: permission.into(),
            ..self.template.clone()
        }
    }
}

pub(crate) async fn route(call: &Arc<Call>, request: &QueryRoute) -> Served {
    call.require(Demand::Use(&request.topic.name))?;
    call.note_access_point()?;
    let (brokers, reservation) = list_brokers(call, &request.topic, &request.endpoints).await?;
    // The brokers take turns, so that a simple consumer does not ask an empty one many times in a row.
    let mut queues = Vec::new();
    for id in 0..brokers.iter().map(Listed::queue_count).max().unwrap_or(0) {
        let with_queue = brokers.iter().filter(|broker| id < broker.queue_count());
        queues.extend(with_queue.map(|broker| broker.queue(id)));
    }
    if queues.is_empty() {
        let topic = &request.topic.name;
        return Err(Code::Forbidden
            .because(format_args!(
                "the topic {topic} may be neither read nor written"
            ))
            .into());
    }
    let reply = RouteReply {
        status: Status::ok(),
        queues,
    };
    Ok(reply::of_chunk(call.chunk_of(reply, Some(reservation))))
}

/// Every member gets every queue, since a pop needs no owner.
pub(crate) async fn assign(call: &Arc<Call>, request: &QueryAssignment) -> Served {
    call.require_consumer(&request.group.name, &request.topic.name)?;
    let own = endpoints_for_assignment(call, &request.endpoints).await?;
    let (brokers, reservation) = list_brokers(call, &request.topic, &own).await?;
    let is_fifo = call.is_fifo(&request.group.name);
    let mut assignments = Vec::new();
    for broker in brokers.iter().filter(|broker| broker.readable > 0) {
        // A FIFO consumer works through each reply in order, so a failing message would hold up the other
        // queues in it.
        if is_fifo && broker.readable <= MAX_QUEUES_ASKED_APART {
            assignments.extend((0..broker.readable).map(|id| Assignment {
                queue: broker.queue(id),
            }));
        } else {
            assignments.push(Assignment {
                queue: broker.queue(ALL_QUEUES),
            });
        }
    }
    let reply = AssignmentReply {
        status: Status::ok(),
        assignments,
    };
    Ok(reply::of_chunk(call.chunk_of(reply, Some(reservation))))
}

/// Java and Node name their configured endpoints even when they ask another broker of the route.
async fn endpoints_for_assignment(call: &Call, named: &Endpoints) -> Result<Endpoints, Status> {
    let settings = &call.settings;
    if call.is_at_access_point()? {
        return Ok(named.clone());
    }
    let cluster = call
        .front()
        .directory
        .route(&names::reply_topic(&settings.cluster))
        .await;
    let has_other_brokers = cluster.is_ok_and(|brokers| brokers.len() > 1);
    let own = settings
        .advertised_grpc_address()
        .filter(|_| has_other_brokers);
    Ok(own
        .as_deref()
        .and_then(to_endpoints)
        .unwrap_or_else(|| named.clone()))
}

/// Also returns the memory for a reply that has all of their queues.
async fn list_brokers(
    call: &Call,
    topic: &Resource,
    called: &Endpoints,
) -> Result<(Vec<Listed>, Reservation), Status> {
    let route = call.front().directory.route(&topic.name).await?;
    let repeated_bytes = called.encoded_len() + topic.encoded_len();
    if !(1..=MAX_ADDRESSES).contains(&called.addresses.len()) || repeated_bytes > MAX_REPEATED_BYTES
    {
        return Err(Code::IllegalAccessPoint.because(format_args!(
            "a client needs 1 to {MAX_ADDRESSES} endpoints, of {MAX_REPEATED_BYTES} bytes in all"
        )));
    }
    let types = accepted_types(call.core().state.topics.get(&topic.name).as_deref());
    let all_endpoints = join_all(
        route
            .iter()
            .map(|broker| endpoints_of(call, broker, called)),
    )
    .await;
    let mut brokers = Vec::new();
    for (broker, endpoints) in route.iter().zip(all_endpoints) {
        let Some(endpoints) = endpoints else {
            continue;
        };
        let template = MessageQueue {
            topic: topic.clone(),
            broker: Broker {
                name: broker.name.clone(),
                endpoints,
            },
            accepted_types: types.iter().map(|&kind| kind.into()).collect(),
            ..MessageQueue::default()
        };
        brokers.push(Listed {
            template,
            readable: broker.readable,
            writable: broker.writable,
        });
    }
    if brokers.is_empty() {
        return Err(Code::ServerError.because(format_args!(
            "no master with the topic {} serves gRPC now; see grpcServerPort",
            topic.name
        )));
    }
    let queue_count: usize = brokers
        .iter()
        .map(|broker| broker.queue_count() as usize)
        .sum();
    let reservation = call
        .front()
        .budget
        .reserve_reply(queue_count * (QUEUE_BYTES + 2 * repeated_bytes));
    Ok((brokers, reservation.await))
}

/// Returns none for a broker that has no master, or whose master does not serve gRPC.
async fn endpoints_of(call: &Call, broker: &BrokerQueues, called: &Endpoints) -> Option<Endpoints> {
    if broker.name == call.settings.name {
        return Some(called.clone());
    }
    let addresses = call
        .front()
        .directory
        .grpc_addresses(broker.master.as_ref()?)
        .await;
    if addresses.for_clients.is_none() {
        warn_throttled!(
            broker = broker.name,
            "a broker names no port for gRPC, so the 5.x SDKs get none of its messages; see grpcServerPort"
        );
    }
    to_endpoints(&addresses.for_clients?)
}

fn to_endpoints(address: &str) -> Option<Endpoints> {
    let (host, port) = address.rsplit_once(':')?;
    let host = host.trim_matches(['[', ']']);
    let scheme = match host.parse() {
        Ok(IpAddr::V4(_)) => Scheme::Ipv4,
        Ok(IpAddr::V6(_)) => Scheme::Ipv6,
        Err(_) => Scheme::DomainName,
    };
    Some(Endpoints {
        scheme: scheme.into(),
        addresses: vec![Address {
            host: host.into(),
            port: port.parse().ok()?,
        }],
    })
}
