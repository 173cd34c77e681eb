//! Topics: the built-in ones, and those that an operator or a first use creates.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use retrorocket_message::config::{DataVersion, TopicConfig, TopicTable};
use retrorocket_message::flags::{Permission, TopicFlags};
use retrorocket_message::names::{
    self, NameError, OFFSET_MOVED_TOPIC, RETRY_PREFIX, TEMPLATE_TOPIC, TopicName,
};
use retrorocket_store::Config;

use crate::events::RouteEvents;
use crate::settings::BrokerSettings;
use crate::table::{Catalog, CatalogEntry, CatalogError, Table};

/// The most queues that one topic may have.
pub const MAX_QUEUES: i32 = 16_384;
/// What a Java producer asks for unless it is configured otherwise.
const DEFAULT_QUEUES: i32 = 4;

impl CatalogEntry for TopicConfig {
    type Name = TopicName;
    type JavaTable = TopicTable;
    const FILE_STEM: &str = "topics";
    const JSON_BYTES: usize = 135;
    const CAPACITY: &str = "46,000 topics";

    fn existing_name(name: &str) -> TopicName {
        TopicName::existing(name)
    }

    fn to_java_table(
        data_version: DataVersion,
        topic_config_table: BTreeMap<String, Self>,
    ) -> TopicTable {
        TopicTable {
            data_version,
            topic_config_table,
        }
    }

    fn from_java_table(table: TopicTable) -> (DataVersion, BTreeMap<String, Self>) {
        (table.data_version, table.topic_config_table)
    }

    fn queues(&self) -> usize {
        self.queue_count().clamp(0, MAX_QUEUES) as usize
    }

    fn extra_bytes(&self) -> usize {
        if self.attributes.is_empty() {
            return 0;
        }
        r#""attributes":,"#.len() + retrorocket_fastjson::to_vec(&self.attributes).len()
    }
}

/// Why a topic was not created or changed.
#[derive(Debug, thiserror::Error)]
pub enum TopicError {
    #[error("the topic {0} is reserved")]
    Reserved(String),
    /// The topic does not exist, and may not be created by using it.
    #[error("there is no topic {0}")]
    Unknown(String),
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Catalog(#[from] CatalogError),
}

/// How a sender wants its topic made, should that not exist.
#[derive(Clone, Copy, Default)]
pub struct AutoCreate<'a> {
    /// The topic whose configuration is copied.
    pub template: Option<&'a str>,
    pub queues: Option<i32>,
    pub is_unit_mode: bool,
}

/// The topics that every broker has.
pub fn built_in_topics(settings: &BrokerSettings) -> Vec<TopicConfig> {
    let template = |is_usable: bool| {
        let mut permission = Permission::INHERIT;
        permission.set(Permission::READ_WRITE, is_usable);
        permission
    };
    let mut topics = vec![
        TopicConfig::new(&settings.cluster, 16, template(settings.cluster_topic)),
        TopicConfig::new(&settings.name, 1, template(settings.broker_topic)),
        TopicConfig::new(names::SELF_TEST_TOPIC, 1, Permission::READ_WRITE),
        TopicConfig::new("BenchmarkTest", 1024, Permission::READ_WRITE),
        TopicConfig::new(OFFSET_MOVED_TOPIC, 1, Permission::READ_WRITE),
        TopicConfig::new(
            &names::reply_topic(&settings.cluster),
            1,
            Permission::READ_WRITE,
        ),
    ];
    if settings.auto_create_topics {
        topics.push(TopicConfig::new(
            TEMPLATE_TOPIC,
            settings.template_queues.0 as i32,
            template(true),
        ));
    }
    if settings.has_trace_topic {
        topics.push(TopicConfig::new(
            &settings.trace_topic,
            1,
            Permission::READ_WRITE,
        ));
    }
    topics
}

pub struct Topics {
    catalog: Arc<Catalog<TopicConfig>>,
    events: Arc<RouteEvents>,
}

impl Topics {
    /// This writes nothing.
    pub(crate) fn load(config: &Config, events: Arc<RouteEvents>) -> io::Result<Self> {
        Ok(Self {
            catalog: Catalog::load(config)?.into(),
            events,
        })
    }

    pub(crate) fn table(&self) -> Arc<dyn Table> {
        self.catalog.clone()
    }

