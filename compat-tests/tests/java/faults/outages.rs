//! What an application sees of a master's death.
//!
//! Its client hardly ever asks for routes here, so whatever resumes does so by the servers' help.
//! The benchmark has the same runs with default settings.

use std::time::Duration;

use retrorocket_compat_tests::{
    ANSWERED_CLIENTS, Backend, Driver, Site, Witness, host_clock, start_haproxy, wait_for,
    wait_until,
};
use rustix::process::Signal;

use super::hosts::APPLICATIONS;
use super::servers::{CONTROLLERS, METRICS_PORT, Servers};

const RARE_POLLS: &str = "-DpollMillis=600000";
/// A 4.9 client drops its pulls when a heartbeat happens to time out, and then needs a new route.
const KEPT_CONNECTIONS: &str = "-Dcom.rocketmq.remoting.client.closeSocketIfTimeout=false";
/// A client gets over a lost pull by itself after this long.
const PULL_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns the application, and the master's host.
fn start_witness(site: &Site, servers: &Servers<'_>, client: &str) -> (Witness, usize) {
    let replicas = &servers.replicas;
    let master = replicas.await_in_sync(3);
    Witness::create_topics(&replicas.brokers[master]);
    for topic in Witness::TOPICS {
        replicas.await_routes(topic);
    }
    let list = &replicas.name_server_list;
    let options = [RARE_POLLS, KEPT_CONNECTIONS];
    let witness = Witness::start(site, client, &options, list, &replicas.brokers, master);
    (witness, master)
}

/// Waits for a master in place of `old`, and gives every queue a message there.
fn mark_successor(servers: &Servers<'_>, old: usize) -> usize {
    let new = servers.replicas.await_master_other_than(old);
    Witness::mark(&servers.replicas.brokers[new], "after");
    new
}

#[track_caller]
fn await_groups(witness: &Witness, groups: &[&str], fault: &str, began: Duration) {
    for group in groups {
        let pause = witness.await_mark(group, "after") - began;
        println!("the group {group} resumed {pause:.1?} after {fault}");
        assert!(pause < PULL_TIMEOUT, "{group} waited for its own timeout");
    }
}

#[track_caller]
fn await_producer(witness: &Witness, fault: &str, began: Duration) {
    let pause = wait_for("a send", || witness.first_send_after(began)) - began;
    println!("the producer resumed {pause:.1?} after {fault}");
}

fn outlive_kill_and_restart(client: &str) {
    let site = Site::default();
    let mut servers = Servers::start(&site, "");
    let (witness, old) = start_witness(&site, &servers, client);
    let fault = format!("a kill and a restart, on {client}");

    servers.process(old).kill();
    let killed = host_clock();
    mark_successor(&servers, old);
    await_groups(&witness, &["quiet", "quiet-orderly"], &fault, killed);

    servers.restart(old);
    await_producer(&witness, &fault, killed);
    await_groups(&witness, &["busy"], &fault, killed);
    witness.assert_nothing_skipped();
}

fn outlive_power_cut(client: &str) {
    let site = Site::default();
    let mut servers = Servers::start(&site, "");
    let (witness, old) = start_witness(&site, &servers, client);
    let fault = format!("a power cut, on {client}");

    let cut = host_clock();
    servers.cut_power(&[old]);
    mark_successor(&servers, old);
    await_groups(&witness, &["quiet", "quiet-orderly"], &fault, cut);
    witness.assert_nothing_skipped();
}

fn outlive_power_cut_behind_haproxy(client: &str) {
    let site = Site::default();
    let stable_address = format!("{APPLICATIONS}:10911");
    let settings = format!(
        "stableAddress={stable_address}\n\
         proxyAllowList={APPLICATIONS}\n\
         metricsPromExporterPort={METRICS_PORT}"
    );
    let mut servers = Servers::start(&site, &settings);
    let backends = [0, 1, 2].map(|host| Backend {
        address: servers.replicas.brokers[host].address.clone(),
        health_port: METRICS_PORT,
    });
    servers.replicas.await_in_sync(3);
    let _proxy = start_haproxy(&site, &stable_address, &backends);
    let (witness, old) = start_witness(&site, &servers, client);
    let fault = format!("a power cut behind HAProxy, on {client}");

    let cut = host_clock();
    servers.cut_power(&[old]);
    let dead = host_clock();
    mark_successor(&servers, old);
    await_groups(&witness, &["quiet", "quiet-orderly", "busy"], &fault, cut);
    await_producer(&witness, &fault, dead);
    witness.assert_nothing_skipped();
}

#[test]
#[ignore = "needs root"]
fn an_application_outlives_a_master_that_is_killed_and_restarts() {
    for client in ANSWERED_CLIENTS {
        outlive_kill_and_restart(client);
    }
}

#[test]
#[ignore = "needs root"]
fn consumers_of_quiet_queues_outlive_a_power_cut() {
    for client in ANSWERED_CLIENTS {
        outlive_power_cut(client);
    }
}

#[test]
#[ignore = "needs root"]
fn an_application_behind_haproxy_outlives_a_power_cut() {
    for client in ANSWERED_CLIENTS {
        outlive_power_cut_behind_haproxy(client);
    }
}

#[test]
#[ignore = "needs root"]
fn a_client_passes_over_a_frozen_name_server_to_the_new_master() {
    let site = Site::default();
    let mut servers = Servers::start(&site, "");
    let master = servers.replicas.await_in_sync(3);
    servers.replicas.brokers[master].wire().create_topic("T", 1);
    servers.replicas.await_routes("T");

    let frozen = 2;
    servers.process(CONTROLLERS[frozen]).signal(Signal::STOP);
    wait_until("a full backlog", || {
        servers.has_full_backlog(CONTROLLERS[frozen])
    });

    // A name server hangs up between two polls of this client, which so tries each in turn.
    let list = &servers.replicas.name_server_list;
    let mut app = Driver::start_with(&site, "original", &["-DpollMillis=4000"], list);
    app.run("stream topic=T prefix=m pauseMillis=100");
    wait_until("the client to try the frozen name server", || {
        servers.name_server_of(&app, "syn-sent") == Some(frozen)
    });
    servers.process(master).kill();
    app.wait_for_more_sends(3);
}
