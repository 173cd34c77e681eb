//! Lists of messages: those of a topic or a queue by time, and those with a key.

use anyhow::{Result, ensure};
use maud::{Markup, html};
use retrorocket_client::MessageQueue;

use super::fields::Fields;
use super::layout::{message_link, none, problem, time, time_input, url};
use super::server::Request;
use super::table::{Cell, Column, PAGE_ROWS, Row, table};
use crate::cluster::browse::{Anchor, Page, Preview, SortKey};

const PREVIEW_CHARACTERS: usize = 60;

pub(super) const COLUMNS: &[Column] = &[
    Column::Text("Stored"),
    Column::Text("Id"),
    Column::Text("Queue and offset"),
    Column::Text("Tag"),
    Column::Text("Keys"),
    Column::Text("Body"),
];

/// What the field `queue` calls a queue.
fn queue_name(queue: &MessageQueue) -> String {
    format!("{}/{}", queue.broker_name, queue.queue_id)
}

/// A queue's id, which leads to its messages.
pub(super) fn queue_cell(queue: &MessageQueue) -> Cell {
    let link = url(
        "/messages",
        &[("topic", &queue.topic), ("queue", &queue_name(queue))],
    );
    Cell::ranked(
        queue.queue_id.into(),
        html! { a href=(link) { (queue.queue_id) } },
    )
}

pub(super) async fn search_page(request: &Request<'_>) -> Result<Markup> {
    let fields = request.fields;
    let topic = fields.get("topic");
    let key = fields.get("key");
    let results = if topic.is_empty() {
        request.cluster.brokers().await.map(|_| html! {})
    } else if key.is_empty() {
        browse_topic(request, topic).await
    } else {
        search_by_key(request, topic, key).await
    };
    // The paging links give the time in milliseconds, which the form's time field cannot show.
    let typed_time = Some(fields.get("time")).filter(|time| time.contains('T'));
    Ok(html! {
        h1 { "Messages" }
        .card {
            form.fields action="/messages" {
                label { "Topic" input name="topic" value=(topic) required; }
                label { "Key" input name="key" value=(key); }
                label { "Or queue" input name="queue" value=(fields.get("queue")) placeholder="broker-a/0"; }
                (time_input("From this time", typed_time))
                button { "Find" }
            }
            form.fields action="/message" {
                label { "Message id" input name="id" size="36" required; }
                button { "Open" }
            }
        }
        (results.unwrap_or_else(|error| problem(&error)))
    })
}

async fn browse_topic(request: &Request<'_>, topic: &str) -> Result<Markup> {
    let cluster = request.cluster;
    let mut queues = cluster.queues_of(topic).await?;
    let only = request.fields.get("queue");
    if !only.is_empty() {
        queues.retain(|queue| queue_name(queue) == only);
        ensure!(
            !queues.is_empty(),
            "no broker that answers has the queue {only} of {topic}"
        );
    }
    let anchor = requested_anchor(request.fields)?;
    let page = cluster.browse(&queues, &anchor, PAGE_ROWS).await;
    let rows: Vec<Row> = page.messages.iter().map(message_row).collect();
    let list_url = url("/messages", &[("topic", topic), ("queue", only)]);
    Ok(html! {
        (table(COLUMNS, &rows, none(if_empty(&anchor, "There is no message."), cluster.is_partial())))
        (page_links(&list_url, &anchor, &page))
    })
}

async fn search_by_key(request: &Request<'_>, topic: &str, key: &str) -> Result<Markup> {
    let cluster = request.cluster;
    let matches = cluster.messages_with_key(topic, key).await?;
    let mut previews = Vec::new();
    for (broker_name, messages) in &matches.by_broker {
        previews.extend(
            messages
                .iter()
                .map(|message| Preview::of(broker_name, message)),
        );
    }
    previews.sort_by(|left, right| right.sort_key.cmp(&left.sort_key));
    let rows: Vec<Row> = previews.iter().map(message_row).collect();
    Ok(html! {
        @if let Some(notice) = matches.notice() { p.note { "Note: " (notice) } }
        (table(COLUMNS, &rows, none("No message has this key.", cluster.is_partial())))
    })
}

pub(super) fn requested_anchor(fields: &Fields) -> Result<Anchor> {
    let Some(time) = fields.time()? else {
        return Ok(Anchor::Newest);
    };
    let key_with = |id: &str| SortKey {
        stored_millis: time.bounded_millis() as i64,
        id: id.into(),
    };
    Ok(match fields.get("before") {
        "" => Anchor::After(key_with(fields.get("after"))),
        id => Anchor::Before(key_with(id)),
    })
}

/// Only a page of the newest messages can show that there are none at all.
pub(super) fn if_empty<'a>(anchor: &Anchor, none_at_all: &'a str) -> &'a str {
    match anchor {
        Anchor::Newest => none_at_all,
        Anchor::Before(_) => "There is nothing before this time.",
        Anchor::After(_) => "There is nothing from this time on.",
    }
}

/// Links to the other pages of the list at `list_url`.
pub(super) fn page_links(list_url: &str, anchor: &Anchor, page: &Page) -> Markup {
    let link = |side: &str, next_to: &Preview| {
        let SortKey { stored_millis, id } = &next_to.sort_key;
        format!("{list_url}&time={stored_millis}&{side}={id}")
    };
    let (has_later, has_earlier) = match anchor {
        Anchor::Newest => (false, page.has_more),
        Anchor::Before(_) => (true, page.has_more),
        Anchor::After(key) => (page.has_more, key.stored_millis > 0),
    };
    html! {
        p.links {
            a.button href=(list_url) { "Newest" }
            @if let Some(newest) = page.messages.first().filter(|_| has_later) {
                a.button href=(link("after", newest)) { "Later" }
            }
            @if let Some(oldest) = page.messages.last().filter(|_| has_earlier) {
                a.button href=(link("before", oldest)) { "Earlier" }
            }
            a.button href={ (list_url) "&time=0" } { "Oldest" }
        }
    }
}

pub(super) fn message_row(preview: &Preview) -> Row {
    let body_start = String::from_utf8_lossy(&preview.body_start);
    let body_start: String = body_start.chars().take(PREVIEW_CHARACTERS).collect();
    let clipped = |text: &str| Cell::new(html! { @if !text.is_empty() { span.clip { (text) } } });
    vec![
        Cell::new(time(preview.sort_key.stored_millis)),
        Cell::new(message_link(&preview.sort_key.id)),
        Cell::text(&format!(
            "{} at {}",
            queue_name(&preview.queue),
            preview.offset
        )),
        clipped(&preview.tag),
        clipped(&preview.keys),
        clipped(&body_start),
    ]
}
