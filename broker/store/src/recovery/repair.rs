//! `store repair`: drop damaged records, keeping a copy, and leave a store that Java can open too.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use retrorocket_message::flags::{RecordFlags, TransactionState};
use retrorocket_message::record::{self, Draft, OVERHEAD_BYTES};
use retrorocket_message::{LogOffset, QueueOffset, UnixMillis};

use super::inspect::{Progress, Report, inspect};
use super::open::{lock_and_load, recover};
use super::plan::Trust;
use crate::config::{Config, TIMERS_FILE};
use crate::health::unusable;
use crate::log::{FILLER_BYTES, LogFiles, filler};
use crate::store::Store;

const PATCH_TOPIC: &str = "REPAIRED";
const MIN_PATCH_BYTES: u64 = OVERHEAD_BYTES as u64 + 1;
/// Patches are short, since Java stops at a body above its `maxMessageSize`.
const PATCH_BYTES: u64 = 4096;

/// Returns what was wrong before the repair.
pub fn repair(config: Config, progress: Progress<'_>) -> io::Result<Report> {
    let store = lock_and_load(config)?;
    let report = inspect(&store, progress)?;
    if report.has_later_forms {
        let text =
            "the log holds records that only RocketMQ 4.x or later reads; repair would drop them";
        return Err(unusable(text.into()));
    }
    if let Some(stranded) = report
        .stranded
        .as_ref()
        .filter(|stranded| stranded.stops_start)
    {
        return Err(unusable(stranded.to_string()));
    }
    let has_problems = report.problem_count > 0;
    if has_problems {
        // Even with no damaged record, the log may have lost its end.
        let starts = report.damaged.iter().map(|damaged| damaged.start);
        store
            .damage
            .note_repair(starts.fold(report.log.end, LogOffset::min))?;
    }
    if is_checkpoint_tied_to(&store, &report.damaged)? {
        // With that record patched, the checkpoint would pass for another log's.
        store.checkpoints.rewind_to(report.log.start)?;
    }
    for damaged in &report.damaged {
        let copy = store.log.keep_copy(damaged.clone())?;
        tracing::warn!(
            from = %damaged.start,
            to = %damaged.end,
            copy = %copy.display(),
            "dropping part of the log, and keeping a copy"
        );
        if damaged.start < report.log.end {
            patch(store.log.files(), damaged.clone())?;
        }
    }
    if has_problems {
        end_log_at(&store, report.log.clone())?;
    }
    let lacks_index = store.config.index_enabled && store.index.heads().is_empty();
    let trust = if has_problems || lacks_index {
        Trust::LogAlone
    } else {
        Trust::Checkpoint
    };
    // It may have seen records that are dropped now.
    store
        .config
        .disk
        .remove(&store.config.side_path(TIMERS_FILE))?;
    recover(&store, trust)?;
    store.close()?;
    Ok(report)
}

fn is_checkpoint_tied_to(store: &Store, damaged: &[Range<LogOffset>]) -> io::Result<bool> {
    let last_record = store
        .checkpoints
        .load()?
        .and_then(|checkpoint| checkpoint.last_record);
    Ok(
        last_record
            .is_some_and(|last| damaged.iter().any(|range| range.contains(&last.log_offset))),
    )
}

/// Erases what lies past `log`, and takes back every claim that the log was longer.
fn end_log_at(store: &Store, log: Range<LogOffset>) -> io::Result<()> {
    let end = log.end;
    let files = store.log.files();
    files.truncate(&mut files.survey()?, end)?;
    store.config.disk.sync(&files.path(end))?;
    store.checkpoints.reset_sync_mark(end)?;
    if store
        .checkpoints
        .load()?
        .is_some_and(|checkpoint| checkpoint.log_offset > end)
    {
        store.checkpoints.rewind_to(log.start)?;
    }
    Ok(())
}

/// Overwrites a stretch of the log with rolled-back records. They belong to no queue, and every
/// later record keeps its offset.
fn patch(files: &LogFiles, range: Range<LogOffset>) -> io::Result<()> {
    let next_record = files.search(range.end..range.end + FILLER_BYTES)?;
    let store_time = next_record.map(|next| next.store_time).unwrap_or_default();
    for part in files.split(range) {
        let bytes = if part.end == files.file_end(part.start) {
            patch_to_file_end(files, part.clone(), store_time)?
        } else {
            patch_records(part.clone(), store_time)?
        };
        let file = files.open(part.start)?;
        file.write(files.within_file(part.start), &bytes)?;
        file.sync()?;
    }
    Ok(())
}

/// A filler takes the rest of a file, but a file has to start with a record.
fn patch_to_file_end(
    files: &LogFiles,
    range: Range<LogOffset>,
    store_time: UnixMillis,
) -> io::Result<Vec<u8>> {
    let length = range.end.distance_from(range.start);
    let mut bytes = Vec::new();
    if files.within_file(range.start) == 0 && length >= MIN_PATCH_BYTES + FILLER_BYTES {
        bytes = patch_records(range.start..range.start + MIN_PATCH_BYTES, store_time)?;
    }
    bytes.extend(filler(length - bytes.len() as u64));
    Ok(bytes)
}

fn patch_records(mut range: Range<LogOffset>, store_time: UnixMillis) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while !range.is_empty() {
        let left = range.end.distance_from(range.start);
        let length = if left >= PATCH_BYTES + MIN_PATCH_BYTES {
            PATCH_BYTES
        } else {
            left
        };
        let room = (length as usize).saturating_sub(OVERHEAD_BYTES);
        let topic = &PATCH_TOPIC[..PATCH_TOPIC.len().min(room)];
        let body = vec![0; room - topic.len()];
        let draft = Draft {
            sys_flag: RecordFlags::empty().with_transaction_state(TransactionState::RolledBack),
            prepared_offset: range.start,
            ..Draft::new(
                topic,
                SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0),
                store_time,
                &body,
            )
        };
        let first = bytes.len();
        draft.write(b"", &mut bytes).map_err(io::Error::other)?;
        record::stamp(
            &mut bytes[first..],
            QueueOffset::ZERO,
            range.start,
            store_time,
        );
        range.start += length;
    }
    Ok(bytes)
}
