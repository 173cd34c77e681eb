//! A broker's disk: real files, with a record of what a power loss could take back.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::fast::FixedState;
use parking_lot::Mutex;
use retrorocket_service::disk::{Change, Disk};

/// What a write has overwritten.
struct Undo {
    at: u64,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Volume {
    unsynced: BTreeMap<PathBuf, Vec<Undo>>,
    /// The process dies within the change after this many more.
    changes_left: Option<u32>,
    has_died: bool,
}

impl Volume {
    pub(crate) fn disk(volume: &Arc<Mutex<Self>>) -> Disk {
        let volume = volume.clone();
        Disk::observed(move |path, change| volume.lock().observe(path, change))
    }

    pub(crate) fn die_after(&mut self, changes: u32) {
        self.changes_left = Some(changes);
    }

    pub(crate) fn has_died(&self) -> bool {
        self.has_died
    }

    pub(crate) fn revive(&mut self) {
        self.changes_left = None;
        self.has_died = false;
    }

    fn observe(&mut self, path: &Path, change: Change<'_>) -> io::Result<()> {
        // Queues are visited in an order that no seed decides, so their files do not count.
        let is_queue = path
            .components()
            .any(|part| part.as_os_str() == "consumequeue");
        if let Some(left) = self.changes_left.as_mut().filter(|_| !is_queue) {
            self.has_died |= *left == 0;
            *left = left.saturating_sub(1);
        }
        if self.has_died {
            return Err(io::Error::other("the process has died"));
        }
        match change {
            Change::Write { at, bytes } => self.remember(path, at, bytes.len() as u64)?,
            Change::Zero { from } => {
                self.remember(path, from, path.metadata()?.len().saturating_sub(from))?
            }
            Change::Create { .. } | Change::Sync | Change::Remove | Change::Link { .. } => {
                drop(self.unsynced.remove(path))
            }
            Change::SyncVolume => self.unsynced.clear(),
            Change::Rename { to } => {
                let undos = self.unsynced.remove(path).unwrap_or_default();
                self.unsynced.insert(to.into(), undos);
            }
        }
        Ok(())
    }

    fn remember(&mut self, path: &Path, at: u64, length: u64) -> io::Result<()> {
        let mut bytes = vec![0; length as usize];
        // What lies past the file's end reads as zeros after a power loss.
        File::open(path)?.read_at(&mut bytes, at)?;
        self.unsynced
            .entry(path.into())
            .or_default()
            .push(Undo { at, bytes });
        Ok(())
    }

    /// Each file loses some of its latest unsynced writes, whatever becomes of the other files.
    pub(crate) fn lose_power(&mut self, root: &Path, seed: u64) {
        for (path, undos) in std::mem::take(&mut self.unsynced) {
            let name = path.strip_prefix(root).unwrap();
            let mut random = fastrand::Rng::with_seed(FixedState::with_seed(seed).hash_one(name));
            let kept = random.usize(..=undos.len());
            for undo in undos[kept..].iter().rev() {
                let file = File::options().write(true).open(&path).unwrap();
                file.write_all_at(&undo.bytes, undo.at).unwrap();
            }
        }
    }

    /// The files have been replaced from outside.
    pub(crate) fn forget(&mut self) {
        self.unsynced.clear();
    }
}

pub(crate) fn replace_folder(folder: &Path, with: Option<&Path>) {
    if folder.exists() {
        fs::remove_dir_all(folder).unwrap();
    }
    if let Some(source) = with.filter(|source| source.exists()) {
        copy_folder(source, folder);
    }
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap() {
        let path = entry.unwrap().path();
        let target = to.join(path.file_name().unwrap());
        if path.is_dir() {
            copy_folder(&path, &target);
        } else {
            fs::copy(&path, &target).unwrap();
        }
    }
}

/// Flips a bit in the body of one message of a store's log.
pub(crate) fn damage_a_message(root: &Path, random: &mut fastrand::Rng) {
    let mut bodies = Vec::new();
    for entry in fs::read_dir(root.join("commitlog")).into_iter().flatten() {
        let path = entry.unwrap().path();
        let content = fs::read(&path).unwrap();
        for (at, window) in content.windows(8).enumerate() {
            if window == b"message-" {
                bodies.push((path.clone(), at as u64));
            }
        }
    }
    bodies.sort();
    if let Some((path, at)) = random.choice(bodies) {
        let file = File::options().write(true).open(path).unwrap();
        file.write_all_at(b"l", at).unwrap();
    }
}
