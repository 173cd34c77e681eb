//! A master's decisions in one epoch: whom it waits for, what it may acknowledge and show, and who
//! should be in sync.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use retrorocket_message::{Epoch, LogOffset, StoreId};

use crate::report::{Proposal, RosterChange};
use crate::roster::Roster;

/// A follower that has not caught up for this long has to leave the in-sync set.
const MAX_LAG: Duration = Duration::from_secs(3);
/// By then the controllers have replaced a master that nobody hears.
const CUT_OFF_AFTER: Duration = Duration::from_secs(5);

/// How much of the master's state a replica has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub log_end: LogOffset,
    /// Counts the changes beside the log that someone waits for, such as queue locks.
    pub serial: u64,
}

impl Position {
    fn covers(self, other: Self) -> bool {
        self.log_end >= other.log_end && self.serial >= other.serial
    }

    /// What both positions have.
    fn intersection(self, other: Self) -> Self {
        Self {
            log_end: self.log_end.min(other.log_end),
            serial: self.serial.min(other.serial),
        }
    }

    /// What either position has.
    fn union(self, other: Self) -> Self {
        Self {
            log_end: self.log_end.max(other.log_end),
            serial: self.serial.max(other.serial),
        }
    }
}

/// How safe a position is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every member of the in-sync set has it, and they are two or more.
    Replicated,
    /// The master is the whole set.
    SingleCopy,
    Pending,
}

/// One connection of a follower. What the follower said over an earlier one no longer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    store: StoreId,
    number: u64,
}

struct Follower {
    link: Option<Link>,
    /// This is none until the follower's log has reached the start of this epoch.
    position: Option<Position>,
    caught_up_at: Instant,
    /// The follower keeps up, so it is waited for even before it is a member. Otherwise it could
    /// never draw level with a busy master.
    is_awaited: bool,
}

impl Follower {
    fn new(link: Option<Link>, caught_up_at: Instant) -> Self {
        Self {
            link,
            position: None,
            caught_up_at,
            is_awaited: false,
        }
    }

    fn keeps_up(&self, now: Instant) -> bool {
        now - self.caught_up_at < MAX_LAG
    }
}

pub struct Leadership {
    epoch: Epoch,
    own_store: StoreId,
    /// Where the epoch begins in the log.
    start: LogOffset,
    roster_version: u64,
    in_sync: BTreeSet<StoreId>,
    /// The controller may commit this set at any moment until a later roster is seen, so both sets
    /// are waited for.
    proposed: Option<BTreeSet<StoreId>>,
    followers: BTreeMap<StoreId, Follower>,
    link_count: u64,
    /// When a follower last answered.
    heard_at: Instant,
    /// Every follower that is waited for has this much.
    high_watermark: Position,
    /// The high watermark as of the last time that the set had two members or more.
    replicated: Position,
}

