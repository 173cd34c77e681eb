//! What the console can change.
//!
//! A form is posted twice. The first post only asks whether the user is sure. The second runs the
//! action, and shows what the `mqadmin` command for it would have printed.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;

use anyhow::{Result, anyhow, bail, ensure};
use maud::{Markup, html};
use retrorocket_client::Message;
use retrorocket_client::admin::Topic;

use super::fields::Fields;
use super::layout::{failed, group_url, hidden_input, messages_url, topic_url};
use crate::cluster::Cluster;
use crate::cluster::brokers::Target;
use crate::cluster::dead_letters::DeadLetterAction;
use crate::cluster::offsets::{Direction, Reset};
use crate::operations;
use crate::output::Output;

enum Action {
    CreateTopic {
        topic: Topic,
        target: Target,
    },
    DeleteTopic {
        topic: String,
        cluster_names: BTreeSet<String>,
    },
    Send(Message),
    ResetOffsets(Reset),
    ResendDeadLetters {
        group: String,
    },
}

/// A form that has been checked.
struct Plan {
    question: String,
    action: Action,
    /// The page to offer once the action has run.
    next_url: String,
}

pub(super) async fn page(cluster: &Cluster, fields: &Fields) -> Result<Markup> {
    let plan = match fields.get("action") {
        "createTopic" => plan_create_topic(cluster, fields).await?,
        "deleteTopic" => plan_delete_topic(cluster, fields).await?,
        "send" => plan_send(fields),
        "reset" => plan_reset(fields)?,
        "resend" => plan_resend(fields),
        other => bail!("there is no action {other:?}"),
    };
    if fields.get("confirmed").is_empty() {
        return Ok(confirmation(&plan.question, fields));
    }

    let report = RefCell::default();
    let result = run(cluster, &Output::Captured(&report), plan.action).await;
    let report = report.into_inner();
    Ok(html! {
        @match &result {
            Ok(()) => h1 { "Done" },
            Err(error) => (failed(error)),
        }
        @if !report.is_empty() { pre.card { (report) } }
        p.links { a.button href=(plan.next_url) { "Go on" } }
    })
}

fn confirmation(question: &str, fields: &Fields) -> Markup {
    html! {
        h1 { "Are you sure?" }
        form.card method="post" action="/action" {
            p { (question) }
            @for (name, value) in fields.all() { (hidden_input(name, value)) }
            p.links {
                button name="confirmed" value="yes" { "Yes, do it" }
                a.button href="/" { "Cancel" }
            }
        }
    }
}

async fn run(cluster: &Cluster, out: &Output<'_>, action: Action) -> Result<()> {
    match action {
        Action::CreateTopic { topic, target } => {
            operations::update_topic(cluster, out, &target, &topic).await
        }
        Action::DeleteTopic {
            topic,
            cluster_names,
        } => {
            // A failure in one cluster does not spare the others. The first failure is shown.
            let mut result = Ok(());
            for cluster_name in &cluster_names {
                let deleted = operations::delete_topic(cluster, out, &topic, cluster_name).await;
                result = result.and(deleted);
            }
            result
        }
        Action::Send(message) => operations::send_message(cluster, out, message).await,
        Action::ResetOffsets(reset) => operations::reset_offsets(cluster, out, reset).await,
        Action::ResendDeadLetters { group } => {
            operations::dead_letters(cluster, out, &group, DeadLetterAction::Resend).await
        }
    }
}

async fn plan_create_topic(cluster: &Cluster, fields: &Fields) -> Result<Plan> {
    let topic = fields.get("topic");
    let queues = fields.require("queues")?;
    let cluster_name = fields.require("cluster")?;
    // The same request replaces the configuration of a topic that exists.
    let existing = cluster.topic_names().await?;
    ensure!(
        !existing.iter().any(|name| name == topic),
        "{topic} exists already"
    );
    Ok(Plan {
        question: format!("Create {topic} with {queues} queues on each broker of {cluster_name}?"),
        action: Action::CreateTopic {
            topic: Topic::new(topic, parse_queue_count(queues)?),
            target: Target::Cluster(cluster_name.into()),
        },
        next_url: topic_url(topic),
    })
}

async fn plan_delete_topic(cluster: &Cluster, fields: &Fields) -> Result<Plan> {
    let topic = fields.get("topic");
    Ok(Plan {
        question: format!(
            "Delete {topic} with all its messages and offsets? This cannot be undone."
        ),
        action: Action::DeleteTopic {
            topic: topic.into(),
            cluster_names: cluster.cluster_names_of_topic(topic).await?,
        },
        next_url: "/topics".into(),
    })
}

fn plan_send(fields: &Fields) -> Plan {
    let topic = fields.get("topic");
    let body = fields.get_untrimmed("body");
    let message = operations::new_message(topic, body, fields.get("tag"), fields.get("keys"));
    Plan {
        question: format!(
            "Send {} bytes to {topic}? Its consumers will get them.",
            body.len()
        ),
        action: Action::Send(message),
        next_url: messages_url(topic),
    }
}

fn plan_reset(fields: &Fields) -> Result<Plan> {
    let group = fields.get("group");
    let topic = fields.require("topic")?;
    let time = match fields.get("time") {
        "" => "now",
        time => time,
    };
    let reset = Reset {
        group: group.into(),
        topic: topic.into(),
        time: time
            .parse()
            .map_err(|cause| invalid_value(time, "--timestamp <TIME>", &cause))?,
        direction: Direction::Either,
    };
    Ok(Plan {
        question: format!("Move {group} to {time} in {topic}? It will skip or repeat messages."),
        action: Action::ResetOffsets(reset),
        next_url: group_url(group),
    })
}

fn plan_resend(fields: &Fields) -> Plan {
    let group = fields.get("group");
    Plan {
        question: format!(
            "Deliver again to {group} each of its dead letters that has not been resent?"
        ),
        action: Action::ResendDeadLetters {
            group: group.into(),
        },
        next_url: group_url(group),
    }
}

fn parse_queue_count(text: &str) -> Result<i32> {
    let invalid = |cause: &dyn Display| invalid_value(text, "--readQueueNums <READ_QUEUES>", cause);
    let count: i64 = text.parse().map_err(|cause| invalid(&cause))?;
    i32::try_from(count)
        .map_err(|_| invalid(&format!("{count} is not in {}..={}", i32::MIN, i32::MAX)))
}

/// Refuses a value with the line that `mqadmin` prints for it, which names the matching option.
fn invalid_value(value: &str, option: &str, cause: &dyn Display) -> anyhow::Error {
    let text = format!("error: invalid value '{value}' for '{option}': {cause}");
    anyhow!("{}", text.lines().next().unwrap_or_default())
}
