//! The settings in effect, and changing them while the broker runs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use retrorocket_message::config::DataVersion;
use retrorocket_service::clock::Clock;
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files::at_path;
use retrorocket_service::settings::{Declaration, Diagnostic, Flags, Settings, file};

use super::declared::BrokerSettings;
use super::resolve::OutOfRange;

/// Why no setting was changed.
#[derive(Debug, thiserror::Error)]
pub enum UpdateError {
    #[error(
        "{key} is not a setting{}",
        nearest.map(|key| format!("; did you mean {key}?")).unwrap_or_default()
    )]
    UnknownKey {
        key: String,
        nearest: Option<&'static str>,
    },
    #[error("{0} is not a setting that can change at run time")]
    NotLive(&'static str),
    #[error(transparent)]
    BadValue(#[from] Diagnostic),
    #[error("{}: {}", .0.key, .0)]
    OutOfRange(OutOfRange),
    #[error("nothing was changed: {0}")]
    Unsaved(io::Error),
}

pub struct LiveSettings {
    current: ArcSwap<BrokerSettings>,
    /// The file that changes are saved in, if the broker was started with one.
    file: Option<PathBuf>,
    /// This counts the changes. The lock is held across one.
    version: Mutex<DataVersion>,
    clock: Clock,
}

impl LiveSettings {
    pub(crate) fn new(settings: BrokerSettings, file: Option<PathBuf>, clock: Clock) -> Self {
        let version = DataVersion {
            counter: 0,
            time: clock.wall_time(),
        };
        Self {
            current: ArcSwap::from_pointee(settings),
            file,
            version: Mutex::new(version),
            clock,
        }
    }

    #[inline]
    pub fn get(&self) -> Arc<BrokerSettings> {
        self.current.load_full()
    }

    pub fn version(&self) -> DataVersion {
        *self.version.lock()
    }

    /// Applies all of the `key=value` lines or none, and edits just those lines of the broker's
    /// file. `on_change` is given the new settings before another change can begin.
    pub(crate) fn update(
        &self,
        text: &[u8],
        on_change: impl FnOnce(&BrokerSettings),
    ) -> Result<(), UpdateError> {
        let lines = file::parse(text)?;
        let mut declarations = Vec::new();
        for line in &lines {
            declarations.push(live_declaration(&line.key)?);
        }

        let mut version = self.version.lock();
        let mut settings = BrokerSettings::clone(&self.get());
        settings.apply(&lines)?;
        if let Some(clamped) = settings.clamp().into_iter().next() {
            return Err(UpdateError::OutOfRange(clamped));
        }
        let value_of = |declaration: &&Declaration<BrokerSettings>| {
            (declaration.key, (declaration.get)(&settings))
        };
        let changes: Vec<_> = declarations.iter().map(value_of).collect();
        if let Some(path) = &self.file {
            edit_file(path, &changes).map_err(UpdateError::Unsaved)?;
        }

        for (key, value) in &changes {
            tracing::info!(key, value, "a setting was changed");
        }
        *version = version.next(self.clock.wall_time());
        let settings = Arc::new(settings);
        self.current.store(settings.clone());
        on_change(&settings);
        Ok(())
    }
}

fn live_declaration(key: &str) -> Result<&'static Declaration<BrokerSettings>, UpdateError> {
    let Some(declaration) = BrokerSettings::declaration(key) else {
        return Err(UpdateError::UnknownKey {
            key: key.into(),
            nearest: BrokerSettings::nearest_key(key),
        });
    };
    if !declaration.flags.contains(Flags::LIVE) {
        return Err(UpdateError::NotLive(declaration.key));
    }
    Ok(declaration)
}

fn edit_file(path: &Path, changes: &[(&str, String)]) -> io::Result<()> {
    let old = std::fs::read(path).map_err(at_path(path))?;
    let new = file::edit(&old, changes).map_err(io::Error::other)?;
    Disk::default().replace(path, &new, Backup::None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_line_keeps_the_others_from_applying() {
        let live = LiveSettings::new(BrokerSettings::default(), None, Clock::default());
        let update = |text: &str| {
            live.update(text.as_bytes(), |_| {})
                .unwrap_err()
                .to_string()
        };
        assert_eq!(
            update("maxMessageSize=2000\ndeleteWen=04"),
            "deleteWen is not a setting; did you mean deleteWhen?"
        );
        assert_eq!(
            update("maxMessageSize=2000\ndiskMaxUsedSpaceRatio=5"),
            "diskMaxUsedSpaceRatio: 5 is outside 10 to 95"
        );
        assert_eq!(
            live.get().max_message_bytes,
            BrokerSettings::default().max_message_bytes
        );
        assert_eq!(live.version().counter, 0);
    }
}
