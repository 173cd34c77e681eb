//! What a log file holds: records, and after the last one a filler that takes the rest of the file.

use retrorocket_message::LogOffset;
use retrorocket_message::record::{self, OVERHEAD_BYTES, Record, RecordError};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A file always keeps this much room for its filler.
pub(crate) const FILLER_BYTES: u64 = size_of::<Prefix>() as u64;
const FILLER_MAGIC: u32 = 0xCBD4_3194;
/// No frame can carry a longer record, so a longer length is damage.
const MAX_RECORD_BYTES: u64 = 32 << 20;
/// A torn write leaves at least one sector of zeros, and any 512 bytes hold a whole chunk of this
/// length.
const TORN_CHUNK_BYTES: usize = 256;

/// How both a record and a filler start.
#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Prefix {
    length: U32,
    magic: U32,
}

/// Why the bytes at some offset are neither a record nor a filler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("there are only zeros")]
    Blank,
    #[error("a length does not fit the file (is mapedFileSizeCommitLog the same everywhere?)")]
    BadLength,
    #[error("the record says that it lies at offset {0}")]
    Misplaced(LogOffset),
    #[error(transparent)]
    Record(#[from] RecordError),
}

impl Flaw {
    /// Whether a later version of RocketMQ would read a record here.
    pub(crate) fn is_later_form(self) -> bool {
        matches!(self, Self::Record(RecordError::LaterForm(_)))
    }
}

pub(crate) enum Piece<'a> {
    Record(Record<'a>),
    /// The rest of the file, this many bytes, is unused.
    Filler(u64),
    /// This many bytes are needed to tell.
    Incomplete(usize),
}

impl<'a> Piece<'a> {
    /// Checks what `bytes` start with. They lie at `offset`, and their file has `bytes_left` from
    /// there.
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8], offset: LogOffset, bytes_left: u64) -> Result<Self, Flaw> {
        let Ok((prefix, _)) = Prefix::ref_from_prefix(bytes) else {
            if bytes_left < FILLER_BYTES {
                return Err(Flaw::BadLength);
            }
            return Ok(Self::Incomplete(size_of::<Prefix>()));
        };
        let length = u64::from(prefix.length.get());
        match prefix.magic.get() {
            0 if length == 0 => return Err(Flaw::Blank),
            FILLER_MAGIC if length == bytes_left => return Ok(Self::Filler(length)),
            FILLER_MAGIC => return Err(Flaw::BadLength),
            // The magic numbers of later versions differ in the last digit, and `Record` names
            // them.
            magic if magic >> 4 != record::MAGIC >> 4 => return Err(RecordError::Magic.into()),
            _ => {}
        }
        if length + FILLER_BYTES > bytes_left || length > MAX_RECORD_BYTES {
            return Err(Flaw::BadLength);
        }
        if length < OVERHEAD_BYTES as u64 {
            return Err(RecordError::Lengths.into());
        }
        if length > bytes.len() as u64 {
            return Ok(Self::Incomplete(length as usize));
        }
        let record = Record::parse(bytes)?;
        if record.log_offset() != offset {
            return Err(Flaw::Misplaced(record.log_offset()));
        }
        record.check_body()?;
        Ok(Self::Record(record))
    }
}

pub(crate) fn filler(bytes_left: u64) -> [u8; FILLER_BYTES as usize] {
    zerocopy::transmute!(Prefix {
        length: U32::new(bytes_left as u32),
        magic: U32::new(FILLER_MAGIC)
    })
}

/// Whether properties end as a torn write leaves them. They have no checksum, so recovery has only
/// this to go by.
#[inline]
pub(crate) fn looks_torn(properties: &[u8]) -> bool {
    let is_zeros = |chunk: &[u8]| chunk.iter().all(|&byte| byte == 0);
    properties.last() == Some(&0) || properties.chunks_exact(TORN_CHUNK_BYTES).any(is_zeros)
}
