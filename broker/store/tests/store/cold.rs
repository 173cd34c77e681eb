//! Reads of what has left the page cache.

use std::fs::File;
use std::num::NonZeroU64;

use retrorocket_message::tags::TagFilter;
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_store::*;
use rustix::fs::{Advice, fadvise};

use crate::support::*;

const MEBIBYTE: u64 = 1 << 20;

#[test]
fn a_cached_read_neither_waits_for_the_disk_nor_starts_reading_ahead() {
    // Each message takes a mebibyte, and those from 28 to 52 are evicted.
    const FAR_BEFORE: u64 = 0;
    const CLOSE_BEFORE: u64 = 20;
    const EVICTED: u64 = 47;
    const AFTER: u64 = 56;
    // The folder is on a disk, since a file in memory cannot be evicted.
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let config = Config {
        log_file_bytes: 64 * MEBIBYTE,
        ..config(root.path())
    };
    let store = open(config.clone());
    let body = format!("k {}", "x".repeat(MEBIBYTE as usize));
    for _ in 0..60 {
        send(&store, "T", &body).unwrap();
    }
    close(store);

    let store = open(config.clone());
    let log = File::open(config.log_folder.join("00000000000000000000")).unwrap();
    fadvise(
        &log,
        28 * MEBIBYTE,
        NonZeroU64::new(24 * MEBIBYTE),
        Advice::DontNeed,
    )
    .unwrap();
    let queue = store.queues().get_or_add("T", QueueId::ZERO);
    let read = |offset, mode| {
        let limits = ReadLimits::new(1, 1);
        store.read(
            &queue,
            QueueOffset::new(offset),
            &TagFilter::All,
            limits,
            mode,
            &mut Vec::new(),
        )
    };
    assert_eq!(read(FAR_BEFORE, ReadMode::Cached).unwrap().count, 1);
    assert!(matches!(
        read(CLOSE_BEFORE, ReadMode::Cached),
        Err(ReadError::WouldBlock)
    ));
    assert!(matches!(
        read(EVICTED, ReadMode::Cached),
        Err(ReadError::WouldBlock)
    ));
    assert_eq!(read(AFTER, ReadMode::Cached).unwrap().count, 1);
    assert_eq!(read(CLOSE_BEFORE, ReadMode::Blocking).unwrap().count, 1);
    assert_eq!(read(EVICTED, ReadMode::Blocking).unwrap().count, 1);
}
