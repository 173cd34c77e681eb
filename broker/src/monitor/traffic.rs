//! The series for each topic and group. Their number is capped, and the largest come first.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use retrorocket_core::Core;
use retrorocket_core::stats::{Event, Rate, Window};
use retrorocket_message::names::{self, DEAD_LETTER_PREFIX, GroupName, RETRY_PREFIX, TopicName};
use retrorocket_message::{QueueId, QueueOffset};
use retrorocket_service::metrics::{Labels, Page};

/// This caps topics, groups, and pairs of a topic and a group.
const MAX_OF_EACH: usize = 5000;
const MAX_LISTED_MEMBERS: usize = 32;

type ByQueue = BTreeMap<QueueId, QueueOffset>;

struct TopicEnds {
    topic: TopicName,
    ends: ByQueue,
    messages: u64,
}

/// A group's place in a topic.
struct Reading {
    topic: TopicName,
    group: GroupName,
    consumed: u64,
    backlog: u64,
    /// The group's next offset in each queue that has a backlog.
    behind: ByQueue,
}

struct Series<'a> {
    core: &'a Core,
    page: &'a mut Page,
    broker_labels: &'a Labels<'a>,
}

pub(super) fn add(core: &Core, page: &mut Page) {
    let settings = core.settings.get();
    let broker_labels: &Labels<'_> = &[("cluster", &settings.cluster), ("broker", &settings.name)];
    let mut series = Series {
        core,
        page,
        broker_labels,
    };

    let mut topics = topic_ends(core);
    topics.sort_by_key(|topic| Reverse(topic.messages));
    for topic in topics.iter().take(MAX_OF_EACH) {
        series.add_topic(topic);
    }
    let mut readings: Vec<Reading> = topics
        .iter()
        .flat_map(|topic| readings_of(core, topic))
        .collect();
    readings.sort_by_key(|reading| Reverse(reading.backlog));
    for reading in readings.iter().take(MAX_OF_EACH) {
        series.add_reading(reading);
        series.add_backlog(reading);
    }
    let omitted =
        topics.len().saturating_sub(MAX_OF_EACH) + readings.len().saturating_sub(MAX_OF_EACH);
    series.add(
        "retrorocket_broker_metrics_omitted",
        "Topics and readers that are over the cap.",
        &[],
        omitted as f64,
    );
    series.add_members();

    let labels: &Labels<'_> = &[
        ("cluster", &settings.cluster),
        ("brokerIP", &settings.address()),
        ("broker", &settings.name),
    ];
    let per_second = |event| {
        core.stats
            .broker_rate(event, Window::MINUTE)
            .messages_per_second()
    };
    page.gauge(
        "rocketmq_broker_tps",
        "Messages stored a second.",
        labels,
        per_second(Event::Put),
    );
    page.gauge(
        "rocketmq_broker_qps",
        "Messages served a second.",
        labels,
        per_second(Event::Get),
    );
}

/// Only topics that are in the table count, which leaves out deleted ones and the schedule topic.
fn topic_ends(core: &Core) -> Vec<TopicEnds> {
    let mut by_topic: BTreeMap<TopicName, ByQueue> = BTreeMap::new();
    for queue in core.store.queues().all() {
        if core.state.topics.get(&queue.topic).is_some() {
            by_topic
                .entry(queue.topic.clone())
                .or_default()
                .insert(queue.id, queue.range().end);
        }
    }
    let with_sum = |(topic, ends): (TopicName, ByQueue)| TopicEnds {
        topic,
        messages: ends.values().map(|end| end.get()).sum(),
        ends,
    };
    by_topic.into_iter().map(with_sum).collect()
}

fn readings_of(core: &Core, topic: &TopicEnds) -> Vec<Reading> {
    let mut readings = Vec::new();
    for (group, offsets) in core.state.offsets.groups_of(&topic.topic) {
        let mut reading = Reading {
            topic: topic.topic.clone(),
            group,
            consumed: 0,
            backlog: 0,
            behind: ByQueue::new(),
        };
        for (&queue_id, &end) in &topic.ends {
            let first = || core.store.tombstones().first_offset(&topic.topic, queue_id);
            let next = offsets
                .get(&queue_id)
                .copied()
                .unwrap_or_else(first)
                .min(end);
            let hidden = &core.state.hidden;
            let done = hidden.done_within(&topic.topic, &reading.group, queue_id, next..end);
            reading.consumed += next.get() + done;
            reading.backlog += end.distance_from(next) - done;
            if next < end {
                reading.behind.insert(queue_id, next);
            }
        }
        readings.push(reading);
    }
    readings
}

