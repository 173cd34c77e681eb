//! Clocks that are set, logs that belong elsewhere, and disks that are slow.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, SystemTime};

use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_service::clock::FakeClock;
use retrorocket_service::disk::{Change, Disk};
use retrorocket_store::*;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

fn fill(store: &Store, topic: &'static str, count: usize) {
    for number in 0..count {
        send(store, topic, &format!("m{number} {}", "x".repeat(100))).unwrap();
    }
}

fn open_with_clock(root: &Path, time: &FakeClock) -> Store {
    open(Config {
        clock: time.clock(),
        ..config(root)
    })
}

fn open_keeping_three_days(root: &Path, time: &FakeClock) -> Store {
    let store = open_with_clock(root, time);
    store.tune(Tuning {
        keep_for: 72 * HOUR,
        delete_hours: (0..24).collect(),
        ..Tuning::default()
    });
    store
}

#[test]
fn a_start_after_a_crash_writes_the_unsynced_tail_again() {
    let folder = scratch();
    let store = open(config(folder.path()));
    send(&store, "A", "synced").unwrap();
    store.sync().unwrap();
    let unsynced = store.log().end().get()..send(&store, "A", "unsynced").unwrap().get();
    drop(store);

    let written: Arc<Mutex<Vec<Range<u64>>>> = Arc::default();
    let notes = written.clone();
    let disk = Disk::observed(move |path, change| {
        if let Change::Write { at, bytes } = change
            && path.parent().unwrap().ends_with("commitlog")
        {
            notes.lock().unwrap().push(at..at + bytes.len() as u64);
        }
        Ok(())
    });
    let store = open(Config {
        disk,
        ..config(folder.path())
    });
    assert_eq!(*written.lock().unwrap(), [unsynced]);
    assert_eq!(store.log().synced_end(), store.log().end());
}

#[test]
fn the_log_is_synced_within_its_interval_without_being_asked() {
    let folder = scratch();
    let store = Arc::new(open(config(folder.path())));
    store.tune(Tuning {
        sync_interval: Duration::from_millis(10),
        retention_interval: HOUR,
        ..Tuning::default()
    });
    let (synced, syncs) = std::sync::mpsc::channel();
    let _upkeep = Upkeep::start(&store).unwrap();
    let end = send(&store, "A", "one").unwrap();
    let watched = store.clone();
    std::thread::spawn(move || {
        while watched.log().synced_end() < end {
            std::thread::yield_now();
        }
        synced.send(())
    });
    syncs.recv_timeout(Duration::from_secs(120)).unwrap();
}

#[test]
fn another_stores_log_is_refused_unchanged_until_a_repair() {
    for has_side_folder in [true, false] {
        let folder = scratch();
        let ours = folder.path().join("ours");
        let theirs = folder.path().join("theirs");
        let time = FakeClock::default();
        for (root, topic) in [(&ours, "A"), (&theirs, "B")] {
            let store = open_with_clock(root, &time);
            fill(&store, topic, 50);
            close(store);
            time.advance(HOUR);
        }
        if !has_side_folder {
            fs::remove_dir_all(ours.join(SIDE_FOLDER)).unwrap();
        }
        let mixed = Config {
            log_folder: theirs.join("commitlog"),
            ..config(&ours)
        };
        let before = files(folder.path());
        assert_fails_with(
            Store::open(mixed.clone()),
            "does not belong with the other files",
        );
        assert!(files(folder.path()) == before);

        repair(mixed.clone(), &mut |_, _| {}).unwrap();
        let store = open(mixed);
        assert_eq!(bodies(&store, "B").len(), 50);
        assert!(bodies(&store, "A").is_empty());
    }
}

