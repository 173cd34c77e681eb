//! Hosts and a controller, joined by a network that delays and drops, and moved on tick by tick.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use retrorocket_failover::{Report, Roster};
use retrorocket_message::StoreId;

use crate::checker::{Checker, Election, FinalState};
use crate::clock::{Clock, Tick};
use crate::controller::Controller;
use crate::disk::Disk;
use crate::ids::{HostIndex, Message, Sequence, StreamId, run_id};
use crate::network::{Arrival, Event, Hop, Network, Node, StreamEnds};
use crate::packet::Packet;
use crate::random::one_in;
use crate::replica::Replica;
use crate::sabotage::Sabotage;
use crate::workload::Operation;

/// A history draws its number of hosts from this list.
const HOST_COUNTS: [u64; 4] = [2, 3, 3, 4];
const REPORT_INTERVAL_TICKS: Tick = 3;
/// A follower closes its stream when the master has been silent for longer than this.
const STREAM_TIMEOUT_TICKS: Tick = 50;
const USUAL_DELAY_TICKS: Range<Tick> = 1..3;
const LONG_DELAY_TICKS: Range<Tick> = 5..40;
/// While faults are allowed, one event in this many has a long delay.
const LONG_DELAY_ODDS: u8 = 30;

pub(crate) struct Host {
    /// While the host is down, its last replica stays here to keep the disk.
    pub(crate) replica: Replica,
    pub(crate) is_up: bool,
    pub(crate) paused_until: Tick,
    heard_master_at: Tick,
}

impl Host {
    fn new(replica: Replica) -> Self {
        Self {
            replica,
            is_up: true,
            paused_until: 0,
            heard_master_at: 0,
        }
    }

    fn is_paused(&self, tick: Tick) -> bool {
        tick < self.paused_until
    }
}

pub(crate) struct World {
    pub(crate) rng: Rng,
    pub(crate) clock: Clock,
    pub(crate) sequence: Sequence,
    pub(crate) hosts: Vec<Host>,
    pub(crate) controller: Controller,
    pub(crate) network: Network,
    pub(crate) checker: Checker,
    /// These stores have crashed or were replaced, and have not run clean since.
    crashed_stores: BTreeSet<StoreId>,
    sabotage: Sabotage,
}

impl World {
    pub(crate) fn new(seed: u64, sabotage: Sabotage) -> Self {
        let mut rng = Rng::with_seed(seed);
        let host_count = rng.choice(HOST_COUNTS).expect("the list is not empty");
        let mut hosts = Vec::new();
        for number in 1..=host_count {
            let disk = Disk::empty(StoreId::new(number));
            hosts.push(Host::new(Replica::start(disk, run_id(number), sabotage)));
        }
        let clock = Clock::new();
        let controller = Controller::new(clock.now());
        Self {
            rng,
            clock,
            sequence: Sequence::new(),
            hosts,
            controller,
            network: Network::default(),
            checker: Checker::default(),
            crashed_stores: BTreeSet::new(),
            sabotage,
        }
    }

    /// Does all that is due at the present tick.
    pub(crate) fn step(&mut self) {
        while let Some(event) = self.network.pop_arrived(self.clock.tick()) {
            self.deliver(event);
        }
        for host in 0..self.hosts.len() {
            self.step_host(host);
        }
        if let Some(next) = self.controller.decide(self.clock.now()) {
            self.send(Event::Commit(next));
        }
    }

    fn send(&mut self, event: Event) {
        let delay = self.draw_delay();
        self.schedule(self.clock.tick() + delay, event);
    }

    fn draw_delay(&mut self) -> Tick {
        if self.clock.allows_faults() && one_in(&mut self.rng, LONG_DELAY_ODDS) {
            self.rng.u64(LONG_DELAY_TICKS)
        } else {
            self.rng.u64(USUAL_DELAY_TICKS)
        }
    }

    fn schedule(&mut self, tick: Tick, event: Event) {
        let number = self.sequence.next();
        self.network.schedule(Arrival { tick, number }, event);
    }

