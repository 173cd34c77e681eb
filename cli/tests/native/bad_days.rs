//! What the host does to a broker: full volumes, unreadable blocks and signals.

use std::fs::{self, File};

use retrorocket_compat_tests::exit_status::IO_ERROR;
use retrorocket_compat_tests::response::{SERVICE_NOT_AVAILABLE, SYSTEM_ERROR};
use retrorocket_compat_tests::{
    Broker, FIRST_FILE, Kind, Site, Volume, assert_contains, wait_for, wait_until,
};
use rustix::process::Signal;

/// Retention is forced at 85%, but nothing else stops sends before the volume is full.
const SMALL_LOG: &str = "mapedFileSizeCommitLog=1048576\ncleanFileForciblyEnable=true";

fn await_reserve(broker: &Broker) {
    wait_until("the reserve", || {
        broker.root.join("retrorocket/reserve").exists()
    });
}

#[test]
fn a_volume_that_fills_between_checkpoints_is_freed_by_retention() {
    let site = Site::default();
    let volume = Volume::mount(&site, "size=16m");
    let mut broker = volume.broker(
        &site,
        &format!("{SMALL_LOG}\ncleanResourceInterval=3600000"),
    );
    let mut wire = broker.wire();
    let body = "x".repeat(200_000);
    // This is three times what the volume holds.
    for _ in 0..250 {
        wait_until("a send", || wire.send("T", "KEYS=k", &body).is_ok());
    }
    broker.process.kill();
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().max_offset("T"), 250);
}

#[test]
fn timers_that_do_not_fit_the_volume_twice_are_not_copied_in_part() {
    let site = Site::default();
    let volume = Volume::mount(&site, "size=16m");
    let settings = "mapedFileSizeCommitLog=8388608\ncleanResourceInterval=20\n\
                    cleanFileForciblyEnable=true\ndiskSpaceCleanForciblyRatio=1";
    let broker = volume.broker(&site, settings);
    let mut wire = broker.wire();
    for _ in 0..45 {
        wire.send("T", "TIMER_DELAY_SEC=3600", &"x".repeat(200_000))
            .ok();
    }
    broker.process.wait_for_log("the copies do not fit");
    assert!(wire.status("commitLogMaxOffset") < Some(10_000_000));
    wire.send("T", "", "still taken").ok();
}

#[test]
fn a_broker_that_was_killed_on_a_full_volume_starts_and_makes_room() {
    let site = Site::default();
    let volume = Volume::mount(&site, "size=16m");
    let mut broker = volume.broker(&site, SMALL_LOG);
    let mut wire = broker.wire();
    for _ in 0..50 {
        wire.send("T", "KEYS=k", &"x".repeat(200_000)).ok();
    }
    wire.send("Last", "", "kept").ok();
    broker.process.kill();
    // Even the reserve is gone, so no checkpoint can be written before a log file is deleted.
    _ = fs::remove_file(broker.root.join("retrorocket/reserve"));
    volume.fill();

    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    let sent = wait_for("sends to resume", || wire.send("T", "", "again").if_ok());
    assert_eq!(sent.number("queueOffset"), 50);
    assert_eq!(wire.read_all("Last"), ["kept"]);
}

#[test]
fn the_reserve_lets_a_broker_stop_and_start_on_a_full_volume() {
    let site = Site::default();
    let volume = Volume::mount(&site, "size=16m");
    let mut broker = volume.broker(&site, "cleanResourceInterval=3600000");
    await_reserve(&broker);
    broker.wire().send("T", "", "kept").ok();
    volume.fill();
    assert!(broker.process.stop().success());

    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    assert_eq!(wire.read_all("T"), ["kept"]);
    broker
        .process
        .wait_for_log("writes resume once there is room");
    wire.send("T", "", "x")
        .assert_refused(SERVICE_NOT_AVAILABLE, "% full");
    volume.free();
    wait_until("sends to resume", || wire.send("T", "", "again").is_ok());
}

