//! The commit log's files, and reading what they hold in order.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU64;

use retrorocket_message::record::{self, OVERHEAD_BYTES, Record, RecordError};

use crate::Config;
use crate::segments::{Family, Segments};

pub(crate) const FILLER_BYTES: u64 = 8;
const FILLER_MAGIC: u32 = 0xCBD4_3194;
/// No frame can carry a longer record, so a longer length is damage.
const MAX_RECORD_BYTES: u64 = 32 << 20;
pub(crate) const OPEN_FILES: usize = 64;
const SCAN_BYTES: usize = 256 << 10;

pub(crate) struct Log {
    pub(crate) segments: Segments,
    pub(crate) start: AtomicU64,
    pub(crate) end: AtomicU64,
    pub(crate) synced: AtomicU64,
    pub(crate) visible: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Flaw {
    #[error("there are only zeros")]
    Blank,
    #[error("a length does not fit the file (is mapedFileSizeCommitLog the same everywhere?)")]
    Misfit,
    #[error("the record says that it lies at offset {0}")]
    Misplaced(u64),
    #[error(transparent)]
    Record(#[from] RecordError),
}

pub(crate) enum Piece<'a> {
    Record(Record<'a>),
    /// The rest of the file, this many bytes, is unused.
    Filler(u64),
    /// This many bytes are needed to tell.
    Incomplete(usize),
}

/// Where a scan ended, and why if that was before its limit.
pub(crate) struct Stop {
    pub(crate) offset: u64,
    pub(crate) flaw: Option<Flaw>,
}

pub(crate) fn filler(bytes_left: u64) -> [u8; 8] {
    (bytes_left << 32 | u64::from(FILLER_MAGIC)).to_be_bytes()
}

impl Log {
    pub(crate) fn new(config: &Config) -> Self {
        let family = Family::new(
            &config.disk,
            config.log_file_bytes,
            "mapedFileSizeCommitLog",
            OPEN_FILES,
        );
        let (start, end, synced, visible) = Default::default();
        Self {
            segments: family.folder(config.log_folder.clone()),
            start,
            end,
            synced,
            visible,
        }
    }

    pub(crate) fn place(&self, offset: u64) -> String {
        let within = offset % self.segments.file_bytes();
        format!(
            "{}, byte {within} (log offset {offset})",
            self.segments.path(offset).display()
        )
    }

    /// Checks the record or filler that `bytes`, lying at `offset`, start with.
    #[inline]
    pub(crate) fn piece<'a>(&self, offset: u64, bytes: &'a [u8]) -> Result<Piece<'a>, Flaw> {
        let left = self.segments.file_end(offset) - offset;
        let Some(head) = bytes.first_chunk().map(|head| u64::from_be_bytes(*head)) else {
            return if left < FILLER_BYTES {
                Err(Flaw::Misfit)
            } else {
                Ok(Piece::Incomplete(8))
            };
        };
        let (length, magic) = (head >> 32, head as u32);
        match magic {
            0 if length == 0 => return Err(Flaw::Blank),
            FILLER_MAGIC if length == left => return Ok(Piece::Filler(left)),
            FILLER_MAGIC => return Err(Flaw::Misfit),
            _ if magic >> 4 != record::MAGIC >> 4 => return Err(RecordError::Magic.into()),
            _ if length + FILLER_BYTES > left || length > MAX_RECORD_BYTES => {
                return Err(Flaw::Misfit);
            }
            _ if length < OVERHEAD_BYTES as u64 => return Err(RecordError::Lengths.into()),
            _ if length > bytes.len() as u64 => return Ok(Piece::Incomplete(length as usize)),
            _ => {}
        }
        let record = Record::parse(bytes)?;
        if record.log_offset() != offset {
            return Err(Flaw::Misplaced(record.log_offset()));
        }
        record.check_body()?;
        Ok(Piece::Record(record))
    }

    /// The checked record at `offset`, read into `buffer`.
    pub(crate) fn record<'a>(
        &self,
        offset: u64,
        buffer: &'a mut Vec<u8>,
    ) -> io::Result<Option<Record<'a>>> {
        let (file, within) = (
            self.segments.open(offset)?,
            offset % self.segments.file_bytes(),
        );
        buffer.clear();
        while let Ok(Piece::Incomplete(needed)) = self.piece(offset, buffer) {
            buffer.resize(needed, 0);
            file.read(within, buffer)?;
        }
        Ok(
            if let Ok(Piece::Record(record)) = self.piece(offset, buffer) {
                Some(record)
            } else {
                None
            },
        )
    }

    /// Visits the records that start in `range`, up to the first flaw.
    pub(crate) fn scan(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(Record<'_>) -> io::Result<()>,
    ) -> io::Result<Stop> {
        let (mut offset, mut buffer, mut taken) = (range.start, Vec::new(), 0);
        while offset < range.end {
            match self.piece(offset, &buffer[taken..]) {
                Ok(Piece::Record(record)) => {
                    visit(record)?;
                    taken += record.bytes().len();
                    offset += record.bytes().len() as u64;
                }
                Ok(Piece::Filler(length)) => (offset, taken) = (offset + length, buffer.len()),
                Ok(Piece::Incomplete(needed)) => {
                    let left = self.segments.file_end(offset) - offset;
                    buffer.resize(left.min(needed.max(SCAN_BYTES) as u64) as usize, 0);
                    self.segments
                        .open(offset)?
                        .read(offset % self.segments.file_bytes(), &mut buffer)?;
                    taken = 0;
                }
                Err(flaw) => {
                    return Ok(Stop {
                        offset,
                        flaw: Some(flaw),
                    });
                }
            }
        }
        Ok(Stop { offset, flaw: None })
    }

    /// The offset and store time of the first whole record in `range`, wherever it starts.
    pub(crate) fn search(&self, range: Range<u64>) -> io::Result<Option<(u64, i64)>> {
        let mut buffer = Vec::new();
        for start in self.segments.starts(range.clone()) {
            let within = range.start.saturating_sub(start)
                ..self.segments.file_bytes().min(range.end - start);
            let found = self.segments.open(start)?.visit_data(within, |at, bytes| {
                // A magic number may straddle two chunks, so at a chunk's end its first bytes are enough.
                let magic = record::MAGIC.to_be_bytes();
                let is_magic = |index: &usize| {
                    bytes[*index..]
                        .iter()
                        .zip(magic)
                        .all(|(byte, wanted)| *byte == wanted)
                };
                for index in memchr::memchr_iter(magic[0], bytes).filter(is_magic) {
                    let offset = (start + at + index as u64)
                        .checked_sub(4)
                        .filter(|offset| *offset >= range.start);
                    if let Some(record) = offset
                        .map(|offset| self.record(offset, &mut buffer))
                        .transpose()?
                        .flatten()
                    {
                        return Ok(Some((record.log_offset(), record.store_time())));
                    }
                }
                Ok(None)
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
