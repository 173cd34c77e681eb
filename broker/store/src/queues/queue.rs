//! One consume queue: entries in files, and a tail of newer ones in memory.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use event_listener::{Event, EventListener};
use parking_lot::Mutex;
use retrorocket_message::names::TopicName;
use retrorocket_message::record::Record;
use retrorocket_message::{LogOffset, QueueId, QueueOffset};
use retrorocket_service::wake::notify_all;
use zerocopy::{FromZeros, IntoBytes};

use super::entry::{ENTRY_BYTES, Entry};
use crate::file::{DeferredSyncs, ReadMode};
use crate::log::Stretch;
use crate::segments::Segments;

/// A new file may need these above its folder: the topic's, `consumequeue` and the root.
const PARENT_FOLDERS: usize = 3;
/// After a crash Java checks this many of a queue's last files.
const FILES_THAT_JAVA_CHECKS: u64 = 3;
const SCAN_ENTRIES: u64 = 8192;

pub struct Queue {
    pub topic: TopicName,
    pub id: QueueId,
    /// The offset that the next message gets. Only the holder of the log's writer changes it.
    next: AtomicU64,
    /// The last stretch of the log in which a backlog of this queue was read.
    read_stretch: AtomicU64,
    segments: Segments,
    deferred_syncs: Arc<DeferredSyncs>,
    /// The positions that files cover. The lock is held during any change to them.
    files: Mutex<Range<u64>>,
    state: Mutex<State>,
    on_change: Event,
}

#[derive(Default)]
struct State {
    start: QueueOffset,
    /// The entries below this offset are in files, and the rest are in `tail`.
    written: QueueOffset,
    tail: Vec<Entry>,
    awaits_drain: bool,
    /// Someone may be listening to `on_change`. Without this, every push would have to notify it.
    is_watched: bool,
}

impl State {
    #[inline]
    fn range(&self) -> Range<QueueOffset> {
        self.start..self.written + self.tail.len() as u64
    }
}

/// What the caller of [`Queue::push`] has to do next.
pub(super) struct Pushed {
    pub(super) needs_drain: bool,
    pub(super) needs_wake: bool,
}

/// Where an entry lies in its queue's files.
fn position_of(offset: QueueOffset) -> u64 {
    offset.get() * ENTRY_BYTES
}

impl Queue {
    pub(super) fn new(
        topic: TopicName,
        id: QueueId,
        segments: Segments,
        deferred_syncs: Arc<DeferredSyncs>,
    ) -> Self {
        Self {
            topic,
            id,
            next: AtomicU64::new(0),
            read_stretch: AtomicU64::new(u64::MAX),
            segments,
            deferred_syncs,
            files: Mutex::default(),
            state: Mutex::default(),
            on_change: Event::new(),
        }
    }

    /// The offsets of the readable messages.
    #[inline]
    pub fn range(&self) -> Range<QueueOffset> {
        self.state.lock().range()
    }

    /// Listens for the queue's next change. Returns none if the queue no longer ends at `end`.
    pub fn listen(&self, end: QueueOffset) -> Option<EventListener> {
        let mut state = self.state.lock();
        if state.range().end != end {
            return None;
        }
        state.is_watched = true;
        Some(self.on_change.listen())
    }

    pub(super) fn wake(&self) {
        notify_all(&self.on_change);
    }

    #[inline]
    pub(crate) fn next_offset(&self) -> QueueOffset {
        QueueOffset::new(self.next.load(Relaxed))
    }

    #[inline]
    pub(crate) fn set_next_offset(&self, offset: QueueOffset) {
        self.next.store(offset.get(), Relaxed);
    }

    /// Takes note of a read in this stretch, and returns whether the last one was in another.
    #[inline]
    pub(crate) fn enter(&self, stretch: Stretch) -> bool {
        self.read_stretch.swap(stretch.0, Relaxed) != stretch.0
    }

    /// Whether a record says that it is this queue's message at `offset`.
    #[inline]
    pub(crate) fn owns(&self, offset: QueueOffset, record: &Record<'_>) -> bool {
        record.queue_offset() == offset
            && record.queue_id() == self.id
            && record.topic == self.topic.as_bytes()
    }

    /// Makes an entry readable.
    #[inline]
    pub(super) fn push(&self, entry: Entry) -> Pushed {
        let mut state = self.state.lock();
        state.tail.push(entry);
        let pushed = Pushed {
            needs_drain: !state.awaits_drain,
            needs_wake: state.is_watched,
        };
        state.awaits_drain = true;
        state.is_watched = false;
        pushed
    }

