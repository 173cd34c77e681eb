//! Subcommands that print a topic's messages, send one, or handle a group's dead letters.

use std::ops::Range;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use retrorocket_client::Received;

use super::arguments::{GroupName, PrintMessages, SendMessage};
use super::java_text;
use crate::cluster::Cluster;
use crate::cluster::dead_letters::DeadLetterAction;
use crate::cluster::messages::Selection;
use crate::output::Output;
use crate::time::Time;
use crate::{operations, record_json};

/// How much of a message its line shows.
#[derive(Clone, Copy)]
pub(super) enum LineFormat {
    /// Every field, as the original's `printMsg` shows them.
    Full,
    Brief,
}

pub(super) async fn print_in_full(
    cluster: &Cluster,
    out: &Output<'_>,
    args: PrintMessages,
) -> Result<()> {
    let charset = find_charset(&args.charset)?;
    print(cluster, out, &selection_of(args), charset, LineFormat::Full).await
}

pub(super) async fn print_briefly(
    cluster: &Cluster,
    out: &Output<'_>,
    args: PrintMessages,
) -> Result<()> {
    let charset = find_charset(&args.charset)?;
    print(
        cluster,
        out,
        &selection_of(args),
        charset,
        LineFormat::Brief,
    )
    .await
}

fn find_charset(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label(label.as_bytes()).with_context(|| format!("{label} is no known charset"))
}

fn selection_of(args: PrintMessages) -> Selection {
    Selection {
        topic: args.name.topic,
        tags: args.tags,
        begin: args.begin.as_ref().map(Time::to_system_time),
        end: args.end.as_ref().map(Time::to_system_time),
        follow: args.follow,
    }
}

/// Prints a line for each message as it is read. With `--json`, each line is an object.
pub(super) async fn print(
    cluster: &Cluster,
    out: &Output<'_>,
    selection: &Selection,
    charset: &'static Encoding,
    format: LineFormat,
) -> Result<()> {
    let print_one = |message: &Received, range: &Range<u64>| {
        let (body, _had_errors) = charset.decode_without_bom_handling(message.body());
        match format {
            LineFormat::Full => {
                let fields = java_text::message(message, range);
                writeln!(out, "MSGID: {} {fields} BODY: {body}", message.id())?;
            }
            LineFormat::Brief => writeln!(out, "{}", operations::short_line(message, &body))?,
        }
        out.json(&record_json::to_json(&message.record()))
    };
    cluster.read_topic(selection, &print_one).await
}

pub(super) async fn send(cluster: &Cluster, out: &Output<'_>, args: SendMessage) -> Result<()> {
    let tag = args.tag.unwrap_or_default();
    let keys = args.keys.unwrap_or_default();
    let message = operations::new_message(&args.name.topic, &args.body, &tag, &keys);
    operations::send_message(cluster, out, message).await
}

pub(super) async fn list_dead_letters(
    cluster: &Cluster,
    out: &Output<'_>,
    args: GroupName,
) -> Result<()> {
    operations::dead_letters(cluster, out, &args.group, DeadLetterAction::List).await
}

pub(super) async fn resend_dead_letters(
    cluster: &Cluster,
    out: &Output<'_>,
    args: GroupName,
) -> Result<()> {
    operations::dead_letters(cluster, out, &args.group, DeadLetterAction::Resend).await
}
