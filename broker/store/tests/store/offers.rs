//! Batches of several callers that share one write.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use retrorocket_message::properties::Labels;
use retrorocket_message::{Epoch, QueueOffset};
use retrorocket_service::disk::{Change, Disk};
use retrorocket_store::*;

use crate::support::*;

struct Caller {
    offer: Offer,
    batch: Batch,
}

impl Caller {
    /// Each body is its message's key too.
    fn offering(store: &Store, epoch: Epoch, topic: &str, bodies: &[&str]) -> Self {
        let mut batch = store.new_batch();
        for body in bodies {
            let properties = format!("KEYS\x01{body}\x02").into_bytes();
            let labels = Labels::of(&properties);
            store
                .stage(&mut batch, &draft(topic, body), &properties, &labels)
                .unwrap();
        }
        let offer = Offer::default();
        assert!(store.offer(&offer, epoch, &mut batch));
        Self { offer, batch }
    }

    /// Returns the queue offset of the last message.
    fn claim(&mut self, store: &Store) -> Result<u64, AppendError> {
        store.claim(&self.offer, &mut self.batch)?;
        Ok(self.batch.placed(self.batch.len() - 1).queue_offset.get())
    }
}

fn bodies(store: &Store, topic: &'static str) -> Vec<String> {
    read_all(store, first_queue(topic)).into_values().collect()
}

#[test]
fn the_first_claim_stores_all_offers_with_one_write() {
    let folder = scratch();
    let writes = Arc::new(AtomicU64::new(0));
    let counted = writes.clone();
    let disk = Disk::observed(move |_, change| {
        counted.fetch_add(matches!(change, Change::Write { .. }).into(), SeqCst);
        Ok(())
    });
    let store = open(Config {
        disk,
        ..config(folder.path())
    });
    let mut first = Caller::offering(&store, EPOCH, "A", &["a", "b"]);
    let mut second = Caller::offering(&store, EPOCH, "A", &["c"]);
    writes.store(0, SeqCst);
    assert_eq!(second.claim(&store).unwrap(), 2);
    assert_eq!(first.claim(&store).unwrap(), 1);
    assert_eq!(writes.load(SeqCst), 1);
    assert_eq!(bodies(&store, "A"), ["a", "b", "c"]);
    let by_key = bodies_by_offset(&find(&store, "A", "c"));
    assert_eq!(by_key[&QueueOffset::new(2)], "c");
}

#[test]
fn an_offer_from_another_epoch_fails_alone() {
    let folder = scratch();
    let store = open(config(folder.path()));
    let mut late = Caller::offering(&store, EPOCH, "A", &["late"]);
    let next_epoch = Epoch::new(1);
    store.lead(next_epoch).unwrap();
    let mut timely = Caller::offering(&store, next_epoch, "A", &["timely"]);
    assert_eq!(timely.claim(&store).unwrap(), 0);
    assert!(matches!(late.claim(&store), Err(AppendError::Deposed)));
    assert_eq!(bodies(&store, "A"), ["timely"]);
}

#[test]
fn a_failed_write_stores_no_offer_twice_and_none_that_was_refused() {
    let folder = scratch();
    let is_full = Arc::new(AtomicBool::new(false));
    let observed = is_full.clone();
    let disk = Disk::observed(move |_, change| match change {
        Change::Write { .. } if observed.load(SeqCst) => Err(io::ErrorKind::StorageFull.into()),
        _ => Ok(()),
    });
    let store = open(Config {
        disk,
        ..config(folder.path())
    });
    let mut refused = Caller::offering(&store, EPOCH, "A", &["refused"]);
    let mut later = Caller::offering(&store, EPOCH, "A", &["later"]);
    is_full.store(true, SeqCst);
    assert!(matches!(
        refused.claim(&store),
        Err(AppendError::Unavailable(_))
    ));
    is_full.store(false, SeqCst);
    assert_eq!(later.claim(&store).unwrap(), 0);
    assert_eq!(bodies(&store, "A"), ["later"]);
}

#[test]
fn every_thread_learns_where_its_own_messages_lie() {
    const THREADS: usize = 4;
    const ROUNDS: usize = 500;
    let folder = scratch();
    let store = open(config(folder.path()));
    let send_all = |thread: usize| {
        let send = |round| {
            let body = format!("{thread}-{round}");
            let mut caller = Caller::offering(&store, EPOCH, "A", &[&body]);
            std::thread::yield_now();
            (QueueOffset::new(caller.claim(&store).unwrap()), body)
        };
        Vec::from_iter((0..ROUNDS).map(send))
    };
    let told = std::thread::scope(|scope| {
        let threads = (0..THREADS).map(|thread| scope.spawn(move || send_all(thread)));
        let threads = Vec::from_iter(threads).into_iter();
        threads.flat_map(|thread| thread.join().unwrap()).collect()
    });
    let stored = read_all(&store, first_queue("A"));
    assert_eq!(stored.len(), THREADS * ROUNDS);
    assert_eq!(stored, told);
}
