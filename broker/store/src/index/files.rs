//! Writing the index's files, and walking their chains.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use jiff::civil::DateTime;
use retrorocket_message::{LogOffset, UnixMillis};
use retrorocket_service::clock::Clock;
use retrorocket_service::disk::Disk;
use retrorocket_service::files::{at_path, unless_missing};
use zerocopy::big_endian::U32;
use zerocopy::{FromZeros, IntoBytes};

use super::format::{FIRST_ENTRY, FileHead, Header, IndexEntry, Key, Layout};
use crate::config::Config;
use crate::file::{self, DeferredSyncs, Listed, StoreFile};
use crate::health::unusable;

/// This many entries or slots are read or written at a time.
const CHUNK_ITEMS: usize = 8192;

/// The last file, which takes new entries.
struct OpenFile {
    file: StoreFile,
    /// For each slot, the number of its newest entry.
    slots: Vec<u32>,
}

pub(super) struct IndexFiles {
    folder: PathBuf,
    /// The oldest file comes first.
    heads: Vec<FileHead>,
    open: Option<OpenFile>,
    layout: Layout,
    disk: Disk,
    clock: Clock,
}

impl IndexFiles {
    pub(super) fn new(config: &Config, folder: PathBuf, layout: Layout) -> Self {
        Self {
            folder,
            heads: Vec::new(),
            open: None,
            layout,
            disk: config.disk.clone(),
            clock: config.clock.clone(),
        }
    }

    /// Reads the files' headers, changing nothing.
    pub(super) fn load(&mut self) -> io::Result<()> {
        for Listed { name, path } in file::list(&self.folder)? {
            if time_in_name(&name).is_none() {
                continue;
            }
            let length = path.metadata().map_err(at_path(&path))?.len();
            let expected = self.layout.file_bytes();
            let mut header = Header::new_zeroed();
            if length == expected {
                StoreFile::open(&self.disk, &path)?.read(0, header.as_mut_bytes())?;
            } else if length != 0 {
                return Err(unusable(format!(
                    "{} is {length} bytes long, but maxHashSlotNum and maxIndexNum make \
                     {expected}. Set them as they were, or remove the index folder and run \
                     `retrorocket store repair` to build it again",
                    path.display()
                )));
            }
            self.heads
                .push(FileHead::from_header(name, &header, self.layout));
        }
        Ok(())
    }

    pub(super) fn heads(&self) -> &[FileHead] {
        &self.heads
    }

    /// Keeps the first files, with these headers, and deletes the rest.
    pub(super) fn reset_to(&mut self, kept: &[FileHead]) -> io::Result<()> {
        for dropped in self.heads.iter().skip(kept.len()).rev() {
            self.disk.remove(&self.folder.join(&dropped.name))?;
        }
        self.heads = kept.to_vec();
        self.open = None;
        Ok(())
    }

    /// Deletes the files that lie wholly below `log_offset`. The last file stays.
    pub(super) fn delete_before(&mut self, log_offset: LogOffset) -> io::Result<()> {
        while let [first, _, ..] = &self.heads[..]
            && first.last_offset < log_offset
        {
            self.disk.remove(&self.folder.join(&first.name))?;
            self.heads.remove(0);
        }
        Ok(())
    }

    /// Writes `keys` and removes them. After a failure, those that were not written are still
    /// there.
    pub(super) fn write(&mut self, keys: &mut Vec<Key>, syncs: &DeferredSyncs) -> io::Result<()> {
        let mut entries = Vec::new();
        let mut written = 0;
        while written < keys.len() {
            match self.write_chunk(&keys[written..], &mut entries, syncs) {
                Ok(count) => written += count,
                Err(error) => {
                    keys.drain(..written);
                    return Err(error);
                }
            }
        }
        keys.clear();
        Ok(())
    }

