//! Records every change to a store, and lays out what a disk would have to keep of them after a
//! power loss.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use retrorocket_service::disk::{Change, Disk};

const SECTOR_BYTES: usize = 512;

enum Recorded {
    Create { length: usize },
    Write { at: usize, bytes: Vec<u8> },
    Zero { from: usize },
    SyncFile,
    SyncFolder,
    SyncVolume,
    Rename { to: PathBuf },
    Link { to: PathBuf },
    Remove,
}

/// Paths are relative to the store's root.
pub(crate) struct Recording {
    root: PathBuf,
    /// The files that were there, and synced, when the recording began.
    before: BTreeMap<PathBuf, Vec<u8>>,
    changes: Mutex<Vec<(PathBuf, Recorded)>>,
}

impl Recording {
    pub(crate) fn start(root: &Path) -> Arc<Self> {
        let relative = |(path, content): (PathBuf, Vec<u8>)| {
            (path.strip_prefix(root).unwrap().into(), content)
        };
        let before = files(root).into_iter().map(relative).collect();
        Arc::new(Self {
            root: root.into(),
            before,
            changes: Mutex::default(),
        })
    }

    pub(crate) fn disk(self: &Arc<Self>) -> Disk {
        let recording = self.clone();
        Disk::observed(move |path, change| {
            let relative = |path: &Path| {
                path.strip_prefix(&recording.root)
                    .unwrap_or(path)
                    .to_owned()
            };
            let recorded = match change {
                Change::Create { length } => Recorded::Create {
                    length: length as usize,
                },
                Change::Write { at, bytes } => Recorded::Write {
                    at: at as usize,
                    bytes: bytes.to_vec(),
                },
                Change::Zero { from } => Recorded::Zero {
                    from: from as usize,
                },
                Change::Sync if path.is_dir() => Recorded::SyncFolder,
                Change::Sync => Recorded::SyncFile,
                Change::SyncVolume => Recorded::SyncVolume,
                Change::Rename { to } => Recorded::Rename { to: relative(to) },
                Change::Link { to } => Recorded::Link { to: relative(to) },
                Change::Remove => Recorded::Remove,
            };
            recording
                .changes
                .lock()
                .unwrap()
                .push((relative(path), recorded));
            Ok(())
        })
    }

    /// How many changes have been made. The tests use this as their clock.
    pub(crate) fn step(&self) -> usize {
        self.changes.lock().unwrap().len()
    }

    /// Writes into `root` one of the states that a power loss after `step` changes could leave.
    pub(crate) fn lay_out(&self, step: usize, seed: u64, root: &Path) {
        let mut volume = Volume::with(&self.before);
        for (path, change) in &self.changes.lock().unwrap()[..step] {
            volume.apply(path, change);
        }
        let mut random = fastrand::Rng::with_seed(seed);
        for (path, inode) in random.choice(&volume.possible_names).unwrap() {
            let path = root.join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, volume.inodes[*inode].after_power_loss(&mut random)).unwrap();
        }
    }
}

/// Every file under a folder, with its content.
pub(crate) fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.append(&mut files(&path));
        } else {
            found.insert(path.clone(), std::fs::read(path).unwrap());
        }
    }
    found
}

struct Inode {
    /// The content at the last sync, and after each write since.
    versions: Vec<Vec<u8>>,
}

impl Inode {
    fn new_version(&mut self) -> &mut Vec<u8> {
        self.versions.push(self.versions.last().unwrap().clone());
        self.versions.last_mut().unwrap()
    }

    fn sync(&mut self) {
        self.versions.drain(..self.versions.len() - 1);
    }

    /// Each sector is as it was at some moment since the sync, whatever became of its neighbours.
    fn after_power_loss(&self, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut content = vec![0; random.choice(&self.versions).unwrap().len()];
        let keeps_most = random.bool();
        for (index, sector) in content.chunks_mut(SECTOR_BYTES).enumerate() {
            let is_latest = keeps_most && random.u8(..4) > 0;
            let version = if is_latest {
                self.versions.last()
            } else {
                random.choice(&self.versions)
            };
            let kept = version
                .unwrap()
                .get(index * SECTOR_BYTES..)
                .unwrap_or_default();
            let length = kept.len().min(sector.len());
            sector[..length].copy_from_slice(&kept[..length]);
        }
        content
    }
}

/// For each path, the number of its inode.
type Names = BTreeMap<PathBuf, usize>;

struct Volume {
    inodes: Vec<Inode>,
    names: Names,
    /// Changes to folders reach the disk in order, so any state since the last sync may be left.
    possible_names: Vec<Names>,
}

impl Volume {
    fn with(files: &BTreeMap<PathBuf, Vec<u8>>) -> Self {
        let names: Names = files.keys().cloned().zip(0..).collect();
        Self {
            inodes: files
                .values()
                .map(|content| Inode {
                    versions: vec![content.clone()],
                })
                .collect(),
            possible_names: vec![names.clone()],
            names,
        }
    }

    fn apply(&mut self, path: &Path, change: &Recorded) {
        match change {
            Recorded::Create { length } => {
                // The file may be found before it has been given its length.
                for length in [0, *length] {
                    self.names.insert(path.into(), self.inodes.len());
                    self.inodes.push(Inode {
                        versions: vec![vec![0; length]],
                    });
                    self.possible_names.push(self.names.clone());
                }
            }
            Recorded::Write { at, bytes } => {
                let content = self.inodes[self.names[path]].new_version();
                content.resize(content.len().max(at + bytes.len()), 0);
                content[*at..][..bytes.len()].copy_from_slice(bytes);
            }
            Recorded::Zero { from } => self.inodes[self.names[path]].new_version()[*from..].fill(0),
            Recorded::SyncFile => {
                if let Some(&inode) = self.names.get(path) {
                    self.inodes[inode].sync();
                }
            }
            Recorded::SyncFolder => self.possible_names = vec![self.names.clone()],
            Recorded::SyncVolume => {
                for inode in &mut self.inodes {
                    inode.sync();
                }
                self.possible_names = vec![self.names.clone()];
            }
            Recorded::Rename { to } => {
                let inode = self.names.remove(path).unwrap();
                self.names.insert(to.clone(), inode);
                self.possible_names.push(self.names.clone());
            }
            Recorded::Link { to } => {
                self.names.insert(to.clone(), self.names[path]);
                self.possible_names.push(self.names.clone());
            }
            Recorded::Remove => {
                self.names.remove(path);
                self.possible_names.push(self.names.clone());
            }
        }
    }
}
