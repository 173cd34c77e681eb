//! Stores and controller files that a release has written must open whole in every later one.
//!
//! `fixtures/released/README.md` says how the archives are recorded.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use retrorocket_compat_tests::response::SYSTEM_ERROR;
use retrorocket_compat_tests::{
    Broker, Kind, NameServer, Process, Replicas, Site, Wire, assert_contains, assert_lacks, http,
    repository, request, wait_until,
};
use serde_json::{Value, json};

/// The commits of the releases that have fixtures.
const RELEASES: [&str; 1] = ["f50d8ef"];
/// These many messages fill several files of the log, of a queue and of the index.
const ORDER_COUNT: usize = 60;
const COMMITTED_OFFSET: i64 = 7;
const FILTER: &str = r#"import com.alibaba.rocketmq.common.message.MessageExt;
    public class Last { public boolean match(MessageExt m) { return "key-59".equals(m.getKeys()); } }"#;

const STORE_SETTINGS: &str = "mapedFileSizeCommitLog=4096\n\
    mapedFileSizeConsumeQueue=400\n\
    maxHashSlotNum=16\n\
    maxIndexNum=32\n\
    filterServerNums=1\n\
    flushConsumerOffsetInterval=100\n\
    transactionCheckEnable=false";
const CONTROLLER_SETTINGS: &str =
    "enableControllerInNamesrv=true\ncontrollerStorePath=data/controller";

#[derive(Clone, Copy)]
enum Ending {
    Clean,
    Killed,
}

fn archive_path(release: &str, mode: &str, ending: Ending) -> PathBuf {
    let ending = match ending {
        Ending::Clean => "clean",
        Ending::Killed => "killed",
    };
    repository().join(format!(
        "cli/tests/fixtures/released/{release}-{mode}-{ending}.tar.gz"
    ))
}

/// The store is the folder `data/NAME` of the site.
fn start_broker(site: &Site, name_servers: &str, name: &str, settings: &str) -> Broker {
    let paths = format!("storePathRootDir=data/{name}\nstorePathCommitLog=data/{name}/commitlog");
    site.broker(
        Kind::Ours,
        name_servers,
        &format!("{STORE_SETTINGS}\n{paths}\n{settings}"),
    )
}

fn start_replicas(site: &Site, name_server: NameServer, settings: &str) -> Replicas {
    let settings = format!("enableControllerMode=true\n{settings}");
    let brokers =
        ["first", "second"].map(|name| start_broker(site, &name_server.address, name, &settings));
    Replicas::new(vec![name_server], brokers.into())
}

fn order_bodies() -> Vec<String> {
    (0..ORDER_COUNT)
        .map(|number| format!("order {number}"))
        .collect()
}

/// Stores one of each kind of thing that a broker keeps.
fn fill(wire: &mut Wire) {
    wire.await_send_ok();
    for (number, body) in order_bodies().iter().enumerate() {
        wire.send("Orders", &format!("KEYS=key-{number}"), body)
            .ok();
    }
    wire.commit("billing", "Orders", COMMITTED_OFFSET);
    wire.send("Reborn", "KEYS=reborn", "deleted").ok();
    wire.delete_topic("Reborn");
    wire.send("Reborn", "KEYS=reborn", "second life").ok();
    wire.send("Later", "DELAY=1", "delayed").ok();
    let decided = wire.prepare("Paid", "committed").log_offset();
    wire.commit_transaction(decided).ok();
    wire.prepare("Paid", "undecided");
}

/// These changes are made last, so that a kill leaves them in the journals only.
fn fill_catalogs(wire: &mut Wire) {
    wire.upload_filter("Orders", "Last", FILTER).ok();
    wire.create_topic("Narrow", 2);
    let group = json!({"groupName": "patient", "retryMaxTimes": 99});
    wire.call_with_json(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, group)
        .ok();
}

fn check_whole(wire: &mut Wire) {
    wire.await_send_ok();
    assert_eq!(wire.read_all("Orders"), order_bodies());
    assert_eq!(wire.find("Orders", "key-3").ok().bodies(), ["order 3"]);
    assert_eq!(wire.committed("billing", "Orders"), COMMITTED_OFFSET);
    assert_eq!(wire.read_all("Reborn"), ["second life"]);
    assert_eq!(wire.find("Reborn", "reborn").ok().bodies(), ["second life"]);
    assert_eq!(wire.await_message("Later", 0).bodies(), ["delayed"]);

    assert_eq!(wire.status("openTransactions"), Some(1));
    let undecided = wire.find("Paid", "undecided").ok().records()[0].log_offset();
    wire.commit_transaction(undecided.to_wire()).ok();
    wait_until("the commit to be shown", || wire.max_offset("Paid") == 2);
    assert_eq!(wire.read_all("Paid"), ["committed", "undecided"]);

    wire.pull_with("Narrow", 0, json!({"queueId": 2}))
        .assert_refused(SYSTEM_ERROR, "readQueueNums: 2");
    let groups = wire.call(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG, Value::Null, b"");
    assert_contains(groups.ok().text(), r#""retryMaxTimes":99"#);
    assert_eq!(
        wire.pull_through_filter("Orders", 0).ok().bodies(),
        ["order 59"]
    );
}

/// A broker goes on without some side files if it cannot read them, and only says so.
fn check_nothing_was_skipped(broker: &Broker) {
    let log = broker.process.stderr();
    assert_lacks(&log, "cannot load");
    assert_lacks(&log, "damaged");
}

fn unpack(archive: &Path) -> Site {
    let site = Site::default();
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive).unwrap()));
    // With their own times, the log's files would have expired long ago.
    archive.set_preserve_mtime(false);
    archive.unpack(site.path()).unwrap();
    site
}

