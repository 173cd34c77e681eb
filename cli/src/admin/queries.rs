//! Subcommands that look a message up: by its id, by its queue offset or by a key.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use anyhow::{Result, ensure};
use retrorocket_client::{MessageQueue, Received};
use serde_json::{Map, json};

use super::arguments::{QueryMsgById, QueryMsgByKey, QueryMsgByOffset, QueryMsgByUniqueKey};
use super::java_text;
use crate::cluster::Cluster;
use crate::cluster::tracks::{Consumption, Track};
use crate::output::Output;
use crate::record_json;
use crate::time::readable_time;

/// The original saves bodies here, and scripts look for them here.
const BODY_FOLDER: &str = "/tmp/rocketmq/msgbodys";

struct GroupTrack {
    group: String,
    track: Result<Track>,
}

impl GroupTrack {
    /// The original's name for the track, with its misspellings.
    fn track_type(&self) -> &'static str {
        match self.track {
            Ok(Track::Push(Consumption::NotYet)) => "SUBSCRIBED_AND_NOT_CONSUME_YET",
            Ok(Track::Push(Consumption::FilteredOut)) => "SUBSCRIBED_BUT_FILTERD",
            Ok(Track::Push(Consumption::Consumed)) => "SUBSCRIBED_AND_CONSUMED",
            Ok(Track::Pull) => "SUBSCRIBED_BUT_PULL",
            Err(_) => "UNKNOW_EXCEPTION",
        }
    }
}

pub(super) async fn by_id(cluster: &Cluster, out: &Output, args: QueryMsgById) -> Result<()> {
    if let Some(group) = &args.group
        && let Some(client_id) = &args.client_id
    {
        return consume_directly(cluster, out, &args.id, group, client_id).await;
    }
    let message = cluster.message(&args.id).await?;
    show(cluster, out, &message).await
}

pub(super) async fn by_offset(
    cluster: &Cluster,
    out: &Output,
    args: QueryMsgByOffset,
) -> Result<()> {
    let queue = MessageQueue::new(args.name.topic, args.broker_name, args.queue_id);
    let message = cluster.message_at(&queue, args.offset).await?;
    show(cluster, out, &message).await
}

pub(super) async fn by_key(cluster: &Cluster, out: &Output, args: QueryMsgByKey) -> Result<()> {
    let topic = &args.name.topic;
    let key = &args.key;
    let matches = cluster.messages_with_key(topic, key).await?;
    if let Some(notice) = matches.notice() {
        eprintln!("note: {notice}");
    }
    let messages: Vec<&Received> = matches
        .by_broker
        .iter()
        .flat_map(|(_, found)| found)
        .collect();
    ensure!(
        !messages.is_empty(),
        "{topic} has no message with the key {key}"
    );
    writeln!(out, "{:<50} {:>4} {:>40}", "#Message ID", "#QID", "#Offset")?;
    let mut rows = Vec::new();
    for message in &messages {
        writeln!(
            out,
            "{:<50} {:>4} {:>40}",
            message.id(),
            message.queue().queue_id,
            message.offset()
        )?;
        rows.push(record_json::to_json(&message.record()));
    }
    out.json(&rows)
}

pub(super) async fn by_unique_key(
    cluster: &Cluster,
    out: &Output,
    args: QueryMsgByUniqueKey,
) -> Result<()> {
    let topic = &args.name.topic;
    let id = &args.id;
    let survey = cluster.survey().await;
    let is_in_cluster = |name: &str| {
        let found = survey.broker(name).map(|broker| &broker.cluster);
        args.cluster.is_none() || args.cluster.as_ref() == found
    };
    let is_wanted = |message: &Received| {
        let stored = message.stored_at();
        message.property("UNIQ_KEY") == Some(id)
            && args
                .start
                .as_ref()
                .is_none_or(|start| stored >= start.to_system_time())
            && args
                .end
                .as_ref()
                .is_none_or(|end| stored <= end.to_system_time())
    };
    let mut copies = Vec::new();
    for (broker_name, found) in cluster.messages_with_key(topic, id).await?.by_broker {
        if is_in_cluster(&broker_name) {
            copies.extend(found.into_iter().filter(is_wanted));
        }
    }
    ensure!(
        !copies.is_empty(),
        "{topic} has no message with the unique key {id}; for an id that a 3.2.6 producer has \
         reported, use queryMsgById"
    );
    copies.sort_by_key(Received::stored_at);
    if let Some(group) = &args.group
        && let Some(client_id) = &args.client_id
    {
        return consume_directly(cluster, out, &copies[0].id(), group, client_id).await;
    }
    let shown = if args.shows_all { copies.len() } else { 1 };
    for message in &copies[..shown] {
        show(cluster, out, message).await?;
    }
    Ok(())
}

