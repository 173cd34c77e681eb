//! Checking a send and turning it into records.

use std::io;
use std::sync::Arc;

use retrorocket_message::compression;
use retrorocket_message::names::{MAX_TOPIC_BYTES, RETRY_PREFIX, TEMPLATE_TOPIC};
use retrorocket_message::properties::{self, Labels};
use retrorocket_message::record::{
    Draft, MAX_PROPERTIES_BYTES, RecordError, record_host, sys_flag,
};
use retrorocket_remoting::bodies::{FilterType, TopicConfig, perm};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::frame::Frame;
use retrorocket_remoting::net::Peer;
use retrorocket_remoting::requests::{SEND_BATCH, SendMessage};
use retrorocket_remoting::typed::Decode;
use retrorocket_store::Batch;

use super::Staged;
use crate::{Broker, BrokerSettings, append_refusal, illegal, not_offered, retry, topics};

/// Inflating a body may take a thousand times its length, so a long one leaves the async workers first.
const INFLATE_INLINE_BYTES: usize = 8 << 10;

/// What the broker reads in a send's properties.
#[derive(Default)]
struct Wishes<'a> {
    labels: Labels<'a>,
    skips_wait: bool,
    delay_level: i32,
    is_transactional: bool,
}

impl<'a> Wishes<'a> {
    #[inline]
    fn of(properties: &'a [u8]) -> Result<Self, Refusal> {
        let mut wishes = Self::default();
        for (name, value) in properties::pairs(properties) {
            match name {
                _ if wishes.labels.note(name, value) => {}
                properties::WAIT => wishes.skips_wait = !value.eq_ignore_ascii_case(b"true"),
                properties::TRANSACTIONAL => wishes.is_transactional = true,
                properties::DELAY => {
                    let level = std::str::from_utf8(value)
                        .ok()
                        .and_then(|level| level.parse().ok());
                    wishes.delay_level = level
                        .ok_or_else(|| Refusal::system("the property DELAY is not a number"))?;
                }
                b"TIMER_DELIVER_MS" | b"TIMER_DELAY_MS" | b"TIMER_DELAY_SEC" => {
                    return Err(not_offered(
                        code::MESSAGE_ILLEGAL,
                        "timed messages; use a delay level",
                    ));
                }
                b"REPLY_TO_CLIENT" => {
                    return Err(not_offered(code::MESSAGE_ILLEGAL, "request-reply"));
                }
                _ => {}
            }
        }
        Ok(wishes)
    }
}

#[derive(Default)]
pub(super) struct Stager {
    properties: Vec<u8>,
    /// The producer group that this connection last prepared a message for.
    preparer: Vec<u8>,
}

