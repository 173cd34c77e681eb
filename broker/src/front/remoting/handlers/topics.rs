//! Creating, reading and deleting topics.

use std::sync::Arc;

use retrorocket_core::admin::{AttributeChanges, DeleteError, PutError};
use retrorocket_core::state::{MAX_QUEUES, built_in_topics};
use retrorocket_remoting::bodies::{FilterType, TopicConfig, TopicList};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::*;

use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

pub(crate) fn put(call: &Call, request: PutTopic) -> Result<(), Refused> {
    let Some(topic_filter_type) = FilterType::from_name(&request.filter_type) else {
        return Err(Refused::system(
            "the field topicFilterType must be SINGLE_TAG or MULTI_TAG",
        ));
    };
    let topic = TopicConfig {
        topic_name: request.topic,
        read_queue_nums: request.read_queues,
        write_queue_nums: request.write_queues,
        perm: request.perm.into(),
        topic_filter_type,
        topic_sys_flag: request.sys_flag.0.unwrap_or(0).into(),
        order: request.order == Some(true),
        ..TopicConfig::default()
    };
    let changes = AttributeChanges::parse(&request.attributes.unwrap_or_default());
    put_one(call, topic, changes.map_err(Refused::system)?)
}

/// The topics before one that is refused stay.
pub(crate) fn put_many(call: &Call, request: PutTopics) -> Result<(), Refused> {
    if request.body.topic_config_list.is_empty() {
        return Err(Refused::system("the body has no topicConfigList"));
    }
    for topic in request.body.topic_config_list {
        let changes = AttributeChanges::from_map(&topic.attributes).map_err(Refused::system)?;
        put_one(call, topic, changes)?;
    }
    Ok(())
}

fn put_one(call: &Call, topic: TopicConfig, changes: AttributeChanges) -> Result<(), Refused> {
    check_queue_count("readQueueNums", topic.read_queue_nums)?;
    check_queue_count("writeQueueNums", topic.write_queue_nums)?;
    let name = topic.topic_name.clone();
    audited(call, &name, || {
        Ok(call.core.admin.topics.put(&call.settings, topic, changes)?)
    })
}

/// Even a change that fails may have been made in part.
fn audited(
    call: &Call,
    name: &str,
    change: impl FnOnce() -> Result<(), Refused>,
) -> Result<(), Refused> {
    let topics = &call.core.state.topics;
    let old = topics.get(name);
    let result = change();
    call.audit(format_args!("topic {name}"), old, topics.get(name));
    result
}

fn check_queue_count(field: &str, count: i32) -> Result<(), Refused> {
    if !(0..=MAX_QUEUES).contains(&count) {
        return Err(Refused::system(format_args!(
            "the field {field} is {count}; the range is 0 to {MAX_QUEUES}"
        )));
    }
    Ok(())
}

pub(crate) fn get(call: &Call, request: GetTopic) -> Result<TopicConfig, Refused> {
    known_topic(call, &request.topic).map(Arc::unwrap_or_clone)
}

pub(super) fn known_topic(call: &Call, name: &str) -> Result<Arc<TopicConfig>, Refused> {
    let topic = call.core.state.topics.get(name);
    topic.ok_or_else(|| {
        Refused::new(
            code::TOPIC_NOT_EXIST,
            format_args!("topic[{name}] not exist"),
        )
    })
}

pub(crate) fn list_built_in(call: &Call, _: ListSystemTopics) -> Result<TopicList, Refused> {
    Ok(built_in_topics(&call.settings)
        .into_iter()
        .map(|topic| topic.topic_name)
        .collect())
}

pub(crate) fn delete(call: &Call, request: DeleteTopic) -> Result<(), Refused> {
    audited(call, &request.topic, || {
        Ok(call.core.admin.topics.delete(&call.role, &request.topic)?)
    })
}

pub(crate) fn delete_unlisted(call: &Call, _: CleanUnusedTopics) -> Result<(), Refused> {
    let audit = |topic: &str| call.audit(format_args!("topic {topic}"), "unlisted", ());
    Ok(call.core.admin.topics.delete_unlisted(&call.role, audit)?)
}

/// A queue's expired entries go with their log file, so a pass of retention is all there is to do.
pub(crate) fn delete_expired(call: &Call, _: CleanExpiredQueues) -> Result<(), Refused> {
    Ok(call.core.store.delete_expired()?)
}

impl From<PutError> for Refused {
    fn from(error: PutError) -> Self {
        match error {
            PutError::Topic(error) => error.into(),
            PutError::Attributes(error) => Self::system(error),
        }
    }
}

impl From<DeleteError> for Refused {
    fn from(error: DeleteError) -> Self {
        match error {
            DeleteError::Topic(error) => error.into(),
            DeleteError::Io(error) => error.into(),
        }
    }
}
