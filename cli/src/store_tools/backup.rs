//! `retrorocket store backup` and `retrorocket store restore`.

use std::path::Path;

use anyhow::Result;
use indicatif::HumanBytes;
use retrorocket_broker::BrokerSettings;
use retrorocket_store::backup::{self, Stage};
use serde_json::json;

use crate::output::Output;
use crate::progress::Progress;
use crate::time::readable_time;

fn reporter() -> impl FnMut(Stage, u64, u64) {
    let mut progress = Progress::start();
    move |stage, done, total| {
        let stage = match stage {
            Stage::Copying => "copying",
            Stage::Rebuilding => "building the queues",
            Stage::Checking => "checking",
        };
        progress.report(stage, done, total);
    }
}

pub(super) fn back_up(settings: &BrokerSettings, to: &Path, out: &Output) -> Result<()> {
    let taken = backup::back_up(
        &settings.store_config(),
        &settings.name,
        to,
        &mut reporter(),
    )?;
    let log = &taken.manifest.log;
    writeln!(
        out,
        "Backed up {} to {}",
        settings.name,
        taken.folder.display()
    )?;
    writeln!(
        out,
        "Log offsets {} to {}: {} copied, {} unchanged",
        log.start,
        log.end,
        HumanBytes(taken.copied_bytes),
        HumanBytes(taken.unchanged_bytes)
    )?;
    if let Some(time) = taken.manifest.last_stored_at {
        writeln!(out, "Its last message is of {}", readable_time(time.get()))?;
    }
    out.json(&json!({
        "backup": taken.folder.to_string_lossy(),
        "takenAt": taken.manifest.taken_at,
        "lastStoredAt": taken.manifest.last_stored_at,
        "log": log,
        "copiedBytes": taken.copied_bytes,
        "unchangedBytes": taken.unchanged_bytes,
    }))
}

pub(super) fn restore(settings: &BrokerSettings, from: &Path, out: &Output) -> Result<()> {
    let restored = backup::restore(
        &settings.store_config(),
        &settings.name,
        from,
        &mut reporter(),
        &|store| retrorocket_broker::complete_restore(settings, store),
    )?;
    let report = &restored.report;
    writeln!(
        out,
        "Restored {} as of {} from {}",
        settings.name,
        readable_time(restored.manifest.taken_at.get()),
        restored.folder.display()
    )?;
    writeln!(
        out,
        "Checked {} records in {} queues: no problems",
        report.records, report.queues
    )?;
    out.json(&json!({
        "backup": restored.folder.to_string_lossy(),
        "takenAt": restored.manifest.taken_at,
        "log": report.log,
        "records": report.records,
        "queues": report.queues,
    }))
}
