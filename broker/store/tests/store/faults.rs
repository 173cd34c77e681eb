//! Writes and syncs that fail.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use retrorocket_service::files::load_json;

use super::model::{QUEUES, random_messages};
use super::*;

#[test]
fn a_refused_batch_never_appears_and_writes_resume() {
    for seed in seeds(60) {
        println!("seed {seed}");
        let (folder, mut random, mut serial) = (scratch(), fastrand::Rng::with_seed(seed), 0);
        let countdown = Arc::new(AtomicU64::new(u64::MAX));
        let left = countdown.clone();
        let disk = Disk::observed(move |path, change| match change {
            Change::Write { .. } | Change::Create { .. } if left.fetch_sub(1, SeqCst) == 0 => {
                // A full disk takes part of a write before it fails.
                if let Change::Write { at, bytes } = change {
                    std::fs::File::options()
                        .write(true)
                        .open(path)?
                        .write_all_at(&bytes[..bytes.len() * 3 / 4], at)?;
                }
                Err(io::ErrorKind::StorageFull.into())
            }
            _ => Ok(()),
        });
        let store = Store::open(Config {
            disk,
            ..config(folder.path())
        })
        .unwrap();
        let (mut accepted, mut refusals) = (Vec::new(), 0);
        for step in 0..120 {
            countdown.store(random.u64(..6), SeqCst);
            let messages = random_messages(&mut random, &mut serial);
            match send_all(&store, &messages) {
                Ok(_) => accepted.extend(messages),
                Err(error) => refusals += usize::from(matches!(error, AppendError::Unavailable(_))),
            }
            _ = if step % 3 == 0 {
                store.catch_up()
            } else {
                store.checkpoint()
            };
        }
        countdown.store(u64::MAX, SeqCst);
        assert!(refusals > 0 && !accepted.is_empty());
        let compare = |store: &Store| {
            for (topic, id) in QUEUES {
                let expected = accepted
                    .iter()
                    .filter(|sent| (sent.0, sent.1) == (topic, id))
                    .map(|sent| sent.2.clone());
                assert_eq!(read_all(store, topic, id), (0..).zip(expected).collect());
            }
            accepted.iter().for_each(|(topic, _, body)| {
                assert_eq!(bodies_by_offset(&find(store, topic, body)).len(), 1)
            });
        };
        compare(&store);
        drop(store);
        compare(&Store::open(config(folder.path())).unwrap());
    }
}

#[test]
fn a_failed_sync_is_final() {
    let (folder, failing) = (scratch(), Arc::new(AtomicBool::new(false)));
    let fails = failing.clone();
    let disk = Disk::observed(move |_, change| match change {
        Change::Sync if fails.swap(false, SeqCst) => Err(io::Error::other("the disk is gone")),
        _ => Ok(()),
    });
    let store = Store::open(Config {
        disk,
        flush: FlushPolicy::BeforeVisible,
        ..config(folder.path())
    })
    .unwrap();
    send(&store, "A", "one").unwrap();
    failing.store(true, SeqCst);
    assert!(store.sync().is_err() && store.sync().is_err() && store.close().is_err());
    assert_eq!((store.synced_end(), bodies(&store, "A").len()), (0, 0));
    assert!(
        send(&store, "A", "two")
            .unwrap_err()
            .to_string()
            .contains("the disk is gone")
    );
}

#[test]
fn the_watermark_stops_and_resumes_writes() {
    let folder = scratch();
    let store = Store::open(config(folder.path())).unwrap();
    store.tune(Tuning {
        refuse_ratio: -1.0,
        ..Tuning::default()
    });
    store.watch_space().unwrap();
    assert!(
        send(&store, "A", "one")
            .unwrap_err()
            .to_string()
            .contains(folder.path().to_str().unwrap())
    );
    store.tune(Tuning {
        refuse_ratio: 2.0,
        ..Tuning::default()
    });
    store.watch_space().unwrap();
    send(&store, "A", "two").unwrap();
    assert_eq!(bodies(&store, "A"), ["two"]);
}

#[test]
fn records_that_java_would_choke_on_are_refused() {
    let folder = scratch();
    let store = Store::open(Config {
        log_file_bytes: 60_000,
        ..config(folder.path())
    })
    .unwrap();
    let properties = format!("note\x01{}\x02", "字".repeat(12_000));
    assert!(
        store
            .append_one(&draft("A", 0, ""), properties.as_bytes())
            .unwrap_err()
            .to_string()
            .contains("32767")
    );
    assert!(
        send(&store, "A", &format!("k {}", "x".repeat(60_000)))
            .unwrap_err()
            .to_string()
            .contains("59992")
    );
    assert_eq!(store.log_end(), 0);
}

#[test]
fn metadata_falls_back_to_its_backup_and_never_to_nothing() {
    let folder = scratch();
    let path = folder.path().join("numbers.json");
    [1, 2]
        .iter()
        .for_each(|number| Disk::default().save(&path, &[number]).unwrap());
    std::fs::write(&path, "[2").unwrap();
    assert_eq!(load_json::<Vec<i32>>(&path).unwrap(), Some(vec![1]));
    std::fs::write(folder.path().join("numbers.json.bak"), "").unwrap();
    assert!(
        load_json::<Vec<i32>>(&path)
            .unwrap_err()
            .to_string()
            .contains("numbers.json is damaged")
    );
}
