//! Subcommands that show, send or settle messages.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use retrorocket_client::{
    Cursor, Durability, ErrorKind, Message, MessageQueue, Position, Received,
};
use retrorocket_message::names::{self, TOOLS_GROUP};
use retrorocket_message::tags;
use retrorocket_remoting::code;
use serde_json::json;

use super::Tool;
use super::commands::{Print, Target};
use super::output::{readable_time, say};
use crate::record_json::to_json as describe;

const BODY_FOLDER: &str = "/tmp/rocketmq/msgbodys";
const FOLLOW_WAIT: Duration = Duration::from_secs(15);

/// In the order of a Java hash map. A Java consumer adds its queue's range.
fn properties_text(message: &Received, range: Option<&Range<u64>>) -> String {
    let mut pairs: Vec<_> = message.properties().collect();
    let bounds = range
        .into_iter()
        .flat_map(|range| [("MIN_OFFSET", range.start), ("MAX_OFFSET", range.end)]);
    pairs.extend(bounds.map(|(name, offset)| (name.into(), offset.to_string().into())));
    let buckets = (pairs.len() * 4).div_ceil(3).next_power_of_two().max(16) as u32;
    pairs.sort_by_key(|(name, _)| {
        let hash = tags::hash(name.as_bytes()) as u32;
        (hash ^ hash >> 16) % buckets
    });
    format!(
        "{{{}}}",
        pairs
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(", ")
    )
}

pub(crate) fn original_line(message: &Received, range: &Range<u64>, body: &str) -> String {
    let (record, id) = (message.record(), message.id());
    format!(
        "MSGID: {id} MessageExt [queueId={}, storeSize={}, queueOffset={}, sysFlag={}, bornTimestamp={}, bornHost=/{}, \
         storeTimestamp={}, storeHost=/{}, msgId={id}, commitLogOffset={}, bodyCRC={}, reconsumeTimes={}, \
         preparedTransactionOffset={}, toString()=Message [topic={}, flag={}, properties={}, body={}]] BODY: {body}",
        record.queue_id(),
        record.bytes().len(),
        record.queue_offset(),
        record.sys_flag(),
        record.born_time(),
        record.born_host(),
        record.store_time(),
        record.id().host,
        record.log_offset(),
        record.body_crc(),
        record.reconsume_times(),
        record.prepared_offset(),
        record.topic_name(),
        record.flag(),
        properties_text(message, Some(range)),
        message.body().len(),
    )
}

pub(crate) fn short_line(message: &Received, body: &str) -> String {
    let (queue, stored) = (
        message.queue(),
        readable_time(message.record().store_time()),
    );
    let (tag, keys) = (
        message.tag().unwrap_or_default(),
        message.property("KEYS").unwrap_or_default(),
    );
    format!(
        "{stored}  {}  {}/{}/{}  [{tag}] [{keys}]  {body}",
        message.id(),
        queue.broker_name,
        queue.queue_id,
        message.offset()
    )
}