#[test]
fn a_stop_that_cannot_write_says_so_in_its_status_and_loses_nothing() {
    let site = Site::default();
    let volume = Volume::mount(&site, "size=16m");
    let mut broker = volume.broker(&site, "cleanResourceInterval=3600000");
    await_reserve(&broker);
    broker.wire().send("T", "", "kept").ok();
    broker.process.signal(Signal::STOP);
    fs::remove_file(broker.root.join("retrorocket/reserve")).unwrap();
    volume.fill();
    broker.process.signal(Signal::CONT);

    assert_eq!(broker.process.stop().code(), Some(IO_ERROR));
    assert_contains(&broker.process.stderr(), "No space left");
    broker.restart(&site, Kind::Ours);
    assert_eq!(broker.wire().read_all("T"), ["kept"]);
}

#[test]
fn a_volume_without_inodes_is_named_as_such() {
    let site = Site::default();
    let volume = Volume::mount(&site, "size=64m,nr_inodes=200");
    let broker = volume.broker(&site, "cleanResourceInterval=100");
    let mut wire = broker.wire();
    wire.send("T", "", "kept").ok();
    let others = volume.path.join("others");
    fs::create_dir(&others).unwrap();
    let refusal = wait_for("a refusal", || {
        for number in 0..200 {
            _ = File::create(others.join(number.to_string()));
        }
        Some(wire.send("T", "", "x")).filter(|answer| !answer.is_ok())
    });
    refusal.assert_refused(SERVICE_NOT_AVAILABLE, "run out of inodes");

    fs::remove_dir_all(others).unwrap();
    wait_until("sends to resume", || wire.send("T", "", "again").is_ok());
    assert_eq!(wire.read_all("T")[0], "kept");
}

#[test]
fn a_block_that_cannot_be_read_fails_only_the_pull_that_needs_it() {
    const PAGE_BYTES: u64 = 4096;
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    let mut wire = broker.wire();
    wire.send("T", "", "readable").ok();
    wire.send("T", "", &"x".repeat(20_000)).ok();
    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    wire.pull("T", 0).ok();
    // Like a bad block, a page beyond a file's end raises SIGBUS when its map is touched.
    let log = File::options()
        .write(true)
        .open(broker.root.join("commitlog").join(FIRST_FILE));
    log.unwrap().set_len(PAGE_BYTES).unwrap();

    wire.pull("T", 1)
        .assert_refused(SYSTEM_ERROR, "cannot be read at");
    broker.process.wait_for_log(FIRST_FILE);
    assert_eq!(wire.pull("T", 0).ok().bodies(), ["readable"]);
}

#[test]
fn sighup_is_a_clean_stop_unless_the_broker_runs_under_nohup() {
    let site = Site::default();
    let mut broker = site.broker(Kind::Ours, "", "");
    broker.restart_through(&site, &["nohup"]);
    broker.process.signal(Signal::HUP);
    broker.wire().send("T", "", "x").ok();
    broker.process.stop();
    assert_contains(&broker.process.stderr(), "SIGTERM");

    // The tests themselves may run under nohup.
    broker.restart_through(&site, &["env", "--default-signal=HUP"]);
    broker.process.signal(Signal::HUP);
    assert!(broker.process.wait().success());
    assert!(!broker.root.join("abort").exists());
}

#[test]
fn offsets_and_the_progress_of_delays_are_saved_without_a_stop() {
    let site = Site::default();
    let settings = "flushConsumerOffsetInterval=100\nflushDelayOffsetInterval=100";
    let mut broker = site.broker(Kind::Ours, "", settings);
    let mut wire = broker.wire();
    wire.send("T", "DELAY=1", "later").ok();
    wire.await_message("T", 0);
    wire.commit("readers", "T", 1);
    for file in ["consumerOffset.json", "delayOffset.json"] {
        let path = broker.root.join("config").join(file);
        wait_until(file, || {
            fs::read_to_string(&path).is_ok_and(|text| text.contains(":1}"))
        });
    }
    broker.process.kill();

    broker.restart(&site, Kind::Ours);
    let mut wire = broker.wire();
    assert_eq!(wire.committed("readers", "T"), 1);
    wire.send("T", "DELAY=1", "next").ok();
    assert_eq!(wire.await_message("T", 1).bodies(), ["next"]);
}