impl Stager {
    pub(super) fn stage(
        &mut self,
        broker: &Broker,
        settings: &BrokerSettings,
        peer: &Peer,
        frame: &Frame<'_>,
        batch: &mut Batch,
    ) -> Result<Staged, Refusal> {
        let send = SendMessage::decode(frame)?;
        self.properties.clear();
        send.properties
            .unwrap_or_default()
            .append_to(&mut self.properties);
        let wishes = Wishes::of(&self.properties)?;
        let topic = destination(broker, settings, &send, &self.properties)?;
        let queue_id = choose_queue(&topic, send.queue_id, peer)?;
        let forbid = |what: &str| {
            Refusal::new(
                code::NO_PERMISSION,
                format!(
                    "the broker[{}] sending {what} is forbidden",
                    settings.client_host.0
                ),
            )
        };
        if topic.order && !settings.permits(perm::WRITE) {
            return Err(forbid("message"));
        }
        if wishes.is_transactional && settings.reject_transactions {
            return Err(forbid("transaction message"));
        }

        let transcoded = check_body(&send)?;
        let mut draft = Draft {
            topic: send.topic.as_bytes(),
            queue_id: queue_id as u32,
            flag: send.flag,
            sys_flag: stored_flags(&send, &topic),
            born_time: send.born_time,
            born_host: record_host(peer.address()),
            store_host: broker.host,
            reconsume_times: send.reconsume_times.unwrap_or(0),
            prepared_offset: 0,
            body: transcoded.as_deref().unwrap_or(send.body),
        };
        check_size(settings, draft.length_with(&self.properties))?;
        let (first, first_byte) = (batch.len(), batch.byte_length());
        let is_prepared = draft.sys_flag & sys_flag::TRANSACTION == sys_flag::PREPARED;
        let retry_group = send.topic.strip_prefix(RETRY_PREFIX);
        if frame.code == SEND_BATCH || send.batch.is_some_and(|batch| batch.0) {
            if is_prepared
                || retry_group.is_some()
                || wishes.delay_level > 0
                || draft.sys_flag & sys_flag::COMPRESSED != 0
            {
                return Err(illegal(
                    "a batch cannot be transactional, delayed, compressed or sent to a retry topic",
                ));
            }
            stage_items(broker, settings, &draft, &self.properties, batch)?;
        } else if let Some(group) = retry_group {
            // The 3.2.6 client's own retry keeps a transactional message's marks, and nobody would commit it.
            draft.sys_flag &= !sys_flag::TRANSACTION;
            let config = broker.group(group)?;
            let is_spent = draft.reconsume_times
                >= retry::limit(&config, frame.version, send.max_reconsume_times);
            match is_spent {
                true => broker.stage_dead_letter(batch, group, &draft, &self.properties)?,
                false => {
                    broker.stage_with_delay(batch, &draft, &self.properties, wishes.delay_level)?
                }
            }
        } else if wishes.delay_level > 0 && !is_prepared {
            broker.stage_with_delay(batch, &draft, &self.properties, wishes.delay_level)?;
        } else {
            if is_prepared {
                broker.admit_transaction()?;
                let group = properties::get(&self.properties, properties::PRODUCER_GROUP)
                    .unwrap_or_default();
                if group != self.preparer {
                    broker.note_preparer(&String::from_utf8_lossy(group), peer);
                    self.preparer = group.into();
                }
            }
            broker
                .store
                .stage(batch, &draft, &self.properties, &wishes.labels)
                .map_err(append_refusal)?;
        }
        let (items, bytes) = (first..batch.len(), batch.byte_length() - first_byte);
        Ok(Staged {
            reply_to: frame.reply_to(),
            topic,
            queue_id,
            items,
            bytes,
            waits: !wishes.skips_wait,
            is_prepared,
        })
    }
}

#[inline]
fn destination(
    broker: &Broker,
    settings: &BrokerSettings,
    send: &SendMessage<'_>,
    properties: &[u8],
) -> Result<Arc<TopicConfig>, Refusal> {
    if send.topic == TEMPLATE_TOPIC || send.topic == settings.cluster {
        return Err(topics::reserved(&send.topic));
    }
    broker.refuse_writes()?;
    match broker.topics.get(&send.topic) {
        // Java may have accepted a name that cannot be a folder's.
        Some(_) if retrorocket_store::folder_name(send.topic.as_bytes()).is_none() => {
            Err(topics::reserved(&send.topic))
        }
        Some(topic) if send.topic != retrorocket_message::names::SCHEDULE_TOPIC => Ok(topic),
        // A send that is bound to fail creates nothing.
        _ if send.topic.len() > MAX_TOPIC_BYTES => {
            Err(illegal(RecordError::TopicTooLong(send.topic.len())))
        }
        _ if properties.len() > MAX_PROPERTIES_BYTES => {
            Err(illegal(RecordError::PropertiesTooLong(properties.len())))
        }
        _ => check_size(settings, send.body.len()).and_then(|()| broker.create_topic_for(send)),
    }
}

