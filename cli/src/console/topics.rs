//! Topics and their queues.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::future::join_all;
use maud::{Markup, html};
use retrorocket_client::admin::TopicSelection;

use super::layout::{count, link, paged, table, url};
use super::{Console, Fields};
use crate::admin::output::readable_time;

fn permission(bits: i32) -> &'static str {
    ["closed", "write only", "read only", "read and write"][(bits >> 1 & 3) as usize]
}

impl Console {
    pub(super) async fn topics(&self, fields: &Fields) -> Result<Markup> {
        let admin = &self.tool.admin;
        let mut names = admin.topics(TopicSelection::All).await?;
        names.sort_by_key(|name| name.starts_with('%'));
        let (names, controls) = paged("/topics", fields, names, String::clone);
        let rows = join_all(names.iter().map(async |name| {
            let placed = admin.route(name).await.map(|route| route.topics).unwrap_or_default();
            html! {
                td { (link("topic", name)) }
                td { (Vec::from_iter(placed.keys().cloned()).join(", ")) }
                td.number { (count(placed.values().map(|topic| i64::from(topic.read_queues)).sum())) }
                td { (permission(placed.values().fold(0, |bits, topic| bits | topic.perm))) }
            }
        }));
        let clusters = BTreeSet::from_iter(
            admin
                .brokers()
                .await?
                .into_iter()
                .filter_map(|broker| broker.cluster),
        );
        Ok(html! {
            h1 { "Topics" }
            (self.form("createTopic", "Create a topic", &html! {
                label { "Name" input name="topic" required; }
                label { "Queues on each broker" input type="number" name="queues" value="8" min="1"; }
                label { "Cluster" select name="cluster" { @for cluster in &clusters { option { (cluster) } } } }
            }))
            (controls)
            (table(&["Topic", "Brokers", "#Queues", "Permission"], rows.await, "No topic matches."))
        })
    }

    pub(super) async fn topic(&self, fields: &Fields) -> Result<Markup> {
        let name = fields.require("name")?;
        let brokers = self.tool.admin.route(name).await?.brokers;
        let ask = async |broker: retrorocket_client::admin::BrokerAdmin| {
            Ok((
                broker.queue_stats(name).await?,
                broker.groups_of(name).await?,
            ))
        };
        let (answers, failures) = self.ask_each(&brokers, ask).await;
        let (queues, groups): (Vec<_>, Vec<_>) = answers.into_iter().unzip();
        let (queues, controls) = paged("/topic", fields, queues.concat(), |it| {
            format!("{} {}", it.queue.broker_name, it.queue.queue_id)
        });
        let rows = queues.iter().map(|it| html! {
            td { (it.queue.broker_name) }
            @for number in [it.queue.queue_id.into(), it.min_offset, it.max_offset, it.max_offset.saturating_sub(it.min_offset)] { td.number { (count(number)) } }
            td { (it.last_stored_millis.map(readable_time).unwrap_or_default()) }
        });
        let groups = BTreeSet::from_iter(groups.concat());
        let topic = html! { input type="hidden" name="topic" value=(name); };
        Ok(html! {
            h1 { small { "Topic" } (name) }
            (failures)
            p.links {
                a.button href=(url("/messages", &[("topic", name)])) { "Browse messages" }
                span.muted { @if groups.is_empty() { "No group reads it." } @else { "Read by" } }
                @for group in &groups { (link("group", group)) }
            }
            (self.form("send", "Send a test message", &html! {
                (topic) label { "Tag" input name="tag"; } label { "Keys" input name="keys"; }
                label.wide { "Body" textarea name="body" required {} }
            }))
            (self.form("deleteTopic", "Delete this topic", &topic))
            h2 { "Queues" }
            (controls)
            (table(&["Broker", "#Queue", "#First offset", "#Next offset", "#Messages", "Last stored"], rows, "No queue matches."))
        })
    }
}
