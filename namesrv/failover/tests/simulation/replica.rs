//! A broker as far as failover goes. Its log holds one number for each message.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use retrorocket_failover::{
    Duty, History, Leadership, Link, Position, Report, Roster, StoreId, Verdict, Wish,
};

use crate::checker::Checker;
use crate::world::Sabotage;

const LOCK_LEASE: Duration = Duration::from_secs(8);

/// What passes over one connection from a follower to a master, and back.
#[derive(Clone)]
pub(crate) enum Packet {
    Hello {
        store: StoreId,
        epoch: u64,
    },
    Welcome(History),
    Acknowledge(Position),
    Update {
        offset: usize,
        messages: Vec<u64>,
        serial: u64,
        owner: Option<u8>,
        visible: u64,
        whole_at: u64,
    },
}

/// What outlives a process.
#[derive(Clone, Default)]
pub(crate) struct Disk {
    pub(crate) store: StoreId,
    pub(crate) log: Vec<u64>,
    pub(crate) synced: usize,
    pub(crate) history: History,
    pub(crate) is_clean: bool,
    /// Saved by a clean stop only.
    pub(crate) owner: Option<u8>,
}

pub(crate) struct Master {
    pub(crate) leadership: Leadership,
    /// By connection: the link, and the end that the follower is to reach next.
    feeds: BTreeMap<u64, (Link, u64)>,
    sends: Vec<usize>,
    grants: Vec<(u8, Instant, Position)>,
    lock_renewed: Instant,
    serial: u64,
}

pub(crate) struct Replica {
    pub(crate) disk: Disk,
    pub(crate) run: u64,
    pub(crate) roster: Roster,
    pub(crate) master: Option<Master>,
    /// The connection to the master, and its history once that has arrived.
    pub(crate) following: Option<(u64, Option<History>)>,
    pub(crate) handing_over: bool,
    visible: usize,
    sabotage: Sabotage,
}

impl Replica {
    pub(crate) fn start(disk: Disk, run: u64, sabotage: Sabotage) -> Self {
        let disk = Disk {
            history: disk.history.up_to(disk.log.len() as u64),
            ..disk
        };
        Self {
            disk,
            run,
            roster: Roster::default(),
            master: None,
            following: None,
            handing_over: false,
            visible: 0,
            sabotage,
        }
    }

    fn end(&self) -> u64 {
        self.disk.log.len() as u64
    }

    fn position(&self) -> Position {
        Position {
            log_end: self.end(),
            serial: self.master.as_ref().map_or(0, |master| master.serial),
        }
    }

    pub(crate) fn duty(&self) -> Duty {
        self.roster
            .duty(self.disk.store, self.run, &self.disk.history)
    }

    fn save_history(&mut self, history: History) {
        if history != self.disk.history {
            (self.disk.synced, self.disk.history) = (self.disk.log.len(), history);
        }
    }

    pub(crate) fn report(&mut self, address: usize, now: Instant) -> Report {
        let own = self.position();
        let wish = self.master.as_mut().and_then(|Master { leadership, .. }| {
            let successor = leadership
                .successor(None, own)
                .filter(|_| self.handing_over);
            leadership
                .wish(now)
                .or(successor.map(|store| (self.roster.version, Wish::HandOver(store))))
        });
        if let (Sabotage::WaitForLeaver, Some((version, Wish::InSync(set))), Some(master)) =
            (self.sabotage, &wish, &mut self.master)
        {
            master.leadership.adopt(&Roster {
                version: version + 1,
                in_sync: set.clone(),
                ..self.roster.clone()
            });
        }
        Report {
            store: self.disk.store,
            run: self.run,
            address: address.to_string(),
            is_clean: self.disk.is_clean || self.sabotage == Sabotage::Cleanliness,
            may_found: true,
            roster_version: self.roster.version,
            log_epoch: self.disk.history.epoch(),
            log_end: self.end(),
            wish,
            ..Report::default()
        }
    }

    pub(crate) fn learn(&mut self, roster: Roster, now: Instant) {
        if !roster.supersedes(&self.roster) {
            return;
        }
        let is_new_epoch = roster.epoch != self.roster.epoch;
        self.roster = roster;
        if is_new_epoch {
            (self.master, self.handing_over) = (None, false);
            self.following
                .take_if(|_| self.sabotage != Sabotage::Fencing);
        }
        match &mut self.master {
            Some(master) => master.leadership.adopt(&self.roster),
            None if self
                .roster
                .duty(self.disk.store, self.run, &self.disk.history)
                == Duty::Lead =>
            {
                self.save_history(self.disk.history.begin(self.roster.epoch, self.end()));
                self.disk.is_clean = true;
                let (leadership, (feeds, sends, grants)) = (
                    Leadership::new(&self.roster, self.end(), now),
                    Default::default(),
                );
                self.master = Some(Master {
                    leadership,
                    feeds,
                    sends,
                    grants,
                    lock_renewed: now,
                    serial: 1,
                });
            }
            None => {}
        }
    }