    /// Reads up to `count` entries from `from` into `out`, or none if that offset is out of range.
    /// Returns the queue's range.
    pub(crate) fn entries(
        &self,
        from: QueueOffset,
        count: u64,
        mode: ReadMode,
        out: &mut Vec<Entry>,
    ) -> io::Result<Range<QueueOffset>> {
        out.clear();
        let state = self.state.lock();
        let range = state.range();
        if !range.contains(&from) {
            return Ok(range);
        }
        let end = range.end.min(from + count);
        let in_files = end.min(state.written).distance_from(from) as usize;
        let tail_index = |offset: QueueOffset| offset.distance_from(state.written) as usize;
        out.resize(in_files, Entry::new_zeroed());
        out.extend_from_slice(&state.tail[tail_index(from)..tail_index(end)]);
        drop(state);
        self.read_files(from, &mut out[..in_files], mode)?;
        Ok(range)
    }

    pub(crate) fn entry(&self, offset: QueueOffset) -> io::Result<Option<Entry>> {
        let mut entries = Vec::new();
        self.entries(offset, 1, ReadMode::Blocking, &mut entries)?;
        Ok(entries.pop())
    }

    /// The entry before `offset`, unless there is none or it is padding.
    pub(crate) fn entry_before(&self, offset: QueueOffset) -> io::Result<Option<Entry>> {
        let Some(previous) = offset.previous() else {
            return Ok(None);
        };
        Ok(self.entry(previous)?.filter(|entry| !entry.is_blank()))
    }

    pub(crate) fn last_entry(&self) -> io::Result<Option<Entry>> {
        self.entry_before(self.range().end)
    }

    fn read_files(
        &self,
        from: QueueOffset,
        entries: &mut [Entry],
        mode: ReadMode,
    ) -> io::Result<()> {
        let mut position = position_of(from);
        let mut rest = entries.as_mut_bytes();
        while !rest.is_empty() {
            let left_in_file = (self.segments.file_end(position) - position) as usize;
            let (part, after) = rest.split_at_mut(rest.len().min(left_in_file));
            let file = self.segments.open(position)?;
            file.read_in(mode, self.segments.within_file(position), part)?;
            position += part.len() as u64;
            rest = after;
        }
        Ok(())
    }

    /// Writes the tail to the files. After a failure the tail is still in memory, and the caller
    /// must try again. `scratch` is only a buffer.
    pub(super) fn drain(&self, scratch: &mut Vec<Entry>) -> io::Result<()> {
        let mut files = self.files.lock();
        let mut state = self.state.lock();
        scratch.clone_from(&state.tail);
        state.awaits_drain = false;
        let first = state.written;
        drop(state);

        self.write_files(&mut files, first, scratch.as_bytes())?;

        // A new vector gives the memory of a quiet queue back.
        let mut state = self.state.lock();
        state.tail = state.tail[scratch.len()..].to_vec();
        state.written += scratch.len() as u64;
        Ok(())
    }

    fn write_files(
        &self,
        files: &mut Range<u64>,
        first: QueueOffset,
        mut rest: &[u8],
    ) -> io::Result<()> {
        let mut position = position_of(first);
        while !rest.is_empty() {
            if !files.contains(&position) {
                self.add_file(files, position)?;
            }
            let left_in_file = (self.segments.file_end(position) - position) as usize;
            let (part, after) = rest.split_at(rest.len().min(left_in_file));
            let file = self.segments.open(position)?;
            file.write(self.segments.within_file(position), part)?;
            self.deferred_syncs.add(file.path());
            position += part.len() as u64;
            rest = after;
        }
        Ok(())
    }

    fn add_file(&self, files: &mut Range<u64>, position: u64) -> io::Result<()> {
        self.segments.create(position)?;
        self.deferred_syncs
            .add_with_parents(self.segments.folder(), PARENT_FOLDERS);
        if files.is_empty() {
            let blanks = self.segments.within_file(position) / ENTRY_BYTES;
            let padding = vec![Entry::BLANK; blanks as usize];
            self.segments.open(position)?.write(0, padding.as_bytes())?;
            files.start = self.segments.file_start(position);
        }
        files.end = self.segments.file_end(position);
        Ok(())
    }

    /// Reads where the queue ends, which is after its last entry for a record below `log_limit`.
    /// This changes no file.
    pub(super) fn load(&self, log_limit: LogOffset) -> io::Result<()> {
        let files = self.segments.survey()?;
        let first = QueueOffset::new(files.start / ENTRY_BYTES);
        let limit = QueueOffset::new(files.end / ENTRY_BYTES);
        let end = partition_point(first..limit, &mut |offset| {
            // An entry that a power loss tore has lost its offset's leading bytes, which shows when
            // it is compared with the entry before it.
            let from = (offset - 1).max(first);
            let mut pair = [Entry::new_zeroed(); 2];
            let pair = &mut pair[..=offset.distance_from(from) as usize];
            self.read_files(from, pair, ReadMode::Blocking)?;
            let is_in_order = pair.is_sorted_by_key(|entry| entry.log_offset());
            Ok(is_in_order
                && pair
                    .iter()
                    .all(|entry| entry.is_written() && entry.is_before(log_limit)))
        })?;
        *self.files.lock() = files;
        self.set_range(first..end);
        Ok(())
    }

