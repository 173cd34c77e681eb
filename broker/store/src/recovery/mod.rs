//! Opening a store, whoever left it and however. First everything is read and judged; only then is anything changed.

mod inspect;
mod missing_log;
mod plan;
mod repair;

use std::io;
use std::sync::atomic::Ordering::Release;

pub use inspect::{Report, check, dump};
use parking_lot::{Mutex, RwLock};
pub use repair::repair;

use self::plan::Plan;
use crate::index::Index;
use crate::lock::{self, Lock};
use crate::log::Log;
use crate::queues::Queues;
use crate::side::{Abort, Side};
use crate::{Config, Store};

/// Whether queues and index are trusted as far as the checkpoint vouches for them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Checkpoint,
    LogAlone,
}

impl Store {
    /// An error names the file, the place and the remedy, and nothing has been changed.
    pub fn open(config: Config) -> io::Result<Self> {
        Self::unrecovered(config, Lock::take)?.recover(Trust::Checkpoint)
    }

    /// A store of which only the index headers and the tombstones have been read.
    fn unrecovered(
        config: Config,
        lock: impl FnOnce(&Config) -> io::Result<Lock>,
    ) -> io::Result<Self> {
        missing_log::refuse_if_missing(&config)?;
        let (lock, side) = (lock(&config)?, Side::new(&config));
        if lock.is_held() && side.abort()? == Abort::Javas {
            lock::refuse_if_java_runs(&config.root)?;
        }
        Ok(Self {
            tuning: RwLock::default(),
            log: Log::new(&config),
            queues: Queues::new(&config),
            index: Mutex::new(Index::load(
                &config,
                lock.is_held() || config.index_enabled,
            )?),
            writer: Mutex::default(),
            tombstones: RwLock::new(side.tombstones()?),
            side,
            checkpointing: Mutex::default(),
            draining: Mutex::default(),
            learning: Mutex::default(),
            syncing: Mutex::default(),
            signals: Default::default(),
            on_append: Default::default(),
            on_sync: Default::default(),
            on_shown: Default::default(),
            on_failure: Default::default(),
            failure: Default::default(),
            opened_at: 0,
            _lock: lock,
            config,
        })
    }

    fn recover(mut self, trust: Trust) -> io::Result<Self> {
        let plan = Plan::make(&self, trust)?;
        self.opened_at = plan.end;
        self.log.start.store(plan.files.start, Release);
        [&self.log.end, &self.log.visible]
            .iter()
            .for_each(|mark| mark.store(plan.end, Release));
        self.log.synced.store(plan.synced.min(plan.end), Release);
        self.writer.get_mut().files = plan.files.clone();
        self.writer.get_mut().last_record = plan.last_record;
        self.writer.get_mut().transactions = plan.transactions.clone();
        self.prepare(&plan)?;
        self.replay(&plan)?;
        self.checkpoint()?;
        self.side.reset_synced_mark(plan.end)?;
        Ok(self)
    }

    /// Cuts the log, the queues and the index back to what can be trusted.
    fn prepare(&self, plan: &Plan) -> io::Result<()> {
        if plan.is_foreign || plan.queues_from < plan.checkpointed {
            // A crash from here on must not find a checkpoint that vouches for what is being rebuilt.
            self.side.discard_checkpoint()?;
        }
        self.side.set_abort()?;
        if let Some(dropped) = &plan.dropped {
            let copy = self.keep_copy(dropped.clone())?;
            tracing::warn!(
                "cut a torn tail at {}; a copy is in {}",
                self.log.place(plan.end),
                copy.display()
            );
        }
        let mut writer = self.writer.lock();
        writer.has_debris = !plan.is_tidy;
        self.clear_debris(&mut writer)?;
        drop(writer);
        if plan.tombstones != *self.tombstones.read() {
            self.side.save_tombstones(&plan.tombstones)?;
            self.tombstones.write().clone_from(&plan.tombstones);
        }
        for queue in self.queues.all() {
            if !plan.is_tidy {
                queue.restart_at(queue.first_at(plan.queues_from)?)?;
            }
            queue.hide_before(plan.files.start)?;
        }
        plan.tombstones
            .topics
            .iter()
            .try_for_each(|(topic, tombstone)| self.bury(topic, tombstone))?;
        let mut index = self.index.lock();
        index.keep_first(plan.index_heads.len())?;
        index.heads.clone_from(&plan.index_heads);
        Ok(())
    }

    fn replay(&self, plan: &Plan) -> io::Result<()> {
        let mut key_hashes = Vec::new();
        self.log
            .scan(plan.queues_from.min(plan.index_from)..plan.end, |record| {
                let mut writer = self.writer.lock();
                self.file_record(
                    &mut writer,
                    &record,
                    plan.queues_from,
                    plan.index_from,
                    &mut key_hashes,
                )?;
                let is_behind = writer.is_behind(2);
                drop(writer);
                if is_behind { self.catch_up() } else { Ok(()) }
            })?;
        Ok(())
    }

    /// Copies part of the log into the side folder, as sparse as it is.
    pub(crate) fn keep_copy(&self, range: std::ops::Range<u64>) -> io::Result<std::path::PathBuf> {
        let name = format!("{:020}-{}", range.start, retrorocket_message::now_millis());
        let (path, segments) = (
            self.side.folder.join("dropped").join(name),
            &self.log.segments,
        );
        let copy = self.config.disk.create(&path, range.end - range.start)?;
        for start in segments.starts(range.clone()) {
            let within =
                range.start.saturating_sub(start)..segments.file_bytes().min(range.end - start);
            let keep = |at, bytes: &[u8]| {
                copy.write(start + at - range.start, bytes)
                    .map(|()| None::<()>)
            };
            segments.open(start)?.visit_data(within, keep)?;
        }
        copy.sync()?;
        self.config.disk.sync(crate::disk::folder_of(&path))?;
        Ok(path)
    }
}
