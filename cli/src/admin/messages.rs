//! Subcommands that print a topic's messages, send one, or handle a group's dead letters.

use std::ops::Range;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use retrorocket_client::{Durability, Received};
use serde_json::json;

use super::arguments::{GroupName, PrintMessages, SendMessage};
use super::{java_text, warn_of_absences};
use crate::cluster::Cluster;
use crate::cluster::messages::{Selection, new_message};
use crate::cluster::offsets::SAVED_LATER;
use crate::output::Output;
use crate::record_json;
use crate::time::{Time, readable_time};

/// How much of a message its line shows.
#[derive(Clone, Copy)]
pub(super) enum LineFormat {
    /// Every field, as the original's `printMsg` shows them.
    Full,
    Brief,
}

pub(super) async fn print_in_full(
    cluster: &Cluster,
    out: &Output,
    args: PrintMessages,
) -> Result<()> {
    let charset = find_charset(&args.charset)?;
    print(cluster, out, &selection_of(args), charset, LineFormat::Full).await
}

pub(super) async fn print_briefly(
    cluster: &Cluster,
    out: &Output,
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
    out: &Output,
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
            LineFormat::Brief => writeln!(out, "{}", short_line(message, &body))?,
        }
        out.json(&record_json::to_json(&message.record()))
    };
    // Following never ends, so the warnings cannot wait for the end.
    cluster.survey().await;
    warn_of_absences(cluster);
    cluster.read_topic(selection, &print_one).await
}

pub(super) async fn send(cluster: &Cluster, out: &Output, args: SendMessage) -> Result<()> {
    let tag = args.tag.unwrap_or_default();
    let keys = args.keys.unwrap_or_default();
    let message = new_message(&args.name.topic, &args.body, &tag, &keys);
    let receipt = cluster.send(message).await?;
    let status = match receipt.durability {
        Durability::AsConfigured => "SEND_OK",
        Durability::DiskTimedOut => "FLUSH_DISK_TIMEOUT",
        Durability::NoSlave => "SLAVE_NOT_AVAILABLE",
        _ => "FLUSH_SLAVE_TIMEOUT",
    };
    writeln!(
        out,
        "{:<32}  {:<4}  {:<20}    #MsgId",
        "#Broker Name", "#QID", "#Send Result"
    )?;
    writeln!(
        out,
        "{:<32}  {:<4}  {status:<20}    {}",
        receipt.queue.broker_name, receipt.queue.queue_id, receipt.id
    )?;
    out.json(&json!({
        "queue": receipt.queue,
        "offset": receipt.offset,
        "status": status,
        "msgId": receipt.id,
    }))
}

pub(super) async fn list_dead_letters(
    cluster: &Cluster,
    out: &Output,
    args: GroupName,
) -> Result<()> {
    let letters = cluster.dead_letters(&args.group).await?;
    let mut count = 0;
    let print = async |message: &Received| {
        count += 1;
        print_dead_letter(out, message)
    };
    cluster.visit_dead_letters(&letters, print).await?;
    Ok(writeln!(out, "Dead letters: {count}")?)
}

pub(super) async fn resend_dead_letters(
    cluster: &Cluster,
    out: &Output,
    args: GroupName,
) -> Result<()> {
    let letters = cluster.plan_resend(&args.group).await?;
    let mut count = 0;
    let print = |message: &Received| {
        count += 1;
        print_dead_letter(out, message)
    };
    cluster.resend_dead_letters(&letters, print).await?;
    if count > 0 {
        eprintln!("note: an offset records what is resent, and {SAVED_LATER}");
    }
    Ok(writeln!(out, "Dead letters resent: {count}")?)
}

fn print_dead_letter(out: &Output, message: &Received) -> Result<()> {
    let origin = message.property("RETRY_TOPIC").unwrap_or_default();
    let body = String::from_utf8_lossy(message.body());
    writeln!(out, "{origin}  {}", short_line(message, &body))?;
    out.json(&record_json::to_json(&message.record()))
}

/// A message on one line: when it was stored, its id, queue and offset, its tag, keys and body.
fn short_line(message: &Received, body: &str) -> String {
    let stored = readable_time(message.record().store_time().get());
    let queue = message.queue();
    let tag = message.tag().unwrap_or_default();
    let keys = message.property("KEYS").unwrap_or_default();
    format!(
        "{stored}  {}  {}/{}/{}  [{tag}] [{keys}]  {body}",
        message.id(),
        queue.broker_name,
        queue.queue_id,
        message.offset()
    )
}
