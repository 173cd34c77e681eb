//! Administration: one call for each admin request. Names are taken as servers know them.
//!
//! ```no_run
//! use retrorocket_client::admin::Topic;
//!
//! # async fn example(client: retrorocket_client::Client) -> Result<(), retrorocket_client::Error> {
//! let admin = client.admin();
//! for broker in admin.brokers().await? {
//!     if let Some(master) = broker.master() {
//!         admin.at(master).put_topic(&Topic::new("Orders", 8)).await?;
//!     }
//! }
//! # Ok(()) }
//! ```

mod broker;
mod types;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

pub use broker::BrokerAdmin;
use futures_util::future::join_all;
use retrorocket_message::record::MessageId;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::Request;
pub use types::*;

use crate::connections::Links;
use crate::error::unless_code;
use crate::{Client, Error, Received};

/// Calls to the name servers, and the way to [`BrokerAdmin`]. Changes go to every name server. Clones are cheap.
#[derive(Clone)]
pub struct Admin(Arc<Links>);

impl Client {
    /// A handle for administration.
    pub fn admin(&self) -> Admin {
        Admin(self.shared_links())
    }
}

impl Admin {
    /// Calls to the broker at `host:port`.
    pub fn at(&self, address: &str) -> BrokerAdmin {
        BrokerAdmin {
            links: self.0.clone(),
            address: address.into(),
        }
    }

    async fn ask<R: Request>(&self, request: R) -> Result<R::Reply, Error> {
        self.0.client.routes.ask(&request).await
    }

    /// Tries all, even if one fails.
    async fn tell_all<R: Request>(&self, request: R) -> Result<BTreeMap<String, R::Reply>, Error> {
        let routes = &self.0.client.routes;
        routes.require_name_servers()?;
        let tell = async |address: &String| {
            self.0
                .call(address, &request)
                .await
                .map(|reply| (address.clone(), reply))
        };
        join_all(routes.name_servers.iter().map(tell))
            .await
            .into_iter()
            .collect()
    }

    /// Every registered broker, sorted by cluster and name.
    pub async fn brokers(&self) -> Result<Vec<Broker>, Error> {
        let info = self.ask(GetClusterInfo {}).await?;
        let names = info
            .cluster_addr_table
            .iter()
            .flat_map(|(cluster, names)| names.iter().map(move |name| (cluster, name)));
        let broker = |(cluster, name): (&String, _)| {
            Some(Broker {
                cluster: Some(cluster.clone()),
                ..Broker::of(info.broker_addr_table.get(name)?.clone())
            })
        };
        Ok(names.filter_map(broker).collect())
    }

