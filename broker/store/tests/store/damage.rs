//! Stores that are damaged, misconfigured or in use.

use std::os::unix::fs::FileExt;

use super::*;

/// A hundred messages of 128 bytes each, synced but past the last checkpoint.
fn filled(folder: &Path) -> Store {
    let store = Store::open(config(folder)).unwrap();
    (0..100).for_each(|n| _ = send(&store, "A", &body(n)).unwrap());
    store.sync().unwrap();
    store
}

fn body(n: u64) -> String {
    format!("m{n:02} {}", "x".repeat(23))
}

fn flip(path: &Path, at: u64, mask: u8) {
    let (file, mut byte) = (
        std::fs::File::options()
            .read(true)
            .write(true)
            .open(path)
            .unwrap(),
        [0],
    );
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[byte[0] ^ mask], at).unwrap();
}

fn log_file(root: &Path, number: u64) -> PathBuf {
    root.join(format!("commitlog/{:020}", number * 4001))
}

#[track_caller]
fn assert_refused(config: Config, causes: &[&str]) {
    let (root, before) = (config.root.clone(), files(&config.root));
    let error = Store::open(config).err().expect("a refusal").to_string();
    assert!(causes.iter().all(|cause| error.contains(cause)), "{error}");
    assert!(files(&root) == before, "a refused start changed the store");
}

#[test]
fn wrong_sizes_gaps_and_second_brokers_are_refused() {
    let folder = scratch();
    let (root, store) = (folder.path(), filled(folder.path()));
    assert_refused(config(root), &["in use"]);
    let other = scratch();
    assert!(
        Store::open(Config {
            root: other.path().into(),
            ..config(root)
        })
        .is_err(),
        "the log is shared"
    );
    store.close().unwrap();
    drop(store);
    assert_refused(
        Config {
            log_file_bytes: 8000,
            ..config(root)
        },
        &["4001", "mapedFileSizeCommitLog is 8000"],
    );
    assert_refused(
        Config {
            queue_file_entries: 50,
            ..config(root)
        },
        &["620", "mapedFileSizeConsumeQueue is 1000"],
    );
    assert_refused(
        Config {
            index_slots: 9,
            ..config(root)
        },
        &["maxHashSlotNum"],
    );
    std::fs::write(root.join("commitlog/.keep"), "").unwrap();
    assert_eq!(bodies(&Store::open(config(root)).unwrap(), "A").len(), 100);
    std::fs::remove_file(log_file(root, 1)).unwrap();
    assert_refused(config(root), &["00000000000000004001 is missing"]);
}

#[test]
fn a_newer_side_folder_is_refused() {
    let folder = scratch();
    drop(filled(folder.path()));
    std::fs::write(
        folder.path().join("retrorocket/checkpoint.json"),
        r#"{"format":2}"#,
    )
    .unwrap();
    assert_refused(config(folder.path()), &["format 2"]);
}

#[test]
fn damage_is_refused_and_repair_drops_only_that_record() {
    for keeps_side_folder in [true, false] {
        let folder = scratch();
        let (root, store) = (folder.path(), filled(folder.path()));
        if !keeps_side_folder {
            store.close().unwrap();
            std::fs::remove_dir_all(root.join(SIDE_FOLDER)).unwrap();
        }
        drop(store);
        flip(&log_file(root, 1), 128 + 95, 1);
        assert_refused(
            config(root),
            &["00000000000000004001, byte 128", "checksum", "store repair"],
        );
        assert_eq!(
            repair(config(root), &mut |_, _| {}).unwrap().damaged.len(),
            1
        );
        assert_eq!(problems(config(root)), [""; 0]);
        let copy = files(&root.join("retrorocket/dropped"))
            .into_values()
            .next()
            .unwrap();
        assert_eq!(Record::parse(&copy).unwrap().queue_offset(), 32);
        let expected: BTreeMap<_, _> = (0..100)
            .filter(|n| *n != 32)
            .map(|n| (n, body(n)))
            .collect();
        assert_eq!(
            read_all(&Store::open(config(root)).unwrap(), "A", 0),
            expected
        );
    }
}

