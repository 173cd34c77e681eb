//! Who this replica is and what its log holds, in the side folder's `failover.json`.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use retrorocket_failover::{History, StoreId};
use retrorocket_service::files::{at_path, load_json};
use retrorocket_store::{SIDE_FOLDER, Store};
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    /// Random, and mixed with the folder's inode into the store's id: a copy or a restored backup is a stranger.
    seed: u64,
    history: History,
    /// True only while the broker is stopped.
    is_clean: bool,
    /// It moves when Java writes the store, which voids the history.
    horizon: u64,
}

pub(crate) struct Identity {
    pub(super) store: StoreId,
    pub(super) run: u64,
    pub(super) is_clean: AtomicBool,
    saved: Mutex<Saved>,
}

fn path(store: &Store) -> PathBuf {
    store.config().root.join(SIDE_FOLDER).join("failover.json")
}

/// The standard library's hash keys come from the system. Never 0, and below 2^63 as the JSON reader needs.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) >> 1 | 1
}

impl Identity {
    pub(super) fn open(store: &Store) -> io::Result<Self> {
        let (root, horizon) = (&store.config().root, store.transaction_horizon());
        let mut saved: Saved = load_json(&path(store))?.unwrap_or_else(|| Saved {
            seed: random(),
            ..Saved::default()
        });
        if saved.horizon != horizon {
            saved = Saved {
                seed: saved.seed,
                horizon,
                ..Saved::default()
            };
        }
        saved.history = saved.history.up_to(store.log_end());
        let is_clean = std::mem::take(&mut saved.is_clean).into();
        // Twice, so that the backup does not say "clean" either.
        (0..2).try_for_each(|_| store.config().disk.save(&path(store), &saved))?;
        Ok(Self {
            store: saved.seed ^ root.metadata().map_err(at_path(root))?.ino(),
            run: random(),
            is_clean,
            saved: Mutex::new(saved),
        })
    }

    /// For a start with failover off: what is written now belongs to no epoch.
    pub(crate) fn retire(store: &Store) -> io::Result<()> {
        let Some(Saved { seed, .. }) = load_json(&path(store))? else {
            return Ok(());
        };
        (0..2).try_for_each(|_| {
            store.config().disk.save(
                &path(store),
                &Saved {
                    seed,
                    ..Saved::default()
                },
            )
        })
    }

    pub(super) fn history(&self) -> History {
        self.saved.lock().history.clone()
    }

    /// Syncs the log first: an epoch vouches for all that lies before its start.
    pub(super) fn save_history(&self, store: &Store, history: History) -> io::Result<()> {
        let saved = self.saved.lock().clone();
        if history != saved.history {
            let saved = Saved { history, ..saved };
            tokio::task::block_in_place(|| {
                store
                    .sync()
                    .and_then(|()| store.config().disk.save(&path(store), &saved))
            })?;
            *self.saved.lock() = saved;
        }
        Ok(())
    }

    /// Once the store is closed.
    pub(crate) fn close(&self, store: &Store) -> io::Result<()> {
        store.config().disk.save(
            &path(store),
            &Saved {
                is_clean: self.is_clean.load(SeqCst),
                ..self.saved.lock().clone()
            },
        )
    }
}