    /// A saved topic overrides a built-in one, except that the setting alone decides on
    /// auto-creation.
    pub(crate) fn add_built_in(&self, settings: &BrokerSettings) {
        if !settings.auto_create_topics {
            self.catalog.set_unjournaled(TEMPLATE_TOPIC, None);
        }
        for topic in built_in_topics(settings) {
            if self.get(&topic.topic_name).is_none() {
                self.catalog
                    .set_unjournaled(&topic.topic_name.clone(), Some(topic));
            }
        }
    }

    /// Adds or removes the template topic, after the setting has changed.
    pub(crate) fn follow_auto_creation(&self, settings: &BrokerSettings) {
        let mut built_in = built_in_topics(settings).into_iter();
        let template = built_in.find(|topic| topic.topic_name == TEMPLATE_TOPIC);
        if template.is_some() != self.get(TEMPLATE_TOPIC).is_some() {
            self.catalog.set_unjournaled(TEMPLATE_TOPIC, template);
            self.events.broker_changed();
        }
    }

    #[inline]
    pub fn get(&self, name: &str) -> Option<Arc<TopicConfig>> {
        self.catalog.get(name)
    }

    pub fn all(&self) -> Vec<Arc<TopicConfig>> {
        self.catalog.all()
    }

    pub fn version(&self) -> DataVersion {
        self.catalog.version()
    }

    pub fn java_table(&self) -> TopicTable {
        self.catalog.java_table()
    }

    /// Takes over the whole table of a master that sends no pages.
    pub fn adopt(&self, table: TopicTable) {
        self.catalog.adopt(table);
    }

    /// Creates or replaces a topic. Even an unchanged one is announced, since that is how operators
    /// restore a route or undo a wipe of its write permission.
    pub(crate) fn put(&self, topic: TopicConfig) -> Result<(), TopicError> {
        let name = topic.topic_name.clone();
        self.change(&name, |_| topic)?;
        Ok(())
    }

    pub(crate) fn remove(&self, name: &str) -> Result<(), TopicError> {
        self.catalog.change(name, |_| None)?;
        Ok(())
    }

    /// Creates the unknown topic of a send, from the template that the send names.
    pub(crate) fn create_for_send(
        &self,
        name: &str,
        wanted: AutoCreate<'_>,
        settings: &BrokerSettings,
    ) -> Result<Arc<TopicConfig>, TopicError> {
        let is_retry = name.starts_with(RETRY_PREFIX);
        // The cluster's and the broker's own topics are templates too, so the setting is checked
        // here.
        let template = wanted
            .template
            .filter(|_| settings.auto_create_topics)
            .and_then(|name| self.get(name));
        let mut topic = match template {
            Some(template) if template.perm.contains(Permission::INHERIT) => {
                let queues = wanted
                    .queues
                    .unwrap_or(DEFAULT_QUEUES)
                    .min(template.write_queue_nums);
                let permission = template.perm.difference(Permission::INHERIT);
                TopicConfig {
                    topic_filter_type: template.topic_filter_type,
                    ..TopicConfig::new(name, queues.clamp(1, MAX_QUEUES), permission)
                }
            }
            _ if is_retry => TopicConfig::new(name, 1, Permission::READ_WRITE),
            _ => return Err(TopicError::Unknown(name.into())),
        };
        if wanted.is_unit_mode {
            topic.topic_sys_flag = if is_retry {
                TopicFlags::UNIT_SUBSCRIBED
            } else {
                TopicFlags::UNIT
            };
        }
        self.get_or_create(topic)
    }

    /// A group's retry topic, made if it is missing.
    pub(crate) fn retry_topic(
        &self,
        group: &str,
        queues: i32,
        is_unit_mode: bool,
    ) -> Result<Arc<TopicConfig>, TopicError> {
        let name = names::retry_topic(group);
        let mut topic =
            TopicConfig::new(&name, queues.clamp(0, MAX_QUEUES), Permission::READ_WRITE);
        topic
            .topic_sys_flag
            .set(TopicFlags::UNIT_SUBSCRIBED, is_unit_mode);
        self.get_or_create(topic)
    }

    /// A group's dead-letter topic, made if it is missing. It is readable, as from 4.9 on.
    pub(crate) fn dead_letter_topic(&self, group: &str) -> Result<Arc<TopicConfig>, TopicError> {
        self.get_or_create(TopicConfig::new(
            &names::dead_letter_topic(group),
            1,
            Permission::READ_WRITE,
        ))
    }

    fn get_or_create(&self, topic: TopicConfig) -> Result<Arc<TopicConfig>, TopicError> {
        let name = topic.topic_name.clone();
        refuse_reserved(&name)?;
        match self.get(&name) {
            Some(known) => Ok(known),
            // Another connection may have created it meanwhile.
            None => self.change(&name, |known| known.cloned().unwrap_or(topic)),
        }
    }

