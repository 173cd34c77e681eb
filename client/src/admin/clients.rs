//! Admin calls about the producers and consumers that are connected to a broker.

use std::collections::BTreeMap;

use retrorocket_remoting::bodies::{MessageQueue, enum_name};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::{
    GetConsumerConnections, GetConsumerStatus, GetProducerConnections, GetRunningInfo,
    ListTopicGroups,
};

use super::broker::BrokerAdmin;
use super::types::{Connection, ConsumerReport, Members, Subscription};
use crate::error::{Error, none_on_code};

impl BrokerAdmin {
    /// The groups that subscribe to a topic or have offsets in it.
    pub async fn groups_of(&self, topic: &str) -> Result<Vec<String>, Error> {
        let request = ListTopicGroups {
            topic: topic.into(),
        };
        let reply = self.call(request).await?;
        Ok(reply.group_list.into_iter().collect())
    }

    /// A consumer group's members, or none if it is offline.
    pub async fn members(&self, group: &str) -> Result<Option<Members>, Error> {
        let request = GetConsumerConnections {
            group: group.into(),
        };
        let Some(group) = none_on_code(self.call(request).await, code::CONSUMER_NOT_ONLINE)? else {
            return Ok(None);
        };
        let connections = group.connection_set.into_iter();
        Ok(Some(Members {
            connections: connections.map(Connection::from_wire).collect(),
            subscriptions: Subscription::sorted_from_wire(group.subscription_table.into_values()),
            consume_type: enum_name(group.consume_type),
            model: enum_name(group.message_model),
            start: enum_name(group.consume_from_where),
        }))
    }

    /// A producer group's connections.
    pub async fn producers(&self, group: &str) -> Result<Vec<Connection>, Error> {
        let request = GetProducerConnections {
            group: group.into(),
        };
        let connections = self.call(request).await?.connection_set;
        Ok(connections.into_iter().map(Connection::from_wire).collect())
    }

    /// By client id, the offsets that a group's members have in memory.
    pub async fn member_offsets(
        &self,
        group: &str,
        topic: &str,
    ) -> Result<BTreeMap<String, BTreeMap<MessageQueue, i64>>, Error> {
        let request = GetConsumerStatus {
            topic: topic.into(),
            group: group.into(),
            client_id: None,
        };
        Ok(self.call(request).await?.consumer_table)
    }

    /// Asks one member about itself.
    pub async fn consumer_report(
        &self,
        group: &str,
        client_id: &str,
        with_stacks: bool,
    ) -> Result<ConsumerReport, Error> {
        let request = GetRunningInfo {
            group: group.into(),
            client_id: client_id.into(),
            with_stacks: Some(with_stacks),
        };
        let info = self.call_consumer(request).await?;
        Ok(ConsumerReport::from_wire(info))
    }
}
