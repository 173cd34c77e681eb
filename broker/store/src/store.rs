//! The store's parts, held together.

use std::io;
use std::sync::Weak;
use std::sync::atomic::AtomicBool;

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use crate::checkpoints::Checkpoints;
use crate::clock_steps::ClockSteps;
use crate::config::{Config, Tuning};
use crate::damage::Damage;
use crate::fences::Fences;
use crate::health::Health;
use crate::index::{IndexEnd, KeyIndex};
use crate::lock::Lock;
use crate::log::{self, Log, ReadAhead};
use crate::operations::offers::Offers;
use crate::operations::retention::RetentionListener;
use crate::queues::{self, Queues};
use crate::signal::Signals;
use crate::space::Space;
use crate::tombstones::Tombstones;
use crate::transactions::Transactions;

/// The most files that a store keeps open.
pub fn open_file_limit() -> usize {
    log::OPEN_FILE_LIMIT + queues::open_file_limit()
}

pub struct Store {
    pub(crate) config: Config,
    pub(crate) tuning: ArcSwap<Tuning>,
    pub(crate) log: Log,
    pub(crate) offers: Offers,
    pub(crate) read_ahead: ReadAhead,
    pub(crate) queues: Queues,
    pub(crate) index: KeyIndex,
    pub(crate) tombstones: Tombstones,
    pub(crate) fences: Fences,
    pub(crate) damage: Damage,
    pub(crate) transactions: Transactions,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) health: Health,
    pub(crate) signals: Signals,
    /// The last attempt to write queues and index failed, so what it took is still in memory.
    pub(crate) drain_failed: AtomicBool,
    /// The last attempt to make a checkpoint failed.
    pub(crate) checkpoint_failed: AtomicBool,
    pub(crate) space: Space,
    /// The lock is held for a whole pass of retention.
    pub(crate) clock_steps: Mutex<ClockSteps>,
    pub(crate) retention_listener: Mutex<Option<Weak<dyn RetentionListener>>>,
    /// This is held while a topic is deleted, so that the epoch cannot end meanwhile.
    pub(crate) deleting: Mutex<()>,
    /// A tool that only reads takes no lock.
    _lock: Option<Lock>,
}

impl Store {
    /// A store of which only the tombstones have been read.
    pub(crate) fn unrecovered(config: Config, lock: Option<Lock>) -> io::Result<Self> {
        Ok(Self {
            tuning: ArcSwap::default(),
            log: Log::new(&config),
            offers: Offers::default(),
            read_ahead: ReadAhead::default(),
            queues: Queues::new(&config),
            index: KeyIndex::new(&config),
            tombstones: Tombstones::load(&config)?,
            fences: Fences::default(),
            damage: Damage::load(&config)?,
            transactions: Transactions::default(),
            checkpoints: Checkpoints::new(&config),
            health: Health::new(&config.supervisor),
            signals: Signals::default(),
            drain_failed: AtomicBool::new(false),
            checkpoint_failed: AtomicBool::new(false),
            space: Space::new(&config),
            clock_steps: ClockSteps::new(&config.clock).into(),
            retention_listener: Mutex::default(),
            deleting: Mutex::default(),
            _lock: lock,
            config,
        })
    }

    #[inline]
    pub fn config(&self) -> &Config {
        &self.config
    }

    #[inline]
    pub fn log(&self) -> &Log {
        &self.log
    }

    #[inline]
    pub fn queues(&self) -> &Queues {
        &self.queues
    }

    pub fn tombstones(&self) -> &Tombstones {
        &self.tombstones
    }

    pub fn damage(&self) -> &Damage {
        &self.damage
    }

    pub fn transactions(&self) -> &Transactions {
        &self.transactions
    }

    pub fn index_end(&self) -> IndexEnd {
        self.index.end()
    }

    pub fn tune(&self, tuning: Tuning) {
        self.tuning.store(tuning.into());
        self.signals.raise_all();
    }

    /// Whether writes can no longer be trusted.
    pub fn has_failed(&self) -> bool {
        self.health.check().is_err()
    }
}
