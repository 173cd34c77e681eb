//! Putting a change of settings into effect.

use std::sync::Arc;

use retrorocket_store::Store;

use crate::settings::{LiveSettings, UpdateError};
use crate::state::SharedSettings;

pub struct SettingsAdmin {
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) store: Arc<Store>,
    pub(crate) shared: Arc<SharedSettings>,
}

impl SettingsAdmin {
    /// Applies all of the `key=value` lines, or none.
    pub fn update(&self, text: &[u8]) -> Result<(), UpdateError> {
        let changes = self.settings.update(text)?;
        self.shared
            .record(&changes)
            .map_err(UpdateError::Unshared)?;
        // A new limit applies before the operator is answered. If the volume cannot be asked just
        // now, the store's own upkeep applies the limit later.
        if let Err(error) = self.store.check_space() {
            tracing::warn!(%error, "cannot tell how full the store's volumes are");
        }
        Ok(())
    }
}