fn check_plain(ending: Ending) {
    for release in RELEASES {
        let site = unpack(&archive_path(release, "plain", ending));
        let broker = start_broker(&site, "", "first", "messageDelayLevel=1s");
        check_whole(&mut broker.wire());
        check_nothing_was_skipped(&broker);
    }
}

fn check_failover(ending: Ending) {
    for release in RELEASES {
        let site = unpack(&archive_path(release, "failover", ending));
        let metrics_port = site.port();
        let settings = format!("{CONTROLLER_SETTINGS}\nmetricsPromExporterPort={metrics_port}");
        let name_server = site.name_server_with(Kind::Ours, &settings);
        let metrics = http::get(&format!("127.0.0.1:{metrics_port}"), "/metrics").body;
        assert_contains(&metrics, r#"controller_epoch{broker="broker-a"} 2"#);
        assert_contains(&metrics, r#"controller_in_sync{broker="broker-a"} 2"#);

        let replicas = start_replicas(&site, name_server, "messageDelayLevel=1s");
        let first = &replicas.brokers[0];
        let second = &replicas.brokers[1];
        // An unpacked store counts as another replica than the one that was recorded.
        let force = format!("electMaster -b broker-a -a {} --force", second.address);
        site.retry_admin(&replicas.name_server_list, &force);
        replicas.await_in_sync(2);
        check_whole(&mut second.wire());
        wait_until("the follower to show all", || {
            first.wire().read_all("Paid").len() == 2
        });
        assert_eq!(first.wire().read_all("Orders"), order_bodies());
        assert_lacks(&first.process.stderr(), "cut the end of the log");
        check_nothing_was_skipped(first);
        check_nothing_was_skipped(second);
    }
}

#[test]
fn a_store_that_was_stopped_opens_whole() {
    check_plain(Ending::Clean);
}

#[test]
fn a_store_that_was_killed_opens_whole() {
    check_plain(Ending::Killed);
}

#[test]
fn replicas_and_a_controller_that_were_stopped_open_whole() {
    check_failover(Ending::Clean);
}

#[test]
fn replicas_and_a_controller_that_were_killed_open_whole() {
    check_failover(Ending::Killed);
}

/// Only a recorded store has messages that are old enough for these findings.
#[test]
fn the_doctor_names_an_old_transaction_and_a_group_that_is_stuck() {
    let site = unpack(&archive_path(RELEASES[0], "plain", Ending::Clean));
    let name_server = site.name_server(Kind::Ours);
    let broker = start_broker(&site, &name_server.address, "first", "");
    let mut member = broker.wire();
    member.join("client", "billing", "Orders", "*").ok();
    let findings = site.run_admin(&name_server.address, "doctor").stdout;
    assert_contains(&findings, "a transaction has been open for");
    assert_contains(&findings, "billing is online, but does not get past");
}

/// No test lasts as long as this delay, so the delayed message is still waiting when it is packed.
const RECORDING_SETTINGS: &str = "messageDelayLevel=1d";

fn end(process: &mut Process, ending: Ending) {
    match ending {
        Ending::Clean => assert!(process.stop().success()),
        Ending::Killed => process.kill(),
    }
}

fn await_saved_offset(site: &Site, store: &str) {
    let path = site
        .path()
        .join(format!("data/{store}/config/consumerOffset.json"));
    wait_until("the offset to be saved", || {
        fs::read_to_string(&path).is_ok_and(|text| text.contains("billing"))
    });
}

fn pack(site: &Site, path: &Path) {
    let mut archive = tar::Builder::new(GzEncoder::new(
        File::create(path).unwrap(),
        Compression::best(),
    ));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.sparse(false);
    archive
        .append_dir_all("data", site.path().join("data"))
        .unwrap();
    archive.into_inner().unwrap().finish().unwrap();
}

fn record_plain(site: &Site, ending: Ending) {
    let mut broker = start_broker(site, "", "first", RECORDING_SETTINGS);
    let mut wire = broker.wire();
    fill(&mut wire);
    await_saved_offset(site, "first");
    wire.join("member", "billing", "Orders", "*").ok();
    assert!(wire.lock("member", "billing", "Orders").grants_lock());
    fill_catalogs(&mut wire);
    end(&mut broker.process, ending);
}

/// A handover gives the logs and the roster a second epoch.
fn record_failover(site: &Site, ending: Ending) {
    let name_server = site.name_server_with(Kind::Ours, CONTROLLER_SETTINGS);
    let mut replicas = start_replicas(site, name_server, RECORDING_SETTINGS);
    assert_eq!(replicas.await_in_sync(2), 0);
    fill(&mut replicas.brokers[0].wire());
    site.retry_admin(&replicas.name_server_list, "electMaster -b broker-a");
    replicas.await_master_other_than(0);
    replicas.await_in_sync(2);
    let mut wire = replicas.brokers[1].wire();
    wire.await_send_ok();
    await_saved_offset(site, "second");
    fill_catalogs(&mut wire);
    drop(wire);

    // The controller goes first, so that it sees no replica leave.
    end(&mut replicas.name_servers[0].process, ending);
    for broker in &mut replicas.brokers {
        end(&mut broker.process, ending);
    }
}

#[test]
#[ignore = "it writes the fixtures of a release, and is run once for each"]
fn record() {
    let release = std::env::var("RELEASE").expect("RELEASE is the release's commit");
    let program = std::env::var("RELEASE_PROGRAM").expect("RELEASE_PROGRAM is its program");
    for mode in ["plain", "failover"] {
        for ending in [Ending::Clean, Ending::Killed] {
            let site = Site::running(program.as_ref());
            match mode {
                "plain" => record_plain(&site, ending),
                _ => record_failover(&site, ending),
            }
            pack(&site, &archive_path(&release, mode, ending));
        }
    }
}
