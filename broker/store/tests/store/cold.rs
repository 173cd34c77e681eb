//! Reads of what has left the page cache.

use std::fs::File;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::{Duration, Instant};

use retrorocket_message::tags::TagFilter;
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_store::*;
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

use crate::support::*;

const MEBIBYTE: u64 = 1 << 20;
const MESSAGES: u64 = 60;

/// A store of messages of a mebibyte each, of which those from 28 to 52 are on disk only.
fn partly_evicted_store() -> (TempDir, Arc<Store>) {
    // The folder is on a disk, since a file in memory cannot be evicted.
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let config = Config {
        log_file_bytes: 64 * MEBIBYTE,
        ..config(root.path())
    };
    let store = open(config.clone());
    let body = format!("k {}", "x".repeat(MEBIBYTE as usize));
    for _ in 0..MESSAGES {
        send(&store, "T", &body).unwrap();
    }
    close(store);

    let store = open(config.clone());
    let log = File::open(config.log_folder.join("00000000000000000000")).unwrap();
    let length = NonZeroU64::new(24 * MEBIBYTE);
    fadvise(&log, 28 * MEBIBYTE, length, Advice::DontNeed).unwrap();
    (root, store.into())
}

fn read(store: &Store, offset: u64, messages: usize, mode: ReadMode) -> Result<Found, ReadError> {
    store.read(
        &store.queues().get_or_add("T", QueueId::ZERO),
        QueueOffset::new(offset),
        &TagFilter::All,
        ReadLimits::new(messages, 1),
        mode,
        &mut Vec::new(),
    )
}

fn is_cold(store: &Store, offset: u64) -> bool {
    matches!(
        read(store, offset, 1, ReadMode::Cached),
        Err(ReadError::WouldBlock)
    )
}

#[test]
fn a_cached_read_neither_waits_for_the_disk_nor_reads_ahead_by_itself() {
    let (_root, store) = partly_evicted_store();
    assert!(!is_cold(&store, 26));
    assert!(!is_cold(&store, 56));
    assert!(is_cold(&store, 28));
    assert!(is_cold(&store, 47));
    assert_eq!(read(&store, 47, 1, ReadMode::Blocking).unwrap().count, 1);
    assert!(!is_cold(&store, 47));
}

#[test]
fn the_log_is_brought_into_memory_ahead_of_a_consumer() {
    let (_root, store) = partly_evicted_store();
    let _upkeep = Upkeep::start(&store).unwrap();
    read(&store, 24, 32, ReadMode::Cached).unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while (28..42).any(|offset| is_cold(&store, offset)) {
        assert!(Instant::now() < deadline, "nothing is read ahead");
        std::thread::sleep(Duration::from_millis(5));
    }
}
