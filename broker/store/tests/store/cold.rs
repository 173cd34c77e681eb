//! Reads of what has left the page cache.

use std::fs::File;
use std::io::ErrorKind;
use std::num::NonZeroU64;

use rustix::fs::{Advice, fadvise};

use crate::*;

const MEBIBYTE: u64 = 1 << 20;

#[test]
fn a_cached_read_neither_waits_for_the_disk_nor_starts_reading_ahead() {
    // On a disk, since a file in memory cannot be evicted.
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let config = Config {
        log_file_bytes: 64 * MEBIBYTE,
        ..config(root.path())
    };
    let store = Store::open(config.clone()).unwrap();
    (0..60).for_each(|_| {
        _ = send(&store, "T", &format!("k {}", "x".repeat(MEBIBYTE as usize))).unwrap()
    });
    store.close().unwrap();
    drop(store);

    let store = Store::open(config.clone()).unwrap();
    let log = File::open(config.log_folder.join("00000000000000000000")).unwrap();
    fadvise(
        &log,
        28 * MEBIBYTE,
        NonZeroU64::new(24 * MEBIBYTE),
        Advice::DontNeed,
    )
    .unwrap();
    let read = |offset, mode| {
        let (queue, limits) = (store.queue("T", 0), ReadLimits::new(1, 1));
        let found = store.read(
            &queue,
            offset,
            &TagFilter::default(),
            limits,
            mode,
            &mut Vec::new(),
        );
        found.map(|found| found.count).map_err(|error| error.kind())
    };
    // Far from the evicted part, close to it, in it, and past it.
    let refused = Err(ErrorKind::WouldBlock);
    assert_eq!(
        [0, 20, 47, 56].map(|offset| read(offset, ReadMode::Cached)),
        [Ok(1), refused, refused, Ok(1)]
    );
    assert_eq!(
        [20, 47].map(|offset| read(offset, ReadMode::Blocking)),
        [Ok(1), Ok(1)]
    );
}
