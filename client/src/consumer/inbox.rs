//! The deliveries that wait for the application to take them. Each queue's reader bounds its own
//! share of them.

use std::collections::VecDeque;
use std::task::{Context, Poll, ready};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::delivery::{Delivery, Outcome, Verdict};

#[derive(Default)]
pub(super) struct Inbox {
    deliveries: Mutex<VecDeque<Delivery>>,
    application: AtomicWaker,
}

impl Inbox {
    pub(super) fn push_all(&self, deliveries: Vec<Delivery>) {
        self.deliveries.lock().extend(deliveries);
        self.application.wake();
    }

    /// Adds a delivery ahead of all others.
    pub(super) fn push_front(&self, delivery: Delivery) {
        self.deliveries.lock().push_front(delivery);
        self.application.wake();
    }

    pub(super) fn poll_pop(&self, cx: &mut Context<'_>) -> Poll<Delivery> {
        // An application that always finds a message must still yield to other tasks.
        let budget = ready!(tokio::task::coop::poll_proceed(cx));
        let mut deliveries = self.deliveries.lock();
        let Some(delivery) = deliveries.pop_front() else {
            // The waker is registered under the lock, so that no push can be missed.
            self.application.register(cx.waker());
            return Poll::Pending;
        };
        budget.made_progress();
        Poll::Ready(delivery)
    }

    /// Takes back the deliveries that report to `outcomes`.
    pub(super) fn withdraw(&self, outcomes: &UnboundedSender<Outcome>) {
        let mut deliveries = self.deliveries.lock();
        let waiting = std::mem::take(&mut *deliveries);
        for delivery in waiting {
            if delivery.reports_to(outcomes) {
                delivery.end_with(Verdict::Withdrawn);
            } else {
                deliveries.push_back(delivery);
            }
        }
    }
}
