//! `store repair`: drop damaged records, keeping a copy, and leave a store that Java can open too.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::Range;

use retrorocket_message::record::{self, Draft, OVERHEAD_BYTES, sys_flag};

use super::Trust;
use super::inspect::{Progress, Report, inspect};
use crate::disk::unusable;
use crate::lock::Lock;
use crate::log::{self, FILLER_BYTES};
use crate::{Config, Store};

const PATCH_TOPIC: &str = "REPAIRED";
const MIN_PATCH_BYTES: u64 = (OVERHEAD_BYTES + 1) as u64;
/// Java stops at a body above its `maxMessageSize`.
const PATCH_BYTES: u64 = 4096;

/// Returns what was wrong before the repair.
pub fn repair(config: Config, progress: Progress<'_>) -> io::Result<Report> {
    let store = Store::unrecovered(config, Lock::take)?;
    let report = inspect(&store, progress)?;
    if report.has_later_forms {
        return Err(unusable(
            "the log holds records that only RocketMQ 4.x or later reads; repair would drop them"
                .into(),
        ));
    }
    for damaged in &report.damaged {
        let copy = store.keep_copy(damaged.clone())?;
        tracing::warn!(
            "dropping log offsets {} to {}; a copy is in {}",
            damaged.start,
            damaged.end,
            copy.display()
        );
        if damaged.start < report.log.end {
            store.patch(damaged.clone())?;
        }
    }
    if report.problem_count > 0 {
        store
            .log
            .segments
            .cut(&mut store.log.segments.survey()?, report.log.end)?;
        store
            .config
            .disk
            .sync(&store.log.segments.path(report.log.end))?;
        store.side.set_synced_mark(report.log.end)?;
        if store
            .side
            .checkpoint()?
            .is_some_and(|checkpoint| checkpoint.log_offset > report.log.end)
        {
            store.side.discard_checkpoint()?;
        }
    }
    let lacks_index = store.config.index_enabled && store.index.lock().heads.is_empty();
    let trust = if report.problem_count > 0 || lacks_index {
        Trust::LogAlone
    } else {
        Trust::Checkpoint
    };
    store.recover(trust)?.close()?;
    Ok(report)
}

impl Store {
    /// Overwrites a stretch of the log with rolled-back records, which belong to no queue, so later offsets stay.
    fn patch(&self, range: Range<u64>) -> io::Result<()> {
        let (segments, mut at) = (&self.log.segments, range.start);
        let store_time = self
            .log
            .search(range.end..range.end + 8)?
            .map_or(0, |next| next.1);
        while at < range.end {
            let (file_end, mut bytes) = (segments.file_end(at), Vec::new());
            let left = range.end.min(file_end) - at;
            // A file starts with a record, and a filler ends it.
            let takes_rest = range.end >= file_end
                && (at != segments.file_start(at) || left < MIN_PATCH_BYTES + FILLER_BYTES);
            let length = match left {
                _ if takes_rest => left,
                _ if range.end >= file_end => MIN_PATCH_BYTES,
                _ if left >= PATCH_BYTES + MIN_PATCH_BYTES => PATCH_BYTES,
                _ => left,
            };
            if takes_rest {
                bytes.extend(log::filler(left));
            } else {
                let spare = (length as usize).saturating_sub(OVERHEAD_BYTES);
                let (topic, host) = (
                    &PATCH_TOPIC[..PATCH_TOPIC.len().min(spare)],
                    SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0),
                );
                let body = vec![0; spare - topic.len()];
                let draft = Draft {
                    sys_flag: sys_flag::ROLLED_BACK,
                    prepared_offset: at,
                    ..Draft::new(topic, 0, host, &body)
                };
                draft.write(b"", &mut bytes).map_err(io::Error::other)?;
                record::stamp(&mut bytes, 0, at, store_time);
            }
            let file = segments.open(at)?;
            file.write(at % segments.file_bytes(), &bytes)?;
            if at + length >= range.end.min(file_end) {
                file.sync()?;
            }
            at += length;
        }
        Ok(())
    }
}
