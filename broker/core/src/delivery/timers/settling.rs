//! Ending the wait of some timers. Their copies and their settlement go into one append, the copies
//! first. So a crash within it may repeat a message, but cannot lose one.

use retrorocket_message::names::TIMER_TOPIC;
use retrorocket_message::properties::{self, REAL_QUEUE_ID, REAL_TOPIC};
use retrorocket_message::record::{Draft, OVERHEAD_BYTES, Record};
use retrorocket_message::timer::{self, SETTLED_BYTES, SETTLEMENT_QUEUE};
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_store::{AppendError, Batch, FlushPolicy, folder_name};

use super::{State, Timers};
use crate::role::Term;

/// One append settles this many timers at most, and copies about this many bytes.
pub(super) const RUN_TIMERS: usize = 1024;
const RUN_BYTES: usize = 1 << 20;

/// The timers that one append settles, and the copies that it makes of them.
pub(super) struct Run {
    pub(super) batch: Batch,
    pub(super) settled: Vec<QueueOffset>,
}

impl Run {
    pub(super) fn is_full(&self) -> bool {
        self.settled.len() >= RUN_TIMERS || self.batch.byte_length() >= RUN_BYTES
    }
}

/// Where a timed message is to be delivered.
pub(super) struct Destination<'a> {
    pub(super) topic: &'a str,
    pub(super) queue_id: QueueId,
}

impl<'a> Destination<'a> {
    pub(super) fn of(record: &Record<'a>) -> Option<Self> {
        let topic = folder_name(properties::get(record.properties, REAL_TOPIC)?)?;
        let queue_id = properties::get_str(record.properties, REAL_QUEUE_ID)?;
        Some(Self {
            topic,
            queue_id: QueueId::new(queue_id.parse().ok()?),
        })
    }
}

impl Timers {
    /// The run's append is taken even by a volume that is too full for sends. Timers that fill a
    /// volume could otherwise never leave it.
    pub(super) fn begin_run(&self) -> Run {
        let mut batch = self.queues.store.new_batch();
        batch.may_pass_limit = true;
        Run {
            batch,
            settled: Vec::new(),
        }
    }

    /// Returns none if the message's topic has been deleted since it was stored.
    pub(super) fn live_destination<'a>(&self, record: &Record<'a>) -> Option<Destination<'a>> {
        let tombstones = self.queues.store.tombstones();
        Destination::of(record).filter(|destination| {
            !tombstones.hides(destination.topic.as_bytes(), record.log_offset())
        })
    }

    pub(super) fn finish_run(
        &self,
        term: &Term,
        state: &mut State,
        mut run: Run,
    ) -> Result<(), AppendError> {
        if run.settled.is_empty() {
            return Ok(());
        }
        let room = self.queues.store.max_record_bytes() - OVERHEAD_BYTES - TIMER_TOPIC.len();
        for offsets in run.settled.chunks(room / SETTLED_BYTES) {
            let body = timer::settlement_of(offsets);
            let settlement = Draft {
                queue_id: SETTLEMENT_QUEUE,
                ..Draft::new(TIMER_TOPIC, self.appender.host, self.now(), &body)
            };
            self.appender
                .stage(&mut run.batch, &settlement, b"")
                .expect("a settlement fits a log file");
        }
        self.appender.append(term, &mut run.batch)?;
        let last = run.batch.placed(run.batch.len() - 1);
        state.waiting.settle(run.settled, last.log_offset);
        Ok(())
    }

    /// Under `SYNC_FLUSH` a record enters its queue only with a sync, and no replay sees it before.
    pub(super) fn publish_appended(&self) -> std::io::Result<()> {
        let store = &self.queues.store;
        match store.config().flush {
            FlushPolicy::BeforeVisible => store.sync(),
            FlushPolicy::Background => Ok(()),
        }
    }
}
