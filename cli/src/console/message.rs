//! The page of one message: its properties, which groups have consumed it, and its body.

use std::net::SocketAddr;

use anyhow::{Result, anyhow, ensure};
use maud::{Markup, html};
use retrorocket_client::Received;
use retrorocket_message::MessageId;

use super::body_views::{self, View};
use super::layout::{group_link, problem, time, topic_link, url};
use super::server::Request;
use super::table::{Cell, Column, Row, table};
use crate::cluster::Cluster;
use crate::cluster::tracks::Consumption;

const MAX_SHOWN_BODY_BYTES: usize = 256 << 10;
const GROUP_COLUMNS: &[Column] = &[Column::Text("Group"), Column::Text("State")];

pub(super) async fn page(request: &Request<'_>) -> Result<Markup> {
    let Request {
        cluster, fields, ..
    } = request;
    let id = fields.require("id")?;
    require_registered_host(cluster, id).await?;
    let message = cluster.message(id).await?;
    // An account may be allowed to read a message, but not to see who else does.
    let groups = groups_table(cluster, &message).await;
    let groups = groups.unwrap_or_else(
        |error| html! { p.problem { "The groups are not shown: " (format!("{error:#}")) } },
    );
    Ok(html! {
        h1 { small { "Message" } code { (id) } }
        .columns {
            (details(&message))
            (groups)
        }
        (body_section(id, message.body(), fields.get("view")))
    })
}

async fn groups_table(cluster: &Cluster, message: &Received) -> Result<Markup> {
    let mut rows = Vec::new();
    for group in cluster.groups_of_message(message).await? {
        let consumption = cluster.consumption(message, &group).await;
        rows.push(group_row(&group, &consumption));
    }
    Ok(table(GROUP_COLUMNS, &rows, "No group reads this topic."))
}

/// An id holds an address. A forged link must not make the console connect to any other host.
async fn require_registered_host(cluster: &Cluster, id: &str) -> Result<()> {
    let id = id.parse::<MessageId>().map_err(|cause| anyhow!(cause))?;
    let host = SocketAddr::from(id.host);
    ensure!(
        cluster.is_registered(host).await?,
        "this message was stored by {host}, which is not a registered broker"
    );
    Ok(())
}

fn details(message: &Received) -> Markup {
    let record = message.record();
    html! {
        dl.card {
            dt { "Topic" } dd { (topic_link(&message.queue().topic)) }
            dt { "Queue" } dd { (record.queue_id()) }
            dt { "Offset" } dd { (message.offset()) }
            dt { "Sent" }
            dd { (time(record.born_time().get())) " by " (record.born_host()) }
            dt { "Stored" }
            dd { (time(record.store_time().get())) " by " (record.id().host) }
            dt { "Retries" } dd { (message.retries()) }
            @for (name, value) in message.properties() { dt { code { (name) } } dd { (value) } }
        }
    }
}

fn group_row(group: &str, consumption: &Result<Consumption>) -> Row {
    let state = html! {
        @match consumption {
            Ok(Consumption::NotYet) => span.badge.master { "not yet" },
            Ok(Consumption::FilteredOut) => span.badge { "filtered out" },
            Ok(Consumption::Consumed) => span.badge.good { "consumed" },
            Err(error) => (problem(error)),
        }
    };
    vec![Cell::new(group_link(group)), Cell::new(state)]
}

fn body_section(id: &str, body: &[u8], requested_view: &str) -> Markup {
    let shown = &body[..body.len().min(MAX_SHOWN_BODY_BYTES)];
    let rendered = body_views::render(shown, requested_view);
    html! {
        h2 { "Body" }
        p.links {
            @for view in View::ALL {
                @let view_url = url("/message", &[("id", id), ("view", view.name())]);
                @let current = (view == rendered.view).then_some("true");
                a.button href=(view_url) aria-current=[current] { (view.name()) }
            }
            span.muted {
                (body.len()) " bytes"
                @if shown.len() < body.len() { ", of which the first " (shown.len()) " are shown" }
            }
        }
        pre.card { (rendered.text) }
    }
}
