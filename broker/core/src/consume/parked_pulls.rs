//! A master's list of the pulls that it has lately held, which its followers copy.
//!
//! It has one entry for each connection and queue. An entry stays after its pull has been answered,
//! which saves telling the followers, since a client ignores a second answer.
//!
//! The list is paged as the replicated tables are, but is not one of them: it has to reach the
//! followers within a millisecond, is never saved, and no acknowledgement may wait for it.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::Event;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use retrorocket_message::QueueOffset;
use retrorocket_service::clock::Clock;
use retrorocket_service::resources::memory_bytes;
use retrorocket_service::wake::{notify_all, wait_until};
use serde::{Deserialize, Serialize};

use super::pull::{Pull, PullStamp};
use super::tested_clients::is_tested;
use crate::role::Role;
use crate::settings::BrokerSettings;
use crate::state::{Members, ProcessName};
use crate::table::{Cursor, Page, PageLimits, Tracked};

/// A Java client gives up on a pull after this long.
pub(super) const PULL_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ENTRIES: usize = 100_000;
/// An entry takes up to a kilobyte, and all of them a thirty-second of the memory.
const MEMORY_FOR_EACH_ENTRY: u64 = 32 << 10;
const PAGE_LIMITS: PageLimits = PageLimits {
    change_bytes: 32 << 10,
    copy_bytes: 32 << 10,
};
/// A sweep looks at this many entries each time that it takes the lock.
const SWEEP_ENTRIES: usize = 4096;

pub(super) fn max_entries() -> usize {
    MAX_ENTRIES.min((memory_bytes() / MEMORY_FOR_EACH_ENTRY) as usize)
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ParkedPull {
    pub(super) process: Arc<ProcessName>,
    pub(super) group: String,
    pub(super) stamp: PullStamp,
    pub(super) offset: QueueOffset,
    /// When it was parked, by [`ParkedPulls::micros`].
    pub(super) parked_micros: u64,
}

pub struct ParkedPulls {
    members: Arc<Members>,
    /// By the hash of the connection, the group and the queue.
    pulls: Mutex<Tracked<u64, ParkedPull>>,
    hasher: RandomState,
    on_change: Event,
    clock: Clock,
    started: Instant,
}

impl ParkedPulls {
    pub(crate) fn new(members: Arc<Members>, clock: Clock) -> Self {
        Self {
            members,
            pulls: Mutex::default(),
            hasher: RandomState::default(),
            on_change: Event::new(),
            started: clock.now(),
            clock,
        }
    }

    /// This broker's monotonic clock, as a number that followers can relate to their own.
    pub fn micros(&self) -> u64 {
        self.micros_at(self.clock.now())
    }

    fn micros_at(&self, time: Instant) -> u64 {
        (time - self.started).as_micros() as u64
    }

    /// Lists a pull that is being held, if a follower could safely answer it.
    #[inline]
    pub(super) fn note(&self, role: &Role, settings: &BrokerSettings, pull: &Pull, now: Instant) {
        if pull.stamp.is_some() && settings.answer_lost_pulls && role.is_leader() {
            self.insert(pull, now);
        }
    }

    fn insert(&self, pull: &Pull, now: Instant) {
        let (Some(stamp), Some(offset)) = (pull.stamp, pull.offset) else {
            return;
        };
        let Some(process) = self.sender_of(pull) else {
            return;
        };
        let key = self.hasher.hash_one(pull.queue_reader());
        let mut pulls = self.pulls.lock();
        match pulls.get(&key) {
            // A pull that is held again keeps the time of its arrival.
            Some(known) if known.stamp == stamp => return,
            None if pulls.len() >= max_entries() => return,
            _ => {}
        }
        let parked = ParkedPull {
            process,
            group: pull.group.group_name.clone(),
            stamp,
            offset,
            parked_micros: self.micros_at(now),
        };
        pulls.insert(key, parked);
        drop(pulls);
        notify_all(&self.on_change);
    }

    /// The process that sent the pull, if it is a tested client that a follower can recognize.
    fn sender_of(&self, pull: &Pull) -> Option<Arc<ProcessName>> {
        self.members.with_group(&pull.group.group_name, |group| {
            let membership = group.unmistakable_member(pull.connection)?;
            is_tested(&membership.member.client).then(|| membership.process.clone())
        })?
    }

    /// What a follower at `cursor` lacks, if anything.
    pub(super) fn page_after(&self, cursor: Cursor) -> Option<Page> {
        let page = self.pulls.lock().changes_since(cursor, PAGE_LIMITS);
        (!page.is_empty()).then_some(page)
    }

    /// Waits until a follower at `cursor` lacks something.
    pub async fn next_page(&self, cursor: Cursor) -> Page {
        wait_until(&self.on_change, || self.page_after(cursor)).await
    }

    pub(crate) fn expire(&self) {
        let oldest = self
            .micros()
            .saturating_sub(PULL_TIMEOUT.as_micros() as u64);
        let mut left = usize::MAX;
        while left > 0 {
            let mut pulls = self.pulls.lock();
            let mut expired = Vec::new();
            left = pulls.visit_some(left, SWEEP_ENTRIES, |key, pull| {
                if pull.parked_micros < oldest {
                    expired.push(*key);
                }
            });
            for key in expired {
                pulls.remove(&key);
            }
        }
    }
}
