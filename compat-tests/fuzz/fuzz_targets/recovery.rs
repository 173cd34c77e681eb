//! A small store with bytes overwritten anywhere. It may be refused or repaired, but it never
//! serves a wrong body.
#![no_main]

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use retrorocket_message::properties::Labels;
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::tags::TagFilter;
use retrorocket_message::{Epoch, QueueId, UnixMillis};
use retrorocket_store::{Config, FlushPolicy, ReadLimits, ReadMode, Store, repair};

const TOPIC: &str = "T";
const PROPERTIES: &[u8] = b"KEYS\x01k\x02";
const MESSAGES: u8 = 16;
const CHECKPOINT_AFTER: u8 = 9;
/// Each body is one letter, this many times.
const BODY_BYTES: usize = 4;

#[derive(Arbitrary, Debug)]
struct Damage {
    file: u8,
    at: u16,
    bytes: Vec<u8>,
}

#[derive(Arbitrary, Debug)]
struct Input {
    is_closed: bool,
    damages: Vec<Damage>,
}

fn config_in(root: &Path) -> Config {
    Config {
        root: root.into(),
        log_folder: root.join("commitlog"),
        log_file_bytes: 700,
        queue_file_entries: 8,
        index_slots: 4,
        index_entries: 10,
        index_enabled: true,
        flush: FlushPolicy::Background,
        is_replica: false,
        abandons_waiting_messages: false,
        delay_levels: vec![Duration::from_secs(1)],
        disk: Default::default(),
        clock: Default::default(),
        supervisor: Default::default(),
    }
}

fn fill(store: &Store) {
    store.lead(Epoch::ZERO).unwrap();
    for number in 0..MESSAGES {
        let body = [b'a' + number; BODY_BYTES];
        let draft = Draft::new(
            TOPIC,
            "127.0.0.1:1".parse().unwrap(),
            UnixMillis::ZERO,
            &body,
        );
        let mut batch = store.new_batch();
        store
            .stage(&mut batch, &draft, PROPERTIES, &Labels::of(PROPERTIES))
            .unwrap();
        store.append(Epoch::ZERO, &mut batch).unwrap();
        if number == CHECKPOINT_AFTER {
            store.checkpoint().unwrap();
        }
    }
}

fn list_files(folder: &Path, files: &mut Vec<PathBuf>) {
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            list_files(&path, files);
        } else {
            files.push(path);
        }
    }
}

/// No file changes its length.
fn overwrite(root: &Path, damages: &[Damage]) {
    let mut files = Vec::new();
    list_files(root, &mut files);
    files.sort();
    for damage in damages {
        let path = &files[usize::from(damage.file) % files.len()];
        let file = File::options().write(true).open(path).unwrap();
        let length = file.metadata().unwrap().len();
        let at = u64::from(damage.at) % length.max(1);
        let count = damage.bytes.len().min((length - at) as usize);
        file.write_all_at(&damage.bytes[..count], at).unwrap();
    }
}

fn open_or_repair(root: &Path) -> Option<Store> {
    if let Ok(store) = Store::open(config_in(root)) {
        return Some(store);
    }
    repair(config_in(root), &mut |_, _| {}).ok()?;
    Store::open(config_in(root)).ok()
}

/// All records that can be had by key or from the queue.
fn served_records(store: &Store) -> Vec<u8> {
    let by_key = store.find_by_key(
        TOPIC,
        "k",
        UnixMillis::ZERO..=UnixMillis::MAX,
        ReadLimits::new(32, 9999),
    );
    let mut records = by_key.unwrap_or_default();
    let queue = store.queues().get_or_add(TOPIC, QueueId::ZERO);
    for number in 0..32 {
        let offset = queue.range().start + number;
        let one = ReadLimits::new(1, 9999);
        _ = store.read(
            &queue,
            offset,
            &TagFilter::All,
            one,
            ReadMode::Blocking,
            &mut records,
        );
    }
    records
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let folder = tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap();
    let store = Store::open(config_in(folder.path())).unwrap();
    fill(&store);
    if input.is_closed {
        store.close().unwrap();
    }
    drop(store);

    overwrite(folder.path(), &input.damages);
    let Some(store) = open_or_repair(folder.path()) else {
        return;
    };
    for record in Record::all(&served_records(&store)) {
        let body = record.unwrap().body;
        assert_eq!(body, [body[0]; BODY_BYTES]);
    }
});
