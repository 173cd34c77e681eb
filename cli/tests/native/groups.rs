//! Membership and offsets, and how both get through a restart.

use retrorocket_compat_tests::{Kind, Site, Wire, pull_flag, request, response, wait_until};
use retrorocket_remoting::bodies::CorrectionOffsets;
use serde_json::{Value, json};

/// The lowest offset in `T` of the groups other than `a`. It is `i64::MAX` if `compared_group` is
/// behind that offset.
fn correction_offset(wire: &mut Wire, compared_group: &str) -> i64 {
    let fields = json!({"topic": "T", "compareGroup": compared_group, "filterGroups": "a"});
    let answer = wire.call(request::QUERY_CORRECTION_OFFSET, fields, b"");
    answer.json::<CorrectionOffsets>().correction_offsets[&0]
}

#[test]
fn d3_d4_d25_offsets_are_copied_compared_and_kept() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    for _ in 0..5 {
        wire.send("T", "", "x").ok();
    }
    wire.commit("a", "T", 3);
    let fields = json!({"srcGroup": "a", "destGroup": "b", "offline": true});
    wire.call(request::CLONE_GROUP_OFFSET, fields, b"").ok();
    wire.commit("a", "T", 1);

    assert_eq!(correction_offset(&mut wire, "b"), 3);
    assert_eq!(correction_offset(&mut wire, "a"), i64::MAX);

    wire.call(request::CLEAN_EXPIRED_CONSUMEQUEUE, Value::Null, b"")
        .ok();
    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().committed("a", "T"), 1);
    assert_eq!(broker.wire().committed("b", "T"), 3);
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
    let mut first = broker.wire();
    let mut same_id = broker.wire();
    let mut other = broker.wire();
    first.join("a", "readers", "T", "A").ok();
    same_id.join("a", "readers", "T", "A").ok();
    other.join("b", "readers", "T", "B").ok();
    assert_eq!(first.members("readers"), ["a", "b"]);
    broker.process.wait_for_log("both use the client id a");
    broker.process.wait_for_log("subscribe differently");

    // Several joins may make one notice, so the notices so far are not counted.
    first.members("readers");
    first.take_unclaimed();
    drop(other);
    wait_until("a notice of the shorter list", || {
        first.request_with(request::NOTIFY_CONSUMER_IDS_CHANGED);
        first.members("readers") == ["a"]
    });
}

#[test]
fn a_clean_restart_keeps_members_locks_and_pulls_going() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut member_a = broker.wire();
    let mut member_b = broker.wire();
    member_a.send("T", "TAGS=A", "one").ok();
    member_a.join("a", "readers", "T", "A").ok();
    member_b.join("b", "readers", "T", "A").ok();
    assert!(member_a.lock("a", "readers", "T").grants_lock());

    let held = member_a.start_held_pull("T", 1, pull_flag::NONE);
    // The answer to a later request shows that the broker has read the pull.
    member_a.max_offset("T");
    assert!(broker.process.stop().success());
    member_a
        .answer_to(held)
        .assert_refused(response::SYSTEM_ERROR, "stopping");

    // This pull brings no subscription, so the broker must have kept the group's.
    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    let pulled = wire.pull_with("T", 0, json!({"sysFlag": pull_flag::NONE, "subVersion": 1}));
    assert_eq!(pulled.bodies(), ["one"]);

    wire.join("c", "readers", "T", "A").ok();
    wire.leave("c", "readers");
    assert_eq!(wire.members("readers"), ["a", "b"]);
    assert!(!wire.lock("b", "readers", "T").grants_lock());
}
