//! Bringing the log into memory ahead of the consumers that read a backlog from disk.
//!
//! One thread reads whole stretches in the order in which they were asked for. So the disk sees
//! long sequential reads, however many queues are being pulled.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use parking_lot::Mutex;
use retrorocket_message::LogOffset;

use super::commit_log::Log;
use crate::signal::Signal;

const STRETCH_BYTES: u64 = 4 << 20;
/// This many stretches are read beyond the one that a consumer is in.
const STRETCHES_AHEAD: u64 = 4;
/// If the disk is this far behind, consumers read for themselves.
const MAX_WAITING_STRETCHES: usize = 64;

/// A part of the log, by its number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stretch(pub(crate) u64);

impl Stretch {
    #[inline]
    pub(crate) fn of(offset: LogOffset) -> Self {
        Self(offset.get() / STRETCH_BYTES)
    }

    /// The part that the log still has, and has not written lately.
    fn span(self, log: &Log) -> Range<LogOffset> {
        let start = LogOffset::new(self.0 * STRETCH_BYTES);
        start.max(log.start())..(start + STRETCH_BYTES).min(log.cached_from())
    }
}

#[derive(Default)]
pub(crate) struct ReadAhead {
    /// The first is being read.
    waiting: Mutex<VecDeque<Stretch>>,
}

impl ReadAhead {
    /// Asks for what is not in memory of the stretch that a consumer has entered, and of the next.
    pub(crate) fn ask(&self, log: &Log, entered: Stretch, signal: &Signal) {
        for stretch in (entered.0..=entered.0 + STRETCHES_AHEAD).map(Stretch) {
            if !seems_cold(log, stretch).unwrap_or(false) {
                continue;
            }
            let mut waiting = self.waiting.lock();
            if waiting.len() < MAX_WAITING_STRETCHES && !waiting.contains(&stretch) {
                waiting.push_back(stretch);
                signal.raise();
            }
        }
    }

    /// Reads one stretch, and returns whether there was one to read.
    pub(crate) fn read_next(&self, log: &Log) -> bool {
        let Some(stretch) = self.waiting.lock().front().copied() else {
            return false;
        };
        // A consumer that needs these bytes meets the same error, and reports it.
        _ = load(log, stretch);
        self.waiting.lock().pop_front();
        true
    }
}

/// Only the last byte is asked about, since that is read last.
fn seems_cold(log: &Log, stretch: Stretch) -> io::Result<bool> {
    let span = stretch.span(log);
    if span.is_empty() {
        return Ok(false);
    }
    let last = log.files().within_file(span.end - 1) as usize;
    let file = log.files().open(span.end - 1)?;
    Ok(!file.map()?.is_resident(last..last + 1))
}

fn load(log: &Log, stretch: Stretch) -> io::Result<()> {
    let files = log.files();
    for part in files.split(stretch.span(log)) {
        let first = files.within_file(part.start) as usize;
        let within = first..first + part.end.distance_from(part.start) as usize;
        let file = files.open(part.start)?;
        file.load(within.clone())?;
        file.map()?.populate(within);
    }
    Ok(())
}
