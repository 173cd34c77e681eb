//! Power losses, simulated by recording every change and then keeping only what a disk would have to keep.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::model::{QUEUES, random_messages};
use super::*;

const SECTOR: usize = 512;

enum Recorded {
    Create(usize),
    Write(usize, Vec<u8>),
    Zero(usize),
    SyncFile,
    SyncFolder,
    SyncVolume,
    Rename(PathBuf),
    Remove,
}

type Tape = Arc<Mutex<Vec<(PathBuf, Recorded)>>>;

fn recording_disk(root: &Path, tape: &Tape) -> Disk {
    let (root, tape) = (root.to_owned(), tape.clone());
    Disk::observed(move |path, change| {
        let relative = |path: &Path| path.strip_prefix(&root).unwrap_or(path).to_owned();
        let recorded = match change {
            Change::Create { length } => Recorded::Create(length as usize),
            Change::Write { at, bytes } => Recorded::Write(at as usize, bytes.to_vec()),
            Change::Zero { from } => Recorded::Zero(from as usize),
            Change::Sync if path.is_dir() => Recorded::SyncFolder,
            Change::Sync => Recorded::SyncFile,
            Change::SyncVolume => Recorded::SyncVolume,
            Change::Rename { to } => Recorded::Rename(relative(to)),
            Change::Remove => Recorded::Remove,
        };
        tape.lock().unwrap().push((relative(path), recorded));
        Ok(())
    })
}

/// A file's content at its last sync, and after each write since.
struct Inode(Vec<Vec<u8>>);

impl Inode {
    fn change(&mut self, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut content = self.0.last().unwrap().clone();
        edit(&mut content);
        self.0.push(content);
    }

    fn sync(&mut self) {
        self.0.drain(..self.0.len() - 1);
    }

    /// Each sector is as it was at some moment since the sync, whatever became of its neighbours.
    fn after_loss(&self, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut content = vec![0; random.choice(&self.0).unwrap().len()];
        let keeps_most = random.bool();
        for (index, sector) in content.chunks_mut(SECTOR).enumerate() {
            let version = if keeps_most && random.u8(..4) > 0 {
                self.0.last()
            } else {
                random.choice(&self.0)
            };
            sector
                .iter_mut()
                .zip(version.unwrap().iter().skip(index * SECTOR))
                .for_each(|(to, from)| *to = *from);
        }
        content
    }
}

/// Lays out what could be found after a power loss that followed `tape`.
fn lay_out(
    before: &BTreeMap<PathBuf, Vec<u8>>,
    tape: &[(PathBuf, Recorded)],
    random: &mut fastrand::Rng,
    root: &Path,
) {
    let mut inodes: Vec<Inode> = before
        .values()
        .map(|content| Inode(vec![content.clone()]))
        .collect();
    let mut names: HashMap<PathBuf, usize> = before.keys().cloned().zip(0..).collect();
    // Folder changes reach the disk in order, so any of these states may be the one left.
    let mut states = vec![names.clone()];
    for (path, change) in tape {
        match change {
            Recorded::Create(length) => {
                for length in [0, *length] {
                    names.insert(path.clone(), inodes.len());
                    inodes.push(Inode(vec![vec![0; length]]));
                    states.push(names.clone());
                }
            }
            Recorded::Write(at, bytes) => inodes[names[path]].change(|content| {
                content.resize(content.len().max(at + bytes.len()), 0);
                content[*at..][..bytes.len()].copy_from_slice(bytes);
            }),
            Recorded::Zero(from) => inodes[names[path]].change(|content| content[*from..].fill(0)),
            Recorded::SyncFile => names
                .get(path)
                .into_iter()
                .for_each(|&inode| inodes[inode].sync()),
            Recorded::SyncFolder => states = vec![names.clone()],
            Recorded::SyncVolume => {
                inodes.iter_mut().for_each(Inode::sync);
                states = vec![names.clone()];
            }
            Recorded::Rename(to) => {
                let inode = names.remove(path).unwrap();
                names.insert(to.clone(), inode);
                states.push(names.clone());
            }
            Recorded::Remove => {
                names.remove(path);
                states.push(names.clone());
            }
        }
    }
    for (path, inode) in BTreeMap::from_iter(random.choice(states).unwrap()) {
        std::fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), inodes[inode].after_loss(random)).unwrap();
    }
}

