//! The log's files, and reading what they hold. Nothing here knows where the log ends.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use retrorocket_message::record::{self, Record};
use retrorocket_message::{LogOffset, UnixMillis};

use super::format::{Flaw, Piece};
use crate::config::Config;
use crate::file::StoreFile;
use crate::segments::{SegmentKind, Segments};

pub(crate) const OPEN_FILE_LIMIT: usize = 64;
const SCAN_BYTES: usize = 256 << 10;
/// A record's magic number follows its length.
const MAGIC_AT: u64 = 4;

/// Where a scan ended, and why if that was before its limit.
pub(crate) struct ScanEnd {
    pub(crate) offset: LogOffset,
    pub(crate) flaw: Option<Flaw>,
}

/// A record that a search came upon.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) log_offset: LogOffset,
    pub(crate) store_time: UnixMillis,
}

pub(crate) struct LogFiles {
    segments: Segments,
}

impl LogFiles {
    pub(crate) fn new(config: &Config) -> Self {
        let kind = SegmentKind::new(
            &config.disk,
            config.log_file_bytes,
            "mapedFileSizeCommitLog",
            OPEN_FILE_LIMIT,
        );
        Self {
            segments: kind.in_folder(config.log_folder.clone()),
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.segments.folder()
    }

    pub(crate) fn path(&self, offset: LogOffset) -> PathBuf {
        self.segments.path(offset.get())
    }

    #[inline]
    pub(crate) fn within_file(&self, offset: LogOffset) -> u64 {
        self.segments.within_file(offset.get())
    }

    #[inline]
    pub(crate) fn file_start(&self, offset: LogOffset) -> LogOffset {
        LogOffset::new(self.segments.file_start(offset.get()))
    }

    #[inline]
    pub(crate) fn file_end(&self, offset: LogOffset) -> LogOffset {
        LogOffset::new(self.segments.file_end(offset.get()))
    }

    /// Splits a range where one file ends and the next starts.
    pub(crate) fn split(
        &self,
        mut range: Range<LogOffset>,
    ) -> impl Iterator<Item = Range<LogOffset>> {
        std::iter::from_fn(move || {
            if range.is_empty() {
                return None;
            }
            let part = range.start..range.end.min(self.file_end(range.start));
            range.start = part.end;
            Some(part)
        })
    }

    /// Says where an offset lies, for an operator.
    pub(crate) fn place(&self, offset: LogOffset) -> String {
        let within = self.within_file(offset);
        format!(
            "{}, byte {within} (log offset {offset})",
            self.path(offset).display()
        )
    }

    /// The offsets that the files cover.
    pub(crate) fn survey(&self) -> io::Result<Range<LogOffset>> {
        let Range { start, end } = self.segments.survey()?;
        Ok(LogOffset::new(start)..LogOffset::new(end))
    }

    pub(crate) fn open(&self, offset: LogOffset) -> io::Result<Arc<StoreFile>> {
        self.segments.open(offset.get())
    }

    pub(super) fn create(&self, offset: LogOffset) -> io::Result<()> {
        self.segments.create(offset.get())
    }

    pub(super) fn remove(&self, offset: LogOffset) -> io::Result<()> {
        self.segments.remove(offset.get())
    }

    /// Makes all of `covered` from `offset` on read as zeros, and removes the files that then hold
    /// nothing.
    pub(crate) fn truncate(
        &self,
        covered: &mut Range<LogOffset>,
        offset: LogOffset,
    ) -> io::Result<()> {
        let mut positions = covered.start.get()..covered.end.get();
        let result = self.segments.truncate(&mut positions, offset.get());
        covered.end = LogOffset::new(positions.end);
        result
    }

    /// Reads bytes that lie within one file.
    pub(crate) fn read(&self, offset: LogOffset, buffer: &mut [u8]) -> io::Result<()> {
        self.open(offset)?.read(self.within_file(offset), buffer)
    }

    /// Checks the record or filler that `bytes`, lying at `offset`, start with.
    #[inline]
    pub(crate) fn piece<'a>(&self, offset: LogOffset, bytes: &'a [u8]) -> Result<Piece<'a>, Flaw> {
        Piece::parse(bytes, offset, self.file_end(offset).distance_from(offset))
    }

    /// The checked record at `offset`, read into `buffer`.
    pub(crate) fn record<'a>(
        &self,
        offset: LogOffset,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Option<Record<'a>>> {
        buffer.clear();
        while let Ok(Piece::Incomplete(needed)) = self.piece(offset, buffer) {
            buffer.resize(needed, 0);
            self.read(offset, buffer)?;
        }
        match self.piece(offset, buffer) {
            Ok(Piece::Record(record)) => Ok(Some(record)),
            _ => Ok(None),
        }
    }

    /// The store time of the record that is trusted to start at `offset`, even if it is damaged.
    pub(crate) fn store_time_at(&self, offset: LogOffset) -> io::Result<Option<UnixMillis>> {
        let mut header = [0; record::HEADER_BYTES];
        if offset + header.len() as u64 > self.file_end(offset) {
            return Ok(None);
        }
        self.read(offset, &mut header)?;
        Ok(record::unchecked_store_time(&header))
    }

    /// Visits the records that start in `range`, up to the first flaw.
    pub(crate) fn scan(
        &self,
        range: Range<LogOffset>,
        visit: &mut dyn FnMut(Record<'_>) -> io::Result<()>,
    ) -> io::Result<ScanEnd> {
        let mut offset = range.start;
        let mut buffer = Vec::new();
        let mut taken = 0;
        while offset < range.end {
            match self.piece(offset, &buffer[taken..]) {
                Ok(Piece::Record(record)) => {
                    visit(record)?;
                    taken += record.bytes().len();
                    offset = record.log_end();
                }
                Ok(Piece::Filler(length)) => {
                    taken = buffer.len();
                    offset += length;
                }
                Ok(Piece::Incomplete(needed)) => {
                    let bytes_left = self.file_end(offset).distance_from(offset);
                    buffer.resize(bytes_left.min(needed.max(SCAN_BYTES) as u64) as usize, 0);
                    self.read(offset, &mut buffer)?;
                    taken = 0;
                }
                Err(flaw) => {
                    return Ok(ScanEnd {
                        offset,
                        flaw: Some(flaw),
                    });
                }
            }
        }
        Ok(ScanEnd { offset, flaw: None })
    }

    /// Finds the first whole record in `range`, wherever it starts.
    pub(crate) fn search(&self, range: Range<LogOffset>) -> io::Result<Option<Sighting>> {
        let mut found = None;
        let mut buffer = Vec::new();
        self.visit_data(range.clone(), &mut |chunk_start, chunk| {
            for index in magic_candidates(chunk) {
                let magic_at = chunk_start + index as u64;
                if magic_at < range.start + MAGIC_AT {
                    continue;
                }
                if let Some(record) = self.record(magic_at - MAGIC_AT, &mut buffer)? {
                    found = Some(Sighting {
                        log_offset: record.log_offset(),
                        store_time: record.store_time(),
                    });
                    return Ok(Visit::Stop);
                }
            }
            Ok(Visit::Continue)
        })?;
        Ok(found)
    }

    /// Copies `range` to the start of another file, which stays as sparse as the log is.
    pub(super) fn copy_to(&self, range: Range<LogOffset>, copy: &StoreFile) -> io::Result<()> {
        self.visit_data(range.clone(), &mut |chunk_start, chunk| {
            copy.write(chunk_start.distance_from(range.start), chunk)?;
            Ok(Visit::Continue)
        })
    }

    /// Writes `range` over itself, so that the next sync takes it to the disk.
    pub(crate) fn write_again(&self, range: Range<LogOffset>) -> io::Result<()> {
        self.visit_data(range, &mut |chunk_start, chunk| {
            // Zeros at the end may be a hole, which a full volume has no room to fill.
            let length = chunk
                .iter()
                .rposition(|byte| *byte != 0)
                .map_or(0, |last| last + 1);
            self.open(chunk_start)?
                .write(self.within_file(chunk_start), &chunk[..length])?;
            Ok(Visit::Continue)
        })
    }

    /// Shows `visit` the parts of `range` that are not holes, a chunk at a time.
    fn visit_data(&self, range: Range<LogOffset>, visit: &mut VisitChunk<'_>) -> io::Result<()> {
        let mut chunk = Vec::new();
        for part in self.split(range) {
            let file = self.open(part.start)?;
            let file_start = self.file_start(part.start);
            let mut rest = part.start.distance_from(file_start)..part.end.distance_from(file_start);
            while let Some(at) = file.next_data(&mut rest, &mut chunk)? {
                if let Visit::Stop = visit(file_start + at, &chunk)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

enum Visit {
    Continue,
    Stop,
}

type VisitChunk<'a> = dyn FnMut(LogOffset, &[u8]) -> io::Result<Visit> + 'a;

/// Where a record's magic number may start in `chunk`. It may straddle two chunks, so at the
/// chunk's end its first bytes are enough.
fn magic_candidates(chunk: &[u8]) -> impl Iterator<Item = usize> {
    let magic = record::MAGIC.to_be_bytes();
    memchr::memchr_iter(magic[0], chunk).filter(move |&index| {
        chunk[index..]
            .iter()
            .zip(magic)
            .all(|(byte, wanted)| *byte == wanted)
    })
}