    /// Writes the first of `keys`, and returns how many that were. `entries` is only a buffer.
    fn write_chunk(
        &mut self,
        keys: &[Key],
        entries: &mut Vec<IndexEntry>,
        syncs: &DeferredSyncs,
    ) -> io::Result<usize> {
        let layout = self.layout;
        if self.heads.last().is_none_or(|head| layout.is_full(head)) {
            self.start_file(syncs)?;
        }
        let (head, open) = self.last_file()?.expect("a file has been started");
        let room = (layout.entries - head.next) as usize;
        let keys = &keys[..keys.len().min(CHUNK_ITEMS).min(room)];
        if head.is_empty() {
            head.first_time = keys[0].store_time;
            head.first_offset = keys[0].log_offset;
        }

        entries.clear();
        for (key, number) in keys.iter().zip(head.next..) {
            let slot = &mut open.slots[layout.slot_of(key.hash)];
            let seconds = key.store_time.duration_since(head.first_time).as_secs();
            entries.push(IndexEntry {
                hash: key.hash.into(),
                log_offset: key.log_offset.get().into(),
                seconds: U32::new(seconds.min(i32::MAX as u64) as u32),
                previous: U32::new(*slot),
            });
            *slot = number;
        }
        if let Err(error) = open
            .file
            .write(layout.entry_position(head.next), entries.as_bytes())
        {
            // The slots must not point at entries that were never written.
            for entry in entries.iter().rev() {
                open.slots[layout.slot_of(entry.hash.get())] = entry.previous.get();
            }
            return Err(error);
        }
        syncs.add(open.file.path());

        let last = keys[keys.len() - 1];
        head.next += keys.len() as u32;
        head.last_offset = last.log_offset;
        head.last_time = keys
            .iter()
            .map(|key| key.store_time)
            .fold(head.last_time, UnixMillis::max);
        Ok(keys.len())
    }

    fn start_file(&mut self, syncs: &DeferredSyncs) -> io::Result<()> {
        self.seal(syncs)?;
        self.open = None;
        // Names must rise, whatever the clock does.
        let mut time = self.clock.local_time().datetime();
        if let Some(last) = self.heads.last().and_then(|head| time_in_name(&head.name)) {
            time = time.max(last.saturating_add(Duration::from_millis(1)));
        }
        let name = time.strftime("%Y%m%d%H%M%S%3f").to_string();
        self.disk
            .create(&self.folder.join(&name), self.layout.file_bytes())?;
        syncs.add_with_parents(&self.folder, 1);
        self.heads.push(FileHead {
            name,
            next: FIRST_ENTRY,
            ..FileHead::default()
        });
        Ok(())
    }

    /// The last file, opened and with its slots rebuilt if this is its first use.
    fn last_file(&mut self) -> io::Result<Option<(&mut FileHead, &mut OpenFile)>> {
        let Some(head) = self.heads.last_mut() else {
            return Ok(None);
        };
        let open = match &mut self.open {
            Some(open) => open,
            closed => {
                let file = StoreFile::open(&self.disk, &self.folder.join(&head.name))?;
                let slots = rebuild_slots(&file, head, self.layout)?;
                closed.insert(OpenFile { file, slots })
            }
        };
        Ok(Some((head, open)))
    }

    /// Writes the last file's slots and header, which is what Java reads.
    pub(super) fn seal(&mut self, syncs: &DeferredSyncs) -> io::Result<()> {
        let layout = self.layout;
        let Some((head, OpenFile { file, slots })) = self.last_file()? else {
            return Ok(());
        };
        let mut stored = Vec::new();
        for (number, chunk) in slots.chunks(CHUNK_ITEMS).enumerate() {
            let position = layout.slot_position(number * CHUNK_ITEMS);
            let wanted: Vec<U32> = chunk.iter().copied().map(U32::new).collect();
            stored.resize(wanted.len(), U32::ZERO);
            file.read(position, stored.as_mut_bytes())?;
            // Leaving equal chunks alone keeps a nearly empty file sparse.
            if stored != wanted {
                file.write(position, wanted.as_bytes())?;
            }
        }
        syncs.add(file.path());
        file.write(0, head.to_header().as_bytes())
    }