#[inline]
fn choose_queue(topic: &TopicConfig, queue_id: i32, peer: &Peer) -> Result<i32, Refusal> {
    let chosen = if queue_id < 0 {
        fastrand::i32(0..topic.write_queue_nums.max(1))
    } else {
        queue_id
    };
    if chosen >= topic.queue_count() {
        return Err(Refusal::system(format!(
            "request queueId[{queue_id}] is illagal, {topic} Producer: {}",
            peer.address()
        )));
    }
    Ok(chosen)
}

#[inline]
fn check_size(settings: &BrokerSettings, length: usize) -> Result<(), Refusal> {
    let limit = settings.max_message_bytes.0 as usize;
    if length > limit {
        Err(illegal(format!(
            "it takes {length} bytes, and maxMessageSize is {limit}"
        )))
    } else {
        Ok(())
    }
}

/// A consumer that cannot inflate a body drops the rest of its batch too, so such a body is never stored.
#[inline]
fn check_body(send: &SendMessage<'_>) -> Result<Option<Vec<u8>>, Refusal> {
    if send.sys_flag & sys_flag::COMPRESSED == 0 {
        return Ok(None);
    }
    let normalise = || compression::normalise(send.sys_flag, send.body);
    let result = if send.body.len() > INFLATE_INLINE_BYTES {
        tokio::task::block_in_place(normalise)
    } else {
        normalise()
    };
    result.map_err(|error: io::Error| {
        illegal(format!("its body is marked as compressed, but: {error}"))
    })
}

/// Only the broker decides transactions, and no later version's record form is ever written.
#[inline]
fn stored_flags(send: &SendMessage<'_>, topic: &TopicConfig) -> i32 {
    let is_prepared = send.sys_flag & sys_flag::TRANSACTION == sys_flag::PREPARED;
    send.sys_flag & (sys_flag::COMPRESSED | sys_flag::MULTI_TAG)
        | if is_prepared { sys_flag::PREPARED } else { 0 }
        | if topic.topic_filter_type == FilterType::MultiTag {
            sys_flag::MULTI_TAG
        } else {
            0
        }
}

/// Each item of a batch send becomes an ordinary record, with the header's properties under its own.
fn stage_items(
    broker: &Broker,
    settings: &BrokerSettings,
    whole: &Draft<'_>,
    shared: &[u8],
    batch: &mut Batch,
) -> Result<(), Refusal> {
    let (mut rest, mut merged, first_byte) = (whole.body, Vec::new(), batch.byte_length());
    loop {
        let (flag, body, own) =
            take_item(&mut rest).ok_or_else(|| illegal("an item of the batch is cut short"))?;
        merged.clear();
        let inherited = properties::pairs(shared).filter(|(name, _)| {
            *name != properties::UNIQUE_KEY && properties::get(own, name).is_none()
        });
        properties::pairs(own)
            .chain(inherited)
            .for_each(|(name, value)| properties::push(&mut merged, name, value));
        let wishes = Wishes::of(&merged)?;
        if wishes.delay_level > 0 {
            return Err(illegal("a batch cannot be delayed"));
        }
        broker
            .store
            .stage(
                batch,
                &Draft {
                    flag,
                    body,
                    ..*whole
                },
                &merged,
                &wishes.labels,
            )
            .map_err(append_refusal)?;
        check_size(settings, batch.byte_length() - first_byte)?;
        if rest.is_empty() {
            return Ok(());
        }
    }
}

/// An item's flag, body and properties.
fn take_item<'a>(input: &mut &'a [u8]) -> Option<(i32, &'a [u8], &'a [u8])> {
    let head = input.split_off(..20)?;
    let word = |at: usize| u32::from_be_bytes(std::array::from_fn(|index| head[at + index]));
    let body = input.split_off(..word(16) as usize)?;
    let length = u16::from_be_bytes(input.split_off(..2)?.try_into().ok()?);
    Some((
        word(12) as i32,
        body,
        input.split_off(..usize::from(length))?,
    ))
}
