//! What pages share. `maud` escapes all text.

use std::time::Duration;

use maud::{DOCTYPE, Markup, html};
use retrorocket_message::now_millis;

use super::Fields;

pub(super) const PAGE_ROWS: usize = 50;
const SECTIONS: [(&str, &str); 4] = [
    ("/", "Overview"),
    ("/topics", "Topics"),
    ("/groups", "Groups"),
    ("/messages", "Messages"),
];

pub(super) fn frame(path: &str, is_read_only: bool, content: &Markup) -> Markup {
    let is_current = |link: &str| link == path || link.strip_suffix('s') == Some(path);
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Retrorocket" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/console.css";
                script src="/console.js" defer {}
            }
            body {
                header {
                    a.brand href="/" { "Retro" b { "rocket" } }
                    nav { @for (link, name) in SECTIONS { a href=(link) aria-current=[is_current(link).then_some("page")] { (name) } } }
                    @if is_read_only { span.badge { "read-only" } }
                }
                main { (content) }
            }
        }
    }
}

pub(super) fn url(path: &str, fields: &[(&str, &str)]) -> String {
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(fields)
            .finish()
    )
}

/// A link to the page of a `topic` or a `group`.
pub(super) fn link(kind: &str, name: &str) -> Markup {
    html! { a href=(url(&format!("/{kind}"), &[("name", name)])) { (name) } }
}

pub(super) fn problem(error: &anyhow::Error) -> Markup {
    html! { p.problem { (format!("{error:#}")) } }
}

pub(super) fn count(number: i64) -> String {
    format!(
        "{}{}",
        if number < 0 { "-" } else { "" },
        indicatif::HumanCount(number.unsigned_abs())
    )
}

pub(super) fn age(stored_millis: Option<i64>) -> String {
    let age = |millis: i64| {
        indicatif::HumanDuration(Duration::from_millis((now_millis() - millis).max(0) as u64))
    };
    stored_millis
        .map(|millis| age(millis).to_string())
        .unwrap_or_default()
}

/// A heading that starts with `#` is that of a column of numbers.
pub(super) fn table(
    headings: &[&str],
    rows: impl IntoIterator<Item = Markup>,
    if_empty: &str,
) -> Markup {
    let rows: Vec<Markup> = rows.into_iter().collect();
    html! {
        .card.scroll {
            @if rows.is_empty() { p.empty { (if_empty) } } @else {
                table {
                    thead { tr { @for heading in headings { th.number[heading.starts_with('#')] { (heading.trim_start_matches('#')) } } } }
                    tbody { @for row in rows { tr { (row) } } }
                }
            }
        }
    }
}

/// The items that match the search and lie on the page that was asked for, and the controls for both.
pub(super) fn paged<T>(
    path: &str,
    fields: &Fields,
    mut items: Vec<T>,
    text: impl Fn(&T) -> String,
) -> (Vec<T>, Markup) {
    let (name, search) = (fields.get("name"), fields.get("search"));
    items.retain(|item| text(item).to_lowercase().contains(&search.to_lowercase()));
    let pages = items.len().div_ceil(PAGE_ROWS).max(1);
    let page = fields.get("page").parse().unwrap_or(1).clamp(1, pages);
    let to = |page: usize| {
        url(
            path,
            &[
                ("name", name),
                ("search", search),
                ("page", &page.to_string()),
            ],
        )
    };
    let controls = html! {
        form.toolbar action=(path) {
            input type="hidden" name="name" value=(name);
            input type="search" name="search" value=(search) placeholder="Search" aria-label="Search";
            span.muted { (count(items.len() as i64)) " in all" @if pages > 1 { ", page " (page) " of " (pages) } }
            @if page > 1 { a.button href=(to(page - 1)) { "Previous" } }
            @if page < pages { a.button href=(to(page + 1)) { "Next" } }
        }
    };
    (
        items
            .into_iter()
            .skip((page - 1) * PAGE_ROWS)
            .take(PAGE_ROWS)
            .collect(),
        controls,
    )
}