    /// Each file's chain for `hash`, newest file first. They can be walked without the index's
    /// lock.
    pub(super) fn chains(&mut self, hash: u32) -> io::Result<Vec<Chain>> {
        let layout = self.layout;
        let mut slot_in_memory = self
            .last_file()?
            .map(|(_, open)| open.slots[layout.slot_of(hash)]);
        let mut chains = Vec::new();
        for head in self.heads.iter().rev() {
            chains.push(Chain {
                head: head.clone(),
                path: self.folder.join(&head.name),
                disk: self.disk.clone(),
                layout,
                hash,
                slot_in_memory: slot_in_memory.take(),
            });
        }
        Ok(chains)
    }
}

fn rebuild_slots(file: &StoreFile, head: &FileHead, layout: Layout) -> io::Result<Vec<u32>> {
    let mut slots = vec![0; layout.slots as usize];
    let mut entries = Vec::new();
    for first in (FIRST_ENTRY..head.next).step_by(CHUNK_ITEMS) {
        entries.resize(
            CHUNK_ITEMS.min((head.next - first) as usize),
            IndexEntry::new_zeroed(),
        );
        file.read(layout.entry_position(first), entries.as_mut_bytes())?;
        for (entry, number) in entries.iter().zip(first..) {
            slots[layout.slot_of(entry.hash.get())] = number;
        }
    }
    Ok(slots)
}

/// A file is named by the local time at which it was made, to the millisecond.
fn time_in_name(name: &str) -> Option<DateTime> {
    let (seconds, millis) = name.split_at_checked("yyyyMMddHHmmss".len())?;
    if millis.len() != 3 {
        return None;
    }
    let time = DateTime::strptime("%Y%m%d%H%M%S", seconds).ok()?;
    time.with().millisecond(millis.parse().ok()?).build().ok()
}

/// The entries of one file that share a slot.
pub(crate) struct Chain {
    pub(crate) head: FileHead,
    path: PathBuf,
    disk: Disk,
    layout: Layout,
    hash: u32,
    /// Only the last file's slots are in memory. The others' are read from the file.
    slot_in_memory: Option<u32>,
}

/// A record that may have the key.
pub(crate) struct Candidate {
    pub(crate) log_offset: LogOffset,
    /// Its store time, rounded down by up to a second.
    pub(crate) rough_time: UnixMillis,
}

impl Chain {
    /// Shows `visit` each entry with the hash, newest first, for as long as it returns true.
    pub(crate) fn walk(
        &self,
        visit: &mut dyn FnMut(Candidate) -> io::Result<bool>,
    ) -> io::Result<()> {
        // Retention may have deleted the file meanwhile.
        let Some(file) = unless_missing(StoreFile::open(&self.disk, &self.path))? else {
            return Ok(());
        };
        let mut slot = U32::ZERO;
        file.read(
            self.layout.slot_position(self.layout.slot_of(self.hash)),
            slot.as_mut_bytes(),
        )?;
        let mut number = self.slot_in_memory.unwrap_or(slot.get());
        // Numbers must fall, or a damaged chain could loop.
        let mut below = self.head.next;
        while (FIRST_ENTRY..below).contains(&number) {
            let mut entry = IndexEntry::new_zeroed();
            file.read(self.layout.entry_position(number), entry.as_mut_bytes())?;
            // Java counts a file's first entry from the previous file's last.
            let seconds = if number == FIRST_ENTRY {
                0
            } else {
                entry.seconds.get()
            };
            let candidate = Candidate {
                log_offset: LogOffset::new(entry.log_offset.get()),
                rough_time: self.head.first_time + Duration::from_secs(seconds.into()),
            };
            if entry.hash.get() == self.hash && !visit(candidate)? {
                break;
            }
            below = number;
            number = entry.previous.get();
        }
        Ok(())
    }
}
