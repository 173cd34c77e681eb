//! What the console can change. Each action is asked about first, and then runs as the `mqadmin` command would.

use std::collections::BTreeSet;
use std::ffi::OsString;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use maud::{Markup, html};
use retrorocket_client::admin::TopicSelection;

use super::layout::{problem, url};
use super::{Console, Fields};
use crate::admin::Tool;
use crate::admin::commands::Command;
use crate::admin::output::Output;

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Line {
    #[command(subcommand)]
    command: Command,
}

/// A value is joined to its option, so that it can never be read as another option.
fn command(name: &str, options: &[(&str, &str)]) -> Result<Command> {
    let options = options
        .iter()
        .map(|(option, value)| OsString::from(format!("--{option}={value}")));
    let line = Line::try_parse_from([name.into()].into_iter().chain(options));
    Ok(line
        .map_err(|error| {
            anyhow::anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
        })?
        .command)
}

struct Action {
    question: String,
    commands: Vec<Command>,
    /// The page to go on to.
    next: String,
}

impl Console {
    pub(super) fn form(&self, action: &str, title: &str, inputs: &Markup) -> Markup {
        html! {
            @if !self.guard.is_read_only {
                details.card {
                    summary { (title) }
                    form.fields method="post" action="/action" {
                        input type="hidden" name="secret" value=(self.guard.form_secret);
                        input type="hidden" name="action" value=(action);
                        (inputs)
                        button { "Continue" }
                    }
                }
            }
        }
    }

    async fn plan(&self, fields: &Fields) -> Result<Action> {
        let (admin, topic, group) = (&self.tool.admin, fields.get("topic"), fields.get("group"));
        let (to_topic, to_group) = (
            url("/topic", &[("name", topic)]),
            url("/group", &[("name", group)]),
        );
        let (question, commands, next) = match fields.get("action") {
            "createTopic" => {
                let (queues, cluster) = (fields.require("queues")?, fields.require("cluster")?);
                ensure!(
                    admin
                        .topics(TopicSelection::All)
                        .await?
                        .iter()
                        .all(|known| known != topic),
                    "{topic} exists already"
                );
                let options = [
                    ("topic", topic),
                    ("clusterName", cluster),
                    ("readQueueNums", queues),
                    ("writeQueueNums", queues),
                ];
                (
                    format!("Create {topic} with {queues} queues on each broker of {cluster}?"),
                    vec![command("updateTopic", &options)?],
                    to_topic,
                )
            }
            "deleteTopic" => {
                let holders = admin.route(topic).await?.topics;
                let holding = admin
                    .brokers()
                    .await?
                    .into_iter()
                    .filter(|broker| holders.contains_key(&broker.name));
                let clusters = BTreeSet::from_iter(holding.filter_map(|broker| broker.cluster));
                let commands = clusters.iter().map(|cluster| {
                    command("deleteTopic", &[("topic", topic), ("clusterName", cluster)])
                });
                (
                    format!(
                        "Delete {topic} with all its messages and offsets? This cannot be undone."
                    ),
                    commands.collect::<Result<_>>()?,
                    "/topics".into(),
                )
            }
            "send" => {
                let body = fields.0.get("body").map_or("", String::as_str);
                let options = [
                    ("topic", topic),
                    ("body", body),
                    ("tags", fields.get("tag")),
                    ("key", fields.get("keys")),
                ];
                let question = format!(
                    "Send {} bytes to {topic}? Its consumers will get them.",
                    body.len()
                );
                (
                    question,
                    vec![command("sendMessage", &options)?],
                    url("/messages", &[("topic", topic)]),
                )
            }
            "reset" => {
                let time = fields.require("time").unwrap_or("now");
                let options = [
                    ("groupName", group),
                    ("topic", fields.require("topic")?),
                    ("timestamp", time),
                ];
                let question =
                    format!("Move {group} to {time} in {topic}? It will skip or repeat messages.");
                (
                    question,
                    vec![command("resetOffsetByTime", &options)?],
                    to_group,
                )
            }
            "resend" => {
                let question = format!(
                    "Deliver again to {group} each of its dead letters that has not been resent?"
                );
                (
                    question,
                    vec![command("resendDeadLetters", &[("groupName", group)])?],
                    to_group,
                )
            }
            other => bail!("there is no action {other:?}"),
        };
        Ok(Action {
            question,
            commands,
            next,
        })
    }

    pub(super) async fn action(&self, fields: &Fields) -> Result<Markup> {
        let Action {
            question,
            commands,
            next,
        } = self.plan(fields).await?;
        if fields.get("confirmed").is_empty() {
            return Ok(html! {
                h1 { "Are you sure?" }
                form.card method="post" action="/action" {
                    p { (question) }
                    @for (name, value) in &fields.0 { input type="hidden" name=(name) value=(value); }
                    p.links { button name="confirmed" value="yes" { "Yes, do it" } a.button href="/" { "Cancel" } }
                }
            });
        }
        let (tool, mut outcome) = (
            Tool::new(self.tool.client.clone(), Output::Kept(Default::default())),
            Ok(()),
        );
        for command in commands {
            outcome = outcome.and(tool.run(command).await);
        }
        let printed = tool.output.into_kept();
        Ok(html! {
            @match &outcome { Ok(()) => h1 { "Done" }, Err(error) => { h1 { "That did not work" } (problem(error)) } }
            @if !printed.is_empty() { pre.card { (printed) } }
            p.links { a.button href=(next) { "Go on" } }
        })
    }
}
