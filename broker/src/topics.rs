//! Topics: the built-in ones, creation by an operator or on first use, and deletion.

use std::collections::BTreeMap;
use std::sync::Arc;

use retrorocket_message::names::{
    self, OFFSET_MOVED_TOPIC, RETRY_PREFIX, SCHEDULE_TOPIC, TEMPLATE_TOPIC,
};
use retrorocket_remoting::bodies::{
    DataVersion, FilterType, KvTable, TopicConfig, TopicTable, perm, topic_flag,
};
use retrorocket_remoting::code::{self, Refusal};
use retrorocket_remoting::requests::{PutTopic, SendMessage};

use crate::catalog::Item;
use crate::{Broker, BrokerSettings};

const MAX_QUEUES: i32 = 16_384;
const TRACE_TOPIC: &str = "RMQ_SYS_TRACE_TOPIC";

impl Item for TopicConfig {
    type Table = TopicTable;
    const FILE_STEM: &str = "topics";
    const BYTES: usize = 135;

    fn pack(data_version: DataVersion, topic_config_table: BTreeMap<String, Self>) -> TopicTable {
        TopicTable {
            data_version,
            topic_config_table,
        }
    }

    fn unpack(table: TopicTable) -> (DataVersion, BTreeMap<String, Self>) {
        (table.data_version, table.topic_config_table)
    }

    fn weight(&self) -> usize {
        self.queue_count().clamp(0, MAX_QUEUES) as usize
    }
}

pub(crate) fn built_in(settings: &BrokerSettings) -> Vec<TopicConfig> {
    let template = |usable: bool| perm::INHERIT | if usable { perm::READ_WRITE } else { 0 };
    let mut topics = vec![
        TopicConfig::new(&settings.cluster, 16, template(settings.cluster_topic)),
        TopicConfig::new(&settings.name, 1, template(settings.broker_topic)),
        TopicConfig::new("SELF_TEST_TOPIC", 1, perm::READ_WRITE),
        TopicConfig::new("BenchmarkTest", 1024, perm::READ_WRITE),
        TopicConfig::new(OFFSET_MOVED_TOPIC, 1, perm::READ_WRITE),
    ];
    let template_queues = settings.template_queues.0 as i32;
    topics.extend(
        settings
            .auto_create_topics
            .then(|| TopicConfig::new(TEMPLATE_TOPIC, template_queues, template(true))),
    );
    topics.extend(
        settings
            .trace_topic
            .then(|| TopicConfig::new(TRACE_TOPIC, 1, perm::READ_WRITE)),
    );
    topics
}

pub(crate) fn missing(topic: &str) -> Refusal {
    Refusal::new(
        code::TOPIC_NOT_EXIST,
        format!("topic[{topic}] not exist, apply first please!"),
    )
    .with_faq(38)
}

pub(crate) fn reserved(topic: &str) -> Refusal {
    Refusal::system(format!(
        "the topic[{topic}] is conflict with system reserved words."
    ))
}

impl Broker {
    /// Saved topics override built-in ones, except that the setting alone decides on auto-creation.
    pub(crate) fn add_built_in_topics(&self) {
        let settings = self.settings();
        self.topics.replace(|version, mut topics| {
            let saved = topics.clone();
            topics.retain(|name, _| settings.auto_create_topics || name != TEMPLATE_TOPIC);
            built_in(&settings)
                .into_iter()
                .for_each(|topic| _ = topics.entry(topic.topic_name.clone()).or_insert(topic));
            (
                if topics == saved {
                    version
                } else {
                    version.next()
                },
                topics,
            )
        });
    }

    pub(crate) fn known_topic(&self, topic: &str) -> Result<Arc<TopicConfig>, Refusal> {
        self.topics
            .get(topic)
            .ok_or_else(|| Refusal::new(code::TOPIC_NOT_EXIST, format!("topic[{topic}] not exist")))
    }

    /// Every creation and update passes here, so that nothing is made for a name that is refused.
    fn change_topic(
        &self,
        name: &str,
        edit: impl FnOnce(Option<&TopicConfig>) -> TopicConfig,
    ) -> Result<Arc<TopicConfig>, Refusal> {
        if name == SCHEDULE_TOPIC {
            return Err(reserved(name));
        }
        // A name that Java once accepted may still be updated.
        if self.topics.get(name).is_none() {
            names::check_topic(name).map_err(Refusal::system)?;
        }
        if self.topics.change(name, |old| Some(edit(old)))? {
            tracing::info!("topic {name} was created or changed");
            self.announce_topic(name);
        }
        self.known_topic(name)
    }

