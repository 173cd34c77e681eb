//! How far queues and groups have come, as tools show it.

use std::io;
use std::sync::Arc;

use retrorocket_core::admin::TopicChoice;
use retrorocket_core::stats::{Event, Window};
use retrorocket_remoting::bodies::*;
use retrorocket_remoting::requests::*;

use super::lookup::millis_or_minus_one;
use super::topics::known_topic;
use crate::front::remoting::call::Call;
use crate::front::remoting::refused::Refused;

/// Java's tools send a blank name for "all topics".
pub(super) fn named_topic(name: Option<&str>) -> Option<&str> {
    name.filter(|name| !name.trim().is_empty())
}

pub(crate) fn of_topic(call: &Call, request: GetTopicStats) -> Result<TopicStats, Refused> {
    let lookup = &call.core.consume.lookup;
    let topic = &request.topic;
    let mut stats = TopicStats::default();
    for queue_id in known_topic(call, topic)?.queue_ids() {
        let range = lookup.range(topic, queue_id);
        let last_time = lookup.store_time_before(topic, queue_id, range.end)?;
        let queue = QueueStats {
            last_update_timestamp: last_time.unwrap_or_default().get(),
            max_offset: range.end.to_wire(),
            min_offset: range.start.to_wire(),
        };
        stats
            .offset_table
            .insert(call.queue(topic, queue_id), queue);
    }
    Ok(stats)
}

pub(crate) fn of_group(call: &Call, request: GetGroupProgress) -> Result<GroupProgress, Refused> {
    let choice = TopicChoice {
        name: named_topic(request.topic.as_deref()),
        with_unsubscribed: false,
    };
    let topics = call.core.admin.progress.topics_of(&request.group, choice);
    Ok(progress_in(call, &request.group, &topics)?)
}

pub(crate) fn of_broker(
    call: &Call,
    request: GetBrokerProgress,
) -> Result<BrokerProgress, Refused> {
    let mut all = BrokerProgress {
        broker_addr: call.settings.address(),
        ..BrokerProgress::default()
    };
    for config in call.core.state.groups.all() {
        let group = &config.group_name;
        let mut by_topic = Vec::new();
        for topic in call.core.admin.progress.topics_of(
            group,
            TopicChoice {
                name: None,
                with_unsubscribed: false,
            },
        ) {
            if topic.order || request.order_only != Some(true) {
                let progress = progress_in(call, group, &[topic])?;
                all.total_diff = all.total_diff.saturating_add(progress.backlog());
                by_topic.push(progress);
            }
        }
        all.consume_stats_list
            .push([(group.clone(), by_topic)].into());
    }
    Ok(all)
}

fn progress_in(call: &Call, group: &str, topics: &[Arc<TopicConfig>]) -> io::Result<GroupProgress> {
    let core = &call.core;
    let mut progress = GroupProgress::default();
    let mut messages_per_second = 0.0;
    for config in topics {
        let topic = &config.topic_name;
        for queue_id in config.queue_ids() {
            let place = core.admin.progress.in_queue(group, topic, queue_id);
            let last_time = core
                .consume
                .lookup
                .store_time_before(topic, queue_id, place.next)?;
            let queue = QueueProgress {
                broker_offset: place.end.to_wire(),
                consumer_offset: place.next.to_wire(),
                done_ahead: (place.done_ahead > 0).then_some(place.done_ahead as i64),
                last_timestamp: last_time.unwrap_or_default().get(),
            };
            progress
                .offset_table
                .insert(call.queue(topic, queue_id), queue);
        }
        let rate = core.stats.rate(Event::Get, topic, group, Window::MINUTE);
        messages_per_second += rate.unwrap_or_default().messages_per_second();
    }
    progress.consume_tps = messages_per_second as i64;
    Ok(progress)
}

pub(crate) fn time_spans(call: &Call, request: GetTimeSpans) -> Result<TimeSpans, Refused> {
    let lookup = &call.core.consume.lookup;
    let topic = &request.topic;
    let mut spans = TimeSpans::default();
    for queue_id in known_topic(call, topic)?.queue_ids() {
        let range = lookup.range(topic, queue_id);
        let next = call
            .core
            .admin
            .progress
            .in_queue(&request.group, topic, queue_id)
            .next;
        spans.consume_time_span_set.push(TimeSpan {
            message_queue: call.queue(topic, queue_id),
            min_time_stamp: millis_or_minus_one(lookup.store_time(topic, queue_id, range.start)?),
            max_time_stamp: millis_or_minus_one(
                lookup.store_time_before(topic, queue_id, range.end)?,
            ),
            consume_time_stamp: millis_or_minus_one(lookup.store_time(
                topic,
                queue_id,
                next.max(range.start),
            )?),
        });
    }
    Ok(spans)
}

pub(crate) fn topic_groups(call: &Call, request: ListTopicGroups) -> Result<GroupList, Refused> {
    Ok(GroupList {
        group_list: call.core.admin.progress.groups_of(&request.topic),
    })
}

pub(crate) fn group_topics(call: &Call, request: ListGroupTopics) -> Result<TopicList, Refused> {
    let choice = TopicChoice {
        name: None,
        with_unsubscribed: true,
    };
    let topics = call.core.admin.progress.topics_of(&request.group, choice);
    Ok(topics
        .iter()
        .map(|topic| topic.topic_name.clone())
        .collect())
}
