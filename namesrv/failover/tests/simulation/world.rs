//! Replicas, a controller, a network that delays and drops, and the faults that befall them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;
use retrorocket_failover::{Duty, Elector, Report, Roster};

use crate::checker::{Checker, Tally};
use crate::replica::{Disk, Packet, Replica};

const TICK: Duration = Duration::from_millis(100);
const FAULTY_TICKS: u64 = 500;
const CALM_TICKS: u64 = 250;
const STREAM_TIMEOUT_TICKS: u64 = 50;
const CONTROLLER: usize = usize::MAX;

/// A rule that is left out, to show that the checker depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sabotage {
    None,
    /// A new master goes on answering the old one.
    Fencing,
    WaitForLeaver,
    /// A replica that lost its page cache says nothing of it.
    Cleanliness,
    Cut,
    LockBarrier,
}

enum Event {
    Report(Report),
    Roster(Roster),
    Stream(u64, Packet),
    Closed(u64),
    Commit(Roster),
}

/// A host. Its replica keeps its disk while it is down.
struct Host {
    replica: Replica,
    is_up: bool,
    paused_until: u64,
    heard_master_at: u64,
}

pub(crate) struct World {
    rng: Rng,
    sabotage: Sabotage,
    tick: u64,
    now: Instant,
    last_id: u64,
    hosts: Vec<Host>,
    /// By arrival: from, to and what.
    in_flight: BTreeMap<(u64, u64), (usize, usize, Event)>,
    cut_links: BTreeSet<(usize, usize)>,
    /// Each stream's two ends.
    streams: BTreeMap<u64, [usize; 2]>,
    elector: Elector,
    /// Every committed roster. Consensus itself is not under test.
    rosters: Vec<Roster>,
    has_quorum: bool,
    /// The one host that has lost data and is not yet whole again. Two copies cannot survive two such losses.
    harmed: Option<usize>,
    /// Stores that crashed or were emptied since the last election.
    crashed: BTreeSet<u64>,
    checker: Checker,
}

impl World {
    pub(crate) fn new(seed: u64, sabotage: Sabotage) -> Self {
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let host = |store| {
            let replica = Replica::start(
                Disk {
                    store,
                    ..Disk::default()
                },
                store,
                sabotage,
            );
            Host {
                replica,
                is_up: true,
                paused_until: 0,
                heard_master_at: 0,
            }
        };
        let hosts = (1..=rng.choice([2, 3, 3, 4]).unwrap()).map(host).collect();
        let (in_flight, cut_links, streams, harmed, crashed, checker) = Default::default();
        let (elector, rosters) = (Elector::new(now), vec![Roster::default()]);
        Self {
            rng,
            sabotage,
            tick: 0,
            now,
            last_id: 100,
            hosts,
            in_flight,
            cut_links,
            streams,
            elector,
            rosters,
            has_quorum: true,
            harmed,
            crashed,
            checker,
        }
    }

    pub(crate) fn run(mut self) -> Result<Tally, String> {
        while self.tick < FAULTY_TICKS + CALM_TICKS && self.checker.broken.is_none() {
            (self.tick, self.now) = (self.tick + 1, self.now + TICK);
            if self.tick == FAULTY_TICKS {
                self.heal();
            } else if self.tick < FAULTY_TICKS && self.rng.u8(..12) == 0 {
                self.strike();
            }
            while let Some(entry) = self
                .in_flight
                .first_entry()
                .filter(|entry| entry.key().0 <= self.tick)
            {
                let (from, to, event) = entry.remove();
                self.deliver(from, to, event);
            }
            (0..self.hosts.len()).for_each(|host| self.work(host));
            if let Some(next) = self
                .elector
                .decide(self.roster(), self.now)
                .filter(|_| self.has_quorum)
            {
                self.post(CONTROLLER, CONTROLLER, Event::Commit(next));
            }
        }
        let has_recovered = self.hosts.iter().all(|host| self.is_whole(host));
        let logs: Vec<&[u64]> = self
            .hosts
            .iter()
            .map(|host| &host.replica.disk.log[..])
            .collect();
        self.checker.finish(&logs, has_recovered);
        let describe = |broken| {
            let disks = self.hosts.iter().map(
                |Host {
                     replica: Replica { disk, .. },
                     ..
                 }| { (disk.store, disk.is_clean, disk.log.len(), &disk.history) },
            );
            Err(format!(
                "{broken}\n{:?}\n{:?}",
                self.rosters.last(),
                Vec::from_iter(disks)
            ))
        };
        self.checker.broken.map_or(Ok(self.checker.tally), describe)
    }

