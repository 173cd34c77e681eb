//! Reading a queue's messages, as a pull does. Each record is checked before it is served.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

use retrorocket_message::record::Record;
use retrorocket_message::tags::TagFilter;
use retrorocket_message::{LogOffset, QueueOffset};

use crate::file::{ReadMode, StoreFile};
use crate::log::{Log, Stretch};
use crate::queues::{Entry, Queue};
use crate::store::Store;

/// Records that lie closer together than this are asked about in one call.
const PROBE_BYTES: u64 = 512 << 10;
/// A record is fetched into the processor's cache this many records ahead.
const PREFETCH_DISTANCE: usize = 4;
/// Reading through a gap this long costs a disk no more than skipping it.
const MAX_DENSE_GAP_BYTES: u64 = 256 << 10;
/// A read of fewer records tells nothing of their gaps, and is probably a tool's.
const MIN_DENSE_RECORDS: u64 = 4;

/// How much one read returns. The first match may be longer than `bytes`.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    pub messages: usize,
    pub bytes: usize,
    /// If the first match is longer than this, the read fails and says how long it is.
    pub first_bytes: usize,
    /// Records further than this from the log's end are old, and have their own limits.
    pub old_after_bytes: u64,
    pub old_messages: usize,
    pub old_bytes: usize,
}

impl ReadLimits {
    /// One read looks at this many entries at most, as in Java.
    pub const MAX_EXAMINED: u64 = 800;

    pub fn new(messages: usize, bytes: usize) -> Self {
        Self {
            messages,
            bytes,
            first_bytes: usize::MAX,
            old_after_bytes: u64::MAX,
            old_messages: messages,
            old_bytes: bytes,
        }
    }

    /// Whether a read may return this much.
    #[inline]
    pub fn allow(&self, messages: usize, bytes: usize, is_old: bool) -> bool {
        if is_old {
            messages <= self.old_messages && bytes <= self.old_bytes
        } else {
            messages <= self.messages && bytes <= self.bytes
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStatus {
    Found,
    NoMatch,
    AtEnd,
    /// The next message is stored, but not yet visible.
    Withheld,
    BeforeStart,
    PastEnd,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub status: ReadStatus,
    pub count: usize,
    /// The first offset that was not examined.
    pub next: QueueOffset,
    /// The queue's range at the time.
    pub range: Range<QueueOffset>,
    /// The last record that was examined is old.
    pub is_old: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("the messages are on disk only")]
    WouldBlock,
    #[error("the next message takes {0} bytes")]
    NoRoom(usize),
    /// The text names the place and the remedy.
    #[error("{0}")]
    Damaged(String),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::WouldBlock => Self::WouldBlock,
            _ => Self::Io(error),
        }
    }
}

impl Store {
    /// Takes note of any damage up to the record at `offset`, in that record's file. The offset may
    /// stem from another log, so a record need not start there.
    pub fn check_record_at(&self, offset: LogOffset) -> io::Result<()> {
        if (self.log.start()..self.log.end()).contains(&offset) {
            let files = self.log.files();
            let end = files.scan(files.file_start(offset)..offset + 1, &mut |_| Ok(()))?;
            if end.flaw.is_some() {
                self.damage.note(end.offset);
            }
        }
        Ok(())
    }

    /// Appends matching records to `out`, unchanged. A damaged record ends the read, and is an
    /// error if it is the first.
    pub fn read(
        &self,
        queue: &Queue,
        from: QueueOffset,
        filter: &TagFilter,
        limits: ReadLimits,
        mode: ReadMode,
        out: &mut Vec<u8>,
    ) -> Result<Found, ReadError> {
        let read = QueueRead {
            store: self,
            log: &self.log,
            queue,
            filter,
            limits,
            mode,
            sees_withheld: false,
        };
        read.run_or_repeat(from, out)
    }

    /// One checked message for the broker's own use, even if consumers may not see it yet. Returns none
    /// if the queue does not have it.
    pub fn read_stored<'a>(
        &self,
        queue: &Queue,
        offset: QueueOffset,
        buffer: &'a mut Vec<u8>,
    ) -> Result<Option<Record<'a>>, ReadError> {
        let read = QueueRead {
            store: self,
            log: &self.log,
            queue,
            filter: &TagFilter::All,
            limits: ReadLimits::new(1, usize::MAX),
            mode: ReadMode::Blocking,
            sees_withheld: true,
        };
        buffer.clear();
        read.run_or_repeat(offset, buffer)?;
        Ok(Record::parse(buffer).ok())
    }
}

struct QueueRead<'a> {
    store: &'a Store,
    log: &'a Log,
    queue: &'a Queue,
    filter: &'a TagFilter,
    limits: ReadLimits,
    mode: ReadMode,
    sees_withheld: bool,
}

/// The log file that the last record came from.
struct MappedFile {
    span: Range<LogOffset>,
    file: Arc<StoreFile>,
}

/// What one read remembers from record to record.
struct Cursor {
    file: Option<MappedFile>,
    /// The log is in memory from this offset on.
    cached_from: LogOffset,
    /// The records that are still to come are known to be in memory up to this offset.
    probed_to: LogOffset,
}

