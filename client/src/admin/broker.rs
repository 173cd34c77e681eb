//! Admin calls to one broker.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use retrorocket_fastjson as json;
use retrorocket_fastjson::Text;
use retrorocket_message::names;
use retrorocket_message::names::TEMPLATE_TOPIC;
use retrorocket_message::properties;
use retrorocket_message::record::sys_flag;
use retrorocket_remoting::bodies::{FilterType, enum_name};
use retrorocket_remoting::code;
use retrorocket_remoting::requests::*;
use retrorocket_remoting::typed::{JsonBody, Request};

use super::types::*;
use crate::connections::Links;
use crate::error::unless_code;
use crate::received::millis;
use crate::{Error, ErrorKind, MessageQueue, Received};

/// The broker waits this long for a consumer.
const RELAY_TIME: Duration = Duration::from_secs(10);
/// For requests that may read a whole log.
const SCAN_TIME: Duration = Duration::from_secs(3600);

/// Calls to one broker. Clones are cheap.
#[derive(Clone)]
pub struct BrokerAdmin {
    pub(super) links: Arc<Links>,
    pub(super) address: String,
}

fn known(millis: i64) -> Option<i64> {
    (millis > 0).then_some(millis)
}

impl BrokerAdmin {
    async fn call<R: Request>(&self, request: R) -> Result<R::Reply, Error> {
        self.links.call(&self.address, &request).await
    }

    pub(super) async fn call_slowly<R: Request>(&self, request: R) -> Result<R::Reply, Error> {
        Ok(self
            .links
            .exchange(&self.address, &request, SCAN_TIME)
            .await?
            .1)
    }

    pub(super) async fn relayed<T: JsonBody>(
        &self,
        request: impl Request<Reply = Vec<u8>>,
    ) -> Result<T, Error> {
        let (_, body) = self
            .links
            .exchange(&self.address, &request, self.links.timeout() + RELAY_TIME)
            .await?;
        json::from_slice(&body).map_err(|cause| {
            Error::new(
                ErrorKind::Corrupt,
                format!("the consumer's answer: {cause}"),
            )
        })
    }

    async fn is_ours(&self) -> Result<bool, Error> {
        Ok(self.status().await?.contains_key("retrorocketVersion"))
    }

    /// A Java 3.2.6 broker never answers a request that it does not know.
    pub(super) async fn require_ours(&self) -> Result<(), Error> {
        let refusal = || {
            Error::new(
                ErrorKind::Refused,
                format!(
                    "{} is not a Retrorocket broker, and cannot do this",
                    self.address
                ),
            )
        };
        self.is_ours().await?.then_some(()).ok_or_else(refusal)
    }

    /// Its topics, sorted.
    pub async fn topics(&self) -> Result<Vec<Topic>, Error> {
        Ok(self
            .call(GetTopics::default())
            .await?
            .body
            .unwrap_or_default()
            .topic_config_table
            .into_values()
            .map(Topic::of)
            .collect())
    }

    /// Creates a topic, or replaces its whole configuration.
    pub async fn put_topic(&self, topic: &Topic) -> Result<(), Error> {
        self.call(PutTopic {
            topic: topic.name.clone(),
            template_topic: Some(TEMPLATE_TOPIC.into()),
            read_queues: topic.read_queues,
            write_queues: topic.write_queues,
            perm: topic.perm,
            filter_type: if topic.multi_tag {
                FilterType::MultiTag
            } else {
                FilterType::SingleTag
            }
            .name()
            .into(),
            sys_flag: Some(topic.unit_flags),
            order: Some(topic.order),
        })
        .await
    }

    /// Deletes a topic with its messages. See also [`Admin::delete_route`](super::Admin::delete_route).
    pub async fn delete_topic(&self, topic: &str) -> Result<(), Error> {
        self.call(DeleteTopic {
            topic: topic.into(),
        })
        .await
    }

    /// Its consumer groups, sorted.
    pub async fn groups(&self) -> Result<Vec<Group>, Error> {
        Ok(self
            .call(GetGroups::default())
            .await?
            .body
            .unwrap_or_default()
            .subscription_group_table
            .into_values()
            .map(Group::of)
            .collect())
    }

    /// Creates a group, or replaces its whole configuration.
    pub async fn put_group(&self, group: &Group) -> Result<(), Error> {
        self.call(PutGroup {
            body: group.to_config(),
        })
        .await
    }