    /// Where a topic is.
    pub async fn route(&self, topic: &str) -> Result<Route, Error> {
        let route = self
            .ask(GetRoute {
                topic: topic.into(),
            })
            .await?;
        let topics = route.queue_datas.into_iter().map(|data| {
            let (write_queues, unit_flags) = (
                data.write_queue_nums,
                data.topic_syn_flag | data.topic_sys_flag,
            );
            (
                data.broker_name,
                Topic {
                    write_queues,
                    perm: data.perm,
                    unit_flags,
                    ..Topic::new(topic, data.read_queue_nums)
                },
            )
        });
        let mut brokers: Vec<_> = route.broker_datas.into_iter().map(Broker::of).collect();
        brokers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Route {
            brokers,
            topics: topics.collect(),
            filter_servers: route.filter_server_table,
            order: route.order_topic_conf,
        })
    }

    /// Topic names, sorted.
    pub async fn topics(&self, selection: TopicSelection<'_>) -> Result<Vec<String>, Error> {
        let mut list = match selection {
            TopicSelection::All => self.ask(ListTopics {}).await,
            TopicSelection::Cluster(cluster) => {
                self.ask(ListClusterTopics {
                    cluster: cluster.into(),
                })
                .await
            }
            TopicSelection::System => self.ask(ListClusterAndBrokerNames {}).await,
            TopicSelection::Unit => self.ask(ListUnitTopics {}).await,
            TopicSelection::UnitSubscribed => self.ask(ListUnitSubscribedTopics {}).await,
            TopicSelection::UnitSubscribedPlain => self.ask(ListUnitSubscribedPlainTopics {}).await,
        }?;
        if let Some(broker) = &list.broker_addr {
            list.topic_list
                .extend(self.0.call(broker, &ListSystemTopics {}).await?.topic_list);
        }
        Ok(list.topic_list.into_iter().collect())
    }

    /// Removes a topic's route. Delete the topic on its brokers first, or they register it again.
    pub async fn delete_route(&self, topic: &str) -> Result<(), Error> {
        self.tell_all(DeleteRoute {
            topic: topic.into(),
            cluster: None,
        })
        .await
        .map(drop)
    }

    /// Steers producers away from a broker until its topics next change. Returns its topic count by name server.
    pub async fn wipe_write_permission(
        &self,
        broker_name: &str,
    ) -> Result<BTreeMap<String, i32>, Error> {
        let replies = self
            .tell_all(WipeWritePermission {
                broker_name: broker_name.into(),
            })
            .await?;
        Ok(replies
            .into_iter()
            .map(|(address, wiped)| (address, wiped.count))
            .collect())
    }

    /// A value of the name servers' key-value table.
    pub async fn kv(&self, namespace: &str, key: &str) -> Result<Option<String>, Error> {
        let answer = self
            .ask(GetKv {
                namespace: namespace.into(),
                key: key.into(),
            })
            .await;
        Ok(unless_code(answer, code::QUERY_NOT_FOUND)?.map(|found| found.value))
    }

    /// A whole namespace.
    pub async fn kv_namespace(&self, namespace: &str) -> Result<BTreeMap<String, String>, Error> {
        let answer = self
            .ask(ListKv {
                namespace: namespace.into(),
            })
            .await;
        Ok(unless_code(answer, code::QUERY_NOT_FOUND)?
            .unwrap_or_default()
            .table)
    }

    /// The keys that have a value.
    pub async fn kv_keys_with(&self, namespace: &str, value: &str) -> Result<Vec<String>, Error> {
        let answer = self
            .ask(FindKvByValue {
                namespace: namespace.into(),
                value: value.into(),
            })
            .await;
        let keys = unless_code(answer, code::QUERY_NOT_FOUND)?
            .unwrap_or_default()
            .value;
        Ok(keys
            .split(';')
            .filter(|key| !key.is_empty())
            .map(String::from)
            .collect())
    }

    /// Sets a value.
    pub async fn put_kv(&self, namespace: &str, key: &str, value: &str) -> Result<(), Error> {
        self.tell_all(PutKv {
            namespace: namespace.into(),
            key: key.into(),
            value: value.into(),
        })
        .await
        .map(drop)
    }

    /// Removes a key.
    pub async fn delete_kv(&self, namespace: &str, key: &str) -> Result<(), Error> {
        self.tell_all(DeleteKv {
            namespace: namespace.into(),
            key: key.into(),
        })
        .await
        .map(drop)
    }

    /// Removes every key that has a value.
    pub async fn delete_kv_with(&self, namespace: &str, value: &str) -> Result<(), Error> {
        self.tell_all(DeleteKvByValue {
            namespace: namespace.into(),
            value: value.into(),
        })
        .await
        .map(drop)
    }

    /// The message with an id, from the broker whose address is in the id.
    pub async fn message(&self, id: &str) -> Result<Received, Error> {
        let (broker, log_offset) = self.holder_of(id)?;
        let reply = self
            .0
            .call(&broker.address, &ViewMessage { log_offset })
            .await?;
        Received::decode_strictly(&self.0.client, "", reply)?
            .pop()
            .ok_or_else(|| Error::new(crate::ErrorKind::Corrupt, "the reply is empty"))
    }

    /// Has one member of a group handle a message once. Offsets are untouched.
    pub async fn consume_directly(
        &self,
        id: &str,
        group: &str,
        client_id: &str,
    ) -> Result<DirectResult, Error> {
        let request = ConsumeDirectly {
            group: group.into(),
            client_id: client_id.into(),
            message_id: id.into(),
            ..Default::default()
        };
        let done: retrorocket_remoting::bodies::DirectResult =
            self.holder_of(id)?.0.relayed(request).await?;
        Ok(DirectResult {
            result: done.consume_result,
            is_orderly: done.order,
            auto_commit: done.auto_commit,
            remark: done.remark,
            spent_millis: done.spent_time_mills,
        })
    }

    /// Commits or rolls back an open transaction. Only Retrorocket brokers can.
    pub async fn settle_transaction(&self, id: &str, commit: bool) -> Result<(), Error> {
        let (broker, log_offset) = self.holder_of(id)?;
        broker.require_ours().await?;
        broker
            .call_slowly(SettleTransaction { log_offset, commit })
            .await
    }

    fn holder_of(&self, id: &str) -> Result<(BrokerAdmin, i64), Error> {
        let id: MessageId = id.parse().map_err(Error::invalid)?;
        Ok((self.at(&id.host.to_string()), id.log_offset as i64))
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Admin")
            .field(&self.0.client.routes)
            .finish()
    }
}