impl Leadership {
    /// `start` is where the epoch begins in the log.
    pub fn new(roster: &Roster, start: LogOffset, now: Instant) -> Self {
        let others = roster
            .in_sync
            .iter()
            .filter(|store| **store != roster.master);
        Self {
            epoch: roster.epoch,
            own_store: roster.master,
            start,
            roster_version: roster.version,
            in_sync: roster.in_sync.clone(),
            proposed: None,
            followers: others
                .map(|store| (*store, Follower::new(None, now)))
                .collect(),
            link_count: 0,
            heard_at: now,
            high_watermark: Position::default(),
            replicated: Position::default(),
        }
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Takes over the in-sync set of a later roster of this epoch.
    pub fn adopt(&mut self, roster: &Roster) {
        if roster.epoch == self.epoch && roster.version > self.roster_version {
            self.roster_version = roster.version;
            self.in_sync = roster.in_sync.clone();
            self.proposed = None;
            self.advance();
        }
    }

    pub fn connect(&mut self, store: StoreId, now: Instant) -> Link {
        self.link_count += 1;
        let link = Link {
            store,
            number: self.link_count,
        };
        // The time carries over, or a follower could stay in the set just by reconnecting.
        let caught_up_at = self
            .followers
            .get(&store)
            .map_or(now, |known| known.caught_up_at);
        self.followers
            .insert(store, Follower::new(Some(link), caught_up_at));
        link
    }

    pub fn disconnect(&mut self, link: Link) {
        self.followers
            .retain(|_, follower| follower.link != Some(link));
        self.advance();
    }

    /// Takes a follower's word on its position. `is_caught_up` says that it now has all that the
    /// master had at the last such call. Returns false if a later link has displaced this one.
    #[must_use]
    pub fn acknowledge(
        &mut self,
        link: Link,
        position: Position,
        is_caught_up: bool,
        now: Instant,
    ) -> bool {
        let follower = self.followers.get_mut(&link.store);
        let Some(follower) = follower.filter(|follower| follower.link == Some(link)) else {
            return false;
        };
        self.heard_at = now;
        follower.position = (position.log_end >= self.start).then_some(position);
        if is_caught_up {
            follower.caught_up_at = now;
            follower.is_awaited = true;
        }
        self.advance();
        true
    }

    /// Whether the other members have all been silent for so long that one may be the master now.
    pub fn is_cut_off(&self, now: Instant) -> bool {
        self.in_sync.len() >= 2 && now - self.heard_at >= CUT_OFF_AFTER
    }

    pub fn is_member(&self, link: Link) -> bool {
        self.in_sync.contains(&link.store)
    }

    /// The followers that acknowledgements wait for. One may be listed more than once.
    fn awaited(&self) -> impl Iterator<Item = StoreId> {
        let joining = self
            .followers
            .iter()
            .filter(|(_, follower)| follower.is_awaited);
        let members = self.in_sync.iter().chain(self.proposed.iter().flatten());
        members
            .chain(joining.map(|(store, _)| store))
            .copied()
            .filter(|store| *store != self.own_store)
    }

    fn is_alone(&self) -> bool {
        self.awaited().next().is_none()
    }

    fn advance(&mut self) {
        let positions = self
            .awaited()
            .map(|store| self.position_of(store).unwrap_or_default());
        let Some(common) = positions.reduce(Position::intersection) else {
            return;
        };
        self.high_watermark = self.high_watermark.union(common);
        if self.in_sync.len() >= 2 {
            self.replicated = self.replicated.union(common);
        }
    }

    fn position_of(&self, store: StoreId) -> Option<Position> {
        self.followers.get(&store)?.position
    }

    /// How far consumers may read. Returns none while the master is alone, when they may read all.
    pub fn visible_end(&self) -> Option<LogOffset> {
        (!self.is_alone()).then_some(self.high_watermark.log_end)
    }

    /// Records what was shown or granted while the master was alone, since a follower that joins
    /// must have that too.
    pub fn record_alone_up_to(&mut self, position: Position) {
        self.high_watermark = self.high_watermark.union(position);
    }

    /// A follower whose log reaches this offset has every message that was acknowledged or shown.
    pub fn required_end(&self) -> LogOffset {
        self.high_watermark.log_end.max(self.start)
    }

    pub fn verdict(&self, position: Position) -> Verdict {
        if self.replicated.covers(position) {
            Verdict::Replicated
        } else if self.is_alone() {
            Verdict::SingleCopy
        } else {
            Verdict::Pending
        }
    }

    /// A member that could take over with nothing up to `own` lost. It is `wanted`, if one is.
    pub fn successor(&self, wanted: Option<StoreId>, own: Position) -> Option<StoreId> {
        if !self.replicated.covers(own) {
            return None;
        }
        let is_wanted = |store: &StoreId| wanted.is_none_or(|wanted| wanted == *store);
        let mut candidates = self.in_sync.iter().copied().filter(is_wanted);
        candidates.find(|store| self.position_of(*store).is_some())
    }

    /// Stops waiting for followers that have fallen behind and are no members. Then returns the
    /// in-sync set that the controller should be asked for, if that is not the present one. The
    /// same set is proposed until a later roster arrives.
    pub fn propose(&mut self, now: Instant) -> Option<Proposal> {
        for follower in self.followers.values_mut() {
            follower.is_awaited &= follower.keeps_up(now);
        }
        self.advance();

        let mut wanted = BTreeSet::from([self.own_store]);
        for (store, follower) in &self.followers {
            let has_all = follower
                .position
                .is_some_and(|position| position.covers(self.high_watermark));
            let belongs = self.in_sync.contains(store) || (follower.is_awaited && has_all);
            if belongs && follower.keeps_up(now) {
                wanted.insert(*store);
            }
        }
        if wanted != self.in_sync {
            self.proposed.get_or_insert(wanted);
        }
        let change = RosterChange::InSync(self.proposed.clone()?);
        Some(Proposal {
            roster_version: self.roster_version,
            change,
        })
    }
}
