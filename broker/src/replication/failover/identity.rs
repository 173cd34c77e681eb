//! Who this replica is and which epochs its log holds, in the side folder's `failover.json`.

use std::io;
use std::num::NonZeroU64;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use retrorocket_failover::{History, RunId};
use retrorocket_message::{LogOffset, StoreId};
use retrorocket_service::files::{at_path, load_json};
use retrorocket_service::tasks::blocking;
use retrorocket_store::Store;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    /// The store's id is this random number mixed with its folder's inode, so a copy of the store
    /// or a restored backup counts as another replica.
    seed: u64,
    history: History,
    /// This is true only while the broker is stopped.
    is_clean: bool,
    /// The horizon of the store's transactions. It moves when Java writes the store, which makes
    /// the history void.
    horizon: LogOffset,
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
}

/// It stays below 2^63, since not every JSON reader takes larger numbers.
fn random_id() -> io::Result<NonZeroU64> {
    Ok(NonZeroU64::MIN | getrandom::u64().map_err(io::Error::other)? >> 1)
}

/// Call this at a start without failover, since what is written then belongs to no epoch.
pub(crate) fn forget_history(store: &Store) -> io::Result<()> {
    match load_json(&path(store))? {
        Some(Saved { seed, .. }) => Saved {
            seed,
            ..Saved::default()
        }
        .save_with_backup(store),
        None => Ok(()),
    }
}

pub(super) struct Identity {
    pub(super) store_id: StoreId,
    pub(super) run: RunId,
    is_clean: AtomicBool,
    saved: Mutex<Saved>,
    store: Arc<Store>,
}

impl Identity {
    pub(super) fn open(store: Arc<Store>) -> io::Result<Self> {
        let mut saved = match load_json(&path(&store))? {
            Some(saved) => saved,
            None => Saved {
                seed: random_id()?.get(),
                ..Saved::default()
            },
        };
        let horizon = store.transactions().horizon();
        if saved.horizon != horizon {
            saved = Saved {
                seed: saved.seed,
                horizon,
                ..Saved::default()
            };
        }
        saved.history = saved.history.up_to(store.log().end());
        // From here on a crash may lose the end of the log.
        let was_clean = std::mem::take(&mut saved.is_clean);
        saved.save_with_backup(&store)?;

        let root = &store.config().root;
        let inode = root.metadata().map_err(at_path(root))?.ino();
        Ok(Self {
            store_id: StoreId::new(saved.seed ^ inode),
            run: RunId(random_id()?),
            is_clean: was_clean.into(),
            saved: Mutex::new(saved),
            store,
        })
    }

    /// Whether this replica has not crashed since it last held all that it should.
    pub(super) fn is_clean(&self) -> bool {
        self.is_clean.load(SeqCst)
    }

    /// Returns whether that is news.
    pub(super) fn mark_clean(&self) -> bool {
        !self.is_clean.swap(true, SeqCst)
    }

    pub(super) fn history(&self) -> History {
        self.saved.lock().history.clone()
    }

    /// The log is synced first, since an epoch vouches for all that lies before its start.
    pub(super) fn save_history(&self, history: History) -> io::Result<()> {
        let known = self.saved.lock().clone();
        if history == known.history {
            return Ok(());
        }
        let saved = Saved { history, ..known };
        blocking(|| {
            self.store.sync()?;
            saved.save(&self.store)
        })?;
        *self.saved.lock() = saved;
        Ok(())
    }

    /// Call this once the store is closed.
    pub(super) fn close(&self) -> io::Result<()> {
        Saved {
            is_clean: self.is_clean(),
            ..self.saved.lock().clone()
        }
        .save(&self.store)
    }
}
