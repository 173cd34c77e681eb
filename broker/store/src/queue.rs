//! One consume queue: 20-byte entries on disk, and a tail of newer ones in memory.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;

use parking_lot::Mutex;
use retrorocket_message::record::Record;

use crate::ReadMode;
use crate::segments::Segments;

pub(crate) const ENTRY_BYTES: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) log_offset: u64,
    pub(crate) length: u32,
    /// The tag's hash, or in the schedule topic the due time.
    pub(crate) tag: i64,
}

impl Entry {
    /// Java's padding before a queue's first entry.
    const BLANK: Self = Self {
        log_offset: 0,
        length: i32::MAX as u32,
        tag: 0,
    };
    /// The tag of an entry that stands in for a lost message. It repeats the next entry, which Java can read.
    pub(crate) const LOST: i64 = i64::MIN;

    #[inline]
    pub(crate) fn all(bytes: &[u8]) -> impl DoubleEndedIterator<Item = Self> + Clone {
        bytes.as_chunks::<20>().0.iter().map(|entry| Self {
            log_offset: u64::from_be_bytes(std::array::from_fn(|at| entry[at])),
            length: u32::from_be_bytes(std::array::from_fn(|at| entry[8 + at])),
            tag: i64::from_be_bytes(std::array::from_fn(|at| entry[12 + at])),
        })
    }

    #[inline]
    fn to_bytes(self) -> [u8; 20] {
        let mut bytes = [0; 20];
        bytes[..8].copy_from_slice(&self.log_offset.to_be_bytes());
        bytes[8..12].copy_from_slice(&self.length.to_be_bytes());
        bytes[12..].copy_from_slice(&self.tag.to_be_bytes());
        bytes
    }

    pub(crate) fn is_blank(self) -> bool {
        self.length == Self::BLANK.length
    }

    pub(crate) fn is_written(self) -> bool {
        self.log_offset as i64 >= 0 && self.length as i32 > 0
    }

    pub(crate) fn end(self) -> u64 {
        self.log_offset.saturating_add(self.length.into())
    }
}

pub struct Queue {
    pub topic: Arc<str>,
    pub id: u32,
    /// The next message's offset. Only the holder of the store's writer touches it.
    pub(crate) next: AtomicU64,
    /// The last stretch of the log in which a read found what lies ahead in memory. It saves asking each time.
    pub(crate) warm_stretch: AtomicU64,
    segments: Segments,
    /// The bytes that files cover. Held during any change to them.
    files: Mutex<Range<u64>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    min: u64,
    /// Entries below this are in files; the rest are `tail`.
    written: u64,
    tail: Vec<u8>,
    awaits_drain: bool,
    waiters: Vec<Waker>,
}

impl State {
    fn range(&self) -> Range<u64> {
        self.min..self.written + self.tail.len() as u64 / ENTRY_BYTES
    }
}

impl Queue {
    pub(crate) fn new(topic: Arc<str>, id: u32, segments: Segments) -> Self {
        let (next, warm_stretch, files, state) = Default::default();
        Self {
            topic,
            id,
            next,
            warm_stretch,
            segments,
            files,
            state,
        }
    }

    /// The offsets of the readable messages.
    pub fn range(&self) -> Range<u64> {
        self.state.lock().range()
    }

    /// Wakes once, when the queue changes. False, with nothing registered, if it no longer ends at `end`.
    pub fn watch(&self, end: u64, waker: Waker) -> bool {
        let mut state = self.state.lock();
        let unchanged = state.range().end == end;
        state.waiters.extend(unchanged.then_some(waker));
        unchanged
    }

    pub fn unwatch(&self, waker: &Waker) {
        self.state
            .lock()
            .waiters
            .retain(|known| known.data() != waker.data());
    }

    pub(crate) fn holds(&self, offset: u64, record: &Record<'_>) -> bool {
        record.queue_offset() == offset
            && record.queue_id() == self.id
            && record.topic == self.topic.as_bytes()
    }

    /// Makes an entry readable. True if the queue now needs to be listed for a drain.
    #[inline]
    pub(crate) fn push(&self, entry: Entry, woken: &mut Vec<Waker>) -> bool {
        let mut state = self.state.lock();
        state.tail.extend_from_slice(&entry.to_bytes());
        if !state.waiters.is_empty() {
            woken.append(&mut state.waiters);
        }
        !std::mem::replace(&mut state.awaits_drain, true)
    }

