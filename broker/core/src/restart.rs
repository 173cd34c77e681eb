//! What a clean stop leaves for the next start, so that clients barely notice the restart.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use retrorocket_message::UnixMillis;
use retrorocket_service::files::load_json;
use retrorocket_store::Config;
use serde::{Deserialize, Serialize};

use crate::state::{ExpectedMembers, SavedLock};

/// After a longer stop, the saved members say little about who is still there.
const MAX_AGE: Duration = Duration::from_secs(600);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SavedClients {
    pub(crate) time: UnixMillis,
    pub(crate) members: ExpectedMembers,
    pub(crate) locks: Vec<SavedLock>,
}

fn path(config: &Config) -> PathBuf {
    config.side_path("clients.json")
}

impl SavedClients {
    /// Reads the file and removes it, since after a crash it would be out of date. A damaged file
    /// costs only a rebalance, so it does not stop the broker.
    pub(crate) fn take(config: &Config) -> io::Result<Self> {
        let mut saved: Self = match load_json(&path(config)) {
            Ok(saved) => saved.unwrap_or_default(),
            Err(error) => {
                tracing::warn!(%error, "cannot load the saved members and locks");
                Self::default()
            }
        };
        config.disk.remove(&path(config))?;
        let is_recent = config.clock.wall_time().duration_since(saved.time) < MAX_AGE;
        if !is_recent {
            saved.members.clear();
        }
        Ok(saved)
    }

    pub(crate) fn save(&self, config: &Config) -> io::Result<()> {
        config.disk.save_json(&path(config), self)
    }
}
