//! The settings in effect, and changing them while the broker runs.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use retrorocket_message::config::{DataVersion, MASTER_ID};
use retrorocket_service::clock::Clock;
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files::at_path;
use retrorocket_service::settings::{Declaration, Diagnostic, Flags, Settings, file};

use super::declared::BrokerSettings;
use super::resolve::OutOfRange;
use super::values::BrokerRole;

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
    #[error("the change is in effect, but a restart may take it from the other replicas: {0}")]
    Unshared(io::Error),
}

/// The settings as they would be after an update.
struct Changed {
    settings: BrokerSettings,
    /// Each key of the update, with its new value.
    changes: Vec<(&'static str, String)>,
}

/// A change that is in effect.
pub(crate) struct Update {
    /// Each key with its new value.
    pub(crate) changes: Vec<(&'static str, String)>,
    pub(crate) not_in_file: Option<NotInFile>,
}

/// Why a change is not in the broker's file, which is no reason to refuse it.
#[derive(Debug, thiserror::Error)]
pub enum NotInFile {
    #[error("the broker was started without a file")]
    NoFile,
    #[error("the broker's file cannot be written: {0}")]
    ReadOnly(io::Error),
}

/// It is given the new settings before another change can begin.
type Watcher = dyn Fn(&BrokerSettings) + Send + Sync;

pub struct LiveSettings {
    current: ArcSwap<BrokerSettings>,
    /// The file that changes are saved in, if the broker was started with one.
    file: Option<PathBuf>,
    /// This counts the changes. The lock is held across one.
    version: Mutex<DataVersion>,
    clock: Clock,
    watchers: Mutex<Vec<Box<Watcher>>>,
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
            watchers: Mutex::default(),
        }
    }

    /// Calls `watcher` with the settings now, and after each change.
    pub fn watch(&self, watcher: impl Fn(&BrokerSettings) + Send + Sync + 'static) {
        let _no_change = self.version.lock();
        watcher(&self.get());
        self.watchers.lock().push(Box::new(watcher));
    }

    #[inline]
    pub fn get(&self) -> Arc<BrokerSettings> {
        self.current.load_full()
    }

    pub fn version(&self) -> DataVersion {
        *self.version.lock()
    }

    /// Applies all of the `key=value` lines or none, and edits just those lines of the broker's
    /// file.
    pub(crate) fn update(&self, text: &[u8]) -> Result<Update, UpdateError> {
        let mut version = self.version.lock();
        let Changed { settings, changes } = self.changed_by(text)?;
        let not_in_file = self.save(&changes)?;
        self.replace(settings, &mut version);
        Ok(Update {
            changes,
            not_in_file,
        })
    }

    /// Makes a slave's settings a master's. It has no slave yet that it could wait for.
    pub fn promote(&self) -> Result<Option<NotInFile>, UpdateError> {
        let mut version = self.version.lock();
        let settings = BrokerSettings {
            role: BrokerRole::AsyncMaster,
            id: MASTER_ID,
            promoted_at: Some(self.clock.wall_time().get()),
            ..BrokerSettings::clone(&self.get())
        };
        let changes = ["brokerRole", "brokerId", "promotedAt"]
            .map(|key| (key, settings.value_of(key).unwrap_or_default()));
        let not_in_file = self.save(&changes)?;
        self.replace(settings, &mut version);
        Ok(not_in_file)
    }

    fn save(&self, changes: &[(&str, String)]) -> Result<Option<NotInFile>, UpdateError> {
        match self.edit_file(changes) {
            Ok(()) => Ok(self.file.is_none().then_some(NotInFile::NoFile)),
            Err(error) if is_read_only(&error) => Ok(Some(NotInFile::ReadOnly(error))),
            Err(error) => Err(UpdateError::Unsaved(error)),
        }
    }

