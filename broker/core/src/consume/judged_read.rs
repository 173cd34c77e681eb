//! Reading through a filter that has to see each record: a class or an SQL92 expression. Such a pull
//! is never served without its filter, so a message that cannot be judged stops its queue.

use retrorocket_filter::sql::SqlFilter;
use retrorocket_filter::{Budget, Fault, Filter};
use retrorocket_message::QueueOffset;
use retrorocket_message::record::Record;
use retrorocket_message::tags::TagFilter;
use retrorocket_service::warn_throttled;
use retrorocket_store::{Found, Queue, ReadError, ReadLimits, ReadMode, ReadStatus, Store};

use super::pull::PullError;
use crate::state::FilterClass;

/// What one pull may spend on its connection's task. A pull that needs more runs on a thread.
const INLINE_BUDGET: Budget = Budget {
    steps: 100_000,
    bytes: 1 << 20,
};
/// A pull goes no further once it has looked at this many times the bytes that it may return.
const MAX_EXAMINED_FACTOR: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Judge<'a> {
    Class(&'a FilterClass, &'a Filter),
    Sql(&'a SqlFilter),
}

/// One pull's read.
pub(super) struct JudgedRead<'a> {
    pub(super) store: &'a Store,
    pub(super) queue: &'a Queue,
    pub(super) judge: Judge<'a>,
    pub(super) from: QueueOffset,
    pub(super) limits: ReadLimits,
    pub(super) mode: ReadMode,
}

impl JudgedRead<'_> {
    /// Like the store's own read. A message without a verdict ends it, and is an error if it is the
    /// first.
    pub(super) fn run(&self, matches: &mut Vec<u8>) -> Result<Found, PullError> {
        let mut budget = match self.mode {
            ReadMode::Cached => INLINE_BUDGET,
            ReadMode::Blocking => Budget::FULL,
        };
        let mut candidates = Vec::new();
        let mut found = self.read_candidates(self.from, &mut candidates)?;
        if found.status != ReadStatus::Found {
            return Ok(found);
        }
        found.status = ReadStatus::NoMatch;
        found.count = 0;
        let mut is_first = true;
        let mut examined_bytes = 0;
        let first_byte = matches.len();
        loop {
            for record in Record::all(&candidates).flatten() {
                let bytes = matches.len() - first_byte + record.bytes().len();
                let stopped_here = || Found {
                    next: record.queue_offset(),
                    ..found.clone()
                };
                // The first match has passed the limit on its size as a candidate.
                if found.count > 0 && !self.limits.allow(found.count + 1, bytes, found.is_old) {
                    return Ok(stopped_here());
                }
                match self.judge(&record, &mut budget, is_first) {
                    Ok(true) => {
                        matches.extend_from_slice(record.bytes());
                        found.status = ReadStatus::Found;
                        found.count += 1;
                    }
                    Ok(false) => {}
                    Err(error) if is_first => return Err(error),
                    Err(_) => return Ok(stopped_here()),
                }
                is_first = false;
            }
            examined_bytes += candidates.len();
            if found.count >= self.limits.messages
                || found.next.distance_from(self.from) >= ReadLimits::MAX_EXAMINED
                || examined_bytes / MAX_EXAMINED_FACTOR >= self.limits.bytes
            {
                return Ok(found);
            }
            match self.read_candidates(found.next, &mut candidates) {
                Ok(more) if more.status == ReadStatus::Found => found.next = more.next,
                // The next pull starts there, and so meets whatever ended this one.
                _ => return Ok(found),
            }
        }
    }

    fn read_candidates(&self, from: QueueOffset, out: &mut Vec<u8>) -> Result<Found, ReadError> {
        out.clear();
        self.store.read(
            self.queue,
            from,
            &TagFilter::All,
            self.limits,
            self.mode,
            out,
        )
    }

    fn judge(
        &self,
        record: &Record<'_>,
        budget: &mut Budget,
        is_first: bool,
    ) -> Result<bool, PullError> {
        let has_full_budget = is_first && self.mode == ReadMode::Blocking;
        match self.judge {
            Judge::Class(class, filter) => {
                match filter.matches(record, &class.upload.group, budget) {
                    Ok(is_match) => {
                        if is_first {
                            class.clear_fault(self.queue.id);
                        }
                        Ok(is_match)
                    }
                    Err(Fault::Exceeded(_)) if !has_full_budget => {
                        Err(ReadError::WouldBlock.into())
                    }
                    Err(cause) => Err(self.stop_queue(class, record, cause)),
                }
            }
            Judge::Sql(filter) => {
                // The limits on an expression's length bound the work for one message.
                let cost = filter.cost(record.properties);
                if cost > budget.bytes && !has_full_budget {
                    return Err(ReadError::WouldBlock.into());
                }
                budget.bytes = budget.bytes.saturating_sub(cost);
                Ok(filter.matches(record.properties))
            }
        }
    }

    fn stop_queue(&self, class: &FilterClass, record: &Record<'_>, cause: Fault) -> PullError {
        let name = &class.upload.name;
        let group = class.upload.group.clone();
        let topic = class.upload.topic.clone();
        let finding = format!(
            "the filter {name} of {group} stops a queue of {topic} at {}: {cause}",
            record.id()
        );
        warn_throttled!(group, topic, "{finding}");
        class.set_fault(self.queue.id, finding);
        PullError::ClassFault {
            group,
            topic,
            cause,
        }
    }
}
