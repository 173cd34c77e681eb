//! The stock client, with default settings, on three name servers and three replicas.

use retrorocket_compat_tests::{Driver, Kind, Process, Replicas, Site, wait_until};
use rustix::process::Signal;

use crate::promises;

fn start(site: &Site) -> (Replicas, usize, Driver) {
    let set = Replicas::start(site, 3, 3, "");
    let master = set.await_in_sync(3);
    set.brokers[master].wire().create_topic("T", 2);
    set.name_servers
        .iter()
        .for_each(|it| wait_until("the route", || it.wire().routed("T").len() == 3));
    let mut app = Driver::start(site, &set.name_server_list);
    app.run("consume group=g topic=T orderly=true");
    app.run("stream topic=T prefix=m");
    app.wait_for_more_sends(100);
    (set, master, app)
}

/// With no partition to delay one, even the sends that failed are stored in order.
fn check_deliveries(app: Driver) {
    let kept = promises::check(&mut [app]);
    assert!(
        kept.iter()
            .is_sorted_by_key(|((queue, _), body)| (*queue, body[1..].parse::<u64>().unwrap()))
    );
}

#[test]
fn a_killed_and_then_a_frozen_master_lose_nothing() {
    let site = Site::default();
    let (mut set, first, app) = start(&site);
    set.name_servers[2].process.kill();
    set.brokers[first].process.kill();
    let second = set.await_master_other_than(first);
    app.wait_for_more_sends(100);
    set.brokers[first].restart(&site, Kind::Ours);
    set.await_in_sync(3);

    set.brokers[second].process.signal(Signal::STOP);
    set.await_master_other_than(second);
    set.brokers[second].process.signal(Signal::CONT);
    set.await_in_sync(3);
    app.wait_for_more_sends(100);
    check_deliveries(app);
}

#[test]
fn a_handover_and_a_rolling_restart_fail_no_send() {
    let site = Site::default();
    let (mut set, first, app) = start(&site);
    wait_until("the handover", || {
        site.try_admin(&set.name_server_list, "electMaster -b broker-a")
            .0
            == Some(0)
    });
    let second = set.await_master_other_than(first);
    for name_server in &mut set.name_servers {
        assert!(name_server.process.stop().success());
        name_server.restart(&site, Kind::Ours);
        wait_until("the route", || name_server.wire().routed("T").len() == 3);
    }
    for index in [3 - first - second, second, first] {
        set.await_in_sync(3);
        assert!(set.brokers[index].process.stop().success());
        set.brokers[index].restart(&site, Kind::Ours);
        set.brokers[index].process.wait_for_log("following");
    }
    app.wait_for_more_sends(100);
    assert_eq!(app.events("FAILED"), []);
    check_deliveries(app);
}

#[test]
fn the_conformance_scenarios_pass() {
    let site = Site::default();
    let set = Replicas::start(&site, 3, 3, "");
    set.await_in_sync(3);
    let (status, stdout, _) =
        Process::run(&mut site.java("original", &["Suite", &set.name_server_list, "report.xml"]));
    assert_eq!(status, Some(0), "{stdout}");
}
