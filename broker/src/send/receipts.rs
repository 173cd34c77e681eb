//! Answering stored sends: at once, or when the disk and a slave have them. A wait is a small record, not a thread.

use std::collections::VecDeque;
use std::task::Context;
use std::time::Instant;

use retrorocket_failover::{Position, Verdict};
use retrorocket_message::record::MessageId;
use retrorocket_remoting::code;
use retrorocket_remoting::frame::ReplyTo;
use retrorocket_remoting::requests::Sent;
use retrorocket_store::{Batch, Placed};

use super::Staged;
use crate::deferred::Alarm;
use crate::settings::{FlushType, Role};
use crate::{Broker, BrokerSettings};

/// With this many messages waiting, no more are read from the connection.
const MAX_WAITING: usize = 16_384;

pub(super) struct Receipt {
    reply_to: ReplyTo,
    queue_id: i32,
    first: Placed,
    /// The log offsets of a batch's other messages.
    others: Vec<u64>,
    /// Under failover, the epoch of a prepared message.
    prepared_in: Option<u64>,
}

/// How far a run of sends reaches in the log, in which epoch if failover is on, and when it got there.
#[derive(Clone, Copy)]
pub(super) struct Stored {
    pub(super) end: u64,
    pub(super) epoch: u64,
    pub(super) at: Instant,
}

impl Receipt {
    #[inline]
    pub(super) fn new(staged: &Staged, batch: &Batch, epoch: u64) -> Self {
        let prepared_in = (staged.is_prepared && epoch > 0).then_some(epoch);
        let others = staged
            .items
            .clone()
            .skip(1)
            .map(|index| batch.placed(index).log_offset)
            .collect();
        Self {
            reply_to: staged.reply_to,
            queue_id: staged.queue_id,
            first: batch.placed(staged.items.start),
            others,
            prepared_in,
        }
    }

    /// `reply` is only a buffer.
    #[inline]
    fn write(&self, broker: &Broker, code: i32, reply: &mut Sent, out: &mut Vec<u8>) {
        (reply.queue_id, reply.queue_offset) = (self.queue_id, self.first.queue_offset as i64);
        reply.transaction_id = self.prepared_in.map(Broker::transaction_id);
        reply.message_id.clear();
        MessageId {
            host: broker.host,
            log_offset: self.first.log_offset,
        }
        .append_to(&mut reply.message_id);
        for &log_offset in &self.others {
            reply.message_id.push(',');
            MessageId {
                host: broker.host,
                log_offset,
            }
            .append_to(&mut reply.message_id);
        }
        let remark = if code == code::SYSTEM_ERROR {
            "the master changed before this send was confirmed"
        } else {
            ""
        };
        self.reply_to.send(out, code, remark, reply);
    }
}

struct Wait {
    stored: Stored,
    deadline: Instant,
    has_slave: bool,
    receipts: Vec<Receipt>,
}

impl Wait {
    fn messages(&self) -> usize {
        self.receipts
            .iter()
            .map(|receipt| 1 + receipt.others.len())
            .sum()
    }

    /// The response code, once there is one.
    fn outcome(&self, broker: &Broker, settings: &BrokerSettings, is_late: bool) -> Option<i32> {
        let Stored { end, epoch, .. } = self.stored;
        let needs_disk = settings.flush == FlushType::Sync && broker.store.synced_end() < end;
        let (needs_slave, has_slave) = match broker.failover.as_ref().map(|it| {
            it.verdict(
                epoch,
                Position {
                    log_end: end,
                    serial: 0,
                },
            )
        }) {
            None => (
                settings.role == Role::SyncMaster && broker.replication.acknowledged() < end,
                self.has_slave,
            ),
            Some(Some(verdict)) => (verdict != Verdict::Replicated, verdict == Verdict::Pending),
            Some(None) => return Some(code::SYSTEM_ERROR),
        };
        match (needs_disk, needs_slave) {
            (false, false) => Some(code::SUCCESS),
            // Codes 11 and 12 would let the sender believe that the disk has it.
            (true, _) => {
                (is_late || broker.store.failure().is_some()).then_some(code::FLUSH_DISK_TIMEOUT)
            }
            (false, true) if !has_slave => Some(code::SLAVE_NOT_AVAILABLE),
            (false, true) => is_late.then_some(code::FLUSH_SLAVE_TIMEOUT),
        }
    }
}

#[derive(Default)]
pub(super) struct Receipts {
    waits: VecDeque<Wait>,
    waiting: usize,
    alarm: Alarm,
    reply: Sent,
}

impl Receipts {
    /// Each receipt comes with whether its sender wants to wait.
    pub(super) fn give(
        &mut self,
        broker: &Broker,
        settings: &BrokerSettings,
        stored: Stored,
        receipts: impl Iterator<Item = (Receipt, bool)>,
        out: &mut Vec<u8>,
    ) {
        let has_wait = settings.flush == FlushType::Sync
            || settings.role == Role::SyncMaster
            || broker.failover.is_some();
        let mut waiting = Vec::new();
        for (receipt, waits) in receipts {
            match has_wait && (waits || broker.failover.is_some()) {
                true => waiting.push(receipt),
                false => receipt.write(broker, code::SUCCESS, &mut self.reply, out),
            }
        }
        if !waiting.is_empty() {
            let has_slave = broker
                .replication
                .has_slave_within(stored.end, settings.max_slave_lag.into());
            let wait = Wait {
                stored,
                deadline: stored.at + settings.durability_timeout,
                has_slave,
                receipts: waiting,
            };
            self.waiting += wait.messages();
            self.waits.push_back(wait);
        }
    }

    pub(super) fn poll(
        &mut self,
        broker: &Broker,
        settings: &BrokerSettings,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) {
        if self.waits.is_empty() {
            return;
        }
        if settings.flush == FlushType::Sync {
            broker.store.wake_on_sync(cx.waker());
        }
        match &broker.failover {
            Some(failover) => failover.on_verdict.add(cx.waker()),
            None if self.waits.iter().any(|wait| wait.has_slave) => {
                broker.replication.on_report.add(cx.waker())
            }
            None => {}
        }
        let now = Instant::now();
        self.waits.retain(|wait| {
            let Some(code) = wait.outcome(broker, settings, now >= wait.deadline) else {
                return true;
            };
            wait.receipts
                .iter()
                .for_each(|receipt| receipt.write(broker, code, &mut self.reply, out));
            self.waiting -= wait.messages();
            broker
                .stats
                .lock()
                .durability_waits
                .add(now - wait.stored.at, wait.receipts.len());
            false
        });
        self.alarm
            .wake_by(self.waits.front().map(|wait| wait.deadline), cx);
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting >= MAX_WAITING
    }
}