    fn deliver(&mut self, event: Event) {
        let route = event.route();
        if self.network.is_cut(route) {
            return;
        }
        match route.to {
            Node::Controller => self.handle(event),
            Node::Host(host) => self.deliver_to_host(host, event),
        }
    }

    /// A host that is down loses the event, and one that is paused gets it when it resumes.
    fn deliver_to_host(&mut self, host: HostIndex, event: Event) {
        let receiver = &self.hosts[host];
        if !receiver.is_up {
            return;
        }
        if receiver.is_paused(self.clock.tick()) {
            self.schedule(receiver.paused_until, event);
            return;
        }
        self.handle(event);
        self.answer_clients(host);
    }

    fn handle(&mut self, event: Event) {
        let now = self.clock.now();
        match event {
            Event::Report { from, report } => self.handle_report(from, report),
            Event::ReportsClosed { run, .. } => self.controller.disconnect(run),
            Event::Commit(next) => self.handle_commit(next),
            Event::Roster { to, roster } => self.hosts[to].replica.receive_roster(roster, now),
            Event::Packet { hop, packet } => self.handle_packet(hop, packet),
            Event::StreamClosed(hop) => self.hosts[hop.to].replica.disconnect(hop.stream),
        }
    }

    fn handle_report(&mut self, from: HostIndex, report: Report) {
        self.controller.receive(report, self.clock.now());
        let roster = self.controller.draw_answer(&mut self.rng);
        self.send(Event::Roster { to: from, roster });
    }

    fn handle_commit(&mut self, next: Roster) {
        if !self.controller.can_commit(&next) {
            return;
        }
        let previous = self.controller.roster();
        if next.epoch != previous.epoch {
            self.checker.record_election(Election {
                epoch: next.epoch,
                is_lossy: next.is_lossy,
                has_every_member_crashed: previous.in_sync.is_subset(&self.crashed_stores),
            });
        }
        self.controller.commit(next);
    }

    fn handle_packet(&mut self, hop: Hop, packet: Packet) {
        if !self.network.is_open(hop.stream) {
            return;
        }
        let receiver = &mut self.hosts[hop.to];
        if receiver.replica.stream_to_master() == Some(hop.stream) {
            receiver.heard_master_at = self.clock.tick();
        }
        let now = self.clock.now();
        let answer = receiver
            .replica
            .receive_packet(hop.stream, packet, &mut self.checker, now);
        match answer {
            Some(packet) => self.send(Event::Packet {
                hop: hop.reversed(),
                packet,
            }),
            None => self.close_stream(hop.to, hop.stream),
        }
    }

    fn step_host(&mut self, host: HostIndex) {
        if !self.hosts[host].is_up || self.hosts[host].is_paused(self.clock.tick()) {
            return;
        }

        let disk = &self.hosts[host].replica.disk;
        if disk.is_clean {
            self.crashed_stores.remove(&disk.store);
        }
        if self.clock.allows_workload() {
            self.run_workload(host);
        }
        self.answer_clients(host);

        let report = self.report_if_due(host);
        // Making a report can end the wait for a slow follower, which makes more answers safe.
        self.answer_clients(host);
        self.maintain_stream(host);
        if let Some(report) = report {
            self.send(Event::Report { from: host, report });
        }
    }

    fn run_workload(&mut self, host: HostIndex) {
        let replica = &mut self.hosts[host].replica;
        match Operation::draw(&mut self.rng) {
            Operation::Send => replica.accept_send(Message(self.sequence.next())),
            Operation::RequestLock(client) => replica.accept_lock_request(client, self.clock.now()),
            Operation::CancelHandover => replica.cancel_handover(),
            Operation::Sync => replica.disk.sync(),
            Operation::Idle => {}
        }
    }

    fn answer_clients(&mut self, host: HostIndex) {
        let replica = &mut self.hosts[host].replica;
        replica.answer_clients(&mut self.checker, self.clock.now());
    }

