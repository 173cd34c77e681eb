//! The list of consumer groups, and the page of one group: its members, queues and backlog.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use maud::{Markup, html};
use retrorocket_client::MessageQueue;
use retrorocket_client::admin::{Connection, QueueProgress};

use super::guard::Guard;
use super::layout::{
    action_form, age, dead_letters_url, group_link, hidden_input, is_group_topic, none, sum, tile,
    time_input, topic_link,
};
use super::server::{REQUEST_TIMEOUT, Request};
use super::table::{Cell, Column, List, PAGE_ROWS, Row, table};
use crate::cluster::groups::{GROUPS_AT_ONCE, GroupSummary, queue_backlog};

/// Only this many members of a group are asked which queues they read.
const MAX_ASKED_MEMBERS: usize = PAGE_ROWS;

const GROUP_COLUMNS: &[Column] = &[
    Column::Text("Group"),
    Column::Number("Backlog"),
    Column::Number("Oldest unconsumed"),
    Column::Number("Members"),
    Column::Number("Out/s"),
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
    Column::Number("Backlog"),
    Column::Number("Oldest unconsumed"),
    Column::Number("Offset"),
    Column::Text("Read by"),
];

pub(super) async fn list_page(request: &Request<'_>) -> Result<Markup> {
    let cluster = request.cluster;
    let groups = cluster.groups(cluster.group_names().await?).await?;
    let oldest: Vec<_> = stream::iter(&groups)
        .map(|group| cluster.oldest_unconsumed(group))
        .buffered(GROUPS_AT_ONCE)
        .try_collect()
        .await?;
    let is_partial = cluster.is_partial();
    let row = |(group, oldest): (&GroupSummary, BTreeMap<MessageQueue, i64>)| {
        vec![
            Cell::named(&group.name, group_link(&group.name)),
            Cell::sum(group.progress.backlog(), is_partial),
            age_cell(oldest.into_values().min()),
            members_cell(group, is_partial),
            Cell::sum(group.progress.rate, is_partial),
        ]
    };
    let list = List {
        columns: GROUP_COLUMNS,
        sorted_by: "Backlog",
        if_empty: none("There is no group.", is_partial),
    };
    Ok(html! {
        h1 { "Groups" }
        (list.render(request, groups.iter().zip(oldest).map(row).collect()))
    })
}

fn age_cell(stored_millis: Option<i64>) -> Cell {
    stored_millis.map_or_else(Cell::empty, |millis| {
        Cell::ranked(-millis, html! { (age(millis)) })
    })
}

fn members_cell(group: &GroupSummary, is_partial: bool) -> Cell {
    let members = group.connections().len();
    let badge = html! {
        @if members > 0 { span.badge.good { (members) " online" } }
        @else if is_partial { span.badge { "none seen" } }
        @else { span.badge { "offline" } }
    };
    Cell::ranked(members as i64, badge)
}

pub(super) async fn group_page(request: &Request<'_>) -> Result<Markup> {
    let cluster = request.cluster;
    let name = request.fields.require("name")?;
    let group = cluster.group(name).await?;
    let oldest = cluster.oldest_unconsumed(&group).await?;
    let dead_letters: u64 = cluster.dead_letters(name).await?.waiting().iter().sum();
    let members = group.connections();
    let asked_members = &members[..members.len().min(MAX_ASKED_MEMBERS)];
    let owners = cluster
        .queue_owners(name, asked_members, REQUEST_TIMEOUT)
        .await;

    let mut queues: Vec<&QueueProgress> = group.progress.queues.iter().collect();
    // Among equal backlogs, the topics of applications come before the group's retry topic.
    queues.sort_by_key(|row| is_group_topic(&row.queue.topic));
    let queue_rows = queues
        .iter()
        .map(|progress| queue_row(progress, &oldest, &owners));
    let member_rows: Vec<Row> = members.iter().map(member_row).collect();
    let is_partial = cluster.is_partial();
    let list = List {
        columns: QUEUE_COLUMNS,
        sorted_by: "Backlog",
        if_empty: none("The group has no offsets.", is_partial),
    };
    let oldest_age = match oldest.values().min() {
        Some(stored_millis) if is_partial => format!("≥ {}", age(*stored_millis)),
        Some(stored_millis) => age(*stored_millis),
        None if is_partial => "unknown".into(),
        None => "none".into(),
    };
    Ok(html! {
        h1 { small { "Group" } (name) }
        .tiles {
            (tile("Backlog", &sum(group.progress.backlog(), is_partial)))
            (tile("Oldest unconsumed", &oldest_age))
            (tile("Consumed per second", &sum(group.progress.rate, is_partial)))
            (tile("Dead letters waiting", &sum(dead_letters as i64, is_partial)))
        }
        (links(&group))
        (reset_form(request.guard, &group))
        h2 { "Members" }
        (table(MEMBER_COLUMNS, &member_rows, none("The group is offline.", is_partial)))
        h2 { "Queues" }
        (list.render(request, queue_rows.collect()))
    })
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
    let topics = group
        .progress
        .queues
        .iter()
        .map(|progress| &progress.queue.topic);
    let topics: BTreeSet<_> = topics.map(|topic| (is_group_topic(topic), topic)).collect();
    let inputs = html! {
        (hidden_input("group", &group.name))
        label { "Topic" select name="topic" { @for (_, topic) in &topics { option { (topic) } } } }
        (time_input("To this time, or empty to skip the backlog", None))
    };
    html! { @if !topics.is_empty() { (action_form(guard, "reset", "Skip or repeat messages", &inputs)) } }
}

fn member_row(member: &Connection) -> Row {
    vec![
        Cell::new(html! { code { (member.client_id) } }),
        Cell::new(html! { code { (member.address) } }),
        Cell::text(&member.language),
        Cell::text(&member.version),
    ]
}

fn queue_row(
    progress: &QueueProgress,
    oldest: &BTreeMap<MessageQueue, i64>,
    owners: &BTreeMap<MessageQueue, Vec<String>>,
) -> Row {
    let queue = &progress.queue;
    let read_by = owners
        .get(queue)
        .map(|client_ids| client_ids.join(", "))
        .unwrap_or_default();
    vec![
        Cell::named(&queue.topic, topic_link(&queue.topic)),
        Cell::text(&queue.broker_name),
        super::message_lists::queue_cell(queue),
        Cell::number(queue_backlog(progress)),
        age_cell(oldest.get(queue).copied()),
        Cell::number(progress.committed),
        Cell::named(
            &read_by,
            html! { @if !read_by.is_empty() { code { (read_by) } } },
        ),
    ]
}