impl Series<'_> {
    /// The series has the broker's labels, and then these.
    fn add(&mut self, name: &str, help: &str, labels: &Labels<'_>, value: f64) {
        self.page
            .gauge(name, help, &[self.broker_labels, labels].concat(), value);
    }

    fn last_minute(&self, event: Event, topic: &str, group: &str) -> Rate {
        self.core
            .stats
            .rate(event, topic, group, Window::MINUTE)
            .unwrap_or_default()
    }

    fn add_topic(&mut self, ends: &TopicEnds) {
        let topic = &*ends.topic;
        let labels = &[("topic", topic)];
        let messages = ends.messages as f64;
        if let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX) {
            self.add(
                "rocketmq_topic_dlq_offset",
                "Dead letters ever stored.",
                &[("group", group)],
                messages,
            );
        } else if topic.starts_with(RETRY_PREFIX) {
            self.add(
                "rocketmq_topic_retry_offset",
                "Retries ever stored.",
                labels,
                messages,
            );
        } else {
            let stored = self.last_minute(Event::Put, topic, "");
            self.add(
                "rocketmq_producer_offset",
                "Messages ever stored.",
                labels,
                messages,
            );
            self.add(
                "rocketmq_producer_tps",
                "Messages stored a second.",
                labels,
                stored.messages_per_second(),
            );
            self.add(
                "rocketmq_producer_message_size",
                "Bytes stored a second.",
                labels,
                stored.bytes_per_second(),
            );
        }
    }

    fn add_reading(&mut self, reading: &Reading) {
        let Reading { topic, group, .. } = reading;
        let labels: &Labels<'_> = &[("topic", topic), ("group", group)];
        let served = self.last_minute(Event::Get, topic, group);
        let sent_back = self
            .last_minute(Event::SendBack, topic, group)
            .counts
            .messages;
        let age_millis = self.backlog_age_millis(reading);
        self.add(
            "rocketmq_consumer_offset",
            "Messages ever consumed.",
            labels,
            reading.consumed as f64,
        );
        self.add(
            "rocketmq_consumer_tps",
            "Messages served a second.",
            labels,
            served.messages_per_second(),
        );
        self.add(
            "rocketmq_consumer_message_size",
            "Bytes served a second.",
            labels,
            served.bytes_per_second(),
        );
        self.add(
            "rocketmq_send_back_nums",
            "Messages sent back in the last minute.",
            labels,
            sent_back as f64,
        );
        self.add(
            "rocketmq_group_get_latency_by_storetime",
            "Age in milliseconds of the oldest unconsumed message.",
            labels,
            age_millis as f64,
        );
    }

    /// A queue that cannot be read just now is left out.
    fn backlog_age_millis(&self, reading: &Reading) -> u128 {
        let lookup = &self.core.consume.lookup;
        let store_time = |(&queue_id, &next): (&QueueId, &QueueOffset)| {
            let first_kept = lookup.range(&reading.topic, queue_id).start;
            lookup
                .store_time(&reading.topic, queue_id, next.max(first_kept))
                .ok()?
        };
        let now = self.core.store.config().clock.wall_time();
        let oldest = reading.behind.iter().filter_map(store_time).min();
        now.duration_since(oldest.unwrap_or(now)).as_millis()
    }

    /// The members of a broadcasting group keep their own offsets, so it has no backlog here.
    fn add_backlog(&mut self, reading: &Reading) {
        let Reading { topic, group, .. } = reading;
        let members = &self.core.state.members;
        if members.with_group(group, |online| online.is_broadcasting()) == Some(true) {
            return;
        }
        let name = if topic.starts_with(RETRY_PREFIX) {
            "rocketmq_group_retrydiff"
        } else if topic.starts_with(DEAD_LETTER_PREFIX) {
            "rocketmq_group_dlqdiff"
        } else {
            "rocketmq_group_diff"
        };
        let online_count = members
            .with_group(group, |online| online.members().len())
            .unwrap_or(0);
        let labels: &Labels<'_> = &[
            ("group", group),
            ("topic", topic),
            ("countOfOnlineConsumers", &online_count.to_string()),
            ("msgModel", "1"),
        ];
        self.page.gauge(
            name,
            "The group's backlog on this broker.",
            labels,
            reading.backlog as f64,
        );
    }

    fn add_members(&mut self) {
        let members = &self.core.state.members;
        for group in members.consumer_group_names().iter().take(MAX_OF_EACH) {
            let online = members.consumers(group);
            let listed = &online[..online.len().min(MAX_LISTED_MEMBERS)];
            let addresses: Vec<&str> = listed
                .iter()
                .map(|member| &*member.client.client_addr)
                .collect();
            let ids: Vec<&str> = listed
                .iter()
                .map(|member| &*member.client.client_id)
                .collect();
            let labels: &Labels<'_> = &[
                ("caddr", &addresses.join(",")),
                ("localaddr", &ids.join(",")),
                ("group", group),
            ];
            self.page.gauge(
                "rocketmq_group_count",
                "Members online.",
                labels,
                online.len() as f64,
            );
        }

        // Only the length of a producer group's name is checked, and a label must stay plain.
        let mut producer_groups = members.producer_group_names();
        producer_groups.retain(|group| names::check_group(group).is_ok());
        for group in producer_groups.iter().take(MAX_OF_EACH) {
            let count = members.producers(group).len();
            self.add(
                "rocketmq_producer_count",
                "Producers online.",
                &[("group", group)],
                count as f64,
            );
        }
    }
}
