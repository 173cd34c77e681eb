//! Allow lists, and changing settings over the wire.

use std::fs;
use std::io::{Read, Write};
use std::net::Ipv4Addr;

use retrorocket_compat_tests::response::{MESSAGE_ILLEGAL, NO_PERMISSION, SUCCESS, SYSTEM_ERROR};
use retrorocket_compat_tests::{Answer, Broker, Kind, NameServer, Site, Wire, request, version};
use serde_json::{Value, json};

const CLIENT: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
const ADMIN: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 3);
/// The broker itself registers from this address.
const REPLICA: Ipv4Addr = Ipv4Addr::LOCALHOST;
const UNLISTED: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 4);

fn start_with_allow_lists(site: &Site) -> (NameServer, Broker) {
    let lists =
        format!("clientAllowList={CLIENT}\nadminAllowList={ADMIN}\nreplicationAllowList={REPLICA}");
    let name_server = site.name_server_with(Kind::Ours, &lists);
    let broker = site.broker(Kind::Ours, &name_server.address, &lists);
    (name_server, broker)
}

/// Makes a request from each listed address. It must succeed from those in `admitted`, and be
/// refused from the others.
#[track_caller]
fn assert_admits(server: &str, admitted: &[Ipv4Addr], call: impl Fn(&mut Wire) -> Answer) {
    for source in [CLIENT, ADMIN, REPLICA] {
        let expected = if admitted.contains(&source) {
            SUCCESS
        } else {
            NO_PERMISSION
        };
        let answer = call(&mut Wire::connect_from(source, server));
        assert_eq!(answer.code, expected, "from {source}: {}", answer.remark);
    }
}

#[test]
fn each_list_admits_its_own_requests() {
    let site = Site::default();
    let (name_server, broker) = start_with_allow_lists(&site);

    assert_admits(&broker.address, &[CLIENT, ADMIN], |wire| {
        wire.send("T", "", "x")
    });
    assert_admits(&broker.address, &[ADMIN], |wire| {
        wire.put_topic("U", 1, Value::Null)
    });
    assert_admits(&broker.address, &[ADMIN, REPLICA], |wire| {
        wire.call(request::GET_ALL_TOPIC_CONFIG, Value::Null, b"")
    });

    assert_admits(&name_server.address, &[CLIENT, ADMIN, REPLICA], |wire| {
        wire.get_route("TBW102")
    });
    assert_admits(&name_server.address, &[ADMIN], |wire| {
        wire.call(request::DELETE_TOPIC_IN_NAMESRV, json!({"topic": "U"}), b"")
    });
    assert_admits(&name_server.address, &[REPLICA], |wire| {
        let fields = json!({
            "clusterName": "c",
            "brokerName": "b",
            "brokerId": 0,
            "brokerAddr": "a:1",
        });
        wire.call(request::UNREGISTER_BROKER, fields, b"")
    });
}

#[test]
fn an_address_on_no_list_is_disconnected() {
    let site = Site::default();
    let (name_server, broker) = start_with_allow_lists(&site);
    for address in [&broker.address, &name_server.address] {
        Wire::connect_from(UNLISTED, address).assert_closed();
    }
}

#[test]
fn only_a_listed_replica_gets_the_log() {
    let site = Site::default();
    let (_name_server, broker) = start_with_allow_lists(&site);
    Wire::connect_from(CLIENT, &broker.address)
        .send("T", "", "x")
        .ok();

    // A slave reports its log offset. The master answers with an offset, a length and the log.
    let first_report = 0u64.to_be_bytes();
    let mut replica = Wire::connect_from(REPLICA, &broker.replication_address());
    replica.stream.write_all(&first_report).unwrap();
    replica.stream.read_exact(&mut [0; 12]).unwrap();

    for source in [CLIENT, ADMIN] {
        let mut wire = Wire::connect_from(source, &broker.replication_address());
        // The master may have closed the connection already.
        _ = wire.stream.write_all(&first_report);
        wire.assert_closed();
    }
}

#[test]
fn d17_only_harmless_keys_change_and_only_their_lines() {
    let site = Site::default();
    let broker = site.broker(
        Kind::Ours,
        "",
        "# 注释\nmaxMessageSize = 1000\ndeleteWhen=04",
    );
    let file_before = fs::read_to_string(&broker.file).unwrap();
    let mut wire = broker.wire();
    let large_body = "x".repeat(1500);

    wire.update_settings("maxMessageSize=2000\nrocketmqHome=/tmp")
        .assert_refused(NO_PERMISSION, "rocketmqHome");
    wire.update_settings("storePathCommitLog=/tmp")
        .assert_refused(NO_PERMISSION, "storePathCommitLog");
    wire.update_settings("maxMessageSize=2000\nfileReservedTime=soon")
        .assert_refused(SYSTEM_ERROR, "fileReservedTime");
    wire.send("T", "", &large_body)
        .assert_refused(MESSAGE_ILLEGAL, "maxMessageSize");

    wire.update_settings("maxMessageSize=2000\nfileReservedTime=1")
        .ok();
    wire.send("T", "", &large_body).ok();
    let expected = file_before.replace("maxMessageSize = 1000", "maxMessageSize=2000")
        + "fileReservedTime=1\n";
    assert_eq!(fs::read_to_string(&broker.file).unwrap(), expected);
}

#[test]
fn credentials_are_ignored_and_logged_once() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    // Apache's C++ client signs with an empty key when it has none, and `ons-client` always signs.
    for access_key in ["", "user"] {
        let mut wire = broker.wire();
        wire.version = version::V5_0_0;
        let credentials = json!({
            "AccessKey": access_key,
            "Signature": "c2lnbmVk",
            "OnsChannel": "ALIYUN",
        });
        wire.send_with("T", "", credentials, b"signed").ok();
    }
    assert_eq!(broker.wire().read_all("T"), ["signed", "signed"]);

    broker.process.stop();
    let log = broker.process.stderr();
    assert_eq!(log.matches("credentials are ignored").count(), 1, "{log}");
}
