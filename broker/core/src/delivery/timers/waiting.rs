//! Which timed messages wait. This follows from the log, by replaying both queues in its order.
//!
//! A message costs a bit here, or two bytes where few of its neighbours wait. Its time stays in its
//! queue entry, and only the earliest time of each *block* of entries is kept.

use std::collections::BTreeMap;
use std::io;

use retrorocket_message::timer::settled_by;
use retrorocket_message::{LogOffset, QueueOffset};
use retrorocket_service::warn_throttled;
use retrorocket_store::ReadError;
use roaring::RoaringTreemap;

use super::queues::{Timer, TimerQueues};

const BLOCK_ENTRIES: u64 = 4096;

/// It is told of timers that wait.
pub(super) type Visit<'a> = &'a mut dyn FnMut(Timer);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Block(pub(super) u64);

impl Block {
    pub(super) fn of(offset: QueueOffset) -> Self {
        Self(offset.get() / BLOCK_ENTRIES)
    }

    fn start(self) -> QueueOffset {
        QueueOffset::new(self.0 * BLOCK_ENTRIES)
    }
}

/// How far the queues have been replayed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub(super) next_timer: QueueOffset,
    pub(super) next_settlement: QueueOffset,
    /// The last record of the log that has had an effect.
    pub(super) last_record: LogOffset,
}

#[derive(Default)]
pub(super) struct Waiting {
    pub(super) offsets: RoaringTreemap,
    /// No timer that waits in a block is earlier than this. A block that is missing has none.
    pub(super) earliest: BTreeMap<Block, Timer>,
    pub(super) progress: Progress,
}

impl Waiting {
    #[inline]
    pub(super) fn contains(&self, offset: QueueOffset) -> bool {
        self.offsets.contains(offset.get())
    }

    /// Up to `count` of the waiting offsets below `limit`, the lowest first.
    pub(super) fn below(&self, limit: QueueOffset, count: usize) -> Vec<QueueOffset> {
        let offsets = self.offsets.iter().map(QueueOffset::new);
        let below = offsets.take_while(|offset| *offset < limit);
        below.take(count).collect()
    }

    /// How long the records are that wait below `limit`.
    pub(super) fn bytes_below(&self, queues: &TimerQueues, limit: QueueOffset) -> io::Result<u64> {
        let mut bytes = 0;
        let mut from = queues.waiting.range().start;
        while from < limit {
            let count = limit.distance_from(from).min(BLOCK_ENTRIES);
            for (offset, entry) in queues.entries(from, count)? {
                if self.contains(offset) {
                    bytes += entry.length() as u64;
                }
            }
            from += count;
        }
        Ok(bytes)
    }

    /// Applies the settlement that lies at `log_offset`.
    pub(super) fn settle(
        &mut self,
        offsets: impl IntoIterator<Item = QueueOffset>,
        log_offset: LogOffset,
    ) {
        for offset in offsets {
            self.offsets.remove(offset.get());
        }
        self.progress.last_record = self.progress.last_record.max(log_offset);
    }

    /// Replays one settlement, or a block's worth of timers. Returns whether that was all.
    pub(super) fn replay_step(
        &mut self,
        queues: &TimerQueues,
        on_new: Visit<'_>,
    ) -> io::Result<bool> {
        self.pass_expired(queues);
        if self.progress.next_settlement < queues.settlements.range().end {
            self.replay_settlement(queues, on_new)?;
            return Ok(false);
        }
        let count = self.replay_timers(queues, BLOCK_ENTRIES, LogOffset::MAX, on_new)?;
        Ok(count < BLOCK_ENTRIES)
    }

    fn pass_expired(&mut self, queues: &TimerQueues) {
        let start = queues.waiting.range().start;
        if self.offsets.min().is_some_and(|first| first < start.get()) {
            self.offsets.remove_range(..start.get());
        }
        while let Some(first) = self.earliest.first_entry()
            && *first.key() < Block::of(start)
        {
            first.remove();
        }
        let progress = &mut self.progress;
        progress.next_timer = progress.next_timer.max(start);
        progress.next_settlement = progress
            .next_settlement
            .max(queues.settlements.range().start);
    }

    /// The timers that a settlement names come first. So a long replay never holds more of them than
    /// once waited together.
    fn replay_settlement(&mut self, queues: &TimerQueues, on_new: Visit<'_>) -> io::Result<()> {
        let mut buffer = Vec::new();
        let at = self.progress.next_settlement;
        match queues
            .store
            .read_stored(&queues.settlements, at, &mut buffer)
        {
            Ok(Some(settlement)) => {
                let settled = settled_by(settlement.body);
                let last = settled.clone().max().unwrap_or_default();
                let unseen = last
                    .get()
                    .saturating_add(1)
                    .saturating_sub(self.progress.next_timer.get());
                let count = unseen.min(BLOCK_ENTRIES);
                let log_offset = settlement.log_offset();
                if count > 0
                    && self.replay_timers(queues, count, log_offset, on_new)? == BLOCK_ENTRIES
                {
                    return Ok(());
                }
                self.settle(settled, log_offset);
            }
            Ok(None) => {}
            // To stop here would hold up every timer.
            Err(ReadError::Damaged(cause)) => {
                warn_throttled!(cause, "some timed messages may be delivered again");
            }
            Err(error) => return Err(io::Error::other(error)),
        }
        self.progress.next_settlement += 1;
        Ok(())
    }

    /// Takes up to `count` timers that lie before `log_limit`, and returns how many they were.
    fn replay_timers(
        &mut self,
        queues: &TimerQueues,
        count: u64,
        log_limit: LogOffset,
        on_new: Visit<'_>,
    ) -> io::Result<u64> {
        let from = self.progress.next_timer;
        for (offset, entry) in queues.entries(from, count)? {
            if entry.log_offset() >= log_limit {
                break;
            }
            let timer = queues.timer_of(offset, entry);
            let earliest = self.earliest.entry(Block::of(offset)).or_insert(timer);
            *earliest = timer.min(*earliest);
            self.offsets.insert(offset.get());
            self.progress.next_timer = offset + 1;
            self.progress.last_record = self.progress.last_record.max(entry.log_offset());
            on_new(timer);
        }
        Ok(self.progress.next_timer.distance_from(from))
    }

    /// Visits the timers that wait in a block, and notes which is the earliest now.
    pub(super) fn scan(
        &mut self,
        queues: &TimerQueues,
        block: Block,
        visit: Visit<'_>,
    ) -> io::Result<()> {
        let from = block.start().max(queues.waiting.range().start);
        let end = block.start() + BLOCK_ENTRIES;
        let mut waiting = self.offsets.iter();
        waiting.advance_to(from.get());
        let mut waiting = waiting.take_while(|offset| *offset < end.get()).peekable();
        let Some(&first) = waiting.peek() else {
            self.earliest.remove(&block);
            return Ok(());
        };

        let first = QueueOffset::new(first);
        let mut earliest = None;
        for (offset, entry) in queues.entries(first, end.distance_from(first))? {
            if waiting.next_if_eq(&offset.get()).is_some() {
                let timer = queues.timer_of(offset, entry);
                earliest = Some(timer.min(earliest.unwrap_or(timer)));
                visit(timer);
            }
        }
        // Retention may have moved the queue's start meanwhile, and then nothing was read.
        let earliest = earliest.ok_or_else(|| io::Error::other("the timers' queue has changed"))?;
        self.earliest.insert(block, earliest);
        Ok(())
    }
}
