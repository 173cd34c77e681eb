//! Subcommands that change something.

use anyhow::{Context, Result, ensure};
use retrorocket_client::admin::{BrokerAdmin, Group, Topic};
use retrorocket_message::names::{self, ORDER_NAMESPACE};
use retrorocket_remoting::bodies::TopicConfig;
use serde_json::json;

use super::Tool;
use super::commands::{KvKey, Method, Target, UpdateGroup, UpdateTopic};
use super::output::{Time, say};

impl Tool {
    pub(super) async fn update_topic(&self, update: UpdateTopic) -> Result<()> {
        let (name, masters) = (&update.name.topic, self.masters(&update.target).await?);
        let mut topic = Topic::new(name, update.read_queues);
        (topic.write_queues, topic.perm, topic.order) =
            (update.write_queues, update.perm, update.order);
        topic.unit_flags = i32::from(update.unit) | i32::from(update.unit_subscribed) << 1;
        let mut lines = Vec::new();
        for address in &masters {
            self.admin.at(address).put_topic(&topic).await?;
            lines.push(format!("create topic to {address} success."));
        }
        if update.order {
            let brokers = self.admin.brokers().await?;
            let named = brokers.iter().filter(|broker| {
                broker
                    .master()
                    .is_some_and(|master| masters.iter().any(|it| it == master))
            });
            let mut parts: Vec<String> = named
                .map(|broker| format!("{}:{}", broker.name, topic.write_queues))
                .collect();
            ensure!(
                !parts.is_empty(),
                "no name server knows a master at {}",
                masters.join(", ")
            );
            if update.target.broker.is_some() {
                lines.insert(
                    0,
                    format!(
                        "set broker orderConf. isOrder=true, orderConf=[{}]",
                        parts[0]
                    ),
                );
                // Other brokers keep their places, on which keyed sends depend.
                let (own, old) = (
                    parts.remove(0),
                    self.admin
                        .kv(ORDER_NAMESPACE, name)
                        .await?
                        .unwrap_or_default(),
                );
                parts = old.split_terminator(';').map(String::from).collect();
                match parts
                    .iter()
                    .position(|part| part.split(':').next() == own.split(':').next())
                {
                    Some(at) => parts[at] = own,
                    None => parts.push(own),
                }
            } else {
                lines.push(format!(
                    "set cluster orderConf. isOrder=true, orderConf=[{}]",
                    parts.join(";")
                ));
            }
            self.admin
                .put_kv(ORDER_NAMESPACE, name, &parts.join(";"))
                .await?;
        }
        let (write_queue_nums, topic_sys_flag, order) =
            (topic.write_queues, topic.unit_flags, topic.order);
        let shown = TopicConfig {
            write_queue_nums,
            topic_sys_flag,
            order,
            ..TopicConfig::new(name, topic.read_queues, topic.perm)
        };
        say!(self, "{}\n{shown}", lines.join("\n"));
        self.data(&topic)
    }

    pub(super) async fn delete_topic(&self, topic: &str, cluster: &str) -> Result<()> {
        for address in self
            .masters(&Target {
                broker: None,
                cluster: Some(cluster.into()),
            })
            .await?
        {
            self.admin.at(&address).delete_topic(topic).await?;
        }
        say!(
            self,
            "delete topic [{topic}] from cluster [{cluster}] success."
        );
        self.admin.delete_route(topic).await?;
        say!(self, "delete topic [{topic}] from NameServer success.");
        Ok(())
    }

