//! Cutting a follower's log.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use retrorocket_message::record::sys_flag;

use super::*;

fn replica(root: &Path, disk: Disk) -> Store {
    Store::open(Config {
        is_replica: true,
        disk,
        ..config(root)
    })
    .unwrap()
}

/// Returns where the tail starts. It spans files, and holds a commit, a queue of its own and a deletion.
fn fill(store: &Store) -> u64 {
    (0..40).for_each(|number| _ = send(store, "T", &format!("kept{number}")).unwrap());
    let prepared_offset = store.log_end();
    let shared = store
        .append_one(
            &Draft {
                sys_flag: sys_flag::PREPARED,
                ..draft("T", 0, "prepared")
            },
            b"",
        )
        .unwrap();
    store
        .append_one(
            &Draft {
                sys_flag: sys_flag::COMMITTED,
                prepared_offset,
                ..draft("T", 0, "prepared")
            },
            b"",
        )
        .unwrap();
    (0..80).for_each(|number| {
        _ = send(store, ["T", "Tail"][number % 2], &format!("cut{number}")).unwrap()
    });
    store.delete_topic("Gone").unwrap();
    shared
}

#[test]
fn a_cut_that_stops_at_any_write_can_be_repeated() {
    let kept: Vec<String> = (0..40).map(|number| format!("kept{number}")).collect();
    for allowed in 0.. {
        let (folder, left) = (scratch(), Arc::new(AtomicUsize::new(usize::MAX)));
        let counter = left.clone();
        let spend = move |_: &Path, _: Change<'_>| {
            counter
                .fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1))
                .map(drop)
                .map_err(|_| std::io::Error::other("crash"))
        };
        let mut store = replica(folder.path(), Disk::observed(spend));
        let shared = fill(&store);
        store.follow();
        left.store(allowed, SeqCst);
        let is_whole = store.cut(shared).is_ok();
        left.store(usize::MAX, SeqCst);
        if !is_whole {
            drop(store);
            store = replica(folder.path(), Disk::default());
            store.cut(shared).unwrap();
        }
        assert_eq!(
            (
                bodies(&store, "T"),
                bodies(&store, "Tail"),
                store.open_transaction_count()
            ),
            (kept.clone(), vec![], 1),
            "{allowed}"
        );
        assert!(find(&store, "T", "cut0").is_empty() && !find(&store, "T", "kept39").is_empty());

        store.lead().unwrap();
        ["T", "Gone"]
            .iter()
            .for_each(|topic| _ = send(&store, topic, "new").unwrap());
        drop(store);
        let store = replica(folder.path(), Disk::default());
        assert_eq!(
            (read_all(&store, "T", 0).pop_last(), bodies(&store, "Gone")),
            (Some((40, "new".into())), vec!["new".into()]),
            "{allowed}"
        );
        store.close().unwrap();
        drop(store);
        assert_eq!(problems(config(folder.path())), [""; 0], "{allowed}");
        if is_whole {
            return assert!(allowed > 20);
        }
    }
}
