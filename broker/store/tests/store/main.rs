//! The store through its public functions. `RETROROCKET_SEEDS` makes the seeded tests run longer.

#[cfg(target_os = "linux")]
mod cold;
mod damage;
mod faults;
mod java_stores;
mod model;
mod power_loss;
mod rewind;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use retrorocket_message::properties::Labels;
use retrorocket_message::record::{Draft, Record};
use retrorocket_message::tags::TagFilter;
use retrorocket_store::*;

fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("RETROROCKET_SEEDS").map_or(default, |count| count.parse().unwrap())
}

/// In memory where there is such a place, since these tests sync all the time.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm")
        .or_else(|_| tempfile::tempdir())
        .unwrap()
}

/// Tiny files, so that every kind of boundary is crossed often.
fn config(root: &Path) -> Config {
    Config {
        root: root.into(),
        log_folder: root.join("commitlog"),
        log_file_bytes: 4001,
        queue_file_entries: 31,
        index_slots: 8,
        index_entries: 40,
        index_enabled: true,
        flush: FlushPolicy::Background,
        is_replica: false,
        delay_levels: vec![1000],
        disk: Disk::default(),
    }
}

fn draft<'a>(topic: &'a str, queue: u32, body: &'a str) -> Draft<'a> {
    Draft::new(
        topic,
        queue,
        "127.0.0.1:10911".parse().unwrap(),
        body.as_bytes(),
    )
}

/// Each body's first word is its key.
fn send_all(store: &Store, messages: &[(&str, u32, String)]) -> Result<u64, AppendError> {
    let mut batch = Batch::default();
    for (topic, queue, body) in messages {
        let properties = format!("KEYS\x01{}\x02", body.split(' ').next().unwrap());
        store.stage(
            &mut batch,
            &draft(topic, *queue, body),
            properties.as_bytes(),
            &Labels::of(properties.as_bytes()),
        )?;
    }
    store.append(&mut batch)
}

fn send(store: &Store, topic: &str, body: &str) -> Result<u64, AppendError> {
    send_all(store, &[(topic, 0, body.into())])
}

fn read_records(store: &Store, topic: &str, queue: u32) -> std::io::Result<Vec<u8>> {
    let (queue, mut bytes) = (store.queue(topic, queue), Vec::new());
    let mut next = queue.range().start;
    while next < queue.range().end {
        next = store
            .read(
                &queue,
                next,
                &TagFilter::default(),
                ReadLimits::new(7, 9999),
                ReadMode::Blocking,
                &mut bytes,
            )?
            .next;
    }
    Ok(bytes)
}

fn bodies_by_offset(records: &[u8]) -> BTreeMap<u64, String> {
    let pair = |record: Record| {
        (
            record.queue_offset(),
            String::from_utf8(record.body.to_vec()).unwrap(),
        )
    };
    Record::all(records)
        .map(|record| pair(record.unwrap()))
        .collect()
}

fn read_all(store: &Store, topic: &str, queue: u32) -> BTreeMap<u64, String> {
    bodies_by_offset(&read_records(store, topic, queue).unwrap())
}

fn bodies(store: &Store, topic: &str) -> Vec<String> {
    read_all(store, topic, 0).into_values().collect()
}

fn find(store: &Store, topic: &str, body: &str) -> Vec<u8> {
    store
        .find_by_key(
            topic,
            body.split(' ').next().unwrap(),
            0..=i64::MAX,
            ReadLimits::new(64, 1 << 20),
        )
        .unwrap()
}

fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            found.append(&mut files(&path));
        } else {
            found.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    found
}

fn problems(config: Config) -> Vec<String> {
    check(config, &mut |_, _| {}).unwrap().problems
}
