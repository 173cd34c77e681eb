//! Random operations, checked against a map of lists.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::clock::FakeClock;
use retrorocket_store::*;

use crate::support::*;

struct Stored {
    log_offset: LogOffset,
    body: String,
}

#[derive(Default)]
struct Model {
    queues: BTreeMap<QueueName, BTreeMap<QueueOffset, Stored>>,
    ends: BTreeMap<QueueName, QueueOffset>,
    deleted: Vec<Message>,
    open_transactions: BTreeSet<LogOffset>,
}

impl Model {
    fn send(&mut self, store: &Store, messages: Vec<Message>) {
        send_all(store, &messages).unwrap();
        for Message { queue, body } in messages {
            let log_offset = Record::parse(&find(store, queue.topic, &body))
                .unwrap()
                .log_offset();
            let end = self.ends.entry(queue).or_default();
            self.queues
                .entry(queue)
                .or_default()
                .insert(*end, Stored { log_offset, body });
            *end += 1;
        }
    }

    fn delete_topic(&mut self, store: &Store, topic: &str) {
        store.delete_topic(EPOCH, topic).unwrap();
        for (queue, mut messages) in self.queues.extract_if(.., |queue, _| queue.topic == topic) {
            if let Some((_, last)) = messages.pop_last() {
                self.deleted.push(Message {
                    queue,
                    body: last.body,
                });
            }
        }
    }

    fn commit_twice(&mut self, store: &Store) {
        let newest = self.open_transactions.pop_last();
        if let Some(prepared) = newest.filter(|offset| *offset >= store.log().start()) {
            commit(store, "T", prepared).unwrap();
            assert!(matches!(
                commit(store, "T", prepared),
                Err(AppendError::Decided)
            ));
        }
    }

    fn compare(&self, store: &Store) {
        let log_start = store.log().start();
        for queue in QUEUES {
            let mut expected = BTreeMap::new();
            for (offset, stored) in self.queues.get(&queue).into_iter().flatten() {
                if stored.log_offset >= log_start {
                    expected.insert(*offset, stored.body.clone());
                }
            }
            assert_eq!(read_all(store, queue), expected);
            for (offset, body) in expected.into_iter().step_by(5) {
                let found = bodies_by_offset(&find(store, queue.topic, &body));
                assert_eq!(found, BTreeMap::from([(offset, body)]));
            }
        }
        for Message { queue, body } in &self.deleted {
            assert_eq!(find(store, queue.topic, body), b"");
        }
        let expected: Vec<_> = self.open_transactions.range(log_start..).copied().collect();
        assert_eq!(
            store.transactions().open(LogOffset::ZERO, usize::MAX),
            expected
        );
    }

    fn reopen(&self, root: &Path) -> Store {
        assert_checks_clean(config(root));
        let store = open(config(root));
        self.compare(&store);
        store
    }
}

fn remove_queues_if_rebuildable(root: &Path) {
    // A queue whose records have all expired can only be rebuilt from a log that still has them.
    let queues = root.join("consumequeue");
    if root.join("commitlog/00000000000000000000").exists() && queues.exists() {
        std::fs::remove_dir_all(queues).unwrap();
    }
}

#[test]
fn random_operations_match_the_model() {
    for seed in seeds(40) {
        let mut generator = Generator::new(seed);
        let mut model = Model::default();
        let folder = scratch();
        let root = folder.path();
        let mut store = open(config(root));
        let has_retention = seed % 2 == 0;
        for _ in 0..150 {
            match generator.random.u8(..30) {
                0 => store.checkpoint().unwrap(),
                1 => store.drain().unwrap(),
                2 => {
                    close(store);
                    store = model.reopen(root);
                }
                3 => {
                    drop(store);
                    remove_queues_if_rebuildable(root);
                    store = model.reopen(root);
                }
                4 | 5 => {
                    drop(store);
                    store = model.reopen(root);
                }
                6 => model.delete_topic(&store, "A"),
                7 if has_retention => {
                    store.tune(Tuning {
                        force_ratio: Some(-1.0),
                        ..Tuning::default()
                    });
                    store.delete_expired().unwrap();
                }
                8 => {
                    model.open_transactions.insert(prepare(&store, "T", "half"));
                }
                9 => model.commit_twice(&store),
                _ => model.send(&store, generator.messages()),
            }
        }
        model.compare(&store);
    }
}

#[test]
fn a_follower_ends_up_with_the_same_messages() {
    let mut generator = Generator::new(1);
    let master_folder = scratch();
    let master = open(config(master_folder.path()));
    for _ in 0..60 {
        send_all(&master, &generator.messages()).unwrap();
    }

    let follower_folder = scratch();
    let follower = Store::open(Config {
        is_replica: true,
        ..config(follower_folder.path())
    })
    .unwrap();
    let mut received = Vec::new();
    while follower.log().end() < master.log().end() {
        let next = follower.log().end() + received.len() as u64;
        master
            .log()
            .copy(next, generator.random.usize(1..700), &mut received)
            .unwrap();
        let stored = follower
            .append_copied(follower.log().end(), &received)
            .unwrap();
        received.drain(..stored);
    }
    for queue in QUEUES {
        assert_eq!(read_all(&follower, queue), read_all(&master, queue));
    }
    assert_fails_with(
        follower.append_copied(follower.log().end(), &[7; 100]),
        "magic",
    );
}

#[test]
fn retention_waits_for_age_and_hour_and_keeps_the_queues_position() {
    const HOUR: Duration = Duration::from_secs(3600);
    let folder = scratch();
    let time = FakeClock::default();
    let store = open(Config {
        clock: time.clock(),
        ..config(folder.path())
    });
    send(&store, "Old", "first").unwrap();
    for number in 0..100 {
        send(&store, "A", &format!("m{number}")).unwrap();
    }
    store.checkpoint().unwrap();
    let hour_after = |hours: u32| {
        time.clock()
            .local_time()
            .saturating_add(HOUR * hours)
            .hour()
    };
    let delete_hours = vec![hour_after(24), hour_after(72)];
    store.tune(Tuning {
        keep_for: HOUR * 48,
        delete_hours,
        ..Tuning::default()
    });
    let log_start_after = |hours: u32| {
        time.advance(HOUR * hours);
        store.delete_expired().unwrap();
        store.log().start().get()
    };
    assert_eq!(
        log_start_after(24),
        0,
        "it is the hour, but nothing has expired"
    );
    assert_eq!(
        log_start_after(36),
        0,
        "files have expired, but it is not the hour"
    );
    assert_eq!(log_start_after(12), 2 * LOG_FILE_BYTES);

    close(store);
    let range = open(config(folder.path()))
        .queues()
        .range("Old", QueueId::ZERO);
    assert_eq!(range, QueueOffset::new(1)..QueueOffset::new(1));
}

#[test]
fn unsynced_messages_are_invisible_under_sync_flush() {
    let folder = scratch();
    let store = open(Config {
        flush: FlushPolicy::BeforeVisible,
        ..config(folder.path())
    });
    send(&store, "A", "one").unwrap();
    assert!(bodies(&store, "A").is_empty());
    assert!(find(&store, "A", "one").is_empty());
    store.sync().unwrap();
    assert_eq!(bodies(&store, "A"), ["one"]);
}

#[test]
fn colliding_key_hashes_are_told_apart() {
    let folder = scratch();
    let store = open(config(folder.path()));
    send(&store, "A", "Aa").unwrap();
    send(&store, "A", "BB").unwrap();
    let found = bodies_by_offset(&find(&store, "A", "Aa"));
    assert_eq!(Vec::from_iter(found.into_values()), ["Aa"]);
}
