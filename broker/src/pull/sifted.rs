//! Reading through a filter class.

use std::io::{self, ErrorKind};

use retrorocket_message::record::Record;
use retrorocket_message::tags::TagFilter;
use retrorocket_store::{Found, ReadLimits, ReadMode, ReadStatus};

use super::Pull;
use crate::Broker;

/// As many as a tag filter examines.
const MAX_EXAMINED: u64 = 800;

impl Pull {
    /// Like the store's own read. A message without a verdict ends it, and is an error if it is the first.
    pub(super) fn read_sifted(
        &self,
        broker: &Broker,
        limits: ReadLimits,
        mode: ReadMode,
        matches: &mut Vec<u8>,
    ) -> io::Result<Found> {
        let failure =
            |refusal: retrorocket_remoting::code::Refusal| io::Error::other(refusal.remark);
        let mut sieve = broker
            .filters
            .sieve(&self.queue.topic, &self.group.group_name, mode)
            .map_err(failure)?;
        let (first, mut batch) = (self.offset as u64, Vec::new());
        let read = |from: u64, batch: &mut Vec<u8>| {
            batch.clear();
            broker.store.read(
                &self.queue,
                from,
                &TagFilter::default(),
                limits,
                mode,
                batch,
            )
        };
        let mut found = read(first, &mut batch)?;
        if found.status != ReadStatus::Found {
            return Ok(found);
        }
        (found.status, found.count) = (ReadStatus::NoMatch, 0);
        loop {
            for record in Record::all(&batch).flatten() {
                let is_full = found.count >= limits.messages
                    || (found.count > 0 && matches.len() + record.bytes().len() > limits.bytes);
                let verdict = if is_full {
                    Ok(None)
                } else {
                    sieve.judge(&record)
                };
                match verdict {
                    Ok(Some(false)) => {}
                    Ok(Some(true)) => {
                        matches.extend_from_slice(record.bytes());
                        (found.status, found.count) = (ReadStatus::Found, found.count + 1);
                    }
                    _ if record.queue_offset() > first => {
                        return Ok(Found {
                            next: record.queue_offset(),
                            ..found
                        });
                    }
                    Ok(None) => return Err(ErrorKind::WouldBlock.into()),
                    Err(refusal) => return Err(failure(refusal)),
                }
            }
            let wants_more =
                found.count < limits.messages && found.next - first < MAX_EXAMINED && !found.is_old;
            match wants_more.then(|| read(found.next, &mut batch)) {
                Some(Ok(more)) if more.status == ReadStatus::Found => found.next = more.next,
                _ => return Ok(found),
            }
        }
    }
}
