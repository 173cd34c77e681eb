//! The parts that pages share: the frame, links, notices, tables and forms.
//!
//! `maud` escapes all text, so names and bodies can go into a page as they are.

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};
use maud::{DOCTYPE, Markup, html};
use retrorocket_message::UnixMillis;

use super::fields::Fields;
use super::guard::{Guard, Mode};

pub(super) const PAGE_ROWS: usize = 50;

pub(super) fn frame(path: &str, mode: Mode, content: &Markup) -> Markup {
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
                    nav {
                        (section_link("/", "Overview", path))
                        (section_link("/topics", "Topics", path))
                        (section_link("/groups", "Groups", path))
                        (section_link("/messages", "Messages", path))
                    }
                    @if mode == Mode::ReadOnly { span.badge { "read-only" } }
                }
                main { (content) }
            }
        }
    }
}

fn section_link(section_path: &str, title: &str, current_path: &str) -> Markup {
    // The page of one item, such as `/topic`, belongs to the section of its list, `/topics`.
    let item_path = section_path.strip_suffix('s');
    let is_current = section_path == current_path || item_path == Some(current_path);
    html! { a href=(section_path) aria-current=[is_current.then_some("page")] { (title) } }
}

pub(super) fn url(path: &str, fields: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields)
        .finish();
    format!("{path}?{query}")
}

pub(super) fn topic_url(name: &str) -> String {
    url("/topic", &[("name", name)])
}

pub(super) fn group_url(name: &str) -> String {
    url("/group", &[("name", name)])
}

pub(super) fn messages_url(topic: &str) -> String {
    url("/messages", &[("topic", topic)])
}

pub(super) fn dead_letters_url(group: &str) -> String {
    url("/dead-letters", &[("name", group)])
}

pub(super) fn topic_link(name: &str) -> Markup {
    html! { a href=(topic_url(name)) { (name) } }
}

pub(super) fn group_link(name: &str) -> Markup {
    html! { a href=(group_url(name)) { (name) } }
}

/// Whether a topic is one that brokers make for a group, such as `%RETRY%orders`.
pub(super) fn is_group_topic(name: &str) -> bool {
    name.starts_with('%')
}

pub(super) fn problem(error: &anyhow::Error) -> Markup {
    html! { p.problem { (format!("{error:#}")) } }
}

/// A notice for each failure of a survey.
pub(super) fn problems(failures: &[retrorocket_client::Error]) -> Markup {
    html! { @for failure in failures { (problem(&failure.clone().into())) } }
}

/// The heading and the notice of a page or an action that has failed.
pub(super) fn failed(error: &anyhow::Error) -> Markup {
    html! { h1 { "That did not work" } (problem(error)) }
}

/// A number with separators between its thousands.
pub(super) fn count(number: i64) -> String {
    let sign = if number < 0 { "-" } else { "" };
    format!("{sign}{}", HumanCount(number.unsigned_abs()))
}

/// How long ago a message was stored, or nothing if there is no message.
pub(super) fn age(stored_millis: Option<i64>) -> String {
    let Some(stored_millis) = stored_millis else {
        return String::new();
    };
    let age_millis = (UnixMillis::now().get() - stored_millis).max(0);
    HumanDuration(Duration::from_millis(age_millis as u64)).to_string()
}

/// One large figure under its label.
pub(super) fn tile(label: &str, figure: &str) -> Markup {
    html! { .card { span { (label) } strong { (figure) } } }
}

/// A table's column, with its heading.
pub(super) enum Column {
    Text(&'static str),
    Number(&'static str),
}

/// Each row holds only its cells. Without rows, the text `if_empty` stands in for the table.
pub(super) fn table(columns: &[Column], rows: &[Markup], if_empty: &str) -> Markup {
    html! {
        .card.scroll {
            @if rows.is_empty() {
                p.empty { (if_empty) }
            } @else {
                table {
                    thead { tr { @for column in columns { (heading(column)) } } }
                    tbody { @for row in rows { tr { (row) } } }
                }
            }
        }
    }
}

fn heading(column: &Column) -> Markup {
    let (Column::Text(text) | Column::Number(text)) = column;
    html! { th.number[matches!(column, Column::Number(_))] { (text) } }
}

pub(super) fn number_cell(number: i64) -> Markup {
    html! { td.number { (count(number)) } }
}

/// A folded form that posts to `/action`. A read-only console shows nothing in its place.
pub(super) fn action_form(guard: &Guard, action: &str, title: &str, inputs: &Markup) -> Markup {
    html! {
        @if guard.mode() == Mode::ReadWrite {
            details.card {
                summary { (title) }
                form.fields method="post" action="/action" {
                    (hidden_input("secret", guard.form_secret()))
                    (hidden_input("action", action))
                    (inputs)
                    button { "Continue" }
                }
            }
        }
    }
}

pub(super) fn hidden_input(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}

/// One page of a list, and the controls that search the list and turn its pages.
pub(super) struct Paged<T> {
    pub(super) items: Vec<T>,
    pub(super) controls: Markup,
}

/// Keeps the items whose `search_text` matches the request's search, and cuts out its page.
pub(super) fn paged<T>(
    path: &str,
    fields: &Fields,
    mut items: Vec<T>,
    search_text: fn(&T) -> String,
) -> Paged<T> {
    let search = fields.get("search").to_lowercase();
    items.retain(|item| search_text(item).to_lowercase().contains(&search));
    let page = requested_page(fields, items.len());
    let controls = page_controls(path, fields, page, items.len());
    items.drain(..(page - 1) * PAGE_ROWS);
    items.truncate(PAGE_ROWS);
    Paged { items, controls }
}

/// Pages count from 1, and an empty list has one page.
fn page_count(item_count: usize) -> usize {
    item_count.div_ceil(PAGE_ROWS).max(1)
}

fn requested_page(fields: &Fields, item_count: usize) -> usize {
    let page = fields.get("page").parse().unwrap_or(1);
    page.clamp(1, page_count(item_count))
}

fn page_controls(path: &str, fields: &Fields, page: usize, item_count: usize) -> Markup {
    let name = fields.get("name");
    let search = fields.get("search");
    let pages = page_count(item_count);
    let page_url = |page: usize| {
        let page = page.to_string();
        url(path, &[("name", name), ("search", search), ("page", &page)])
    };
    html! {
        form.toolbar action=(path) {
            (hidden_input("name", name))
            input type="search" name="search" value=(search)
                placeholder="Search" aria-label="Search";
            span.muted {
                (count(item_count as i64)) " in all"
                @if pages > 1 { ", page " (page) " of " (pages) }
            }
            @if page > 1 { a.button href=(page_url(page - 1)) { "Previous" } }
            @if page < pages { a.button href=(page_url(page + 1)) { "Next" } }
        }
    }
}
