//! Power losses at any moment, recovery's own included. Moments are steps of a recording.

use std::collections::HashMap;
use std::ops::Range;

use retrorocket_message::QueueOffset;
use retrorocket_store::*;

use crate::simulated_disk::Recording;
use crate::support::*;

/// Opening a store takes about this many steps.
const RECOVERY_STEPS: usize = 30;

struct Sent {
    queue: QueueName,
    offset: QueueOffset,
    body: String,
    synced_at: Option<usize>,
    /// From when its topic's deletion began until that was acknowledged.
    deletion: Option<Range<usize>>,
}

/// Runs random work, with restarts among it, and adds what it sends to `sent`.
fn work(config: &Config, recording: &Recording, generator: &mut Generator, sent: &mut Vec<Sent>) {
    let mut store = open(config.clone());
    let end_of = |queue: QueueName| (queue, store.queues().range(queue.topic, queue.id).end);
    let mut ends = HashMap::from(QUEUES.map(end_of));
    for _ in 0..25 {
        match generator.random.u8(..16) {
            0 => store.checkpoint().unwrap(),
            1 => store.drain().unwrap(),
            2 => {
                close(store);
                store = open(config.clone());
            }
            3 => {
                let began = recording.step();
                store.delete_topic(EPOCH, "A").unwrap();
                for sent in sent.iter_mut().filter(|sent| sent.queue.topic == "A") {
                    sent.deletion.get_or_insert(began..recording.step());
                }
            }
            4..=6 => {
                store.sync().unwrap();
                for sent in sent.iter_mut() {
                    sent.synced_at.get_or_insert(recording.step());
                }
            }
            _ => {
                let messages = generator.messages();
                send_all(&store, &messages).unwrap();
                for Message { queue, body } in messages {
                    let end = ends.get_mut(&queue).unwrap();
                    sent.push(Sent {
                        queue,
                        offset: *end,
                        body,
                        synced_at: None,
                        deletion: None,
                    });
                    *end += 1;
                }
            }
        }
    }
}

/// Checks a store that lost power at `step`, and returns what it holds.
fn judge(store: &Store, sent: &[Sent], step: usize) -> Vec<Sent> {
    let mut survivors = Vec::new();
    for queue in QUEUES {
        let mut stored = read_all(store, queue);
        let range = store.queues().range(queue.topic, queue.id);
        assert_eq!(
            stored.len() as u64,
            range.end.distance_from(range.start),
            "a queue has a gap"
        );
        for sent in sent.iter().filter(|sent| sent.queue == queue) {
            let found = stored.remove(&sent.offset);
            let by_key = bodies_by_offset(&find(store, queue.topic, &sent.body));
            assert_eq!(
                by_key.into_values().next(),
                found,
                "the key of {}",
                sent.body
            );
            let Some(body) = found else {
                let was_synced = sent.synced_at.is_some_and(|synced| synced <= step);
                let may_be_deleted = sent
                    .deletion
                    .as_ref()
                    .is_some_and(|deletion| deletion.start < step);
                assert!(may_be_deleted || !was_synced, "{} is lost", sent.body);
                continue;
            };
            let is_deleted = sent
                .deletion
                .as_ref()
                .is_some_and(|deletion| deletion.end <= step);
            assert!(!is_deleted, "{} came back after its deletion", sent.body);
            assert_eq!(body, sent.body);
            survivors.push(Sent {
                queue,
                offset: sent.offset,
                body,
                synced_at: Some(0),
                deletion: None,
            });
        }
        assert!(stored.is_empty(), "nobody sent {stored:?}");
    }
    survivors
}

#[test]
fn nothing_synced_is_lost_and_nothing_wrong_is_served() {
    for seed in seeds(60) {
        let mut generator = Generator::new(seed);
        let flush = if seed % 2 == 0 {
            FlushPolicy::BeforeVisible
        } else {
            FlushPolicy::Background
        };
        let mut folder = scratch();
        let mut sent = Vec::new();
        // Each round starts on what the last one left, so recovery itself loses power too.
        for round in 0..3 {
            let recording = Recording::start(folder.path());
            let recorded = Config {
                flush,
                disk: recording.disk(),
                ..config(folder.path())
            };
            work(&recorded, &recording, &mut generator, &mut sent);

            let random = &mut generator.random;
            let mut survivors = Vec::new();
            let mut last_loss = (0, 0);
            for _ in 0..6 {
                let is_during_recovery = random.u8(..4) == 0;
                let step = random.usize(
                    ..if is_during_recovery {
                        RECOVERY_STEPS
                    } else {
                        recording.step() + 1
                    },
                );
                let image = random.u64(..);
                println!(
                    "round {round}, power loss at {step} of {}",
                    recording.step()
                );
                let left = scratch();
                recording.lay_out(step, image, left.path());
                survivors = judge(&open(config(left.path())), &sent, step);
                assert_checks_clean(config(left.path()));
                last_loss = (step, image);
            }

            let (step, image) = last_loss;
            folder = scratch();
            recording.lay_out(step, image, folder.path());
            sent = survivors;
        }
    }
}
