//! gRPC, called as no SDK would. The SDKs themselves are tested with the Java jars.

mod cluster;
mod memory;
mod tools;

use retrorocket_compat_tests::grpc::status::*;
use retrorocket_compat_tests::grpc::{Channel, Fields};
use retrorocket_compat_tests::{
    Account, BOOT_LINE, Broker, Kind, Output, Process, Site, assert_contains, wait_until,
};
use serde_json::json;

fn named(name: &str) -> Fields {
    Fields::new().with(2, name)
}

fn seconds(count: u64) -> Fields {
    Fields::new().with_number(1, count)
}

fn system() -> Fields {
    Fields::new().with(3, format!("ID{}", fastrand::u64(..)))
}

fn message_with(system: Fields, body: impl AsRef<[u8]>) -> Fields {
    Fields::new()
        .with(1, named("T"))
        .with(3, system)
        .with(4, body)
}

fn send_message(channel: &mut Channel, message: Fields) -> Fields {
    channel.call("SendMessage", &Fields::new().with(1, message))
}

fn send(channel: &mut Channel, body: &str) -> Fields {
    send_message(channel, message_with(system(), body))
}

/// It hides messages for a minute, and does not wait. A field that is added again overrides these.
fn receiving_from(broker: &str) -> Fields {
    let queue = Fields::new()
        .with(1, named("T"))
        .with(4, Fields::new().with(1, broker));
    Fields::new()
        .with(1, named("readers"))
        .with(2, queue)
        .with_number(4, 32)
        .with(5, seconds(60))
        .with(7, seconds(0))
}

fn receiving() -> Fields {
    receiving_from("broker-a")
}

fn bodies(received: &Fields) -> Vec<String> {
    received
        .all(2)
        .iter()
        .map(|message| message.text(4))
        .collect()
}

fn handle_of(received: &Fields) -> String {
    received.get(2).get(3).text(12)
}

fn of_readers() -> Fields {
    Fields::new().with(1, named("readers")).with(2, named("T"))
}

fn acknowledge(channel: &mut Channel, handles: &[&str]) -> Fields {
    let add = |request: Fields, handle: &&str| request.with(3, Fields::new().with(2, handle));
    channel.call("AckMessage", &handles.iter().fold(of_readers(), add))
}

/// A broker that has the topic `T` and no name server.
fn alone(site: &Site, settings: &str) -> (Broker, Channel) {
    let broker = site.grpc_broker(Kind::Ours, "", settings);
    broker.wire_of(Account::ADMIN).create_topic("T", 1);
    let channel = Channel::connect(&broker.grpc_address());
    (broker, channel)
}

#[test]
fn an_illegal_message_is_refused_by_its_cause_and_with_its_whole_send() {
    let site = Site::default();
    let (broker, mut channel) = alone(&site, "");
    let property = |name: &str, value: &str| {
        message_with(system(), "x").with(2, Fields::new().with(1, name).with(2, value))
    };
    for (message, code, cause) in [
        (message_with(system(), ""), BODY_EMPTY, "empty"),
        (
            message_with(system(), vec![0; 524_288]),
            BODY_TOO_LARGE,
            "maxMessageSize",
        ),
        (
            message_with(system(), vec![0; 3 << 20]),
            BODY_TOO_LARGE,
            "maxMessageSize",
        ),
        (
            message_with(system().with(1, "A\u{2}DELAY\u{1}3"), "x"),
            ILLEGAL_TAG,
            "control character",
        ),
        (
            property("DELAY", "3"),
            ILLEGAL_PROPERTY,
            "DELAY is the broker's own",
        ),
        (property("lost", ""), ILLEGAL_PROPERTY, "empty"),
        (
            message_with(system().with(11, seconds(1 << 60)), "x"),
            ILLEGAL_DELIVERY_TIME,
            "timerMaxDelaySec",
        ),
        (
            message_with(system().with(11, seconds(1)).with(17, "group"), "x"),
            WRONG_MESSAGE_TYPE,
            "cannot be timed",
        ),
        (
            message_with(system().with(21, "lite"), "x"),
            NOT_IMPLEMENTED,
            "lite topics",
        ),
        (
            message_with(system().with_number(22, 1), "x"),
            NOT_IMPLEMENTED,
            "priorities",
        ),
        (
            message_with(system(), "x").with(1, named("Other")),
            BAD_REQUEST,
            "share their topic",
        ),
    ] {
        let both = Fields::new()
            .with(1, message_with(system(), "legal"))
            .with(1, message);
        channel
            .call("SendMessage", &both)
            .assert_refused(code, cause);
    }
    send_message(
        &mut channel,
        message_with(system(), "x").with(1, named("Other")),
    )
    .assert_refused(NO_TOPIC, "updateTopic");
    assert_eq!(broker.wire().max_offset("T"), 0);
}

