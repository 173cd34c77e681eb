//! The report's part about applications: their versions, filters and transactions.

use std::time::Duration;

use anyhow::Result;
use retrorocket_filter::sql::SqlFilter;
use retrorocket_message::flags::Permission;
use retrorocket_message::properties::{self, PRODUCER_GROUP, TRANSACTIONAL};
use retrorocket_message::record::Record;
use retrorocket_remoting::bodies::{Connection, Language, Subscription, enum_name};
use retrorocket_remoting::frame::{LAST_3_X, version_name};
use retrorocket_remoting::net::CallError;
use retrorocket_remoting::requests::{GetConsumerConnections, GetProducerConnections};
use retrorocket_remoting::typed::Request;

use super::files::Sources;
use super::report::{Report, Severity};
use crate::cluster::Cluster;
use crate::cluster::remote::MESSAGES_PER_PULL;
use crate::cluster::survey::Server;

/// Every Java client is a member of this producer group. A 3.2.6 broker cannot list the others.
const INNER_PRODUCERS: &str = "CLIENT_INNER_PRODUCER";

/// The producer group of a message that is part of a transaction.
pub(super) fn transactional_group<'a>(record: &Record<'a>) -> Option<&'a str> {
    properties::get(record.properties, TRANSACTIONAL)?;
    properties::get_str(record.properties, PRODUCER_GROUP)
}

impl Cluster {
    /// A committed message still names its producer group, so the end of each queue is read.
    pub(super) async fn sample_transactions(
        &self,
        server: &Server,
        report: &mut Report,
    ) -> Result<()> {
        let remote = self.remote(&server.address);
        let mut topics = remote.topics().await?;
        topics.retain(|_, topic| topic.perm.contains(Permission::READ));
        for (topic, queues) in remote.used_queues(&topics).await? {
            let is_read = |id: i32| id < topics[&topic].read_queue_nums;
            for (id, held) in queues
                .into_iter()
                .filter(|(id, held)| is_read(*id) && !held.is_empty())
            {
                let offset = held.start.max(held.end - i64::from(MESSAGES_PER_PULL));
                let pulled = remote.pull(&topic, id, offset, Duration::ZERO).await?;
                for record in Record::all(&pulled.body).flatten() {
                    report
                        .transactional_groups
                        .extend(transactional_group(&record).map(String::from));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn examine_clients(
        &self,
        server: &Server,
        sources: &Sources,
        report: &mut Report,
    ) -> Result<()> {
        report.notes.insert(
            "only clients that are connected just now are seen, and among producers only Java's and \
             the transactional ones"
                .into(),
        );
        let mut connections = Vec::new();
        let producer_groups = report.transactional_groups.iter().map(String::as_str);
        for group in producer_groups.chain([INNER_PRODUCERS]) {
            let request = GetProducerConnections {
                group: group.into(),
            };
            let online = self.ask_if_online(server, &request).await?;
            connections.extend(online.into_iter().flat_map(|group| group.connection_set));
        }
        for group in self.remote(&server.address).groups().await?.into_keys() {
            let request = GetConsumerConnections {
                group: group.clone(),
            };
            if let Some(online) = self.ask_if_online(server, &request).await? {
                connections.extend(online.connection_set);
                for subscription in online.subscription_table.values() {
                    examine_subscription(&group, subscription, sources, report);
                }
            }
        }
        for connection in connections {
            examine_connection(connection, report);
        }
        Ok(())
    }

    /// A broker refuses to speak of a group that has no members.
    async fn ask_if_online<R: Request>(
        &self,
        server: &Server,
        request: &R,
    ) -> Result<Option<R::Reply>> {
        match self.contacts.call(&server.address, request).await {
            Err(CallError::Refused(_)) => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }
}

fn examine_connection(connection: Connection, report: &mut Report) {
    let version = match connection.version {
        ordinal if ordinal > LAST_3_X => format!("later than 3.x (ordinal {ordinal})"),
        ordinal => version_name(ordinal),
    };
    let kind = format!("{} {version}", enum_name(connection.language));
    // The released 3.2.6 client calls itself a snapshot.
    if connection.language != Language::Java || !version.starts_with("V3_2_6") {
        let text = format!(
            "clients of the kind {kind} are connected; see in docs/compatibility.md what is tested with them"
        );
        report.add(Severity::Review, text);
    }
    report
        .clients
        .entry(kind)
        .or_default()
        .insert(connection.client_id);
}

fn examine_subscription(
    group: &str,
    subscription: &Subscription,
    sources: &Sources,
    report: &mut Report,
) {
    let topic = &subscription.topic;
    if subscription.is_sql() {
        if let Err(cause) = SqlFilter::compile(&subscription.sub_string) {
            report.add(
                Severity::Blocker,
                format!("{group} filters {topic}, but {cause}"),
            );
        }
    } else if let Some(kind) = subscription
        .expression_type
        .as_deref()
        .filter(|kind| !["", "TAG"].contains(kind))
    {
        let text = format!("{group} filters {topic} by {kind}, which Retrorocket does not offer");
        report.add(Severity::Blocker, text);
    }
    let class = &subscription.sub_string;
    if subscription.class_filter_mode {
        let checked = sources.check_filter_class(class);
        report.filter_classes.insert(class.clone(), checked.is_ok());
        if let Err(cause) = checked {
            let text = format!("{group} filters {topic} with the class {class}, but {cause:#}");
            report.add(Severity::Blocker, text);
        }
    }
}