#[test]
fn a_busier_stores_log_that_starts_beyond_this_ones_end_is_refused_unchanged() {
    for is_stopped in [true, false] {
        let folder = scratch();
        let busy = open(config(&folder.path().join("busy")));
        busy.tune(Tuning {
            force_ratio: Some(-1.0),
            ..Tuning::default()
        });
        fill(&busy, "B", 200);
        busy.checkpoint().unwrap();
        busy.delete_expired().unwrap();

        let root = folder.path().join("quiet");
        let quiet = open(config(&root));
        fill(&quiet, "A", 3);
        assert!(quiet.log().end() < busy.log().start());
        quiet.checkpoint().unwrap();
        if is_stopped {
            quiet.close().unwrap();
        }
        drop(quiet);
        close(busy);

        let mixed = Config {
            log_folder: folder.path().join("busy/commitlog"),
            ..config(&root)
        };
        let before = files(folder.path());
        assert_fails_with(Store::open(mixed), "they know of no record beyond");
        assert!(files(folder.path()) == before);
    }
}

#[test]
fn a_log_that_lacks_its_last_file_is_refused_unchanged() {
    for is_stopped in [true, false] {
        let folder = scratch();
        let store = open(config(folder.path()));
        fill(&store, "A", 50);
        if is_stopped {
            store.close()
        } else {
            store.checkpoint()
        }
        .unwrap();
        drop(store);
        let (last_file, _) = files(&folder.path().join("commitlog")).pop_last().unwrap();
        fs::remove_file(last_file).unwrap();
        let before = files(folder.path());
        assert_fails_with(
            Store::open(config(folder.path())),
            "they know of records up to",
        );
        assert!(files(folder.path()) == before);
    }
}

#[test]
fn a_clock_that_is_set_forward_expires_nothing_early() {
    let folder = scratch();
    let time = FakeClock::default();
    let store = open_keeping_three_days(folder.path(), &time);
    fill(&store, "A", 50);
    store.checkpoint().unwrap();

    time.set_wall_time(time.clock().wall_time() + 1000 * HOUR);
    store.delete_expired().unwrap();
    assert_eq!(bodies(&store, "A").len(), 50);
    time.advance(73 * HOUR);
    store.delete_expired().unwrap();
    assert!(bodies(&store, "A").len() < 50);
}

#[test]
fn a_clock_that_was_behind_and_is_corrected_expires_nothing_early() {
    let folder = scratch();
    let time = FakeClock::default();
    let store = open_keeping_three_days(folder.path(), &time);
    let right_time = time.clock().wall_time();
    time.set_wall_time(right_time - 100 * HOUR);
    store.delete_expired().unwrap();
    fill(&store, "A", 50);
    store.checkpoint().unwrap();
    let false_time = SystemTime::from(&time.clock().local_time());
    for path in files(&folder.path().join("commitlog")).into_keys() {
        fs::File::open(path)
            .unwrap()
            .set_modified(false_time)
            .unwrap();
    }

    time.set_wall_time(right_time);
    store.delete_expired().unwrap();
    assert_eq!(bodies(&store, "A").len(), 50);
}

#[test]
fn keys_are_found_on_both_sides_of_a_clock_that_was_set_back() {
    let folder = scratch();
    let time = FakeClock::default();
    let store = open_with_clock(folder.path(), &time);
    send(&store, "A", "other").unwrap();
    time.advance(HOUR / 60);
    let before = time.clock().wall_time();
    send(&store, "A", "key before").unwrap();
    let after = before - HOUR;
    time.set_wall_time(after);
    send(&store, "A", "key after").unwrap();

    for (time, body) in [(before, "key before"), (after, "key after")] {
        let found = store
            .find_by_key("A", "key", time..=time, ReadLimits::new(9, 9999))
            .unwrap();
        assert_eq!(
            Vec::from_iter(bodies_by_offset(&found).into_values()),
            [body]
        );
    }
}

