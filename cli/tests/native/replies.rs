//! Request-reply on real processes: across brokers, through a relay, and under accounts.

use retrorocket_compat_tests::response::{MESSAGE_ILLEGAL, NO_PERMISSION, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    Account, Answer, Kind, REPLY_TOPIC, Replicas, Site, Wire, assert_contains, request, wait_until,
};
use retrorocket_message::properties;
use serde_json::Value;

const OF_REQUEST: &str = "CORRELATION_ID=7;REPLY_TO_CLIENT=asker;TTL=3000";

fn reply_in(wire: &mut Wire, topic: &str, body: &str) -> Answer {
    let fields = Wire::send_fields(topic, &format!("{OF_REQUEST};MSG_TYPE=reply"), Value::Null);
    wire.call(request::SEND_REPLY_MESSAGE_V2, fields, body.as_bytes())
}

fn reply(wire: &mut Wire, body: &str) -> Answer {
    reply_in(wire, REPLY_TOPIC, body)
}

#[track_caller]
fn assert_gets(requester: &mut Wire, body: &str) {
    let pushed = requester.request_with(request::PUSH_REPLY_MESSAGE_TO_CLIENT);
    assert_eq!(pushed.text(), body);
    assert_contains(&pushed.fields["properties"], "CORRELATION_ID\u{1}7");
}

#[test]
fn a_reply_reaches_the_newest_connection_of_its_requester_and_is_stored_in_any_case() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "maxMessageSize=1000");
    let mut responder = broker.wire();
    reply(&mut responder, "nobody").assert_refused(SYSTEM_ERROR, "channel of <asker> not found");

    let mut earlier = broker.wire();
    let mut requester = broker.wire();
    earlier.send("T", OF_REQUEST, "question").ok();
    requester.send("T", OF_REQUEST, "question").ok();
    let pulled = responder.pull("T", 0);
    let cluster = properties::get_str(pulled.records()[0].properties, b"CLUSTER");
    assert_eq!(cluster, Some("DefaultCluster"));
    // A consumer that passes the request on does not become its requester.
    responder
        .send(
            "U",
            &format!("{OF_REQUEST};CLUSTER=DefaultCluster"),
            "question",
        )
        .ok();

    reply(&mut responder, "first").ok();
    assert_gets(&mut requester, "first");
    reply(&mut responder, &"x".repeat(1000)).assert_code(MESSAGE_ILLEGAL);
    responder
        .update_settings("storeReplyMessageEnable=false")
        .ok();
    assert_eq!(reply(&mut responder, "second").ok().fields["msgId"], "0");
    assert_gets(&mut requester, "second");
    assert_eq!(responder.read_all(REPLY_TOPIC), ["nobody", "first"]);
}

#[test]
fn a_reply_to_another_broker_finds_its_requester_under_accounts() {
    let site = Site::default();
    let accounts = site.with_accounts();
    let name_server = site.name_server_with(Kind::Ours, accounts);
    let [first, second] = ["broker-a", "broker-b"].map(|name| {
        site.broker(
            Kind::Ours,
            &name_server.address,
            &format!("{accounts}brokerName={name}"),
        )
    });
    let mut routes = name_server.wire().signing_as(Account::ADMIN);
    routes.await_route(REPLY_TOPIC, &["broker-a:0", "broker-b:0"]);
    let mut requester = first.wire_of(Account::APPLICATION);
    requester.send("T", OF_REQUEST, "question").ok();

    let mut responder = second.wire_of(Account::NEIGHBOUR);
    reply_in(&mut responder, "T", "smuggled").assert_code(NO_PERMISSION);
    reply(&mut responder, "answer").ok();
    assert_gets(&mut requester, "answer");
}

#[test]
fn a_reply_passes_a_relay_in_both_directions() {
    let site = Site::default();
    let replicas = Replicas::start(&site, 1, 2, "");
    let master = replicas.await_in_sync(2);
    let follower = &replicas.brokers[1 - master];
    let mut requester = follower.wire();
    wait_until("the relay", || {
        requester.send("T", OF_REQUEST, "question").is_ok()
    });
    reply(&mut follower.wire(), "answer").ok();
    assert_gets(&mut requester, "answer");
}
