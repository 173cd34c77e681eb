//! Finding and reading messages.

use std::fmt::Write;
use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, anyhow, bail};
use futures_util::{StreamExt, stream};
use maud::{Markup, html};
use retrorocket_client::{ErrorKind, MessageQueue, Position, Received};
use retrorocket_message::names::{self, TOOLS_GROUP};
use retrorocket_message::record::MessageId;

use super::layout::{PAGE_ROWS, link, problem, table, url};
use super::{Console, Fields};
use crate::admin::output::{Time, readable_time};

const SHOWN_BODY_BYTES: usize = 256 << 10;
const PREVIEW_BYTES: usize = 240;
const MAX_INDENT: usize = 16;
const QUEUES_AT_ONCE: usize = 8;

/// What a list keeps of a message.
struct Row {
    /// When it was stored, and its id.
    place: (i64, String),
    cells: Markup,
}

fn row(message: &Received) -> Row {
    let (stored_millis, body) = (message.record().store_time(), message.body());
    let preview: String = String::from_utf8_lossy(&body[..body.len().min(PREVIEW_BYTES)])
        .chars()
        .take(60)
        .collect();
    let cells = html! {
        td { (readable_time(stored_millis)) }
        td { a href=(url("/message", &[("id", &message.id())])) { code { (message.id()) } } }
        td.clip { (message.tag().unwrap_or_default()) }
        td.clip { (message.property("KEYS").unwrap_or_default()) }
        td.clip { (preview) }
    };
    Row {
        place: (stored_millis, message.id()),
        cells,
    }
}

fn list(rows: Vec<Row>, if_empty: &str) -> Markup {
    table(
        &["Stored", "Id", "Tag", "Keys", "Body"],
        rows.into_iter().map(|row| row.cells),
        if_empty,
    )
}

/// Only blanks change: a parsed value would lose the order of keys and the digits of long numbers.
fn indented_json(body: &[u8]) -> Option<String> {
    let text = std::str::from_utf8(body)
        .ok()
        .filter(|text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok())?;
    let (mut out, mut depth, mut is_quoted, mut is_escaped) = (String::new(), 0, false, false);
    let new_line = |depth: usize| format!("\n{}", "  ".repeat(depth.min(MAX_INDENT)));
    for letter in text.chars() {
        match letter {
            _ if is_quoted => {
                (is_quoted, is_escaped) =
                    (is_escaped || letter != '"', !is_escaped && letter == '\\');
                out.push(letter);
            }
            '{' | '[' | ',' => {
                depth += usize::from(letter != ',');
                out += &format!("{letter}{}", new_line(depth));
            }
            '}' | ']' => {
                depth -= 1;
                out += &format!("{}{letter}", new_line(depth));
            }
            ':' => out += ": ",
            _ if letter.is_whitespace() => {}
            _ => {
                is_quoted = letter == '"';
                out.push(letter);
            }
        }
    }
    Some(out)
}

fn hex_dump(bytes: &[u8]) -> String {
    let mut dump = String::new();
    for (line, bytes) in bytes.chunks(16).enumerate() {
        let digits: String = bytes.iter().map(|byte| format!("{byte:02x} ")).collect();
        let letters: String = bytes
            .iter()
            .map(|byte| {
                if byte.is_ascii_graphic() {
                    *byte as char
                } else {
                    '.'
                }
            })
            .collect();
        _ = writeln!(dump, "{:08x}  {digits:<48} {letters}", line * 16);
    }
    dump
}

impl Console {
    /// A page of a queue: after a place, or else its newest.
    async fn read_queue(
        &self,
        queue: &MessageQueue,
        from: Option<&(i64, String)>,
    ) -> Result<Vec<Row>> {
        let mut cursor = self.tool.client.cursor(TOOLS_GROUP, queue, "*").await?;
        let (range, mut rows) = (cursor.range().await?, Vec::new());
        let newest = Position::Offset(range.end.saturating_sub(PAGE_ROWS as u64).max(range.start));
        cursor
            .seek(from.map_or(newest, |from| {
                Position::Time(UNIX_EPOCH + Duration::from_millis(from.0 as u64))
            }))
            .await?;
        while cursor.offset() < range.end && rows.len() < PAGE_ROWS {
            let messages = cursor.pull(Duration::ZERO).await?;
            rows.extend(
                messages
                    .iter()
                    .map(row)
                    .filter(|row| from < Some(&row.place)),
            );
            if messages.is_empty() {
                break;
            }
        }
        Ok(rows)
    }

