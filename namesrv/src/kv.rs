//! The key-value table, in Java's `kvConfig.json`. A change is on disk before it is visible.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use parking_lot::{Mutex, RwLock};
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files::load_java_json;
use retrorocket_service::tasks::blocking;
use serde::{Deserialize, Serialize};

/// A namespace has to fit one frame.
const MAX_FILE_BYTES: usize = 4 << 20;

type Namespace = BTreeMap<String, String>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ChangeError {
    #[error("the key-value table would exceed {MAX_FILE_BYTES} bytes")]
    Full,
    #[error("nothing was changed: {0}")]
    Unsaved(#[from] io::Error),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Saved {
    config_table: BTreeMap<String, Namespace>,
}

pub(crate) struct Kv {
    path: PathBuf,
    table: RwLock<Saved>,
    /// This is held across a change and its save, so readers never wait for the disk.
    changing: Mutex<()>,
}

impl Kv {
    pub(crate) fn load(path: PathBuf) -> io::Result<Self> {
        let saved = load_java_json(&path)?.unwrap_or_default();
        Ok(Self {
            path,
            table: RwLock::new(saved),
            changing: Mutex::default(),
        })
    }

    pub(crate) fn get(&self, namespace: &str, key: &str) -> Option<String> {
        self.table
            .read()
            .config_table
            .get(namespace)?
            .get(key)
            .cloned()
    }

    pub(crate) fn namespace(&self, name: &str) -> Option<Namespace> {
        self.table.read().config_table.get(name).cloned()
    }

    pub(crate) fn put(
        &self,
        namespace: String,
        key: String,
        value: String,
    ) -> Result<(), ChangeError> {
        self.change(|saved| {
            saved
                .config_table
                .entry(namespace)
                .or_default()
                .insert(key, value);
        })
    }

    /// `is_removed` is given a key and its value.
    pub(crate) fn remove_where(
        &self,
        namespace: &str,
        is_removed: impl Fn(&str, &str) -> bool,
    ) -> Result<(), ChangeError> {
        self.change(|saved| {
            if let Some(items) = saved.config_table.get_mut(namespace) {
                items.retain(|key, value| !is_removed(key, value));
            }
        })
    }

    fn change(&self, edit: impl FnOnce(&mut Saved)) -> Result<(), ChangeError> {
        blocking(|| {
            let _changing = self.changing.lock();
            let old = self.table.read().clone();
            let mut new = old.clone();
            edit(&mut new);
            if new == old {
                return Ok(());
            }
            // A table that Java made larger than our limit may still shrink.
            let content = retrorocket_fastjson::to_vec(&new);
            if content.len() > MAX_FILE_BYTES.max(retrorocket_fastjson::to_vec(&old).len()) {
                return Err(ChangeError::Full);
            }
            Disk::default().replace(&self.path, &content, Backup::None)?;
            *self.table.write() = new;
            Ok(())
        })
    }
}
