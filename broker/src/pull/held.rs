//! One connection's pulls that wait for a message. They go with the connection, and run only when it can take a reply.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use retrorocket_remoting::code::{self, Refusal};

use super::Pull;
use crate::deferred::Alarm;
use crate::{Broker, BrokerSettings};

const MAX_PER_CONNECTION: usize = 32_768;
const MAX_PER_BROKER: usize = 500_000;

/// A deadline, and a number that makes it unique.
type Key = (Instant, u64);

#[derive(Default)]
struct Mailbox {
    woken: Mutex<VecDeque<Key>>,
    task: AtomicWaker,
}

/// What a queue wakes.
struct Ticket(Key, Arc<Mailbox>);

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        self.1.woken.lock().push_back(self.0);
        self.1.task.wake();
    }
}

pub(crate) struct HeldPulls {
    broker: Arc<Broker>,
    connection: u64,
    pulls: BTreeMap<Key, (Pull, Waker)>,
    serial: u64,
    mailbox: Arc<Mailbox>,
    alarm: Alarm,
    is_listed: bool,
}

impl HeldPulls {
    pub(crate) fn new(broker: Arc<Broker>, connection: u64) -> Self {
        let (pulls, mailbox, alarm) = Default::default();
        Self {
            broker,
            connection,
            pulls,
            serial: 0,
            mailbox,
            alarm,
            is_listed: false,
        }
    }

    /// Until its queue grows; or, given the visible end that it last saw, until more is visible.
    pub(crate) fn hold(&mut self, pull: Pull, visible_end: Option<u64>, out: &mut Vec<u8>) {
        if self.pulls.len() >= MAX_PER_CONNECTION
            || self.broker.held_pulls.load(Relaxed) >= MAX_PER_BROKER
        {
            let remark = format!(
                "too many held pulls; the limits are {MAX_PER_CONNECTION} a connection and {MAX_PER_BROKER} in all"
            );
            return pull
                .reply_to
                .refuse(out, &Refusal::new(code::SYSTEM_BUSY, remark));
        }
        self.serial += 1;
        let key = (pull.deadline, self.serial);
        let ticket = Waker::from(Arc::new(Ticket(key, self.mailbox.clone())));
        let end = pull.queue.range().end.min(pull.offset as u64);
        let is_waiting = match visible_end {
            Some(seen) => {
                self.broker.store.wake_on_shown(&ticket);
                self.broker.store.visible_end() == seen
            }
            None => pull.queue.watch(end, ticket.clone()),
        };
        if !is_waiting {
            ticket.wake_by_ref();
        }
        self.pulls.insert(key, (pull, ticket));
        self.broker.held_pulls.fetch_add(1, Relaxed);
    }

    /// The next pull whose wait is over and that still passes its checks. The others are answered here.
    pub(crate) fn next_ready(
        &mut self,
        settings: &BrokerSettings,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) -> Option<Pull> {
        if self.pulls.is_empty() {
            return None;
        }
        self.mailbox.task.register(cx.waker());
        if !std::mem::replace(&mut self.is_listed, true) {
            self.broker
                .holders
                .lock()
                .insert(self.connection, cx.waker().clone());
        }
        loop {
            let woken = self.mailbox.woken.lock().pop_front();
            let first = self.pulls.first_key_value().map(|(key, _)| *key);
            let Some(key) = woken.or_else(|| {
                first.filter(|key| key.0 <= Instant::now() || self.broker.is_stopping())
            }) else {
                self.alarm.wake_by(first.map(|key| key.0), cx);
                return None;
            };
            let Some((mut pull, ticket)) = self.pulls.remove(&key) else {
                continue;
            };
            self.broker.held_pulls.fetch_sub(1, Relaxed);
            if woken.is_none() {
                pull.queue.unwatch(&ticket);
            }
            match pull.resume(&self.broker, settings) {
                Ok(()) => return Some(pull),
                Err(refusal) => pull.reply_to.refuse(out, &refusal),
            }
        }
    }
}

impl Drop for HeldPulls {
    fn drop(&mut self) {
        self.pulls
            .values()
            .for_each(|(pull, ticket)| pull.queue.unwatch(ticket));
        self.broker.held_pulls.fetch_sub(self.pulls.len(), Relaxed);
        self.broker.holders.lock().remove(&self.connection);
    }
}
