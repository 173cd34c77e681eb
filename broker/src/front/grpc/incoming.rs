//! A message on its way in: its checks, and the properties that its fields become.

use bytes::Bytes;
use retrorocket_message::UnixMillis;
use retrorocket_message::config::TopicConfig;
use retrorocket_message::properties::{self, *};

use super::proto::{Encoding, Message, MessageType, Status, SystemProperties};
use super::status::Code;

const MAX_USER_PROPERTIES: usize = 128;
const MAX_USER_PROPERTY_BYTES: usize = 16 << 10;
const MAX_MESSAGE_GROUP_BYTES: usize = 63;
const MAX_ID_BYTES: usize = 64;

/// The properties that brokers and clients set for their own use. A consumer is not shown them as a user's.
const SYSTEM_PROPERTIES: [&[u8]; 34] = [
    TAGS,
    KEYS,
    WAIT,
    DELAY,
    UNIQUE_KEY,
    REAL_TOPIC,
    REAL_QUEUE_ID,
    RETRY_TOPIC,
    ORIGIN_MESSAGE_ID,
    TRANSACTIONAL,
    PRODUCER_GROUP,
    REGION,
    CHECK_IMMUNITY_SECONDS,
    TIMER_DELAY_SECONDS,
    TIMER_DELAY_MILLIS,
    TIMER_DELIVER_MILLIS,
    START_DELIVER_TIME,
    TIMER_DUE,
    TIMER_STORED,
    TIMER_DELIVERED,
    REPLY_TO_CLIENT,
    MESSAGE_GROUP,
    BORN_HOST,
    BORN_TIME,
    TRACE_CONTEXT,
    b"MIN_OFFSET",
    b"MAX_OFFSET",
    b"RECONSUME_TIME",
    b"MAX_RECONSUME_TIMES",
    b"CONSUME_START_TIME",
    b"TRACE_ON",
    b"POP_CK",
    b"1ST_POP_TIME",
    b"__transactionId__",
];

pub(super) fn is_system_property(name: &[u8]) -> bool {
    SYSTEM_PROPERTIES.contains(&name)
}

/// The types of message that a topic takes: all, unless its attribute `message.type` names one.
pub(super) fn accepted_types(topic: Option<&TopicConfig>) -> &'static [MessageType] {
    use MessageType::{Delay, Fifo, Normal, Transaction};
    let attribute = topic.and_then(|topic| topic.attributes.get("message.type"));
    match attribute.map(String::as_str) {
        Some("NORMAL") => &[Normal],
        Some("FIFO") => &[Fifo],
        Some("DELAY") => &[Delay],
        Some("TRANSACTION") => &[Transaction],
        _ => &[Normal, Fifo, Delay, Transaction],
    }
}

/// A message that has passed the checks of this protocol.
pub(super) struct CheckedMessage {
    pub(super) topic: String,
    pub(super) id: String,
    pub(super) kind: MessageType,
    pub(super) group: Option<String>,
    pub(super) born_time: UnixMillis,
    pub(super) properties: Vec<u8>,
    pub(super) body: Bytes,
}

impl CheckedMessage {
    pub(super) fn decode(bytes: Bytes, now: UnixMillis) -> Result<Self, Status> {
        let mut message: Message = prost::Message::decode(bytes).map_err(|error| {
            Code::BadRequest.because(format_args!("a message is malformed: {error}"))
        })?;
        if message.body.is_empty() {
            return Err(Code::BodyEmpty.because("a message's body cannot be empty"));
        }
        message
            .system
            .message_group
            .take_if(|group| group.is_empty());
        let kind = type_of(&message.system)?;
        let mut properties = Vec::with_capacity(256);
        add_labels(&message.system, &mut properties)?;
        add_origin(&message.system, &mut properties)?;
        add_user_properties(&message, &mut properties)?;
        let system = message.system;
        if let Some(time) = system.delivery_time {
            add_number(&mut properties, TIMER_DELIVER_MILLIS, time.millis());
        }
        if kind == MessageType::Transaction {
            properties::push(&mut properties, TRANSACTIONAL, b"true");
            // This protocol has no producer groups, so any producer of the topic may be asked.
            properties::push(
                &mut properties,
                PRODUCER_GROUP,
                message.topic.name.as_bytes(),
            );
            if let Some(time) = system.recovery_duration {
                add_number(
                    &mut properties,
                    CHECK_IMMUNITY_SECONDS,
                    time.millis() / 1000,
                );
            }
        }
        Ok(Self {
            topic: message.topic.name,
            id: system.message_id,
            kind,
            group: system.message_group,
            born_time: system
                .born_time
                .map_or(now, |time| UnixMillis::new(time.millis())),
            properties,
            body: message.body,
        })
    }
}

