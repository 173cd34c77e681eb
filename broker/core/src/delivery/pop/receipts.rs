//! Acknowledging a message, giving it up, and changing for how long it is hidden.
//!
//! The change to the table waits for neither disk nor replica. A crash may forget it, and the message then
//! comes again.

use std::time::Duration;

use retrorocket_message::UnixMillis;
use retrorocket_message::record::Record;
use retrorocket_store::{ReadLimits, ReadMode};

use super::Pops;
use super::attempt::is_final;
use super::request::{MAX_HIDDEN_TIME, PopError, Receipt};
use crate::delivery::SendBackError;
use crate::role::Term;
use crate::state::{Delivery, Expression, GroupQueue, PoppedQueue};

impl Pops {
    /// The message is not handed out again. To repeat this is no error.
    pub fn acknowledge(&self, receipt: Receipt<'_>) -> Result<(), PopError> {
        let may_unblock = self.change_delivery(receipt, |queue, delivery, room| {
            if delivery.is_none() {
                return Ok(false);
            }
            queue.acknowledge(receipt.offset);
            Ok(room == 0 || queue.hidden().is_empty())
        })?;
        if may_unblock {
            self.lobbies
                .wake_blocked(receipt.topic, receipt.group, receipt.queue_id);
        }
        Ok(())
    }

    /// Hides the message for this long from now, and returns until when. The receipt stays valid.
    pub fn hide_for(&self, receipt: Receipt<'_>, time: Duration) -> Result<UnixMillis, PopError> {
        if time > MAX_HIDDEN_TIME {
            return Err(PopError::HiddenTooLong);
        }
        let until = (self.now() + time).max(receipt.popped_at);
        self.change_delivery(receipt, |queue, delivery, _| {
            let delivery = delivery.ok_or(PopError::StaleReceipt)?;
            let changed = Delivery {
                until,
                hold: None,
                ..delivery
            };
            // A consumer that has a receipt has got its answer, and will not repeat that request.
            queue.hide(receipt.offset, changed, None);
            Ok(())
        })?;
        self.lobbies
            .wake(receipt.topic, receipt.group, receipt.queue_id);
        Ok(until)
    }

    /// Stores the message as a dead letter with this count of retries, and acknowledges it. To repeat this
    /// is no error. It may wait for the disk.
    pub fn give_up(&self, term: &Term, receipt: Receipt<'_>, retries: i32) -> Result<(), PopError> {
        if self.change_delivery(receipt, |_, delivery, _| Ok(delivery.is_none()))? {
            return Ok(());
        }
        let queue = self
            .store
            .queues()
            .get_or_add(receipt.topic, receipt.queue_id);
        let limits = ReadLimits::new(1, 0);
        let mut buffer = Vec::new();
        let found = self.reader.read_by(
            &Expression::everything(),
            &queue,
            receipt.offset,
            limits,
            ReadMode::Blocking,
            &mut buffer,
        )?;
        let record = Record::parse(&buffer).ok();
        match record.filter(|record| record.queue_offset() == receipt.offset) {
            Some(record) => {
                self.retries
                    .store_dead_letter(term, receipt.group, &record, retries)?
            }
            // A repair has dropped it, or retention has deleted it and warned of that.
            None if is_final(found.status) => {}
            None => return Err(SendBackError::NoMessage.into()),
        }
        self.acknowledge(receipt)
    }

    /// `work` is given no delivery if the message has been acknowledged.
    fn change_delivery<T>(
        &self,
        receipt: Receipt<'_>,
        work: impl FnOnce(&mut PoppedQueue, Option<Delivery>, usize) -> Result<T, PopError>,
    ) -> Result<T, PopError> {
        if !self.role.get().is_leader() {
            return Err(PopError::NotMaster);
        }
        let key = GroupQueue::new(receipt.topic, receipt.group, receipt.queue_id);
        let changed = self.change(&key, |queue, room| {
            let delivery = queue.hidden().get(&receipt.offset).copied();
            let is_replaced = delivery.is_some_and(|last| last.popped_at != receipt.popped_at);
            // After a crash or a reset, the message may be among those that are yet to be handed out.
            if is_replaced || receipt.offset >= queue.next() {
                return Err(PopError::StaleReceipt);
            }
            work(queue, delivery, room)
        });
        changed.unwrap_or(Err(PopError::StaleReceipt))
    }
}