    /// A page across queues, with a link to the next.
    async fn browse(
        &self,
        queues: &[MessageQueue],
        fields: &Fields,
        link: &str,
        if_empty: &str,
    ) -> Result<Markup> {
        let time = fields.get("time");
        let next = |time: &str, id: &str| format!("{link}&time={time}&after={id}");
        let from = (!time.is_empty())
            .then(|| time.parse::<Time>())
            .transpose()
            .map_err(|it| anyhow!(it))?;
        let from = from.map(|time| {
            (
                time.millis.min(1 << 50) as i64,
                fields.get("after").to_owned(),
            )
        });
        let (answering, failures) = self.answering().await?;
        let queues = queues.iter().filter(|queue| {
            answering
                .iter()
                .any(|broker| broker.name == queue.broker_name)
        });
        let mut pages = stream::iter(queues)
            .map(|queue| self.read_queue(queue, from.as_ref()))
            .buffer_unordered(QUEUES_AT_ONCE);
        let (mut rows, mut failure) = (Vec::new(), None);
        while let Some(page) = pages.next().await {
            page.map_or_else(|error| failure = Some(error), |page| rows.extend(page));
            rows.sort_by(|a, b| {
                if from.is_some() {
                    a.place.cmp(&b.place)
                } else {
                    b.place.cmp(&a.place)
                }
            });
            rows.truncate(PAGE_ROWS);
        }

        let later = rows
            .get(PAGE_ROWS - 1)
            .filter(|_| from.is_some())
            .map(|last| next(&last.place.0.to_string(), &last.place.1));
        Ok(html! {
            (failures)
            @if let Some(error) = &failure { (problem(error)) }
            (list(rows, if_empty))
            p.links {
                @if let Some(later) = later { a.button href=(later) { "Later" } }
                a.button href=(next("0", "")) { "Oldest" }
                a.button href=(next("", "")) { "Newest" }
            }
        })
    }

    pub(super) async fn messages(&self, fields: &Fields) -> Result<Markup> {
        let [topic, key, time] = ["topic", "key", "time"].map(|name| fields.get(name));
        let search = async {
            if key.is_empty() {
                let link = url("/messages", &[("topic", topic)]);
                return self
                    .browse(
                        &self.tool.client.queues(topic).await?,
                        fields,
                        &link,
                        "There is no message.",
                    )
                    .await;
            }
            let brokers = self.tool.admin.route(topic).await?.brokers;
            let (found, failures) = self
                .ask_each(&brokers, async |broker| {
                    broker.find_by_key(topic, key).await
                })
                .await;
            Ok(
                html! { (failures) (list(found.iter().flatten().map(row).collect(), "No message has this key.")) },
            )
        };
        Ok(html! {
            h1 { "Messages" }
            .card {
                form.fields action="/messages" {
                    label { "Topic" input name="topic" value=(topic) required; }
                    label { "Key" input name="key" value=(key); }
                    label { "Or from this time" input type="datetime-local" name="time" step="1" value=[time.contains('T').then_some(time)]; }
                    button { "Find" }
                }
                form.fields action="/message" { label { "Message id" input name="id" size="36" required; } button { "Open" } }
            }
            @if !topic.is_empty() { (search.await.unwrap_or_else(|error| problem(&error))) }
        })
    }

    pub(super) async fn dead_letters(&self, fields: &Fields) -> Result<Markup> {
        let (group, topic) = (
            fields.require("name")?,
            names::dead_letter_topic(fields.get("name")),
        );
        let brokers = match self.tool.admin.route(&topic).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => Vec::new(),
            route => route?.brokers,
        };
        let queues: Vec<_> = brokers
            .iter()
            .map(|broker| MessageQueue::new(&topic, &broker.name, 0))
            .collect();

