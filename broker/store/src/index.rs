//! The key index: files of a header, a slot table, and entries chained by slot.
//!
//! Entries are only appended. The open file's slot table lives in memory, is rebuilt from its entries, and reaches
//! the disk when the file fills or the store closes, so a crash cannot leave the two at odds.

use std::io;
use std::path::PathBuf;

use jiff::civil::DateTime;
use retrorocket_message::tags;
use serde::{Deserialize, Serialize};

use crate::Config;
use crate::disk::{self, Disk, DiskFile, at_path, unusable};

const HEADER_BYTES: u64 = 40;
const ENTRY_BYTES: usize = 20;
const CHUNK_ITEMS: usize = 8192;
const NAME_FORMAT: &str = "%Y%m%d%H%M%S%3f";

#[derive(Clone, Copy)]
pub(crate) struct Key {
    pub(crate) hash: u32,
    pub(crate) log_offset: u64,
    pub(crate) store_time: i64,
}

/// Hashes keys as Java does, as `topic#key`.
#[inline]
pub(crate) fn key_hasher(topic: &[u8]) -> impl Fn(&[u8]) -> u32 + use<> {
    let prefix = tags::continue_hash(tags::hash(topic), b"#");
    move |key| tags::continue_hash(prefix, key).checked_abs().unwrap_or(0) as u32
}

/// One file's name and header.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Head {
    pub(crate) name: String,
    pub(crate) first_time: i64,
    pub(crate) last_time: i64,
    pub(crate) first_offset: u64,
    pub(crate) last_offset: u64,
    /// Entries are numbered from 1.
    pub(crate) next: u32,
}

pub(crate) struct Index {
    pub(crate) folder: PathBuf,
    pub(crate) heads: Vec<Head>,
    layout: Layout,
    disk: Disk,
    open: Option<Open>,
    /// Keys taken from the writer and not yet written.
    pub(crate) backlog: Vec<Key>,
}

struct Open {
    file: DiskFile,
    slots: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Layout {
    slots: u32,
    entries: u32,
}

impl Layout {
    fn slot_at(self, hash: u32) -> u64 {
        HEADER_BYTES + 4 * u64::from(hash % self.slots)
    }

    fn entry_at(self, number: u32) -> u64 {
        HEADER_BYTES + 4 * u64::from(self.slots) + ENTRY_BYTES as u64 * u64::from(number)
    }
}

fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(std::array::from_fn(|index| bytes[at + index]))
}

fn long(bytes: &[u8], at: usize) -> u64 {
    u64::from(word(bytes, at)) << 32 | u64::from(word(bytes, at + 4))
}

impl Index {
    /// Reads the files' headers, changing nothing. A check can do without them.
    pub(crate) fn load(config: &Config, with_files: bool) -> io::Result<Self> {
        let layout = Layout {
            slots: config.index_slots,
            entries: config.index_entries,
        };
        let (folder, expected) = (config.root.join("index"), layout.entry_at(layout.entries));
        let mut heads = Vec::new();
        for (name, path) in disk::list(&folder)?
            .into_iter()
            .filter(|(name, _)| with_files && parse_name(name).is_some())
        {
            let (length, mut bytes) = (path.metadata().map_err(at_path(&path))?.len(), [0; 40]);
            if length == expected {
                config.disk.open(&path)?.read(0, &mut bytes)?;
            } else if length != 0 {
                return Err(unusable(format!(
                    "{} is {length} bytes long, but maxHashSlotNum and maxIndexNum make {expected}. Set them as they \
                     were, or remove the index folder and run `retrorocket store repair` to build it again",
                    path.display()
                )));
            }
            let [first_time, last_time, first_offset, last_offset] =
                [0, 8, 16, 24].map(|at| long(&bytes, at));
            let (first_time, last_time) = (first_time as i64, last_time as i64);
            let next = word(&bytes, 36).clamp(1, layout.entries);
            heads.push(Head {
                name,
                first_time,
                last_time,
                first_offset,
                last_offset,
                next,
            });
        }
        Ok(Self {
            folder,
            heads,
            layout,
            disk: config.disk.clone(),
            open: None,
            backlog: Vec::new(),
        })
    }

    pub(crate) fn is_full(&self, head: &Head) -> bool {
        head.next >= self.layout.entries
    }

