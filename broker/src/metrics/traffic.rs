//! The series for each topic and group. Their number is capped, and the largest backlogs come first.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use retrorocket_fastjson as json;
use retrorocket_message::names::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
use retrorocket_message::now_millis;
use retrorocket_remoting::bodies::RunningInfo;
use retrorocket_remoting::requests::GetRunningInfo;
use retrorocket_service::metrics::{Labels, Page};

use crate::Broker;
use crate::stats::{Counts, Event, MINUTE};

/// Of topics, of pairs of a topic and a group, and of groups.
const MAX_OF_EACH: usize = 5000;
const MAX_CLIENTS_ASKED: usize = 200;
const MAX_CLIENT_TOPICS: usize = 20;
const MAX_LISTED_MEMBERS: usize = 32;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(1);

/// A group's place in a topic.
#[derive(Default)]
struct Reading {
    topic: String,
    group: String,
    consumed: i64,
    backlog: i64,
    /// Each queue with a backlog, and the next offset in it.
    behind: Vec<(i32, i64)>,
}

fn last_minute(broker: &Broker, event: Event, topic: &str, group: &str) -> (Counts, f64) {
    let stats = broker.stats.lock();
    stats
        .meter(event, topic, group)
        .map_or((Counts::default(), 1.0), |meter| {
            meter.over(MINUTE, stats.age())
        })
}

pub(super) fn add(broker: &Broker, page: &mut Page) {
    let settings = broker.settings();
    let own: &Labels<'_> = &[("cluster", &settings.cluster), ("broker", &broker.name)];
    let mut ends = BTreeMap::<String, BTreeMap<i32, i64>>::new();
    for queue in broker
        .store
        .all_queues()
        .iter()
        .filter(|queue| broker.topics.get(&queue.topic).is_some())
    {
        ends.entry(queue.topic.to_string())
            .or_default()
            .insert(queue.id as i32, queue.range().end as i64);
    }
    let mut topics: Vec<(&String, i64)> = ends
        .iter()
        .map(|(topic, queues)| (topic, queues.values().sum()))
        .collect();
    topics.sort_by_key(|(_, total)| std::cmp::Reverse(*total));
    topics
        .iter()
        .take(MAX_OF_EACH)
        .for_each(|(topic, total)| add_topic(broker, page, own, topic, *total as f64));

    let mut readings: Vec<Reading> = ends
        .iter()
        .flat_map(|(topic, ends)| readings_of(broker, topic, ends))
        .collect();
    readings.sort_by_key(|reading| std::cmp::Reverse(reading.backlog));
    readings
        .iter()
        .take(MAX_OF_EACH)
        .for_each(|reading| add_reading(broker, page, own, reading));

    let omitted = [topics.len(), readings.len()]
        .map(|count| count.saturating_sub(MAX_OF_EACH))
        .iter()
        .sum::<usize>();
    page.gauge(
        "retrorocket_broker_metrics_omitted",
        "Topics and readers that are over the cap.",
        own,
        omitted as f64,
    );
    add_groups(broker, page, own);
}

fn add_topic(broker: &Broker, page: &mut Page, own: &Labels<'_>, topic: &str, total: f64) {
    let labels = [own, &[("topic", topic)]].concat();
    if let Some(group) = topic.strip_prefix(DEAD_LETTER_PREFIX) {
        page.gauge(
            "rocketmq_topic_dlq_offset",
            "Dead letters ever stored.",
            &[own, &[("group", group)]].concat(),
            total,
        );
    } else if topic.starts_with(RETRY_PREFIX) {
        page.gauge(
            "rocketmq_topic_retry_offset",
            "Retries ever stored.",
            &labels,
            total,
        );
    } else {
        let (counts, seconds) = last_minute(broker, Event::Put, topic, "");
        page.gauge(
            "rocketmq_producer_offset",
            "Messages ever stored.",
            &labels,
            total,
        );
        page.gauge(
            "rocketmq_producer_tps",
            "Messages stored a second.",
            &labels,
            counts.messages as f64 / seconds,
        );
        page.gauge(
            "rocketmq_producer_message_size",
            "Bytes stored a second.",
            &labels,
            counts.bytes as f64 / seconds,
        );
    }
}

fn readings_of(broker: &Broker, topic: &str, ends: &BTreeMap<i32, i64>) -> Vec<Reading> {
    let read = |(group, offsets): (String, BTreeMap<i32, i64>)| {
        let mut reading = Reading {
            topic: topic.into(),
            group,
            ..Reading::default()
        };
        for (&id, &end) in ends {
            let next = offsets
                .get(&id)
                .copied()
                .unwrap_or_else(|| broker.store.first_offset(topic, id as u32) as i64)
                .clamp(0, end);
            (reading.consumed, reading.backlog) =
                (reading.consumed + next, reading.backlog + end - next);
            reading.behind.extend((next < end).then_some((id, next)));
        }
        reading
    };
    broker
        .offsets
        .groups_of(topic)
        .into_iter()
        .map(read)
        .collect()
}

