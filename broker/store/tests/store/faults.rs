//! Writes and syncs that fail, and appends that are refused.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use retrorocket_message::QueueOffset;
use retrorocket_message::properties::Labels;
use retrorocket_service::disk::{Change, Disk};
use retrorocket_store::*;

use crate::support::*;

/// A disk that is full for one write or creation, when `countdown` reaches zero.
fn briefly_full_disk(countdown: Arc<AtomicU64>) -> Disk {
    Disk::observed(move |path, change| {
        let needs_space = matches!(change, Change::Write { .. } | Change::Create { .. });
        if !needs_space || countdown.fetch_sub(1, SeqCst) != 0 {
            return Ok(());
        }
        // A full disk takes part of a write before it fails.
        if let Change::Write { at, bytes } = change {
            let file = std::fs::File::options().write(true).open(path)?;
            file.write_all_at(&bytes[..bytes.len() * 3 / 4], at)?;
        }
        Err(io::ErrorKind::StorageFull.into())
    })
}

#[track_caller]
fn assert_holds_exactly(store: &Store, accepted: &[Message]) {
    for queue in QUEUES {
        let bodies = accepted
            .iter()
            .filter(|sent| sent.queue == queue)
            .map(|sent| sent.body.clone());
        let expected = (0..).map(QueueOffset::new).zip(bodies).collect();
        assert_eq!(read_all(store, queue), expected);
    }
    for Message { queue, body } in accepted {
        assert_eq!(bodies_by_offset(&find(store, queue.topic, body)).len(), 1);
    }
}

#[test]
fn a_refused_batch_never_appears_and_writes_resume() {
    for seed in seeds(60) {
        let mut generator = Generator::new(seed);
        let folder = scratch();
        let countdown = Arc::new(AtomicU64::new(u64::MAX));
        let store = open(Config {
            disk: briefly_full_disk(countdown.clone()),
            ..config(folder.path())
        });
        let mut accepted = Vec::new();
        let mut refusals = 0;
        for step in 0..120 {
            countdown.store(generator.random.u64(..6), SeqCst);
            let messages = generator.messages();
            match send_all(&store, &messages) {
                Ok(_) => accepted.extend(messages),
                Err(AppendError::Unavailable(_)) => refusals += 1,
                Err(other) => panic!("{other}"),
            }
            // Either may fail, and must lose nothing if it does.
            _ = if step % 3 == 0 {
                store.drain()
            } else {
                store.checkpoint()
            };
        }
        countdown.store(u64::MAX, SeqCst);
        assert!(refusals > 0);
        assert!(!accepted.is_empty());

        assert_holds_exactly(&store, &accepted);
        drop(store);
        assert_holds_exactly(&open(config(folder.path())), &accepted);
    }
}

#[test]
fn a_failed_sync_is_final() {
    let folder = scratch();
    let fails_next_sync = Arc::new(AtomicBool::new(false));
    let switch = fails_next_sync.clone();
    let disk = Disk::observed(move |_, change| match change {
        Change::Sync if switch.swap(false, SeqCst) => Err(io::Error::other("the disk is gone")),
        _ => Ok(()),
    });
    let store = open(Config {
        disk,
        flush: FlushPolicy::BeforeVisible,
        ..config(folder.path())
    });
    send(&store, "A", "one").unwrap();
    fails_next_sync.store(true, SeqCst);
    assert_fails_with(store.sync(), "the disk is gone");

    assert_fails_with(store.sync(), "the disk is gone");
    assert_fails_with(store.close(), "the disk is gone");
    assert_fails_with(send(&store, "A", "two"), "the disk is gone");
    assert_eq!(store.log().synced_end().get(), 0);
    assert!(bodies(&store, "A").is_empty());
}

#[test]
fn the_watermark_stops_and_resumes_writes() {
    let folder = scratch();
    let store = open(config(folder.path()));
    store.tune(Tuning {
        refuse_ratio: -1.0,
        ..Tuning::default()
    });
    store.check_space().unwrap();
    assert_fails_with(send(&store, "A", "one"), folder.path().to_str().unwrap());

    store.tune(Tuning {
        refuse_ratio: 2.0,
        ..Tuning::default()
    });
    store.check_space().unwrap();
    send(&store, "A", "two").unwrap();
    assert_eq!(bodies(&store, "A"), ["two"]);
}

#[test]
fn only_the_epoch_that_leads_may_write() {
    let folder = scratch();
    let store = open(config(folder.path()));
    store.lead(EPOCH.next()).unwrap();
    assert!(matches!(
        send(&store, "A", "late"),
        Err(AppendError::Deposed)
    ));
    assert_fails_with(store.delete_topic(EPOCH, "A"), "no longer the master");
    store.follow();
    assert!(matches!(
        send(&store, "A", "late"),
        Err(AppendError::Deposed)
    ));
    assert!(store.log().is_empty());
}

#[test]
fn records_that_java_would_choke_on_are_refused() {
    let folder = scratch();
    let store = open(Config {
        log_file_bytes: 60_000,
        ..config(folder.path())
    });
    let mut batch = store.new_batch();
    let mut stage = |body: &str, properties: &str| {
        store.stage(
            &mut batch,
            &draft("A", body),
            properties.as_bytes(),
            &Labels::default(),
        )
    };
    assert_fails_with(
        stage("", &format!("note\x01{}\x02", "字".repeat(12_000))),
        "32767",
    );
    assert_fails_with(stage(&"x".repeat(60_000), ""), "59992");
    assert_eq!(batch.byte_length(), 0);
}
