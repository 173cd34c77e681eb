//! The log as the original sends it: frames of a log offset, a length, and that many bytes. A frame
//! lies within one log file, and may end within a record.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};
use retrorocket_core::settings::BrokerSettings;
use retrorocket_message::LogOffset;
use retrorocket_service::tasks::blocking;
use retrorocket_store::Log;

/// About this much of the log is written at a time.
const WRITE_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub(super) struct FrameHead {
    pub(super) offset: LogOffset,
    pub(super) length: usize,
}

impl FrameHead {
    const BYTES: usize = 12;

    /// Returns the head that `input` starts with and what follows it, if the head is all there.
    pub(super) fn split(mut input: &[u8]) -> Option<(Self, &[u8])> {
        let offset = LogOffset::new(input.try_get_u64().ok()?);
        let length = input.try_get_u32().ok()? as usize;
        Some((Self { offset, length }, input))
    }

    fn write_over(self, mut place: &mut [u8]) {
        place.put_u64(self.offset.get());
        place.put_u32(self.length as u32);
    }
}

/// Writes the first part of `range`, and returns where that part ends. An empty range makes one
/// empty frame, which is the heartbeat.
pub(super) fn write(
    log: &Log,
    settings: &BrokerSettings,
    range: Range<LogOffset>,
    out: &mut Vec<u8>,
) -> io::Result<LogOffset> {
    let frame_bytes = u64::from(settings.replication_frame_bytes.0);
    let limit = out.len() + WRITE_BYTES;
    let mut write_all = || {
        let mut offset = range.start;
        loop {
            let head_at = out.len();
            out.resize(head_at + FrameHead::BYTES, 0);
            let length = log.copy(
                offset,
                frame_bytes.min(range.end.distance_from(offset)) as usize,
                out,
            )?;
            FrameHead { offset, length }.write_over(&mut out[head_at..]);
            offset += length as u64;
            if length == 0 || offset >= range.end || out.len() >= limit {
                return Ok(offset);
            }
        }
    };
    if range.start >= log.cached_from() {
        write_all()
    } else {
        blocking(write_all)
    }
}