fn add_reading(broker: &Broker, page: &mut Page, own: &Labels<'_>, reading: &Reading) {
    let Reading { topic, group, .. } = reading;
    let labels = [own, &[("topic", topic), ("group", group)]].concat();
    let (served, seconds) = last_minute(broker, Event::Get, topic, group);
    let stored_at = |(id, next): &(i32, i64)| {
        broker
            .store_time(topic, *id, broker.queue_range(topic, *id).start.max(*next))
            .ok()?
    };
    let age = reading
        .behind
        .iter()
        .filter_map(stored_at)
        .min()
        .map_or(0, |oldest| (now_millis() - oldest).max(0));
    for (name, help, value) in [
        (
            "consumer_offset",
            "Messages ever consumed.",
            reading.consumed as f64,
        ),
        (
            "consumer_tps",
            "Messages served a second.",
            served.messages as f64 / seconds,
        ),
        (
            "consumer_message_size",
            "Bytes served a second.",
            served.bytes as f64 / seconds,
        ),
        (
            "send_back_nums",
            "Messages sent back in the last minute.",
            last_minute(broker, Event::SendBack, topic, group)
                .0
                .messages as f64,
        ),
        (
            "group_get_latency_by_storetime",
            "Age in milliseconds of the oldest unconsumed message.",
            age as f64,
        ),
    ] {
        page.gauge(&format!("rocketmq_{name}"), help, &labels, value);
    }
    let online = broker
        .clients
        .lock()
        .consumers(group)
        .map(|it| (it.members.len(), it.is_broadcasting()));
    if let (count, false) = online.unwrap_or_default() {
        let kind = [(RETRY_PREFIX, "retry"), (DEAD_LETTER_PREFIX, "dlq")]
            .into_iter()
            .find(|it| topic.starts_with(it.0));
        let count = count.to_string();
        let labels: &Labels<'_> = &[
            ("group", group),
            ("topic", topic),
            ("countOfOnlineConsumers", &count),
            ("msgModel", "1"),
        ];
        let name = format!("rocketmq_group_{}diff", kind.map_or("", |it| it.1));
        page.gauge(
            &name,
            "The group's backlog on this broker.",
            labels,
            reading.backlog as f64,
        );
    }
}

fn online_groups(broker: &Broker) -> Vec<String> {
    broker
        .clients
        .lock()
        .consumer_groups()
        .map(|(name, _)| name.clone())
        .take(MAX_OF_EACH)
        .collect()
}

fn add_groups(broker: &Broker, page: &mut Page, own: &Labels<'_>) {
    for group in online_groups(broker) {
        let members = broker.members(&group);
        let listed = members
            .iter()
            .take(MAX_LISTED_MEMBERS)
            .map(|it| (&*it.connection.client_addr, &*it.connection.client_id));
        let (addresses, ids): (Vec<_>, Vec<_>) = listed.unzip();
        let labels = [
            ("caddr", &*addresses.join(",")),
            ("localaddr", &ids.join(",")),
            ("group", &group),
        ];
        page.gauge(
            "rocketmq_group_count",
            "Members online.",
            &labels,
            members.len() as f64,
        );
    }
    let producers = broker.clients.lock().producer_counts(MAX_OF_EACH);
    for (group, count) in producers {
        page.gauge(
            "rocketmq_producer_count",
            "Producers online.",
            &[own, &[("group", &group)]].concat(),
            count as f64,
        );
    }
}

/// What consumers say of themselves. One that is slow to answer is left out.
pub(super) async fn add_consumers_own(broker: &Broker, page: &mut Page) {
    let groups = online_groups(broker);
    let members = groups.iter().flat_map(|group| {
        broker
            .members(group)
            .into_iter()
            .map(move |member| (group, member))
    });
    let asked = members
        .take(MAX_CLIENTS_ASKED)
        .map(|(group, member)| async move {
            let question = GetRunningInfo {
                group: group.clone(),
                client_id: member.connection.client_id.clone(),
                with_stacks: Some(false),
            };
            let info: RunningInfo =
                json::from_slice(&member.peer.call(&question, CLIENT_TIMEOUT).await.ok()?).ok()?;
            let rates = info
                .status_table
                .into_iter()
                .filter(|(topic, _)| broker.topics.get(topic).is_some());
            Some((
                group,
                member.connection,
                rates.take(MAX_CLIENT_TOPICS).collect::<Vec<_>>(),
            ))
        });
    for (group, client, topics) in join_all(asked.collect::<Vec<_>>())
        .await
        .into_iter()
        .flatten()
    {
        for (topic, rates) in topics {
            let labels = [
                ("clientAddr", &*client.client_addr),
                ("clientId", &client.client_id),
                ("group", group),
                ("topic", &topic),
            ];
            for (name, value) in [
                ("consume_fail_msg_count", rates.consume_failed_msgs as f64),
                ("consume_fail_msg_tps", rates.consume_failed_tps),
                ("consume_ok_msg_tps", rates.consume_ok_tps),
                ("consume_rt", rates.consume_millis),
                ("consumer_pull_rt", rates.pull_millis),
                ("consumer_pull_tps", rates.pull_tps),
            ] {
                page.gauge(
                    &format!("rocketmq_client_{name}"),
                    "As the consumer reports it.",
                    &labels,
                    value,
                );
            }
        }
    }
}
