//! Which prepared messages are still undecided. This follows from the log, and is saved with each
//! checkpoint.

use std::collections::BTreeSet;

use parking_lot::{Mutex, MutexGuard};
use retrorocket_message::LogOffset;
use retrorocket_message::flags::TransactionState;
use retrorocket_message::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX, SCHEDULE_TOPIC};
use retrorocket_message::record::{Draft, Record};
use serde::{Deserialize, Serialize};

/// What a record does to a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    Prepares,
    /// It commits or rolls back the message that was prepared at this offset.
    Decides(LogOffset),
}

impl Step {
    #[inline]
    pub(crate) fn of_draft(draft: &Draft<'_>) -> Option<Self> {
        match draft.sys_flag.transaction_state() {
            TransactionState::None => None,
            TransactionState::Prepared => Some(Self::Prepares),
            // A committed message keeps its flag when it is retried, and then names offset 0
            // without meaning it.
            _ if draft.prepared_offset == LogOffset::ZERO && holds_retries(draft.topic) => None,
            _ => Some(Self::Decides(draft.prepared_offset)),
        }
    }

    pub(crate) fn of_record(record: &Record<'_>) -> Option<Self> {
        Self::of_draft(&Draft {
            prepared_offset: record.prepared_offset(),
            ..record.to_draft()
        })
    }
}

fn holds_retries(topic: &[u8]) -> bool {
    let prefixes = [SCHEDULE_TOPIC, RETRY_PREFIX, DEAD_LETTER_PREFIX];
    prefixes
        .iter()
        .any(|prefix| topic.starts_with(prefix.as_bytes()))
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OpenTransactions {
    /// Those prepared below this offset were inherited from a Java broker, and are never checked
    /// back.
    horizon: LogOffset,
    /// `open` is complete from this offset on.
    known_from: LogOffset,
    open: BTreeSet<LogOffset>,
}

impl OpenTransactions {
    pub(crate) fn starting_at(log_end: LogOffset) -> Self {
        Self {
            horizon: log_end,
            known_from: log_end,
            open: BTreeSet::new(),
        }
    }

    /// How many are open that were not inherited.
    pub(crate) fn checked_count(&self) -> usize {
        self.open.range(self.horizon..).count()
    }

    /// Takes note of the record at `log_offset`.
    pub(crate) fn apply(&mut self, step: Step, log_offset: LogOffset) {
        match step {
            Step::Prepares if log_offset >= self.known_from => {
                self.open.insert(log_offset);
            }
            Step::Prepares => {}
            Step::Decides(prepared) => {
                self.open.remove(&prepared);
            }
        }
    }

    pub(crate) fn forget_before(&mut self, log_offset: LogOffset) {
        self.open = self.open.split_off(&log_offset);
    }

    pub(crate) fn forget_from(&mut self, log_offset: LogOffset) {
        self.open.split_off(&log_offset);
    }
}

#[derive(Default)]
pub struct Transactions {
    state: Mutex<OpenTransactions>,
    searching: Mutex<()>,
}

impl Transactions {
    /// Transactions that were prepared below this offset were inherited from a Java broker.
    pub fn horizon(&self) -> LogOffset {
        self.state.lock().horizon
    }

    pub fn open_count(&self) -> usize {
        self.state.lock().open.len()
    }

    /// The log offsets of up to `limit` undecided messages, from `from` on.
    pub fn open(&self, from: LogOffset, limit: usize) -> Vec<LogOffset> {
        self.state
            .lock()
            .open
            .range(from..)
            .take(limit)
            .copied()
            .collect()
    }

    pub fn is_open(&self, log_offset: LogOffset) -> bool {
        self.state.lock().open.contains(&log_offset)
    }

    /// From this offset on, it is known without searching the log whether a message is decided.
    pub fn known_from(&self) -> LogOffset {
        self.state.lock().known_from
    }

    pub fn is_known_decided(&self, log_offset: LogOffset) -> bool {
        let state = self.state.lock();
        log_offset >= state.known_from && !state.open.contains(&log_offset)
    }

    /// Gives up a transaction whose message has expired or was deleted.
    pub fn forget(&self, log_offset: LogOffset) {
        self.state.lock().open.remove(&log_offset);
    }

    pub(crate) fn forget_before(&self, log_offset: LogOffset) {
        self.state.lock().forget_before(log_offset);
    }

    pub(crate) fn apply(&self, step: Step, log_offset: LogOffset) {
        self.state.lock().apply(step, log_offset);
    }

    pub(crate) fn snapshot(&self) -> OpenTransactions {
        self.state.lock().clone()
    }

    pub(crate) fn replace(&self, state: OpenTransactions) {
        *self.state.lock() = state;
    }

    /// Only one search of the log runs while the guard lives.
    pub(crate) fn begin_search(&self) -> MutexGuard<'_, ()> {
        self.searching.lock()
    }

    /// Adds what a search of an earlier part of the log has found.
    pub(crate) fn add_earlier(&self, mut earlier: OpenTransactions) {
        let mut state = self.state.lock();
        state.open.append(&mut earlier.open);
        state.known_from = earlier.known_from;
    }
}
