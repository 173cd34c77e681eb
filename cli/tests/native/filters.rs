//! Filter classes on the wire.

use retrorocket_compat_tests::{Answer, Kind, Site, Wire};
use retrorocket_message::compression;
use serde_json::json;

fn class(expression: &str) -> String {
    format!("class F {{ boolean match(MessageExt m, FilterContext c) {{ return {expression}; }} }}")
}

fn pull(wire: &mut Wire, offset: i64) -> Answer {
    wire.call(
        11,
        Wire::pull_fields("T", offset, json!({"sysFlag": 8})),
        b"",
    )
}

#[test]
fn messages_wait_for_a_usable_class_which_survives_a_crash() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "filterServerNums=1");
    let mut wire = broker.wire();
    (0..100).for_each(|number| {
        drop(
            wire.send("T", &format!("n={number}"), &number.to_string())
                .ok(),
        )
    });
    wire.upload_filter("T", "F", &class("false")).ok();
    assert_eq!(
        (
            pull(&mut wire, 0).code,
            pull(&mut wire, 0).number("nextBeginOffset")
        ),
        (20, 100)
    );
    for (source, cause) in [
        (class("x"), "line 1, column 65: the name x"),
        (" ".repeat(100_000), "more than 32768 bytes"),
    ] {
        wire.upload_filter("T", "F", &source)
            .assert_refused(1, cause);
        pull(&mut wire, 0).assert_refused(1, cause);
    }
    let odd = r#"c.getConsumerGroup().equals("readers") && 1 / (90 - m.getQueueOffset()) < 9 && m.getQueueOffset() % 2 == 1"#;
    wire.upload_filter("T", "F", &class(odd)).ok();

    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    let [first, second] = [0, 64].map(|offset| pull(&mut wire, offset));
    assert_eq!(
        [first.bodies(), second.bodies()].concat(),
        Vec::from_iter((1..90).step_by(2).map(|it| it.to_string()))
    );
    assert_eq!(
        [
            first.number("nextBeginOffset"),
            second.number("nextBeginOffset")
        ],
        [64, 90]
    );
    pull(&mut wire, 90).assert_refused(1, "java.lang.ArithmeticException: / by zero");

    let held = wire.ask(11, Wire::pull_fields("T", 100, json!({"sysFlag": 10})), b"");
    ["100", "101"]
        .iter()
        .for_each(|body| drop(wire.send("T", "", body).ok()));
    assert!(wire.answer_to(held).number("nextBeginOffset") > 100);
}

#[test]
fn a_dear_filter_leaves_the_connections_task_and_still_judges() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "filterServerNums=1");
    let mut wire = broker.wire();
    let body = compression::compress(("x".repeat(2 << 20) + "needle").as_bytes());
    wire.call(310, Wire::send_fields("T", "", json!({"f": 1})), &body)
        .ok();
    wire.upload_filter(
        "T",
        "F",
        &class(r#"new String(m.getBody()).endsWith("needle")"#),
    )
    .ok();
    assert_eq!(pull(&mut wire, 0).ok().records()[0].body, body);
}

#[test]
fn a_class_name_without_its_source_is_reported() {
    let site = Site::default();
    let (name_server, broker) = site.single(Kind::Ours, "");
    let mut wire = broker.wire();
    wire.join("client", "g", "T", "com.acme.MyFilter").ok();
    broker.process.wait_for_log("looks like a filter class");
    assert!(
        site.try_admin(&name_server.address, "doctor")
            .1
            .contains("com.acme.MyFilter")
    );
    wire.upload_filter("T", "F", &class("true"))
        .assert_refused(1, "set filterServerNums above 0");
}