#[test]
fn a_call_that_is_malformed_or_not_offered_leaves_the_connection_usable() {
    let site = Site::default();
    let (_broker, mut channel) = alone(&site, "");
    for bytes in [
        &b""[..],
        b"\0\xff\xff\xff\xff",
        b"\0\0\0\0\x01\xff",
        b"\x01\0\0\0\0",
    ] {
        let call = channel.start_with_bytes("SendMessage", bytes.into(), true);
        channel
            .finish(call)
            .unwrap()
            .assert_refused(BAD_REQUEST, "malformed");
    }
    channel
        .call("PullMessage", &Fields::new())
        .assert_refused(NOT_IMPLEMENTED, "PullMessage");
    let by_sql = receiving().with(3, Fields::new().with_number(1, 2).with(2, "a > 1"));
    channel
        .call("ReceiveMessage", &by_sql)
        .assert_refused(ILLEGAL_FILTER, "enablePropertyFilter");
    channel
        .call("ReceiveMessage", &receiving().with(5, seconds(50_000)))
        .assert_refused(ILLEGAL_INVISIBLE_TIME, "12 hours");
    send(&mut channel, "fine").ok();
}

#[test]
fn a_handle_is_valid_across_a_restart_and_until_the_next_delivery() {
    let site = Site::default();
    let (mut broker, mut channel) = alone(&site, "");
    send(&mut channel, "twice").ok();
    let first = handle_of(&channel.call("ReceiveMessage", &receiving()));
    channel
        .call(
            "ChangeInvisibleDuration",
            &of_readers().with(3, &first).with(4, seconds(0)),
        )
        .ok();
    let again = channel
        .call("ReceiveMessage", &receiving().with(7, seconds(60)))
        .ok();
    assert_eq!(again.get(2).get(3).number(16), 2);

    assert!(broker.process.stop().success());
    broker.restart(&site, Kind::Ours);
    let mut channel = Channel::connect(&broker.grpc_address());
    assert_eq!(
        channel.call("ReceiveMessage", &receiving()).code(),
        NO_MESSAGE
    );
    let results = acknowledge(&mut channel, &[&first, &handle_of(&again)]);
    assert_eq!(results.code(), RESULTS_DIFFER);
    let codes = Vec::from_iter(results.all(2).iter().map(|result| result.get(3).number(1)));
    assert_eq!(codes, [ILLEGAL_RECEIPT_HANDLE, OK]);
    assert_eq!(broker.wire().status("hiddenMessages"), Some(0));
}

#[test]
fn a_wait_ends_before_the_callers_deadline() {
    let site = Site::default();
    let (_broker, mut channel) = alone(&site, "");
    channel.headers.push(("grpc-timeout", "600m".into()));
    let call = channel.start("ReceiveMessage", &receiving().with(7, seconds(3600)));
    let answer = channel.finish_within(call, std::time::Duration::from_secs(60));
    assert_eq!(answer.unwrap().unwrap().code(), NO_MESSAGE);
}