    /// Every creation and update passes here, so that nothing is made for a name that is refused.
    fn change(
        &self,
        name: &str,
        edit: impl FnOnce(Option<&TopicConfig>) -> TopicConfig,
    ) -> Result<Arc<TopicConfig>, TopicError> {
        refuse_reserved(name)?;
        // A name that Java once accepted may still be updated.
        if self.get(name).is_none() {
            TopicName::new(name)?;
        }
        let is_new = self.get(name).is_none();
        if self.catalog.change(name, |known| Some(edit(known)))? && is_new {
            retrorocket_service::info_throttled!(topic = name, "a topic was created");
        }
        self.events.topic_changed(name);
        self.get(name)
            .ok_or_else(|| TopicError::Unknown(name.into()))
    }

    /// Marks as order topics those for which `is_listed` holds, and no others. A name server keeps
    /// the list.
    pub fn set_order_topics(&self, is_listed: impl Fn(&str) -> bool) -> Result<(), CatalogError> {
        for topic in self.all() {
            let order = is_listed(&topic.topic_name);
            if topic.order != order {
                self.catalog.change(&topic.topic_name, |known| {
                    Some(TopicConfig {
                        order,
                        ..known?.clone()
                    })
                })?;
            }
        }
        Ok(())
    }
}

fn refuse_reserved(name: &str) -> Result<(), TopicError> {
    if names::holds_waiting_messages(name) {
        return Err(TopicError::Reserved(name.into()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use retrorocket_message::UnixMillis;
    use retrorocket_service::disk::{Change, Disk};

    use super::*;
    use crate::testing::{Folder, replicate};

    fn load(folder: &Folder) -> Topics {
        Topics::load(&folder.store_config(), Arc::default()).unwrap()
    }

    fn topic(name: &str) -> TopicConfig {
        TopicConfig::new(name, 4, Permission::READ_WRITE)
    }

    fn names(topics: &Topics) -> Vec<String> {
        topics.java_table().topic_config_table.into_keys().collect()
    }

    #[test]
    fn a_failed_sync_of_the_journal_stops_the_broker() {
        let folder = Folder::new();
        let disk = Disk::observed(|path, change| match change {
            Change::Sync if path.ends_with("topics.journal") => Err(io::Error::other("broken")),
            _ => Ok(()),
        });
        let config = Config {
            disk,
            ..folder.store_config()
        };
        let topics = Topics::load(&config, Arc::default()).unwrap();
        assert!(topics.put(topic("A")).is_err());
        let failure = config.supervisor.failure().unwrap();
        assert!(
            failure.to_string().contains("topics.journal failed: "),
            "{failure}"
        );
    }

    #[test]
    fn the_journal_survives_a_crash_but_yields_to_javas_changes() {
        let folder = Folder::new();
        let topics = load(&folder);
        for name in ["A", "B", "C"] {
            topics.put(topic(name)).unwrap();
        }
        topics.remove("B").unwrap();
        assert_eq!(names(&load(&folder)), ["A", "C"]);

        let javas = TopicTable {
            data_version: DataVersion {
                counter: 1,
                time: UnixMillis::new(5),
            },
            topic_config_table: [("J".into(), topic("J"))].into(),
        };
        let config = folder.store_config();
        config
            .disk
            .save_java_json(&config.java_path("topics.json"), &javas)
            .unwrap();
        assert_eq!(names(&load(&folder)), ["J"]);
    }

    #[test]
    fn a_follower_has_the_masters_topics_on_disk_once_it_has_applied_them() {
        let master_folder = Folder::new();
        let master = load(&master_folder);
        master.put(topic("Kept")).unwrap();
        let follower_folder = Folder::new();
        let follower = load(&follower_folder);
        follower.put(topic("Stray")).unwrap();

        replicate(&*master.table(), &*follower.table());
        assert_eq!(names(&load(&follower_folder)), ["Kept"]);
    }

    #[test]
    fn a_send_gets_no_more_queues_than_its_template_has() {
        let folder = Folder::new();
        let topics = load(&folder);
        let settings = folder.settings("defaultTopicQueueNums=2");
        topics.add_built_in(&settings);
        let wanted = AutoCreate {
            template: Some(TEMPLATE_TOPIC),
            queues: Some(9),
            ..AutoCreate::default()
        };
        let created = topics.create_for_send("New", wanted, &settings).unwrap();
        assert_eq!(*created, TopicConfig::new("New", 2, Permission::READ_WRITE));
    }
}
