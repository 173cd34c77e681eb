//! The filter classes that consumers have uploaded. The broker lists itself as its own filter
//! server, and interprets them. Consumers upload to every replica, so the classes are not
//! replicated.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use retrorocket_filter::{Filter, MAX_SOURCE_BYTES};
use retrorocket_message::QueueId;
use retrorocket_message::names::{self, NameError};
use retrorocket_service::disk::{Backup, Disk};
use retrorocket_service::files::load_json;
use retrorocket_service::warn_throttled;
use retrorocket_store::Config;
use serde::{Deserialize, Serialize};

use crate::settings::BrokerSettings;

const MAX_CLASSES: usize = 4096;
const MAX_TOTAL_SOURCE_BYTES: usize = 8 << 20;
const MAX_CLASS_NAME_CHARS: usize = 255;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    pub(crate) topic: String,
    pub(crate) group: String,
    /// The name of the class.
    pub(crate) name: String,
    source: String,
}

impl Upload {
    /// A source that is too long is cut to where it is still too long. It is kept, and refused,
    /// since it must displace the source before it.
    pub fn new(topic: String, group: String, class_name: &str, source: &[u8]) -> Self {
        let source = &source[..source.len().min(MAX_SOURCE_BYTES + 1)];
        Self {
            topic,
            group,
            name: class_name.chars().take(MAX_CLASS_NAME_CHARS).collect(),
            source: String::from_utf8_lossy(source).into(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("class filters are off; set filterServerNums above 0")]
    Off,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(
        "the limits are {MAX_CLASSES} filter classes and {MAX_TOTAL_SOURCE_BYTES} bytes of source"
    )]
    Full,
    /// The class is kept, so that its messages wait and are not served unfiltered.
    #[error("{0}")]
    Unsupported(String),
}

pub(crate) struct FilterClass {
    pub(crate) upload: Upload,
    /// The error says where the source leaves the supported subset.
    pub(crate) filter: Result<Filter, String>,
    /// For each queue that the filter has stopped, why.
    faults: Mutex<BTreeMap<QueueId, String>>,
}

impl FilterClass {
    fn compile(upload: Upload) -> Self {
        let Upload {
            topic,
            group,
            name,
            source,
        } = &upload;
        let filter = Filter::compile(name, source.as_bytes()).map_err(|construct| {
            format!(
                "the filter {name} of {group} is outside the supported subset at {construct}; its \
                 messages in {topic} wait"
            )
        });
        Self {
            upload,
            filter,
            faults: Mutex::default(),
        }
    }

    pub(crate) fn set_fault(&self, queue_id: QueueId, fault: String) {
        self.faults.lock().insert(queue_id, fault);
    }

    pub(crate) fn clear_fault(&self, queue_id: QueueId) {
        self.faults.lock().remove(&queue_id);
    }

    /// Why this class holds up messages, if it does.
    pub(crate) fn finding(&self) -> Option<String> {
        match &self.filter {
            Ok(_) => self.faults.lock().values().next().cloned(),
            Err(unsupported) => Some(unsupported.clone()),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    topic: String,
    group: String,
}

impl Key {
    fn new(topic: &str, group: &str) -> Self {
        Self {
            topic: topic.into(),
            group: group.into(),
        }
    }
}

pub struct FilterClasses {
    classes: RwLock<BTreeMap<Key, Arc<FilterClass>>>,
    /// The lock is held across a change and its save. Consumers upload only every 30 s, and a
    /// restart must not cost them that long.
    saving: Mutex<()>,
    path: PathBuf,
    disk: Disk,
}

impl FilterClasses {
    /// A damaged file costs only a wait for the next uploads, so it does not stop the broker.
    pub(crate) fn load(config: &Config) -> Self {
        let path = config.side_path("filters.json");
        let uploads: Vec<Upload> = match load_json(&path) {
            Ok(uploads) => uploads.unwrap_or_default(),
            Err(error) => {
                tracing::warn!(%error, "cannot load the saved filter classes");
                Vec::new()
            }
        };
        let entry = |upload: Upload| {
            (
                Key::new(&upload.topic, &upload.group),
                FilterClass::compile(upload).into(),
            )
        };
        Self {
            classes: RwLock::new(uploads.into_iter().map(entry).collect()),
            saving: Mutex::default(),
            path,
            disk: config.disk.clone(),
        }
    }

    pub(crate) fn get(&self, topic: &str, group: &str) -> Option<Arc<FilterClass>> {
        self.classes.read().get(&Key::new(topic, group)).cloned()
    }

    pub fn upload(&self, upload: Upload, settings: &BrokerSettings) -> Result<(), UploadError> {
        if settings.filter_servers == 0 {
            return Err(UploadError::Off);
        }
        names::check_topic(&upload.topic)?;
        names::check_group(&upload.group)?;
        let class = match self.get(&upload.topic, &upload.group) {
            Some(known) if known.upload == upload => known,
            _ => self.replace(upload)?,
        };
        if let Err(unsupported) = &class.filter {
            warn_throttled!("{unsupported}");
            return Err(UploadError::Unsupported(unsupported.clone()));
        }
        Ok(())
    }

    /// The earlier class goes even if there is no room for this one.
    fn replace(&self, upload: Upload) -> Result<Arc<FilterClass>, UploadError> {
        let _saving = self.saving.lock();
        let key = Key::new(&upload.topic, &upload.group);
        let class = Arc::new(FilterClass::compile(upload));
        let mut classes = self.classes.write();
        classes.remove(&key);
        let source_bytes: usize = classes
            .values()
            .chain([&class])
            .map(|class| class.upload.source.len())
            .sum();
        let has_room = classes.len() < MAX_CLASSES && source_bytes <= MAX_TOTAL_SOURCE_BYTES;
        if has_room {
            classes.insert(key, class.clone());
        }
        drop(classes);
        self.save();
        if has_room {
            Ok(class)
        } else {
            Err(UploadError::Full)
        }
    }

    pub(crate) fn forget_topic(&self, topic: &str) {
        self.forget_where(|key| key.topic == topic);
    }

    pub(crate) fn forget_group(&self, group: &str) {
        self.forget_where(|key| key.group == group);
    }

    pub(crate) fn forget_all(&self) {
        self.forget_where(|_| true);
    }

    fn forget_where(&self, is_gone: impl Fn(&Key) -> bool) {
        let _saving = self.saving.lock();
        let removed = self
            .classes
            .write()
            .extract_if(.., |key, _| is_gone(key))
            .count();
        if removed > 0 {
            self.save();
        }
    }

    /// An older source must not come back after a restart, and judge messages that are meant for a
    /// newer one. So there is no backup, and a file that cannot be replaced is removed.
    fn save(&self) {
        let uploads: Vec<Upload> = self
            .classes
            .read()
            .values()
            .map(|class| class.upload.clone())
            .collect();
        let content = serde_json::to_vec(&uploads).expect("an upload is only text");
        if let Err(error) = self.disk.replace(&self.path, &content, Backup::None) {
            warn_throttled!(%error, "cannot save the filter classes");
            _ = self.disk.remove(&self.path);
        }
    }
}
