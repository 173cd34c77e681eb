//! The list of topics, and the page of one topic.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use maud::{Markup, html};
use retrorocket_client::admin::{QueueStats, Topic};
use retrorocket_message::flags::Permission;

use super::guard::Guard;
use super::layout::{
    action_form, group_link, hidden_input, is_group_topic, none, time, topic_link, url,
};
use super::message_lists::queue_cell;
use super::server::Request;
use super::table::{Cell, Column, List, Row};

const TOPIC_COLUMNS: &[Column] = &[
    Column::Text("Topic"),
    Column::Text("Brokers"),
    Column::Number("Queues"),
    Column::Text("Permission"),
];

const QUEUE_COLUMNS: &[Column] = &[
    Column::Text("Broker"),
    Column::Number("Queue"),
    Column::Number("First offset"),
    Column::Number("Next offset"),
    Column::Number("Messages"),
    Column::Number("Last stored"),
];

pub(super) async fn list_page(request: &Request<'_>) -> Result<Markup> {
    let cluster = request.cluster;
    let mut topics = Vec::from_iter(cluster.topics().await?);
    // The topics of applications come first.
    topics.sort_by_key(|(name, _)| is_group_topic(name));
    let is_partial = cluster.is_partial();
    let rows = topics
        .iter()
        .map(|(name, by_broker)| topic_row(name, by_broker, is_partial));
    let list = List {
        columns: TOPIC_COLUMNS,
        sorted_by: "",
        if_empty: none("There is no topic.", is_partial),
    };
    Ok(html! {
        h1 { "Topics" }
        (create_form(request.guard, &cluster.cluster_names().await?))
        (list.render(request, rows.collect()))
    })
}

fn topic_row(name: &str, by_broker: &BTreeMap<String, Topic>, is_partial: bool) -> Row {
    let broker_names: Vec<&str> = by_broker.keys().map(String::as_str).collect();
    let queues = by_broker.values().map(|topic| i64::from(topic.read_queues));
    let permissions: BTreeSet<&str> = by_broker
        .values()
        .map(|topic| describe_permissions(topic.perm))
        .collect();
    vec![
        Cell::named(name, topic_link(name)),
        Cell::text(&broker_names.join(", ")),
        Cell::sum(queues.sum(), is_partial),
        Cell::text(&Vec::from_iter(permissions).join(", or ")),
    ]
}

fn describe_permissions(bits: i32) -> &'static str {
    match Permission::from(bits) & Permission::READ_WRITE {
        Permission::READ_WRITE => "read and write",
        Permission::READ => "read only",
        Permission::WRITE => "write only",
        _ => "closed",
    }
}

fn create_form(guard: &Guard, cluster_names: &BTreeSet<String>) -> Markup {
    let inputs = html! {
        label { "Name" input name="topic" required; }
        label { "Queues on each broker" input type="number" name="queues" value="8" min="1"; }
        label {
            "Cluster"
            select name="cluster" { @for name in cluster_names { option { (name) } } }
        }
    };
    action_form(guard, "createTopic", "Create a topic", &inputs)
}

pub(super) async fn topic_page(request: &Request<'_>) -> Result<Markup> {
    let Request {
        cluster,
        guard,
        fields,
        ..
    } = request;
    let name = fields.require("name")?;
    let queues = cluster.queue_stats(name).await?;
    let groups = cluster.groups_of_topic(name).await?;
    let list = List {
        columns: QUEUE_COLUMNS,
        sorted_by: "",
        if_empty: none("It has no queue.", cluster.is_partial()),
    };
    Ok(html! {
        h1 { small { "Topic" } (name) }
        p.links {
            a.button href=(url("/messages", &[("topic", name)])) { "Browse messages" }
            span.muted {
                @if !groups.is_empty() { "Read by" }
                @else if cluster.is_partial() { "No group reads it on the servers that answered." }
                @else { "No group reads it." }
            }
            @for group in &groups { (group_link(group)) }
        }
        (send_form(guard, name))
        (action_form(guard, "deleteTopic", "Delete this topic", &hidden_input("topic", name)))
        h2 { "Queues" }
        (list.render(request, queues.iter().map(queue_row).collect()))
    })
}

fn queue_row(stats: &QueueStats) -> Row {
    let last_stored = stats.last_stored_millis;
    vec![
        Cell::text(&stats.queue.broker_name),
        queue_cell(&stats.queue),
        Cell::number(stats.min_offset),
        Cell::number(stats.max_offset),
        Cell::number(stats.max_offset.saturating_sub(stats.min_offset)),
        last_stored.map_or_else(Cell::empty, |millis| Cell::ranked(millis, time(millis))),
    ]
}

fn send_form(guard: &Guard, topic: &str) -> Markup {
    let inputs = html! {
        (hidden_input("topic", topic))
        label { "Tag" input name="tag"; }
        label { "Keys" input name="keys"; }
        label.wide { "Body" textarea name="body" required {} }
    };
    action_form(guard, "send", "Send a test message", &inputs)
}
