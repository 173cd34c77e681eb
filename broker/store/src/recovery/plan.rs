//! What recovery has decided: where the log ends, and what must be rebuilt.

use std::io;
use std::ops::Range;

use foldhash::HashMap;
use retrorocket_message::config::TombstoneTable;
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueId, QueueOffset};

use crate::damage::NeedsRepair;
use crate::health::unusable;
use crate::index::FileHead;
use crate::log::{LastRecord, ScanEnd};
use crate::operations::copy::Unfiled;
use crate::queues::folder_name;
use crate::store::Store;
use crate::transactions::OpenTransactions;

/// Whether queues and index are trusted as far as the checkpoint vouches for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    Checkpoint,
    LogAlone,
}

/// How the store was left.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Past {
    /// We stopped cleanly and nothing has changed since, so nothing lies past any end.
    CleanStop,
    /// We crashed, or something must be rebuilt.
    Crash,
    /// Java wrote last, or the side folder is gone.
    Foreign,
}

pub(super) struct Plan {
    pub(super) past: Past,
    /// The offsets that the log's files cover.
    pub(super) covered: Range<LogOffset>,
    pub(super) end: LogOffset,
    /// The log is known to be synced below this offset.
    pub(super) synced: LogOffset,
    /// Planning has read the log from this offset on, and trusts what lies before.
    pub(super) scanned_from: LogOffset,
    /// The tail past the end holds whole records, so a copy of it is kept.
    pub(super) drops_records: bool,
    pub(super) last_record: Option<LastRecord>,
    pub(super) unfiled: Unfiled,
    pub(super) index_heads: Vec<FileHead>,
    pub(super) transactions: OpenTransactions,
    pub(super) tombstones: TombstoneTable,
}

impl Plan {
    /// Where the log must be read again from, to rebuild queues and index.
    pub(super) fn replay_from(&self) -> LogOffset {
        self.unfiled.queues_from.min(self.unfiled.index_from)
    }
}

/// A value for each queue, with lookups that allocate nothing.
pub(super) struct ByQueue<T> {
    topics: HashMap<String, HashMap<QueueId, T>>,
}

impl<T> ByQueue<T> {
    pub(super) fn new() -> Self {
        Self {
            topics: HashMap::default(),
        }
    }

    pub(super) fn get(&self, topic: &str, id: QueueId) -> Option<&T> {
        self.topics.get(topic)?.get(&id)
    }

    /// Returns the value that the queue had before.
    pub(super) fn insert(&mut self, topic: &str, id: QueueId, value: T) -> Option<T> {
        match self.topics.get_mut(topic) {
            Some(queues) => queues.insert(id, value),
            None => self
                .topics
                .entry(topic.into())
                .or_default()
                .insert(id, value),
        }
    }
}

/// The topic of a record that belongs in a queue.
pub(super) fn live_topic<'a>(store: &Store, record: &Record<'a>) -> Option<&'a str> {
    if !record.is_queued() || store.tombstones.hides(record.topic, record.log_offset()) {
        return None;
    }
    folder_name(record.topic)
}

/// Where a loaded queue continues, counting a deletion that took its files.
pub(super) fn queue_end(store: &Store, topic: &str, id: QueueId) -> QueueOffset {
    let after_deletion = store.tombstones.first_offset(topic, id);
    let Some(queue) = store
        .queues
        .find(topic, id)
        .filter(|queue| !queue.range().is_empty())
    else {
        return after_deletion;
    };
    let Some(tombstone) = store.tombstones.get(topic) else {
        return queue.range().end;
    };
    match queue.last_entry() {
        Ok(Some(last)) if last.log_offset() >= tombstone.log_offset => queue.range().end,
        _ => after_deletion,
    }
}

/// The error for a scan that ended before the log is known to end.
pub(super) fn ended_early(store: &Store, end: &ScanEnd) -> io::Error {
    match end.flaw {
        Some(flaw) if flaw.is_later_form() => unusable(format!(
            "{}: {flaw}. Keep this store on that version, and move its consumers' backlog first",
            store.log.files().place(end.offset)
        )),
        Some(flaw) => damage(store, end.offset, &flaw.to_string()),
        None => damage(store, end.offset, "the file is missing"),
    }
}

pub(super) fn damage(store: &Store, offset: LogOffset, cause: &str) -> io::Error {
    let text = format!(
        "the log is damaged at {}: {cause}. Nothing was changed. Restore the file, or run \
         `retrorocket store repair`, which drops only the damaged records and keeps a copy",
        store.log.files().place(offset)
    );
    io::Error::new(io::ErrorKind::InvalidData, NeedsRepair(text))
}