    /// Deletes a group's configuration. Its offsets stay.
    pub async fn delete_group(&self, group: &str) -> Result<(), Error> {
        self.call(DeleteGroup {
            group: group.into(),
            with_offsets: None,
        })
        .await
    }

    /// Its settings, as the text of a `.properties` file.
    pub async fn settings(&self) -> Result<String, Error> {
        Ok(String::from_utf8_lossy(&self.call(GetSettings {}).await?.body).into())
    }

    /// Changes a setting, in the running broker and in its file.
    pub async fn update_setting(&self, key: &str, value: &str) -> Result<(), Error> {
        if key.contains(|c: char| !c.is_ascii_alphanumeric()) || value.contains(char::is_control) {
            return Err(Error::invalid(
                "a setting's key is letters and digits, and its value is one line",
            ));
        }
        self.call(UpdateSettings {
            body: format!("{key}={}\n", value.replace('\\', "\\\\")).into_bytes(),
        })
        .await
    }

    /// Its running figures, under the original's names.
    pub async fn status(&self) -> Result<BTreeMap<String, String>, Error> {
        Ok(self.call(GetRuntimeInfo {}).await?.table)
    }

    /// A counter over the last minute, hour and day, or none if it has never counted. `name` is such as
    /// `TOPIC_PUT_NUMS` with a topic as `key`, or `GROUP_GET_NUMS` with `topic@group`.
    pub async fn counter(&self, name: &str, key: &str) -> Result<Option<[Window; 3]>, Error> {
        let stats = unless_code(
            self.call(GetStats {
                name: name.into(),
                key: key.into(),
            })
            .await,
            code::SYSTEM_ERROR,
        )?;
        let windows = stats.map(|stats| [stats.stats_minute, stats.stats_hour, stats.stats_day]);
        Ok(windows.map(|windows| {
            windows.map(|it| Window {
                sum: it.sum,
                per_second: it.tps,
                per_call: it.avgpt,
            })
        }))
    }

    /// What a Retrorocket broker sees wrong with itself and its clients. Empty for a Java broker.
    pub async fn findings(&self) -> Result<Vec<String>, Error> {
        Ok(if self.is_ours().await? {
            self.call(GetFindings {}).await?.findings
        } else {
            Vec::new()
        })
    }

    /// Under automatic failover, has this master hand over to the replica at an address, or to any that is in sync.
    pub async fn hand_over(&self, to: Option<&str>) -> Result<(), Error> {
        self.require_ours().await?;
        self.call(HandOver {
            to: to.map(Into::into),
        })
        .await
    }

    /// Under automatic failover, makes this replica the master. Messages that it lacks are lost.
    pub async fn take_over(&self) -> Result<(), Error> {
        self.require_ours().await?;
        self.call(TakeOver {}).await
    }

    /// Has it drop queue data whose messages have expired.
    pub async fn clean_expired_queues(&self) -> Result<(), Error> {
        self.call(CleanExpiredQueues {}).await
    }

    /// What each of a topic's queues holds.
    pub async fn queue_stats(&self, topic: &str) -> Result<Vec<QueueStats>, Error> {
        let queues = self
            .call(GetTopicStats {
                topic: topic.into(),
            })
            .await?
            .offset_table
            .into_iter();
        Ok(queues
            .map(|(queue, it)| QueueStats {
                queue,
                min_offset: it.min_offset,
                max_offset: it.max_offset,
                last_stored_millis: known(it.last_update_timestamp),
            })
            .collect())
    }

    /// When each queue's first, last and next unconsumed messages were stored.
    pub async fn time_spans(&self, topic: &str, group: &str) -> Result<Vec<TimeSpan>, Error> {
        let spans = self
            .call(GetTimeSpans {
                topic: topic.into(),
                group: group.into(),
            })
            .await?
            .consume_time_span_set
            .into_iter();
        Ok(spans
            .map(|it| TimeSpan {
                queue: it.message_queue,
                first_millis: known(it.min_time_stamp),
                last_millis: known(it.max_time_stamp),
                next_millis: known(it.consume_time_stamp),
            })
            .collect())
    }

