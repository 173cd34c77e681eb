//! The operations that both `mqadmin` and the console offer.
//!
//! Each one has [`Cluster`] do the work, and reports the steps in the original's words. The
//! console shows that same report after an action.

use anyhow::Result;
use retrorocket_client::admin::Topic;
use retrorocket_client::{Durability, Message, Received};
use retrorocket_remoting::bodies::TopicConfig;
use serde_json::json;

use crate::cluster::Cluster;
use crate::cluster::brokers::Target;
use crate::cluster::dead_letters::DeadLetterAction;
use crate::cluster::offsets::{Direction, PreparedReset, Reset};
use crate::output::Output;
use crate::record_json;
use crate::time::{Time, readable_time};

pub(crate) async fn update_topic(
    cluster: &Cluster,
    out: &Output<'_>,
    target: &Target,
    topic: &Topic,
) -> Result<()> {
    let update = cluster.put_topic(target, topic).await?;
    // The original puts the order line first for one broker, and last for a whole cluster.
    if let (Target::Broker(_), Some(order)) = (target, &update.order_entries) {
        writeln!(
            out,
            "set broker orderConf. isOrder=true, orderConf=[{order}]"
        )?;
    }
    for address in &update.masters {
        writeln!(out, "create topic to {address} success.")?;
    }
    if let (Target::Cluster(_), Some(order)) = (target, &update.order_entries) {
        writeln!(
            out,
            "set cluster orderConf. isOrder=true, orderConf=[{order}]"
        )?;
    }
    let config = TopicConfig {
        write_queue_nums: topic.write_queues,
        topic_sys_flag: topic.unit_flags.into(),
        order: topic.order,
        ..TopicConfig::new(&topic.name, topic.read_queues, topic.perm.into())
    };
    writeln!(out, "{config}")?;
    out.json(topic)
}

pub(crate) async fn delete_topic(
    cluster: &Cluster,
    out: &Output<'_>,
    topic: &str,
    cluster_name: &str,
) -> Result<()> {
    cluster.delete_topic(topic, cluster_name).await?;
    writeln!(
        out,
        "delete topic [{topic}] from cluster [{cluster_name}] success."
    )?;
    cluster.delete_route(topic).await?;
    writeln!(out, "delete topic [{topic}] from NameServer success.")?;
    Ok(())
}

/// `keys` are joined by spaces.
pub(crate) fn new_message(topic: &str, body: &str, tag: &str, keys: &str) -> Message {
    let mut message = Message::new(topic, body.to_owned());
    for key in keys.split_whitespace() {
        message = message.key(key);
    }
    message.tag(tag)
}

pub(crate) async fn send_message(
    cluster: &Cluster,
    out: &Output<'_>,
    message: Message,
) -> Result<()> {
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

pub(crate) async fn reset_offsets(cluster: &Cluster, out: &Output<'_>, reset: Reset) -> Result<()> {
    let prepared = cluster.prepare_reset(&reset).await?;
    if prepared.is_group_online {
        reset_online_group(out, &reset, prepared).await
    } else {
        reset_offline_group(out, &reset, prepared).await
    }
}

/// The original has another `group_label` for an offline group than for an online one.
fn reset_heading(group_label: &str, reset: &Reset) -> String {
    let Reset { group, topic, .. } = reset;
    let Time { text, millis } = &reset.time;
    let force = reset.direction == Direction::Either;
    format!(
        "rollback consumer offset by specified {group_label}[{group}], topic[{topic}], \
         force[{force}], timestamp(string)[{text}], timestamp(long)[{millis}]"
    )
}

async fn reset_online_group(
    out: &Output<'_>,
    reset: &Reset,
    prepared: PreparedReset<'_>,
) -> Result<()> {
    let offsets = prepared.tell_members().await?;
    writeln!(out, "{}", reset_heading("group", reset))?;
    writeln!(
        out,
        "{:<40}  {:<40}  {:<40}",
        "#brokerName", "#queueId", "#offset"
    )?;
    let mut rows = Vec::new();
    for (queue, offset) in offsets {
        writeln!(
            out,
            "{:<40.32}  {:<40}  {offset:<40}",
            queue.broker_name, queue.queue_id
        )?;
        rows.push(json!({"queue": queue, "offset": offset}));
    }
    out.json(&rows)
}

async fn reset_offline_group(
    out: &Output<'_>,
    reset: &Reset,
    prepared: PreparedReset<'_>,
) -> Result<()> {
    writeln!(out, "{}", reset_heading("consumerGroup", reset))?;
    writeln!(
        out,
        "{:<20}  {:<20}  {:<20}  {:<20}  {:<20}  {:<20}",
        "#brokerName",
        "#queueId",
        "#brokerOffset",
        "#consumerOffset",
        "#timestampOffset",
        "#rollbackOffset"
    )?;
    let mut rows = Vec::new();
    prepared
        .store_offsets(&mut |moved| {
            let before = &moved.before;
            writeln!(
                out,
                "{:<20.32}  {:<20}  {:<20}  {:<20}  {:<20}  {:<20}",
                before.queue.broker_name,
                before.queue.queue_id,
                before.max_offset,
                before.committed,
                moved.offset_at_time,
                moved.new_offset
            )?;
            rows.push(json!({"queue": before.queue, "offset": moved.new_offset}));
            Ok(())
        })
        .await?;
    out.json(&rows)
}

pub(crate) async fn dead_letters(
    cluster: &Cluster,
    out: &Output<'_>,
    group: &str,
    action: DeadLetterAction,
) -> Result<()> {
    let mut count = 0;
    cluster
        .visit_dead_letters(group, action, &mut |message| {
            count += 1;
            let origin = message.property("RETRY_TOPIC").unwrap_or_default();
            let body = String::from_utf8_lossy(message.body());
            writeln!(out, "{origin}  {}", short_line(message, &body))?;
            out.json(&record_json::to_json(&message.record()))
        })
        .await?;
    match action {
        DeadLetterAction::List => writeln!(out, "Dead letters: {count}")?,
        DeadLetterAction::Resend => writeln!(out, "Dead letters resent: {count}")?,
    }
    Ok(())
}

/// A message on one line: when it was stored, its id, queue and offset, its tag, keys and body.
pub(crate) fn short_line(message: &Received, body: &str) -> String {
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
