//! The parts that pages share: the frame, links, notices, figures, times and forms.
//!
//! `maud` escapes all text, so names and bodies can go into a page as they are.

use std::time::Duration;

use indicatif::{HumanCount, HumanDuration};
use maud::{DOCTYPE, Markup, html};
use retrorocket_message::UnixMillis;

use super::guard::{Guard, Mode};
use crate::time::local_time;

const ZONE_FORMAT: &str = "UTC%:z";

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
                        (section_link("/waiting", "Waiting", path))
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

/// Fields that are empty are left out.
pub(super) fn url(path: &str, fields: &[(&str, &str)]) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()))
        .finish();
    format!("{path}?{query}")
}

pub(super) fn topic_url(name: &str) -> String {
    url("/topic", &[("name", name)])
}

pub(super) fn group_url(name: &str) -> String {
    url("/group", &[("name", name)])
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

pub(super) fn message_link(id: &str) -> Markup {
    html! { a href=(url("/message", &[("id", id)])) { code { (id) } } }
}

/// Whether a topic is one that brokers make for a group, such as `%RETRY%orders`.
pub(super) fn is_group_topic(name: &str) -> bool {
    name.starts_with('%')
}

pub(super) fn problem(error: &anyhow::Error) -> Markup {
    html! { p.problem { (format!("{error:#}")) } }
}

/// Says which servers a page had to do without.
pub(super) fn absences(notices: &[String]) -> Markup {
    html! {
        @if !notices.is_empty() {
            .problem.absences role="alert" {
                strong { "Some servers are missing from this page." }
                ul { @for notice in notices { li { (notice) } } }
            }
        }
    }
}

/// A page or a change that has failed.
pub(super) fn failed(cause: &str, back_url: &str) -> Markup {
    html! {
        h1 { "That did not work" }
        p.problem { (cause) }
        p.links { a.button href=(back_url) { "Go back" } }
    }
}

/// A number with separators between its thousands.
pub(super) fn count(number: i64) -> String {
    let sign = if number < 0 { "-" } else { "" };
    format!("{sign}{}", HumanCount(number.unsigned_abs()))
}

/// Such as "1 message" or "2,000 messages".
pub(super) fn counted(number: i64, noun: &str) -> String {
    let ending = if number == 1 { "" } else { "s" };
    format!("{} {noun}{ending}", count(number))
}

/// A sum over brokers. One that lacks a broker must not pass for the whole, least of all a zero.
pub(super) fn sum(number: i64, is_partial: bool) -> String {
    match (is_partial, number) {
        (false, _) => count(number),
        (true, 0) => "unknown".into(),
        (true, _) => format!("≥ {}", count(number)),
    }
}

/// Words that say that there is none of something, unless that is not known.
pub(super) fn none(text: &str, is_partial: bool) -> &str {
    if is_partial {
        "Unknown: the servers that answered have none."
    } else {
        text
    }
}

/// How long ago a message was stored.
pub(super) fn age(stored_millis: i64) -> String {
    let age_millis = (UnixMillis::now().get() - stored_millis).max(0);
    HumanDuration(Duration::from_millis(age_millis as u64)).to_string()
}

/// A time in the console's zone, which the script puts into the browser's.
pub(super) fn time(millis: i64) -> Markup {
    let text = local_time(millis, &format!("%Y-%m-%d %H:%M:%S.%3f {ZONE_FORMAT}"));
    html! { time data-millis=(millis) { (text) } }
}

/// The field `time`. The script names the browser's zone in the label, and in the field `zone`.
pub(super) fn time_input(label: &str, value: Option<&str>) -> Markup {
    html! {
        label {
            span { (label) ", in " span.zone { (local_time(UnixMillis::now().get(), ZONE_FORMAT)) } }
            input type="datetime-local" name="time" step="1" value=[value];
        }
        (hidden_input("zone", ""))
    }
}

/// One large figure under its label.
pub(super) fn tile(label: &str, figure: &str) -> Markup {
    html! { .card { span { (label) } strong { (figure) } } }
}

/// A folded form that asks for a change. A read-only console shows nothing in its place.
pub(super) fn action_form(guard: &Guard, action: &str, title: &str, inputs: &Markup) -> Markup {
    html! {
        @if guard.mode() == Mode::ReadWrite {
            details.card {
                summary { (title) }
                (action_button(guard, action, "Continue", inputs))
            }
        }
    }
}

pub(super) fn action_button(guard: &Guard, action: &str, title: &str, inputs: &Markup) -> Markup {
    html! {
        @if guard.mode() == Mode::ReadWrite {
            form.fields method="post" action="/action" {
                (hidden_input("secret", guard.form_secret()))
                (hidden_input("action", action))
                (inputs)
                button { (title) }
            }
        }
    }
}

pub(super) fn hidden_input(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}
