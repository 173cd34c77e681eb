//! Pulls: the checks, the read, and the reply.

mod cold;
mod held;
mod pace;
mod sifted;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) use cold::{ColdPulls, DiskReaders};
pub(crate) use held::HeldPulls;
use retrorocket_fastjson as json;
use retrorocket_message::names::{DEAD_LETTER_PREFIX, OFFSET_MOVED_TOPIC, TOOLS_GROUP};
use retrorocket_message::properties;
use retrorocket_message::record::Draft;
use retrorocket_message::tags::TagFilter;
use retrorocket_remoting::bodies::{GroupConfig, MessageQueue, TopicConfig, perm};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::net::Peer;
use retrorocket_remoting::requests::{PullMessage, Pulled, pull_flag};
use retrorocket_remoting::typed::Decode;
use retrorocket_service::warn_throttled;
use retrorocket_store::{Found, Queue, ReadLimits, ReadMode, ReadStatus};
use serde::Serialize;

use crate::clients::check_expression_type;
use crate::failover::Reader;
use crate::stats::{Counts, Event};
use crate::{Broker, BrokerSettings, topics};

const MAX_EXPRESSION_BYTES: usize = 16 << 10;
const MAX_HOLD: Duration = Duration::from_secs(120);

/// A pull that has passed its checks.
pub(crate) struct Pull {
    reply_to: ReplyTo,
    group: Arc<GroupConfig>,
    queue: Arc<Queue>,
    offset: i64,
    max_messages: usize,
    max_bytes: usize,
    filter: Filter,
    /// It may wait for a message, if there is none.
    may_hold: bool,
    /// Until then it may wait for a message that is stored and not yet visible, even once it has been woken.
    deadline: Instant,
    connection: u64,
}

enum Filter {
    Own(Arc<TagFilter>),
    /// The group's subscription, which must be at least this version. It is looked up at each attempt.
    Groups(i64),
    /// The class that the group uploaded.
    Class,
}

pub(crate) enum Outcome {
    Answered,
    /// The queue ends at the pull's offset.
    MustWait,
    /// The next message is not yet held by the in-sync set.
    MustWaitToSee,
    /// The messages are on disk only.
    MustBlock,
}

fn stopping() -> Refusal {
    // Code 19 would be sent again at once, into a socket that is closing, and that pull would wait 30 s.
    Refusal::system("the broker is stopping")
}

