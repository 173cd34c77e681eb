//! Finding our own timed messages that wait, for `store check`. Java would never deliver them.

use std::io;

use retrorocket_message::names::TIMER_TOPIC;
use retrorocket_message::record::Record;
use retrorocket_message::timer::{self, WAITING_QUEUE};
use retrorocket_message::{QueueOffset, UnixMillis, properties};
use roaring::RoaringTreemap;

use crate::store::Store;

const EXAMPLES: usize = 5;

#[derive(Debug)]
pub struct TimerExample {
    pub id: String,
    pub topic: String,
    pub due: UnixMillis,
}

#[derive(Debug, Default)]
pub struct WaitingTimers {
    pub count: u64,
    /// The oldest few.
    pub examples: Vec<TimerExample>,
}

/// It is shown every record of the log, in order.
#[derive(Default)]
pub(super) struct TimerReplay {
    offsets: RoaringTreemap,
}

impl TimerReplay {
    pub(super) fn visit(&mut self, record: &Record<'_>) {
        if record.topic != TIMER_TOPIC.as_bytes() {
            return;
        }
        if record.queue_id() == WAITING_QUEUE {
            self.offsets.insert(record.queue_offset().get());
            return;
        }
        for offset in timer::settled_by(record.body) {
            self.offsets.remove(offset.get());
        }
    }

    pub(super) fn finish(self, store: &Store) -> io::Result<WaitingTimers> {
        let mut waiting = WaitingTimers {
            count: self.offsets.len(),
            examples: Vec::new(),
        };
        let Some(queue) = store.queues.find(TIMER_TOPIC, WAITING_QUEUE) else {
            return Ok(waiting);
        };
        let mut buffer = Vec::new();
        for offset in self.offsets.iter().take(EXAMPLES) {
            if let Some(entry) = queue.entry(QueueOffset::new(offset))?
                && let Some(record) = store.log.files().record(entry.log_offset(), &mut buffer)?
            {
                let topic = properties::get_str(record.properties, properties::REAL_TOPIC);
                waiting.examples.push(TimerExample {
                    id: record.id().to_string(),
                    topic: topic.unwrap_or_default().into(),
                    due: timer::due_time(record.properties).unwrap_or_default(),
                });
            }
        }
        Ok(waiting)
    }
}
