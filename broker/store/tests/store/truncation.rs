//! Cutting a follower's log.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use retrorocket_message::{LogOffset, QueueOffset};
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