impl Pull {
    pub(crate) fn accept(
        broker: &Broker,
        settings: &BrokerSettings,
        peer: &Peer,
        frame: &Frame<'_>,
    ) -> Result<Self, Refusal> {
        let request = PullMessage::decode(frame)?;
        let (group, topic) = permitted(broker, settings, &request.group, &request.topic)?;
        if !(0..topic.read_queue_nums).contains(&request.queue_id)
            || retrorocket_store::folder_name(request.topic.as_bytes()).is_none()
        {
            return Err(Refusal::system(format!(
                "queueId[{}] is illagal,Topic :{} topicConfig.readQueueNums: {} consumer: /{}",
                request.queue_id,
                request.topic,
                topic.read_queue_nums,
                peer.address()
            )));
        }
        check_expression_type(request.expression_type.as_deref())?;
        let filter = match request.sys_flag & pull_flag::HAS_SUBSCRIPTION {
            _ if request.sys_flag & pull_flag::CLASS_FILTER != 0 => Filter::Class,
            0 => Filter::Groups(request.subscription_version),
            _ => {
                let expression = Some(request.expression.as_deref().unwrap_or(""))
                    .filter(|it| it.len() <= MAX_EXPRESSION_BYTES);
                let failed = || {
                    Refusal::new(
                        code::SUBSCRIPTION_PARSE_FAILED,
                        "parse the consumer's subscription failed",
                    )
                };
                Filter::Own(Arc::new(
                    expression.and_then(TagFilter::parse).ok_or_else(failed)?,
                ))
            }
        };
        let asked = Duration::from_millis(request.hold_millis.max(0) as u64).min(MAX_HOLD);
        let may_hold = request.sys_flag & pull_flag::MAY_HOLD != 0;
        let pull = Self {
            reply_to: frame.reply_to(),
            group,
            queue: broker.store.queue(&request.topic, request.queue_id as u32),
            offset: request.queue_offset,
            max_messages: request.max_messages.max(1) as usize,
            max_bytes: request
                .max_bytes
                .filter(|bytes| *bytes > 0)
                .map_or(usize::MAX, |bytes| bytes as usize),
            filter,
            may_hold,
            deadline: Instant::now()
                + if settings.long_polling {
                    asked
                } else {
                    settings.short_polling_time
                } * u32::from(may_hold),
            connection: peer.id(),
        };
        if request.sys_flag & pull_flag::COMMIT_OFFSET != 0
            && !settings.is_slave()
            && pull.corrected(broker).is_none()
        {
            pull.filter(broker)?;
            broker.offsets.set(
                &request.topic,
                &request.group,
                request.queue_id,
                request.commit_offset,
            )?;
        }
        Ok(pull)
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            connection: self.connection,
            group: &self.group.group_name,
            topic: &self.queue.topic,
            queue_id: self.queue.id as i32,
        }
    }

    /// Where it is sent back to after a lossy failover.
    fn corrected(&self, broker: &Broker) -> Option<i64> {
        broker
            .failover
            .as_ref()?
            .corrections
            .correct(&self.reader(), self.offset)
    }

    /// Checks again what may have changed while the pull waited. It will not be held again.
    fn resume(&mut self, broker: &Broker, settings: &BrokerSettings) -> Result<(), Refusal> {
        self.may_hold = false;
        self.group = permitted(broker, settings, &self.group.group_name, &self.queue.topic)?.0;
        Ok(())
    }

    fn filter(&self, broker: &Broker) -> Result<Arc<TagFilter>, Refusal> {
        let version = match &self.filter {
            Filter::Own(filter) => return Ok(filter.clone()),
            Filter::Class => return Ok(Arc::default()),
            Filter::Groups(version) => *version,
        };
        let unknown = |what: &str| match broker.grace.is_active() {
            true => Ok(Arc::default()),
            false => Err(Refusal::new(
                code::SUBSCRIPTION_NOT_EXIST,
                format!("the consumer's {what} not exist"),
            )
            .with_faq(46)),
        };
        let (clients, name) = (broker.clients.lock(), &self.group.group_name);
        let Some(group) = clients.consumers(name) else {
            return unknown("group info");
        };
        if group.is_broadcasting() && !self.group.consume_broadcast_enable {
            return Err(Refusal::new(
                code::NO_PERMISSION,
                format!("the consumer group[{name}] can not consume by broadcast way"),
            ));
        }
        let Some(subscribed) = group.subscriptions.get(&*self.queue.topic) else {
            return unknown("subscription");
        };
        check_expression_type(subscribed.subscription.expression_type.as_deref())?;
        match subscribed.subscription.sub_version >= version {
            true => Ok(subscribed.filter.clone()),
            // Another member's heartbeat arrived first.
            false if broker.grace.is_active() => Ok(Arc::default()),
            false => Err(Refusal::new(
                code::SUBSCRIPTION_NOT_LATEST,
                "the consumer's subscription not latest",
            )),
        }
    }

    /// `records` is only a buffer.
    pub(crate) fn attempt(
        &self,
        broker: &Broker,
        settings: &BrokerSettings,
        mode: ReadMode,
        records: &mut Vec<u8>,
        out: &mut Vec<u8>,
    ) -> Outcome {
        let started = Instant::now();
        records.clear();
        let filter = match self.filter(broker) {
            Ok(filter) => filter,
            Err(refusal) => return self.refuse(&refusal, out),
        };
        let limits = self.limits(broker, settings, mode);
        let read = match self.filter {
            Filter::Class => self.read_sifted(broker, limits, mode, records),
            _ => broker.store.read(
                &self.queue,
                self.offset as u64,
                &filter,
                limits,
                mode,
                records,
            ),
        };
        let corrected = self.corrected(broker);
        let found = match read {
            Ok(found) if corrected.is_some() => {
                records.clear();
                Found {
                    status: ReadStatus::PastEnd,
                    count: 0,
                    next: corrected.unwrap_or_default() as u64,
                    ..found
                }
            }
            Ok(found) if found.status == ReadStatus::Withheld && started < self.deadline => {
                return Outcome::MustWaitToSee;
            }
            Ok(found) if found.status == ReadStatus::AtEnd && self.may_hold => {
                return Outcome::MustWait;
            }
            Ok(found) => found,
            Err(error) if error.kind() == ErrorKind::WouldBlock && mode == ReadMode::Cached => {
                return Outcome::MustBlock;
            }
            Err(error) => {
                warn_throttled!("cannot serve a pull: {error}");
                if error.kind() == ErrorKind::InvalidData {
                    *broker.damage.lock() = Some(error.to_string());
                }
                return self.refuse(&Refusal::system(error), out);
            }
        };
        broker
            .failover
            .iter()
            .for_each(|failover| failover.corrections.settle(&self.reader()));
        let (code, remark, mut reply) = self.conclude(broker, settings, &found);
        let counts = Counts::call(found.count, records.len());
        reply.body = std::mem::take(records);
        self.reply_to.send(out, code, remark, &reply);
        *records = reply.body;
        let (mut stats, now) = (broker.stats.lock(), Instant::now());
        let second = stats.second(now);
        stats.pulls.add(now - started, 1);
        stats.count(
            Event::Get,
            &self.queue.topic,
            &self.group.group_name,
            second,
            counts,
        );
        Outcome::Answered
    }

    fn refuse(&self, refusal: &Refusal, out: &mut Vec<u8>) -> Outcome {
        self.reply_to.refuse(out, refusal);
        Outcome::Answered
    }

    fn limits(&self, broker: &Broker, settings: &BrokerSettings, mode: ReadMode) -> ReadLimits {
        let bytes = if mode == ReadMode::Cached {
            settings.pull_bytes
        } else {
            settings.old_pull_bytes
        };
        ReadLimits {
            messages: self.max_messages.min(settings.pull_messages as usize),
            bytes: self.max_bytes.min(bytes as usize),
            old_after: broker.old_after(settings),
            old_messages: self.max_messages.min(settings.old_pull_messages as usize),
            old_bytes: self.max_bytes.min(settings.old_pull_bytes as usize),
        }
    }

    fn conclude(
        &self,
        broker: &Broker,
        settings: &BrokerSettings,
        found: &Found,
    ) -> (i32, &'static str, Pulled) {
        let (min, max) = (found.range.start as i64, found.range.end as i64);
        let status = if self.offset < 0 {
            ReadStatus::BeforeStart
        } else {
            found.status
        };
        let (mut code, remark, mut next_offset) = match status {
            ReadStatus::AtEnd if max == 0 => (code::PULL_NOT_FOUND, "NO_MESSAGE_IN_QUEUE", 0),
            _ if max == 0 => (code::PULL_OFFSET_MOVED, "NO_MESSAGE_IN_QUEUE", 0),
            ReadStatus::AtEnd => (code::PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE", max),
            ReadStatus::Withheld => (code::PULL_NOT_FOUND, "OFFSET_OVERFLOW_ONE", self.offset),
            ReadStatus::PastEnd if broker.failover.is_some() => (
                code::PULL_OFFSET_MOVED,
                "OFFSET_OVERFLOW_BADLY",
                max.min(found.next as i64),
            ),
            ReadStatus::BeforeStart => (code::PULL_OFFSET_MOVED, "OFFSET_TOO_SMALL", min),
            ReadStatus::PastEnd => (
                code::PULL_OFFSET_MOVED,
                "OFFSET_OVERFLOW_BADLY",
                if min == 0 { 0 } else { max },
            ),
            ReadStatus::NoMatch => (
                code::PULL_RETRY_IMMEDIATELY,
                "NO_MATCHED_MESSAGE",
                found.next as i64,
            ),
            ReadStatus::Found => (code::SUCCESS, "FOUND", found.next as i64),
        };
        if code == code::PULL_OFFSET_MOVED {
            if !settings.is_slave() {
                self.report_move(broker, next_offset);
            } else if !settings.slave_checks_offsets {
                // A slave that lags must not send its consumers back.
                (code, next_offset) = (code::PULL_RETRY_IMMEDIATELY, next_offset.max(self.offset));
            }
        }
        let suggested_broker_id = if found.is_old {
            self.group.which_broker_when_consume_slowly
        } else {
            self.group.broker_id
        };
        (
            code,
            remark,
            Pulled {
                suggested_broker_id,
                next_offset,
                max_offset: max,
                min_offset: min,
                body: Vec::new(),
            },
        )
    }

    /// On a slave, a consumer that is ahead would otherwise spin on "retry immediately" until the log arrives.
    pub(crate) fn is_ahead_of_slave(&self, settings: &BrokerSettings) -> bool {
        settings.is_slave()
            && !settings.slave_checks_offsets
            && self.may_hold
            && self.offset > self.queue.range().end as i64
    }

    /// Leaves the event that the original's monitor reads.
    fn report_move(&self, broker: &Broker, offset_new: i64) {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Moved<'a> {
            consumer_group: &'a str,
            message_queue: MessageQueue,
            offset_new: i64,
            offset_request: i64,
        }
        let (group, queue) = (&self.group.group_name, &self.queue);
        warn_throttled!(
            "{group} asked for offset {} of {} queue {}, and is moved to {offset_new}",
            self.offset,
            queue.topic,
            queue.id
        );
        let message_queue = broker.message_queue(&queue.topic, queue.id as i32);
        let body = json::to_vec(&Moved {
            consumer_group: group,
            message_queue,
            offset_new,
            offset_request: self.offset,
        });
        let mut labels = Vec::new();
        [properties::TAGS, properties::KEYS]
            .iter()
            .for_each(|name| properties::push(&mut labels, name, group.as_bytes()));
        properties::push(&mut labels, properties::DELAY, b"0");
        _ = broker.store.append_one(
            &Draft::new(OFFSET_MOVED_TOPIC, 0, broker.host, &body),
            &labels,
        );
    }
}

fn permitted(
    broker: &Broker,
    settings: &BrokerSettings,
    group: &str,
    topic: &str,
) -> Result<(Arc<GroupConfig>, Arc<TopicConfig>), Refusal> {
    let forbid = |remark: String| Err(Refusal::new(code::NO_PERMISSION, remark));
    if broker.is_stopping() {
        return Err(stopping());
    }
    if !settings.permits(perm::READ) {
        return forbid(format!(
            "the broker[{}] pulling message is forbidden",
            settings.client_host.0
        ));
    }
    let group_config = broker.group(group)?;
    if !group_config.consume_enable {
        return forbid(format!("subscription group no permission, {group}"));
    }
    let topic_config = broker
        .topics
        .get(topic)
        .ok_or_else(|| topics::missing(topic))?;
    // Dead letters are closed to consumers by default, but an operator must be able to list them.
    if topic_config.perm & perm::READ == 0
        && !(group == TOOLS_GROUP && topic.starts_with(DEAD_LETTER_PREFIX))
    {
        return forbid(format!("the topic[{topic}] pulling message is forbidden"));
    }
    Ok((group_config, topic_config))
}
