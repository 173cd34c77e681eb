//! The simulation's faults, on real processes under the stock client. These tests need root: run
//! `compat-tests/faults`.

mod cluster;
mod hosts;
mod outages;
mod servers;

use retrorocket_compat_tests::{Driver, Site, wait_for, wait_until};
use rustix::process::Signal;

use self::cluster::{Cluster, Roles};
use self::hosts::APPLICATIONS;
use self::servers::{CONTROLLERS, NAME_SERVER_PORT};

/// With these settings only checkpoints sync the log, so a power cut loses seconds of messages.
const RARE_SYNCS: &str = "flushCommitLogTimed=true\nflushIntervalCommitLog=600000";

#[test]
#[ignore = "needs root"]
fn a_master_that_cannot_hear_or_cannot_be_heard_is_replaced() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, "");
    // Applications still reach the master, so it goes on storing messages that it cannot confirm.
    for (fault, rule) in [
        (
            "the master stopped hearing servers",
            format!("INPUT ! -s {APPLICATIONS}"),
        ),
        (
            "servers stopped hearing the master",
            format!("OUTPUT ! -d {APPLICATIONS}"),
        ),
        (
            "the master could call no name server",
            format!("OUTPUT -p tcp --dport {NAME_SERVER_PORT}"),
        ),
    ] {
        let master = cluster.prepare_for_fault().master;
        cluster.servers.hosts[master].drop_packets(&rule);
        cluster.await_service_without(fault, &[master]);
        cluster.servers.hosts[master].reconnect();
    }
    cluster.check_promises();
}

/// A follower and the controllers' leader lose the packets of one iptables chain. The master is
/// then killed while that follower is behind.
fn partition_follower_and_leader(cluster: &mut Cluster<'_>, chain: &str) {
    let Roles {
        master,
        followers,
        leader,
    } = cluster.prepare_for_fault();
    let follower = followers[0];
    cluster.servers.hosts[follower].drop_packets(chain);
    cluster.servers.hosts[leader].drop_packets(chain);
    cluster.await_service_without(
        &format!("a follower and the leader lost {chain}"),
        &[follower],
    );

    // The follower gets through to the controllers again, but falls further behind.
    let from_master = format!("INPUT -s {}", cluster.servers.hosts[master].ip);
    cluster.servers.hosts[follower].reconnect();
    cluster.servers.hosts[follower].drop_packets(&from_master);
    cluster.await_sends(150);
    cluster.servers.process(master).kill();
    cluster.await_service_without("the master was then killed", &[master]);

    cluster.servers.hosts[follower].reconnect();
    cluster.servers.hosts[leader].reconnect();
    cluster.servers.restart(master);
}

/// The master and the controllers' leader can reach each other, and nobody else.
fn cut_off_master_with_leader(cluster: &mut Cluster<'_>) {
    let Roles { master, leader, .. } = cluster.prepare_for_fault();
    for (host, other) in [(master, leader), (leader, master)] {
        let other_ip = &cluster.servers.hosts[other].ip;
        cluster.servers.hosts[host].drop_packets(&format!("INPUT ! -s {other_ip}"));
        cluster.servers.hosts[host].drop_packets(&format!("OUTPUT ! -d {other_ip}"));
    }
    cluster.await_service_without("the master and the leader were cut off together", &[master]);
    cluster.servers.hosts[master].reconnect();
    cluster.servers.hosts[leader].reconnect();
}

#[test]
#[ignore = "needs root"]
fn partitions_of_followers_and_controllers_are_survived() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, "");
    partition_follower_and_leader(&mut cluster, "INPUT");
    partition_follower_and_leader(&mut cluster, "OUTPUT");
    cut_off_master_with_leader(&mut cluster);
    cluster.check_promises();
}