    /// Reads up to `count` entries from `from` into `out`, none if that is out of range. Returns the queue's range.
    pub(crate) fn entries(
        &self,
        from: u64,
        count: u64,
        mode: ReadMode,
        out: &mut Vec<u8>,
    ) -> io::Result<Range<u64>> {
        out.clear();
        let state = self.state.lock();
        let range = state.range();
        if !range.contains(&from) {
            return Ok(range);
        }
        let end = range.end.min(from + count);
        let on_disk = (end.min(state.written).saturating_sub(from) * ENTRY_BYTES) as usize;
        let in_tail = |offset: u64| (offset.saturating_sub(state.written) * ENTRY_BYTES) as usize;
        out.resize(on_disk, 0);
        out.extend_from_slice(&state.tail[in_tail(from)..in_tail(end)]);
        drop(state);
        self.read_files(from, &mut out[..on_disk], mode)
            .map(|()| range)
    }

    pub(crate) fn entry(&self, offset: u64) -> io::Result<Option<Entry>> {
        let mut bytes = Vec::new();
        self.entries(offset, 1, ReadMode::Blocking, &mut bytes)?;
        Ok(Entry::all(&bytes).next())
    }

    pub(crate) fn last_entry(&self) -> io::Result<Option<Entry>> {
        self.entry(self.range().end.wrapping_sub(1))
    }

    fn read_files(&self, from: u64, mut buffer: &mut [u8], mode: ReadMode) -> io::Result<()> {
        let mut at = from * ENTRY_BYTES;
        while !buffer.is_empty() {
            let (part, rest) =
                buffer.split_at_mut(buffer.len().min((self.segments.file_end(at) - at) as usize));
            let (file, within) = (self.segments.open(at)?, at % self.segments.file_bytes());
            match mode {
                ReadMode::Cached => file.read_cached(within, part)?,
                ReadMode::Blocking => file.read(within, part)?,
            }
            (at, buffer) = (at + part.len() as u64, rest);
        }
        Ok(())
    }

    /// Writes the tail to the files. After a failure it is still in memory, and the queue must be listed again.
    pub(crate) fn drain(&self, scratch: &mut Vec<u8>) -> io::Result<()> {
        let mut files = self.files.lock();
        let mut state = self.state.lock();
        scratch.clone_from(&state.tail);
        state.awaits_drain = false;
        let first = state.written;
        drop(state);
        self.write_files(&mut files, first, scratch)?;
        let mut state = self.state.lock();
        state.tail = state.tail[scratch.len()..].to_vec();
        state.written += scratch.len() as u64 / ENTRY_BYTES;
        Ok(())
    }

    fn write_files(&self, files: &mut Range<u64>, first: u64, mut bytes: &[u8]) -> io::Result<()> {
        let (mut at, disk) = (first * ENTRY_BYTES, self.segments.disk());
        while !bytes.is_empty() {
            let within = at % self.segments.file_bytes();
            if !files.contains(&at) {
                self.segments.create(at)?;
                self.segments
                    .folder
                    .ancestors()
                    .take(4)
                    .for_each(|folder| disk.sync_later(folder));
                if files.is_empty() {
                    self.segments.open(at)?.write(
                        0,
                        &Entry::BLANK
                            .to_bytes()
                            .repeat((within / ENTRY_BYTES) as usize),
                    )?;
                    files.start = at - within;
                }
                files.end = self.segments.file_end(at);
            }
            let (part, rest) = bytes.split_at(
                bytes
                    .len()
                    .min((files.end.min(self.segments.file_end(at)) - at) as usize),
            );
            let file = self.segments.open(at)?;
            file.write(within, part)?;
            disk.sync_later(&file.path);
            (at, bytes) = (at + part.len() as u64, rest);
        }
        Ok(())
    }

