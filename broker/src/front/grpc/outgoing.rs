//! A record on its way out, as a message of this protocol. Bodies go out inflated, since the SDKs do not
//! agree on how to inflate one.

use std::io::{self, Write};

use bytes::{BufMut, Bytes};
use md5::{Digest as _, Md5};
use retrorocket_core::produce::LongWork;
use retrorocket_message::compression;
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::properties::{self, *};
use retrorocket_message::record::Record;
use retrorocket_message::timer;
use retrorocket_service::budget::{Reservation, Share};
use retrorocket_service::warn_throttled;

use super::Front;
use super::call_set::in_turn;
use super::incoming::is_system_property;
use super::proto::{
    Digest, DigestType, Encoding, Message, MessageType, Resource, SystemProperties,
};

/// An async worker inflates no more than this.
const MAX_INLINE_BYTES: usize = 256 << 10;

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

pub(super) fn is_compressed(record: &Record<'_>) -> bool {
    record.sys_flag().contains(RecordFlags::COMPRESSED)
}

/// `body` is the record's, inflated.
pub(super) fn to_message(record: &Record<'_>, body: Bytes) -> Message {
    let mut message = Message {
        topic: Resource {
            namespace: String::new(),
            name: record.topic_name().into(),
        },
        system: SystemProperties {
            // The SDKs write a CRC-32 in different ways, but an MD5 alike.
            body_digest: Some(Digest {
                kind: DigestType::Md5.into(),
                checksum: hex::encode_upper(Md5::digest(&body)),
            }),
            body_encoding: Encoding::Identity.into(),
            born_time: Some(record.born_time().into()),
            store_time: Some(record.store_time().into()),
            store_host: record.id().host.to_string(),
            queue_id: record.queue_id().to_wire(),
            queue_offset: Some(record.queue_offset().to_wire()),
            delivery_attempt: Some(record.reconsume_times().saturating_add(1)),
            ..SystemProperties::default()
        },
        body,
        ..Message::default()
    };
    add_properties(record, &mut message);
    let system = &mut message.system;
    if system.message_id.is_empty() {
        let first_id = properties::get(record.properties, ORIGIN_MESSAGE_ID);
        system.message_id = first_id.map_or_else(|| record.id().to_string(), text);
    }
    if system.born_host.is_empty() {
        system.born_host = record.born_host().to_string();
    }
    message
}

fn add_properties(record: &Record<'_>, message: &mut Message) {
    let system = &mut message.system;
    let mut is_transaction = false;
    let mut has_delay_level = false;
    for (name, value) in properties::pairs(record.properties) {
        match name {
            TAGS => system.tag = Some(text(value)),
            KEYS => {
                let keys = value
                    .split(|&byte| byte == b' ')
                    .filter(|key| !key.is_empty());
                system.keys = keys.map(text).collect();
            }
            UNIQUE_KEY => system.message_id = text(value),
            MESSAGE_GROUP => system.message_group = Some(text(value)),
            BORN_HOST => system.born_host = text(value),
            TRACE_CONTEXT => system.trace_context = Some(text(value)),
            TIMER_DELIVER_MILLIS | TIMER_DUE => {
                system.delivery_time = timer::parse_time(value).map(Into::into)
            }
            TRANSACTIONAL => is_transaction = value == b"true",
            DELAY => has_delay_level = value != b"0",
            _ if is_system_property(name) => {}
            _ => _ = message.user_properties.insert(text(name), text(value)),
        }
    }
    let kind = if is_transaction {
        MessageType::Transaction
    } else if has_delay_level || system.delivery_time.is_some() {
        MessageType::Delay
    } else if system.message_group.is_some() {
        MessageType::Fifo
    } else {
        MessageType::Normal
    };
    system.set_message_type(kind);
}

/// Counts what is written to it.
#[derive(Default)]
struct Length(usize);

impl Write for Length {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Front {
    /// Makes a message of any record, once there is memory for that.
    pub(super) async fn inflate(&self, record: &Record<'_>) -> (Message, Reservation) {
        let reserve = |body_bytes| {
            self.budget
                .reserve(Share::InflatedBodies, body_bytes + record.properties.len())
        };
        let flags = record.sys_flag();
        if is_compressed(record) && compression::is_zlib(flags) {
            let reservation = reserve(MAX_INLINE_BYTES).await;
            let mut body = Vec::new().limit(MAX_INLINE_BYTES).writer();
            if compression::inflate(flags, record.body, &mut body).is_ok() {
                return (
                    to_message(record, body.into_inner().into_inner().into()),
                    reservation,
                );
            }
        }
        let mut length = Length(0);
        if is_compressed(record) {
            let measured = self
                .in_turn_to_inflate(|| compression::inflate(flags, record.body, &mut length))
                .await;
            let Err(cause) = measured else {
                let reservation = reserve(length.0).await;
                let inflate = || {
                    let mut body = Vec::with_capacity(length.0);
                    compression::inflate(flags, record.body, &mut body)
                        .expect("it has inflated before");
                    to_message(record, body.into())
                };
                return (self.in_turn_to_inflate(inflate).await, reservation);
            };
            warn_throttled!(id = %record.id(), %cause, "cannot inflate a message for a consumer on gRPC");
        }
        let reservation = reserve(record.body.len()).await;
        let mut message = to_message(record, Bytes::copy_from_slice(record.body));
        if is_compressed(record) {
            // The SDKs take a wrong checksum for a damaged message, which ends as a dead letter.
            message
                .system
                .body_digest
                .get_or_insert_default()
                .checksum
                .clear();
        }
        (message, reservation)
    }

    async fn in_turn_to_inflate<T>(&self, work: impl FnOnce() -> T) -> T {
        let slots = self.shared.slots.for_send(LongWork::Inflating);
        in_turn(&slots, work).await
    }
}
