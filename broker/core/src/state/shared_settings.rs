//! Under failover, the settings that were changed at run time and hold for the whole broker name.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use retrorocket_service::files::{backup_of, load_json};
use retrorocket_service::settings::{Flags, Settings};
use retrorocket_store::Config;

use crate::settings::{BrokerSettings, LiveSettings};
use crate::table::{Cursor, Page, PageLimits, Table, Timing, Tracked};

pub struct SharedSettings {
    config: Config,
    live: Arc<LiveSettings>,
    /// Each value by its key. The lock is held across a save.
    values: Mutex<Tracked<String, String>>,
}

fn path(config: &Config) -> PathBuf {
    config.side_path("settings.json")
}

impl SharedSettings {
    pub(crate) fn read_file(config: &Config) -> io::Result<BTreeMap<String, String>> {
        Ok(load_json(&path(config))?.unwrap_or_default())
    }

    /// Puts the saved values into effect, in place of those in the broker's file.
    pub(crate) fn load(config: &Config, live: Arc<LiveSettings>) -> io::Result<Self> {
        if !live.get().has_failover {
            // The broker's file alone counts now, and still does if failover is switched on again.
            config.disk.remove(&backup_of(&path(config)))?;
            config.disk.remove(&path(config))?;
        }
        let mut values = Tracked::default();
        for (key, value) in Self::read_file(config)? {
            if let Some(in_file) = live.adopt(&key, &value) {
                tracing::warn!(
                    key,
                    in_file,
                    in_effect = value,
                    "the broker's file disagrees with a setting that was changed for the whole \
                     broker name; use `mqadmin updateBrokerConfig` to change it"
                );
            }
            values.load(key, value);
        }
        Ok(Self {
            config: config.clone(),
            live,
            values: Mutex::new(values),
        })
    }

    /// Whether a change of this setting is kept here.
    pub(crate) fn keeps(&self, key: &str) -> bool {
        let declaration = BrokerSettings::declaration(key);
        self.live.get().has_failover
            && declaration.is_some_and(|declared| declared.flags.contains(Flags::SHARED))
    }

    /// Takes note of a master's changes, as far as they hold for the broker name.
    pub(crate) fn record(&self, changes: &[(&str, String)]) -> io::Result<()> {
        let mut values = self.values.lock();
        let before = values.cursor();
        for (key, value) in changes {
            if self.keeps(key) {
                values.insert((*key).into(), value.clone());
            }
        }
        self.save_if_changed(&values, before)
    }

    fn save_if_changed(&self, values: &Tracked<String, String>, before: Cursor) -> io::Result<()> {
        if values.cursor() == before {
            return Ok(());
        }
        let values: BTreeMap<&String, &String> = values.iter().collect();
        self.config.disk.save_json(&path(&self.config), &values)
    }
}

impl Table for SharedSettings {
    fn name(&self) -> &'static str {
        "settings"
    }

    fn timing(&self) -> Timing {
        Timing::WithLog
    }

    fn cursor(&self) -> Cursor {
        self.values.lock().cursor()
    }

    fn changes_since(&self, cursor: Cursor, limits: PageLimits) -> Page {
        self.values.lock().changes_since(cursor, limits)
    }

    /// The broker's file is edited too, as on the master, so that it goes on telling the truth.
    fn apply(&self, page: &Page) -> io::Result<()> {
        if !self.live.get().has_failover {
            return Ok(());
        }
        let mut values = self.values.lock();
        let before = values.cursor();
        values.apply(page)?;
        for (key, value) in values.iter() {
            if self.live.adopt(key, value).is_some() {
                tracing::info!(key, value, "a setting was changed by the master");
                if let Err(error) = self.live.edit_file(&[(key, value.clone())]) {
                    tracing::warn!(
                        key,
                        %error,
                        "cannot write a setting to the broker's file; it holds all the same"
                    );
                }
            }
        }
        self.save_if_changed(&values, before)
    }

    /// Every change is saved when it is made.
    fn save(&self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use crate::table::Promotion;
    use crate::testing::{TestCore, replicate};

    #[test]
    fn only_a_setting_of_the_broker_name_reaches_a_replica_and_it_outlives_the_file() {
        let master = TestCore::follower("");
        master.elect(Promotion::Election);
        let changes = b"maxMessageSize=1000\ndiskMaxUsedSpaceRatio=50";
        master.admin.settings.update(changes).unwrap();

        let follower = TestCore::follower("maxMessageSize=2000");
        replicate(
            &*master.state.shared_settings,
            &*follower.state.shared_settings,
        );
        assert_eq!(follower.settings.get().max_message_bytes.0, 1000);
        assert_eq!(follower.settings.get().expire_percent, 75);
        assert_eq!(follower.restart().settings.get().max_message_bytes.0, 1000);
    }
}
