//! Pulls of what has left the page cache.

use std::fs::{self, File};
use std::io::Write;

use retrorocket_compat_tests::{Kind, Site, Wire};
use rustix::fs::{Advice, fadvise};
use rustix::process::{Pid, getpriority_process};
use serde_json::json;

/// More than may wait on one connection.
const COUNT: i64 = 600;

#[test]
fn a_flood_of_cold_pulls_is_served_by_threads_of_low_priority() {
    let site = Site::default();
    // On a disk, since a file in memory cannot be evicted.
    let log = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut broker = site.broker(
        Kind::Ours,
        "",
        &format!("storePathCommitLog={}", log.path().display()),
    );
    let (mut wire, body) = (broker.wire(), |offset: i64| format!("{offset:>8000}"));
    (0..COUNT).for_each(|offset| drop(wire.send("T", "", &body(offset)).ok()));
    broker.process.stop();
    broker.restart(&site, Kind::Ours);
    fadvise(
        File::open(log.path().join("00000000000000000000")).unwrap(),
        0,
        None,
        Advice::DontNeed,
    )
    .unwrap();

    let mut wire = broker.wire();
    let mut pull = |offset| {
        wire.frame(
            11,
            0,
            &Wire::pull_fields("T", offset, json!({"maxMsgNums": 1})),
            b"",
        )
    };
    let (pulls, mut socket) = (
        Vec::from_iter((0..COUNT).flat_map(&mut pull)),
        wire.stream.try_clone().unwrap(),
    );
    let writer = std::thread::spawn(move || socket.write_all(&pulls).unwrap());
    (0..COUNT).for_each(|offset| {
        assert_eq!(
            wire.answer_to(offset as i32 + 1).ok().bodies(),
            [body(offset)]
        )
    });
    writer.join().unwrap();

    let niceness = |id: i32| getpriority_process(Pid::from_raw(id)).unwrap();
    let threads = fs::read_dir(format!("/proc/{}/task", broker.process.id()))
        .unwrap()
        .flatten();
    let mut readers = threads
        .filter(|it| fs::read(it.path().join("comm")).is_ok_and(|name| name == b"disk-reader\n"));
    let reader = readers
        .next()
        .expect("a disk reader")
        .file_name()
        .to_str()
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(
        niceness(reader),
        (niceness(broker.process.id() as i32) + 10).min(19)
    );
}