/// Steps are positions on the tape.
struct Sent {
    queue: (&'static str, u32),
    offset: u64,
    body: String,
    synced_at: Option<usize>,
    /// When its topic's deletion began, and when that was acknowledged.
    deleted: Option<(usize, usize)>,
}

/// Runs random work, a restart among it, and returns what was sent.
fn work(
    config: &Config,
    tape: &Tape,
    random: &mut fastrand::Rng,
    serial: &mut u32,
    sent: &mut Vec<Sent>,
) {
    let now = || tape.lock().unwrap().len();
    let mut store = Store::open(config.clone()).unwrap();
    let mut ends: HashMap<_, _> = QUEUES
        .iter()
        .map(|&queue| (queue, store.queue(queue.0, queue.1).range().end))
        .collect();
    for _ in 0..25 {
        match random.u8(..16) {
            0 => store.checkpoint().unwrap(),
            1 => store.catch_up().unwrap(),
            2 => {
                store.close().unwrap();
                drop(store);
                store = Store::open(config.clone()).unwrap();
            }
            3 => {
                let began = now();
                store.delete_topic("A").unwrap();
                sent.iter_mut()
                    .filter(|sent| sent.queue.0 == "A")
                    .for_each(|sent| _ = sent.deleted.get_or_insert((began, now())));
            }
            4..=6 => {
                store.sync().unwrap();
                sent.iter_mut()
                    .for_each(|sent| _ = sent.synced_at.get_or_insert(now()));
            }
            _ => {
                let messages = random_messages(random, serial);
                send_all(&store, &messages).unwrap();
                for (topic, id, body) in messages {
                    let end = ends.get_mut(&(topic, id)).unwrap();
                    sent.push(Sent {
                        queue: (topic, id),
                        offset: *end,
                        body,
                        synced_at: None,
                        deleted: None,
                    });
                    *end += 1;
                }
            }
        }
    }
}

/// Checks a recovered store, and returns what it holds.
fn judge(store: &Store, sent: &[Sent], crash: usize) -> Vec<Sent> {
    let mut survivors = Vec::new();
    for queue @ (topic, id) in QUEUES {
        let mut stored = read_all(store, topic, id);
        assert_eq!(
            stored.len() as u64,
            store.queue(topic, id).range().count() as u64,
            "a queue has no gaps"
        );
        for sent in sent.iter().filter(|sent| sent.queue == queue) {
            let found = stored.remove(&sent.offset);
            let (began, acknowledged) = sent.deleted.unwrap_or((usize::MAX, usize::MAX));
            assert!(
                found.is_none() || acknowledged > crash,
                "{} came back after its deletion",
                sent.body
            );
            assert!(
                found.is_some() || began < crash || sent.synced_at.is_none_or(|at| at > crash),
                "{} is lost",
                sent.body
            );
            let by_key = bodies_by_offset(&find(store, topic, &sent.body))
                .into_values()
                .next();
            assert_eq!(by_key, found, "the key of {}", sent.body);
            if let Some(body) = found {
                assert_eq!(body, sent.body);
                survivors.push(Sent {
                    queue,
                    offset: sent.offset,
                    body,
                    synced_at: Some(0),
                    deleted: None,
                });
            }
        }
        assert_eq!(stored, BTreeMap::new(), "nobody sent these");
    }
    survivors
}

#[test]
fn nothing_synced_is_lost_and_nothing_wrong_is_served() {
    for seed in seeds(60) {
        let (mut random, mut serial, mut sent, mut folder) =
            (fastrand::Rng::with_seed(seed), 0, Vec::new(), scratch());
        let flush = if seed % 2 == 0 {
            FlushPolicy::BeforeVisible
        } else {
            FlushPolicy::Background
        };
        // Each round starts on the wreck of the last, so recovery itself loses power too.
        for round in 0..3 {
            let (root, tape) = (folder.path().to_owned(), Tape::default());
            let before = files(&root)
                .into_iter()
                .map(|(path, bytes)| (path.strip_prefix(&root).unwrap().into(), bytes))
                .collect();
            let config = Config {
                flush,
                disk: recording_disk(&root, &tape),
                ..config(&root)
            };
            work(&config, &tape, &mut random, &mut serial, &mut sent);
            let tape = tape.lock().unwrap();
            let mut next = None;
            for _ in 0..6 {
                let crash = if random.u8(..4) == 0 {
                    random.usize(..30)
                } else {
                    random.usize(..=tape.len())
                };
                println!(
                    "seed {seed}, round {round}, crash at {crash} of {}",
                    tape.len()
                );
                let (wreck, copy, image) = (scratch(), scratch(), random.u64(..));
                for folder in [&wreck, &copy] {
                    lay_out(
                        &before,
                        &tape[..crash],
                        &mut fastrand::Rng::with_seed(image),
                        folder.path(),
                    );
                }
                next = Some((
                    judge(
                        &Store::open(super::config(copy.path())).unwrap(),
                        &sent,
                        crash,
                    ),
                    wreck,
                ));
                assert_eq!(problems(super::config(copy.path())), [""; 0]);
            }
            (sent, folder) = next.unwrap();
        }
    }
}
