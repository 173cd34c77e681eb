//! Who this replica is and which epochs its log holds, in the side folder's `failover.json`.
//!
//! The store's id is in the store, so a backup or a clone has it too. What tells them apart is the
//! runs that they know: the roster lists the latest, and a copy has missed that one.

use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_failover::{History, RunId};
use retrorocket_message::{LogOffset, StoreId};
use retrorocket_service::files::{at_path, load_json};
use retrorocket_service::tasks::blocking;
use retrorocket_store::Store;
use serde::{Deserialize, Serialize};

const MAX_RUNS: usize = 12;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    /// The first release does not write this.
    id: Option<StoreId>,
    /// The first release takes this, mixed with the inode of the store's folder, for the id.
    seed: u64,
    history: History,
    /// This is true only while the broker is stopped.
    is_clean: bool,
    /// The horizon of the store's transactions. It moves when Java writes the store, which makes
    /// the history void.
    horizon: LogOffset,
    /// The latest runs, the oldest first.
    #[serde(default)]
    runs: Vec<RunId>,
    /// The last run that a roster was seen to list. It outlasts any number of failed starts.
    listed_run: Option<RunId>,
}

fn path(store: &Store) -> PathBuf {
    store.config().side_path("failover.json")
}

impl Saved {
    fn save(&self, store: &Store) -> io::Result<()> {
        store.config().disk.save_json(&path(store), self)
    }

    /// What is being withdrawn must not come back from the backup either.
    fn save_with_backup(&self, store: &Store) -> io::Result<()> {
        self.save(store)?;
        self.save(store)
    }

    fn add_run(&mut self) -> io::Result<RunId> {
        let run = RunId(random_id()?);
        if self.runs.len() >= MAX_RUNS {
            self.runs.remove(0);
        }
        self.runs.push(run);
        Ok(run)
    }

    fn set_id(&mut self, id: StoreId, store: &Store) -> io::Result<()> {
        self.id = Some(id);
        self.seed = id.get() ^ inode_of(store)?;
        Ok(())
    }
}

fn inode_of(store: &Store) -> io::Result<u64> {
    let root = &store.config().root;
    Ok(root.metadata().map_err(at_path(root))?.ino())
}

/// It stays below 2^63, since not every JSON reader takes larger numbers.
fn random_id() -> io::Result<NonZeroU64> {
    Ok(NonZeroU64::MIN | getrandom::u64().map_err(io::Error::other)? >> 1)
}

/// Call this at a start without failover, since what is written then belongs to no epoch.
pub(crate) fn forget_history(store: &Store) -> io::Result<()> {
    let Some(mut saved) = load_json::<Saved>(&path(store))? else {
        return Ok(());
    };
    saved.history = History::default();
    saved.is_clean = false;
    saved.save_with_backup(store)
}

/// What the controllers know this replica by.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub(super) store: StoreId,
    pub(super) run: RunId,
    /// The replica has not crashed since it last held all that it should. Within one run this never
    /// turns false, so a controller can rely on a report that is not the latest.
    pub(super) is_clean: bool,
}

/// Only the task that keeps the role changes this.
pub(super) struct Identity {
    standing: Mutex<Standing>,
    saved: Mutex<Saved>,
    store: Arc<Store>,
}

impl Identity {
    pub(super) fn open(store: Arc<Store>) -> io::Result<Self> {
        let loaded: Option<Saved> = load_json(&path(&store))?;
        let id = match &loaded {
            Some(Saved { id: Some(id), .. }) => *id,
            Some(Saved { seed, .. }) => StoreId::new(seed ^ inode_of(&store)?),
            None => StoreId::new(random_id()?.get()),
        };
        let mut saved = loaded.unwrap_or_default();
        saved.set_id(id, &store)?;
        let horizon = store.transactions().horizon();
        if saved.horizon != horizon {
            saved.horizon = horizon;
            saved.history = History::default();
            saved.is_clean = false;
        }
        saved.history = saved.history.up_to(store.log().end());
        // From here on a crash may lose the end of the log.
        let was_clean = std::mem::take(&mut saved.is_clean);
        let standing = Standing {
            store: id,
            run: saved.add_run()?,
            is_clean: was_clean && store.damage().first().is_none(),
        };
        saved.save_with_backup(&store)?;
        Ok(Self {
            standing: Mutex::new(standing),
            saved: Mutex::new(saved),
            store,
        })
    }

    pub(super) fn standing(&self) -> Standing {
        *self.standing.lock()
    }

    pub(super) fn store_id(&self) -> StoreId {
        self.standing().store
    }

    pub(super) fn earlier_runs(&self) -> Vec<RunId> {
        let saved = self.saved.lock();
        saved.runs.iter().copied().chain(saved.listed_run).collect()
    }

    /// Returns whether that is news.
    pub(super) fn mark_clean(&self) -> bool {
        !std::mem::replace(&mut self.standing.lock().is_clean, true)
    }

    /// Call this once a roster lists the present run, before the replica acts on that roster.
    pub(super) fn mark_listed(&self) -> io::Result<()> {
        let mut saved = self.saved.lock().clone();
        let run = Some(self.standing().run);
        if saved.listed_run == run {
            return Ok(());
        }
        saved.listed_run = run;
        self.replace(saved)
    }

    /// Goes on as if the broker had crashed. Once a roster lists the new run, no election counts on
    /// what this replica holds, so it may drop that.
    pub(super) fn begin_unclean_run(&self) -> io::Result<()> {
        self.begin_run_as(self.store_id())
    }

    /// Goes on as a replica that nobody has heard of.
    pub(super) fn take_new_id(&self) -> io::Result<()> {
        self.begin_run_as(StoreId::new(random_id()?.get()))
    }

    fn begin_run_as(&self, store: StoreId) -> io::Result<()> {
        let mut saved = self.saved.lock().clone();
        saved.set_id(store, &self.store)?;
        let run = saved.add_run()?;
        self.replace(saved)?;
        *self.standing.lock() = Standing {
            store,
            run,
            is_clean: false,
        };
        Ok(())
    }

    pub(super) fn history(&self) -> History {
        self.saved.lock().history.clone()
    }

    /// The log is synced first, since an epoch vouches for all that lies before its start.
    pub(super) fn save_history(&self, history: History) -> io::Result<()> {
        let mut saved = self.saved.lock().clone();
        if history == saved.history {
            return Ok(());
        }
        saved.history = history;
        saved.horizon = self.store.transactions().horizon();
        blocking(|| self.store.sync())?;
        self.replace(saved)
    }

    fn replace(&self, saved: Saved) -> io::Result<()> {
        blocking(|| saved.save(&self.store))?;
        *self.saved.lock() = saved;
        Ok(())
    }

    /// Call this once the store is closed.
    pub(super) fn close(&self) -> io::Result<()> {
        let mut saved = self.saved.lock().clone();
        saved.is_clean = self.standing().is_clean;
        saved.save(&self.store)
    }
}