    /// Reads where the queue ends: after its last entry for a record below `log_limit`. Changes no file.
    pub(crate) fn load(&self, log_limit: u64) -> io::Result<()> {
        let files = self.segments.survey()?;
        let first = files.start / ENTRY_BYTES;
        let end = partition_point(first..files.end / ENTRY_BYTES, |offset| {
            let from = offset.saturating_sub(1).max(first);
            let pair = &mut [0; 40][..((offset + 1 - from) * ENTRY_BYTES) as usize];
            self.read_files(from, pair, ReadMode::Blocking)?;
            // An entry that a power loss tore has lost its offset's leading bytes, and so falls out of order.
            let in_order = Entry::all(pair).is_sorted_by_key(|entry| entry.log_offset);
            Ok(in_order
                && Entry::all(pair)
                    .all(|it| it.is_written() && (it.is_blank() || it.log_offset < log_limit)))
        })?;
        *self.files.lock() = files;
        self.set_range(first..end);
        Ok(())
    }

    /// Ends the queue at the first unwritten entry of its last three files, as Java does after a crash.
    pub(crate) fn end_at_first_hole(&self) -> io::Result<()> {
        let (range, mut bytes) = (self.range(), Vec::new());
        let from = range
            .end
            .saturating_sub(3 * self.segments.file_bytes() / ENTRY_BYTES)
            .max(range.start);
        for chunk in (from..range.end).step_by(8192) {
            self.entries(chunk, 8192, ReadMode::Blocking, &mut bytes)?;
            if let Some(hole) = Entry::all(&bytes).position(|entry| !entry.is_written()) {
                self.set_range(range.start..chunk + hole as u64);
                break;
            }
        }
        Ok(())
    }

    pub(crate) fn set_range(&self, range: Range<u64>) {
        let mut state = self.state.lock();
        (state.min, state.written, state.tail) = (range.start, range.end, Vec::new());
        self.next.store(range.end, Relaxed);
        let woken = std::mem::take(&mut state.waiters);
        drop(state);
        woken.into_iter().for_each(Waker::wake);
    }

    /// The first offset whose record lies at or after `log_offset`.
    pub(crate) fn first_at(&self, log_offset: u64) -> io::Result<u64> {
        let is_before = |offset| {
            Ok(self
                .entry(offset)?
                .is_some_and(|it| it.is_blank() || it.log_offset < log_offset))
        };
        let range = self.range();
        if is_before(range.start)? {
            partition_point(range, is_before)
        } else {
            Ok(range.start)
        }
    }

    /// Makes `offset` the next message's. Earlier entries stay if they lead up to it, and otherwise all go.
    pub(crate) fn restart_at(&self, offset: u64) -> io::Result<()> {
        self.drain(&mut Vec::new())?;
        let mut files = self.files.lock();
        let range = self.range();
        let keeps_some = range.start < offset && offset <= range.end;
        self.set_range(if keeps_some {
            range.start..offset
        } else {
            offset..offset
        });
        if keeps_some {
            self.segments.cut(&mut files, offset * ENTRY_BYTES)?;
            self.segments
                .disk()
                .sync_later(&self.segments.path(offset * ENTRY_BYTES));
        } else if self.segments.folder.exists() {
            // If this fails, the next write starts afresh all the same.
            self.segments.cut(&mut std::mem::take(&mut files), 0)?;
            _ = std::fs::remove_dir(&self.segments.folder);
        }
        self.segments.disk().sync_later(&self.segments.folder);
        Ok(())
    }

    /// Hides the entries of records below `log_offset`, without changing a file.
    pub(crate) fn hide_before(&self, log_offset: u64) -> io::Result<()> {
        let _files = self.files.lock();
        let min = self.first_at(log_offset)?;
        self.state.lock().min = min;
        Ok(())
    }

    /// Deletes the files that hold only hidden entries. The last one stays: it holds the queue's position.
    pub(crate) fn delete_hidden_files(&self) -> io::Result<()> {
        let (mut files, size) = (self.files.lock(), self.segments.file_bytes());
        while files.start + size < files.end
            && files.start + size <= self.range().start * ENTRY_BYTES
        {
            self.segments.remove(files.start)?;
            files.start += size;
        }
        Ok(())
    }
}

/// The first offset in `range` for which `is_before` is false, given that it is true for a prefix.
pub(crate) fn partition_point(
    mut range: Range<u64>,
    mut is_before: impl FnMut(u64) -> io::Result<bool>,
) -> io::Result<u64> {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if is_before(middle)? {
            middle + 1..range.end
        } else {
            range.start..middle
        };
    }
    Ok(range.start)
}