    pub(crate) fn put_topic(&self, request: PutTopic) -> Result<(), Refusal> {
        let topic_filter_type = [FilterType::SingleTag, FilterType::MultiTag]
            .into_iter()
            .find(|it| it.name() == request.filter_type);
        let topic_filter_type = topic_filter_type.ok_or_else(|| {
            Refusal::system("the field topicFilterType must be SINGLE_TAG or MULTI_TAG")
        })?;
        for (field, queues) in [
            ("readQueueNums", request.read_queues),
            ("writeQueueNums", request.write_queues),
        ] {
            if !(0..=MAX_QUEUES).contains(&queues) {
                return Err(Refusal::system(format!(
                    "the field {field} is {queues}; the range is 0 to {MAX_QUEUES}"
                )));
            }
        }
        if request.topic == self.settings().cluster {
            return Err(reserved(&request.topic));
        }
        self.change_topic(&request.topic, |_| TopicConfig {
            order: request.order.unwrap_or(false),
            perm: request.perm,
            read_queue_nums: request.read_queues,
            topic_filter_type,
            topic_name: request.topic.clone(),
            topic_sys_flag: request.sys_flag.unwrap_or(0),
            write_queue_nums: request.write_queues,
        })?;
        // Even an unchanged topic is announced: that is how operators restore a route or undo a wipe.
        self.announce_topic(&request.topic);
        Ok(())
    }

    /// Creates a send's unknown topic from the template that it names.
    pub(crate) fn create_topic_for(
        &self,
        send: &SendMessage<'_>,
    ) -> Result<Arc<TopicConfig>, Refusal> {
        let (name, is_retry) = (&*send.topic, send.topic.starts_with(RETRY_PREFIX));
        let template = send
            .template_topic
            .and_then(|template| self.topics.get(&template.to_str()));
        // The cluster's and the broker's own topics are templates too, and must not get round the setting.
        let mut topic = match template
            .filter(|it| it.perm & perm::INHERIT != 0 && self.settings().auto_create_topics)
        {
            Some(template) => {
                let queues = send
                    .template_queues
                    .unwrap_or(4)
                    .min(template.write_queue_nums)
                    .clamp(1, MAX_QUEUES);
                let topic = TopicConfig::new(name, queues, template.perm & !perm::INHERIT);
                TopicConfig {
                    topic_filter_type: template.topic_filter_type,
                    ..topic
                }
            }
            None if is_retry => TopicConfig::new(name, 1, perm::READ_WRITE),
            None => return Err(missing(name)),
        };
        if send.unit_mode == Some(true) {
            topic.topic_sys_flag = if is_retry {
                topic_flag::UNIT_SUBSCRIBED
            } else {
                topic_flag::UNIT
            };
        }
        self.change_topic(name, |old| old.cloned().unwrap_or(topic))
    }

    /// A retry or dead-letter topic, made if it is missing.
    pub(crate) fn group_topic(
        &self,
        name: &str,
        queues: i32,
        perm: i32,
        unit_mode: bool,
    ) -> Result<Arc<TopicConfig>, Refusal> {
        if let Some(topic) = self.topics.get(name) {
            return Ok(topic);
        }
        let topic_sys_flag = if unit_mode {
            topic_flag::UNIT_SUBSCRIBED
        } else {
            0
        };
        let topic = TopicConfig {
            topic_sys_flag,
            ..TopicConfig::new(name, queues.clamp(0, MAX_QUEUES), perm)
        };
        self.change_topic(name, |old| old.cloned().unwrap_or(topic))
    }

    pub(crate) fn delete_topic(&self, topic: &str) -> Result<(), Refusal> {
        if topic == SCHEDULE_TOPIC {
            return Err(reserved(topic));
        }
        let existed = self.topics.change(topic, |_| None)?;
        let has_messages = || {
            self.store
                .all_queues()
                .iter()
                .any(|queue| *queue.topic == *topic && !queue.range().is_empty())
        };
        // A slave's log is the master's, so only the master's tombstone means anything.
        if !self.is_slave() && (existed || has_messages()) {
            self.store.delete_topic(topic).map_err(Refusal::system)?;
            tracing::info!("topic {topic} was deleted");
        }
        self.forget_topic(topic);
        self.offsets.save(&self.store).map_err(Refusal::system)
    }

    pub(crate) fn forget_topic(&self, topic: &str) {
        self.offsets.remove(|known, _| known == topic);
        self.filters.forget(|known, _| known == topic);
        self.stats.lock().forget(|known, _| known == topic);
    }

    /// Deletes the messages of topics that a Java broker dropped from its table without deleting their queues.
    pub(crate) fn delete_unlisted_topics(&self) -> Result<(), Refusal> {
        let queues = self.store.all_queues();
        let mut unlisted = queues.iter().filter(|queue| {
            &*queue.topic != SCHEDULE_TOPIC && self.topics.get(&queue.topic).is_none()
        });
        unlisted.try_for_each(|queue| {
            if queue.range().is_empty() {
                Ok(())
            } else {
                self.delete_topic(&queue.topic)
            }
        })
    }

    /// A name server's list decides which topics are order topics.
    pub(crate) fn set_order_topics(&self, ordered: &KvTable) -> Result<(), Refusal> {
        for topic in self
            .topics
            .all()
            .iter()
            .filter(|topic| topic.order != ordered.table.contains_key(&topic.topic_name))
        {
            self.topics.change(&topic.topic_name, |old| {
                old.map(|old| TopicConfig {
                    order: !topic.order,
                    ..old.clone()
                })
            })?;
        }
        Ok(())
    }
}
