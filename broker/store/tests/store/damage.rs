//! Stores that are damaged, misconfigured or in use.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use retrorocket_message::record::{self, Draft, Record};
use retrorocket_message::{LogOffset, QueueId, QueueOffset, UnixMillis};
use retrorocket_service::clock::FakeClock;
use retrorocket_store::*;

use crate::support::*;

const MESSAGES: u64 = 100;
const RECORD_BYTES: u64 = 128;

/// The messages are synced, but lie past the last checkpoint.
fn filled(root: &Path) -> Store {
    let store = open(config(root));
    for number in 0..MESSAGES {
        send(&store, "A", &body(number)).unwrap();
    }
    store.sync().unwrap();
    store
}

/// The padding makes each record [`RECORD_BYTES`] long.
fn body(number: u64) -> String {
    format!("m{number:02} {}", "x".repeat(23))
}

fn flip(path: &Path, at: u64, mask: u8) {
    let file = fs::File::options()
        .read(true)
        .write(true)
        .open(path)
        .unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ mask], at).unwrap();
}

fn log_file(root: &Path, number: u64) -> PathBuf {
    root.join(format!("commitlog/{:020}", number * LOG_FILE_BYTES))
}

fn repair_quietly(config: Config) -> std::io::Result<Report> {
    repair(config, &mut |_, _| {})
}

#[track_caller]
fn assert_refused_unchanged(config: Config, causes: &[&str]) {
    let root = config.root.clone();
    let before = files(&root);
    let error = Store::open(config).err().expect("a refusal").to_string();
    for cause in causes {
        assert!(error.contains(cause), "{error}");
    }
    assert!(files(&root) == before, "a refused start changed the store");
}

#[test]
fn a_second_broker_is_refused_even_if_it_shares_only_the_log() {
    let folder = scratch();
    let _running = filled(folder.path());
    assert_refused_unchanged(config(folder.path()), &["in use"]);
    let other = scratch();
    let shares_log = Config {
        root: other.path().into(),
        ..config(folder.path())
    };
    assert_fails_with(Store::open(shares_log), "in use");
}

#[test]
fn wrong_file_sizes_are_refused() {
    let folder = scratch();
    let root = folder.path();
    close(filled(root));
    assert_refused_unchanged(
        Config {
            log_file_bytes: 8000,
            ..config(root)
        },
        &["4001", "mapedFileSizeCommitLog is 8000"],
    );
    assert_refused_unchanged(
        Config {
            queue_file_entries: 50,
            ..config(root)
        },
        &["620", "mapedFileSizeConsumeQueue is 1000"],
    );
    assert_refused_unchanged(
        Config {
            index_slots: 9,
            ..config(root)
        },
        &["maxHashSlotNum"],
    );
}

#[test]
fn a_stray_file_is_ignored_and_a_missing_one_is_refused() {
    let folder = scratch();
    let root = folder.path();
    close(filled(root));
    fs::write(root.join("commitlog/.keep"), "").unwrap();
    assert_eq!(bodies(&open(config(root)), "A").len() as u64, MESSAGES);
    fs::remove_file(log_file(root, 1)).unwrap();
    assert_refused_unchanged(config(root), &["00000000000000004001 is missing"]);
}

#[test]
fn a_newer_side_folder_is_refused() {
    let folder = scratch();
    drop(filled(folder.path()));
    fs::write(
        folder.path().join("retrorocket/checkpoint.json"),
        r#"{"format":2}"#,
    )
    .unwrap();
    assert_refused_unchanged(config(folder.path()), &["format 2"]);
}

#[test]
fn damage_is_refused_and_repair_drops_only_that_record() {
    /// The second record of the second file.
    const VICTIM: u64 = 32;
    for has_side_folder in [true, false] {
        let folder = scratch();
        let root = folder.path();
        let store = filled(root);
        if !has_side_folder {
            store.close().unwrap();
            fs::remove_dir_all(root.join(SIDE_FOLDER)).unwrap();
        }
        drop(store);
        let in_its_body = RECORD_BYTES + record::HEADER_BYTES as u64 + 7;
        flip(&log_file(root, 1), in_its_body, 1);
        assert_refused_unchanged(
            config(root),
            &["00000000000000004001, byte 128", "checksum", "store repair"],
        );

        assert_eq!(repair_quietly(config(root)).unwrap().damaged.len(), 1);
        assert_checks_clean(config(root));
        let copy = files(&root.join("retrorocket/dropped"))
            .into_values()
            .next()
            .unwrap();
        assert_eq!(Record::parse(&copy).unwrap().queue_offset().get(), VICTIM);
        let kept = (0..MESSAGES).filter(|number| *number != VICTIM);
        let expected: BTreeMap<_, _> = kept
            .map(|number| (QueueOffset::new(number), body(number)))
            .collect();
        assert_eq!(read_all(&open(config(root)), first_queue("A")), expected);
    }
}

