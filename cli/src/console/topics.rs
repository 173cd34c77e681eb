//! The list of topics, and the page of one topic.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::join_all;
use maud::{Markup, html};
use retrorocket_client::admin::QueueStats;
use retrorocket_message::flags::Permission;

use super::fields::Fields;
use super::guard::Guard;
use super::layout::{
    Column, action_form, group_link, hidden_input, is_group_topic, messages_url, number_cell,
    paged, problems, table, topic_link,
};
use crate::cluster::Cluster;
use crate::cluster::topics::TopicDetails;
use crate::time::readable_time;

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
    Column::Text("Last stored"),
];

pub(super) async fn list_page(cluster: &Cluster, guard: &Guard, fields: &Fields) -> Result<Markup> {
    let mut names = cluster.topic_names().await?;
    // The topics of applications come first.
    names.sort_by_key(|name| is_group_topic(name));
    let page = paged("/topics", fields, names, String::clone);
    let cluster_names = cluster.cluster_names().await?;
    let rows = join_all(page.items.iter().map(|name| topic_row(cluster, name))).await;
    Ok(html! {
        h1 { "Topics" }
        (create_form(guard, &cluster_names))
        (page.controls)
        (table(TOPIC_COLUMNS, &rows, "No topic matches."))
    })
}

/// A topic whose route cannot be had keeps its row, with no brokers in it.
async fn topic_row(cluster: &Cluster, name: &str) -> Markup {
    let by_broker = match cluster.route(name).await {
        Ok(route) => route.topics,
        Err(_) => BTreeMap::new(),
    };
    let mut broker_names = Vec::new();
    let mut queues = 0;
    let mut permissions = 0;
    for (broker_name, topic) in by_broker {
        broker_names.push(broker_name);
        queues += i64::from(topic.read_queues);
        permissions |= topic.perm;
    }
    html! {
        td { (topic_link(name)) }
        td { (broker_names.join(", ")) }
        (number_cell(queues))
        td { (describe_permissions(permissions)) }
    }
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

pub(super) async fn topic_page(
    cluster: &Cluster,
    guard: &Guard,
    fields: &Fields,
) -> Result<Markup> {
    let name = fields.require("name")?;
    let survey = cluster.survey_topic(name).await?;
    let TopicDetails { queues, groups } = survey.found;
    let page = paged("/topic", fields, queues, |stats| {
        format!("{} {}", stats.queue.broker_name, stats.queue.queue_id)
    });
    let rows: Vec<Markup> = page.items.iter().map(queue_row).collect();
    Ok(html! {
        h1 { small { "Topic" } (name) }
        (problems(&survey.failures))
        p.links {
            a.button href=(messages_url(name)) { "Browse messages" }
            span.muted { @if groups.is_empty() { "No group reads it." } @else { "Read by" } }
            @for group in &groups { (group_link(group)) }
        }
        (send_form(guard, name))
        (action_form(guard, "deleteTopic", "Delete this topic", &hidden_input("topic", name)))
        h2 { "Queues" }
        (page.controls)
        (table(QUEUE_COLUMNS, &rows, "No queue matches."))
    })
}

fn queue_row(stats: &QueueStats) -> Markup {
    html! {
        td { (stats.queue.broker_name) }
        (number_cell(stats.queue.queue_id.into()))
        (number_cell(stats.min_offset))
        (number_cell(stats.max_offset))
        (number_cell(stats.max_offset.saturating_sub(stats.min_offset)))
        td { @if let Some(millis) = stats.last_stored_millis { (readable_time(millis)) } }
    }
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
