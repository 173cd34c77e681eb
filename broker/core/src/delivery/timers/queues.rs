//! Reading the timer topic's two queues, which `retrorocket_message::timer` describes.

use std::io;
use std::sync::Arc;

use retrorocket_message::names::TIMER_TOPIC;
use retrorocket_message::record::Record;
use retrorocket_message::timer::{self, SETTLEMENT_QUEUE, WAITING_QUEUE};
use retrorocket_message::{QueueOffset, UnixMillis};
use retrorocket_store::{Entry, Queue, ReadError, Store};

/// A timed message. They sort in the order of their delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Timer {
    pub(super) due: UnixMillis,
    pub(super) offset: QueueOffset,
}

impl Timer {
    pub(super) const MIN: Self = Self {
        due: UnixMillis::new(i64::MIN),
        offset: QueueOffset::ZERO,
    };
    pub(super) const MAX: Self = Self {
        due: UnixMillis::MAX,
        offset: QueueOffset::new(u64::MAX),
    };
}

pub(super) struct TimerQueues {
    pub(super) store: Arc<Store>,
    pub(super) waiting: Arc<Queue>,
    pub(super) settlements: Arc<Queue>,
}

impl TimerQueues {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self {
            waiting: store.queues().get_or_add(TIMER_TOPIC, WAITING_QUEUE),
            settlements: store.queues().get_or_add(TIMER_TOPIC, SETTLEMENT_QUEUE),
            store,
        }
    }

    /// Up to `count` entries of the waiting queue, each with its offset.
    pub(super) fn entries(
        &self,
        from: QueueOffset,
        count: u64,
    ) -> io::Result<impl Iterator<Item = (QueueOffset, Entry)> + use<>> {
        let entries = self.store.entries_of(&self.waiting, from, count)?;
        Ok((from.get()..).map(QueueOffset::new).zip(entries))
    }

    /// A message whose time cannot be read is due at once, so that its delivery meets the cause.
    #[inline]
    pub(super) fn timer_of(&self, offset: QueueOffset, entry: Entry) -> Timer {
        // A broker that knows no timers has put a tag's hash where we put the time.
        let due = if i32::try_from(entry.tag()).is_ok() {
            self.read_due_time(offset).unwrap_or_default()
        } else {
            UnixMillis::new(entry.tag().max(0))
        };
        Timer { due, offset }
    }

    #[cold]
    fn read_due_time(&self, offset: QueueOffset) -> Option<UnixMillis> {
        let mut buffer = Vec::new();
        timer::due_time(self.message(offset, &mut buffer).ok()??.properties)
    }

    /// Returns none if the log no longer has the message.
    pub(super) fn message<'a>(
        &self,
        offset: QueueOffset,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Record<'a>>, ReadError> {
        self.store.read_stored(&self.waiting, offset, buffer)
    }
}
