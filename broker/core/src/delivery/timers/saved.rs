//! The file that spares a start most of its replay. It is only a cache: one that is missing, damaged
//! or of another log is deleted, and the whole of both queues is replayed.
//!
//! It holds big-endian numbers: the format; the [`Progress`], with the store time of its last record;
//! the count of blocks, and the earliest timer of each. Then come the waiting offsets in the portable
//! form of Roaring bitmaps, and a CRC-32 of it all.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use bytes::{Buf, BufMut};
use retrorocket_message::names::TIMER_TOPIC;
use retrorocket_message::{LogOffset, QueueOffset, UnixMillis};
use retrorocket_service::disk::Backup;
use retrorocket_service::files;
use retrorocket_store::{Config, SIDE_FOLDER, TIMERS_FILE};
use roaring::RoaringTreemap;

use super::queues::{Timer, TimerQueues};
use super::waiting::{Block, Progress, Waiting};

const FORMAT: u64 = 1;

fn path(config: &Config) -> PathBuf {
    config.side_path(TIMERS_FILE)
}

/// `stored_at` is the store time of the last record that has had an effect.
pub(super) fn encode(waiting: &Waiting, stored_at: UnixMillis) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    content.put_u64(FORMAT);
    content.put_u64(waiting.progress.next_timer.get());
    content.put_u64(waiting.progress.next_settlement.get());
    content.put_u64(waiting.progress.last_record.get());
    content.put_i64(stored_at.get());
    content.put_u64(waiting.earliest.len() as u64);
    for earliest in waiting.earliest.values() {
        content.put_i64(earliest.due.get());
        content.put_u64(earliest.offset.get());
    }
    waiting.offsets.serialize_into(&mut content)?;
    content.put_u32(crc32fast::hash(&content));
    Ok(content)
}

pub(super) fn write(config: &Config, content: &[u8]) -> io::Result<()> {
    config.disk.replace(&path(config), content, Backup::None)
}

/// Returns none unless the log has the last record that the file has seen.
fn read(queues: &TimerQueues, content: &[u8]) -> io::Result<Option<Waiting>> {
    let Some((waiting, stored_at)) = decode(content) else {
        return Ok(None);
    };
    let log = queues.store.log();
    let is_of_this_log = log.store_time_at(waiting.progress.last_record)? == Some(stored_at);
    Ok(is_of_this_log.then_some(waiting))
}

fn fits_queues(waiting: &Waiting, queues: &TimerQueues) -> bool {
    waiting.progress.next_timer <= queues.waiting.range().end
        && waiting.progress.next_settlement <= queues.settlements.range().end
}

/// A start with a queue whose files were removed would lose timers, or deliver them again.
pub(super) fn refuse_if_queues_are_short(queues: &TimerQueues) -> io::Result<()> {
    let content = files::read(&path(queues.store.config()))?.unwrap_or_default();
    if read(queues, &content)?.is_some_and(|waiting| !fits_queues(&waiting, queues)) {
        let text = format!(
            "the queues of {TIMER_TOPIC} lack timed messages that the log has. Run `retrorocket \
             store repair`, which rebuilds them"
        );
        return Err(io::Error::new(ErrorKind::InvalidData, text));
    }
    Ok(())
}

pub(super) fn load(queues: &TimerQueues) -> io::Result<Waiting> {
    let path = path(queues.store.config());
    let Some(content) = files::read(&path)? else {
        return Ok(Waiting::default());
    };
    if let Some(waiting) = read(queues, &content)?
        && fits_queues(&waiting, queues)
    {
        return Ok(waiting);
    }
    tracing::info!(file = %path.display(), "this file does not fit the log, so timers are replayed");
    // It could seem to fit again once the queues have grown.
    let config = queues.store.config();
    config.disk.remove(&path)?;
    config.disk.sync(&config.root.join(SIDE_FOLDER))?;
    Ok(Waiting::default())
}

fn decode(content: &[u8]) -> Option<(Waiting, UnixMillis)> {
    let (mut rest, checksum) = content.split_last_chunk()?;
    if crc32fast::hash(rest) != u32::from_be_bytes(*checksum) || rest.try_get_u64() != Ok(FORMAT) {
        return None;
    }
    let mut waiting = Waiting {
        progress: Progress {
            next_timer: QueueOffset::new(rest.try_get_u64().ok()?),
            next_settlement: QueueOffset::new(rest.try_get_u64().ok()?),
            last_record: LogOffset::new(rest.try_get_u64().ok()?),
        },
        ..Waiting::default()
    };
    let stored_at = UnixMillis::new(rest.try_get_i64().ok()?);
    for _ in 0..rest.try_get_u64().ok()? {
        let earliest = Timer {
            due: UnixMillis::new(rest.try_get_i64().ok()?),
            offset: QueueOffset::new(rest.try_get_u64().ok()?),
        };
        waiting
            .earliest
            .insert(Block::of(earliest.offset), earliest);
    }
    waiting.offsets = RoaringTreemap::deserialize_from(rest).ok()?;
    Some((waiting, stored_at))
}