async fn consume_directly(
    cluster: &Cluster,
    out: &Output,
    id: &str,
    group: &str,
    client_id: &str,
) -> Result<()> {
    let consumed = cluster.consume_directly(id, group, client_id).await?;
    writeln!(
        out,
        "ConsumeMessageDirectlyResult [order={}, autoCommit={}, consumeResult={}, remark={}, \
         spentTimeMills={}]",
        consumed.is_orderly,
        consumed.auto_commit,
        consumed.result,
        consumed.remark.as_deref().unwrap_or("null"),
        consumed.spent_millis
    )?;
    out.json(&consumed)
}

/// Prints a message and who has consumed it. JSON holds the body, and text names a file with it.
async fn show(cluster: &Cluster, out: &Output, message: &Received) -> Result<()> {
    let tracks = tracks_of(cluster, message).await;
    if out.is_json() {
        let mut groups = Map::new();
        for track in &tracks {
            groups.insert(track.group.clone(), track.track_type().into());
        }
        let message = record_json::to_json(&message.record());
        return out.json(&json!({"message": message, "groups": groups}));
    }

    let path = format!("{BODY_FOLDER}/{}", message.id());
    let body_location = match save_body(&path, message.body()) {
        Ok(()) => path,
        Err(error) => format!("(cannot write {path}: {error})"),
    };
    print_fields(out, message, body_location)?;
    print_tracks(out, &tracks)?;
    Ok(())
}

async fn tracks_of(cluster: &Cluster, message: &Received) -> Vec<GroupTrack> {
    // A message can outlive its topic's route, and is then still worth showing.
    let groups = cluster.groups_of_topic(&message.queue().topic).await;
    let mut tracks = Vec::new();
    for group in groups.unwrap_or_default() {
        let track = cluster.track(message, &group).await;
        tracks.push(GroupTrack { group, track });
    }
    tracks
}

/// Every user can write to the folder. So the file is made anew, which never follows a link, and
/// only its owner may read it.
fn save_body(path: &str, body: &[u8]) -> io::Result<()> {
    fs::create_dir_all(BODY_FOLDER)?;
    _ = fs::remove_file(path);
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(body)
}

fn print_fields(out: &Output, message: &Received, body_location: String) -> io::Result<()> {
    let record = message.record();
    let bracketed = |name: &str| format!("[{}]", message.property(name).unwrap_or("null"));
    let fields = [
        ("Topic:", record.topic_name().into()),
        ("Tags:", bracketed("TAGS")),
        ("Keys:", bracketed("KEYS")),
        ("Queue ID:", record.queue_id().to_string()),
        ("Queue Offset:", record.queue_offset().to_string()),
        ("CommitLog Offset:", record.log_offset().to_string()),
        ("Reconsume Times:", record.reconsume_times().to_string()),
        ("Born Timestamp:", readable_time(record.born_time().get())),
        ("Store Timestamp:", readable_time(record.store_time().get())),
        ("Born Host:", record.born_host().to_string()),
        ("Store Host:", record.id().host.to_string()),
        ("System Flag:", record.sys_flag().bits().to_string()),
        ("Properties:", java_text::properties(message, None)),
        ("Message Body Path:", body_location),
    ];
    for (label, value) in fields {
        writeln!(out, "{label:<20} {value}")?;
    }
    Ok(())
}

fn print_tracks(out: &Output, tracks: &[GroupTrack]) -> io::Result<()> {
    if tracks.is_empty() {
        return writeln!(out, "\n\nWARN: No Consumer");
    }
    writeln!(out, "\n\n")?;
    for track in tracks {
        let exception = match &track.track {
            Ok(_) => "null".into(),
            Err(error) => error.to_string(),
        };
        writeln!(
            out,
            "MessageTrack [consumerGroup={}, trackType={}, exceptionDesc={exception}]",
            track.group,
            track.track_type()
        )?;
    }
    Ok(())
}
