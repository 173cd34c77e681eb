//! Deciding transactions, and asking about the undecided.

use retrorocket_compat_tests::{Kind, Site};
use serde_json::Value;

const QUICK_CHECKS: &str = "transactionTimeOut=0\ntransactionCheckInterval=100";

#[test]
fn d2_the_first_decision_wins_even_after_a_crash() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let [kept, dropped, open] =
        ["kept", "dropped", "open"].map(|body| wire.prepare("T", body).log_offset());
    wire.decide(kept, 8).ok();
    wire.decide(dropped, 12).ok();
    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    for offset in [kept, dropped] {
        wire.decide(offset, 8).assert_refused(1, "already decided");
    }
    wire.decide(open, 8).ok();
    assert_eq!(wire.read_all("T"), ["kept", "open"]);
}

#[test]
fn d2_a_silent_producer_is_asked_a_bounded_number_of_times() {
    let site = Site::default();
    let broker = site.broker(
        Kind::Ours,
        "",
        &format!("{QUICK_CHECKS}\ntransactionCheckMax=3"),
    );
    let mut wire = broker.wire();
    let prepared = wire.prepare("T", "undecided");
    for _ in 0..3 {
        let question = wire.request_with(39);
        assert_eq!(
            (question.number("commitLogOffset"), question.bodies()),
            (prepared.log_offset(), vec!["undecided".into()])
        );
    }
    broker.process.wait_for_log("still undecided");
    assert_eq!((wire.offset(30, "T"), wire.unclaimed()), (0, 0));
}

#[test]
fn inherited_transactions_are_left_to_an_operator() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    let old = broker.wire().prepare("T", "abandoned");
    broker.process.stop();
    std::fs::remove_dir_all(broker.root.join("retrorocket")).unwrap();
    broker.add_settings(QUICK_CHECKS);
    broker.restart(&site, Kind::Ours);

    let mut wire = broker.wire();
    let new = wire.prepare("T", "recent");
    assert_eq!(
        wire.request_with(39).number("commitLogOffset"),
        new.log_offset()
    );
    let list = site.admin(
        &name_server.address,
        "listTransactions -c DefaultCluster --inherited --json",
    );
    let list: Vec<Value> = serde_json::from_str(&list).unwrap();
    assert_eq!(
        Vec::from_iter(list.iter().map(|open| &open["keys"])),
        ["abandoned", "recent"]
    );
    site.admin(
        &name_server.address,
        &format!("settleTransaction -i {} --commit", old.fields["msgId"]),
    );
    assert_eq!(wire.read_all("T"), ["abandoned"]);
}
