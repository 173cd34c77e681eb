//! The simulation's faults, on real processes under the stock client. They need root: run `compat-tests/faults`.

mod cluster;
mod hosts;

use retrorocket_compat_tests::{Driver, Site, wait_for, wait_until};
use rustix::process::Signal;

use self::cluster::{CONTROLLERS, Cluster, Roles};
use self::hosts::APPLICATIONS;

/// Only checkpoints sync the log, so that a power cut takes seconds of it.
const RARE_SYNCS: &str = "flushCommitLogTimed=true\nflushIntervalCommitLog=600000";

#[test]
#[ignore = "needs root"]
fn a_master_that_cannot_hear_or_cannot_be_heard_is_replaced() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, "");
    // Applications still reach it, so it goes on storing what it can never confirm.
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
            "OUTPUT -p tcp --dport 9876".into(),
        ),
    ] {
        let Roles { master, .. } = cluster.calm();
        cluster.hosts[master].drop_packets(&rule);
        cluster.await_service_without(fault, &[master]);
        cluster.hosts[master].reconnect();
    }
    cluster.check_promises();
}

#[test]
#[ignore = "needs root"]
fn partitions_of_followers_and_controllers_are_survived() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, "");
    for chain in ["INPUT", "OUTPUT"] {
        let Roles {
            master,
            followers: [behind, _],
            leader,
        } = cluster.calm();
        [behind, leader]
            .iter()
            .for_each(|host| cluster.hosts[*host].drop_packets(chain));
        cluster.await_service_without(
            &format!("a follower and the leader lost {chain}"),
            &[behind],
        );
        // The follower gets through to the controllers again, but falls further behind.
        cluster.hosts[behind].reconnect();
        cluster.hosts[behind].drop_packets(&format!("INPUT -s {}", cluster.hosts[master].ip));
        cluster.await_sends(150);
        cluster.process(master).kill();
        cluster.await_service_without("the master was then killed", &[master]);
        [behind, leader]
            .iter()
            .for_each(|host| cluster.hosts[*host].reconnect());
        cluster.restart(master);
    }

    let Roles { master, leader, .. } = cluster.calm();
    for (host, other) in [(master, leader), (leader, master)] {
        cluster.hosts[host].drop_packets(&format!("INPUT ! -s {}", cluster.hosts[other].ip));
        cluster.hosts[host].drop_packets(&format!("OUTPUT ! -d {}", cluster.hosts[other].ip));
    }
    cluster.await_service_without("the master and the leader were cut off together", &[master]);
    [master, leader]
        .iter()
        .for_each(|host| cluster.hosts[*host].reconnect());
    cluster.check_promises();
}

#[test]
#[ignore = "needs root"]
fn what_a_power_cut_takes_from_one_replica_is_not_lost() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, RARE_SYNCS);
    let Roles { master, leader, .. } = cluster.calm();
    cluster.cut_power(&[master, leader]);
    cluster.await_service_without("the master and the leader lost power", &[master]);
    [master, leader].iter().for_each(|host| cluster.boot(*host));

    // These two are back before anyone has missed them, and look like members.
    let Roles {
        master,
        followers: [follower, _],
        ..
    } = cluster.calm();
    cluster.cut_power(&[follower]);
    cluster.boot(follower);
    cluster.process(master).kill();
    cluster.await_service_without("a follower rebooted and the master was killed", &[master]);
    cluster.restart(master);
    wait_until("a cut that comes between checkpoints", || {
        let Roles { master, .. } = cluster.calm();
        let lost_bytes = cluster.cut_power(&[master]);
        cluster.boot(master);
        cluster.await_service_without(
            &format!("the master rebooted without {lost_bytes} bytes"),
            &[master],
        );
        // More than the one send that can have been under way.
        lost_bytes > 1000
    });
    cluster.check_promises();
}

#[test]
#[ignore = "needs root"]
fn a_default_client_passes_over_silent_name_servers_to_the_new_master() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, "");
    let Roles { master, .. } = cluster.calm();
    let mut app = Driver::start(&site, &cluster.set.name_server_list);
    app.run("stream topic=Later prefix=default pauseMillis=100");
    let name_server = || {
        let sockets = hosts::run(&site, "ss -Htnp state established dport = :9876");
        let socket = sockets
            .lines()
            .find(|line| line.contains(&format!("pid={},", app.id())))?;
        CONTROLLERS
            .into_iter()
            .find(|host| socket.contains(&format!("{}:", cluster.hosts[*host].ip)))
    };
    let last_asked = wait_for("a poll", name_server);
    wait_until("the name server to hang up", || name_server().is_none());
    // Whichever it tries next is silent.
    let [dead, unreachable] = [1, 2].map(|step| CONTROLLERS[(last_asked + step) % 3]);
    cluster.hosts[unreachable].drop_packets(&format!("INPUT -s {APPLICATIONS}"));
    cluster.cut_power(&[master, dead]);
    cluster.await_master_without("the master and a name server lost power", &[master]);
    app.wait_for_more_sends(3);
    [master, dead].iter().for_each(|host| cluster.boot(*host));
    cluster.hosts[unreachable].reconnect();
    drop(app);
    cluster.check_promises();
}

#[test]
#[ignore = "needs root"]
fn with_sync_flush_every_host_may_lose_power_at_once() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, &format!("{RARE_SYNCS}\nflushDiskType=SYNC_FLUSH"));
    for order in [[0, 1, 2, 3, 4, 5], [5, 4, 3, 2, 1, 0]] {
        cluster.calm();
        cluster.cut_power(&order);
        order.iter().for_each(|host| cluster.boot(*host));
        cluster.await_service_without("all hosts were back", &[]);
    }
    cluster.check_promises();
}

#[test]
#[ignore = "needs root"]
fn pauses_emptied_disks_and_lost_controllers_are_survived() {
    let site = Site::default();
    let mut cluster = Cluster::start(&site, "");
    let Roles { master, leader, .. } = cluster.calm();
    [master, leader]
        .iter()
        .for_each(|host| cluster.process(*host).signal(Signal::STOP));
    // A frozen name server still takes connections, so its clients wait for it.
    cluster.await_master_without("the master and the leader froze", &[master]);
    cluster.process(leader).signal(Signal::CONT);
    cluster.await_service_without("the leader woke", &[master]);
    cluster.process(master).signal(Signal::CONT);

    let Roles { master, leader, .. } = cluster.calm();
    [master, leader]
        .iter()
        .for_each(|host| cluster.empty_disk(*host));
    [master, leader]
        .iter()
        .for_each(|host| cluster.restart(*host));
    cluster.await_service_without("the master and the leader lost their disks", &[master]);

    let Roles {
        master, followers, ..
    } = cluster.calm();
    CONTROLLERS
        .iter()
        .for_each(|host| cluster.process(*host).kill());
    cluster.await_service_without("every controller was killed", &followers);
    cluster.process(master).kill();
    CONTROLLERS.iter().for_each(|host| cluster.restart(*host));
    cluster.await_service_without("they came back to a dead master", &[master]);
    cluster.restart(master);
    cluster.check_promises();
}
