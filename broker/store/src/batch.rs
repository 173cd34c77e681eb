//! Records gathered for one append. All that needs no lock is worked out here.

use std::ops::Range;
use std::sync::Arc;

use retrorocket_message::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX, SCHEDULE_TOPIC};
use retrorocket_message::properties::Labels;
use retrorocket_message::record::{Draft, Record, RecordError, sys_flag};
use retrorocket_message::tags;

use crate::index::key_hasher;
use crate::log::FILLER_BYTES;
use crate::queue::{Entry, Queue};
use crate::{AppendError, Store, queues};

#[derive(Default)]
pub struct Batch {
    pub(crate) bytes: Vec<u8>,
    pub(crate) items: Vec<Item>,
    pub(crate) key_hashes: Vec<u32>,
}

/// Where an append put a record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placed {
    pub log_offset: u64,
    pub queue_offset: u64,
}

pub(crate) struct Item {
    pub(crate) length: u32,
    pub(crate) queue: Option<Arc<Queue>>,
    pub(crate) tag: Tag,
    pub(crate) role: Role,
    pub(crate) keys: Range<usize>,
    pub(crate) placed: Placed,
}

#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Hash(i32),
    DelayMillis(i64),
}

/// A record's part in a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    None,
    Prepares,
    Decides(u64),
}

impl Role {
    pub(crate) fn of(draft: &Draft<'_>) -> Self {
        // A committed message keeps its flag when it is retried, and then names offset 0 without meaning it.
        let is_retry = || {
            [SCHEDULE_TOPIC, RETRY_PREFIX, DEAD_LETTER_PREFIX]
                .iter()
                .any(|it| draft.topic.starts_with(it.as_bytes()))
        };
        match draft.sys_flag & sys_flag::TRANSACTION {
            0 => Self::None,
            sys_flag::PREPARED => Self::Prepares,
            _ if draft.prepared_offset == 0 && is_retry() => Self::None,
            _ => Self::Decides(draft.prepared_offset),
        }
    }
}

pub(crate) fn stored_draft<'a>(record: &Record<'a>) -> Draft<'a> {
    Draft {
        prepared_offset: record.prepared_offset(),
        ..record.to_draft()
    }
}

impl Item {
    #[inline]
    pub(crate) fn entry(&self, store_time: i64) -> Entry {
        let tag = match self.tag {
            Tag::Hash(hash) => hash.into(),
            Tag::DelayMillis(delay) => store_time.saturating_add(delay),
        };
        Entry {
            log_offset: self.placed.log_offset,
            length: self.length,
            tag,
        }
    }
}

impl Batch {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn byte_length(&self) -> usize {
        self.bytes.len()
    }

    /// Valid after a successful append.
    pub fn placed(&self, index: usize) -> Placed {
        self.items[index].placed
    }

    /// Forgets all records but the first `count`.
    pub fn truncate(&mut self, count: usize) {
        self.items.truncate(count);
        self.bytes
            .truncate(self.items.iter().map(|item| item.length as usize).sum());
        self.key_hashes
            .truncate(self.items.last().map_or(0, |item| item.keys.end));
    }
}

/// Whether properties end as a torn write leaves them. They have no checksum, so recovery has only this to go by.
pub(crate) fn looks_torn(properties: &[u8]) -> bool {
    properties.last() == Some(&0)
        || properties
            .chunks_exact(256)
            .any(|chunk| chunk.iter().all(|&byte| byte == 0))
}

impl Store {
    /// The longest record that fits a log file.
    pub fn max_record_bytes(&self) -> usize {
        self.config.log_file_bytes.saturating_sub(FILLER_BYTES) as usize
    }

    /// Adds a record to `batch`. `labels` are those of `properties`.
    #[inline]
    pub fn stage(
        &self,
        batch: &mut Batch,
        draft: &Draft<'_>,
        properties: &[u8],
        labels: &Labels<'_>,
    ) -> Result<(), AppendError> {
        let (length, limit) = (draft.length_with(properties), self.max_record_bytes());
        if length > limit {
            return Err(AppendError::Illegal(format!(
                "the record is {length} bytes long; a log file takes {limit}"
            )));
        }
        if looks_torn(properties) {
            return Err(AppendError::Illegal(
                "the properties end in a NUL byte or hold a long run of them".into(),
            ));
        }
        draft
            .write(properties, &mut batch.bytes)
            .map_err(|error: RecordError| AppendError::Illegal(error.to_string()))?;
        let item = self.describe(draft, length, labels, &mut batch.key_hashes);
        batch.items.push(item);
        Ok(())
    }

    #[inline]
    pub(crate) fn describe(
        &self,
        draft: &Draft<'_>,
        length: usize,
        labels: &Labels<'_>,
        key_hashes: &mut Vec<u32>,
    ) -> Item {
        let state = draft.sys_flag & sys_flag::TRANSACTION;
        let topic =
            queues::folder_name(draft.topic).filter(|_| matches!(state, 0 | sys_flag::COMMITTED));
        let first_key = key_hashes.len();
        if self.config.index_enabled && state != sys_flag::ROLLED_BACK {
            key_hashes.extend(labels.keys().map(key_hasher(draft.topic)));
        }
        let levels = &self.config.delay_levels;
        let tag = match topic {
            Some(SCHEDULE_TOPIC) => Tag::DelayMillis(
                *levels
                    .get(draft.queue_id as usize)
                    .or(levels.last())
                    .unwrap_or(&0),
            ),
            _ => Tag::Hash(tags::hash(labels.tag)),
        };
        Item {
            length: length as u32,
            queue: topic.map(|topic| self.queues.get_or_add(topic, draft.queue_id)),
            tag,
            role: Role::of(draft),
            keys: first_key..key_hashes.len(),
            placed: Placed::default(),
        }
    }
}
