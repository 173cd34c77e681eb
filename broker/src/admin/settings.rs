//! Reading and changing settings at run time.

use std::sync::Arc;

use retrorocket_fastjson as json;
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::requests::SettingsText;
use retrorocket_service::files;
use retrorocket_service::settings::{Settings, file, flag};

use crate::{Broker, BrokerSettings};

impl Broker {
    pub(super) fn settings_text(&self) -> SettingsText {
        let version = String::from_utf8(json::to_vec(&self.settings_file.lock().1)).ok();
        // Like Java, leave out what is unset.
        let text: String = self
            .settings()
            .print(0)
            .split_inclusive('\n')
            .filter(|line| !line.ends_with("=\n"))
            .collect();
        SettingsText {
            version,
            body: text.into_bytes(),
        }
    }

    /// Applies all of `key=value` lines or none, and edits just those lines of the broker's file.
    pub(super) fn update_settings(&self, text: &[u8]) -> Result<(), Refusal> {
        let lines = file::parse(text).map_err(Refusal::system)?;
        let (path, version) = &mut *self.settings_file.lock();
        let mut settings = BrokerSettings::clone(&self.settings());
        let mut changed = Vec::new();
        for line in &lines {
            if let (None, Ok([unknown])) = (
                BrokerSettings::declaration(&line.key),
                settings
                    .clone()
                    .apply(std::slice::from_ref(line))
                    .as_deref(),
            ) {
                let hint = unknown
                    .text
                    .split_once(';')
                    .map(|(_, hint)| format!(";{hint}"))
                    .unwrap_or_default();
                return Err(Refusal::new(
                    code::NO_PERMISSION,
                    format!("{} is not a setting{hint}", line.key),
                ));
            }
            let live = BrokerSettings::declaration(&line.key)
                .filter(|declaration| declaration.flags & flag::LIVE != 0);
            let not_live = || {
                Refusal::new(
                    code::NO_PERMISSION,
                    format!("{} is not a setting that can change at run time", line.key),
                )
            };
            changed.push(live.ok_or_else(not_live)?);
        }
        settings.apply(&lines).map_err(Refusal::system)?;
        if let Some(clamped) = settings.clamp().first() {
            return Err(Refusal::system(format!(
                "{}: {}",
                clamped.key,
                clamped.text.split(';').next().unwrap_or_default()
            )));
        }
        let changes: Vec<_> = changed
            .iter()
            .map(|declaration| (declaration.key, (declaration.get)(&settings)))
            .collect();
        if let Some(path) = path {
            let save = || {
                let old = std::fs::read(&*path).map_err(files::at_path(path))?;
                files::replace(
                    path,
                    &file::edit(&old, &changes).map_err(std::io::Error::other)?,
                )
            };
            save().map_err(|error| Refusal::system(format!("nothing was changed: {error}")))?;
        }
        tracing::info!("settings changed: {changes:?}");
        *version = version.next();
        self.store.tune(settings.store_tuning());
        *self.settings.write() = Arc::new(settings);
        self.register_again();
        self.store.watch_space().map_err(Refusal::system)
    }
}
