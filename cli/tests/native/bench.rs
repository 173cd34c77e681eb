//! The load generator, which checks what it reads back.

use retrorocket_compat_tests::{BOOT_LINE, Kind, Output, Process, Site};
use serde_json::Value;

/// Returns how many requests or messages were counted.
fn count(site: &Site, address: &str, load: &str) -> u64 {
    let mut command = site.retrorocket(&["bench", "--json", "--seconds", "60", "-b", address]);
    let output = Output::of(command.args(load.split(' '))).ok();
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    report["count"].as_u64().unwrap()
}

#[test]
fn sends_of_many_connections_are_each_stored_once_and_counted() {
    for settings in ["", "flushDiskType=SYNC_FLUSH"] {
        let site = Site::default();
        let broker = site.broker(Kind::Ours, "", settings);
        let load = "send --connections 32 --in-flight 1 --messages 6400 --tags 2";
        assert_eq!(count(&site, &broker.address, load), 6400);
        assert_eq!(broker.wire().status("putMessageTimesTotal"), Some(6400));
        assert_eq!(count(&site, &broker.address, "pull --once"), 6400);
        let filtered = count(&site, &broker.address, "pull --once --tags 2");
        assert!((2000..4400).contains(&filtered), "{filtered}");
    }
}

#[test]
fn the_floor_answers_frames_of_any_length() {
    let site = Site::default();
    let address = site.address();
    let mut command = site.retrorocket(&["bench", "floor", "-b", &address]);
    let mut floor = Process::spawn("floor", &mut command);
    floor.wait_for_lines(BOOT_LINE, 1);
    for body_bytes in [128, 600_000] {
        let load = format!("send --no-check --messages 100 --body-bytes {body_bytes}");
        assert_eq!(count(&site, &address, &load), 100);
    }
}