    /// Ends the queue at the first unwritten entry of its last files, as Java does after a crash.
    pub(crate) fn end_at_first_hole(&self) -> io::Result<()> {
        let range = self.range();
        let checked = FILES_THAT_JAVA_CHECKS * self.segments.file_bytes() / ENTRY_BYTES;
        let mut from = (range.end - checked).max(range.start);
        let mut entries = Vec::new();
        while from < range.end {
            self.entries(from, SCAN_ENTRIES, ReadMode::Blocking, &mut entries)?;
            if let Some(hole) = entries.iter().position(|entry| !entry.is_written()) {
                self.set_range(range.start..from + hole as u64);
                break;
            }
            from += SCAN_ENTRIES;
        }
        Ok(())
    }

    /// Whether the queue's position is all that there is to it.
    pub(super) fn is_bare(&self) -> bool {
        let files = self.files.lock();
        let range = self.range();
        files.is_empty() && range.is_empty() && range.end == self.next_offset()
    }

    pub(super) fn set_range(&self, range: Range<QueueOffset>) {
        let mut state = self.state.lock();
        state.start = range.start;
        state.written = range.end;
        state.tail = Vec::new();
        self.set_next_offset(range.end);
        let is_watched = std::mem::take(&mut state.is_watched);
        drop(state);
        if is_watched {
            self.wake();
        }
    }

    /// The first offset whose record lies at or after `log_offset`.
    pub(crate) fn first_at(&self, log_offset: LogOffset) -> io::Result<QueueOffset> {
        let mut is_before = |offset: QueueOffset| -> io::Result<bool> {
            Ok(self
                .entry(offset)?
                .is_some_and(|entry| entry.is_before(log_offset)))
        };
        let range = self.range();
        // Usually nothing lies before, which one read can tell.
        if !is_before(range.start)? {
            return Ok(range.start);
        }
        partition_point(range, &mut is_before)
    }

    /// Makes `offset` the next message's. Earlier entries stay if they lead up to it, even hidden
    /// ones, since they hold the queue's position. Otherwise all of them are dropped.
    pub(crate) fn restart_at(&self, offset: QueueOffset) -> io::Result<()> {
        self.drain(&mut Vec::new())?;
        let mut files = self.files.lock();
        let range = self.range();
        let has_earlier = !files.is_empty() && files.start < position_of(offset);
        if !has_earlier || offset > range.end {
            return self.clear_files(&mut files, offset);
        }
        self.set_range(range.start.min(offset)..offset);
        self.segments.truncate(&mut files, position_of(offset))?;
        self.deferred_syncs
            .add(&self.segments.path(position_of(offset)));
        self.deferred_syncs.add(self.segments.folder());
        Ok(())
    }

    /// Drops every entry and every file, and makes `offset` the next message's. No file then holds
    /// the queue's position, so the caller has to keep it.
    pub(crate) fn clear(&self, offset: QueueOffset) -> io::Result<()> {
        self.drain(&mut Vec::new())?;
        self.clear_files(&mut self.files.lock(), offset)
    }

    fn clear_files(&self, files: &mut Range<u64>, offset: QueueOffset) -> io::Result<()> {
        self.set_range(offset..offset);
        let folder = self.segments.folder();
        if folder.exists() {
            // The files are forgotten first, so the next write starts afresh even if this fails.
            let mut forgotten = std::mem::take(files);
            self.segments.truncate(&mut forgotten, 0)?;
            // The folder stays if someone has put another file in it.
            _ = std::fs::remove_dir(folder);
        }
        self.deferred_syncs.add(folder);
        Ok(())
    }

    /// Hides the entries of records below `log_offset`, without changing a file.
    pub(crate) fn hide_before(&self, log_offset: LogOffset) -> io::Result<()> {
        let _files = self.files.lock();
        let start = self.first_at(log_offset)?;
        self.state.lock().start = start;
        Ok(())
    }

    /// Deletes the files that hold only hidden entries. The file of the last hidden entry
    /// stays, since it holds the queue's position if every later entry is cut.
    pub(crate) fn delete_hidden_files(&self) -> io::Result<()> {
        let mut files = self.files.lock();
        let first_needed = position_of(self.range().start - 1);
        loop {
            let first_end = self.segments.file_end(files.start);
            if first_end >= files.end || first_end > first_needed {
                return Ok(());
            }
            self.segments.remove(files.start)?;
            files.start = first_end;
        }
    }
}

/// The first offset in `range` for which `is_before` is false, given that it is true for a prefix.
pub(crate) fn partition_point(
    mut range: Range<QueueOffset>,
    is_before: &mut dyn FnMut(QueueOffset) -> io::Result<bool>,
) -> io::Result<QueueOffset> {
    while !range.is_empty() {
        let middle = range.start + range.end.distance_from(range.start) / 2;
        if is_before(middle)? {
            range.start = middle + 1;
        } else {
            range.end = middle;
        }
    }
    Ok(range.start)
}
