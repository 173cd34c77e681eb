//! Creating and deleting a topic, and sending a test message to one.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use maud::html;
use retrorocket_client::Durability;
use retrorocket_client::admin::Topic;
use retrorocket_message::names::{self, SCHEDULE_TOPIC};

use super::{Change, Step};
use crate::cluster::Cluster;
use crate::cluster::brokers::Target;
use crate::cluster::messages::new_message;
use crate::console::fields::Fields;
use crate::console::layout::{counted, group_link, message_link, topic_link};

const MAX_QUEUES: i32 = 16_384;
const ROUTE_TIMEOUT: Duration = Duration::from_secs(10);
const ROUTE_POLL: Duration = Duration::from_millis(50);

pub(super) struct Create {
    topic: Topic,
    cluster_name: String,
}

impl Create {
    pub(super) fn from_form(fields: &Fields) -> Result<Self> {
        let name = fields.require("topic")?;
        names::check_topic(name)?;
        ensure!(name != SCHEDULE_TOPIC, "the name {name} is reserved");
        let queues = fields.get("queues").parse().ok();
        let queues = queues.filter(|queues| (1..=MAX_QUEUES).contains(queues));
        let queues = queues.with_context(|| format!("a topic has 1 to {MAX_QUEUES} queues"))?;
        Ok(Self {
            topic: Topic::new(name, queues),
            cluster_name: fields.require("cluster")?.into(),
        })
    }

    /// The masters that lack the topic. The same request would replace it on the others.
    async fn plan(&self, cluster: &Cluster) -> Result<Vec<String>> {
        let name = &self.topic.name;
        let mut masters = cluster
            .masters(&Target::Cluster(self.cluster_name.clone()))
            .await?;
        let having = cluster
            .find_route(name)
            .await?
            .map(|route| route.topics)
            .unwrap_or_default();
        for broker in cluster.brokers().await? {
            if having.contains_key(&broker.name) {
                masters.retain(|address| broker.server_at(address).is_none());
            }
        }
        ensure!(!masters.is_empty(), "{name} exists already");
        Ok(masters)
    }

    async fn routed_brokers(&self, cluster: &Cluster) -> Result<usize> {
        let route = cluster.find_route(&self.topic.name).await?;
        Ok(route.map_or(0, |route| route.topics.len()))
    }
}

impl Change for Create {
    fn question<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let masters = self.plan(cluster).await?;
            let routed = self.routed_brokers(cluster).await?;
            Ok(html! { p {
                "This creates " b { (self.topic.name) } " with " (counted(self.topic.read_queues.into(), "queue"))
                " on each of " (counted(masters.len() as i64, "broker")) " of " (self.cluster_name) "."
                @if routed > 0 {
                    " It exists on " (counted(routed as i64, "other broker")) ", and stays as it is there."
                }
            } })
        })
    }

    fn apply<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let name = &self.topic.name;
            let masters = self.plan(cluster).await?;
            let expected = self.routed_brokers(cluster).await? + masters.len();
            for address in masters {
                cluster
                    .put_topic(&Target::Broker(address), &self.topic)
                    .await?;
            }
            let deadline = Instant::now() + ROUTE_TIMEOUT;
            loop {
                let route = cluster.find_route(name).await?;
                if let Some(route) = route.filter(|route| route.topics.len() >= expected) {
                    let queues = route
                        .topics
                        .values()
                        .map(|topic| i64::from(topic.read_queues));
                    return Ok(html! { p {
                        "The route of " (topic_link(name)) " has " (counted(queues.sum(), "queue"))
                        " on " (counted(route.topics.len() as i64, "broker")) "."
                    } });
                }
                ensure!(
                    Instant::now() < deadline,
                    "the brokers took {name}, but its route does not show them all"
                );
                tokio::time::sleep(ROUTE_POLL).await;
            }
        })
    }
}

pub(super) struct Delete {
    topic: String,
}

impl Delete {
    pub(super) fn from_form(fields: &Fields) -> Result<Self> {
        let topic = fields.require("topic")?.into();
        Ok(Self { topic })
    }
}

impl Change for Delete {
    fn question<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let topic = &self.topic;
            for cluster_name in cluster.cluster_names_of_topic(topic).await? {
                cluster.plan_deletion(&cluster_name).await?;
            }
            let queues = cluster.queue_stats(topic).await?;
            let messages = queues
                .iter()
                .map(|queue| queue.max_offset - queue.min_offset);
            let brokers: BTreeSet<_> = queues
                .iter()
                .map(|stats| &stats.queue.broker_name)
                .collect();
            let groups = cluster.groups_of_topic(topic).await?;
            Ok(html! {
                p {
                    "This deletes " b { (topic) } " with " (counted(messages.sum(), "message")) " on "
                    (counted(brokers.len() as i64, "broker")) ". It cannot be undone."
                }
                @if !groups.is_empty() {
                    p.links { "It is read by" @for group in &groups { (group_link(group)) } }
                }
            })
        })
    }

    fn apply<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let topic = &self.topic;
            for cluster_name in cluster.cluster_names_of_topic(topic).await? {
                cluster.delete_topic(topic, &cluster_name).await?;
            }
            cluster.delete_route(topic).await?;
            ensure!(
                cluster.find_route(topic).await?.is_none(),
                "{topic} has a route again; stop its clients, which create it again"
            );
            Ok(html! {
                p { "No server that answers has " b { (topic) } " any more." }
                p.links { a.button href="/topics" { "Topics" } }
            })
        })
    }
}

pub(super) struct SendTest {
    topic: String,
    body: String,
    tag: String,
    keys: String,
}

impl SendTest {
    pub(super) fn from_form(fields: &Fields) -> Result<Self> {
        // A browser sends each line break that was typed as CR LF.
        let body = fields.get_untrimmed("body").replace("\r\n", "\n");
        ensure!(!body.is_empty(), "the body is missing");
        Ok(Self {
            topic: fields.require("topic")?.into(),
            body,
            tag: fields.get("tag").into(),
            keys: fields.get("keys").into(),
        })
    }
}

impl Change for SendTest {
    fn question<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            // This fails for a topic that is gone, which the send would create again.
            let groups = cluster.groups_of_topic(&self.topic).await?;
            Ok(html! { p {
                "This sends " (counted(self.body.len() as i64, "byte")) " to " b { (self.topic) }
                ", which is read by " (counted(groups.len() as i64, "group")) "."
            } })
        })
    }

    fn apply<'a>(&'a self, cluster: &'a Cluster) -> Step<'a> {
        Box::pin(async move {
            let message = new_message(&self.topic, &self.body, &self.tag, &self.keys);
            let receipt = cluster.send(message).await?;
            Ok(html! {
                p {
                    (receipt.queue.broker_name) " has stored " (message_link(&receipt.id)) " in queue "
                    (receipt.queue.queue_id) " of " (topic_link(&self.topic)) "."
                }
                @if receipt.durability != Durability::AsConfigured {
                    p.problem { "Its disk or its slave did not confirm it, so a crash could still lose it." }
                }
            })
        })
    }
}