impl Tool {
    pub(crate) async fn show_message(&self, message: &Received) -> Result<()> {
        let (record, path) = (message.record(), format!("{BODY_FOLDER}/{}", message.id()));
        let mut tracks = Vec::new();
        for group in self
            .groups_of(&message.queue().topic)
            .await
            .unwrap_or_default()
        {
            let track = self.track(message, &group).await.map_or_else(
                |error| ("UNKNOW_EXCEPTION", Some(error.to_string())),
                |track| (track, None),
            );
            tracks.push((group, track));
        }
        if self.prints_json() {
            let tracks: serde_json::Map<_, _> = tracks
                .into_iter()
                .map(|(group, (track, _))| (group, track.into()))
                .collect();
            return self.data(&json!({"message": describe(&record), "groups": tracks}));
        }
        // The folder is everyone's, so never write through a link, and let nobody else read the body.
        let save = || {
            fs::create_dir_all(BODY_FOLDER)?;
            _ = fs::remove_file(&path);
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&path)?
                .write_all(message.body())
        };
        let saved = save().map_or_else(
            |error| format!("(cannot write {path}: {error})"),
            |()| path.clone(),
        );
        let bracketed = |name: &str| format!("[{}]", message.property(name).unwrap_or("null"));
        for (label, value) in [
            ("Topic:", record.topic_name().into()),
            ("Tags:", bracketed("TAGS")),
            ("Keys:", bracketed("KEYS")),
            ("Queue ID:", record.queue_id().to_string()),
            ("Queue Offset:", record.queue_offset().to_string()),
            ("CommitLog Offset:", record.log_offset().to_string()),
            ("Reconsume Times:", record.reconsume_times().to_string()),
            ("Born Timestamp:", readable_time(record.born_time())),
            ("Store Timestamp:", readable_time(record.store_time())),
            ("Born Host:", record.born_host().to_string()),
            ("Store Host:", record.id().host.to_string()),
            ("System Flag:", record.sys_flag().to_string()),
            ("Properties:", properties_text(message, None)),
            ("Message Body Path:", saved),
        ] {
            say!(self, "{label:<20} {value}");
        }
        say!(
            self,
            "\n\n{}",
            if tracks.is_empty() {
                "WARN: No Consumer"
            } else {
                ""
            }
        );
        for (group, (track, cause)) in tracks {
            say!(
                self,
                "MessageTrack [consumerGroup={group}, trackType={track}, exceptionDesc={}]",
                cause.as_deref().unwrap_or("null")
            );
        }
        Ok(())
    }

    pub(crate) async fn has_passed(&self, message: &Received, group: &str) -> Result<bool> {
        let (broker, queue) = (
            self.admin.at(&message.record().id().host.to_string()),
            message.queue(),
        );
        let progress = broker.progress(group, Some(&queue.topic)).await?.queues;
        Ok(progress.iter().any(|row| {
            row.queue.queue_id == queue.queue_id && row.committed > message.offset() as i64
        }))
    }

    pub(crate) async fn track(&self, message: &Received, group: &str) -> Result<&'static str> {
        let (broker, queue) = (
            self.admin.at(&message.record().id().host.to_string()),
            message.queue(),
        );
        let members = broker
            .members(group)
            .await?
            .with_context(|| format!("the consumer group[{group}] not online"))?;
        if members.consume_type == "CONSUME_ACTIVELY" {
            return Ok("SUBSCRIBED_BUT_PULL");
        }
        let is_passed = self.has_passed(message, group).await?;
        let mut tag_lists = members
            .subscriptions
            .iter()
            .filter(|it| it.topic == queue.topic && !it.is_class)
            .filter_map(|it| tags::split(&it.expression));
        Ok(match () {
            () if !is_passed => "SUBSCRIBED_AND_NOT_CONSUME_YET",
            () if tag_lists.any(|mut tags| tags.all(|tag| message.tag() != Some(tag))) => {
                "SUBSCRIBED_BUT_FILTERD"
            }
            () => "SUBSCRIBED_AND_CONSUMED",
        })
    }

    pub(crate) async fn show_at(&self, queue: &MessageQueue, offset: u64) -> Result<()> {
        let mut cursor = self.client.cursor(TOOLS_GROUP, queue, "*").await?;
        cursor.seek(Position::Offset(offset)).await?;
        match cursor
            .pull(Duration::ZERO)
            .await?
            .first()
            .filter(|message| message.offset() == offset)
        {
            Some(message) => self.show_message(message).await,
            None => bail!(
                "there is no message {offset}; the queue holds {:?}",
                cursor.range().await?
            ),
        }
    }

    pub(crate) async fn hand_over(&self, id: &str, group: &str, client_id: &str) -> Result<()> {
        let done = self.admin.consume_directly(id, group, client_id).await?;
        say!(
            self,
            "ConsumeMessageDirectlyResult [order={}, autoCommit={}, consumeResult={}, remark={}, spentTimeMills={}]",
            done.is_orderly,
            done.auto_commit,
            done.result,
            done.remark.as_deref().unwrap_or("null"),
            done.spent_millis
        );
        self.data(&done)
    }

    pub(crate) async fn find_by_key(&self, topic: &str, key: &str) -> Result<()> {
        let mut messages = Vec::new();
        for broker in self.brokers_of(topic).await? {
            messages.extend(broker.find_by_key(topic, key).await?);
        }
        ensure!(
            !messages.is_empty(),
            "{topic} has no message with the key {key}"
        );
        say!(
            self,
            "{:<50} {:>4} {:>40}",
            "#Message ID",
            "#QID",
            "#Offset"
        );
        for message in &messages {
            say!(
                self,
                "{:<50} {:>4} {:>40}",
                message.id(),
                message.queue().queue_id,
                message.offset()
            );
        }
        self.data(&Vec::from_iter(
            messages.iter().map(|message| describe(&message.record())),
        ))
    }

    /// With `--json`, one object a line.
    pub(crate) async fn print_messages(
        &self,
        print: &Print,
        line: fn(&Received, &Range<u64>, &str) -> String,
    ) -> Result<()> {
        let charset = encoding_rs::Encoding::for_label(print.charset.as_bytes())
            .with_context(|| format!("{} is no known charset", print.charset))?;
        let is_early = |message: &Received| {
            print
                .begin
                .as_ref()
                .is_some_and(|begin| message.stored_at() < begin.system())
        };
        let is_late = |message: &Received| {
            print
                .end
                .as_ref()
                .is_some_and(|end| message.stored_at() > end.system())
        };
        let print_on = async |cursor: &mut Cursor, wait: Duration| {
            let range = cursor.range().await?;
            while cursor.offset() < range.end || !wait.is_zero() {
                let messages = cursor.pull(wait).await?;
                for message in messages
                    .iter()
                    .filter(|message| !is_early(message) && !is_late(message))
                {
                    say!(
                        self,
                        "{}",
                        line(
                            message,
                            &range,
                            &charset.decode_without_bom_handling(message.body()).0
                        )
                    );
                    self.data(&describe(&message.record()))?;
                }
                if messages.last().map_or(wait.is_zero(), is_late) {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let (queues, mut cursors) = (self.client.queues(&print.name.topic).await?, Vec::new());
        ensure!(
            !queues.is_empty(),
            "{} has no readable queue; see its perm in topicRoute",
            print.name.topic
        );
        for queue in &queues {
            let mut cursor = self.client.cursor(TOOLS_GROUP, queue, &print.tags).await?;
            cursor
                .seek(
                    print
                        .begin
                        .as_ref()
                        .map_or(Position::First, |begin| Position::Time(begin.system())),
                )
                .await?;
            print_on(&mut cursor, Duration::ZERO).await?;
            cursors.extend(print.follow.then_some(cursor));
        }
        try_join_all(
            cursors
                .iter_mut()
                .map(|cursor| print_on(cursor, FOLLOW_WAIT)),
        )
        .await
        .map(drop)
    }

    pub(crate) async fn send(
        &self,
        topic: &str,
        body: String,
        tag: Option<String>,
        keys: Option<String>,
    ) -> Result<()> {
        let message = keys
            .iter()
            .flat_map(|keys| keys.split_whitespace())
            .fold(Message::new(topic, body), Message::key);
        let receipt = self
            .client
            .producer("mqadmin")?
            .send(message.tag(tag.unwrap_or_default()))
            .await?;
        let status = match receipt.durability {
            Durability::AsConfigured => "SEND_OK",
            Durability::DiskTimedOut => "FLUSH_DISK_TIMEOUT",
            Durability::NoSlave => "SLAVE_NOT_AVAILABLE",
            _ => "FLUSH_SLAVE_TIMEOUT",
        };
        say!(
            self,
            "{:<32}  {:<4}  {:<20}    #MsgId",
            "#Broker Name",
            "#QID",
            "#Send Result"
        );
        say!(
            self,
            "{:<32}  {:<4}  {status:<20}    {}",
            receipt.queue.broker_name,
            receipt.queue.queue_id,
            receipt.id
        );
        self.data(&json!({"queue": receipt.queue, "offset": receipt.offset, "status": status, "msgId": receipt.id}))
    }

    /// The tools' own offset in the dead-letter queue marks what has been resent.
    pub(crate) async fn dead_letters(&self, group: &str, resend: bool) -> Result<()> {
        let (topic, mut count) = (names::dead_letter_topic(group), 0);
        let brokers = match self.admin.route(&topic).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {
                self.brokers_of_group(group).await.map(|_| Vec::new())?
            }
            route => route?.brokers,
        };
        for broker in brokers {
            let mut cursor = self
                .client
                .cursor(
                    TOOLS_GROUP,
                    &MessageQueue::new(&topic, &broker.name, 0),
                    "*",
                )
                .await?;
            // A message that fails again comes back here, and must not be resent in the same run.
            let end = cursor.range().await?.end;
            while cursor.offset() < end {
                let batch = cursor.pull(Duration::ZERO).await.map_err(|error| match error.code() {
                    Some(code::NO_PERMISSION) => {
                        anyhow::anyhow!("{error}; on a Java broker, first run updateTopic -t {topic} -r 1 -w 1 -p 6")
                    }
                    _ => error.into(),
                })?;
                for message in batch.iter().filter(|message| message.offset() < end) {
                    if resend {
                        let master = self.admin.at(broker
                            .master()
                            .with_context(|| format!("{} has no master", broker.name))?);
                        master.resend_dead_letter(group, message).await?;
                        master
                            .set_offset(TOOLS_GROUP, &topic, 0, message.offset() as i64 + 1)
                            .await?;
                    }
                    let origin = message.property("RETRY_TOPIC").unwrap_or_default();
                    say!(
                        self,
                        "{origin}  {}",
                        short_line(message, &String::from_utf8_lossy(message.body()))
                    );
                    self.data(&describe(&message.record()))?;
                    count += 1;
                }
            }
        }
        say!(
            self,
            "Dead letters{}: {count}",
            if resend { " resent" } else { "" }
        );
        Ok(())
    }

    pub(crate) async fn list_transactions(&self, target: &Target, inherited: bool) -> Result<()> {
        let mut open = Vec::new();
        for address in self.masters(target).await? {
            open.extend(self.admin.at(&address).open_transactions(inherited).await?);
        }
        say!(
            self,
            "{:<32}  {:<23}  {:<24}  {:<24}  #Keys",
            "#Message ID",
            "#Prepared",
            "#Topic",
            "#Producer Group"
        );
        for it in &open {
            say!(
                self,
                "{}  {}  {:<24}  {:<24}  {}",
                it.message_id,
                readable_time(it.stored_millis),
                it.topic,
                it.producer_group,
                it.keys
            );
        }
        self.data(&open)
    }
}
