//! Appending the bytes that a follower copies from its master, and filing records that are already
//! in the log.

use std::io;
use std::sync::Arc;

use retrorocket_message::properties::Labels;
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::warn_throttled;

use crate::batch::Placed;
use crate::health::unusable;
use crate::log::{Flaw, LastRecord, Piece};
use crate::queues::{Entry, Publisher, Queue, folder_name};
use crate::store::Store;
use crate::transactions::Step;

/// A longer jump in a queue's offsets is a new start, and not a run of lost messages.
const MAX_LOST_MESSAGES: u64 = 1 << 20;
/// No queue is this long, and the position of such an entry in a file would overflow.
pub(crate) const IMPOSSIBLE_QUEUE_OFFSET: QueueOffset = QueueOffset::new(1 << 56);

#[derive(Clone, Debug, thiserror::Error)]
pub enum CopyError {
    #[error("at log offset {offset}, {flaw}")]
    Flawed { offset: LogOffset, flaw: Flaw },
    #[error("offset {offset} is not the log's end, {end}")]
    NotAtEnd { offset: LogOffset, end: LogOffset },
    #[error("{0}")]
    Unavailable(String),
}

/// The log offsets from which records are still missing from the queues and from the index.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unfiled {
    pub(crate) queues_from: LogOffset,
    pub(crate) index_from: LogOffset,
}

impl Store {
    /// Appends the whole, checked records and fillers that `bytes` start with, up to the end of one
    /// file, and returns their length. `offset` is the log's end, but an empty log may start at any
    /// file.
    pub fn append_copied(&self, offset: LogOffset, bytes: &[u8]) -> Result<usize, CopyError> {
        let mut records = Vec::new();
        let length = self.whole_pieces(offset, bytes, &mut records)?;
        if length == 0 {
            return Ok(0);
        }
        let unavailable =
            |error: io::Error| CopyError::Unavailable(self.explain_write_error(&error));
        let mut writer = self.ready_writer().map_err(CopyError::Unavailable)?;
        if self.log.is_empty() && self.log.files().within_file(offset) == 0 {
            writer.restart_at(offset).map_err(unavailable)?;
        } else if offset != self.log.end() {
            return Err(CopyError::NotAtEnd {
                offset,
                end: self.log.end(),
            });
        }
        writer
            .write(offset, &bytes[..length])
            .map_err(unavailable)?;
        writer.extend_to(offset + length as u64);

        let mut publisher = self.queues.publisher();
        let mut key_hashes = Vec::new();
        for record in &records {
            if let Err(error) =
                self.file_record(&mut publisher, record, Unfiled::default(), &mut key_hashes)
            {
                // The records are in the log now, and only a restart could file the rest of them.
                self.health.fail(format!("cannot update a queue: {error}"));
                return Err(unavailable(error));
            }
        }
        let watched = publisher.finish();
        if let Some(last) = records.last() {
            writer.set_last_record(LastRecord {
                log_offset: last.log_offset(),
                store_time: last.store_time(),
            });
        }
        writer.finish_append();
        watched.wake();
        self.signal_upkeep();
        Ok(length)
    }

    /// Moves an empty queue on to `offset`, where it stood when its last message left the log.
    pub fn raise_queue_start(
        &self,
        topic: &str,
        id: QueueId,
        offset: QueueOffset,
    ) -> io::Result<()> {
        if folder_name(topic.as_bytes()).is_none() || offset >= IMPOSSIBLE_QUEUE_OFFSET {
            return Ok(());
        }
        let queue = self.queues.get_or_add(topic, id);
        let _writer = self.log.writer();
        let range = queue.range();
        if range.is_empty() && queue.next_offset() == range.end && range.end < offset {
            queue.clear(offset)?;
        }
        Ok(())
    }

    /// Where a queue would end if the log ended at `log_offset`.
    pub fn queue_end_at(&self, queue: &Queue, log_offset: LogOffset) -> io::Result<QueueOffset> {
        if log_offset >= self.log.end() {
            return Ok(queue.range().end);
        }
        queue.first_at(log_offset)
    }

    /// Collects the whole records at the start of `bytes`, and returns the length of those and of
    /// the filler after them.
    fn whole_pieces<'a>(
        &self,
        start: LogOffset,
        bytes: &'a [u8],
        records: &mut Vec<Record<'a>>,
    ) -> Result<usize, CopyError> {
        let files = self.log.files();
        let mut length = 0;
        loop {
            let offset = start + length as u64;
            let rest = &bytes[length..];
            match files.piece(offset, rest) {
                Ok(Piece::Record(record)) => {
                    length += record.bytes().len();
                    records.push(record);
                }
                Ok(Piece::Filler(filler)) if filler <= rest.len() as u64 => {
                    return Ok(length + filler as usize);
                }
                Ok(_) => return Ok(length),
                Err(flaw) => return Err(CopyError::Flawed { offset, flaw }),
            }
        }
    }

    /// Files a record that is already in the log, as far as it is `unfiled`. `key_hashes` is only a
    /// buffer.
    pub(crate) fn file_record(
        &self,
        publisher: &mut Publisher<'_>,
        record: &Record<'_>,
        unfiled: Unfiled,
        key_hashes: &mut Vec<u32>,
    ) -> io::Result<()> {
        let log_offset = record.log_offset();
        let queue_offset = record.queue_offset();
        key_hashes.clear();
        let labels = Labels::of(record.properties);
        let draft = record.to_draft();
        let mut item = self.describe(
            &draft,
            self.queue_of(&draft),
            record.bytes().len(),
            &labels,
            key_hashes,
        );
        item.placed = Placed {
            log_offset,
            queue_offset,
        };
        if log_offset >= unfiled.index_from && !key_hashes.is_empty() {
            self.index
                .enqueue(item.keys(key_hashes, record.store_time()));
        }

        let is_deleted = self.tombstones.hides(record.topic, log_offset);
        match Step::of_record(record) {
            Some(Step::Prepares) if is_deleted => {}
            Some(step) => self.transactions.apply(step, log_offset),
            None => {}
        }

        let Some(queue) = item
            .queue
            .as_ref()
            .filter(|_| !is_deleted && log_offset >= unfiled.queues_from)
        else {
            return Ok(());
        };
        if queue_offset >= IMPOSSIBLE_QUEUE_OFFSET {
            let place = self.log.files().place(log_offset);
            return Err(unusable(format!("{place}: the queue offset is impossible")));
        }
        publish_at(
            publisher,
            queue,
            queue_offset,
            item.entry(record.store_time()),
        )
    }
}

/// The record's own queue offset decides where its entry goes, whatever the queue expected.
fn publish_at(
    publisher: &mut Publisher<'_>,
    queue: &Arc<Queue>,
    offset: QueueOffset,
    entry: Entry,
) -> io::Result<()> {
    let expected = queue.next_offset();
    let skipped = offset.distance_from(expected);
    if (1..=MAX_LOST_MESSAGES).contains(&skipped) && !queue.range().is_empty() {
        warn_throttled!(
            topic = %queue.topic,
            queue = %queue.id,
            from = %expected,
            count = skipped,
            "the log lacks messages"
        );
        for _ in 0..skipped {
            publisher.publish(queue, entry.as_lost());
        }
    } else if offset != expected {
        queue.restart_at(offset)?;
    }
    queue.set_next_offset(offset + 1);
    publisher.publish(queue, entry);
    Ok(())
}
