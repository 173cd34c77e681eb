//! Turning the records in a broker's reply into messages. They share the reply's buffer.

use std::fmt::Display;
use std::sync::Arc;

use bytes::Bytes;
use retrorocket_message::flags::RecordFlags;
use retrorocket_message::record::{Record, RecordError};
use retrorocket_message::{compression, later_form};
use retrorocket_remoting::bodies::MessageQueue;

use crate::error::{Error, ErrorKind};
use crate::project::Project;
use crate::received::Received;

/// The broker name for a reply that does not tell which broker it is from.
pub(crate) const UNKNOWN_BROKER: &str = "";

/// A message whose record could be parsed, though its body may be corrupt.
pub(crate) struct Decoded {
    pub(crate) message: Received,
    /// Why the body cannot be used. Such a message must not reach the application.
    pub(crate) corruption: Option<Error>,
}

impl Decoded {
    pub(crate) fn intact(message: Received) -> Self {
        Self {
            message,
            corruption: None,
        }
    }
}

/// The messages of a reply from `broker_name`. This fails only if a record cannot be parsed.
pub(crate) fn all(
    project: &Project,
    broker_name: &str,
    reply: Vec<u8>,
) -> Result<Vec<Decoded>, Error> {
    let reply = Bytes::from(reply);
    let mut messages: Vec<Decoded> = Vec::new();
    let mut previous_queue: Option<Arc<MessageQueue>> = None;
    let corrupt = |cause| {
        Error::new(
            ErrorKind::Corrupt,
            format!("a reply from {broker_name}: {cause}"),
        )
    };
    let mut rest = &reply[..];
    while !rest.is_empty() {
        let converted;
        let mut ipv6_id = None;
        let (buffer, record) = match Record::parse(rest) {
            Ok(record) => {
                rest = &rest[record.bytes().len()..];
                (&reply, record)
            }
            Err(cause @ RecordError::LaterForm(_)) => {
                let later = later_form::convert(rest).ok_or_else(|| corrupt(cause))?;
                rest = &rest[later.read_bytes..];
                ipv6_id = later.ipv6_id;
                converted = Bytes::from(later.bytes);
                (&converted, Record::parse(&converted).map_err(corrupt)?)
            }
            Err(cause) => return Err(corrupt(cause)),
        };
        let qualified_topic = record.topic_name();
        let topic = project.unqualify(&qualified_topic);
        let queue_id = record.queue_id().to_wire();
        // A pull's messages are all of one queue, so they share one description of it.
        let queue = match previous_queue {
            Some(queue) if queue.queue_id == queue_id && queue.topic == topic => queue,
            _ => Arc::new(MessageQueue::new(topic, broker_name, queue_id)),
        };
        let mut decoded = one(buffer, &record, queue.clone());
        decoded.message.ipv6_id = ipv6_id.map(Arc::new);
        messages.push(decoded);
        previous_queue = Some(queue);
    }
    Ok(messages)
}

/// Like [`all`], but a corrupt body is an error too.
pub(crate) fn all_intact(
    project: &Project,
    broker_name: &str,
    reply: Vec<u8>,
) -> Result<Vec<Received>, Error> {
    let mut messages = Vec::new();
    for decoded in all(project, broker_name, reply)? {
        if let Some(error) = decoded.corruption {
            return Err(error);
        }
        messages.push(decoded.message);
    }
    Ok(messages)
}

/// `record` must lie within `reply`.
fn one(reply: &Bytes, record: &Record<'_>, queue: Arc<MessageQueue>) -> Decoded {
    let mut body = reply.slice_ref(record.body);
    let mut corruption = None;
    if let Err(cause) = record.check_body() {
        corruption = Some(unreadable(record, cause));
    } else if record.sys_flag().contains(RecordFlags::COMPRESSED) {
        let mut inflated = Vec::new();
        if let Err(cause) = compression::inflate(record.sys_flag(), record.body, &mut inflated) {
            corruption = Some(unreadable(record, cause));
        }
        body = inflated.into();
    }
    Decoded {
        message: Received::new(reply.slice_ref(record.bytes()), body, queue),
        corruption,
    }
}

fn unreadable(record: &Record<'_>, cause: impl Display) -> Error {
    Error::new(
        ErrorKind::Corrupt,
        format!("message {} cannot be read: {cause}", record.id()),
    )
}
