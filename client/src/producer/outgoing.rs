//! A message in the form that it travels in. It is encoded once, however often it is sent.

use bytes::Bytes;
use retrorocket_fastjson::Text;
use retrorocket_message::flags::{RecordFlags, TransactionState};
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_message::{UnixMillis, compression, properties};
use retrorocket_remoting::requests::{SendMessage, SendReply};

use crate::error::Error;
use crate::message::{Message, Placement};
use crate::project::Project;
use crate::topic_route::TEMPLATE_QUEUES;

/// A 3.2.6 broker closes the connection on a longer frame.
const MAX_FRAME_BYTES: usize = 8 << 20;
/// Java's producer compresses from the same size.
const COMPRESS_FROM_BYTES: usize = 4096;
/// Properties travel in the JSON header, where one byte may be escaped as six, as in `\u0001`.
const MAX_ESCAPED_BYTES_PER_BYTE: usize = 6;
/// This is ample for all of a header but its properties.
const HEADER_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum MessageKind {
    Ordinary,
    /// Consumers get the message only once its transaction is committed.
    Prepared,
}

pub(super) struct Outgoing {
    /// This is the topic's qualified name.
    pub(super) topic: String,
    pub(super) body: Bytes,
    pub(super) placement: Placement,
    properties: Vec<u8>,
    sys_flag: RecordFlags,
    flag: i32,
}

impl Outgoing {
    pub(super) fn encode(
        message: &Message,
        kind: MessageKind,
        project: &Project,
        group: &str,
    ) -> Result<Self, Error> {
        message.check()?;
        let mut outgoing = Self {
            topic: project.qualify(&message.topic),
            body: message.body.clone(),
            placement: message.placement.clone(),
            properties: message.encode_properties()?,
            sys_flag: RecordFlags::empty(),
            flag: message.flag,
        };
        if kind == MessageKind::Prepared {
            outgoing.mark_prepared(group);
        }
        if outgoing.body.len() >= COMPRESS_FROM_BYTES {
            outgoing.body = compression::compress(&outgoing.body).into();
            outgoing.sys_flag |= RecordFlags::COMPRESSED;
        }
        outgoing.check_fits_frame()?;
        Ok(outgoing)
    }

    /// The broker sends its check-backs to the producers of `group`.
    fn mark_prepared(&mut self, group: &str) {
        properties::push(&mut self.properties, properties::TRANSACTIONAL, b"true");
        properties::push(
            &mut self.properties,
            properties::PRODUCER_GROUP,
            group.as_bytes(),
        );
        self.sys_flag = self
            .sys_flag
            .with_transaction_state(TransactionState::Prepared);
    }

    /// A broker closes the connection on a frame that is too long, which would fail the other
    /// sends on that connection too.
    fn check_fits_frame(&self) -> Result<(), Error> {
        let header_bytes = HEADER_BYTES + MAX_ESCAPED_BYTES_PER_BYTE * self.properties.len();
        if header_bytes + self.body.len() > MAX_FRAME_BYTES {
            return Err(Error::invalid(format!(
                "the message does not fit a frame of {MAX_FRAME_BYTES} bytes"
            )));
        }
        Ok(())
    }

    pub(super) fn into_reply(self, group: &str) -> SendReply {
        SendReply {
            producer_group: group.into(),
            topic: self.topic,
            template_topic: TEMPLATE_TOPIC.into(),
            template_queues: TEMPLATE_QUEUES,
            queue_id: 0,
            sys_flag: self.sys_flag.bits(),
            born_time: UnixMillis::now().get(),
            flag: self.flag,
            properties: String::from_utf8_lossy(&self.properties).into(),
            reconsume_times: 0.into(),
            body: self.body.into(),
        }
    }

    pub(super) fn request<'a>(&'a self, group: &'a str, queue_id: i32) -> SendMessage<'a> {
        SendMessage {
            producer_group: Some(Text::plain(group.as_bytes())),
            topic: (&self.topic).into(),
            template_topic: Some(Text::plain(TEMPLATE_TOPIC.as_bytes())),
            template_queues: TEMPLATE_QUEUES.into(),
            queue_id,
            sys_flag: self.sys_flag.bits(),
            born_time: UnixMillis::now().get(),
            flag: self.flag,
            properties: Some(Text::plain(&self.properties)),
            reconsume_times: 0.into(),
            unit_mode: Some(false),
            body: &self.body,
            ..SendMessage::default()
        }
    }
}