    fn report_if_due(&mut self, host: HostIndex) -> Option<Report> {
        if !self.clock.tick().is_multiple_of(REPORT_INTERVAL_TICKS) {
            return None;
        }
        Some(self.hosts[host].replica.report(host, self.clock.now()))
    }

    /// A follower closes its stream if the master is silent, and opens one if it has none.
    fn maintain_stream(&mut self, host: HostIndex) {
        let follower = &self.hosts[host];
        if let Some(stream) = follower.replica.stream_to_master() {
            let silent_ticks = self.clock.tick() - follower.heard_master_at;
            if silent_ticks > STREAM_TIMEOUT_TICKS {
                self.close_stream(host, stream);
            }
        } else if let Some(master) = follower.replica.host_to_follow() {
            self.open_stream(host, master);
        }
    }

    fn open_stream(&mut self, follower: HostIndex, master: HostIndex) {
        let stream = StreamId(self.sequence.next());
        self.network.open(stream, StreamEnds { follower, master });
        self.hosts[follower].heard_master_at = self.clock.tick();
        let hello = self.hosts[follower].replica.connect(stream);
        let hop = Hop {
            stream,
            from: follower,
            to: master,
        };
        self.send(Event::Packet { hop, packet: hello });
    }

    /// The stream closes at `host` at once, and at its peer after a delay.
    fn close_stream(&mut self, host: HostIndex, stream: StreamId) {
        self.hosts[host].replica.disconnect(stream);
        let Some(ends) = self.network.close(stream) else {
            return;
        };
        if let Some(peer) = ends.peer_of(host) {
            self.send(Event::StreamClosed(Hop {
                stream,
                from: host,
                to: peer,
            }));
        }
    }

    /// Closes the host's streams and its connection to the controller.
    pub(crate) fn close_connections(&mut self, host: HostIndex) {
        for stream in self.network.streams_of(host) {
            self.close_stream(host, stream);
        }
        let run = self.hosts[host].replica.run;
        self.send(Event::ReportsClosed { from: host, run });
    }

    /// Ends the host's process without a clean stop. Its connections stay open.
    pub(crate) fn crash(&mut self, host: HostIndex) {
        self.hosts[host].is_up = false;
        let disk = &mut self.hosts[host].replica.disk;
        disk.is_clean = false;
        disk.lock_owner = None;
        self.crashed_stores.insert(disk.store);
    }

    pub(crate) fn restart_if_down(&mut self, host: HostIndex) {
        if self.hosts[host].is_up {
            return;
        }
        let run = run_id(self.sequence.next());
        let disk = self.hosts[host].replica.disk.clone();
        self.hosts[host] = Host::new(Replica::start(disk, run, self.sabotage));
    }

    /// Returns the host whose store the committed roster names as master, if that store exists.
    pub(crate) fn master_host(&self) -> Option<HostIndex> {
        let master = self.controller.roster().master;
        self.hosts
            .iter()
            .position(|host| host.replica.disk.store == master)
    }

    /// A host is in sync if it is a clean member of an in-sync set that has another member too.
    pub(crate) fn is_in_sync(&self, host: HostIndex) -> bool {
        let disk = &self.hosts[host].replica.disk;
        let members = &self.controller.roster().in_sync;
        disk.is_clean && members.contains(&disk.store) && members.len() > 1
    }

    pub(crate) fn check_final_state(&mut self) {
        let are_all_in_sync = (0..self.hosts.len()).all(|host| self.is_in_sync(host));
        let logs = self.hosts.iter().map(|host| &host.replica.disk.log);
        self.checker.check_final_state(FinalState {
            logs: logs.collect(),
            are_all_in_sync,
        });
    }

    /// Lists the committed roster and each disk, one to a line.
    pub(crate) fn describe(&self) -> String {
        let mut lines = vec![format!("{:?}", self.controller.roster())];
        for host in &self.hosts {
            lines.push(host.replica.disk.describe());
        }
        lines.join("\n")
    }
}
