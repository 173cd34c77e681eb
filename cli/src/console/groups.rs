//! The list of consumer groups, and the page of one group: its members, queues and backlog.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use maud::{Markup, html};
use retrorocket_client::MessageQueue;
use retrorocket_client::admin::{Broker, Connection, QueueProgress};

use super::fields::Fields;
use super::guard::Guard;
use super::layout::{
    Column, PAGE_ROWS, action_form, age, count, dead_letters_url, group_link, hidden_input,
    is_group_topic, number_cell, paged, problems, table, tile, topic_link,
};
use crate::cluster::Cluster;
use crate::cluster::groups::{GROUPS_AT_ONCE, GroupSummary, queue_backlog};

/// Only this many members of a group are asked which queues they read.
const MAX_ASKED_MEMBERS: usize = PAGE_ROWS;

const GROUP_COLUMNS: &[Column] = &[
    Column::Text("Group"),
    Column::Text("Members"),
    Column::Number("Out/s"),
    Column::Number("Backlog"),
    Column::Text("Oldest unconsumed"),
];

const MEMBER_COLUMNS: &[Column] = &[
    Column::Text("Client id"),
    Column::Text("Address"),
    Column::Text("Language"),
    Column::Text("Version"),
];

const QUEUE_COLUMNS: &[Column] = &[
    Column::Text("Topic"),
    Column::Text("Broker"),
    Column::Number("Queue"),
    Column::Number("Offset"),
    Column::Number("Backlog"),
    Column::Text("Oldest unconsumed"),
    Column::Text("Read by"),
];

pub(super) async fn list_page(cluster: &Cluster, fields: &Fields) -> Result<Markup> {
    let names = cluster.group_names().await?;
    let page = paged("/groups", fields, names, String::clone);
    let brokers = cluster.reachable_brokers().await?;
    let groups = cluster.groups_on(&brokers.found, page.items).await;
    let rows: Vec<Markup> = stream::iter(&groups)
        .map(|group| group_row(cluster, &brokers.found, group))
        .buffered(GROUPS_AT_ONCE)
        .collect()
        .await;
    Ok(html! {
        h1 { "Groups" }
        (problems(&brokers.failures))
        (page.controls)
        (table(GROUP_COLUMNS, &rows, "No group matches."))
    })
}

async fn group_row(cluster: &Cluster, brokers: &[Broker], group: &GroupSummary) -> Markup {
    let oldest = cluster.oldest_unconsumed(brokers, group).await;
    html! {
        td { (group_link(&group.name)) }
        td {
            @match &group.members {
                Some(members) => span.badge.good { (members.connections.len()) " online" },
                None => span.badge { "offline" },
            }
        }
        (number_cell(group.progress.rate))
        (number_cell(group.progress.backlog()))
        td { (age(oldest.into_values().min())) }
    }
}

/// `member_timeout` is how long a member may take to say which queues it reads.
pub(super) async fn group_page(
    cluster: &Cluster,
    guard: &Guard,
    fields: &Fields,
    member_timeout: Duration,
) -> Result<Markup> {
    let name = fields.require("name")?;
    let brokers = cluster.reachable_brokers().await?;
    let group = cluster.group_on(&brokers.found, name.into()).await;
    let oldest = cluster.oldest_unconsumed(&brokers.found, &group).await;
    let members = group.connections();
    let asked_members = &members[..members.len().min(MAX_ASKED_MEMBERS)];
    let owners = cluster
        .queue_owners(&brokers.found, name, asked_members, member_timeout)
        .await;

    let mut queues = group.progress.queues.clone();
    // The topics of applications come before the group's retry topic.
    queues.sort_by_key(|row| (is_group_topic(&row.queue.topic), row.queue.clone()));
    let page = paged("/group", fields, queues, |row| {
        format!("{} {}", row.queue.topic, row.queue.broker_name)
    });
    let queue_rows: Vec<Markup> = page
        .items
        .iter()
        .map(|progress| queue_row(progress, &oldest, &owners))
        .collect();
    let member_rows: Vec<Markup> = members.iter().map(member_row).collect();
    Ok(html! {
        h1 { small { "Group" } (name) }
        (problems(&brokers.failures))
        (tiles(&group, &oldest))
        (links(&group))
        (reset_form(guard, &group))
        h2 { "Members" }
        (table(MEMBER_COLUMNS, &member_rows, "The group is offline."))
        h2 { "Queues" }
        (page.controls)
        (table(QUEUE_COLUMNS, &queue_rows, "No queue matches."))
    })
}

fn tiles(group: &GroupSummary, oldest: &BTreeMap<MessageQueue, i64>) -> Markup {
    let oldest_age = match oldest.values().min() {
        Some(stored_millis) => age(Some(*stored_millis)),
        None => "none".into(),
    };
    html! {
        .tiles {
            (tile("Backlog", &count(group.progress.backlog())))
            (tile("Oldest unconsumed", &oldest_age))
            (tile("Messages out a second", &count(group.progress.rate)))
        }
    }
}

fn links(group: &GroupSummary) -> Markup {
    html! {
        p.links {
            a.button href=(dead_letters_url(&group.name)) { "Dead letters" }
            @if let Some(members) = &group.members {
                @for subscription in &members.subscriptions {
                    span {
                        (topic_link(&subscription.topic)) " " code { (subscription.expression) }
                    }
                }
            }
        }
    }
}

fn reset_form(guard: &Guard, group: &GroupSummary) -> Markup {
    let mut topics = BTreeSet::new();
    for progress in &group.progress.queues {
        if !is_group_topic(&progress.queue.topic) {
            topics.insert(&progress.queue.topic);
        }
    }
    let inputs = html! {
        (hidden_input("group", &group.name))
        label { "Topic" select name="topic" { @for topic in topics { option { (topic) } } } }
        label { "To this time; empty for now" input type="datetime-local" name="time" step="1"; }
    };
    action_form(guard, "reset", "Reset offsets", &inputs)
}

fn member_row(member: &Connection) -> Markup {
    html! {
        td { code { (member.client_id) } }
        td { code { (member.address) } }
        td { (member.language) }
        td { (member.version) }
    }
}

fn queue_row(
    progress: &QueueProgress,
    oldest: &BTreeMap<MessageQueue, i64>,
    owners: &BTreeMap<MessageQueue, Vec<String>>,
) -> Markup {
    let queue = &progress.queue;
    html! {
        td { (topic_link(&queue.topic)) }
        td { (queue.broker_name) }
        (number_cell(queue.queue_id.into()))
        (number_cell(progress.committed))
        (number_cell(queue_backlog(progress)))
        td { (age(oldest.get(queue).copied())) }
        td { code { @if let Some(client_ids) = owners.get(queue) { (client_ids.join(", ")) } } }
    }
}
