//! Killed processes, full disks, and the store tools.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use retrorocket_compat_tests::exit_status::{CANNOT_LOAD, CANNOT_START, FAILURE};
use retrorocket_compat_tests::response::SERVICE_NOT_AVAILABLE;
use retrorocket_compat_tests::{
    Broker, FIRST_FILE, Kind, Output, RECORD_BODY_START, Site, Volume, Wire, assert_contains,
    wait_until,
};
use serde_json::Value;

/// The queue offset and the body of each message whose send was acknowledged.
type Acknowledged = Mutex<BTreeSet<(i64, String)>>;

/// Sends messages, each with its body as its key, until the connection breaks.
fn send_until_killed(mut wire: Wire, prefix: String, acknowledged: &Acknowledged) {
    for number in 0..100_000 {
        let body = format!("{prefix}-{number}");
        let send = wire.send_frame("T", &format!("KEYS={body}"), body.as_bytes());
        if wire.stream.write_all(&send).is_err() {
            return;
        }
        let Ok(answer) = wire.read_frame() else {
            return;
        };
        let offset = answer.ok().number("queueOffset");
        acknowledged.lock().unwrap().insert((offset, body));
    }
}

fn check_kills_under_load(flush_disk_type: &str) {
    let site = Site::default();
    let settings = format!("flushDiskType={flush_disk_type}\nmapedFileSizeCommitLog=65536");
    let mut broker = site.broker(Kind::Ours, "", &settings);
    let acknowledged = &Acknowledged::default();
    for round in 1..=4 {
        std::thread::scope(|scope| {
            for sender in 0..3 {
                let wire = broker.wire();
                let prefix = format!("{round}-{sender}");
                scope.spawn(move || send_until_killed(wire, prefix, acknowledged));
            }
            wait_until("load", || acknowledged.lock().unwrap().len() > 700 * round);
            broker.process.kill();
        });
        broker.restart(&site, Kind::Ours);

        let mut wire = broker.wire();
        let stored = wire.read_all("T");
        let acknowledged = acknowledged.lock().unwrap();
        for (offset, body) in acknowledged.iter() {
            assert_eq!(stored.get(*offset as usize), Some(body), "round {round}");
        }
        let (_, last_body) = acknowledged.last().unwrap();
        assert_eq!(wire.find("T", last_body).bodies(), [last_body.as_str()]);
    }
    broker.process.stop();
    site.run_store_tool(&broker, "check").ok();
}

#[test]
fn a_kill_under_load_loses_nothing_acknowledged_with_async_flush() {
    check_kills_under_load("ASYNC_FLUSH");
}

#[test]
fn a_kill_under_load_loses_nothing_acknowledged_with_sync_flush() {
    check_kills_under_load("SYNC_FLUSH");
}

#[test]
fn a_full_disk_refuses_sends_serves_reads_and_recovers() {
    let site = Site::default();
    let volume = Volume::mount(&site, "size=8m");
    let broker = volume.broker(&site, "cleanResourceInterval=100");
    let filler = volume.path.join("filler");
    fs::write(&filler, vec![1; 5 << 20]).unwrap();

    let mut wire = broker.wire();
    let body = "x".repeat(3000);
    let mut stored = 0;
    let refusal = loop {
        let answer = wire.send("T", "KEYS=k", &body);
        if !answer.is_ok() {
            break answer;
        }
        stored += 1;
        assert!(stored < 5000, "the disk never filled up");
    };
    refusal.assert_refused(SERVICE_NOT_AVAILABLE, &broker.root.display().to_string());
    assert_eq!(wire.read_all("T").len(), stored);

    wire.update_settings("diskSpaceWarningLevelRatio=90").ok();
    wire.send("T", "", "x")
        .assert_refused(SERVICE_NOT_AVAILABLE, "of 8388608 bytes free");

    fs::remove_file(filler).unwrap();
    wait_until("writes to resume", || wire.send("T", "", "again").is_ok());
    assert_eq!(wire.read_all("T")[stored - 1..], [&body, "again"]);
}

/// Runs a broker on the settings of `broker` and one more, until it exits.
fn run_with_setting(site: &Site, broker: &Broker, setting: &str) -> Output {
    Output::of(
        site.retrorocket(&["broker", setting, "-c"])
            .arg(&broker.file),
    )
}

#[test]
fn a_second_broker_on_the_same_store_or_port_is_refused() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.wire().send("T", "", "kept").ok();

    let on_same_store = run_with_setting(&site, &broker, &format!("listenPort={}", site.port()));
    on_same_store.assert_failed(CANNOT_LOAD, "in use by another broker");
    let on_same_port = run_with_setting(&site, &broker, "brokerName=twin");
    on_same_port.assert_status(CANNOT_START);

    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["kept"]);
}

#[test]
fn a_wrong_file_size_is_refused() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.wire().send("T", "", "kept").ok();
    broker.process.stop();

    let output = run_with_setting(&site, &broker, "mapedFileSizeCommitLog=4096");
    output.assert_failed(
        CANNOT_LOAD,
        "8388608 bytes long, but mapedFileSizeCommitLog is 4096",
    );

    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["kept"]);
}

#[test]
fn damage_is_reported_dumped_around_and_repaired() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.send("T", "", "one").ok();
    let damaged_offset = wire.send("T", "", "two").log_offset();
    wire.send("T", "", "three").ok();
    broker.process.stop();
    let log_path = broker.root.join("commitlog").join(FIRST_FILE);
    let log = File::options().write(true).open(log_path).unwrap();
    let body_position = damaged_offset as u64 + RECORD_BODY_START as u64;
    log.write_all_at(b"TWO", body_position).unwrap();

    let check = site.run_store_tool(&broker, "check");
    check.assert_status(FAILURE);
    assert_contains(&check.stdout, &format!("log offset {damaged_offset}"));

    let dump = site.run_store_tool(&broker, "dump");
    assert_contains(
        &dump.stderr,
        &format!("from log offset {damaged_offset} to"),
    );
    let mut dumped_bodies = Vec::new();
    for line in dump.stdout.lines() {
        let message: Value = serde_json::from_str(line).unwrap();
        dumped_bodies.push(message["body"].clone());
    }
    assert_eq!(dumped_bodies, ["one", "three"]);

    site.run_store_tool(&broker, "repair").ok();
    site.run_store_tool(&broker, "check").ok();
    assert_eq!(&broker.dropped_bytes()[RECORD_BODY_START..][..3], b"TWO");
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["one", "three"]);
}
