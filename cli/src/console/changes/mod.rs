//! What the console can change. A change is planned, shown as a question, applied once, and read back.

mod dead_letters;
mod offsets;
mod servers;
mod tickets;
mod topics;

use anyhow::{Result, bail};
use futures_util::future::LocalBoxFuture;
use maud::Markup;

pub(super) use self::tickets::Tickets;
use super::fields::Fields;
use super::layout::{dead_letters_url, group_url, topic_url};
use crate::cluster::Cluster;
use crate::cluster::dead_letters::LetterState;

type Step<'a> = LocalBoxFuture<'a, Result<Markup>>;

trait Change: Send {
    /// Checks that it can be done, and says what will happen. The cluster notes whom it would miss.
    fn question<'a>(&'a self, cluster: &'a Cluster) -> Step<'a>;

    /// Does it, and says what was read back.
    fn apply<'a>(&'a self, cluster: &'a Cluster) -> Step<'a>;
}

async fn from_form(cluster: &Cluster, fields: &Fields) -> Result<Box<dyn Change>> {
    Ok(match fields.get("action") {
        "createTopic" => Box::new(topics::Create::from_form(fields)?),
        "deleteTopic" => Box::new(topics::Delete::from_form(fields)?),
        "send" => Box::new(topics::SendTest::from_form(fields)?),
        "reset" => Box::new(offsets::from_form(fields)?),
        "resend" => Box::new(dead_letters::ResendAll::from_form(cluster, fields).await?),
        "resendOne" => Box::new(dead_letters::Settle::from_form(
            fields,
            LetterState::Resent,
        )?),
        "discard" => Box::new(dead_letters::Settle::from_form(
            fields,
            LetterState::Discarded,
        )?),
        "forget" => Box::new(servers::Forget::from_form(fields)?),
        other => bail!("there is no action {other:?}"),
    })
}

/// The page that has the form.
pub(super) fn origin_url(fields: &Fields) -> String {
    match fields.get("action") {
        "createTopic" => "/topics".into(),
        "deleteTopic" | "send" => topic_url(fields.get("topic")),
        "reset" => group_url(fields.get("group")),
        "resend" | "resendOne" | "discard" => dead_letters_url(fields.get("group")),
        _ => "/".into(),
    }
}
