//! What the disk does for a program that only writes or reads, one file after another.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::fs::{Advice, fadvise};

const CHUNK_BYTES: usize = 128 << 10;
/// These are more than one turn writes or reads.
pub(crate) const SMALL_TURN_BYTES: u64 = 1 << 30;
pub(crate) const LARGE_TURN_BYTES: u64 = 3 << 30;
/// Under load a broker syncs its log again and again, with this pause.
const SYNC_PAUSE: Duration = Duration::from_millis(50);

/// A virtual machine's host may take free memory back, and then the first use of a page costs several
/// times as much as the disk. This uses and frees enough for one turn, so that every turn has pages
/// such as those of a broker that has run for a while.
pub(crate) fn recycle_memory(folder: &Path, bytes: u64) {
    let mut file = tempfile::tempfile_in(folder).unwrap();
    file.set_len(bytes).unwrap();
    let mut chunk = vec![0; CHUNK_BYTES];
    while file.read(&mut chunk).unwrap() > 0 {}
}

/// Writes for a second, while another thread syncs as a broker's does.
pub(crate) fn written_bytes_per_second(folder: &Path) -> f64 {
    let mut chunk = vec![0; CHUNK_BYTES];
    fastrand::fill(&mut chunk);
    let file = tempfile::tempfile_in(folder).unwrap();
    let is_done = AtomicBool::new(false);
    let rate = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                file.sync_data().unwrap();
                std::thread::sleep(SYNC_PAUSE);
            }
        });
        let started = Instant::now();
        let mut bytes = 0;
        while started.elapsed() < Duration::from_secs(1) {
            (&file).write_all(&chunk).unwrap();
            bytes += chunk.len();
        }
        is_done.store(true, Relaxed);
        bytes as f64 / started.elapsed().as_secs_f64()
    });
    drop(file);
    rustix::fs::sync();
    rate
}

/// The files of a folder, in the order of their names.
pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Drops files from the page cache. What a process has mapped stays.
pub(crate) fn evict(paths: &[PathBuf]) {
    rustix::fs::sync();
    for path in paths {
        fadvise(File::open(path).unwrap(), 0, None, Advice::DontNeed).unwrap();
    }
}

pub(crate) fn read_bytes_per_second(paths: &[PathBuf]) -> f64 {
    let mut chunk = vec![0; CHUNK_BYTES];
    let started = Instant::now();
    let mut bytes = 0;
    for path in paths {
        let mut file = File::open(path).unwrap();
        while let count @ 1.. = file.read(&mut chunk).unwrap() {
            bytes += count;
        }
    }
    bytes as f64 / started.elapsed().as_secs_f64()
}
