//! A broker name behind a load balancer or a virtual IP.

use std::io::Write;
use std::net::Ipv4Addr;

use retrorocket_compat_tests::response::{NO_PERMISSION, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    Broker, Kind, Replicas, Site, Wire, assert_contains, http, pull_flag, request, wait_until,
};
use retrorocket_remoting::bodies::Route;
use rustix::process::Signal;
use serde_json::{Value, json};

const STABLE_ADDRESS: &str = "192.0.2.10:10911";
const PROXY: Ipv4Addr = Ipv4Addr::LOCALHOST;
const V1_HEADER: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.10 4000 10911\r\n";
/// The same in binary, with a note of three bytes after the addresses.
const V2_HEADER: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\x00\x0F\
    \xC0\x00\x02\x07\xC0\x00\x02\x0A\x0F\xA0\x2A\x9F\x04\x00\x00";

/// Three replicas, and the address of each one's health port.
fn start_replicas(site: &Site) -> (Replicas, Vec<String>) {
    let mut replicas = Replicas::controllers(site, 1);
    let mut health_addresses = Vec::new();
    for _ in 0..3 {
        let port = site.port();
        let settings = format!(
            "enableControllerMode=true\n\
             stableAddress={STABLE_ADDRESS}\n\
             metricsPromExporterPort={port}"
        );
        let broker = site.broker(Kind::Ours, &replicas.name_server_list, &settings);
        replicas.brokers.push(broker);
        health_addresses.push(format!("127.0.0.1:{port}"));
    }
    (replicas, health_addresses)
}

fn connect_with(header: &[u8], broker: &Broker) -> Wire {
    let mut wire = broker.wire();
    wire.stream.write_all(header).unwrap();
    wire
}

#[test]
fn routes_give_the_stable_address_for_whichever_replica_is_the_master() {
    let site = Site::default();
    let (mut replicas, _) = start_replicas(&site);
    let old = replicas.await_in_sync(3);
    replicas.brokers[old].wire().create_topic("T", 1);
    replicas.await_routes("T");
    replicas.brokers[old].process.kill();
    let new = replicas.await_master_other_than(old);

    let route: Route = replicas.name_servers[0].wire().get_route("T").ok().json();
    let addresses: Vec<&String> = route.broker_datas[0].broker_addrs.values().collect();
    let follower = &replicas.brokers[3 - old - new];
    assert_eq!(addresses, [STABLE_ADDRESS, &follower.address]);
}

#[test]
fn only_a_master_that_is_in_touch_passes_the_health_path() {
    let site = Site::default();
    let (replicas, health_addresses) = start_replicas(&site);
    let master = replicas.await_in_sync(3);
    let status_of = |index: usize| http::get(&health_addresses[index], "/master").status;
    assert_eq!(status_of(master), http::OK);
    assert_eq!(status_of((master + 1) % 3), http::NOT_FOUND);

    replicas.name_servers[0].process.signal(Signal::STOP);
    for follower in [(master + 1) % 3, (master + 2) % 3] {
        replicas.brokers[follower].process.signal(Signal::STOP);
    }
    wait_until("the master to fail the check", || {
        status_of(master) == http::SERVICE_UNAVAILABLE
    });
}

#[test]
fn a_former_master_relays_and_then_sends_its_clients_back_to_the_stable_address() {
    let site = Site::default();
    let (replicas, _) = start_replicas(&site);
    let old = replicas.await_in_sync(3);
    let mut wire = replicas.brokers[old].wire();
    wire.create_topic("T", 1);
    wire.await_send_ok();
    let pull = wire.start_held_pull("T", 0, pull_flag::SUBSCRIPTION);
    site.retry_admin(&replicas.name_server_list, "electMaster -b broker-a");

    wire.send("Probe", "", "relayed").ok();
    wire.answer_to(pull)
        .assert_refused(SYSTEM_ERROR, "no longer the master");
    wire.assert_closed();
}

#[test]
fn a_listed_proxy_names_its_client_to_the_allow_lists() {
    let site = Site::default();
    let settings = format!("proxyAllowList={PROXY}\nadminAllowList={PROXY}");
    let broker = site.broker(Kind::Ours, "", &settings);
    broker.wire().create_topic("T", 1);

    for header in [V1_HEADER, V2_HEADER] {
        let mut wire = connect_with(header, &broker);
        let refusal = wire.put_topic("U", 1, Value::Null);
        refusal.assert_refused(NO_PERMISSION, "192.0.2.7");
        wire.join("a", "readers", "T", "*").ok();
        let fields = json!({"consumerGroup": "readers"});
        let list = (broker.wire()).call(request::GET_CONSUMER_CONNECTION_LIST, fields, b"");
        assert_contains(&String::from_utf8_lossy(&list.body), "192.0.2.7:4000");
        wire.leave("a", "readers");
    }
}

#[test]
fn a_header_from_an_unlisted_peer_is_refused_by_name() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "proxyAllowList=192.0.2.20");
    for header in [V1_HEADER, V2_HEADER] {
        connect_with(header, &broker).assert_closed();
    }
    broker.process.wait_for_log("proxyAllowList");
}

#[test]
fn a_malformed_header_closes_only_its_connection() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", &format!("proxyAllowList={PROXY}"));
    let too_long = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\xFF\xFF";
    for header in [&b"PROXY TCP4 nonsense\r\n"[..], too_long, &[b'P'; 107]] {
        connect_with(header, &broker).assert_closed();
    }
    broker.process.wait_for_log("PROXY protocol header");
    broker.wire().send("T", "", "x").ok();
}

#[test]
fn a_proxy_that_is_no_admin_may_ask_for_the_master_path_alone() {
    let site = Site::default();
    let port = site.port();
    let settings =
        format!("proxyAllowList={PROXY}\nadminAllowList=192.0.2.5\nmetricsPromExporterPort={port}");
    let _broker = site.broker(Kind::Ours, "", &settings);
    let status_of = |path| http::get(&format!("127.0.0.1:{port}"), path).status;
    assert_eq!(status_of("/master"), http::OK);
    assert_eq!(status_of("/metrics"), http::NOT_FOUND);
}
