//! Finding messages by key, id and time.

use std::ops::Range;

use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::requests::{
    FindByKey, FoundByKey, GetEarliestTime, GetMaxOffset, Offset, SearchOffset, Timestamp,
};
use retrorocket_store::ReadLimits;

use crate::Broker;

/// With the one record that always goes, a reply stays within what a 3.2.6 client reads.
const KEY_REPLY_BYTES: usize = 4 << 20;

impl Broker {
    /// Empty at 0 for a queue that is unknown.
    pub(crate) fn queue_range(&self, topic: &str, queue_id: i32) -> Range<i64> {
        let range = self
            .store
            .find_queue(topic, queue_id as u32)
            .map_or(0..0, |queue| queue.range());
        range.start as i64..range.end as i64
    }

    /// A consumer may start here, so it never lies past what could still be cut.
    pub(crate) fn max_offset(&self, request: GetMaxOffset) -> Result<Offset, Refusal> {
        let queue = self
            .store
            .find_queue(&request.topic, request.queue_id as u32);
        let end = queue
            .map_or(Ok(0), |queue| self.store.visible_queue_end(&queue))
            .map_err(Refusal::system)?;
        Ok(Offset { offset: end as i64 })
    }

    pub(crate) fn store_time(
        &self,
        topic: &str,
        queue_id: i32,
        offset: i64,
    ) -> Result<Option<i64>, Refusal> {
        let queue = self.store.find_queue(topic, queue_id as u32);
        Ok(queue
            .map(|queue| self.store.store_time(&queue, offset as u64))
            .transpose()
            .map_err(Refusal::system)?
            .flatten())
    }

    pub(crate) fn earliest_time(&self, request: GetEarliestTime) -> Result<Timestamp, Refusal> {
        let first = self.queue_range(&request.topic, request.queue_id).start;
        Ok(Timestamp {
            time: self
                .store_time(&request.topic, request.queue_id, first)?
                .unwrap_or(-1),
        })
    }

    /// The message stored nearest to a time, or the queue's end if all are older. Later clients can ask for a bound.
    pub(crate) fn search_offset(&self, request: SearchOffset) -> Result<Offset, Refusal> {
        let SearchOffset {
            topic,
            queue_id,
            time,
            boundary,
        } = request;
        let Some(queue) = self.store.find_queue(&topic, queue_id as u32) else {
            return Ok(Offset { offset: 0 });
        };
        let first_at = |time: i64| {
            self.store
                .first_stored_at(&queue, time)
                .map(|offset| offset as i64)
                .map_err(Refusal::system)
        };
        let after = first_at(time)?;
        let offset = match boundary {
            Some(boundary) if boundary.eq_ignore_ascii_case("upper") => {
                (first_at(time.saturating_add(1))? - 1).max(queue.range().start as i64)
            }
            Some(_) => after,
            None => match (
                self.store_time(&topic, queue_id, after - 1)?,
                self.store_time(&topic, queue_id, after)?,
            ) {
                (Some(earlier), Some(later)) if time.abs_diff(earlier) <= time.abs_diff(later) => {
                    after - 1
                }
                _ => after,
            },
        };
        Ok(Offset { offset })
    }

    pub(crate) fn view_message(&self, log_offset: i64) -> Result<Vec<u8>, Refusal> {
        let mut buffer = Vec::new();
        match self
            .store
            .record_at(log_offset as u64, &mut buffer)
            .map_err(Refusal::system)?
        {
            Some(_) if (log_offset as u64) < self.store.visible_end() => Ok(buffer),
            _ => Err(Refusal::system(format!(
                "can not find message by the offset, {log_offset}"
            ))),
        }
    }

    pub(crate) fn find_by_key(&self, request: FindByKey) -> Result<FoundByKey, Refusal> {
        let limits = ReadLimits::new(
            (request.max_messages.max(0) as u32).min(self.settings().key_results) as usize,
            KEY_REPLY_BYTES,
        );
        let body = self
            .store
            .find_by_key(
                &request.topic,
                &request.key,
                request.begin_time..=request.end_time,
                limits,
            )
            .map_err(Refusal::system)?;
        if body.is_empty() {
            return Err(Refusal::new(
                code::QUERY_NOT_FOUND,
                "can not find message, maybe time range not correct",
            ));
        }
        let (index_time, index_offset) = self.store.index_end();
        Ok(FoundByKey {
            index_time,
            index_offset: index_offset as i64,
            body,
        })
    }
}
