//! The stock client's subscription by filter class, and the original's filter server.

use std::collections::BTreeSet;
use std::fs;

use retrorocket_compat_tests::response::SYSTEM_ERROR;
use retrorocket_compat_tests::{
    Broker, Driver, Kind, SLAVE, Site, Wire, assert_contains, pull_flag, repository, wait_until,
};
use serde_json::json;

const WITH_FILTERS: &str = "filterServerNums=1";

fn every_third_source() -> String {
    fs::read_to_string(repository().join("compat-tests/java/filters/EveryThird.java")).unwrap()
}

/// The six bodies that `EveryThird.java` matches among 30 messages with this prefix.
fn every_third(prefix: &str) -> BTreeSet<String> {
    (12..30)
        .step_by(3)
        .map(|number| format!("{prefix}{number}"))
        .collect()
}

#[test]
fn the_stock_client_gets_exactly_the_matches_through_retries_restarts_and_a_slave() {
    let site = Site::default();
    let (name_server, mut master) = site.single(Kind::Ours, WITH_FILTERS);
    let slave = site.broker(
        Kind::Ours,
        &name_server.address,
        &format!("{WITH_FILTERS}\n{SLAVE}"),
    );
    master.wire().create_topic("T", 2);
    name_server.await_route("T", &["broker-a:0", "broker-a:1"]);
    fs::write(site.path().join("filter"), every_third_source()).unwrap();

    let mut app = Driver::start_eager(&site, &name_server.address);
    app.run("consume group=g topic=T filter=filter retryLevel=1");
    app.run("send topic=T prefix=a count=30 size=9000");
    wait_until("each match twice", || {
        app.received("g").len() >= 2 * every_third("a").len()
    });
    // Each of the two queues has 15 of the messages.
    wait_until("the offset to pass what did not match", || {
        master.wire().committed("g", "T") == 15
    });

    master.process.stop();
    master.restart(&site, Kind::Ours);
    app.run("send topic=T prefix=b count=30");
    app.wait_to_receive("g", &every_third("b"));

    app.run("leave group=g");
    app.run("send topic=T prefix=c count=30");
    let log_end = |broker: &Broker| broker.wire().status("commitLogMaxOffset").unwrap();
    wait_until("the slave", || log_end(&slave) == log_end(&master));
    master.process.kill();
    name_server.await_route("T", &["broker-a:1"]);
    app.run("consume group=g topic=T filter=filter");
    app.wait_to_receive("g", &every_third("c"));

    let all_matches: BTreeSet<String> = ["a", "b", "c"].into_iter().flat_map(every_third).collect();
    assert_eq!(BTreeSet::from_iter(app.received("g")), all_matches);
}

#[test]
fn the_java_filter_server_takes_over_a_class_that_ours_refuses() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, WITH_FILTERS);
    broker.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);
    let with_a_loop = every_third_source().replace(
        "int number =",
        "for (int n = 0; n < 1; n++) { } int number =",
    );
    fs::write(site.path().join("filter"), with_a_loop).unwrap();

    let mut app = Driver::start_eager(&site, &name_server.address);
    app.run("send topic=T prefix=m count=30");
    app.run("consume group=g topic=T filter=filter");
    let cause = "line 14, column 9: the for statement";
    broker.process.wait_for_log(cause);
    assert_contains(
        &site.run_admin(&name_server.address, "doctor").stdout,
        cause,
    );
    app.run("leave group=g");

    let _filter_server = site.start_filter_server(&name_server, &broker);
    app.run("consume group=g topic=T filter=filter");
    app.wait_to_receive("g", &every_third("m"));
    assert_eq!(app.received("g").len(), 6);
}

/// Sends a message on which `EveryThird.java` throws.
fn send_unreadable_number(wire: &mut Wire) {
    wire.send("T", "SequenceId=twelve", "bad").ok();
}

fn check_pulls_fail_when_the_filter_throws(filter_server: &mut Wire) {
    let by_class = json!({"sysFlag": pull_flag::CLASS_FILTER, "subscription": null});
    let before_upload = filter_server.pull_with("T", 0, by_class.clone());
    before_upload.assert_refused(SYSTEM_ERROR, "Find Filter class failed, not registered");

    filter_server
        .upload_filter("T", "filters.EveryThird", &every_third_source())
        .ok();
    let thrown = "do Message Filter Exception, ConsumerGroup: readers Topic: T \
        java.lang.NumberFormatException";
    filter_server
        .pull_with("T", 0, by_class)
        .assert_refused(SYSTEM_ERROR, thrown);
}

#[test]
fn a_filter_that_throws_stops_its_queue_in_the_original() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Java, "");
    send_unreadable_number(&mut broker.wire());
    name_server.await_route("T", &["broker-a:0"]);
    let filter_server = site.start_filter_server(&name_server, &broker);
    check_pulls_fail_when_the_filter_throws(&mut Wire::connect(&filter_server.address));
}

#[test]
fn a_filter_that_throws_stops_its_queue_in_ours() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", WITH_FILTERS);
    send_unreadable_number(&mut broker.wire());
    check_pulls_fail_when_the_filter_throws(&mut broker.wire());
}