    fn roster(&self) -> &Roster {
        self.rosters.last().unwrap()
    }

    fn is_whole(&self, host: &Host) -> bool {
        let (disk, roster) = (&host.replica.disk, self.roster());
        disk.is_clean && roster.in_sync.contains(&disk.store) && roster.in_sync.len() >= 2
    }

    fn id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn post(&mut self, from: usize, to: usize, event: Event) {
        let delay = if self.tick < FAULTY_TICKS && self.rng.u8(..30) == 0 {
            self.rng.u64(5..40)
        } else {
            self.rng.u64(1..3)
        };
        let key = (self.tick + delay, self.id());
        self.in_flight.insert(key, (from, to, event));
    }

    fn deliver(&mut self, from: usize, to: usize, event: Event) {
        let host = self.hosts.get(to);
        if self.cut_links.contains(&(from, to)) || host.is_some_and(|host| !host.is_up) {
            return;
        }
        if host.is_some_and(|host| host.paused_until > self.tick) {
            let key = (self.hosts[to].paused_until, self.id());
            self.in_flight.insert(key, (from, to, event));
            return;
        }
        match event {
            Event::Commit(next) if next.version == self.roster().version + 1 => self.commit(next),
            Event::Commit(_) => {}
            Event::Report(report) => {
                let connection = report.run;
                self.elector.hear(report, connection, self.now);
                // A controller that is not the leader may answer with an old roster.
                let age = if self.rng.u8(..4) == 0 {
                    self.rng.usize(..self.rosters.len())
                } else {
                    0
                };
                self.post(
                    CONTROLLER,
                    from,
                    Event::Roster(self.rosters[self.rosters.len() - 1 - age].clone()),
                );
            }
            Event::Closed(connection) if to == CONTROLLER => self.elector.disconnect(connection),
            Event::Closed(connection) => self.hosts[to].replica.hang_up(connection),
            Event::Roster(roster) => self.hosts[to].replica.learn(roster, self.now),
            Event::Stream(connection, packet) if self.streams.contains_key(&connection) => {
                let host = &mut self.hosts[to];
                if host
                    .replica
                    .following
                    .as_ref()
                    .is_some_and(|following| following.0 == connection)
                {
                    host.heard_master_at = self.tick;
                }
                match host
                    .replica
                    .receive(connection, packet, &mut self.checker, self.now)
                {
                    Some(answer) => self.post(to, from, Event::Stream(connection, answer)),
                    None => self.close(connection, to),
                }
            }
            Event::Stream(..) => {}
        }
        if let Some(host) = self.hosts.get_mut(to) {
            host.replica.settle(&mut self.checker, self.now);
        }
    }

    fn commit(&mut self, next: Roster) {
        if next.epoch != self.roster().epoch {
            let was_harmed = self.roster().in_sync.is_subset(&self.crashed);
            self.checker.elected(next.epoch, next.is_lossy, was_harmed);
        }
        self.rosters.push(next);
    }

    fn close(&mut self, connection: u64, by: usize) {
        self.hosts[by].replica.hang_up(connection);
        if let Some(other) = self
            .streams
            .remove(&connection)
            .into_iter()
            .flatten()
            .find(|end| *end != by)
        {
            self.post(by, other, Event::Closed(connection));
        }
    }

    fn work(&mut self, index: usize) {
        let (message, connection) = (self.id(), self.id());
        let host = &mut self.hosts[index];
        if !host.is_up || host.paused_until > self.tick {
            return;
        }
        if host.replica.disk.is_clean {
            self.crashed.remove(&host.replica.disk.store);
        }
        if self.tick < FAULTY_TICKS + CALM_TICKS - 50 {
            match self.rng.u8(..20) {
                0..8 => host.replica.send(message),
                8..10 => host.replica.lock(self.rng.u8(..2), self.now),
                10 => host.replica.handing_over = false,
                11 if self.rng.u8(..4) == 0 => {
                    host.replica.disk.synced = host.replica.disk.log.len()
                }
                _ => {}
            }
        }
        host.replica.settle(&mut self.checker, self.now);
        let report = self
            .tick
            .is_multiple_of(3)
            .then(|| host.replica.report(index, self.now));
        host.replica.settle(&mut self.checker, self.now);
        match (
            host.replica.following.as_ref().map(|it| it.0),
            host.replica.duty(),
        ) {
            (Some(old), _) if self.tick - host.heard_master_at > STREAM_TIMEOUT_TICKS => {
                self.close(old, index)
            }
            (None, Duty::Follow(master)) => {
                let (store, epoch) = (host.replica.disk.store, host.replica.roster.epoch);
                if let Some(to) = host
                    .replica
                    .roster
                    .replicas
                    .get(&master)
                    .map(|it| it.address.parse().unwrap())
                {
                    (host.replica.following, host.heard_master_at) =
                        (Some((connection, None)), self.tick);
                    self.streams.insert(connection, [index, to]);
                    self.post(
                        index,
                        to,
                        Event::Stream(connection, Packet::Hello { store, epoch }),
                    );
                }
            }
            _ => {}
        }
        report
            .into_iter()
            .for_each(|report| self.post(index, CONTROLLER, Event::Report(report)));
    }

