//! The messages that are in no backlog yet: delayed and timed ones, and those of open transactions.

use anyhow::Result;
use maud::{Markup, html};
use retrorocket_client::admin::OpenTransaction;
use retrorocket_remoting::bodies::WaitingTimer;

use super::layout::{age, count, message_link, none, topic_link};
use super::server::Request;
use super::table::{Cell, Column, List, Row, table};
use crate::time::readable_time;

const DELAY_COLUMNS: &[Column] = &[
    Column::Text("Broker"),
    Column::Number("Level"),
    Column::Text("Delay"),
    Column::Number("Messages"),
];

const TIMER_COLUMNS: &[Column] = &[
    Column::Text("Id"),
    Column::Text("Due"),
    Column::Text("Topic"),
    Column::Text("Keys"),
];
const SHOWN_TIMERS: usize = 20;

const TRANSACTION_COLUMNS: &[Column] = &[
    Column::Text("Id"),
    Column::Number("Open for"),
    Column::Text("Topic"),
    Column::Text("Producer group"),
    Column::Text("Keys"),
];

pub(super) async fn page(request: &Request<'_>) -> Result<Markup> {
    let cluster = request.cluster;
    let mut delays = cluster.waiting_delays().await?;
    delays.sort_by_key(|level| std::cmp::Reverse(level.messages));
    let mut delay_rows = Vec::new();
    for level in &delays {
        delay_rows.push(vec![
            Cell::text(&level.broker_name),
            Cell::number(level.level.into()),
            Cell::text(&level.delay),
            Cell::number(level.messages as i64),
        ]);
    }

    let timers = cluster.all_timers().await?;
    let timer_rows = Vec::from_iter(timers.soonest.iter().take(SHOWN_TIMERS).map(timer_row));
    let transactions = cluster.tracked_transactions().await?;
    let is_partial = cluster.is_partial();
    let list = List {
        columns: TRANSACTION_COLUMNS,
        sorted_by: "Open for",
        if_empty: none(
            "No transaction is open.",
            is_partial || !transactions.untracked.is_empty(),
        ),
    };
    Ok(html! {
        h1 { "Waiting" }
        p.muted { "These messages are in no group's backlog yet. Removing their broker would strand them." }
        h2 { "Delayed messages and retries" }
        (table(DELAY_COLUMNS, &delay_rows, none("No delayed message is waiting.", is_partial)))
        h2 { "Timed messages" }
        @if let Some(last_due) = timers.last_due_time {
            p.note { (count(timers.total as i64)) " in all, the soonest first. The last is due at " (readable_time(last_due)) "." }
        }
        (table(TIMER_COLUMNS, &timer_rows, none("No timed message is waiting.", is_partial)))
        h2 { "Open transactions" }
        @if !transactions.untracked.is_empty() {
            p.note { "Java brokers list no transactions: " (transactions.untracked.join(", ")) "." }
        }
        @if transactions.total > transactions.oldest.len() as u64 {
            p.note { "These are the oldest of " (count(transactions.total as i64)) "." }
        }
        (list.render(request, transactions.oldest.iter().map(transaction_row).collect()))
    })
}

fn timer_row(timer: &WaitingTimer) -> Row {
    vec![
        Cell::named(&timer.message_id, message_link(&timer.message_id)),
        Cell::text(&readable_time(timer.due_time)),
        Cell::named(&timer.topic, topic_link(&timer.topic)),
        Cell::named(&timer.keys, html! { span.clip { (timer.keys) } }),
    ]
}

fn transaction_row(open: &OpenTransaction) -> Row {
    vec![
        Cell::named(&open.message_id, message_link(&open.message_id)),
        Cell::ranked(-open.stored_millis, html! { (age(open.stored_millis)) }),
        Cell::named(&open.topic, topic_link(&open.topic)),
        Cell::text(&open.producer_group),
        Cell::named(&open.keys, html! { span.clip { (open.keys) } }),
    ]
}
