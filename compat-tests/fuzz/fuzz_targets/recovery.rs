//! A small store with bytes overwritten anywhere. It may be refused or repaired, but never serves a wrong body.
#![no_main]

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use retrorocket_message::record::{Draft, Record};
use retrorocket_message::tags::TagFilter;
use retrorocket_store::{Config, Disk, FlushPolicy, ReadLimits, ReadMode, Store, repair};

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<PathBuf> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    entries.sort();
    entries
        .into_iter()
        .flat_map(|path| {
            if path.is_dir() {
                files(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<(u8, u16, Vec<u8>)>)| {
    let folder = tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap();
    let config = Config {
        root: folder.path().into(),
        log_folder: folder.path().join("commitlog"),
        log_file_bytes: 700,
        queue_file_entries: 8,
        index_slots: 4,
        index_entries: 10,
        index_enabled: true,
        flush: FlushPolicy::Background,
        is_replica: false,
        delay_levels: vec![1000],
        disk: Disk::default(),
    };
    let (store, (is_closed, damage)) = (Store::open(config.clone()).unwrap(), input);
    for number in 0..16 {
        store
            .append_one(
                &Draft::new("T", 0, "127.0.0.1:1".parse().unwrap(), &[b'a' + number; 4]),
                b"KEYS\x01k\x02",
            )
            .unwrap();
        (number == 9).then(|| store.checkpoint().unwrap());
    }
    is_closed.then(|| store.close().unwrap());
    drop(store);
    let files = files(folder.path());
    for (file, at, bytes) in damage {
        let file = std::fs::File::options()
            .write(true)
            .open(&files[usize::from(file) % files.len()])
            .unwrap();
        let (length, at) = (file.metadata().unwrap().len(), u64::from(at));
        let at = at % length.max(1);
        file.write_all_at(&bytes[..bytes.len().min((length - at) as usize)], at)
            .unwrap();
    }
    let reopen =
        |_| repair(config.clone(), &mut |_, _| {}).and_then(|_| Store::open(config.clone()));
    let Ok(store) = Store::open(config.clone()).or_else(reopen) else {
        return;
    };
    let mut records = store
        .find_by_key("T", "k", 0..=i64::MAX, ReadLimits::new(32, 9999))
        .unwrap_or_default();
    let queue = store.queue("T", 0);
    for offset in queue.range().take(32) {
        _ = store.read(
            &queue,
            offset,
            &TagFilter::default(),
            ReadLimits::new(1, 9999),
            ReadMode::Blocking,
            &mut records,
        );
    }
    for body in Record::all(&records).map(|record| record.unwrap().body) {
        assert!(
            body.len() == 4 && body.iter().all(|byte| *byte == body[0]),
            "{body:?}"
        );
    }
});
