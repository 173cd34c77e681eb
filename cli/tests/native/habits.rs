//! What operators bring from containers and from later versions.

use std::fs;
use std::process::Command;

use retrorocket_compat_tests::exit_status::CANNOT_LOAD;
use retrorocket_compat_tests::response::SERVICE_NOT_AVAILABLE;
use retrorocket_compat_tests::{
    BOOT_LINE, Broker, Kind, Output, Process, Site, Wire, assert_contains, assert_lacks, version,
    wait_until,
};
use serde_json::json;

/// A broker whose VIP port is the own port of the other. Neither is running.
fn neighbours(site: &Site) -> (Broker, Broker) {
    let mut higher = site.broker(Kind::Ours, "", "brokerName=higher");
    let mut lower = site.broker(Kind::Ours, "", "brokerName=lower");
    higher.process.stop();
    lower.process.stop();
    lower.port = higher.port - 2;
    lower.address = format!("127.0.0.1:{}", lower.port);
    lower.add_settings(&format!("listenPort={}", lower.port));
    (higher, lower)
}

fn later_client(address: &str) -> Wire {
    let mut wire = Wire::connect(address);
    wire.version = version::V5_0_0;
    wire
}

#[test]
fn a_broker_gives_its_vip_port_to_the_neighbour_that_owns_it() {
    let site = Site::default();
    let (mut higher, mut lower) = neighbours(&site);
    higher.restart(&site, Kind::Ours);
    let mut at_vip_port = later_client(&lower.address);
    at_vip_port.max_offset("T");

    lower.restart(&site, Kind::Ours);
    at_vip_port.assert_closed();
    assert_eq!(
        lower.wire().send("T", "", "x").ok().store_port(),
        lower.port
    );
    assert_eq!(higher.wire().max_offset("T"), 0);
}

#[test]
fn a_broker_leaves_its_neighbours_port_alone_while_that_is_down() {
    let site = Site::default();
    let (mut higher, mut lower) = neighbours(&site);
    lower.restart(&site, Kind::Ours);
    higher.restart(&site, Kind::Ours);
    lower.process.stop();
    higher.process.stop();

    higher.restart(&site, Kind::Ours);
    assert!(std::net::TcpStream::connect(&lower.address).is_err());
    higher.process.wait_for_log("is another broker's");
}

#[test]
fn a_neighbour_whose_start_fails_does_not_keep_the_vip_port() {
    let site = Site::default();
    let (mut higher, lower) = neighbours(&site);
    higher.restart(&site, Kind::Ours);
    let mut at_vip_port = later_client(&lower.address);
    at_vip_port.max_offset("T");
    let file = higher.file.display().to_string();
    let port = format!("listenPort={}", lower.port);
    let on_a_store_in_use = Output::of(&mut site.retrorocket(&["broker", "-c", &file, &port]));
    on_a_store_in_use.assert_failed(CANNOT_LOAD, "in use");
    at_vip_port.assert_closed();
    wait_until("the VIP port", || {
        std::net::TcpStream::connect(&lower.address).is_ok()
    });

    higher.process.stop();
    higher.restart(&site, Kind::Ours);
    assert_eq!(later_client(&lower.address).max_offset("T"), 0);
}

#[test]
fn the_vip_port_changes_nothing_for_a_tool_that_never_uses_one() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let mut wire = Wire::connect(&format!("127.0.0.1:{}", broker.port - 2));
    let answer = wire.put_topic("T", 1, json!({}));
    answer.assert_refused(SERVICE_NOT_AVAILABLE, "VIP port");
}

#[test]
fn the_vip_port_stores_no_send_that_is_meant_for_another_broker() {
    let site = Site::default();
    let broker = site.broker(Kind::Ours, "", "");
    let vip_address = format!("127.0.0.1:{}", broker.port - 2);
    let from_3_2_6 = Wire::connect(&vip_address).send("T", "", "x");
    from_3_2_6.assert_refused(SERVICE_NOT_AVAILABLE, "VIP port");
    let mut later = later_client(&vip_address);
    let named = later.send_with("T", "", json!({"n": "other"}), b"x");
    named.assert_refused(SERVICE_NOT_AVAILABLE, "VIP port");
    later
        .send_with("T", "", json!({"n": "broker-a"}), b"x")
        .ok();
}

/// Returns the broker, and what `mqadmin` has printed to stderr on changing `maxMessageSize`.
fn update_mounted_file(site: &Site, mount_options: &str) -> (Broker, String) {
    let mut broker = site.broker(Kind::Ours, "", "");
    let file = broker.file.display().to_string();
    let script = r#"mount -o "$1" "$2" "$2" && shift 2 && exec "$@""#;
    let wrapper = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        mount_options,
        &file,
    ];
    broker.restart_through(site, &wrapper);
    let line = format!(
        "updateBrokerConfig -b {} -k maxMessageSize -v 200",
        broker.address
    );
    let output = site.run_admin("127.0.0.1:1", &line).ok();
    assert_contains(
        &broker.wire().send("T", "", &"x".repeat(201)).remark,
        "maxMessageSize is 200",
    );
    (broker, output.stderr)
}