    /// Returns each key with the value that an update would give it, and changes nothing.
    pub fn check(&self, text: &[u8]) -> Result<Vec<(&'static str, String)>, UpdateError> {
        Ok(self.changed_by(text)?.changes)
    }

    fn changed_by(&self, text: &[u8]) -> Result<Changed, UpdateError> {
        let lines = file::parse(text)?;
        let mut declarations = Vec::new();
        for line in &lines {
            declarations.push(live_declaration(&line.key)?);
        }

        let mut settings = BrokerSettings::clone(&self.get());
        settings.apply(&lines)?;
        if let Some(clamped) = settings.clamp().into_iter().next() {
            return Err(UpdateError::OutOfRange(clamped));
        }
        let value_of = |declaration: &&Declaration<BrokerSettings>| {
            (declaration.key, (declaration.get)(&settings))
        };
        let changes = declarations.iter().map(value_of).collect();
        Ok(Changed { settings, changes })
    }

    /// Puts a value that holds for the broker name into effect. Returns the value that it replaced,
    /// if that was another. A key or a value that only a later release knows changes nothing.
    pub(crate) fn adopt(&self, key: &str, value: &str) -> Option<String> {
        let declaration = live_declaration(key)
            .ok()
            .filter(|declared| declared.flags.contains(Flags::SHARED))?;
        let mut version = self.version.lock();
        let mut settings = BrokerSettings::clone(&self.get());
        let before = (declaration.get)(&settings);
        (declaration.set)(&mut settings, value).ok()?;
        if (declaration.get)(&settings) == before {
            return None;
        }
        self.replace(settings, &mut version);
        Some(before)
    }

    fn replace(&self, settings: BrokerSettings, version: &mut DataVersion) {
        *version = version.next(self.clock.wall_time());
        let settings = Arc::new(settings);
        self.current.store(settings.clone());
        for watcher in self.watchers.lock().iter() {
            watcher(&settings);
        }
    }

    pub(crate) fn edit_file(&self, changes: &[(&str, String)]) -> io::Result<()> {
        let Some(path) = &self.file else {
            return Ok(());
        };
        let old = std::fs::read(path).map_err(at_path(path))?;
        let new = file::edit(&old, changes).map_err(io::Error::other)?;
        match Disk::default().replace(path, &new, Backup::None) {
            // A file that is mounted into a container cannot be replaced, but may be writable.
            Err(error) if error.kind() == ErrorKind::ResourceBusy || is_read_only(&error) => {
                overwrite(path, &new).map_err(at_path(path))
            }
            result => result,
        }
    }

    /// The value of each setting that all replicas of a broker name should agree on, by its key.
    pub fn shared_values(&self) -> BTreeMap<String, String> {
        let settings = self.get();
        let shared = BrokerSettings::DECLARATIONS
            .iter()
            .filter(|declared| declared.flags.contains(Flags::SHARED));
        shared
            .map(|declared| (declared.key.into(), (declared.get)(&settings)))
            .collect()
    }
}

fn is_read_only(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::ReadOnlyFilesystem | ErrorKind::PermissionDenied
    )
}

/// The file is cut only afterwards, so that a crash cannot leave it empty.
fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)?;
    file.sync_all()
}

/// Splits `key=value` lines into those that hold for the whole broker name, and the others.
pub fn split_shared(text: &[u8]) -> Result<(String, String), UpdateError> {
    let mut shared = String::new();
    let mut own = String::new();
    for line in file::parse(text)? {
        let is_shared = live_declaration(&line.key)?.flags.contains(Flags::SHARED);
        let part = if is_shared { &mut shared } else { &mut own };
        part.push_str(&file::format_line(&line.key, &line.value));
        part.push('\n');
    }
    Ok((shared, own))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_line_keeps_the_others_from_applying() {
        let live = LiveSettings::new(BrokerSettings::default(), None, Clock::default());
        let update = |text: &str| live.update(text.as_bytes()).err().unwrap().to_string();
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
