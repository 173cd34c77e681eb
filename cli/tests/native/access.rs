//! Allow lists, and changing settings over the wire.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};

use retrorocket_compat_tests::{Kind, Site, Wire};
use rustix::net::{AddressFamily, SocketType};
use serde_json::{Value, json};

const LISTS: &str =
    "clientAllowList=127.0.0.2\nadminAllowList=127.0.0.3\nreplicationAllowList=127.0.0.1";

/// A connection from `127.0.0.last`.
fn from(last: u8, address: &str) -> TcpStream {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(
        &socket,
        &SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, last), 0),
    )
    .unwrap();
    rustix::net::connect(&socket, &address.parse::<SocketAddrV4>().unwrap()).unwrap();
    socket.into()
}

#[test]
fn each_list_admits_its_own_requests() {
    let site = Site::default();
    let name_server = site.name_server_with(Kind::Ours, LISTS);
    let broker = site.broker(Kind::Ours, &name_server.address, LISTS);
    let codes = |last| {
        let (mut wire, mut routes) = (
            Wire::over(from(last, &broker.address)),
            Wire::over(from(last, &name_server.address)),
        );
        [
            wire.send("T", "", "x").code,
            wire.put_topic("U", 1, Value::Null).code,
            wire.call(21, Value::Null, b"").code,
            routes.call(105, json!({"topic": "TBW102"}), b"").code,
            routes.call(216, json!({"topic": "U"}), b"").code,
            routes
                .call(104, json!({"clusterName": "c", "brokerName": "b", "brokerId": 0, "brokerAddr": "a:1"}), b"")
                .code,
        ]
    };
    assert_eq!(
        [2, 3, 1].map(codes),
        [
            [0, 16, 16, 0, 16, 16],
            [0, 0, 0, 0, 0, 16],
            [16, 16, 0, 0, 16, 0]
        ]
    );
    for address in [&broker.address, &name_server.address] {
        assert!(Wire::over(from(4, address)).read().is_err());
    }
    let gets_log = |last| {
        let mut stream = from(last, &format!("127.0.0.1:{}", broker.port + 1));
        stream
            .write_all(&[0; 8])
            .and_then(|()| stream.read_exact(&mut [0; 12]))
            .is_ok()
    };
    assert_eq!([1, 2, 3].map(gets_log), [true, false, false]);
}

#[test]
fn d17_only_harmless_keys_change_and_only_their_lines() {
    let site = Site::default();
    let broker = site.broker(
        Kind::Ours,
        "",
        "# 注释\nmaxMessageSize = 1000\ndeleteWhen=04",
    );
    let (mut wire, before) = (
        broker.wire(),
        std::fs::read_to_string(&broker.file).unwrap(),
    );
    let mut update = |text: &str| wire.call(25, Value::Null, text.as_bytes());
    update("maxMessageSize=2000\nrocketmqHome=/tmp").assert_refused(16, "rocketmqHome");
    update("storePathCommitLog=/tmp").assert_refused(16, "storePathCommitLog");
    update("maxMessageSize=2000\nfileReservedTime=soon").assert_refused(1, "fileReservedTime");
    broker
        .wire()
        .send("T", "", &"x".repeat(1500))
        .assert_refused(13, "maxMessageSize");
    update("maxMessageSize=2000\nfileReservedTime=1").ok();
    broker.wire().send("T", "", &"x".repeat(1500)).ok();
    let expected =
        before.replace("maxMessageSize = 1000", "maxMessageSize=2000") + "fileReservedTime=1\n";
    assert_eq!(std::fs::read_to_string(&broker.file).unwrap(), expected);
}

#[test]
fn credentials_are_ignored_and_logged_once() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    // Apache's C++ client signs with an empty key when it has none, and `ons-client` always signs.
    for access_key in ["", "user"] {
        let mut wire = broker.wire();
        wire.version = 413;
        let credentials =
            json!({"AccessKey": access_key, "Signature": "c2lnbmVk", "OnsChannel": "ALIYUN"});
        wire.call(310, Wire::send_fields("T", "", credentials), b"signed")
            .ok();
    }
    assert_eq!(broker.wire().read_all("T"), ["signed", "signed"]);
    broker.process.stop();
    assert_eq!(
        broker
            .process
            .stderr()
            .matches("credentials are ignored")
            .count(),
        1
    );
}
