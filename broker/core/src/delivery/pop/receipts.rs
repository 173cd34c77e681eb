//! Acknowledging a message, and changing for how long it is hidden.
//!
//! Neither waits for the disk or for a replica. A crash may forget it, and the message then comes again.

use std::time::Duration;

use retrorocket_message::UnixMillis;

use super::Pops;
use super::request::{MAX_HIDDEN_TIME, PopError, Receipt};
use crate::state::{Delivery, GroupQueue, PoppedQueue};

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
            // A consumer that has a receipt has got its answer, and will not repeat that request.
            queue.hide(receipt.offset, Delivery { until, ..delivery }, None);
            Ok(())
        })?;
        self.lobbies
            .wake(receipt.topic, receipt.group, receipt.queue_id);
        Ok(until)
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