impl QueueRead<'_> {
    #[inline]
    fn run_or_repeat(&self, from: QueueOffset, out: &mut Vec<u8>) -> Result<Found, ReadError> {
        let result = self.run(from, out);
        // Retention or a deletion may have taken the files away meanwhile, which the queue now
        // says.
        if result.is_err() && !self.queue.range().contains(&from) {
            return self.run(from, out);
        }
        result
    }

    fn run(&self, from: QueueOffset, out: &mut Vec<u8>) -> Result<Found, ReadError> {
        let wanted = match self.filter {
            TagFilter::All => ReadLimits::MAX_EXAMINED.min(self.limits.messages.max(1) as u64),
            TagFilter::Only(_) => ReadLimits::MAX_EXAMINED,
        };
        let mut entries = Vec::new();
        let range = self.queue.entries(from, wanted, self.mode, &mut entries)?;
        let mut found = Found {
            status: status_in(&range, from),
            count: 0,
            next: from,
            range,
            is_old: false,
        };

        let log_end = self.log.end();
        let withheld = self.log.visible_end()..log_end;
        let first_byte = out.len();
        let mut cursor = Cursor {
            file: None,
            cached_from: self.log.cached_from(),
            probed_to: LogOffset::ZERO,
        };
        if let Some(first) = entries.first()
            && first.log_offset() < cursor.cached_from
        {
            self.look_ahead(&entries);
        }
        for (index, &entry) in entries.iter().enumerate() {
            if let Some(mapped) = &cursor.file
                && let Some(&coming) = entries.get(index + PREFETCH_DISTANCE)
                && self.wants(coming)
            {
                mapped.prefetch(coming);
            }
            if withheld.contains(&entry.log_offset()) && !self.sees_withheld {
                if index == 0 {
                    found.status = ReadStatus::Withheld;
                }
                break;
            }
            let is_old = log_end.distance_from(entry.log_offset()) > self.limits.old_after_bytes;
            let bytes = out.len() - first_byte + entry.length();
            if found.count > 0 && !self.limits.allow(found.count + 1, bytes, is_old) {
                break;
            }
            if self.wants(entry) {
                if found.count == 0
                    && entry.length() > self.limits.first_bytes
                    && entry.log_end() <= log_end
                {
                    return Err(ReadError::NoRoom(entry.length()));
                }
                match self.record(&mut cursor, found.next, &entries[index..]) {
                    Ok(record) => out.extend_from_slice(record.bytes()),
                    Err(_) if found.count > 0 => break,
                    Err(error) => return Err(error),
                }
                found.status = ReadStatus::Found;
                found.count += 1;
            }
            found.next += 1;
            found.is_old = is_old;
        }
        Ok(found)
    }

    #[inline]
    fn wants(&self, entry: Entry) -> bool {
        !entry.is_lost() && self.filter.matches(entry.tag())
    }

    /// Has the disk work ahead of a reader that may be about to need it. Where the wanted records
    /// lie close together the whole log is read, and elsewhere only those records.
    fn look_ahead(&self, entries: &[Entry]) {
        let stretch = Stretch::of(entries[0].log_offset());
        let is_new_stretch = self.queue.enter(stretch);
        let is_blocking = self.mode == ReadMode::Blocking;
        if !is_new_stretch && !is_blocking {
            return;
        }
        let wanted = entries.iter().filter(|entry| self.wants(**entry));
        let count = wanted.clone().count() as u64;
        let bytes: u64 = wanted.clone().map(|entry| entry.length() as u64).sum();
        let last = entries[entries.len() - 1];
        let span = last.log_end().distance_from(entries[0].log_offset());
        if span.saturating_sub(bytes) > count * MAX_DENSE_GAP_BYTES {
            if is_blocking {
                self.ask_for_each(wanted);
            }
        } else if count >= MIN_DENSE_RECORDS && self.store.tuning.load().reads_ahead {
            let signal = &self.store.signals.read_ahead;
            self.store.read_ahead.ask(self.log, stretch, signal);
        }
    }

    /// A disk reads scattered records faster if it knows of them all at once.
    fn ask_for_each<'e>(&self, wanted: impl Iterator<Item = &'e Entry>) {
        let files = self.log.files();
        let mut bytes = 0;
        for entry in wanted.take(self.limits.messages) {
            let first = files.within_file(entry.log_offset()) as usize;
            if let Ok(file) = files.open(entry.log_offset())
                && let Ok(map) = file.map()
            {
                map.will_need(first..first + entry.length());
            }
            bytes += entry.length();
            if bytes >= self.limits.bytes {
                return;
            }
        }
    }

    /// The checked record of the first of `entries`, which is the queue's message at `offset`.
    #[inline]
    fn record<'c>(
        &self,
        cursor: &'c mut Cursor,
        offset: QueueOffset,
        entries: &[Entry],
    ) -> Result<Record<'c>, ReadError> {
        let entry = entries[0];
        let at = entry.log_offset();
        if entry.log_end() > self.log.end() {
            return Err(self.damaged(offset, entry, &"its entry points past the log's end"));
        }
        cursor.file.take_if(|mapped| !mapped.span.contains(&at));
        let mapped = match &mut cursor.file {
            Some(mapped) => mapped,
            none => {
                let files = self.log.files();
                none.insert(MappedFile {
                    span: files.file_start(at)..files.file_end(at),
                    file: files.open(at)?,
                })
            }
        };
        if at < cursor.cached_from && entry.log_end() > cursor.probed_to {
            cursor.probed_to = match self.mode {
                ReadMode::Cached => self.require_in_memory(mapped, entries)?,
                ReadMode::Blocking => self.bring_into_memory(mapped, offset, entries)?,
            };
        }
        let bytes = mapped
            .file
            .map()?
            .get(mapped.within(at..entry.log_end()))
            .unwrap_or_default();
        let record = Record::parse(bytes).map_err(|cause| self.damaged(offset, entry, &cause))?;
        record
            .check_body()
            .map_err(|cause| self.damaged(offset, entry, &cause))?;
        if record.log_offset() != at || !self.queue.owns(offset, &record) {
            return Err(self.damaged(offset, entry, &"its entry points at another message"));
        }
        Ok(record)
    }

    /// Fails unless the first of `entries`, and those near it, can be read without waiting for the
    /// disk. Returns where the last of those ends.
    fn require_in_memory(
        &self,
        mapped: &MappedFile,
        entries: &[Entry],
    ) -> Result<LogOffset, ReadError> {
        let Range { start, end } = self.span_of_near(mapped, entries);
        let map = mapped.file.map()?;
        if !map.is_resident(mapped.within(start..end)) {
            return Err(ReadError::WouldBlock);
        }
        Ok(end)
    }

    /// Reads the first of `entries`, and those near it, and returns where the last of those ends.
    /// Touching the map first would end the process if the disk cannot read a block.
    fn bring_into_memory(
        &self,
        mapped: &MappedFile,
        offset: QueueOffset,
        entries: &[Entry],
    ) -> Result<LogOffset, ReadError> {
        let near = self.span_of_near(mapped, entries);
        if mapped.file.map()?.is_resident(mapped.within(near.clone()))
            || mapped.load(near.clone()).is_ok()
        {
            return Ok(near.end);
        }
        let entry = entries[0];
        if entry.log_end() > mapped.span.end {
            return Err(self.damaged(offset, entry, &"its entry points past its file's end"));
        }
        let Err(error) = mapped.load(entry.log_offset()..entry.log_end()) else {
            return Ok(entry.log_end());
        };
        self.store.damage.note(entry.log_offset());
        Err(ReadError::Damaged(format!(
            "message {offset} of {} queue {} cannot be read at {}: {error}. Restore that file from a replica or a backup",
            self.queue.topic,
            self.queue.id,
            self.log.files().place(entry.log_offset())
        )))
    }

    /// From the first of `entries` to the end of the last wanted one that is near it.
    fn span_of_near(&self, mapped: &MappedFile, entries: &[Entry]) -> Range<LogOffset> {
        let start = entries[0].log_offset();
        let limit = mapped.span.end.min(start + PROBE_BYTES);
        let mut end = entries[0].log_end();
        for &entry in entries.iter().take_while(|entry| entry.log_end() <= limit) {
            if entry.log_offset().distance_from(end) > MAX_DENSE_GAP_BYTES {
                break;
            }
            if self.wants(entry) {
                end = end.max(entry.log_end());
            }
        }
        start..end
    }

    #[cold]
    fn damaged(&self, offset: QueueOffset, entry: Entry, cause: &dyn Display) -> ReadError {
        // A cut or a deletion may have taken the entry away since it was read.
        let now = self.queue.entry(offset).ok().flatten();
        if now.is_some_and(|now| now.log_offset() == entry.log_offset()) {
            self.store.damage.note(entry.log_offset());
        }
        ReadError::Damaged(format!(
            "message {offset} of {} queue {} is damaged at {}: {cause}. Run `retrorocket store \
             repair`",
            self.queue.topic,
            self.queue.id,
            self.log.files().place(entry.log_offset())
        ))
    }
}

impl MappedFile {
    fn load(&self, range: Range<LogOffset>) -> io::Result<()> {
        self.file.load(self.within(range))
    }

    #[inline]
    fn prefetch(&self, entry: Entry) {
        if self.span.contains(&entry.log_offset())
            && let Ok(map) = self.file.map()
        {
            map.prefetch(self.within(entry.log_offset()..entry.log_end()));
        }
    }

    #[inline]
    fn within(&self, range: Range<LogOffset>) -> Range<usize> {
        range.start.distance_from(self.span.start) as usize
            ..range.end.distance_from(self.span.start) as usize
    }
}

/// The status of a read from `from` that finds nothing.
fn status_in(range: &Range<QueueOffset>, from: QueueOffset) -> ReadStatus {
    if from < range.start {
        ReadStatus::BeforeStart
    } else if from == range.end {
        ReadStatus::AtEnd
    } else if from > range.end {
        ReadStatus::PastEnd
    } else {
        ReadStatus::NoMatch
    }
}
