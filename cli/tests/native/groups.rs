//! Membership and offsets, and how both get through a restart.

use retrorocket_compat_tests::{Kind, Site, Wire};
use retrorocket_remoting::bodies::{ConsumerIds, CorrectionOffsets};
use serde_json::{Value, json};

fn members(wire: &mut Wire) -> Vec<String> {
    wire.call(38, json!({"consumerGroup": "readers"}), b"")
        .ok()
        .json::<ConsumerIds>()
        .consumer_id_list
}

#[test]
fn d3_d4_d25_offsets_are_copied_compared_and_kept() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    (0..5).for_each(|_| drop(wire.send("T", "", "x").ok()));
    wire.commit("a", "T", 3);
    wire.call(
        314,
        json!({"srcGroup": "a", "destGroup": "b", "offline": true}),
        b"",
    )
    .ok();
    wire.commit("a", "T", 1);
    for (fields, lowest) in [
        (
            json!({"topic": "T", "compareGroup": "b", "filterGroups": "a"}),
            3,
        ),
        (
            json!({"topic": "T", "compareGroup": "a", "filterGroups": "a"}),
            i64::MAX,
        ),
    ] {
        assert_eq!(
            wire.call(308, fields, b"")
                .json::<CorrectionOffsets>()
                .correction_offsets[&0],
            lowest
        );
    }
    wire.call(306, Value::Null, b"").ok();
    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    assert_eq!(
        ["a", "b"].map(|group| broker.wire().committed(group, "T")),
        [1, 3]
    );
}

#[test]
fn a_saved_offset_beyond_its_queue_is_clamped() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.wire().send("T", "", "x").ok();
    broker.wire().commit("readers", "T", 50);
    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().committed("readers", "T"), 1);
}

#[test]
fn d14_an_id_is_listed_once_and_leaving_is_announced() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let [mut first, mut twin, mut other] = [(); 3].map(|()| broker.wire());
    first.join("a", "readers", "T", "A").ok();
    twin.join("a", "readers", "T", "A").ok();
    other.join("b", "readers", "T", "B").ok();
    assert_eq!(members(&mut first), ["a", "b"]);
    broker.process.wait_for_log("both use the client id a");
    broker.process.wait_for_log("subscribe differently");
    drop(other);
    (0..4).for_each(|_| drop(first.request_with(40)));
    assert_eq!(members(&mut first), ["a"]);
}

#[test]
fn a_clean_restart_keeps_members_locks_and_pulls_going() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let [mut a, mut b] = [(); 2].map(|()| broker.wire());
    let lock = |wire: &mut Wire, client: &str| {
        let body = json!({"clientId": client, "consumerGroup": "readers", "mqSet": [{"topic": "T", "brokerName": "broker-a", "queueId": 0}]});
        String::from_utf8(wire.call(41, Value::Null, body.to_string().as_bytes()).body)
            .unwrap()
            .contains("queueId")
    };
    a.send("T", "TAGS=A", "one").ok();
    a.join("a", "readers", "T", "A").ok();
    b.join("b", "readers", "T", "A").ok();
    assert!(lock(&mut a, "a"));
    let held = a.ask(11, Wire::pull_fields("T", 1, json!({"sysFlag": 2})), b"");
    a.offset(30, "T");
    assert!(broker.process.stop().success());
    a.answer_to(held).assert_refused(1, "stopping");

    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    assert_eq!(
        wire.call(
            11,
            Wire::pull_fields("T", 0, json!({"sysFlag": 0, "subVersion": 1})),
            b""
        )
        .bodies(),
        ["one"]
    );
    wire.join("c", "readers", "T", "A").ok();
    wire.call(
        35,
        json!({"clientID": "c", "consumerGroup": "readers"}),
        b"",
    )
    .ok();
    assert_eq!(members(&mut wire), ["a", "b"]);
    assert!(!lock(&mut wire, "b"));
}