#[test]
fn repairing_the_checkpoints_last_record_keeps_transactions_open() {
    let folder = scratch();
    let root = folder.path();
    let time = FakeClock::default();
    let store = open(Config {
        clock: time.clock(),
        ..config(root)
    });
    let prepared = prepare(&store, "A", "undecided");
    let last = store.log().end();
    send(&store, "A", "damaged").unwrap();
    store.checkpoint().unwrap();
    time.advance(std::time::Duration::from_secs(1));
    send(&store, "A", "after").unwrap();
    store.sync().unwrap();
    drop(store);
    flip(
        &log_file(root, 0),
        last.get() + record::HEADER_BYTES as u64 + 1,
        1,
    );

    repair_quietly(config(root)).unwrap();
    let store = open(config(root));
    assert_eq!(store.transactions().open(LogOffset::ZERO, 9), [prepared]);
    assert_eq!(bodies(&store, "A"), ["after"]);
}

#[test]
fn a_record_with_ipv6_hosts_is_refused_and_not_repaired() {
    const LAST_BYTE_OF_SYS_FLAG: u64 = 39;
    const FIRST_BYTE_OF_BODY_LENGTH: u64 = 84;
    let folder = scratch();
    let root = folder.path();
    close(filled(root));
    fs::remove_dir_all(root.join(SIDE_FOLDER)).unwrap();
    flip(&log_file(root, 3), LAST_BYTE_OF_SYS_FLAG, 0x10);
    // With a longer host, other bytes lie where the body's length should be.
    flip(&log_file(root, 3), FIRST_BYTE_OF_BODY_LENGTH, 0x7F);
    assert_refused_unchanged(config(root), &["4.x", "IPv6"]);
    assert_fails_with(repair_quietly(config(root)), "4.x");
}

#[track_caller]
fn assert_all_true(served: &BTreeMap<QueueOffset, String>) {
    for (offset, served) in served {
        assert_eq!(*served, body(offset.get()));
    }
}

#[test]
fn a_flipped_bit_never_serves_a_wrong_message_and_repair_saves_the_rest() {
    for seed in seeds(300) {
        let mut random = fastrand::Rng::with_seed(seed);
        let folder = scratch();
        let root = folder.path();
        let store = filled(root);
        if random.bool() {
            store.close().unwrap();
        }
        drop(store);
        // The files of the log, the queues and the index are named by numbers.
        let mut targets = files(root);
        targets.retain(|path, _| {
            path.file_name()
                .unwrap()
                .to_str()
                .unwrap()
                .parse::<u64>()
                .is_ok()
        });
        let (path, content) = random.choice(targets).unwrap();
        let at = random.u64(..content.len() as u64);
        let mask = 1 << random.u8(..8);
        println!("seed {seed}: {} byte {at} ^ {mask}", path.display());
        flip(&path, at, mask);

        if let Ok(store) = Store::open(config(root)) {
            let records = read_records(&store, "A", QueueId::ZERO).unwrap_or_default();
            assert_all_true(&bodies_by_offset(&records));
        }
        repair_quietly(config(root)).unwrap();
        let served = read_all(&open(config(root)), first_queue("A"));
        assert_all_true(&served);
        assert!(
            served.len() as u64 >= MESSAGES - 1,
            "{} are left",
            served.len()
        );
    }
}

#[test]
fn a_body_that_imitates_a_record_is_not_served() {
    let folder = scratch();
    let store = open(config(folder.path()));
    let body_offset = LogOffset::new(record::HEADER_BYTES as u64);
    let mut forged = Vec::new();
    draft("A", "forged").write(b"", &mut forged).unwrap();
    record::stamp(
        &mut forged,
        QueueOffset::ZERO,
        body_offset,
        UnixMillis::new(1),
    );
    append(
        &store,
        &Draft {
            body: &forged,
            ..draft("A", "")
        },
    )
    .unwrap();
    assert!(
        store
            .any_record_at(body_offset, &mut Vec::new())
            .unwrap()
            .is_some()
    );
    assert!(
        store
            .record_at(body_offset, &mut Vec::new())
            .unwrap()
            .is_none()
    );
}

#[test]
fn a_store_without_its_log_is_refused_unchanged() {
    for has_side_folder in [true, false] {
        let folder = scratch();
        let root = folder.path().join("store");
        close(filled(&root));
        if !has_side_folder {
            fs::remove_dir_all(root.join(SIDE_FOLDER)).unwrap();
        }

        let elsewhere = Config {
            log_folder: folder.path().join("unmounted"),
            ..config(&root)
        };
        assert_refused_unchanged(
            elsewhere.clone(),
            &["there is no log in", "storePathCommitLog"],
        );
        assert_fails_with(repair_quietly(elsewhere.clone()), "there is no log in");
        assert!(!elsewhere.log_folder.exists());
        assert_eq!(bodies(&open(config(&root)), "A").len() as u64, MESSAGES);
    }
}
