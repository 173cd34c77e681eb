//! Filter classes on the wire.

use retrorocket_compat_tests::response::{PULL_RETRY_IMMEDIATELY, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    Answer, Broker, Kind, Site, Wire, assert_contains, message_flag, pull_flag, send_field,
};
use retrorocket_message::compression;
use serde_json::json;

const WITH_FILTERS: &str = "filterServerNums=1";

/// Uploads a filter class for `T` whose `match` returns this Java expression.
fn upload_expression(wire: &mut Wire, expression: &str) -> Answer {
    let method = format!("boolean match(MessageExt m, FilterContext c) {{ return {expression}; }}");
    wire.upload_filter("T", "F", &format!("class F {{ {method} }}"))
}

/// Starts a broker whose topic `T` has the messages `0` to `99`.
fn start_with_100_messages(site: &Site) -> Broker {
    let broker = site.broker(Kind::Ours, "", WITH_FILTERS);
    let mut wire = broker.wire();
    for number in 0..100 {
        wire.send("T", &format!("n={number}"), &number.to_string())
            .ok();
    }
    broker
}

#[test]
fn a_pull_moves_past_the_messages_that_do_not_match() {
    let site = Site::default();
    let broker = start_with_100_messages(&site);
    let mut wire = broker.wire();
    upload_expression(&mut wire, "false").ok();
    let pulled = wire.pull_through_filter("T", 0);
    pulled.assert_code(PULL_RETRY_IMMEDIATELY);
    assert_eq!(pulled.number("nextBeginOffset"), 100);
}

#[test]
fn messages_wait_for_a_usable_class_which_survives_a_crash() {
    let site = Site::default();
    let mut broker = start_with_100_messages(&site);
    let mut wire = broker.wire();
    upload_expression(&mut wire, "false").ok();
    wire.pull_through_filter("T", 0)
        .assert_code(PULL_RETRY_IMMEDIATELY);

    // After a refused upload, pulls fail with the same cause and do not use the earlier class.
    let cause = "line 1, column 65: the name x";
    upload_expression(&mut wire, "x").assert_refused(SYSTEM_ERROR, cause);
    wire.pull_through_filter("T", 0)
        .assert_refused(SYSTEM_ERROR, cause);
    let cause = "more than 32768 bytes";
    wire.upload_filter("T", "F", &" ".repeat(100_000))
        .assert_refused(SYSTEM_ERROR, cause);
    wire.pull_through_filter("T", 0)
        .assert_refused(SYSTEM_ERROR, cause);

    // This class matches the odd offsets, and throws at offset 90.
    let expression = "c.getConsumerGroup().equals(\"readers\") \
        && 1 / (90 - m.getQueueOffset()) < 9 \
        && m.getQueueOffset() % 2 == 1";
    upload_expression(&mut wire, expression).ok();
    broker.process.kill();
    broker.restart(&site, Kind::Ours);

    let mut wire = broker.wire();
    let first = wire.pull_through_filter("T", 0);
    assert_eq!(first.number("nextBeginOffset"), 64);
    let second = wire.pull_through_filter("T", 64);
    assert_eq!(second.number("nextBeginOffset"), 90);
    let odd_numbers: Vec<String> = (1..90)
        .step_by(2)
        .map(|number| number.to_string())
        .collect();
    assert_eq!([first.bodies(), second.bodies()].concat(), odd_numbers);
    wire.pull_through_filter("T", 90)
        .assert_refused(SYSTEM_ERROR, "java.lang.ArithmeticException: / by zero");

    let held = wire.start_held_pull("T", 100, pull_flag::CLASS_FILTER);
    wire.send("T", "", "100").ok();
    wire.send("T", "", "101").ok();
    assert!(wire.answer_to(held).number("nextBeginOffset") > 100);
}

/// The broker moves so much work off the connection's task, which must not change the result.
#[test]
fn a_filter_that_inflates_a_large_body_still_matches() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", WITH_FILTERS);
    let mut wire = broker.wire();
    let text = "x".repeat(2 << 20) + "needle";
    let body = compression::compress(text.as_bytes());
    let compressed = json!({send_field::SYS_FLAG: message_flag::COMPRESSED});
    wire.send_with("T", "", compressed, &body).ok();

    upload_expression(&mut wire, r#"new String(m.getBody()).endsWith("needle")"#).ok();
    let pulled = wire.pull_through_filter("T", 0).ok();
    assert_eq!(pulled.records()[0].body, body);
}

#[test]
fn a_class_name_without_its_source_is_reported() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.join("client", "g", "T", "com.acme.MyFilter").ok();
    broker.process.wait_for_log("looks like a filter class");
    let doctor = site.run_admin(&name_server.address, "doctor");
    assert_contains(&doctor.stdout, "com.acme.MyFilter");
}

#[test]
fn an_upload_is_refused_while_filters_are_off() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    upload_expression(&mut broker.wire(), "true")
        .assert_refused(SYSTEM_ERROR, "set filterServerNums above 0");
}
