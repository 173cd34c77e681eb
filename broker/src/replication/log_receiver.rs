//! Turning a master's frames into appends. A follower stores only whole, checked records, and never
//! discards its own.

use std::io;
use std::ops::Range;

use retrorocket_message::LogOffset;
use retrorocket_store::{CopyError, Store};

use super::log_frames::FrameHead;

const MAX_FRAME_BYTES: usize = 16 << 20;
/// No log is this long, and sums of such offsets could overflow.
const IMPOSSIBLE_OFFSET: LogOffset = LogOffset::new(1 << 62);
/// To a Java master, a report of 0 means "only the last file". This stands in for it.
const SECOND_BYTE: LogOffset = LogOffset::new(1);

#[derive(Debug, thiserror::Error)]
pub(super) enum ReceiveError {
    #[error(
        "a frame does not fit a log file; mapedFileSizeCommitLog is {0} here, and must be the \
         master's"
    )]
    OtherFileLength(u64),
    #[error("the master sent log offset {sent} where {due} is due")]
    OutOfOrder { sent: LogOffset, due: LogOffset },
    #[error(
        "the master does not have this slave's log at offset {0}: it lost messages, or has already \
         deleted them. Nothing was changed here. Promote this slave, or empty its store to follow \
         the master again"
    )]
    OtherHistory(LogOffset),
    #[error(transparent)]
    Store(#[from] CopyError),
}

pub(super) struct LogReceiver<'a> {
    store: &'a Store,
    /// Where the master is asked to begin.
    first_report: LogOffset,
    /// The offset that the next frame must have, or none while the master may choose.
    due: Option<LogOffset>,
    /// The end of this log, which is asked for again. A master that sends other bytes has another
    /// history.
    unconfirmed: Vec<u8>,
    /// Bytes that are not yet a whole record.
    partial: Vec<u8>,
}

impl<'a> LogReceiver<'a> {
    /// An empty log begins wherever the master chooses.
    pub(super) fn new(store: &'a Store) -> io::Result<Self> {
        let mut receiver = Self {
            store,
            first_report: LogOffset::ZERO,
            due: None,
            unconfirmed: Vec::new(),
            partial: Vec::new(),
        };
        let log = store.log();
        if !log.is_empty() {
            receiver.begin_at(
                log.last_record_offset()
                    .unwrap_or(log.end())
                    .max(SECOND_BYTE),
            );
            log.copy(receiver.first_report, usize::MAX, &mut receiver.unconfirmed)?;
        }
        Ok(receiver)
    }

    /// Has an empty log ask for all of the master's, which spans `masters`.
    pub(super) fn ask_for_all(&mut self, masters: Range<LogOffset>) {
        if masters.start > LogOffset::ZERO {
            self.begin_at(masters.start);
        } else if masters.end > LogOffset::ZERO {
            self.begin_at(SECOND_BYTE);
            // The byte that is skipped is the top of a record's length, and no record is that long.
            self.partial.push(0);
        }
    }

    fn begin_at(&mut self, offset: LogOffset) {
        self.first_report = offset;
        self.due = Some(offset);
    }

    /// Whether the master has shown that it has this log.
    pub(super) fn is_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// What to tell the master of where this log ends.
    pub(super) fn report(&self) -> LogOffset {
        let log = self.store.log();
        if self.is_confirmed() && !log.is_empty() {
            log.end()
        } else {
            self.first_report
        }
    }

    /// Takes the whole frames that `input` starts with, and returns their length. They are kept in
    /// memory until [`store_whole_records`](Self::store_whole_records).
    pub(super) fn receive(&mut self, input: &[u8]) -> Result<usize, ReceiveError> {
        let mut rest = input;
        while let Some((head, after_head)) = FrameHead::split(rest) {
            self.check(head)?;
            let Some((bytes, after_frame)) = after_head.split_at_checked(head.length) else {
                break;
            };
            self.take_frame(head.offset, bytes)?;
            rest = after_frame;
        }
        Ok(input.len() - rest.len())
    }

    fn check(&self, head: FrameHead) -> Result<(), ReceiveError> {
        let file_bytes = self.store.config().log_file_bytes;
        let end_in_file = head.offset.get() % file_bytes + head.length as u64;
        if head.offset >= IMPOSSIBLE_OFFSET
            || head.length > MAX_FRAME_BYTES
            || end_in_file > file_bytes
        {
            return Err(ReceiveError::OtherFileLength(file_bytes));
        }
        Ok(())
    }

    fn take_frame(&mut self, offset: LogOffset, bytes: &[u8]) -> Result<(), ReceiveError> {
        if let Some(due) = self.due.filter(|due| *due != offset) {
            return Err(ReceiveError::OutOfOrder { sent: offset, due });
        }
        self.due = Some(offset + bytes.len() as u64);

        let (known, new) = bytes.split_at(bytes.len().min(self.unconfirmed.len()));
        // A heartbeat says that the master's log ends here.
        let is_masters_shorter = bytes.is_empty() && !self.is_confirmed();
        if is_masters_shorter || !self.unconfirmed.starts_with(known) {
            return Err(ReceiveError::OtherHistory(self.first_report));
        }
        self.unconfirmed.drain(..known.len());
        self.partial.extend_from_slice(new);
        Ok(())
    }

    pub(super) fn store_whole_records(&mut self) -> Result<(), ReceiveError> {
        let Some(partial_end) = self.due else {
            return Ok(());
        };
        let mut rest = &self.partial[..];
        loop {
            match self
                .store
                .append_copied(partial_end - rest.len() as u64, rest)?
            {
                0 => break,
                stored => rest = &rest[stored..],
            }
        }
        self.partial.drain(..self.partial.len() - rest.len());
        Ok(())
    }
}
