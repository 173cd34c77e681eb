//! Sends. A connection's run of sends is checked and encoded one by one, then stored with one append.

mod receipts;
mod stage;

use std::ops::Range;
use std::sync::Arc;
use std::task::Context;
use std::time::Instant;

use retrorocket_remoting::bodies::TopicConfig;
use retrorocket_remoting::frame::{Frame, ReplyTo};
use retrorocket_remoting::net::Peer;
use retrorocket_store::Batch;

use self::receipts::{Receipt, Receipts, Stored};
use self::stage::Stager;
use crate::failover::Failover;
use crate::stats::{Counts, Event};
use crate::{Broker, BrokerSettings, append_refusal};

const RUN_BYTES: usize = 256 << 10;

/// One request's part of a run.
struct Staged {
    reply_to: ReplyTo,
    topic: Arc<TopicConfig>,
    queue_id: i32,
    items: Range<usize>,
    bytes: usize,
    /// The sender wants the durability that the broker is configured for.
    waits: bool,
    is_prepared: bool,
}

#[derive(Default)]
pub(crate) struct Sends {
    stager: Stager,
    batch: Batch,
    staged: Vec<Staged>,
    receipts: Receipts,
}

impl Sends {
    pub(crate) fn add(
        &mut self,
        broker: &Broker,
        settings: &BrokerSettings,
        peer: &Peer,
        frame: &Frame<'_>,
        out: &mut Vec<u8>,
    ) {
        let first = self.batch.len();
        match self
            .stager
            .stage(broker, settings, peer, frame, &mut self.batch)
        {
            Ok(staged) => self.staged.push(staged),
            Err(refusal) => {
                self.batch.truncate(first);
                if frame.is_one_way() {
                    retrorocket_service::warn_throttled!(
                        "dropped a one-way send from {}: {}",
                        peer.address(),
                        refusal.remark
                    );
                }
                frame.reply_to().refuse(out, &refusal);
            }
        }
        if self.batch.byte_length() >= RUN_BYTES {
            self.store(broker, settings, out);
        }
    }

    /// Stores the run so far, and answers those who need not wait.
    pub(crate) fn store(&mut self, broker: &Broker, settings: &BrokerSettings, out: &mut Vec<u8>) {
        if self.staged.is_empty() {
            return;
        }
        let (started, epoch) = (
            Instant::now(),
            broker.failover.as_ref().map_or(0, Failover::epoch),
        );
        match broker.store.append(&mut self.batch) {
            Ok(end) => {
                let now = Instant::now();
                self.count(broker, started, now);
                let receipts = self
                    .staged
                    .iter()
                    .filter(|staged| !staged.reply_to.is_one_way());
                let receipts =
                    receipts.map(|staged| (Receipt::new(staged, &self.batch, epoch), staged.waits));
                self.receipts.give(
                    broker,
                    settings,
                    Stored {
                        end,
                        epoch,
                        at: now,
                    },
                    receipts,
                    out,
                );
            }
            Err(error) => {
                let refusal = append_refusal(error);
                self.staged
                    .iter()
                    .for_each(|staged| staged.reply_to.refuse(out, &refusal));
            }
        }
        self.staged.clear();
        self.batch.truncate(0);
    }

    fn count(&self, broker: &Broker, started: Instant, now: Instant) {
        let mut stats = broker.stats.lock();
        let second = stats.second(now);
        stats.appends.add(now - started, self.batch.len());
        for run in self.staged.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic)) {
            let mut counts = Counts::default();
            run.iter()
                .for_each(|staged| counts.add(Counts::call(staged.items.len(), staged.bytes)));
            stats.count(Event::Put, &run[0].topic.topic_name, "", second, counts);
        }
    }

    pub(crate) fn poll(
        &mut self,
        broker: &Broker,
        settings: &BrokerSettings,
        cx: &mut Context<'_>,
        out: &mut Vec<u8>,
    ) {
        self.store(broker, settings, out);
        self.receipts.poll(broker, settings, cx, out);
    }

    pub(crate) fn is_saturated(&self) -> bool {
        self.receipts.is_full()
    }

    pub(crate) fn rest(&mut self) {
        (self.stager, self.batch, self.staged) = Default::default();
    }
}
