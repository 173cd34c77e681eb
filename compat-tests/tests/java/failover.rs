//! The stock client, with default settings, on three name servers and three replicas.

use retrorocket_compat_tests::{Driver, Kind, Output, PATIENT_CLIENTS, Replicas, Site, wait_until};
use rustix::process::Signal;

use crate::promises;

/// Starts an application that sends to `T` without end, and consumes it in order.
/// `options` are for the JVM.
fn start_application(site: &Site, replicas: &Replicas, options: &[&str]) -> Driver {
    let master = replicas.await_in_sync(3);
    replicas.brokers[master].wire().create_topic("T", 2);
    replicas.await_routes("T");
    let mut app = Driver::start_with(site, "original", options, &replicas.name_server_list);
    app.run("consume group=g topic=T orderly=true");
    app.run("stream topic=T prefix=m");
    app.wait_for_more_sends(100);
    app
}

/// Checks the promises, and that even the sends that failed were stored in order. That holds here
/// because no partition delays a send.
fn check_deliveries(app: Driver) {
    let mut order = Vec::new();
    for (place, body) in promises::check(&mut [app]) {
        let number: u64 = body.strip_prefix('m').unwrap().parse().unwrap();
        order.push((place.queue, number));
    }
    assert!(order.is_sorted(), "queues and message numbers: {order:?}");
}

#[test]
fn a_killed_and_then_a_frozen_master_lose_nothing() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 3, 3, "");
    let first = replicas.await_in_sync(3);
    let app = start_application(&site, &replicas, &[]);

    replicas.name_servers[2].process.kill();
    replicas.brokers[first].process.kill();
    let second = replicas.await_master_other_than(first);
    app.wait_for_more_sends(100);
    replicas.brokers[first].restart(&site, Kind::Ours);
    replicas.await_in_sync(3);

    replicas.brokers[second].process.signal(Signal::STOP);
    replicas.await_master_other_than(second);
    replicas.brokers[second].process.signal(Signal::CONT);
    replicas.await_in_sync(3);
    app.wait_for_more_sends(100);
    check_deliveries(app);
}

#[test]
fn a_handover_and_a_rolling_restart_fail_no_send() {
    let site = Site::default();
    let mut replicas = Replicas::start(&site, 3, 3, "");
    let first = replicas.await_in_sync(3);
    // A send that only a busy machine has made late is not what this test looks for.
    let app = start_application(&site, &replicas, &[PATIENT_CLIENTS]);

    site.retry_admin(&replicas.name_server_list, "electMaster -b broker-a");
    let second = replicas.await_master_other_than(first);
    let third = (0..3)
        .find(|index| ![first, second].contains(index))
        .unwrap();

    for name_server in &mut replicas.name_servers {
        assert!(name_server.process.stop().success());
        name_server.restart(&site, Kind::Ours);
        wait_until("the route", || name_server.wire().routed("T").len() == 3);
        site.retry_admin(&name_server.address, "listControllers");
    }
    for index in [third, second, first] {
        replicas.await_in_sync(3);
        let broker = &mut replicas.brokers[index];
        assert!(broker.process.stop().success());
        // The harness shows a test's output only if the test fails.
        println!("{}", broker.process.stderr());
        broker.restart(&site, Kind::Ours);
        broker.process.wait_for_log("following");
    }
    app.wait_for_more_sends(100);
    assert_eq!(app.events("FAILED").first(), None);
    check_deliveries(app);
}

#[test]
fn the_conformance_scenarios_pass() {
    let site = Site::default();
    let replicas = Replicas::start(&site, 3, 3, "");
    replicas.await_in_sync(3);
    let mut suite = site.java(
        "original",
        &["Suite", &replicas.name_server_list, "report.xml"],
    );
    Output::of(&mut suite).ok();
}