#[test]
fn a_push_consumer_that_says_goodbye_gives_its_messages_back() {
    let site = Site::default();
    let (broker, mut channel) = alone(&site, "");
    send(&mut channel, "held").ok();
    channel
        .call("ReceiveMessage", &receiving().with_number(6, 1))
        .ok();
    assert_eq!(broker.wire().members("readers").len(), 1);
    channel
        .call(
            "NotifyClientTermination",
            &Fields::new().with(1, named("readers")),
        )
        .ok();
    let mut other = Channel::connect(&broker.grpc_address());
    assert_eq!(
        bodies(&other.call("ReceiveMessage", &receiving().with(7, seconds(10)))),
        ["held"]
    );
}

#[test]
fn a_push_consumer_that_repeats_its_attempt_gets_the_messages_of_the_lost_reply() {
    let site = Site::default();
    let (_broker, mut channel) = alone(&site, "");
    send(&mut channel, "lost on its way").ok();
    let attempt = |id: &str| receiving().with_number(6, 1).with(8, id);
    channel.call("ReceiveMessage", &attempt("first")).ok();
    assert_eq!(
        channel.call("ReceiveMessage", &attempt("second")).code(),
        NO_MESSAGE
    );
    let repeated = channel.call("ReceiveMessage", &attempt("first").with(7, seconds(10)));
    assert_eq!(bodies(&repeated), ["lost on its way"]);
}

#[test]
fn a_consumer_is_told_no_backoff_that_would_be_refused() {
    let site = Site::default();
    let (_broker, mut channel) = alone(&site, "messageDelayLevel=1s 1d");
    let settings = Fields::new()
        .with_number(1, 2)
        .with(6, Fields::new().with(1, named("readers")));
    let answer = channel
        .call("Telemetry", &Fields::new().with(2, settings))
        .ok();
    let delays = answer.get(2).get(3).get(3).all(1);
    assert_eq!(
        Vec::from_iter(delays.iter().map(|delay| delay.number(1))),
        [1, 12 * 3600]
    );
}

#[test]
fn the_first_decision_wins_and_only_for_the_messages_own_topic() {
    let site = Site::default();
    let (broker, mut channel) = alone(&site, "");
    let prepared = send_message(
        &mut channel,
        message_with(system().with_number(6, 4), "paid"),
    )
    .ok();
    let mut commit = |topic: &str| {
        let request = Fields::new()
            .with(1, named(topic))
            .with(3, prepared.get(2).text(3))
            .with_number(4, 1);
        channel.call("EndTransaction", &request)
    };
    assert_eq!(commit("Other").code(), ILLEGAL_TRANSACTION_ID);
    commit("T").ok();
    commit("T").assert_refused(ILLEGAL_TRANSACTION_ID, "already decided");
    assert_eq!(broker.wire().read_all("T"), ["paid"]);
}

#[test]
fn a_send_is_not_confirmed_beyond_what_was_given() {
    let site = Site::default();
    let (_broker, mut channel) = alone(&site, "brokerRole=SYNC_MASTER\nflushDiskType=SYNC_FLUSH");
    send(&mut channel, "one copy").assert_refused(NO_REPLICA, "only the master");
}

#[test]
fn a_quota_refuses_a_flood_as_busy() {
    let site = Site::default();
    let name_server = site.name_server(Kind::Ours);
    let broker = site.grpc_broker(Kind::Ours, &name_server.address, "");
    broker.wire().create_topic("T", 1);
    name_server.await_route("T", &["broker-a:0"]);
    site.admin(&name_server.address, "updateTopicQuota -t T --messages 1");
    let mut channel = Channel::connect(&broker.grpc_address());
    let request = Fields::new().with(1, message_with(system(), "flood"));
    let calls = [(); 50].map(|()| channel.start("SendMessage", &request));
    let codes = calls.map(|call| channel.finish(call).unwrap().code());
    let count = |wanted| codes.iter().filter(|code| **code == wanted).count();
    assert!(
        count(BUSY) > 0 && count(BUSY) + count(OK) == codes.len(),
        "{codes:?}"
    );
    assert_eq!(broker.wire().max_offset("T"), count(OK) as i64);
}