    pub(super) async fn update_group(&self, update: UpdateGroup) -> Result<()> {
        let UpdateGroup {
            consume,
            from_min,
            broadcast,
            retry_queues,
            max_retries,
            broker_id,
            slow_broker_id,
            ..
        } = update;
        let mut group = Group::new(&update.name.group);
        (group.consume, group.consume_from_min, group.broadcast) = (consume, from_min, broadcast);
        (
            group.retry_queues,
            group.max_retries,
            group.broker_id,
            group.slow_broker_id,
        ) = (retry_queues, max_retries, broker_id, slow_broker_id);
        for address in self.masters(&update.target).await? {
            self.admin.at(&address).put_group(&group).await?;
            say!(self, "create subscription group to {address} success.");
        }
        say!(
            self,
            "SubscriptionGroupConfig [groupName={}, consumeEnable={consume}, consumeFromMinEnable={from_min}, \
             consumeBroadcastEnable={broadcast}, retryQueueNums={retry_queues}, retryMaxTimes={max_retries}, \
             brokerId={broker_id}, whichBrokerWhenConsumeSlowly={slow_broker_id}]",
            group.name
        );
        self.data(&group)
    }

    pub(super) async fn delete_group(&self, group: &str, target: &Target) -> Result<()> {
        let cluster = target.cluster.as_ref().filter(|_| target.broker.is_none());
        for address in self.masters(target).await? {
            self.admin.at(&address).delete_group(group).await?;
            let place = cluster
                .map(|cluster| format!(" in cluster [{cluster}]"))
                .unwrap_or_default();
            say!(
                self,
                "delete subscription group [{group}] from broker [{address}]{place} success."
            );
        }
        if let Some(cluster) = cluster {
            self.delete_topic(&names::retry_topic(group), cluster)
                .await?;
            self.delete_topic(&names::dead_letter_topic(group), cluster)
                .await?;
        }
        Ok(())
    }

    pub(super) async fn update_setting(
        &self,
        target: &Target,
        key: &str,
        value: &str,
    ) -> Result<()> {
        for address in self.masters(target).await? {
            self.admin.at(&address).update_setting(key, value).await?;
            say!(self, "update broker config success, {address}");
        }
        Ok(())
    }

    pub(super) async fn change_kv(
        &self,
        KvKey { namespace, key }: &KvKey,
        value: Option<&str>,
    ) -> Result<()> {
        match value {
            Some(value) => self.admin.put_kv(namespace, key, value).await?,
            None => self.admin.delete_kv(namespace, key).await?,
        }
        say!(
            self,
            "{} namespace success.",
            if value.is_some() {
                "create or update kv config to"
            } else {
                "delete kv config from"
            }
        );
        Ok(())
    }

    pub(super) async fn order_queues(
        &self,
        topic: &str,
        method: Method,
        queues: Option<String>,
    ) -> Result<()> {
        match (method, queues.unwrap_or_default()) {
            (Method::Put, queues) => {
                self.admin.put_kv(ORDER_NAMESPACE, topic, &queues).await?;
                say!(
                    self,
                    "update orderConf success. topic=[{topic}], orderConf=[{queues}]"
                );
            }
            (Method::Get, _) => {
                let queues = self
                    .admin
                    .kv(ORDER_NAMESPACE, topic)
                    .await?
                    .with_context(|| format!("{topic} is not an order topic"))?;
                say!(
                    self,
                    "get orderConf success. topic=[{topic}], orderConf=[{queues}] "
                );
                self.data(&queues)?;
            }
            (Method::Delete, _) => {
                self.admin.delete_kv(ORDER_NAMESPACE, topic).await?;
                say!(self, "delete orderConf success. topic=[{topic}]");
            }
        }
        Ok(())
    }

    pub(super) async fn wipe_write_permission(&self, broker_name: &str) -> Result<()> {
        let counts = self.admin.wipe_write_permission(broker_name).await?;
        ensure!(
            counts.values().any(|count| *count > 0),
            "no name server knows a broker named {broker_name}"
        );
        for (address, count) in &counts {
            say!(
                self,
                "wipe write perm of broker[{broker_name}] in name server[{address}] OK, {count}"
            );
        }
        self.data(&counts)
    }