    /// With `is_heard`, peers see its connections close.
    fn stop(&mut self, index: usize, is_heard: bool) {
        self.hosts[index].is_up = false;
        let own: Vec<u64> = self
            .streams
            .iter()
            .filter(|(_, ends)| ends.contains(&index))
            .map(|it| *it.0)
            .collect();
        if is_heard {
            own.iter()
                .for_each(|connection| self.close(*connection, index));
            self.post(
                index,
                CONTROLLER,
                Event::Closed(self.hosts[index].replica.run),
            );
        }
    }

    fn crash(&mut self, index: usize, is_heard: bool) -> &mut Disk {
        self.stop(index, is_heard);
        let disk = &mut self.hosts[index].replica.disk;
        (disk.is_clean, disk.owner) = (false, None);
        self.crashed.insert(disk.store);
        disk
    }

    fn restart(&mut self, index: usize) {
        let run = self.id();
        let host = &mut self.hosts[index];
        if !host.is_up {
            (host.replica, host.is_up, host.paused_until) = (
                Replica::start(host.replica.disk.clone(), run, self.sabotage),
                true,
                0,
            );
        }
    }

    fn heal(&mut self) {
        self.cut_links.clear();
        self.has_quorum = true;
        (0..self.hosts.len()).for_each(|index| self.restart(index));
    }

    fn strike(&mut self) {
        let master = self
            .hosts
            .iter()
            .position(|host| host.replica.disk.store == self.roster().master);
        let (index, other) = (
            master
                .filter(|_| self.rng.bool())
                .unwrap_or(self.rng.usize(..self.hosts.len())),
            self.rng.usize(..=self.hosts.len()),
        );
        let other = if other == self.hosts.len() {
            CONTROLLER
        } else {
            other
        };
        self.harmed = self
            .harmed
            .filter(|harmed| !self.is_whole(&self.hosts[*harmed]));
        // Before there are two members nothing has two copies, and an operator would have to step in.
        let may_harm =
            self.harmed.is_none_or(|harmed| harmed == index) && self.checker.tally.acknowledged > 0;
        match self.rng.u8(..20) {
            0 | 1 => _ = self.crash(index, true),
            2 | 3 if may_harm => {
                let (kept, disk) = (self.rng.usize(..3), self.crash(index, false));
                disk.log.truncate(disk.synced + kept);
                self.harmed = Some(index);
            }
            4 if may_harm => {
                let store = self.id();
                *self.crash(index, true) = Disk {
                    store,
                    ..Disk::default()
                };
                self.harmed = Some(index);
            }
            5 if self.hosts[index].is_up => {
                self.stop(index, true);
                let disk = &mut self.hosts[index].replica.disk;
                disk.synced = disk.log.len();
            }
            6 => self.hosts[index].paused_until = self.tick + self.rng.u64(10..100),
            7 => {
                _ = self.cut_links.insert(if self.rng.bool() {
                    (index, other)
                } else {
                    (other, index)
                })
            }
            8 => self
                .cut_links
                .extend([(index, CONTROLLER), (CONTROLLER, index)]),
            9 => self.cut_links.extend(
                (0..self.hosts.len())
                    .chain([CONTROLLER])
                    .flat_map(|other| [(index, other), (other, index)]),
            ),
            10 => (self.has_quorum, self.elector) = (self.rng.bool(), Elector::new(self.now)),
            11 | 12 => {
                self.hosts[index].replica.handing_over = self.hosts[index].replica.master.is_some()
            }
            13..17 => self.restart(index),
            _ => self.heal(),
        }
    }
}
