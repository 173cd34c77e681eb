//! Random operations, checked against a map of lists.

use std::collections::BTreeSet;

use retrorocket_message::record::sys_flag;

use super::*;

pub(crate) const QUEUES: [(&str, u32); 4] = [("A", 0), ("A", 1), ("B", 0), ("%RETRY%g", 0)];

pub(crate) fn random_messages(
    random: &mut fastrand::Rng,
    serial: &mut u32,
) -> Vec<(&'static str, u32, String)> {
    let message = |random: &mut fastrand::Rng| {
        let (topic, queue) = random.choice(QUEUES).unwrap();
        *serial += 1;
        let padding = if random.u8(..8) == 0 {
            random.usize(..1500)
        } else {
            random.usize(..40)
        };
        (topic, queue, format!("m{serial} {}", "x".repeat(padding)))
    };
    let (count, mut message) = (random.usize(1..8), message);
    (0..count).map(|_| message(random)).collect()
}

type ByOffset = BTreeMap<u64, (u64, String)>;

#[derive(Default)]
struct Model {
    /// By queue offset: the log offset and the body.
    queues: BTreeMap<(&'static str, u32), ByOffset>,
    ends: BTreeMap<(&'static str, u32), u64>,
    deleted: Vec<(&'static str, String)>,
    open: BTreeSet<u64>,
}

impl Model {
    fn compare(&self, store: &Store) {
        for key @ (topic, id) in QUEUES {
            let live = self
                .queues
                .get(&key)
                .into_iter()
                .flatten()
                .filter(|(_, (at, _))| *at >= store.log_start());
            let expected: BTreeMap<u64, String> = live
                .map(|(offset, (_, body))| (*offset, body.clone()))
                .collect();
            assert_eq!(read_all(store, topic, id), expected);
            for (offset, body) in expected.iter().step_by(5) {
                assert_eq!(
                    bodies_by_offset(&find(store, topic, body)),
                    BTreeMap::from([(*offset, body.clone())])
                );
            }
        }
        self.deleted
            .iter()
            .for_each(|(topic, body)| assert_eq!(find(store, topic, body), b""));
        assert_eq!(
            store.open_transactions(0, 999),
            Vec::from_iter(self.open.range(store.log_start()..).copied())
        );
    }
}

#[test]
fn random_operations_match_the_model() {
    for seed in seeds(40) {
        println!("seed {seed}");
        let (folder, mut random, mut model, mut serial) = (
            scratch(),
            fastrand::Rng::with_seed(seed),
            Model::default(),
            0,
        );
        let mut store = Store::open(config(folder.path())).unwrap();
        for _ in 0..150 {
            match random.u8(..30) {
                0 => store.checkpoint().unwrap(),
                1 => store.catch_up().unwrap(),
                choice @ 2..=5 => {
                    if choice == 2 {
                        store.close().unwrap();
                    }
                    drop(store);
                    if choice == 3 && store_has_all_files(folder.path()) {
                        std::fs::remove_dir_all(folder.path().join("consumequeue")).ok();
                    }
                    assert_eq!(problems(config(folder.path())), [""; 0]);
                    store = Store::open(config(folder.path())).unwrap();
                    model.compare(&store);
                }
                6 => {
                    store.delete_topic("A").unwrap();
                    let lives =
                        [0, 1].map(|id| model.queues.remove(&("A", id)).unwrap_or_default());
                    model.deleted.extend(
                        lives
                            .iter()
                            .filter_map(|life| Some(("A", life.values().last()?.1.clone()))),
                    );
                }
                7 if seed % 2 == 0 => {
                    store.tune(Tuning {
                        force_ratio: Some(-1.0),
                        ..Tuning::default()
                    });
                    store.retire(jiff::Zoned::now()).unwrap();
                }
                8 => {
                    let end = store
                        .append_one(
                            &Draft {
                                sys_flag: sys_flag::PREPARED,
                                ..draft("T", 0, "half")
                            },
                            b"",
                        )
                        .unwrap();
                    model.open.insert(end - 96);
                }
                9 => {
                    let Some(prepared_offset) =
                        model.open.pop_last().filter(|at| *at >= store.log_start())
                    else {
                        continue;
                    };
                    let decision = Draft {
                        sys_flag: sys_flag::COMMITTED,
                        prepared_offset,
                        ..draft("T", 0, "half")
                    };
                    store.append_one(&decision, b"").unwrap();
                    assert!(matches!(
                        store.append_one(&decision, b""),
                        Err(AppendError::Decided)
                    ));
                }
                _ => {
                    let messages = random_messages(&mut random, &mut serial);
                    send_all(&store, &messages).unwrap();
                    for (topic, id, body) in messages {
                        let at = Record::parse(&find(&store, topic, &body))
                            .unwrap()
                            .log_offset();
                        let end = model.ends.entry((topic, id)).or_default();
                        model
                            .queues
                            .entry((topic, id))
                            .or_default()
                            .insert(*end, (at, body));
                        *end += 1;
                    }
                }
            }
        }
        model.compare(&store);
    }
}

/// A queue whose records have all expired can only be rebuilt from a log that still has them.
fn store_has_all_files(root: &Path) -> bool {
    root.join("commitlog/00000000000000000000").exists()
}

#[test]
fn a_replica_ends_up_with_the_same_messages() {
    let (folders, mut random, mut serial) =
        ([scratch(), scratch()], fastrand::Rng::with_seed(1), 0);
    let master = Store::open(config(folders[0].path())).unwrap();
    (0..60)
        .for_each(|_| _ = send_all(&master, &random_messages(&mut random, &mut serial)).unwrap());
    let replica = Store::open(Config {
        is_replica: true,
        ..config(folders[1].path())
    })
    .unwrap();
    let mut pending = Vec::new();
    while replica.log_end() < master.log_end() {
        master
            .copy_log(
                replica.log_end() + pending.len() as u64,
                random.usize(1..700),
                &mut pending,
            )
            .unwrap();
        pending.drain(..replica.append_copied(replica.log_end(), &pending).unwrap());
    }
    QUEUES.iter().for_each(|&(topic, id)| {
        assert_eq!(read_all(&replica, topic, id), read_all(&master, topic, id))
    });
    let refusal = replica
        .append_copied(replica.log_end(), &[7; 100])
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("magic"), "{refusal}");
}

#[test]
fn retention_waits_for_age_and_hour_and_keeps_the_queues_position() {
    let folder = scratch();
    let store = Store::open(config(folder.path())).unwrap();
    send(&store, "Old", "first").unwrap();
    (0..100).for_each(|n| _ = send(&store, "A", &format!("m{n}")).unwrap());
    store.checkpoint().unwrap();
    let later =
        |hours: i64| jiff::Zoned::now().saturating_add(jiff::SignedDuration::from_hours(hours));
    let keep_for = std::time::Duration::from_secs(48 * 3600);
    store.tune(Tuning {
        keep_for,
        delete_hours: vec![later(24).hour(), later(72).hour()],
        ..Tuning::default()
    });
    for (hours, start) in [(24, 0), (60, 0), (72, 8002)] {
        store.retire(later(hours)).unwrap();
        assert_eq!(store.log_start(), start, "after {hours} hours");
    }
    store.close().unwrap();
    drop(store);
    assert_eq!(
        Store::open(config(folder.path()))
            .unwrap()
            .queue("Old", 0)
            .range(),
        1..1
    );
}

#[test]
fn unsynced_messages_are_invisible_under_sync_flush() {
    let folder = scratch();
    let store = Store::open(Config {
        flush: FlushPolicy::BeforeVisible,
        ..config(folder.path())
    })
    .unwrap();
    send(&store, "A", "one").unwrap();
    assert_eq!(
        (bodies(&store, "A").len(), find(&store, "A", "one").len()),
        (0, 0)
    );
    store.sync().unwrap();
    assert_eq!(bodies(&store, "A"), ["one"]);
}

#[test]
fn colliding_key_hashes_are_told_apart() {
    let folder = scratch();
    let store = Store::open(config(folder.path())).unwrap();
    ["Aa", "BB"]
        .iter()
        .for_each(|key| _ = send(&store, "A", key).unwrap());
    assert_eq!(
        Vec::from_iter(bodies_by_offset(&find(&store, "A", "Aa")).into_values()),
        ["Aa"]
    );
}
