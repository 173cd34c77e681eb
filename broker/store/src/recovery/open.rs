//! Making a plan, and carrying it out.

use std::io;

use retrorocket_service::files::backup_of;
use retrorocket_service::warn_throttled;

use super::plan::{Past, Plan, Trust, ended_early};
use super::{missing_log, restored, resume, stranded, takeover};
use crate::checkpoints::Abort;
use crate::config::{Config, HIDDEN_FILE};
use crate::health::unusable;
use crate::lock::{self, Lock};
use crate::operations::copy::Unfiled;
use crate::store::Store;

/// A replay drains queues and index when they hold this many times as much as asks for a drain.
const REPLAY_BACKLOG_FACTOR: usize = 2;

impl Store {
    /// After an error, which names the file, the place and the remedy, nothing has been changed.
    /// The store follows until it is told to [`lead`](Self::lead).
    pub fn open(config: Config) -> io::Result<Self> {
        let store = lock_and_load(config)?;
        recover(&store, Trust::Checkpoint)?;
        Ok(store)
    }
}

/// A locked store of which only the tombstones and the index's headers have been read.
pub(super) fn lock_and_load(config: Config) -> io::Result<Store> {
    restored::refuse_if_half_restored(&config)?;
    missing_log::refuse_if_missing(&config)?;
    let lock = Lock::take(&config)?;
    let store = Store::unrecovered(config, Some(lock))?;
    if store.checkpoints.abort()? == Abort::Javas {
        lock::refuse_if_java_runs(&store.config.root)?;
    }
    store.index.load()?;
    Ok(store)
}

/// Loads the queues and decides what to do, without changing a file.
pub(super) fn make_plan(store: &Store, trust: Trust) -> io::Result<Plan> {
    let files = store.log.files();
    let covered = files.survey()?;
    let mut plan = match resume::own_checkpoint(store, &covered)? {
        Some(checkpoint) => resume::plan(store, covered, checkpoint, trust)?,
        None => takeover::plan(store, covered, trust)?,
    };
    if trust == Trust::LogAlone {
        plan.unfiled = Unfiled {
            queues_from: plan.covered.start,
            index_from: plan.covered.start,
        };
        plan.index_heads.clear();
    }
    if plan.past == Past::CleanStop && plan.unfiled.queues_from != plan.end {
        plan.past = Past::Crash;
    }
    // A replay must not run into damage once files have been changed.
    let unread = files.scan(plan.replay_from()..plan.scanned_from, &mut |_| Ok(()))?;
    if unread.flaw.is_some() {
        return Err(ended_early(store, &unread));
    }
    // Only a follower hears of a deletion before its log gets there.
    for tombstone in plan.tombstones.topics.values_mut() {
        if tombstone.log_offset > plan.end {
            tombstone.log_offset = plan.end;
            tombstone.queue_ends.clear();
        }
    }
    Ok(plan)
}

pub(super) fn recover(store: &Store, trust: Trust) -> io::Result<()> {
    let plan = make_plan(store, trust)?;
    match stranded::find(store, &plan)? {
        Some(stranded) if stranded.stops_start => return Err(unusable(stranded.to_string())),
        Some(stranded) => tracing::warn!("{stranded}"),
        None => {}
    }
    store.log.resume(
        plan.covered.clone(),
        plan.end,
        plan.synced,
        plan.last_record,
    );
    store.transactions.replace(plan.transactions.clone());
    store.space.release_reserve_if_full()?;
    if store.checkpoints.has_java_run()? {
        // Offsets may have been moved back meanwhile, and the file would overrule that.
        let path = store.config.side_path(HIDDEN_FILE);
        store.config.disk.remove(&backup_of(&path))?;
        store.config.disk.remove(&path)?;
    }
    // A crash from here on must not find a checkpoint that vouches for what is being rebuilt.
    if plan.past == Past::Foreign {
        store.checkpoints.discard()?;
    } else if plan.unfiled.queues_from < plan.scanned_from {
        store.checkpoints.rewind_to(plan.covered.start)?;
    }
    if store.checkpoints.abort()? != Abort::Ours {
        store.checkpoints.set_abort()?;
    }
    cut_back(store, &plan)?;
    replay(store, &plan)?;
    store.sync()?;
    let saved = store
        .checkpoint()
        .and_then(|()| store.checkpoints.reset_sync_mark(plan.end));
    unless_only_full(saved, &plan)
}

/// A store that has a checkpoint opens on a full volume too, since only its own retention may be
/// able to make room. What could not be written stays in memory.
fn unless_only_full(result: io::Result<()>, plan: &Plan) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::StorageFull && plan.past != Past::Foreign => {
            warn_throttled!(%error, "the store opens, but its volume is full");
            Ok(())
        }
        result => result,
    }
}

/// Cuts the log, the queues and the index back to what can be trusted.
fn cut_back(store: &Store, plan: &Plan) -> io::Result<()> {
    if plan.drops_records {
        let copy = store.log.keep_copy(plan.end..plan.covered.end)?;
        let place = store.log.files().place(plan.end);
        tracing::warn!(%place, copy = %copy.display(), "cut a torn tail, and kept a copy");
    }
    if plan.past == Past::Crash {
        // After a failed sync the kernel keeps the pages but no longer counts them as dirty.
        store.log.files().write_again(plan.synced..plan.end)?;
    }
    if plan.past != Past::CleanStop {
        store.log.writer().erase_past_end()?;
    }
    if store.tombstones.table() != plan.tombstones {
        store.tombstones.replace(plan.tombstones.clone())?;
    }
    for queue in store.queues.all() {
        if plan.past != Past::CleanStop {
            queue.restart_at(queue.first_at(plan.unfiled.queues_from)?)?;
        }
        queue.hide_before(plan.covered.start)?;
    }
    for (topic, tombstone) in &plan.tombstones.topics {
        store.apply_tombstone(topic, tombstone)?;
    }
    store.index.reset_to(&plan.index_heads)
}

fn replay(store: &Store, plan: &Plan) -> io::Result<()> {
    let mut key_hashes = Vec::new();
    store
        .log
        .files()
        .scan(plan.replay_from()..plan.end, &mut |record| {
            let mut publisher = store.queues.publisher();
            store.file_record(&mut publisher, &record, plan.unfiled, &mut key_hashes)?;
            publisher.finish().wake();
            if store.is_behind(REPLAY_BACKLOG_FACTOR) {
                unless_only_full(store.drain(), plan)?;
            }
            Ok(())
        })?;
    Ok(())
}