        Ok(html! {
            h1 { small { "Dead letters of" } (link("group", group)) }
            (self.form("resend", "Resend dead letters", &html! { input type="hidden" name="group" value=(group); }))
            (self.browse(&queues, fields, &url("/dead-letters", &[("name", group)]), "There is no dead letter.").await?)
        })
    }

    /// An id holds an address, and a link must not be able to send the console anywhere else.
    async fn require_own_broker(&self, id: &str) -> Result<()> {
        let host = SocketAddr::from(
            id.parse::<MessageId>()
                .map_err(|cause| anyhow!(cause))?
                .host,
        );
        for address in self
            .tool
            .admin
            .brokers()
            .await?
            .iter()
            .flat_map(|broker| broker.addresses.values())
        {
            if tokio::net::lookup_host(address)
                .await
                .into_iter()
                .flatten()
                .any(|known| known == host)
            {
                return Ok(());
            }
        }
        bail!("this message was stored by {host}, which is not a registered broker")
    }

    pub(super) async fn message(&self, fields: &Fields) -> Result<Markup> {
        let id = fields.require("id")?;
        self.require_own_broker(id).await?;
        let message = self.tool.admin.message(id).await?;
        let (record, body) = (
            message.record(),
            &message.body()[..message.body().len().min(SHOWN_BODY_BYTES)],
        );

        let is_binary = std::str::from_utf8(body).is_err_and(|error| error.error_len().is_some());
        let (view, text) = match (fields.get("view"), indented_json(body)) {
            ("json" | "", Some(json)) => ("json", json),
            (view, _) if view == "hex" || (view.is_empty() && is_binary) => ("hex", hex_dump(body)),
            _ => ("text", String::from_utf8_lossy(body).into()),
        };
        let mut tracks = Vec::new();
        for group in self
            .tool
            .admin
            .at(&record.id().host.to_string())
            .groups_of(&message.queue().topic)
            .await?
        {
            let state = self
                .consumption(&message, &group)
                .await
                .unwrap_or_else(|error| problem(&error));
            tracks.push(html! { td { (link("group", &group)) } td { (state) } });
        }
        let facts = [
            ("Queue", record.queue_id().to_string()),
            ("Offset", message.offset().to_string()),
            (
                "Sent",
                format!(
                    "{} by {}",
                    readable_time(record.born_time()),
                    record.born_host()
                ),
            ),
            (
                "Stored",
                format!(
                    "{} by {}",
                    readable_time(record.store_time()),
                    record.id().host
                ),
            ),
            ("Retries", message.retries().to_string()),
        ];
        Ok(html! {
            h1 { small { "Message" } code { (id) } }
            .columns {
                dl.card {
                    dt { "Topic" } dd { (link("topic", &message.queue().topic)) }
                    @for (name, value) in facts { dt { (name) } dd { (value) } }
                    @for (name, value) in message.properties() { dt { code { (name) } } dd { (value) } }
                }
                (table(&["Group", "State"], tracks, "No group reads this topic."))
            }
            h2 { "Body" }
            p.links {
                @for name in ["text", "json", "hex"] {
                    a.button href=(url("/message", &[("id", id), ("view", name)])) aria-current=[(name == view).then_some("true")] { (name) }
                }
                span.muted { (message.body().len()) " bytes" @if body.len() < message.body().len() { ", of which the first " (body.len()) " are shown" } }
            }
            pre.card { (text) }
        })
    }

    /// Unlike the original's tracks, this also tells about a group that is offline.
    async fn consumption(&self, message: &Received, group: &str) -> Result<Markup> {
        let is_filtered = self
            .tool
            .track(message, group)
            .await
            .is_ok_and(|track| track == "SUBSCRIBED_BUT_FILTERD");
        Ok(match self.tool.has_passed(message, group).await? {
            true if is_filtered => html! { span.badge { "filtered out" } },
            true => html! { span.badge.good { "consumed" } },
            false => html! { span.badge.master { "not yet" } },
        })
    }
}

#[test]
fn json_keeps_its_tokens() {
    let indented =
        indented_json(br#"{"b":[123456789012345678901234, 10.10],"a":"\",{ "}"#).unwrap();
    assert_eq!(
        indented,
        "{\n  \"b\": [\n    123456789012345678901234,\n    10.10\n  ],\n  \"a\": \"\\\",{ \"\n}"
    );
}
