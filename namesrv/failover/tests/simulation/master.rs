//! What a replica does only while it is the master: it takes sends and lock requests, answers them
//! once they are safe, and feeds its followers.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use retrorocket_failover::{Leadership, Link, Position, Proposal, Roster, RosterChange, Verdict};
use retrorocket_message::{Epoch, LogOffset, StoreId};

use crate::checker::Checker;
use crate::disk::{Disk, Log};
use crate::ids::{ClientId, Message, StreamId};
use crate::packet::{NO_SERIAL, Update};
use crate::sabotage::Sabotage;

/// The lock may go to another consumer once its owner has not renewed it for this long.
const LOCK_LEASE: Duration = Duration::from_secs(8);
const MAX_MESSAGES_PER_UPDATE: u64 = 12;
const FIRST_SERIAL: u64 = NO_SERIAL + 1;

/// The master's end of a stream.
struct Feed {
    link: Link,
    /// The follower counts as caught up when its log next reaches this offset.
    catch_up_end: LogOffset,
}

/// A lock grant that the consumer has not yet been told of.
struct PendingGrant {
    client: ClientId,
    asked_at: Instant,
    /// The consumer is told once this position is safe.
    position: Position,
}

pub(crate) struct Master {
    leadership: Leadership,
    feeds: BTreeMap<StreamId, Feed>,
    /// The producers of the messages at these offsets have not yet been answered.
    pending_sends: Vec<LogOffset>,
    pending_grants: Vec<PendingGrant>,
    lock_renewed_at: Instant,
    /// The serial rises with each lock grant.
    serial: u64,
    /// A master that is handing over refuses sends and lock requests.
    pub(crate) is_handing_over: bool,
    sabotage: Sabotage,
}

impl Master {
    /// `start` is where the epoch begins in the log.
    pub(crate) fn new(roster: &Roster, start: LogOffset, sabotage: Sabotage, now: Instant) -> Self {
        Self {
            leadership: Leadership::new(roster, start, now),
            feeds: BTreeMap::new(),
            pending_sends: Vec::new(),
            pending_grants: Vec::new(),
            lock_renewed_at: now,
            serial: FIRST_SERIAL,
            is_handing_over: false,
            sabotage,
        }
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.leadership.epoch()
    }

    fn position(&self, log: &Log) -> Position {
        Position {
            log_end: log.end(),
            serial: self.serial,
        }
    }

    pub(crate) fn adopt(&mut self, roster: &Roster) {
        self.leadership.adopt(roster);
    }

    /// A change of the in-sync set goes before a handover.
    pub(crate) fn propose(&mut self, roster: &Roster, log: &Log, now: Instant) -> Option<Proposal> {
        let handover = self.handover_proposal(roster, log);
        let Some(proposal) = self.leadership.propose(now) else {
            return handover;
        };
        if self.sabotage == Sabotage::AdoptUncommittedSet {
            self.adopt_uncommitted(&proposal, roster);
        }
        Some(proposal)
    }

    fn handover_proposal(&self, roster: &Roster, log: &Log) -> Option<Proposal> {
        if !self.is_handing_over {
            return None;
        }
        let successor = self.leadership.successor(None, self.position(log))?;
        Some(Proposal {
            roster_version: roster.version,
            change: RosterChange::HandOver(successor),
        })
    }

    fn adopt_uncommitted(&mut self, proposal: &Proposal, roster: &Roster) {
        if let RosterChange::InSync(in_sync) = &proposal.change {
            self.leadership.adopt(&Roster {
                version: proposal.roster_version + 1,
                in_sync: in_sync.clone(),
                ..roster.clone()
            });
        }
    }

    pub(crate) fn accept_send(&mut self, message: Message, log: &mut Log) {
        if self.is_handing_over {
            return;
        }
        self.pending_sends.push(log.end());
        log.append(message);
    }

    pub(crate) fn accept_lock_request(&mut self, client: ClientId, disk: &mut Disk, now: Instant) {
        if self.is_handing_over {
            return;
        }
        let has_other_owner = disk.lock_owner.is_some_and(|owner| owner != client);
        let has_expired = now - self.lock_renewed_at > LOCK_LEASE;
        if has_other_owner && !has_expired {
            return;
        }
        disk.lock_owner = Some(client);
        self.lock_renewed_at = now;
        self.serial += 1;
        self.pending_grants.push(PendingGrant {
            client,
            asked_at: now,
            position: self.position(&disk.log),
        });
    }

    /// Returns how far consumers may read. A master that is alone shows its whole log, and records
    /// that a joining follower must have that much.
    pub(crate) fn advance_visible_end(&mut self, log: &Log) -> LogOffset {
        if let Some(end) = self.leadership.visible_end() {
            return end;
        }
        self.leadership.record_alone_up_to(self.position(log));
        log.end()
    }

    pub(crate) fn answer_sends(&mut self, log: &Log, checker: &mut Checker) {
        for offset in mem::take(&mut self.pending_sends) {
            let position = Position {
                log_end: offset + 1,
                serial: NO_SERIAL,
            };
            match self.leadership.verdict(position) {
                Verdict::Replicated => checker.record_acknowledged(offset, log[offset]),
                // The producer gets no `SEND_OK`, so nothing is promised.
                Verdict::SingleCopy => {}
                Verdict::Pending => self.pending_sends.push(offset),
            }
        }
    }

    pub(crate) fn answer_lock_requests(&mut self, checker: &mut Checker, now: Instant) {
        for grant in mem::take(&mut self.pending_grants) {
            let is_safe = self.leadership.verdict(grant.position) != Verdict::Pending;
            if is_safe || self.sabotage == Sabotage::GrantUnreplicatedLock {
                checker.record_lock_grant(grant.client, grant.asked_at, now);
            } else {
                self.pending_grants.push(grant);
            }
        }
    }

    pub(crate) fn connect(&mut self, stream: StreamId, store: StoreId, log: &Log, now: Instant) {
        let feed = Feed {
            link: self.leadership.connect(store, now),
            catch_up_end: log.end(),
        };
        self.feeds.insert(stream, feed);
    }

    pub(crate) fn disconnect(&mut self, stream: StreamId) {
        if let Some(feed) = self.feeds.remove(&stream) {
            self.leadership.disconnect(feed.link);
        }
    }

    /// Records a follower's position. Returns false if the stream is unknown, or if a later stream
    /// of that follower has displaced it.
    #[must_use]
    pub(crate) fn acknowledge(
        &mut self,
        stream: StreamId,
        position: Position,
        log: &Log,
        now: Instant,
    ) -> bool {
        let Some(feed) = self.feeds.get_mut(&stream) else {
            return false;
        };
        let is_caught_up = position.log_end >= feed.catch_up_end && position.serial != NO_SERIAL;
        if is_caught_up {
            feed.catch_up_end = log.end();
        }
        self.leadership
            .acknowledge(feed.link, position, is_caught_up, now)
    }

    /// Builds the next update for a follower whose log ends at `follower_end`.
    pub(crate) fn update(
        &self,
        follower_end: LogOffset,
        disk: &Disk,
        visible_end: LogOffset,
    ) -> Update {
        let start = follower_end.min(disk.log.end());
        let mut end = disk.log.end().min(start + MAX_MESSAGES_PER_UPDATE);
        if let Some(next_epoch_start) = disk.history.next_start(follower_end) {
            end = end.min(next_epoch_start);
        }
        Update {
            start,
            messages: disk.log.read(start..end).to_vec(),
            serial: self.serial,
            lock_owner: disk.lock_owner,
            visible_end,
            required_end: self.leadership.required_end(),
        }
    }
}
