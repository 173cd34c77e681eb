//! Reading through a filter class. A pull that asks for a class is never served without it: a
//! message that cannot be judged stops its queue.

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

/// One pull's read.
pub(super) struct ClassRead<'a> {
    pub(super) store: &'a Store,
    pub(super) queue: &'a Queue,
    pub(super) class: &'a FilterClass,
    pub(super) from: QueueOffset,
    pub(super) limits: ReadLimits,
    pub(super) mode: ReadMode,
}

impl ClassRead<'_> {
    /// Like the store's own read. A message without a verdict ends it, and is an error if it is the
    /// first.
    pub(super) fn run(&self, matches: &mut Vec<u8>) -> Result<Found, PullError> {
        let filter = self
            .class
            .filter
            .as_ref()
            .map_err(|text| PullError::UnsupportedClass(text.clone()))?;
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
        let first_byte = matches.len();
        loop {
            for record in Record::all(&candidates).flatten() {
                let bytes = matches.len() - first_byte + record.bytes().len();
                if !self.has_room(found.count, bytes) {
                    return Ok(Found {
                        next: record.queue_offset(),
                        ..found
                    });
                }
                match self.judge(filter, &record, &mut budget, is_first) {
                    Ok(true) => {
                        matches.extend_from_slice(record.bytes());
                        found.status = ReadStatus::Found;
                        found.count += 1;
                    }
                    Ok(false) => {}
                    Err(error) if is_first => return Err(error),
                    Err(_) => {
                        return Ok(Found {
                            next: record.queue_offset(),
                            ..found
                        });
                    }
                }
                is_first = false;
            }
            let examined = found.next.distance_from(self.from);
            if found.count >= self.limits.messages
                || examined >= ReadLimits::MAX_EXAMINED
                || found.is_old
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

    /// The first match has passed the limit on its size as a candidate.
    fn has_room(&self, matches: usize, bytes_with_next: usize) -> bool {
        matches == 0 || (matches < self.limits.messages && bytes_with_next <= self.limits.bytes)
    }

    fn judge(
        &self,
        filter: &Filter,
        record: &Record<'_>,
        budget: &mut Budget,
        is_first: bool,
    ) -> Result<bool, PullError> {
        let had_full_budget = is_first && self.mode == ReadMode::Blocking;
        match filter.matches(record, &self.class.upload.group, budget) {
            Ok(is_match) => {
                if is_first {
                    self.class.clear_fault(self.queue.id);
                }
                Ok(is_match)
            }
            Err(Fault::Exceeded(_)) if !had_full_budget => Err(ReadError::WouldBlock.into()),
            Err(cause) => Err(self.stop_queue(record, cause)),
        }
    }

    fn stop_queue(&self, record: &Record<'_>, cause: Fault) -> PullError {
        let name = &self.class.upload.name;
        let group = self.class.upload.group.clone();
        let topic = self.class.upload.topic.clone();
        let finding = format!(
            "the filter {name} of {group} stops a queue of {topic} at {}: {cause}",
            record.id()
        );
        warn_throttled!(group, topic, "{finding}");
        self.class.set_fault(self.queue.id, finding);
        PullError::ClassFault {
            group,
            topic,
            cause,
        }
    }
}