#[test]
fn a_mounted_settings_file_is_edited_in_place() {
    let site = Site::default();
    let (broker, warning) = update_mounted_file(&site, "bind");
    assert_eq!(warning, "");
    assert_contains(
        &fs::read_to_string(&broker.file).unwrap(),
        "maxMessageSize=200",
    );
}

#[test]
fn a_change_applies_in_spite_of_a_read_only_file_and_says_so() {
    let site = Site::default();
    let (_broker, warning) = update_mounted_file(&site, "bind,ro");
    assert_contains(&warning, "will not outlive a restart");
}

fn print_settings(site: &Site, variable: &str, value: &str) -> Output {
    Output::of(site.retrorocket(&["broker", "-p"]).env(variable, value))
}

#[test]
fn the_home_is_taken_from_each_variable_that_reaches_the_jvm() {
    let site = Site::default();
    for variable in ["JAVA_OPT", "JAVA_OPT_EXT", "JAVA_TOOL_OPTIONS"] {
        let printed = print_settings(&site, variable, "-Xmx1g -Duser.home=/data").ok();
        assert_contains(&printed.stdout, "storePathRootDir=/data/store\n");
    }
}

fn start_on_default_paths(site: &Site, port: u16, prepare: impl Fn(&mut Command)) -> Process {
    let port = format!("listenPort={port}");
    let mut command = site.retrorocket(&[
        "broker",
        &port,
        "bindAddress=127.0.0.1",
        "diskSpaceWarningLevelRatio=100",
    ]);
    prepare(&mut command);
    let mut process = Process::spawn("broker", &mut command);
    process.wait_for_lines(BOOT_LINE, 1);
    process
}

#[test]
fn a_store_in_the_first_releases_place_stays_in_use() {
    let site = Site::default();
    let port = site.port();
    let address = format!("127.0.0.1:{port}");
    let mut before = start_on_default_paths(&site, port, |_| ());
    Wire::connect(&address).send("T", "", "kept").ok();
    before.stop();

    let option = format!("-Duser.home={}/elsewhere", site.path().display());
    let after = start_on_default_paths(&site, port, |command| {
        command.env("JAVA_OPT_EXT", &option);
    });
    assert_eq!(Wire::connect(&address).read_all("T"), ["kept"]);
    after.wait_for_log("stays in use");
}

#[test]
fn a_store_is_not_given_up_for_one_that_appears_in_the_first_releases_place() {
    let site = Site::default();
    let port = site.port();
    let address = format!("127.0.0.1:{port}");
    let option = format!("-Duser.home={}/elsewhere", site.path().display());
    let start_elsewhere = || {
        start_on_default_paths(&site, port, |command| {
            command.env("JAVA_OPT_EXT", &option);
        })
    };
    let mut before = start_elsewhere();
    Wire::connect(&address).send("T", "", "kept").ok();
    before.stop();
    start_on_default_paths(&site, port, |_| ()).stop();

    let _after = start_elsewhere();
    assert_eq!(Wire::connect(&address).read_all("T"), ["kept"]);
}

#[test]
fn the_time_zone_is_the_one_that_the_jvm_would_take() {
    let site = Site::default();
    for (variable, value) in [
        ("TZ", "GMT+8"),
        ("JAVA_OPT_EXT", "-Duser.timezone=GMT+08:00"),
    ] {
        let server = start_on_default_paths(&site, site.port(), |command| {
            command.env(variable, value);
        });
        server.wait_for_log("+08:00  WARN");
    }
}

#[test]
fn an_unknown_time_zone_is_named() {
    let site = Site::default();
    assert_contains(
        &print_settings(&site, "TZ", "Mars/Olympus").stderr,
        "no time zone \"Mars/Olympus\"",
    );
    assert_lacks(&print_settings(&site, "TZ", "CST-8").stderr, "time zone");
}

#[test]
fn what_a_later_version_would_provide_is_refused_by_name() {
    let site = Site::default();
    print_settings(&site, "JAVA_OPT", "-Dtls.server.mode=enforced")
        .assert_failed(CANNOT_LOAD, "tls.server.mode");
    for (word, cause) in [
        ("storeType=defaultRocksDB", "RocksDB"),
        (
            "storePathCommitLog=/disk1/log,/disk2/log",
            "several folders",
        ),
        ("inSyncReplicas=3", "more than two copies"),
    ] {
        Output::of(&mut site.retrorocket(&["broker", "-p", word]))
            .assert_failed(CANNOT_LOAD, cause);
    }
}

#[test]
fn an_option_for_a_java_server_that_has_no_effect_is_named() {
    let site = Site::default();
    let printed = print_settings(&site, "JAVA_OPT_EXT", "-Drocketmq.zone=east").ok();
    assert_contains(
        &printed.stderr,
        "-Drocketmq.zone: this option has no effect",
    );
}
