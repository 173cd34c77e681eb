//! Cutting a follower's log.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::disk::Disk;
use retrorocket_store::*;

use crate::support::*;

const KEPT: u64 = 40;

fn replica(root: &Path, disk: Disk) -> Store {
    open(Config {
        is_replica: true,
        disk,
        ..config(root)
    })
}

/// A disk that fails every change once `changes_left` has run out.
fn crashing_disk(changes_left: Arc<AtomicUsize>) -> Disk {
    Disk::observed(move |_, _| {
        match changes_left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => Ok(()),
            Err(_) => Err(io::Error::other("crash")),
        }
    })
}

fn kept_bodies() -> Vec<String> {
    (0..KEPT).map(|number| format!("kept{number}")).collect()
}

/// Returns where the tail starts. The tail spans files, and holds a commit, a queue of its own and
/// a deletion.
fn fill(store: &Store) -> LogOffset {
    for body in kept_bodies() {
        send(store, "T", &body).unwrap();
    }
    let prepared = prepare(store, "T", "prepared");
    let tail = store.log().end();
    commit(store, "T", prepared).unwrap();
    for number in 0..80 {
        send(store, ["T", "Tail"][number % 2], &format!("cut{number}")).unwrap();
    }
    store.delete_topic(EPOCH, "Gone").unwrap();
    tail
}

fn assert_tail_is_gone(store: &Store) {
    assert_eq!(bodies(store, "T"), kept_bodies());
    assert!(bodies(store, "Tail").is_empty());
    assert_eq!(store.transactions().open_count(), 1);
    assert!(find(store, "T", "cut0").is_empty());
    assert!(!find(store, "T", "kept39").is_empty());
}

fn assert_takes_new_messages(store: Store, root: &Path) {
    store.lead(EPOCH).unwrap();
    send(&store, "T", "new").unwrap();
    send(&store, "Gone", "new").unwrap();
    drop(store);
    let store = replica(root, Disk::default());
    assert_eq!(
        read_all(&store, first_queue("T")).pop_last(),
        Some((QueueOffset::new(KEPT), "new".into()))
    );
    assert_eq!(bodies(&store, "Gone"), ["new"]);
    close(store);
    assert_checks_clean(config(root));
}

#[test]
fn a_cut_that_stops_at_any_write_can_be_repeated() {
    for allowed in 0.. {
        println!("{allowed} changes are allowed");
        let folder = scratch();
        let changes_left = Arc::new(AtomicUsize::new(usize::MAX));
        let mut store = replica(folder.path(), crashing_disk(changes_left.clone()));
        let tail = fill(&store);
        store.follow();
        changes_left.store(allowed, SeqCst);
        let has_crashed = store.truncate(tail).is_err();
        changes_left.store(usize::MAX, SeqCst);
        if has_crashed {
            drop(store);
            store = replica(folder.path(), Disk::default());
            store.truncate(tail).unwrap();
        }

        assert_tail_is_gone(&store);
        assert_takes_new_messages(store, folder.path());
        if !has_crashed {
            assert!(allowed > 20);
            return;
        }
    }
}

#[test]
fn a_queue_keeps_its_position_when_its_only_live_message_is_cut() {
    let folder = scratch();
    let store = replica(folder.path(), Disk::default());
    let entries_in_a_file = store.config().queue_file_entries;
    for _ in 0..entries_in_a_file {
        send(&store, "Quiet", "expired").unwrap();
    }
    for _ in 0..200 {
        send(&store, "Busy", "filler").unwrap();
    }
    let tail = store.log().end();
    send(&store, "Quiet", "cut").unwrap();
    store.checkpoint().unwrap();
    store.tune(Tuning {
        force_ratio: Some(-1.0),
        ..Tuning::default()
    });
    store.delete_expired().unwrap();
    assert_eq!(bodies(&store, "Quiet"), ["cut"]);

    store.follow();
    store.truncate(tail).unwrap();
    close(store);
    let store = replica(folder.path(), Disk::default());
    let position = QueueOffset::new(entries_in_a_file);
    assert_eq!(
        store.queues().range("Quiet", QueueId::ZERO),
        position..position
    );
}

#[test]
fn a_log_that_is_emptied_is_kept_whole_wherever_a_crash_comes() {
    for changes in 0.. {
        let folder = scratch();
        let changes_left = Arc::new(AtomicUsize::new(usize::MAX));
        let store = replica(folder.path(), crashing_disk(changes_left.clone()));
        fill(&store);
        store.checkpoint().unwrap();
        store.follow();
        let log_files: Vec<_> = files(&store.config().log_folder).into_values().collect();

        changes_left.store(changes, SeqCst);
        let result = store.clear();
        drop(store);
        let store = replica(folder.path(), Disk::default());
        assert!(
            bodies(&store, "T")
                .iter()
                .zip(kept_bodies())
                .all(|(found, sent)| *found == sent)
        );
        if let Ok(kept) = result {
            assert!(store.log().is_empty());
            assert_eq!(store.transactions().open_count(), 0);
            assert_eq!(files(&kept).into_values().collect::<Vec<_>>(), log_files);
            return;
        }
    }
}