    /// Deletes all files but the first `count`.
    pub(crate) fn keep_first(&mut self, count: usize) -> io::Result<()> {
        self.heads
            .split_off(count)
            .iter()
            .rev()
            .try_for_each(|head| self.disk.remove(&self.folder.join(&head.name)))
    }

    /// Deletes the files that lie wholly below `log_offset`. The last one stays.
    pub(crate) fn delete_before(&mut self, log_offset: u64) -> io::Result<()> {
        while self.heads.len() > 1 && self.heads[0].last_offset < log_offset {
            self.disk.remove(&self.folder.join(&self.heads[0].name))?;
            self.heads.remove(0);
        }
        Ok(())
    }

    /// Writes the backlog. After a failure, what was not written is still in it.
    pub(crate) fn write_backlog(&mut self) -> io::Result<()> {
        let (mut backlog, mut bytes, mut done) = (std::mem::take(&mut self.backlog), Vec::new(), 0);
        let mut result = Ok(());
        while done < backlog.len() && result.is_ok() {
            result = self
                .write_some(&backlog[done..], &mut bytes)
                .map(|count| done += count);
        }
        backlog.drain(..done);
        self.backlog = backlog;
        result
    }

    fn write_some(&mut self, keys: &[Key], bytes: &mut Vec<u8>) -> io::Result<usize> {
        if self.heads.last().is_none_or(|head| self.is_full(head)) {
            self.start_file()?;
        }
        self.open_last()?;
        let (Some(head), Some(open)) = (self.heads.last_mut(), &mut self.open) else {
            return Ok(0);
        };
        let keys = &keys[..keys
            .len()
            .min(CHUNK_ITEMS)
            .min((self.layout.entries - head.next) as usize)];
        if head.next == 1 {
            (head.first_time, head.first_offset) = (keys[0].store_time, keys[0].log_offset);
        }
        bytes.resize(keys.len() * ENTRY_BYTES, 0);
        for ((key, number), entry) in keys
            .iter()
            .zip(head.next..)
            .zip(bytes.as_chunks_mut::<ENTRY_BYTES>().0)
        {
            let previous = std::mem::replace(
                &mut open.slots[(key.hash % self.layout.slots) as usize],
                number,
            );
            let seconds = (key.store_time.saturating_sub(head.first_time) / 1000)
                .clamp(0, i32::MAX.into()) as u32;
            entry[..4].copy_from_slice(&key.hash.to_be_bytes());
            entry[4..12].copy_from_slice(&key.log_offset.to_be_bytes());
            entry[12..16].copy_from_slice(&seconds.to_be_bytes());
            entry[16..].copy_from_slice(&previous.to_be_bytes());
        }
        if let Err(error) = open.file.write(self.layout.entry_at(head.next), bytes) {
            for entry in bytes.chunks(ENTRY_BYTES).rev() {
                open.slots[(word(entry, 0) % self.layout.slots) as usize] = word(entry, 16);
            }
            return Err(error);
        }
        self.disk.sync_later(&open.file.path);
        let last = keys[keys.len() - 1];
        (head.next, head.last_offset) = (head.next + keys.len() as u32, last.log_offset);
        head.last_time = head.last_time.max(last.store_time);
        Ok(keys.len())
    }

    fn start_file(&mut self) -> io::Result<()> {
        self.seal()?;
        self.open = None;
        // Names must rise, whatever the clock does.
        let after_last = self.heads.last().and_then(|head| parse_name(&head.name));
        let after_last =
            after_last.map(|time| time.saturating_add(jiff::SignedDuration::from_millis(1)));
        let name = jiff::Zoned::now()
            .datetime()
            .max(after_last.unwrap_or(DateTime::MIN))
            .strftime(NAME_FORMAT)
            .to_string();
        self.disk.create(
            &self.folder.join(&name),
            self.layout.entry_at(self.layout.entries),
        )?;
        self.folder
            .ancestors()
            .take(2)
            .for_each(|folder| self.disk.sync_later(folder));
        self.heads.push(Head {
            name,
            next: 1,
            ..Head::default()
        });
        Ok(())
    }