    /// The offset of the message stored nearest to a time.
    pub async fn offset_near(
        &self,
        topic: &str,
        queue_id: i32,
        time: SystemTime,
    ) -> Result<i64, Error> {
        Ok(self
            .call(SearchOffset {
                topic: topic.into(),
                queue_id,
                time: millis(time),
                boundary: None,
            })
            .await?
            .offset)
    }

    /// The newest messages with a key, up to 64, oldest first.
    pub async fn find_by_key(&self, topic: &str, key: &str) -> Result<Vec<Received>, Error> {
        let request = FindByKey {
            topic: topic.into(),
            key: key.into(),
            max_messages: 64,
            begin_time: 0,
            end_time: i64::MAX,
        };
        let found =
            unless_code(self.call(request).await, code::QUERY_NOT_FOUND)?.unwrap_or_default();
        let mut messages = Received::decode_strictly(&self.links.client, "", found.body)?;
        // A Java broker compares only hashes.
        messages.retain(|it| {
            it.record().topic == topic.as_bytes()
                && it
                    .keys()
                    .chain(it.property("UNIQ_KEY"))
                    .any(|known| known == key)
        });
        Ok(messages)
    }

    /// Puts a dead letter into its group's retry queue, with its retries counted afresh. No other group gets it.
    pub async fn resend_dead_letter(&self, group: &str, message: &Received) -> Result<(), Error> {
        let (record, mut changed) = (message.record(), Vec::new());
        properties::write_changed(
            &mut changed,
            record.properties,
            &[(properties::DELAY, None), (properties::WAIT, Some(b"true"))],
        );
        let request = SendMessage {
            producer_group: Some(Text::plain(group.as_bytes())),
            topic: names::retry_topic(group).into(),
            template_topic: Some(Text::plain(TEMPLATE_TOPIC.as_bytes())),
            template_queues: Some(1),
            sys_flag: record.sys_flag() & sys_flag::COMPRESSED,
            born_time: record.born_time(),
            flag: record.flag(),
            properties: Some(Text::plain(&changed)),
            reconsume_times: Some(0),
            unit_mode: Some(false),
            body: record.body,
            ..SendMessage::default()
        };
        self.call(request).await.map(drop)
    }

    /// The groups that subscribe to a topic or have offsets in it.
    pub async fn groups_of(&self, topic: &str) -> Result<Vec<String>, Error> {
        Ok(self
            .call(ListTopicGroups {
                topic: topic.into(),
            })
            .await?
            .group_list
            .into_iter()
            .collect())
    }

    /// A group's progress in one topic, or in all.
    pub async fn progress(&self, group: &str, topic: Option<&str>) -> Result<Progress, Error> {
        let progress = self
            .call(GetGroupProgress {
                group: group.into(),
                topic: topic.map(Into::into),
            })
            .await?;
        let queues = progress
            .offset_table
            .into_iter()
            .map(|(queue, it)| QueueProgress {
                queue,
                max_offset: it.broker_offset,
                committed: it.consumer_offset,
                last_consumed_millis: known(it.last_timestamp),
            });
        Ok(Progress {
            queues: queues.collect(),
            rate: progress.consume_tps,
        })
    }

    /// Every stored offset, by `topic@group` and queue id.
    pub async fn all_offsets(&self) -> Result<BTreeMap<String, BTreeMap<i32, i64>>, Error> {
        Ok(self
            .call(GetAllOffsets::default())
            .await?
            .body
            .unwrap_or_default()
            .offset_table)
    }

    /// For each delay level, the offset of the next message to deliver.
    pub async fn delay_offsets(&self) -> Result<BTreeMap<u32, u64>, Error> {
        Ok(self.call(GetDelayOffsets {}).await?.offset_table)
    }

    /// By queue id, the lowest offset of any group in a topic, or `i64::MAX` where `compared_group` is lower still.
    pub async fn lowest_offsets(
        &self,
        topic: &str,
        compared_group: &str,
    ) -> Result<BTreeMap<i32, i64>, Error> {
        // No group is ever excluded: a Java broker would delete that group's offsets.
        let request = GetCorrectionOffsets {
            topic: topic.into(),
            compare_group: Some(compared_group.into()),
            excluded_groups: None,
        };
        Ok(self.call(request).await?.correction_offsets)
    }

