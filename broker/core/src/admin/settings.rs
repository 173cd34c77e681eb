//! Putting a change of settings into effect.

use std::sync::Arc;

use retrorocket_store::Store;

use crate::settings::{LiveSettings, NotInFile, UpdateError};
use crate::state::{SharedSettings, Topics};

pub struct SettingsAdmin {
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) store: Arc<Store>,
    pub(crate) shared: Arc<SharedSettings>,
    pub(crate) topics: Arc<Topics>,
}

impl SettingsAdmin {
    /// Applies all of the `key=value` lines, or none. Returns the cause if a restart will undo one.
    pub fn update(&self, text: &[u8]) -> Result<Option<NotInFile>, UpdateError> {
        let update = self.settings.update(text)?;
        if update
            .changes
            .iter()
            .any(|(key, _)| *key == "autoCreateTopicEnable")
        {
            self.topics.follow_auto_creation(&self.settings.get());
        }
        self.shared
            .record(&update.changes)
            .map_err(UpdateError::Unshared)?;
        // A new limit applies before the operator is answered. If the volume cannot be asked just
        // now, the store's own upkeep applies the limit later.
        if let Err(error) = self.store.check_space() {
            tracing::warn!(%error, "cannot tell how full the store's volumes are");
        }
        let are_in_store = update.changes.iter().all(|(key, _)| self.shared.keeps(key));
        Ok(update.not_in_file.filter(|_| !are_in_store))
    }
}