    pub(super) async fn clean_expired_queues(
        &self,
        broker: Option<String>,
        cluster: Option<String>,
    ) -> Result<()> {
        let brokers = match (&broker, cluster) {
            (Some(_), _) => Vec::new(),
            (None, Some(cluster)) => self.cluster(&cluster).await?,
            (None, None) => self.admin.brokers().await?,
        };
        for address in brokers
            .into_iter()
            .flat_map(|broker| broker.addresses.into_values())
            .chain(broker)
        {
            self.admin.at(&address).clean_expired_queues().await?;
        }
        say!(self, "success");
        Ok(())
    }

    pub(super) async fn reset(
        &self,
        group: &str,
        topic: &str,
        time: &Time,
        force: bool,
    ) -> Result<()> {
        let (brokers, mut moved) = (self.brokers_of(topic).await?, Vec::new());
        let heading = |label: &str| {
            let Time { text, millis } = time;
            format!(
                "rollback consumer offset by specified {label}[{group}], topic[{topic}], force[{force}], timestamp(string)[{text}], timestamp(long)[{millis}]"
            )
        };
        if self.members(&brokers, group).await?.is_none() {
            ensure!(
                self.groups_of(topic)
                    .await?
                    .iter()
                    .any(|known| known == group),
                "{group} has never consumed {topic}"
            );
            say!(self, "{}", heading("consumerGroup"));
            return self
                .reset_offline(&brokers, group, topic, time, force)
                .await;
        }
        for broker in &brokers {
            moved.extend(
                broker
                    .reset_offsets(group, topic, time.system(), force)
                    .await?
                    .context("the group went offline; try again")?,
            );
        }
        say!(
            self,
            "{}\n{:<40}  {:<40}  {:<40}",
            heading("group"),
            "#brokerName",
            "#queueId",
            "#offset"
        );
        for (queue, offset) in &moved {
            say!(
                self,
                "{:<40.32}  {:<40}  {offset:<40}",
                queue.broker_name,
                queue.queue_id
            );
        }
        self.data(&Vec::from_iter(
            moved
                .iter()
                .map(|(queue, offset)| json!({"queue": queue, "offset": offset})),
        ))
    }

    async fn reset_offline(
        &self,
        brokers: &[BrokerAdmin],
        group: &str,
        topic: &str,
        time: &Time,
        force: bool,
    ) -> Result<()> {
        let columns = [
            "#brokerName",
            "#queueId",
            "#brokerOffset",
            "#consumerOffset",
            "#timestampOffset",
            "#rollbackOffset",
        ];
        say!(
            self,
            "{}",
            columns.map(|name| format!("{name:<20}")).join("  ")
        );
        let mut moved = Vec::new();
        for broker in brokers {
            for row in broker.progress(group, Some(topic)).await?.queues {
                let at_time = broker
                    .offset_near(topic, row.queue.queue_id, time.system())
                    .await?;
                let offset = if force {
                    at_time
                } else {
                    at_time.min(row.committed)
                };
                broker
                    .set_offset(group, topic, row.queue.queue_id, offset)
                    .await?;
                let figures = [
                    row.queue.queue_id.into(),
                    row.max_offset,
                    row.committed,
                    at_time,
                    offset,
                ];
                say!(
                    self,
                    "{:<20.32}  {}",
                    row.queue.broker_name,
                    figures.map(|figure| format!("{figure:<20}")).join("  ")
                );
                moved.push(json!({"queue": row.queue, "offset": offset}));
            }
        }
        self.data(&moved)
    }

    pub(super) async fn clone_offsets(
        &self,
        source: &str,
        destination: &str,
        topic: Option<&str>,
        offline: bool,
    ) -> Result<()> {
        // A group that is being set up may have offsets and no retry topic yet.
        let brokers = match topic {
            Some(topic) => self.brokers_of(topic).await?,
            None => self.brokers_of_group(source).await?,
        };
        for broker in brokers {
            broker
                .clone_offsets(source, destination, topic, offline)
                .await?;
        }
        say!(
            self,
            "clone group offset success. srcGroup[{source}], destGroup=[{destination}], topic[{}]",
            topic.unwrap_or("null")
        );
        Ok(())
    }
}
