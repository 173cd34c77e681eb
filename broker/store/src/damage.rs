//! Where the log is known not to hold what was stored in it. A replica refills from there.

use std::io;
use std::path::PathBuf;

use event_listener::Event;
use parking_lot::Mutex;
use retrorocket_message::LogOffset;
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files::load_json;
use retrorocket_service::wake::notify_all;

use crate::config::Config;

pub struct Damage {
    first: Mutex<Option<LogOffset>>,
    on_found: Event,
    /// Only a repair is saved, since it leaves nothing that a later read could find.
    repair_path: PathBuf,
    disk: Disk,
}

impl Damage {
    pub(crate) fn load(config: &Config) -> io::Result<Self> {
        let repair_path = config.side_path("repaired.json");
        Ok(Self {
            first: Mutex::new(load_json(&repair_path)?),
            on_found: Event::new(),
            repair_path,
            disk: config.disk.clone(),
        })
    }

    /// The first record that is damaged, or that a repair has dropped.
    pub fn first(&self) -> Option<LogOffset> {
        *self.first.lock()
    }

    pub fn on_found(&self) -> &Event {
        &self.on_found
    }

    /// Returns the first damage that is known now.
    pub(crate) fn note(&self, offset: LogOffset) -> LogOffset {
        let mut known = self.first.lock();
        let first = known.map_or(offset, |known| known.min(offset));
        *known = Some(first);
        drop(known);
        notify_all(&self.on_found);
        first
    }

    /// Call this before the repair changes the log.
    pub(crate) fn note_repair(&self, offset: LogOffset) -> io::Result<()> {
        let json = self.note(offset).to_string();
        self.disk
            .replace(&self.repair_path, json.as_bytes(), Backup::None)
    }

    /// The damaged part has been cut, or no replica has it any more.
    pub fn forget(&self) -> io::Result<()> {
        if self.first().is_some() {
            self.disk.remove(&self.repair_path)?;
            *self.first.lock() = None;
        }
        Ok(())
    }
}

/// The log cannot be opened until it is repaired. The text names the place and the remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct NeedsRepair(pub(crate) String);

/// Whether a store failed to open for a reason that [`repair`](crate::repair) mends.
pub fn needs_repair(error: &io::Error) -> bool {
    error
        .get_ref()
        .is_some_and(|cause| cause.is::<NeedsRepair>())
}
