//! A master's decisions in one epoch: whom it waits for, what it may acknowledge and show, and who should be in sync.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::{Roster, StoreId, Wish};

/// A follower that has not caught up for this long is to leave the set.
const MAX_LAG: Duration = Duration::from_secs(3);

/// How much of the master a replica has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub log_end: u64,
    /// Counts changes outside the log, such as queue locks.
    pub serial: u64,
}

impl Position {
    fn covers(self, other: Self) -> bool {
        self.log_end >= other.log_end && self.serial >= other.serial
    }

    fn each(self, other: Self, pick: fn(u64, u64) -> u64) -> Self {
        Self {
            log_end: pick(self.log_end, other.log_end),
            serial: pick(self.serial, other.serial),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every member of the in-sync set has it, and they are two or more.
    Replicated,
    /// The master is the whole set.
    SingleCopy,
    Pending,
}

/// One connection of a follower. What an earlier one said no longer counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(StoreId, u64);

struct Follower {
    link: Option<Link>,
    /// None until it has taken this epoch.
    position: Option<Position>,
    caught_up_at: Instant,
    /// It is not a member, but is waited for so that it can draw level.
    is_joining: bool,
}

pub struct Leadership {
    pub epoch: u64,
    own_store: StoreId,
    start: u64,
    version: u64,
    in_sync: BTreeSet<StoreId>,
    /// It may commit at any moment until a later roster is seen, so both sets are waited for.
    proposal: Option<BTreeSet<StoreId>>,
    followers: BTreeMap<StoreId, Follower>,
    links: u64,
    /// All who are waited for have this.
    held: Position,
    /// The same, and they included two members.
    replicated: Position,
}

impl Leadership {
    /// `start` is where the epoch begins in the log.
    pub fn new(roster: &Roster, start: u64, now: Instant) -> Self {
        let awaited = |store: &StoreId| {
            (
                *store,
                Follower {
                    link: None,
                    position: None,
                    caught_up_at: now,
                    is_joining: false,
                },
            )
        };
        Self {
            epoch: roster.epoch,
            own_store: roster.master,
            start,
            version: roster.version,
            in_sync: roster.in_sync.clone(),
            proposal: None,
            followers: roster
                .in_sync
                .iter()
                .filter(|store| **store != roster.master)
                .map(awaited)
                .collect(),
            links: 0,
            held: Position::default(),
            replicated: Position::default(),
        }
    }

    pub fn adopt(&mut self, roster: &Roster) {
        if roster.epoch == self.epoch && roster.version > self.version {
            (self.version, self.in_sync, self.proposal) =
                (roster.version, roster.in_sync.clone(), None);
            self.advance();
        }
    }

    pub fn connect(&mut self, store: StoreId, now: Instant) -> Link {
        self.links += 1;
        let link = Link(store, self.links);
        // Reconnecting is no way to stay in the set.
        let caught_up_at = self
            .followers
            .get(&store)
            .map_or(now, |known| known.caught_up_at);
        self.followers.insert(
            store,
            Follower {
                link: Some(link),
                position: None,
                caught_up_at,
                is_joining: false,
            },
        );
        link
    }

    pub fn disconnect(&mut self, link: Link) {
        self.followers
            .retain(|_, follower| follower.link != Some(link));
        self.advance();
    }

    /// `is_caught_up` if it has all that the master had when it last was. False if a later link has displaced this one.
    #[must_use]
    pub fn acknowledge(
        &mut self,
        link: Link,
        position: Position,
        is_caught_up: bool,
        now: Instant,
    ) -> bool {
        let Some(follower) = self
            .followers
            .get_mut(&link.0)
            .filter(|it| it.link == Some(link))
        else {
            return false;
        };
        follower.position = Some(position).filter(|position| position.log_end >= self.start);
        if is_caught_up {
            (follower.caught_up_at, follower.is_joining) = (now, true);
        }
        self.advance();
        true
    }

    pub fn is_member(&self, link: Link) -> bool {
        self.in_sync.contains(&link.0)
    }

    fn awaited(&self) -> impl Iterator<Item = &StoreId> {
        let joining = self
            .followers
            .iter()
            .filter(|(_, follower)| follower.is_joining)
            .map(|(store, _)| store);
        self.in_sync
            .iter()
            .chain(self.proposal.iter().flatten())
            .chain(joining)
            .filter(|store| **store != self.own_store)
    }

    fn advance(&mut self) {
        let positions = self
            .awaited()
            .map(|store| self.position_of(*store).unwrap_or_default());
        if let Some(least) = positions.reduce(|least, next| least.each(next, u64::min)) {
            self.held = self.held.each(least, u64::max);
            if self.in_sync.len() >= 2 {
                self.replicated = self.replicated.each(least, u64::max);
            }
        }
    }

    pub fn position_of(&self, store: StoreId) -> Option<Position> {
        self.followers.get(&store)?.position
    }

    /// How far consumers may read. None while the master is alone, when they may read all.
    pub fn visible_end(&self) -> Option<u64> {
        self.awaited().next().map(|_| self.held.log_end)
    }

    /// What was shown or granted while the master was alone. A joiner must have that too.
    pub fn note_alone_until(&mut self, position: Position) {
        self.held = self.held.each(position, u64::max);
    }

    /// A follower with this much has everything that was ever acknowledged or shown.
    pub fn whole_at(&self) -> u64 {
        self.held.log_end.max(self.start)
    }

    pub fn verdict(&self, position: Position) -> Verdict {
        match () {
            () if self.replicated.covers(position) => Verdict::Replicated,
            () if self.awaited().next().is_none() => Verdict::SingleCopy,
            () => Verdict::Pending,
        }
    }

    /// The member that could take over with nothing lost.
    pub fn successor(&self, wanted: Option<StoreId>, own: Position) -> Option<StoreId> {
        let mut members = self
            .in_sync
            .iter()
            .copied()
            .filter(|store| wanted.is_none_or(|wanted| wanted == *store));
        members.find(|store| self.replicated.covers(own) && self.position_of(*store).is_some())
    }

    /// The set that the controller should be asked for. It is asked for until a later roster arrives.
    pub fn wish(&mut self, now: Instant) -> Option<(u64, Wish)> {
        let keeps_up = |follower: &Follower| now - follower.caught_up_at < MAX_LAG;
        self.followers
            .values_mut()
            .for_each(|follower| follower.is_joining &= keeps_up(follower));
        self.advance();
        let belongs = |(store, follower): &(&StoreId, &Follower)| {
            let is_level = follower.is_joining
                && follower
                    .position
                    .is_some_and(|position| position.covers(self.held));
            keeps_up(follower) && (self.in_sync.contains(store) || is_level)
        };
        let wanted: BTreeSet<StoreId> = self
            .followers
            .iter()
            .filter(belongs)
            .map(|it| *it.0)
            .chain([self.own_store])
            .collect();
        if wanted != self.in_sync {
            self.proposal.get_or_insert(wanted);
        }
        self.proposal
            .clone()
            .map(|set| (self.version, Wish::InSync(set)))
    }
}