    fn open_last(&mut self) -> io::Result<()> {
        let Some(head) = self.heads.last().filter(|_| self.open.is_none()) else {
            return Ok(());
        };
        let file = self.disk.open(&self.folder.join(&head.name))?;
        let (mut slots, mut bytes) = (vec![0; self.layout.slots as usize], Vec::new());
        for first in (1..head.next).step_by(CHUNK_ITEMS) {
            bytes.resize(
                CHUNK_ITEMS.min((head.next - first) as usize) * ENTRY_BYTES,
                0,
            );
            file.read(self.layout.entry_at(first), &mut bytes)?;
            for (entry, number) in bytes.chunks(ENTRY_BYTES).zip(first..) {
                slots[(word(entry, 0) % self.layout.slots) as usize] = number;
            }
        }
        self.open = Some(Open { file, slots });
        Ok(())
    }

    /// Writes the last file's slots and header, which is what Java reads.
    pub(crate) fn seal(&mut self) -> io::Result<()> {
        self.open_last()?;
        let (Some(head), Some(Open { file, slots })) = (self.heads.last(), &self.open) else {
            return Ok(());
        };
        let (mut at, mut stored) = (HEADER_BYTES, Vec::new());
        for chunk in slots.chunks(CHUNK_ITEMS) {
            let bytes: Vec<u8> = chunk.iter().flat_map(|slot| slot.to_be_bytes()).collect();
            stored.resize(bytes.len(), 0);
            file.read(at, &mut stored)?;
            if stored != bytes {
                file.write(at, &bytes)?;
            }
            at += bytes.len() as u64;
        }
        let counts = u64::from(head.next - 1) << 32 | u64::from(head.next);
        let header = [
            head.first_time as u64,
            head.last_time as u64,
            head.first_offset,
            head.last_offset,
            counts,
        ];
        self.disk.sync_later(&file.path);
        file.write(0, header.map(u64::to_be_bytes).as_flattened())
    }

    /// Where each file's chain for `hash` starts, newest file first. They can be walked without the index's lock.
    pub(crate) fn chains(&mut self, hash: u32) -> io::Result<Vec<Chain>> {
        self.open_last()?;
        let mut newest = self
            .open
            .as_ref()
            .map(|open| open.slots[(hash % self.layout.slots) as usize]);
        let chain = |head: &Head| {
            let (path, disk) = (self.folder.join(&head.name), self.disk.clone());
            Chain {
                head: head.clone(),
                path,
                disk,
                layout: self.layout,
                hash,
                first: newest.take(),
            }
        };
        Ok(self.heads.iter().rev().map(chain).collect())
    }
}

fn parse_name(name: &str) -> Option<DateTime> {
    let (seconds, millis) = name
        .split_at_checked(14)
        .filter(|parts| parts.1.len() == 3)?;
    DateTime::strptime("%Y%m%d%H%M%S", seconds)
        .ok()?
        .with()
        .millisecond(millis.parse().ok()?)
        .build()
        .ok()
}

pub(crate) struct Chain {
    pub(crate) head: Head,
    path: PathBuf,
    disk: Disk,
    layout: Layout,
    hash: u32,
    first: Option<u32>,
}

impl Chain {
    /// Shows `visit` the log offset and rough time of each entry with the hash, newest first, while it returns true.
    pub(crate) fn walk(
        &self,
        mut visit: impl FnMut(u64, i64) -> io::Result<bool>,
    ) -> io::Result<()> {
        let Some(file) = disk::unless_missing(self.disk.open(&self.path))? else {
            return Ok(());
        };
        let mut entry = [0; ENTRY_BYTES];
        file.read(self.layout.slot_at(self.hash), &mut entry[..4])?;
        let (mut number, mut below) = (self.first.unwrap_or(word(&entry, 0)), self.head.next);
        while (1..below).contains(&number) {
            file.read(self.layout.entry_at(number), &mut entry)?;
            // Java counts a file's first entry from the previous file's last.
            let seconds = if number == 1 {
                0
            } else {
                i64::from(word(&entry, 12))
            };
            let time = self.head.first_time.saturating_add(seconds * 1000);
            if word(&entry, 0) == self.hash && !visit(long(&entry, 4), time)? {
                break;
            }
            (number, below) = (word(&entry, 16), number);
        }
        Ok(())
    }
}
