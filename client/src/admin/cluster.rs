//! Admin calls to the name servers.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures_util::future::join_all;
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{
    DeleteKv, DeleteRoute, GetClusterInfo, GetKv, GetRoute, ListClusterAndBrokerNames,
    ListClusterTopics, ListKv, ListSystemTopics, ListTopics, ListUnitSubscribedPlainTopics,
    ListUnitSubscribedTopics, ListUnitTopics, PutKv, WipeWritePermission,
};
use retrorocket_remoting::typed::Request;

use super::broker::BrokerAdmin;
use super::types::{Broker, Route, Topic, TopicSelection};
use crate::client::Client;
use crate::connections::Connections;
use crate::error::{Error, none_on_code};

/// Calls to the name servers, and the way to [`BrokerAdmin`]. Changes go to every name server.
/// Clones are cheap.
#[derive(Clone)]
pub struct Admin {
    connections: Arc<Connections>,
}

impl Client {
    /// A handle for administration.
    pub fn admin(&self) -> Admin {
        Admin {
            connections: self.shared_connections(),
        }
    }
}

impl Admin {
    /// Calls to the broker at `host:port`.
    pub fn at(&self, address: &str) -> BrokerAdmin {
        BrokerAdmin {
            connections: self.connections.clone(),
            address: address.into(),
        }
    }

    async fn call_any<R: Request>(&self, request: R) -> Result<R::Reply, Error> {
        let name_servers = &self.connections.routes.name_servers;
        name_servers.call_any(&request).await
    }

    /// Calls every name server, even if one fails, and returns the replies by address.
    async fn call_all<R: Request>(&self, request: R) -> Result<BTreeMap<String, R::Reply>, Error> {
        let name_servers = &self.connections.routes.name_servers;
        name_servers.check_not_empty()?;
        let addresses = &name_servers.addresses;
        let calls = addresses
            .iter()
            .map(|address| self.connections.call(address, &request));
        let results = join_all(calls).await;
        let mut replies = BTreeMap::new();
        for (address, result) in addresses.iter().zip(results) {
            replies.insert(address.clone(), result?);
        }
        Ok(replies)
    }

    /// Every registered broker, sorted by cluster and name.
    pub async fn brokers(&self) -> Result<Vec<Broker>, Error> {
        let info = self.call_any(GetClusterInfo::default()).await?;
        let mut brokers = Vec::new();
        for (cluster, broker_names) in &info.cluster_addr_table {
            for name in broker_names {
                if let Some(data) = info.broker_addr_table.get(name) {
                    brokers.push(Broker {
                        cluster: Some(cluster.clone()),
                        ..Broker::from_wire(data.clone())
                    });
                }
            }
        }
        Ok(brokers)
    }

    /// Where a topic is.
    pub async fn route(&self, topic: &str) -> Result<Route, Error> {
        let request = GetRoute {
            topic: topic.into(),
        };
        let route = self.call_any(request).await?;
        let mut topics = BTreeMap::new();
        for data in route.queue_datas {
            let configuration = Topic {
                write_queues: data.write_queue_nums,
                perm: data.perm.bits(),
                // Version 3 spells this field's name differently, so either may hold the flags.
                unit_flags: (data.topic_syn_flag | data.topic_sys_flag).bits(),
                ..Topic::new(topic, data.read_queue_nums)
            };
            topics.insert(data.broker_name, configuration);
        }
        let mut brokers: Vec<_> = route
            .broker_datas
            .into_iter()
            .map(Broker::from_wire)
            .collect();
        brokers.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(Route {
            brokers,
            topics,
            filter_servers: route.filter_server_table,
            order: route.order_topic_conf,
        })
    }

    /// Topic names, sorted.
    pub async fn topics(&self, selection: TopicSelection<'_>) -> Result<Vec<String>, Error> {
        let mut list = match selection {
            TopicSelection::All => self.call_any(ListTopics {}).await?,
            TopicSelection::Cluster(cluster) => {
                let cluster = cluster.into();
                self.call_any(ListClusterTopics { cluster }).await?
            }
            TopicSelection::System => self.call_any(ListClusterAndBrokerNames {}).await?,
            TopicSelection::Unit => self.call_any(ListUnitTopics {}).await?,
            TopicSelection::UnitSubscribed => self.call_any(ListUnitSubscribedTopics {}).await?,
            TopicSelection::UnitSubscribedPlain => {
                self.call_any(ListUnitSubscribedPlainTopics {}).await?
            }
        };
        // A name server knows only some system topics, and names a broker to ask for the others.
        if let Some(broker) = &list.broker_addr {
            let system_topics = self.connections.call(broker, &ListSystemTopics {}).await?;
            list.topic_list.extend(system_topics.topic_list);
        }
        Ok(list.topic_list.into_iter().collect())
    }

    /// Removes a topic's route. Delete the topic on its brokers first, or they register it again.
    pub async fn delete_route(&self, topic: &str) -> Result<(), Error> {
        let request = DeleteRoute {
            topic: topic.into(),
            cluster: None,
        };
        self.call_all(request).await?;
        Ok(())
    }

    /// Steers producers away from a broker until its topics next change. Returns its topic count by
    /// name server.
    pub async fn wipe_write_permission(
        &self,
        broker_name: &str,
    ) -> Result<BTreeMap<String, i32>, Error> {
        let request = WipeWritePermission {
            broker_name: broker_name.into(),
        };
        let replies = self.call_all(request).await?;
        Ok(replies
            .into_iter()
            .map(|(address, wiped)| (address, wiped.count))
            .collect())
    }

    /// A value of the name servers' key-value table.
    pub async fn kv(&self, namespace: &str, key: &str) -> Result<Option<String>, Error> {
        let request = GetKv {
            namespace: namespace.into(),
            key: key.into(),
        };
        let found = none_on_code(self.call_any(request).await, code::QUERY_NOT_FOUND)?;
        Ok(found.map(|found| found.value))
    }

    /// A whole namespace of the key-value table.
    pub async fn kv_namespace(&self, namespace: &str) -> Result<BTreeMap<String, String>, Error> {
        let request = ListKv {
            namespace: namespace.into(),
        };
        let found = none_on_code(self.call_any(request).await, code::QUERY_NOT_FOUND)?;
        Ok(found.unwrap_or_default().table)
    }

    /// The keys that have this value.
    pub async fn kv_keys_with(&self, namespace: &str, value: &str) -> Result<Vec<String>, Error> {
        // Apache's name servers lack 3.2.6's requests by value, and 5.x gives one another meaning.
        let mut table = self.kv_namespace(namespace).await?;
        table.retain(|_, found| found == value);
        Ok(table.into_keys().collect())
    }

    /// Sets a value.
    pub async fn put_kv(&self, namespace: &str, key: &str, value: &str) -> Result<(), Error> {
        let request = PutKv {
            namespace: namespace.into(),
            key: key.into(),
            value: value.into(),
        };
        self.call_all(request).await?;
        Ok(())
    }

    /// Removes a key.
    pub async fn delete_kv(&self, namespace: &str, key: &str) -> Result<(), Error> {
        let request = DeleteKv {
            namespace: namespace.into(),
            key: key.into(),
        };
        self.call_all(request).await?;
        Ok(())
    }

    /// Removes every key that has this value.
    pub async fn delete_kv_with(&self, namespace: &str, value: &str) -> Result<(), Error> {
        for key in self.kv_keys_with(namespace, value).await? {
            self.delete_kv(namespace, &key).await?;
        }
        Ok(())
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Admin")
            .field(&self.connections.routes)
            .finish()
    }
}
