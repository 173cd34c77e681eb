//! Admin requests about how far queues and groups have come.

use retrorocket_message::names;
use retrorocket_remoting::bodies::*;
use retrorocket_remoting::code::Refusal;
use retrorocket_remoting::requests::{CloneOffsets, GetCorrectionOffsets, GetTimeSpans};

use crate::Broker;
use crate::stats::{Event, MINUTE};

impl Broker {
    pub(super) fn topic_stats(&self, topic: &str) -> Result<TopicStats, Refusal> {
        let stats = |queue_id: i32| {
            let range = self.queue_range(topic, queue_id);
            let last_update_timestamp = self
                .store_time(topic, queue_id, range.end - 1)?
                .unwrap_or(0);
            Ok((
                self.message_queue(topic, queue_id),
                QueueStats {
                    last_update_timestamp,
                    max_offset: range.end,
                    min_offset: range.start,
                },
            ))
        };
        Ok(TopicStats {
            offset_table: (0..self.known_topic(topic)?.queue_count())
                .map(stats)
                .collect::<Result<_, Refusal>>()?,
        })
    }

    /// The named topic, or all that the group has offsets in; unless `offline`, only those it subscribes to now.
    fn topics_of_group(
        &self,
        group: &str,
        topic: Option<String>,
        offline: bool,
    ) -> Vec<std::sync::Arc<TopicConfig>> {
        let mut topics = topic
            .filter(|topic| !topic.trim().is_empty())
            .map_or_else(|| self.offsets.topics_of(group), |topic| vec![topic]);
        if let Some(online) = self
            .clients
            .lock()
            .consumers(group)
            .filter(|online| !offline && !online.subscriptions.is_empty())
        {
            topics.retain(|topic| online.subscriptions.contains_key(topic));
        }
        topics
            .iter()
            .filter_map(|topic| self.topics.get(topic))
            .collect()
    }

    pub(super) fn group_progress(
        &self,
        group: &str,
        topic: Option<String>,
    ) -> Result<GroupProgress, Refusal> {
        let (mut progress, mut rate) = (GroupProgress::default(), 0.0);
        for config in self.topics_of_group(group, topic, false) {
            let topic = &config.topic_name;
            for queue_id in 0..config.queue_count() {
                let first = self.store.first_offset(topic, queue_id as u32) as i64;
                let consumer_offset = self.offsets.get(topic, group, queue_id).unwrap_or(first);
                let last_timestamp = self
                    .store_time(topic, queue_id, consumer_offset - 1)?
                    .unwrap_or(0);
                let queue = QueueProgress {
                    broker_offset: self.queue_range(topic, queue_id).end,
                    consumer_offset,
                    last_timestamp,
                };
                progress
                    .offset_table
                    .insert(self.message_queue(topic, queue_id), queue);
            }
            let stats = self.stats.lock();
            let window = stats
                .meter(Event::Get, topic, group)
                .map(|meter| meter.over(MINUTE, stats.age()));
            rate += window.map_or(0.0, |(counts, seconds)| counts.messages as f64 / seconds);
        }
        Ok(GroupProgress {
            consume_tps: rate as i64,
            ..progress
        })
    }

    pub(super) fn broker_progress(&self, order_only: bool) -> Result<BrokerProgress, Refusal> {
        let mut all = BrokerProgress {
            broker_addr: self.settings().address(),
            ..BrokerProgress::default()
        };
        for group in self.groups.all() {
            let topics = self
                .topics_of_group(&group.group_name, None, false)
                .into_iter()
                .filter(|topic| topic.order || !order_only);
            let progress = topics.map(|topic| {
                self.group_progress(&group.group_name, Some(topic.topic_name.clone()))
            });
            let progress = progress.collect::<Result<Vec<_>, _>>()?;
            all.total_diff = progress
                .iter()
                .map(GroupProgress::backlog)
                .fold(all.total_diff, i64::saturating_add);
            all.consume_stats_list
                .push([(group.group_name.clone(), progress)].into());
        }
        Ok(all)
    }

    pub(super) fn time_spans(&self, request: GetTimeSpans) -> Result<TimeSpans, Refusal> {
        let span = |queue_id: i32| {
            let range = self.queue_range(&request.topic, queue_id);
            let time = |offset: i64| {
                self.store_time(&request.topic, queue_id, offset)
                    .map(|time| time.unwrap_or(-1))
            };
            Ok(TimeSpan {
                consume_time_stamp: time(
                    self.offsets
                        .get(&request.topic, &request.group, queue_id)
                        .unwrap_or(0)
                        .max(range.start),
                )?,
                max_time_stamp: time(range.end - 1)?,
                message_queue: self.message_queue(&request.topic, queue_id),
                min_time_stamp: time(range.start)?,
            })
        };
        let spans = (0..self.known_topic(&request.topic)?.queue_count()).map(span);
        Ok(TimeSpans {
            consume_time_span_set: spans.collect::<Result<_, Refusal>>()?,
        })
    }

    pub(super) fn topic_groups(&self, topic: &str) -> GroupList {
        let mut groups = GroupList {
            group_list: self.offsets.groups_of(topic).into_keys().collect(),
        };
        let clients = self.clients.lock();
        let online = clients
            .consumer_groups()
            .filter(|(_, group)| group.subscriptions.contains_key(topic));
        groups
            .group_list
            .extend(online.map(|(name, _)| name.clone()));
        groups
    }

    /// For each queue, the lowest offset that a group still needs.
    pub(super) fn correction_offsets(&self, request: GetCorrectionOffsets) -> CorrectionOffsets {
        let excluded: Vec<&str> = request
            .excluded_groups
            .iter()
            .flat_map(|groups| groups.split(','))
            .collect();
        let mut lowest = CorrectionOffsets::default();
        for (_, queues) in self
            .offsets
            .groups_of(&request.topic)
            .into_iter()
            .filter(|(group, _)| !excluded.contains(&group.as_str()))
        {
            for (id, offset) in queues
                .into_iter()
                .filter(|(id, offset)| *offset >= self.queue_range(&request.topic, *id).start)
            {
                lowest
                    .correction_offsets
                    .entry(id)
                    .and_modify(|known| *known = offset.min(*known))
                    .or_insert(offset);
            }
        }
        for (id, offset) in &mut lowest.correction_offsets {
            let compared = request
                .compare_group
                .as_ref()
                .and_then(|group| self.offsets.get(&request.topic, group, *id));
            if compared.is_some_and(|compared| *offset > compared) {
                *offset = i64::MAX;
            }
        }
        lowest
    }

    pub(super) fn clone_offsets(&self, request: CloneOffsets) -> Result<(), Refusal> {
        names::check_group(&request.destination).map_err(Refusal::system)?;
        for topic in self.topics_of_group(
            &request.source,
            request.topic,
            request.offline == Some(true),
        ) {
            let offsets = self
                .offsets
                .groups_of(&topic.topic_name)
                .remove(&request.source)
                .unwrap_or_default();
            offsets.into_iter().try_for_each(|(id, offset)| {
                self.offsets
                    .set(&topic.topic_name, &request.destination, id, offset)
            })?;
        }
        Ok(())
    }
}
