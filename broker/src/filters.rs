//! Filter classes. The broker lists itself as its own filter server, and interprets what consumers upload.
//!
//! A pull that asks for a class is never served without it: its messages wait.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use retrorocket_filter::{Budget, Fault, Filter, MAX_SOURCE_BYTES};
use retrorocket_message::names;
use retrorocket_message::record::Record;
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::requests::UploadFilter;
use retrorocket_service::files::load_json;
use retrorocket_service::warn_throttled;
use retrorocket_store::{Config, Disk, ReadMode, SIDE_FOLDER};
use serde::{Deserialize, Serialize};

use crate::Broker;

const MAX_CLASSES: usize = 4096;
const MAX_TOTAL_SOURCE_BYTES: usize = 8 << 20;
const MAX_CLASS_NAME_CHARS: usize = 255;
/// What one pull may spend on its connection's task. Dearer filters run on a thread, one at a time.
const INLINE_BUDGET: Budget = Budget {
    steps: 100_000,
    bytes: 1 << 20,
};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Upload {
    topic: String,
    group: String,
    name: String,
    source: String,
}

impl From<UploadFilter> for Upload {
    /// What is too long is cut to where it is still too long, so that its refusal can be kept.
    fn from(request: UploadFilter) -> Self {
        let source =
            String::from_utf8_lossy(&request.body[..request.body.len().min(MAX_SOURCE_BYTES + 1)])
                .into();
        let name = request
            .class_name
            .chars()
            .take(MAX_CLASS_NAME_CHARS)
            .collect();
        Self {
            topic: request.topic,
            group: request.group,
            name,
            source,
        }
    }
}

pub(crate) struct Class {
    upload: Upload,
    filter: Result<Filter, String>,
    /// For each queue that the filter stops, why.
    faults: Mutex<BTreeMap<u32, String>>,
}

impl Class {
    fn compile(upload: Upload) -> Self {
        let Upload {
            topic,
            group,
            name,
            source,
        } = &upload;
        let filter = Filter::compile(name, source.as_bytes()).map_err(|construct| {
            format!("the filter {name} of {group} is outside the supported subset at {construct}; its messages in {topic} wait")
        });
        Self {
            upload,
            filter,
            faults: Mutex::default(),
        }
    }

    fn usable(&self) -> Result<&Filter, Refusal> {
        self.filter.as_ref().map_err(Refusal::system)
    }
}

/// One pull's use of a class.
pub(crate) struct Sieve<'a> {
    class: Arc<Class>,
    budget: Budget,
    /// Held by a pull that runs on a thread, which bounds the memory of all filters together.
    alone: Option<parking_lot::MutexGuard<'a, ()>>,
    has_judged: bool,
}

impl Sieve<'_> {
    /// None if this pull cannot afford to judge the message.
    pub(crate) fn judge(&mut self, record: &Record<'_>) -> Result<Option<bool>, Refusal> {
        let Class {
            upload: Upload {
                topic, group, name, ..
            },
            faults,
            ..
        } = &*self.class;
        let is_first = !std::mem::replace(&mut self.has_judged, true);
        match self
            .class
            .usable()?
            .matches(record, group, &mut self.budget)
        {
            Ok(verdict) => {
                if is_first {
                    faults.lock().remove(&record.queue_id());
                }
                Ok(Some(verdict))
            }
            Err(Fault::Exceeded(_)) if self.alone.is_none() || !is_first => Ok(None),
            Err(cause) => {
                let finding = format!(
                    "the filter {name} of {group} stops a queue of {topic} at {}: {cause}",
                    record.id()
                );
                warn_throttled!("{finding}");
                faults.lock().insert(record.queue_id(), finding);
                Err(Refusal::system(format!(
                    "do Message Filter Exception, ConsumerGroup: {group} Topic: {topic} {cause}"
                )))
            }
        }
    }
}

pub(crate) struct Filters {
    /// By topic and group.
    classes: RwLock<BTreeMap<(String, String), Arc<Class>>>,
    /// Held across a change and its save. Consumers upload only every 30 s, which a restart must not cost them.
    file: Mutex<(Disk, PathBuf)>,
    running_alone: Mutex<()>,
}

