//! One connection's requests.

use std::sync::Arc;
use std::time::Instant;

use retrorocket_message::names::ORDER_NAMESPACE;
use retrorocket_remoting::bodies::KvTable;
use retrorocket_remoting::bodies::topic_flag::{UNIT, UNIT_SUBSCRIBED};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::{Handler, Peer, Replies};
use retrorocket_remoting::requests::*;
use retrorocket_remoting::serve;
use retrorocket_remoting::typed::Request;
use retrorocket_service::access::{Access, Purpose};

use crate::Tables;

/// The most that a connection's requests have shown it to be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Caller {
    Unknown,
    Application,
    Tool,
    Broker,
}

pub(crate) struct Session {
    tables: Arc<Tables>,
    peer: Peer,
    access: Access,
    caller: Caller,
    others: Box<dyn Handler>,
}

impl Session {
    pub(crate) fn new(
        tables: Arc<Tables>,
        peer: Peer,
        access: Access,
        others: Box<dyn Handler>,
    ) -> Self {
        Self {
            tables,
            peer,
            access,
            caller: Caller::Unknown,
            others,
        }
    }
}

fn purposes(code: i32) -> &'static [Purpose] {
    match code {
        GetRoute::CODE | GetKv::CODE => &[Purpose::Client, Purpose::Admin, Purpose::Replication],
        RegisterBroker::CODE
        | UnregisterBroker::CODE
        | KeepAlive::CODE
        | ReportReplica::CODE
        | CallRaft::CODE => &[Purpose::Replication],
        _ => &[Purpose::Admin],
    }
}

fn no_item(namespace: &str, key: Option<&str>) -> Refusal {
    let key = key.map(|key| format!(" Key: {key}")).unwrap_or_default();
    Refusal::new(
        code::QUERY_NOT_FOUND,
        format!("No config item, Namespace: {namespace}{key}"),
    )
}

impl Handler for Session {
    fn request(&mut self, frame: &Frame<'_>, out: &mut Replies) {
        if let Err(denied) = self.access.check(purposes(frame.code)) {
            let refusal = Refusal::new(code::NO_PERMISSION, denied);
            return frame.reply_to().refuse(out, &refusal);
        }
        self.caller = self.caller.max(match frame.code {
            GetRoute::CODE | GetKv::CODE => Caller::Application,
            RegisterBroker::CODE => Caller::Broker,
            _ => Caller::Tool,
        });
        let Tables { routes, kv, .. } = &*self.tables;
        let namespace = |name: &str| {
            kv.read(name, |items| {
                Some(KvTable {
                    table: items.clone(),
                })
            })
        };
        serve!(frame, out, |request| {
            GetRoute => {
                let mut route = routes.read().route(&request.topic).ok_or_else(|| {
                    let remark = format!("No topic route info in name server for the topic: {}", request.topic);
                    Refusal::new(code::TOPIC_NOT_EXIST, remark).with_faq(38)
                })?;
                route.order_topic_conf = kv.read(ORDER_NAMESPACE, |items| items.get(&request.topic).cloned());
                Ok(route)
            },
            RegisterBroker => {
                let reply = routes.write().register(request, self.peer.clone(), Instant::now())?;
                Ok(Registered { body: namespace(ORDER_NAMESPACE).filter(|_| !frame.is_one_way()), ..reply })
            },
            KeepAlive => {
                let renewed = routes.write().renew(&request.address, |peer| peer.id() == self.peer.id(), Instant::now());
                renewed.ok_or_else(|| Refusal::new(code::QUERY_NOT_FOUND, "the broker is not registered"))
            },
            UnregisterBroker => {
                routes.write().unregister(&request.address);
                Ok(())
            },
            DeleteRoute => {
                routes.write().delete_topic(&request.topic, request.cluster.as_deref().filter(|name| !name.is_empty()));
                Ok(())
            },
            GetClusterInfo => Ok(routes.read().cluster_info()),
            WipeWritePermission => Ok(WipedTopics { count: routes.write().set_writable(&request.broker_name, false) }),
            AddWritePermission => Ok(RestoredTopics { count: routes.write().set_writable(&request.broker_name, true) }),
            ListTopics => Ok(routes.read().topics_flagged(|_| true)),
            ListClusterTopics => Ok(routes.read().topics_in(&request.cluster)),
            ListClusterAndBrokerNames => Ok(routes.read().cluster_and_broker_names()),
            ListUnitTopics => Ok(routes.read().topics_flagged(|flags| flags & UNIT != 0)),
            ListUnitSubscribedTopics => Ok(routes.read().topics_flagged(|flags| flags & UNIT_SUBSCRIBED != 0)),
            ListUnitSubscribedPlainTopics => {
                Ok(routes.read().topics_flagged(|flags| flags & (UNIT | UNIT_SUBSCRIBED) == UNIT_SUBSCRIBED))
            },
            PutKv => kv.put(request.namespace, request.key, request.value),
            DeleteKv => kv.remove(&request.namespace, |key, _| key == request.key),
            DeleteKvByValue => kv.remove(&request.namespace, |_, value| value == request.value),
            ListKv => namespace(&request.namespace).ok_or_else(|| no_item(&request.namespace, None)),
            GetKv => {
                let value = kv.read(&request.namespace, |items| items.get(&request.key).cloned());
                Ok(KvValue { value: value.ok_or_else(|| no_item(&request.namespace, Some(&request.key)))? })
            },
            FindKvByValue => {
                let items = namespace(&request.namespace).ok_or_else(|| no_item(&request.namespace, Some(&request.value)))?;
                let keys: Vec<String> = items.table.into_iter().filter(|item| item.1 == request.value).map(|item| item.0).collect();
                Ok(KvValue { value: keys.join(";") })
            },
            _ => self.others.request(frame, out),
        });
    }

    fn poll(&mut self, cx: &mut std::task::Context<'_>, out: &mut Replies) {
        self.others.poll(cx, out);
    }

    fn is_saturated(&self) -> bool {
        self.others.is_saturated()
    }

    fn hangs_up_when_quiet(&self) -> bool {
        self.caller == Caller::Application && self.tables.hangs_up
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.caller == Caller::Broker {
            self.tables
                .routes
                .write()
                .disconnect(|peer| peer.id() == self.peer.id());
        }
    }
}
