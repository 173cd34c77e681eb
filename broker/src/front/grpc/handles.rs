//! The texts that name a delivery or a transaction. SDKs hand them back unread, perhaps to another broker,
//! so each ends with its broker's name.

use std::fmt;

use retrorocket_core::delivery::Receipt;
use retrorocket_message::{LogOffset, QueueId, QueueOffset, UnixMillis};

use super::proto::Status;
use super::status::Code;

pub(super) struct ReceiptHandle<'a> {
    pub(super) queue_id: QueueId,
    pub(super) offset: QueueOffset,
    pub(super) popped_at: UnixMillis,
    pub(super) broker: &'a str,
}

impl<'a> ReceiptHandle<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, Status> {
        let mut parts = text.splitn(4, ' ');
        let mut parse = || {
            Some(Self {
                queue_id: QueueId::from_wire(parts.next()?.parse().ok()?)?,
                offset: QueueOffset::from_wire(parts.next()?.parse().ok()?)?,
                popped_at: UnixMillis::new(parts.next()?.parse().ok()?),
                broker: parts.next()?,
            })
        };
        parse().ok_or_else(|| {
            Code::IllegalReceiptHandle
                .because("the receipt handle is not one that a receive has returned")
        })
    }

    pub(super) fn to_receipt(&self, topic: &'a str, group: &'a str) -> Receipt<'a> {
        Receipt {
            topic,
            group,
            queue_id: self.queue_id,
            offset: self.offset,
            popped_at: self.popped_at,
        }
    }
}

impl fmt::Display for ReceiptHandle<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} {} {} {}",
            self.queue_id,
            self.offset,
            self.popped_at.get(),
            self.broker
        )
    }
}

pub(super) struct TransactionHandle<'a> {
    pub(super) log_offset: LogOffset,
    pub(super) queue_offset: QueueOffset,
    /// The core's id of the transaction, which is the message's id and so has no blank.
    pub(super) id: &'a str,
    pub(super) broker: &'a str,
}

impl<'a> TransactionHandle<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self, Status> {
        let mut parts = text.splitn(4, ' ');
        let mut parse = || {
            Some(Self {
                log_offset: LogOffset::from_wire(parts.next()?.parse().ok()?)?,
                queue_offset: QueueOffset::from_wire(parts.next()?.parse().ok()?)?,
                id: parts.next()?,
                broker: parts.next()?,
            })
        };
        parse().ok_or_else(|| {
            Code::IllegalTransactionId
                .because("the transaction id is not one that a send has returned")
        })
    }
}

impl fmt::Display for TransactionHandle<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} {} {} {}",
            self.log_offset, self.queue_offset, self.id, self.broker
        )
    }
}
