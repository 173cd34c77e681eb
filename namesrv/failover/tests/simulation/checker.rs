//! The promises, in terms of what clients were told.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long a consumer trusts a lock that it was granted.
const LOCK_TRUST: Duration = Duration::from_secs(4);

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) acknowledged: usize,
    pub(crate) elections: usize,
    pub(crate) lossy_elections: usize,
    pub(crate) grants: usize,
}

#[derive(Default)]
pub(crate) struct Checker {
    acknowledged: BTreeMap<usize, u64>,
    seen: BTreeMap<usize, u64>,
    /// The epoch of the last election that may have cut single copies. Older replicas may still show those.
    lossy_epoch: u64,
    owner: Option<(u8, Instant)>,
    pub(crate) tally: Tally,
    pub(crate) broken: Option<String>,
}

impl Checker {
    fn require(&mut self, holds: bool, promise: impl FnOnce() -> String) {
        if !holds {
            self.broken.get_or_insert_with(promise);
        }
    }

    pub(crate) fn acknowledged(&mut self, offset: usize, message: u64) {
        self.tally.acknowledged += 1;
        let earlier = self.acknowledged.insert(offset, message);
        self.require(earlier.is_none(), || {
            format!("offset {offset} was acknowledged twice")
        });
    }

    pub(crate) fn seen(&mut self, epoch: u64, offset: usize, message: u64) {
        if epoch >= self.lossy_epoch {
            let earlier = self.seen.insert(offset, message);
            self.require(earlier.is_none_or(|it| it == message), || {
                format!("offset {offset} was seen and then withdrawn")
            });
        }
    }

    /// Only the loss of the one copy excuses a withdrawal, or a lock that was forgotten.
    pub(crate) fn elected(&mut self, epoch: u64, is_lossy: bool, was_last_member_harmed: bool) {
        self.tally.elections += 1;
        if is_lossy && was_last_member_harmed {
            self.tally.lossy_elections += 1;
            (self.lossy_epoch, self.owner) = (epoch, None);
            self.seen.clear();
        }
    }

    pub(crate) fn granted(&mut self, client: u8, asked_at: Instant, now: Instant) {
        self.tally.grants += 1;
        if now < asked_at + LOCK_TRUST {
            let is_free = self
                .owner
                .is_none_or(|(owner, until)| owner == client || until <= now);
            self.require(is_free, || "the queue has two owners".into());
            self.owner = Some((client, asked_at + LOCK_TRUST));
        }
    }

    /// Once all faults are over.
    pub(crate) fn finish(&mut self, logs: &[&[u64]], has_recovered: bool) {
        let lost = self
            .acknowledged
            .iter()
            .chain(&self.seen)
            .find(|(offset, message)| logs[0].get(**offset) != Some(message));
        let lost = lost.map(|(offset, _)| *offset);
        self.require(lost.is_none(), || {
            format!("the message at {lost:?} is lost")
        });
        self.require(has_recovered, || {
            "the replicas did not all get back in sync".into()
        });
        self.require(logs.iter().all(|log| *log == logs[0]), || {
            "the logs differ".into()
        });
    }
}
