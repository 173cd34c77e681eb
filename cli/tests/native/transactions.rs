//! Deciding transactions, and asking about the undecided.

use retrorocket_compat_tests::{Kind, Site, message_flag, request, response, send_field};
use serde_json::{Value, json};

const QUICK_CHECKS: &str = "transactionTimeOut=0\ntransactionCheckInterval=100";

#[test]
fn d2_the_first_decision_wins_even_after_a_crash() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    let kept = wire.prepare("T", "kept").log_offset();
    let dropped = wire.prepare("T", "dropped").log_offset();
    let open = wire.prepare("T", "open").log_offset();
    wire.commit_transaction(kept).ok();
    wire.roll_back_transaction(dropped).ok();
    broker.process.kill();
    broker.restart(&site, Kind::Ours);

    let mut wire = broker.wire();
    for decided in [kept, dropped] {
        wire.commit_transaction(decided)
            .assert_refused(response::SYSTEM_ERROR, "already decided");
    }
    wire.commit_transaction(open).ok();
    assert_eq!(wire.read_all("T"), ["kept", "open"]);
}

#[test]
fn d2_a_silent_producer_is_asked_a_bounded_number_of_times() {
    const MAX_CHECKS: usize = 3;
    let site = Site::default();
    let settings = format!("{QUICK_CHECKS}\ntransactionCheckMax={MAX_CHECKS}");
    let broker = site.broker(Kind::Ours, "", &settings);
    let mut wire = broker.wire();
    let prepared = wire.prepare("T", "undecided");
    for _ in 0..MAX_CHECKS {
        let question = wire.request_with(request::CHECK_TRANSACTION_STATE);
        assert_eq!(question.number("commitLogOffset"), prepared.log_offset());
        assert_eq!(question.bodies(), ["undecided"]);
    }

    broker.process.wait_for_log("still undecided");
    assert_eq!(wire.max_offset("T"), 0);
    assert_eq!(wire.unclaimed(), 0, "the broker asked too often");
}

#[test]
fn inherited_transactions_are_left_to_an_operator() {
    let site = Site::default();
    let (name_server, mut broker) = site.single(Kind::Ours, "");
    let inherited = broker.wire().prepare("T", "abandoned");
    broker.process.stop();
    // Without this folder, the store is what a Java broker would have left.
    std::fs::remove_dir_all(broker.root.join("retrorocket")).unwrap();
    broker.add_settings(QUICK_CHECKS);
    broker.restart(&site, Kind::Ours);

    let mut wire = broker.wire();
    let recent = wire.prepare("T", "recent");
    let first_question = wire.request_with(request::CHECK_TRANSACTION_STATE);
    assert_eq!(
        first_question.number("commitLogOffset"),
        recent.log_offset()
    );

    let list = "listTransactions -c DefaultCluster --inherited --json";
    let printed = site.admin(&name_server.address, list);
    let transactions: Vec<Value> = serde_json::from_str(&printed).unwrap();
    let keys: Vec<&Value> = transactions.iter().map(|open| &open["keys"]).collect();
    assert_eq!(keys, ["abandoned", "recent"]);

    let settle = format!(
        "settleTransaction -i {} --commit",
        inherited.fields["msgId"]
    );
    site.admin(&name_server.address, &settle);
    assert_eq!(wire.read_all("T"), ["abandoned"]);
}

#[test]
fn a_transactions_id_is_its_messages_unique_key() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let properties = "TRAN_MSG=true;PGROUP=producers;UNIQ_KEY=AC11000200";
    let prepared = json!({send_field::SYS_FLAG: message_flag::PREPARED});
    let sent = broker
        .wire()
        .send_with("T", properties, prepared, b"x")
        .ok();
    assert_eq!(sent.fields["transactionId"], "AC11000200");
}