#[test]
fn a_record_with_ipv6_hosts_is_refused() {
    let folder = scratch();
    let store = filled(folder.path());
    store.close().unwrap();
    drop(store);
    std::fs::remove_dir_all(folder.path().join(SIDE_FOLDER)).unwrap();
    // The flag, and a body length that is now part of a longer host.
    [(39, 0x10), (84, 0x7F)]
        .iter()
        .for_each(|&(at, mask)| flip(&log_file(folder.path(), 3), at, mask));
    assert_refused(config(folder.path()), &["4.x", "IPv6"]);
    assert!(repair(config(folder.path()), &mut |_, _| {}).is_err());
}

#[test]
fn a_flipped_bit_never_serves_a_wrong_message_and_repair_saves_the_rest() {
    for seed in seeds(300) {
        let (folder, mut random) = (scratch(), fastrand::Rng::with_seed(seed));
        let (root, store) = (folder.path(), filled(folder.path()));
        if random.bool() {
            store.close().unwrap();
        }
        drop(store);
        let targets = files(root).into_iter().filter(|(path, _)| {
            path.file_name().unwrap().len() >= 17 && path.extension().is_none()
        });
        let (path, content) = random.choice(targets.collect::<Vec<_>>()).unwrap();
        let (at, mask) = (random.u64(..content.len() as u64), 1 << random.u8(..8));
        println!("seed {seed}: {} byte {at} ^ {mask}", path.display());
        flip(&path, at, mask);
        let assert_true = |served: &BTreeMap<u64, String>| {
            served
                .iter()
                .for_each(|(n, served)| assert_eq!(*served, body(*n)))
        };
        if let Ok(store) = Store::open(config(root)) {
            assert_true(&bodies_by_offset(
                &read_records(&store, "A", 0).unwrap_or_default(),
            ));
        }
        repair(config(root), &mut |_, _| {}).unwrap();
        let served = read_all(&Store::open(config(root)).unwrap(), "A", 0);
        assert_true(&served);
        assert!(served.len() >= 99, "{} left", served.len());
    }
}

#[test]
fn a_body_that_imitates_a_record_is_not_served() {
    let folder = scratch();
    let (store, mut forged) = (Store::open(config(folder.path())).unwrap(), Vec::new());
    draft("A", 0, "forged").write(b"", &mut forged).unwrap();
    retrorocket_message::record::stamp(&mut forged, 0, 88, 1);
    store
        .append_one(
            &Draft {
                body: &forged,
                ..draft("A", 0, "")
            },
            b"",
        )
        .unwrap();
    assert!(store.any_record_at(88, &mut Vec::new()).unwrap().is_some());
    assert!(store.record_at(88, &mut Vec::new()).unwrap().is_none());
}

#[test]
fn a_store_without_its_log_is_refused_unchanged() {
    for has_side_folder in [true, false] {
        let folder = scratch();
        let root = folder.path().join("store");
        let store = Store::open(config(&root)).unwrap();
        send(&store, "A", "kept").unwrap();
        store.close().unwrap();
        drop(store);
        if !has_side_folder {
            std::fs::remove_dir_all(root.join(SIDE_FOLDER)).unwrap();
        }

        let before = files(&root);
        let elsewhere = Config {
            log_folder: folder.path().join("unmounted"),
            ..config(&root)
        };
        let error = Store::open(elsewhere.clone()).err().unwrap().to_string();
        assert!(
            error.contains("there is no log in") && error.contains("storePathCommitLog"),
            "{error}"
        );
        assert!(repair(elsewhere.clone(), &mut |_, _| {}).is_err());
        assert!(files(&root) == before, "the store was changed");
        assert!(!elsewhere.log_folder.exists());
        assert_eq!(bodies(&Store::open(config(&root)).unwrap(), "A"), ["kept"]);
    }
}
