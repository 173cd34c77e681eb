//! A group's dead letters, each with its state and with what can be done about it.

use anyhow::Result;
use maud::{Markup, html};
use retrorocket_message::flags::Permission;
use retrorocket_message::names;

use super::guard::Guard;
use super::layout::{action_button, dead_letters_url, group_link, hidden_input, none, sum};
use super::message_lists::{COLUMNS, if_empty, message_row, page_links, requested_anchor};
use super::server::Request;
use super::table::{Cell, Column, PAGE_ROWS, Row, table};
use crate::cluster::Cluster;
use crate::cluster::browse::Preview;
use crate::cluster::dead_letters::{DeadLetters, LetterId, LetterState};
use crate::cluster::topics::permits;

pub(super) async fn page(request: &Request<'_>) -> Result<Markup> {
    let Request {
        cluster,
        guard,
        fields,
        ..
    } = request;
    let group = fields.require("name")?;
    let letters = cluster.dead_letters(group).await?;
    let anchor = requested_anchor(fields)?;
    let page = cluster.browse(&letters.queues(), &anchor, PAGE_ROWS).await;

    let row = |preview| {
        let mut row = vec![state_cell(guard, &letters, preview)];
        row.extend(message_row(preview));
        row
    };
    let rows: Vec<Row> = page.messages.iter().map(row).collect();
    let columns = [&[Column::Text("State")], COLUMNS].concat();
    let waiting: u64 = letters.waiting().iter().sum();
    let is_partial = cluster.is_partial();
    Ok(html! {
        h1 { small { "Dead letters of" } (group_link(group)) }
        (permission_note(cluster, group).await?)
        .links {
            span { "Waiting: " b { (sum(waiting as i64, is_partial)) } }
            @if waiting > 0 {
                (action_button(guard, "resend", "Resend all that wait", &hidden_input("group", group)))
            }
        }
        (table(&columns, &rows, none(if_empty(&anchor, "There is no dead letter."), is_partial)))
        (page_links(&dead_letters_url(group), &anchor, &page))
    })
}

/// A Java broker creates a dead-letter topic without the permission to read it.
async fn permission_note(cluster: &Cluster, group: &str) -> Result<Markup> {
    let topic = names::dead_letter_topic(group);
    let by_broker = cluster.find_route(&topic).await?.map(|route| route.topics);
    let closed = cluster.brokers().await?.iter().find(|broker| {
        let config = by_broker
            .as_ref()
            .and_then(|topics| topics.get(&broker.name));
        let is_closed = config.is_some_and(|config| !permits(config, Permission::READ));
        is_closed && !broker.is_retrorocket()
    });
    Ok(html! {
        @if let Some(broker) = closed {
            p.note {
                "A Java broker lets nobody read dead letters until you run "
                code { "mqadmin updateTopic -c " (broker.cluster) " -t " (topic) " -r 1 -w 1 -p 6" }
            }
        }
    })
}

fn state_cell(guard: &Guard, letters: &DeadLetters, preview: &Preview) -> Cell {
    let letter = LetterId {
        broker_name: preview.queue.broker_name.clone(),
        offset: preview.offset,
        stored_millis: preview.sort_key.stored_millis,
    };
    let state = letters.state(&letter);
    let inputs =
        html! { (hidden_input("group", &letters.group)) (hidden_input("letter", &letter.key())) };
    Cell::new(html! {
        .actions {
            span.badge.bad[state == LetterState::Waiting].good[state == LetterState::Resent] { (state.name()) }
            @if state != LetterState::Resent { (action_button(guard, "resendOne", "Resend", &inputs)) }
            @if state == LetterState::Waiting { (action_button(guard, "discard", "Discard", &inputs)) }
        }
    })
}