    /// Tells clients what they may now be told.
    pub(crate) fn settle(&mut self, checker: &mut Checker, now: Instant) {
        let (own, log) = (self.position(), &self.disk.log);
        if let Some(Master {
            leadership,
            sends,
            grants,
            ..
        }) = &mut self.master
        {
            if leadership.visible_end().is_none() {
                leadership.note_alone_until(own);
            }
            let shown = std::mem::replace(
                &mut self.visible,
                leadership.visible_end().unwrap_or(own.log_end) as usize,
            );
            self.visible = self.visible.max(shown);
            (shown..self.visible)
                .for_each(|offset| checker.seen(leadership.epoch, offset, log[offset]));
            sends.retain(|offset| {
                let verdict = leadership.verdict(Position {
                    log_end: *offset as u64 + 1,
                    serial: 0,
                });
                if verdict == Verdict::Replicated {
                    checker.acknowledged(*offset, log[*offset]);
                }
                verdict == Verdict::Pending
            });
            let is_due = |position| {
                self.sabotage == Sabotage::LockBarrier
                    || leadership.verdict(position) != Verdict::Pending
            };
            grants
                .extract_if(.., |grant| is_due(grant.2))
                .for_each(|(client, asked_at, _)| checker.granted(client, asked_at, now));
        }
    }

    pub(crate) fn send(&mut self, message: u64) {
        if let Some(master) = self.master.as_mut().filter(|_| !self.handing_over) {
            master.sends.push(self.disk.log.len());
            self.disk.log.push(message);
        }
    }

    pub(crate) fn lock(&mut self, client: u8, now: Instant) {
        let log_end = self.end();
        let Some(master) = self.master.as_mut().filter(|_| !self.handing_over) else {
            return;
        };
        if self.disk.owner.is_none_or(|owner| owner == client)
            || now - master.lock_renewed > LOCK_LEASE
        {
            (self.disk.owner, master.lock_renewed, master.serial) =
                (Some(client), now, master.serial + 1);
            master.grants.push((
                client,
                now,
                Position {
                    log_end,
                    serial: master.serial,
                },
            ));
        }
    }

    pub(crate) fn hang_up(&mut self, connection: u64) {
        self.following
            .take_if(|following| following.0 == connection);
        if let Some(master) = &mut self.master {
            master
                .feeds
                .remove(&connection)
                .into_iter()
                .for_each(|(link, _)| master.leadership.disconnect(link));
        }
    }

    /// The answer, or none to close the connection.
    pub(crate) fn receive(
        &mut self,
        connection: u64,
        packet: Packet,
        checker: &mut Checker,
        now: Instant,
    ) -> Option<Packet> {
        let end = self.end();
        match packet {
            Packet::Hello { store, epoch } => {
                let master = self
                    .master
                    .as_mut()
                    .filter(|master| master.leadership.epoch == epoch)?;
                master
                    .feeds
                    .insert(connection, (master.leadership.connect(store, now), end));
                Some(Packet::Welcome(self.disk.history.clone()))
            }
            Packet::Acknowledge(position) => {
                let Master {
                    leadership,
                    feeds,
                    serial,
                    ..
                } = self.master.as_mut()?;
                let (link, goal) = feeds.get_mut(&connection)?;
                let is_caught_up = position.log_end >= *goal && position.serial > 0;
                *goal = if is_caught_up { end } else { *goal };
                leadership
                    .acknowledge(*link, position, is_caught_up, now)
                    .then_some(())?;
                let (offset, stop) = (
                    position.log_end.min(end),
                    end.min(self.disk.history.next_start(position.log_end)),
                );
                Some(Packet::Update {
                    offset: offset as usize,
                    messages: self.disk.log[offset as usize..stop as usize]
                        .iter()
                        .copied()
                        .take(12)
                        .collect(),
                    serial: *serial,
                    owner: self.disk.owner,
                    visible: self.visible as u64,
                    whole_at: leadership.whole_at(),
                })
            }
            Packet::Welcome(masters) => {
                self.following
                    .as_mut()
                    .filter(|following| following.0 == connection)?
                    .1 = Some(masters.clone());
                let shared = self.disk.history.shared_end(end, &masters)? as usize;
                if shared < self.disk.log.len() && self.sabotage != Sabotage::Cut {
                    self.disk.log.truncate(shared);
                    (self.disk.synced, self.visible) = (shared, self.visible.min(shared));
                }
                self.save_history(masters.up_to(self.end()));
                Some(Packet::Acknowledge(Position {
                    log_end: self.end(),
                    serial: 0,
                }))
            }
            Packet::Update {
                offset,
                messages,
                serial,
                owner,
                visible,
                whole_at,
            } => {
                let masters = self
                    .following
                    .clone()
                    .filter(|following| following.0 == connection)?
                    .1?;
                if self.master.is_none() {
                    self.disk
                        .log
                        .extend(messages.iter().skip(self.disk.log.len() - offset));
                    self.save_history(masters.up_to(self.end()));
                    self.disk.owner = owner;
                    self.disk.is_clean |= self.end() >= whole_at;
                    let shown = self.visible;
                    self.visible = shown.max(visible.min(self.end()) as usize);
                    (shown..self.visible).for_each(|offset| {
                        checker.seen(masters.epoch(), offset, self.disk.log[offset])
                    });
                }
                Some(Packet::Acknowledge(Position {
                    log_end: (offset + messages.len()) as u64,
                    serial,
                }))
            }
        }
    }
}