#[test]
fn a_deletion_that_waits_for_the_disk_holds_up_no_other_topic() {
    let folder = scratch();
    let meeting = Arc::new(Barrier::new(2));
    let disks_side = meeting.clone();
    let is_first = AtomicBool::new(true);
    let disk = Disk::observed(move |path, _| {
        if path.to_string_lossy().contains("tombstones") && is_first.swap(false, SeqCst) {
            disks_side.wait();
            disks_side.wait();
        }
        Ok(())
    });
    let store = open(Config {
        disk,
        ..config(folder.path())
    });
    send(&store, "A", "deleted").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _fence = store.fence_topic("A");
            store.delete_topic(EPOCH, "A").unwrap();
        });
        meeting.wait();
        send(&store, "B", "meanwhile").unwrap();
        meeting.wait();
    });
    assert!(bodies(&store, "A").is_empty());
    assert_eq!(bodies(&store, "B"), ["meanwhile"]);
}

#[test]
fn two_passes_of_retention_at_once_delete_each_file_once() {
    let folder = scratch();
    let store = open(config(folder.path()));
    store.tune(Tuning {
        force_ratio: Some(-1.0),
        ..Tuning::default()
    });
    for _ in 0..20 {
        fill(&store, "A", 100);
        store.checkpoint().unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| store.delete_expired().unwrap());
            store.delete_expired().unwrap();
        });
        assert!(!bodies(&store, "A").is_empty());
    }
}

#[test]
fn each_of_many_deletions_costs_the_same_and_survives_a_crash() {
    const TOPICS: usize = 1000;
    let folder = scratch();
    let written = Arc::new(AtomicU64::new(0));
    let counter = written.clone();
    let disk = Disk::observed(move |path, change| {
        if let Change::Write { bytes, .. } = change
            && path.to_string_lossy().contains("tombstones")
        {
            counter.fetch_add(bytes.len() as u64, SeqCst);
        }
        Ok(())
    });
    let store = open(Config {
        disk,
        ..config(folder.path())
    });
    let topics = || (0..TOPICS).map(|number| format!("T{number}"));
    for topic in topics() {
        append(&store, &draft(&topic, "deleted")).unwrap();
        store.delete_topic(EPOCH, &topic).unwrap();
    }
    assert!(written.load(SeqCst) < 500 * TOPICS as u64);
    drop(store);

    let store = open(config(folder.path()));
    for topic in topics() {
        assert!(
            read_records(&store, &topic, QueueId::ZERO)
                .unwrap()
                .is_empty()
        );
    }
    close(store);
    assert!(
        !folder
            .path()
            .join("retrorocket/tombstones.journal")
            .exists()
    );
    assert_eq!(open(config(folder.path())).tombstones().count(), TOPICS);
}

#[test]
fn only_the_last_line_of_the_deletions_journal_may_be_torn() {
    let folder = scratch();
    let store = open(config(folder.path()));
    for topic in (0..70).map(|number| format!("T{number}")) {
        append(&store, &draft(&topic, "deleted")).unwrap();
        store.delete_topic(EPOCH, &topic).unwrap();
    }
    drop(store);
    let path = folder.path().join("retrorocket/tombstones.journal");
    let journal = fs::read_to_string(&path).unwrap();

    fs::write(&path, journal.replacen('[', "?", 1)).unwrap();
    assert_fails_with(Store::open(config(folder.path())), "line 1 of");
    fs::write(&path, journal + "[\"Torn").unwrap();
    assert_eq!(open(config(folder.path())).tombstones().count(), 70);
}

#[test]
fn a_deleted_topics_queues_are_freed_and_keep_their_numbering() {
    let folder = scratch();
    let store = open(config(folder.path()));
    fill(&store, "A", 3);
    fill(&store, "Unlisted", 1);
    store.delete_topic(EPOCH, "A").unwrap();
    store.drain().unwrap();
    store.queues().retire(|_| true);
    assert_eq!(store.queues().all().len(), 1);

    send(&store, "A", "again").unwrap();
    let expected = [(QueueOffset::new(3), "again".into())];
    assert_eq!(read_all(&store, first_queue("A")), expected.into());
}
