//! Pulls of messages that have left the page cache.

use std::fs::{self, File};
use std::io::Write;

use retrorocket_compat_tests::{FIRST_FILE, Kind, Process, Site};
use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, getpriority_process};
use serde_json::json;

/// This is more pulls than may wait on one connection.
const COUNT: i64 = 600;
const ADDED_NICENESS: i32 = 10;
const MAX_NICENESS: i32 = 19;

fn body_at(offset: i64) -> String {
    format!("{offset:>8000}")
}

fn niceness(thread_id: i32) -> i32 {
    getpriority_process(Pid::from_raw(thread_id)).unwrap()
}

/// The id of one of the broker's threads that read from disk.
fn disk_reader(broker: &Process) -> i32 {
    let thread = broker
        .threads()
        .into_iter()
        .find(|thread| fs::read(thread.join("comm")).is_ok_and(|name| name == b"disk-reader\n"))
        .expect("the broker has no disk reader");
    let id = thread.file_name().unwrap().to_str().unwrap();
    id.parse().unwrap()
}

#[test]
fn a_flood_of_cold_pulls_is_served_by_threads_of_low_priority() {
    let site = Site::default();
    // The site may be in a file system in memory, whose pages cannot be evicted.
    let log_folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let settings = format!("storePathCommitLog={}", log_folder.path().display());
    let mut broker = site.broker(Kind::Ours, "", &settings);
    let mut wire = broker.wire();
    for offset in 0..COUNT {
        wire.send("T", "", &body_at(offset)).ok();
    }
    // Mapped pages cannot be evicted, and the restart unmaps them.
    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    let log = File::open(log_folder.path().join(FIRST_FILE)).unwrap();
    fadvise(log, 0, None, Advice::DontNeed).unwrap();

    let mut wire = broker.wire();
    let mut pulls = Vec::new();
    for offset in 0..COUNT {
        pulls.extend(wire.pull_frame("T", offset, json!({"maxMsgNums": 1})));
    }
    let mut socket = wire.stream.try_clone().unwrap();
    let writer = std::thread::spawn(move || socket.write_all(&pulls).unwrap());
    for offset in 0..COUNT {
        let request_id = offset as i32 + 1;
        assert_eq!(wire.answer_to(request_id).ok().bodies(), [body_at(offset)]);
    }
    writer.join().unwrap();

    let usual = niceness(broker.process.id() as i32);
    let expected = (usual + ADDED_NICENESS).min(MAX_NICENESS);
    assert_eq!(niceness(disk_reader(&broker.process)), expected);
}