/// The type follows from the fields, and only a transaction has to be declared.
fn type_of(system: &SystemProperties) -> Result<MessageType, Status> {
    let declared = system.message_type();
    if declared == MessageType::Lite
        || system
            .lite_topic
            .as_ref()
            .is_some_and(|topic| !topic.is_empty())
    {
        return Err(Code::not_offered("lite topics"));
    }
    if declared == MessageType::Priority || system.priority.is_some() {
        return Err(Code::not_offered("priorities"));
    }
    if system.body_encoding() == Encoding::Gzip {
        return Err(Code::not_offered("sends with a body in gzip"));
    }
    let by_fields = match (system.message_group.is_some(), system.delivery_time) {
        (false, None) => MessageType::Normal,
        (true, None) => MessageType::Fifo,
        (false, Some(_)) => MessageType::Delay,
        (true, Some(_)) => {
            return Err(Code::WrongMessageType.because("a FIFO message cannot be timed"));
        }
    };
    match declared {
        MessageType::Transaction if by_fields == MessageType::Normal => Ok(declared),
        MessageType::Unspecified | MessageType::Normal => Ok(by_fields),
        _ if declared == by_fields => Ok(declared),
        _ => Err(Code::WrongMessageType.because(format_args!(
            "the message is declared as {declared:?}, but has the fields of the type {by_fields:?}"
        ))),
    }
}

/// A record cannot hold an empty value, and uses control characters as separators.
fn check_text(text: &str, what: &str, code: Code) -> Result<(), Status> {
    if text.is_empty() || text.contains(char::is_control) {
        return Err(code.because(format_args!("{what} is empty or has a control character")));
    }
    Ok(())
}

fn add_number(properties: &mut Vec<u8>, name: &[u8], number: i64) {
    properties::push(properties, name, number.to_string().as_bytes());
}

/// Adds what a message is found by.
fn add_labels(system: &SystemProperties, out: &mut Vec<u8>) -> Result<(), Status> {
    let id = &system.message_id;
    if !(1..=MAX_ID_BYTES).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Code::IllegalMessageId.because(format_args!(
            "a message's id must be 1 to {MAX_ID_BYTES} characters of ASCII, without a blank"
        )));
    }
    properties::push(out, UNIQUE_KEY, id.as_bytes());
    if let Some(tag) = system.tag.as_ref().filter(|tag| !tag.is_empty()) {
        check_text(tag, "the tag", Code::IllegalTag)?;
        if tag.contains('|') {
            return Err(Code::IllegalTag.because("a tag cannot hold a |"));
        }
        properties::push(out, TAGS, tag.as_bytes());
    }
    for key in &system.keys {
        check_text(key, "a key", Code::IllegalKey)?;
    }
    if !system.keys.is_empty() {
        properties::push(out, KEYS, system.keys.join(" ").as_bytes());
    }
    if let Some(group) = &system.message_group {
        check_text(group, "the message group", Code::IllegalMessageGroup)?;
        if group.len() > MAX_MESSAGE_GROUP_BYTES {
            return Err(Code::IllegalMessageGroup.because(format_args!(
                "a message group may be {MAX_MESSAGE_GROUP_BYTES} bytes long"
            )));
        }
        properties::push(out, MESSAGE_GROUP, group.as_bytes());
    }
    Ok(())
}

fn add_origin(system: &SystemProperties, out: &mut Vec<u8>) -> Result<(), Status> {
    let trace_context = system.trace_context.as_deref().unwrap_or_default();
    for (name, value) in [
        (BORN_HOST, &*system.born_host),
        (TRACE_CONTEXT, trace_context),
    ] {
        if !value.is_empty() {
            check_text(
                value,
                "the born host or the trace context",
                Code::BadRequest,
            )?;
            properties::push(out, name, value.as_bytes());
        }
    }
    if let Some(time) = system.born_time {
        add_number(out, BORN_TIME, time.millis());
    }
    Ok(())
}

fn add_user_properties(message: &Message, out: &mut Vec<u8>) -> Result<(), Status> {
    let given = &message.user_properties;
    let bytes: usize = given
        .iter()
        .map(|(name, value)| name.len() + value.len())
        .sum();
    if given.len() > MAX_USER_PROPERTIES || bytes > MAX_USER_PROPERTY_BYTES {
        return Err(Code::PropertiesTooLarge.because(format_args!(
            "a message may have {MAX_USER_PROPERTIES} properties, of {MAX_USER_PROPERTY_BYTES} bytes in all"
        )));
    }
    for (name, value) in given {
        check_text(name, "a property's name", Code::IllegalProperty)?;
        check_text(value, "a property's value", Code::IllegalProperty)?;
        if is_system_property(name.as_bytes()) {
            return Err(Code::IllegalProperty
                .because(format_args!("the property {name} is the broker's own")));
        }
        properties::push(out, name.as_bytes(), value.as_bytes());
    }
    Ok(())
}
