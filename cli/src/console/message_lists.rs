//! The pages that list messages: those of a topic, by time or by key, and a group's dead letters.

use anyhow::{Result, anyhow};
use maud::{Markup, html};
use retrorocket_client::MessageQueue;

use super::fields::Fields;
use super::guard::Guard;
use super::layout::{
    Column, PAGE_ROWS, action_form, dead_letters_url, group_link, hidden_input, messages_url,
    problem, problems, table, url,
};
use crate::cluster::Cluster;
use crate::cluster::browse::{PageStart, Preview, SortKey};
use crate::time::{Time, readable_time};

const PREVIEW_CHARACTERS: usize = 60;

const COLUMNS: &[Column] = &[
    Column::Text("Stored"),
    Column::Text("Id"),
    Column::Text("Tag"),
    Column::Text("Keys"),
    Column::Text("Body"),
];

pub(super) async fn search_page(cluster: &Cluster, fields: &Fields) -> Result<Markup> {
    let topic = fields.get("topic");
    let key = fields.get("key");
    let results = if topic.is_empty() {
        Ok(html! {})
    } else if key.is_empty() {
        browse_topic(cluster, topic, fields).await
    } else {
        search_by_key(cluster, topic, key).await
    };
    // The paging links give the time in milliseconds, which the form's time field cannot show.
    let time = fields.get("time");
    let iso_time = time.contains('T').then_some(time);
    Ok(html! {
        h1 { "Messages" }
        .card {
            form.fields action="/messages" {
                label { "Topic" input name="topic" value=(topic) required; }
                label { "Key" input name="key" value=(key); }
                label {
                    "Or from this time"
                    input type="datetime-local" name="time" step="1" value=[iso_time];
                }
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

async fn browse_topic(cluster: &Cluster, topic: &str, fields: &Fields) -> Result<Markup> {
    let queues = cluster.readable_queues(topic).await?;
    let list_url = messages_url(topic);
    browse(cluster, &queues, fields, &list_url, "There is no message.").await
}

async fn search_by_key(cluster: &Cluster, topic: &str, key: &str) -> Result<Markup> {
    let survey = cluster.survey_key(topic, key).await?;
    let previews: Vec<Preview> = survey.found.iter().map(Preview::of).collect();
    Ok(html! {
        (problems(&survey.failures))
        (message_table(&previews, "No message has this key."))
    })
}

pub(super) async fn dead_letters_page(
    cluster: &Cluster,
    guard: &Guard,
    fields: &Fields,
) -> Result<Markup> {
    let group = fields.require("name")?;
    let queues = cluster.dead_letter_queues(group).await?;
    let list_url = dead_letters_url(group);
    let if_empty = "There is no dead letter.";
    let list = browse(cluster, &queues, fields, &list_url, if_empty).await?;
    Ok(html! {
        h1 { small { "Dead letters of" } (group_link(group)) }
        (action_form(guard, "resend", "Resend dead letters", &hidden_input("group", group)))
        (list)
    })
}

/// One page of the messages of `queues`, with links to other pages of the list at `list_url`.
async fn browse(
    cluster: &Cluster,
    queues: &[MessageQueue],
    fields: &Fields,
    list_url: &str,
    if_empty: &str,
) -> Result<Markup> {
    let start = requested_start(fields)?;
    let page = cluster.browse(queues, &start, PAGE_ROWS).await?;

    let page_url = |time: &str, after_id: &str| format!("{list_url}&time={time}&after={after_id}");
    // Later messages can exist only if this page runs forwards and is full.
    let later_url = match (&start, page.found.get(PAGE_ROWS - 1)) {
        (PageStart::After(_), Some(last)) => {
            let SortKey { stored_millis, id } = &last.sort_key;
            Some(page_url(&stored_millis.to_string(), id))
        }
        _ => None,
    };
    Ok(html! {
        (problems(&page.failures))
        (message_table(&page.found, if_empty))
        p.links {
            @if let Some(later_url) = later_url { a.button href=(later_url) { "Later" } }
            a.button href=(page_url("0", "")) { "Oldest" }
            a.button href=(page_url("", "")) { "Newest" }
        }
    })
}

fn requested_start(fields: &Fields) -> Result<PageStart> {
    let time = fields.get("time");
    if time.is_empty() {
        return Ok(PageStart::Newest);
    }
    let time: Time = time.parse().map_err(|cause: &str| anyhow!(cause))?;
    Ok(PageStart::After(SortKey {
        stored_millis: time.bounded_millis() as i64,
        id: fields.get("after").into(),
    }))
}

fn message_table(previews: &[Preview], if_empty: &str) -> Markup {
    let rows: Vec<Markup> = previews.iter().map(message_row).collect();
    table(COLUMNS, &rows, if_empty)
}

fn message_row(preview: &Preview) -> Markup {
    let SortKey { stored_millis, id } = &preview.sort_key;
    let body_start = String::from_utf8_lossy(&preview.body_start);
    let body_start: String = body_start.chars().take(PREVIEW_CHARACTERS).collect();
    html! {
        td { (readable_time(*stored_millis)) }
        td { a href=(url("/message", &[("id", id)])) { code { (id) } } }
        td.clip { (preview.tag) }
        td.clip { (preview.keys) }
        td.clip { (body_start) }
    }
}