#[test]
fn every_call_needs_its_permission() {
    let site = Site::default();
    let (_broker, mut channel) = alone(&site, site.with_accounts());
    send(&mut channel, "unsigned").assert_refused(UNAUTHORIZED, "No accessKey");
    channel
        .call("Telemetry", &Fields::new())
        .assert_refused(UNAUTHORIZED, "No accessKey");
    channel.sign_as(Account {
        secret: "a wrong secret",
        ..Account::APPLICATION
    });
    send(&mut channel, "forged").assert_refused(UNAUTHORIZED, "signature");

    channel.sign_as(Account::NEIGHBOUR);
    let of_topic = Fields::new().with(1, named("T"));
    let own_group = named("neighbours");
    let publishing = Fields::new().with(2, Fields::new().with(5, &of_topic));
    for (name, request, lacking) in [
        ("QueryRoute", of_topic.clone(), "topic:T"),
        (
            "QueryAssignment",
            of_topic.clone().with(2, &own_group),
            "topic:T",
        ),
        (
            "SendMessage",
            Fields::new().with(1, message_with(system(), "x")),
            "topic:T",
        ),
        ("EndTransaction", of_topic.clone(), "topic:T"),
        ("RecallMessage", of_topic.clone(), "topic:T"),
        ("ReceiveMessage", receiving().with(1, &own_group), "topic:T"),
        ("AckMessage", of_readers(), "group:readers"),
        ("ChangeInvisibleDuration", of_readers(), "group:readers"),
        (
            "ForwardMessageToDeadLetterQueue",
            of_readers(),
            "group:readers",
        ),
        (
            "Heartbeat",
            Fields::new().with(1, named("readers")),
            "group:readers",
        ),
        (
            "NotifyClientTermination",
            Fields::new().with(1, named("readers")),
            "group:readers",
        ),
    ] {
        channel
            .call(name, &request)
            .assert_refused(UNAUTHORIZED, lacking);
    }
    let answer = channel.call("Telemetry", &publishing);
    answer.assert_refused(UNAUTHORIZED, "topic:T");

    channel.sign_as(Account::APPLICATION);
    send(&mut channel, "signed").ok();
}

#[test]
fn a_broker_serves_grpc_only_when_asked() {
    let site = Site::default();
    let settings_of = |words: &[&str]| Output::of(&mut site.retrorocket(words)).ok().stdout;
    assert_contains(&settings_of(&["broker", "-p"]), "grpcServerPort=\n");
    assert_contains(
        &settings_of(&["broker", "-p", "--enable-proxy"]),
        "grpcServerPort=8081\n",
    );
    assert_contains(&settings_of(&["standalone", "-p"]), "grpcServerPort=8081\n");
}

#[test]
fn standalone_warns_if_its_default_port_is_taken_and_fails_on_a_named_one() {
    let site = Site::default();
    // No other test has this address, so none can take or free its port meanwhile.
    let _taken = std::net::TcpListener::bind("127.80.81.1:8081").unwrap();
    let standalone = |words: &[&str]| {
        let mut command = site.retrorocket(&[
            "standalone",
            "bindAddress=127.80.81.1",
            "brokerIP1=127.80.81.1",
        ]);
        command
            .arg(format!("listenPort={}", site.port()))
            .args(["-n", &site.address()])
            .args(words);
        command
    };
    let failed = Output::of(&mut standalone(&["grpcServerPort=8081"]));
    assert_contains(&failed.stderr, "cannot listen on 127.80.81.1:8081");
    assert!(!failed.is_ok());
    let mut server = Process::spawn("standalone", &mut standalone(&[]));
    server.wait_for_lines(BOOT_LINE, 2);
    server.wait_for_log("gRPC is off");
}
