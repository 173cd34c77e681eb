//! Chooses faults and repairs at random, and applies them to the world.

use std::ops::Range;

use fastrand::Rng;
use retrorocket_message::StoreId;

use crate::clock::Tick;
use crate::disk::Disk;
use crate::ids::HostIndex;
use crate::network::{Node, Route};
use crate::random::one_in;
use crate::world::World;

/// One tick in this many has a fault or a repair.
const FAULT_ODDS: u8 = 12;
/// A fault is chosen by a number below this one, so the width of its range is its weight.
const TOTAL_WEIGHT: u8 = 20;
const PAUSE_TICKS: Range<Tick> = 10..100;
/// This many messages beyond the synced end of a log may survive a power loss.
const SURVIVING_UNSYNCED_MESSAGES: Range<usize> = 0..3;

#[derive(Clone, Copy)]
enum Fault {
    KillProcess,
    LosePower,
    ReplaceDisk,
    StopCleanly,
    Pause,
    CutOneWay,
    CutFromController,
    Isolate,
    RestartController,
    BeginHandover,
    RestartHost,
    RepairAll,
}

impl Fault {
    fn draw(rng: &mut Rng) -> Self {
        match rng.u8(..TOTAL_WEIGHT) {
            0..2 => Self::KillProcess,
            2..4 => Self::LosePower,
            4 => Self::ReplaceDisk,
            5 => Self::StopCleanly,
            6 => Self::Pause,
            7 => Self::CutOneWay,
            8 => Self::CutFromController,
            9 => Self::Isolate,
            10 => Self::RestartController,
            11..13 => Self::BeginHandover,
            13..17 => Self::RestartHost,
            _ => Self::RepairAll,
        }
    }

    fn loses_data(self) -> bool {
        matches!(self, Self::LosePower | Self::ReplaceDisk)
    }
}

#[derive(Default)]
pub(crate) struct FaultInjector {
    /// This host has lost data and is not yet back in sync. Two copies cannot survive two such
    /// losses, so no other host loses data until then.
    recovering_host: Option<HostIndex>,
}

impl FaultInjector {
    pub(crate) fn step(&mut self, world: &mut World) {
        if world.clock.is_repair_due() {
            repair_all(world);
        } else if world.clock.allows_faults() && one_in(&mut world.rng, FAULT_ODDS) {
            self.inject(world);
        }
    }

    fn inject(&mut self, world: &mut World) {
        if let Some(host) = self.recovering_host
            && world.is_in_sync(host)
        {
            self.recovering_host = None;
        }

        let host = draw_host(world);
        let peer = draw_node(world);
        let fault = Fault::draw(&mut world.rng);
        if !self.allows(fault, host, world) {
            repair_all(world);
            return;
        }
        if fault.loses_data() {
            self.recovering_host = Some(host);
        }
        apply(fault, host, peer, world);
    }

    fn allows(&self, fault: Fault, host: HostIndex, world: &World) -> bool {
        match fault {
            Fault::StopCleanly => world.hosts[host].is_up,
            _ if fault.loses_data() => self.may_lose_data(host, world),
            _ => true,
        }
    }

    fn may_lose_data(&self, host: HostIndex, world: &World) -> bool {
        // An acknowledgement shows that there have been two members. Before that nothing has two
        // copies, and an operator would have to step in after a loss.
        let has_had_two_members = world.checker.tally().acknowledged > 0;
        let is_other_recovering = self.recovering_host.is_some_and(|other| other != host);
        has_had_two_members && !is_other_recovering
    }
}

/// Draws the master's host half of the time, and any host otherwise.
fn draw_host(world: &mut World) -> HostIndex {
    let master = world.master_host();
    let prefers_master = master.is_some() && world.rng.bool();
    // This draw is made even when its result is not used, since the seeds depend on it.
    let any_host = world.rng.usize(..world.hosts.len());
    match master {
        Some(master) if prefers_master => master,
        _ => any_host,
    }
}

fn draw_node(world: &mut World) -> Node {
    let host_count = world.hosts.len();
    let index = world.rng.usize(..=host_count);
    if index < host_count {
        Node::Host(index)
    } else {
        Node::Controller
    }
}

/// Only a one-way cut uses `peer`.
fn apply(fault: Fault, host: HostIndex, peer: Node, world: &mut World) {
    match fault {
        Fault::KillProcess => kill_process(host, world),
        Fault::LosePower => lose_power(host, world),
        Fault::ReplaceDisk => replace_disk(host, world),
        Fault::StopCleanly => stop_cleanly(host, world),
        Fault::Pause => pause(host, world),
        Fault::CutOneWay => cut_one_way(host, peer, world),
        Fault::CutFromController => cut_from_controller(host, world),
        Fault::Isolate => isolate(host, world),
        Fault::RestartController => restart_controller(world),
        Fault::BeginHandover => world.hosts[host].replica.begin_handover(),
        Fault::RestartHost => world.restart_if_down(host),
        Fault::RepairAll => repair_all(world),
    }
}

/// The operating system lives on, so it keeps the whole log and closes the connections.
fn kill_process(host: HostIndex, world: &mut World) {
    world.crash(host);
    world.close_connections(host);
}

/// The host loses most of what it has not synced, and its peers see no connection close.
fn lose_power(host: HostIndex, world: &mut World) {
    let surviving_count = world.rng.usize(SURVIVING_UNSYNCED_MESSAGES) as u64;
    world.crash(host);
    let disk = &mut world.hosts[host].replica.disk;
    disk.log.truncate(disk.synced_end + surviving_count);
}

fn replace_disk(host: HostIndex, world: &mut World) {
    let store = StoreId::new(world.sequence.next());
    kill_process(host, world);
    world.hosts[host].replica.disk = Disk::empty(store);
}

fn stop_cleanly(host: HostIndex, world: &mut World) {
    world.hosts[host].is_up = false;
    world.close_connections(host);
    world.hosts[host].replica.disk.sync();
}

fn pause(host: HostIndex, world: &mut World) {
    let pause_ticks = world.rng.u64(PAUSE_TICKS);
    world.hosts[host].paused_until = world.clock.tick() + pause_ticks;
}

fn cut_one_way(host: HostIndex, peer: Node, world: &mut World) {
    let outbound = Route {
        from: Node::Host(host),
        to: peer,
    };
    if world.rng.bool() {
        world.network.cut(outbound);
    } else {
        world.network.cut(outbound.reversed());
    }
}

fn cut_from_controller(host: HostIndex, world: &mut World) {
    world
        .network
        .cut_both_ways(Node::Host(host), Node::Controller);
}

fn isolate(host: HostIndex, world: &mut World) {
    cut_from_controller(host, world);
    for peer in 0..world.hosts.len() {
        world
            .network
            .cut_both_ways(Node::Host(host), Node::Host(peer));
    }
}

/// The controller comes back without a quorum half of the time.
fn restart_controller(world: &mut World) {
    world.controller.restart(world.clock.now());
    world.controller.has_quorum = world.rng.bool();
}

/// A pause is not repaired, since it ends by itself.
fn repair_all(world: &mut World) {
    world.network.restore_routes();
    world.controller.has_quorum = true;
    for host in 0..world.hosts.len() {
        world.restart_if_down(host);
    }
}
