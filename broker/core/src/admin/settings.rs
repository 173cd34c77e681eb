//! Putting a change of settings into effect.

use std::sync::Arc;

use retrorocket_store::Store;

use crate::events::RouteEvents;
use crate::settings::{LiveSettings, UpdateError};

pub struct SettingsAdmin {
    pub(crate) settings: Arc<LiveSettings>,
    pub(crate) store: Arc<Store>,
    pub(crate) events: Arc<RouteEvents>,
}

impl SettingsAdmin {
    /// Applies all of the `key=value` lines, or none.
    pub fn update(&self, text: &[u8]) -> Result<(), UpdateError> {
        self.settings
            .update(text, |settings| self.store.tune(settings.store_tuning()))?;
        self.events.broker_changed();
        // A new limit applies before the operator is answered. If the volume cannot be asked just
        // now, the store's own upkeep applies the limit later.
        if let Err(error) = self.store.check_space() {
            tracing::warn!(%error, "cannot tell how full the store's volumes are");
        }
        Ok(())
    }
}
