//! The key-value table, in Java's `kvConfig.json`. A change is on disk before it is visible.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use parking_lot::{Mutex, RwLock};
use retrorocket_fastjson as json;
use retrorocket_remoting::code::Refusal;
use retrorocket_service::files;
use serde::{Deserialize, Serialize};

/// A namespace travels in one frame.
const MAX_FILE_BYTES: usize = 4 << 20;

pub(crate) type Namespace = BTreeMap<String, String>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Saved {
    config_table: BTreeMap<String, Namespace>,
}

pub(crate) struct Kv {
    path: Mutex<PathBuf>,
    table: RwLock<Saved>,
}

impl Kv {
    pub(crate) fn load(path: PathBuf) -> io::Result<Self> {
        Ok(Self {
            table: RwLock::new(files::load_json(&path)?.unwrap_or_default()),
            path: Mutex::new(path),
        })
    }

    /// None if there is no such namespace.
    pub(crate) fn read<T>(
        &self,
        namespace: &str,
        read: impl FnOnce(&Namespace) -> Option<T>,
    ) -> Option<T> {
        self.table.read().config_table.get(namespace).and_then(read)
    }

    pub(crate) fn put(&self, namespace: String, key: String, value: String) -> Result<(), Refusal> {
        self.change(|table| _ = table.entry(namespace).or_default().insert(key, value))
    }

    pub(crate) fn remove(
        &self,
        namespace: &str,
        goes: impl Fn(&str, &str) -> bool,
    ) -> Result<(), Refusal> {
        self.change(|table| {
            table
                .get_mut(namespace)
                .into_iter()
                .for_each(|items| items.retain(|k, v| !goes(k, v)))
        })
    }

    fn change(&self, edit: impl FnOnce(&mut BTreeMap<String, Namespace>)) -> Result<(), Refusal> {
        tokio::task::block_in_place(|| {
            let path = self.path.lock();
            let old = self.table.read().clone();
            let mut new = old.clone();
            edit(&mut new.config_table);
            let bytes = json::to_vec(&new);
            if bytes.len() > MAX_FILE_BYTES.max(json::to_vec(&old).len()) {
                return Err(Refusal::system(format!(
                    "the key-value table would exceed {MAX_FILE_BYTES} bytes"
                )));
            }
            if new != old {
                files::replace(&path, &bytes)
                    .map_err(|error| Refusal::system(format!("nothing was changed: {error}")))?;
                *self.table.write() = new;
            }
            Ok(())
        })
    }
}