#[test]
#[ignore = "needs root"]
fn what_a_power_cut_takes_from_one_replica_is_not_lost() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, RARE_SYNCS);
    let Roles { master, leader, .. } = cluster.prepare_for_fault();
    cluster.servers.cut_power(&[master, leader]);
    cluster.await_service_without("the master and the leader lost power", &[master]);
    cluster.servers.boot(master);
    cluster.servers.boot(leader);

    // In the next two faults a replica is back before anyone has missed it. It still counts as in
    // sync, although it has lost the end of its log.
    let Roles {
        master, followers, ..
    } = cluster.prepare_for_fault();
    let follower = followers[0];
    cluster.servers.cut_power(&[follower]);
    cluster.servers.boot(follower);
    cluster.servers.process(master).kill();
    cluster.await_service_without("a follower rebooted and the master was killed", &[master]);
    cluster.servers.restart(master);

    wait_until("a cut that comes between checkpoints", || {
        let master = cluster.prepare_for_fault().master;
        let lost_bytes = cluster.servers.cut_power(&[master]);
        cluster.servers.boot(master);
        let fault = format!("the master rebooted without {lost_bytes} bytes");
        cluster.await_service_without(&fault, &[master]);
        // The loss must be larger than the one send that can have been under way.
        lost_bytes > 1000
    });
    cluster.check_promises();
}

#[test]
#[ignore = "needs root"]
fn a_default_client_passes_over_silent_name_servers_to_the_new_master() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, "");
    let master = cluster.prepare_for_fault().master;
    let mut app = Driver::start(&site, &cluster.servers.replicas.name_server_list);
    app.run("stream topic=Later prefix=default pauseMillis=100");
    let connected = || cluster.servers.name_server_of(&app, "established");
    let last_asked = wait_for("a poll", connected);
    wait_until("the name server to hang up", || connected().is_none());

    // Both other name servers fall silent, so the client meets one whichever it tries next.
    let dead = CONTROLLERS[(last_asked + 1) % 3];
    let unreachable = CONTROLLERS[(last_asked + 2) % 3];
    cluster.servers.hosts[unreachable].drop_packets(&format!("INPUT -s {APPLICATIONS}"));
    cluster.servers.cut_power(&[master, dead]);
    cluster.await_master_without("the master and a name server lost power", &[master]);
    app.wait_for_more_sends(3);

    cluster.servers.boot(master);
    cluster.servers.boot(dead);
    cluster.servers.hosts[unreachable].reconnect();
    // The logs can be compared only once every application has stopped sending.
    drop(app);
    cluster.check_promises();
}

#[test]
#[ignore = "needs root"]
fn with_sync_flush_every_host_may_lose_power_at_once() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, &format!("{RARE_SYNCS}\nflushDiskType=SYNC_FLUSH"));
    let brokers_first = [0, 1, 2, 3, 4, 5];
    let controllers_first = [5, 4, 3, 2, 1, 0];
    for hosts in [brokers_first, controllers_first] {
        cluster.prepare_for_fault();
        cluster.servers.cut_power(&hosts);
        for host in hosts {
            cluster.servers.boot(host);
        }
        cluster.await_service_without("all hosts were back", &[]);
    }
    cluster.check_promises();
}

fn freeze_master_and_leader(cluster: &mut Cluster<'_>) {
    let Roles { master, leader, .. } = cluster.prepare_for_fault();
    cluster.servers.process(master).signal(Signal::STOP);
    cluster.servers.process(leader).signal(Signal::STOP);
    // A client that polls every second keeps its connection, and so waits until that server wakes.
    cluster.await_master_without("the master and the leader froze", &[master]);
    cluster.servers.process(leader).signal(Signal::CONT);
    cluster.await_service_without("the leader woke", &[master]);
    cluster.servers.process(master).signal(Signal::CONT);
}

fn empty_disks_of_master_and_leader(cluster: &mut Cluster<'_>) {
    let Roles { master, leader, .. } = cluster.prepare_for_fault();
    cluster.servers.empty_disk(master);
    cluster.servers.empty_disk(leader);
    cluster.servers.restart(master);
    cluster.servers.restart(leader);
    cluster.await_service_without("the master and the leader lost their disks", &[master]);
}

fn kill_controllers_and_then_master(cluster: &mut Cluster<'_>) {
    let Roles {
        master, followers, ..
    } = cluster.prepare_for_fault();
    for host in CONTROLLERS {
        cluster.servers.process(host).kill();
    }
    cluster.await_service_without("every controller was killed", &followers);
    cluster.servers.process(master).kill();
    for host in CONTROLLERS {
        cluster.servers.restart(host);
    }
    cluster.await_service_without("they came back to a dead master", &[master]);
    cluster.servers.restart(master);
}

#[test]
#[ignore = "needs root"]
fn pauses_emptied_disks_and_lost_controllers_are_survived() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, "");
    freeze_master_and_leader(&mut cluster);
    empty_disks_of_master_and_leader(&mut cluster);
    kill_controllers_and_then_master(&mut cluster);
    cluster.check_promises();
}