impl Filters {
    pub(crate) fn load(config: &Config) -> Self {
        let path = config.root.join(SIDE_FOLDER).join("filters.json");
        let saved: Option<Vec<Upload>> = load_json(&path)
            .inspect_err(|error| tracing::warn!("{error}"))
            .ok()
            .flatten();
        let entry = |upload: Upload| {
            (
                (upload.topic.clone(), upload.group.clone()),
                Class::compile(upload).into(),
            )
        };
        let classes = RwLock::new(saved.into_iter().flatten().map(entry).collect());
        Self {
            classes,
            file: Mutex::new((config.disk.clone(), path)),
            running_alone: Mutex::default(),
        }
    }

    fn get(&self, topic: &str, group: &str) -> Option<Arc<Class>> {
        self.classes
            .read()
            .get(&(topic.into(), group.into()))
            .cloned()
    }

    pub(crate) fn sieve(
        &self,
        topic: &str,
        group: &str,
        mode: ReadMode,
    ) -> Result<Sieve<'_>, Refusal> {
        let class = self
            .get(topic, group)
            .ok_or_else(|| Refusal::system("Find Filter class failed, not registered"))?;
        class.usable()?;
        let alone = (mode == ReadMode::Blocking).then(|| self.running_alone.lock());
        Ok(Sieve {
            class,
            budget: if alone.is_some() {
                Budget::FULL
            } else {
                INLINE_BUDGET
            },
            alone,
            has_judged: false,
        })
    }

    fn save(&self, (disk, path): &(Disk, PathBuf)) {
        let uploads: Vec<Upload> = self
            .classes
            .read()
            .values()
            .map(|class| class.upload.clone())
            .collect();
        // An older source must not come back after a restart, and judge messages that are meant for this one.
        let discard = |error: io::Error| {
            warn_throttled!("cannot save filter classes: {error}");
            _ = disk.remove(path);
        };
        disk.save(path, &uploads).unwrap_or_else(discard);
        _ = disk.remove(&retrorocket_service::files::with_suffix(path, ".bak"));
    }

    /// `goes` is given a topic and a group.
    pub(crate) fn forget(&self, goes: impl Fn(&str, &str) -> bool) {
        let file = self.file.lock();
        if self
            .classes
            .write()
            .extract_if(.., |(topic, group), _| goes(topic, group))
            .count()
            > 0
        {
            self.save(&file);
        }
    }

    fn put(&self, upload: Upload) -> Result<Arc<Class>, Refusal> {
        let (file, key) = (
            self.file.lock(),
            (upload.topic.clone(), upload.group.clone()),
        );
        let class = Arc::new(Class::compile(upload));
        let mut classes = self.classes.write();
        classes.remove(&key);
        let bytes: usize = classes
            .values()
            .chain([&class])
            .map(|class| class.upload.source.len())
            .sum();
        let fits = classes.len() < MAX_CLASSES && bytes <= MAX_TOTAL_SOURCE_BYTES;
        classes.extend(fits.then(|| (key, class.clone())));
        drop(classes);
        self.save(&file);
        let full = || {
            format!(
                "the limits are {MAX_CLASSES} filter classes and {MAX_TOTAL_SOURCE_BYTES} bytes of source"
            )
        };
        fits.then_some(class).ok_or_else(|| Refusal::system(full()))
    }
}

impl Broker {
    pub(crate) fn upload_filter(&self, upload: Upload) -> Result<(), Refusal> {
        if self.settings().filter_servers == 0 {
            return Err(Refusal::system(
                "class filters are off; set filterServerNums above 0",
            ));
        }
        names::check_topic(&upload.topic)
            .and(names::check_group(&upload.group))
            .map_err(Refusal::system)?;
        let known = self
            .filters
            .get(&upload.topic, &upload.group)
            .filter(|known| known.upload == upload);
        let class = known.map_or_else(|| self.filters.put(upload), Ok)?;
        class
            .usable()
            .map(drop)
            .inspect_err(|refusal| warn_throttled!("{}", refusal.remark))
    }

    /// About the groups that are online with a class.
    pub(crate) fn filter_findings(&self) -> Vec<String> {
        let is_served = !self.filter_servers().is_empty();
        let mut findings = Vec::new();
        for (group, members) in self.clients.lock().consumer_groups() {
            for (topic, _) in members
                .subscriptions
                .iter()
                .filter(|(_, it)| it.subscription.class_filter_mode)
            {
                let class = self.filters.get(topic, group);
                findings.extend(match is_served {
                    true => class.and_then(|class| {
                        class.filter.as_ref().err().cloned().or(class.faults.lock().values().next().cloned())
                    }),
                    false => Some(format!(
                        "{group} wants a filter class for {topic}, and gets nothing; set filterServerNums above 0"
                    )),
                });
            }
        }
        findings
    }
}