    /// Stores an offset for a group. A member that is online will overwrite it; use [`reset_offsets`](Self::reset_offsets).
    pub async fn set_offset(
        &self,
        group: &str,
        topic: &str,
        queue_id: i32,
        offset: i64,
    ) -> Result<(), Error> {
        self.call(CommitOffset {
            group: group.into(),
            topic: topic.into(),
            queue_id,
            offset,
        })
        .await
    }

    /// Copies a group's offsets in one topic, or in all. Unless `offline`, only in topics it subscribes to just now.
    pub async fn clone_offsets(
        &self,
        source: &str,
        destination: &str,
        topic: Option<&str>,
        offline: bool,
    ) -> Result<(), Error> {
        // By single commits: after its own request for this, a Java 3.2.6 broker cannot load its offsets again.
        let subscribed = if offline {
            None
        } else {
            self.members(source)
                .await?
                .map(|members| members.subscriptions)
        };
        for (key, queues) in self.all_offsets().await? {
            let Some((known, _)) = key
                .split_once('@')
                .filter(|(known, group)| *group == source && topic.is_none_or(|it| it == *known))
            else {
                continue;
            };
            if subscribed
                .as_ref()
                .is_none_or(|all| all.is_empty() || all.iter().any(|it| it.topic == known))
            {
                for (queue_id, offset) in queues {
                    self.set_offset(destination, known, queue_id, offset)
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// Tells a group's members to go on from a time; without `force`, only backwards. None if the group is offline.
    pub async fn reset_offsets(
        &self,
        group: &str,
        topic: &str,
        time: SystemTime,
        force: bool,
    ) -> Result<Option<BTreeMap<MessageQueue, i64>>, Error> {
        let request = ResetOffsets {
            topic: topic.into(),
            group: group.into(),
            time: millis(time),
            force,
            ..Default::default()
        };
        Ok(
            unless_code(self.call(request).await, code::CONSUMER_NOT_ONLINE)?
                .map(|reset| reset.offset_table),
        )
    }

    /// A consumer group's members, or none if it is offline.
    pub async fn members(&self, group: &str) -> Result<Option<Members>, Error> {
        let online = unless_code(
            self.call(GetConsumerConnections {
                group: group.into(),
            })
            .await,
            code::CONSUMER_NOT_ONLINE,
        )?;
        Ok(online.map(|group| Members {
            connections: Connection::all(group.connection_set),
            subscriptions: Subscription::all(group.subscription_table.into_values()),
            consume_type: enum_name(group.consume_type),
            model: enum_name(group.message_model),
            start: enum_name(group.consume_from_where),
        }))
    }

    /// A producer group's connections.
    pub async fn producers(&self, group: &str) -> Result<Vec<Connection>, Error> {
        Ok(Connection::all(
            self.call(GetProducerConnections {
                group: group.into(),
            })
            .await?
            .connection_set,
        ))
    }

    /// By client id, the offsets that a group's members have in memory.
    pub async fn member_offsets(
        &self,
        group: &str,
        topic: &str,
    ) -> Result<BTreeMap<String, BTreeMap<MessageQueue, i64>>, Error> {
        Ok(self
            .call(GetConsumerStatus {
                topic: topic.into(),
                group: group.into(),
                client_id: None,
            })
            .await?
            .consumer_table)
    }

    /// Asks one member about itself.
    pub async fn consumer_report(
        &self,
        group: &str,
        client_id: &str,
        with_stacks: bool,
    ) -> Result<ConsumerReport, Error> {
        self.relayed(GetRunningInfo {
            group: group.into(),
            client_id: client_id.into(),
            with_stacks: Some(with_stacks),
        })
        .await
        .map(ConsumerReport::of)
    }

    /// The oldest 2000 open transactions. With `inherited` the log is first read for those that a Java broker left,
    /// which takes a while the first time. Only Retrorocket brokers can.
    pub async fn open_transactions(&self, inherited: bool) -> Result<Vec<OpenTransaction>, Error> {
        self.require_ours().await?;
        let open = self
            .call_slowly(ListOpenTransactions { inherited })
            .await?
            .transactions
            .into_iter();
        Ok(open
            .map(|it| OpenTransaction {
                message_id: it.message_id,
                topic: it.topic,
                producer_group: it.producer_group,
                keys: it.keys,
                stored_millis: it.store_time,
            })
            .collect())
    }
}

impl fmt::Debug for BrokerAdmin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("BrokerAdmin").field(&self.address).finish()
    }
}
